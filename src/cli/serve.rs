//! `ifmatch serve`: its flags, laid over the config file.

use std::path::PathBuf;

use super::approver_side;
use super::limits::LimitFlags;
use crate::base::{Failure, Result, prompt};
use crate::home::Home;
use crate::ledger::PostgresUrl;
use crate::server::{self, Address, Config, Settings};

#[derive(clap::Args, Default)]
pub struct Args {
    /// A config file, in YAML. Flags and variables override it. With it, an empty home sets itself up
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where agents connect: HOST:PORT, or unix:PATH [default: 127.0.0.1:7411]
    #[arg(long, env = "IFMATCH_LISTEN", value_name = "ADDR")]
    listen: Option<Address>,
    /// Where approvers connect [default: 127.0.0.1:7412]
    #[arg(long, env = "IFMATCH_OPERATOR_LISTEN", value_name = "ADDR")]
    operator_listen: Option<Address>,
    /// Also serve health and metrics here, without TLS
    #[arg(long, value_name = "ADDR")]
    health_listen: Option<Address>,
    /// The operator listener's address as people's browsers reach it
    #[arg(long, value_name = "URL")]
    public_url: Option<crate::policy::Origin>,
    /// A name by which MCP clients reach the agent listener, besides loopback
    #[arg(long = "mcp-host", value_name = "HOST", value_delimiter = ',')]
    mcp_hosts: Vec<String>,
    /// Trust the policies in this folder instead of the vault's. SIGHUP reloads them
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// A PEM certificate chain, for TLS on both listeners
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, so that anyone on the way can read tokens
    #[arg(long)]
    dangerously_allow_plain_http: bool,
    #[command(flatten)]
    limits: LimitFlags,
    /// Write logs as JSON lines
    #[arg(long)]
    json_logs: bool,
}

impl Args {
    pub fn run(self, home: &Home) -> Result {
        server::run(home, &self.settings(|name| std::env::var(name).ok())?, approver_side::attend)
    }

    /// `variable` reads an environment variable. The settings that name or hold a secret have one instead of
    /// a flag.
    fn settings(self, variable: fn(&str) -> Option<String>) -> Result<Settings> {
        let file = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let listen = self.listen.or(file.listen.map(|given| given.0)).unwrap_or(Address::loopback(7411));
        let operator_listen = self
            .operator_listen
            .or(file.operator_listen.map(|given| given.0))
            .unwrap_or(Address::loopback(7412));
        if matches!(operator_listen, Address::Unix(_)) {
            return Err(Failure::usage(
                "browsers must reach the operator listener, so give --operator-listen as HOST:PORT",
            ));
        }
        let tls = match (self.tls_cert.or(file.tls_cert), self.tls_key.or(file.tls_key)) {
            (Some(_), None) | (None, Some(_)) => {
                return Err(Failure::usage("TLS needs both --tls-cert and --tls-key"));
            }
            (certificate, key) => certificate.zip(key),
        };
        let in_the_clear =
            tls.is_none() && !self.dangerously_allow_plain_http && !file.dangerously_allow_plain_http;
        if in_the_clear
            && let Some(open) = [&listen, &operator_listen].into_iter().find(|address| !address.is_local())
        {
            return Err(Failure::usage(format!(
                "{open} is beyond loopback, where tokens would travel in the clear; give --tls-cert and --tls-key, or --dangerously-allow-plain-http"
            )));
        }
        let limits = self.limits.over(file.limits.iter().map(|(name, value)| format!("{name}={value}")))?;
        let ledger_url = match variable(prompt::LEDGER_URL) {
            Some(url) => Some(url.into()),
            None => file.ledger_url_file.as_deref().map(prompt::secret_file).transpose()?,
        };
        Ok(Settings {
            config: self.config.as_deref().map(std::path::absolute).transpose()?,
            health_listen: self.health_listen.or(file.health_listen.map(|given| given.0)),
            public_url: self
                .public_url
                .or(file.public_url.map(|given| given.0))
                .map(|origin| origin.to_string()),
            mcp_hosts: if self.mcp_hosts.is_empty() { file.mcp_hosts } else { self.mcp_hosts },
            policies: self.policies.or(file.policies),
            json_logs: self.json_logs || file.json_logs,
            passphrase_file: variable(prompt::PASSPHRASE_FILE).map(PathBuf::from).or(file.passphrase_file),
            vault_from: file.vault_from,
            ledger_url: ledger_url
                .as_ref()
                .map(PostgresUrl::parse)
                .transpose()
                .map_err(|cause| Failure::usage(format!("the ledger's URL: {cause}")))?,
            listen,
            operator_listen,
            tls,
            limits,
        })
    }
}

/// Returns the settings of a server that is given only this config file.
pub fn of_config_file(path: PathBuf) -> Result<Settings> {
    Args { config: Some(path), ..Args::default() }.settings(|name| std::env::var(name).ok())
}

/// Returns the default settings, on whichever loopback ports are free. The environment is ignored.
pub fn on_free_ports() -> Result<Settings> {
    let free = Some(Address::loopback(0));
    let args = Args { listen: free.clone(), operator_listen: free, ..Args::default() };
    args.settings(|_| None)
}
