//! The authority on sessions, actions and target locks.
//!
//! Every state change is one transaction that also stores its audit record, and several
//! callers share one sync. Rows are sealed, and open ones are anchored in memory, so that
//! editing or restoring the file under a running server forges and revives nothing.
//! Sending a change takes a [`Permit`], which only a committed intent yields.

mod cards;
mod database;
mod pause;
mod rows;
mod runs;
mod sessions;
mod sqlite;
mod store;
mod tx;
mod upkeep;
mod watch;

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use ifmatch_vault::{Cipher, Key};
use tokio::sync::{mpsc, oneshot};

pub use cards::{Decision, History, NewCard, Proposed, Undecidable, Vote};
pub use pause::{Pause, Pauses};
pub use rows::{Action, Approval, Item, Moment, Session, SessionStatus, State, Status};
pub use runs::{Claim, Halt, Permit, Spend, Spent};
pub use sessions::Crowded;
pub use watch::Watch;

use crate::audit::AuditLog;
use crate::base::{Clock, Durability};
use store::{Job, Store};
use tx::Tx;
use watch::Published;

/// Transactions that share one sync.
const BATCH: usize = 256;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("the ledger cannot be used ({0}); check its disk or database")]
    Database(String),
    #[error("a row of the ledger was edited, restored or written under another vault, and is not trusted")]
    Tampered,
    #[error("the ledger has format {0}, which is newer than this program; upgrade ifmatch")]
    Newer(i64),
    #[error("the ledger has stopped")]
    Stopped,
}

type Result<T, E = LedgerError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Ledger {
    jobs: mpsc::UnboundedSender<Job>,
    published: Arc<Published>,
}

impl Ledger {
    /// Opens or creates the ledger, and copies on to the log whatever a crash kept from it.
    /// The caller holds the home's lock.
    pub fn open(
        path: &Path,
        root: &Key,
        log: Arc<AuditLog>,
        clock: Clock,
        durability: Durability,
    ) -> Result<Self> {
        let database = Box::new(sqlite::Sqlite::open(path, durability)?);
        let published = Arc::new(Published::default());
        let store =
            Store::open(database, Cipher::new(&root.derive("ledger rows")), log, clock, published.clone())?;
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(commit_in_batches(store, queue, durability));
        Ok(Self { jobs, published })
    }

    /// Runs `work` atomically, and returns once it is durable. Dropping the future does not
    /// cancel the work.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(Job::new(work, reply)).map_err(|_| LedgerError::Stopped)?;
        outcome.await.map_err(|_| LedgerError::Stopped)?
    }
}

async fn commit_in_batches(
    mut store: Store,
    mut queue: mpsc::UnboundedReceiver<Job>,
    durability: Durability,
) {
    loop {
        let mut batch = Vec::new();
        if queue.recv_many(&mut batch, BATCH).await == 0 {
            return;
        }
        let commit = move || {
            store.commit(batch);
            store
        };
        store = match durability {
            Durability::Simulated => commit(),
            Durability::Synced => match tokio::task::spawn_blocking(commit).await {
                Ok(store) => store,
                // Every later change is refused, which is the safe way to be broken.
                Err(_) => return,
            },
        };
    }
}
