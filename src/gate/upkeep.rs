//! What happens with no caller: recovery at start, and the passing of time.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::pursuit::Pursuit;
use crate::audit::{Record, Subject};
use crate::ledger::{LedgerError, Status};

impl Gate {
    /// Expires cards, sessions and selections, drops finished actions past their retention,
    /// and records counted refusals. Expiry takes effect without this; it is only recorded here.
    pub async fn sweep(&self) -> Result<(), LedgerError> {
        self.record_counts();
        self.selections.sweep(self.clock());
        self.end_dead_sessions().await?;
        let open_cards =
            self.ledger.sweep(Duration::from_secs(self.limits().retention_hours as u64 * 60 * 60)).await?;
        self.metrics.open_cards.set(open_cards as i64);
        Ok(())
    }

    /// A set never resumes: what was not sent is skipped, and what was is inspected.
    pub(super) async fn recover(self: &Arc<Self>) -> Result<(), LedgerError> {
        let unfinished = [
            self.ledger.with_status(Status::InProgress).await?,
            self.ledger.with_status(Status::Unknown).await?,
        ];
        for action in unfinished.into_iter().flatten() {
            let message = "The server restarted, and what was not yet sent was skipped.".to_owned();
            self.ledger.stop(action.id.clone(), Some(message), Vec::new()).await?;
            for (position, item) in self.ledger.items(&action.id).await? {
                let was = item.status;
                let Some(mut pursuit) = Pursuit::resume(self.clone(), &action, position, item) else {
                    continue;
                };
                self.tasks.spawn(async move {
                    let status = if was == Status::InProgress {
                        pursuit.conclude(&CancellationToken::new()).await
                    } else {
                        was
                    };
                    if status == Status::InProgress {
                        Box::new(pursuit).follow().await
                    } else {
                        pursuit.hand_over(status)
                    }
                });
            }
        }
        Ok(())
    }

    pub(super) fn record_counts(&self) {
        for ((event, agent), count) in self.throttle.take_counts() {
            let about = Subject { agent: agent.as_deref(), ..Subject::default() };
            self.log.append(&Record::new(event, self.clock().now(), about, json!({ "count": count })));
        }
    }
}
