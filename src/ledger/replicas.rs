//! Who is carrying out an action, and what replicas that share a ledger need besides:
//! leases, and a feed of each other's changes.

use std::time::Duration;

use serde_json::json;

use super::rows::{Action, Status};
use super::tx::Tx;
use super::{Ledger, LedgerError, Result};
use crate::base::Id;

/// A replica that has not been heard from for this long is taken for dead.
const LEASE_MS: u64 = 10_000;
/// Allows for replicas' clocks that differ.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);
/// Entries kept in the feed. A replica that falls further behind reads everything again.
const FEED_LENGTH: u64 = 10_000;
/// Leases use the database's clock, which all replicas share.
const NOW_MS: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";

impl Ledger {
    /// Whether other replicas write to it too.
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// Learns what other replicas have changed. Every transaction begins by doing so.
    pub async fn catch_up(&self) -> Result<()> {
        self.transact(|_| Ok(())).await
    }

    /// Makes this process the one that finds out what became of unfinished actions whose owner is
    /// dead, or is this process and, as `driven` tells, has lost track of them. It never sends for them.
    pub async fn adopt(&self, driven: impl Fn(&Id) -> bool + Send + 'static) -> Result<Vec<Action>> {
        self.transact(move |tx| {
            let mut adopted = Vec::new();
            for mut action in [tx.with_status(Status::InProgress)?, tx.with_status(Status::Unknown)?].concat()
            {
                if tx.owns(&action) {
                    adopted.extend(
                        (action.status() == Status::InProgress && !driven(&action.id)).then_some(action),
                    );
                } else if tx.owner_is_dead(&action)? {
                    let before = action.state.owner.replace(tx.run_id());
                    tx.record("adopted", action.about(), json!({ "from": before }))?;
                    tx.put_action(&action)?;
                    adopted.push(action);
                }
            }
            Ok(adopted)
        })
        .await
    }

    /// Gives up the lease at a clean stop, so that nobody waits for it to run out.
    pub async fn resign(&self) -> Result<()> {
        self.transact(|tx| tx.renew_lease(0)).await
    }
}

impl Tx<'_> {
    pub(super) fn owns(&self, action: &Action) -> bool {
        action.state.owner == Some(self.run_id())
    }

    /// Announces this run of the replica, which ends the lease of its last one.
    pub(super) fn join(&mut self) -> Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        let join = "INSERT INTO replicas VALUES ($1, $2, 0, '', 0) ON CONFLICT (id) DO UPDATE SET run = excluded.run";
        self.run(join, &[(&replica).into(), (&self.run_id()).into()])?;
        self.heartbeat()
    }

    pub(super) fn heartbeat(&mut self) -> Result<()> {
        self.renew_lease(LEASE_MS)
    }

    /// Tells the other replicas that something has changed.
    pub(super) fn broadcast(&mut self, id: &Id) -> Result<()> {
        if !self.is_alone() {
            let append = "INSERT INTO changes SELECT coalesce(max(position), 0) + 1, $1, $2 FROM changes";
            self.run(append, &[id.into(), (&self.run_id()).into()])?;
        }
        Ok(())
    }

    /// What has changed since `seen`, which is advanced. `None` if the feed no longer reaches back that far.
    pub(super) fn news(&mut self, seen: &mut u64) -> Result<Option<Vec<Id>>> {
        let rows = self.run(
            "SELECT position, id, run FROM changes WHERE position >= $1 ORDER BY position",
            &[(*seen).into()],
        )?;
        let unbroken = rows.first().map_or(*seen == 0, |first| first[0].integer() as u64 == (*seen).max(1));
        let own = self.run_id();
        let others =
            rows.iter().filter(|row| row[0].integer() as u64 > *seen && row[2].text() != own.as_str());
        let news = unbroken.then(|| others.map(|row| row[1].text().into()).collect());
        *seen = rows.last().map_or(0, |last| last[0].integer() as u64);
        Ok(news)
    }

    /// Also records the head of this replica's audit chain, where its own disk cannot lose it.
    fn renew_lease(&mut self, milliseconds: u64) -> Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        let (head, records) = self.audit_head();
        let renew = format!(
            "UPDATE replicas SET lease = {NOW_MS} + $1, head = $2, records = $3 WHERE id = $4 AND run = $5 RETURNING id"
        );
        self.first(
            &renew,
            &[milliseconds.into(), head.into(), records.into(), (&replica).into(), (&self.run_id()).into()],
        )?
        .ok_or(LedgerError::Twin)?;
        self.run(
            "DELETE FROM changes WHERE position < (SELECT max(position) FROM changes) - $1",
            &[FEED_LENGTH.into()],
        )
        .map(drop)
    }

    /// A paused replica may wake, so its intent counts as lost only once it could no longer send it.
    fn owner_is_dead(&mut self, action: &Action) -> Result<bool> {
        // Alone, we hold the home's lock, so any other owner has exited.
        let (Some(_), Some(owner)) = (self.replica(), &action.state.owner) else { return Ok(true) };
        let leased = self
            .first(&format!("SELECT id FROM replicas WHERE run = $1 AND lease > {NOW_MS}"), &[owner.into()])?
            .is_some();
        let may_be_sending = action.status() == Status::InProgress
            && action.state.send_by.is_some_and(|send_by| send_by > self.clock().ago(CLOCK_MARGIN));
        Ok(!leased && !may_be_sending)
    }
}
