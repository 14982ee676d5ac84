//! What one call read, for the audit log, and what it checked, for `ifmatch policy explain`.

use std::sync::{Arc, LazyLock, Mutex};

use ifmatch_vault::Digest;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::RequestedKeys;
use super::resource_ref::ResourceRef;
use crate::base::lock;
use crate::base::text::{MASK, escape_for_display};
use crate::policy::{Allow, Check, Expr, Key, Request, Resource, Response, Scope, Var, percent_encode};
use crate::upstream::Mask;

const LONGEST_READ_QUERY: usize = 1_000;

#[derive(Default)]
pub struct Trace {
    /// The reads that are not yet in the audit log. It is `Some` from the moment that a request is
    /// begun, even if no answer comes.
    reads: Mutex<Option<Vec<ReadRecord>>>,
    /// Steps are collected only for an explanation, so an agent's call pays nothing for them.
    steps: Option<Mutex<Vec<Step>>>,
}

/// One read as the audit log holds it, with a digest in place of the answer's body.
#[derive(Serialize)]
pub struct ReadRecord {
    method: String,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    sha256: Digest,
}

/// One step that the gate took in making a card. Steps hold the provider's data, and are never shown
/// to an agent.
pub enum Step {
    Read {
        request: Request,
        response: Arc<Response>,
    },
    Test(Test),
    /// An item of `page` has the `key` that was looked for.
    Listed {
        key: Key,
        it: Value,
        page: Arc<Response>,
    },
    /// An object passed every check of its resource.
    Resolved {
        named: ResourceRef,
        it: Value,
        answer: Option<Arc<Response>>,
    },
}

/// One check, with what it looked at.
#[derive(Serialize)]
pub struct Test {
    pub resource: String,
    /// `is`, `identity`, `proof`, `allow`, `require` or `done`.
    pub check: &'static str,
    pub rule: String,
    /// Each field that the rule names. `None` is one that is absent.
    pub values: Vec<(String, Option<Value>)>,
    pub outcome: Tested,
    /// Why the outcome is in doubt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the rule saw, for the drill to vary. It is not masked.
    #[serde(skip)]
    pub scope: Box<Scope>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tested {
    Passed,
    Failed,
    /// The rule ended in an error, so the call is refused.
    Doubt,
    /// The policy has no rule for this check.
    Assumed,
    /// A `done` that does not hold before the change, as it should not.
    Pending,
}

impl Trace {
    /// A trace that also collects steps.
    pub fn with_steps() -> Self {
        Self { steps: Some(Mutex::default()), ..Self::default() }
    }

    /// True if this trace is for an explanation, which makes no card and sends nothing.
    pub fn is_explaining(&self) -> bool {
        self.steps.is_some()
    }

    pub fn take(&self) -> Vec<ReadRecord> {
        lock(&self.reads).take().unwrap_or_default()
    }

    /// Adds reads that were taken for a record which was not written, so that a later record has them.
    pub fn add(&self, reads: Vec<ReadRecord>) {
        lock(&self.reads).get_or_insert_default().extend(reads);
    }

    /// True if the provider was asked anything since the last [`take`](Self::take).
    pub fn is_pending(&self) -> bool {
        lock(&self.reads).is_some()
    }

    pub(super) fn mark_pending(&self) {
        lock(&self.reads).get_or_insert_default();
    }

    /// Notes a read for the audit log. The caller has already masked `response`.
    pub fn record_read(
        &self,
        request: &Request,
        response: &Arc<Response>,
        request_id: Option<String>,
        mask: &Mask,
    ) {
        self.add_step(|| Step::Read { request: request.clone(), response: response.clone() });
        lock(&self.reads).get_or_insert_default().push(ReadRecord {
            method: request.method.clone(),
            path: mask.text(request.bare_path()),
            query: query_of_read(request, mask),
            status: response.status.as_u16(),
            request_id,
            sha256: Digest::of(&response.body),
        });
    }

    /// Adds a step if steps are being collected. Otherwise `step` is not called.
    pub fn add_step(&self, step: impl FnOnce() -> Step) {
        if let Some(steps) = &self.steps {
            lock(steps).push(step());
        }
    }

