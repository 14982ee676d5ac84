//! One target, from the moment its intent is recorded until it is known what happened.
//!
//! All that this needs is stored with the intent, so a restart goes on from where it stopped.
//! A lost answer becomes a success only on evidence, and a failure only on the provider's
//! own record or a person's word.

mod answer;
mod inspection;
mod intent;
mod polling;
mod resend;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Executor;
use super::reread::Freshness;
use super::run::Run;
use crate::base::{Id, to_raw_json};
use crate::gate::common::snapshot::Operation;
use crate::gate::resolve::trace::Trace;
use crate::ledger::{Action, Item, Resendable, Status};
use crate::upstream::{Mask, Provider};
pub use inspection::DONE_FAILED;
pub use intent::Intent;

/// The waits between inspections, and before a resend, grow from the first to the longest.
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

pub struct OutcomeTracker {
    executor: Arc<Executor>,
    action: Id,
    agent: String,
    operation: String,
    position: usize,
    item: Item,
    intent: Intent,
    /// The operation that the request was sent under, which may since have been replaced. A restart loses it.
    sent_under: Option<Arc<Operation>>,
    /// The wait that the provider asked for when it last answered.
    retry_after: Option<Duration>,
    /// While the first send's re-read is fresh, a resend needs none of its own. A restart loses it.
    freshness: Option<Freshness>,
    trace: Trace,
}

impl OutcomeTracker {
    /// Starts tracking a change that is about to be sent.
    pub fn new(run: &Run, position: usize, intent: Intent, freshness: Freshness) -> Self {
        Self {
            executor: run.executor.clone(),
            action: run.action.clone(),
            agent: run.call.caller.agent.name.clone(),
            operation: run.plan.operation.clone(),
            position,
            item: Item::new(&intent.target.id, Status::InProgress),
            intent,
            sent_under: Some(run.call.operation.clone()),
            retry_after: None,
            freshness: Some(freshness),
            trace: Trace::default(),
        }
    }

    /// Takes up an item that an earlier process left unsettled. An intent with no answer counts as a lost answer.
    pub fn resume(executor: Arc<Executor>, action: &Action, position: usize, mut item: Item) -> Option<Self> {
        // Not `from_str`, which would compile the deserialiser a second time.
        let intent: Intent = serde_json::from_slice(item.intent.take()?.get().as_bytes()).ok()?;
        item.uncertain |= !intent.accepted;
        Some(Self {
            executor,
            action: action.id.clone(),
            agent: action.agent.clone(),
            operation: action.operation.clone(),
            position,
            item,
            intent,
            sent_under: None,
            retry_after: None,
            freshness: None,
            trace: Trace::default(),
        })
    }

    /// The item as the ledger stores it.
    pub fn item(&self) -> Item {
        let intent = if self.item.status.is_final() { None } else { Some(to_raw_json(&self.intent)) };
        Item { intent, ..self.item.clone() }
    }

    /// The target's version at the re-read.
    pub fn version(&self) -> Option<String> {
        self.intent.target.version.clone()
    }

    /// Inspects the target, resends the request if its answer was lost and it may go out again, and records
    /// the result.
    pub async fn conclude(
        &mut self,
        resendable: Option<Resendable>,
        ready_to_answer: &CancellationToken,
    ) -> Status {
        let mut status = self.inspect().await;
        if let Some(mut resendable) = resendable {
            while status == Status::Unknown && !self.intent.accepted && self.resend(&mut resendable).await {
                status = self.inspect().await;
            }
        }
        self.save(status, ready_to_answer).await
    }

    async fn save(&mut self, status: Status, ready_to_answer: &CancellationToken) -> Status {
        self.item.status = status;
        let mut audit = json!({ "reads": self.trace.take() });
        if let Some(record) = &self.item.undo {
            audit["undo_digest"] =
                json!(self.executor.context.hash_key.mac(&[b"undo record", record.get().as_bytes()]));
        }
        self.executor.record(&self.action, self.position, self.item(), audit, ready_to_answer).await
    }

    /// The policy that the change was sent under, with a credential that the vault still holds.
    /// Any other policy might look in the wrong place and find the target "gone".
    fn usable_operation(&self) -> Option<(Arc<Operation>, Arc<Provider>)> {
        let snapshot = self.executor.context.snapshot.load();
        let operation = match snapshot.operations.get(&self.operation) {
            Some(current) if current.service.binding().is(self.intent.policy) => current,
            _ => {
                let replaced = self.sent_under.as_ref()?;
                let secret = snapshot.contents.secrets.get(&replaced.service.auth.secret)?;
                if !Provider::binding_of(&replaced.service, secret).is(self.intent.binding) {
                    return None;
                }
                replaced
            }
        };
        Some((operation.clone(), operation.provider.clone().ok()?))
    }

    /// The call's mask, which also hides the provider's confirmation token.
    fn mask(&self, operation: &Operation) -> Mask {
        let secrets = self.executor.context.shared.secrets.clone();
        let mask = Mask::new(secrets, &operation.service.auth.secret, self.intent.mask.clone());
        mask.with(self.intent.token.clone())
    }
}
