//! Finding a thing, and proving separately its type, its identity and its parent.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};

use super::card::Named;
use super::look_up::Listed;
use super::reading::{Resolver, unparsable};
use super::refusal::{Code, Refusal};
use super::trail::{Step, Test};
use crate::base::text::inert;
use crate::policy::{Allow, Check, Data, EvalError, Expr, Key, Resource, Scope, Var, Verdict};

const READS_AT_ONCE: usize = 8;

/// What was asked for. If both are given, both must fit.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    pub id: Option<String>,
    pub name: Option<String>,
}

/// A thing that has passed every check of its resource. Only [`Resolver`] makes one.
pub(super) struct Resolved {
    named: Named,
    /// The variables of its place, with `it` and the answer that it came in.
    scope: Scope,
}

/// Resolved ancestors, topmost first, and a scope in which `parent` is the last of them.
pub(super) struct Place {
    pub ancestors: Vec<Named>,
    pub scope: Scope,
}

/// One that was asked for, with its address filled in or, where there is no `read`, its item of the list.
struct Located {
    wanted: Wanted,
    item: Option<Scope>,
}

/// What is at an address: the scope of an unchecked `it`, or `Gone` or `Hidden`.
pub(super) type Sighting = Result<Scope, Verdict>;

impl Wanted {
    pub fn by(key: Key, value: &str) -> Self {
        Self::default().and(key, value)
    }

    /// The same thing again: at the same address, with the same id. A name is never looked up twice.
    pub fn again(resource: &Resource, named: &Named) -> Self {
        Self::by(Key::Id, &named.id).and(resource.address, named.key(resource.address))
    }

    pub fn and(mut self, key: Key, value: &str) -> Self {
        *(if key == Key::Id { &mut self.id } else { &mut self.name }) = Some(value.to_owned());
        self
    }

    pub fn get(&self, key: Key) -> Option<&str> {
        if key == Key::Id { self.id.as_deref() } else { self.name.as_deref() }
    }

    /// The key to search by: the address if it was given.
    pub fn lead(&self, resource: &Resource) -> (Key, &str) {
        let mut keys = [resource.address, Key::Id, Key::Name].into_iter();
        keys.find_map(|key| Some((key, self.get(key)?))).unwrap_or((resource.address, ""))
    }

    fn describe(&self, resource: &Resource) -> String {
        format!("{} `{}`", resource.kind, inert(self.lead(resource).1, 200))
    }
}

impl Resolved {
    pub fn named(&self) -> &Named {
        &self.named
    }

    /// With `it` and `target`.
    pub fn scope(&self) -> Scope {
        self.scope.clone().with_json(Var::Target, self.to_json())
    }

    fn to_json(&self) -> Value {
        let Named { id, name, kind, version, .. } = &self.named;
        json!({ "id": id, "name": name, "type": kind, "version": version, "it": self.scope.get(Var::It).map(|it| &it.json) })
    }
}

