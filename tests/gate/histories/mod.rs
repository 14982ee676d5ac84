//! Promises 5 to 9 over thousands of random histories of the real gate, ledger and log.
//!
//! Time is virtual and a crash drops every task where it stands. `IFMATCH_SEED=N` runs one history.
//! On PostgreSQL each history has two replicas. Their notifications take real time, so a seed repeats it only roughly.

mod actors;
mod grants;
mod judge;
mod world;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::postgres;

const HISTORIES: u64 = 2_000;
const HISTORIES_ON_POSTGRES: u64 = 60;

#[test]
fn the_promises_hold_in_random_histories() {
    let one = std::env::var("IFMATCH_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let database = postgres::new_database();
    // Some histories crash the database, so those that use it take turns.
    let (histories, threads) = match database {
        Some(_) => (HISTORIES_ON_POSTGRES, 1),
        None => (HISTORIES, std::thread::available_parallelism().map_or(1, usize::from)),
    };
    let (next, end) = one.map_or((AtomicU64::new(0), histories), |seed| (seed.into(), seed + 1));
    let (catalog, seen) = (world::catalog(), Mutex::new(BTreeMap::<String, usize>::new()));
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|seed| *seed < end)
                {
                    let history =
                        std::panic::AssertUnwindSafe(|| actors::live(seed, &catalog, database.as_deref()));
                    let outcomes = std::panic::catch_unwind(history).unwrap_or_else(|_| {
                        next.store(end, Ordering::Relaxed);
                        panic!("the history with IFMATCH_SEED={seed} broke a promise")
                    });
                    outcomes
                        .into_iter()
                        .for_each(|outcome| *seen.lock().unwrap().entry(outcome).or_default() += 1);
                }
            });
        }
    });
    let seen = seen.into_inner().unwrap();
    println!("{seen:?}");
    // Histories in which nothing happens would keep every promise.
    let common = ["succeeded", "unknown", "stale", "failed", "denied", "crash in flight"];
    let rare = [
        "uncertain",
        "settled",
        "partial",
        "expired",
        "resent",
        "replaced secret",
        "approval that varies",
        "full queue",
        "clock step",
        "grant used up",
        "grant ended",
    ];
    let (expected, least) = match database {
        Some(_) => ([&common[..], &["database crash"]].concat(), 1),
        None => ([&common[..], &rare].concat(), 10),
    };
    for outcome in expected {
        assert!(
            one.is_some() || seen.get(outcome).is_some_and(|count| *count >= least),
            "too few histories have `{outcome}`"
        );
    }
}
