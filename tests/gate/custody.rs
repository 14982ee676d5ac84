//! Promises 2 and 10: where a credential may go, and what the audit log can tell.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::mock::{Mock, Reply};
use crate::support::yard::{CREDENTIAL, World, policy, server};

const DELETE: &str = "yard.delete_server";

fn every_file(folder: &Path) -> String {
    let read = |path: std::path::PathBuf| {
        if path.is_dir() {
            every_file(&path)
        } else {
            String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
        }
    };
    std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn an_echoed_credential_reaches_no_agent_card_file_or_log() {
    let mut world = World::start();
    let echoes = [
        CREDENTIAL.to_owned(),
        CREDENTIAL.replace('/', "\\/"),
        CREDENTIAL.replace('+', "%2B"),
        BASE64_STANDARD.encode(CREDENTIAL),
    ];
    for echo in echoes {
        world.once("GET", "reports", move |_, _| Reply::text(200, format!(r#"{{"key": "{echo}"}}"#)));
        assert!(
            world.call("yard.get_report", json!({})).is("succeeded")["result"]["key"]
                .as_str()
                .unwrap()
                .starts_with("[masked]")
        );
    }
    world.yard().set("s1", "name", CREDENTIAL);
    world.once("DELETE", "s1", |_, _| {
        Reply::json(403, json!({ "message": format!("{CREDENTIAL} may not") })).with("x-trace", CREDENTIAL)
    });
    let failed = world.carry_out(DELETE, server("s1")).is("failed").says("[masked] may not");
    assert_eq!(failed["request_id"], "[masked]");
    world.stop();
    let everything = every_file(world.root.path())
        + &json!(world.audit()).to_string()
        + &world.ok(&["secret", "list", "--json"]);
    for secret in [CREDENTIAL, &world.agent, &world.approver, &world.session] {
        assert!(!everything.contains(secret));
    }
}

#[test]
fn a_credential_that_an_expression_puts_together_is_caught_at_the_exit() {
    let world =
        World::start_with(&[], |policy| policy.replace("result: ${body}", "result: ${body.join('')}"));
    world.once("GET", "reports", |_, _| Reply::json(200, json!([CREDENTIAL[..9], CREDENTIAL[9..]])));
    assert_eq!(world.call("yard.get_report", json!({}))["result"], "[masked]");
}

#[test]
fn neither_a_redirect_nor_a_policy_can_send_the_credential_elsewhere() {
    let (mut world, elsewhere) = (World::start(), Mock::start(|_| Reply::empty(200)));
    let redirect = Reply::empty(307).with("location", &elsewhere.origin);
    for method in ["GET", "DELETE"] {
        let redirect = redirect.clone();
        world.mock.on(method, if method == "GET" { "reports" } else { "s1" }, 1, move |_| redirect.clone());
    }
    world.call("yard.get_report", json!({})).refused("upstream_error").says("redirects are never followed");
    world.carry_out(DELETE, server("s1")).is("unknown");
    world.stop();
    world.apply("yard", &policy(&elsewhere.origin));
    world.start(&[]);
    world.call("yard.get_report", json!({})).refused("unavailable").says("may not go to the origin");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_sensitive_argument_goes_to_the_provider_and_nowhere_else() {
    let mut world = World::start();
    let args = json!({ "id": "green", "item": "rack", "voucher": "GIFT-5521-XQ" });
    world.once("POST", "orders", |_, request| {
        Reply::json(400, json!({ "message": format!("{} is used up", request.json()["voucher"]) }))
    });
    assert_eq!(world.call("yard.order", args.clone())["summary"]["args"]["voucher"], "[masked]");
    world.carry_out("yard.order", args).is("failed").says("is used up");
    assert_eq!(world.mock.changes()[0].json()["voucher"], "GIFT-5521-XQ");
    world.stop();
    let everything = every_file(world.root.path()) + &json!(world.audit()).to_string();
    assert!(!everything.contains("GIFT-5521-XQ") && everything.contains("hmac"));
}

#[test]
fn a_decision_can_be_reconstructed_from_the_log() {
    let mut world = World::start();
    world.call("yard.get_report", json!({ "topic": "costs" }));
    world.call(DELETE, server("s9"));
    let done = world.carry_out(DELETE, server("s1"));
    world.stop();
    let show = |filter: &[&str]| -> Vec<Value> {
        world
            .ok(&[&["audit", "show", "--json"], filter].concat())
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    let events = |filter: &[&str]| {
        show(filter)
            .iter()
            .map(|record| record["event"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };

    let [proposed, approved, _confirmed, sending, finished] = &show(&["--action", done.str("id")])[..] else {
        panic!("{}", events(&[]))
    };
    assert_eq!(json!(ifmatch_vault::Digest::of(proposed["plan"].as_str().unwrap())), approved["digest"]);
    assert_eq!(
        (&proposed["card"]["effect"], &approved["approver"]),
        (&json!("Deletes the server web."), &json!("oncall"))
    );
    assert_eq!(
        (&sending["method"], &sending["path"]),
        (&json!("DELETE"), &json!("/api/teams/green/servers/s1"))
    );
    assert_eq!((&sending["account"], &sending["target"]["version"]), (&json!("green"), &json!("\"e1\"")));
    assert_eq!(sending["reads"].as_array().unwrap().len(), 3);
    assert_eq!(
        (&finished["status"], &finished["item"]["request_id"]),
        (&json!("succeeded"), &json!("trace-DELETE"))
    );

    assert_eq!(
        events(&["--journal", "activity", "--agent", "builder"]),
        "read rejected proposed approved confirmed sending finished"
    );
    assert_eq!(
        events(&["--journal", "sessions", "--session", sending["session"].as_str().unwrap()]),
        "session_opened"
    );
    let administration = "vault_created agent_added approver_added secret_set policy_applied policy_loaded server_started server_stopped";
    assert_eq!(events(&["--journal", "administration", "--since", "2000-01-01"]), administration);
    assert_eq!(events(&["--until", "1d"]), "");
    assert!(world.ok(&["audit", "show"]).contains("wrong_parent"));
}

#[test]
fn the_log_verifies_without_the_passphrase_until_it_is_touched() {
    let mut world = World::start();
    world.stop();
    world.env.push(("IFMATCH_PASSPHRASE_FILE".into(), "/nonexistent".into()));
    let verified: Value = serde_json::from_str(&world.ok(&["audit", "verify", "--json"])).unwrap();
    let segment = world.home().join("audit/00000001.jsonl");
    let lines: Vec<_> =
        std::fs::read_to_string(&segment).unwrap().lines().map(|line| format!("{line}\n")).collect();
    std::fs::write(&segment, lines[..4].concat()).unwrap();
    world
        .run(&["audit", "verify", "--head", verified["head"].as_str().unwrap()], "")
        .exits(1)
        .says("cut short or rewritten");
    std::fs::write(&segment, [&lines[..3], &lines[4..]].concat().concat()).unwrap();
    world.run(&["audit", "verify"], "").exits(1).says("00000001.jsonl:4");
}

#[test]
fn asking_again_and_the_reads_behind_a_stale_card_are_in_the_log() {
    let mut world = World::start();
    let denied = world.call(DELETE, server("s2"));
    world.call(DELETE, server("s2")).is("confirmation_required");
    world.decide(denied.str("id"), "deny");
    world.call(DELETE, server("s2")).is("denied");
    world.confirm(&denied).is("denied");
    let card = world.approved(DELETE, server("s1"));
    world.yard().set("s1", "name", "other");
    world.confirm(&card).is("stale");
    world.stop();
    let log = world.audit();
    assert_eq!(log.iter().filter(|record| record["denial"] == denied["id"]).count(), 2);
    let reads: usize = log.iter().filter_map(|record| record["reads"].as_array()).map(Vec::len).sum();
    assert_eq!(reads, world.mock.requests().len());
}