impl Resolver<'_> {
    /// Resolves `resource`'s ancestors from the top down, one for each of `wanted`.
    pub async fn place(
        &self,
        resource: &Arc<Resource>,
        wanted: &[Wanted],
        scope: Scope,
    ) -> Result<Place, Refusal> {
        let mut place = Place { ancestors: Vec::new(), scope };
        for (ancestor, wanted) in resource.lineage().into_iter().zip(wanted) {
            let found = self.find(ancestor, &place.scope, wanted.clone()).await?;
            let mut parent = found.to_json();
            parent["parent"] =
                place.scope.get(Var::Parent).map(|above| above.json.clone()).unwrap_or_default();
            place.scope = place.scope.with_json(Var::Parent, parent);
            place.ancestors.push(found.named);
        }
        Ok(place)
    }

    /// The same ancestors as before, or a refusal.
    pub async fn place_again(
        &self,
        resource: &Arc<Resource>,
        ancestors: &[Named],
        scope: Scope,
    ) -> Result<Place, Refusal> {
        let wanted: Vec<_> = resource
            .lineage()
            .into_iter()
            .zip(ancestors)
            .map(|(ancestor, named)| Wanted::again(ancestor, named))
            .collect();
        self.place(resource, &wanted, scope).await
    }

    pub async fn find(
        &self,
        resource: &Resource,
        place: &Scope,
        wanted: Wanted,
    ) -> Result<Resolved, Refusal> {
        let located = self.locate(resource, place, vec![wanted]).await?.remove(0);
        self.fetch(resource, place, located).await
    }

    /// Finds each of `wanted` and hands it to `then`, a few at a time and in order, so that only
    /// those few answers are held. The list, where one is needed, is read once for all.
    pub async fn find_each<'s, T, F>(
        &'s self,
        resource: &'s Resource,
        place: &'s Scope,
        wanted: Vec<Wanted>,
        then: &'s (impl Fn(Resolved) -> F + Sync),
    ) -> Result<BoxStream<'s, Result<T, Refusal>>, Refusal>
    where
        T: Send + 's,
        F: Future<Output = Result<T, Refusal>> + Send + 's,
    {
        let located = self.locate(resource, place, wanted).await?;
        let each = move |located| async move { then(self.fetch(resource, place, located).await?).await };
        Ok(stream::iter(located).map(each).buffered(READS_AT_ONCE).boxed())
    }

    /// Whatever is at the address now, unchecked.
    pub async fn sight(
        &self,
        resource: &Resource,
        place: &Scope,
        address: &str,
    ) -> Result<Sighting, Refusal> {
        let Some(template) = &resource.read else {
            let wanted = [Wanted::by(resource.address, address)];
            return Ok(match self.look_up(resource, place, &wanted).await?.remove(0) {
                Some(Listed::Item(item)) => Ok(item),
                Some(Listed::Address(_)) => Err(Verdict::Hidden),
                None => Err(Verdict::Gone),
            });
        };
        let scope = place.clone().with_json(resource.address.var(), address);
        let answer = self.read(template, &template.render(&scope)?).await?;
        if answer.verdict != Verdict::Accepted {
            return Ok(Err(answer.verdict));
        }
        let scope = scope.with_response(answer.response);
        let it = match &resource.shape {
            Some(shape) => Data::new(shape.value(&scope)?),
            None => scope.get(Var::Body).cloned().ok_or_else(unparsable)?,
        };
        Ok(Ok(scope.with(Var::It, it)))
    }

    /// Whether a listed item is of this type and parent. A check that is false settles it;
    /// otherwise one that fails refuses the whole list.
    pub async fn belongs(&self, resource: &Resource, item: &Scope) -> Result<Option<Scope>, Refusal> {
        let scope = self.more_reads(&resource.reads, item.clone()).await?;
        let checks = [self.is_of_type(resource, &scope), self.is_of_parent(resource, &scope)];
        if checks.iter().any(|check| matches!(check, Ok(false))) {
            return Ok(None);
        }
        checks.into_iter().try_for_each(|check| check.map(drop)).map(|()| Some(scope))
    }

    /// Reads the list, unless every address was given and the resource has a `read`.
    async fn locate(
        &self,
        resource: &Resource,
        place: &Scope,
        wanted: Vec<Wanted>,
    ) -> Result<Vec<Located>, Refusal> {
        if resource.read.is_some() && wanted.iter().all(|wanted| wanted.get(resource.address).is_some()) {
            return Ok(wanted.into_iter().map(|wanted| Located { wanted, item: None }).collect());
        }
        let listed = self.look_up(resource, place, &wanted).await?;
        let locate = |(wanted, listed): (Wanted, Option<Listed>)| match listed {
            Some(Listed::Item(item)) => Ok(Located { wanted, item: Some(item) }),
            Some(Listed::Address(address)) => {
                Ok(Located { wanted: wanted.and(resource.address, &address), item: None })
            }
            None => Err(missing(resource, &wanted)),
        };
        wanted.into_iter().zip(listed).map(locate).collect()
    }

    async fn fetch(&self, resource: &Resource, place: &Scope, located: Located) -> Result<Resolved, Refusal> {
        let Located { wanted, item } = located;
        let scope = match item {
            Some(item) => item,
            None => {
                allow_address(resource, &wanted)?;
                let sighting = self.sight(resource, place, wanted.lead(resource).1).await?;
                sighting.map_err(|_| missing(resource, &wanted))?
            }
        };
        self.recognise(resource, scope, &wanted).await
    }

    async fn recognise(
        &self,
        resource: &Resource,
        scope: Scope,
        wanted: &Wanted,
    ) -> Result<Resolved, Refusal> {
        // The refusals quote what was asked for, never what was found: it may be another account's.
        let what = || wanted.describe(resource);
        let checking = self.more_reads(&resource.reads, scope.clone()).await?;
        if !self.is_of_type(resource, &checking)? {
            return Err(Refusal::new(
                Code::WrongType,
                format!("what stands at the address of {} is of another type", what()),
            ));
        }
        let mut named = name_of(resource, &scope)?;
        let differs =
            |key: &Key| wanted.get(*key).is_some_and(|value| !resource.same(*key, value, named.key(*key)));
        let different = [Key::Id, Key::Name].into_iter().find(differs);
        self.trail.show(|| Test::identity(wanted, &named, different.is_none()));
        if let Some(key) = different {
            return Err(Refusal::new(
                Code::WrongIdentity,
                format!("what stands at the address of {} has another {}", what(), key.word()),
            ));
        }
        if let (false, Some(parent)) = (self.is_of_parent(resource, &checking)?, &resource.parent) {
            return Err(Refusal::new(
                Code::WrongParent,
                format!("{} belongs to another {}", what(), parent.resource.kind),
            ));
        }
        let allowed = is_allowed(resource, &named, &checking);
        self.trail.show(|| Test::allow(resource, &named, &checking, allowed.as_ref().ok().copied()));
        if !allowed? {
            return Err(not_allowed(resource, &what()));
        }
        // Whether a missing version matters is for the change's guard to say.
        named.version = resource.version.as_ref().and_then(|version| version.key(&scope).ok());
        self.trail.show(|| Step::Resolved {
            named: named.clone(),
            it: it_of(&scope),
            answer: scope.response().cloned(),
        });
        Ok(Resolved { named, scope })
    }

    fn is_of_type(&self, resource: &Resource, scope: &Scope) -> Result<bool, Refusal> {
        self.trail.show(|| Test::check(&resource.kind, "is", &resource.is, scope));
        let Check::Proven(is) = &resource.is else { return Ok(true) };
        holds(is, scope, Code::WrongType, || format!("the {}'s type", resource.kind))
    }

    fn is_of_parent(&self, resource: &Resource, scope: &Scope) -> Result<bool, Refusal> {
        let Some(parent) = &resource.parent else { return Ok(true) };
        self.trail.show(|| Test::check(&resource.kind, "proof", &parent.proof, scope));
        let Check::Proven(proof) = &parent.proof else { return Ok(true) };
        holds(proof, scope, Code::WrongParent, || format!("the {}'s parent", resource.kind))
    }
}

