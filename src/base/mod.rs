//! Small things that every other module shares.

mod clock;
mod id;
mod limits;
pub mod text;

pub use clock::{Clock, Deadline};
pub use id::Id;
pub use limits::Limits;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Whether stored state must survive the machine losing power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Writes are synced, off the async threads. What `serve` uses.
    Synced,
    /// For simulations: nothing is synced, and writes run in line so that a run repeats exactly.
    Simulated,
}

/// Locks a mutex whose data is valid between statements, so a panic elsewhere need not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serialises one of our own types, none of which can fail: all their maps have text keys.
pub fn to_json(value: &(impl serde::Serialize + ?Sized)) -> Vec<u8> {
    // Most are under this size, and growing to it costs more than writing them.
    let mut json = Vec::with_capacity(1000);
    serde_json::to_writer(&mut json, value).expect("our types have text keys only");
    json
}
