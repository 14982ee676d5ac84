//! An action from the spending of its code to its outcome.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Digest;
use serde_json::{Value, json};

use super::rows::{Action, Item, Session, Status};
use super::tx::Tx;
use super::{Ledger, LedgerError, Result};
use crate::audit::Subject;
use crate::base::{Deadline, Id};
use crate::policy::{Budget, Mode, Request};

/// What a confirmation asks for.
pub struct Claim {
    pub action: Id,
    pub session: Id,
    /// One for each target, in the plan's order.
    pub locks: Vec<Digest>,
    /// Those who are approvers now.
    pub approvers: Arc<HashSet<Digest>>,
    pub budget: Option<Budget>,
}

#[must_use]
pub enum Spend {
    Spent(Spent),
    /// It is not approved yet, or no longer open.
    NotReady(Box<Action>),
    /// Nothing was spent, so the code still works.
    Halted(Halt),
}

/// Proof that this task, and no other, spent the action's code and holds its locks.
#[derive(Debug)]
pub struct Spent(Id);

/// Proof that the intent to send exactly this request is on disk. Sending consumes it.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    request: Request,
    send_by: Deadline,
}

/// A request, and how long sending it may take.
pub struct Outgoing {
    pub request: Request,
    pub within: Duration,
    /// More fields for its audit record.
    pub audit: Value,
}

/// Why nothing more may be sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    SessionEnded,
    Paused,
    Expired,
    /// The target at this position has a change under way.
    Busy(usize),
    OverBudget,
    /// The item has been tried or settled already, or another replica has taken this one for dead.
    Taken,
}

impl Spent {
    pub fn id(&self) -> &Id {
        &self.0
    }
}

impl Permit {
    /// The request, and the moment after which it must not leave: by then another replica may call it lost.
    pub fn into_parts(self) -> (Request, Deadline) {
        (self.request, self.send_by)
    }
}

impl Ledger {
    /// Whether a change to these targets could be confirmed now. It takes nothing.
    pub async fn admits(
        &self,
        session: Arc<Session>,
        operation: String,
        locks: Vec<Digest>,
        budget: Option<Budget>,
    ) -> Result<Result<(), Halt>> {
        self.transact(move |tx| tx.admits(&session.agent, &operation, &locks, budget)).await
    }

    /// The one atomic point: checks approval, session and expiry, spends the code, and
    /// takes all the locks or none.
    pub async fn spend(&self, claim: Claim) -> Result<Spend> {
        self.transact(move |tx| {
            let mut action = tx
                .action(&claim.action)?
                .filter(|action| action.session == claim.session)
                .ok_or(LedgerError::Tampered)?;
            let approvers = claim
                .approvers
                .iter()
                .filter(|identity| !tx.store.published.is_revoked(identity))
                .copied()
                .collect();
            if !action.is_open() || !action.is_approved(&approvers) {
                return Ok(Spend::NotReady(Box::new(action)));
            }
            if !tx.session_is_active(&action.session)? {
                return Ok(Spend::Halted(Halt::SessionEnded));
            }
            // A denial of the same effect also stops a twin card that nobody else looked at.
            if let (false, Some(denied)) = (action.mode == Mode::Person, tx.denial_of(action.subject)?) {
                return Ok(Spend::NotReady(Box::new(denied)));
            }
            if let (true, Err(halt)) =
                (action.is_change, tx.admits(&action.agent, &action.operation, &claim.locks, claim.budget)?)
            {
                return Ok(Spend::Halted(halt));
            }
            for (position, lock) in claim.locks.iter().enumerate() {
                tx.run(
                    "INSERT INTO locks VALUES ($1, $2, $3)",
                    &[(*lock).into(), (&action.id).into(), position.into()],
                )?;
            }
            if claim.budget.is_some() {
                let spent =
                    [action.operation.as_str().into(), tx.clock().now().into(), action.targets.into()];
                tx.run("INSERT INTO spending VALUES ($1, $2, $3)", &spent)?;
            }
            (action.state.status, action.state.running, action.state.owner) =
                (Status::InProgress, true, Some(tx.run_id()));
            let details = json!({ "digest": action.digest, "approval": action.mode });
            tx.note(&mut action, "confirmed", None, details)?;
            tx.put_action(&action).map(|()| Spend::Spent(Spent(action.id)))
        })
        .await
    }

