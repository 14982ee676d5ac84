//! Carrying out a confirmed action: read again, record the intent, send, a few targets at a time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::call::Call;
use super::check::{Checked, CheckedSet};
use super::plan::{Plan, bounded};
use super::propose::REBOUND;
use super::pursuit::Pursuit;
use super::reading::{Resolver, unparsable};
use super::refusal::{Refusal, whole_seconds};
use super::resolve::{Place, Wanted};
use super::trail::Trail;
use super::upkeep::Driving;
use crate::ledger::{Halt, Item, LedgerError, Outgoing, Spent, Status};
use crate::policy::{Change, Var, parse_shallow};

pub(super) struct Run {
    pub gate: Arc<Gate>,
    pub call: Call,
    pub plan: Plan,
    pub spent: Spent,
    /// Cancelled once all that can be sent for now has been, and has had its first inspection.
    pub answerable: CancellationToken,
    pub _driving: Driving,
}

/// Why the re-read forbids sending.
enum Drift {
    /// The card is no longer true.
    Stale(Vec<String>),
    /// It could not be established that it is.
    Unread(Refusal),
}

impl From<Refusal> for Drift {
    fn from(refusal: Refusal) -> Self {
        if refusal.doubt { Self::Unread(refusal) } else { Self::Stale(vec![refusal.cause]) }
    }
}

/// Where one target stands after its send and first inspection.
enum Attempt {
    Ended(Status),
    Accepted(Box<Pursuit>),
    NotTried(&'static str),
}

impl Run {
    pub async fn carry_out(self) {
        let _answerable = self.answerable.clone().drop_guard();
        let Some(change) = self.call.offer.action.change() else { return self.approved_read().await };
        let (message, changes) = match self.reread_all(change).await {
            Ok((place, only)) => match self.send_all(change, &place, only).await {
                None => return,
                Some(why) => (Some(why.to_owned()), Vec::new()),
            },
            Err(Drift::Stale(changes)) => {
                (None, changes.iter().map(|change| self.call.masked(change)).collect())
            }
            Err(Drift::Unread(refusal)) => (Some(self.unread(&refusal)), Vec::new()),
        };
        let (id, audit) = (self.spent.id(), json!({ "reads": self.call.trail.take() }));
        self.persist(|| self.gate.ledger.stop(id.clone(), message.clone(), changes.clone(), audit.clone()))
            .await;
    }

    /// One changed member stops the whole set before it starts. A set of one needs no second look,
    /// so its check is returned.
    async fn reread_all(&self, change: &Change) -> Result<(Place, Option<Checked>), Drift> {
        let (resolver, plan) = (self.call.resolver()?, &self.plan);
        let place = resolver
            .place_again(
                &change.resource,
                &plan.ancestors,
                self.call.scope().with_json(Var::Count, plan.targets.len()),
            )
            .await?;
        let wanted =
            plan.targets.iter().map(|frozen| Wanted::again(&change.resource, &frozen.target)).collect();
        let check = |target| Checked::new(&self.gate, &self.call, resolver, change, target);
        let set = CheckedSet::new(resolver, change, &place.scope, wanted, check).await?;
        let mut changes = plan.ancestor_changes(&place.ancestors);
        changes.extend(
            plan.targets
                .iter()
                .zip(&set.frozen)
                .flat_map(|(was, now)| was.changes(now, change.compare_version)),
        );
        if changes.is_empty() { Ok((place, set.only)) } else { Err(Drift::Stale(bounded(changes))) }
    }

