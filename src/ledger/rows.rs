//! What the ledger stores.

use std::collections::{BTreeMap, HashSet};

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::Subject;
use crate::base::{Deadline, Id};
use crate::policy::Mode;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: Id,
    pub token_hash: Digest,
    pub agent: String,
    /// The agent's token hash, so that a namesake added later inherits nothing.
    pub agent_identity: Digest,
    /// The agent's own words, such as the command that it runs.
    pub label: Option<String>,
    /// Shared by every client that holds the agent's token.
    pub standing: bool,
    pub status: SessionStatus,
    pub opened: Timestamp,
    pub ends: Deadline,
}

/// A session that has ended is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionStatus {
    Pending,
    Active,
}

/// Of an action, or of one of its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    ConfirmationRequired,
    InProgress,
    Unknown,
    Succeeded,
    Partial,
    Denied,
    Stale,
    Expired,
    Failed,
}

/// An action's changing state. Its card, which may be large and never changes, is stored apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub id: Id,
    pub session: Id,
    pub agent: String,
    pub operation: String,
    /// A keyed hash of the agent, the operation and the arguments.
    pub call: Digest,
    /// The same of the effect, however its targets were named.
    pub subject: Digest,
    /// The policy and the secret's revision that the card was made under.
    pub binding: Digest,
    /// Of the card.
    pub digest: Digest,
    pub is_change: bool,
    pub bulk: bool,
    pub targets: usize,
    pub mode: Mode,
    pub people: usize,
    pub passkey: bool,
    pub created: Timestamp,
    pub expires: Deadline,
    pub state: State,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub status: Status,
    pub approvals: Vec<Approval>,
    /// More items may yet be tried.
    pub running: bool,
    /// How many of the items that were tried have each status.
    pub tally: BTreeMap<Status, usize>,
    /// Whether any request may have reached the provider.
    pub sent: bool,
    /// The process that is carrying it out.
    pub owner: Option<Id>,
    /// After this, no request whose intent is on record can still leave.
    pub send_by: Option<Timestamp>,
    /// Why it ended as it did, or an approver's comment.
    pub message: Option<String>,
    pub changes: Vec<String>,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub approver: String,
    /// Their token's hash.
    pub identity: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub time: Timestamp,
    pub event: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// What happened to one target. A target that was not tried has no item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub status: Status,
    /// The first answer was lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncertain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_status: Option<u16>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// What the gate needs to find out what happened, kept until it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<Value>,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::ConfirmationRequired => "confirmation_required",
            Self::InProgress => "in_progress",
            Self::Unknown => "unknown",
            Self::Succeeded => "succeeded",
            Self::Partial => "partial",
            Self::Denied => "denied",
            Self::Stale => "stale",
            Self::Expired => "expired",
            Self::Failed => "failed",
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::ConfirmationRequired | Self::InProgress | Self::Unknown)
    }
}

impl Default for State {
    fn default() -> Self {
        let (approvals, tally, changes, timeline) = Default::default();
        Self {
            status: Status::ConfirmationRequired,
            approvals,
            running: false,
            tally,
            sent: false,
            owner: None,
            send_by: None,
            message: None,
            changes,
            timeline,
        }
    }
}

impl Session {
    pub fn about(&self) -> Subject<'_> {
        Subject { session: Some(&self.id), agent: Some(&self.agent), ..Subject::default() }
    }
}

impl Action {
    pub fn about(&self) -> Subject<'_> {
        Subject {
            action: Some(&self.id),
            session: Some(&self.session),
            agent: Some(&self.agent),
            operation: Some(&self.operation),
        }
    }

    pub fn status(&self) -> Status {
        self.state.status
    }

    pub fn is_open(&self) -> bool {
        self.status() == Status::ConfirmationRequired
    }

    /// Whether enough of the people who are still `approvers` have approved, where any must.
    pub fn is_approved(&self, approvers: &HashSet<Digest>) -> bool {
        let standing = self.state.approvals.iter().filter(|approval| approvers.contains(&approval.identity));
        self.mode != Mode::Person || standing.count() >= self.people
    }

    pub fn count(&self, status: Status) -> usize {
        self.state.tally.get(&status).copied().unwrap_or(0)
    }

    pub fn tried(&self) -> usize {
        self.state.tally.values().sum()
    }

    /// What the items amount to, once the code has been spent.
    pub(super) fn status_of_items(&self) -> Status {
        let any = |status| self.count(status) > 0;
        match self.count(Status::Succeeded) {
            _ if self.state.running || any(Status::InProgress) => Status::InProgress,
            _ if any(Status::Unknown) => Status::Unknown,
            succeeded if succeeded == self.targets => Status::Succeeded,
            1.. => Status::Partial,
            0 if !any(Status::Failed) && (any(Status::Stale) || !self.state.changes.is_empty()) => {
                Status::Stale
            }
            0 => Status::Failed,
        }
    }
}

impl Item {
    pub fn new(id: &str, status: Status) -> Self {
        let (message, changes, request_id, provider_status, retry_after, result, intent) = Default::default();
        Self {
            id: id.to_owned(),
            status,
            uncertain: false,
            message,
            changes,
            request_id,
            provider_status,
            retry_after,
            result,
            intent,
        }
    }
}
