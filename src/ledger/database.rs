//! The little that the ledger asks of a database. Its SQL is the same for each.

use super::Result;
use crate::base::Id;

/// Each entry upgrades the schema by one version. A released entry is never edited.
///
/// Columns in the clear exist only to find rows. What a row means is read from `sealed`. An index by
/// hash is partial, since each write to one touches a page of its own.
pub(super) const MIGRATIONS: &[&str] = &["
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
"];

pub(super) trait Database: Send {
    /// Begins a transaction that no other writer overlaps.
    fn begin(&mut self) -> Result<()>;

    /// Runs one statement whose placeholders are `$1`, `$2`, … in order of first use.
    fn run(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Vec<Cell>>>;
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// A cell of the wrong type reads as empty, which then fails to unseal.
impl Cell {
    pub fn integer(&self) -> i64 {
        if let Self::Integer(number) = self { *number } else { 0 }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }
}

macro_rules! cells {
    ($($from:ty => |$value:ident| $cell:expr;)+) => {
        $(impl From<$from> for Cell {
            fn from($value: $from) -> Self {
                $cell
            }
        })+
    };
}

cells! {
    &str => |text| Self::Text(text.to_owned());
    &Id => |id| id.as_str().into();
    ifmatch_vault::Digest => |digest| Self::Text(digest.to_string());
    usize => |number| Self::Integer(number as i64);
    u64 => |number| Self::Integer(number as i64);
    jiff::Timestamp => |time| Self::Integer(time.as_millisecond());
    Vec<u8> => |bytes| Self::Bytes(bytes);
}
