//! `ifmatch run`: a session that lasts as long as one process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::session::{self, Session};
use super::{isolate, shell_line};
use crate::base::text::inert;
use crate::cli::{Exit, Failure, Home, Result, keep_private, prompt};

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    isolation: isolate::Args,
    /// The program and its arguments. Cards show them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The signals that were sent to this process, for its child.
pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Args {
    pub async fn run(self, home: &Home) -> Result {
        keep_private()?;
        let client = session::client()?;
        let sandbox = self.isolation.plan(home, &client)?;
        let mut signals = Signals::catch()?;
        let label = shell_line(self.command.iter().map(|word| word.to_string_lossy()));
        let session = Session::open(client.clone(), &session::agent_token()?, &label).await?;
        let outcome = async {
            tokio::select! {
                approved = session.approved(|| crate::gate::LONGEST_WAIT) => approved?.accepted()?,
                _ = signals.0.next() => return Err(Failure::new("interrupted before the command started")),
            };
            let mut command = match &sandbox {
                Some(sandbox) => sandbox.command(&self.command),
                None => plain(&self.command),
            };
            for secret in [session::TOKEN, session::TOKEN_FILE, prompt::PASSPHRASE_FILE, prompt::LEDGER_URL] {
                command.env_remove(secret);
            }
            command.env(session::URL, client.url()).env(session::SESSION, session.token().expose_secret());
            match sandbox {
                Some(sandbox) => sandbox.run(command, &mut signals).await,
                None => match command.spawn() {
                    Ok(mut child) => supervise(&mut child, &mut signals).await,
                    Err(error) => Ok(not_started(&self.command, &error)),
                },
            }
        }
        .await;
        session.close().await;
        outcome
    }
}

impl Signals {
    fn catch() -> io::Result<Self> {
        let catch = |kind: Signal| {
            let mut caught = signal(SignalKind::from_raw(kind.as_raw()))?;
            Ok(stream::poll_fn(move |task| caught.poll_recv(task)).map(move |()| kind).boxed())
        };
        PASSED_ON.into_iter().map(catch).collect::<io::Result<_>>().map(Self)
    }

    /// Hands each signal to `pass_on` until the child ends, and gives its exit code as a shell would.
    pub async fn relay(&mut self, child: &mut Child, pass_on: impl Fn(Signal)) -> Result {
        loop {
            tokio::select! {
                biased;
                status = child.wait() => return Ok(exit_of(status?)),
                Some(signal) = self.0.next() => pass_on(signal),
            }
        }
    }
}

pub fn plain(words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1));
    command
}

pub fn not_started(words: &[OsString], error: &io::Error) -> Exit {
    let program = inert(&words.first().cloned().unwrap_or_default().to_string_lossy(), 200);
    let _ = Failure::new(format!("cannot start `{program}`: {error}; check its name and PATH")).report();
    Exit::Code(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

async fn supervise(child: &mut Child, signals: &mut Signals) -> Result {
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let pass_on = |signal| {
        // The terminal has already sent these to the child, and a second Ctrl-C often means "quit".
        let typed = [Signal::INT, Signal::QUIT].contains(&signal) && in_foreground();
        if let (Some(pid), false) = (pid, typed) {
            let _ = kill_process(pid, signal);
        }
    };
    signals.relay(child, pass_on).await
}

fn in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}

fn exit_of(status: ExitStatus) -> Exit {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(Exit::Failed, Exit::Code)
}
