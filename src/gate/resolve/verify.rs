//! The checks that an object must pass: its type, its identity, its parent and the allowlist.
//!
//! A refusal from here quotes what was asked for and never what was found, which may belong to
//! another account.

use std::sync::Arc;

use serde_json::{Value, json};

use super::RequestedKeys;
use super::allow::{is_allowed, not_allowed};
use super::identity::identify;
use super::reading::Resolver;
use super::resource_ref::ResourceRef;
use super::trace::{Step, Test, shown_object};
use crate::base::memory::Held;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{Check, Creation, Data, Expr, Key, Resource, Scope, Var};

/// An object that has passed every check of its resource. Only this file makes one.
pub struct Resolved {
    /// Its identity with secrets masked, for display.
    shown: ResourceRef,
    /// Its identity as the provider gave it, for requests.
    exact: ResourceRef,
    /// True if any of the call's answers, up to this one, held something to mask.
    is_masked: bool,
    /// The variables of its place, with the object as `it` and the answer that it came in.
    scope: Scope,
}

impl Resolver<'_> {
    /// Checks that the object which is `it` in `scope` is the one that was requested.
    pub(super) async fn verify(
        &self,
        resource: &Resource,
        scope: Scope,
        requested: &RequestedKeys,
    ) -> Result<Resolved, Refusal> {
        let with_reads = self.more_reads(&resource.reads, scope.clone()).await?;

        self.require_type(resource, requested, &with_reads)?;
        let mut exact = identify(resource, &scope)?;
        self.require_identity(resource, requested, &exact)?;
        self.require_parent(resource, requested, &with_reads)?;
        self.require_allowed(resource, requested, &exact, &with_reads)?;
        self.require_showable(resource, &scope)?;

        // A missing version is not refused here. The change's guard decides whether it needs one.
        exact.version = resource.version.as_ref().and_then(|version| version.key(&scope).ok());
        let shown = self.masked_ref(resource, &exact, &self.mask.scope(&scope));
        self.trace.add_step(|| Step::Resolved {
            named: shown.clone(),
            it: shown_object(&scope),
            answer: scope.response().cloned(),
        });
        Ok(Resolved { shown, exact, is_masked: self.mask.is_needed(), scope })
    }

    /// Checks the type and parent of an item in a list. Returns `None` if it has another type or
    /// parent, and otherwise its scope with the resource's `reads`.
    pub(super) async fn check_listed_item(
        &self,
        resource: &Resource,
        item: &Scope,
    ) -> Result<Option<Scope>, Refusal> {
        let with_reads = self.more_reads(&resource.reads, item.clone()).await?;
        let has_type = self.has_type(resource, &with_reads);
        let has_parent = self.has_parent(resource, &with_reads);
        // One false check rules the item out, even if the other ended in an error.
        if matches!(has_type, Ok(false)) || matches!(has_parent, Ok(false)) {
            return Ok(None);
        }
        // The item may be a match, so an error refuses the whole list.
        has_type?;
        has_parent?;
        Ok(Some(with_reads))
    }

    fn require_type(
        &self,
        resource: &Resource,
        requested: &RequestedKeys,
        scope: &Scope,
    ) -> Result<(), Refusal> {
        if self.has_type(resource, scope)? {
            return Ok(());
        }
        let what = requested.describe(resource);
        let cause = format!("what stands at the address of {what} is of another type");
        Err(Refusal::new(ErrorCode::WrongType, cause))
    }

    /// Each key that was requested must equal the object's own.
    fn require_identity(
        &self,
        resource: &Resource,
        requested: &RequestedKeys,
        found: &ResourceRef,
    ) -> Result<(), Refusal> {
        for key in [Key::Id, Key::Name] {
            let Some(value) = requested.get(key) else { continue };
            if !resource.same(key, value, found.key(key)) {
                self.trace.add_step(|| Test::identity(requested, found, false));
                let what = requested.describe(resource);
                let cause = format!("what stands at the address of {what} has another {}", key.word());
                return Err(Refusal::new(ErrorCode::WrongIdentity, cause));
            }
        }
        self.trace.add_step(|| Test::identity(requested, found, true));
        Ok(())
    }

    fn require_parent(
        &self,
        resource: &Resource,
        requested: &RequestedKeys,
        scope: &Scope,
    ) -> Result<(), Refusal> {
        let Some(parent) = &resource.parent else { return Ok(()) };
        if self.has_parent(resource, scope)? {
            return Ok(());
        }
        let cause = format!("{} belongs to another {}", requested.describe(resource), parent.resource.kind);
        Err(Refusal::new(ErrorCode::WrongParent, cause))
    }

    fn require_allowed(
        &self,
        resource: &Resource,
        requested: &RequestedKeys,
        found: &ResourceRef,
        scope: &Scope,
    ) -> Result<(), Refusal> {
        let allowed = is_allowed(resource, found, scope);
        self.trace.add_step(|| Test::allow(resource, found, scope, allowed.as_ref().ok().copied()));
        if allowed? { Ok(()) } else { Err(not_allowed(resource, requested)) }
    }

    fn has_type(&self, resource: &Resource, scope: &Scope) -> Result<bool, Refusal> {
        self.trace.add_step(|| Test::check(&resource.kind, "is", &resource.is, scope));
        match &resource.is {
            Check::Proven(condition) => {
                holds(condition, scope, ErrorCode::WrongType, || format!("the {}'s type", resource.kind))
            }
            // Only the path that was read, or the credential, implies the type. The card says so.
            Check::Implied(_) => Ok(true),
        }
    }

    fn has_parent(&self, resource: &Resource, scope: &Scope) -> Result<bool, Refusal> {
        let Some(parent) = &resource.parent else { return Ok(true) };
        self.trace.add_step(|| Test::check(&resource.kind, "proof", &parent.proof, scope));
        match &parent.proof {
            Check::Proven(condition) => {
                holds(condition, scope, ErrorCode::WrongParent, || format!("the {}'s parent", resource.kind))
            }
            Check::Implied(_) => Ok(true),
        }
    }
}

