//! One `${…}`: a CEL expression, checked at load and bounded when it runs.

use std::borrow::Cow;

use cel::common::ast::Expr as Ast;
use cel::common::ast::operators::{EQUALS, IN, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_EQUALS};
use cel::{ExecutionError, IdedExpr};
use serde_json::Value;

use super::allowance;
use super::cursor::Cursor;
use super::functions::{self, ENV, OWN_ERROR, ROOT};
use super::names::{Names, Uses};
use super::response::has_undecodable_header;
use super::scope::{Scope, Var};
use super::types;
use super::used::Usage;
use crate::base::text::escape_for_display;

/// The parser and the evaluator recurse, so what they are given must be small and shallow.
const MAX_LENGTH: usize = 2_000;
const MAX_DEPTH: usize = 16;
const MAX_OPERATORS: usize = 200;
const UNPARSED: &str = "the provider's answer could not be parsed, or is not UTF-8";

#[derive(Debug)]
pub struct Expr {
    source: String,
    ast: IdedExpr,
    pub(super) uses: Uses,
    pub(super) usage: Box<Usage>,
    /// The variable and its fields, if the expression is a plain `variable.field.field`. Such an expression
    /// is evaluated directly on the JSON, without the engine.
    path: Option<(Var, Vec<String>)>,
    /// The same for the operand of `many(…)`, which serves if it turns out to be a list.
    path_in_many: Option<Box<(Var, Vec<String>)>>,
}

/// An expression had no usable value. The message names fields and types, and never quotes the data.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{expression}` failed: {cause}")]
pub struct EvalError {
    expression: String,
    cause: String,
}

impl EvalError {
    /// An answer that cannot be parsed is often a gateway's page, in place of the provider's answer.
    pub fn may_pass(&self) -> bool {
        self.cause == UNPARSED
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.cause == allowance::TOO_MUCH_MEMORY
    }
}

