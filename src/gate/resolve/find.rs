//! Fetching the objects that a call asks for, and their ancestors. Each one goes through `verify`.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};

use super::allow::{check_allow_before_reading, hide_existence};
use super::reading::{Resolver, unparsable};
use super::resource_ref::ResourceRef;
use super::{RequestedKeys, Resolved};
use crate::base::text::MASK;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{Args, Change, Data, Resource, Scope, SourceArg, Var, Verdict};

const READS_AT_ONCE: usize = 8;

/// Resolved ancestors, topmost first, and a scope in which `parent` is the last of them.
pub struct Place {
    pub ancestors: Vec<ResourceRef>,
    /// A change's `source`, which `scope` then has too.
    pub source: Option<ResourceRef>,
    pub scope: Scope,
}

/// What is at an address: a scope with the unverified object as `it`, or else `Gone` or `Hidden`.
pub type Presence = Result<Scope, Verdict>;

/// A requested object that needs no further search.
struct Located {
    /// These keys include the address, unless there is an `item`.
    requested: RequestedKeys,
    /// The object's entry in the list, for a resource that has no `read`.
    item: Option<Scope>,
}

impl Resolver<'_> {
    /// Resolves `resource`'s ancestors from the top down, one for each of `requested`.
    pub async fn place(
        &self,
        resource: &Arc<Resource>,
        requested: &[RequestedKeys],
        scope: Scope,
    ) -> Result<Place, Refusal> {
        let mut place = Place { ancestors: Vec::new(), source: None, scope };
        for (ancestor, keys) in resource.lineage().into_iter().zip(requested) {
            let found = self.find(ancestor, &place.scope, keys.clone()).await?;
            let parent = found.to_parent(&place.scope);
            place.scope = place.scope.with(Var::Parent, parent).holding(found.held());
            place.ancestors.push(found.into_shown());
        }
        Ok(place)
    }

    /// Resolves `ancestors` again, and refuses unless each is still the same object.
    pub async fn place_again(
        &self,
        resource: &Arc<Resource>,
        ancestors: &[ResourceRef],
        scope: Scope,
    ) -> Result<Place, Refusal> {
        let requested: Vec<_> = resource
            .lineage()
            .into_iter()
            .zip(ancestors)
            .map(|(ancestor, earlier)| RequestedKeys::again(ancestor, earlier))
            .collect();
        self.place(resource, &requested, scope).await
    }

    /// Resolves the change's `source` in the same place as its target, if it has one.
    pub async fn with_source(&self, place: Place, change: &Change, args: &Args) -> Result<Place, Refusal> {
        let Some(SourceArg { key, name }) = &change.source else { return Ok(place) };
        let requested = RequestedKeys::by(*key, args.text(name).unwrap_or_default());
        let found = self.find(&change.resource, &place.scope, requested).await?;
        let scope =
            place.scope.clone().with(Var::Source, found.to_parent(&place.scope)).holding(found.held());
        Ok(Place { source: Some(found.into_shown()), scope, ..place })
    }

    pub async fn find(
        &self,
        resource: &Resource,
        place: &Scope,
        requested: RequestedKeys,
    ) -> Result<Resolved, Refusal> {
        let located = self.locate(resource, place, vec![requested]).await?.remove(0);
        self.fetch_and_verify(resource, place, located).await
    }

    /// Finds each of a change's targets and hands it to `then`, a few at a time and in order, so that only
    /// those few answers are in memory. The list, where one is needed, is read once for all of them.
    pub async fn find_targets<'s, T, F>(
        &'s self,
        change: &'s Change,
        place: &'s Scope,
        requested: Vec<RequestedKeys>,
        then: &'s (impl Fn(Resolved) -> F + Sync),
    ) -> Result<BoxStream<'s, Result<T, Refusal>>, Refusal>
    where
        T: Send + 's,
        F: Future<Output = Result<T, Refusal>> + Send + 's,
    {
        if change.creates.is_some() {
            let find_one =
                move |keys| async move { then(self.find_target(change, place, keys).await?).await };
            return Ok(stream::iter(requested).then(find_one).boxed());
        }
        let resource = &*change.resource;
        let located = self.locate(resource, place, requested).await?;
        let find_one = move |located| async move {
            let resolved = self.fetch_and_verify(resource, place, located).await?;
            then(resolved).await
        };
        Ok(stream::iter(located).map(find_one).buffered(READS_AT_ONCE).boxed())
    }

    /// Reads whatever is at the address now, without verifying it.
    pub(super) async fn read_at(
        &self,
        resource: &Resource,
        place: &Scope,
        address: &str,
    ) -> Result<Presence, Refusal> {
        let Some(template) = &resource.read else {
            let requested = [RequestedKeys::by(resource.address, address)];
            let item = self.look_up_items(resource, place, &requested).await?.remove(0);
            return Ok(item.ok_or(Verdict::Gone));
        };
        let scope = place.clone().with_json(resource.address.var(), address);
        let answer = self.read(template, &template.render(&scope)?).await?;
        if answer.verdict != Verdict::Accepted {
            return Ok(Err(answer.verdict));
        }
        let scope = scope.with_response(answer.response);
        let it = self.object_in_answer(resource, &scope)?;
        Ok(Ok(scope.with(Var::It, it)))
    }

    /// The answer's body, or what the resource's `shape` makes of it.
    fn object_in_answer(&self, resource: &Resource, scope: &Scope) -> Result<Arc<Data>, Refusal> {
        let Some(shape) = &resource.shape else {
            return scope.get(Var::Body).cloned().ok_or_else(unparsable);
        };
        let shown = if self.mask.is_needed() {
            Some(shape.value(&self.mask.scope(scope)).unwrap_or_else(|_| MASK.into()))
        } else {
            None
        };
        Ok(Data::derived(shape.value(scope)?, shown))
    }

    /// Searches the resource's list, unless the resource has a `read` and every address was given.
    async fn locate(
        &self,
        resource: &Resource,
        place: &Scope,
        requested: Vec<RequestedKeys>,
    ) -> Result<Vec<Located>, Refusal> {
        let all_have_addresses = requested.iter().all(|keys| keys.get(resource.address).is_some());
        if resource.read.is_some() && all_have_addresses {
            return Ok(requested.into_iter().map(|keys| Located { requested: keys, item: None }).collect());
        }
        for keys in &requested {
            check_allow_before_reading(resource, keys, place)?;
        }
        let mut located = Vec::with_capacity(requested.len());
        if resource.read.is_some() {
            let addresses = self.look_up_addresses(resource, place, &requested).await?;
            for (keys, address) in requested.into_iter().zip(addresses) {
                let Some(address) = address else { return Err(not_found(resource, &keys)) };
                located.push(Located { requested: keys.and(resource.address, &address), item: None });
            }
        } else {
            let items = self.look_up_items(resource, place, &requested).await?;
            for (keys, item) in requested.into_iter().zip(items) {
                let Some(item) = item else { return Err(not_found(resource, &keys)) };
                located.push(Located { requested: keys, item: Some(item) });
            }
        }
        Ok(located)
    }

    async fn fetch_and_verify(
        &self,
        resource: &Resource,
        place: &Scope,
        located: Located,
    ) -> Result<Resolved, Refusal> {
        let Located { requested, item } = located;
        let scope = match item {
            Some(item) => item,
            None => {
                check_allow_before_reading(resource, &requested, place)?;
                let presence = self.read_at(resource, place, requested.search_value(resource)).await?;
                presence.map_err(|_| not_found(resource, &requested))?
            }
        };
        let verified = self.verify(resource, scope, &requested).await;
        verified.map_err(|refusal| hide_existence(resource, &requested, refusal))
    }
}

fn not_found(resource: &Resource, requested: &RequestedKeys) -> Refusal {
    let cause = format!("there is no {} that the credential can see here", requested.describe(resource));
    hide_existence(resource, requested, Refusal::new(ErrorCode::TargetNotFound, cause))
}
