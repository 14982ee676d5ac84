//! The query, headers and body of a request. A guard, a next page and a narrowed list are
//! each just more parts, laid over the request that they belong to.

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::cursor::{Cursor, Fields};
use super::names::{Names, Uses};
use super::request::{Body, BuildError, Encoding, Request};
use super::scope::Scope;
use super::template::{Template, scalar_text};

/// These carry the credential or frame the message, so no policy sets them.
const OURS: &[&str] = &[
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "cookie",
    "expect",
    "host",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug, Default)]
pub struct Parts {
    pub(super) query: Vec<(String, Template)>,
    pub(super) headers: Vec<(String, Template)>,
    pub(super) body: Option<(Encoding, Template)>,
}

impl Parts {
    pub(super) fn load(fields: &Fields<'_>, names: &Names) -> Option<Self> {
        let query = fields
            .get("query")
            .map_or(Some(Vec::new()), |at| at.each_entry(|_, value| value.template(names)));
        let headers = fields.get("headers").map_or(Some(Vec::new()), |at| at.headers(names));
        let kinds = [
            ("json", Encoding::Json),
            ("form", Encoding::Form),
            ("xml", Encoding::Xml),
            ("variables", Encoding::Graphql),
        ];
        let mut bodies = kinds.into_iter().filter_map(|(key, encoding)| Some((encoding, fields.get(key)?)));
        let body = match (bodies.next(), bodies.next()) {
            (None, _) => None,
            (_, Some((_, second))) => {
                return second.key_error("a request has one body; remove this or the other");
            }
            (Some((encoding, at)), None) if at.is_map() || (at.is_list() && encoding == Encoding::Json) => {
                Some((encoding, at.template(names)?))
            }
            (Some((_, at)), None) => {
                return at.error("write a body as `key: value` lines; an agent never supplies a raw body");
            }
        };
        Some(Self { query: query?, headers: headers?, body })
    }

    /// Reports a body that could not be laid over one of `encoding`.
    pub(super) fn fits(&self, encoding: Option<Encoding>, at: &Cursor<'_>) -> Option<()> {
        match (self.body.as_ref().map(|(own, _)| *own), encoding) {
            (Some(Encoding::Graphql), None) => at.error("`variables` needs a request with `graphql`"),
            (Some(own), Some(base)) if own != base => {
                at.error("this body is of another kind than the request's; use the same key in both")
            }
            _ => Some(()),
        }
    }

    /// Lays these parts over `request`.
    pub fn apply(&self, scope: &Scope, request: &mut Request) -> Result<(), BuildError> {
        for (key, template) in &self.query {
            let Some(value) = template.render(scope)? else { continue };
            request.query.retain(|(name, _)| name != key);
            for one in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                let text = scalar_text(one).ok_or_else(|| BuildError::NotText(key.clone()))?;
                request.query.push((key.clone(), text.into_owned()));
            }
        }
        for (name, template) in &self.headers {
            let Some(value) = template.render(scope)? else { continue };
            let text = scalar_text(&value).filter(|text| HeaderValue::from_str(text).is_ok());
            request.set_header(name, text.ok_or_else(|| BuildError::NotText(name.clone()))?.into_owned());
        }
        if let Some((encoding, template)) = &self.body {
            let body = request.body.get_or_insert(Body { encoding: *encoding, value: Value::Null });
            let place =
                if *encoding == Encoding::Graphql { &mut body.value["variables"] } else { &mut body.value };
            merge(place, template.value(scope)?);
        }
        Ok(())
    }

    /// Whether each expression gives something. A cursor or precondition that comes out
    /// empty would silently turn into "from the start" or "no condition".
    pub fn all_present(&self, scope: &Scope) -> bool {
        let mut present = true;
        self.each_leaf(|leaf| {
            let filled =
                |value: Value| !value.is_null() && !matches!(value.as_str().map(str::trim), Some("" | "*"));
            present &= matches!(leaf, Template::Literal(_)) || leaf.value(scope).is_ok_and(filled);
        });
        present
    }

    pub(super) fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        self.each_leaf(|leaf| uses.add(&leaf.uses()));
        uses
    }

    fn each_leaf(&self, mut visit: impl FnMut(&Template)) {
        let keyed = self.query.iter().chain(&self.headers).map(|(_, template)| template);
        keyed
            .chain(self.body.iter().map(|(_, body)| body))
            .for_each(|template| template.each_leaf(&mut visit));
    }
}

impl Cursor<'_> {
    fn headers(&self, names: &Names) -> Option<Vec<(String, Template)>> {
        let headers = self.each_entry(|name, at| {
            at.settable_header(name)?;
            at.text()?;
            let value = at.template(names)?;
            if value.uses().agent_input() {
                return at.error("an agent never supplies a header; use the query or the body, or a resolved `target` or `parent`");
            }
            Some(value)
        })?;
        Some(headers.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect())
    }

    pub(super) fn header_name(&self, name: &str) -> Option<String> {
        HeaderName::try_from(name).map_or_else(
            |_| self.error(format!("`{name}` is not a header's name")),
            |name| Some(name.to_string()),
        )
    }

    pub(super) fn settable_header(&self, name: &str) -> Option<String> {
        match self.header_name(name)? {
            name if OURS.contains(&name.as_str()) => {
                self.error(format!("ifmatch sets `{name}` itself; a credential belongs under `auth`"))
            }
            name => Some(name),
        }
    }
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}
