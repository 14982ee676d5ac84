//! Carrying out a confirmed action: the whole set is read again, and then a few targets are sent at a time.

use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Executor;
use super::attempt::{Attempt, Progress, Reread};
use super::recover::RunningGuard;
use super::reread::Drift;
use crate::audit::Subject;
use crate::base::{Id, memory};
use crate::gate::common::refusal::Refusal;
use crate::gate::propose::check::Checker;
use crate::gate::propose::plan::Plan;
use crate::gate::propose::undo_step::UndoStep;
use crate::gate::resolve::Place;
use crate::gate::resolve::call::Call;
use crate::gate::resolve::reading::parse_whole;
use crate::gate::resolve::trace::Trace;
use crate::ledger::{Action, ApprovedTarget, Item, Status};
use crate::policy::Change;

pub const SERVER_STOPPED: &str = "The server stopped, and what was not yet sent was skipped.";
const ITEM_FAILED: &str = "An item did not succeed, so the rest were skipped.";

pub struct Run {
    pub executor: Arc<Executor>,
    pub action: Id,
    pub call: Call,
    pub plan: Plan,
    /// An undo has a step for each target, with a call of its own. `call` is then a copy of the first.
    pub undo_steps: Vec<UndoStep>,
    /// Cancelled, as a signal to the waiting caller, once all that can be sent for now has been sent and
    /// inspected once.
    pub ready_to_answer: CancellationToken,
    _running: RunningGuard,
}

impl Run {
    pub fn new(executor: &Arc<Executor>, action: &Action, call: Call, plan: Plan) -> Self {
        Self {
            executor: executor.clone(),
            action: action.id.clone(),
            call,
            plan,
            undo_steps: Vec::new(),
            ready_to_answer: CancellationToken::new(),
            _running: executor.running.enter(action),
        }
    }

    pub async fn carry_out(self, targets: Vec<ApprovedTarget>) {
        let _answer_at_the_end = self.ready_to_answer.clone().drop_guard();
        let Some(change) = self.plan.change(&self.call.operation) else { return self.approved_read().await };
        match self.reread_set(change).await {
            Ok((place, only)) => {
                if let Some(why) = self.send_all(change, place, targets, only).await {
                    self.stop(Some(why.into()), Vec::new()).await;
                }
            }
            Err(Drift::Stale(changes)) => self.stop(None, self.masked(&changes)).await,
            Err(Drift::Unread(refusal)) => self.stop(Some(self.unread(&refusal)), Vec::new()).await,
            Err(Drift::Interrupted) => self.stop(Some(SERVER_STOPPED.into()), Vec::new()).await,
        }
    }

    /// One changed member stops the whole set before it starts. A set of one is read in the slot that its
    /// send will use, so that this re-read serves for the send too.
    async fn reread_set(&self, change: &Change) -> Result<(Place, Option<Reread>), Drift> {
        if !self.undo_steps.is_empty() {
            return Ok((self.reread_undo(change).await?, None));
        }
        let mut checker = self.checker(change, 0, &self.call.trace)?;
        if self.plan.targets.len() > 1 {
            let (place, _) = checker.reread_all(&self.plan).await?;
            return Ok((place, None));
        }
        let mut reread = Reread::begin(checker, 0).await?;
        checker.resolver.reserved = Some(&reread.reservation);
        let (place, checked) = checker.reread_all(&self.plan).await?;
        reread.checked = checked;
        Ok((place, Some(reread)))
    }

