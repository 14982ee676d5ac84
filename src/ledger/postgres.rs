//! The ledger in PostgreSQL, shared by replicas.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ifmatch_vault::SecretText;
use tokio::runtime::Handle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::database::{Cell, Database, MIGRATIONS};
use super::{LedgerError, Result};

/// For connecting, and for any one statement.
const TIMEOUT: Duration = Duration::from_secs(10);
/// One lock puts every replica's transactions in a single order, as SQLite's one writer does.
/// The server ends a session that sits on it, so a paused replica holds up the others only briefly.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = '4s'; SELECT pg_advisory_xact_lock(7411)";

/// A parsed `postgres://` address. It may hold a password, so it is never shown.
#[derive(Clone)]
pub struct PostgresUrl {
    config: Config,
    /// From `sslrootcert`.
    pub ca_file: Option<String>,
}

pub(super) struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    runtime: Handle,
    connection: Option<Connection>,
}

struct Connection {
    client: Client,
    statements: HashMap<String, Statement>,
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl PostgresUrl {
    /// TLS always checks the certificate and the host's name. Beyond this machine it is on unless `sslmode=disable`.
    pub fn parse(url: &SecretText) -> Result<Self, &'static str> {
        let (base, query) =
            url.expose_secret().trim().split_once('?').unwrap_or((url.expose_secret().trim(), ""));
        let (mut kept, mut ca_file) = (Vec::new(), None);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslrootcert", path)) => {
                    ca_file =
                        Some(percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned())
                }
                Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
                _ => kept.push(pair),
            }
        }
        const FORM: &str =
            "write it as postgres://USER:PASSWORD@HOST/DATABASE, with anything unusual percent-encoded";
        let is_url = base.starts_with("postgres://") || base.starts_with("postgresql://");
        let mut config: Config = format!("{base}?{}", kept.join("&"))
            .trim_end_matches('?')
            .parse()
            .ok()
            .filter(|_| is_url)
            .ok_or(FORM)?;
        let local = |host: &Host| !matches!(host, Host::Tcp(name) if name != "localhost" && !name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        if config.get_ssl_mode() == SslMode::Prefer {
            // "Prefer" would let anyone on the way switch it off.
            let plain = config.get_hosts().iter().all(local)
                && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
                && ca_file.is_none();
            config.ssl_mode(if plain { SslMode::Disable } else { SslMode::Require });
        }
        config.application_name("ifmatch");
        Ok(Self { config, ca_file })
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PostgresUrl(..)")
    }
}

impl Postgres {
    /// Connects and migrates. Like every method here it blocks, so it runs off the async threads.
    pub fn open(url: PostgresUrl, tls: rustls::ClientConfig) -> Result<Self> {
        let mut database = Self {
            config: url.config,
            tls: MakeRustlsConnect::new(tls),
            runtime: Handle::current(),
            connection: None,
        };
        database.begin()?;
        database.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
        let version = database
            .run("SELECT max(version) FROM migrations", &[])?
            .concat()
            .first()
            .map_or(0, Cell::integer);
        let pending = usize::try_from(version)
            .ok()
            .filter(|done| *done <= MIGRATIONS.len())
            .ok_or(LedgerError::Newer(version))?;
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(pending) {
            database.script(migration)?;
            database.run("INSERT INTO migrations VALUES ($1)", &[(done + 1).into()])?;
        }
        database.script("COMMIT").map(|()| database)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.with_connection(async |connection| connection.client.batch_execute(sql).await)
    }

    /// A connection that fails is dropped. Only [`begin`](Database::begin) makes another, so no
    /// statement can run outside the transaction that it was meant for.
    fn with_connection<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let connection = self
            .connection
            .as_mut()
            .ok_or_else(|| LedgerError::Database("the connection was lost".into()))?;
        wait(&self.runtime, work(connection)).inspect_err(|_| self.connection = None)
    }

    fn connect(&mut self) -> Result<()> {
        let (client, driver) = wait(&self.runtime, self.config.connect(self.tls.clone()))?;
        let _driver = AbortOnDropHandle::new(self.runtime.spawn(driver));
        self.connection = Some(Connection { client, statements: HashMap::new(), _driver });
        // An intent must be on disk when its commit returns, whatever the server's default.
        self.script("SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'")
    }
}

impl Database for Postgres {
    fn begin(&mut self) -> Result<()> {
        self.script(BEGIN).or_else(|_| self.connect().and_then(|()| self.script(BEGIN)))
    }

    fn run(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Vec<Cell>>> {
        let values: Vec<_> = values.iter().map(bound).collect();
        let values: Vec<&(dyn ToSql + Sync)> = values.iter().map(|value| &**value).collect();
        self.with_connection(async |connection| {
            let statement = match connection.statements.get(sql) {
                Some(statement) => statement.clone(),
                None => connection
                    .statements
                    .entry(sql.to_owned())
                    .insert_entry(connection.client.prepare(sql).await?)
                    .get()
                    .clone(),
            };
            connection.client.query(&statement, &values).await?.iter().map(cells).collect()
        })
    }
}

fn wait<T>(runtime: &Handle, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let explain = |error: tokio_postgres::Error| {
        std::error::Error::source(&error).map_or(error.to_string(), |cause| format!("{error}: {cause}"))
    };
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await });
    outcome
        .map_err(|_| "PostgreSQL did not answer in time".to_owned())
        .and_then(|outcome| outcome.map_err(explain))
        .map_err(LedgerError::Database)
}

fn bound(cell: &Cell) -> Box<dyn ToSql + Sync + '_> {
    match cell {
        // Only numbers are ever null.
        Cell::Null => Box::new(None::<i64>),
        Cell::Integer(number) => Box::new(number),
        // PostgreSQL's text cannot hold a NUL, and an id from outside might.
        Cell::Text(text) => Box::new(text.replace('\0', "\u{fffd}")),
        Cell::Bytes(bytes) => Box::new(bytes),
    }
}

fn cells(row: &Row) -> Result<Vec<Cell>, tokio_postgres::Error> {
    let cell = |(n, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => Ok(row.try_get::<_, Option<_>>(n)?.map_or(Cell::Null, Cell::Integer)),
        Type::BYTEA => row.try_get(n).map(Cell::Bytes),
        _ => row.try_get(n).map(Cell::Text),
    };
    row.columns().iter().enumerate().map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_beyond_this_machine_unless_switched_off() {
        for (url, mode) in [
            ("postgres://u:p@db.example/d", SslMode::Require),
            ("postgres://u:p@db.example/d?sslmode=prefer", SslMode::Require),
            ("postgres://u:p@db.example/d?sslmode=disable", SslMode::Disable),
            ("postgres://u@127.0.0.1:5432/d", SslMode::Disable),
            ("postgresql://u@localhost/d?sslmode=verify-full", SslMode::Require),
            ("postgres://u@localhost/d?sslrootcert=%2Fca.pem", SslMode::Require),
        ] {
            assert_eq!(
                PostgresUrl::parse(&url.to_owned().into()).unwrap().config.get_ssl_mode(),
                mode,
                "{url}"
            );
        }
        assert!(
            !PostgresUrl::parse(&"mysql://u:hunter2@h".to_owned().into()).unwrap_err().contains("hunter2")
        );
    }
}
