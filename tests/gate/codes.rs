//! Promise 5: an approval covers one card, for one session, once, until it expires.

use serde_json::{Value, json};

use crate::support::yard::{World, server};

const DELETE: &str = "yard.delete_server";
const OPEN: &str = "confirmation_required";

fn order() -> Value {
    json!({ "id": "green", "item": "rack" })
}

#[test]
fn a_code_executes_nothing_until_a_person_approves() {
    let world = World::start();
    let card = world.call(DELETE, server("s1")).is(OPEN);
    assert_eq!(world.confirm(&card).is(OPEN)["id"], card["id"]);
    assert_eq!(world.call(DELETE, server("s1"))["confirm"], card["confirm"]);
    world.assert_sent(0);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            world.post(DELETE, &json!({ "args": server("s1"), "confirm": card["confirm"], "wait": 45 }))
        });
        world.decide(card.str("id"), "approve");
        waiting.join().unwrap().is("succeeded");
    });
}

#[test]
fn the_order_of_keys_does_not_matter() {
    let world = World::start();
    let card = world.approved(DELETE, server("s1"));
    let headers = [("authorization", &*format!("Bearer {}", world.session))];
    let body = format!(r#"{{"confirm": {}, "args": {{"team": "green", "id": "s1"}}}}"#, card["confirm"]);
    world
        .client
        .request("POST", &format!("{}/v1/operations/{DELETE}", world.url), &headers, body)
        .unwrap()
        .is("succeeded");
}

#[test]
fn a_card_that_is_no_longer_true_is_replaced_and_its_approval_is_not_inherited() {
    let world = World::start();
    let old = world.approved(DELETE, server("s1"));
    world.yard().disks.push("data");
    let new = world.call(DELETE, server("s1")).is(OPEN);
    assert!(new["id"] != old["id"] && new["approved"] == false);
    assert_eq!(world.confirm(&old).is(OPEN)["previous"]["status"], "stale");
    world.assert_sent(0);
}

#[test]
fn a_code_for_anything_else_is_a_first_call() {
    let world = World::start();
    let code = world.approved(DELETE, server("s1"))["confirm"].clone();
    let other = world.open_session(&world.agent);
    let elsewhere = [
        world.post(DELETE, &json!({ "args": server("s2"), "confirm": code })),
        world.post("yard.stop_server", &json!({ "args": server("s1"), "confirm": code })),
        world.agent_api(
            "POST",
            &format!("/v1/operations/{DELETE}"),
            other.str("token"),
            &json!({ "args": server("s1"), "confirm": code }),
        ),
    ];
    for answer in elsewhere {
        assert!(answer["approved"] == false && answer["previous"].is_null(), "{}", answer.text);
    }
    world.assert_sent(0);
}

#[test]
fn a_used_code_gives_the_old_outcome_and_a_card_that_says_so() {
    let world = World::start();
    let card = world.approved("yard.order", order());
    let answers: Vec<_> = std::thread::scope(|scope| {
        let confirming: Vec<_> = (0..16).map(|_| scope.spawn(|| world.confirm(&card))).collect();
        confirming.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(answers.iter().any(|answer| answer["result"] == json!({ "order": 1 })));
    let again = world.confirm(&card).is(OPEN);
    assert_eq!((&again["previous"]["id"], &again["previous"]["status"]), (&card["id"], &json!("succeeded")));
    assert_eq!(again["summary"]["repeats"]["id"], card["id"]);
    world.assert_sent(1);
}

#[test]
fn even_a_rejection_says_what_became_of_the_code() {
    let world = World::start();
    let card = world.approved(DELETE, server("s1"));
    world.confirm(&card).is("succeeded");
    assert_eq!(world.confirm(&card).refused("target_not_found")["previous"]["status"], "succeeded");
}

#[test]
fn a_denial_wins_over_an_approval_and_holds_however_the_target_is_named() {
    let world = World::start();
    let card = world.call(DELETE, server("s1"));
    let (path, digest) = (format!("/v1/approvals/{}", card.str("id")), world.waiting()[0]["digest"].clone());
    world.decide(card.str("id"), "approve");
    assert_eq!(
        world
            .operator("POST", &path, &json!({ "decision": "deny", "digest": digest, "comment": "not today" }))
            .http,
        200
    );
    assert_eq!(world.confirm(&card).is("denied")["comment"], "not today");
    world.call(DELETE, json!({ "team": "green", "name": "web" })).is("denied");
    assert_eq!(world.operator("POST", &path, &json!({ "decision": "approve", "digest": digest })).http, 409);
    world.assert_sent(0);
}

#[test]
fn an_expired_code_is_a_first_call() {
    let world = World::start_with(&[], |policy| {
        policy.replace("    target: bucket\n", "    target: bucket\n    expires_in: 1ms\n")
    });
    let card = world.call("yard.delete_bucket", json!({ "team": "green", "name": "logs" }));
    assert_eq!(world.state(card.str("id"), 45).is("expired").http, 410);
    assert_eq!(world.confirm(&card)["previous"]["status"], "expired");
    world.assert_sent(0);
}

#[test]
fn the_caller_confirms_or_nobody_does_where_the_policy_says_so() {
    let by_name = r#"approval: '${target.name == "db" ? "caller" : "none"}'"#;
    let world = World::start_with(&[], |policy| policy.replace("approval: caller", by_name));
    world.call("yard.stop_server", server("s1")).is("succeeded");
    let card = world.call("yard.stop_server", server("s2")).is(OPEN);
    assert!(world.waiting().is_empty());
    world.assert_sent(1);
    world.confirm(&card).is("succeeded");
    assert_eq!(world.yard().things["s2"]["state"], "stopped");
}

#[test]
fn a_service_can_have_every_read_approved() {
    let world = World::start_with(&[], |policy| policy + "approval: person\n");
    let card = world.call("yard.get_report", json!({})).is(OPEN);
    world.confirm(&card).is(OPEN);
    assert!(world.mock.requests().is_empty());
    world.decide(card.str("id"), "approve");
    assert_eq!(world.confirm(&card).is("succeeded")["result"], json!({ "topic": "all" }));
    world.confirm(&card).is(OPEN);
    assert_eq!(world.carry_out("yard.get_server", server("s1"))["result"], json!({ "state": "running" }));
}

#[test]
fn sqlite_editing_or_restoring_the_ledger_revives_no_approval() {
    let world = World::start();
    let card = world.approved("yard.order", order());
    let ledger = rusqlite::Connection::open(world.home().join("ledger.db")).unwrap();
    let approved: Vec<u8> = ledger.query_row("SELECT sealed FROM actions", [], |row| row.get(0)).unwrap();
    world.confirm(&card).is("succeeded");
    let unapproved = world.call(DELETE, server("s1"));
    ledger.execute_batch("DELETE FROM items; DELETE FROM locks").unwrap();
    ledger.execute("UPDATE actions SET sealed = ?1, status = 'confirmation_required'", [&approved]).unwrap();
    world.confirm(&card).refused("unavailable").says("not trusted");
    assert_eq!(world.confirm(&unapproved).is("confirmation_required")["approved"], false);
    world.assert_sent(1);
}
