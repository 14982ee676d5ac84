//! Commands that an approver runs. They ask for an approver's token, never for the passphrase.
//! `passkey` and `notifier`, which set up how people approve, are the exceptions.

mod approve;
mod grant;
mod history;
mod notifier;
mod passkey;

use std::collections::HashSet;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use serde_json::json;

pub use crate::tooling::terminal::attend::attend;

use super::output::{Format, say_json};
use super::{block_on, card, clients};
use crate::base::terminal::YELLOW;
use crate::base::text::escape_for_display;
use crate::base::{Exit, Id, Result, prompt};
use crate::client::http::segment;
use crate::home::Home;
use crate::ledger::{Decision, Pause, Pauses, Settlement, Status, Targets};
use crate::operator::card::{Card, Stage};
use crate::tooling::terminal::backend::{ApprovalBackend, Remote};
use crate::tooling::terminal::keyboard::Keyboard;
use crate::tooling::terminal::{dialogue, grants};

#[derive(Subcommand)]
pub enum Command {
    /// Show what awaits a decision and, on a terminal, decide it
    Review {
        /// Stay, and show cards as they come
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        login: Login,
        #[command(flatten)]
        format: Format,
    },
    /// Approve a card or a session. On a terminal it shows the card and asks first
    Approve(approve::Approve),
    /// Deny a card or a session, even one that is approved but not yet confirmed
    Deny(Deciding),
    /// List and revoke grants, which `approve --for` gives
    #[command(subcommand)]
    Grant(grant::Command),
    /// Put back what an action changed. It shows the undo's card and asks; with no terminal it only makes the card
    Undo(approve::Undo),
    /// Say what became of a change whose outcome is unknown, which frees its target
    Settle {
        #[command(flatten)]
        deciding: Deciding,
        /// What you found at the provider
        #[arg(long, value_parser = outcome())]
        outcome: Status,
        /// The id of a target to settle. Repeat it for several
        #[arg(long = "target", visible_alias = "targets", value_name = "ID")]
        targets: Vec<String>,
        /// Give every unknown target of a set this one outcome
        #[arg(long, conflicts_with = "targets")]
        all: bool,
    },
    /// Search past and present actions, newest first
    History(history::Args),
    /// Stop all changes, or one agent's, at once. Reads go on
    Pause(Switch),
    /// Let paused changes go on
    Resume(Switch),
    /// Add, list and remove approvers' passkeys
    #[command(subcommand)]
    Passkey(passkey::Command),
    /// Set, list and remove where cards are announced: Slack and webhooks
    #[command(subcommand)]
    Notifier(notifier::Command),
}

#[derive(Args)]
pub struct Login {
    /// Read the approver's token from this file instead of asking
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Deciding {
    /// The id that its card shows
    id: String,
    /// For the audit log, and after a denial for the agent too
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    login: Login,
}

#[derive(Args)]
pub struct Switch {
    /// Only this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// For the other approvers and the audit log
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, home: &Home) -> Result {
        match self {
            Self::Review { watch, login, format } => block_on(review(login.connect()?, watch, format)),
            Self::Approve(args) => block_on(args.run()),
            Self::Deny(deciding) => block_on(deciding.deny()),
            Self::Grant(command) => block_on(command.run()),
            Self::Undo(args) => block_on(args.run()),
            Self::Settle { deciding, outcome, targets, all } => {
                let targets = match targets {
                    _ if all => Targets::All,
                    ids if ids.is_empty() => Targets::Only,
                    ids => Targets::Ids(ids),
                };
                block_on(deciding.settle(outcome, targets))
            }
            Self::History(args) => block_on(args.run()),
            Self::Pause(switch) => block_on(switch.set(true)),
            Self::Resume(switch) => block_on(switch.set(false)),
            Self::Passkey(command) => command.run(&home.unlock()?),
            Self::Notifier(command) => command.run(&home.unlock()?),
        }
    }
}

