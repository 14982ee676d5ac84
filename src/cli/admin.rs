//! Commands that edit the vault: its passphrase, secrets, agents and approvers.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use clap::Subcommand;
use clap::builder::TypedValueParser;
use ifmatch_vault::{
    Agent, Approver, Contents, Secret, SecretSource, SecretText, SessionMode, Token, TokenKind, Vault,
    VaultError,
};
use serde_json::{Value, json};

use super::output::{Format, say_json, say_table};
use super::{Exit, Failure, Home, Result, prompt};
use crate::base::text::suggest;
use crate::policy::Origin;

#[derive(Subcommand)]
pub enum Command {
    /// Create the home and its vault
    Init,
    /// Change the vault's passphrase
    Passphrase {
        /// Read the new passphrase from this file instead of asking
        #[arg(long, value_name = "FILE")]
        new_file: Option<PathBuf>,
    },
    /// Store, list and remove providers' credentials
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Add, list and remove agents
    #[command(subcommand)]
    Agent(AgentCommand),
    /// Add, list and remove the people who approve
    #[command(subcommand)]
    Approver(ApproverCommand),
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a secret from a prompt or standard input. Nothing reveals it again
    Set {
        #[arg(value_parser = name)]
        name: String,
        /// An origin that may receive it, such as https://api.github.com
        #[arg(long = "origin", value_name = "URL", required = true)]
        origins: Vec<Origin>,
        /// Store no value: read this file, again whenever it changes
        #[arg(long, value_name = "FILE", conflicts_with = "command")]
        from_file: Option<PathBuf>,
        /// How long the command's output is used [default: 5m]
        #[arg(long, value_name = "TIME", requires = "command")]
        cache: Option<humantime::Duration>,
        /// How long the command may take [default: 20s]
        #[arg(long, value_name = "TIME", requires = "command")]
        timeout: Option<humantime::Duration>,
        /// Store no value: run this command for it
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// List secrets and their origins
    List(Format),
    /// Remove a secret. Its service stops working
    Remove { name: String },
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Add an agent and print its token, once
    Add {
        #[arg(value_parser = name)]
        name: String,
        /// Operations that it may call, such as 'github.*'
        #[arg(long, value_name = "GLOB", required = true, value_parser = glob)]
        allow: Vec<String>,
        /// Whether a person authorises each of its sessions
        #[arg(long, default_value = "ask", value_parser = session_mode())]
        sessions: SessionMode,
    },
    /// List agents
    List(Format),
    /// Remove an agent and end its sessions
    Remove { name: String },
}

#[derive(Subcommand)]
pub enum ApproverCommand {
    /// Add an approver and print their token, once
    Add {
        #[arg(value_parser = name)]
        name: String,
        /// Operations that they may approve
        #[arg(long, value_name = "GLOB", default_value = "*", value_parser = glob)]
        allow: Vec<String>,
    },
    /// List approvers
    List(Format),
    /// Remove an approver and void their unspent approvals
    Remove { name: String },
}

impl Command {
    pub fn run(self, home: &Home) -> Result {
        match self {
            Self::Init => init(home),
            Self::Passphrase { new_file } => {
                let vault = home.unlock()?;
                vault.change_passphrase(&prompt::new_passphrase(
                    new_file.as_deref(),
                    "name a file with --new-file",
                )?)?;
                tell!("Changed. Older copies of the vault still open with the old passphrase.");
                Ok(Exit::Done)
            }
            Self::Secret(command) => command.run(&home.unlock()?),
            Self::Agent(command) => command.run(&home.unlock()?),
            Self::Approver(command) => command.run(&home.unlock()?),
        }
    }
}

fn init(home: &Home) -> Result {
    if home.vault().exists() {
        return Err(VaultError::Exists(home.vault()).into());
    }
    let file = std::env::var_os(prompt::PASSPHRASE_FILE).map(PathBuf::from);
    home.create(&prompt::new_passphrase(
        file.as_deref(),
        "name a file that holds a passphrase in IFMATCH_PASSPHRASE_FILE",
    )?)?;
    tell!(
        "Created {}. Next, guard a provider: `ifmatch policy list` shows the packs.",
        home.path().display()
    );
    Ok(Exit::Done)
}

impl SecretCommand {
    fn run(self, vault: &Vault) -> Result {
        match self {
            Self::Set { name, origins, from_file, cache, timeout, command } => {
                let source = match from_file {
                    Some(path) => {
                        Some(SecretSource::File(std::path::absolute(&path).map_err(Failure::at(&path))?))
                    }
                    None => (!command.is_empty()).then(|| command_source(command, cache, timeout)),
                };
                match source {
                    Some(source) => store_secret(
                        vault,
                        &name,
                        Secret::from_source(source, origins.iter().map(Origin::to_string).collect()),
                    )?,
                    None => {
                        set_secret(vault, &name, prompt::secret(&format!("Secret for {name}: "))?, &origins)?
                    }
                }
                tell!("Stored `{name}`.");
                Ok(Exit::Done)
            }
            Self::List(format) => list(
                format,
                ["name", "origins"],
                &vault.read()?.secrets,
                |secret| json!({ "origins": secret.origins, "source": secret.source }),
            ),
            Self::Remove { name } => remove(vault, "secret", &name, |contents| &mut contents.secrets),
        }
    }
}

impl AgentCommand {
    fn run(self, vault: &Vault) -> Result {
        match self {
            Self::Add { name, allow, sessions } => show_once(
                &add_agent(vault, &name, allow, sessions)?,
                "Give it to the agent as IFMATCH_TOKEN.",
            ),
            Self::List(format) => list(
                format,
                ["name", "allow", "sessions"],
                &vault.read()?.agents,
                |agent| json!({ "allow": agent.allow, "sessions": agent.sessions }),
            ),
            Self::Remove { name } => remove(vault, "agent", &name, |contents| &mut contents.agents),
        }
    }
}

impl ApproverCommand {
    fn run(self, vault: &Vault) -> Result {
        match self {
            Self::Add { name, allow } => show_once(
                &add_approver(vault, &name, allow)?,
                "Keep it where no agent can read it, such as a password manager.",
            ),
            Self::List(format) => list(
                format,
                ["name", "allow"],
                &vault.read()?.approvers,
                |approver| json!({ "allow": approver.allow }),
            ),
            Self::Remove { name } => remove(vault, "approver", &name, |contents| &mut contents.approvers),
        }
    }
}

pub fn set_secret(vault: &Vault, name: &str, value: SecretText, origins: &[Origin]) -> Result<()> {
    store_secret(vault, name, Secret::new(value, origins.iter().map(Origin::to_string).collect()))
}

fn store_secret(vault: &Vault, name: &str, secret: Secret) -> Result<()> {
    vault.update(|contents| {
        put_secret(contents, name, secret);
        Ok(())
    })
}

pub fn put_secret(contents: &mut Contents, name: &str, secret: Secret) {
    contents.note("secret_set", json!({ "name": name, "origins": secret.origins, "revision": secret.revision, "source": secret.source }));
    contents.secrets.insert(name.to_owned(), secret);
}

pub fn command_source(
    words: Vec<String>,
    cache: Option<humantime::Duration>,
    timeout: Option<humantime::Duration>,
) -> SecretSource {
    let seconds = |span: Option<humantime::Duration>, default| {
        span.map_or(default, |span| span.as_secs().clamp(1, u32::MAX.into()) as u32)
    };
    SecretSource::Command { words, cache_seconds: seconds(cache, 300), timeout_seconds: seconds(timeout, 20) }
}

/// Removes a `secret`, `agent` or `approver` if it is there. Its token is revoked for good.
pub fn remove_entry(contents: &mut Contents, kind: &str, name: &str) {
    let removed = match kind {
        "secret" => contents.secrets.remove(name).map(|_| ("name", None)),
        "agent" => contents.agents.remove(name).map(|agent| (kind, Some(agent.token_hash))),
        _ => contents.approvers.remove(name).map(|approver| (kind, Some(approver.token_hash))),
    };
    if let Some((field, token_hash)) = removed {
        contents.revoked.extend(token_hash);
        contents.note(&format!("{kind}_removed"), json!({ field: name }));
    }
}

pub fn add_agent(vault: &Vault, name: &str, allow: Vec<String>, sessions: SessionMode) -> Result<Token> {
    let (token, details) =
        (Token::generate(TokenKind::Agent), json!({ "agent": name, "allow": allow, "sessions": sessions }));
    add(vault, "agent", name, Agent { token_hash: token.hash(), allow, sessions }, details, |contents| {
        &mut contents.agents
    })
    .map(|()| token)
}

pub fn add_approver(vault: &Vault, name: &str, allow: Vec<String>) -> Result<Token> {
    let (token, details) =
        (Token::generate(TokenKind::Approver), json!({ "approver": name, "allow": allow }));
    add(vault, "approver", name, Approver::with_token(token.expose_secret(), allow), details, |contents| {
        &mut contents.approvers
    })
    .map(|()| token)
}

type Table<T> = fn(&mut Contents) -> &mut BTreeMap<String, T>;

fn add<T>(vault: &Vault, kind: &str, name: &str, entry: T, details: Value, table: Table<T>) -> Result<()> {
    vault.update(|contents| {
        if table(contents).insert(name.to_owned(), entry).is_some() {
            return Err(Failure::new(format!(
                "the {kind} `{name}` exists; choose another name, or first run `ifmatch {kind} remove {name}`"
            )));
        }
        contents.note(&format!("{kind}_added"), details);
        Ok(())
    })
}

fn remove<T>(vault: &Vault, kind: &str, name: &str, table: Table<T>) -> Result {
    vault.update(|contents| {
        let entries = table(contents);
        if !entries.contains_key(name) {
            return Err(Failure::new(format!(
                "there is no {kind} `{name}`; {}",
                suggest(name, entries.keys())
            )));
        }
        if contents.declared.contains(&(kind.to_owned(), name.to_owned())) {
            tell!("A server's settings file declares it; remove it there too.");
        }
        remove_entry(contents, kind, name);
        Ok::<_, Failure>(())
    })?;
    tell!("Removed the {kind} `{name}`.");
    Ok(Exit::Done)
}

fn list<T, const N: usize>(
    format: Format,
    columns: [&str; N],
    entries: &BTreeMap<String, T>,
    describe: impl Fn(&T) -> Value,
) -> Result {
    let item = |(name, entry): (&String, &T)| {
        let mut item = describe(entry);
        item["name"] = name.as_str().into();
        item
    };
    let items: Vec<_> = entries.iter().map(item).collect();
    if format.json {
        return say_json(&json!({ "items": items }));
    }
    let cell = |value: &Value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(", ")
    };
    say_table(columns, items.iter().map(|item| columns.map(|column| cell(&item[column]))));
    Ok(Exit::Done)
}

/// Alone on standard output, so that it can be captured.
fn show_once(token: &Token, advice: &str) -> Result {
    writeln!(std::io::stdout(), "{}", token.expose_secret())?;
    tell!("This token is shown only now. {advice}");
    Ok(Exit::Done)
}

pub fn name(text: &str) -> std::result::Result<String, &'static str> {
    let valid = (1..=64).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._@-".contains(c));
    valid.then(|| text.to_owned()).ok_or("a name is up to 64 letters, digits, `.`, `_`, `@` and `-`")
}

/// Refuses what could match no operation, such as a file name that the shell put in place of `*`.
pub fn glob(text: &str) -> std::result::Result<String, &'static str> {
    let valid = text.contains(['.', '*'])
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-*?".contains(c));
    valid.then(|| text.to_owned()).ok_or("write `service.action`, with `*` for any part and in quotes, such as 'github.*'; repeat --allow for more")
}

pub fn session_mode() -> impl TypedValueParser<Value = SessionMode> {
    clap::builder::PossibleValuesParser::new(["ask", "auto"])
        .map(|mode| if mode == "ask" { SessionMode::Ask } else { SessionMode::Auto })
}