    /// Puts the intent to change one target on disk. It succeeds once for each position.
    pub async fn intend(
        &self,
        spent: &Spent,
        position: usize,
        item: Item,
        outgoing: Outgoing,
    ) -> Result<Result<Permit, Halt>> {
        let id = spent.0.clone();
        self.transact(move |tx| {
            let mut action = tx.action(&id)?.ok_or(LedgerError::Tampered)?;
            if !action.state.running || tx.item(&id, position)?.is_some() {
                return Ok(Err(Halt::Taken));
            }
            if let Err(halt) = tx.may_send(&action)? {
                return Ok(Err(halt));
            }
            let (permit, details) = tx.permit(outgoing);
            action.state.send_by = action.state.send_by.max(Some(permit.send_by.wall));
            match std::mem::replace(&mut action.state.sent, true) {
                false => tx.note(&mut action, "sending", None, details)?,
                true => tx.record("sending", action.about(), details)?,
            }
            tx.set_item(&mut action, position, None, item)?;
            tx.put_action(&action).map(|()| Ok(permit))
        })
        .await
    }

    /// As [`intend`](Self::intend), to repeat a lost request under its idempotency key.
    pub async fn intend_again(
        &self,
        id: Id,
        position: usize,
        outgoing: Outgoing,
    ) -> Result<Result<Permit, Halt>> {
        self.transact(move |tx| {
            let mut action = tx.action(&id)?.ok_or(LedgerError::Tampered)?;
            // Once it is `unknown` a person may settle it, and a request in flight would outrun them.
            if tx.item(&id, position)?.is_none_or(|item| item.status != Status::InProgress) {
                return Ok(Err(Halt::Taken));
            }
            if let Err(halt) = tx.may_send(&action)? {
                return Ok(Err(halt));
            }
            let (permit, details) = tx.permit(outgoing);
            action.state.send_by = action.state.send_by.max(Some(permit.send_by.wall));
            tx.record("sending", action.about(), details)?;
            tx.put_action(&action).map(|()| Ok(permit))
        })
        .await
    }

    /// For a provider's dry run or first step, which changes nothing but is audited like a send.
    pub async fn intend_first_step(
        &self,
        session: Arc<Session>,
        id: Id,
        operation: String,
        outgoing: Outgoing,
    ) -> Result<Permit> {
        self.transact(move |tx| {
            let about = Subject { action: Some(&id), operation: Some(&operation), ..session.about() };
            let (permit, details) = tx.permit(outgoing);
            tx.record("preparing", about, details).map(|()| permit)
        })
        .await
    }

    /// Stores what is now known of an item. False if it had already been settled.
    pub async fn record(&self, id: Id, position: usize, item: Item, mut audit: Value) -> Result<bool> {
        self.transact(move |tx| {
            let (Some(mut action), before) = (tx.action(&id)?, tx.item(&id, position)?) else {
                return Ok(false);
            };
            audit["item"] = json!(Item { result: None, intent: None, ..item.clone() });
            if action.status().is_final() || before.as_ref().is_some_and(|before| before.status.is_final()) {
                // Too late to change anything, but it may contradict whoever settled it.
                audit["late"] = true.into();
                return tx.record("observed", action.about(), audit).map(|()| false);
            }
            tx.set_item(&mut action, position, before.map(|before| before.status), item)?;
            if action.bulk || action.status_of_items() == Status::InProgress {
                tx.record("observed", action.about(), std::mem::replace(&mut audit, json!({})))?;
            }
            tx.restate(&mut action, audit).map(|()| true)
        })
        .await
    }

    /// Says that no more items will be tried, and why. With `changes`, the whole set was stale.
    pub async fn stop(
        &self,
        id: Id,
        message: Option<String>,
        changes: Vec<String>,
        audit: Value,
    ) -> Result<()> {
        self.transact(move |tx| {
            let Some(mut action) = tx.action(&id)?.filter(|action| action.state.running) else {
                return Ok(());
            };
            (action.state.running, action.state.message, action.state.changes) = (false, message, changes);
            tx.restate(&mut action, audit)
        })
        .await
    }

