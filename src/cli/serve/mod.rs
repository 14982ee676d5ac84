//! `ifmatch serve`: the process around the gate.

mod config;
mod declare;
mod listen;
mod reload;
mod room;
mod server;
mod settings;

use std::io::IsTerminal;
use std::sync::Arc;

use ifmatch_vault::Vault;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

pub use listen::{Address, Listener};
pub use server::Server;
pub use settings::{Args, Settings};

use super::{Exit, Failure, Home, Result, approver_side, keep_private, prompt};

impl Args {
    pub fn run(self, home: &Home) -> Result {
        let settings = self.settings(|name| std::env::var(name).ok())?;
        harden()?;
        start_logging(&settings);
        let vault = Arc::new(open_vault(home, &settings)?);
        home.make_private()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            let [mut terminate, mut interrupt, mut hang_up] = [
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
                signal(SignalKind::hangup())?,
            ];
            // With a handler, a file that may not grow is a failed write and not the end of the process.
            let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
            let server = Server::start(home, vault.clone(), &settings).await?;
            tracing::info!("agents: {}  approvers: {}", server.agent_url, server.operator_url);
            tokio::spawn(approver_side::attend(server.gate.clone(), vault));
            loop {
                tokio::select! {
                    _ = hang_up.recv() => server.reload(),
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                }
            }
            tracing::info!("stopping once the sends in flight have finished");
            server.stop().await.map(|()| Exit::Done)
        });
        runtime.shutdown_background();
        outcome
    }
}

/// Only a config file makes an empty home set itself up, so a mistyped `--home` is not taken for a new one.
fn open_vault(home: &Home, settings: &Settings) -> Result<Vault> {
    let passphrase =
        || settings.passphrase_file.as_deref().map_or_else(prompt::passphrase, prompt::secret_file);
    match (&settings.config, &settings.vault_from) {
        _ if home.vault().exists() => {}
        (_, Some(original)) => home.create_from(original)?,
        (Some(_), None) if settings.ledger_url.is_some() => {
            return Err(Failure::new(
                "replicas need copies of one vault; make it with `ifmatch init` and name it in `vault_from`",
            ));
        }
        (Some(_), None) if settings.passphrase_file.is_some() => return home.create(&passphrase()?),
        _ => {}
    }
    Ok(home.locked()?.unlock(&passphrase()?)?)
}

/// Before the vault is opened: no core file, no reading of our memory by this user's other
/// processes, and no file that another user can read.
fn harden() -> Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    keep_private()?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    // Each waiting caller holds a connection, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    Ok(())
}

/// Dependencies may log whole requests at lower levels, so only their errors get through.
fn start_logging(settings: &Settings) {
    use tracing::Level;
    use tracing_subscriber::prelude::*;
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target("ifmatch", Level::INFO)
        .with_default(Level::ERROR);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match (settings.json_logs, std::io::stderr().is_terminal()) {
        (true, _) => lines.json().flatten_event(true).boxed(),
        (false, true) => lines.without_time().boxed(),
        (false, false) => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
