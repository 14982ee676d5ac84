//! Pausing: no change goes out until someone resumes. Reads go on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Ledger, Result};
use crate::audit::Subject;

/// The row's id, which subscribers also see when it changes.
pub(super) const PAUSES: &str = "pauses";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    pub all: Option<Pause>,
    /// By name, so that adding the agent again does not lift it.
    pub agents: BTreeMap<String, Pause>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub by: String,
    pub since: Timestamp,
    pub comment: Option<String>,
}

impl Pauses {
    pub fn stops(&self, agent: &str) -> bool {
        self.all.is_some() || self.agents.contains_key(agent)
    }
}

impl Ledger {
    pub async fn pauses(&self) -> Result<Pauses> {
        self.transact(|tx| tx.pauses()).await
    }

    /// Turns the switch on or off, for one agent or for all.
    pub async fn set_paused(
        &self,
        paused: bool,
        agent: Option<String>,
        by: String,
        comment: Option<String>,
    ) -> Result<Pauses> {
        self.transact(move |tx| {
            let mut pauses = tx.pauses()?;
            let about = Subject { agent: agent.as_deref(), ..Subject::default() };
            tx.record(
                if paused { "paused" } else { "resumed" },
                about,
                json!({ "approver": by, "comment": comment }),
            )?;
            match (agent, paused.then(|| Pause { by, since: tx.clock().now(), comment })) {
                (None, pause) => pauses.all = pause,
                (Some(agent), Some(pause)) => drop(pauses.agents.insert(agent, pause)),
                (Some(agent), None) => drop(pauses.agents.remove(&agent)),
            }
            tx.put_pauses(&pauses).map(|()| pauses)
        })
        .await
    }
}