    /// A person's word on every unknown item. `Err` holds the status if it is not `unknown`.
    pub async fn settle(
        &self,
        id: Id,
        outcome: Status,
        approver: String,
        comment: Option<String>,
    ) -> Result<Result<Action, Status>> {
        self.transact(move |tx| {
            let mut action = match tx.action(&id)? {
                Some(action) if action.status() == Status::Unknown => action,
                other => return Ok(Err(other.map_or(Status::Expired, |action| action.status()))),
            };
            let message = format!("A person settled this as {}{}", outcome.word(), comment.as_ref().map_or(".".into(), |text| format!(": {text}")));
            let mut targets = Vec::new();
            for (position, item) in tx.items(&id)?.into_iter().filter(|(_, item)| item.status == Status::Unknown) {
                targets.push(item.id.clone());
                tx.set_item(&mut action, position, Some(Status::Unknown), Item { status: outcome, message: Some(message.clone()), ..item })?;
            }
            action.state.status = action.status_of_items();
            let details = json!({ "approver": approver, "outcome": outcome, "comment": comment, "targets": targets, "status": action.status() });
            tx.note(&mut action, "settled", Some(&approver), details)?;
            tx.restate(&mut action, json!({})).map(|()| Ok(action))
        })
        .await
    }

    pub async fn item(&self, id: Id, position: usize) -> Result<Option<Item>> {
        self.transact(move |tx| tx.item(&id, position)).await
    }
}

impl Tx<'_> {
    fn admits(
        &mut self,
        agent: &str,
        operation: &str,
        locks: &[Digest],
        budget: Option<Budget>,
    ) -> Result<Result<(), Halt>> {
        if self.pauses()?.stops(agent) {
            return Ok(Err(Halt::Paused));
        }
        for (position, lock) in locks.iter().enumerate() {
            if self.first("SELECT action FROM locks WHERE target = $1", &[(*lock).into()])?.is_some() {
                return Ok(Err(Halt::Busy(position)));
            }
        }
        let Some(budget) = budget else { return Ok(Ok(())) };
        let sum = "SELECT CAST(sum(targets) AS BIGINT) FROM spending WHERE operation = $1 AND spent > $2";
        let spent = self
            .first(sum, &[operation.into(), self.clock().ago(budget.per).into()])?
            .map_or(0, |sum| sum.integer() as usize);
        Ok(if spent.saturating_add(locks.len()) > budget.targets { Err(Halt::OverBudget) } else { Ok(()) })
    }

    fn may_send(&mut self, action: &Action) -> Result<Result<(), Halt>> {
        Ok(match () {
            () if !self.owns(action) => Err(Halt::Taken),
            () if self.clock().passed(action.expires) => Err(Halt::Expired),
            () if !self.session_is_active(&action.session)? => Err(Halt::SessionEnded),
            () if self.pauses()?.stops(&action.agent) => Err(Halt::Paused),
            () => Ok(()),
        })
    }

    /// Stores an item, keeps the tally, and frees the target once its outcome is known.
    fn set_item(
        &mut self,
        action: &mut Action,
        position: usize,
        before: Option<Status>,
        mut item: Item,
    ) -> Result<()> {
        let tally = &mut action.state.tally;
        if let Some(count) = before.and_then(|before| tally.get_mut(&before)) {
            *count = count.saturating_sub(1);
        }
        *tally.entry(item.status).or_default() += 1;
        tally.retain(|_, count| *count > 0);
        action.state.running &= action.tried() < action.targets;
        if item.status.is_final() {
            item.intent = None;
            self.run(
                "DELETE FROM locks WHERE action = $1 AND position = $2",
                &[(&action.id).into(), position.into()],
            )?;
        }
        self.put_item(&action.id, position, &item)
    }

    /// Derives the action's status from its items, and records it if it is new.
    fn restate(&mut self, action: &mut Action, mut details: Value) -> Result<()> {
        let status = action.status_of_items();
        if !action.state.running && action.tried() < action.targets {
            let untried = "DELETE FROM locks WHERE action = $1 AND position NOT IN (SELECT position FROM items WHERE action = $1)";
            self.run(untried, &[(&action.id).into()])?;
        }
        if std::mem::replace(&mut action.state.status, status) != status {
            details["status"] = json!(status);
            details["tally"] = json!(action.state.tally);
            details["skipped"] = json!(action.targets - action.tried());
            details["message"] = json!(action.state.message);
            details["changes"] = json!(action.state.changes);
            if status == Status::Stale {
                self.note(action, "stale", None, &details)?;
            }
            if status != Status::Stale || action.state.sent {
                self.note(action, "finished", None, details)?;
            }
        }
        self.put_action(action)
    }

    /// Hand the permit out only if its record commits.
    fn permit(&self, Outgoing { request, within, mut audit }: Outgoing) -> (Permit, Value) {
        audit["method"] = request.method.as_str().into();
        // A provider's confirmation token may be in the path; the gate then gives the path without it.
        if audit.get("path").is_none() {
            audit["path"] = request.bare_path().into();
        }
        (Permit { request, send_by: self.clock().after(within) }, audit)
    }
}
