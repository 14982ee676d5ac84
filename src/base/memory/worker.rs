//! Running a call on a worker thread for as long as it holds much memory.
//!
//! Only the call's own code moves, one poll at a time. Its connections and timers stay with the runtime that began
//! it, and it takes no thread while it waits. Tokio's cooperative budget is off there, so a poll runs until the call
//! next waits.

use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use super::{Account, SMALL_CALL};

pub(super) async fn drive<T: Send + 'static>(account: Arc<Account>, mut call: BoxFuture<'static, T>) -> T {
    loop {
        let in_place = poll_fn(|context| match call.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if workers_for(&account).is_some() => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        });
        if let Some(output) = in_place.await {
            return output;
        }

        let woken = Arc::new(Woken(Notify::new()));
        account.is_on_worker.store(true, Ordering::Relaxed);
        while let Some(workers) = workers_for(&account) {
            let (runtime, waker) = (Handle::current(), Waker::from(woken.clone()));
            // An agent has only as many polls queued as there are workers, so another agent's waits for few.
            let admitted = account.share.workers.clone().acquire_owned().await;
            let step = workers.spawn_blocking(move || {
                let _admitted = admitted;
                let _runtime = runtime.enter();
                (call.as_mut().poll(&mut Context::from_waker(&waker)), call)
            });
            // The workers never shut down, so the only error is the call's own panic.
            match step.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
                (Poll::Ready(output), _) => return output,
                (Poll::Pending, unfinished) => call = unfinished,
            }
            woken.0.notified().await;
        }
        account.is_on_worker.store(false, Ordering::Relaxed);
    }
}

/// Gives [`drive`] the chance to move a call that has just become large.
pub(super) async fn move_if_large(account: &Account) {
    while !account.is_on_worker.load(Ordering::Relaxed) && workers_for(account).is_some() {
        tokio::task::yield_now().await;
    }
}

/// The worker threads, if this call belongs on them. They are few and lasting, because the allocator keeps freed
/// memory for each thread that has used it.
fn workers_for(account: &Account) -> Option<&'static Runtime> {
    static WORKERS: OnceLock<Option<Runtime>> = OnceLock::new();
    let count = account.memory.workers.filter(|_| account.total.load(Ordering::Relaxed) > SMALL_CALL)?;
    let start = || {
        let mut workers = Builder::new_current_thread();
        workers.thread_name("large-calls").max_blocking_threads(count);
        workers.thread_keep_alive(Duration::from_secs(u32::MAX.into())).build().ok()
    };
    WORKERS.get_or_init(start).as_ref()
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
