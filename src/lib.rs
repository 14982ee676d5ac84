//! ifmatch holds an AI agent's API credentials and stops it from destroying the wrong thing.
//!
//! The interface is the command line, the two HTTP APIs, the policy language and the stored formats.
//! This library exists for the binary, the tests and the fuzzer, and may change in any release.
//!
//! A module imports only from those before it in this order: `base`, `policy`, `audit`,
//! `ledger`, `upstream`, `gate`, `agent`, `operator`, `cli`.

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod audit;
#[doc(hidden)]
pub mod base;
mod cli;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod ledger;
mod operator;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod upstream;

pub use cli::main;
