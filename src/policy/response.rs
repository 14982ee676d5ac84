//! A provider's answer, and the rules that say what it means.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::{Map, Value, json};

use super::cursor::Cursor;
use super::expr::Expr;
use super::grammar;
use super::names::Names;
use super::scope::Data;

const DEEPEST: usize = 64;

/// An answer whose body is JSON text, whatever the provider sent. It is parsed only if an
/// expression looks into it.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    status_data: OnceLock<Arc<Data>>,
    headers_data: OnceLock<Arc<Data>>,
    body_data: OnceLock<Option<Arc<Data>>>,
}

/// What an answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Accepted,
    /// The thing does not exist.
    Gone,
    /// It does not exist, or we may not see it. After a lost answer this proves nothing.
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
}

impl Response {
    pub fn new(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        let body = if body.is_empty() { Bytes::from_static(b"{}") } else { body };
        Self {
            status,
            headers,
            body,
            status_data: OnceLock::new(),
            headers_data: OnceLock::new(),
            body_data: OnceLock::new(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// `{status, headers, body}`, without `body` if it cannot be parsed.
    pub fn to_json(&self) -> Value {
        let mut json = json!({ "status": self.status.as_u16(), "headers": self.headers_data().json });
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
            let joined = |name: &http::HeaderName| {
                let values = self.headers.get_all(name).iter().map(|value| value.to_str().ok());
                Some((name.to_string(), values.collect::<Option<Vec<_>>>()?.join(", ").into()))
            };
            Data::new(self.headers.keys().filter_map(joined).collect::<Map<_, _>>())
        })
    }

    /// An error page that is not JSON counts as `{}`, so that rules can still read its status.
    pub fn body_data(&self) -> Option<&Arc<Data>> {
        let parse = || parse_shallow(&self.body).or_else(|| (!self.status.is_success()).then(|| json!({})));
        self.body_data.get_or_init(|| parse().map(Data::new::<Value>)).as_ref()
    }
}

/// What is built from a provider's JSON gets stored, wrapped in a few more levels, and must still parse then.
pub fn parse_shallow(json: &[u8]) -> Option<Value> {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            Value::Object(map) => levels > 0 && map.values().all(|item| fits(item, levels - 1)),
            _ => true,
        }
    }
    serde_json::from_slice(json).ok().filter(|value| fits(value, DEEPEST))
}

impl Cursor<'_> {
    pub(super) fn rules(&self, names: &Names) -> Option<Vec<Rule>> {
        use Verdict::*;
        self.each(|rule| {
            let fields = rule.fields(&grammar::RULE)?;
            let when = fields.need("when").and_then(|when| when.expr(&names.constants().with_response()));
            let then = fields.need("then")?.word(&[
                ("accepted", Accepted),
                ("gone", Gone),
                ("hidden", Hidden),
                ("stale", Stale),
                ("refused", Refused),
                ("throttled", Throttled),
                ("lost", Lost),
            ]);
            Some(Rule { when: when?, then: then? })
        })
    }
}
