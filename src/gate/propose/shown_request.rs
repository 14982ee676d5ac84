//! A request as cards and the audit log show it: all that is sent, less secrets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::plan::Plan;
use crate::base::text::MASK;
use crate::gate::resolve::call::Call;
use crate::gate::resolve::resource_ref::ResourceRef;
use crate::gate::resolve::trace::query_pair;
use crate::policy::{
    BuildError, Change, GUARD_PLACEHOLDER, Redaction, Request, RequestTemplate, Scope, Uses, Var,
};

/// On a card's summary, for a value that the policy copies from the provider's answer.
const AS_READ: &str = "[as read]";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShownRequest {
    pub method: String,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The headers that the policy sets. The credential's header is added later.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Value>,
}

impl ShownRequest {
    /// The method, path and query.
    pub fn line(&self) -> String {
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{} {}{query}", self.method, self.path)
    }

    /// The first target's request, for the summary, and whether that leaves anything out. The agent sees the
    /// summary too, and a read-modify-write must not hand it text that the policy never meant to return.
    pub(in crate::gate) fn for_summary(call: &Call, change: &Change, plan: &Plan) -> Option<(Self, bool)> {
        let first = plan.targets.first()?;
        let mut parent = Value::Null;
        for ancestor in &plan.ancestors {
            let above = parent;
            parent = identity(ancestor);
            parent["parent"] = above;
        }
        let scope = call
            .scope()
            .with_json(Var::Target, identity(&first.target))
            .with_json(Var::Parent, parent)
            .with_json(Var::Source, plan.source.as_ref().map(identity))
            .with_json(Var::Guard, GUARD_PLACEHOLDER)
            .with_json(Var::Count, plan.targets.len());
        let redaction =
            Redaction { hides: &|uses| is_secret(call, uses), hidden: MASK, unavailable: AS_READ };
        // The scope lacks the provider's answer, so each value that was copied from it renders as `AS_READ`.
        let unread = Self::from(&change.request.render_parts(&scope, Some(&redaction)).ok()?);
        let body = match (unread.body, &first.shown.body) {
            (Some(unread), Some(whole)) => Some(with_plain_values(unread, whole)),
            _ => None,
        };
        let brief = Self { headers: unread.headers, body, ..first.shown.clone() };
        let leaves_out = plan.targets.iter().any(|frozen| !frozen.shown.has_same_parts(&brief));
        Some((brief, leaves_out))
    }

    fn has_same_parts(&self, other: &Self) -> bool {
        self.query == other.query && self.headers == other.headers && self.body == other.body
    }
}

fn identity(resource: &ResourceRef) -> Value {
    json!({ "id": resource.id, "name": resource.name, "type": resource.kind, "version": resource.version })
}

/// Fills in the numbers, booleans and nulls of `whole`, which say what a change does and hide no secret.
fn with_plain_values(unread: Value, whole: &Value) -> Value {
    match (unread, whole) {
        (Value::Object(fields), Value::Object(whole)) => {
            let filled = fields
                .into_iter()
                .filter_map(|(key, field)| Some((key.clone(), with_plain_values(field, whole.get(&key)?))));
            filled.collect()
        }
        (_, Value::Number(_) | Value::Bool(_) | Value::Null) => whole.clone(),
        (unread, _) => unread,
    }
}

impl From<&Request> for ShownRequest {
    /// `request` is redacted already. A query that came with a provider's link may grant access by
    /// itself, so only its keys are kept.
    fn from(request: &Request) -> Self {
        let link_query = request.path.split_once('?').map_or("", |(_, query)| query);
        let link_keys =
            link_query.split('&').filter_map(|pair| pair.split('=').next()).filter(|key| !key.is_empty());
        let own = request.query.iter().map(|(key, value)| query_pair(key, value));
        let pairs: Vec<_> = link_keys.map(|key| format!("{key}={MASK}")).chain(own).collect();
        Self {
            method: request.method.clone(),
            path: request.bare_path().to_owned(),
            query: (!pairs.is_empty()).then(|| pairs.join("&")),
            headers: request.headers.iter().cloned().collect(),
            body: request.body.as_ref().map(|body| body.value.clone()),
        }
    }
}

/// Renders `template` in a masked scope, with a mask for each value that comes from a secret.
pub fn redacted(call: &Call, template: &RequestTemplate, shown: &Scope) -> Result<Request, BuildError> {
    let redaction = Redaction { hides: &|uses| is_secret(call, uses), hidden: MASK, unavailable: MASK };
    template.render_redacted(shown, Some(&redaction))
}

fn is_secret(call: &Call, uses: &Uses) -> bool {
    uses.has(Var::Token) || call.operation.action.signature.sensitive().any(|name| uses.args.contains(name))
}
