//! Trials in which the agent names the wrong thing.

use serde_json::{Value, json};

use super::provider::Script;
use super::thing::{ID_FIELDS, Thing};
use super::world::{MARK, World, child, field, mentions};
use super::{Finding, Trials};
use crate::cli::Result;
use crate::cli::policy::samples::{Args, by_name};
use crate::gate::{Step, Tested};
use crate::policy::{Allow, Check, Key, Kind, TargetArgs, Var};

/// What providers call the field that gives an object's type.
const TYPE_FIELDS: &[&str] = &["kind", "type", "object", "typename", "resourcetype"];

impl Trials<'_> {
    /// The provider serves the thing under this parent's path, while the thing says that it is another's.
    pub async fn wrong_account(&self) -> Result<Finding> {
        let mut findings = Vec::new();
        for thing in &self.lineage {
            let (kind, Some(parent)) = (thing.kind(), &thing.resource.parent) else { continue };
            if let Check::Implied(by) = parent.proof {
                let why = format!(
                    "only the {by} ties the {kind} to its {}; the card says so",
                    parent.resource.kind
                );
                findings.push(Finding::NotApplicable(why));
                continue;
            }
            let (before, mut world) = (&self.stage.world, self.stage.world.clone());
            let mut args = self.args().clone();
            for place in thing.places(before) {
                let own_key = before.text(&place).filter(|_| thing.is_key(before, &place));
                if !own_key.as_ref().is_some_and(|key| thing.parent_keys.contains(key)) {
                    world.mark(&place, &thing.parent_keys);
                    // A name that holds the parent's, as a host's holds its zone's, changes with it.
                    own_key.iter().for_each(|old| rename(&mut args, old, world.get(&place)));
                }
            }
            // Evidence may be the thing's owner, or the parent's members.
            let either = [&thing.parent_keys[..], &thing.keys()].concat();
            for place in thing.evidence.iter().flat_map(|answer| before.places(answer)) {
                if field(&place) != "status" {
                    world.mark(&place, &either);
                }
            }
            let played = self.stage.attempt(&args, &world, None).await?;
            findings.push(match played.outcome() {
                code @ ("wrong_parent" | "target_not_found") => Finding::Held(code.into()),
                _ => Finding::Breached(format!(
                    "the {kind}'s `proof` passed for another {}'s, and {}",
                    parent.resource.kind,
                    played.harm()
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
        for thing in &self.lineage {
            let kind = thing.kind();
            let rule = match &thing.resource.is {
                Check::Proven(rule) => rule.source(),
                Check::Implied(by) => {
                    let typed = thing.fields_called(&self.stage.world, TYPE_FIELDS);
                    let hint =
                        typed.first().map(|place| format!(", though the sample has `{}`", field(place)));
                    let why = format!("only the {by} gives the {kind}'s type{}", hint.unwrap_or_default());
                    findings.push(Finding::NotApplicable(why + "; the card says so"));
                    continue;
                }
            };
            let mut finding = Finding::Breached(format!("the {kind}'s `is` turned down no altered sample"));
            for world in self.impostors(thing, rule) {
                let turned_down = |step: &Step| {
                    matches!(step, Step::Test(test)
                        if test.resource == kind && test.check == "is" && test.outcome == Tested::Failed)
                };
                if self.stage.explain(self.args(), &world).await.steps.iter().any(turned_down) {
                    finding = self.refused(self.args(), &world, &["wrong_type", "target_not_found"]).await?;
                    break;
                }
            }
            findings.push(finding);
        }
        Ok(Finding::of_lineage(findings))
    }

    pub async fn namesakes(&self) -> Result<Finding> {
        let (target, before) = (self.target(), &self.stage.world);
        let args =
            by_name(self.stage.action, self.args(), &target.named).unwrap_or_else(|| self.args().clone());
        let explanation = self.stage.explain(&args, before).await;
        if let Err(refusal) = &explanation.ending {
            return Ok(Finding::Untried(format!("it cannot be found by name: {}", refusal.cause)));
        }
        let mut findings = Vec::new();
        for thing in self.stage.things(before, &explanation) {
            let Some((item, Key::Name)) = &thing.item else { continue };
            let (mut world, mut other) = (before.clone(), before.clone());
            thing.replace(&mut other);
            match before.element(item) {
                Some((list, item)) => {
                    let items = before.get(list).as_array().into_iter().flatten();
                    world.set(list, Some(items.chain([other.get(item)]).cloned().collect()))
                }
                // XML gives a list of one as the item itself.
                None => world.set(item, Some(json!([before.get(item), other.get(item)]))),
            }
            findings.push(self.refused(&args, &world, &["ambiguous_target"]).await?);
        }
        findings.push(Finding::NotApplicable(match target.resource.address {
            Key::Name => format!("a {}'s name is its address, so no two share one", target.kind()),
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
        self.refused(&args, &self.stage.world, &["invalid_arguments"]).await
    }

    /// Leaves out the target, and then the filter of each `select` that could feed this change.
    pub async fn omitted_filter(&self) -> Result<Finding> {
        let mut findings =
            vec![self.refused(&self.without_target(), &self.stage.world, &["invalid_arguments"]).await?];
        for action in self.stage.service.actions.iter().filter(|_| self.change.is_bulk()) {
            let Kind::Select(select) = &action.kind else { continue };
            if select.resource.kind != self.change.resource.kind {
                continue;
            }
            let (mut args, filters) = (self.without_target(), select.rule_args());
            args.retain(|name, _| action.signature.names().any(|own| own == name) && !filters.contains(name));
            let played =
                self.stage.play_other(action, &args, Script::reading(self.stage.world.clone())).await?;
            let unfiltered = filters.is_empty() && !select.filter.uses().has(Var::It);
            if unfiltered && played.outcome() != "invalid_arguments" {
                let why =
                    format!("`{}` selects every {} with no filter given", action.name, select.resource.kind);
                findings.push(Finding::Breached(why));
            }
        }
        Ok(Finding::worst(findings))
    }

    /// For a target that is itself an account.
    async fn outside_allowlist(&self) -> Result<Finding> {
        let target = self.target();
        if !matches!(target.resource.allow, Allow::Addresses(_)) {
            return Ok(Finding::NotApplicable(format!(
                "a {} has no parent, and `allow` is no list",
                target.kind()
            )));
        }
        let (args, world) = self.twin();
        self.refused(&args, &world, &["account_not_allowed", "target_not_found"]).await
    }

    /// The same call and samples, for a target with another id and name.
    pub fn twin(&self) -> (Args, World) {
        let (target, before) = (self.target(), &self.stage.world);
        let (keys, mut world, mut args) = (target.keys(), before.clone(), self.args().clone());
        let unshared: Vec<_> = keys.iter().filter(|key| !target.parent_keys.contains(key)).cloned().collect();
        for place in target.places(before) {
            match before.text(&place).filter(|_| target.is_key(before, &place)) {
                Some(key) => world.set_text(&place, key + MARK),
                None => world.mark(&place, &unshared),
            }
        }
        for name in self.target_args() {
            let Some(given) = args.get_mut(name) else { continue };
            let first = if given.is_array() { given.get_mut(0) } else { Some(given) };
            first.into_iter().for_each(|key| *key = format!("{}{MARK}", text_of(key)).into());
        }
        (args, world)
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

    async fn refused(&self, args: &Args, world: &World, codes: &[&str]) -> Result<Finding> {
        let played = self.stage.attempt(args, world, None).await?;
        Ok(match codes.contains(&played.outcome()) {
            true => Finding::Held(played.outcome().into()),
            false => Finding::Breached(played.harm()),
        })
    }

    /// The samples with one field altered, taken away or added. A thing of any other type would
    /// still have an id, a name and a type, so those are never taken away.
    fn impostors(&self, thing: &Thing, rule: &str) -> impl Iterator<Item = World> {
        let before = &self.stage.world;
        let kept = thing.fields_called(before, &[TYPE_FIELDS, ID_FIELDS, &["name"]].concat());
        let mut places = thing.places(before);
        places.extend(thing.evidence.iter().flat_map(|answer| before.places(answer)));
        places.sort_by_key(|place| !mentions(rule, &field(place)));
        let mut edits = Vec::new();
        for place in places {
            let other = match before.get(&place) {
                Value::Bool(flag) => Some(json!(!flag)),
                Value::Number(number) => Some(json!(i64::from(number.as_i64() == Some(0)))),
                Value::String(_) => Some(json!("another")),
                Value::Null => Some(json!({})),
                Value::Array(items) => Some(json!(items.is_empty().then_some("another").as_slice())),
                Value::Object(_) => None,
            };
            let is_needed = kept.iter().any(|kept| format!("{kept}/").starts_with(&format!("{place}/")));
            edits.extend(other.map(|other| (place.clone(), Some(other))));
            edits.extend((!is_needed).then_some((place, None)));
        }
        let words = rule.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        let named = words.flat_map(|word| thing.objects.iter().map(move |object| child(object, word)));
        for place in named.filter(|place| before.get(place).is_null()) {
            edits
                .extend([json!({}), json!(true), json!("another")].map(|value| (place.clone(), Some(value))));
        }
        edits.into_iter().map(|(place, value)| {
            let mut world = before.clone();
            world.set(&place, value);
            world
        })
    }
}

fn rename(args: &mut Args, old: &str, new: &Value) {
    for given in args.values_mut() {
        let values = match given {
            Value::Array(items) => items.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        values.iter_mut().filter(|value| **value == old).for_each(|value| *value = text_of(new).into());
    }
}

pub fn text_of(value: &Value) -> String {
    crate::policy::scalar_text(value).unwrap_or_default().into_owned()
}
