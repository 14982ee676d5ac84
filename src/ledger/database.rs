//! What the ledger needs from a database, and typed access to the rows that it returns.
//! The ledger's SQL suits both SQLite and PostgreSQL, except where only replicas run it.

use ifmatch_vault::Digest;

use super::{LedgerError, Result};
use crate::base::Id;

/// Each entry upgrades the schema by one version. A released entry is never edited.
pub(super) const MIGRATIONS: &[&str] = &[VERSION_1, VERSION_2];

/// Unencrypted columns exist only to find rows; a row's content is read from `sealed`. Indexes on hashes
/// are partial, because hashes are random and so every write to such an index touches a different page.
const VERSION_1: &str = "
    CREATE TABLE sessions (id TEXT PRIMARY KEY, sealed BYTEA NOT NULL);
    CREATE TABLE actions (
        id TEXT PRIMARY KEY, session TEXT NOT NULL, agent TEXT NOT NULL, call TEXT NOT NULL, subject TEXT NOT NULL,
        status TEXT NOT NULL, created BIGINT NOT NULL, finished BIGINT, sealed BYTEA NOT NULL
    );
    CREATE INDEX actions_by_status ON actions (status, created, agent);
    CREATE INDEX actions_by_age ON actions (created);
    CREATE INDEX open_calls ON actions (call, session) WHERE status = 'confirmation_required';
    CREATE INDEX applied_calls ON actions (call, created) WHERE status IN ('succeeded', 'partial');
    CREATE INDEX denied_calls ON actions (call, created) WHERE status = 'denied';
    CREATE INDEX denials ON actions (subject, created) WHERE status = 'denied';
    CREATE INDEX finished_actions ON actions (finished) WHERE finished IS NOT NULL;
    CREATE TABLE cards (id TEXT PRIMARY KEY, summary BYTEA NOT NULL, plan BYTEA NOT NULL);
    CREATE TABLE items (action TEXT NOT NULL, position BIGINT NOT NULL, sealed BYTEA NOT NULL, PRIMARY KEY (action, position));
    CREATE TABLE locks (target TEXT PRIMARY KEY, action TEXT NOT NULL, position BIGINT NOT NULL);
    CREATE INDEX locks_by_action ON locks (action, position);
    CREATE TABLE spending (operation TEXT NOT NULL, spent BIGINT NOT NULL, targets BIGINT NOT NULL);
    CREATE INDEX spending_by_operation ON spending (operation, spent);
    CREATE TABLE switches (id TEXT PRIMARY KEY, sealed BYTEA NOT NULL);
    CREATE TABLE revoked (identity TEXT PRIMARY KEY);
    CREATE TABLE outbox (replica TEXT NOT NULL, position BIGINT NOT NULL, sealed BYTEA NOT NULL, PRIMARY KEY (replica, position));
    CREATE TABLE replicas (id TEXT PRIMARY KEY, run TEXT NOT NULL, lease BIGINT NOT NULL, head TEXT NOT NULL, records BIGINT NOT NULL);
    CREATE TABLE changes (position BIGINT PRIMARY KEY, id TEXT NOT NULL, run TEXT NOT NULL);
    CREATE TABLE selections (id TEXT PRIMARY KEY, expires BIGINT NOT NULL, sealed BYTEA NOT NULL);
";

/// Sealed rows gain optional fields, some of them restrictions, which a program that knows only version 1 would ignore
/// and drop. Such a program checks the version only when it starts. But it reads this column in every transaction, so
/// a replica that is still running can commit nothing more.
const VERSION_2: &str = "ALTER TABLE changes DROP COLUMN run;";

/// The migrations that a ledger of this schema version still needs. A newer version is refused.
pub(super) fn pending_migrations(version: i64) -> Result<&'static [&'static str]> {
    match usize::try_from(version) {
        Ok(applied) if applied <= MIGRATIONS.len() => Ok(&MIGRATIONS[applied..]),
        _ => Err(LedgerError::Newer(version)),
    }
}

/// Where a transaction's statements go. Their placeholders are `$1`, `$2`, … in order of first use.
pub(super) trait Database {
    /// Runs a statement that only reads. If it can return several rows, it must order them.
    fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows>;

