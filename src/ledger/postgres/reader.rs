//! Answering the jobs that only read, from a snapshot of the shared ledger and without its lock.
//!
//! Each job first runs on predicted answers, to find out which queries it makes. Those of a whole batch are then sent
//! together, and the job runs again. Only a run in which every answer came from one snapshot counts.

use std::collections::{HashMap, HashSet};

use super::Client;
use super::predictions::Predictions;
use crate::ledger::Result;
use crate::ledger::database::{Cell, Database, Query, Rows};
use crate::ledger::job::Batch;
use crate::ledger::store::Store;
use crate::ledger::tx::Tx;

/// A job needs one more snapshot each time that a real answer leads it to a new query.
const MOST_SNAPSHOTS: usize = 4;

pub struct Reader {
    store: Store,
    client: Client,
}

struct Snapshot<'a> {
    answers: &'a HashMap<Query, Rows>,
    predictions: &'a Predictions,
    /// The queries that the job has made.
    queries: Vec<Query>,
}

impl Reader {
    pub fn new(store: Store, client: Client) -> Self {
        Self { store, client }
    }

    /// A job that turns out to write, or needs too many snapshots, is dropped with no reply. Its caller then gives it
    /// to the writer.
    pub fn answer(&mut self, mut batch: Batch) {
        let mut queries = self.run(&mut batch, &HashMap::new());
        for _ in 0..MOST_SNAPSHOTS {
            if queries.is_empty() {
                return;
            }
            match self.client.read_snapshot(Vec::from_iter(queries)) {
                Ok(answers) => queries = self.run(&mut batch, &answers),
                Err(error) => return batch.reply(&Err(error)),
            }
        }
    }

    /// Takes the jobs for which `answers` is enough out of the batch. Returns the queries of the others.
    fn run(&mut self, batch: &mut Batch, answers: &HashMap<Query, Rows>) -> HashSet<Query> {
        let mut needed = HashSet::new();
        for mut job in std::mem::take(&mut batch.jobs) {
            let mut snapshot =
                Snapshot { answers, predictions: &self.client.predictions, queries: Vec::new() };
            self.store.written = false;
            // The job keeps its own error for its reply.
            let _ = job.run(&mut Tx::new(&mut self.store, &mut snapshot));
            self.store.undo_effects();
            if !snapshot.queries.iter().all(|query| answers.contains_key(query)) {
                needed.extend(snapshot.queries);
                batch.jobs.push(job);
            } else if !self.store.written {
                job.reply(Ok(()));
            }
        }
        needed
    }
}

impl Database for Snapshot<'_> {
    fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows> {
        let query = Query::new(sql, values);
        let rows = self.answers.get(&query).cloned().unwrap_or_else(|| self.predictions.answer(&query));
        self.queries.push(query);
        Ok(rows)
    }

    fn execute(&mut self, _: &str, _: &[Cell]) -> Result<()> {
        Ok(())
    }
}
