//! Turning a call's arguments into the keys of its targets. Whatever can be refused without asking
//! the provider is refused here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::RequestedKeys;
use super::allow::check_allow_before_reading;
use super::resource_ref::ResourceRef;
use super::selections::Selection;
use crate::base::Limits;
use crate::base::text::escape_for_display;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{Args, Change, Creation, Key, Resource, TargetArgs};

/// The ancestors that the arguments name, topmost first.
pub fn ancestors(resource: &Arc<Resource>, args: &Args) -> Result<Vec<RequestedKeys>, Refusal> {
    let mut ancestors = Vec::new();
    for child in resource.lineage() {
        let Some(parent) = &child.parent else { continue };
        let requested = RequestedKeys::by(parent.by, args.text(&parent.arg).unwrap_or_default());
        check_allow_before_reading(&parent.resource, &requested, &parent.resource.scope())?;
        ancestors.push(requested);
    }
    Ok(ancestors)
}

/// The targets of a change.
pub fn of_change(
    change: &Change,
    args: &Args,
    selection: Option<&Selection>,
    limits: &Limits,
) -> Result<Vec<RequestedKeys>, Refusal> {
    if change.is_bulk() {
        return many(change, args, selection, limits);
    }
    Ok(vec![one_of_change(change, args)?])
}

/// The target of a change that takes a single one, which may be yet to be created.
pub fn one_of_change(change: &Change, args: &Args) -> Result<RequestedKeys, Refusal> {
    let requested = match change.creates {
        None => return one(&change.resource, &change.args, args),
        Some(Creation::Unnamed) => RequestedKeys::default(),
        Some(Creation::By(key)) => {
            RequestedKeys::by(key, change.args.of(key).and_then(|name| args.text(name)).unwrap_or_default())
        }
    };
    check_allow_before_reading(&change.resource, &requested, &change.resource.scope())?;
    Ok(requested)
}

/// The target of an operation that takes a single one.
pub fn one(resource: &Resource, names: &TargetArgs, args: &Args) -> Result<RequestedKeys, Refusal> {
    let TargetArgs::One { id, name } = names else {
        return Err(Refusal::invalid("this operation takes a set of targets"));
    };
    let mut requested = RequestedKeys::default();
    if resource.id.is_some() {
        requested.id = args.text(id).map(str::to_owned);
    }
    if resource.name.is_some() {
        requested.name = args.text(name).map(str::to_owned);
    }
    if requested.id.is_none() && requested.name.is_none() {
        let cause = format!("the {} must be named by `{id}`, `{name}` or both", resource.kind);
        return Err(Refusal::invalid(cause));
    }
    check_allow_before_reading(resource, &requested, &resource.scope())?;
    Ok(requested)
}

/// The targets of a bulk change: an explicit list, a selection or part of a selection. It is never a
/// filter, so the set cannot change after it is approved.
fn many(
    change: &Change,
    args: &Args,
    selection: Option<&Selection>,
    limits: &Limits,
) -> Result<Vec<RequestedKeys>, Refusal> {
    let resource = &*change.resource;
    let requested = match (text_list(args, "ids"), text_list(args, "names")) {
        (Some(_), Some(_)) => return Err(Refusal::invalid("give `ids` or `names`, not both")),
        (Some(ids), None) => listed_targets(resource, selection, Key::Id, &ids)?,
        (None, Some(names)) => listed_targets(resource, selection, Key::Name, &names)?,
        (None, None) => {
            let Some(selection) = selection else {
                let cause =
                    "give the exact `ids` or `names`, or a `selection`; a change never takes a filter";
                return Err(Refusal::invalid(cause));
            };
            selection.members().iter().map(|member| RequestedKeys::again(resource, member)).collect()
        }
    };
    if requested.is_empty() {
        return Err(Refusal::invalid("the selection is empty, so there is nothing to change"));
    }
    let most = change.max_targets.min(limits.targets);
    if requested.len() > most {
        let name =
            if most == change.max_targets { "this operation's `bulk.max`" } else { "the limit `targets`" };
        let cause = format!("{} targets are more than {name} of {most}", requested.len());
        return Err(Refusal::new(ErrorCode::TooManyTargets, cause));
    }
    // Each target is read again just before its change, which here means the whole list.
    if resource.read.is_none() && requested.len() > limits.listed_targets {
        let cause = format!(
            "{} targets are more than the limit `listed_targets` of {}, for a resource that has no `read`",
            requested.len(),
            limits.listed_targets
        );
        return Err(Refusal::new(ErrorCode::TooManyTargets, cause)
            .with_advice("Choose a smaller set, or have an operator give the resource a `read`."));
    }
    let known = resource.scope();
    for keys in &requested {
        check_allow_before_reading(resource, keys, &known)?;
    }
    Ok(requested)
}

pub fn no_repeats<T: AsRef<str> + Eq + std::hash::Hash>(
    keys: impl IntoIterator<Item = T>,
) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    for key in keys {
        if let Some(repeated) = seen.replace(key) {
            let repeated = escape_for_display(repeated.as_ref(), 200);
            return Err(Refusal::invalid(format!("`{repeated}` is in the set twice")));
        }
    }
    Ok(())
}

fn text_list<'a>(args: &'a Args, name: &str) -> Option<Vec<&'a str>> {
    let values = args.get(name)?.as_array()?;
    Some(values.iter().filter_map(|value| value.as_str()).collect())
}

/// The targets that `ids` or `names` lists. With a selection, each must be exactly one of its members.
fn listed_targets(
    resource: &Resource,
    selection: Option<&Selection>,
    key: Key,
    values: &[&str],
) -> Result<Vec<RequestedKeys>, Refusal> {
    no_repeats(values.iter().map(|value| resource.fold(key, value)))?;
    let Some(selection) = selection else {
        return Ok(values.iter().map(|value| RequestedKeys::by(key, value)).collect());
    };
    let members = selection.members();
    let mut by_key: HashMap<_, Vec<&ResourceRef>> = HashMap::new();
    for member in &members {
        by_key.entry(resource.fold(key, member.key(key))).or_default().push(member);
    }
    let mut targets = Vec::new();
    for value in values {
        match by_key.get(&resource.fold(key, value)).map(Vec::as_slice) {
            Some([member]) => targets.push(RequestedKeys::again(resource, member)),
            Some(_) => {
                let cause = format!("the selection has more than one `{}`", escape_for_display(value, 200));
                return Err(Refusal::new(ErrorCode::AmbiguousTarget, cause));
            }
            None => {
                let cause = format!("`{}` is not in the selection", escape_for_display(value, 200));
                return Err(Refusal::invalid(cause));
            }
        }
    }
    Ok(targets)
}
