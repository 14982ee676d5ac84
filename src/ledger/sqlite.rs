//! The ledger in one file in the home.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use super::database::{Cell, Database, MIGRATIONS};
use super::{LedgerError, Result};
use crate::base::Durability;

pub(super) struct Sqlite(Connection);

impl Sqlite {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        // SQLite gives its journal the mode of the file that it finds.
        let private = File::options().create(true).append(true).mode(0o600).open(path);
        private.map_err(|error| LedgerError::Database(format!("{}: {error}", path.display())))?;
        let connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(64);
        let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        let pending = usize::try_from(version)
            .ok()
            .and_then(|done| MIGRATIONS.get(done..))
            .ok_or(LedgerError::Newer(version))?;
        connection.execute_batch(match durability {
            Durability::Synced => {
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            }
            Durability::Simulated => "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;",
        })?;
        // Whoever can edit the file must not get code run by way of it.
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY;")?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        // Otherwise a statement is planned again whenever its bound status differs.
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
    fn begin(&mut self) -> Result<()> {
        self.run("BEGIN", &[]).map(drop)
    }

    fn run(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Vec<Cell>>> {
        let mut statement = self.0.prepare_cached(sql)?;
        let columns = statement.column_count();
        let cell = |value: ValueRef<'_>| match value {
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
            ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
            ValueRef::Null | ValueRef::Real(_) => Cell::Null,
        };
        let rows = statement.query_map(params_from_iter(values.iter().map(bound)), |row| {
            (0..columns).map(|n| row.get_ref(n).map(cell)).collect()
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

fn bound(cell: &Cell) -> ValueRef<'_> {
    match cell {
        Cell::Null => ValueRef::Null,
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
