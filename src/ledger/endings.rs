//! The sessions that a person most recently denied or ended. The sessions themselves are gone and grant
//! nothing. This is kept only to tell their agents and other approvers who ended them, and why. An ending is
//! kept past its session's time, since a client that slept must still learn not to open another.

use std::sync::Arc;

use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};

use super::rows::{Session, TimelineEntry};
use super::store::Effect;
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::Id;

/// The id of the row that lists them, oldest first.
pub(super) const ENDINGS: &str = "session endings";
const KEPT: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionEnding {
    pub session: Session,
    /// Its `event` is `denied` or `ended`.
    pub entry: TimelineEntry,
}

impl Ledger {
    pub fn session_ending(&self, id: &Id) -> Option<SessionEnding> {
        self.published.endings.load().iter().find(|ending| ending.session.id == *id).cloned()
    }

    /// The ending of the last session that had this token. An agent's standing sessions all have the same.
    pub fn session_ending_by_token(&self, token_hash: &Digest) -> Option<SessionEnding> {
        let endings = self.published.endings.load();
        endings.iter().rfind(|ending| ending.session.token_hash == *token_hash).cloned()
    }
}

impl Tx<'_> {
    /// Call this before the session is removed, so that whoever that wakes can read why.
    pub(super) fn note_ending(&mut self, session: &Session, entry: TimelineEntry) -> Result<()> {
        let mut endings: Vec<SessionEnding> = self.cached_switch(ENDINGS)?;
        endings.push(SessionEnding { session: session.clone(), entry });
        endings.drain(..endings.len().saturating_sub(KEPT));
        self.put_cached_switch(ENDINGS, &endings)?;
        self.store.effects.push(Effect::Endings(endings));
        self.add_to_feed(&ENDINGS.into())
    }

    pub(super) fn load_endings(&mut self) -> Result<()> {
        let endings = self.cached_switch(ENDINGS)?;
        self.store.published.endings.store(Arc::new(endings));
        Ok(())
    }
}
