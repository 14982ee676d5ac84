//! The authority on sessions, actions and target locks.
//!
//! Every state change is one transaction that also stores its audit record, and several
//! callers share one sync. Rows are sealed, and a single server holds the live ones in memory, so that
//! editing or restoring the file under a running server forges and revives nothing.
//! Sending a change takes a [`Permit`], which only a committed intent yields.

mod actions;
mod announcements;
mod cards;
mod database;
mod endings;
mod feed;
mod grants;
mod intents;
mod job;
mod leases;
mod listing;
mod outbox;
mod outcomes;
mod passkeys;
mod pause;
mod permit;
mod postgres;
mod recent_cards;
mod repeats;
mod replicas;
mod restrictions;
mod resume;
mod rows;
mod sessions;
mod settle;
mod sign_ins;
mod spend;
mod sqlite;
mod standing;
mod store;
mod tx;
mod undos;
mod upkeep;
mod watch;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use ifmatch_vault::{Cipher, Key};

pub use announcements::{Announcement, Announcements, Announcer};
pub use cards::{CardContent, Decided, Decision, History, NewCard, Proposed, Vote, VoteError};
pub use endings::SessionEnding;
pub use grants::{Grant, GrantScope, GrantTerms};
pub use intents::{ResumedItem, SendTerms};
pub use listing::{ActionCursor, ActionFilter, ListedAction};
pub use outbox::Outbox;
pub use passkeys::{NewPasskey, OwnedPasskey, PasskeyError, Passkeys, SignedChallenge};
pub use pause::{Pause, Pauses};
pub use permit::{
    ApprovedTarget, Permit, PermittedRequest, PreparePermit, ResendPermit, Resendable, SentTarget,
};
pub use postgres::PostgresUrl;
pub use repeats::RepeatOf;
pub use replicas::REPLICA_LEASE;
pub use rows::{
    Action, Approval, Item, Lease, NO_SESSION, Session, SessionStatus, State, Status, TimelineEntry, Undoes,
};
pub use sessions::LimitReached;
pub use settle::{SettleError, Settlement, Targets};
pub use sign_ins::{SignIn, SignInEnded};
pub use spend::{Claim, ClaimedTarget, Halt, Spend};
pub use watch::Watch;

use crate::audit::AuditLog;
use crate::base::{Clock, Durability, Id};
use job::{Queue, job};
use store::Store;
use tx::Tx;
use watch::Published;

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
        "another run of this replica holds its lease. After a restore of the database that ends by itself; otherwise \
         a replica has started with a copy of this one's home, so copy only the vault, and give each its own"
    )]
    DuplicateReplica,
    #[error("the audit log cannot be written, or its file was moved; the server's log says which")]
    NotLogged,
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
    writer: Queue,
    /// Only a shared ledger has one.
    reader: Option<Queue>,
    log: Arc<AuditLog>,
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
        let published = Arc::new(Published::default());
        let run_id = Id::generate("run");
        let store = |replica| {
            let cipher = Cipher::new(&root.derive("ledger rows"));
            Store::new(replica, run_id.clone(), cipher, log.clone(), clock.clone(), published.clone())
        };
        let (writer, writes) = job::queue();
        let reader = match location {
            Location::File(path) => {
                let store = store(None);
                let opening = durability.blocking(move || sqlite::Writer::open(store, &path, durability));
                let mut file = opening.await.ok_or(LedgerError::Stopped)??;
                writes.serve(durability, Box::new(move |batch| file.commit(batch)))?;
                None
            }
            Location::Shared { url, tls, replica } => {
                let listener = Arc::new(feed::listener(run_id.clone(), published.clone(), &writer));
                let (for_writes, for_reads) = postgres::Client::pair(*url, *tls, listener);
                let mut snapshots = postgres::Reader::new(store(Some(replica.clone())), for_reads);
                let store = store(Some(replica));
                let opening = durability.blocking(move || postgres::Writer::open(store, for_writes));
                let mut database = opening.await.ok_or(LedgerError::Stopped)??;
                writes.serve(durability, postgres::paced(durability, move |batch| database.commit(batch)))?;
                let (reader, reads) = job::queue();
                reads.serve(durability, postgres::paced(durability, move |batch| snapshots.answer(batch)))?;
                Some(reader)
            }
        };
        Ok(Self { writer, reader, log, published })
    }

    /// True if other replicas may write to this ledger too.
    pub fn is_shared(&self) -> bool {
        self.reader.is_some()
    }

    /// Runs `work` atomically, and returns once it is durable. Once the work is queued,
    /// dropping the future does not cancel it.
    ///
    /// In a shared ledger `work` may run several times, of which only the last counts. So it must change nothing
    /// except through its [`Tx`], and must not panic if the answers to its queries contradict each other.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let (job, outcome) = job(work);
        self.writer.send(job).await.map_err(|_| LedgerError::Stopped)?;
        outcome.await.map_err(|_| LedgerError::Stopped)?
    }

    /// As [`transact`](Self::transact), for work that seldom writes. Replicas run it without waiting for each other.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        if let Some(reader) = &self.reader {
            let (reading, revocations) = (work.clone(), self.published.count_revoked());
            let (job, outcome) = job(move |tx| Ok((tx.feed_end()?, reading(tx)?)));
            reader.send(job).await.map_err(|_| LedgerError::Stopped)?;
            // There is no reply if the work has to write after all.
            if let Ok(outcome) = outcome.await {
                let (feed_end, value) = outcome?;
                // The caller may go on to look at sessions and revocations, which must be as new as what it read.
                if feed_end > self.published.feed_position() {
                    self.catch_up().await?;
                }
                // The work itself may have counted an approval that was revoked.
                if self.published.count_revoked() == revocations {
                    return Ok(value);
                }
            }
        }
        self.transact(work).await
    }

    /// As [`transact`](Self::transact), for work that yields a permit. It fails, and drops the permit, unless
    /// the work's records are also in the audit log's file, where a reader will find them.
    async fn transact_logged<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let (outcome, last_record) =
            self.transact(move |tx| Ok((work(tx)?, tx.store.outbox_position))).await?;
        if !self.log.holds_from_ledger(last_record) {
            return Err(LedgerError::NotLogged);
        }
        Ok(outcome)
    }
}
