//! What approvers see and decide. The API, the terminal, the console and Slack all come through here.

use std::sync::Arc;

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast;

use super::card::{Shown, Summary};
use super::plan::Plan;
use super::setup::Approver;
use super::{Gate, reply};
use crate::base::text::inert;
use crate::base::{Id, to_json};
use crate::ledger::{
    Action, Approval, Decision, LedgerError, Moment, Pauses, Session, SessionStatus, Status, Undecidable,
    Vote,
};
use crate::policy::Mode;

/// How far back a list looks for an approver whose `--allow` covers only some actions.
const ACTIONS_SEARCHED: usize = 2_000;

/// Something that awaits a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub id: Id,
    pub digest: Digest,
    #[serde(flatten)]
    pub what: WaitingFor,
    pub created: Timestamp,
    /// An unknown outcome waits for ever.
    pub expires_at: Option<Timestamp>,
    pub approved_by: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "summary", rename_all = "lowercase")]
pub enum WaitingFor {
    /// A card, to approve or deny.
    Action(Summary),
    Session(SessionCard),
    /// A change whose outcome must be settled.
    Unknown(Summary),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionCard {
    pub id: Id,
    pub status: SessionStatus,
    pub agent: String,
    /// The agent's own words.
    pub label: Option<String>,
    pub standing: bool,
    /// The globs that the agent was added with.
    pub allow: Vec<String>,
    pub opened: Timestamp,
    pub expires_at: Timestamp,
}

impl SessionCard {
    pub fn digest(&self) -> Digest {
        Digest::of(to_json(&(&self.id, &self.agent, &self.label, self.standing)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionView {
    pub id: Id,
    pub status: Status,
    pub operation: String,
    pub agent: String,
    pub session: Id,
    pub digest: Digest,
    pub summary: Summary,
    pub created: Timestamp,
    pub expires_at: Timestamp,
    pub approved: bool,
    pub approved_by: Vec<String>,
    pub message: Option<String>,
    pub changes: Vec<String>,
    pub timeline: Vec<Moment>,
}

/// An action with nothing cut short. Its text is inert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub action: ActionView,
    /// Every argument and target.
    pub plan: Plan,
    /// What happened to each target, with the evidence. Empty until the code is spent.
    pub items: Vec<Value>,
}

/// A person's answer to a card or a session.
pub struct Verdict {
    pub decision: Decision,
    /// Of what they were shown.
    pub digest: Digest,
    pub comment: Option<String>,
    /// A passkey assertion over the digest, which the face has verified.
    pub assertion: Option<Value>,
}

/// Why an approver's request was turned down.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("there is nothing with this id; list what is waiting with `ifmatch review`")]
    NotFound,
    #[error("this is outside what you may approve; ask an approver whose --allow covers it")]
    NotYours,
    #[error(transparent)]
    Undecidable(#[from] Undecidable),
    #[error("this session is no longer waiting for a decision")]
    SessionDecided,
    #[error("only an unknown outcome can be settled, and this action is {}", .0.word())]
    NotUnknown(Status),
    #[error("there is no agent of this name; `ifmatch agent list` shows them")]
    NoSuchAgent,
    #[error("an outcome is `succeeded` or `failed`")]
    NotAnOutcome,
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

impl Gate {
    /// What awaits this approver, oldest first. With `None`, what awaits anyone: for notifiers.
    pub async fn waiting(&self, approver: Option<&Approver>) -> Result<Vec<Waiting>, LedgerError> {
        let mut waiting = Vec::new();
        for session in
            self.ledger.sessions().iter().filter(|session| session.status == SessionStatus::Pending)
        {
            if approver.is_none_or(|approver| self.may_authorise(approver, session))
                && !self.clock().passed(session.ends)
            {
                let card = self.session_card(session);
                waiting.push(Waiting {
                    id: session.id.clone(),
                    digest: card.digest(),
                    what: WaitingFor::Session(card),
                    created: session.opened,
                    expires_at: Some(session.ends.wall),
                    approved_by: Vec::new(),
                });
            }
        }
        let approvers = self.setup.load().approver_identities.clone();
        let actions = [
            self.ledger.with_status(Status::ConfirmationRequired).await?,
            self.ledger.with_status(Status::Unknown).await?,
        ];
        for action in actions.into_iter().flatten() {
            let open = action.is_open();
            if approver.is_none_or(|approver| approver.may_approve(&action.operation))
                && !(open && action.is_approved(&approvers))
            {
                let ActionView { id, digest, summary, created, expires_at, approved_by, .. } =
                    self.view(action).await?;
                let what = if open { WaitingFor::Action(summary) } else { WaitingFor::Unknown(summary) };
                waiting.push(Waiting {
                    id,
                    digest,
                    what,
                    created,
                    expires_at: open.then_some(expires_at),
                    approved_by,
                });
            }
        }
        waiting.sort_by_key(|waiting| waiting.created);
        Ok(waiting)
    }

    /// Approves or denies a card or a session. Approving executes nothing.
    pub async fn decide(&self, approver: &Approver, id: &Id, verdict: Verdict) -> Result<(), Denied> {
        let outcome = self.apply_verdict(approver, id, verdict).await;
        self.record_refusal(approver, id, outcome)
    }

    /// Also for a face that could not accept a decision, such as one with a false passkey.
    pub fn record_refused_decision(&self, approver: &Approver, id: &Id, why: &impl ToString) {
        if self.log.has_room().is_ok() {
            let id = inert(id.as_str(), 100);
            self.audit(
                "decision_refused",
                json!({ "approver": approver.name, "id": id, "message": why.to_string() }),
            );
        }
    }

    /// Declares an unknown outcome `succeeded` or `failed`, which frees its targets.
    pub async fn settle(
        &self,
        approver: &Approver,
        id: &Id,
        outcome: Status,
        comment: Option<String>,
    ) -> Result<Status, Denied> {
        let settled = async {
            if !matches!(outcome, Status::Succeeded | Status::Failed) {
                return Err(Denied::NotAnOutcome);
            }
            self.own_action(approver, id).await?;
            let settled =
                self.ledger.settle(id.clone(), outcome, approver.name.clone(), self.comment(comment)).await?;
            settled.map(|action| action.status()).map_err(Denied::NotUnknown)
        };
        self.record_refusal(approver, id, settled.await)
    }

    /// Newest first.
    pub async fn actions(
        &self,
        approver: &Approver,
        status: Option<Status>,
        limit: usize,
    ) -> Result<Vec<ActionView>, LedgerError> {
        let mut latest = self.ledger.latest(status, limit).await?;
        let theirs = |action: &Action| approver.may_approve(&action.operation);
        // Others' actions must not crowd theirs out.
        if !latest.iter().all(theirs) {
            latest = self.ledger.latest(status, limit.max(ACTIONS_SEARCHED)).await?;
        }
        let mut views = Vec::new();
        for action in latest.into_iter().filter(theirs).take(limit).collect::<Vec<_>>() {
            views.push(self.view(action).await?);
        }
        Ok(views)
    }

    pub async fn action(&self, approver: &Approver, id: &Id) -> Result<ActionView, Denied> {
        Ok(self.view(self.own_action(approver, id).await?).await?)
    }

    pub async fn detail(&self, approver: &Approver, id: &Id) -> Result<Detail, Denied> {
        let action = self.own_action(approver, id).await?;
        let plan: Plan = self.ledger.plan(id).await?;
        let spent = action.state.timeline.iter().any(|moment| moment.event == "confirmed");
        let items =
            if spent { reply::items(&action, &plan, self.ledger.items(id).await?) } else { Vec::new() };
        // What a read returned is the agent's business, and may be a link that grants access.
        let without_result = |mut item: Value| {
            item.as_object_mut().map(|fields| fields.remove("result"));
            { Shown::WHOLE }.value(&item)
        };
        let plan = serde_json::from_value({ Shown::WHOLE }.value(&json!(plan)))
            .map_err(|_| LedgerError::Tampered)?;
        Ok(Detail {
            items: items.into_iter().map(without_result).collect(),
            plan,
            action: self.view(action).await?,
        })
    }

    /// For a notifier that updates its message. It checks no approver.
    pub async fn action_view(&self, id: &Id) -> Result<Option<ActionView>, LedgerError> {
        let Some(action) = self.ledger.action(id).await? else { return Ok(None) };
        self.view(action).await.map(Some)
    }

    pub fn sessions(&self) -> Vec<SessionCard> {
        self.ledger
            .sessions()
            .iter()
            .filter(|session| !self.clock().passed(session.ends))
            .map(|session| self.session_card(session))
            .collect()
    }

    /// Any approver may end any session: it can only stop things.
    pub async fn end_session(&self, approver: &Approver, id: &Id) -> Result<(), Denied> {
        let (ending, details) =
            (id.clone(), json!({ "cause": "an approver ended it", "approver": approver.name }));
        let ended = self.ledger.end_sessions(details, move |session| session.id == ending).await?;
        if ended == 0 { Err(Denied::NotFound) } else { Ok(()) }
    }

    pub async fn pauses(&self) -> Result<Pauses, LedgerError> {
        self.ledger.pauses().await
    }

    /// Stops or resumes one agent's changes, or everyone's. Any approver may.
    pub async fn set_paused(
        &self,
        approver: &Approver,
        paused: bool,
        agent: Option<String>,
        comment: Option<String>,
    ) -> Result<Pauses, Denied> {
        // A misspelt name must not look like a stopped agent.
        if paused
            && agent.as_ref().is_some_and(|agent| !self.setup.load().contents.agents.contains_key(agent))
        {
            return Err(Denied::NoSuchAgent);
        }
        Ok(self
            .ledger
            .set_paused(
                paused,
                agent.map(|agent| inert(&agent, 100)),
                approver.name.clone(),
                self.comment(comment),
            )
            .await?)
    }

    /// The id of each session or action whose state changes. It says only where to look.
    pub fn subscribe(&self) -> broadcast::Receiver<Id> {
        self.ledger.subscribe()
    }

    async fn apply_verdict(&self, approver: &Approver, id: &Id, verdict: Verdict) -> Result<(), Denied> {
        let Verdict { decision, digest, comment, assertion } = verdict;
        let comment = self.comment(comment);
        if let Some(session) = self.ledger.sessions().into_iter().find(|session| session.id == *id) {
            if !self.may_authorise(approver, &session) {
                return Err(Denied::NotYours);
            }
            if digest != self.session_card(&session).digest() {
                return Err(Undecidable::OtherDigest.into());
            }
            let details = json!({ "approver": approver.name, "comment": comment, "assertion": assertion });
            let decided =
                self.ledger.decide_session(id.clone(), decision == Decision::Approve, details).await?;
            return if decided { Ok(()) } else { Err(Denied::SessionDecided) };
        }
        self.own_action(approver, id).await?;
        let by = Approval { approver: approver.name.clone(), identity: approver.identity };
        let action =
            self.ledger.decide(id.clone(), Vote { decision, digest, by, comment, assertion }).await??;
        self.metrics
            .decision_seconds
            .observe(self.clock().now().duration_since(action.created).as_secs_f64());
        Ok(())
    }

    async fn own_action(&self, approver: &Approver, id: &Id) -> Result<Action, Denied> {
        let action = self.ledger.action(id).await?.ok_or(Denied::NotFound)?;
        // A face may hold an `Approver` for a long time, so the vault is asked again.
        let current = self.approver_by_identity(&approver.identity);
        if current.is_some_and(|approver| approver.may_approve(&action.operation)) {
            Ok(action)
        } else {
            Err(Denied::NotYours)
        }
    }

    /// A session opens all of its agent's operations, so the approver must cover them all.
    fn may_authorise(&self, approver: &Approver, session: &Session) -> bool {
        let setup = self.setup.load();
        let agent = setup
            .agents
            .get(&session.agent_identity)
            .filter(|_| setup.approvers.contains_key(&approver.identity));
        agent.is_some_and(|agent| agent.offers.keys().all(|operation| approver.may_approve(operation)))
    }

    async fn view(&self, action: Action) -> Result<ActionView, LedgerError> {
        let approvers = self.setup.load().approver_identities.clone();
        let standing = action
            .state
            .approvals
            .iter()
            .filter(|approval| !action.is_open() || approvers.contains(&approval.identity));
        Ok(ActionView {
            summary: self.ledger.summary(&action.id).await?,
            status: action.status(),
            approved: action.mode == Mode::Person && action.is_approved(&approvers),
            approved_by: standing.map(|approval| approval.approver.clone()).collect(),
            id: action.id,
            operation: action.operation,
            agent: action.agent,
            session: action.session,
            digest: action.digest,
            created: action.created,
            expires_at: action.expires.wall,
            message: action.state.message,
            changes: action.state.changes,
            timeline: action.state.timeline,
        })
    }

    fn session_card(&self, session: &Arc<Session>) -> SessionCard {
        let Session { id, status, agent, label, standing, opened, ends, agent_identity, .. } =
            Session::clone(session);
        let allow = self
            .setup
            .load()
            .agents
            .get(&agent_identity)
            .map(|agent| agent.allow.clone())
            .unwrap_or_default();
        SessionCard { id, status, agent, label, standing, allow, opened, expires_at: ends.wall }
    }

    fn comment(&self, comment: Option<String>) -> Option<String> {
        comment
            .filter(|text| !text.trim().is_empty())
            .map(|text| inert(&self.shared.scrubber.text(text.trim()), 1_000))
    }

    fn record_refusal<T>(
        &self,
        approver: &Approver,
        id: &Id,
        outcome: Result<T, Denied>,
    ) -> Result<T, Denied> {
        outcome.inspect_err(|denied| self.record_refused_decision(approver, id, denied))
    }
}
