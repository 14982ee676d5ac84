//! What one call read, for the audit log, and what it checked, for an operator who is watching.

use std::sync::{Arc, LazyLock, Mutex};

use ifmatch_vault::Digest;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use super::card::Named;
use super::resolve::Wanted;
use crate::base::lock;
use crate::policy::{Allow, Check, Expr, Key, Request, Resource, Response, Scope, Var};

#[derive(Default)]
pub(super) struct Trail {
    heard: Mutex<Option<Vec<Heard>>>,
    /// Only an explanation has these, so an agent's call pays nothing for them.
    steps: Option<Mutex<Vec<Step>>>,
}

/// One answer of the provider's, by its digest.
#[derive(Serialize)]
pub(super) struct Heard {
    method: String,
    path: String,
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    sha256: Digest,
}

/// One thing that the gate did on its way to a card. These hold the provider's data, and are never for an agent.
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
    /// A thing passed every check of its resource.
    Resolved {
        named: Named,
        it: Value,
        answer: Option<Arc<Response>>,
    },
}

/// One check, with what it looked at.
#[derive(Serialize)]
pub struct Test {
    pub resource: String,
    /// `is`, `identity`, `proof`, `allow` or `require`.
    pub check: &'static str,
    pub rule: String,
    /// Each field that the rule names. `None` is one that is absent.
    pub values: Vec<(String, Option<Value>)>,
    pub outcome: Tested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tested {
    Passed,
    Failed,
    /// It ended in an error, which refuses.
    Doubt,
    /// The policy has nothing to check it with.
    Assumed,
}

impl Trail {
    pub fn watched() -> Self {
        Self { steps: Some(Mutex::default()), ..Self::default() }
    }

    pub fn take(&self) -> Vec<Heard> {
        lock(&self.heard).take().unwrap_or_default()
    }

    /// Takes on reads that their own record did not come to hold.
    pub fn add(&self, reads: Vec<Heard>) {
        lock(&self.heard).get_or_insert_default().extend(reads);
    }

    /// Whether the provider was asked anything since the last [`take`](Self::take).
    pub fn is_pending(&self) -> bool {
        lock(&self.heard).is_some()
    }

    pub fn asking(&self) {
        lock(&self.heard).get_or_insert_default();
    }

    pub fn heard(&self, request: &Request, response: &Arc<Response>, request_id: Option<String>) {
        self.show(|| Step::Read { request: request.clone(), response: response.clone() });
        lock(&self.heard).get_or_insert_default().push(Heard {
            method: request.method.clone(),
            path: request.bare_path().to_owned(),
            status: response.status.as_u16(),
            request_id,
            sha256: Digest::of(&response.body),
        });
    }

    pub fn show(&self, step: impl FnOnce() -> Step) {
        if let Some(steps) = &self.steps {
            lock(steps).push(step());
        }
    }

    pub fn take_steps(&self) -> Vec<Step> {
        self.steps.as_ref().map(|steps| std::mem::take(&mut *lock(steps))).unwrap_or_default()
    }
}

impl Test {
    pub(super) fn check(resource: &str, check: &'static str, rule: &Check, scope: &Scope) -> Step {
        match rule {
            Check::Proven(condition) => Self::condition(resource, check, condition, scope),
            Check::Implied(by) => Self::step(resource, check, by, Vec::new(), Tested::Assumed),
        }
    }

    /// Expressions are pure, so this comes out as it does for the gate.
    pub(super) fn condition(resource: &str, check: &'static str, condition: &Expr, scope: &Scope) -> Step {
        let (rule, outcome) = (condition.source(), condition.holds(scope).ok().into());
        Self::step(resource, check, rule, fields_named_in(rule, scope), outcome)
    }

    pub(super) fn identity(wanted: &Wanted, found: &Named, same: bool) -> Step {
        let keys = [Key::Id, Key::Name];
        let asked =
            keys.iter().filter_map(|key| Some(format!("{} == {}", key.word(), json!(wanted.get(*key)?))));
        let values = keys.map(|key| (key.word().to_owned(), Some(found.key(key).into())));
        let rule = asked.collect::<Vec<_>>().join(" && ");
        Self::step(&found.kind, "identity", &rule, values.into(), Some(same).into())
    }

    pub(super) fn allow(resource: &Resource, named: &Named, scope: &Scope, allowed: Option<bool>) -> Step {
        let rule = match &resource.allow {
            Allow::Any if resource.parent.is_some() => "whatever an allowed parent holds".to_owned(),
            Allow::Any => return Self::step(&resource.kind, "allow", "any", Vec::new(), Tested::Assumed),
            Allow::Addresses(addresses) => format!("{} in {}", resource.address.word(), json!(addresses)),
            Allow::When(condition) => condition.source().to_owned(),
        };
        let scope = scope.clone().with_json(Var::Id, &*named.id).with_json(Var::Name, &*named.name);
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
        Step::Test(Self { resource: resource.to_owned(), check, rule: rule.to_owned(), values, outcome })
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

/// The value of each `variable.field["key"]` in an expression. For showing only: nothing is decided by it.
fn fields_named_in(source: &str, scope: &Scope) -> Vec<(String, Option<Value>)> {
    static CHAIN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#""[^"]*"|'[^']*'|\.?(\w+(?:\.\??\w+|\[\??(?:"[^"]*"|'[^']*'|\d+)\])*)(\()?"#;
        Regex::new(pattern).expect("the pattern is fixed")
    });
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'|\w+"#).expect("the pattern is fixed"));
    let mut values = Vec::new();
    for found in CHAIN.captures_iter(source).filter(|found| !found[0].starts_with('.')) {
        let Some(chain) = found.get(1).map(|chain| chain.as_str()) else { continue };
        // The last word before a bracket is a function.
        let chain = if found.get(2).is_some() { chain.rsplit_once('.').unwrap_or_default().0 } else { chain };
        let mut parts = PART.find_iter(chain).map(|part| part.as_str().trim_matches(['"', '\'']));
        let Some(root) = parts.next().and_then(Var::named).and_then(|var| scope.get(var)) else { continue };
        let value = parts.try_fold(&root.json, |value, part| {
            value.get(part).or_else(|| value.get(part.parse::<usize>().ok()?))
        });
        if !values.iter().any(|(seen, _)| seen == chain) {
            values.push((chain.to_owned(), value.cloned()));
        }
    }
    values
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
