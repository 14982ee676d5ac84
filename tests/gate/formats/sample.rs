//! Writes a home that has one of everything in it, and is cut off in the middle of a send.
//!
//! To keep a release's samples, run these tests with `IFMATCH_FREEZE=vN`, once by `cargo test`
//! and once by `tests/deploy/run`, and add `vN` to `RELEASED`. Its `policy.yaml` is the examples of docs/policy.md.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ifmatch::base::{Clock, Durability, Limits};
use ifmatch::gate::{ApproverDecision, Gate, Options, Proposal, Reply};
use ifmatch::ledger::Decision;
use ifmatch::policy::{Catalog, Source};
use ifmatch::upstream::{Dialer, Exchange, Failure, Identity, SetupError, Transport};
use ifmatch_vault::{
    Agent, Approver, Contents, Digest, Invitation, LockedVault, Notifier, Passkey, Route, Secret,
    SecretSource, SecretText, SessionMode, Slack, StoredPolicy, Vault, VaultError, Webhook,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::second_release::{self, SecondRelease};
use crate::support::mock::Request;
use crate::support::postgres::{location, new_database};
use crate::support::proxy::Ran;
use crate::support::yard::{CREDENTIAL, Yard, policy, server};

pub const PASSPHRASE: &str = "a sample, which guards nothing";
/// Never dialled.
const ORIGIN: &str = "http://127.0.0.1:1";

/// What an agent and an auditor knew when the sample was cut off.
#[derive(Serialize, Deserialize)]
pub struct Told {
    pub time: Timestamp,
    pub session: String,
    /// The last answer about each action, by its part in the story.
    pub answers: BTreeMap<String, Value>,
    pub head: Digest,
    pub records: u64,
    pub second_release: Option<SecondRelease>,
}

pub struct Sample {
    pub contents: Contents,
    home: PathBuf,
    pub database: Option<String>,
    provider: Provider,
}

/// A yard that loses the answer about `s3`, refuses to delete `s8`, and never answers about `s2` or to a create.
#[derive(Clone)]
struct Provider {
    yard: Arc<Mutex<Yard>>,
    stuck: Arc<Notify>,
}

/// Adds the vault, unless the other kind of ledger already has, and a folder for this kind.
pub fn freeze(into: &Path, kind: &str) {
    let home = into.join(kind);
    assert!(!home.exists(), "a sample is never written again");
    fs::create_dir_all(&home).unwrap();
    if !into.join("vault").exists() {
        Vault::create(&home.join("vault"), &secret(PASSPHRASE)).unwrap().update(fill).unwrap();
        fs::copy(home.join("vault"), into.join("vault")).unwrap();
    }
    fs::copy(into.join("vault"), home.join("vault")).unwrap();
    let sample = Sample::open(&home, new_database());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let told = runtime.block_on(sample.live());
    drop(runtime);
    fs::write(home.join("told.json"), serde_json::to_string_pretty(&told).unwrap() + "\n").unwrap();
    match &sample.database {
        Some(url) => {
            let dump =
                Ran::of(Command::new("pg_dump").args(["--inserts", "--no-owner", url]), "").exits(0).stdout;
            // The lines left out are for one version of `psql`.
            let portable = dump.lines().filter(|line| !line.starts_with(['\\', '-']) && !line.is_empty());
            fs::write(home.join("ledger.sql"), portable.map(|line| format!("{line}\n")).collect::<String>())
                .unwrap();
        }
        None => crate::support::eventually("SQLite closes", || {
            (!home.join("ledger.db-wal").exists()).then_some(())
        }),
    }
    ["vault", "vault.lock"].iter().for_each(|file| drop(fs::remove_file(home.join(file))));
}

pub async fn call(
    gate: &Arc<Gate>,
    session: &str,
    operation: &str,
    args: Value,
    code: Option<&Value>,
) -> Value {
    post(gate, session, operation, json!({ "args": args, "confirm": code })).await
}

pub async fn post(gate: &Arc<Gate>, session: &str, operation: &str, body: Value) -> Value {
    let proposal = Proposal::parse(body.to_string().as_bytes(), gate.agent.limits());
    json_of(gate.agent.call(&gate.agent.sessions.caller(session).unwrap(), operation, proposal).await)
}

pub async fn state(gate: &Gate, session: &str, action: &str) -> Value {
    let caller = gate.agent.sessions.caller(session).unwrap();
    let now = json_of(gate.agent.action_state(&caller, action, Duration::ZERO).await);
    let wait = Duration::from_secs(if now["status"] == "in_progress" { 45 } else { 0 });
    json_of(gate.agent.action_state(&caller, action, wait).await)
}

impl Told {
    pub fn action(&self, name: &str) -> &str {
        self.answers[name]["id"].as_str().unwrap()
    }
}

impl Sample {
    pub fn open(home: &Path, database: Option<String>) -> Self {
        let vault = LockedVault::open(&home.join("vault")).unwrap().unlock(&secret(PASSPHRASE)).unwrap();
        let mut yard = Yard::default();
        ["s3", "s4", "s5", "s7", "s8"].iter().for_each(|id| yard.add("server", id, id));
        let provider = Provider { yard: Arc::new(Mutex::new(yard)), stuck: Arc::default() };
        Self { contents: vault.read().unwrap(), home: home.to_owned(), database, provider }
    }

    pub fn yard(&self) -> MutexGuard<'_, Yard> {
        self.provider.yard.lock().unwrap()
    }

    pub fn is_shared(&self) -> bool {
        self.database.is_some()
    }

    pub async fn start(&self, now: Timestamp) -> Arc<Gate> {
        let ledger = match &self.database {
            Some(url) => location(url, "rep_sample"),
            None => self.home.join("ledger.db").into(),
        };
        let options = Options {
            spool: std::env::temp_dir(),
            ledger,
            audit: self.home.join("audit"),
            operator_url: ORIGIN.into(),
            // PostgreSQL counts an action's age by its own clock, on which a sample grows old.
            limits: Limits { retention_hours: 100 * 365 * 24, ..Limits::default() },
            clock: Clock::simulated(now),
            durability: Durability::Synced,
            dialer: Arc::new(self.provider.clone()),
            vault: None,
        };
        Gate::start(options, self.contents.clone(), catalog(&self.contents)).await.unwrap()
    }

    /// Makes a call, and returns `None` once its request has reached a provider that will never answer.
    pub async fn unless_stuck(&self, call: impl Future<Output = Value>) -> Option<Value> {
        tokio::select! {
            answer = call => Some(answer),
            () = self.provider.stuck.notified() => None,
        }
    }

    async fn live(&self) -> Told {
        let gate = self.start(Timestamp::now()).await;
        let session =
            json_of(gate.agent.sessions.open_session("builder", Ok(Some("make".into()))).await)["token"]
                .clone();
        let (session, approver) =
            (session.as_str().unwrap().to_owned(), gate.operator.approver("oncall").unwrap());
        assert_eq!(json_of(gate.agent.sessions.open_session("guest", Ok(None)).await)["status"], "pending");
        gate.operator.set_paused(&approver, true, Some("guest".into()), Some("why".into())).await.unwrap();
        call(&gate, &session, "yard.get_report", json!({}), None).await;
        let second_release = Some(SecondRelease::store(self, &gate).await);

        let mut answers = BTreeMap::new();
        for (name, operation, args) in [
            ("succeeded", "yard.stop_server", server("s1")),
            ("unknown", "yard.delete_server", server("s3")),
            ("denied", "yard.delete_server", server("s4")),
            ("stale", "yard.delete_server", server("s5")),
            ("partial", "yard.delete_servers", json!({ "team": "green", "ids": ["s7", "s8"] })),
            ("open", "yard.order", json!({ "id": "green", "item": "rack" })),
            ("sending", "yard.delete_server", server("s2")),
        ] {
            let card = call(&gate, &session, operation, args.clone(), None).await;
            let id = card["id"].as_str().unwrap().into();
            let (decision, digest) = (
                if name == "denied" { Decision::Deny } else { Decision::Approve },
                gate.operator.action(&approver, &id).await.unwrap().digest,
            );
            let verdict = ApproverDecision {
                decision,
                digest,
                comment: Some(name.into()),
                assertion: None,
                grant: None,
            };
            gate.operator.decide(&approver, &id, verdict).await.unwrap();
            self.yard().set("s5", "name", name);
            let answer = match name {
                "open" => card,
                _ => {
                    let confirming = call(&gate, &session, operation, args, Some(&card["confirm"]));
                    self.unless_stuck(confirming).await.unwrap_or_else(|| card.clone())
                }
            };
            assert!(["open", "sending"].contains(&name) || answer["status"] == name, "{answer}");
            answers.insert(name.to_owned(), answer);
        }
        gate.close().await.unwrap();
        let (head, records) = gate.audit_head();
        Told { time: gate.operator.clock().now(), session, answers, head, records, second_release }
    }
}

