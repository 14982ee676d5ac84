//! A terminal of its own for an isolated command. With the user's, it could type into their shell.

use std::fs::File;
use std::io::{self, IsTerminal, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

/// Copies keys in and output out. Dropping it shows the last output and restores the user's terminal.
pub struct Relay {
    saved: Termios,
    output: Option<JoinHandle<()>>,
}

impl Relay {
    /// Standard input must be a terminal. Streams that were redirected stay as they are.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let near = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
        fcntl_setfd(&near, FdFlags::CLOEXEC)?;
        pty::grantpt(&near)?;
        pty::unlockpt(&near)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let far = rustix::fs::open(pty::ptsname(&near, Vec::new())?, flags, Mode::empty())?;
        let saved = tcgetattr(stdin())?;
        tcsetattr(&far, OptionalActions::Now, &saved)?;
        copy_size(&near)?;
        if stdout().is_terminal() {
            command.stdout(far.try_clone()?);
        }
        if stderr().is_terminal() {
            command.stderr(far.try_clone()?);
        }
        command.stdin(far);

        let (mut resized, sized) = (signal(SignalKind::window_change())?, near.try_clone()?);
        tokio::spawn(async move { while resized.recv().await.is_some() && copy_size(&sized).is_ok() {} });
        let (mut keys, mut screen) = (near.try_clone()?, File::from(stdin().as_fd().try_clone_to_owned()?));
        let mut raw = saved.clone();
        raw.make_raw();
        if !stdout().is_terminal() {
            // The rest of the pipeline still writes plain lines to this terminal.
            raw.output_modes = saved.output_modes;
        }
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        thread::spawn(move || io::copy(&mut stdin(), &mut keys));
        let output = thread::spawn(move || {
            // If the user's terminal has gone, the command must still not block on its own.
            let _ = io::copy(&mut &near, &mut screen).or_else(|_| io::copy(&mut &near, &mut io::sink()));
        });
        Ok(Self { saved, output: Some(output) })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.output.take().map(JoinHandle::join);
        // Flushed, so that what the command asked the terminal to report does not reach the shell.
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.saved);
    }
}

fn copy_size(to: &File) -> io::Result<()> {
    Ok(tcsetwinsize(to, tcgetwinsize(stdin())?)?)
}
