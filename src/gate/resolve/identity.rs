//! Reading an object's id and name from the provider's answer, and masking them for display.

use super::reading::Resolver;
use super::resource_ref::ResourceRef;
use crate::base::text::MASK;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{EvalError, Key, Resource, Scope};

/// The id, name and state of the object that is `it` in `scope`.
pub fn identify(resource: &Resource, scope: &Scope) -> Result<ResourceRef, Refusal> {
    let state = resource.state.as_ref().map(|state| state.render(scope)).transpose()?;
    let id = key_of(resource, Key::Id, scope).map_err(|error| no_identity(resource, &error))?;
    let name = key_of(resource, Key::Name, scope).map_err(|error| no_identity(resource, &error))?;
    Ok(ResourceRef { id, name, kind: resource.kind.clone(), version: None, state })
}

/// An object's id or name. Where a resource has only one of the two, that one serves as both.
pub fn key_of(resource: &Resource, key: Key, scope: &Scope) -> Result<String, EvalError> {
    let expression = match key {
        Key::Id => resource.id.as_ref().or(resource.name.as_ref()),
        Key::Name => resource.name.as_ref().or(resource.id.as_ref()),
    };
    expression.expect("a resource with `id: none` has a `name`").key(scope)
}

pub fn no_identity(resource: &Resource, error: &EvalError) -> Refusal {
    Refusal::unproven(ErrorCode::WrongIdentity, &format!("the {}'s identity", resource.kind), error)
}

impl Resolver<'_> {
    /// `exact` with its secrets masked. `shown` is the masked copy of the scope that it was taken from.
    pub(super) fn masked_ref(&self, resource: &Resource, exact: &ResourceRef, shown: &Scope) -> ResourceRef {
        if !self.mask.is_needed() {
            return exact.clone();
        }
        let or_mask = |text: Result<String, EvalError>| text.unwrap_or_else(|_| MASK.into());
        let version = match &resource.version {
            Some(version) if exact.version.is_some() => Some(or_mask(version.key(shown))),
            _ => None,
        };
        ResourceRef {
            id: self.masked_key(resource, Key::Id, &exact.id, shown),
            name: self.masked_key(resource, Key::Name, &exact.name, shown),
            kind: exact.kind.clone(),
            version,
            state: resource.state.as_ref().map(|state| or_mask(state.render(shown))),
        }
    }

    /// Refuses an object whose id or address would be masked. Both are stored as they are shown, and
    /// the stored text is later used to find the same object again.
    pub(super) fn require_showable(&self, resource: &Resource, scope: &Scope) -> Result<(), Refusal> {
        if !self.mask.is_needed() {
            return Ok(());
        }
        let shown = self.mask.scope(scope);
        for key in [Key::Id, resource.address] {
            let Ok(exact) = key_of(resource, key, scope) else { continue };
            if self.masked_key(resource, key, &exact, &shown) != exact {
                let kind = &resource.kind;
                let cause = format!("what identifies this {kind} holds a credential, so it cannot be shown");
                return Err(Refusal::new(ErrorCode::WrongIdentity, cause)
                    .permanently("Tell an operator, who should replace that credential."));
            }
        }
        Ok(())
    }

    fn masked_key(&self, resource: &Resource, key: Key, exact: &str, shown: &Scope) -> String {
        // An agent must not be able to hide its target's name from the approver by also passing it as a
        // sensitive argument. In a key that holds such an argument, only credentials are masked.
        if self.mask.is_sensitive(exact) {
            return self.mask.credentials().text(exact).into_owned();
        }
        key_of(resource, key, shown).unwrap_or_else(|_| MASK.into())
    }
}
