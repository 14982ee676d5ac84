//! What happens with no caller: recovery, news from other replicas, and the passing of time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ifmatch_vault::Digest;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::pursuit::Pursuit;
use crate::audit::{Record, Subject};
use crate::base::{Id, lock};
use crate::ledger::{LedgerError, SessionStatus, Status};

/// The actions that a task of this process is carrying out. One that is `in_progress` and not
/// among them was orphaned, as by a commit that happened though it reported failure.
#[derive(Clone, Default)]
pub(super) struct Driven(Arc<Mutex<HashMap<Id, Weak<()>>>>);

/// Keeps its action among the [`Driven`] while any clone lives.
pub(super) type Driving = Arc<()>;

impl Driven {
    pub fn enter(&self, id: &Id) -> Driving {
        let mut driven = lock(&self.0);
        let driving = driven.get(id).and_then(Weak::upgrade).unwrap_or_default();
        driven.insert(id.clone(), Arc::downgrade(&driving));
        driving
    }

    fn has(&self, id: &Id) -> bool {
        lock(&self.0).get(id).is_some_and(|driving| driving.strong_count() > 0)
    }
}

impl Gate {
    /// Expires cards, sessions and selections, drops finished actions past their retention, records
    /// counted refusals, renews a replica's lease and adopts what nobody is carrying out.
    /// Expiry takes effect without this; it is only recorded here.
    pub async fn sweep(self: &Arc<Self>) -> Result<(), LedgerError> {
        self.record_counts();
        self.selections.sweep(self.clock());
        lock(&self.driven.0).retain(|_, driving| driving.strong_count() > 0);
        let open_cards =
            self.ledger.sweep(Duration::from_secs(self.limits().retention_hours as u64 * 60 * 60)).await?;
        self.metrics.open_cards.set(open_cards as i64);
        self.publish_revocations().await?;
        let clock = self.clock().clone();
        if self.ledger.sessions().iter().any(|session| clock.passed(session.ends)) {
            self.ledger
                .end_sessions(json!({ "cause": "its time ran out" }), move |session| {
                    clock.passed(session.ends)
                })
                .await?;
        }
        if self.stopping.is_cancelled() { Ok(()) } else { self.recover().await }
    }

    /// Learns what other replicas have done. If that fails, the next change says why.
    pub async fn catch_up(&self) {
        let _ = self.ledger.catch_up().await;
    }

    /// Among replicas, before a call: its session may have been opened or authorised elsewhere a moment ago.
    pub async fn catch_up_with(&self, token: &str) {
        if self
            .ledger
            .session_by_token(&Digest::of(token))
            .is_none_or(|session| session.status == SessionStatus::Pending)
        {
            self.catch_up().await;
        }
    }

    /// A set never resumes: what was not sent is skipped, and what was is inspected.
    pub(super) async fn recover(self: &Arc<Self>) -> Result<(), LedgerError> {
        let driven = self.driven.clone();
        for action in self.ledger.adopt(move |id| driven.has(id)).await? {
            let driving = self.driven.enter(&action.id);
            let message = "The server was interrupted, and what was not yet sent was skipped.".to_owned();
            self.ledger.stop(action.id.clone(), Some(message), Vec::new(), json!({})).await?;
            for (position, item) in self.ledger.items(&action.id).await? {
                let (was, driving) = (item.status, driving.clone());
                let Some(mut pursuit) = Pursuit::resume(self.clone(), &action, position, item) else {
                    continue;
                };
                self.tasks.spawn(async move {
                    let _driving = driving;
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
