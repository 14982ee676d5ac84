//! A provider's answer, and the rules that say what it means.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::{Map, Value, json};

use super::cursor::Cursor;
use super::expr::Expr;
use super::grammar;
use super::json::parse_answer;
use super::names::Names;
use super::parsing_cost::parsed_size;
use super::pruning::used_parts;
use super::scope::{Data, Var};
use super::template::Text;
use super::used::Used;
use crate::base::memory::Held;

/// A header that is not UTF-8 is represented by a map with this key, so that any use of it as text fails.
/// If the header were left out, a check for its absence would pass.
const NOT_UTF8: &str = "$not_utf8";

/// Where error answers usually explain themselves.
pub(super) const MESSAGE_PLACES: [&str; 7] =
    ["/message", "/error", "/error/message", "/errors/0/message", "/errors/0", "/detail", "/Error/Message"];

/// An answer whose body is JSON text, whatever the provider sent. It is parsed only if an
/// expression looks into it.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The memory for the parsed body.
    pub held: Held,
    /// What is used of `status`, `headers` and `body`, if not everything.
    used: Option<Arc<Used>>,
    /// The text to parse, or `None` if nothing uses the body.
    used_text: OnceLock<Option<Bytes>>,
    status_data: OnceLock<Arc<Data>>,
    headers_data: OnceLock<Arc<Data>>,
    body_data: OnceLock<Option<Arc<Data>>>,
}

/// What an answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Accepted,
    /// The resource does not exist.
    Gone,
    /// The resource does not exist, or the credential may not see it. After a lost answer this proves
    /// nothing.
    Hidden,
    /// The precondition failed.
    Stale,
    Refused,
    Throttled,
    /// The answer does not say what happened.
    Lost,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub when: Expr,
    pub then: Verdict,
    pub message: Option<Text>,
}

impl Response {
    pub fn new(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        let body = if body.is_empty() { Bytes::from_static(b"{}") } else { body };
        Self {
            status,
            headers,
            body,
            held: Held::default(),
            used: None,
            used_text: OnceLock::new(),
            status_data: OnceLock::new(),
            headers_data: OnceLock::new(),
            body_data: OnceLock::new(),
        }
    }

    /// Has only the `used` parts of a success parsed.
    #[must_use]
    pub fn using(self, used: Option<&Arc<Used>>) -> Self {
        Self { used: used.filter(|_| self.status.is_success()).cloned(), ..self }
    }

    /// This answer with other headers and another body, of which the same parts are used.
    pub fn with_contents(&self, headers: HeaderMap, body: Bytes) -> Self {
        Self { held: self.held.clone(), ..Self::new(self.status, headers, body).using(self.used.as_ref()) }
    }

    /// The memory that looking into the body will take.
    pub fn parsed_size(&self) -> usize {
        self.used_text().map_or(0, |text| parsed_size(text))
    }

    fn used_text(&self) -> Option<&Bytes> {
        let Some(used) = &self.used else { return Some(&self.body) };
        let text = self.used_text.get_or_init(|| {
            let used = used.field(Var::Body.name())?;
            let parts = if used.is_whole() { None } else { used_parts(&self.body, used) };
            // `parse_answer` can read some text that is not valid JSON, but only whole.
            Some(parts.map_or_else(|| self.body.clone(), Bytes::from))
        });
        text.as_ref()
    }

    /// The sentence in which an error answer explains itself. The rest of its body is not passed on.
    pub fn message(&self) -> Option<&str> {
        let body = &self.body_data()?.json;
        MESSAGE_PLACES.into_iter().find_map(|place| body.pointer(place)?.as_str())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns `{status, headers}`.
    pub fn head_to_json(&self) -> Value {
        json!({ "status": self.status.as_u16(), "headers": self.headers_data().json })
    }

    /// Returns `{status, headers, body}`, without `body` if the body cannot be parsed.
    pub fn to_json(&self) -> Value {
        let mut json = self.head_to_json();
        if let Some(body) = self.body_data() {
            json["body"] = body.json.clone();
        }
        json
    }

    pub(super) fn status_data(&self) -> &Arc<Data> {
        self.status_data.get_or_init(|| Data::new(self.status.as_u16()))
    }

    pub(super) fn headers_data(&self) -> &Arc<Data> {
        self.headers_data.get_or_init(|| {
            let mut headers = Map::new();
            for name in self.headers.keys() {
                let values = self.headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
                let value = match values.collect::<Result<Vec<_>, _>>() {
                    Ok(values) => values.join(", ").into(),
                    Err(_) => json!({ NOT_UTF8: true }),
                };
                headers.insert(name.to_string(), value);
            }
            Data::new(headers)
        })
    }

    /// Returns the used parts of the body. An error page that is not JSON counts as `{}`, so that rules can still read
    /// its status.
    pub fn body_data(&self) -> Option<&Arc<Data>> {
        let parsed = self.body_data.get_or_init(|| match parse_answer(self.used_text()?) {
            Some(json) => Some(Data::new(json)),
            None if self.status.is_success() => None,
            None => Some(Data::new(json!({}))),
        });
        parsed.as_ref()
    }
}

/// Returns true if `value` is, or contains, a header that is not UTF-8.
pub(super) fn has_undecodable_header(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_undecodable_header),
        Value::Object(map) => map.contains_key(NOT_UTF8) || map.values().any(has_undecodable_header),
        _ => false,
    }
}

impl Cursor<'_> {
    pub(super) fn rules(&self, names: &Names) -> Option<Vec<Rule>> {
        use Verdict::*;
        self.each(|rule| {
            let fields = rule.fields(&grammar::RULE)?;
            let names = names.constants().with_response();
            let when = fields.need("when").and_then(|when| when.expr(&names));
            let message = fields.get("message").and_then(|at| at.text_template(&names));
            let then = fields.need("then")?.word(&[
                ("accepted", Accepted),
                ("gone", Gone),
                ("hidden", Hidden),
                ("stale", Stale),
                ("refused", Refused),
                ("throttled", Throttled),
                ("lost", Lost),
            ]);
            Some(Rule { when: when?, then: then?, message })
        })
    }
}
