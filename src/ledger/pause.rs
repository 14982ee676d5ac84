//! Pausing: no change is sent until someone resumes. Reads are still allowed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Ledger, Result};
use crate::audit::Subject;

/// The id of the row that holds the pauses. Subscribers receive this id when the row changes.
pub(super) const PAUSES: &str = "pauses";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    pub all: Option<Pause>,
    /// The key is the agent's name, so that removing and adding the agent does not end its pause.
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
        self.read(|tx| tx.pauses()).await
    }

    /// Gives the pause of each old name to its new name too. Sessions that are open still have the old one.
    pub async fn pause_under_new_names(&self, renames: Vec<(String, String)>) -> Result<()> {
        self.read(move |tx| {
            let mut pauses = tx.pauses()?;
            let carried =
                renames.into_iter().filter_map(|(old, new)| Some((new, pauses.agents.get(&old)?.clone())));
            let carried: Vec<_> = carried.collect();
            if carried.is_empty() {
                return Ok(());
            }
            for (agent, pause) in carried {
                let about = Subject { agent: Some(&agent), ..Subject::default() };
                tx.record(
                    "paused",
                    about,
                    json!({ "approver": pause.by, "comment": "It was paused under its earlier name." }),
                )?;
                pauses.agents.insert(agent, pause);
            }
            tx.put_pauses(&pauses)
        })
        .await
    }

    /// Pauses or resumes one agent, or all agents if `agent` is `None`.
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
            let event = if paused { "paused" } else { "resumed" };
            tx.record(event, about, json!({ "approver": by, "comment": comment }))?;
            if paused {
                let details = json!({ "cause": "changes were paused", "approver": by });
                tx.end_grants(&details, |grant| agent.as_ref().is_none_or(|agent| *agent == grant.agent))?;
                let pause = Pause { by, since: tx.clock().now(), comment };
                if let Some(agent) = agent {
                    pauses.agents.insert(agent, pause);
                } else {
                    pauses.all = Some(pause);
                }
            } else if let Some(agent) = agent {
                pauses.agents.remove(&agent);
            } else {
                pauses.all = None;
            }
            tx.put_pauses(&pauses)?;
            Ok(pauses)
        })
        .await
    }
}
