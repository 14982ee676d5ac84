//! The commands. Exit codes: 0 done, 1 refused or failed, 2 usage, 3 not finished yet.

mod admin;
mod agent_side;
mod approver_side;
mod audit;
mod clients;
mod doctor;
mod init;
mod limits;
mod manual;
mod operations;
mod output;
mod policy;
mod serve;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use futures_util::FutureExt;

use crate::base::{Exit, Failure, Result};
use crate::home::Home;
use crate::tooling::demo;
use crate::tooling::terminal::card;
use crate::upstream::git::reader;

/// Holds an AI agent's API credentials and stops it from destroying the wrong thing.
#[derive(Parser)]
#[command(name = "ifmatch", version, max_term_width = 100)]
struct Cli {
    /// The folder with the vault, ledger, policies and audit log [default: the platform's data directory]
    #[arg(long, global = true, env = "IFMATCH_HOME", value_name = "DIR", help_heading = "For every command")]
    home: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the whole story against a built-in provider, with no set-up
    Demo,
    /// Create the home and its vault. On a terminal, go on to set up packs, an approver and a client
    Init(init::Args),
    #[command(flatten)]
    Admin(admin::Command),
    /// Write, check and apply policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// List each operation with its approval, guard and reversibility
    Operations(operations::Args),
    /// Run the proxy
    Serve(Box<serve::Args>),
    #[command(flatten)]
    AgentSide(agent_side::Command),
    #[command(flatten)]
    ApproverSide(approver_side::Command),
    /// Verify and read the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Check the home, the secrets, each credential at its provider, and the server
    Doctor(doctor::Args),
    #[command(flatten)]
    Manual(manual::Command),
    /// Read a git pack for the server
    #[command(name = reader::COMMAND, hide = true)]
    ReadPack,
}

pub fn main() -> ExitCode {
    let Cli { home, command } = Cli::parse();
    run(command, || Home::locate(home)).unwrap_or_else(Failure::report).into()
}

/// Only the commands that have a use for the home look for it.
fn run(command: Command, home: impl FnOnce() -> Result<Home>) -> Result {
    match command {
        Command::Demo => block_on(demo::run(&serve::on_free_ports()?)),
        Command::Init(args) => args.run(&home()?),
        Command::Admin(command) => command.run(&home()?),
        Command::Policy(command) => command.run(&home()?),
        Command::Operations(args) => args.run(&home()?),
        Command::Serve(args) => args.run(&home()?),
        Command::AgentSide(command) => command.run(&home()?),
        Command::ApproverSide(command) => command.run(&home()?),
        Command::Audit(command) => command.run(&home()?),
        Command::Doctor(args) => args.run(&home()?),
        Command::Manual(command) => command.run(),
        Command::ReadPack => reader::main().map(|()| Exit::Done),
    }
}

/// Runs a command's async part on this thread.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Boxed, so that the runtime's code is not compiled again for each command.
    let outcome = runtime.block_on(work.boxed_local());
    // A thread that is blocked on the terminal must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