    pub fn take_steps(&self) -> Vec<Step> {
        self.steps.as_ref().map(|steps| std::mem::take(&mut *lock(steps))).unwrap_or_default()
    }
}

impl Step {
    /// This step with the secrets masked in its requests and answers.
    pub(in crate::gate) fn masked(self, mask: &Mask) -> Self {
        match self {
            Self::Read { mut request, response } => {
                request.path = mask.text(&request.path);
                for (_, value) in request.query.iter_mut().chain(&mut request.headers) {
                    *value = mask.text(value);
                }
                if let Some(body) = &mut request.body {
                    body.value = mask.value(&body.value);
                }
                Self::Read { request, response }
            }
            Self::Test(mut test) => {
                test.rule = mask.text(&test.rule);
                for value in test.values.iter_mut().filter_map(|(_, value)| value.as_mut()) {
                    *value = mask.value(value);
                }
                Self::Test(test)
            }
            Self::Listed { key, it, page } => {
                Self::Listed { key, it: mask.value(&it), page: mask.response(&page) }
            }
            Self::Resolved { named, it, answer } => Self::Resolved {
                named,
                it: mask.value(&it),
                answer: answer.map(|answer| mask.response(&answer)),
            },
        }
    }
}

impl Test {
    pub(in crate::gate) fn check(resource: &str, check: &'static str, rule: &Check, scope: &Scope) -> Step {
        match rule {
            Check::Proven(condition) => Self::condition(resource, check, condition, scope),
            Check::Implied(by) => Self::step(resource, check, by, Vec::new(), Tested::Assumed),
        }
    }

    /// Evaluates `condition` a second time, for display. Expressions are pure, so the outcome is the
    /// one that the gate acts on.
    pub(in crate::gate) fn condition(
        resource: &str,
        check: &'static str,
        condition: &Expr,
        scope: &Scope,
    ) -> Step {
        Step::Test(Self::of_condition(resource, check, condition, scope))
    }

    pub(in crate::gate) fn done(resource: &str, condition: &Expr, scope: &Scope) -> Step {
        let mut test = Self::of_condition(resource, "done", condition, scope);
        if test.outcome == Tested::Failed {
            test.outcome = Tested::Pending;
        }
        Step::Test(test)
    }

    fn of_condition(resource: &str, check: &'static str, condition: &Expr, scope: &Scope) -> Self {
        let held = condition.holds(scope);
        Self {
            resource: resource.to_owned(),
            check,
            rule: condition.source().to_owned(),
            values: fields_named_in(condition.source(), scope),
            error: held.as_ref().err().map(ToString::to_string),
            outcome: held.ok().into(),
            scope: Box::new(scope.clone()),
        }
    }

    pub(in crate::gate) fn identity(requested: &RequestedKeys, found: &ResourceRef, same: bool) -> Step {
        let mut comparisons = Vec::new();
        let mut values = Vec::new();
        for key in [Key::Id, Key::Name] {
            if let Some(value) = requested.get(key) {
                comparisons.push(format!("{} == {}", key.word(), json!(value)));
            }
            values.push((key.word().to_owned(), Some(found.key(key).into())));
        }
        let outcome = if same { Tested::Passed } else { Tested::Failed };
        Self::step(&found.kind, "identity", &comparisons.join(" && "), values, outcome)
    }

    pub(in crate::gate) fn allow(
        resource: &Resource,
        named: &ResourceRef,
        scope: &Scope,
        allowed: Option<bool>,
    ) -> Step {
        let scope = scope.clone().with_json(Var::Id, &*named.id).with_json(Var::Name, &*named.name);
        let rule = match &resource.allow {
            Allow::Any if resource.parent.is_some() => "whatever an allowed parent holds".to_owned(),
            Allow::Any => return Self::step(&resource.kind, "allow", "any", Vec::new(), Tested::Assumed),
            Allow::Addresses(addresses) => format!("{} in {}", resource.address.word(), json!(addresses)),
            Allow::When(condition) => return Self::condition(&resource.kind, "allow", condition, &scope),
        };
        let values =
            if matches!(resource.allow, Allow::Any) { Vec::new() } else { fields_named_in(&rule, &scope) };
        Self::step(&resource.kind, "allow", &rule, values, allowed.into())
    }

