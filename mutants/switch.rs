//! Chooses at run time between the original code and one mutant. `mutants/run` adds it to a copy of the library.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

/// The number of the mutant that is switched on, if any is.
const ACTIVE: &str = "MUTANT_ACTIVE";
/// A folder in which to record each mutant that would have changed a value.
const RECORD: &str = "MUTANT_RECORD";

pub fn pick(mutant: u32, original: bool, mutated: bool) -> bool {
    static SWITCHED_ON: LazyLock<Option<u32>> = LazyLock::new(|| env::var(ACTIVE).ok()?.parse().ok());
    match *SWITCHED_ON {
        Some(active) if active == mutant => return mutated,
        None if original != mutated => record(mutant),
        _ => {}
    }
    original
}

/// For a child process whose environment is cleared.
pub fn variables() -> impl Iterator<Item = (&'static str, OsString)> {
    [ACTIVE, RECORD].into_iter().filter_map(|name| Some((name, env::var_os(name)?)))
}

/// The record is an empty file, since the pack reader may not write a byte to any.
fn record(mutant: u32) {
    static RECORDED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    if RECORDED.lock().unwrap().insert(mutant)
        && let Some(folder) = env::var_os(RECORD)
    {
        let _ = File::create(Path::new(&folder).join(mutant.to_string()));
    }
}
