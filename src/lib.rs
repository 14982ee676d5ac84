//! ifmatch holds an AI agent's API credentials and stops it from destroying the wrong thing.
//!
//! The interface is the command line, the two HTTP APIs, the policy language and the stored formats.
//! This library exists for the binary, the tests and the fuzzer, and may change in any release.
//!
//! A module imports only from those before it in this order: `base`, `policy`, `audit`,
//! `ledger`, `upstream`, `gate`, `agent`, `operator`, `home`, `server`, `client`, `tooling`, `cli`.

// First, so that its macros reach the others.
#[doc(hidden)]
#[macro_use]
pub mod base;

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod audit;

mod cli;
mod client;
#[doc(hidden)]
pub mod gate;
mod home;
#[doc(hidden)]
pub mod ledger;
mod operator;
#[doc(hidden)]
pub mod policy;
mod server;
mod tooling;
#[doc(hidden)]
pub mod upstream;

pub use cli::main;

/// The adapters' parsers, for the fuzzer.
#[doc(hidden)]
pub mod adapters {
    pub use crate::client::tools::git::push_request;
    pub use crate::client::tools::kubectl::{protobuf, request};
}
