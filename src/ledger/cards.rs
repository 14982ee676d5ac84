//! An action before its code is spent: proposed, then approved, denied, replaced or expired.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ifmatch_vault::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::database::SealedRow;
use super::grants::GrantTerms;
use super::repeats::RepeatOf;
use super::restrictions::DenialOf;
use super::rows::{Action, Approval, Item, Status, TimelineEntry};
use super::sessions::LimitReached;
use super::spend::Halt;
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::Id;

/// The earlier actions for the same call by the same agent.
#[derive(Debug)]
pub struct History {
    pub repeated: Option<Action>,
    /// This session's open card.
    pub open: Option<Action>,
    pub denied: Option<Action>,
    pub carried_out: Option<Action>,
}

#[derive(Clone)]
pub struct NewCard {
    pub action: Action,
    pub content: CardContent,
    /// An open card for the same call that is out of date, and what has changed since it was made.
    pub replaces: Option<(Id, Vec<String>)>,
    /// The most cards that the agent may have open.
    pub open_cards: usize,
    pub repeat_of: RepeatOf,
    /// The identities of the approvers whose grants may approve it.
    pub grantors: HashSet<Digest>,
    /// A denial of any of these holds for the card, as one of the action's own subject does.
    pub subjects: HashSet<Digest>,
}

/// What is stored of a card, which is also its audit record.
#[derive(Clone, Serialize)]
pub struct CardContent {
    #[serde(rename = "card")]
    pub summary: Box<RawValue>,
    /// The very text that was hashed, so that an approval can be checked against the record.
    pub plan: String,
    pub digest: Digest,
    /// The reads that the card rests on. Only the record has them.
    pub reads: Box<RawValue>,
}

impl CardContent {
    pub fn stored_bytes(&self) -> usize {
        self.summary.get().len() + self.plan.len()
    }
}

#[must_use]
pub enum Proposed {
    /// The new card; or one that a simultaneous call opened, or a denial that still holds.
    Card(Box<Action>),
    LimitReached(LimitReached),
    Halted(Halt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Deny,
}

#[derive(Clone)]
pub struct Vote {
    pub decision: Decision,
    /// The digest of the card that the approver saw.
    pub digest: Digest,
    pub by: Approval,
    pub comment: Option<String>,
    /// The verified passkey assertion over the digest, if there was one.
    pub assertion: Option<Value>,
    /// A grant to give with an approval.
    pub grant: Option<GrantTerms>,
}

#[derive(Debug)]
pub struct Decided {
    pub action: Action,
    /// The grant that was given.
    pub grant: Option<Id>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum VoteError {
    #[error("this card is no longer open; its status is {}", .0.word())]
    Closed(Status),
    #[error("the digest is not that of the open card; read the card again")]
    OtherDigest,
    #[error("this action must be approved with a passkey; use the console")]
    NeedsPasskey,
    #[error("you own this agent, and the policy demands that someone else approves; ask another approver")]
    Owner,
    #[error(
        "only the approval of a grantable change can give a grant, so nothing was decided; decide without one"
    )]
    NotGrantable,
    #[error(
        "a grant lasts from 1 to {} minutes and covers from 1 to {} targets, so nothing was decided; ask for one within those",
        GrantTerms::MOST_MINUTES,
        GrantTerms::MOST_TARGETS
    )]
    GrantOutOfRange,
    #[error("a pause ends every grant, so nothing was decided; resume first, or approve without a grant")]
    GrantWhilePaused,
    #[error("you have given {0} on this card already, on other terms; revoke it first")]
    OtherGrant(Id),
}

impl Ledger {
    pub async fn action(&self, id: &Id) -> Result<Option<Action>> {
        let id = id.clone();
        self.read(move |tx| tx.action(&id)).await
    }

    /// An action and its first target's item, in one read.
    pub async fn action_with_first_item(&self, id: &Id) -> Result<Option<(Action, Option<Item>)>> {
        let id = id.clone();
        self.read(move |tx| Ok(tx.action(&id)?.zip(Some(tx.item(&id, 0)?)))).await
    }

    /// The items that were tried, with their positions in the plan.
    pub async fn items(&self, id: &Id) -> Result<Vec<(usize, Item)>> {
        let id = id.clone();
        self.read(move |tx| tx.items(&id)).await
    }

    /// All actions that have this status, oldest first. Use it only for a status that is not final,
    /// since few actions have one.
    pub async fn with_status(&self, status: Status) -> Result<Vec<Action>> {
        self.read(move |tx| tx.with_status(status)).await
    }

