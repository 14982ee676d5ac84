//! Reading and writing rows within a transaction. All sealing happens here.

use std::sync::Arc;

use ifmatch_vault::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cards::CardContent;
use super::database::{Cell, Database, FromRow, Query, Row, Rows, SealedRow};
use super::pause::{PAUSES, Pauses};
use super::recent_cards::RecentCard;
use super::rows::{Action, Item, Session, TimelineEntry};
use super::store::{Effect, MemoryRow, Store};
use super::{LedgerError, Result};
use crate::audit::{Record, Subject};
use crate::base::{Clock, Id, to_json, to_raw_json};

const SELECT_SESSION: &str = "SELECT sealed FROM sessions WHERE id = $1";
const SELECT_ITEM: &str = "SELECT sealed FROM items WHERE action = $1 AND position = $2";
const SELECT_SWITCH: &str = "SELECT sealed FROM switches WHERE id = $1";

pub(super) struct Tx<'a> {
    pub store: &'a mut Store,
    database: &'a mut dyn Database,
}

/// A row of a table whose rows are numbered: `items` or `outbox`.
pub(super) struct NumberedRow {
    pub position: u64,
    pub sealed: Vec<u8>,
}

impl FromRow for NumberedRow {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        Ok(Self { position: row.take("position")?, sealed: row.take("sealed")? })
    }
}

impl<'a> Tx<'a> {
    pub fn new(store: &'a mut Store, database: &'a mut dyn Database) -> Self {
        Self { store, database }
    }

    pub fn clock(&self) -> &Clock {
        &self.store.clock
    }

    pub fn replica(&self) -> Option<Id> {
        self.store.replica.clone()
    }

    pub fn run_id(&self) -> Id {
        self.store.run_id.clone()
    }

    pub fn audit_head(&self) -> (Digest, u64) {
        self.store.log.synced_head()
    }

    pub fn query(&mut self, sql: &str, values: &[Cell]) -> Result<Rows> {
        self.database.query(sql, values)
    }

    pub fn execute(&mut self, sql: &str, values: &[Cell]) -> Result<()> {
        self.store.written = true;
        self.database.execute(sql, values)
    }

    /// Runs a query for one sealed cell and unseals it. Returns `None` if there is no such row.
    pub fn query_sealed<T: DeserializeOwned>(
        &mut self,
        place: &str,
        sql: &str,
        values: &[Cell],
    ) -> Result<Option<T>> {
        let Some(sealed) = self.query(sql, values)?.first::<Vec<u8>>()? else { return Ok(None) };
        let value = self.unseal(place, &sealed)?;
        Ok(Some(value))
    }

    /// Stores an audit record with the change that it describes.
    pub fn record(&mut self, event: &str, about: Subject<'_>, details: impl Serialize) -> Result<()> {
        let record = Record::new(event, self.clock().now(), about, details);
        self.store.outbox_position += 1;
        let position = self.store.outbox_position;
        let sealed = self.store.cipher.seal(self.store.outbox_place(position).as_bytes(), record.as_bytes());
        self.execute(
            "INSERT INTO outbox VALUES ($1, $2, $3)",
            &[self.store.outbox_name().into(), position.into(), sealed.into()],
        )?;
        self.store.effects.push(Effect::Recorded(position, record));
        Ok(())
    }

    /// Records an event in the audit log and in the action's own timeline.
    pub fn record_in_timeline(
        &mut self,
        action: &mut Action,
        event: &str,
        details: impl Serialize,
    ) -> Result<()> {
        self.record_entry(action, TimelineEntry::new(self.clock().now(), event), details)
    }

    /// As [`record_in_timeline`](Self::record_in_timeline), for an entry that says more, such as who acted.
    pub fn record_entry(
        &mut self,
        action: &mut Action,
        entry: TimelineEntry,
        details: impl Serialize,
    ) -> Result<()> {
        self.record(&entry.event, action.about(), details)?;
        action.state.timeline.push(entry);
        Ok(())
    }

