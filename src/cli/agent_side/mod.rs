//! Commands that an agent runs. None of them needs the home or a provider's credential.

pub mod arguments;
mod call;
mod session;

use clap::Subcommand;

use super::{Home, Result, block_on};

#[derive(Subcommand)]
pub enum Command {
    /// Call an operation, as an agent
    ///
    /// The server is IFMATCH_URL. With IFMATCH_SESSION this makes one call in that session. With
    /// IFMATCH_TOKEN or IFMATCH_TOKEN_FILE it opens its own and stays for the decision.
    Call(call::Args),
}

impl Command {
    pub fn run(self, _home: &Home) -> Result {
        match self {
            Self::Call(args) => block_on(args.run()),
        }
    }
}
