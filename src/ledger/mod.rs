//! The authority on sessions, actions and target locks.
//!
//! Every state change is one transaction that also stores its audit record, and several
//! callers share one sync. Rows are sealed, and a lone server holds the live ones in memory, so that
//! editing or restoring the file under a running server forges and revives nothing.
//! Sending a change takes a [`Permit`], which only a committed intent yields.

mod cards;
mod database;
mod pause;
mod postgres;
mod replicas;
mod resume;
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

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::{Cipher, Key};
use tokio::sync::{mpsc, oneshot};

pub use cards::{Decision, History, NewCard, Proposed, Undecidable, Vote};
pub use pause::{Pause, Pauses};
pub use postgres::PostgresUrl;
pub use rows::{Action, Approval, Item, Moment, Session, SessionStatus, State, Status};
pub use runs::{Claim, Halt, Outgoing, Permit, Spend, Spent};
pub use sessions::Crowded;
pub use watch::Watch;

use crate::audit::AuditLog;
use crate::base::{Clock, Durability, Id};
use database::Database;
use store::{Job, Store};
use tx::Tx;
use watch::Published;

/// Transactions that share one sync.
const BATCH: usize = 256;
/// Much of a commit's cost is the same whatever it holds, so after a crowded batch the next is given
/// time to grow: this long for each job of the last, up to the crowd's upper bound.
const GATHER: Duration = Duration::from_micros(200);
const CROWD: RangeInclusive<usize> = 5..=25;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("the ledger cannot be used ({0}); check its disk or database")]
    Database(String),
    #[error("a row of the ledger was edited, restored or written under another vault, and is not trusted")]
    Tampered,
    #[error("the ledger has format {0}, which is newer than this program; upgrade ifmatch")]
    Newer(i64),
    #[error(
        "this ledger belongs to another vault; give each replica a copy of the same vault, or use an empty ledger"
    )]
    OtherVault,
    #[error(
        "another replica has started with a copy of this one's home; copy only the vault, and give each replica its own home"
    )]
    Twin,
    #[error("the ledger has stopped")]
    Stopped,
}

type Result<T, E = LedgerError> = std::result::Result<T, E>;

pub enum Location {
    /// SQLite, for one server.
    File(PathBuf),
    /// `replica` names this home, and with it an audit chain.
    Shared { url: Box<PostgresUrl>, tls: Box<rustls::ClientConfig>, replica: Id },
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

#[derive(Clone)]
pub struct Ledger {
    shared: bool,
    jobs: mpsc::UnboundedSender<Job>,
    published: Arc<Published>,
}

impl Ledger {
    /// Opens or creates the ledger, and copies on to the log whatever a crash kept from it.
    /// The caller holds the home's lock.
    pub async fn open(
        location: Location,
        root: &Key,
        log: Arc<AuditLog>,
        clock: Clock,
        durability: Durability,
    ) -> Result<Self> {
        let (published, shared) =
            (Arc::new(Published::default()), matches!(location, Location::Shared { .. }));
        let (cipher, for_store) = (Cipher::new(&root.derive("ledger rows")), published.clone());
        let store = off_thread(durability, move || {
            let (database, replica): (Box<dyn Database>, _) = match location {
                Location::File(path) => (Box::new(sqlite::Sqlite::open(&path, durability)?), None),
                Location::Shared { url, tls, replica } => {
                    (Box::new(postgres::Postgres::open(*url, *tls)?), Some(replica))
                }
            };
            Store::open(database, replica, cipher, log, clock, for_store)
        });
        let (jobs, queue) = mpsc::unbounded_channel();
        commit_in_batches(store.await??, queue, durability)?;
        Ok(Self { shared, jobs, published })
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

/// Until the last [`Ledger`] is dropped. If a commit panics, every later change is refused, which is
/// the safe way to be broken.
fn commit_in_batches(
    mut store: Store,
    mut queue: mpsc::UnboundedReceiver<Job>,
    durability: Durability,
) -> Result<()> {
    let mut batch = Vec::new();
    if durability == Durability::Simulated {
        tokio::spawn(async move {
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                store.commit(std::mem::take(&mut batch));
            }
        });
        return Ok(());
    }
    let writer = std::thread::Builder::new().name("ledger".into()).spawn(move || {
        while queue.blocking_recv_many(&mut batch, BATCH) > 0 {
            let jobs = batch.len();
            store.commit(std::mem::take(&mut batch));
            if jobs >= *CROWD.start() {
                std::thread::sleep(GATHER * jobs.min(*CROWD.end()) as u32);
            }
        }
    });
    writer.map(drop).map_err(|error| LedgerError::Database(error.to_string()))
}

async fn off_thread<T: Send + 'static>(
    durability: Durability,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    match durability {
        Durability::Simulated => Ok(work()),
        Durability::Synced => tokio::task::spawn_blocking(work).await.map_err(|_| LedgerError::Stopped),
    }
}
