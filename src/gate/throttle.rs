//! Each agent's rate limit, and the counts that stand in for records of calls which anyone
//! could make without end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use ifmatch_vault::Digest;
use tokio::time::Instant;

use super::refusal::{Code, Refusal};
use super::setup::Agent;
use crate::base::{Limits, lock};

const MINUTE: Duration = Duration::from_secs(60);

type Counts = BTreeMap<(&'static str, Option<String>), u64>;

#[derive(Default)]
pub(super) struct Throttle {
    /// When each agent's allowance will be whole again.
    rested_at: Mutex<HashMap<Digest, Instant>>,
    counts: Mutex<Counts>,
}

impl Throttle {
    /// A minute's calls may come at once; after that they are admitted at the steady rate.
    pub fn admit(&self, agent: &Agent, limits: &Limits) -> Result<(), Refusal> {
        let Some(cost) = MINUTE.checked_div(limits.calls_per_minute as u32) else { return Ok(()) };
        let (now, mut rested_at) = (Instant::now(), lock(&self.rested_at));
        let rested = rested_at.entry(agent.identity).or_insert(now);
        let debt = rested.saturating_duration_since(now) + cost;
        if debt > MINUTE {
            let mut refusal = Refusal::new(
                Code::RateLimited,
                format!("this agent is over the limit `calls_per_minute` of {}", limits.calls_per_minute),
            );
            refusal.retry_after = Some(debt - MINUTE);
            return Err(refusal);
        }
        *rested = now + debt;
        Ok(())
    }

    pub fn count(&self, event: &'static str, agent: Option<&str>) {
        *lock(&self.counts).entry((event, agent.map(str::to_owned))).or_default() += 1;
    }

    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut lock(&self.counts))
    }
}
