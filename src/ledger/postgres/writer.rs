//! Committing a batch of jobs to the shared ledger, usually in one round trip.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::Client;
use super::predictions::Predictions;
use crate::ledger::Result;
use crate::ledger::database::{Cell, Database, Query, Rows};
use crate::ledger::feed::FEED_END;
use crate::ledger::job::Batch;
use crate::ledger::store::Store;
use crate::ledger::tx::Tx;

/// A check that fails only takes a note. So a wrong prediction puts one error in the server's log, and not one for
/// each statement after it.
const NOTE_MISPREDICTION: &str = "SELECT set_config('ifmatch.mispredicted', 'on', true)";
const FAIL_IF_MISPREDICTED: &str = "DO $$ BEGIN IF current_setting('ifmatch.mispredicted', true) = 'on' THEN \
    RAISE serialization_failure USING MESSAGE = 'ifmatch read an outdated row, and will try again'; END IF; END $$";

pub struct Writer {
    store: Store,
    client: Client,
}

enum Attempt {
    Committed,
    /// Nothing was written. These are the queries that the jobs made.
    RolledBack(HashSet<Query>),
}

impl Writer {
    pub fn open(mut store: Store, mut client: Client) -> Result<Self> {
        client.connect()?;
        client.migrate()?;
        client.transact(|client| store.run(client, |tx| tx.resume()))?;
        store.finish(&Ok(()));
        Ok(Self { store, client })
    }

    pub fn commit(&mut self, mut batch: Batch) {
        let committed = match self.commit_on_predictions(&mut batch) {
            Ok(Attempt::Committed) => Ok(()),
            // One job reads what another wrote, or has failed. The others need not be slowed by it.
            Ok(Attempt::RolledBack(_)) if batch.jobs.len() > 1 && !self.store.in_doubt => {
                self.client.roll_back();
                let later = Batch { jobs: batch.jobs.split_off(batch.jobs.len() / 2) };
                self.commit(batch);
                return self.commit(later);
            }
            Ok(Attempt::RolledBack(_)) => self.commit_on_real_answers(&mut batch),
            Err(error) => {
                self.client.roll_back();
                Err(error)
            }
        };
        self.store.finish(&committed);
        batch.reply(&committed);
    }

    fn commit_on_predictions(&mut self, batch: &mut Batch) -> Result<Attempt> {
        // Without a connection notifications were missed, and the database may have been restored.
        self.store.in_doubt |= self.client.connect()?;
        if self.store.in_doubt {
            return Ok(Attempt::RolledBack(HashSet::new()));
        }
        let has_caught_up = self.store.published.take_catch_up_request();
        if has_caught_up {
            Tx::new(&mut self.store, &mut self.client).catch_up()?;
        }
        let Attempt::RolledBack(queries) = self.attempt(batch, HashMap::new(), has_caught_up)? else {
            return Ok(Attempt::Committed);
        };

        // Answers that are read under the lock cannot be outdated by another replica.
        self.client.begin();
        let answers = self.client.fetch(Vec::from_iter(queries), None)?;
        if answers.get(&Query::new(FEED_END, &[])) != Some(&self.known_feed_end()) {
            Tx::new(&mut self.store, &mut self.client).catch_up()?;
        }
        self.attempt(batch, answers, false)
    }

    /// Holds the lock for a round trip for each query.
    fn commit_on_real_answers(&mut self, batch: &mut Batch) -> Result<()> {
        self.client.transact(|client| {
            self.store.run(client, |tx| {
                tx.catch_up()?;
                batch.run(tx)
            })
        })
    }

    /// Runs the jobs on the `latest` answers, or else on predicted ones, and commits if all of those were right.
    fn attempt(
        &mut self,
        batch: &mut Batch,
        latest: HashMap<Query, Rows>,
        has_caught_up: bool,
    ) -> Result<Attempt> {
        let predictions = self.client.predictions.clone();
        let mut predicted = PredictedTransaction {
            predictions: &predictions,
            latest,
            statements: Vec::new(),
            queries: HashSet::new(),
        };
        // Jobs also rest on the sessions and revocations in memory, which are up to date if the feed has not grown.
        predicted.check(Query::new(FEED_END, &[]), &self.known_feed_end());
        let has_run = self.store.run(&mut predicted, |tx| batch.run(tx)).is_ok();

        let PredictedTransaction { mut statements, queries, latest, .. } = predicted;
        // The jobs made no statement, and the feed has only just been read, so there is nothing to send.
        if has_run && has_caught_up && statements.len() == 1 {
            return Ok(Attempt::Committed);
        }
        statements.push(Query::new(FAIL_IF_MISPREDICTED, &[]));
        if !has_run || !self.client.commit_if_predicted(statements)? {
            self.store.undo_effects();
            return Ok(Attempt::RolledBack(queries));
        }
        let now = Instant::now();
        for (query, rows) in &latest {
            predictions.learn(query, rows, now);
        }
        Ok(Attempt::Committed)
    }

    fn known_feed_end(&self) -> Rows {
        Rows::of_one("position", Some(self.store.published.feed_position().into()))
    }
}

/// Collects a transaction's statements without running them. In the place of each query it puts a check that the
/// query returns what the job was told.
struct PredictedTransaction<'a> {
    predictions: &'a Predictions,
    statements: Vec<Query>,
    queries: HashSet<Query>,
    /// Answers that are newer than `predictions`, such as those that follow from this transaction's own writes.
    latest: HashMap<Query, Rows>,
}

impl PredictedTransaction<'_> {
    fn check(&mut self, query: Query, expected: &Rows) {
        self.statements.push(check_statement(&query, expected));
        self.queries.insert(query);
    }
}

impl Database for PredictedTransaction<'_> {
    fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows> {
        let query = Query::new(sql, values);
        let rows = self.latest.get(&query).cloned().unwrap_or_else(|| self.predictions.answer(&query));
        self.check(query, &rows);
        Ok(rows)
    }

    fn execute(&mut self, sql: &str, values: &[Cell]) -> Result<()> {
        self.statements.push(Query::new(sql, values));
        Ok(())
    }

    fn predict(&mut self, query: Query, rows: Rows) {
        self.latest.insert(query, rows);
    }
}

/// A statement that notes a misprediction unless `query` returns exactly the `expected` rows, in their order.
fn check_statement(Query { sql, values }: &Query, expected: &Rows) -> Query {
    let mut values = values.clone();
    if expected.is_empty() {
        return Query { sql: format!("{NOTE_MISPREDICTION} WHERE EXISTS ({sql})"), values };
    }
    let mut differences = Vec::new();
    for (name, cells) in expected.by_column() {
        values.push(Cell::Array(cells));
        differences.push(format!("ARRAY(SELECT \"{name}\" FROM answer) IS DISTINCT FROM ${}", values.len()));
    }
    let sql = format!("WITH answer AS ({sql}) {NOTE_MISPREDICTION} WHERE {}", differences.join(" OR "));
    Query { sql, values }
}
