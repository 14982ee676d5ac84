//! The hashes by which the ledger knows a target, an effect and a place, however a call spells them.

use std::collections::HashSet;
use std::sync::Arc;

use ifmatch_vault::Digest;

use super::plan::{Frozen, Plan};
use crate::base::to_json;
use crate::gate::resolve::call::Call;
use crate::gate::resolve::resource_ref::ResourceRef;
use crate::policy::{Change, Mode, Resource};

const DELETED: &str = "deleted";

/// A target's ancestors, sorted into those that say where it is and the one that says what it is.
pub struct Ancestry<'a> {
    pub places: Vec<(&'a Resource, &'a ResourceRef)>,
    /// The id of the nearest ancestor whose resource `names_a_type`.
    pub named_type: Option<&'a str>,
}

impl<'a> Ancestry<'a> {
    pub fn of(resource: &'a Arc<Resource>, ancestors: &'a [ResourceRef]) -> Self {
        let all = resource.lineage().into_iter().map(Arc::as_ref).zip(ancestors);
        let (types, places): (Vec<_>, _) = all.partition(|(resource, _)| resource.names_a_type);
        Self { places, named_type: types.last().map(|(_, named)| named.id.as_str()) }
    }
}

/// One lock for each target of a change, and none for a read. Two policies for one provider share them.
pub fn locks<'a>(
    call: &Call,
    ancestors: &[ResourceRef],
    targets: impl Iterator<Item = &'a ResourceRef>,
) -> Vec<Digest> {
    let Some(change) = call.operation.action.change() else { return Vec::new() };
    let Ancestry { places, named_type } = Ancestry::of(&change.resource, ancestors);
    let place_ids: Vec<_> = places.iter().map(|(_, place)| &place.id).collect();
    let place = to_json(&(call.operation.service.base_url.to_string(), place_ids));
    let lock = |target: &ResourceRef| {
        let (kind, id) = change.resource.identity(&target.id);
        let kind = named_type.unwrap_or(kind);
        call.context.hash_key.mac(&[b"lock", &place, kind.as_bytes(), id.as_bytes()])
    };
    targets.map(lock).collect()
}

/// What a denial holds for. It is the effect itself, so that naming the targets another way does not avoid it.
pub fn subject(call: &Call, plan: &Plan) -> Digest {
    if let ([only], 1) = (&end_states(call, plan)[..], plan.targets.len()) {
        return *only;
    }
    subject_of_requests(call, plan)
}

/// Each subject whose denial holds for this plan. A denial that was stored under version 1 of the ledger always has
/// that of its requests.
pub fn all_subjects(call: &Call, plan: &Plan) -> HashSet<Digest> {
    if call.operation.action.change().is_none() {
        return HashSet::new();
    }
    end_states(call, plan).into_iter().chain([subject_of_requests(call, plan)]).collect()
}

fn subject_of_requests(call: &Call, plan: &Plan) -> Digest {
    let mut effects: Vec<_> = plan.targets.iter().map(|frozen| (&frozen.target.id, frozen.request)).collect();
    effects.sort();
    let agent = &call.caller.agent.identity.0;
    call.context.hash_key.mac(&[b"subject", agent, plan.operation.as_bytes(), &to_json(&effects)])
}

/// A subject for each target that is deleted or has an `end_state`, and for each ref that is moved. It names the target
/// and what becomes of it, and no operation, so that a denial of that alone holds for every way to the same end.
fn end_states(call: &Call, plan: &Plan) -> Vec<Digest> {
    let deletes = plan.change(&call.operation).is_some_and(Change::deletes);
    let agent = &call.caller.agent.identity.0;
    let end_state = |(lock, frozen): (Digest, &Frozen)| {
        let value = match &frozen.moves_to {
            Some(new) if !new.is_zero() => new.as_str(),
            Some(_) => DELETED,
            None if deletes => DELETED,
            None => frozen.end_state.as_deref()?,
        };
        Some(call.context.hash_key.mac(&[b"end state", agent, &lock.0, value.as_bytes()]))
    };
    locks(call, &plan.ancestors, plan.target_refs())
        .into_iter()
        .zip(&plan.targets)
        .filter_map(end_state)
        .collect()
}

/// The account and parents within which a grant may cover this plan, or `None` if none may.
pub fn grantable_in(call: &Call, plan: &Plan) -> Option<Digest> {
    let resource = &call.operation.action.change()?.resource;
    let is_grantable = plan.approval == Mode::Person
        && plan.undoes.is_none()
        && !plan.targets.is_empty()
        && plan.targets.iter().all(|frozen| frozen.grantable);
    // A target that has no parent is itself the account.
    let places = match (&plan.ancestors[..], &plan.targets[..]) {
        ([], [only]) => vec![(&**resource, &only.target)],
        ([], _) => return None,
        (ancestors, _) => Ancestry::of(resource, ancestors).places,
    };
    let ids: Vec<_> = places.iter().map(|(resource, place)| resource.identity(&place.id)).collect();
    is_grantable.then(|| Digest::of(to_json(&ids)))
}