impl Transport for Provider {
    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Bytes>, Failure>> {
        Box::pin(async {
            let (head, body) = exchange.request.map(|body| body.as_bytes().unwrap().clone()).into_parts();
            let request = Request::new(head, body);
            let reply = match (&*request.method, request.path().rsplit('/').next()) {
                ("DELETE", Some("s2")) | ("PUT", _) => {
                    self.stuck.notify_one();
                    std::future::pending().await
                }
                ("DELETE", Some("s3")) => return Err(Failure::Lost("hung up".into())),
                ("DELETE", Some("s8")) => crate::support::mock::Reply::empty(403),
                _ => self.yard.lock().unwrap().answer(&request),
            };
            Ok(reply.into_http().unwrap())
        })
    }
}

impl Dialer for Provider {
    fn transport(&self, _: Option<&str>, _: Option<Identity>) -> Result<Arc<dyn Transport>, SetupError> {
        Ok(Arc::new(self.clone()))
    }
}

fn fill(contents: &mut Contents) -> Result<(), VaultError> {
    let origins = || vec![ORIGIN.to_owned()];
    let command =
        SecretSource::Command { words: vec!["false".into()], cache_seconds: 300, timeout_seconds: 20 };
    contents.secrets = BTreeMap::from([
        ("yard".into(), Secret::new(secret(CREDENTIAL), origins())),
        ("mounted".into(), Secret::from_source(SecretSource::File("/run/secrets/token".into()), origins())),
        ("fetched".into(), Secret::from_source(command, origins())),
    ]);
    contents.declared.insert(("secret".into(), "mounted".into()));
    contents.revoked.insert(Digest::of("former"));
    for (name, sessions) in [("builder", SessionMode::Auto), ("guest", SessionMode::Ask)] {
        let agent =
            Agent { token_hash: Digest::of(name), allow: vec!["yard.*".into()], sessions, owner: None };
        contents.agents.insert(name.into(), agent);
    }
    let mut oncall = Approver::with_token("oncall", vec!["*".into()]);
    let [credential_id, public_key, rp_id] = ["AA", "AQ", "localhost"].map(String::from);
    oncall
        .passkeys
        .insert("laptop".into(), Passkey { credential_id, algorithm: -7, public_key, rp_id, sign_count: 3 });
    oncall.invitation = Some(Invitation { code_hash: Digest::of("code"), name: "phone".into(), expires: 1 });
    let slack = Slack {
        origin: ORIGIN.into(),
        app_token: secret("app-token"),
        bot_token: secret("bot-token"),
        channel: "C1".into(),
        users: BTreeMap::from([("U1".into(), oncall.token_hash)]),
    };
    contents.approvers.insert("oncall".into(), oncall);
    let webhook = Webhook { url: secret("http://127.0.0.1:1/hook"), secret: secret("whsec_AA==") };
    contents.notifiers = BTreeMap::from([
        ("chat".into(), Notifier::new(Route::Slack(slack))),
        ("hook".into(), Notifier::new(Route::Webhook(webhook))),
    ]);
    let text = policy(ORIGIN).replace("    approval: caller\n", "    budget: { targets: 1, per: 1h }\n");
    let text = second_release::with_more_actions(text);
    contents.policies.insert("yard.yaml".into(), StoredPolicy { text, ca_pem: None });
    second_release::fill(contents);
    contents.note("filled", json!({}));
    Ok(())
}

pub fn catalog(contents: &Contents) -> Catalog {
    Catalog::load(contents.policies.clone().into_iter().map(|(file, policy)| Source { file, policy }))
        .unwrap()
}

fn secret(text: &str) -> SecretText {
    text.to_owned().into()
}

pub fn json_of(reply: Reply) -> Value {
    serde_json::from_slice(&reply.into_json()).unwrap()
}