impl Expr {
    pub(super) fn compile(source: &str, at: &Cursor<'_>, names: &Names) -> Option<Self> {
        let source = source.trim();
        if too_complex(source) {
            return at.error(format!(
                "this expression is too large: at most {MAX_LENGTH} characters, {MAX_OPERATORS} operators and {MAX_DEPTH} levels of brackets"
            ));
        }
        let mut ast = match ENV.compile(source) {
            Ok(program) => program.expression().clone(),
            Err(errors) => {
                let message = errors.errors.first().map_or("", |error| error.msg.as_str());
                // The parser's list of expected tokens is left out.
                let cause = message.split(" expecting {").next().unwrap_or_default();
                return at.error_at(source, format!("this is not a CEL expression: {cause}"));
            }
        };
        if let Err(cause) = types::check(&ast, names) {
            at.defect(format!("this expression would fail: {cause}"));
        }
        let usage = Box::new(Usage::of(&ast));
        names.record(&usage);
        let (path, path_in_many) =
            (plain_path(&ast), operand_of_many(&ast).and_then(plain_path).map(Box::new));
        let is_condition = is_condition(&ast);
        let uses = match names.check(&mut ast) {
            Ok(uses) => uses,
            Err(unknown) => return at.error_at(&unknown.word, unknown.message),
        };
        if !is_condition {
            allowance::charge_for(&mut ast);
        }
        Some(Self { source: source.to_owned(), ast, uses, usage, path, path_in_many })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn uses(&self) -> &Uses {
        &self.uses
    }

    /// The terms of `a && b && c`, or else the whole expression.
    pub fn terms(&self) -> Vec<Self> {
        let mut sources = Vec::new();
        let (mut depth, mut start) = (0, 0);
        for (at, c) in outside_strings(&self.source) {
            depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
            if depth == 0 && self.source[at..].starts_with("&&") {
                sources.push(&self.source[start..at]);
                start = at + 2;
            }
        }
        sources.push(&self.source[start..]);
        let mut trees = conjuncts(&self.ast);
        // The two differ where `&&` is not the outermost operator, or a term has its own in brackets.
        if trees.len() != sources.len() {
            (sources, trees) = (vec![self.source.as_str()], vec![&self.ast]);
        }
        let term = |(source, ast): (&str, &IdedExpr)| {
            let mut uses = self.uses.clone();
            uses.vars.retain(|var| {
                source
                    .split(|c: char| !c.is_alphanumeric() && c != '_' && c != '.')
                    .any(|chain| chain.split('.').next() == Some(var.name()))
            });
            let (source, usage) = (source.trim().to_owned(), self.usage.clone());
            Self { source, ast: ast.clone(), uses, usage, path: None, path_in_many: None }
        };
        sources.into_iter().zip(trees).map(term).collect()
    }

    /// Returns true if the expression is just the variable `var`.
    pub fn is_variable(&self, var: Var) -> bool {
        matches!(&self.path, Some((root, fields)) if *root == var && fields.is_empty())
    }

    /// Returns the argument's name if the expression is just `args.NAME`.
    pub(super) fn as_argument(&self) -> Option<&str> {
        match &self.path {
            Some((Var::Args, fields)) if fields.len() == 1 => Some(&fields[0]),
            _ => None,
        }
    }

    /// Evaluates the expression. Returns `None` for an optional argument that was left out, or an absent
    /// `x.?field`.
    pub fn optional<'s>(&self, scope: &'s Scope) -> Result<Option<Cow<'s, Value>>, EvalError> {
        let value = self.evaluate(scope)?;
        let sees_headers =
            self.uses.has(Var::Headers) || self.uses.has(Var::Reads) || self.uses.has(Var::Answer);
        if sees_headers && value.as_deref().is_some_and(has_undecodable_header) {
            return Err(self.error("a header of the provider's answer is not UTF-8"));
        }
        Ok(value)
    }

    fn evaluate<'s>(&self, scope: &'s Scope) -> Result<Option<Cow<'s, Value>>, EvalError> {
        if let Some((var, fields)) = &self.path {
            let mut value = &scope.get(*var).ok_or_else(|| self.unset(var.name()))?.json;
            for field in fields {
                value = match value.get(field) {
                    Some(inner) => inner,
                    None if *var == Var::Args => return Ok(None),
                    None => return Err(self.error(format!("there is no field `{field}`"))),
                };
            }
            return Ok(Some(Cow::Borrowed(value)));
        }
        if let Some((var, fields)) = self.path_in_many.as_deref()
            && let Some(root) = scope.get(*var)
            && let Some(list @ Value::Array(_)) =
                fields.iter().try_fold(&root.json, |value, field| value.get(field))
        {
            return Ok(Some(Cow::Borrowed(list)));
        }
        let mut context = ROOT.new_inner_scope();
        context.set_variable_resolver(scope);
        let value = allowance::within(|| context.resolve(&self.ast))
            .map_err(|exceeded| self.error(exceeded))?
            .map_err(|error| self.explain(error))?;
        let json = functions::to_json(&value).map_err(|cause| self.error(cause))?;
        Ok(json.map(Cow::Owned))
    }

    pub fn value<'s>(&self, scope: &'s Scope) -> Result<Cow<'s, Value>, EvalError> {
        self.optional(scope)?.ok_or_else(|| self.error("it has no value"))
    }

    /// Evaluates a condition. Any value but `true` or `false` is an error, which no caller takes for either
    /// answer.
    pub fn holds(&self, scope: &Scope) -> Result<bool, EvalError> {
        self.value(scope)?.as_bool().ok_or_else(|| self.error("it gave neither true nor false"))
    }

    pub fn list<'s>(&self, scope: &'s Scope) -> Result<Cow<'s, [Value]>, EvalError> {
        match self.value(scope)? {
            Cow::Borrowed(Value::Array(items)) => Ok(items.into()),
            Cow::Owned(Value::Array(items)) => Ok(items.into()),
            _ => Err(self.error("it did not give a list")),
        }
    }

    /// Evaluates an id, name or version as exact text. A fraction is refused because it has more than one
    /// spelling.
    pub fn key(&self, scope: &Scope) -> Result<String, EvalError> {
        match self.value(scope)?.into_owned() {
            Value::String(text) if !text.is_empty() => Ok(text),
            Value::Number(number) if !number.as_str().contains(['.', 'e', 'E']) => Ok(number.to_string()),
            _ => Err(self.error("it gave neither a whole number nor text that is not empty")),
        }
    }

    pub fn error(&self, cause: impl Into<String>) -> EvalError {
        EvalError { expression: escape_for_display(&self.source, 200), cause: cause.into() }
    }

    fn unset(&self, name: &str) -> EvalError {
        self.error(if name == "body" { UNPARSED.into() } else { format!("`{name}` has no value") })
    }

    /// Rewords an error from the engine, whose own messages quote values that an agent may not be entitled
    /// to see.
    fn explain(&self, error: ExecutionError) -> EvalError {
        self.error(match error {
            ExecutionError::UndeclaredReference(name) => return self.unset(&name),
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                format!("there is no field `{key}`")
            }
            ExecutionError::NoSuchKey(_) => "a key is missing".into(),
            ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. } => error.to_string(),
            ExecutionError::FunctionError { function, message } if function == OWN_ERROR => message,
            ExecutionError::FunctionError { function, .. } => format!("`{function}` refused its input"),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "it divides by zero".into()
            }
            ExecutionError::Overflow(..) => "a number overflows".into(),
            ExecutionError::IndexOutOfBounds(_) => "an index is out of range".into(),
            _ => "its values have types that do not go together".into(),
        })
    }
}