    /// Runs a statement that writes. Its error may come only with a later statement, or the commit.
    fn execute(&mut self, sql: &str, values: &[Cell]) -> Result<()>;

    /// Hints at what `query` would return now.
    fn predict(&mut self, _query: Query, _rows: Rows) {}
}

/// A statement with the values of its placeholders.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub sql: String,
    pub values: Vec<Cell>,
}

/// A value that is bound to a statement or returned by one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
    /// Only PostgreSQL takes one.
    Array(Vec<Cell>),
}

/// What a statement returned. The ledger reads its cells as typed values, through [`FromRow`].
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rows {
    columns: Vec<String>,
    rows: Vec<Vec<Cell>>,
}

pub(super) struct Row<'a> {
    columns: &'a [String],
    cells: Vec<Cell>,
}

/// A struct whose fields are taken from a row by column name, or the value of a row's only column.
pub(super) trait FromRow: Sized {
    fn from_row(row: Row<'_>) -> Result<Self>;
}

pub(super) trait FromCell: Sized {
    /// Returns `None` for a cell of another type, a value out of range, or NULL. An aggregate that
    /// can be NULL therefore needs `coalesce` in its query.
    fn from_cell(cell: Cell) -> Option<Self>;
}

impl Query {
    pub fn new(sql: &str, values: &[Cell]) -> Self {
        Self { sql: sql.to_owned(), values: values.to_vec() }
    }
}

impl Cell {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Null | Self::Integer(_) => 0,
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Array(cells) => cells.iter().map(Self::bytes).sum(),
            }
    }
}

impl<T: Into<Cell>> FromIterator<T> for Cell {
    fn from_iter<I: IntoIterator<Item = T>>(cells: I) -> Self {
        Self::Array(cells.into_iter().map(Into::into).collect())
    }
}

impl Rows {
    /// Each row must have one cell for each column.
    pub fn new(columns: Vec<String>, rows: Vec<Vec<Cell>>) -> Self {
        Self { columns, rows }
    }

    /// One column, with one row or none.
    pub fn of_one(column: &str, cell: Option<Cell>) -> Self {
        Self::new(vec![column.to_owned()], cell.into_iter().map(|cell| vec![cell]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.rows.iter().flatten()
    }

    /// Each column's name and cells.
    pub fn by_column(&self) -> impl Iterator<Item = (&str, Vec<Cell>)> {
        let cells = |index: usize| self.rows.iter().map(|row| row[index].clone()).collect();
        self.columns.iter().enumerate().map(move |(index, name)| (name.as_str(), cells(index)))
    }

    pub fn all<T: FromRow>(self) -> Result<Vec<T>> {
        self.rows.into_iter().map(|cells| T::from_row(Row { columns: &self.columns, cells })).collect()
    }

    pub fn first<T: FromRow>(self) -> Result<Option<T>> {
        let Some(cells) = self.rows.into_iter().next() else { return Ok(None) };
        let value = T::from_row(Row { columns: &self.columns, cells })?;
        Ok(Some(value))
    }

    /// Reads the result of a query that always returns a row, such as a count.
    pub fn one<T: FromRow>(self) -> Result<T> {
        self.first()?.ok_or_else(|| LedgerError::Database("a query returned no row".into()))
    }
}

/// A row of `sessions`, `actions` or `cards`.
pub(super) struct SealedRow {
    pub id: Id,
    pub sealed: Vec<u8>,
}

impl FromRow for SealedRow {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        Ok(Self { id: row.take("id")?, sealed: row.take("sealed")? })
    }
}

impl Row<'_> {
    /// Moves a column's value out of the row. The ledger writes each column with one type, so a cell
    /// of another type means that someone else wrote it.
    pub fn take<T: FromCell>(&mut self, column: &str) -> Result<T> {
        let Some(index) = self.columns.iter().position(|name| name == column) else {
            return Err(LedgerError::Database(format!("a query returned no column `{column}`")));
        };
        let cell = std::mem::replace(&mut self.cells[index], Cell::Null);
        T::from_cell(cell).ok_or(LedgerError::Tampered)
    }
}

