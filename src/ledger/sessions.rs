//! Opening, authorising and ending sessions.

use std::sync::Arc;

use ifmatch_vault::Digest;
use serde_json::{Value, json};

use super::rows::{Session, SessionStatus};
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::{Id, Limits};

/// What subscribers and replicas see when a token is revoked.
pub(super) const REVOKED: &str = "revoked";

/// An agent has too much open: the limit's name and its value.
#[derive(Debug)]
pub struct Crowded(pub &'static str, pub usize);

impl Ledger {
    /// From memory, so that reads never touch the database.
    pub fn session_by_token(&self, token_hash: &Digest) -> Option<Arc<Session>> {
        self.published.sessions().get(token_hash).cloned()
    }

    /// Oldest first.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions: Vec<_> = self.published.sessions().values().cloned().collect();
        sessions.sort_by(|a, b| (a.opened, &a.id).cmp(&(b.opened, &b.id)));
        sessions
    }

    /// Does nothing if a session with this token is already open, as a standing one may be.
    pub async fn open_session(&self, session: Session, limits: Limits) -> Result<Result<(), Crowded>> {
        self.transact(move |tx| {
            // Another replica may just have revoked it. With no session stored, the token that goes out opens nothing.
            if tx.store.published.is_revoked(&session.agent_identity) {
                return Ok(Ok(()));
            }
            let own = tx.sessions_of(&session.agent);
            if let Some(same) = own.iter().find(|other| other.token_hash == session.token_hash) {
                if !tx.clock().passed(same.ends) {
                    return Ok(Ok(()));
                }
                tx.end_session(same, json!({ "cause": "its time ran out" }))?;
            }
            if own.len() >= limits.sessions {
                return Ok(Err(Crowded("sessions", limits.sessions)));
            }
            if session.status == SessionStatus::Pending && tx.open_cards(&session.agent)? >= limits.open_cards
            {
                return Ok(Err(Crowded("open_cards", limits.open_cards)));
            }
            tx.put_session(&session)?;
            let details =
                json!({ "label": session.label, "status": session.status, "standing": session.standing });
            tx.record("session_opened", session.about(), details).map(Ok)
        })
        .await
    }

    /// False unless the session was pending.
    pub async fn decide_session(&self, id: Id, approve: bool, details: Value) -> Result<bool> {
        self.transact(move |tx| {
            let pending = tx.session(&id)?.filter(|session| {
                session.status == SessionStatus::Pending && !tx.clock().passed(session.ends)
            });
            let Some(session) = pending else { return Ok(false) };
            if approve {
                tx.put_session(&Session { status: SessionStatus::Active, ..session.clone() })?;
            } else {
                tx.remove_session(&session)?;
            }
            tx.record(if approve { "session_approved" } else { "session_denied" }, session.about(), details)
                .map(|()| true)
        })
        .await
    }

    /// Whether an agent's or approver's token was removed from any copy of the vault. That is for good.
    pub fn is_revoked(&self, identity: &Digest) -> bool {
        self.published.is_revoked(identity)
    }

    /// Revokes tokens for every replica, and ends their agents' sessions in the same step.
    pub async fn revoke(&self, identities: Vec<Digest>) -> Result<()> {
        self.published.revoke(identities.iter().copied());
        self.transact(move |tx| {
            for identity in &identities {
                if tx
                    .first(
                        "INSERT INTO revoked VALUES ($1) ON CONFLICT DO NOTHING RETURNING identity",
                        &[(*identity).into()],
                    )?
                    .is_some()
                {
                    tx.announce(&REVOKED.into())?;
                }
            }
            let sessions = tx
                .sessions()
                .into_iter()
                .chain(tx.uncommitted_sessions())
                .filter(|session| identities.contains(&session.agent_identity));
            sessions
                .into_iter()
                .try_for_each(|session| tx.end_session(&session, json!({ "cause": "its agent was removed" })))
        })
        .await
    }

    /// Ends each session that `ends` picks and voids its cards. Returns how many.
    pub async fn end_sessions(
        &self,
        details: Value,
        ends: impl Fn(&Session) -> bool + Send + 'static,
    ) -> Result<usize> {
        self.transact(move |tx| {
            let ending: Vec<_> = tx.sessions().into_iter().filter(|session| ends(session)).collect();
            ending
                .iter()
                .try_for_each(|session| tx.end_session(session, details.clone()))
                .map(|()| ending.len())
        })
        .await
    }
}

impl Tx<'_> {
    pub(super) fn session_is_active(&mut self, id: &Id) -> Result<bool> {
        Ok(self.session(id)?.is_some_and(|session| {
            session.status == SessionStatus::Active && !self.clock().passed(session.ends)
        }))
    }

    /// What of this agent's is waiting: cards and pending sessions.
    pub(super) fn open_cards(&mut self, agent: &str) -> Result<usize> {
        let cards = self.first(
            "SELECT count(*) FROM actions WHERE status = 'confirmation_required' AND agent = $1",
            &[agent.into()],
        )?;
        let pending =
            self.sessions_of(agent).iter().filter(|session| session.status == SessionStatus::Pending).count();
        Ok(cards.map_or(0, |count| count.integer() as usize) + pending)
    }

    fn sessions_of(&self, agent: &str) -> Vec<Arc<Session>> {
        self.sessions()
            .into_iter()
            .chain(self.uncommitted_sessions())
            .filter(|session| session.agent == agent)
            .collect()
    }

    fn end_session(&mut self, session: &Session, details: Value) -> Result<()> {
        self.remove_session(session)?;
        self.record("session_ended", session.about(), details)?;
        let open = "SELECT id FROM actions WHERE status = 'confirmation_required' AND session = $1";
        let cards = self.actions(open, &[(&session.id).into()])?;
        cards
            .into_iter()
            .filter(|card| card.is_open())
            .try_for_each(|mut card| self.expire(&mut card, "its session ended"))
    }
}