    /// The open cards and the actions whose outcome is unknown, each with its summary.
    pub async fn awaiting_people<T: DeserializeOwned + Send + 'static>(&self) -> Result<Vec<(Action, T)>> {
        self.read(|tx| {
            let actions = [tx.with_status(Status::ConfirmationRequired)?, tx.with_status(Status::Unknown)?];
            let select = "SELECT id, summary AS sealed FROM cards WHERE id IN \
                (SELECT id FROM actions WHERE status IN ('confirmation_required', 'unknown')) ORDER BY id";
            let rows: Vec<SealedRow> = tx.query(select, &[])?.all()?;
            let summaries: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row.sealed)).collect();
            let mut awaiting = Vec::new();
            for action in actions.into_iter().flatten() {
                let summary = match summaries.get(&action.id) {
                    Some(sealed) => tx.unseal(&format!("summary {}", action.id), sealed)?,
                    // A single server knows of the action even if its row was edited.
                    None => tx.card(&action.id, "summary")?,
                };
                awaiting.push((action, summary));
            }
            Ok(awaiting)
        })
        .await
    }

    /// Stores a selection, so that a change that reaches another replica can use it.
    pub async fn share_selection(
        &self,
        id: Id,
        expires: jiff::Timestamp,
        selection: impl Serialize + Send + Sync + 'static,
    ) -> Result<()> {
        let selection = Arc::new(selection);
        self.transact(move |tx| {
            let sealed = tx.seal(&format!("selection {id}"), &selection);
            tx.execute("INSERT INTO selections VALUES ($1, $2, $3)", &[(&id).into(), expires.into(), sealed])
        })
        .await
    }

    pub async fn shared_selection<T: DeserializeOwned + Send + 'static>(&self, id: Id) -> Result<Option<T>> {
        self.read(move |tx| {
            let select = "SELECT sealed FROM selections WHERE id = $1";
            tx.query_sealed(&format!("selection {id}"), select, &[(&id).into()])
        })
        .await
    }

    pub async fn history(&self, call: Digest, session: Id, repeat_of: RepeatOf) -> Result<History> {
        self.read(move |tx| {
            Ok(History {
                repeated: tx.repeated(&repeat_of)?,
                open: tx.open_card(call, &session)?,
                denied: tx.denial(DenialOf::Call(call))?,
                carried_out: tx.last_carried_out(call)?,
            })
        })
        .await
    }

    pub async fn propose(&self, card: NewCard) -> Result<Proposed> {
        self.transact(move |tx| {
            let NewCard { mut action, content, replaces, open_cards, repeat_of, grantors, mut subjects } =
                card;
            if !tx.session_is_active(&action.session)? {
                return Ok(Proposed::Halted(Halt::SessionEnded));
            }
            if let Some(repeated) = tx.repeated(&repeat_of)? {
                return Ok(Proposed::Card(Box::new(repeated)));
            }
            subjects.insert(action.subject);
            if let Some(denied) = tx.denial(DenialOf::AnySubject(&subjects))? {
                return Ok(Proposed::Card(Box::new(denied)));
            }
            if let Some(mut open) = tx.open_card(action.call, &action.session)? {
                if let Some((replaced, changes)) = replaces
                    && replaced == open.id
                {
                    tx.mark_stale(&mut open, changes)?;
                } else if !action.needs_no_code() {
                    return Ok(Proposed::Card(Box::new(open)));
                }
            }
            if tx.has_waiting(&action.agent, open_cards)? {
                return Ok(Proposed::LimitReached(LimitReached { limit: "open_cards", value: open_cards }));
            }
            tx.put_card(&action.id, &content)?;
            tx.record_in_timeline(&mut action, "proposed", content)?;
            tx.use_grant(&mut action, &grantors)?;
            tx.put_action(&action)?;
            Ok(Proposed::Card(Box::new(action)))
        })
        .await
    }

    /// Closes an out-of-date card as stale, if it is still open.
    pub async fn mark_stale(&self, id: Id, changes: Vec<String>) -> Result<Option<Action>> {
        self.transact(move |tx| {
            let Some(mut action) = tx.action(&id)? else { return Ok(None) };
            if action.is_open() {
                tx.mark_stale(&mut action, changes)?;
            }
            Ok(Some(action))
        })
        .await
    }

    /// Closes as stale each open card for which `obstacle` gives a cause.
    pub async fn withdraw_cards(
        &self,
        obstacle: impl Fn(&Action) -> Option<&'static str> + Clone + Send + 'static,
    ) -> Result<()> {
        self.read(move |tx| {
            for mut card in tx.with_status(Status::ConfirmationRequired)? {
                if let Some(cause) = obstacle(&card) {
                    card.state.is_news = true;
                    tx.mark_stale(&mut card, vec![cause.into()])?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Notes that the agent of a withdrawn card has been told.
    pub async fn mark_told(&self, id: Id) -> Result<()> {
        self.transact(move |tx| {
            let Some(mut action) = tx.action(&id)? else { return Ok(()) };
            action.state.is_news = false;
            tx.put_action(&action)
        })
        .await
    }

    /// Records an approver's vote. An approval executes nothing. One denial ends the action, even after
    /// others have approved it, and ends its session's grants.
    pub async fn decide(&self, id: Id, vote: Vote) -> Result<Result<Decided, VoteError>> {
        self.transact(move |tx| {
            let Some(mut action) = tx.action(&id)? else {
                return Ok(Err(VoteError::Closed(Status::Expired)));
            };
            if let Err(error) = tx.check_vote(&action, &vote)? {
                return Ok(Err(error));
            }
            match vote.decision {
                Decision::Approve => {
                    if !action.state.approvals.iter().any(|given| given.identity == vote.by.identity) {
                        action.state.approvals.push(vote.by.clone());
                        tx.record_vote(&mut action, "approved", &vote)?;
                    }
                }
                Decision::Deny => {
                    action.state.status = Status::Denied;
                    action.state.message = vote.comment.clone();
                    tx.record_vote(&mut action, "denied", &vote)?;
                    let details = json!({ "cause": "a card of its session was denied" });
                    tx.end_grants(&details, |grant| grant.session == action.session)?;
                }
            }
            let grant = match vote.grant {
                Some(terms) => tx.give_grant(&action, vote.by, terms)?,
                None => None,
            };
            Ok(Ok(Decided { action, grant }))
        })
        .await
    }
}

impl Tx<'_> {
    fn check_vote(&mut self, action: &Action, vote: &Vote) -> Result<Result<(), VoteError>> {
        if !action.is_open() {
            return Ok(Err(VoteError::Closed(action.status())));
        }
        if action.digest != vote.digest {
            return Ok(Err(VoteError::OtherDigest));
        }
        let approves = vote.decision == Decision::Approve;
        if let Some(terms) = &vote.grant {
            if !approves {
                return Ok(Err(VoteError::NotGrantable));
            }
            if let Err(error) = self.check_grant(action, &vote.by, terms)? {
                return Ok(Err(error));
            }
        }
        if approves && !action.may_be_approved_by(&vote.by.approver) {
            return Ok(Err(VoteError::Owner));
        }
        if approves && action.passkey && vote.assertion.is_none() {
            return Ok(Err(VoteError::NeedsPasskey));
        }
        Ok(Ok(()))
    }

    fn record_vote(&mut self, action: &mut Action, event: &str, vote: &Vote) -> Result<()> {
        let details = json!({
            "approver": vote.by.approver,
            "digest": vote.digest,
            "comment": vote.comment,
            "assertion": vote.assertion,
        });
        let entry = TimelineEntry {
            by: Some(vote.by.approver.clone()),
            comment: vote.comment.clone(),
            ..TimelineEntry::new(self.clock().now(), event)
        };
        self.record_entry(action, entry, details)?;
        self.put_action(action)
    }

    fn last_carried_out(&mut self, call: Digest) -> Result<Option<Action>> {
        // The statuses are literals, because the partial index is not used for bound values.
        let select = "SELECT id, sealed FROM actions WHERE call = $1 AND status IN ('succeeded', 'partial') \
            ORDER BY created DESC, id DESC LIMIT 1";
        let found = self.actions(select, &[call.into()])?.pop();
        // The columns that were searched are not sealed, so the sealed action is checked as well.
        Ok(found.filter(|action| {
            action.call == call && matches!(action.status(), Status::Succeeded | Status::Partial)
        }))
    }

    /// The open card that calls share. One that needs no code is not shared, since it is spent at once.
    fn open_card(&mut self, call: Digest, session: &Id) -> Result<Option<Action>> {
        let unfinished = self.unfinished_calls(call, session)?;
        Ok(unfinished.into_iter().find(|action| action.is_open() && !action.needs_no_code()))
    }

    pub(super) fn mark_stale(&mut self, action: &mut Action, changes: Vec<String>) -> Result<()> {
        self.record_in_timeline(action, "stale", json!({ "changes": changes }))?;
        action.state.status = Status::Stale;
        action.state.changes = changes;
        self.refund_grant(action)?;
        self.put_action(action)
    }
}