    pub fn session(&mut self, id: &Id) -> Result<Option<Session>> {
        if let Some(MemoryRow::Session(session)) = self.store.memory.get(id) {
            return Ok(Some(session.clone()));
        }
        if self.is_single_server() {
            return Ok(None);
        }
        self.query_sealed(&format!("session {id}"), SELECT_SESSION, &[id.into()])
    }

    /// Unseals a row of `sessions` that another query returned.
    pub fn unseal_session(&mut self, SealedRow { id, sealed }: SealedRow) -> Result<Session> {
        let session = self.unseal(&format!("session {id}"), &sealed)?;
        self.predict_sealed(SELECT_SESSION, &[(&id).into()], Some(&sealed.into()));
        Ok(session)
    }

    /// The open sessions, as the earlier jobs of this batch have left them.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions = self.store.published.sessions().clone();
        for effect in &self.store.effects {
            match effect {
                Effect::Session(token_hash, Some(session)) => sessions.insert(*token_hash, session.clone()),
                Effect::Session(token_hash, None) => sessions.remove(token_hash),
                _ => None,
            };
        }
        sessions.into_values().collect()
    }

    pub fn put_session(&mut self, session: &Session) -> Result<()> {
        let sealed = self.seal(&format!("session {}", session.id), session);
        self.set_in_memory(&session.id, Some(MemoryRow::Session(session.clone())));
        let upsert =
            "INSERT INTO sessions VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed";
        self.predict_sealed(SELECT_SESSION, &[(&session.id).into()], Some(&sealed));
        self.execute(upsert, &[(&session.id).into(), sealed])?;
        self.store.effects.push(Effect::Session(session.token_hash, Some(Arc::new(session.clone()))));
        self.announce(&session.id)
    }

    pub fn remove_session(&mut self, session: &Session) -> Result<()> {
        self.set_in_memory(&session.id, None);
        self.predict_sealed(SELECT_SESSION, &[(&session.id).into()], None);
        self.execute("DELETE FROM sessions WHERE id = $1", &[(&session.id).into()])?;
        self.store.effects.push(Effect::Session(session.token_hash, None));
        self.announce(&session.id)
    }

    pub fn put_card(&mut self, id: &Id, card: &CardContent) -> Result<()> {
        let summary =
            self.store.cipher.seal(format!("summary {id}").as_bytes(), card.summary.get().as_bytes());
        let plan = self.store.cipher.seal(format!("plan {id}").as_bytes(), card.plan.as_bytes());
        self.store.effects.extend(RecentCard::of(card).map(Effect::CardStored));
        self.execute("INSERT INTO cards VALUES ($1, $2, $3)", &[id.into(), summary.into(), plan.into()])
    }

    /// Reads one part of an action's card. `part` is `summary` or `plan`.
    pub fn card<T: DeserializeOwned>(&mut self, id: &Id, part: &'static str) -> Result<T> {
        let select = format!("SELECT {part} FROM cards WHERE id = $1");
        self.query_sealed(&format!("{part} {id}"), &select, &[id.into()])?.ok_or(LedgerError::Tampered)
    }

    pub fn item(&mut self, id: &Id, position: usize) -> Result<Option<Item>> {
        self.query_sealed(&format!("item {id} {position}"), SELECT_ITEM, &[id.into(), position.into()])
    }

    pub fn items(&mut self, id: &Id) -> Result<Vec<(usize, Item)>> {
        let select = "SELECT position, sealed FROM items WHERE action = $1 ORDER BY position";
        let mut items = Vec::new();
        for row in self.query(select, &[id.into()])?.all::<NumberedRow>()? {
            let item = self.unseal(&format!("item {id} {}", row.position), &row.sealed)?;
            items.push((row.position as usize, item));
        }
        Ok(items)
    }

    pub fn put_item(&mut self, id: &Id, position: usize, item: &Item) -> Result<()> {
        let sealed = self.seal(&format!("item {id} {position}"), item);
        let upsert = "INSERT INTO items VALUES ($1, $2, $3) \
            ON CONFLICT (action, position) DO UPDATE SET sealed = excluded.sealed";
        self.predict_sealed(SELECT_ITEM, &[id.into(), position.into()], Some(&sealed));
        self.execute(upsert, &[id.into(), position.into(), sealed])
    }

    pub fn pauses(&mut self) -> Result<Pauses> {
        if let Some(MemoryRow::Pauses(pauses)) = self.store.memory.get(&PAUSES.into()) {
            return Ok(pauses.clone());
        }
        Ok(self.switch(PAUSES)?.unwrap_or_default())
    }

    pub fn put_pauses(&mut self, pauses: &Pauses) -> Result<()> {
        self.set_in_memory(&PAUSES.into(), Some(MemoryRow::Pauses(pauses.clone())));
        self.announce(&PAUSES.into())?;
        self.put_switch(PAUSES, pauses)
    }

    /// Reads a row of `switches`, the table of settings that apply to the whole ledger.
    pub fn switch<T: DeserializeOwned>(&mut self, id: &str) -> Result<Option<T>> {
        self.query_sealed(id, SELECT_SWITCH, &[id.into()])
    }

    pub fn put_switch(&mut self, id: &str, value: &impl Serialize) -> Result<()> {
        let sealed = self.seal(id, value);
        let upsert =
            "INSERT INTO switches VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed";
        self.predict_sealed(SELECT_SWITCH, &[id.into()], Some(&sealed));
        self.execute(upsert, &[id.into(), sealed])
    }

    /// Copies a row of `switches` into a single server's memory at start. From then on, deleting or restoring
    /// the row under that server has no effect.
    pub fn cache_switch(&mut self, id: &str) -> Result<()> {
        let json = self.switch(id)?;
        self.set_in_memory(&id.into(), Some(MemoryRow::Switch(json)));
        Ok(())
    }

    /// Reads a row that was [cached](Self::cache_switch) at start. A missing one reads as the default.
    pub fn cached_switch<T: DeserializeOwned + Default>(&mut self, id: &str) -> Result<T> {
        match self.store.memory.get(&id.into()) {
            Some(MemoryRow::Switch(Some(json))) => {
                // Not `from_str`, which would compile each row's deserialiser a second time.
                serde_json::from_slice(json.get().as_bytes()).map_err(|_| LedgerError::Tampered)
            }
            Some(_) => Ok(T::default()),
            None => Ok(self.switch(id)?.unwrap_or_default()),
        }
    }

    pub fn put_cached_switch(&mut self, id: &str, value: &impl Serialize) -> Result<()> {
        self.set_in_memory(&id.into(), Some(MemoryRow::Switch(Some(to_raw_json(value)))));
        self.put_switch(id, value)
    }

    /// Wakes the watchers of `id` after the commit, here and on every other replica.
    pub fn announce(&mut self, id: &Id) -> Result<()> {
        self.store.effects.push(Effect::Changed(id.clone()));
        self.add_to_feed(id)
    }

    /// Encrypts a value and binds it to `place`, so that it cannot be moved to another row.
    pub fn seal(&self, place: &str, value: &impl Serialize) -> Cell {
        self.store.cipher.seal(place.as_bytes(), &to_json(value)).into()
    }

    pub fn unseal<T: DeserializeOwned>(&self, place: &str, sealed: &[u8]) -> Result<T> {
        let plain = self.store.cipher.open(place.as_bytes(), sealed).ok_or(LedgerError::Tampered)?;
        serde_json::from_slice(&plain).map_err(|_| LedgerError::Tampered)
    }

    /// Sets or removes a single server's copy of a row in memory. Replicas keep no such copies.
    pub fn set_in_memory(&mut self, id: &Id, row: Option<MemoryRow>) {
        if !self.is_single_server() {
            return;
        }
        let before = match row {
            Some(row) => self.store.memory.insert(id.clone(), row),
            None => self.store.memory.remove(id),
        };
        self.store.effects.push(Effect::MemoryChanged(id.clone(), before));
    }

    pub fn is_single_server(&self) -> bool {
        self.store.replica.is_none()
    }

    /// Hints at what the query for a row will return after this transaction's write.
    pub fn predict_sealed(&mut self, select: &str, key: &[Cell], sealed: Option<&Cell>) {
        if !self.is_single_server() {
            self.database.predict(Query::new(select, key), Rows::of_one("sealed", sealed.cloned()));
        }
    }
}
