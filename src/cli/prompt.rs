//! Getting secrets and answers from a person. No secret is ever a command-line argument.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ifmatch_vault::SecretText;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};

use super::{Failure, Result};

/// Room for a certificate chain with its key.
pub const LONGEST_SECRET: u64 = 64 << 10;

pub const PASSPHRASE_FILE: &str = "IFMATCH_PASSPHRASE_FILE";
pub const LEDGER_URL: &str = "IFMATCH_LEDGER_URL";
const PIPE_IT: &str = "pipe it to standard input";
/// The longest pause between two parts of one paste.
const PASTE_GAP: Duration = Duration::from_millis(100);

/// The terminal's modes as they were, which come back when this is dropped.
pub struct Modes(Termios);

pub fn passphrase_file() -> Option<PathBuf> {
    path_in(PASSPHRASE_FILE)
}

/// An empty variable counts as unset.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn passphrase() -> Result<SecretText> {
    match passphrase_file() {
        Some(path) => secret_file(&path),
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
        one_line(hidden(question, PIPE_IT))
    } else {
        read_secret(io::stdin(), "standard input")
    }
}

/// The same, where giving nothing leaves it for later.
pub fn secret_if_any(question: &str) -> Result<Option<SecretText>> {
    let secret = if io::stdin().is_terminal() {
        one_line(unseen(question, PIPE_IT))?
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

/// Whether input, or its end, can be read from the terminal `within` that time.
pub fn is_typed(within: Duration) -> bool {
    let (stdin, within) = (io::stdin(), within.try_into().unwrap_or_default());
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&within)).is_ok_and(|ready| ready > 0)
}

/// A line from the terminal. What was typed before the question appeared is thrown away.
pub fn ask(question: &str) -> Result<String> {
    let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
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
    typed.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Failure::new("nothing was typed; try again"),
        _ => Failure::new(format!("there is no terminal to ask on; {instead}")),
    })
}

/// Refuses a paste of several lines, and swallows the rest of it, which the shell would otherwise run and remember.
fn one_line(first: Result<SecretText>) -> Result<SecretText> {
    let _shown = Modes::change(|modes| modes - LocalModes::ECHO - LocalModes::ICANON)?;
    let (mut rest, mut more) = ([0; 4096], false);
    while is_typed(PASTE_GAP)
        && let Ok(length @ 1..) = rustix::io::read(io::stdin(), &mut rest)
    {
        more |= !rest[..length].trim_ascii().is_empty();
    }
    if more {
        return Err(Failure::new(format!(
            "that was several lines, and none was stored; save it in a file and {PIPE_IT}"
        )));
    }
    first
}

fn is_blank(secret: &SecretText) -> bool {
    secret.expose_secret().trim().is_empty()
}

impl Modes {
    pub fn change(change: impl FnOnce(LocalModes) -> LocalModes) -> Result<Self> {
        let before = Self(termios::tcgetattr(io::stdin())?);
        let mut changed = before.0.clone();
        changed.local_modes = change(changed.local_modes);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &changed)?;
        Ok(before)
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
