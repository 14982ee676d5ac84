//! The bound on what one agent has under way, so that it leaves room for the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Gate;
use super::refusal::{Code, Refusal};
use super::reply::Reply;
use super::sessions::Caller;
use super::setup::Agent;
use crate::base::Limits;
use crate::ledger::Action;

/// So much of a body counts as one more request.
const BYTES_PER_CALL: usize = 4 << 10;
/// A plan of more targets keeps the ledger's one thread busy for long enough to be noticed.
const LARGE_SET: usize = 100;

/// What one agent has under way. It is carried over when the vault or a policy changes.
pub(super) struct Load {
    calls: AtomicUsize,
    large_sets: Semaphore,
}

/// One request's part of its agent's load, given back when this is dropped.
pub struct Visit {
    load: Arc<Load>,
    limits: Limits,
    calls: usize,
}

impl Default for Load {
    fn default() -> Self {
        Self { calls: AtomicUsize::new(0), large_sets: Semaphore::new(1) }
    }
}

impl Gate {
    /// It counts from its first [`Visit::carry`].
    pub fn visit(&self, caller: &Caller) -> Visit {
        self.visit_by(&caller.agent)
    }

    /// `None` unless this is an agent's token.
    pub fn visit_of_agent(&self, agent_token: &str) -> Option<Visit> {
        self.agent(agent_token).map(|agent| self.visit_by(&agent))
    }

    pub fn bodiless_visit(&self, caller: &Caller) -> Result<Visit, Reply> {
        let mut visit = self.visit(caller);
        visit.carry(0).map(|()| visit).map_err(|refusal| self.refuse(Some(caller), None, &refusal))
    }

    fn visit_by(&self, agent: &Agent) -> Visit {
        Visit { load: agent.load.clone(), limits: *self.limits(), calls: 0 }
    }
}

impl Visit {
    /// Makes room for a body of `bytes` in all.
    pub fn carry(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.limits.proposal_bytes {
            return Err(Refusal::too_large(&self.limits));
        }
        // A request that comes alone always fits.
        let most = self.limits.agent_calls;
        let more = (1 + bytes / BYTES_PER_CALL).min(most).saturating_sub(self.calls);
        let add = |calls: usize| Some(calls + more).filter(|calls| *calls <= most);
        self.load.calls.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| {
            let cause = format!("this agent has more under way than the limit `agent_calls` of {most}");
            Refusal::new(Code::RateLimited, cause).then("Wait for earlier calls to end, then call again.")
        })?;
        self.calls += more;
        Ok(())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.load.calls.fetch_sub(self.calls, Ordering::Relaxed);
    }
}

impl Caller {
    /// An agent reads its large plans one at a time, so that an approver waits behind one at most.
    pub(super) async fn turn_to_read(&self, action: &Action) -> Option<SemaphorePermit<'_>> {
        if action.targets <= LARGE_SET {
            return None;
        }
        self.agent.load.large_sets.acquire().await.ok()
    }
}