    /// Returns why some targets were not tried, if any were not.
    async fn send_all(
        &self,
        change: &Change,
        place: &Place,
        mut only: Option<Checked>,
    ) -> Option<&'static str> {
        let (mut sending, mut following) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut untried, mut halt) = (0..self.plan.targets.len(), None);
        loop {
            // A change that was accepted and is not yet done keeps its place, so few are ever in doubt.
            while halt.is_none() && sending.len() + following.len() < change.concurrency {
                let Some(position) = untried.next() else { break };
                sending.push(self.attempt(change, place, position, only.take()));
            }
            if sending.is_empty() && !following.is_empty() {
                self.answerable.cancel();
            }
            let attempt = tokio::select! {
                biased;
                Some(attempt) = sending.next() => attempt,
                Some(status) = following.next() => Attempt::Ended(status),
                else => return halt,
            };
            match attempt {
                Attempt::Ended(Status::Succeeded) => {}
                Attempt::Ended(_) if untried.is_empty() => {}
                Attempt::Ended(_) => {
                    halt = halt.or(Some("An item did not succeed, so the rest were skipped."))
                }
                Attempt::Accepted(pursuit) => following.push(pursuit.follow()),
                Attempt::NotTried(why) => halt = Some(why),
            }
        }
    }

    async fn attempt(
        &self,
        change: &Change,
        place: &Place,
        position: usize,
        checked: Option<Checked>,
    ) -> Attempt {
        let own_trail = Trail::default();
        // The first item's record also holds the re-read of the whole set.
        let trail = if position == 0 { &self.call.trail } else { &own_trail };
        let sent = async {
            let resolver = self.call.resolver_with(trail)?;
            let checked = self.reread_one(resolver, change, place, position, checked).await?;
            Ok(self.send(resolver, change, position, checked).await)
        };
        let mut item = Item::new(&self.plan.targets[position].target.id, Status::Stale);
        match sent.await {
            Ok(attempt) => return attempt,
            Err(Drift::Stale(changes)) => {
                item.changes = changes.iter().map(|change| self.call.masked(change)).collect()
            }
            Err(Drift::Unread(refusal)) => {
                (item.status, item.message, item.retry_after) =
                    (Status::Failed, Some(self.unread(&refusal)), refusal.retry_after.map(whole_seconds));
            }
        }
        Attempt::Ended(self.record(position, item, json!({ "reads": trail.take() })).await)
    }

    async fn reread_one(
        &self,
        resolver: Resolver<'_>,
        change: &Change,
        place: &Place,
        position: usize,
        checked: Option<Checked>,
    ) -> Result<Checked, Drift> {
        let was = &self.plan.targets[position];
        let unchanged = |checked: Checked| match was.changes(&checked.frozen, change.compare_version) {
            changes if changes.is_empty() => Ok(checked),
            changes => Err(Drift::Stale(changes)),
        };
        let checked = match checked {
            Some(checked) => checked,
            None => {
                let target = resolver
                    .find(&change.resource, &place.scope, Wanted::again(&change.resource, &was.target))
                    .await?;
                unchanged(Checked::new(&self.gate, &self.call, resolver, change, target).await?)?
            }
        };
        let checked =
            unchanged(checked.prepare(&self.gate, &self.call, resolver, change, self.spent.id()).await?)?;
        match self.gate.current_binding(&self.plan.operation) == Some(resolver.provider.binding) {
            true => Ok(checked),
            false => Err(Drift::Stale(vec![REBOUND.into()])),
        }
    }

    async fn send(
        &self,
        resolver: Resolver<'_>,
        change: &Change,
        position: usize,
        checked: Checked,
    ) -> Attempt {
        let (mut pursuit, request) = Pursuit::begin(self, resolver, change, position, &checked).await;
        let reads = resolver.trail.take();
        let audit = json!({
            "account": self.plan.ancestors.first().unwrap_or(&checked.frozen.target).id, "target": checked.frozen.target,
            "path": checked.frozen.path, "idempotency_key": pursuit.idempotency_key(), "reads": reads,
        });
        let not_tried = |why, reads| {
            self.call.trail.add(reads);
            Attempt::NotTried(why)
        };
        if self.gate.stopping.is_cancelled() {
            return not_tried("The server stopped, and what was not yet sent was skipped.", reads);
        }
        let outgoing = Outgoing { request, within: resolver.provider.send_time(), audit };
        let permit = match self.gate.ledger.intend(&self.spent, position, pursuit.item(), outgoing).await {
            Ok(Ok(permit)) => permit,
            Ok(Err(halt)) => return not_tried(skipped(&halt), reads),
            Err(error) => {
                // A commit that reported failure may yet be on disk, so the item is closed explicitly.
                let message =
                    Some(format!("It was never sent, because the intent could not be recorded: {error}."));
                let item = Item { message, ..Item::new(&checked.frozen.target.id, Status::Failed) };
                return Attempt::Ended(self.record(position, item, json!({ "reads": reads })).await);
            }
        };
        pursuit.take(resolver.provider.send(permit).await);
        match pursuit.conclude(&self.answerable).await {
            Status::InProgress => Attempt::Accepted(Box::new(pursuit)),
            status => Attempt::Ended(pursuit.hand_over(status)),
        }
    }

    async fn approved_read(&self) {
        let target = self.plan.targets.first().map(|frozen| &frozen.target);
        let mut item = Item::new(target.map_or("", |target| &target.id), Status::Succeeded);
        let result = self.gate.read(&self.call, self.plan.approval, target).await;
        match result.and_then(|result| parse_shallow(&result).ok_or_else(unparsable)).map_err(Drift::from) {
            Ok(result) => item.result = Some(result),
            Err(Drift::Stale(changes)) => {
                (item.status, item.changes) =
                    (Status::Stale, changes.iter().map(|change| self.call.masked(change)).collect())
            }
            Err(Drift::Unread(refusal)) => {
                (item.status, item.message) = (Status::Failed, Some(self.call.masked(&refusal.message())))
            }
        }
        self.record(0, item, json!({ "reads": self.call.trail.take() })).await;
    }

    async fn record(&self, position: usize, item: Item, audit: Value) -> Status {
        self.gate.metrics.outcome(item.status);
        self.persist(|| {
            self.gate.ledger.record(self.spent.id().clone(), position, item.clone(), audit.clone())
        })
        .await;
        item.status
    }

    async fn persist<T, F: Future<Output = Result<T, LedgerError>>>(&self, write: impl Fn() -> F) {
        self.gate.persist(&self.answerable, write).await;
    }

    fn unread(&self, refusal: &Refusal) -> String {
        self.call.masked(&format!("It was never sent, because the re-read failed: {}", refusal.message()))
    }
}

fn skipped(halt: &Halt) -> &'static str {
    match halt {
        Halt::Expired => "The card expired, and what was not yet sent was skipped.",
        Halt::Paused => "An approver paused changes, and what was not yet sent was skipped.",
        Halt::Taken => "Another replica took this one for dead, and what was not yet sent was skipped.",
        _ => "The session ended, and what was not yet sent was skipped.",
    }
}

impl Gate {
    /// Repeats a write until it succeeds, so that a full disk loses no outcome. If the server
    /// stops first, the next start finds the intent and treats it as a lost answer.
    pub(super) async fn persist<T, F: Future<Output = Result<T, LedgerError>>>(
        &self,
        answerable: &CancellationToken,
        write: impl Fn() -> F,
    ) -> Option<T> {
        loop {
            match write().await {
                Ok(written) => return Some(written),
                Err(error) => tracing::error!("an outcome is waiting to be recorded: {error}"),
            }
            answerable.cancel();
            self.stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await?;
        }
    }
}
