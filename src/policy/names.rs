//! What an expression may mention, checked at load. The engine itself would find a
//! misspelt name only when the expression runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use serde_json::Value;

use super::allowance::{charge_for, charge_for_call, charge_for_turns};
use super::document::Document;
use super::functions::{KNOWN, LOOP_OVER};
use super::operators::{rewrite, wrap};
use super::scope::{Data, Var};
use super::signature::Signature;
use super::used::{Usage, Used};
use crate::base::lock;
use crate::base::text::suggest;

const TYPE_NAMES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const RESOLVED_FIELDS: &[&str] = &["id", "name", "type", "version", "it"];

/// The names in scope at one place in a policy.
#[derive(Clone)]
pub(super) struct Names {
    pub settings: Arc<Data>,
    vars: Vec<Var>,
    args: BTreeMap<String, Argument>,
    sensitive: Vec<String>,
    /// The kind of place being loaded, such as "a card", if sensitive arguments may not appear in it.
    public_place: Option<&'static str>,
    reads: Vec<String>,
    prepared: Vec<String>,
    ancestors: usize,
    /// True in a create, whose `target` is only what the agent asked for.
    target_is_new: bool,
    /// Each is told what every expression that is loaded under these names uses. The first covers a whole action, or
    /// all of a service's resources.
    records: Vec<UseRecord>,
}

/// What some expressions use of their variables. It is complete once the policy has loaded.
pub(super) type UseRecord = Arc<Mutex<Used>>;

/// What loading an expression needs to know of an argument.
#[derive(Clone)]
pub(super) struct Argument {
    /// Some value of its type.
    pub example: Value,
    pub document: Option<Document>,
    pub has_enum: bool,
}

/// The variables and arguments that an expression mentions.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    pub vars: BTreeSet<Var>,
    pub args: BTreeSet<String>,
    /// True if the value can contain text from the agent that the provider has not confirmed.
    pub(super) agent_input: bool,
}

/// A word that may not be used where it stands, and the message that says why.
pub(super) struct NameError {
    pub word: String,
    pub message: String,
}

impl Uses {
    pub fn has(&self, var: Var) -> bool {
        self.vars.contains(&var)
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.agent_input |= other.agent_input;
        self.vars.extend(&other.vars);
        self.args.extend(other.args.iter().cloned());
    }
}

impl Names {
    pub fn new(settings: Arc<Data>) -> Self {
        Self {
            settings,
            vars: vec![Var::Settings],
            args: BTreeMap::new(),
            sensitive: Vec::new(),
            public_place: None,
            reads: Vec::new(),
            prepared: Vec::new(),
            ancestors: 0,
            target_is_new: false,
            records: vec![UseRecord::default()],
        }
    }

    /// Returns a scope with only `settings`, which is fixed at load time.
    pub fn constants(&self) -> Self {
        Self::new(self.settings.clone())
    }

    pub fn with(&self, vars: &[Var]) -> Self {
        Self { vars: [&self.vars, vars].concat(), ..self.clone() }
    }

    pub fn with_if(&self, condition: bool, var: Var) -> Self {
        if condition { self.with(&[var]) } else { self.clone() }
    }

    pub fn with_response(&self) -> Self {
        self.with(&[Var::Status, Var::Headers, Var::Body])
    }

    /// The names with which an action begins.
    pub fn with_args(&self, signature: &Signature) -> Self {
        let sensitive = signature.sensitive().map(str::to_owned).collect();
        let records = vec![UseRecord::default()];
        Self { args: signature.arguments().collect(), sensitive, records, ..self.with(&[Var::Args]) }
    }

    pub fn recording_in(&self, record: &UseRecord) -> Self {
        Self { records: [&self.records[..], std::slice::from_ref(record)].concat(), ..self.clone() }
    }

    /// The record of every expression that can see the `reads` that are loaded under these names.
    pub fn record_of_reads(&self) -> UseRecord {
        self.records[0].clone()
    }

    pub fn record(&self, usage: &Usage) {
        for record in &self.records {
            usage.add_to(&mut lock(record), Used::whole());
        }
    }

    pub fn argument(&self, name: &str) -> Option<&Argument> {
        self.args.get(name)
    }

    pub fn document(&self, name: &str) -> Option<Document> {
        self.args.get(name)?.document
    }

    pub fn has_object_argument(&self) -> bool {
        self.args.values().any(|argument| argument.document == Some(Document::Object))
    }

