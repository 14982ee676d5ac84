//! Letting a busy replica's batches grow, since much of a round trip's cost is the same whatever it carries.

use std::time::{Duration, Instant};

use crate::base::Durability;
use crate::ledger::job::Batch;

/// A replica counts as busy for `BUSY_FOR` after a batch of at least `BUSY_BATCH` jobs.
const BUSY_BATCH: usize = 3;
const BUSY_FOR: Duration = Duration::from_millis(250);
/// The least time between the starts of a busy replica's batches. With much less, three replicas on two cores spend
/// their time on many small transactions, and make fewer changes. A distant database takes about this long anyway.
const INTERVAL: Duration = Duration::from_millis(8);

pub fn paced(
    durability: Durability,
    mut serve: impl FnMut(Batch) + Send + 'static,
) -> Box<dyn FnMut(Batch) + Send> {
    let mut busy_until = Instant::now();
    Box::new(move |batch| {
        let began = Instant::now();
        if batch.jobs.len() >= BUSY_BATCH && durability == Durability::Synced {
            busy_until = began + BUSY_FOR;
        }
        serve(batch);
        if began < busy_until {
            std::thread::sleep(INTERVAL.saturating_sub(began.elapsed()));
        }
    })
}
