//! What a release stored opens whole in every later one, and what a later one stored is left alone.
//!
//! `v1/` and `v2/` were written by the first two releases and are never edited. A release that changes a format adds
//! its own samples beside them: see `sample.rs`. The policies with every key are loaded by `tests/packs/manual.rs`.

mod sample;
mod second_release;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ifmatch::base::Id;
use ifmatch::gate::HistoryQuery;
use ifmatch::ledger::{Settlement, Status, Targets};
use ifmatch_vault::{Digest, Route, SecretSource};
use serde_json::{Value, json};

use crate::support::RUNTIME;
use crate::support::postgres::{new_database, psql};
use crate::support::proxy::{BINARY, Proxy, Ran};
use crate::support::yard::{CREDENTIAL, World, server};
use sample::{PASSPHRASE, Sample, Told};

const RELEASED: [&str; 2] = ["v1", "v2"];

fn folder(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gate/formats").join(version)
}

fn ledger_kind() -> &'static str {
    if std::env::var_os("IFMATCH_TEST_POSTGRES").is_some() { "postgres" } else { "sqlite" }
}

/// A copy of the samples in `from`, as a home.
fn thawed(from: &Path) -> (Proxy, Sample, Told) {
    let proxy = Proxy::empty();
    proxy.file("passphrase", PASSPHRASE);
    Ran::of(Command::new("cp").arg("-R").arg(from.join(ledger_kind())).arg(proxy.home()), "").exits(0);
    fs::copy(from.join("vault"), proxy.home().join("vault")).unwrap();
    let told: Told = serde_json::from_slice(&fs::read(proxy.home().join("told.json")).unwrap()).unwrap();
    let database = new_database();
    if let Some(url) = &database {
        psql(url, &["-f", proxy.home().join("ledger.sql").to_str().unwrap()]);
        // As it is once a replica has been away for ten seconds.
        psql(url, &["-c", "UPDATE replicas SET lease = 0"]);
        // Denials and budgets run on the database's clock, which cannot be set back to the sample's time.
        let age = jiff::Timestamp::now().duration_since(told.time).as_millis();
        psql(
            url,
            &["-c", &format!("UPDATE actions SET finished = finished + {age} WHERE status = 'denied'")],
        );
        psql(url, &["-c", &format!("UPDATE spending SET spent = spent + {age}")]);
    }
    let sample = Sample::open(&proxy.home(), database);
    (proxy, sample, told)
}

fn opens_whole(from: &Path) {
    let (proxy, sample, told) = thawed(from);
    the_vault_is_whole(&sample);
    let verified: Value = serde_json::from_str(&proxy.ok(&["audit", "verify", "--json"])).unwrap();
    assert_eq!((&verified["records"], &verified["head"]), (&json!(told.records), &json!(told.head)));
    assert_eq!(proxy.audit().len() as u64, told.records);

    RUNTIME.block_on(the_ledger_is_whole(&sample, &told));
    proxy.ok(&["audit", "verify", "--head", &told.head.to_string()]);
    let settled = proxy.audit().into_iter().filter(|record| record["event"] == "settled");
    assert_eq!(settled.map(|record| record["action"].clone()).collect::<Vec<_>>(), [told.action("unknown")]);
}

fn the_vault_is_whole(sample: &Sample) {
    let contents = &sample.contents;
    assert_eq!(contents.secrets["yard"].value.expose_secret(), CREDENTIAL);
    assert!(
        matches!(&contents.secrets["mounted"].source, Some(SecretSource::File(path)) if path.ends_with("token"))
    );
    assert!(matches!(
        contents.secrets["fetched"].source,
        Some(SecretSource::Command { cache_seconds: 300, .. })
    ));
    assert_eq!(contents.agents["builder"].allow, ["yard.*"]);
    let oncall = &contents.approvers["oncall"];
    assert_eq!(
        (oncall.passkeys["laptop"].algorithm, &*oncall.invitation.as_ref().unwrap().name),
        (-7, "phone")
    );
    let signs = |key: &ifmatch_vault::Key| key.mac(&[b"request"]);
    assert_eq!(
        signs(oncall.signing_key.as_ref().unwrap()),
        signs(&ifmatch_vault::Approver::signing_key("oncall"))
    );
    assert!(
        matches!(&contents.notifiers["chat"].route, Route::Slack(slack) if slack.users["U1"] == oncall.token_hash)
    );
    assert!(
        matches!(&contents.notifiers["hook"].route, Route::Webhook(hook) if hook.secret.expose_secret() == "whsec_AA==")
    );
    assert!(contents.revoked.contains(&Digest::of("former")));
    assert!(contents.declared.contains(&("secret".into(), "mounted".into())));
    assert_eq!(Vec::from_iter(contents.edits().iter().map(|edit| &*edit.event)), ["vault_created", "filled"]);
}