    pub fn with_new_target(&self) -> Self {
        Self { target_is_new: true, ..self.with(&[Var::Target]) }
    }

    pub fn with_ancestors(&self, ancestors: usize) -> Self {
        Self { ancestors, ..self.with_if(ancestors > 0, Var::Parent) }
    }

    pub fn with_read(&self, name: &str) -> Self {
        Self { reads: [&self.reads[..], &[name.to_owned()]].concat(), ..self.with(&[Var::Reads]) }
    }

    /// Adds these fields of `prepared`, and the variable itself unless there are none.
    pub fn with_prepared(&self, values: &[String]) -> Self {
        Self { prepared: values.to_vec(), ..self.with_if(!values.is_empty(), Var::Prepared) }
    }

    /// Forbids sensitive arguments, for a value that people or the audit log will see. `place` names the
    /// value in the error.
    pub fn public(&self, place: &'static str) -> Self {
        Self { public_place: Some(place), ..self.clone() }
    }

    /// Checks every name in `expr`. It also rewrites the expression, so that it keeps to its
    /// `allowance` and its operators are those of the `operators` module.
    pub fn check(&self, expr: &mut IdedExpr) -> Result<Uses, NameError> {
        let mut checker = NameChecker { names: self, locals: Vec::new(), uses: Uses::default() };
        checker.expr(expr)?;
        checker.uses.agent_input &= !is_choice_of_literals(expr);
        Ok(checker.uses)
    }

    fn is_agent_input(&self, var: Var, fields: &[&str]) -> bool {
        match (var, fields) {
            // The server measures a file itself.
            (Var::Args, [name, "bytes" | "sha256"]) => self.document(name) != Some(Document::File),
            (Var::Args | Var::Id | Var::Name, _) => true,
            (Var::Target, _) => self.target_is_new,
            _ => false,
        }
    }

    fn check_path(&self, var: Var, fields: &[&str]) -> Result<(), NameError> {
        let refuse = |word: &str, message: String| Err(NameError { word: word.into(), message });
        match (var, fields) {
            (Var::Args, []) => refuse("args", "name one argument, as in `args.NAME`".into()),
            (Var::Args, [file, field, ..]) if self.document(file) == Some(Document::File) => {
                check_known("field", field, &["bytes", "sha256"])
            }
            (Var::Args, [arg, ..]) => {
                if let Some(place) = self.public_place
                    && self.sensitive.iter().any(|name| name == arg)
                {
                    return refuse(
                        arg,
                        format!("the argument `{arg}` is sensitive, so it may not enter {place}"),
                    );
                }
                check_known("argument", arg, &strs(self.args.keys()))
            }
            (Var::Settings, [name, ..]) => {
                let settings = self.settings.json.as_object().map(|map| strs(map.keys())).unwrap_or_default();
                check_known("setting", name, &settings)
            }
            (Var::Reads, [name, rest @ ..]) => {
                check_known("read", name, &strs(&self.reads))?;
                let Some(field) = rest.first() else { return Ok(()) };
                check_known("field", field, &["status", "headers", "body", "items"])
            }
            (Var::Prepared, [name, ..]) => check_known("value", name, &strs(&self.prepared)),
            (Var::Answer, [field, ..]) => check_known("field", field, &["status", "headers", "body"]),
            (Var::Target | Var::Source, [field, ..]) => check_known("field", field, RESOLVED_FIELDS),
            (Var::Parent, _) => {
                let levels_up = fields.iter().take_while(|field| **field == "parent").count();
                if levels_up >= self.ancestors {
                    return refuse("parent.parent", "this goes above the topmost resource".into());
                }
                let Some(field) = fields.get(levels_up) else { return Ok(()) };
                check_known("field", field, RESOLVED_FIELDS)
            }
            (Var::Headers, [name, ..]) if *name != name.to_lowercase() => {
                refuse(name, format!("header names are lower case here; write `{}`", name.to_lowercase()))
            }
            _ => Ok(()),
        }
    }
}

fn check_known(what: &str, word: &str, known: &[&str]) -> Result<(), NameError> {
    if known.contains(&word) {
        return Ok(());
    }
    Err(NameError {
        word: word.into(),
        message: format!("unknown {what} `{word}`; {}", suggest(word, known)),
    })
}

/// Visits every node of one expression for [`Names::check`].
struct NameChecker<'a> {
    names: &'a Names,
    /// Loop variables in scope.
    locals: Vec<String>,
    uses: Uses,
}

