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
                    text.push_str(
                        &words
                            .ok_or_else(|| expr.error("null or a map cannot be inserted into text"))?
                            .join(", "),
                    );
                }
            }
        }
        Ok(text)
    }

    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        for piece in &self.0 {
            if let Piece::Expr(expr) = piece {
                uses.add(&expr.uses);
            }
        }
        uses
    }
}

impl Template {
    /// `None` if it is a lone expression with no value. Within a map or list, that is left out.
    pub fn render(&self, scope: &Scope) -> Result<Option<Value>, EvalError> {
        Ok(Some(match self {
            Self::Literal(value) => value.clone(),
            Self::Expr(expr) => return Ok(expr.optional(scope)?.map(Cow::into_owned)),
            Self::Text(text) => text.render(scope)?.into(),
            Self::List(items) => {
                items.iter().filter_map(|item| item.render(scope).transpose()).collect::<Result<_, _>>()?
            }
            Self::Map(entries) => {
                let mut map = Map::new();
                for (key, template) in entries {
                    map.extend(template.render(scope)?.map(|value| (key.clone(), value)));
                }
                map.into()
            }
        }))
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

/// Text, a number or a boolean, as text.
pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(Cow::Borrowed(text)),
        Value::Number(_) | Value::Bool(_) => Some(Cow::Owned(value.to_string())),
        _ => None,
    }
}

impl<'a> Cursor<'a> {
    /// A value that is one expression and nothing else.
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
            Yaml::Text(_) => Some(match <[_; 1]>::try_from(self.text_template(names)?.0) {
                Ok([Piece::Expr(expr)]) => Template::Expr(expr),
                Ok([Piece::Literal(text)]) => Template::Literal(text.into()),
                Err(pieces) => Template::Text(Text(pieces)),
            }),
            _ => self.data().map(Template::Literal),
        }
    }

    /// A value that may use `settings`, and so is known at load.
    pub fn constant(&self, names: &Names) -> Option<Value> {
        let scope = Scope::default().with(Var::Settings, names.settings.clone());
        self.template(&names.constants())?
            .value(&scope)
            .map_or_else(|error| self.error(error.to_string()), Some)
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

/// Splits text at its expressions. `None` if one is not closed.
fn split(mut rest: &str) -> Option<Vec<Piece<&str>>> {
    let (mut pieces, mut literal) = (Vec::new(), String::new());
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            literal.extend([before, "${"]);
            rest = after;
            continue;
        }
        literal.push_str(before);
        pieces.extend((!literal.is_empty()).then(|| Piece::Literal(std::mem::take(&mut literal))));
        let mut depth = 0;
        let (end, _) = outside_strings(after).find(|&(_, c)| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth < 0
        })?;
        pieces.push(Piece::Expr(&after[..end]));
        rest = &after[end + 1..];
    }
    literal.push_str(rest);
    pieces.extend((!literal.is_empty()).then_some(Piece::Literal(literal)));
    Some(pieces)
}