    /// Returns why some targets were not tried, if any were not.
    async fn send_all(
        &self,
        change: &Change,
        place: Place,
        targets: Vec<ApprovedTarget>,
        mut only: Option<Reread>,
    ) -> Option<&'static str> {
        let mut untried = targets.into_iter();
        let mut sending = FuturesUnordered::new();
        let mut following = FuturesUnordered::new();
        let mut halt = None;
        loop {
            // A change that was accepted and is not yet done still counts against `concurrency`, so that
            // few are ever in doubt.
            while halt.is_none() && sending.len() + following.len() < change.concurrency {
                let Some(target) = untried.next() else { break };
                let attempt = Attempt { run: self, change, place: &place, position: target.position() };
                // This future is large, and would be copied several times unless it is boxed.
                let send = Box::pin(attempt.send_target(target, only.take()));
                // A target that is alone shares its call's memory, since the call has read it.
                let is_alone = self.plan.targets.len() == 1;
                sending.push(if is_alone {
                    send.left_future()
                } else {
                    memory::for_target(send).right_future()
                });
            }
            if sending.is_empty() && !following.is_empty() {
                self.ready_to_answer.cancel();
            }
            if sending.is_empty() && (halt.is_some() || untried.len() == 0) {
                break;
            }
            let progress = tokio::select! {
                biased;
                Some(progress) = sending.next() => progress,
                Some(status) = following.next() => Progress::Ended(status),
                else => break,
            };
            match progress {
                Progress::Ended(status) => {
                    if status != Status::Succeeded && untried.len() > 0 {
                        halt.get_or_insert(ITEM_FAILED);
                    }
                }
                Progress::Accepted(tracker) => following.push(memory::for_target(tracker.follow())),
                Progress::NotTried(why) => halt = Some(why),
            }
        }
        // The provider may take an hour to finish, and other calls may need the memory that the parents' answers hold.
        drop(sending);
        drop(place);
        while following.next().await.is_some() {}
        halt
    }

    /// Carries out a read that needed approval.
    async fn approved_read(&self) {
        let target = self.plan.target_refs().next();
        let reading = async {
            parse_whole(&self.executor.reader.read(&self.call, self.plan.approval, target).await?).await
        };
        let result = match self.executor.context.stopping.run_until_cancelled(reading).await {
            Some(result) => result,
            None => Err(Refusal::stopping()),
        };
        let mut item = Item::new(target.map_or("", |target| &target.id), Status::Succeeded);
        match result {
            Ok((result, _)) => item.result = Some(result),
            Err(refusal) if refusal.doubt => {
                item.status = Status::Failed;
                item.permanent = refusal.is_permanent;
                item.message = Some(self.call.mask.message(&refusal.message()));
            }
            Err(refusal) => {
                item.status = Status::Stale;
                item.changes = self.masked(&[refusal.cause]);
            }
        }
        self.record(0, item, json!({ "reads": self.call.trace.take() })).await;
    }

    pub async fn record(&self, position: usize, item: Item, audit: Value) -> Status {
        self.executor.record(&self.action, position, item, audit, &self.ready_to_answer).await
    }

    /// Records that no more targets will be tried.
    async fn stop(&self, message: Option<String>, changes: Vec<String>) {
        let ledger = &self.executor.context.ledger;
        let audit = json!({ "reads": self.call.trace.take() });
        let write = || ledger.stop(self.action.clone(), message.clone(), changes.clone(), audit.clone());
        self.executor.persist(&self.ready_to_answer, write).await;
    }

    /// A checker for the target at `position`.
    pub fn checker<'a>(
        &'a self,
        change: &'a Change,
        position: usize,
        trace: &'a Trace,
    ) -> Result<Checker<'a>, Refusal> {
        let call = self.undo_steps.get(position).map_or(&self.call, |step| &step.call);
        Ok(Checker { call, resolver: call.resolver_with(trace)?, change })
    }

    pub fn about(&self) -> Subject<'_> {
        Subject { action: Some(&self.action), ..self.call.about() }
    }

    pub fn masked(&self, changes: &[String]) -> Vec<String> {
        changes.iter().map(|change| self.call.mask.message(change)).collect()
    }

    pub fn unread(&self, refusal: &Refusal) -> String {
        let message = format!("It was never sent, because the re-read failed: {}", refusal.message());
        self.call.mask.message(&message)
    }
}
