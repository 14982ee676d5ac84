//! What a `select` found, frozen so that a change can name it. Kept in memory: a selection
//! grants nothing, and one that is lost is simply made again.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Gate;
use super::card::Named;
use super::sessions::Caller;
use crate::base::{Clock, Deadline, Id, lock};
use crate::ledger::LedgerError;

pub(super) const SELECTION_LIFE: Duration = Duration::from_secs(10 * 60);
/// For each agent. Past either bound its oldest selections go.
const MOST_SELECTIONS: usize = 1_000;
const MOST_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Selection {
    pub id: Id,
    pub session: Id,
    /// Of the policy that it was made under.
    pub policy: Digest,
    pub kind: String,
    pub ancestors: Vec<Named>,
    /// A list of [`Named`]. As text it is one allocation, and its size is known.
    pub members: Box<RawValue>,
    pub origin: Rule,
    pub expires: Deadline,
}

/// How a set came to be, for the card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub rule: String,
    pub observed_at: Timestamp,
}

#[derive(Default)]
pub(super) struct Selections(Mutex<HashMap<Digest, VecDeque<Arc<Selection>>>>);

impl Gate {
    pub(super) async fn keep_selection(&self, caller: &Caller, selection: Selection) {
        let selection = Arc::new(selection);
        self.selections.keep(caller.agent.identity, selection.clone());
        if self.ledger.is_shared() {
            // Reads go on without the database; the selection then works on this replica only.
            let _ =
                self.ledger.share_selection(selection.id.clone(), selection.expires.wall, selection).await;
        }
    }

    /// One of this session's that has not expired.
    pub(super) async fn selection(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<Option<Arc<Selection>>, LedgerError> {
        let selection = match self.selections.get(&caller.agent.identity, id) {
            None if self.ledger.is_shared() => self.ledger.shared_selection(id.into()).await?,
            kept => kept,
        };
        Ok(selection.filter(|selection| {
            selection.session == caller.session.id && !self.clock().passed(selection.expires)
        }))
    }
}

impl Selection {
    pub fn members(&self) -> Vec<Named> {
        // An empty selection changes nothing.
        serde_json::from_str(self.members.get()).unwrap_or_default()
    }
}

impl Selections {
    fn keep(&self, agent: Digest, selection: Arc<Selection>) {
        let mut agents = lock(&self.0);
        let own = agents.entry(agent).or_default();
        own.push_front(selection);
        let mut bytes = 0;
        let fitting = own.iter().take(MOST_SELECTIONS).take_while(|kept| {
            bytes += kept.members.get().len() + kept.origin.rule.len();
            bytes <= MOST_BYTES
        });
        own.truncate(fitting.count().max(1));
    }

    fn get(&self, agent: &Digest, id: &str) -> Option<Arc<Selection>> {
        lock(&self.0).get(agent)?.iter().find(|kept| kept.id.as_str() == id).cloned()
    }

    pub fn sweep(&self, clock: &Clock) {
        lock(&self.0).retain(|_, own| {
            own.retain(|kept| !clock.passed(kept.expires));
            !own.is_empty()
        });
    }
}