async fn the_ledger_is_whole(sample: &Sample, told: &Told) {
    // The send that was under way has since gone through.
    sample.yard().things.remove("s2");
    second_release::restore_provider(&mut sample.yard());
    let gate = sample.start(told.time + jiff::SignedDuration::from_mins(1)).await;
    let approver = gate.operator.approver("oncall").unwrap();
    let call = async |operation: &str, args: Value, code: Option<&Value>| {
        sample::call(&gate, &told.session, operation, args, code).await
    };
    for (name, answer) in
        told.answers.iter().filter(|(name, _)| !["open", "sending"].contains(&name.as_str()))
    {
        let state = sample::state(&gate, &told.session, told.action(name)).await;
        let mut kept = answer.as_object().unwrap().iter().filter(|(key, _)| *key != "instructions");
        assert!(
            kept.all(|(key, value)| key == "message" || state[key] == *value),
            "{name}: {state} for {answer}"
        );
        let detail = gate.operator.detail(&approver, &told.action(name).into()).await.unwrap();
        assert_eq!(detail.plan.targets.len(), detail.action.summary.count);
    }
    let history = gate.operator.history(&approver, HistoryQuery { limit: 100, ..Default::default() }).await;
    let (more_actions, more_sessions) = told.second_release.as_ref().map_or((0, 0), |more| more.counts());
    assert_eq!(history.unwrap().items.len(), told.answers.len() + more_actions);
    assert_eq!(gate.operator.sessions(None).len(), 2 + more_sessions);
    assert_eq!(gate.operator.pauses().await.unwrap().agents["guest"].by, "oncall");

    let resumed = sample::state(&gate, &told.session, told.action("sending")).await;
    assert_eq!((&resumed["status"], &resumed["uncertain"]), (&json!("succeeded"), &json!(true)));
    let open = &told.answers["open"];
    let confirmed = call("yard.order", open["summary"]["args"].clone(), Some(&open["confirm"])).await;
    match sample.is_shared() {
        true => assert_eq!(confirmed["status"], "succeeded", "an approval outlives a replica"),
        false => assert_eq!(confirmed["previous"]["status"], "expired"),
    }
    assert_eq!(call("yard.delete_server", server("s3"), None).await["error"]["code"], "target_busy");
    for args in [server("s4"), json!({ "team": "green", "name": "s4" })] {
        assert_eq!(call("yard.delete_server", args, None).await["status"], "denied");
    }
    assert_eq!(call("yard.stop_server", server("s1"), None).await["error"]["code"], "rate_limited");
    let settlement = Settlement { outcome: Status::Failed, targets: Targets::Only, comment: None };
    gate.operator.settle(&approver, &Id::from(told.action("unknown")), settlement).await.unwrap();
    if let Some(more) = &told.second_release {
        more.is_whole(sample, &gate, told).await;
    }
    gate.drain().await;
    gate.close().await.unwrap();
}

#[test]
fn what_each_release_stored_opens_whole() {
    RELEASED.iter().for_each(|version| opens_whole(&folder(version)));
}

#[test]
fn what_this_build_stores_opens_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let into = std::env::var("IFMATCH_FREEZE").map_or(scratch.path().to_owned(), |version| folder(&version));
    sample::freeze(&into, ledger_kind());
    opens_whole(&into);
}

