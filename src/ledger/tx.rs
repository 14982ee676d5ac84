//! Reading and writing rows within a transaction. All sealing happens here.

use std::sync::Arc;

use ifmatch_vault::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::database::Cell;
use super::pause::{PAUSES, Pauses};
use super::rows::{Action, Item, Moment, Session, Status};
use super::store::{Effect, Held, Store};
use super::{LedgerError, Result};
use crate::audit::{Record, Subject};
use crate::base::{Clock, Id, to_json};

pub(super) struct Tx<'a> {
    pub store: &'a mut Store,
}

impl<'a> Tx<'a> {
    pub fn new(store: &'a mut Store) -> Self {
        Self { store }
    }

    pub fn clock(&self) -> &Clock {
        &self.store.clock
    }

    pub fn replica(&self) -> Option<Id> {
        self.store.replica.clone()
    }

    pub fn run_id(&self) -> Id {
        self.store.run.clone()
    }

    pub fn audit_head(&self) -> (Digest, u64) {
        self.store.log.synced_head()
    }

    pub fn run(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Vec<Cell>>> {
        self.store.written |= !sql.starts_with("SELECT");
        self.store.database.run(sql, values)
    }

    /// The first cell of a query's first row.
    pub fn first(&mut self, sql: &str, values: &[Cell]) -> Result<Option<Cell>> {
        Ok(self.run(sql, values)?.into_iter().flatten().next())
    }

    /// Stores an audit record with the change that it describes.
    pub fn record(&mut self, event: &str, about: Subject<'_>, details: impl Serialize) -> Result<()> {
        let record = Record::new(event, self.clock().now(), about, details);
        self.store.outbox_position += 1;
        let position = self.store.outbox_position;
        let sealed = self.store.cipher.seal(self.store.outbox_place(position).as_bytes(), record.as_bytes());
        self.run(
            "INSERT INTO outbox VALUES ($1, $2, $3)",
            &[self.store.outbox(), position.into(), sealed.into()],
        )?;
        self.store.effects.push(Effect::Recorded(position, record));
        Ok(())
    }

    /// Records an event in the audit log and in the action's own timeline.
    pub fn note(
        &mut self,
        action: &mut Action,
        event: &str,
        by: Option<&str>,
        details: impl Serialize,
    ) -> Result<()> {
        action.state.timeline.push(Moment {
            time: self.clock().now(),
            event: event.to_owned(),
            by: by.map(str::to_owned),
        });
        self.record(event, action.about(), details)
    }

    pub fn session(&mut self, id: &Id) -> Result<Option<Session>> {
        let sealed = match self.store.held.get(id) {
            Some(Held::Session(session)) => return Ok(Some(session.clone())),
            _ if self.is_alone() => None,
            _ => self.first("SELECT sealed FROM sessions WHERE id = $1", &[id.into()])?,
        };
        sealed.map(|sealed| self.open(&format!("session {id}"), &sealed)).transpose()
    }

    /// From memory, as of the last commit.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.store.published.sessions().values().cloned().collect()
    }

    /// Sessions written since the last commit, which [`sessions`](Self::sessions) lacks.
    pub fn uncommitted_sessions(&self) -> Vec<Arc<Session>> {
        let written =
            |effect: &Effect| if let Effect::Session(_, session) = effect { session.clone() } else { None };
        self.store.effects.iter().filter_map(written).collect()
    }

    pub fn put_session(&mut self, session: &Session) -> Result<()> {
        let sealed = self.seal(&format!("session {}", session.id), session);
        self.hold(&session.id, Some(Held::Session(session.clone())));
        let upsert =
            "INSERT INTO sessions VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed";
        self.run(upsert, &[(&session.id).into(), sealed])?;
        self.store.effects.push(Effect::Session(session.token_hash, Some(Arc::new(session.clone()))));
        self.announce(&session.id)
    }

    pub fn remove_session(&mut self, session: &Session) -> Result<()> {
        self.hold(&session.id, None);
        self.run("DELETE FROM sessions WHERE id = $1", &[(&session.id).into()])?;
        self.store.effects.push(Effect::Session(session.token_hash, None));
        self.announce(&session.id)
    }

    /// An action as it stands now: a card past its time is expired on the way.
    pub fn action(&mut self, id: &Id) -> Result<Option<Action>> {
        let mut action = match self.store.held.get(id) {
            Some(Held::Action(action)) => Some(Action::clone(action)),
            _ => self.stored_action(id)?,
        };
        if let Some(action) =
            action.as_mut().filter(|action| action.is_open() && self.clock().passed(action.expires))
        {
            self.expire(action, "its time ran out")?;
        }
        Ok(action)
    }

