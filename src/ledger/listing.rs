//! Listing actions from the newest back, a page at a time.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::database::{Cell, FromRow, Row, SealedRow};
use super::rows::{Action, Status};
use super::tx::Tx;
use super::{Ledger, LedgerError, Result};
use crate::base::Id;

/// The rows that one transaction reads. Changes wait for it, so it is kept short.
const PAGE_ROWS: usize = 100;

/// The conditions that the database can test, since they are on columns that are not sealed.
#[derive(Clone, Debug, Default)]
pub struct ActionFilter {
    pub status: Option<Status>,
    pub agent: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// A place in the list. Actions that are added later do not move it.
#[derive(Clone, Debug)]
pub struct ActionCursor {
    created: i64,
    id: Id,
}

pub struct ListedAction<Summary> {
    pub action: Action,
    pub summary: Summary,
    pub cursor: ActionCursor,
}

pub struct LedgerPage<Summary> {
    pub actions: Vec<ListedAction<Summary>>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<ActionCursor>,
}

struct ListedRow {
    cursor: ActionCursor,
    action: Vec<u8>,
    summary: Vec<u8>,
}

impl Ledger {
    /// One page of the actions that come after `cursor`. A row that was tampered with is left out.
    pub async fn list<Summary: DeserializeOwned + Send + 'static>(
        &self,
        filter: ActionFilter,
        cursor: Option<ActionCursor>,
    ) -> Result<LedgerPage<Summary>> {
        self.read(move |tx| {
            let (select, values) = select_page(&filter, cursor);
            let rows: Vec<ListedRow> = tx.query(&select, &values)?.all()?;
            let next = rows.get(PAGE_ROWS - 1).map(|last| last.cursor.clone());
            let mut actions = Vec::new();
            for row in rows {
                match tx.unseal_listed(row) {
                    Ok(listed) if filter.accepts(&listed.action) => actions.push(listed),
                    Ok(_) | Err(LedgerError::Tampered) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(LedgerPage { actions, next })
        })
        .await
    }
}

fn select_page(filter: &ActionFilter, cursor: Option<ActionCursor>) -> (String, Vec<Cell>) {
    let mut conditions = String::new();
    let mut values = Vec::new();
    let mut require = |comparison: &str, value: Option<Cell>| {
        if let Some(value) = value {
            values.push(value);
            conditions += &format!(" AND {comparison} ${}", values.len());
        }
    };
    require("status =", filter.status.map(|status| status.word().into()));
    require("agent =", filter.agent.as_deref().map(Cell::from));
    require("created >=", filter.since.map(Cell::from));
    require("created <", filter.until.map(Cell::from));
    if let Some(cursor) = cursor {
        let (created, id) = (values.len() + 1, values.len() + 2);
        conditions += &format!(" AND created <= ${created} AND (created < ${created} OR actions.id < ${id})");
        values.extend([cursor.created.into(), (&cursor.id).into()]);
    }
    let select = format!(
        "SELECT actions.id AS id, created, sealed, summary FROM actions, cards \
         WHERE cards.id = actions.id{conditions} ORDER BY created DESC, actions.id DESC LIMIT {PAGE_ROWS}"
    );
    (select, values)
}

impl Tx<'_> {
    fn unseal_listed<Summary: DeserializeOwned>(&mut self, row: ListedRow) -> Result<ListedAction<Summary>> {
        let id = &row.cursor.id;
        let mut action: Action = self.unseal(&format!("action {id}"), &row.action)?;
        if !action.status().is_final() {
            // The row may be out of date, as when the card's time has just run out.
            action = self
                .action_in(&SealedRow { id: id.clone(), sealed: row.action })?
                .ok_or(LedgerError::Tampered)?;
        }
        let summary = self.unseal(&format!("summary {id}"), &row.summary)?;
        Ok(ListedAction { action, summary, cursor: row.cursor })
    }
}

impl ActionFilter {
    /// Tests the sealed action, because anyone who can write to the database can edit its other columns.
    fn accepts(&self, action: &Action) -> bool {
        self.status.is_none_or(|status| status == action.status())
            && self.agent.as_ref().is_none_or(|agent| *agent == action.agent)
    }
}

impl FromRow for ListedRow {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        let cursor = ActionCursor { created: row.take("created")?, id: row.take("id")? };
        Ok(Self { cursor, action: row.take("sealed")?, summary: row.take("summary")? })
    }
}

impl fmt::Display for ActionCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.created, self.id)
    }
}

impl FromStr for ActionCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "send the `next` of an earlier answer, unchanged";
        let (created, id) = text.split_once('.').ok_or(MALFORMED)?;
        Ok(Self { created: created.parse().map_err(|_| MALFORMED)?, id: id.into() })
    }
}