    fn step(
        resource: &str,
        check: &'static str,
        rule: &str,
        values: Vec<(String, Option<Value>)>,
        outcome: Tested,
    ) -> Step {
        Step::Test(Self {
            resource: resource.to_owned(),
            check,
            rule: rule.to_owned(),
            values,
            outcome,
            error: None,
            scope: Box::default(),
        })
    }
}

impl From<Option<bool>> for Tested {
    fn from(held: Option<bool>) -> Self {
        match held {
            Some(true) => Self::Passed,
            Some(false) => Self::Failed,
            None => Self::Doubt,
        }
    }
}

/// The masked value of the variable `it`.
pub(super) fn shown_object(scope: &Scope) -> Value {
    scope.get(Var::It).map(|it| it.to_show().json.clone()).unwrap_or_default()
}

/// The value of each `variable.field["key"]` in an expression. The values are only displayed, and no
/// decision depends on them.
fn fields_named_in(source: &str, scope: &Scope) -> Vec<(String, Option<Value>)> {
    // String literals are matched so as to skip them. Group 1 is a chain of fields, and group 2 is an
    // opening parenthesis after it.
    static CHAIN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#""[^"]*"|'[^']*'|\.?(\w+(?:\.\??\w+|\[\??(?:"[^"]*"|'[^']*'|\d+)\])*)(\()?"#;
        Regex::new(pattern).expect("the pattern is fixed")
    });
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'|\w+"#).expect("the pattern is fixed"));
    let mut values = Vec::new();
    for found in CHAIN.captures_iter(source).filter(|found| !found[0].starts_with('.')) {
        let Some(chain) = found.get(1).map(|chain| chain.as_str()) else { continue };
        // In `it.name.startsWith(`, the last word is a function and not a field.
        let is_call = found.get(2).is_some();
        let chain = if is_call { chain.rsplit_once('.').unwrap_or_default().0 } else { chain };
        let mut parts = PART.find_iter(chain).map(|part| part.as_str().trim_matches(['"', '\'']));
        let Some(variable) = parts.next().and_then(Var::named) else { continue };
        let Some(root) = scope.get(variable) else { continue };
        let mut value = Some(&root.to_show().json);
        for part in parts {
            value = value.and_then(|value| field_or_element(value, part));
        }
        if !values.iter().any(|(seen, _)| seen == chain) {
            values.push((chain.to_owned(), value.cloned()));
        }
    }
    values
}

fn field_or_element<'a>(value: &'a Value, part: &str) -> Option<&'a Value> {
    match value {
        Value::Array(elements) => elements.get(part.parse::<usize>().ok()?),
        _ => value.get(part),
    }
}

/// A read's query as the audit log holds it. If the call has a sensitive argument, only the keys are
/// recorded, since an expression may have re-encoded that argument into a form that masking would miss.
fn query_of_read(request: &Request, mask: &Mask) -> Option<String> {
    if request.query.is_empty() {
        return None;
    }
    let has_sensitive = !mask.terms().sensitive.is_empty();
    let mut pairs = Vec::with_capacity(request.query.len());
    for (key, value) in &request.query {
        let value = if has_sensitive { MASK.into() } else { mask.text(value) };
        pairs.push(query_pair(key, &value));
    }
    Some(escape_for_display(&pairs.join("&"), LONGEST_READ_QUERY))
}

pub fn query_pair(key: &str, value: &str) -> String {
    let encoded = |text| percent_encode(text).collect::<String>();
    let value = if value == MASK { value.to_owned() } else { encoded(value) };
    format!("{}={value}", encoded(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_shows_the_fields_that_it_names_and_not_its_text_or_functions() {
        let scope = Scope::default().with_json(Var::It, json!({ "a": { "b-c": [7] }, "name": "web" }));
        let rule = r#"it.a["b-c"][0] == 7 && it.name.startsWith("it.a") && !has(it.gone) && f(x).it"#;
        assert_eq!(
            json!(fields_named_in(rule, &scope)),
            json!([["it.a[\"b-c\"][0]", 7], ["it.name", "web"], ["it.gone", null]])
        );
    }
}
