//! A running server: the gate, its listeners and its background tasks.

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
use super::localhost;
use super::localhost::Reserved;
use super::reload::Sources;
use super::settings::Settings;
use crate::agent;
use crate::base::{Clock, Durability, Failure, Result};
use crate::gate::{Gate, Options};
use crate::home::Home;
use crate::home::policy_files::read_certificates;
use crate::ledger::Location;
use crate::operator;
use crate::upstream::{Network, client_config};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// The audit chain's head is logged once in this many sweeps, if it has changed.
const SWEEPS_PER_HEAD: u64 = 60;

pub struct Server {
    pub gate: Arc<Gate>,
    pub agent_url: String,
    pub operator_url: String,
    reload: Arc<Notify>,
    stop: CancellationToken,
    tasks: TaskTracker,
    _home_lock: File,
    _localhost: Option<Reserved>,
}

impl Server {
    pub async fn start(home: &Home, vault: Arc<Vault>, settings: &Settings) -> Result<Self> {
        let home_lock = home.lock()?;
        // This must come after the lock. Only one handle can go on opening the vault after a change of
        // passphrase, and a second `serve` that is about to fail must not take that from the running server.
        vault.follow()?;
        let sources = Sources::load(vault.clone(), settings).await?;
        let tls = match &settings.tls {
            Some((certificate, key)) => Some(tls_acceptor(certificate, key)?),
            None => None,
        };
        let agents = Listener::bind(&settings.listen, tls.clone()).await?;
        let operators = Listener::bind(&settings.operator_listen, tls).await?;
        let agent_url = agents.url.clone();
        let operator_url = operators.url.clone();
        let public_url = settings.public_url.clone().unwrap_or_else(|| operator_url.clone());
        let localhost = match operators.tcp_address() {
            Some(address) => Some(localhost::reserve(address, &public_url)?),
            None => None,
        };
        let health = match &settings.health_listen {
            Some(address) => Some(Listener::bind(address, None).await?),
            None => None,
        };
        let options = Options {
            ledger: ledger_location(home, settings)?,
            audit: home.audit(),
            spool: home.path().to_owned(),
            operator_url: public_url,
            limits: settings.limits,
            clock: Clock::system(),
            durability: Durability::Synced,
            dialer: Arc::new(Network::from_env()),
            vault: Some(vault.clone()),
        };
        let gate = Gate::start(options, sources.contents.clone(), sources.catalog.clone()).await?;
        log_audit_head(&gate);

        let stop = CancellationToken::new();
        let tasks = TaskTracker::new();
        let reload = Arc::new(Notify::new());
        let mut agent_routes = agent::router(gate.agent.clone(), &settings.mcp_hosts);
        if settings.ledger_url.is_some() {
            agent_routes = agent_routes
                .layer(axum::middleware::map_request_with_state(gate.clone(), catch_up_on_session));
        }
        tasks.spawn_on(
            agents.serve(agent_routes, false, stop.clone()),
            &agent_threads(settings.limits.threads)?,
        );
        let operator_routes = operator::start(gate.operator.clone(), vault).merge(agent::openapi::routes());
        tasks.spawn(operators.serve(operator_routes, true, stop.clone()));
        if let Some(health) = health {
            tracing::info!("health and metrics: {}", health.url);
            tasks.spawn(health.serve(operator::health::router(gate.operator.clone()), false, stop.clone()));
        }
        tasks.spawn(stop.clone().run_until_cancelled_owned(sources.follow(gate.clone(), reload.clone())));
        tasks.spawn(stop.clone().run_until_cancelled_owned(sweep(gate.clone())));
        Ok(Self {
            gate,
            agent_url,
            operator_url,
            reload,
            stop,
            tasks,
            _home_lock: home_lock,
            _localhost: localhost,
        })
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
        log_audit_head(&self.gate);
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

fn ledger_location(home: &Home, settings: &Settings) -> Result<Location> {
    let Some(url) = &settings.ledger_url else { return Ok(home.ledger().into()) };
    let ca_pem = match &url.ca_file {
        Some(path) => {
            let pem = read_certificates(path.as_ref(), &settings.limits);
            Some(pem.map_err(|cause| Failure::new(format!("`sslrootcert` {path}: {cause}")))?)
        }
        None => None,
    };
    let tls = client_config(ca_pem.as_deref(), None)?;
    Ok(Location::Shared { url: Box::new(url.clone()), tls: Box::new(tls), replica: home.replica()? })
}

async fn sweep(gate: Arc<Gate>) {
    let mut logged = gate.audit_head();
    for turn in 1u64.. {
        tokio::time::sleep(SWEEP_EVERY).await;
        if let Err(error) = gate.sweep().await {
            tracing::error!("{error}");
        }
        if turn % SWEEPS_PER_HEAD == 0 {
            let head = gate.audit_head();
            if head != logged {
                logged = head;
                log_audit_head(&gate);
            }
        }
    }
}

/// Logs the audit chain's head, so that whatever collects the server's log keeps a copy of it outside the
/// home. Nothing collects a terminal's output, so the head is not logged there.
fn log_audit_head(gate: &Gate) {
    if !std::io::stderr().is_terminal() {
        let (head, records) = gate.audit_head();
        tracing::info!("audit head: {head} after {records} records");
    }
}

/// Middleware for replicas. Another replica may have just opened or approved the request's session, so this
/// one catches up with the shared ledger before the request is handled.
async fn catch_up_on_session(State(gate): State<Arc<Gate>>, request: Request) -> Request {
    let token = agent::http::bearer(request.headers()).to_owned();
    gate.catch_up_with(&token).await;
    request
}
