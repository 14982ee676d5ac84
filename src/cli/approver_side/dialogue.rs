//! Cards on a terminal, one at a time.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::sleep;

use super::desk::Desk;
use super::keyboard::Keyboard;
use crate::base::Id;
use crate::base::text::inert;
use crate::cli::output::{BOLD, DIM, GREEN, RED, YELLOW};
use crate::cli::{Result, card};
use crate::ledger::{Decision, Status};
use crate::operator::card::{Card, Stage};
use crate::operator::view::{Entry, full_list};

pub const REFRESH: Duration = Duration::from_millis(500);
/// Between a card and its question, so that keys meant for the last card are thrown away too.
const GLANCE: Duration = Duration::from_millis(600);

enum Choice {
    Approve,
    Deny(Option<String>),
    Settle(Status),
    List,
    Pause,
    Skip,
}

/// Goes through what is waiting, and with `watch` stays for more.
pub async fn run(desk: &mut impl Desk, keyboard: &Keyboard, watch: bool) -> Result<()> {
    let (mut seen, mut idle) = (HashSet::new(), false);
    loop {
        let cards: Vec<_> = desk.waiting().await?.iter().map(Card::waiting).collect();
        seen.retain(|seen| cards.iter().any(|card| key(card) == *seen));
        if let Some(card) = cards.iter().find(|card| !seen.contains(&key(card))) {
            seen.insert(key(card));
            idle = false;
            present(desk, keyboard, card).await?;
        } else if !watch {
            tell!("Nothing {}is waiting.", if cards.is_empty() { "" } else { "else " });
            return Ok(());
        } else {
            if !std::mem::replace(&mut idle, true) {
                let again = if cards.is_empty() { "" } else { " Enter shows those that are still open." };
                tell!("{DIM}Watching for cards.{again}{DIM:#}");
            }
            if let Ok(line) = tokio::time::timeout(REFRESH, keyboard.line()).await {
                line.map(|_| seen.clear())?;
            }
        }
    }
}

/// An action that was approved may come back as an unknown outcome.
pub fn key(card: &Card) -> (Id, &'static str) {
    (card.id.clone(), card.status)
}

/// The last step of approving a large irreversible set.
pub async fn count_is_typed(keyboard: &Keyboard, count: usize) -> Result<bool> {
    let question = format!("{RED}This cannot be undone.{RED:#} Type the number of targets to approve:");
    let right = keyboard.ask(&question).await? == count.to_string();
    if !right {
        tell!("That is not the number on the card. Nothing was approved.");
    }
    Ok(right)
}

pub fn show_entries(entries: impl IntoIterator<Item = Entry>) {
    for Entry { title, status, lines } in entries {
        tell!("  {BOLD}{title}{BOLD:#}{}", status.map(|status| format!(": {status}")).unwrap_or_default());
        lines.iter().for_each(|line| tell!("      {line}"));
    }
}

async fn present(desk: &mut impl Desk, keyboard: &Keyboard, card: &Card) -> Result<()> {
    tell!("\n{}", card::render_standing(card));
    sleep(GLANCE).await;
    loop {
        let choice = tokio::select! {
            choice = choose(keyboard, card) => choice?,
            closed = closed(desk, card) => {
                closed?;
                tell!("\n{YELLOW}This card no longer needs you: it was decided elsewhere, or has expired.{YELLOW:#}");
                return Ok(());
            }
        };
        match act(desk, keyboard, card, choice).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(failure) => tell!("{RED}Not done:{RED:#} {}", failure.message),
        }
    }
}

async fn closed(desk: &impl Desk, card: &Card) -> Result<()> {
    while desk.waiting().await?.iter().any(|waiting| key(&Card::waiting(waiting)) == key(card)) {
        sleep(REFRESH).await;
    }
    Ok(())
}

async fn choose(keyboard: &Keyboard, card: &Card) -> Result<Choice> {
    let (unknown, listed) = (card.stage == Stage::Unknown, card.kind == "action");
    let question = match (unknown, listed) {
        (true, _) => "succeeded, failed, [l]ist the evidence, or [s]kip?",
        (_, true) => "[a]pprove, [d]eny, [l]ist everything, [p]ause all changes, or [s]kip?",
        (_, false) => "[a]pprove, [d]eny, [p]ause all changes, or [s]kip?",
    };
    loop {
        let line = keyboard.ask(&format!("{BOLD}{question}{BOLD:#}")).await?;
        let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
        return Ok(match (word.to_lowercase().as_str(), rest.trim()) {
            ("a" | "approve", "") if !unknown => Choice::Approve,
            ("d" | "deny", comment) if !unknown => Choice::Deny(filled(comment.to_owned())),
            ("succeeded", "") if unknown => Choice::Settle(Status::Succeeded),
            ("failed", "") if unknown => Choice::Settle(Status::Failed),
            ("l" | "list", "") if listed => Choice::List,
            ("p" | "pause", "") => Choice::Pause,
            ("s" | "skip", "") => Choice::Skip,
            _ => continue,
        });
    }
}

/// Whether the card is done with.
async fn act(desk: &mut impl Desk, keyboard: &Keyboard, card: &Card, choice: Choice) -> Result<bool> {
    if !matches!(choice, Choice::Skip) {
        desk.identify(keyboard).await?;
    }
    let id = inert(card.id.as_str(), 100);
    match choice {
        Choice::Approve => {
            if let Some(count) = card.view.count_to_type
                && !count_is_typed(keyboard, count).await?
            {
                return Ok(false);
            }
            desk.decide(card, Decision::Approve, None).await?;
            let next =
                if card.kind == "action" { " Nothing is done until the agent confirms it." } else { "" };
            tell!("{GREEN}Approved{GREEN:#} {id}.{next}");
        }
        Choice::Deny(comment) => {
            let comment = match comment {
                None => filled(keyboard.ask("A comment for the agent, or just Enter:").await?),
                given => given,
            };
            desk.decide(card, Decision::Deny, comment).await?;
            tell!("{RED}Denied{RED:#} {id}.");
        }
        Choice::Settle(outcome) => {
            let comment = filled(keyboard.ask("What you found, for the audit log, or just Enter:").await?);
            desk.settle(&card.id, outcome, comment).await?;
            tell!("Settled {id} as {}.", outcome.word());
        }
        Choice::List => {
            show_entries(full_list(&desk.detail(&card.id).await?));
            return Ok(false);
        }
        Choice::Pause => {
            desk.pause_all().await?;
            tell!("{YELLOW}All changes are paused.{YELLOW:#} `ifmatch resume` lets them go on.");
            return Ok(false);
        }
        Choice::Skip => {}
    }
    Ok(true)
}

fn filled(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
