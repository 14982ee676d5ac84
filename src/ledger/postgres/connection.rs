//! One connection to PostgreSQL, which sends many statements in one round trip.
//!
//! Its methods block. The socket is served by a thread of its own, which also receives notifications.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, poll, stream};
use tokio::runtime::{Builder, Handle};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::ledger::LedgerError;
use crate::ledger::database::{Cell, Query, Rows};

/// The time limit for connecting, and for any one round trip.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Is given the payload of each notification.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Connection {
    client: Arc<Client>,
    statements: HashMap<String, Statement>,
    thread: Handle,
    _end_thread: DropGuard,
}

pub enum Failure {
    Driver(tokio_postgres::Error),
    TimedOut,
    NoThread(std::io::Error),
}

impl Connection {
    pub fn open(config: Config, tls: MakeRustlsConnect, listener: Listener) -> Result<Self, Failure> {
        let (thread, _end_thread) = start_thread().map_err(Failure::NoThread)?;
        let client = wait(&thread, async move {
            let (client, mut socket) = config.connect(tls).await?;
            let mut messages = stream::poll_fn(move |context| socket.poll_message(context));
            tokio::spawn(async move {
                while let Some(Ok(message)) = messages.next().await {
                    if let AsyncMessage::Notification(notification) = message {
                        listener(notification.payload());
                    }
                }
            });
            Ok(client)
        })?;
        Ok(Self { client: Arc::new(client), statements: HashMap::new(), thread, _end_thread })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs statements that are separated by semicolons and have no placeholders.
    pub fn script(&self, sql: &'static str) -> Result<(), Failure> {
        let client = self.client.clone();
        wait(&self.thread, async move { client.batch_execute(sql).await })
    }

    /// Sends all the queries in order before it waits for any answer. The failure is that of the first that failed.
    pub fn pipeline(&mut self, queries: Vec<Query>) -> Result<Vec<Rows>, Failure> {
        self.prepare(&queries)?;
        let bound: Vec<_> =
            queries.into_iter().map(|query| (self.statements[&query.sql].clone(), query.values)).collect();
        let client = self.client.clone();
        wait(&self.thread, async move {
            let mut sent = Vec::with_capacity(bound.len());
            for (statement, values) in &bound {
                // The driver queues a statement when its future is first polled. If one cannot be encoded, the
                // rest must not follow it, since a COMMIT may be among them.
                let mut answer = Box::pin(run(&client, statement, values));
                match poll!(&mut answer) {
                    Poll::Pending => sent.push(Answer::Awaited(answer)),
                    Poll::Ready(rows) => sent.push(Answer::Ready(rows?)),
                }
            }
            let mut answers = Vec::with_capacity(sent.len());
            for answer in sent {
                answers.push(match answer {
                    Answer::Awaited(answer) => answer.await?,
                    Answer::Ready(rows) => rows,
                });
            }
            Ok(answers)
        })
    }

    /// Prepares the statements that this connection has not run yet, all in one round trip.
    fn prepare(&mut self, queries: &[Query]) -> Result<(), Failure> {
        let unprepared = queries.iter().filter(|query| !self.statements.contains_key(&query.sql));
        let unprepared: HashSet<String> = unprepared.map(|query| query.sql.clone()).collect();
        if unprepared.is_empty() {
            return Ok(());
        }
        let client = self.client.clone();
        let prepared = wait(&self.thread, async move {
            let prepare = async |sql: String| client.prepare(&sql).await.map(|statement| (sql, statement));
            try_join_all(unprepared.into_iter().map(prepare)).await
        })?;
        self.statements.extend(prepared);
        Ok(())
    }
}

enum Answer<F> {
    Awaited(F),
    Ready(Rows),
}

impl Failure {
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Driver(error) => error.code(),
            Self::TimedOut | Self::NoThread(_) => None,
        }
    }
}

impl From<Failure> for LedgerError {
    fn from(failure: Failure) -> Self {
        Self::Database(match failure {
            Failure::Driver(error) => match error.source() {
                Some(cause) => format!("{error}: {cause}"),
                None => error.to_string(),
            },
            Failure::TimedOut => "PostgreSQL did not answer in time".to_owned(),
            Failure::NoThread(error) => error.to_string(),
        })
    }
}

fn start_thread() -> std::io::Result<(Handle, DropGuard)> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (handle, ended) = (runtime.handle().clone(), CancellationToken::new());
    let guard = ended.clone().drop_guard();
    std::thread::Builder::new().name("postgres".into()).spawn(move || runtime.block_on(ended.cancelled()))?;
    Ok((handle, guard))
}

/// Blocks until `work` has finished on the connection's thread, or [`TIMEOUT`] has passed.
fn wait<T: Send + 'static>(
    thread: &Handle,
    work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
) -> Result<T, Failure> {
    let (sender, outcome) = mpsc::sync_channel(1);
    thread.spawn(async move { sender.send(work.await) });
    outcome.recv_timeout(TIMEOUT).map_err(|_| Failure::TimedOut)?.map_err(Failure::Driver)
}

async fn run(client: &Client, statement: &Statement, values: &[Cell]) -> Result<Rows, tokio_postgres::Error> {
    let values: Vec<_> = values.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
    let rows = client.query(statement, &values).await?;
    let columns = statement.columns().iter().map(|column| column.name().to_owned()).collect();
    Ok(Rows::new(columns, rows.iter().map(to_cells).collect::<Result<_, _>>()?))
}

/// The driver returns an error for any other type than these and text, so a query must cast other numbers.
fn to_cells(row: &Row) -> Result<Vec<Cell>, tokio_postgres::Error> {
    let mut cells = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        let cell = match *column.type_() {
            Type::VOID => None,
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Cell::Integer),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index)?.map(Cell::Bytes),
            _ => row.try_get::<_, Option<String>>(index)?.map(Cell::Text),
        };
        cells.push(cell.unwrap_or(Cell::Null));
    }
    Ok(cells)
}

impl ToSql for Cell {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(column, out),
            // PostgreSQL's text cannot hold a NUL, and an id that a caller supplies might contain one.
            Self::Text(text) => text.replace('\0', "\u{fffd}").to_sql_checked(column, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(column, out),
            Self::Array(cells) => cells.to_sql_checked(column, out),
        }
    }

    /// Each variant checks the type for itself.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
