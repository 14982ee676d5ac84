//! ifmatch holds an AI agent's API credentials and stops it from destroying the wrong thing.
//!
//! The interface is the command line, the two HTTP APIs and the stored formats. This library
//! exists for the binary and its tests, and may change in any release.
//!
//! A module imports only from those before it in this order: `base`, `policy`, `audit`,
//! `ledger`, `upstream`, `gate`, `agent`, `operator`, `cli`.

pub mod agent;
pub mod audit;
pub mod base;
pub mod cli;
pub mod gate;
pub mod ledger;
pub mod operator;
pub mod policy;
pub mod upstream;
