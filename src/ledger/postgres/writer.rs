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
        let committed = self.try_commit(&mut batch);
        if committed.is_err() {
            self.client.roll_back();
        }
        self.store.finish(&committed);
        batch.reply(&committed);
    }

    fn try_commit(&mut self, batch: &mut Batch) -> Result<()> {
        // Without a connection notifications were missed, and the database may have been restored.
        self.store.in_doubt |= self.client.connect()?;
        if !self.store.in_doubt {
            let has_caught_up = self.store.published.take_catch_up_request();
            if has_caught_up {
                Tx::new(&mut self.store, &mut self.client).catch_up()?;
            }
            let Attempt::RolledBack(queries) = self.attempt(batch, has_caught_up)? else { return Ok(()) };

            // Answers that are read under the lock cannot be outdated by another replica.
            self.client.begin();
            let answers = self.client.fetch(Vec::from_iter(queries), None)?;
            let feed_end = answers.get(&Query::new(FEED_END, &[]));
            if feed_end != Some(&self.known_feed_end()) {
                Tx::new(&mut self.store, &mut self.client).catch_up()?;
            }
            let Attempt::RolledBack(_) = self.attempt(batch, false)? else { return Ok(()) };
        }

        // A job reads what an earlier one wrote, or has failed. Only real answers will do.
        self.client.transact(|client| {
            self.store.run(client, |tx| {
                tx.catch_up()?;
                batch.run(tx)
            })
        })
    }

    /// Runs the jobs on predicted answers, and commits if all of those were right.
    fn attempt(&mut self, batch: &mut Batch, has_caught_up: bool) -> Result<Attempt> {
        let predictions = self.client.predictions.clone();
        let mut predicted = PredictedTransaction::new(&predictions);
        // Jobs also rest on the sessions and revocations in memory, which are up to date if the feed has not grown.
        predicted.check(Query::new(FEED_END, &[]), &self.known_feed_end());
        let has_run = self.store.run(&mut predicted, |tx| batch.run(tx)).is_ok();

        let PredictedTransaction { mut statements, queries, written, .. } = predicted;
        if has_run && has_caught_up && statements.len() == 1 {
            return Ok(Attempt::Committed);
        }
        statements.push(Query::new(FAIL_IF_MISPREDICTED, &[]));
        if !has_run || !self.client.commit_if_predicted(statements)? {
            self.store.undo_effects();
            return Ok(Attempt::RolledBack(queries));
        }
        let now = Instant::now();
        for (query, rows) in &written {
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
    /// The predictions that follow from this transaction's own writes.
    written: HashMap<Query, Rows>,
}

impl<'a> PredictedTransaction<'a> {
    fn new(predictions: &'a Predictions) -> Self {
        Self { predictions, statements: Vec::new(), queries: HashSet::new(), written: HashMap::new() }
    }

    fn check(&mut self, query: Query, expected: &Rows) {
        self.statements.push(check_statement(&query, expected));
        self.queries.insert(query);
    }
}

impl Database for PredictedTransaction<'_> {
    fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows> {
        let query = Query::new(sql, values);
        let rows = self.written.get(&query).cloned().unwrap_or_else(|| self.predictions.answer(&query));
        self.check(query, &rows);
        Ok(rows)
    }

    fn execute(&mut self, sql: &str, values: &[Cell]) -> Result<()> {
        self.statements.push(Query::new(sql, values));
        Ok(())
    }

    fn predict(&mut self, query: Query, rows: Rows) {
        self.written.insert(query, rows);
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
