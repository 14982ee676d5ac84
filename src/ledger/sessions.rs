//! Opening, authorising and ending sessions.

use std::collections::HashSet;
use std::sync::Arc;

use ifmatch_vault::Digest;
use serde_json::{Value, json};

use super::cards::{Decision, Vote};
use super::rows::{NO_SESSION, Session, SessionStatus, TimelineEntry};
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::{Id, Limits};

/// The id that subscribers and replicas receive when a token is revoked.
pub(super) const REVOKED: &str = "revoked";

/// An agent has reached a limit on open sessions or cards.
#[derive(Debug)]
pub struct LimitReached {
    pub limit: &'static str,
    pub value: usize,
}

impl Ledger {
    /// Looks a session up in memory, so that an agent's reads never touch the database.
    pub fn session_by_token(&self, token_hash: &Digest) -> Option<Arc<Session>> {
        self.published.sessions().get(token_hash).cloned()
    }

    /// All sessions, oldest first.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions: Vec<_> = self.published.sessions().values().cloned().collect();
        sessions.sort_by(|a, b| (a.opened, &a.id).cmp(&(b.opened, &b.id)));
        sessions
    }

    /// Opens a session. Does nothing if one with this token is already open, as a standing session may be.
    pub async fn open_session(
        &self,
        mut session: Session,
        limits: Limits,
    ) -> Result<Result<(), LimitReached>> {
        self.transact(move |tx| {
            // Another replica may just have revoked the agent. No session is stored then, so the session
            // token that the caller returns grants nothing.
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
            if tx.standing_needs_approval(&session)? {
                session.status = SessionStatus::Pending;
            }
            if let Err(limit) = tx.check_session_limits(&session, &limits)? {
                return Ok(Err(limit));
            }
            // Lapsed sessions do not count against the limit, so the oldest is ended to bound their number.
            let own = tx.sessions_of(&session.agent);
            let lapsed = own.iter().filter(|other| other.has_lapsed());
            if own.len() >= limits.sessions
                && let Some(oldest) = lapsed.min_by_key(|other| other.opened)
            {
                tx.end_session(oldest, json!({ "cause": "its lease ran out" }))?;
            }
            tx.put_session(&session)?;
            let details =
                json!({ "label": session.label, "status": session.status, "standing": session.standing });
            tx.record("session_opened", session.about(), details)?;
            Ok(Ok(()))
        })
        .await
    }

    /// Approves or denies a pending session. Returns false if the session was not pending.
    pub async fn decide_session(&self, id: Id, vote: Vote) -> Result<bool> {
        self.transact(move |tx| {
            let Some(session) = tx.session(&id)? else { return Ok(false) };
            if session.status != SessionStatus::Pending || !session.is_live(tx.clock()) {
                return Ok(false);
            }
            let details =
                json!({ "approver": vote.by.approver, "comment": vote.comment, "assertion": vote.assertion });
            if vote.decision == Decision::Approve {
                tx.put_session(&Session { status: SessionStatus::Active, ..session.clone() })?;
                tx.allow_standing(&session)?;
                tx.record("session_approved", session.about(), details)?;
            } else {
                let denied = TimelineEntry::new(tx.clock().now(), "denied");
                tx.note_ending(
                    &session,
                    TimelineEntry { by: Some(vote.by.approver), comment: vote.comment, ..denied },
                )?;
                tx.remove_session(&session)?;
                tx.stop_standing(&session)?;
                tx.record("session_denied", session.about(), details)?;
            }
            Ok(true)
        })
        .await
    }

    /// True if this token or passkey was removed from any copy of the vault. A revocation is permanent.
    pub fn is_revoked(&self, identity: &Digest) -> bool {
        self.published.is_revoked(identity)
    }

    /// Revokes tokens for every replica, and ends their agents' sessions in the same step.
    pub async fn revoke(&self, identities: Vec<Digest>) -> Result<()> {
        self.published.revoke(identities.iter().copied());
        self.transact(move |tx| {
            let stored: HashSet<Digest> = tx.revoked()?.into_iter().collect();
            let new: HashSet<_> = identities.iter().filter(|identity| !stored.contains(identity)).collect();
            for &identity in &new {
                tx.execute("INSERT INTO revoked VALUES ($1)", &[(*identity).into()])?;
            }
            if !new.is_empty() {
                tx.announce(&REVOKED.into())?;
            }
            for session in tx.sessions() {
                if identities.contains(&session.agent_identity) {
                    tx.end_session(&session, json!({ "cause": "its agent was removed" }))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Ends a session at an approver's request. Returns false if there is no such session.
    pub async fn end_session_for_approver(&self, id: Id, approver: String) -> Result<bool> {
        self.transact(move |tx| {
            let Some(session) = tx.session(&id)? else { return Ok(false) };
            let ended = TimelineEntry::new(tx.clock().now(), "ended");
            tx.note_ending(&session, TimelineEntry { by: Some(approver.clone()), ..ended })?;
            tx.stop_standing(&session)?;
            tx.end_session(&session, json!({ "cause": "an approver ended it", "approver": approver }))?;
            Ok(true)
        })
        .await
    }

    /// Ends each session for which `ends` returns true, and expires its cards. Returns how many were ended.
    pub async fn end_sessions(
        &self,
        details: Value,
        ends: impl Fn(&Session) -> bool + Clone + Send + 'static,
    ) -> Result<usize> {
        self.transact(move |tx| {
            let ending: Vec<_> = tx.sessions().into_iter().filter(|session| ends(session)).collect();
            for session in &ending {
                tx.end_session(session, details.clone())?;
            }
            Ok(ending.len())
        })
        .await
    }
}

impl Tx<'_> {
    /// An undo has no session that could end.
    pub(super) fn session_is_active(&mut self, id: &Id) -> Result<bool> {
        if id.as_str() == NO_SESSION {
            return Ok(true);
        }
        let Some(session) = self.session(id)? else { return Ok(false) };
        Ok(session.status == SessionStatus::Active && session.is_live(self.clock()))
    }

    /// Checks that the agent's limits allow one more session like this one.
    pub(super) fn check_session_limits(
        &mut self,
        session: &Session,
        limits: &Limits,
    ) -> Result<Result<(), LimitReached>> {
        let not_lapsed = self.sessions_of(&session.agent).iter().filter(|other| !other.has_lapsed()).count();
        if not_lapsed >= limits.sessions {
            return Ok(Err(LimitReached { limit: "sessions", value: limits.sessions }));
        }
        if session.status == SessionStatus::Pending && self.has_waiting(&session.agent, limits.open_cards)? {
            return Ok(Err(LimitReached { limit: "open_cards", value: limits.open_cards }));
        }
        Ok(Ok(()))
    }

    pub(super) fn revoked(&mut self) -> Result<Vec<Digest>> {
        self.query("SELECT identity FROM revoked ORDER BY identity", &[])?.all()
    }

    /// True if at least `count` open cards and pending sessions of this agent are waiting for a decision.
    pub(super) fn has_waiting(&mut self, agent: &str, count: usize) -> Result<bool> {
        let pending = self
            .sessions_of(agent)
            .iter()
            .filter(|session| session.status == SessionStatus::Pending && !session.has_lapsed())
            .count();
        self.has_open_cards(agent, count.saturating_sub(pending))
    }

    fn sessions_of(&self, agent: &str) -> Vec<Arc<Session>> {
        let mut sessions = self.sessions();
        sessions.retain(|session| session.agent == agent);
        sessions
    }

    fn end_session(&mut self, session: &Session, details: Value) -> Result<()> {
        self.remove_session(session)?;
        self.record("session_ended", session.about(), details)?;
        self.end_cards_and_grants(session, "its session ended")
    }

    pub(super) fn end_cards_and_grants(&mut self, session: &Session, why: &str) -> Result<()> {
        let open = "SELECT id, sealed FROM actions WHERE status = 'confirmation_required' AND session = $1 ORDER BY id";
        let cards = self.actions(open, &[(&session.id).into()])?;
        for mut card in cards {
            if card.is_open() {
                self.expire(&mut card, why)?;
            }
        }
        self.end_grants(&json!({ "cause": why }), |grant| grant.session == session.id)?;
        Ok(())
    }
}
