//! The promises, tested through the real binary against a provider on loopback.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod identity;
