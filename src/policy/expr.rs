//! One `${…}`: a CEL expression, checked at load and bounded when it runs.

use std::borrow::Cow;

use cel::common::ast::Expr as Ast;
use cel::{ExecutionError, IdedExpr};
use serde_json::Value;

use super::cursor::Cursor;
use super::functions::{self, ENV, ROOT};
use super::names::{Names, Uses};
use super::scope::{Scope, Var};
use crate::base::text::inert;

/// The parser and the evaluator recurse, so what they are given must be small and shallow.
const LONGEST: usize = 2_000;
const DEEPEST: usize = 16;
const MOST_OPERATORS: usize = 200;

#[derive(Debug)]
pub struct Expr {
    source: String,
    ast: IdedExpr,
    pub(super) uses: Uses,
    /// Set for a plain `variable.field.field`, which needs no engine and no conversion.
    path: Option<(Var, Vec<String>)>,
}

/// An expression had no usable value. It names fields and types, never the data.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{expression}` failed: {cause}")]
pub struct EvalError {
    expression: String,
    cause: String,
}

impl Expr {
    pub(super) fn compile(source: &str, at: &Cursor<'_>, names: &Names) -> Option<Self> {
        let source = source.trim();
        if too_complex(source) {
            return at.error(format!(
                "this expression is too large: at most {LONGEST} characters, {MOST_OPERATORS} operators and {DEEPEST} levels of brackets"
            ));
        }
        let mut ast = match ENV.compile(source) {
            Ok(program) => program.expression().clone(),
            Err(errors) => {
                let cause = errors
                    .errors
                    .first()
                    .map_or("", |error| error.msg.split(" expecting {").next().unwrap_or_default());
                return at.error_at(source, format!("this is not a CEL expression: {cause}"));
            }
        };
        match names.check(&mut ast) {
            Ok(uses) => Some(Self { source: source.to_owned(), path: plain_path(&ast), ast, uses }),
            Err(unknown) => at.error_at(&unknown.word, unknown.message),
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn uses(&self) -> &Uses {
        &self.uses
    }

    /// Whether this is `var` and nothing more.
    pub fn is_variable(&self, var: Var) -> bool {
        matches!(&self.path, Some((root, fields)) if *root == var && fields.is_empty())
    }

    /// `None` for an optional argument that was left out, or an absent `x.?field`.
    pub fn optional<'s>(&self, scope: &'s Scope) -> Result<Option<Cow<'s, Value>>, EvalError> {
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
        let mut context = ROOT.new_inner_scope();
        context.set_variable_resolver(scope);
        let value = functions::within_budget(|| context.resolve(&self.ast))
            .ok_or_else(|| self.error("its loops take more than a million steps"))?
            .map_err(|error| self.explain(error))?;
        Ok(functions::to_json(&value).map_err(|cause| self.error(cause))?.map(Cow::Owned))
    }

    pub fn value<'s>(&self, scope: &'s Scope) -> Result<Cow<'s, Value>, EvalError> {
        self.optional(scope)?.ok_or_else(|| self.error("it has no value"))
    }

    /// Anything but `true` or `false` is an error, which every caller treats as doubt.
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

    /// An id, name or version, as exact text. A fraction is refused: it may have been rounded.
    pub fn key(&self, scope: &Scope) -> Result<String, EvalError> {
        match self.value(scope)?.into_owned() {
            Value::String(text) if !text.is_empty() => Ok(text),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            _ => Err(self.error("it gave neither a whole number nor text that is not empty")),
        }
    }

    pub fn error(&self, cause: impl Into<String>) -> EvalError {
        EvalError { expression: inert(&self.source, 200), cause: cause.into() }
    }

    fn unset(&self, name: &str) -> EvalError {
        self.error(if name == "body" {
            "the provider's answer could not be parsed".into()
        } else {
            format!("`{name}` has no value")
        })
    }

    /// The engine's own messages quote values, which an agent may not be entitled to.
    fn explain(&self, error: ExecutionError) -> EvalError {
        self.error(match error {
            ExecutionError::UndeclaredReference(name) => return self.unset(&name),
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                format!("there is no field `{key}`")
            }
            ExecutionError::NoSuchKey(_) => "a key is missing".into(),
            ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. } => error.to_string(),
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

fn too_complex(source: &str) -> bool {
    let (mut depth, mut deepest, mut operators) = (0usize, 0, 0);
    for (_, c) in outside_strings(source) {
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
        operators += usize::from("+-*/%!<>=?.[(&|".contains(c));
    }
    source.len() > LONGEST || deepest > DEEPEST || operators > MOST_OPERATORS
}

/// The characters of an expression that are not inside its string literals.
pub(super) fn outside_strings(source: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut escaped) = (None, false);
    source.char_indices().filter(move |&(_, c)| {
        match quote {
            Some(_) if escaped => escaped = false,
            Some(_) if c == '\\' => escaped = true,
            Some(open) => quote = (c != open).then_some(open),
            None if c == '"' || c == '\'' => quote = Some(c),
            None => return true,
        }
        false
    })
}

fn plain_path(expr: &IdedExpr) -> Option<(Var, Vec<String>)> {
    match &expr.expr {
        Ast::Ident(name) => Var::named(name).filter(|var| *var != Var::Now).map(|var| (var, Vec::new())),
        Ast::Select(select) if !select.test => {
            let (var, mut fields) = plain_path(&select.operand)?;
            fields.push(select.field.clone());
            Some((var, fields))
        }
        _ => None,
    }
}
