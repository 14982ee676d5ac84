//! A gate with its listeners and its upkeep.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Vault;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listen::{Listener, tls_acceptor};
use super::reload::Sources;
use super::settings::Settings;
use crate::base::{Clock, Durability};
use crate::cli::{Home, Result};
use crate::gate::{Gate, Options};
use crate::upstream::Network;
use crate::{agent, operator};

const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Server {
    pub gate: Arc<Gate>,
    pub agent_url: String,
    pub operator_url: String,
    reload: Arc<Notify>,
    stop: CancellationToken,
    tasks: TaskTracker,
    _home_lock: File,
}

impl Server {
    pub async fn start(home: &Home, vault: Arc<Vault>, settings: &Settings) -> Result<Self> {
        let home_lock = home.lock()?;
        let (sources, contents, catalog) =
            Sources::load(vault.clone(), settings.policies.clone(), settings.limits)?;
        let tls =
            settings.tls.as_ref().map(|(certificate, key)| tls_acceptor(certificate, key)).transpose()?;
        let (agents, operators) = (
            Listener::bind(&settings.listen, tls.clone()).await?,
            Listener::bind(&settings.operator_listen, tls).await?,
        );
        let (agent_url, operator_url) = (agents.url.clone(), operators.url.clone());
        let health = match &settings.health_listen {
            Some(address) => Some(Listener::bind(address, None).await?),
            None => None,
        };
        let options = Options {
            ledger: home.ledger(),
            audit: home.audit(),
            operator_url: settings.public_url.clone().unwrap_or_else(|| operator_url.clone()),
            limits: settings.limits,
            clock: Clock::system(),
            durability: Durability::Synced,
            dialer: Arc::new(Network::from_env()),
            vault: Some(vault.clone()),
        };
        let gate = Gate::start(options, contents, catalog).await?;

        let (stop, tasks, reload) = (CancellationToken::new(), TaskTracker::new(), Arc::new(Notify::new()));
        tasks.spawn(agents.serve(agent::router(gate.clone(), &settings.mcp_hosts), false, stop.clone()));
        let operator_api = operator::start(gate.clone(), vault).merge(agent::openapi::routes());
        tasks.spawn(operators.serve(operator_api, true, stop.clone()));
        if let Some(health) = health {
            tasks.spawn(health.serve(operator::health::router(gate.clone()), false, stop.clone()));
        }
        tasks.spawn(stop.clone().run_until_cancelled_owned(sources.follow(gate.clone(), reload.clone())));
        tasks.spawn(stop.clone().run_until_cancelled_owned(sweep(gate.clone())));
        Ok(Self { gate, agent_url, operator_url, reload, stop, tasks, _home_lock: home_lock })
    }

    pub fn reload(&self) {
        self.reload.notify_one();
    }

    /// The listeners stay open while the sends in flight finish, so that their callers get the answers.
    pub async fn stop(self) -> Result<()> {
        self.gate.drain().await;
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        Ok(self.gate.close()?)
    }
}

async fn sweep(gate: Arc<Gate>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        if let Err(error) = gate.sweep().await {
            tracing::error!("{error}");
        }
    }
}
