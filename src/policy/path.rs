//! A request's path. Whatever an expression gives stays inside its own segment.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::cursor::{Cursor, all};
use super::expr::Expr;
use super::names::{Names, Uses};
use super::request::BuildError;
use super::scope::Scope;
use super::template::{Piece, scalar_text};

/// Everything but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug)]
pub(super) struct Path(Vec<Piece<Slot>>);

#[derive(Debug)]
struct Slot {
    expr: Expr,
    /// Written as `segments(…)`, so its slashes are kept.
    several: bool,
}

pub fn encode(text: &str) -> impl Iterator<Item = &str> {
    utf8_percent_encode(text, RESERVED)
}

impl Path {
    pub fn load(at: &Cursor<'_>, names: &Names) -> Option<Self> {
        let (text, names) = (at.text()?, names.public("a path"));
        if !text.starts_with('/') {
            return at
                .error("a path begins with `/` and follows `base_url`; an agent never supplies an address");
        }
        let mut fixed = false;
        let pieces = at.pieces(text)?.into_iter().map(|piece| match piece {
            Piece::Literal(literal) => {
                fixed |= literal != "/";
                let allowed = |c: char| c.is_ascii_alphanumeric() || "/-._~!$&'()*+,;=:@%".contains(c);
                match literal.chars().find(|c| !allowed(*c)) {
                    Some('?') => at.error_at("?", "a path has no `?`; write its values under `query`"),
                    Some('{') => at.error_at("{", "a path has no `{`; write an expression as `${…}`"),
                    Some(c) => at.error(format!("a path cannot hold `{c}`; percent-encode it")),
                    None => Some(Piece::Literal(literal)),
                }
            }
            Piece::Expr(source) => {
                let inner = source.trim().strip_prefix("segments(").and_then(|rest| rest.strip_suffix(')'));
                let expr = Expr::compile(inner.unwrap_or(source), at, &names)?;
                if inner.is_some() && !fixed && expr.uses.agent_input() {
                    return at.error(
                        "this would let an agent supply the whole address; put a fixed segment in front",
                    );
                }
                fixed |= !expr.uses.agent_input();
                Some(Piece::Expr(Slot { expr, several: inner.is_some() }))
            }
        });
        let pieces = all(pieces)?;
        if text.split('/').any(is_dots) {
            return at.error("a path may not have a `.` or `..` segment");
        }
        Some(Self(pieces))
    }

    /// Appends the path to `out`.
    pub fn render(&self, scope: &Scope, out: &mut String) -> Result<(), BuildError> {
        for piece in &self.0 {
            let Slot { expr, several } = match piece {
                Piece::Literal(literal) => {
                    out.push_str(literal);
                    continue;
                }
                Piece::Expr(slot) => slot,
            };
            let unusable = || BuildError::Segment(expr.source().to_owned());
            let value = expr.optional(scope)?.ok_or_else(unusable)?;
            let text = scalar_text(&value).ok_or_else(|| expr.error("a path takes text or a number"))?;
            for (n, segment) in text.splitn(if *several { usize::MAX } else { 1 }, '/').enumerate() {
                // An empty segment can address a whole collection, and dots its parent.
                if matches!(segment, "" | "." | "..") {
                    return Err(unusable());
                }
                out.extend((n > 0).then_some("/").into_iter().chain(encode(segment)));
            }
        }
        Ok(())
    }

    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        for piece in &self.0 {
            if let Piece::Expr(slot) = piece {
                uses.add(&slot.expr.uses);
            }
        }
        uses
    }
}

pub(super) fn is_dots(segment: &str) -> bool {
    matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "." | "..")
}
