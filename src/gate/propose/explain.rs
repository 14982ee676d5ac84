//! A first call with each of its steps shown, for the operator who writes a policy.
//!
//! It asks the ledger for no permit, so it can send neither a change nor the `prepare`.

use futures_util::TryStreamExt;
use serde_json::{Map, Value};

use super::Proposer;
use super::card::Summary;
use super::check::{Checked, Checker};
use super::plan::Plan;
use super::shown_request::redacted;
use crate::base::Id;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::gate::resolve::call::Call;
use crate::gate::resolve::targets;
use crate::gate::resolve::trace::{Step, Test, Trace};
use crate::gate::session::Caller;
use crate::policy::{Change, Evidence, Mode, Request, Var};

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
    /// The change, with its precondition.
    pub change: Request,
}

impl Proposer {
    pub async fn explain(&self, caller: &Caller, operation: &str, args: Map<String, Value>) -> Explanation {
        let call = match self.traced_call(caller, operation, args).await {
            Ok(call) => call,
            Err(refusal) => {
                return Explanation { steps: Vec::new(), ending: Err(refusal), sensitive: Vec::new() };
            }
        };
        let ending = match call.operation.action.change() {
            Some(change) => self.unsent_card(&call, change).await,
            None => {
                let result = self.reader.read(&call, Mode::Person, None).await;
                result.map(|json| Ending::Result(serde_json::from_slice(&json).unwrap_or_default()))
            }
        };
        let steps = call.trace.take_steps().into_iter().map(|step| step.masked(&call.mask)).collect();
        let ending = ending.map_err(|mut refusal| {
            refusal.cause = call.mask.message(&refusal.cause);
            refusal
        });
        Explanation { steps, ending, sensitive: call.mask.terms().sensitive.clone() }
    }

    async fn traced_call(
        &self,
        caller: &Caller,
        operation: &str,
        args: Map<String, Value>,
    ) -> Result<Call, Refusal> {
        let operation = caller.agent.operations.get(operation);
        let operation = operation
            .ok_or_else(|| Refusal::new(ErrorCode::UnknownOperation, "there is no such operation"))?;
        let args = operation.action.signature.check(args)?;
        let mut call = Call::new(&self.context, caller, operation, args, Trace::with_steps());
        call.attach_files().await?;
        Ok(call)
    }

    async fn unsent_card(&self, call: &Call, change: &Change) -> Result<Ending, Refusal> {
        let requested = targets::of_change(change, &call.args, None, self.context.limits())?;
        let (checker, place) = Checker::in_place(call, change, &requested).await?;
        let check = |target| async move { checker.check(&target).await };
        let checks = checker.resolver.find_targets(checker.change, &place.scope, requested, &check);
        let checked: Vec<_> = checks.await?.try_collect().await?;
        targets::no_repeats(checked.iter().map(|checked| &checked.frozen.target.id))?;

        for checked in &checked {
            checker.try_done(checked);
        }
        let unsent = checked.iter().map(|checked| Unsent::new(checker, checked)).collect::<Result<_, _>>()?;
        let mut plan = Plan::empty(call, Id::generate("act"));
        plan.set_place(checker.change, &place);
        plan.set_targets(checked.into_iter().map(|checked| checked.frozen).collect());
        Ok(Ending::Card(Box::new(Summary::new(call, &plan, None, None)), unsent))
    }
}

impl Checker<'_> {
    /// Evaluates `done` on the target as it is now, where it needs nothing that only the change will bring.
    fn try_done(self, checked: &Checked) {
        let Evidence::Target(test) = &self.change.done.evidence else { return };
        for condition in [&test.when].into_iter().chain(&test.failed) {
            if self.change.creates.is_none()
                && condition
                    .uses()
                    .vars
                    .iter()
                    .all(|var| *var == Var::Now || checked.scope.get(*var).is_some())
            {
                self.call
                    .trace
                    .add_step(|| Test::done(&checked.frozen.target.kind, condition, &checked.scope));
            }
        }
    }
}

impl Unsent {
    fn new(Checker { call, change, .. }: Checker<'_>, checked: &Checked) -> Result<Self, Refusal> {
        let prepare = match change.prepare_for_cards() {
            Some(prepare) if !checked.frozen.dry_run_skipped => {
                Some(redacted(call, &prepare.request, &call.mask.scope(&checked.scope))?)
            }
            _ => None,
        };
        let mut request = checked.redacted_request().clone();
        if let Some(header) = &change.idempotency_header {
            request.set_header(header, "[a new key]".into());
        }
        Ok(Self { prepare, change: request })
    }
}
