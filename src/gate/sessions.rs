//! Who is calling. An agent's token opens sessions, and only a session's token calls.

use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::{Digest, SessionMode, Token, TokenKind};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::Gate;
use super::refusal::{Code, Refusal};
use super::reply::{Outcome, Reply};
use super::setup::{Agent, Offer};
use crate::base::Id;
use crate::ledger::{Session, SessionStatus};

const SESSION_LIFE: Duration = Duration::from_secs(12 * 60 * 60);

/// A session whose token was presented and whose agent still exists. Only the gate makes one.
#[derive(Clone)]
pub struct Caller {
    pub(super) session: Arc<Session>,
    pub(super) agent: Arc<Agent>,
}

impl Caller {
    pub fn session_id(&self) -> &Id {
        &self.session.id
    }

    /// What this agent may call, in order of name.
    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.agent.offers.values().map(|offer| &**offer)
    }
}

impl Gate {
    /// The refusal is ready to send.
    pub fn caller(&self, session_token: &str) -> Result<Caller, Reply> {
        self.caller_by_hash(&Digest::of(session_token)).ok_or_else(|| self.refuse(None, None, &no_session()))
    }

    /// For a client that can only send a fixed token: a session's token as usual, or an
    /// agent's, which then has one standing session.
    pub async fn standing_caller(&self, token: &str) -> Result<Caller, Reply> {
        let Some(agent) = self.agent(token) else { return self.caller(token) };
        let token_hash = self.hash_key.mac(&[b"standing session", &agent.identity.0]);
        if self.caller_by_hash(&token_hash).is_none() {
            self.begin_session(&agent, token_hash, None, true)
                .await
                .map_err(|refusal| self.refuse_agent(&agent, &refusal))?;
        }
        self.caller_by_hash(&token_hash).ok_or_else(|| self.refuse(None, None, &no_session()))
    }

    /// Refuses a request without opening a session for it, and records whose token it bore.
    pub fn refuse_bearer(&self, token: &str, refusal: &Refusal) -> Reply {
        match self.agent(token) {
            Some(agent) => self.refuse_agent(&agent, refusal),
            None => self.refuse(self.caller_by_hash(&Digest::of(token)).as_ref(), None, refusal),
        }
    }

    /// The same caller under the present vault and policies, for a face that holds one for long.
    pub fn caller_now(&self, caller: &Caller) -> Result<Caller, Reply> {
        self.caller_by_hash(&caller.session.token_hash).ok_or_else(|| self.refuse(None, None, &no_session()))
    }

    pub async fn open_session(&self, agent_token: &str, label: Result<Option<String>, Refusal>) -> Reply {
        let Some(agent) = self.agent(agent_token) else {
            let refusal = Refusal::new(Code::Unauthenticated, "this is not an agent's token");
            return self.refuse(None, None, &refusal.then("Use the token that `ifmatch agent add` printed."));
        };
        let token = Token::generate(TokenKind::Session);
        match async { self.begin_session(&agent, token.hash(), label?, false).await }.await {
            Ok(session) => {
                let mut body = session_json(&session);
                body["token"] = token.expose_secret().into();
                self.reply(Outcome::Created, &body)
            }
            Err(refusal) => self.refuse_agent(&agent, &refusal),
        }
    }

    /// Waits up to `wait` while the session is pending.
    pub async fn session_state(&self, caller: &Caller, wait: Duration) -> Reply {
        let (mut watch, deadline) = (self.ledger.watch(&caller.session.id), Instant::now() + wait);
        loop {
            let Some(Caller { session, .. }) = self.caller_by_hash(&caller.session.token_hash) else {
                let refusal = Refusal::new(Code::Unauthenticated, "the session was denied or has ended");
                return self.refuse(None, None, &refusal.then("Tell your user before you open another."));
            };
            let changed = self.stopping.run_until_cancelled(timeout_at(deadline, watch.changed()));
            if session.status == SessionStatus::Active || !matches!(changed.await, Some(Ok(()))) {
                return self.reply(Outcome::Described, &session_json(&session));
            }
        }
    }

    pub async fn end_own_session(&self, caller: &Caller) -> Reply {
        let id = caller.session.id.clone();
        match self
            .ledger
            .end_sessions(json!({ "cause": "the agent ended it" }), move |session| session.id == id)
            .await
        {
            Ok(_) => self.reply(Outcome::Described, &json!({ "id": caller.session.id, "status": "ended" })),
            Err(error) => self.refuse(Some(caller), None, &error.into()),
        }
    }

    pub fn operations(&self, caller: &Caller) -> Reply {
        let describe = |offer: &Offer| {
            let action = &offer.action;
            let approval = action.approval.fixed().map_or("varies", |mode| mode.word());
            let (is_change, reversible) =
                (action.change().is_some(), action.change().is_none_or(|change| change.reversible));
            json!({
                "name": action.name, "description": action.description, "approval": approval,
                "input_schema": action.signature.schema(), "is_change": is_change, "reversible": reversible,
                "tool": action.tool_name(),
            })
        };
        self.reply(Outcome::Described, &json!({ "items": caller.offers().map(describe).collect::<Vec<_>>() }))
    }

    pub(super) fn caller_by_hash(&self, token_hash: &Digest) -> Option<Caller> {
        let session =
            self.ledger.session_by_token(token_hash).filter(|session| !self.clock().passed(session.ends))?;
        Some(Caller { agent: self.setup.load().agents.get(&session.agent_identity)?.clone(), session })
    }

    pub(super) fn agent(&self, token: &str) -> Option<Arc<Agent>> {
        self.setup
            .load()
            .agents
            .get(&Digest::of(token))
            .filter(|agent| !self.ledger.is_revoked(&agent.identity))
            .cloned()
    }

    async fn begin_session(
        &self,
        agent: &Agent,
        token_hash: Digest,
        label: Option<String>,
        standing: bool,
    ) -> Result<Session, Refusal> {
        self.throttle.admit(agent, self.limits())?;
        let session = Session {
            id: Id::generate("ses"),
            token_hash,
            agent: agent.name.clone(),
            agent_identity: agent.identity,
            label: label.map(|label| self.agents_words(&label, 300)),
            standing,
            status: if agent.sessions == SessionMode::Auto {
                SessionStatus::Active
            } else {
                SessionStatus::Pending
            },
            opened: self.clock().now(),
            ends: self.clock().after(SESSION_LIFE),
        };
        self.ledger.open_session(session.clone(), *self.limits()).await??;
        Ok(session)
    }
}

pub(super) fn no_session() -> Refusal {
    Refusal::new(Code::Unauthenticated, "this is not the token of an open session")
}

fn session_json(session: &Session) -> Value {
    json!({ "id": session.id, "status": session.status, "agent": session.agent, "expires_at": session.ends.wall })
}
