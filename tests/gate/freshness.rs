//! Promise 6: the target is read again, and the change carries the provider's precondition.

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::mock::Reply;
use crate::support::yard::{World, Yard, policy, server};

const DELETE: &str = "yard.delete_server";

#[test]
fn an_approved_change_is_read_again_and_sent_once_with_its_precondition() {
    let world = World::start();
    let card = world.approved(DELETE, server("s1"));
    assert_eq!(world.state(card.str("id"), 0)["approved"], true);
    let before = world.mock.requests().len();
    world.assert_sent(0);
    let done = world.confirm(&card).is("succeeded");
    assert_eq!((done.str("request_id"), &done["uncertain"]), ("trace-DELETE", &Value::Null));
    let requests: Vec<_> = world.mock.requests()[before..]
        .iter()
        .map(|request| format!("{} {}", request.method, request.target))
        .collect();
    let (team, target) = ("/api/teams/green", "/api/teams/green/servers/s1");
    assert_eq!(
        requests.join("\n"),
        format!("GET {team}\nGET {target}\nGET {target}/disks\nDELETE {target}\nGET {target}\nGET {team}")
    );
    assert_eq!(world.mock.changes()[0].header("if-match"), Some("\"e1\""));
}

#[test]
fn whatever_moves_after_approval_makes_the_card_stale() {
    let world = World::start();
    let drift = |operation, args, change: fn(&mut Yard), words| {
        *world.yard() = Yard::default();
        let card = world.approved(operation, args);
        change(&mut world.yard());
        assert_eq!(world.confirm(&card).is("stale").says(words).http, 409);
    };
    drift(DELETE, server("s1"), |yard| yard.set("s1", "owner", "x"), "its version was");
    drift(DELETE, server("s1"), |yard| yard.disks.push("data"), "the cascade gained `disk data`");
    drift(DELETE, server("s1"), |yard| yard.disks.push("boot"), "the cascade gained `disk boot`");
    drift(DELETE, server("s1"), |yard| yard.set("s1", "team", "grey"), "belongs to another team");
    drift(DELETE, server("s1"), |yard| drop(yard.things.remove("s1")), "there is no server `s1`");
    drift("yard.order", json!({ "id": "green", "item": "rack" }), |yard| yard.cents = 9_000, "its facts was");
    let recreate = |yard: &mut Yard| {
        yard.things.remove("b1");
        yard.add("bucket", "b2", "logs");
    };
    drift("yard.delete_bucket", json!({ "team": "green", "name": "logs" }), recreate, "has another id");
    world.assert_sent(0);
}

#[test]
fn a_cascade_in_another_order_is_the_same_card() {
    let world = World::start();
    world.yard().disks = vec!["a", "b"];
    let card = world.approved(DELETE, server("s1"));
    world.yard().disks.reverse();
    world.confirm(&card).is("succeeded");
}

#[test]
fn a_re_read_that_fails_sends_nothing() {
    let world = World::start();
    let card = world.approved(DELETE, server("s1"));
    world.mock.on("GET", "s1$", 9, |_| Reply::empty(500));
    world.confirm(&card).is("failed").says("never sent");
    world.assert_sent(0);
}

#[test]
fn a_change_between_the_re_read_and_the_send_is_refused_by_the_provider_and_not_retried() {
    let world = World::start();
    world.once("DELETE", "s1", |yard, request| {
        yard.set("s1", "owner", "x");
        yard.answer(request)
    });
    world.carry_out(DELETE, server("s1")).is("stale").says("412");
    assert!(world.yard().has("s1"));
    world.assert_sent(1);
}

#[test]
fn where_versions_move_by_themselves_the_precondition_is_the_re_reads() {
    let world = World::start_with(&[], |policy| {
        policy.replace("    cascade: ${reads", "    compare_version: false\n    cascade: ${reads")
    });
    let card = world.approved(DELETE, server("s1"));
    world.yard().set("s1", "heartbeat", 2);
    let etag = world.yard().things["s1"]["etag"].clone();
    world.confirm(&card).is("succeeded");
    assert_eq!(world.mock.changes()[0].header("if-match"), etag.as_str());
}

