//! Inspecting a target again and again, until its outcome is known or it is too late to find out.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{FIRST_BACKOFF, LONGEST_BACKOFF, OutcomeTracker};
use crate::ledger::Status;

/// The most of a provider's `Retry-After` that is honoured between inspections.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(60);

impl OutcomeTracker {
    /// Polls while the change is in progress, and returns the status with which it stopped being so.
    pub async fn follow(mut self: Box<Self>) -> Status {
        self.poll_while(Status::InProgress).await;
        let status = self.item.status;
        self.go_on_inspecting_if_unknown();
        status
    }

    /// Leaves an unknown outcome to be inspected in the background.
    pub fn go_on_inspecting_if_unknown(mut self) {
        if self.item.status == Status::Unknown {
            let (context, agent) = (self.executor.context.clone(), self.agent.clone());
            context.spawn_reading(&agent, async move { self.poll_while(Status::Unknown).await });
        }
    }

    async fn poll_while(&mut self, status: Status) {
        let context = self.executor.context.clone();
        let mut backoff = FIRST_BACKOFF;
        while self.item.status == status {
            if status == Status::Unknown
                && (context.clock().passed(self.intent.inspect_until) || self.is_unobservable())
            {
                return;
            }
            let mut wait = match self.retry_after.take() {
                Some(asked) => asked.clamp(backoff, LONGEST_ASKED_WAIT),
                None => backoff,
            };
            if status == Status::InProgress {
                wait = wait.min(context.clock().until(self.intent.due));
            }
            let Some(Some(now)) = context.stopping.run_until_cancelled(self.inspect_after(wait)).await else {
                return;
            };
            if now == status {
                // Reads that showed nothing new are not recorded.
                self.trace.take();
            } else {
                self.save(now, &CancellationToken::new()).await;
            }
            backoff = (backoff * 3 / 2).min(LONGEST_BACKOFF);
        }
    }

    /// Returns `None` if the item was settled meanwhile, as by a person.
    async fn inspect_after(&mut self, wait: Duration) -> Option<Status> {
        tokio::time::sleep(wait).await;
        match self.executor.context.ledger.item(self.action.clone(), self.position).await {
            Ok(None) => None,
            Ok(Some(stored)) if stored.status.is_final() => None,
            Ok(Some(_)) | Err(_) => Some(self.inspect().await),
        }
    }
}
