//! `ifmatch run --isolate`: the command in a bubblewrap sandbox, with no credential in sight.
//!
//! bubblewrap starts this same program inside, as `ifmatch isolated`. That reports to a socket,
//! which proves that the sandbox stands and gives the process id to signal, and then becomes the command.

mod mounts;
mod secrets;
mod terminal;

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, kill_process_group};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::process::Command;

use super::run::{self, Signals};
use crate::cli::client::Client;
use crate::cli::{Failure, Home, Result};
use mounts::View;
use terminal::Relay;

/// Root is confined too: it keeps no capability, and sees no disk device and no other process.
/// The network is shared, since the agent needs its model and the server.
const CONFINEMENT: [&str; 7] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--cap-drop",
    "ALL",
    "--new-session",
    "--die-with-parent",
];

#[derive(clap::Args)]
#[group(id = "isolation")]
pub struct Args {
    /// Hide ifmatch's home, other processes and the usual credentials, and let the command write only to this folder. Needs Linux and bubblewrap
    #[arg(long)]
    isolate: bool,
    /// Hide this file or folder too
    #[arg(long, value_name = "PATH", requires = "isolate")]
    hide: Vec<PathBuf>,
    /// Let the command write here too
    #[arg(long, value_name = "PATH", requires = "isolate")]
    writable: Vec<PathBuf>,
    /// Pass on this variable, although it looks like a credential
    #[arg(long, value_name = "NAME", requires = "isolate")]
    keep_env: Vec<String>,
}

#[derive(clap::Args)]
pub struct Inside {
    report_to: PathBuf,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub struct Sandbox {
    program: PathBuf,
    mounts: Vec<OsString>,
    dropped_variables: Vec<OsString>,
    reports: UnixListener,
    socket: PathBuf,
    _socket_folder: TempDir,
}

impl Args {
    /// `None` if isolation was not asked for.
    pub fn plan(&self, home: &Home, client: &Client) -> Result<Option<Sandbox>> {
        if !self.isolate {
            return Ok(None);
        }
        let folder = tempfile::tempdir()?;
        let socket = real(folder.path())?.join("started");
        let reports = UnixListener::bind(&socket).map_err(Failure::at(&socket))?;
        let program = real(&std::env::current_exe()?)?;
        // What the user names must exist, or a slip of the hand would hide nothing.
        let named = |paths: &[PathBuf]| paths.iter().map(|path| real(path)).collect::<Result<Vec<_>>>();
        let existing = |paths: Vec<PathBuf>| paths.into_iter().filter_map(|path| path.canonicalize().ok());
        let needed = [
            Some(socket.clone()),
            Some("/etc/resolv.conf".into()),
            client.socket().map(Path::to_owned),
            crate::cli::prompt::path_in("IFMATCH_CA_FILE"),
        ];
        let view = View {
            folder: real(Path::new("."))?,
            writable: named(&self.writable)?,
            hidden: existing(secrets::places(home)).chain(named(&self.hide)?).collect(),
            needed: existing(needed.into_iter().flatten().collect()).collect(),
            program: program.clone(),
        };
        Ok(Some(Sandbox {
            mounts: view.arguments()?,
            dropped_variables: secrets::variables(&self.keep_env),
            program,
            reports,
            socket,
            _socket_folder: folder,
        }))
    }
}

impl Sandbox {
    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new("bwrap");
        command.args(CONFINEMENT).args(&self.mounts).arg("--");
        command.arg(&self.program).arg("isolated").arg(&self.socket).arg("--").args(words);
        for name in &self.dropped_variables {
            command.env_remove(name);
        }
        // In a group of its own, or a Ctrl-C meant for the command would end bubblewrap.
        command.env("TMPDIR", "/tmp").process_group(0).kill_on_drop(true);
        command
    }

    pub async fn run(self, mut command: Command, signals: &mut Signals) -> Result {
        let _relay = stdin().is_terminal().then(|| Relay::attach(&mut command)).transpose()?;
        let spawned = command.spawn();
        // It holds the terminal's far end, which must close for the relay to finish.
        drop(command);
        let mut child = spawned.map_err(|error| {
            Failure::new(format!(
                "cannot isolate, so nothing was run: `bwrap` did not start ({error}); on Linux, install bubblewrap"
            ))
        })?;
        let report = tokio::select! {
            biased;
            report = self.reports.accept() => report?.0,
            _ = child.wait() => return Err(Failure::new(
                "cannot isolate, so nothing was run: bubblewrap failed; check that this user may create user namespaces",
            )),
        };
        let group = report.peer_cred()?.pid().and_then(Pid::from_raw);
        drop(report);
        let pass_on = |signal| {
            let _ = group.map(|group| kill_process_group(group, signal));
        };
        signals.relay(&mut child, pass_on).await
    }
}

impl Inside {
    pub fn run(self) -> Result {
        rustix::process::setsid()?;
        if stdin().is_terminal() {
            rustix::process::ioctl_tiocsctty(stdin())?;
        }
        let report = std::os::unix::net::UnixStream::connect(&self.report_to)?;
        // Waits to be heard, so that a command that ends at once is not taken for a failed sandbox.
        std::io::read_to_string(report)?;
        Ok(run::not_started(&self.command, &run::plain(&self.command).as_std_mut().exec()))
    }
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(Failure::at(path))
}
