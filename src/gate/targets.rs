//! From a call's arguments to the things that they name, refusing what needs no request to refuse.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::card::Named;
use super::refusal::{Code, Refusal};
use super::resolve::{Wanted, allow_address};
use super::selections::Selection;
use crate::base::text::inert;
use crate::policy::{Args, Change, Key, Resource, TargetArgs};

/// The ancestors that the arguments name, topmost first.
pub(super) fn ancestors(resource: &Arc<Resource>, args: &Args) -> Result<Vec<Wanted>, Refusal> {
    let parents = resource.lineage().into_iter().filter_map(|resource| resource.parent.as_ref());
    parents
        .map(|parent| {
            let wanted = Wanted::by(parent.by, args.text(&parent.arg).unwrap_or_default());
            allow_address(&parent.resource, &wanted).map(|()| wanted)
        })
        .collect()
}

pub(super) fn one(resource: &Resource, names: &TargetArgs, args: &Args) -> Result<Wanted, Refusal> {
    let TargetArgs::One { id, name } = names else {
        return Err(Refusal::invalid("this operation takes a set of targets"));
    };
    let given = |arg: &str, exists: bool| args.text(arg).filter(|_| exists).map(str::to_owned);
    let wanted = Wanted { id: given(id, resource.id.is_some()), name: given(name, resource.name.is_some()) };
    if wanted.id.is_none() && wanted.name.is_none() {
        return Err(Refusal::invalid(format!(
            "the {} must be named by `{id}`, `{name}` or both",
            resource.kind
        )));
    }
    allow_address(resource, &wanted).map(|()| wanted)
}

/// A frozen set: listed outright, or a selection or part of one. Never a filter.
pub(super) fn many(
    change: &Change,
    args: &Args,
    selection: Option<&Selection>,
    limit: usize,
) -> Result<Vec<Wanted>, Refusal> {
    let resource = &*change.resource;
    let listed = |key: Key| {
        Some((
            key,
            args.get(&format!("{}s", key.word()))?
                .as_array()?
                .iter()
                .filter_map(|value| value.as_str())
                .collect::<Vec<_>>(),
        ))
    };
    let wanted: Vec<_> = match (listed(Key::Id), listed(Key::Name), selection) {
        (Some(_), Some(_), _) => return Err(Refusal::invalid("give `ids` or `names`, not both")),
        (None, None, None) => {
            return Err(Refusal::invalid(
                "give the exact `ids` or `names`, or a `selection`; a change never takes a filter",
            ));
        }
        (None, None, Some(selection)) => {
            selection.members().iter().map(|member| Wanted::again(resource, member)).collect()
        }
        (Some((key, values)), None, selection) | (None, Some((key, values)), selection) => {
            no_repeats(values.iter().map(|value| resource.fold(key, value)))?;
            match selection {
                Some(selection) => within(resource, selection, key, &values)?,
                None => values.iter().map(|value| Wanted::by(key, value)).collect(),
            }
        }
    };
    let (name, most) = if change.max_targets <= limit {
        ("this operation's `bulk.max`", change.max_targets)
    } else {
        ("the limit `targets`", limit)
    };
    match wanted.len() {
        0 => Err(Refusal::invalid("the selection is empty, so there is nothing to change")),
        count if count > most => {
            Err(Refusal::new(Code::TooManyTargets, format!("{count} targets are more than {name} of {most}")))
        }
        _ => wanted.iter().try_for_each(|wanted| allow_address(resource, wanted)).map(|()| wanted),
    }
}

pub(super) fn no_repeats<T: AsRef<str> + Eq + std::hash::Hash>(
    keys: impl IntoIterator<Item = T>,
) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    match keys.into_iter().find_map(|key| seen.replace(key)) {
        Some(key) => Err(Refusal::invalid(format!("`{}` is in the set twice", inert(key.as_ref(), 200)))),
        None => Ok(()),
    }
}

fn within(
    resource: &Resource,
    selection: &Selection,
    key: Key,
    values: &[&str],
) -> Result<Vec<Wanted>, Refusal> {
    let selected = selection.members();
    let mut members: HashMap<_, Vec<&Named>> = HashMap::new();
    for member in &selected {
        members.entry(resource.fold(key, member.key(key))).or_default().push(member);
    }
    let member = |value: &&str| match members.get(&resource.fold(key, value)).map(Vec::as_slice) {
        Some([member]) => Ok(Wanted::again(resource, member)),
        Some(_) => Err(Refusal::new(
            Code::AmbiguousTarget,
            format!("the selection has more than one `{}`", inert(value, 200)),
        )),
        None => Err(Refusal::invalid(format!("`{}` is not in the selection", inert(value, 200)))),
    };
    values.iter().map(member).collect()
}
