//! What one call, or one target of a set, holds of the budget, and which part each draw comes from.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Held, Memory, SMALL_CALL, Share, Shortage};
use crate::base::lock;

pub(super) struct Account {
    pub memory: Arc<Memory>,
    pub share: Arc<Share>,
    /// For a target, the account of its call.
    call: Option<Arc<Self>>,
    bytes: AtomicUsize,
    /// The most that `bytes` has been.
    peak: AtomicUsize,
    /// The size of its [`KeptRoom`].
    kept: AtomicUsize,
    /// For a call, what it and all its targets hold.
    pub total: AtomicUsize,
    /// Live for as long as anything that was drawn on the exclusive part is.
    exclusive: Mutex<Weak<Permits>>,
    /// A call's reads wait one at a time, so that none queues for the exclusive part behind its own call.
    waiting: tokio::sync::Mutex<()>,
    pub steps_waited: AtomicU32,
    pub is_on_worker: AtomicBool,
}

/// Counts towards the most that a call may hold, and takes nothing from other calls.
#[must_use]
pub struct KeptRoom(Arc<Account>);

pub(super) struct Drawn {
    account: Arc<Account>,
    pub bytes: usize,
    /// `None` if it is counted in `small_bytes`.
    permits: Option<Arc<Permits>>,
}

struct Permits {
    _own: Vec<OwnedSemaphorePermit>,
    /// For a target's turn at the exclusive part that its call holds.
    _of_call: Option<Arc<Self>>,
}

impl Account {
    pub fn new(memory: Arc<Memory>, share: Arc<Share>, call: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            memory,
            share,
            call,
            bytes: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            kept: AtomicUsize::new(0),
            total: AtomicUsize::new(0),
            exclusive: Mutex::default(),
            waiting: tokio::sync::Mutex::new(()),
            steps_waited: AtomicU32::new(0),
            is_on_worker: AtomicBool::new(false),
        })
    }

    pub fn for_target(self: &Arc<Self>) -> Arc<Self> {
        Self::new(self.memory.clone(), self.share.clone(), Some(self.clone()))
    }

    pub fn call(&self) -> &Self {
        self.call.as_deref().unwrap_or(self)
    }

    pub fn holds_exclusive_part(&self) -> bool {
        lock(&self.exclusive).strong_count() > 0
            || self.call.as_ref().is_some_and(|call| call.holds_exclusive_part())
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.bytes.load(Relaxed), Relaxed);
    }

    pub fn keep_room(self: &Arc<Self>) -> Result<KeptRoom, Shortage> {
        let peak = self.peak.load(Relaxed);
        self.size_with(peak)?;
        self.kept.store(peak, Relaxed);
        Ok(KeptRoom(self.clone()))
    }

    pub fn draw_if_small(self: &Arc<Self>, bytes: usize) -> Result<Option<Held>, Shortage> {
        let most = (self.memory.mib << 20) / 12;
        let if_room = |small: usize| Some(small + bytes).filter(|sum| *sum <= most);
        let is_drawn = self.size_with(bytes)? <= SMALL_CALL
            && self.memory.small_bytes.fetch_update(Relaxed, Relaxed, if_room).is_ok();
        Ok(is_drawn.then(|| self.add(bytes, None)))
    }

    /// The shared part is always tried first, so that the exclusive part is given back as soon as it can be. `queue`
    /// is the agent's queue for that.
    pub async fn wait_for(self: &Arc<Self>, bytes: usize, queue: &Arc<Semaphore>) -> Result<Held, Shortage> {
        let _waiting = self.waiting.lock().await;
        self.size_with(bytes)?;
        let kib = bytes.div_ceil(1024);
        let shared = [&self.share.parts.shared, &self.memory.parts.shared];
        let permits = tokio::select! {
            biased;
            permits = take(&shared, kib, None), if kib <= self.memory.share_kib() => permits,
            permits = self.take_exclusive(queue) => permits,
        };
        Ok(self.add(bytes, Some(permits)))
    }

    pub async fn wait_for_reply(self: &Arc<Self>, bytes: usize) -> Held {
        let kib = bytes.div_ceil(1024).min(self.memory.share_kib());
        let permits = take(&[&self.share.parts.replies, &self.memory.parts.replies], kib, None).await;
        self.add(bytes, Some(permits))
    }

    async fn take_exclusive(&self, queue: &Arc<Semaphore>) -> Arc<Permits> {
        if let Some(earlier) = lock(&self.exclusive).upgrade() {
            return earlier;
        }
        let of_call = self.call.as_ref().and_then(|call| lock(&call.exclusive).upgrade());
        let permits = match of_call {
            Some(_) => take(&[&self.memory.turn_of_target], 1, of_call).await,
            None => take(&[queue, &self.memory.parts.exclusive], 1, None).await,
        };
        *lock(&self.exclusive) = Arc::downgrade(&permits);
        permits
    }

    /// What this would hold with `bytes` more, if a call may hold that. A target's size includes its call's.
    fn size_with(&self, bytes: usize) -> Result<usize, Shortage> {
        let of_call = self.call.as_ref().map_or(0, |call| call.bytes.load(Relaxed));
        let size = of_call + self.bytes.load(Relaxed) + bytes;
        let fits = size + self.kept.load(Relaxed) <= (self.memory.mib << 20) / 3 * 2;
        if fits { Ok(size) } else { Err(Shortage::TooLarge(self.memory.mib)) }
    }

    fn add(self: &Arc<Self>, bytes: usize, permits: Option<Arc<Permits>>) -> Held {
        self.peak.fetch_max(self.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        self.call().total.fetch_add(bytes, Relaxed);
        Held { first: Some(Arc::new(Drawn { account: self.clone(), bytes, permits })), rest: Vec::new() }
    }
}

impl Drop for Drawn {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
        self.account.call().total.fetch_sub(self.bytes, Relaxed);
        if self.permits.is_none() {
            self.account.memory.small_bytes.fetch_sub(self.bytes, Relaxed);
        }
    }
}

impl Drop for KeptRoom {
    fn drop(&mut self) {
        self.0.kept.store(0, Relaxed);
    }
}

/// Takes `count` from each semaphore, in order.
async fn take(semaphores: &[&Arc<Semaphore>], count: usize, of_call: Option<Arc<Permits>>) -> Arc<Permits> {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    let mut own = Vec::with_capacity(semaphores.len());
    for &semaphore in semaphores {
        own.push(
            semaphore.clone().acquire_many_owned(count).await.expect("these semaphores are never closed"),
        );
    }
    Arc::new(Permits { _own: own, _of_call: of_call })
}
