//! A first call with its working shown, for the operator who writes a policy.
//!
//! It asks the ledger for no permit, so it can send neither a change nor a provider's first step.

use futures_util::TryStreamExt;
use serde_json::{Map, Value};

use super::call::Call;
use super::card::Summary;
use super::check::Checked;
use super::plan::Plan;
use super::refusal::{Code, Refusal};
use super::sessions::Caller;
use super::trail::{Step, Trail};
use super::{Gate, targets};
use crate::base::Id;
use crate::policy::{Change, Mode, Request, Var};

pub struct Explanation {
    pub steps: Vec<Step>,
    pub ending: Result<Ending, Refusal>,
    /// The values of `sensitive` arguments, for whoever shows this to mask.
    pub sensitive: Vec<String>,
}

pub enum Ending {
    /// What a read returns.
    Result(Value),
    Card(Box<Summary>, Vec<Unsent>),
}

/// What would be sent for one target.
#[derive(Clone)]
pub struct Unsent {
    pub prepare: Option<Request>,
    /// With its precondition.
    pub change: Request,
}

impl Gate {
    pub async fn explain(&self, caller: &Caller, operation: &str, args: Map<String, Value>) -> Explanation {
        let call = match self.watched_call(caller, operation, args) {
            Ok(call) => call,
            Err(refusal) => {
                return Explanation { steps: Vec::new(), ending: Err(refusal), sensitive: Vec::new() };
            }
        };
        let ending = match call.offer.action.change() {
            Some(change) => self.unsent_card(&call, change).await,
            None => {
                let result = self.read(&call, Mode::Person, None).await;
                result.map(|json| Ending::Result(serde_json::from_slice(&json).unwrap_or_default()))
            }
        };
        Explanation { steps: call.trail.take_steps(), ending, sensitive: call.sensitive_values() }
    }

    fn watched_call(
        &self,
        caller: &Caller,
        operation: &str,
        args: Map<String, Value>,
    ) -> Result<Call, Refusal> {
        let offer = caller.agent.offers.get(operation);
        let offer =
            offer.ok_or_else(|| Refusal::new(Code::UnknownOperation, "there is no such operation"))?;
        Ok(Call {
            caller: caller.clone(),
            offer: offer.clone(),
            args: offer.action.signature.check(args)?,
            reason: None,
            time: self.clock().now(),
            trail: Trail::watched(),
        })
    }

    async fn unsent_card(&self, call: &Call, change: &Change) -> Result<Ending, Refusal> {
        let (resource, resolver) = (&change.resource, call.resolver()?);
        let wanted = match change.is_bulk() {
            true => targets::many(change, &call.args, None, self.limits().targets)?,
            false => vec![targets::one(resource, &change.args, &call.args)?],
        };
        let scope = call.scope().with_json(Var::Count, wanted.len());
        let place = resolver.place(resource, &targets::ancestors(resource, &call.args)?, scope).await?;
        let check = |target| Checked::new(self, call, resolver, change, target);
        let checked: Vec<_> =
            resolver.find_each(resource, &place.scope, wanted, &check).await?.try_collect().await?;
        targets::no_repeats(checked.iter().map(|checked| &checked.frozen.target.id))?;
        let unsent = |checked: &Checked| {
            let prepare = change.prepare.as_ref().map(|prepare| prepare.request.render(&checked.scope));
            let mut request = checked.request().clone();
            change.idempotency_header.iter().for_each(|name| request.set_header(name, "[a new key]".into()));
            Ok(Unsent { prepare: prepare.transpose()?, change: request })
        };
        let unsent = checked.iter().map(unsent).collect::<Result<_, Refusal>>()?;
        let plan = Plan {
            action: Id::generate("act"),
            operation: call.offer.action.name.clone(),
            args: self.audited_args(call),
            proposed_at: call.time,
            policy: call.offer.service.digest,
            ancestors: place.ancestors,
            approval: checked.iter().map(|checked| checked.frozen.approval).max().unwrap_or(Mode::Person),
            targets: checked.into_iter().map(|checked| checked.frozen).collect(),
            selection: None,
        };
        Ok(Ending::Card(Box::new(Summary::new(call, &plan, None, None)), unsent))
    }
}
