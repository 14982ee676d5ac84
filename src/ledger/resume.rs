//! Bringing memory up to date with the database: at start, after a commit whose fate is
//! unknown, and with what other replicas did.

use std::sync::Arc;

use super::pause::PAUSES;
use super::rows::{Action, Session};
use super::store::{Effect, Held};
use super::tx::Tx;
use super::{LedgerError, Result};
use crate::audit::Record;
use crate::base::Id;

/// A sealed row by which a ledger knows its vault.
const VAULT: &str = "vault";

impl Tx<'_> {
    /// Takes up where the last process left off. Its sessions go on. Its open cards do only among replicas.
    pub(super) fn resume(&mut self) -> Result<()> {
        match self.first("SELECT sealed FROM switches WHERE id = $1", &[VAULT.into()])? {
            Some(sealed) => self.open(VAULT, &sealed).map_err(|_| LedgerError::OtherVault)?,
            None => drop(
                self.run("INSERT INTO switches VALUES ($1, $2)", &[VAULT.into(), self.seal(VAULT, &())])?,
            ),
        }
        self.join()?;
        self.recopy()?;
        let pauses = self.pauses()?;
        self.hold(&PAUSES.into(), Some(Held::Pauses(pauses)));
        self.reload()?;
        if !self.is_alone() {
            return Ok(());
        }
        let unfinished = "SELECT id, sealed FROM actions WHERE status IN ('confirmation_required', 'in_progress', 'unknown')";
        for row in self.run(unfinished, &[])? {
            let mut action: Action = self.open(&format!("action {}", row[0].text()), &row[1])?;
            if action.is_open() {
                self.expire(&mut action, "the server restarted")?;
            } else if !action.status().is_final() {
                self.hold(&action.id.clone(), Some(Held::Action(action.into())));
            }
        }
        Ok(())
    }

    /// Runs before each batch's own work.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if self.store.in_doubt {
            self.recopy()?;
        }
        if self.is_alone() {
            return Ok(());
        }
        let mut seen = self.store.seen;
        match self.news(&mut seen)? {
            Some(news) if !self.store.in_doubt => news.iter().try_for_each(|id| self.learn(id))?,
            _ => self.reload()?,
        }
        self.store.seen = seen;
        Ok(())
    }

    /// Queues for the log whatever was committed and has not reached it.
    fn recopy(&mut self) -> Result<()> {
        let waiting =
            "SELECT position, sealed FROM outbox WHERE replica = $1 AND position > $2 ORDER BY position";
        for row in self.run(waiting, &[self.store.outbox(), self.store.log.copied().ledger.into()])? {
            let position = row[0].integer() as u64;
            let record = self
                .store
                .cipher
                .open(self.store.outbox_place(position).as_bytes(), row[1].bytes())
                .ok_or(LedgerError::Tampered)?;
            self.store.effects.push(Effect::Recorded(position, Record::from_bytes(record.to_vec())));
            self.store.outbox_position = self.store.outbox_position.max(position);
        }
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        let mut sessions = Vec::new();
        for row in self.run("SELECT id, sealed FROM sessions", &[])? {
            let session: Session = self.open(&format!("session {}", row[0].text()), &row[1])?;
            self.hold(&session.id, Some(Held::Session(session.clone())));
            sessions.push(Arc::new(session));
        }
        self.store.published.replace_sessions(|_| true, sessions);
        self.load_revoked()?;
        self.store.published.announce_all();
        Ok(())
    }

    /// Another replica committed this, so it is published at once.
    fn learn(&mut self, id: &Id) -> Result<()> {
        if id.as_str().starts_with("ses_") {
            let session = self.session(id)?.map(Arc::new);
            self.store.published.replace_sessions(|session| session.id == *id, session);
        } else if id.as_str() == super::sessions::REVOKED {
            self.load_revoked()?;
        }
        self.store.published.announce(id.clone());
        Ok(())
    }

    fn load_revoked(&mut self) -> Result<()> {
        let revoked = self.run("SELECT identity FROM revoked", &[])?;
        self.store
            .published
            .revoke(revoked.iter().flatten().filter_map(|identity| identity.text().parse().ok()));
        Ok(())
    }
}