/// True for the usual operators whose value can only be `true` or `false`.
fn is_condition(expr: &IdedExpr) -> bool {
    let operators = [LOGICAL_AND, LOGICAL_OR, LOGICAL_NOT, EQUALS, NOT_EQUALS, IN];
    matches!(&expr.expr, Ast::Call(call) if operators.contains(&call.func_name.as_str()))
}

fn conjuncts(expr: &IdedExpr) -> Vec<&IdedExpr> {
    match &expr.expr {
        Ast::Call(call) if call.func_name == LOGICAL_AND => call.args.iter().flat_map(conjuncts).collect(),
        _ => vec![expr],
    }
}

fn too_complex(source: &str) -> bool {
    let mut depth = 0usize;
    let mut deepest = 0;
    let mut operators = 0;
    for (_, c) in outside_strings(source) {
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
        if "+-*/%!<>=?.[(&|".contains(c) {
            operators += 1;
        }
    }
    source.len() > MAX_LENGTH || deepest > MAX_DEPTH || operators > MAX_OPERATORS
}

/// The characters of an expression that are not inside its string literals.
pub(super) fn outside_strings(source: &str) -> impl Iterator<Item = (usize, char)> {
    let mut quote = None;
    let mut escaped = false;
    source.char_indices().filter(move |&(_, c)| {
        match quote {
            Some(_) if escaped => escaped = false,
            Some(_) if c == '\\' => escaped = true,
            Some(open) if c == open => quote = None,
            Some(_) => {}
            None if c == '"' || c == '\'' => quote = Some(c),
            None => return true,
        }
        false
    })
}

fn operand_of_many(expr: &IdedExpr) -> Option<&IdedExpr> {
    match &expr.expr {
        Ast::Call(call) if call.func_name == "many" && call.target.is_none() && call.args.len() == 1 => {
            call.args.first()
        }
        _ => None,
    }
}

fn plain_path(expr: &IdedExpr) -> Option<(Var, Vec<String>)> {
    match &expr.expr {
        Ast::Ident(name) => match Var::named(name)? {
            // `now` is a timestamp and not JSON, so only the engine can read it.
            Var::Now => None,
            var => Some((var, Vec::new())),
        },
        Ast::Select(select) if !select.test => {
            let (var, mut fields) = plain_path(&select.operand)?;
            fields.push(select.field.clone());
            Some((var, fields))
        }
        _ => None,
    }
}