impl NameChecker<'_> {
    fn expr(&mut self, expr: &mut IdedExpr) -> Result<(), NameError> {
        if let Some(path) = path_of(expr) {
            return self.path(&path);
        }
        match &mut expr.expr {
            Expr::Select(select) => self.expr(&mut select.operand),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.part(element)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.part(&mut entry.key)?;
                    self.part(&mut entry.value)
                }
                EntryExpr::StructField(field) => self.expr(&mut field.value),
            }),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(each) => {
                self.expr(&mut each.iter_range)?;
                self.expr(&mut each.accu_init)?;
                wrap(&mut each.iter_range, LOOP_OVER);
                let outer = self.locals.len();
                self.locals.extend([each.iter_var.clone(), each.accu_var.clone()]);
                self.expr(&mut each.loop_cond)?;
                self.expr(&mut each.loop_step)?;
                self.expr(&mut each.result)?;
                self.locals.truncate(outer);
                charge_for_turns(each);
                Ok(())
            }
            Expr::Literal(_) | Expr::Ident(_) => Ok(()),
            Expr::Struct(_) | Expr::Unspecified => Err(NameError {
                word: "{".into(),
                message: "policies have no message types; write a map as `{\"key\": value}`".into(),
            }),
        }
    }

    /// An element of a list, or a key or value of a map.
    fn part(&mut self, expr: &mut IdedExpr) -> Result<(), NameError> {
        self.expr(expr)?;
        charge_for(expr);
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), NameError> {
        let name = &call.func_name;
        let is_qualified = match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(space), .. }) => {
                KNOWN.contains(&format!("{space}.{name}").as_str())
            }
            _ => false,
        };
        let is_operator = !name.starts_with(char::is_alphabetic) || name.contains('@');
        if !(is_qualified || is_operator || KNOWN.contains(&name.as_str())) {
            let message = match name.as_str() {
                "segments" | "segmentsWithEmpty" => {
                    format!("`{name}(…)` must be a whole expression, in a path")
                }
                _ => format!("unknown function `{name}`; {}", suggest(name, KNOWN)),
            };
            return Err(NameError { word: name.clone(), message });
        }
        if !is_qualified && let Some(target) = &mut call.target {
            self.expr(target)?;
        }
        for argument in &mut call.args {
            self.expr(argument)?;
        }
        rewrite(call, is_qualified);
        charge_for_call(call);
        Ok(())
    }

    fn path(&mut self, path: &[&str]) -> Result<(), NameError> {
        let Some((&root, fields)) = path.split_first() else { return Ok(()) };
        if self.locals.iter().any(|local| local == root) || (fields.is_empty() && TYPE_NAMES.contains(&root))
        {
            return Ok(());
        }
        let in_scope = || self.names.vars.iter().map(|var| var.name()).collect::<BTreeSet<_>>();
        let message = match Var::named(root) {
            Some(var) if self.names.vars.contains(&var) => {
                self.uses.vars.insert(var);
                self.uses.agent_input |= self.names.is_agent_input(var, fields);
                if var == Var::Args
                    && let Some(&arg) = fields.first()
                {
                    self.uses.args.insert(arg.to_owned());
                }
                return self.names.check_path(var, fields);
            }
            Some(_) => {
                format!("`{root}` has no value here; there are `{}`", Vec::from_iter(in_scope()).join("`, `"))
            }
            None => format!("unknown variable `{root}`; {}", suggest(root, in_scope())),
        };
        Err(NameError { word: root.into(), message })
    }
}

/// True for `a ? "x" : "y"` and the like, whose value is the policy's own text whatever the conditions look at.
fn is_choice_of_literals(expr: &IdedExpr) -> bool {
    match &expr.expr {
        Expr::Literal(_) => true,
        Expr::Call(call) if call.func_name == operators::CONDITIONAL => {
            call.args.iter().skip(1).all(is_choice_of_literals)
        }
        _ => false,
    }
}

/// Returns `a.b["c"].?d` as `[a, b, c, d]`, or `None` if the expression is more than such a path.
pub(super) fn path_of(expr: &IdedExpr) -> Option<Vec<&str>> {
    let (operand, field) = match &expr.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call)
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT]
                .contains(&&*call.func_name) =>
        {
            match &call.args[..] {
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] => {
                    (operand, field.inner())
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    let mut path = path_of(operand)?;
    path.push(field);
    Some(path)
}

fn strs<'a>(strings: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    strings.into_iter().map(String::as_str).collect()
}
