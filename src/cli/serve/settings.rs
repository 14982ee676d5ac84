//! How a server is set up.

use std::path::PathBuf;

use super::listen::Address;
use crate::base::Limits;
use crate::cli::{Failure, Result};

#[derive(clap::Args, Default)]
pub struct Args {
    /// Where agents connect: HOST:PORT, or unix:PATH [default: 127.0.0.1:7411]
    #[arg(long, env = "IFMATCH_LISTEN", value_name = "ADDR")]
    pub listen: Option<Address>,
    /// Where approvers connect [default: 127.0.0.1:7412]
    #[arg(long, env = "IFMATCH_OPERATOR_LISTEN", value_name = "ADDR")]
    pub operator_listen: Option<Address>,
    /// Also serve health and metrics here, without TLS
    #[arg(long, env = "IFMATCH_HEALTH_LISTEN", value_name = "ADDR")]
    health_listen: Option<Address>,
    /// The operator listener's address as people's browsers reach it
    #[arg(long, env = "IFMATCH_PUBLIC_URL", value_name = "URL")]
    public_url: Option<crate::policy::Origin>,
    /// A name by which MCP clients reach the agent listener, besides loopback
    #[arg(long = "mcp-host", env = "IFMATCH_MCP_HOSTS", value_name = "HOST", value_delimiter = ',')]
    mcp_hosts: Vec<String>,
    /// Trust the policies in this folder instead of the vault's. SIGHUP reloads them
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// A PEM certificate chain, for TLS on both listeners
    #[arg(long, env = "IFMATCH_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, env = "IFMATCH_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, so that anyone on the way can read tokens
    #[arg(long)]
    dangerously_allow_plain_http: bool,
    /// Change a limit, such as pages=5000
    #[arg(long = "limit", env = "IFMATCH_LIMITS", value_name = "NAME=VALUE", value_delimiter = ',')]
    limits: Vec<String>,
    /// Write logs as JSON lines
    #[arg(long, env = "IFMATCH_JSON_LOGS")]
    json_logs: bool,
}

pub struct Settings {
    pub listen: Address,
    pub operator_listen: Address,
    pub health_listen: Option<Address>,
    pub public_url: Option<String>,
    pub mcp_hosts: Vec<String>,
    pub policies: Option<PathBuf>,
    /// The certificate's file and the key's.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub limits: Limits,
    pub json_logs: bool,
}

impl Settings {
    /// The defaults, on whichever loopback ports are free.
    pub fn on_free_ports() -> Self {
        let (listen, operator_listen) = (Address::loopback(0), Address::loopback(0));
        let (health_listen, public_url, mcp_hosts, policies, tls, limits, json_logs) = Default::default();
        Self {
            listen,
            operator_listen,
            health_listen,
            public_url,
            mcp_hosts,
            policies,
            tls,
            limits,
            json_logs,
        }
    }
}

impl Args {
    pub fn settings(self) -> Result<Settings> {
        let listen = self.listen.unwrap_or(Address::loopback(7411));
        let operator_listen = self.operator_listen.unwrap_or(Address::loopback(7412));
        if matches!(operator_listen, Address::Unix(_)) {
            return Err(Failure::usage(
                "browsers must reach the operator listener, so give --operator-listen as HOST:PORT",
            ));
        }
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err(Failure::usage("TLS needs both --tls-cert and --tls-key"));
        }
        let tls = self.tls_cert.zip(self.tls_key);
        if let Some(open) = [&listen, &operator_listen]
            .into_iter()
            .find(|address| !address.is_local() && tls.is_none() && !self.dangerously_allow_plain_http)
        {
            return Err(Failure::usage(format!(
                "{open} is beyond loopback, where tokens would travel in the clear; give --tls-cert and --tls-key, or --dangerously-allow-plain-http"
            )));
        }
        let mut limits = Limits::default();
        self.limits.iter().try_for_each(|limit| limits.set(limit)).map_err(Failure::usage)?;
        let public_url = self.public_url.map(|origin| origin.to_string());
        Ok(Settings {
            listen,
            operator_listen,
            health_listen: self.health_listen,
            public_url,
            mcp_hosts: self.mcp_hosts,
            policies: self.policies,
            tls,
            limits,
            json_logs: self.json_logs,
        })
    }
}
