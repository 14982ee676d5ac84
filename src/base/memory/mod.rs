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
//! An agent may hold three quarters of the first and the last. Agents take turns at the exclusive part.

mod worker;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{Durability, Limits, lock};

/// A call that holds no more than this never waits, and stays on the thread that began it.
const SMALL_CALL: usize = 512 << 10;
/// A body up to this size is not counted, so that a small read does no accounting at all.
pub const SMALL_BODY: usize = 32 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// A call may hold the exclusive part while it waits for room for its reply, so it gives up before others do.
const LONGEST_REPLY_WAIT: Duration = Duration::from_secs(5);

tokio::task_local! {
    static ACCOUNT: Arc<Account>;
}

pub struct Memory {
    mib: usize,
    parts: Parts,
    shares: Mutex<HashMap<String, Arc<Parts>>>,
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
pub struct Held(Vec<Arc<Drawn>>);

/// What one call holds.
struct Account {
    memory: Arc<Memory>,
    agent: String,
    bytes: AtomicUsize,
    /// Live for as long as anything that was drawn on the exclusive part is.
    exclusive: Mutex<Weak<Permits>>,
    /// A call's reads wait one at a time, so that none queues for the exclusive part behind its own call.
    waiting: tokio::sync::Mutex<()>,
    is_on_worker: AtomicBool,
}

struct Drawn {
    account: Arc<Account>,
    bytes: usize,
    _permits: Option<Arc<Permits>>,
}

/// From the agent's share of a part, and from the part itself.
type Permits = [OwnedSemaphorePermit; 2];

/// `shared` and `replies` count KiB.
struct Parts {
    shared: Arc<Semaphore>,
    exclusive: Arc<Semaphore>,
    replies: Arc<Semaphore>,
}

impl Memory {
    pub fn new(limits: &Limits, durability: Durability) -> Arc<Self> {
        Arc::new(Self {
            mib: limits.memory_mib,
            parts: Parts::new(limits.memory_mib * 1024 / 6),
            shares: Mutex::default(),
            workers: (durability == Durability::Synced).then_some(limits.threads),
        })
    }

    /// Runs one call of `agent`'s. While it holds much memory it runs on a worker thread, since parsing and
    /// evaluating that much would keep other callers waiting.
    pub fn run<F>(self: &Arc<Self>, agent: &str, call: F) -> impl Future<Output = F::Output> + Send + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let account = Arc::new(Account {
            memory: self.clone(),
            agent: agent.to_owned(),
            bytes: AtomicUsize::new(0),
            exclusive: Mutex::default(),
            waiting: tokio::sync::Mutex::new(()),
            is_on_worker: AtomicBool::new(false),
        });
        worker::drive(account.clone(), Box::pin(ACCOUNT.scope(account, call)))
    }

    fn share_kib(&self) -> usize {
        self.mib * 1024 / 8
    }

    fn share_of(&self, agent: &str) -> Arc<Parts> {
        lock(&self.shares)
            .entry(agent.to_owned())
            .or_insert_with(|| Parts::new(self.share_kib()).into())
            .clone()
    }
}

/// Waits until the present call may take `bytes` more. Outside [`Memory::run`], as in a command, there is no limit.
pub async fn draw(bytes: usize) -> Result<Held, Shortage> {
    let Some(account) = account_for(bytes) else { return Ok(Held::default()) };
    if account.bytes() + bytes <= SMALL_CALL {
        return Ok(account.add(bytes, None));
    }
    // Boxing keeps the future of a small read small.
    Box::pin(async move {
        let drawn = timeout(LONGEST_WAIT, account.wait_for(bytes)).await;
        let held = drawn.map_err(|_| Shortage::Busy(account.memory.mib))??;
        worker::move_if_large(&account).await;
        Ok(held)
    })
    .await
}

/// As [`draw`], for a reply that is held until the agent has taken it.
pub async fn draw_for_reply(bytes: usize) -> Result<Held, Shortage> {
    let Some(account) = account_for(bytes).filter(|_| bytes > SMALL_BODY) else { return Ok(Held::default()) };
    Box::pin(async move {
        let memory = &account.memory;
        let share = memory.share_of(&account.agent);
        let kib = bytes.div_ceil(1024).min(memory.share_kib());
        let permits = timeout(LONGEST_REPLY_WAIT, take(&share.replies, &memory.parts.replies, kib)).await;
        let held = account.add(bytes, Some(permits.map_err(|_| Shortage::Busy(memory.mib))?));
        worker::move_if_large(&account).await;
        Ok(held)
    })
    .await
}

/// True if the present call holds the exclusive part. It must then not queue behind calls that wait for memory.
pub fn holds_exclusive_part() -> bool {
    ACCOUNT.try_with(|account| lock(&account.exclusive).strong_count() > 0).unwrap_or(false)
}

fn account_for(bytes: usize) -> Option<Arc<Account>> {
    if bytes == 0 { None } else { ACCOUNT.try_with(Arc::clone).ok() }
}

impl Held {
    pub fn add(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|drawn| drawn.bytes).sum()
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
        if self.0.is_empty() { bytes } else { Bytes::from_owner(Owner { bytes, _held: self }) }
    }
}

impl Account {
    fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    fn add(self: &Arc<Self>, bytes: usize, permits: Option<Arc<Permits>>) -> Held {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Held(vec![Arc::new(Drawn { account: self.clone(), bytes, _permits: permits })])
    }

    async fn wait_for(self: &Arc<Self>, bytes: usize) -> Result<Held, Shortage> {
        let _waiting = self.waiting.lock().await;
        let memory = &self.memory;
        if self.bytes() + bytes > (memory.mib << 20) / 3 * 2 {
            return Err(Shortage::TooLarge(memory.mib));
        }
        let share = memory.share_of(&self.agent);
        let kib = bytes.div_ceil(1024);
        let exclusive = async {
            let earlier = lock(&self.exclusive).upgrade();
            let permits = match earlier {
                Some(permits) => permits,
                None => take(&share.exclusive, &memory.parts.exclusive, 1).await,
            };
            *lock(&self.exclusive) = Arc::downgrade(&permits);
            permits
        };
        let may_share = kib <= memory.share_kib() && lock(&self.exclusive).strong_count() == 0;
        let permits = tokio::select! {
            biased;
            permits = take(&share.shared, &memory.parts.shared, kib), if may_share => permits,
            permits = exclusive => permits,
        };
        Ok(self.add(bytes, Some(permits)))
    }
}

impl Drop for Drawn {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Parts {
    fn new(kib: usize) -> Self {
        let part = |size| Arc::new(Semaphore::new(size));
        Self { shared: part(kib), exclusive: part(1), replies: part(kib) }
    }
}

/// Queues first among the agent's own calls, so that however many it makes, few are ahead of another agent's.
async fn take(share: &Arc<Semaphore>, part: &Arc<Semaphore>, count: usize) -> Arc<Permits> {
    const OPEN: &str = "these semaphores are never closed";
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    let of_share = share.clone().acquire_many_owned(count).await.expect(OPEN);
    Arc::new([of_share, part.clone().acquire_many_owned(count).await.expect(OPEN)])
}

#[cfg(test)]
mod tests;