impl<T: FromCell> FromRow for T {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        let [column] = row.columns else {
            return Err(LedgerError::Database("a query did not return exactly one column".into()));
        };
        row.take(column)
    }
}

impl FromCell for i64 {
    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Integer(number) = cell else { return None };
        Some(number)
    }
}

impl FromCell for u64 {
    fn from_cell(cell: Cell) -> Option<Self> {
        i64::from_cell(cell)?.try_into().ok()
    }
}

impl FromCell for usize {
    fn from_cell(cell: Cell) -> Option<Self> {
        i64::from_cell(cell)?.try_into().ok()
    }
}

impl FromCell for String {
    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Text(text) = cell else { return None };
        Some(text)
    }
}

impl FromCell for Id {
    fn from_cell(cell: Cell) -> Option<Self> {
        Some(String::from_cell(cell)?.as_str().into())
    }
}

impl FromCell for Digest {
    fn from_cell(cell: Cell) -> Option<Self> {
        String::from_cell(cell)?.parse().ok()
    }
}

impl FromCell for Vec<u8> {
    fn from_cell(cell: Cell) -> Option<Self> {
        let Cell::Bytes(bytes) = cell else { return None };
        Some(bytes)
    }
}

/// Implements `From` for each type that can be bound to a statement.
macro_rules! impl_into_cell {
    ($($from:ty => |$value:ident| $cell:expr;)+) => {
        $(impl From<$from> for Cell {
            fn from($value: $from) -> Self {
                $cell
            }
        })+
    };
}

impl_into_cell! {
    &str => |text| Self::Text(text.to_owned());
    &Id => |id| id.as_str().into();
    Digest => |digest| Self::Text(digest.to_string());
    usize => |number| Self::Integer(number as i64);
    i64 => |number| Self::Integer(number);
    u64 => |number| Self::Integer(number as i64);
    jiff::Timestamp => |time| Self::Integer(time.as_millisecond());
    Vec<u8> => |bytes| Self::Bytes(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    struct Spent {
        operation: String,
        targets: usize,
    }

    impl FromRow for Spent {
        fn from_row(mut row: Row<'_>) -> Result<Self> {
            Ok(Self { operation: row.take("operation")?, targets: row.take("targets")? })
        }
    }

    fn row(columns: &[&str], cells: &[Cell]) -> Rows {
        Rows::new(columns.iter().map(|name| (*name).to_owned()).collect(), vec![cells.to_vec()])
    }

    fn is_refused<T: FromCell>(cell: Cell) -> bool {
        matches!(row(&["value"], &[cell]).one::<T>(), Err(LedgerError::Tampered))
    }

    #[test]
    fn columns_are_taken_by_name_in_any_order() {
        let rows = row(&["targets", "operation"], &[Cell::Integer(2), "s.a".into()]);
        assert_eq!(rows.all::<Spent>().unwrap(), [Spent { operation: "s.a".into(), targets: 2 }]);
    }

    #[test]
    fn a_cell_of_the_wrong_type_or_out_of_range_is_an_error() {
        assert!(is_refused::<i64>("2".into()));
        assert!(is_refused::<i64>(Cell::Null));
        assert!(is_refused::<u64>(Cell::Integer(-1)));
        assert!(is_refused::<usize>(Cell::Integer(-1)));
        assert!(is_refused::<String>(Cell::Integer(2)));
        assert!(is_refused::<Id>(b"act_1".to_vec().into()));
        assert!(is_refused::<Digest>("not hexadecimal".into()));
        assert!(is_refused::<Vec<u8>>("text".into()));
    }

    #[test]
    fn a_missing_column_is_an_error() {
        let rows = row(&["operation"], &["s.a".into()]);
        assert!(matches!(rows.all::<Spent>(), Err(LedgerError::Database(_))));
    }

    #[test]
    fn a_single_value_needs_a_row_of_exactly_one_column() {
        let two_columns = row(&["a", "b"], &[Cell::Integer(1), Cell::Integer(2)]);
        assert!(matches!(two_columns.one::<i64>(), Err(LedgerError::Database(_))));
        let no_row = Rows::new(vec!["a".into()], Vec::new());
        assert!(matches!(no_row.one::<i64>(), Err(LedgerError::Database(_))));
    }
}
