//! Looking for evidence that a change happened: at the exact id, under the exact parent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::card::Named;
use super::reading::Resolver;
use super::refusal::{Code, Refusal};
use super::resolve::key_of;
use crate::policy::{Change, Data, DoneTest, Evidence, Key, Scope, Var, Verdict};

/// Which of `done`'s conditions hold.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Finding {
    pub done: bool,
    /// The provider's own record says that it failed.
    pub failed: bool,
}

pub(super) struct Inspection<'a> {
    pub resolver: Resolver<'a>,
    pub change: &'a Change,
    pub ancestors: &'a [Named],
    pub target: &'a Named,
}

impl Inspection<'_> {
    /// What already holds before the send, and so can prove nothing after it. `scope` is the re-read's.
    pub async fn before(&self, scope: &Scope) -> Finding {
        match &self.change.done.evidence {
            Evidence::Target(test) => judge(test, scope),
            Evidence::Elsewhere { .. } if !self.change.done.uses().has(Var::Answer) => {
                self.elsewhere(scope).await.unwrap_or(Finding { done: true, failed: true })
            }
            _ => Finding::default(),
        }
    }

    /// What holds now, and the target as it now is, if it was read. Unless the provider
    /// `accepted` the change, an absence that may also be a lack of access is no evidence.
    pub async fn after(
        &self,
        scope: &Scope,
        accepted: bool,
    ) -> Result<(Finding, Option<Arc<Data>>), Refusal> {
        let done = |done| Ok((Finding { done, failed: false }, None));
        match &self.change.done.evidence {
            Evidence::Unobservable => done(accepted),
            Evidence::Elsewhere { .. } => Ok((self.elsewhere(scope).await?, None)),
            Evidence::Target(test) => match self.same_target(scope).await? {
                Ok(now) => Ok((judge(test, &now), now.get(Var::It).cloned())),
                Err(_) => Err(Refusal::new(Code::TargetNotFound, "the target is no longer there")),
            },
            Evidence::Gone => match self.same_target(scope).await? {
                Ok(_) => done(false),
                Err(Verdict::Hidden) if !accepted => Err(Refusal::new(
                    Code::TargetNotFound,
                    "the target cannot be seen, which here may also mean no access",
                )),
                // A credential that has lost its access sees nothing either.
                Err(_) => self
                    .resolver
                    .place_again(
                        &self.change.resource,
                        self.ancestors,
                        self.resolver.provider.service.scope(),
                    )
                    .await
                    .and(done(true)),
            },
        }
    }

    /// Another id at the address means that ours is gone.
    async fn same_target(&self, scope: &Scope) -> Result<Result<Scope, Verdict>, Refusal> {
        let resource = &self.change.resource;
        Ok(match self.resolver.sight(resource, scope, self.target.key(resource.address)).await? {
            Ok(now) if !resource.same(Key::Id, &key_of(resource, Key::Id, &now)?, &self.target.id) => {
                Err(Verdict::Gone)
            }
            sighting => sighting,
        })
    }

    async fn elsewhere(&self, scope: &Scope) -> Result<Finding, Refusal> {
        let Evidence::Elsewhere { read, each, proof } = &self.change.done.evidence else {
            return Ok(Finding::default());
        };
        let scopes = match each {
            Some(each) => {
                each.list(scope)?.iter().map(|one| scope.clone().with_json(Var::It, one.clone())).collect()
            }
            None => vec![scope.clone()],
        };
        let mut all = Finding { done: true, failed: false };
        for scope in scopes {
            let one = match self.resolver.read_whole(read, &scope).await? {
                Ok((response, items)) => {
                    judge(proof, &scope.with_response(response).with_json(Var::Items, items))
                }
                Err(_) => Finding::default(),
            };
            all = Finding { done: all.done && one.done, failed: all.failed || one.failed };
        }
        Ok(all)
    }
}

/// A condition that cannot be evaluated shows nothing.
fn judge(test: &DoneTest, scope: &Scope) -> Finding {
    Finding {
        done: test.when.holds(scope).unwrap_or(false),
        failed: test.failed.as_ref().is_some_and(|failed| failed.holds(scope).unwrap_or(false)),
    }
}