async fn review(mut backend: Remote, watch: bool, format: Format) -> Result {
    if format.json && !watch {
        return say_json(&json!({ "items": backend.waiting().await? }));
    }
    tell_pauses(&backend.get("/v1/pause").await?);
    grants::tell_live(&backend).await?;
    let piped = format.json || !std::io::IsTerminal::is_terminal(&std::io::stdout());
    if !piped && let Some(keyboard) = Keyboard::open() {
        dialogue::run(&mut backend, &keyboard, watch).await?;
        return Ok(Exit::Done);
    }
    let mut shown = HashSet::new();
    loop {
        let before = std::mem::take(&mut shown);
        for waiting in backend.waiting().await? {
            let card = Card::waiting(&waiting);
            shown.insert(dialogue::key(&card));
            if before.contains(&dialogue::key(&card)) {
                continue;
            }
            if format.json {
                let _ = say_json(&waiting)?;
            } else {
                say!("{}\n", card::render_standing(&card));
            }
        }
        if !watch {
            if shown.is_empty() {
                tell!("Nothing is waiting.");
            }
            return Ok(Exit::Done);
        }
        tokio::time::sleep(dialogue::REFRESH).await;
    }
}

impl Login {
    fn connect(&self) -> Result<Remote> {
        let client = clients::for_approver()?;
        let token = match &self.token_file {
            Some(path) => prompt::secret_file(path)?,
            None => prompt::hidden("Approver token: ", "name a file with --token-file")?,
        };
        Ok(Remote { client, token })
    }
}

impl Deciding {
    async fn deny(self) -> Result {
        let (backend, card) = self.show().await?;
        backend.decide(&card, Decision::Deny, self.comment, None).await?;
        tell!("Denied.");
        Ok(Exit::Done)
    }

    async fn settle(self, outcome: Status, targets: Targets) -> Result {
        let (backend, card) = self.show().await?;
        if card.stage == Stage::Unknown {
            dialogue::unknown_targets(&backend, &card.id).await?.iter().for_each(dialogue::show_entry);
        }
        let status = backend.settle(&card.id, Settlement { outcome, targets, comment: self.comment }).await?;
        let rest = if status == Status::Unknown { " Other targets are still unknown." } else { "" };
        tell!("Settled as {}.{rest}", outcome.word());
        Ok(Exit::Done)
    }

    async fn show(&self) -> Result<(Remote, Card)> {
        let id = Id::from(segment(self.id.trim())?);
        let backend = self.login.connect()?;
        let card = match backend.waiting().await?.iter().find(|waiting| waiting.id == id) {
            Some(waiting) => Card::waiting(waiting),
            None => Card::action(backend.detail(&id).await?.action),
        };
        dialogue::show(&backend, &card).await?;
        Ok((backend, card))
    }
}

impl Switch {
    async fn set(self, paused: bool) -> Result {
        let pauses = self.login.connect()?.set_paused(paused, self.agent, self.comment).await?;
        if self.format.json {
            return say_json(&pauses);
        }
        if pauses.all.is_none() && pauses.agents.is_empty() {
            tell!("Nothing is paused.");
        }
        tell_pauses(&pauses);
        Ok(Exit::Done)
    }
}

fn tell_pauses(pauses: &Pauses) {
    if let Some(pause) = &pauses.all {
        tell_pause("All changes", "", pause);
    }
    for (name, pause) in &pauses.agents {
        tell_pause(&format!("Changes by {name}"), &format!(" --agent {name}"), pause);
    }
}

fn tell_pause(what: &str, flag: &str, pause: &Pause) {
    let why = pause.comment.as_ref().map(|comment| format!(" ({comment})")).unwrap_or_default();
    let line = format!("{what} are paused, by {}{why}. `ifmatch resume{flag}` ends that.", pause.by);
    tell!("{YELLOW}{}{YELLOW:#}", escape_for_display(&line, 2_000));
}

fn outcome() -> impl TypedValueParser<Value = Status> {
    PossibleValuesParser::new(["succeeded", "failed"])
        .map(|outcome| if outcome == "succeeded" { Status::Succeeded } else { Status::Failed })
}
