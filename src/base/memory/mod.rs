//! The memory that providers' answers may take, which is the limit `memory_mib`.
//!
//! Each call runs under [`Memory::run`], and calls [`draw`] before it receives or parses anything. The budget has
//! three parts, so that calls which hold some of it and want more cannot wait for one another for ever:
//!
//! | Part | Size | Held by |
//! |---|---|---|
//! | Shared | A sixth | Any call. One that finds it full waits for it or for the exclusive part |
//! | Exclusive | Two thirds | One call at a time. It is the most that a call may hold, so that call never waits |
//! | Replies | A sixth | Results on their way to agents, so that a slow reader holds neither of the others |
//!
//! An agent may hold three quarters of the first and the last. Agents take turns at the exclusive part. Small calls
//! have a twelfth on top between them, and use the three parts only once that is full.

mod account;
mod worker;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Durability, Limits, lock};
pub use account::KeptRoom;
use account::{Account, Drawn};

/// A call that holds no more than this is small, and stays on the thread that began it.
const SMALL_CALL: usize = 512 << 10;
/// The text of a body up to this size is not counted. What is parsed of it is.
pub const SMALL_BODY: usize = 32 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_REPLY_WAIT: Duration = Duration::from_secs(5);
/// The unit of [`time_waited`]. It is well under the shortest `timeout` that a service would have.
const WAIT_STEP: Duration = Duration::from_millis(250);

tokio::task_local! {
    static ACCOUNT: Arc<Account>;
    /// Set within [`without_time_limit`].
    static NO_TIME_LIMIT: ();
}

pub struct Memory {
    mib: usize,
    parts: Parts,
    shares: Mutex<HashMap<String, Arc<Share>>>,
    /// What small calls hold outside the three parts.
    small_bytes: AtomicUsize,
    /// Where a call holds the exclusive part, the targets of its set take turns at it.
    turn_of_target: Arc<Semaphore>,
    /// How many threads run large calls. A simulation has none, so that it repeats exactly.
    workers: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("other calls' answers kept taking the memory that the limit `memory_mib` of {0} allows")]
    Busy(usize),
    #[error("the answers would take more memory than one call may have under the limit `memory_mib` of {0}")]
    TooLarge(usize),
}

/// Memory that was drawn. It goes back to the budget when the last clone is dropped.
#[derive(Clone, Default)]
#[must_use]
pub struct Held {
    /// Kept apart so that a single draw needs no list.
    first: Option<Arc<Drawn>>,
    rest: Vec<Arc<Drawn>>,
}

/// `shared` and `replies` count KiB.
struct Parts {
    shared: Arc<Semaphore>,
    exclusive: Arc<Semaphore>,
    replies: Arc<Semaphore>,
}

/// What one agent may hold. Its calls queue here first, so that few are ever ahead of another agent's.
struct Share {
    parts: Parts,
    /// A second queue for the exclusive part, so that a change does not wait behind all of the agent's reads.
    exclusive_for_changes: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

impl Memory {
    pub fn new(limits: &Limits, durability: Durability) -> Arc<Self> {
        Arc::new(Self {
            mib: limits.memory_mib,
            parts: Parts::new(limits.memory_mib * 1024 / 6),
            shares: Mutex::default(),
            small_bytes: AtomicUsize::new(0),
            turn_of_target: Semaphore::new(1).into(),
            workers: (durability == Durability::Synced).then_some(limits.threads),
        })
    }

    /// Runs one call of `agent`'s. While it holds much memory it runs on a worker thread, since parsing and
    /// evaluating that much would keep other callers waiting.
    pub fn run<F>(self: &Arc<Self>, agent: &str, call: F) -> impl Future<Output = F::Output> + Send + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let account = Account::new(self.clone(), self.share_of(agent), None);
        worker::drive(account.clone(), Box::pin(ACCOUNT.scope(account, call)))
    }

    fn share_kib(&self) -> usize {
        self.mib * 1024 / 8
    }

    fn share_of(&self, agent: &str) -> Arc<Share> {
        let mut shares = lock(&self.shares);
        if let Some(share) = shares.get(agent) {
            return share.clone();
        }
        let share = Arc::new(Share {
            parts: Parts::new(self.share_kib()),
            exclusive_for_changes: Semaphore::new(1).into(),
            workers: Semaphore::new(self.workers.unwrap_or(0)).into(),
        });
        shares.insert(agent.to_owned(), share.clone());
        share
    }
}

/// Runs work that must not fail because other calls hold the memory: a confirmed change, which has spent its approval,
/// or a `prepare`, whose effect must be found out.
pub fn without_time_limit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    NO_TIME_LIMIT.scope((), work)
}

