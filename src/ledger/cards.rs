//! An action before its code is spent: proposed, then approved, denied, replaced or expired.

use ifmatch_vault::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rows::{Action, Approval, Item, Status};
use super::runs::Halt;
use super::sessions::Crowded;
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::Id;
use crate::policy::Mode;

/// What has come of the same call by the same agent.
#[derive(Debug)]
pub struct History {
    /// This session's open card.
    pub open: Option<Action>,
    pub denied: Option<Action>,
    pub carried_out: Option<Action>,
}

pub struct NewCard {
    pub action: Action,
    /// JSON.
    pub summary: Vec<u8>,
    /// JSON.
    pub plan: Vec<u8>,
    /// An open card for the same call that is no longer true, and what changed.
    pub replaces: Option<(Id, Vec<String>)>,
    pub audit: Value,
    pub open_cards: usize,
}

#[must_use]
pub enum Proposed {
    /// The new card; or one that a simultaneous call opened, or a denial that still holds.
    Card(Box<Action>),
    Crowded(Crowded),
    Halted(Halt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Deny,
}

pub struct Vote {
    pub decision: Decision,
    /// Of the card that the approver saw.
    pub digest: Digest,
    pub by: Approval,
    pub comment: Option<String>,
    /// The verified passkey assertion over the digest, if there was one.
    pub assertion: Option<Value>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecidable {
    #[error("this card is no longer open: it is {}", .0.word())]
    Closed(Status),
    #[error("the digest is not that of the open card; read the card again")]
    OtherDigest,
    #[error("this action must be approved with a passkey; use the console")]
    NeedsPasskey,
}

impl Ledger {
    pub async fn action(&self, id: &Id) -> Result<Option<Action>> {
        let id = id.clone();
        self.transact(move |tx| tx.action(&id)).await
    }

    pub async fn summary<T: DeserializeOwned + Send + 'static>(&self, id: &Id) -> Result<T> {
        let id = id.clone();
        self.transact(move |tx| tx.card(&id, "summary")).await
    }

    pub async fn plan<T: DeserializeOwned + Send + 'static>(&self, id: &Id) -> Result<T> {
        let id = id.clone();
        self.transact(move |tx| tx.card(&id, "plan")).await
    }

    /// The items that were tried, with their positions in the plan.
    pub async fn items(&self, id: &Id) -> Result<Vec<(usize, Item)>> {
        let id = id.clone();
        self.transact(move |tx| tx.items(&id)).await
    }

    /// Oldest first. For the statuses that are not final, of which there are few.
    pub async fn with_status(&self, status: Status) -> Result<Vec<Action>> {
        self.transact(move |tx| tx.with_status(status)).await
    }

    /// Newest first.
    pub async fn latest(&self, status: Option<Status>, limit: usize) -> Result<Vec<Action>> {
        self.transact(move |tx| {
            let mut actions = match status {
                None => tx.actions("SELECT id FROM actions ORDER BY created DESC LIMIT $1", &[limit.into()]),
                Some(status) => tx.actions(
                    "SELECT id FROM actions WHERE status = $1 ORDER BY created DESC LIMIT $2",
                    &[status.word().into(), limit.into()],
                ),
            }?;
            actions.retain(|action| status.is_none_or(|status| action.status() == status));
            Ok(actions)
        })
        .await
    }

    /// Lets a change that another replica takes use a selection made here.
    pub async fn share_selection(
        &self,
        id: Id,
        expires: jiff::Timestamp,
        selection: impl Serialize + Send + 'static,
    ) -> Result<()> {
        self.transact(move |tx| {
            let sealed = tx.seal(&format!("selection {id}"), &selection);
            tx.run("INSERT INTO selections VALUES ($1, $2, $3)", &[(&id).into(), expires.into(), sealed])
                .map(drop)
        })
        .await
    }

