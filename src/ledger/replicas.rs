//! Which process is carrying out an action, and the lease by which a replica shows that it is alive.

use std::time::Duration;

use serde_json::json;

use super::database::Cell;
use super::rows::{Action, Status};
use super::sessions::REVOKED;
use super::tx::Tx;
use super::{Ledger, LedgerError, Result};
use crate::audit::Subject;
use crate::base::Id;

/// A replica that has not renewed its lease for this long is considered dead.
pub const REPLICA_LEASE: Duration = Duration::from_secs(10);
/// The allowance for differences between the replicas' clocks.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);
/// The database's clock, which all replicas share.
const NOW_MS: &str = "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)";
const BEGAN_MS: &str = "CAST(extract(epoch FROM transaction_timestamp()) * 1000 AS BIGINT)";

impl Ledger {
    /// Takes over the unfinished actions that no task is working on, so that this process can find out
    /// their outcome; it never sends for them. These are the actions of dead owners, and this process's own
    /// actions in progress for which `driven` returns false.
    pub async fn adopt(&self, driven: impl Fn(&Id) -> bool + Clone + Send + 'static) -> Result<Vec<Action>> {
        let is_driven = driven.clone();
        let finding = self.read(move |tx| {
            let mut orphans = Vec::new();
            for action in [tx.with_status(Status::InProgress)?, tx.with_status(Status::Unknown)?].concat() {
                if tx.is_orphan(&action, &is_driven)? {
                    orphans.push(action.id);
                }
            }
            Ok(orphans)
        });
        let orphans = finding.await?;
        if orphans.is_empty() {
            return Ok(Vec::new());
        }

        self.transact(move |tx| {
            let mut adopted = Vec::new();
            for id in &orphans {
                let Some(mut action) = tx.action(id)? else { continue };
                // It may have finished, or been adopted, since it was found.
                if action.status().is_final() || !tx.is_orphan(&action, &driven)? {
                    continue;
                }
                if !tx.owns(&action) {
                    let before = action.state.owner.replace(tx.run_id());
                    tx.record("adopted", action.about(), json!({ "from": before }))?;
                    tx.put_action(&action)?;
                }
                adopted.push(action);
            }
            Ok(adopted)
        })
        .await
    }

    /// Gives up the lease at a clean stop, so that nobody waits for it to run out.
    pub async fn release_lease(&self) -> Result<()> {
        self.transact(|tx| tx.renew_lease(0)).await
    }
}

impl Tx<'_> {
    pub(super) fn owns(&self, action: &Action) -> bool {
        action.state.owner == Some(self.run_id())
    }

    /// True if `run` is this single server, or a replica that holds its lease.
    pub(super) fn is_running(&mut self, run: &Id) -> Result<bool> {
        if self.is_single_server() {
            return Ok(*run == self.run_id());
        }
        let live_lease = format!("SELECT id FROM replicas WHERE run = $1 AND lease > {NOW_MS}");
        Ok(!self.query(&live_lease, &[run.into()])?.is_empty())
    }

    /// Registers this process as the replica's current run, which ends the lease of its previous run.
    pub(super) fn join(&mut self) -> Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        let join = "INSERT INTO replicas VALUES ($1, $2, 0, '', 0) \
            ON CONFLICT (id) DO UPDATE SET run = excluded.run";
        self.execute(join, &[(&replica).into(), (&self.run_id()).into()])?;
        self.renew_lease(REPLICA_LEASE.as_millis() as u64)?;
        self.fence_off_earlier_transactions()
    }

    pub(super) fn heartbeat(&mut self) -> Result<()> {
        match self.renew_lease(REPLICA_LEASE.as_millis() as u64) {
            Err(LedgerError::DuplicateReplica) => self.rejoin(),
            renewed => renewed,
        }
    }

    /// Takes the replica's row back after a restore of the database, which can leave an earlier run in that
    /// row, or no row. An earlier run's lease runs out. A lease that stays valid belongs to a live process
    /// with a copy of this home, and is not taken.
    fn rejoin(&mut self) -> Result<()> {
        let live_lease = format!("SELECT id FROM replicas WHERE id = $1 AND lease > {NOW_MS}");
        if !self.query(&live_lease, &[self.store.outbox_name().into()])?.is_empty() {
            return Err(LedgerError::DuplicateReplica);
        }
        self.join()?;
        // The restore may also have lost revocations.
        for identity in self.store.published.revoked() {
            self.execute("INSERT INTO revoked VALUES ($1) ON CONFLICT DO NOTHING", &[identity.into()])?;
        }
        self.announce(&REVOKED.into())?;
        // It may also have brought back grants that were revoked or used up.
        self.end_grants(&json!({ "cause": "the database may have been restored" }), |_| true)?;
        self.record("lease_regained", Subject::default(), json!({}))
    }

    /// The SQL to which a statement adds a [`time_from_now`](Self::time_from_now). Replicas use the database's
    /// clock, so that one replica's wrong clock cannot end a budget or a denial for all of them.
    pub(super) fn time_origin(&self) -> &'static str {
        if self.is_single_server() { "0" } else { NOW_MS }
    }

    /// As [`time_origin`](Self::time_origin), but the same in each statement of the transaction.
    pub(super) fn fixed_time_origin(&self) -> &'static str {
        if self.is_single_server() { "0" } else { BEGAN_MS }
    }

    pub(super) fn time_from_now(&self, milliseconds: i64) -> Cell {
        let now = if self.is_single_server() { self.clock().now().as_millisecond() } else { 0 };
        (now + milliseconds).into()
    }

    /// Sets the lease to end in `milliseconds`. Also stores the head of this replica's audit chain in the
    /// database, where it survives the loss of the replica's disk.
    fn renew_lease(&mut self, milliseconds: u64) -> Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        let run: Option<Id> =
            self.query("SELECT run FROM replicas WHERE id = $1", &[(&replica).into()])?.first()?;
        if run != Some(self.run_id()) {
            return Err(LedgerError::DuplicateReplica);
        }
        let (head, records) = self.audit_head();
        let renew =
            format!("UPDATE replicas SET lease = {NOW_MS} + $1, head = $2, records = $3 WHERE id = $4");
        self.execute(&renew, &[milliseconds.into(), head.into(), records.into(), (&replica).into()])?;
        self.trim_feed()
    }

    fn is_orphan(&mut self, action: &Action, driven: impl Fn(&Id) -> bool) -> Result<bool> {
        if self.owns(action) {
            return Ok(action.status() == Status::InProgress && !driven(&action.id));
        }
        self.owner_is_dead(action)
    }

    /// A suspended replica may resume, so an owner counts as dead only when its lease has ended and it can
    /// no longer send a request whose intent it recorded.
    fn owner_is_dead(&mut self, action: &Action) -> Result<bool> {
        // A single server holds the home's lock, so any other owner has exited.
        if self.is_single_server() {
            return Ok(true);
        }
        let Some(owner) = &action.state.owner else { return Ok(true) };
        let leased = self.is_running(owner)?;
        let may_be_sending = action.status() == Status::InProgress
            && action.state.send_by.is_some_and(|send_by| send_by > self.clock().ago(CLOCK_MARGIN));
        Ok(!leased && !may_be_sending)
    }
}
