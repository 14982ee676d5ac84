//! Commands for agents. Only `connect` opens the vault, and none holds a provider's credential.

pub mod arguments;
mod call;
pub mod connect;
mod run;
mod transfer;

use std::path::PathBuf;

use clap::Subcommand;

use super::{block_on, clients};
use crate::agent::mcp::Options;
use crate::base::{Result, keep_private};
use crate::client::mcp;
use crate::home::Home;
use crate::tooling::mcp_clients::merge_settings;

#[derive(Subcommand)]
pub enum Command {
    /// Add an agent for an MCP client, and print that client's configuration
    Connect(connect::Args),
    /// Call an operation, as an agent
    ///
    /// The server is IFMATCH_URL. With IFMATCH_SESSION this makes one call in that session. With
    /// IFMATCH_TOKEN or IFMATCH_TOKEN_FILE it opens its own and stays for the decision.
    Call(call::Args),
    /// Offer an agent's operations as MCP tools, on standard input and output
    ///
    /// The server is IFMATCH_URL. This works in IFMATCH_SESSION, or opens one session with
    /// IFMATCH_TOKEN or IFMATCH_TOKEN_FILE and ends it on exit. It opens another if that runs out.
    Mcp {
        /// Do not ask the client to open a card's page, a question that its user would have to answer
        #[arg(long)]
        no_elicitation: bool,
        /// Keep each result under 30,000 characters, by giving a longer one a page at a time
        #[arg(long)]
        compact: bool,
    },
    /// Run a command in a session of its own
    ///
    /// The session is opened with IFMATCH_TOKEN or IFMATCH_TOKEN_FILE, or else as the one agent that `connect` added.
    /// It ends with the command.
    /// The command gets IFMATCH_URL and IFMATCH_SESSION, and not the agent's token.
    Run(run::Args),
    #[command(hide = true)]
    Isolated(run::Inside),
    /// Put ifmatch's entries into a client's JSON settings, as `connect` prints them
    #[command(hide = true)]
    MergeSettings {
        /// It is created if need be
        file: PathBuf,
        #[arg(value_name = "JSON")]
        settings: String,
    },
}

impl Command {
    pub fn run(self, home: &Home) -> Result {
        match self {
            Self::Connect(args) => args.run(home),
            Self::Call(args) => block_on(args.run()),
            Self::Mcp { no_elicitation, compact } => block_on(async {
                keep_private()?;
                mcp::run(clients::for_agent()?, Options { elicitation: !no_elicitation, compact }).await
            }),
            Self::Run(args) => block_on(args.run(home)),
            Self::Isolated(args) => args.run(),
            Self::MergeSettings { file, settings } => merge_settings::run(&file, &settings),
        }
    }
}
