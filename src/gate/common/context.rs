//! What every stage works with: the stores, the clock, and the vault and policies as last read.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use arc_swap::ArcSwap;
use ifmatch_vault::{Key, Vault};
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::metrics::Metrics;
use super::snapshot::Snapshot;
use super::throttle::Throttle;
use super::uploads::Uploads;
use crate::audit::{AuditError, AuditKeys, AuditLog, Record, Subject};
use crate::base::memory::Memory;
use crate::base::spool::Spool;
use crate::base::{Clock, Deadline, Durability, Id, Limits, Quota};
use crate::ledger::{Ledger, LedgerError, Location, REPLICA_LEASE};
use crate::upstream::{Dialer, Provider, Renewals, Shared};

pub struct Options {
    pub ledger: Location,
    pub audit: PathBuf,
    /// The folder on whose disk uploaded files are kept.
    pub spool: PathBuf,
    /// Where people reach the operator listener, for `approval_url`.
    pub operator_url: String,
    pub limits: Limits,
    pub clock: Clock,
    pub durability: Durability,
    pub dialer: Arc<dyn Dialer>,
    pub vault: Option<Arc<Vault>>,
}

pub struct Context {
    pub snapshot: ArcSwap<Snapshot>,
    pub ledger: Ledger,
    pub log: Arc<AuditLog>,
    pub shared: Arc<Shared>,
    /// The key for hashing what could be guessed from a plain hash: arguments, requests and locks.
    pub hash_key: Key,
    pub throttle: Throttle,
    pub memory: Arc<Memory>,
    pub uploads: Uploads,
    /// When this replica's lease runs out. It matters only if the ledger is shared.
    pub replica_lease: ArcSwap<Deadline>,
    pub metrics: Metrics,
    pub operator_url: String,
    /// Sends and inspections, which outlive their callers.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
    /// Every provider that is in use, by the present policies or by work that began under earlier ones.
    pub(super) providers: Mutex<Vec<Weak<Provider>>>,
    pub(super) unpublished_revocations: AtomicBool,
    pub(super) durability: Durability,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

impl Context {
    /// Opens the stores. No agent or operation is known until [`reconfigure`](Self::reconfigure) is called.
    pub async fn open(options: Options, root: &Key) -> Result<Self, StartError> {
        let Options { ledger, audit, spool, operator_url, limits, clock, durability, dialer, vault } =
            options;
        let quota = Quota::hourly(limits.log_bytes_per_hour);
        let log = Arc::new(AuditLog::open(&audit, &AuditKeys::derive(root), &clock, durability, quota)?);
        let metrics = Metrics::new();
        Ok(Self {
            replica_lease: ArcSwap::from_pointee(clock.after(REPLICA_LEASE)),
            ledger: Ledger::open(ledger, root, log.clone(), clock.clone(), durability).await?,
            shared: Arc::new(Shared {
                dialer,
                secrets: Arc::default(),
                clock,
                limits,
                vault,
                renewals: Renewals::default(),
                latency: metrics.provider_seconds.clone(),
            }),
            snapshot: ArcSwap::from_pointee(Snapshot::empty(root)),
            hash_key: root.derive("keyed hashes"),
            providers: Mutex::default(),
            throttle: Throttle::new(limits, log.clone()),
            memory: Memory::new(&limits, durability),
            uploads: Uploads::new(Spool::new(spool, limits)),
            unpublished_revocations: AtomicBool::new(false),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            log,
            metrics,
            operator_url,
            durability,
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    /// Starts work that reads from providers and outlives its caller. Its answers count against `agent`.
    pub fn spawn_reading<F>(&self, agent: &str, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.tasks.spawn(self.memory.run(agent, work))
    }

    pub fn approval_url(&self, id: &Id) -> String {
        format!("{}/approvals/{id}", self.operator_url)
    }

    /// Records an event that concerns no action. `details` is an object with no secret in it.
    pub fn audit(&self, event: &str, details: impl Serialize) {
        self.audit_about(event, Subject::default(), details);
    }

    pub fn audit_about(&self, event: &str, about: Subject<'_>, details: impl Serialize) {
        self.log.append(&Record::new(event, self.clock().now(), about, details));
    }

    /// Writes one record for each kind of refusal that was only counted since the last call.
    pub fn record_counts(&self) {
        for ((event, agent), count) in self.throttle.take_counts() {
            let about = Subject { agent: agent.as_deref(), ..Subject::default() };
            self.log.append(&Record::new(event, self.clock().now(), about, json!({ "count": count })));
        }
    }
}
