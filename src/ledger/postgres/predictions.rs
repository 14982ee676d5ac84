//! What each query last returned. A prediction is never trusted: it is checked or replaced before it has any effect.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use crate::base::lock;
use crate::ledger::database::{Query, Rows};

/// Once this many bytes have been learned, all predictions are dropped. Those in use come back within a round trip.
const MOST_BYTES: usize = 8 << 20;
/// About what an entry takes besides its text and bytes.
const ENTRY_BYTES: usize = 400;

#[derive(Default)]
pub struct Predictions(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// Each answer, with a time at which it was not yet out of date.
    answers: HashMap<Query, (Rows, Instant)>,
    bytes: usize,
}

impl Predictions {
    /// Most of the ledger's queries look for an obstacle, so one that is not known is predicted to find nothing.
    pub fn answer(&self, query: &Query) -> Rows {
        lock(&self.0).answers.get(query).map(|(rows, _)| rows.clone()).unwrap_or_default()
    }

    /// Keeps `rows`, unless a later answer is known, as when the writer overtook a slow read.
    pub fn learn(&self, query: &Query, rows: &Rows, as_of: Instant) {
        let mut known = lock(&self.0);
        if known.answers.get(query).is_some_and(|(_, known_as_of)| *known_as_of > as_of) {
            return;
        }
        if let Some((outdated, _)) = known.answers.remove(query) {
            known.bytes -= entry_bytes(query, &outdated);
        }
        let bytes = entry_bytes(query, rows);
        if rows.is_empty() || bytes > MOST_BYTES / 8 {
            return;
        }
        if known.bytes + bytes > MOST_BYTES {
            *known = Known::default();
        }
        known.bytes += bytes;
        known.answers.insert(query.clone(), (rows.clone(), as_of));
    }
}

fn entry_bytes(query: &Query, rows: &Rows) -> usize {
    let cells = query.values.iter().chain(rows.cells());
    ENTRY_BYTES + query.sql.len() + cells.map(|cell| cell.bytes()).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn sealed(bytes: usize) -> Rows {
        Rows::of_one("sealed", Some(vec![0; bytes].into()))
    }

    #[test]
    fn a_later_answer_is_kept_and_the_total_is_bounded() {
        let (predictions, query, now) = (Predictions::default(), Query::new("q", &[]), Instant::now());
        predictions.learn(&query, &sealed(2), now + Duration::from_secs(1));
        predictions.learn(&query, &sealed(1), now);
        assert_eq!(predictions.answer(&query), sealed(2));

        for n in 0..100_usize {
            predictions.learn(&Query::new("other", &[n.into()]), &sealed(MOST_BYTES / 50), now);
            assert!(lock(&predictions.0).bytes <= MOST_BYTES);
        }
        assert!(predictions.answer(&query).is_empty());
    }
}