/// Runs the work on one target of a set. What the other targets hold can make it wait, but never makes it too large.
/// Its output must hold no memory, and the call itself must draw none meanwhile.
pub fn for_target<F: Future>(work: F) -> impl Future<Output = F::Output> {
    let work = Box::pin(work);
    async move {
        match ACCOUNT.try_with(Account::for_target) {
            Ok(account) => ACCOUNT.scope(account, work).await,
            Err(_) => work.await,
        }
    }
}

/// Waits until the present call may take `bytes` more. Outside [`Memory::run`], as in a command, there is no limit.
pub async fn draw(bytes: usize) -> Result<Held, Shortage> {
    let Some(account) = account_for(bytes) else { return Ok(Held::default()) };
    if let Some(held) = account.draw_if_small(bytes)? {
        return Ok(held);
    }
    // Boxing keeps the future of a small read small.
    Box::pin(async move {
        let held = if NO_TIME_LIMIT.try_with(|()| ()).is_ok() {
            let mut waiting = std::pin::pin!(account.wait_for(bytes, &account.share.exclusive_for_changes));
            loop {
                match timeout(WAIT_STEP, &mut waiting).await {
                    Ok(drawn) => break drawn?,
                    Err(_) => account.steps_waited.fetch_add(1, Ordering::Relaxed),
                };
            }
        } else {
            let drawn = timeout(LONGEST_WAIT, account.wait_for(bytes, &account.share.parts.exclusive)).await;
            drawn.map_err(|_| Shortage::Busy(account.memory.mib))??
        };
        worker::move_if_large(account.call()).await;
        Ok(held)
    })
    .await
}

/// As [`draw`], for a reply that is held until the agent has taken it.
pub async fn draw_for_reply(bytes: usize) -> Result<Held, Shortage> {
    let Some(account) = account_for(bytes).filter(|_| bytes > SMALL_BODY) else { return Ok(Held::default()) };
    Box::pin(async move {
        // Otherwise an agent could keep the exclusive part idle by leaving its replies unread.
        let longest = if account.holds_exclusive_part() { Duration::ZERO } else { LONGEST_REPLY_WAIT };
        let drawn = timeout(longest, account.wait_for_reply(bytes)).await;
        let held = drawn.map_err(|_| Shortage::Busy(account.memory.mib))?;
        worker::move_if_large(account.call()).await;
        Ok(held)
    })
    .await
}

/// Makes sure that all the present call has read can be read again while it is still held. Until the result is
/// dropped, no other draw may use that room.
pub fn keep_room_to_read_again() -> Result<Option<KeptRoom>, Shortage> {
    ACCOUNT.try_with(Account::keep_room).ok().transpose()
}

/// Notes that the present call begins its reads again, so that the earlier ones no longer count as needing room.
pub fn forget_earlier_reads() {
    let _ = ACCOUNT.try_with(|account| account.reset_peak());
}

/// About how long the present call has waited for memory [`without_time_limit`].
pub fn time_waited() -> Duration {
    WAIT_STEP * ACCOUNT.try_with(|account| account.steps_waited.load(Ordering::Relaxed)).unwrap_or(0)
}

/// True if the present call holds the exclusive part. It must then not queue behind calls that wait for memory.
pub fn holds_exclusive_part() -> bool {
    ACCOUNT.try_with(|account| account.holds_exclusive_part()).unwrap_or(false)
}

/// The limit `memory_mib`. A command has the default.
pub fn limit_mib() -> usize {
    ACCOUNT.try_with(|account| account.memory.mib).unwrap_or_else(|_| Limits::default().memory_mib)
}

fn account_for(bytes: usize) -> Option<Arc<Account>> {
    if bytes == 0 { None } else { ACCOUNT.try_with(Arc::clone).ok() }
}

impl Held {
    pub fn add(&mut self, more: Self) {
        match self.first {
            None => *self = more,
            Some(_) => self.rest.extend(more.first.into_iter().chain(more.rest)),
        }
    }

    pub fn bytes(&self) -> usize {
        self.first.iter().chain(&self.rest).map(|drawn| drawn.bytes).sum()
    }

    /// Returns `bytes`, which keep this memory for as long as they live.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        struct Owner {
            bytes: Bytes,
            _held: Held,
        }
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        if self.first.is_none() { bytes } else { Bytes::from_owner(Owner { bytes, _held: self }) }
    }
}

impl Parts {
    fn new(kib: usize) -> Self {
        let part = |size| Arc::new(Semaphore::new(size));
        Self { shared: part(kib), exclusive: part(1), replies: part(kib) }
    }
}

#[cfg(test)]
mod tests;