/// Checks an address against an allowlist, which needs no request.
pub(super) fn allow_address(resource: &Resource, wanted: &Wanted) -> Result<(), Refusal> {
    match (&resource.allow, wanted.get(resource.address)) {
        (Allow::Addresses(allowed), Some(address))
            if !allowed.iter().any(|one| resource.same(resource.address, one, address)) =>
        {
            Err(not_allowed(resource, &wanted.describe(resource)))
        }
        _ => Ok(()),
    }
}

pub(super) fn is_allowed(resource: &Resource, named: &Named, scope: &Scope) -> Result<bool, Refusal> {
    let Allow::When(condition) = &resource.allow else {
        return Ok(allow_address(resource, &Wanted::again(resource, named)).is_ok());
    };
    let scope = scope.clone().with_json(Var::Id, named.id.as_str()).with_json(Var::Name, named.name.as_str());
    holds(condition, &scope, not_allowed(resource, "").code, || {
        format!("whether this {} is allowed", resource.kind)
    })
}

/// An object's id, name and state.
pub(super) fn name_of(resource: &Resource, scope: &Scope) -> Result<Named, Refusal> {
    let [id, name] = [Key::Id, Key::Name]
        .map(|key| key_of(resource, key, scope).map_err(|error| no_identity(resource, &error)));
    let state = resource.state.as_ref().map(|state| state.render(scope)).transpose()?;
    Ok(Named { id: id?, name: name?, kind: resource.kind.clone(), version: None, state })
}

/// Where a resource has only one of an id and a name, that serves as both.
pub(super) fn key_of(resource: &Resource, key: Key, scope: &Scope) -> Result<String, EvalError> {
    let (first, second) =
        if key == Key::Id { (&resource.id, &resource.name) } else { (&resource.name, &resource.id) };
    first.as_ref().or(second.as_ref()).expect("a resource with `id: none` has a `name`").key(scope)
}

/// A condition's verdict, with doubt turned into a refusal under the check's own code.
pub(super) fn holds(
    condition: &Expr,
    scope: &Scope,
    code: Code,
    what: impl FnOnce() -> String,
) -> Result<bool, Refusal> {
    condition.holds(scope).map_err(|error| Refusal::unproven(code, &what(), &error))
}

pub(super) fn it_of(scope: &Scope) -> Value {
    scope.get(Var::It).map(|it| it.json.clone()).unwrap_or_default()
}

fn missing(resource: &Resource, wanted: &Wanted) -> Refusal {
    let cause = format!("there is no {} that the credential can see here", wanted.describe(resource));
    Refusal::new(Code::TargetNotFound, cause)
}

pub(super) fn no_identity(resource: &Resource, error: &EvalError) -> Refusal {
    Refusal::unproven(Code::WrongIdentity, &format!("the {}'s identity", resource.kind), error)
}

fn not_allowed(resource: &Resource, what: &str) -> Refusal {
    let code = if resource.parent.is_none() { Code::AccountNotAllowed } else { Code::TargetNotAllowed };
    Refusal::new(code, format!("the policy does not allow {what}"))
}
