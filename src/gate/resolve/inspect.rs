//! Looking for evidence that a change happened: at the exact id, under the exact parent.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RequestedKeys;
use super::identity::key_of;
use super::reading::Resolver;
use super::resource_ref::ResourceRef;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{Change, Done, DoneTest, EvalError, Evidence, Key, Scope, Var, Verdict};

/// Which of `done`'s conditions hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    pub done: bool,
    /// The provider's own record says that the change failed.
    pub failed: bool,
    /// Why a condition could not be evaluated.
    #[serde(skip)]
    pub error: Option<EvalError>,
}

pub struct Inspection<'a> {
    pub resolver: Resolver<'a>,
    pub change: &'a Change,
    pub ancestors: &'a [ResourceRef],
    pub target: &'a ResourceRef,
}

/// Why the target was not found at its address.
enum Absence {
    Gone,
    /// According to the policy, a credential without access gets the same answer.
    Hidden,
    /// An object with another id is there.
    Replaced,
}

impl Finding {
    fn done_if(done: bool) -> Self {
        Self { done, ..Self::default() }
    }
}

impl Inspection<'_> {
    /// Finds the conditions that already hold before the send, and so can prove nothing after it.
    /// `scope` is that of the re-read.
    pub async fn before(&self, scope: &Scope) -> Finding {
        match &self.change.done.evidence {
            Evidence::Target(test) => evaluate(test, scope),
            Evidence::Elsewhere { .. } if !self.change.done.uses().has(Var::Answer) => {
                // If the read fails, either condition may have held already.
                self.elsewhere(&self.change.done, scope).await.unwrap_or(Finding {
                    done: true,
                    failed: true,
                    error: None,
                })
            }
            _ => Finding::default(),
        }
    }

    /// Finds the conditions that hold now. Also returns a scope with the target as it now is, if it was read.
    /// `accepted` is true if the provider accepted the change.
    pub async fn after(&self, scope: &Scope, accepted: bool) -> Result<(Finding, Option<Scope>), Refusal> {
        self.look_for(&self.change.done, scope, accepted).await
    }

    /// True if the target, under the same parents, still holds what the change wrote or is still absent.
    /// `id` is the one that it had just after the change, if that is known.
    pub async fn is_unchanged(&self, scope: &Scope, id: Option<&Value>) -> Result<bool, Refusal> {
        self.require_same_ancestors(scope).await?;
        let unchanged = self.change.unchanged();
        if matches!(unchanged.evidence, Evidence::Gone) {
            // Another object at the same address shows that the target is gone, but an undo could overwrite it.
            return Ok(matches!(self.read_target(scope).await?, Err(Absence::Gone | Absence::Hidden)));
        }
        let (finding, now) = self.look_for(unchanged, scope, false).await?;
        // What was created is looked for by its name, which another object may have taken since.
        let is_replaced = now.as_ref().and_then(target_id).zip(id).is_some_and(|(now, then)| now != *then);
        Ok(finding.done && !finding.failed && !is_replaced)
    }

    async fn look_for(
        &self,
        done: &Done,
        scope: &Scope,
        accepted: bool,
    ) -> Result<(Finding, Option<Scope>), Refusal> {
        match &done.evidence {
            Evidence::Unobservable => Ok((Finding::done_if(accepted), None)),
            Evidence::Elsewhere { .. } => Ok((self.elsewhere(done, scope).await?, None)),
            Evidence::Target(test) if self.change.creates.is_some() => {
                let created = RequestedKeys::target_again(self.change, self.target);
                let now = self.resolver.find(&self.change.resource, scope, created).await?.scope();
                Ok((evaluate(test, &now), Some(now)))
            }
            Evidence::Target(test) => match self.read_target(scope).await? {
                Ok(now) => Ok((evaluate(test, &now), Some(now))),
                Err(_) => Err(Refusal::new(ErrorCode::TargetNotFound, "the target is no longer there")),
            },
            Evidence::Gone => {
                let still_there = self.unless_gone(scope, accepted).await?;
                Ok((Finding::done_if(still_there.is_none()), still_there))
            }
        }
    }

    /// Returns the target if it is still there. Unless the provider `accepted` the change, an absence that may also
    /// be a lack of access is no evidence, and is returned as an error.
    async fn unless_gone(&self, scope: &Scope, accepted: bool) -> Result<Option<Scope>, Refusal> {
        match self.read_target(scope).await? {
            Ok(now) => return Ok(Some(now)),
            Err(Absence::Hidden) if !accepted => return Err(may_be_no_access()),
            // With no parent to read, nothing shows that the credential still has its access.
            Err(Absence::Gone) if !accepted && self.ancestors.is_empty() => return Err(may_be_no_access()),
            Err(_) => {}
        }
        // The absence counts only if the same ancestors can still be read.
        self.require_same_ancestors(scope).await?;
        Ok(None)
    }

    async fn require_same_ancestors(&self, scope: &Scope) -> Result<(), Refusal> {
        let mut service_scope = self.resolver.provider.service.scope();
        if let Some(agent) = scope.get(Var::Agent) {
            service_scope = service_scope.with(Var::Agent, agent.clone());
        }
        self.resolver.place_again(&self.change.resource, self.ancestors, service_scope).await?;
        Ok(())
    }

    /// Reads the target's address, and returns the object there if it still has the target's id.
    async fn read_target(&self, scope: &Scope) -> Result<Result<Scope, Absence>, Refusal> {
        let resource = &self.change.resource;
        let now = match self.resolver.read_at(resource, scope, self.target.key(resource.address)).await? {
            Ok(now) => now,
            Err(Verdict::Hidden) => return Ok(Err(Absence::Hidden)),
            Err(_) => return Ok(Err(Absence::Gone)),
        };
        let id = key_of(resource, Key::Id, &now)?;
        if !resource.same(Key::Id, &id, &self.target.id) {
            return Ok(Err(Absence::Replaced));
        }
        Ok(Ok(now))
    }

    /// Looks for evidence in a separate read. With `each`, the change is done if every read says so,
    /// and has failed if any does.
    async fn elsewhere(&self, done: &Done, scope: &Scope) -> Result<Finding, Refusal> {
        let Evidence::Elsewhere { read, each, proof } = &done.evidence else {
            return Ok(Finding::default());
        };
        let scopes = match each {
            Some(each) => {
                each.list(scope)?.iter().map(|one| scope.clone().with_json(Var::It, one.clone())).collect()
            }
            None => vec![scope.clone()],
        };
        let mut all = Finding::done_if(true);
        for scope in scopes {
            let one = match self.resolver.read_whole(read, &scope).await? {
                Ok(read) => evaluate(proof, &read.in_scope(scope)),
                Err(_) => Finding::default(),
            };
            all.done &= one.done;
            all.failed |= one.failed;
            all.error = all.error.or(one.error);
        }
        Ok(all)
    }
}

pub fn target_id(scope: &Scope) -> Option<Value> {
    scope.get(Var::Target)?.json.get("id").cloned()
}

fn may_be_no_access() -> Refusal {
    Refusal::new(ErrorCode::TargetNotFound, "the target cannot be seen, which here may also mean no access")
}

/// A condition that cannot be evaluated is no evidence, so it counts as false.
fn evaluate(test: &DoneTest, scope: &Scope) -> Finding {
    let done = test.when.holds(scope);
    let failed = test.failed.as_ref().map_or(Ok(false), |failed| failed.holds(scope));
    Finding {
        done: matches!(done, Ok(true)),
        failed: matches!(failed, Ok(true)),
        error: done.err().or(failed.err()),
    }
}