#[test]
fn a_failed_precondition_is_sent_again_only_under_a_new_version_of_what_was_approved_and_not_for_ever() {
    let world = World::start_with(&[], |policy| {
        policy.replace("    cascade: ${reads", "    compare_version: false\n    cascade: ${reads")
    });
    let race = |times, change: fn(&mut Yard), status, sends| {
        *world.yard() = Yard::default();
        let before = world.mock.changes().len();
        let yard = world.state.clone();
        world.mock.on("DELETE", "s1", times, move |_| {
            change(&mut yard.lock().unwrap());
            Reply::empty(412)
        });
        world.carry_out(DELETE, server("s1")).is(status);
        assert_eq!(world.mock.changes().len() - before, sends);
    };
    let heartbeat = |yard: &mut Yard| yard.set("s1", "heartbeat", 2);
    race(3, heartbeat, "succeeded", 4);
    race(4, heartbeat, "stale", 4);
    race(1, |yard| yard.set("s1", "name", "other"), "stale", 1);
    race(1, |_| (), "stale", 1);
    assert_eq!(world.audit().iter().filter(|record| record["event"] == "precondition_failed").count(), 8);
}

#[test]
fn after_a_failed_precondition_the_parents_are_read_again_too() {
    let world = World::start_with(&[], |policy| {
        policy.replace("    cascade: ${reads", "    compare_version: false\n    cascade: ${reads")
    });
    let card = world.approved(DELETE, server("s1"));
    world.once("GET", "green$", |yard, request| yard.answer(request));
    world.once("DELETE", "s1", |yard, request| {
        yard.set("s1", "heartbeat", 2);
        yard.answer(request)
    });
    world.once("GET", "green$", |_, _| Reply::empty(404));
    world.confirm(&card).is("stale").says("there is no team");
    world.assert_sent(1);
}

#[test]
fn a_card_binds_its_policy_and_its_secret() {
    let world = World::start();
    let card = world.approved(DELETE, server("s1"));
    world.yard().credential = "another-yard-key".into();
    world.set_secret("yard", &world.mock.origin, "another-yard-key");
    eventually("the new secret is used", || {
        (world.call("yard.get_report", json!({})).http == 200).then_some(())
    });
    world.confirm(&card).is("stale").says("was replaced");

    let card = world.approved(DELETE, server("s1"));
    world.apply("yard", &policy(&world.mock.origin).replace("get_report:", "read_report:"));
    eventually("the new policy is used", || {
        (world.call("yard.read_report", json!({})).http == 200).then_some(())
    });
    world.confirm(&card).is("stale").says("was replaced");
    world.assert_sent(0);
}

#[test]
fn a_fraction_on_a_card_reads_back_as_it_was() {
    let world = World::start();
    world.mock.on("GET", "prices", 9, |_| Reply::text(200, r#"{"cents": 24.978099999999998}"#.into()));
    world.carry_out("yard.order", json!({ "id": "green", "item": "rack" })).is("succeeded");
    let manifest = include_str!("../../Cargo.toml");
    assert!(manifest.contains("float_roundtrip"), "a test dependency turns it on too, but not for a release");
}

#[test]
fn a_get_is_not_returned_under_less_approval_than_it_now_needs() {
    let approval = "    get: server\n    approval: '${it.state == \"secret\" ? \"person\" : \"none\"}'\n";
    let world = World::start_with(&[], |policy| policy.replace("    get: server\n", approval));
    world.once("GET", "servers/s1", |yard, request| {
        let reply = yard.answer(request);
        yard.set("s1", "state", "secret");
        reply
    });
    world.call("yard.get_server", server("s1")).refused("wrong_version");
    world.call("yard.get_server", server("s1")).is("confirmation_required");
}