#[test]
fn what_the_first_release_stored_is_closed_to_it_once_this_build_has_written_to_it() {
    let (proxy, sample, told) = thawed(&folder("v1"));
    let vault = || fs::read(proxy.home().join("vault")).unwrap();
    proxy.ok(&["agent", "list"]);
    assert!(vault() == fs::read(folder("v1").join("vault")).unwrap(), "reading changed the vault");
    proxy.ok(&["agent", "edit", "guest", "--owner", "oncall"]);
    assert!(vault().starts_with(br#"{"format":2,"#));
    let mut edited = Sample::open(&proxy.home(), None).contents;
    assert_eq!(edited.agents.get_mut("guest").unwrap().owner.take().unwrap(), "oncall");
    let [mut edited, original] = [&edited, &sample.contents].map(|contents| json!(contents));
    edited["edits"].as_array_mut().unwrap().pop();
    assert!(edited == original, "something else in the vault changed");

    RUNTIME.block_on(async { sample.start(told.time).await.close().await.unwrap() });
    match &sample.database {
        None => {
            let ledger = rusqlite::Connection::open(proxy.home().join("ledger.db")).unwrap();
            assert_eq!(ledger.query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(2));
        }
        Some(url) => {
            assert_eq!(psql(url, &["-c", "SELECT max(version) FROM migrations"]).trim(), "2");
            // A replica of the first release begins each transaction with this query.
            let feed = "SELECT position, id, run FROM changes";
            Ran::of(Command::new("psql").args(["-c", feed, url]), "").exits(1).says("does not exist");
        }
    }
}

#[test]
fn the_vault_is_left_alone_while_a_server_of_the_first_release_runs() {
    let proxy = Proxy::new();
    let its_lock = fs::File::create(proxy.home().join("serve.lock")).unwrap();
    its_lock.lock().unwrap();
    let remove = ["agent", "remove", "builder"];
    for words in [&remove[..], &["serve", "--listen", "127.0.0.1:0", "--operator-listen", "127.0.0.1:0"]] {
        let mut command = proxy.command_of("timeout");
        Ran::of(command.args(["60", BINARY]).args(words), "").exits(1).says("an earlier release is running");
    }
    its_lock.unlock().unwrap();
    proxy.ok(&remove);
}

#[test]
fn a_file_from_a_newer_release_is_refused_and_left_untouched() {
    let mut world = World::start();
    world.stop();
    // A server that started after all would otherwise hang the test.
    let run = |words: &[&str]| Ran::of(world.command_of("timeout").args(["60", BINARY]).args(words), "");
    let refused_with = |file: &str, newer: &dyn Fn(Vec<u8>) -> Vec<u8>, words: &[&str]| {
        let path = world.home().join(file);
        let before = fs::read(&path).unwrap();
        let newer = newer(before.clone());
        fs::write(&path, &newer).unwrap();
        run(words).exits(1).says("upgrade ifmatch");
        assert!(fs::read(&path).unwrap() == newer, "{file} was changed");
        fs::write(&path, before).unwrap();
    };
    let serve = ["serve", "--listen", "127.0.0.1:0", "--operator-listen", "127.0.0.1:0"];
    let vault = r#"{"format":99,"sealed":"another way"}"#;
    for words in [&serve[..], &["agent", "add", "other", "--allow", "*"]] {
        refused_with("vault", &|_| format!("{vault}\n{}\n", Digest::of(vault)).into(), words);
    }
    for words in [&serve[..], &["audit", "verify"], &["audit", "show"]] {
        refused_with("audit/00000001.jsonl", &|_| b"{\"segment\":{\"format\":2}}\ntorn".into(), words);
    }
    let policy =
        |text| String::from_utf8(text).unwrap().replace("version: 1", "version: 2\nnovel: key").into();
    refused_with("policies/yard.yaml", &policy, &["policy", "apply"]);
    match world.env.iter().find(|(name, _)| name == "IFMATCH_LEDGER_URL") {
        None => {
            let ledger = rusqlite::Connection::open(world.home().join("ledger.db")).unwrap();
            ledger.pragma_update(None, "user_version", 99).unwrap();
            drop(ledger);
            refused_with("ledger.db", &|file| file, &serve);
        }
        Some((_, url)) => {
            psql(url, &["-c", "INSERT INTO migrations VALUES (99)"]);
            let runs = || psql(url, &["-c", "SELECT run FROM replicas"]);
            let before = runs();
            run(&serve).exits(1).says("upgrade ifmatch");
            assert_eq!(runs(), before);
        }
    }
}
