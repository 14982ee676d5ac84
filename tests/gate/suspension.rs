//! A machine that is suspended in the middle of a send, on a simulated clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ifmatch::base::{Clock, Durability, Limits};
use ifmatch::gate::{Gate, Options, Proposal};
use ifmatch::policy::{Catalog, Source};
use ifmatch::upstream::{Dialer, Exchange, Failure, Identity, SetupError, Transport};
use ifmatch_vault::{Agent, Contents, Digest, Secret, SessionMode, StoredPolicy};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::mock::Reply;

/// Never dialled.
const ORIGIN: &str = "http://127.0.0.1:1";
const POLICY: &str = "
version: 1
service: lamps
base_url: http://127.0.0.1:1
auth: { type: bearer, secret: lamps }
resources:
  lamp:
    allow: [hall]
    read: { path: '/${name}' }
    is: path
    id: none
    name: ${it.name}
actions:
  toggle:
    target: lamp
    approval: none
    require: any
    effect: Toggles it.
    reversible: true
    cascade: none
    guard: none
    request: { method: POST, path: '/${target.name}' }
    done: unobservable
";

/// A day passes after a change has begun to leave, and before the rest of it is written.
#[derive(Clone)]
struct Provider {
    clock: Clock,
    got_whole_change: Arc<AtomicBool>,
}

impl Transport for Provider {
    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Bytes>, Failure>> {
        Box::pin(async move {
            if exchange.request.method() == "POST" {
                self.clock.shift_wall(SignedDuration::from_hours(24));
                tokio::task::yield_now().await;
                self.got_whole_change.store(true, Ordering::Relaxed);
            }
            Ok(Reply::json(200, json!({ "name": "hall" })).into_http().unwrap())
        })
    }
}

impl Dialer for Provider {
    fn transport(&self, _: Option<&str>, _: Option<Identity>) -> Result<Arc<dyn Transport>, SetupError> {
        Ok(Arc::new(self.clone()))
    }
}

#[tokio::test]
async fn a_send_takes_no_step_after_waking_past_its_deadline() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::simulated(Timestamp::now()));
    let provider = Provider { clock: clock.clone(), got_whole_change: Arc::default() };
    let mut contents = Contents::generate();
    contents
        .secrets
        .insert("lamps".into(), Secret::new("made-up-7f3a91c2".to_owned().into(), vec![ORIGIN.into()]));
    let allow = vec!["*".into()];
    let agent = Agent { token_hash: Digest::of("token"), allow, sessions: SessionMode::Auto, owner: None };
    contents.agents.insert("agent".into(), agent);
    let options = Options {
        ledger: folder.path().join("ledger.db").into(),
        audit: folder.path().join("audit"),
        spool: folder.path().to_owned(),
        operator_url: String::new(),
        limits: Limits::default(),
        durability: Durability::Simulated,
        clock,
        dialer: Arc::new(provider.clone()),
        vault: None,
    };
    let policy = StoredPolicy { text: POLICY.into(), ca_pem: None };
    let catalog = Catalog::load([Source { file: "lamps.yaml".into(), policy }]).unwrap();
    let gate = Gate::start(options, contents, catalog).await.unwrap();

    let opened = gate.agent.sessions.open_session("token", Ok(None)).await.into_json();
    let session: Value = serde_json::from_slice(&opened).unwrap();
    let caller = gate.agent.sessions.caller(session["token"].as_str().unwrap()).ok().unwrap();
    let proposal = Proposal::new([("name".to_owned(), json!("hall"))].into_iter().collect());
    let answer = gate.agent.call(&caller, "lamps.toggle", Ok(proposal)).await.into_json();
    let answer: Value = serde_json::from_slice(&answer).unwrap();
    assert_eq!(answer["status"], "unknown", "{answer}");
    assert!(!provider.got_whole_change.load(Ordering::Relaxed));
}
