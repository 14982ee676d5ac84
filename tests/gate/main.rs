//! The promises, tested through the real binary against a provider on loopback.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod bounds;
mod bulk;
mod codes;
mod commands;
mod crashes;
mod custody;
mod exactness;
mod first_steps;
mod formats;
mod freshness;
mod grants;
mod histories;
mod home;
mod identity;
mod keys;
mod layers;
mod masking;
mod memory;
mod races;
mod record;
mod recovery;
mod suspension;
mod unattended;
mod undo;
