//! From YAML to checked contracts. Nothing here does I/O.
//!
//! [`Service::load`] reads one file into types that cannot be wrong: every key, variable,
//! argument and function in it is known, and every change states its facts. The rest of the
//! program only evaluates what was loaded. `docs/policy.md` is the language's reference.

mod action;
mod auth;
mod catalog;
mod change;
mod cursor;
mod expr;
mod functions;
pub mod grammar;
mod link;
mod names;
mod origin;
mod params;
mod parts;
mod path;
mod problem;
mod read;
mod request;
mod resource;
mod response;
mod scope;
mod service;
mod template;
pub mod yaml;

#[cfg(test)]
mod tests;

pub use action::{Action, Approval, Budget, Get, Kind, Mode, Select};
pub use auth::{Auth, Grant, OAuthFlow, Scheme};
pub use catalog::{Catalog, allows};
pub use change::{Change, Done, Evidence, Guard, Prepare, Proof as DoneTest};
pub use expr::{EvalError, Expr};
pub use origin::{Origin, Url};
pub use params::{Args, ArgsError, Signature, TargetArgs};
pub use problem::{Problem, Report, Severity};
pub use read::{Next, Paging, Read};
pub use request::{Body, BuildError, Encoding, Format, Request, RequestTemplate};
pub use resource::{Allow, Check, Key, Resource};
pub use response::{Response, Verdict, parse_shallow};
pub use scope::{Data, Scope, Var};
pub use service::{Service, Source};
pub use template::{Template, Text, scalar_text};
