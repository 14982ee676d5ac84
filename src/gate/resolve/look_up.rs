//! Searching a resource's list. An object is found this way when it is asked for by a key that is
//! not its address, or when its resource has no `read`.

use std::collections::HashMap;

use ifmatch_vault::Digest;
use tokio::task::coop::consume_budget;

use super::RequestedKeys;
use super::identity::{key_of, no_identity};
use super::reading::{Resolver, unparsable};
use super::trace::{Step, shown_object};
use crate::base::text::escape_for_display;
use crate::base::to_json;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{Key, Resource, Scope, Var, Verdict};
use crate::upstream::Pages;

/// An item of the list that has a requested key.
struct Match<T> {
    id: Option<String>,
    digest: Digest,
    /// The part of the item that the caller needs.
    kept: T,
}

impl Resolver<'_> {
    /// The address of each requested object, for a resource that has a `read`.
    pub(super) async fn look_up_addresses(
        &self,
        resource: &Resource,
        place: &Scope,
        requested: &[RequestedKeys],
    ) -> Result<Vec<Option<String>>, Refusal> {
        let address = |item: Scope| {
            key_of(resource, resource.address, &item).map_err(|error| no_identity(resource, &error))
        };
        let mut addresses = self.look_up(resource, place, requested, address).await?;
        let Some(template) = &resource.read_by_name else { return Ok(addresses) };
        for (keys, listed) in requested.iter().zip(&mut addresses) {
            let Some(name) = keys.only(Key::Name) else { continue };
            let scope = place.clone().with_json(Var::Name, name);
            let answer = self.read(template, &template.render(&scope)?).await?;
            if answer.verdict != Verdict::Accepted {
                continue;
            }
            let it = answer.response.body_data().cloned().ok_or_else(unparsable)?;
            let found = address(scope.with_response(answer.response).with(Var::It, it))?;
            if listed.as_ref().is_some_and(|listed| *listed != found) {
                let cause = format!("there is more than one {}", keys.describe(resource));
                return Err(Refusal::new(ErrorCode::AmbiguousTarget, cause));
            }
            *listed = Some(found);
        }
        Ok(addresses)
    }

    /// Each requested object as `it`, with the page that it came in, for a resource that has no `read`.
    pub(super) async fn look_up_items(
        &self,
        resource: &Resource,
        place: &Scope,
        requested: &[RequestedKeys],
    ) -> Result<Vec<Option<Scope>>, Refusal> {
        self.look_up(resource, place, requested, Ok).await
    }

    /// Reads the list to its end. For each of `requested`, it returns what `keep` takes from the one
    /// exact match, or `None`. A second match is a refusal.
    async fn look_up<T: Clone>(
        &self,
        resource: &Resource,
        place: &Scope,
        requested: &[RequestedKeys],
        keep: impl Fn(Scope) -> Result<T, Refusal>,
    ) -> Result<Vec<Option<T>>, Refusal> {
        let Some((list, paging)) = resource.listing() else {
            let cause = format!("a {} can only be found by its {}", resource.kind, resource.address.word());
            return Err(Refusal::invalid(cause));
        };
        let key = requested.first().map_or(resource.address, |keys| keys.search_key(resource));
        let folded = |keys: &RequestedKeys| resource.fold(key, keys.search_value(resource)).into_owned();
        let mut matches: HashMap<String, Option<Match<T>>> =
            requested.iter().map(|keys| (folded(keys), None)).collect();

        let mut pages = Pages::new(self.provider, list, paging, place, list.first_request(place)?);
        let mut held_bytes = 0;
        while let Some(page) = self.next_page(&mut pages).await? {
            let mut page_has_match = false;
            for (position, item) in page.items()?.iter().enumerate() {
                // Yield now and then, so that a long page does not hold up other calls.
                consume_budget().await;
                let item = page.scope_of(position, item);
                let value = key_of(resource, key, &item).map(|value| resource.fold(key, &value).into_owned());
                if value.as_ref().is_ok_and(|value| !matches.contains_key(value)) {
                    continue;
                }
                if self.check_listed_item(resource, &item).await?.is_none() {
                    continue;
                }
                // An item of the right type and parent whose key is unreadable may be a match, so it refuses.
                let value = value.map_err(|error| no_identity(resource, &error))?;
                self.trace.add_step(|| Step::Listed {
                    key,
                    it: shown_object(&item),
                    page: page.response.clone(),
                });
                self.require_showable(resource, &item)?;

                let id = key_of(resource, Key::Id, &item).ok();
                let found = Match { id, digest: item_digest(&item), kept: keep(item)? };
                if let Some(Some(earlier)) = matches.get(&value) {
                    require_same_object(resource, &value, earlier, &found)?;
                }
                matches.insert(value, Some(found));
                page_has_match = true;
            }
            // Without a `read` the whole item is kept, and that keeps its page in memory.
            if page_has_match && resource.read.is_none() {
                self.count_held_page(&page, &mut held_bytes)?;
            }
        }

        let kept = |keys| match matches.get(&folded(keys)) {
            Some(Some(found)) => Some(found.kept.clone()),
            _ => None,
        };
        Ok(requested.iter().map(kept).collect())
    }
}

/// A list that shifts between pages may show one object twice, which is accepted. Two different
/// objects under one key are refused.
fn require_same_object<T>(
    resource: &Resource,
    name: &str,
    first: &Match<T>,
    second: &Match<T>,
) -> Result<(), Refusal> {
    if resource.id.is_some()
        && let Some(id) = &first.id
        && first.id == second.id
    {
        return if first.digest == second.digest { Ok(()) } else { Err(shared_id(resource, id)) };
    }
    let ids: Vec<_> = first.id.iter().chain(&second.id).map(|id| escape_for_display(id, 200)).collect();
    let cause = format!(
        "more than one {} is called `{}`, among them `{}`",
        resource.kind,
        escape_for_display(name, 200),
        ids.join("` and `")
    );
    Err(Refusal::new(ErrorCode::AmbiguousTarget, cause))
}

/// A hash of the whole item. It tells one object that is listed twice from two that share an id.
pub fn item_digest(item: &Scope) -> Digest {
    Digest::of(to_json(&item.get(Var::It)))
}

pub fn shared_id(resource: &Resource, id: &str) -> Refusal {
    let id = escape_for_display(id, 200);
    let cause = format!("the list has two different entries for the {} `{id}`", resource.kind);
    Refusal::new(ErrorCode::AmbiguousTarget, cause).with_advice(
        "Try once more, in case it changed while the list was read. \
         If this persists, tell an operator that the policy's `id` is not unique.",
    )
}
