//! What a `select` found, frozen so that a change can name it. Kept in memory: a selection
//! grants nothing, and one that is lost is simply made again.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::card::Named;
use crate::base::{Clock, Deadline, Id, lock};

pub(super) const SELECTION_LIFE: Duration = Duration::from_secs(10 * 60);
/// For each agent. Past either bound its oldest selections go.
const MOST_SELECTIONS: usize = 1_000;
const MOST_MEMBERS: usize = 100_000;

pub(super) struct Selection {
    pub id: Id,
    pub session: Id,
    /// Of the policy that it was made under.
    pub policy: Digest,
    pub kind: String,
    pub ancestors: Vec<Named>,
    pub members: Vec<Named>,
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

impl Selections {
    pub fn keep(&self, agent: Digest, selection: Selection) {
        let mut agents = lock(&self.0);
        let own = agents.entry(agent).or_default();
        own.push_front(Arc::new(selection));
        let mut members = 0;
        let fitting = own.iter().take(MOST_SELECTIONS).take_while(|kept| {
            members += kept.members.len();
            members <= MOST_MEMBERS
        });
        own.truncate(fitting.count().max(1));
    }

    pub fn get(&self, agent: &Digest, session: &Id, id: &str, clock: &Clock) -> Option<Arc<Selection>> {
        let usable = |kept: &&Arc<Selection>| {
            kept.id.as_str() == id && kept.session == *session && !clock.passed(kept.expires)
        };
        lock(&self.0).get(agent)?.iter().find(usable).cloned()
    }

    pub fn sweep(&self, clock: &Clock) {
        lock(&self.0).retain(|_, own| {
            own.retain(|kept| !clock.passed(kept.expires));
            !own.is_empty()
        });
    }
}
