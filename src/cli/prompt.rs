//! Getting secrets and answers from a person. No secret is ever a command-line argument.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;

use ifmatch_vault::SecretText;

use super::{Failure, Result};

/// Room for a certificate chain with its key.
pub const LONGEST_SECRET: u64 = 64 << 10;

pub const PASSPHRASE_FILE: &str = "IFMATCH_PASSPHRASE_FILE";
pub const LEDGER_URL: &str = "IFMATCH_LEDGER_URL";

pub fn passphrase() -> Result<SecretText> {
    match std::env::var_os(PASSPHRASE_FILE) {
        Some(path) => secret_file(path.as_ref()),
        None => hidden("Passphrase: ", "name a file that holds the passphrase in IFMATCH_PASSPHRASE_FILE"),
    }
}

/// From `file`, or typed twice. `instead` says how to name a file.
pub fn new_passphrase(file: Option<&Path>, instead: &str) -> Result<SecretText> {
    let passphrase = file.map_or_else(|| hidden("New passphrase: ", instead), secret_file)?;
    if file.is_none() && hidden("The same again: ", instead)?.expose_secret() != passphrase.expose_secret() {
        return Err(Failure::new("the two passphrases differ; nothing was changed, so try again"));
    }
    if passphrase.expose_secret().chars().count() < 12 {
        tell!(
            "That passphrase is short, and a copy of the vault can be attacked at leisure. `ifmatch passphrase` changes it."
        );
    }
    Ok(passphrase)
}

/// Typed unseen on a terminal, or else all of standard input.
pub fn secret(question: &str) -> Result<SecretText> {
    if io::stdin().is_terminal() {
        hidden(question, "pipe it to standard input")
    } else {
        read_secret(io::stdin(), "standard input")
    }
}

/// The same, where giving nothing leaves it for later.
pub fn secret_if_any(question: &str) -> Result<Option<SecretText>> {
    let secret = if io::stdin().is_terminal() {
        unseen(question, "pipe it to standard input")?
    } else {
        // Said first, because a pipe that nobody closes would look like a hang.
        tell!("Reading it from standard input.");
        read_saved(io::stdin(), "standard input")?
    };
    Ok(Some(secret).filter(|secret| !is_blank(secret)))
}

pub fn secret_file(path: &Path) -> Result<SecretText> {
    read_secret(File::open(path).map_err(Failure::at(path))?, &path.display().to_string())
}

/// `instead` says what to do where there is no terminal.
pub fn hidden(question: &str, instead: &str) -> Result<SecretText> {
    match unseen(question, instead)? {
        text if text.expose_secret().is_empty() => Err(Failure::new("nothing was typed; try again")),
        text => Ok(text),
    }
}

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// A line from the terminal. What was typed before the question appeared is thrown away.
pub fn ask(question: &str) -> Result<String> {
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    write!(anstream::stderr(), "{question} ")?;
    match io::stdin().lock().lines().next() {
        Some(line) => Ok(line?.trim().to_owned()),
        None => Err(Failure::new("the terminal closed before an answer; nothing was done")),
    }
}

/// Anything but a yes is a no.
pub fn agrees(question: &str) -> Result<bool> {
    Ok(matches!(ask(&format!("{question} [y/N]"))?.to_lowercase().as_str(), "y" | "yes"))
}

pub fn read_secret(source: impl Read, name: &str) -> Result<SecretText> {
    match read_saved(source, name)? {
        secret if is_blank(&secret) => {
            Err(Failure::new(format!("{name} is empty; put the secret or passphrase in it")))
        }
        secret => Ok(secret),
    }
}

fn read_saved(source: impl Read, name: &str) -> Result<SecretText> {
    let text = io::read_to_string(source.take(LONGEST_SECRET + 1))
        .map_err(|error| Failure::new(format!("cannot read {name} as UTF-8 text: {error}")))?;
    if text.len() as u64 > LONGEST_SECRET {
        return Err(Failure::new(format!(
            "{name} holds more than {} KiB, which is no secret; check that it is the right one",
            LONGEST_SECRET >> 10
        )));
    }
    Ok(SecretText::from_saved(text))
}

fn unseen(question: &str, instead: &str) -> Result<SecretText> {
    let typed = rpassword::prompt_password(question).map(SecretText::from);
    typed.map_err(|_| Failure::new(format!("there is no terminal to ask on; {instead}")))
}

fn is_blank(secret: &SecretText) -> bool {
    secret.expose_secret().trim().is_empty()
}
