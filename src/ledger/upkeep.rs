//! Letting time pass: cards expire, and finished actions leave. The audit log keeps them.

use std::time::Duration;

use super::rows::Status;
use super::{Ledger, Result};

/// Removed in one transaction, so that a backlog does not hold up changes.
const PRUNED_AT_ONCE: usize = 500;
/// No budget's period is longer.
const SPENDING_KEPT: Duration = Duration::from_secs(31 * 24 * 60 * 60);

impl Ledger {
    /// Returns how many cards are still open.
    pub async fn sweep(&self, retention: Duration) -> Result<usize> {
        self.transact(move |tx| {
            tx.heartbeat()?;
            tx.run("DELETE FROM selections WHERE expires < $1", &[tx.clock().now().into()])?;
            let old = [tx.clock().ago(retention).into(), PRUNED_AT_ONCE.into()];
            for id in tx.run("SELECT id FROM actions WHERE finished < $1 LIMIT $2", &old)? {
                for delete in [
                    "DELETE FROM items WHERE action = $1",
                    "DELETE FROM cards WHERE id = $1",
                    "DELETE FROM actions WHERE id = $1",
                ] {
                    tx.run(delete, &id)?;
                }
            }
            tx.run("DELETE FROM spending WHERE spent < $1", &[tx.clock().ago(SPENDING_KEPT).into()])?;
            // Reading a card expires it if its time has come.
            Ok(tx.with_status(Status::ConfirmationRequired)?.len())
        })
        .await
    }
}
