//! A gate with its listeners and its upkeep.

use std::fs::File;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use ifmatch_vault::Vault;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listen::{Listener, tls_acceptor};
use super::reload::Sources;
use super::settings::Settings;
use crate::base::{Clock, Durability};
use crate::cli::policy::files::read_text;
use crate::cli::{Failure, Home, Result};
use crate::gate::{Gate, Options};
use crate::ledger::Location;
use crate::upstream::{Network, client_config};
use crate::{agent, operator};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SWEEPS_PER_HEAD: u64 = 60;
const REPLICA_POLL: Duration = Duration::from_millis(200);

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
        let sources = Sources::load(vault.clone(), settings).await?;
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
            ledger: ledger(home, settings)?,
            audit: home.audit(),
            operator_url: settings.public_url.clone().unwrap_or_else(|| operator_url.clone()),
            limits: settings.limits,
            clock: Clock::system(),
            durability: Durability::Synced,
            dialer: Arc::new(Network::from_env()),
            vault: Some(vault.clone()),
        };
        let gate = Gate::start(options, sources.contents.clone(), sources.catalog.clone()).await?;
        log_head(&gate);

        let (stop, tasks, reload) = (CancellationToken::new(), TaskTracker::new(), Arc::new(Notify::new()));
        let mut agent_api = agent::router(gate.clone(), &settings.mcp_hosts);
        if settings.ledger_url.is_some() {
            agent_api = agent_api.layer(axum::middleware::map_request_with_state(gate.clone(), know_session));
            tasks.spawn(stop.clone().run_until_cancelled_owned(follow_replicas(gate.clone())));
        }
        tasks
            .spawn_on(agents.serve(agent_api, false, stop.clone()), &agent_threads(settings.limits.threads)?);
        let operator_api = operator::start(gate.clone(), vault).merge(agent::openapi::routes());
        tasks.spawn(operators.serve(operator_api, true, stop.clone()));
        if let Some(health) = health {
            tracing::info!("health and metrics: {}", health.url);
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
        self.gate.close().await?;
        log_head(&self.gate);
        Ok(())
    }
}

/// Agents get threads of their own, so that however busy they are, approvers and revocations are not
/// kept waiting. The threads last as long as the process, since sends outlive the listener.
fn agent_threads(count: usize) -> Result<Handle> {
    let runtime = match count {
        1 => Builder::new_current_thread().enable_all().build(),
        _ => Builder::new_multi_thread().worker_threads(count.min(256)).enable_all().build(),
    }?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("agents".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

fn ledger(home: &Home, settings: &Settings) -> Result<Location> {
    let Some(url) = &settings.ledger_url else { return Ok(home.ledger().into()) };
    let read = |path: &String| {
        read_text(path.as_ref(), &settings.limits)
            .map_err(|cause| Failure::new(format!("`sslrootcert` {path}: {cause}")))
    };
    let tls = client_config(url.ca_file.as_ref().map(read).transpose()?.as_deref(), None)?;
    Ok(Location::Shared { url: Box::new(url.clone()), tls: Box::new(tls), replica: home.replica()? })
}

async fn sweep(gate: Arc<Gate>) {
    let mut logged = gate.audit_head();
    for turn in 1u64.. {
        tokio::time::sleep(SWEEP_EVERY).await;
        if let Err(error) = gate.sweep().await {
            tracing::error!("{error}");
        }
        if turn % SWEEPS_PER_HEAD == 0 && std::mem::replace(&mut logged, gate.audit_head()) != logged {
            log_head(&gate);
        }
    }
}

/// Whatever collects the server's log thereby keeps the head elsewhere. On a terminal nothing does.
fn log_head(gate: &Gate) {
    if !std::io::stderr().is_terminal() {
        let (head, records) = gate.audit_head();
        tracing::info!("audit head: {head} after {records} records");
    }
}

async fn follow_replicas(gate: Arc<Gate>) {
    loop {
        tokio::time::sleep(REPLICA_POLL).await;
        gate.catch_up().await;
    }
}

async fn know_session(State(gate): State<Arc<Gate>>, request: Request) -> Request {
    let token = agent::http::bearer(request.headers()).to_owned();
    gate.catch_up_with(&token).await;
    request
}
