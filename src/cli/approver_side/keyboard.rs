//! Lines from a terminal, read so that a question can be withdrawn and nothing can be answered ahead.

use std::io::{Write, stdin};
use std::time::Duration;

use ifmatch_vault::SecretText;
use rustix::termios::{self, LocalModes, QueueSelector};
use tokio::time::sleep;

use crate::cli::prompt::{self, Modes};
use crate::cli::{Failure, Result};

const POLL: Duration = Duration::from_millis(40);

/// Proof that there is a terminal.
pub struct Keyboard {
    ends_at_ctrl_d: bool,
}

impl Keyboard {
    pub fn open() -> Option<Self> {
        prompt::has_terminal().then_some(Self { ends_at_ctrl_d: true })
    }

    /// For `serve`, whose dialogue only a restart would bring back.
    pub fn ignoring_ctrl_d(self) -> Self {
        Self { ends_at_ctrl_d: false }
    }

    /// What was typed before the question appeared is thrown away.
    pub async fn ask(&self, question: &str) -> Result<String> {
        foreground().await;
        termios::tcflush(stdin(), QueueSelector::IFlush)?;
        write!(anstream::stderr(), "{question} ")?;
        self.line().await
    }

    pub async fn ask_hidden(&self, question: &str) -> Result<SecretText> {
        foreground().await;
        let _shown = Modes::change(|modes| (modes - LocalModes::ECHO) | LocalModes::ECHONL)?;
        self.ask(question).await.map(SecretText::from)
    }

    /// Polls, because a thread that is blocked in a read could not be called off.
    pub async fn line(&self) -> Result<String> {
        loop {
            foreground().await;
            if prompt::is_typed(Duration::ZERO) {
                let mut line = [0; 4096];
                return match rustix::io::read(stdin(), &mut line)? {
                    0 if !self.ends_at_ctrl_d && termios::isatty(stdin()) => continue,
                    0 => Err(Failure::new("the input ended; what was waiting still is")),
                    length => Ok(String::from_utf8_lossy(&line[..length]).trim().to_owned()),
                };
            }
            sleep(POLL).await;
        }
    }
}

/// A background job that touches its terminal is stopped, and `serve &` must go on serving.
async fn foreground() {
    while termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp()) {
        sleep(POLL * 10).await;
    }
}
