//! What the vault holds once it is open.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::{Digest, Invitation, Key, Notifier, Passkey, Secret};

/// How many edits wait in the vault for a server to copy them to its audit log.
const KEPT_EDITS: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    /// The ledger's, the audit log's and the confirmation codes' keys derive from this.
    pub root_key: Key,
    /// The hashes of tokens that were removed. Replicas pass them on to each other.
    pub revoked: BTreeSet<Digest>,
    /// The kind and name of each entry that came from a config file.
    pub declared: BTreeSet<(String, String)>,
    pub secrets: BTreeMap<String, Secret>,
    pub agents: BTreeMap<String, Agent>,
    pub approvers: BTreeMap<String, Approver>,
    /// By file name.
    pub policies: BTreeMap<String, StoredPolicy>,
    #[serde(default)]
    pub notifiers: BTreeMap<String, Notifier>,
    edits: Vec<Edit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    /// Also its identity: an agent added again under the same name is another agent.
    pub token_hash: Digest,
    /// Globs over `service.action`.
    pub allow: Vec<String>,
    pub sessions: SessionMode,
}

/// Whether a person authorises each of an agent's sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionMode {
    Ask,
    Auto,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approver {
    /// Also their identity, as for an [`Agent`].
    pub token_hash: Digest,
    /// Globs over `service.action`.
    pub allow: Vec<String>,
    /// By the name that each was given.
    #[serde(default)]
    pub passkeys: BTreeMap<String, Passkey>,
    pub invitation: Option<Invitation>,
    /// `None` for someone who was declared by their token's hash alone.
    pub signing_key: Option<Key>,
}

impl Approver {
    pub fn new(token_hash: Digest, allow: Vec<String>) -> Self {
        Self { token_hash, allow, passkeys: BTreeMap::new(), invitation: None, signing_key: None }
    }

    pub fn with_token(token: &str, allow: Vec<String>) -> Self {
        Self { signing_key: Some(Self::signing_key(token)), ..Self::new(Digest::of(token), allow) }
    }

    /// What a command signs its requests with, so that the token itself never travels. It cannot
    /// be had from the token's hash, which a config file may show.
    pub fn signing_key(token: &str) -> Key {
        Key(Digest::of(format!("ifmatch signed operator requests {token}")).0)
    }
}

/// A policy as it was applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredPolicy {
    pub text: String,
    /// What its `ca_file` held then, so that editing that file trusts nobody new.
    pub ca_pem: Option<String>,
}

/// One change to the vault. It is stored with the change itself, so none goes unaudited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// Milliseconds since the epoch, raised where needed so that each edit's is greater.
    pub revision: u64,
    /// The audit event, such as `agent_added`.
    pub event: String,
    pub details: serde_json::Value,
}

impl Contents {
    /// Empty, with a new root key.
    pub fn generate() -> Self {
        Self {
            root_key: Key::generate(),
            revoked: BTreeSet::new(),
            declared: BTreeSet::new(),
            secrets: BTreeMap::new(),
            agents: BTreeMap::new(),
            approvers: BTreeMap::new(),
            policies: BTreeMap::new(),
            notifiers: BTreeMap::new(),
            edits: Vec::new(),
        }
    }

    /// Grows with every edit, which lets a server notice a restored older file.
    pub fn revision(&self) -> u64 {
        self.edits.last().map_or(0, |edit| edit.revision)
    }

    pub fn edits(&self) -> &[Edit] {
        &self.edits
    }

    /// Describes the edit being made. `details` must hold no secret.
    pub fn note(&mut self, event: &str, details: serde_json::Value) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64);
        let revision = now.max(self.revision() + 1);
        self.edits.push(Edit { revision, event: event.to_owned(), details });
        self.edits.drain(..self.edits.len().saturating_sub(KEPT_EDITS));
    }
}
