//! Periodic cleanup: deleting old finished actions, whose records stay in the audit log.

use std::time::Duration;

use super::{Ledger, Result};

/// The most actions that one sweep deletes, so that a backlog does not delay changes.
const PRUNED_AT_ONCE: usize = 500;

impl Ledger {
    /// Renews this replica's lease and removes what has expired.
    pub async fn sweep(&self, retention: Duration) -> Result<()> {
        self.transact(move |tx| {
            tx.heartbeat()?;
            tx.execute("DELETE FROM selections WHERE expires < $1", &[tx.clock().now().into()])?;
            let old = format!(
                "SELECT id FROM actions WHERE finished < {} + $1 ORDER BY finished, id LIMIT {PRUNED_AT_ONCE}",
                tx.fixed_time_origin()
            );
            let cutoff = [tx.time_from_now(-(retention.as_millis() as i64))];
            for rows in ["items WHERE action", "cards WHERE id", "actions WHERE id"] {
                tx.execute(&format!("DELETE FROM {rows} IN ({old})"), &cutoff)?;
            }
            tx.sweep_restrictions()?;
            tx.sweep_grants()
        })
        .await
    }
}
