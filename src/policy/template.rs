//! Text and structure with `${…}` in them.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::cursor::{Cursor, all};
use super::expr::{EvalError, Expr, outside_strings};
use super::names::{Names, Uses};
use super::scope::{Scope, Var};
use super::yaml::Yaml;

/// Text into which expressions are inserted as text.
#[derive(Debug)]
pub struct Text(Vec<Piece<Expr>>);

#[derive(Debug)]
pub(super) enum Piece<E> {
    Literal(String),
    Expr(E),
}

/// A JSON value to be built. An expression that stands alone keeps its type.
#[derive(Debug)]
pub enum Template {
    Literal(Value),
    Expr(Expr),
    Text(Text),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
}

/// The replacements to make when a template is rendered for display and not for sending.
pub struct Redaction<'a> {
    /// Returns true if a value that is computed from these variables must be hidden.
    pub hides: &'a dyn Fn(&Uses) -> bool,
    /// The text that replaces a hidden value.
    pub hidden: &'static str,
    /// The text that replaces a value that cannot be computed in the scope.
    pub unavailable: &'static str,
}

impl Text {
    pub fn render(&self, scope: &Scope) -> Result<String, EvalError> {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(literal) => text.push_str(literal),
                Piece::Expr(expr) => {
                    let value = expr.value(scope)?;
                    let words: Option<Vec<_>> = match &*value {
                        Value::Array(items) => items.iter().map(scalar_text).collect(),
                        one => scalar_text(one).map(|word| vec![word]),
                    };
                    let words =
                        words.ok_or_else(|| expr.error("null or a map cannot be inserted into text"))?;
                    text.push_str(&words.join(", "));
                }
            }
        }
        Ok(text)
    }

    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        self.expressions().for_each(|expr| uses.add(&expr.uses));
        uses
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Expr(expr) => Some(expr),
            Piece::Literal(_) => None,
        })
    }
}

impl Template {
    /// Builds the value. Returns `None` if the template is a single expression with no value. Inside a map
    /// or a list, such an expression is left out.
    pub fn render(&self, scope: &Scope) -> Result<Option<Value>, EvalError> {
        self.render_redacted(scope, None)
    }

    pub(super) fn render_redacted(
        &self,
        scope: &Scope,
        redaction: Option<&Redaction<'_>>,
    ) -> Result<Option<Value>, EvalError> {
        let leaf = match self {
            Self::Literal(value) => return Ok(Some(value.clone())),
            Self::List(items) => {
                let mut list = Vec::new();
                for item in items {
                    if let Some(value) = item.render_redacted(scope, redaction)? {
                        list.push(value);
                    }
                }
                return Ok(Some(list.into()));
            }
            Self::Map(entries) => {
                let mut map = Map::new();
                for (key, template) in entries {
                    if let Some(value) = template.render_redacted(scope, redaction)? {
                        map.insert(key.clone(), value);
                    }
                }
                return Ok(Some(map.into()));
            }
            Self::Expr(expr) => expr.optional(scope).map(|value| value.map(Cow::into_owned)),
            Self::Text(text) => text.render(scope).map(|text| Some(text.into())),
        };
        let Some(redaction) = redaction else { return leaf };
        Ok(match leaf {
            Ok(None) => None,
            _ if (redaction.hides)(&self.uses()) => Some(redaction.hidden.into()),
            Ok(value) => value,
            Err(_) => Some(redaction.unavailable.into()),
        })
    }

    /// True if this is just `${body}`, which needs no parsing to be passed on.
    pub fn is_body(&self) -> bool {
        matches!(self, Self::Expr(expr) if expr.is_variable(Var::Body))
    }

    pub fn value(&self, scope: &Scope) -> Result<Value, EvalError> {
        Ok(self.render(scope)?.unwrap_or_default())
    }

    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        self.each_leaf(&mut |leaf| match leaf {
            Self::Expr(expr) => uses.add(&expr.uses),
            Self::Text(text) => uses.add(&text.uses()),
            _ => {}
        });
        uses
    }

    pub(super) fn each_leaf<'t>(&'t self, visit: &mut impl FnMut(&'t Self)) {
        match self {
            Self::List(items) => items.iter().for_each(|item| item.each_leaf(visit)),
            Self::Map(entries) => entries.iter().for_each(|(_, value)| value.each_leaf(visit)),
            leaf => visit(leaf),
        }
    }
}

