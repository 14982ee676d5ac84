//! Which parts of its variables an expression can observe, so that the rest of an answer need not be parsed.
//!
//! A value that goes anywhere but into a field access, a loop or one of a few functions counts as used whole. So an
//! expression gives the same result over the used parts as over the whole.

use std::collections::BTreeMap;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op};

/// The used parts of a value. By default that is only its type, or all of it if it is neither a map nor a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Used {
    is_whole: bool,
    fields: BTreeMap<String, Used>,
    /// Set if the value is looped over, measured or indexed by position.
    elements: Option<Box<Used>>,
}

static WHOLE: Used = Used { is_whole: true, fields: BTreeMap::new(), elements: None };

/// What one expression uses.
#[derive(Clone, Debug, Default)]
pub(super) struct Usage {
    /// What it needs to compute its value. The fields are the variables.
    variables: Used,
    /// The part of a variable that its value is, if it is one. How much of that is used depends on who takes it.
    origin: Option<Path>,
}

type Path = Vec<Step>;

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    Element,
}

impl Used {
    pub fn whole() -> &'static Self {
        &WHOLE
    }

    /// A list of which only the length is used.
    pub(super) fn length() -> Self {
        Self { elements: Some(Box::default()), ..Self::default() }
    }

    /// What is used of a map's field, or `None` if it may be left out.
    pub fn field(&self, name: &str) -> Option<&Self> {
        if self.is_whole_map() { Some(&WHOLE) } else { self.fields.get(name) }
    }

    /// What is used of each element of a list, or `None` if they may all be left out.
    pub(super) fn element(&self) -> Option<&Self> {
        if self.is_whole { Some(&WHOLE) } else { self.elements.as_deref() }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// A loop over a map sees every key, and may then look up any value.
    pub(super) fn is_whole_map(&self) -> bool {
        self.is_whole || self.elements.is_some()
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.is_whole |= other.is_whole;
        for (name, field) in &other.fields {
            self.field_mut(name).add(field);
        }
        if let Some(elements) = &other.elements {
            self.elements.get_or_insert_default().add(elements);
        }
    }

    pub(super) fn field_mut(&mut self, name: &str) -> &mut Self {
        self.fields.entry(name.to_owned()).or_default()
    }

    fn at(&mut self, path: &[Step]) -> &mut Self {
        path.iter().fold(self, |used, step| match step {
            Step::Field(name) => used.field_mut(name),
            Step::Element => used.elements.get_or_insert_default(),
        })
    }
}

impl Usage {
    /// `expr` must be as it was written, before any rewriting.
    pub fn of(expr: &IdedExpr) -> Self {
        let mut analysis = Analysis::default();
        let origin = analysis.origin(expr);
        Self { variables: analysis.variables, origin }
    }

    /// Adds to `variables` what the expression uses, given what is used of its value.
    pub fn add_to(&self, variables: &mut Used, of_value: &Used) {
        variables.add(&self.variables);
        if let Some(origin) = &self.origin {
            variables.at(origin).add(of_value);
        }
    }
}

#[derive(Default)]
struct Analysis {
    variables: Used,
    /// The loop variables in scope, innermost last, each with its origin.
    locals: Vec<(String, Option<Path>)>,
}

impl Analysis {
    /// Notes what `expr` needs, and returns the part of a variable that its value is, if it is one.
    fn origin(&mut self, expr: &IdedExpr) -> Option<Path> {
        match &expr.expr {
            Expr::Ident(name) => match self.locals.iter().rfind(|(local, _)| local == name) {
                Some((_, origin)) => origin.clone(),
                None => self.step(Some(Path::new()), Step::Field(name.clone())),
            },
            Expr::Select(select) => {
                let field = self.step_into(&select.operand, Step::Field(select.field.clone()));
                field.filter(|_| !select.test)
            }
            Expr::Call(call) => self.call(expr, call),
            Expr::Comprehension(each) => self.comprehension(each),
            _ => self.use_children(expr),
        }
    }

    fn call(&mut self, expr: &IdedExpr, call: &CallExpr) -> Option<Path> {
        let operands = Vec::from_iter(call.target.as_deref().into_iter().chain(&call.args));
        match (call.func_name.as_str(), &operands[..]) {
            (op::INDEX | op::OPT_INDEX | op::OPT_SELECT, [operand, key]) => match &key.expr {
                Expr::Literal(LiteralValue::String(name)) => {
                    self.step_into(operand, Step::Field(name.inner().to_owned()))
                }
                Expr::Literal(LiteralValue::Int(_)) => self.step_into(operand, Step::Element),
                _ => self.use_children(expr),
            },
            // The list that `many` makes of a map can only be looked into by a step that uses that map whole.
            ("many" | "value", [operand]) => self.origin(operand),
            ("orValue", [operand, fallback]) => {
                self.use_whole(fallback);
                self.origin(operand)
            }
            ("hasValue", [operand]) => self.origin(operand).and(None),
            ("size", [operand]) => self.step_into(operand, Step::Element).and(None),
            _ => self.use_children(expr),
        }
    }

    fn comprehension(&mut self, each: &ComprehensionExpr) -> Option<Path> {
        let range = self.origin(&each.iter_range);
        let element = self.step(range.clone(), Step::Element);
        self.use_whole(&each.accu_init);
        let outer = self.locals.len();
        self.locals.extend([(each.iter_var.clone(), element), (each.accu_var.clone(), None)]);
        self.use_whole(&each.loop_cond);
        let condition = filter_condition(each);
        self.use_whole(condition.unwrap_or(&each.loop_step));
        self.use_whole(&each.result);
        self.locals.truncate(outer);
        // A filter gives some of its range's own elements.
        condition.and(range)
    }

    fn step_into(&mut self, operand: &IdedExpr, step: Step) -> Option<Path> {
        let origin = self.origin(operand);
        self.step(origin, step)
    }

    fn step(&mut self, from: Option<Path>, step: Step) -> Option<Path> {
        let mut path = from?;
        path.push(step);
        self.variables.at(&path);
        Some(path)
    }

    fn use_children(&mut self, expr: &IdedExpr) -> Option<Path> {
        children(expr).into_iter().for_each(|child| self.use_whole(child));
        None
    }

    fn use_whole(&mut self, expr: &IdedExpr) {
        if let Some(path) = self.origin(expr) {
            self.variables.at(&path).is_whole = true;
        }
    }
}

/// The condition of `filter(x, condition)`, whose step is `condition ? @result + [x] : @result`.
fn filter_condition(each: &ComprehensionExpr) -> Option<&IdedExpr> {
    let Expr::Call(step) = &each.loop_step.expr else { return None };
    let (op::CONDITIONAL, [condition, append, _]) = (step.func_name.as_str(), &step.args[..]) else {
        return None;
    };
    let Expr::List(appended) = &children(append).last()?.expr else { return None };
    let is_element = |expr: &IdedExpr| matches!(&expr.expr, Expr::Ident(name) if *name == each.iter_var);
    matches!(&appended.elements[..], [only] if is_element(only)).then_some(condition)
}

/// The expressions directly inside `expr`.
fn children(expr: &IdedExpr) -> Vec<&IdedExpr> {
    match &expr.expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => Vec::from_iter(map.entries.iter().flat_map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
            EntryExpr::StructField(field) => vec![&field.value],
        })),
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        // A message type does not load.
        Expr::Literal(_) | Expr::Ident(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
