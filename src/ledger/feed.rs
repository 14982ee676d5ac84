//! How replicas learn of each other's changes.
//!
//! Each keeps the sessions and revocations in memory, so a change to those goes into a numbered feed, which no
//! transaction may be behind. A change to an action only has to wake those who wait for it, which a notification does.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::database::{FromRow, Row};
use super::job::{Queue, job};
use super::store::Effect;
use super::tx::Tx;
use super::watch::Published;
use super::{Ledger, Result};
use crate::base::Id;

pub(super) const FEED_END: &str = "SELECT coalesce(max(position), 0) AS position FROM changes";
/// How many entries the feed keeps. A replica that falls further behind reads everything again.
const FEED_LENGTH: u64 = 10_000;
/// The word by which a notification says that the feed has grown. Its other words are ids of actions.
const FEED_GREW: &str = "feed";
/// A notification holds at most 8,000 bytes.
const IDS_PER_NOTIFICATION: usize = 100;

pub(super) struct FeedEntry {
    position: u64,
    pub id: Id,
    /// If `id` is that of an open session, its row. Otherwise it is empty.
    pub session: Vec<u8>,
}

impl FromRow for FeedEntry {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        Ok(Self { position: row.take("position")?, id: row.take("id")?, session: row.take("session")? })
    }
}

impl Ledger {
    /// Applies what other replicas have changed.
    pub async fn catch_up(&self) -> Result<()> {
        self.published.request_catch_up();
        self.transact(|_| Ok(())).await
    }
}

/// Acts on a notification, which is the id of the run that sent it and then its words. Anyone who can reach the
/// database can send one, so it only ever leads to reading again.
pub(super) fn listener(own_run: Id, published: Arc<Published>, writer: &Queue) -> impl Fn(&str) + use<> {
    let writer = writer.downgrade();
    move |notification| {
        let mut words = notification.split(' ');
        if words.next() == Some(own_run.as_str()) {
            return;
        }
        for word in words {
            if word.starts_with("act_") {
                published.announce(word.into());
            } else if word == FEED_GREW {
                published.request_catch_up();
                // If the queue is full, the writer is about to see the request anyway.
                if let Some(writer) = writer.upgrade() {
                    let _ = writer.try_send(job(|_| Ok(())).0);
                }
            }
        }
    }
}

impl Tx<'_> {
    /// Tells the other replicas that what they keep in memory under `id` has changed.
    pub(super) fn add_to_feed(&mut self, id: &Id) -> Result<()> {
        if self.is_single_server() {
            return Ok(());
        }
        self.store.effects.push(Effect::FeedGrew);
        let append = "INSERT INTO changes SELECT coalesce(max(position), 0) + 1, $1 FROM changes";
        self.execute(append, &[id.into()])
    }

    /// A transaction that this replica gave up on, or that its last run sent, may still be on its way to the database.
    /// It checks where the feed ends, so after one more entry it can no longer commit.
    pub(super) fn fence_off_earlier_transactions(&mut self) -> Result<()> {
        self.add_to_feed(&self.run_id())
    }

    /// Sends the other replicas word of this transaction's changes, which they get when it commits.
    pub(super) fn notify_replicas(&mut self) -> Result<()> {
        let mut words = BTreeSet::new();
        for effect in &self.store.effects {
            match effect {
                Effect::ChangedEverywhere(id) => words.insert(id.to_string()),
                Effect::FeedGrew => words.insert(FEED_GREW.to_owned()),
                _ => false,
            };
        }
        for words in Vec::from_iter(words).chunks(IDS_PER_NOTIFICATION) {
            let notification = format!("{} {}", self.run_id(), words.join(" "));
            self.execute("SELECT pg_notify('ifmatch', $1)", &[notification.as_str().into()])?;
        }
        Ok(())
    }

    pub(super) fn feed_end(&mut self) -> Result<u64> {
        Ok(self.query(FEED_END, &[])?.first()?.unwrap_or_default())
    }

    /// Returns the entries after the position `seen`, and advances `seen`.
    /// Returns `None` if the feed no longer reaches back that far.
    pub(super) fn read_feed(&mut self, seen: &mut u64) -> Result<Option<Vec<FeedEntry>>> {
        let select = "SELECT position, id, coalesce(sealed, '') AS session \
            FROM changes LEFT JOIN sessions USING (id) WHERE position >= $1 ORDER BY position";
        let mut entries: Vec<FeedEntry> = self.query(select, &[(*seen).into()])?.all()?;
        let last_read = *seen;
        *seen = match entries.last() {
            Some(last) => last.position,
            None => self.feed_end()?,
        };

        // The query includes the last entry that was read, so its absence shows a gap.
        if entries.first().is_none_or(|first| first.position != last_read) {
            return Ok(None);
        }
        entries.remove(0);
        Ok(Some(entries))
    }

    pub(super) fn trim_feed(&mut self) -> Result<()> {
        let trim = "DELETE FROM changes WHERE position < (SELECT max(position) FROM changes) - $1";
        self.execute(trim, &[FEED_LENGTH.into()])
    }
}
