//! The config file. It is read only when the command line names it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ifmatch_vault::{Digest, SessionMode};
use serde::{Deserialize, Deserializer};

use super::listen::Address;
use crate::base::Limits;
use crate::base::text::inert;
use crate::cli::policy::files::read_text;
use crate::cli::{Failure, Result};
use crate::policy::{Origin, yaml};

const MOST_NODES: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<Parsed<Address>>,
    pub operator_listen: Option<Parsed<Address>>,
    pub health_listen: Option<Parsed<Address>>,
    pub public_url: Option<Parsed<Origin>>,
    pub mcp_hosts: Vec<String>,
    pub policies: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub dangerously_allow_plain_http: bool,
    pub json_logs: bool,
    /// As text, so that they are checked just as `--limit` is.
    pub limits: BTreeMap<String, String>,
    pub passphrase_file: Option<PathBuf>,
    pub vault_from: Option<PathBuf>,
    pub ledger_url_file: Option<PathBuf>,
    pub secrets: BTreeMap<String, DeclaredSecret>,
    pub agents: BTreeMap<String, DeclaredHolder>,
    pub approvers: BTreeMap<String, DeclaredHolder>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredSecret {
    pub origins: Vec<Parsed<Origin>>,
    pub file: Option<PathBuf>,
    pub command: Option<Vec<String>>,
    pub cache: Option<Parsed<humantime::Duration>>,
    pub timeout: Option<Parsed<humantime::Duration>>,
}

/// An agent or an approver.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredHolder {
    pub allow: Option<Vec<String>>,
    pub sessions: Option<SessionMode>,
    pub token_file: Option<PathBuf>,
    pub token_sha256: Option<Parsed<Digest>>,
}

/// A value that is written as text.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

impl Config {
    /// Paths in the file are relative to the file.
    pub fn read(path: &Path) -> Result<Self> {
        let saved = read_text(path, &Limits::default())
            .map_err(|cause| Failure::new(format!("{}: {cause}", path.display())))?;
        let text = saved.trim_start_matches('\u{feff}');
        let config: Option<Self> = yaml::parse_as(text, MOST_NODES).map_err(|error| {
            let (line, cause) = (yaml::line_of(text, error.at), plainly(&error.message));
            Failure::new(format!("{}:{line}: {}", path.display(), inert(cause, 1_000)))
        })?;
        // Taken at its word, a file that was cut to nothing would revoke every declared token for good.
        let mut config = config.ok_or_else(|| {
            Failure::new(format!("{} is empty; if it is meant to set nothing, write `{{}}`", path.display()))
        })?;
        let path = std::path::absolute(path).map_err(Failure::at(path))?;
        let own = [
            &mut config.policies,
            &mut config.tls_cert,
            &mut config.tls_key,
            &mut config.passphrase_file,
            &mut config.vault_from,
            &mut config.ledger_url_file,
        ];
        let tokens = config
            .agents
            .values_mut()
            .chain(config.approvers.values_mut())
            .map(|holder| &mut holder.token_file);
        let files =
            own.into_iter().chain(tokens).chain(config.secrets.values_mut().map(|secret| &mut secret.file));
        files.flatten().for_each(|file| *file = path.parent().unwrap_or(&path).join(&file));
        Ok(config)
    }
}

/// The parser's words for the commonest slips, as advice.
fn plainly(message: &str) -> &str {
    match message {
        "expected mapping start" => "keys and their values belong here; write `{}` for none",
        "expected sequence start" => "a list belongs here, even for one item; write it as `[item]`",
        _ if message.contains("anchor or alias") => "a value that begins with `*` or `&` needs quotes",
        _ => message,
    }
}
