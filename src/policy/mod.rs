//! From YAML to checked contracts. Nothing here does I/O.
//!
//! [`Service::load`] reads one file into types that are valid by construction: every key, variable,
//! argument and function in it is known, and every change states its facts. The rest of the program only
//! evaluates what was loaded. `docs/policy.md` is the language's reference.

mod action;
mod adapter;
mod allowance;
mod auth;
mod binding;
mod catalog;
mod change;
mod compare;
mod cursor;
mod dns;
mod document;
mod done;
mod expr;
mod fields;
mod functions;
pub mod git;
pub mod grammar;
mod grantable;
mod graphql;
mod guard;
pub mod json;
mod link;
mod names;
mod number;
mod operators;
mod origin;
mod params;
mod parsing_cost;
mod parts;
mod path;
mod prepare;
mod problem;
mod proof;
mod pruning;
mod read;
mod request;
mod resource;
mod response;
mod scope;
mod sendable;
mod service;
mod signature;
mod subject;
mod template;
mod types;
mod undo;
mod used;
pub mod yaml;

#[cfg(test)]
mod tests;

pub use action::{Action, Approval, Budget, Get, Kind, Mode, Select};
pub use adapter::{Adapter, GitAddresses, KubectlPlaces};
pub use auth::{Auth, OAuthFlow, OAuthGrant, Scheme};
pub use binding::Binding;
pub use catalog::{Catalog, allows};
pub use change::Change;
pub use document::Document;
pub use done::{Done, DoneTest, Evidence};
pub use expr::{EvalError, Expr};
pub use grantable::Grantable;
pub use guard::Guard;
pub use json::parse_answer;
pub use names::Uses;
pub use origin::{Origin, Url};
pub use parsing_cost::parsed_size;
pub use path::encode as percent_encode;
pub use prepare::Prepare;
pub use problem::{Problem, Report, Severity};
pub use proof::{GuardStanding, Proof, Proofs};
pub use read::{Next, Paging, Read};
pub use request::{Body, BuildError, Encoding, Format, Request, RequestTemplate};
pub use resource::{Allow, Check, Key, Resource};
pub use response::{Response, Verdict};
pub use scope::{Data, Scope, Var};
pub use sendable::{
    ChangeRequest, ContractError, GUARD_PLACEHOLDER, PrepareRequest, ReadRequest, ReadTemplate,
    TOKEN_PLACEHOLDER, TargetState,
};
pub use service::{Service, Source};
pub use signature::{Args, ArgsError, FileArgument, Signature, TargetArgs};
pub use subject::{Creation, SourceArg};
pub use template::{Redaction, Template, Text, scalar_text};
pub use undo::Undo;
pub use used::Used;
