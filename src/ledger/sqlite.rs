//! The ledger in one file in the home.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use super::database::{Cell, Database, MIGRATIONS, Rows, pending_migrations};
use super::job::Batch;
use super::store::Store;
use super::tx::Tx;
use super::{LedgerError, Result};
use crate::base::Durability;

/// After a batch of at least `BUSY_BATCH` jobs, the writer waits `WAIT_PER_JOB` for each, up to `LONGEST_WAIT`.
const BUSY_BATCH: usize = 5;
const WAIT_PER_JOB: Duration = Duration::from_micros(200);
const LONGEST_WAIT: Duration = Duration::from_millis(5);

pub(super) struct Writer {
    store: Store,
    sqlite: Sqlite,
    durability: Durability,
}

struct Sqlite(Connection);

impl Writer {
    pub fn open(store: Store, path: &Path, durability: Durability) -> Result<Self> {
        let mut writer = Self { store, sqlite: Sqlite::open(path, durability)?, durability };
        writer.transact(|tx| tx.resume())?;
        Ok(writer)
    }

    pub fn commit(&mut self, mut batch: Batch) {
        let committed = self.transact(|tx| {
            tx.catch_up()?;
            batch.run(tx)
        });
        let jobs = batch.jobs.len();
        batch.reply(&committed);
        // Much of a sync's cost is the same whatever it holds, so a busy writer lets the next batch grow.
        if jobs >= BUSY_BATCH && self.durability == Durability::Synced {
            std::thread::sleep(LONGEST_WAIT.min(WAIT_PER_JOB * jobs as u32));
        }
    }

    fn transact(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<()>) -> Result<()> {
        let Self { store, sqlite, .. } = self;
        let committed = sqlite
            .execute("BEGIN", &[])
            .and_then(|()| store.run(sqlite, work))
            .and_then(|()| sqlite.execute("COMMIT", &[]));
        if committed.is_err() {
            let _ = sqlite.execute("ROLLBACK", &[]);
        }
        store.finish(&committed);
        committed
    }
}

impl Sqlite {
    fn open(path: &Path, durability: Durability) -> Result<Self> {
        // The file is created here, so that only its owner can read it.
        // SQLite gives its journal the same mode.
        if let Err(error) = File::options().create(true).append(true).mode(0o600).open(path) {
            return Err(LedgerError::Database(format!("{}: {error}", path.display())));
        }
        let connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(64);
        let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        let pending = pending_migrations(version)?;
        connection.execute_batch(match durability {
            Durability::Synced => {
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            }
            Durability::Simulated => "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;",
        })?;
        // Someone who can edit the file must not be able to run code through its schema or a trigger.
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY;")?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        // Without stable query plans, SQLite plans a statement again whenever another status is bound to it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        if !pending.is_empty() {
            connection.execute_batch(&format!(
                "BEGIN; {} PRAGMA user_version = {}; COMMIT;",
                pending.concat(),
                MIGRATIONS.len()
            ))?;
        }
        Ok(Self(connection))
    }
}

impl Database for Sqlite {
    fn execute(&mut self, sql: &str, values: &[Cell]) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(params_from_iter(values.iter().map(to_parameter)))?;
        Ok(())
    }

    fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows> {
        let mut statement = self.0.prepare_cached(sql)?;
        let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
        let mut cursor = statement.query(params_from_iter(values.iter().map(to_parameter)))?;
        let mut rows = Vec::new();
        while let Some(row) = cursor.next()? {
            let mut cells = Vec::with_capacity(columns.len());
            for index in 0..columns.len() {
                cells.push(to_cell(row.get_ref(index)?));
            }
            rows.push(cells);
        }
        Ok(Rows::new(columns, rows))
    }
}

fn to_cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
        // The ledger stores no floating-point numbers. Reading one fails, as reading NULL does.
        ValueRef::Null | ValueRef::Real(_) => Cell::Null,
    }
}

fn to_parameter(cell: &Cell) -> ValueRef<'_> {
    match cell {
        Cell::Null | Cell::Array(_) => ValueRef::Null,
        Cell::Integer(number) => ValueRef::Integer(*number),
        Cell::Text(text) => ValueRef::Text(text.as_bytes()),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

impl From<rusqlite::Error> for LedgerError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// SQLite stores a value of any type in any column, so an edited file can hold each of these.
    #[test]
    fn a_stored_value_of_the_wrong_type_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Sqlite::open(&folder.path().join("ledger.db"), Durability::Simulated).unwrap();
        database.execute("INSERT INTO spending VALUES ('s.a', 0, 2)", &[]).unwrap();
        let select = "SELECT targets FROM spending";
        assert_eq!(database.query(select, &[]).unwrap().one::<usize>().unwrap(), 2);

        for value in ["'two'", "2.5", "x'02'", "-2"] {
            database.execute(&format!("UPDATE spending SET targets = {value}"), &[]).unwrap();
            let targets = database.query(select, &[]).unwrap().one::<usize>();
            assert!(matches!(targets, Err(LedgerError::Tampered)), "{value}");
        }
    }
}
