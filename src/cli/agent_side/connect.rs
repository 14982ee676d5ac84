//! `ifmatch connect`: an agent for an MCP client, and that client's configuration.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use clap::ValueEnum;
use ifmatch_vault::{Digest, SessionMode, Vault};

use crate::agent::mcp::STATE_TOOL;
use crate::base::{Exit, Failure, Result, prompt};
use crate::cli::clients;
use crate::cli::output::{Format, say_json};
use crate::client::session;
use crate::home::entries::AgentEdit;
use crate::home::served::ServedFolder;
use crate::home::{Home, entries, policy_files};
use crate::policy::{Action, Catalog, Mode, allows};
use crate::tooling::mcp_clients::setup::{McpClient, Server, path_text};

#[derive(clap::Args)]
pub struct Args {
    /// For another client, name any of these and add --json
    client: McpClient,
    /// The agent's name [default: the client's]
    #[arg(long, value_parser = entries::name)]
    name: Option<String>,
    /// Operations that it may call, such as 'acme.*' [default: those that it has, or all]
    #[arg(long, value_name = "GLOB", value_parser = entries::glob)]
    allow: Vec<String>,
    /// Whether a person also approves each start of the client [default: as it is, or auto]
    #[arg(long, value_name = "MODE", value_parser = entries::session_mode())]
    sessions: Option<SessionMode>,
    /// The approver who runs it; a policy may demand that someone else approves
    #[arg(long, value_name = "APPROVER", value_parser = entries::name)]
    owner: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn for_client(client: McpClient) -> Self {
        Self { client, name: None, allow: Vec::new(), sessions: None, owner: None, format: Format::default() }
    }

    pub fn run(self, home: &Home) -> Result {
        home.require_owner()?;
        self.connect(home, &home.unlock()?)
    }

    pub fn connect(self, home: &Home, vault: &Vault) -> Result {
        let client = self.client.to_possible_value().unwrap_or_default();
        let name = self.name.as_deref().unwrap_or(client.get_name());
        let mut env = BTreeMap::new();
        if session::variable(session::URL).is_some() {
            env.insert(session::URL, clients::for_agent()?.url());
        }
        if let Some(path) = session::variable("IFMATCH_CA_FILE") {
            env.insert("IFMATCH_CA_FILE", path_text(&std::path::absolute(path)?)?);
        }
        let program = path_text(&std::env::current_exe()?)?;
        let (token_file, allow) = self.add_or_edit(home, vault, name)?;
        env.insert(session::TOKEN_FILE, path_text(&token_file)?);
        let server = Server { program, env };
        if self.format.json {
            return say_json(&server.configuration());
        }

        // The agent has been added by now, and its client works with no tool allowed: it asks about each.
        let catalog = policies(home, vault).inspect_err(|failure| tell!("{}", failure.message)).ok();
        let services = catalog.iter().flat_map(|catalog| &catalog.services);
        let (unasked, asked): (Vec<_>, Vec<_>) = services
            .flat_map(|service| &service.actions)
            .filter(|action| action.adapter.is_none() && allows(&allow, &action.name))
            .partition(|action| client_need_not_ask(action));
        let mut tools = vec![STATE_TOOL.to_owned()];
        tools.extend(unasked.iter().map(|action| action.tool_name()));
        let setup = self.client.setup(&server, &tools)?;

        let allowed = if allow == ["*"] { "every operation".into() } else { allow.join(", ") };
        tell!("The agent `{name}` may call {allowed}. {}, then start `ifmatch serve`:\n", setup.step);
        say!("{}", setup.text);
        tell!("\n{}", setup.about_tools);
        if !asked.is_empty() {
            let names: Vec<_> = asked.iter().map(|action| action.name.as_str()).collect();
            tell!("These may run with no approver, so the client should still ask: {}.", names.join(", "));
        }
        tell!("After you add or change a policy, run this same `ifmatch connect` again.");
        Ok(Exit::Done)
    }

    /// Adds the agent, or edits the one that this command added. Returns its token's file and its `allow`. The token
    /// goes in a file, so that it is in no command line or shared configuration, and in the home, which
    /// `run --isolate` hides.
    fn add_or_edit(&self, home: &Home, vault: &Vault, name: &str) -> Result<(PathBuf, Vec<String>)> {
        let folder = home.agent_tokens();
        let path = folder.join(format!("{name}.token"));
        let saved = prompt::secret_file(&path).ok().map(|token| Digest::of(token.expose_secret()));
        let (allow, sessions, owner) = (self.allow.clone(), self.sessions, self.owner.clone());
        if vault.read()?.agents.get(name).is_some_and(|agent| Some(agent.token_hash) == saved) {
            return Ok((path, entries::edit_agent(vault, name, AgentEdit { allow, sessions, owner })?.allow));
        }
        let allow = if allow.is_empty() { vec!["*".to_owned()] } else { allow };
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::at(&folder))?;
        let mut file = tempfile::NamedTempFile::new_in(&folder).map_err(Failure::at(&folder))?;
        let token =
            entries::add_agent(vault, name, allow.clone(), sessions.unwrap_or(SessionMode::Auto), owner)?;
        writeln!(file, "{}", token.expose_secret()).map_err(Failure::at(&path))?;
        file.persist(&path)?;
        Ok((path, allow))
    }
}

fn policies(home: &Home, vault: &Vault) -> Result<Catalog> {
    match ServedFolder::in_use(home)? {
        Some(folder) => folder.load(),
        None => Ok(policy_files::applied(&vault.read()?)?),
    }
}

/// True if ifmatch asks a person itself, or if this is a read that the policy lets through. For anything else, the
/// client's own question may be the only one that a person gets.
fn client_need_not_ask(action: &Action) -> bool {
    match action.approval.fixed() {
        Some(Mode::Person) => true,
        Some(Mode::None) => action.change().is_none(),
        Some(Mode::Caller) | None => false,
    }
}
