//! The packs and credentials against real servers. `tests/real/run` starts them and runs this.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../packs/guarded.rs"]
mod guarded;

#[path = "../packs/github.rs"]
mod github;
#[path = "../packs/stand_in.rs"]
mod stand_in;

mod azure_blob;
mod git;
mod git_cards;
mod gitea;
mod github_git;
mod github_schemas;
mod helm;
mod kubectl;
mod kubectl_grants;
mod kubernetes;
mod oauth;
mod s3;
mod server;
mod tools;