/// Evaluates a condition. An error in it becomes a refusal with `code`, which says that `what`
/// could not be established.
pub fn holds(
    condition: &Expr,
    scope: &Scope,
    code: ErrorCode,
    what: impl FnOnce() -> String,
) -> Result<bool, Refusal> {
    condition.holds(scope).map_err(|error| Refusal::unproven(code, &what(), &error))
}

impl Resolved {
    /// An object that is yet to be created in `place`. Only the allowlist can be checked, and its one key stands for
    /// both its id and its name.
    pub(super) fn new_object(
        resource: &Resource,
        place: &Scope,
        creation: Creation,
        requested: &RequestedKeys,
    ) -> Result<Self, Refusal> {
        let (key, state) = match creation {
            Creation::By(key) => {
                (requested.get(key).unwrap_or_default(), Some("does not exist yet".to_owned()))
            }
            Creation::Unnamed => ("(new)", None),
        };
        let exact = ResourceRef {
            id: key.into(),
            name: key.into(),
            kind: resource.kind.clone(),
            version: None,
            state,
        };
        // A provider that ignores case may store the name in lower case.
        let [id, name] = [Key::Id, Key::Name].map(|which| resource.fold(which, key).into_owned());
        let folded = ResourceRef { id, name, ..exact.clone() };
        if !is_allowed(resource, &exact, place)? || !is_allowed(resource, &folded, place)? {
            return Err(not_allowed(resource, requested));
        }
        Ok(Self { shown: exact.clone(), exact, is_masked: false, scope: place.clone() })
    }

    /// The object's identity, with secrets masked.
    pub fn shown(&self) -> &ResourceRef {
        &self.shown
    }

    pub(super) fn into_shown(self) -> ResourceRef {
        self.shown
    }

    /// The memory for the answer that it came in.
    pub(super) fn held(&self) -> Held {
        self.scope.response().map(|response| response.held.clone()).unwrap_or_default()
    }

    pub fn exact_version(&self) -> Option<&str> {
        self.exact.version.as_deref()
    }

    /// A scope in which this object is both `it` and `target`.
    pub fn scope(&self) -> Scope {
        let it = self.scope.get(Var::It);
        let exact = variable(&self.exact, it);
        let shown = self.is_masked.then(|| variable(&self.shown, it.map(Data::to_show)));
        self.scope.clone().with(Var::Target, Data::derived(exact, shown))
    }

    /// This object as the variable `parent`. It has a field `parent` of its own, which is taken from
    /// `place` and is null for the topmost ancestor.
    pub(super) fn to_parent(&self, place: &Scope) -> Arc<Data> {
        let it = self.scope.get(Var::It);
        let grandparent = place.get(Var::Parent);
        let mut exact = variable(&self.exact, it);
        exact["parent"] = json!(grandparent.map(|data| &data.json));
        if !self.is_masked {
            return Data::new(exact);
        }
        let mut shown = variable(&self.shown, it.map(Data::to_show));
        shown["parent"] = json!(grandparent.map(|data| &data.to_show().json));
        Data::derived(exact, Some(shown))
    }
}

/// A resolved object as a policy's expressions see it.
fn variable(object: &ResourceRef, it: Option<&Arc<Data>>) -> Value {
    json!({
        "id": object.id,
        "name": object.name,
        "type": object.kind,
        "version": object.version,
        "it": it.map(|it| &it.json),
    })
}