    /// The actions whose ids a query gives. One that was tampered with is left out.
    pub fn actions(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Action>> {
        let mut actions = Vec::new();
        for id in self.run(sql, values)?.iter().flatten() {
            match self.action(&id.text().into()) {
                Err(LedgerError::Tampered) => {}
                found => actions.extend(found?),
            }
        }
        Ok(actions)
    }

    pub fn with_status(&mut self, status: Status) -> Result<Vec<Action>> {
        let mut actions = self
            .actions("SELECT id FROM actions WHERE status = $1 ORDER BY created", &[status.word().into()])?;
        actions.retain(|action| action.status() == status);
        Ok(actions)
    }

    pub fn put_action(&mut self, action: &Action) -> Result<()> {
        let sealed = self.seal(&format!("action {}", action.id), action);
        self.hold(&action.id, (!action.status().is_final()).then(|| Held::Action(action.clone().into())));
        let finished = match action.status() {
            // A denial holds until its card would have expired.
            Status::Denied => action.expires.wall.into(),
            status if status.is_final() => self.clock().now().into(),
            _ => Cell::Null,
        };
        self.run(
            "INSERT INTO actions VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO UPDATE \
             SET status = excluded.status, finished = excluded.finished, sealed = excluded.sealed",
            &[
                (&action.id).into(),
                (&action.session).into(),
                action.agent.as_str().into(),
                action.call.into(),
                action.subject.into(),
                action.status().word().into(),
                action.created.into(),
                finished,
                sealed,
            ],
        )?;
        self.announce(&action.id)
    }

    pub fn expire(&mut self, action: &mut Action, why: &str) -> Result<()> {
        action.state.status = Status::Expired;
        action.state.message =
            Some(format!("The card expired because {why}. Nothing was done; propose it again."));
        self.note(action, "expired", None, json!({ "cause": why }))?;
        self.put_action(action)
    }

    pub fn put_card(&mut self, id: &Id, summary: &[u8], plan: &[u8]) -> Result<()> {
        let [summary, plan] = [("summary", summary), ("plan", plan)]
            .map(|(part, json)| self.store.cipher.seal(format!("{part} {id}").as_bytes(), json));
        self.run("INSERT INTO cards VALUES ($1, $2, $3)", &[id.into(), summary.into(), plan.into()]).map(drop)
    }

    /// `part` is `summary` or `plan`.
    pub fn card<T: DeserializeOwned>(&mut self, id: &Id, part: &'static str) -> Result<T> {
        let sealed = self.first(&format!("SELECT {part} FROM cards WHERE id = $1"), &[id.into()])?;
        self.open(&format!("{part} {id}"), &sealed.ok_or(LedgerError::Tampered)?)
    }

    pub fn item(&mut self, id: &Id, position: usize) -> Result<Option<Item>> {
        let sealed = self.first(
            "SELECT sealed FROM items WHERE action = $1 AND position = $2",
            &[id.into(), position.into()],
        )?;
        sealed.map(|sealed| self.open(&format!("item {id} {position}"), &sealed)).transpose()
    }

    pub fn items(&mut self, id: &Id) -> Result<Vec<(usize, Item)>> {
        let rows =
            self.run("SELECT position, sealed FROM items WHERE action = $1 ORDER BY position", &[id.into()])?;
        rows.iter()
            .map(|row| {
                Ok((
                    row[0].integer() as usize,
                    self.open(&format!("item {id} {}", row[0].integer()), &row[1])?,
                ))
            })
            .collect()
    }

    pub fn put_item(&mut self, id: &Id, position: usize, item: &Item) -> Result<()> {
        let sealed = self.seal(&format!("item {id} {position}"), item);
        let upsert = "INSERT INTO items VALUES ($1, $2, $3) ON CONFLICT (action, position) DO UPDATE SET sealed = excluded.sealed";
        self.run(upsert, &[id.into(), position.into(), sealed]).map(drop)
    }

    pub fn pauses(&mut self) -> Result<Pauses> {
        if let Some(Held::Pauses(pauses)) = self.store.held.get(&PAUSES.into()) {
            return Ok(pauses.clone());
        }
        let sealed = self.first("SELECT sealed FROM switches WHERE id = $1", &[PAUSES.into()])?;
        sealed.map_or(Ok(Pauses::default()), |sealed| self.open(PAUSES, &sealed))
    }

    pub fn put_pauses(&mut self, pauses: &Pauses) -> Result<()> {
        let sealed = self.seal(PAUSES, pauses);
        self.hold(&PAUSES.into(), Some(Held::Pauses(pauses.clone())));
        self.announce(&PAUSES.into())?;
        let upsert =
            "INSERT INTO switches VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed";
        self.run(upsert, &[PAUSES.into(), sealed]).map(drop)
    }

    pub fn announce(&mut self, id: &Id) -> Result<()> {
        self.store.effects.push(Effect::Changed(id.clone()));
        self.broadcast(id)
    }

    pub fn seal(&self, place: &str, value: &impl Serialize) -> Cell {
        self.store.cipher.seal(place.as_bytes(), &to_json(value)).into()
    }

    pub fn open<T: DeserializeOwned>(&self, place: &str, sealed: &Cell) -> Result<T> {
        let plain = self.store.cipher.open(place.as_bytes(), sealed.bytes()).ok_or(LedgerError::Tampered)?;
        serde_json::from_slice(&plain).map_err(|_| LedgerError::Tampered)
    }

    pub fn hold(&mut self, id: &Id, row: Option<Held>) {
        if self.is_alone() {
            let before = match row {
                Some(row) => self.store.held.insert(id.clone(), row),
                None => self.store.held.remove(id),
            };
            self.store.effects.push(Effect::Held(id.clone(), before));
        }
    }

    pub fn is_alone(&self) -> bool {
        self.store.replica.is_none()
    }

    fn stored_action(&mut self, id: &Id) -> Result<Option<Action>> {
        let sealed = self.first("SELECT sealed FROM actions WHERE id = $1", &[id.into()])?;
        match sealed.map(|sealed| self.open::<Action>(&format!("action {id}"), &sealed)).transpose()? {
            // A lone server holds every unfinished action, so this one was put back.
            Some(action) if !action.status().is_final() && self.is_alone() => Err(LedgerError::Tampered),
            action => Ok(action),
        }
    }
}
