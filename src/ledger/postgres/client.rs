//! Transactions and snapshots on a connection that is made again when it has failed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresUrl;
use super::connection::{Connection, Failure, Listener};
use super::predictions::Predictions;
use crate::ledger::database::{Cell, Database, Query, Rows, pending_migrations};
use crate::ledger::{LedgerError, Result};

/// - An intent must be on disk when its commit returns, whatever the server's default.
/// - If a BEGIN failed, the statements that were sent with it must not write without the lock.
/// - A replica that is suspended while it holds the lock must block the others only briefly.
/// - A plan is made once and kept, perhaps while the tables are still empty. So it must use an index however small the
///   table, and by a plain scan, which unlike a bitmap scan marks the entries of dead rows to be skipped.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_read_only = on;
    SET idle_in_transaction_session_timeout = '4s';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off";
const BEGIN: [&str; 2] =
    ["BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", "SELECT pg_advisory_xact_lock(7411)"];

pub struct Client {
    url: PostgresUrl,
    tls: MakeRustlsConnect,
    listener: Option<Listener>,
    connection: Option<Connection>,
    /// Statements whose answers nobody waits for. They are sent with the next one that has an answer.
    queued: Vec<Query>,
    transaction: Transaction,
    pub(super) predictions: Arc<Predictions>,
}

#[derive(PartialEq)]
enum Transaction {
    None,
    /// Its BEGIN has not been sent yet.
    Queued,
    Open,
}

impl Client {
    /// Two clients that share their predictions. The first, which is for the writer, listens for notifications.
    pub fn pair(url: PostgresUrl, tls: rustls::ClientConfig, listener: Listener) -> (Self, Self) {
        let (tls, predictions) = (MakeRustlsConnect::new(tls), Arc::new(Predictions::default()));
        let client = |listener| Self {
            url: url.clone(),
            tls: tls.clone(),
            listener,
            connection: None,
            queued: Vec::new(),
            transaction: Transaction::None,
            predictions: predictions.clone(),
        };
        (client(Some(listener)), client(None))
    }

    /// Connects unless there is a working connection, and returns true if it did. Nothing else connects, so no
    /// statement can run outside the transaction that it was meant for.
    pub(super) fn connect(&mut self) -> Result<bool> {
        if self.connection.as_ref().is_some_and(|connection| !connection.is_closed()) {
            return Ok(false);
        }
        let listener = self.listener.clone().unwrap_or_else(|| Arc::new(|_| {}));
        let connection = Connection::open(self.url.config.clone(), self.tls.clone(), listener)?;
        connection.script(SETTINGS)?;
        if self.listener.is_some() {
            connection.script("LISTEN ifmatch")?;
        }
        self.connection = Some(connection);
        Ok(true)
    }

    pub(super) fn migrate(&mut self) -> Result<()> {
        self.transact(|client| {
            client.execute("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)", &[])?;
            // A statement cannot be prepared before its table exists.
            client.send()?;
            let mut version: i64 =
                client.query("SELECT coalesce(max(version), 0) FROM migrations", &[])?.one()?;
            for migration in pending_migrations(version)? {
                client.connection()?.script(migration)?;
                version += 1;
                client.execute("INSERT INTO migrations VALUES ($1)", &[version.into()])?;
            }
            Ok(())
        })
    }

    /// Runs `work` under the lock, with a round trip for each of its queries.
    pub(super) fn transact(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.begin();
        if let Err(error) = work(self) {
            self.roll_back();
            return Err(error);
        }
        self.queued.push(Query::new("COMMIT", &[]));
        let committed = self.send();
        self.transaction = Transaction::None;
        committed.map(drop)
    }

    /// Takes the lock, unless it is held already.
    pub(super) fn begin(&mut self) {
        if self.transaction == Transaction::None {
            self.queued.extend(BEGIN.map(|sql| Query::new(sql, &[])));
            self.transaction = Transaction::Queued;
        }
    }

    pub(super) fn roll_back(&mut self) {
        self.queued.clear();
        if std::mem::replace(&mut self.transaction, Transaction::None) == Transaction::Open {
            self.queued.push(Query::new("ROLLBACK", &[]));
            // If this fails, the connection is dropped, which rolls back too.
            let _ = self.send();
        }
    }

    /// Runs `statements` under the lock and commits them, in one round trip. Returns false if they were rolled back
    /// because they rested on a wrong prediction.
    pub(super) fn commit_if_predicted(&mut self, statements: Vec<Query>) -> Result<bool> {
        self.begin();
        self.transaction = Transaction::None;
        let mut queries = std::mem::take(&mut self.queued);
        queries.extend(statements);
        queries.push(Query::new("COMMIT", &[]));
        // A write that rests on a wrong prediction may break a constraint before the checks are summed up.
        let mispredicted = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::UNIQUE_VIOLATION];
        match self.connection()?.pipeline(queries) {
            Ok(_) => Ok(true),
            Err(failure) if failure.code().is_some_and(|code| mispredicted.contains(code)) => Ok(false),
            Err(failure) => Err(self.disconnect(failure)),
        }
    }

    /// Runs the queries on one snapshot of the database, without the lock.
    pub(super) fn read_snapshot(&mut self, queries: Vec<Query>) -> Result<HashMap<Query, Rows>> {
        self.connect()?;
        self.queued.push(Query::new("BEGIN ISOLATION LEVEL REPEATABLE READ", &[]));
        self.fetch(queries, Some("COMMIT"))
    }

    /// Sends what is queued, then the queries, then the statement `last`. The answers become the new predictions.
    pub(super) fn fetch(&mut self, queries: Vec<Query>, last: Option<&str>) -> Result<HashMap<Query, Rows>> {
        let (sent_at, first) = (Instant::now(), self.queued.len());
        self.queued.extend(queries.iter().cloned());
        self.queued.extend(last.map(|sql| Query::new(sql, &[])));
        let answers: HashMap<_, _> = queries.into_iter().zip(self.send()?.into_iter().skip(first)).collect();
        for (query, rows) in &answers {
            self.predictions.learn(query, rows, sent_at);
        }
        Ok(answers)
    }

    fn send(&mut self) -> Result<Vec<Rows>> {
        if self.transaction == Transaction::Queued {
            self.transaction = Transaction::Open;
        }
        let queries = std::mem::take(&mut self.queued);
        self.connection()?.pipeline(queries).map_err(|failure| self.disconnect(failure))
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(|| LedgerError::Database("the connection was lost".into()))
    }

    fn disconnect(&mut self, failure: Failure) -> LedgerError {
        self.connection = None;
        failure.into()
    }
}

impl Database for Client {
    fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows> {
        let answers = self.fetch(vec![Query::new(sql, values)], None)?;
        Ok(answers.into_values().next().unwrap_or_default())
    }

    fn execute(&mut self, sql: &str, values: &[Cell]) -> Result<()> {
        self.queued.push(Query::new(sql, values));
        Ok(())
    }

    fn predict(&mut self, query: Query, rows: Rows) {
        self.predictions.learn(&query, &rows, Instant::now());
    }
}
