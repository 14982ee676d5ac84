//! Bounds on the requests under way, so that a slow provider holds up only its own callers, and a
//! flooding agent only itself.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::transport::Failure;
use crate::base::Limits;

pub struct Slots {
    free: Semaphore,
    limit: usize,
}

impl Slots {
    pub(super) fn of_service(limits: &Limits) -> Self {
        Self { free: Semaphore::new(limits.service_calls), limit: limits.service_calls }
    }

    /// What one agent's reads may fill of a service's slots. A quarter stays for everyone else.
    pub fn of_agent(limits: &Limits) -> Self {
        let limit = limits.service_calls;
        Self { free: Semaphore::new(limit - limit / 4), limit }
    }

    pub async fn take(&self, within: Duration) -> Result<SemaphorePermit<'_>, Failure> {
        // Most calls need no timer.
        if let Ok(slot) = self.free.try_acquire() {
            return Ok(slot);
        }
        timeout(within, self.free.acquire()).await.ok().and_then(Result::ok).ok_or_else(|| {
            let cause = "too many requests stayed under way for the limit `service_calls`";
            Failure::NotSent(format!("{cause} of {}", self.limit))
        })
    }
}
