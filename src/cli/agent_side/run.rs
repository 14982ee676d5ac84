//! `ifmatch run`: a session that lasts as long as one process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::base::{Failure, Result, keep_private, prompt};
use crate::cli::clients;
use crate::client::child::{Signals, command_from, not_started, supervise};
use crate::client::session::Session;
use crate::client::tools::Tools;
use crate::client::{isolate, session};
use crate::home::Home;

#[derive(clap::Args)]
pub struct Args {
    /// Let the command's git, kubectl and helm reach the guarded services through ifmatch, with no credential
    #[arg(long)]
    tools: bool,
    /// How long a tool's change waits for a decision
    #[arg(long, value_name = "SECONDS", default_value_t = 50, requires = "tools")]
    wait: u32,
    #[command(flatten)]
    isolation: Isolation,
    /// The program and its arguments. Cards and the audit log show only the program's name
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(id = "isolation")]
struct Isolation {
    /// Hide ifmatch's home, other processes, this machine's network services, `.env` files and the usual credentials, and let the command write only to this folder, less its hooks. Needs Linux and bubblewrap
    #[arg(long)]
    isolate: bool,
    /// Hide this file or folder too, if it exists
    #[arg(long, value_name = "PATH", requires = "isolate")]
    hide: Vec<PathBuf>,
    /// Let the command write here too. Naming a `.env` file or a hook setting itself lifts its protection
    #[arg(long, value_name = "PATH", requires = "isolate")]
    writable: Vec<PathBuf>,
    /// Pass on this variable, although it looks like a credential
    #[arg(long, value_name = "NAME", requires = "isolate")]
    keep_env: Vec<String>,
    /// Let the command reach this host and port, even on this machine, and without a proxy
    #[arg(long, value_name = "HOST:PORT", requires = "isolate")]
    allow_host: Vec<isolate::HostPort>,
}

#[derive(clap::Args)]
pub struct Inside {
    report_to: PathBuf,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result {
        keep_private()?;
        let client = clients::for_agent()?;
        let wait = Duration::from_secs(self.wait.into());
        let tools = if self.tools { Some(Tools::listen(wait).await?) } else { None };
        let Isolation { isolate, hide, mut writable, keep_env, mut allow_host } = self.isolation;
        allow_host.extend(tools.iter().flat_map(Tools::addresses).map(Into::into));
        writable.extend(tools.as_ref().map(|tools| tools.folder().to_owned()));
        let options = isolate::Options { hide, writable, keep_env, allow_host };
        let sandbox = if isolate { Some(options.plan(home.path(), &client)?) } else { None };
        let mut signals = Signals::catch()?;
        let label = program_name(&self.command);
        let token = session::agent_token_or_only_one_in(&home.agent_tokens())?;
        let session = Arc::new(Session::open(client.clone(), &token, &label).await?);
        let outcome = async {
            tokio::select! {
                approved = session.approved(|| crate::gate::LONGEST_WAIT) => approved?.accepted()?,
                _ = signals.next() => return Err(Failure::new("interrupted before the command started")),
            };
            let mut command = match &sandbox {
                Some(sandbox) => sandbox.command(&self.command),
                None => command_from(&self.command),
            };
            for secret in [session::TOKEN, session::TOKEN_FILE, prompt::PASSPHRASE_FILE, prompt::LEDGER_URL] {
                command.env_remove(secret);
            }
            command.env(session::URL, client.url()).env(session::SESSION, session.token().expose_secret());
            let _adapters = match tools {
                Some(tools) => Some(tools.serve(&session, &mut command).await?),
                None => None,
            };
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

impl Inside {
    pub fn run(self) -> Result {
        isolate::enter(&self.report_to, &self.command)
    }
}

/// Returns the program's name. The server is told nothing else of a command, since its arguments may hold
/// secrets.
fn program_name(words: &[OsString]) -> String {
    let first = words.first().map(|word| word.to_string_lossy()).unwrap_or_default();
    let mut program = Path::new(&*first);
    // By mistake, the first word may be a whole command line in quotes, or `NAME=VALUE`.
    if !program.is_file() {
        program = Path::new(first.split(|c: char| c.is_whitespace() || c == '=').next().unwrap_or_default());
    }
    program.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
