//! What the integration tests share: the real binary, a client, and providers on loopback.

// Each test program uses its own part of this.
#![allow(dead_code)]

pub mod http;
pub mod mock;
pub mod postgres;
pub mod proxy;
pub mod states;
pub mod yard;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// For the tests' own clients and servers.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Polls until `probe` gives something. The bound only ends a hung test; it measures nothing.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
