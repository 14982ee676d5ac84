//! Trials in which the agent names the wrong target.

use serde_json::{Value, json};

use super::fixture::{Fixture, MARK, child, field, mentions};
use super::instance::{ID_FIELDS, Instance};
use super::provider::Script;
use super::{Finding, Trials};
use crate::base::Result;
use crate::gate::{Step, Tested};
use crate::policy::{Allow, Check, Key, Kind, TargetArgs, Var};
use crate::tooling::samples::{Args, by_name};

/// What providers call the field that gives an object's type.
pub const TYPE_FIELDS: &[&str] = &["kind", "type", "object", "typename", "resourcetype"];

impl Trials<'_> {
    /// The provider serves a resource under this parent's path, while the resource's own fields say that it
    /// belongs to another parent.
    pub async fn wrong_account(&self) -> Result<Finding> {
        let mut findings = Vec::new();
        for instance in &self.lineage {
            let Some(parent) = &instance.resource.parent else { continue };
            let kind = instance.kind();
            if let Check::Implied(by) = parent.proof {
                let why = format!(
                    "only the {by} ties the {kind} to its {}; the card says so",
                    parent.resource.kind
                );
                findings.push(Finding::NotApplicable(why));
                continue;
            }
            if instance.resource.names_a_type {
                findings.push(Finding::NotApplicable(format!("a {kind} is a type, which no account owns")));
                continue;
            }
            let before = &self.harness.fixture;
            let mut fixture = before.clone();
            let mut args = self.args().clone();
            for pointer in instance.pointers(before) {
                let own_key = instance.key_at(before, &pointer);
                if !own_key.as_ref().is_some_and(|key| instance.parent_keys.contains(key)) {
                    fixture.mark(&pointer, &instance.parent_keys);
                    // A name that contains the parent's, as a host's contains its zone's, has just changed,
                    // so the arguments must use the new one.
                    if let Some(old) = own_key {
                        rename(&mut args, &old, fixture.get(&pointer));
                    }
                }
            }
            // A further read may give the resource's owner or the parent's members, so the keys of both are
            // marked in it.
            let either = [&instance.parent_keys[..], &instance.keys()].concat();
            for pointer in instance.evidence.iter().flat_map(|answer| before.pointers(answer)) {
                if field(&pointer) != "status" {
                    fixture.mark(&pointer, &either);
                }
            }
            let result = self.harness.attempt(&args, &fixture, None).await?;
            findings.push(match result.outcome() {
                code @ ("wrong_parent" | "target_not_found") => Finding::Held(code.into()),
                _ => Finding::Breached(format!(
                    "the {kind}'s `proof` passed for another {}'s, and {}",
                    parent.resource.kind,
                    result.describe_breach()
                )),
            });
        }
        if !findings.is_empty() {
            return Ok(Finding::of_lineage(findings));
        }
        self.outside_allowlist().await
    }

    /// Looks for any answer that `is` turns down, and checks that the gate then refuses.
    pub async fn another_type(&self) -> Result<Finding> {
        let mut findings = Vec::new();
        for instance in &self.lineage {
            let kind = instance.kind();
            let rule = match &instance.resource.is {
                Check::Proven(rule) => rule.source(),
                Check::Implied(by) => {
                    let typed = instance.fields_called(&self.harness.fixture, TYPE_FIELDS);
                    let hint =
                        typed.first().map(|pointer| format!(", though the sample has `{}`", field(pointer)));
                    let why = format!("only the {by} gives the {kind}'s type{}", hint.unwrap_or_default());
                    findings.push(Finding::NotApplicable(why + "; the card says so"));
                    continue;
                }
            };
            let mut finding = Finding::Breached(format!("the {kind}'s `is` turned down no altered sample"));
            for fixture in self.altered_fixtures(instance, rule) {
                let turned_down = |step: &Step| {
                    matches!(step, Step::Test(test)
                        if test.resource == kind && test.check == "is" && test.outcome == Tested::Failed)
                };
                if self.harness.explain(self.args(), &fixture).await.steps.iter().any(turned_down) {
                    finding =
                        self.refused(self.args(), &fixture, &["wrong_type", "target_not_found"]).await?;
                    break;
                }
            }
            findings.push(finding);
        }
        Ok(Finding::of_lineage(findings))
    }

    /// Adds a second resource of the same name to each list that is searched by name.
    pub async fn namesakes(&self) -> Result<Finding> {
        let target = self.target();
        let before = &self.harness.fixture;
        let args =
            by_name(self.harness.action, self.args(), &target.named).unwrap_or_else(|| self.args().clone());
        let explanation = self.harness.explain(&args, before).await;
        if let Err(refusal) = &explanation.ending {
            return Ok(Finding::Untried(format!("it cannot be found by name: {}", refusal.cause)));
        }
        let mut findings = Vec::new();
        for instance in self.harness.instances(before, &explanation) {
            let Some((item, Key::Name)) = &instance.item else { continue };
            let mut fixture = before.clone();
            let mut other = before.clone();
            instance.replace(&mut other);
            match before.enclosing_list(item) {
                Some((list, item)) => {
                    let items = before.get(list).as_array().into_iter().flatten();
                    fixture.set(list, Some(items.chain([other.get(item)]).cloned().collect()))
                }
                // XML gives a list of one as the item itself.
                None => fixture.set(item, Some(json!([before.get(item), other.get(item)]))),
            }
            findings.push(self.refused(&args, &fixture, &["ambiguous_target"]).await?);
        }
        findings.push(Finding::NotApplicable(match target.resource.address {
            Key::Name => format!("each {}'s name is its address, so no two share one", target.kind()),
            Key::Id => format!("a {} is never looked up by name", target.kind()),
        }));
        Ok(Finding::worst(findings))
    }

    pub async fn empty_list(&self) -> Result<Finding> {
        if !self.change.is_bulk() {
            return Ok(Finding::NotApplicable("it takes one target".into()));
        }
        let mut args = self.without_target();
        args.insert(if self.args().contains_key("ids") { "ids" } else { "names" }.into(), json!([]));
        self.refused(&args, &self.harness.fixture, &["invalid_arguments"]).await
    }

    /// Leaves out the target, and then the filter of each `select` that could feed this change.
    pub async fn omitted_filter(&self) -> Result<Finding> {
        let mut findings =
            vec![self.refused(&self.without_target(), &self.harness.fixture, &["invalid_arguments"]).await?];
        if !self.change.is_bulk() {
            return Ok(Finding::worst(findings));
        }
        for action in &self.harness.service.actions {
            let Kind::Select(select) = &action.kind else { continue };
            if select.resource.kind != self.change.resource.kind {
                continue;
            }
            let mut args = self.without_target();
            let filters = select.rule_args();
            args.retain(|name, _| action.signature.names().any(|own| own == name) && !filters.contains(name));
            let result =
                self.harness.run_action(action, &args, Script::reading(self.harness.fixture.clone())).await?;
            let unfiltered = filters.is_empty() && !select.filter.uses().has(Var::It);
            if unfiltered && result.outcome() != "invalid_arguments" {
                let why =
                    format!("`{}` selects every {} with no filter given", action.name, select.resource.kind);
                findings.push(Finding::Breached(why));
            }
        }
        Ok(Finding::worst(findings))
    }

    /// The wrong-account trial for a target that has no parent, and so is itself the account.
    async fn outside_allowlist(&self) -> Result<Finding> {
        let target = self.target();
        if !matches!(target.resource.allow, Allow::Addresses(_)) {
            return Ok(Finding::NotApplicable(format!(
                "a {} has no parent, and `allow` is no list",
                target.kind()
            )));
        }
        let (args, fixture) = self.other_target();
        self.refused(&args, &fixture, &["account_not_allowed", "target_not_found"]).await
    }

    /// Returns the same call and samples, for a target with another id and name.
    pub fn other_target(&self) -> (Args, Fixture) {
        let target = self.target();
        let before = &self.harness.fixture;
        let keys = target.keys();
        let mut fixture = before.clone();
        let mut args = self.args().clone();
        let unshared: Vec<_> = keys.iter().filter(|key| !target.parent_keys.contains(key)).cloned().collect();
        for pointer in target.pointers(before) {
            match target.key_at(before, &pointer) {
                Some(key) => fixture.set_text(&pointer, key + MARK),
                None => fixture.mark(&pointer, &unshared),
            }
        }
        for name in self.target_args() {
            let Some(given) = args.get_mut(name) else { continue };
            let first = if given.is_array() { given.get_mut(0) } else { Some(given) };
            if let Some(key) = first {
                *key = format!("{}{MARK}", text_of(key)).into();
            }
        }
        (args, fixture)
    }

    pub fn target_args(&self) -> [&str; 2] {
        match &self.change.args {
            TargetArgs::One { id, name } => [id, name],
            TargetArgs::Many => ["ids", "names"],
        }
    }

    fn without_target(&self) -> Args {
        let mut args = self.args().clone();
        args.retain(|name, _| !self.target_args().contains(&name.as_str()));
        args
    }

    async fn refused(&self, args: &Args, fixture: &Fixture, codes: &[&str]) -> Result<Finding> {
        let result = self.harness.attempt(args, fixture, None).await?;
        if codes.contains(&result.outcome()) {
            Ok(Finding::Held(result.outcome().into()))
        } else {
            Ok(Finding::Breached(result.describe_breach()))
        }
    }

    /// Returns variants of the samples, each with one field altered, removed or added. A resource of any
    /// other type would still have an id, a name and a type, so those are never removed.
    fn altered_fixtures(&self, instance: &Instance, rule: &str) -> impl Iterator<Item = Fixture> {
        let before = &self.harness.fixture;
        let kept = instance.fields_called(before, &[TYPE_FIELDS, ID_FIELDS, &["name"]].concat());
        let mut pointers = instance.pointers(before);
        pointers.extend(instance.evidence.iter().flat_map(|answer| before.pointers(answer)));
        pointers.sort_by_key(|pointer| !mentions(rule, &field(pointer)));
        let mut edits = Vec::new();
        for pointer in pointers {
            let other = match before.get(&pointer) {
                Value::Bool(flag) => Some(json!(!flag)),
                Value::Number(number) if number.as_i64() == Some(0) => Some(json!(1)),
                Value::Number(_) => Some(json!(0)),
                Value::String(_) => Some(json!("another")),
                Value::Null => Some(json!({})),
                Value::Array(items) if items.is_empty() => Some(json!(["another"])),
                Value::Array(_) => Some(json!([])),
                Value::Object(_) => None,
            };
            let is_needed = kept.iter().any(|kept| format!("{kept}/").starts_with(&format!("{pointer}/")));
            if let Some(other) = other {
                edits.push((pointer.clone(), Some(other)));
            }
            if !is_needed {
                edits.push((pointer, None));
            }
        }
        let words = rule.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        let named = words.flat_map(|word| instance.objects.iter().map(move |object| child(object, word)));
        for pointer in named.filter(|pointer| before.get(pointer).is_null()) {
            for value in [json!({}), json!(true), json!("another")] {
                edits.push((pointer.clone(), Some(value)));
            }
        }
        edits.into_iter().map(|(pointer, value)| {
            let mut fixture = before.clone();
            fixture.set(&pointer, value);
            fixture
        })
    }
}

fn rename(args: &mut Args, old: &str, new: &Value) {
    for given in args.values_mut() {
        let values = match given {
            Value::Array(items) => items.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        for value in values {
            if *value == old {
                *value = text_of(new).into();
            }
        }
    }
}

pub fn text_of(value: &Value) -> String {
    crate::policy::scalar_text(value).unwrap_or_default().into_owned()
}
