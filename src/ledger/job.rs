//! Work for the ledger, and the threads that take it in batches.

use tokio::sync::{mpsc, oneshot};

use super::tx::Tx;
use super::{LedgerError, Result};
use crate::base::Durability;

/// Jobs that share one transaction, and so one sync.
const BATCH: usize = 256;
/// Jobs that may wait their turn. Further callers wait outside, and leave nothing behind if they give up.
const QUEUE: usize = 4 * BATCH;

pub(super) trait Job: Send {
    /// Runs the work, and keeps its outcome in place of any earlier one.
    fn run(&mut self, tx: &mut Tx<'_>) -> Result<()>;

    /// Sends the outcome to the caller, or the error if the commit failed.
    fn reply(self: Box<Self>, committed: Result<()>);
}

pub(super) type Queue = mpsc::Sender<Box<dyn Job>>;

pub(super) struct Batch {
    pub jobs: Vec<Box<dyn Job>>,
}

/// The receiving end of a [`Queue`].
pub(super) struct Batches(mpsc::Receiver<Box<dyn Job>>);

struct WorkJob<F, T> {
    work: Option<F>,
    outcome: Result<T>,
    reply: oneshot::Sender<Result<T>>,
}

pub(super) fn queue() -> (Queue, Batches) {
    let (queue, jobs) = mpsc::channel(QUEUE);
    (queue, Batches(jobs))
}

pub(super) fn job<T: Send + 'static>(
    work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Clone + Send + 'static,
) -> (Box<dyn Job>, oneshot::Receiver<Result<T>>) {
    let (reply, outcome) = oneshot::channel();
    (Box::new(WorkJob { work: Some(work), outcome: Err(LedgerError::Stopped), reply }), outcome)
}

impl<T: Send, F: FnOnce(&mut Tx<'_>) -> Result<T> + Clone + Send> Job for WorkJob<F, T> {
    fn run(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        // A single server runs each job once, and so need not copy what it holds.
        let work = if tx.is_single_server() { self.work.take() } else { self.work.clone() };
        self.outcome = work.ok_or(LedgerError::Stopped).and_then(|work| work(tx));
        self.outcome.as_ref().map(drop).map_err(LedgerError::clone)
    }

    fn reply(self: Box<Self>, committed: Result<()>) {
        // Sending fails only if the caller has stopped waiting.
        let _ = self.reply.send(committed.and(self.outcome));
    }
}

impl Batch {
    /// A failed job fails its whole batch, unless it only read a tampered row and wrote nothing.
    /// Failures are rare, and a savepoint for each job would slow all of them.
    pub fn run(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        for job in &mut self.jobs {
            tx.store.written = false;
            match job.run(tx) {
                Err(LedgerError::Tampered) if !tx.store.written => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub fn reply(self, committed: &Result<()>) {
        for job in self.jobs {
            job.reply(committed.clone());
        }
    }
}

impl Batches {
    /// Hands each batch to `serve`, until the queue is dropped. If `serve` panics, every later job is refused.
    pub fn serve(mut self, durability: Durability, mut serve: Box<dyn FnMut(Batch) + Send>) -> Result<()> {
        let mut jobs = Vec::new();
        if durability == Durability::Simulated {
            tokio::spawn(async move {
                while self.0.recv_many(&mut jobs, BATCH).await > 0 {
                    serve(Batch { jobs: std::mem::take(&mut jobs) });
                }
            });
            return Ok(());
        }
        let thread = std::thread::Builder::new().name("ledger".into()).spawn(move || {
            while self.0.blocking_recv_many(&mut jobs, BATCH) > 0 {
                serve(Batch { jobs: std::mem::take(&mut jobs) });
            }
        });
        thread.map(drop).map_err(|error| LedgerError::Database(error.to_string()))
    }
}
