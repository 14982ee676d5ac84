//! Background work: periodic expiry and clean-up, and learning what other replicas have done.

use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Digest;
use serde_json::json;

use super::Gate;
use super::common::outdated::Outdated;
use crate::ledger::{LedgerError, REPLICA_LEASE, SessionStatus, Status};

impl Gate {
    /// Expires cards, sessions and selections, drops finished actions past their retention, records
    /// counted refusals, renews a replica's lease and resumes actions that no process is carrying out.
    /// Expiry takes effect without a sweep, which only records it. A session's lease, however, lapses
    /// only here.
    pub async fn sweep(&self) -> Result<(), LedgerError> {
        if let Err(outdated @ Outdated::Vault) = self.context.check_up_to_date() {
            tracing::error!("{outdated}");
        }
        self.context.record_counts();
        self.reader.drop_expired_selections();
        self.executor.forget_finished();
        self.sweep_ledger().await?;
        self.context.publish_revocations().await?;
        self.agent.sessions.lapse_unrenewed_sessions().await?;
        self.end_expired_sessions().await?;
        self.context.drop_unused_files().await?;
        if self.context.stopping.is_cancelled() {
            return Ok(());
        }
        self.executor.recover().await
    }

    /// Learns what other replicas have done. A failure is ignored, since the next change will report it.
    pub async fn catch_up(&self) {
        let _ = self.context.ledger.catch_up().await;
    }

    /// Catches up before a call whose session is not known here as active. Another replica may have
    /// opened, authorised or renewed it a moment ago.
    pub async fn catch_up_with(&self, token: &str) {
        let may_be_outdated = match self.context.ledger.session_by_token(&Digest::of(token)) {
            Some(session) => session.status == SessionStatus::Pending || session.has_lapsed(),
            None => true,
        };
        if may_be_outdated {
            self.catch_up().await;
        }
    }

    /// Sweeps the ledger, which also renews this replica's lease.
    async fn sweep_ledger(&self) -> Result<(), LedgerError> {
        // The lease is timed from before its renewal, so that it ends here no later than in the database.
        let lease_ends = self.context.clock().after(REPLICA_LEASE);
        let retention = Duration::from_secs(self.context.limits().retention_hours as u64 * 60 * 60);
        let swept = self.context.ledger.sweep(retention).await;
        if matches!(swept, Err(LedgerError::DuplicateReplica)) {
            // Another process is running as this replica, so this one's lease ends at once.
            self.context.replica_lease.store(Arc::new(self.context.clock().after(Duration::ZERO)));
        }
        swept?;
        self.context.replica_lease.store(Arc::new(lease_ends));
        // Reading a card expires it if its time has come.
        let open_cards = self.context.ledger.with_status(Status::ConfirmationRequired).await?;
        self.context.metrics.open_cards.set(open_cards.len() as i64);
        // An approval starts its undo at once, unless the process or the request ended just then.
        for card in open_cards {
            if card.undoes.is_some() && self.context.snapshot.load().is_approved(&card) {
                self.executor.carry_out_undo(card.id);
            }
        }
        Ok(())
    }

    async fn end_expired_sessions(&self) -> Result<(), LedgerError> {
        let clock = self.context.clock().clone();
        if self.context.ledger.sessions().iter().any(|session| clock.passed(session.ends)) {
            let details = json!({ "cause": "its time ran out" });
            self.context.ledger.end_sessions(details, move |session| clock.passed(session.ends)).await?;
        }
        Ok(())
    }
}
