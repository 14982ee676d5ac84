//! Who is calling, and the life of an action. Every decision is made here; the faces in
//! `agent` and `operator` only translate.
//!
//! ```text
//! call ─ resolve ─ check ─ card ─ approvals ─ confirm ─ run ─ pursuit
//! ```
//!
//! Each step has a file of that name. A single target is a set of one.

mod approvals;
mod call;
mod card;
mod check;
mod code;
mod confirm;
mod explain;
mod inspect;
mod look_up;
mod metrics;
mod plan;
mod proposal;
mod propose;
mod pursuit;
mod reading;
mod reads;
mod refusal;
mod reply;
mod resolve;
mod run;
mod select;
mod selections;
mod sessions;
mod setup;
mod targets;
mod throttle;
mod trail;
mod upkeep;
mod visit;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use ifmatch_vault::{Contents, Key, Vault};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use approvals::{ActionView, Denied, Detail, SessionCard, Verdict, Waiting, WaitingFor};
pub use card::{AgentClaim, Earlier, Edit, Named, Summary};
pub use explain::{Ending, Explanation, Unsent};
pub use plan::{Frozen, Plan};
pub use proposal::{LONGEST_WAIT, Proposal, few_containers, parse_json, parse_wait};
pub use refusal::{Code, Refusal};
pub use reply::{Outcome, Reply};
pub use selections::Rule;
pub use sessions::Caller;
pub use setup::{Approver, Offer};
pub use trail::{Step, Tested};
pub use visit::Visit;

use crate::audit::{AuditError, AuditKeys, AuditLog, Record, Subject};
use crate::base::{Clock, Durability, Limits};
use crate::ledger::{Ledger, LedgerError, Location};
use crate::policy::Catalog;
use crate::upstream::{Dialer, Scrubber, Shared};
use metrics::Metrics;
use selections::Selections;
use setup::Setup;
use throttle::Throttle;

pub struct Options {
    pub ledger: Location,
    pub audit: PathBuf,
    /// Where people reach the operator listener, for `approval_url`.
    pub operator_url: String,
    pub limits: Limits,
    pub clock: Clock,
    pub durability: Durability,
    pub dialer: Arc<dyn Dialer>,
    pub vault: Option<Arc<Vault>>,
}

pub struct Gate {
    setup: ArcSwap<Setup>,
    ledger: Ledger,
    log: Arc<AuditLog>,
    shared: Arc<Shared>,
    /// Signs confirmation codes.
    code_key: Key,
    /// For hashes of things that could be guessed: arguments, requests, locks.
    hash_key: Key,
    selections: Selections,
    throttle: Throttle,
    driven: upkeep::Driven,
    unpublished_revocations: AtomicBool,
    metrics: Metrics,
    operator_url: String,
    /// Sends and inspections, which outlive their callers.
    tasks: TaskTracker,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

impl Gate {
    /// Opens the stores and takes up what the last process left unfinished. The caller holds
    /// the home's lock, and calls [`sweep`](Self::sweep) about once a second.
    pub async fn start(
        options: Options,
        contents: Contents,
        catalog: Catalog,
    ) -> Result<Arc<Self>, StartError> {
        let Options { ledger, audit, operator_url, limits, clock, durability, dialer, vault } = options;
        let root = &contents.root_key;
        let log = Arc::new(AuditLog::open(&audit, &AuditKeys::derive(root), &clock, durability)?);
        let metrics = Metrics::new();
        let gate = Arc::new(Self {
            ledger: Ledger::open(ledger, root, log.clone(), clock.clone(), durability).await?,
            shared: Arc::new(Shared {
                dialer,
                scrubber: Scrubber::default(),
                clock,
                limits,
                vault,
                latency: metrics.provider_seconds.clone(),
            }),
            setup: ArcSwap::from_pointee(Setup::empty(root)),
            code_key: root.derive("confirmation codes"),
            hash_key: root.derive("keyed hashes"),
            selections: Selections::default(),
            throttle: Throttle::default(),
            driven: upkeep::Driven::default(),
            unpublished_revocations: AtomicBool::new(false),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            log,
            metrics,
            operator_url,
        });
        tokio::spawn(gate.stopped.clone().run_until_cancelled_owned(gate.log.clone().keep_synced()));
        gate.reconfigure(contents, catalog).await?;
        gate.audit("server_started", serde_json::json!({ "version": env!("CARGO_PKG_VERSION") }));
        gate.recover().await?;
        gate.log.sync()?;
        Ok(gate)
    }

    /// Takes no new change, ends every wait, and lets the sends in flight finish.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Puts the last records on disk. Call it after [`drain`](Self::drain), once the faces are quiet.
    pub async fn close(&self) -> Result<(), AuditError> {
        self.record_counts();
        self.audit("server_stopped", serde_json::json!({}));
        self.stopped.cancel();
        self.log.sync()?;
        // If this fails, the lease simply runs out.
        let _ = self.ledger.resign().await;
        Ok(())
    }

    /// The audit chain's head on disk, and its number of records.
    pub fn audit_head(&self) -> (ifmatch_vault::Digest, u64) {
        self.log.synced_head()
    }

    /// Resolves when the gate begins to drain.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Whether a call could be served and recorded now.
    pub async fn is_ready(&self) -> bool {
        !self.stopping.is_cancelled() && self.log.has_room().is_ok() && self.ledger.pauses().await.is_ok()
    }

    pub fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    pub fn operator_url(&self) -> &str {
        &self.operator_url
    }

    /// Records an event that concerns no action. `details` is an object with no secret in it.
    pub fn audit(&self, event: &str, details: impl Serialize) {
        self.log.append(&Record::new(event, self.clock().now(), Subject::default(), details));
    }
}