/// Returns a string, a number or a boolean as text, and `None` for any other value.
pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(Cow::Borrowed(text)),
        Value::Number(_) | Value::Bool(_) => Some(Cow::Owned(value.to_string())),
        _ => None,
    }
}

impl<'a> Cursor<'a> {
    /// Reads a value that is one expression and nothing else.
    pub fn expr(&self, names: &Names) -> Option<Expr> {
        match &self.pieces(self.text()?.trim())?[..] {
            [Piece::Expr(source)] => Expr::compile(source, self, names),
            _ => self.error("expected one expression, written as `${…}`"),
        }
    }

    pub fn text_template(&self, names: &Names) -> Option<Text> {
        let pieces = self.pieces(self.text()?.trim_end_matches('\n'))?.into_iter().map(|piece| match piece {
            Piece::Literal(text) => Some(Piece::Literal(text)),
            Piece::Expr(source) => Expr::compile(source, self, names).map(Piece::Expr),
        });
        all(pieces).map(Text)
    }

    pub fn template(&self, names: &Names) -> Option<Template> {
        match &self.node.value {
            Yaml::List(_) => self.each(|item| item.template(names)).map(Template::List),
            Yaml::Map(_) => self.each_entry(|_, value| value.template(names)).map(Template::Map),
            Yaml::Text(_) => {
                let Text(pieces) = self.text_template(names)?;
                Some(match <[_; 1]>::try_from(pieces) {
                    Ok([Piece::Expr(expr)]) => Template::Expr(expr),
                    Ok([Piece::Literal(text)]) => Template::Literal(text.into()),
                    Err(pieces) => Template::Text(Text(pieces)),
                })
            }
            _ => self.data().map(Template::Literal),
        }
    }

    /// Reads a value that may use only `settings`, and so is known at load time.
    pub fn constant(&self, names: &Names) -> Option<Value> {
        let scope = Scope::default().with(Var::Settings, names.settings.clone());
        match self.template(&names.constants())?.value(&scope) {
            Ok(value) => Some(value),
            Err(error) => self.error(error.to_string()),
        }
    }

    pub fn constant_flag(&self, names: &Names) -> Option<bool> {
        self.constant(names)?.as_bool().or_else(|| self.error("expected `true` or `false`"))
    }

    pub fn constant_text(&self, names: &Names) -> Option<String> {
        self.text()?;
        scalar_text(&self.constant(names)?).map(Cow::into_owned).or_else(|| self.error("expected text"))
    }

    pub(super) fn pieces(&self, text: &'a str) -> Option<Vec<Piece<&'a str>>> {
        split(text).or_else(|| {
            self.error("a `${` is not closed; if ` #` or `: ` cut it short, put the whole value in quotes")
        })
    }
}

/// Splits text at its expressions. Returns `None` if one is not closed.
fn split(mut rest: &str) -> Option<Vec<Piece<&str>>> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        // `$${` is the escape for a literal `${`.
        if let Some(before) = before.strip_suffix('$') {
            literal.extend([before, "${"]);
            rest = after;
            continue;
        }
        literal.push_str(before);
        if !literal.is_empty() {
            pieces.push(Piece::Literal(std::mem::take(&mut literal)));
        }
        let end = closing_brace(after)?;
        pieces.push(Piece::Expr(&after[..end]));
        rest = &after[end + 1..];
    }
    literal.push_str(rest);
    if !literal.is_empty() {
        pieces.push(Piece::Literal(literal));
    }
    Some(pieces)
}

/// Finds the `}` that ends the expression with which `text` begins.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (offset, c) in outside_strings(text) {
        match c {
            '{' => depth += 1,
            '}' if depth == 0 => return Some(offset),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}
