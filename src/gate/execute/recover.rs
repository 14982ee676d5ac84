//! Taking up the actions that no task is carrying out, as after a restart.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Executor;
use super::outcome::OutcomeTracker;
use crate::base::{Id, lock, memory};
use crate::ledger::{Action, LedgerError, ResumedItem, Status};

/// The actions that a task of this process is carrying out, each with the id of its session. An action that
/// is `in_progress` and not among them was orphaned, as by a commit that happened though it reported failure.
#[derive(Clone, Default)]
pub struct RunningActions(Arc<Mutex<HashMap<Id, Weak<Id>>>>);

/// Keeps its action among the [`RunningActions`] while any clone lives.
#[derive(Clone)]
pub struct RunningGuard {
    _session: Arc<Id>,
}

impl RunningActions {
    pub fn enter(&self, action: &Action) -> RunningGuard {
        let mut running = lock(&self.0);
        let session = match running.get(&action.id).and_then(Weak::upgrade) {
            Some(session) => session,
            None => Arc::new(action.session.clone()),
        };
        running.insert(action.id.clone(), Arc::downgrade(&session));
        RunningGuard { _session: session }
    }

    pub fn has_for(&self, id: &Id, session: &Id) -> bool {
        lock(&self.0).get(id).and_then(Weak::upgrade).is_some_and(|own| *own == *session)
    }

    fn has(&self, id: &Id) -> bool {
        lock(&self.0).get(id).is_some_and(|session| session.strong_count() > 0)
    }
}

impl Executor {
    pub fn forget_finished(&self) {
        lock(&self.running.0).retain(|_, session| session.strong_count() > 0);
    }

    /// A set never resumes: what was not sent is skipped, and what was sent is inspected.
    pub async fn recover(self: &Arc<Self>) -> Result<(), LedgerError> {
        let ledger = &self.context.ledger;
        let running = self.running.clone();
        for action in ledger.adopt(move |id| running.has(id)).await? {
            let guard = self.running.enter(&action);
            let message = "The server was interrupted, and what was not yet sent was skipped.".to_owned();
            ledger.stop(action.id.clone(), Some(message), Vec::new(), json!({})).await?;
            for item in ledger.resume_items(&action.id).await? {
                self.resume(&action, item, guard.clone());
            }
        }
        Ok(())
    }

    fn resume(self: &Arc<Self>, action: &Action, resumed: ResumedItem, guard: RunningGuard) {
        let ResumedItem { position, item, resendable } = resumed;
        let mut status = item.status;
        let Some(mut tracker) = OutcomeTracker::resume(self.clone(), action, position, item) else { return };
        let resuming = async move {
            let _guard = guard;
            if status == Status::InProgress {
                status = tracker.conclude(resendable, &CancellationToken::new()).await;
            }
            if status == Status::InProgress {
                Box::new(tracker).follow().await;
            } else {
                tracker.go_on_inspecting_if_unknown();
            }
        };
        self.context.spawn_reading(&action.agent, memory::without_time_limit(resuming));
    }
}