    pub async fn shared_selection<T: DeserializeOwned + Send + 'static>(&self, id: Id) -> Result<Option<T>> {
        self.transact(move |tx| {
            let sealed = tx.first("SELECT sealed FROM selections WHERE id = $1", &[(&id).into()])?;
            sealed.map(|sealed| tx.open(&format!("selection {id}"), &sealed)).transpose()
        })
        .await
    }

    pub async fn history(&self, call: Digest, session: Id) -> Result<History> {
        self.transact(move |tx| {
            let applied = "SELECT id FROM actions WHERE call = $1 AND status IN ('succeeded', 'partial') \
                ORDER BY created DESC LIMIT 1";
            let denied =
                "SELECT id FROM actions WHERE call = $1 AND status = 'denied' ORDER BY created DESC LIMIT 1";
            Ok(History {
                open: tx.open_card(call, &session)?,
                denied: tx
                    .last(denied, call, &[Status::Denied])?
                    .filter(|denied| !tx.clock().passed(denied.expires)),
                carried_out: tx.last(applied, call, &[Status::Succeeded, Status::Partial])?,
            })
        })
        .await
    }

    pub async fn propose(&self, card: NewCard) -> Result<Proposed> {
        self.transact(move |tx| {
            let NewCard { mut action, summary, plan, replaces, audit, open_cards } = card;
            if !tx.session_is_active(&action.session)? {
                return Ok(Proposed::Halted(Halt::SessionEnded));
            }
            if let Some(denied) = tx.denial_of(action.subject)? {
                return Ok(Proposed::Card(Box::new(denied)));
            }
            match (tx.open_card(action.call, &action.session)?, replaces) {
                (Some(mut old), Some((id, changes))) if old.id == id => tx.outdate(&mut old, changes)?,
                // With no approval the card is spent at once, and each call is its own change.
                (Some(open), _) if action.mode != Mode::None => return Ok(Proposed::Card(Box::new(open))),
                _ => {}
            }
            if tx.open_cards(&action.agent)? >= open_cards {
                return Ok(Proposed::Crowded(Crowded("open_cards", open_cards)));
            }
            tx.put_card(&action.id, &summary, &plan)?;
            tx.note(&mut action, "proposed", None, audit)?;
            tx.put_action(&action).map(|()| Proposed::Card(Box::new(action)))
        })
        .await
    }

    /// Closes a card that is no longer true, if it is still open.
    pub async fn outdate(&self, id: Id, changes: Vec<String>) -> Result<Option<Action>> {
        self.transact(move |tx| {
            let mut action = tx.action(&id)?;
            action
                .as_mut()
                .filter(|action| action.is_open())
                .map(|action| tx.outdate(action, changes))
                .transpose()?;
            Ok(action)
        })
        .await
    }

    /// Approving executes nothing. One denial ends the action, even after others approved.
    pub async fn decide(&self, id: Id, vote: Vote) -> Result<Result<Action, Undecidable>> {
        self.transact(move |tx| {
            let mut action = match tx.action(&id)? {
                None => return Ok(Err(Undecidable::Closed(Status::Expired))),
                Some(action) if !action.is_open() => return Ok(Err(Undecidable::Closed(action.status()))),
                Some(action) if action.digest != vote.digest => return Ok(Err(Undecidable::OtherDigest)),
                Some(action) => action,
            };
            let approver = vote.by.approver.clone();
            let details = json!({ "approver": approver, "digest": vote.digest, "comment": vote.comment, "assertion": vote.assertion });
            let event = match vote.decision {
                Decision::Approve if action.passkey && vote.assertion.is_none() => return Ok(Err(Undecidable::NeedsPasskey)),
                Decision::Approve if action.state.approvals.iter().any(|given| given.identity == vote.by.identity) => return Ok(Ok(action)),
                Decision::Approve => {
                    action.state.approvals.push(vote.by);
                    "approved"
                }
                Decision::Deny => {
                    (action.state.status, action.state.message) = (Status::Denied, vote.comment);
                    "denied"
                }
            };
            tx.note(&mut action, event, Some(&approver), details)?;
            tx.put_action(&action).map(|()| Ok(action))
        })
        .await
    }
}

impl Tx<'_> {
    /// A denial of this effect that still holds, however its targets were named.
    pub(super) fn denial_of(&mut self, subject: Digest) -> Result<Option<Action>> {
        let latest =
            "SELECT id FROM actions WHERE subject = $1 AND status = 'denied' ORDER BY created DESC LIMIT 1";
        let denied = self.actions(latest, &[subject.into()])?.pop();
        Ok(denied.filter(|denied| {
            denied.subject == subject
                && denied.status() == Status::Denied
                && !self.clock().passed(denied.expires)
        }))
    }

    /// The query spells out its statuses, or it could not use their index.
    fn last(&mut self, query: &str, call: Digest, statuses: &[Status]) -> Result<Option<Action>> {
        let found = self.actions(query, &[call.into()])?.pop();
        Ok(found.filter(|action| action.call == call && statuses.contains(&action.status())))
    }

    fn open_card(&mut self, call: Digest, session: &Id) -> Result<Option<Action>> {
        let open =
            "SELECT id FROM actions WHERE call = $1 AND status = 'confirmation_required' AND session = $2";
        let same = |action: &Action| {
            action.is_open() && action.call == call && action.session == *session && action.mode != Mode::None
        };
        Ok(self.actions(open, &[call.into(), session.into()])?.into_iter().find(same))
    }

    fn outdate(&mut self, action: &mut Action, changes: Vec<String>) -> Result<()> {
        self.note(action, "stale", None, json!({ "changes": changes }))?;
        (action.state.status, action.state.changes) = (Status::Stale, changes);
        self.put_action(action)
    }
}
