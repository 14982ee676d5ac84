//! An undo puts back what ifmatch read before a change, once, and never over someone else's later change.

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::http::Answer;
use crate::support::mock::Reply;
use crate::support::states::{SET, SET_MANY, state_of, with_states};
use crate::support::yard::{CREDENTIAL, World, policy, server};

fn start() -> World {
    World::start_with(&[], with_states)
}

fn state(world: &World, id: &str) -> Value {
    world.yard().things[id]["state"].clone()
}

fn replace_secret(world: &World) {
    world.yard().credential = "another-yard-key".into();
    world.set_secret("yard", &world.mock.origin, "another-yard-key");
    eventually("the new secret is used", || {
        (world.call("yard.get_report", json!({})).http == 200).then_some(())
    });
}

#[track_caller]
fn assert_no_undo(world: &World, action: &Answer, cause: &str) {
    let refusal = world.undo(action.str("id")).refused("conflict").says(cause);
    assert_eq!(refusal.http, 409);
}

#[test]
fn an_undo_outlasts_a_restart_and_the_session_and_happens_once() {
    let mut world = start();
    world.yard().set("s1", "state", "as-it-was");
    let card = world.approved(SET, state_of("s1", "idle"));
    assert_eq!(card["summary"]["undo"], "An undo puts back state, by calling yard.set_state.");
    let done = world.confirm(&card).is("succeeded");
    let finished = world.audit().into_iter().find(|record| record["event"] == "finished").unwrap();
    assert!(finished["undo_digest"].is_string() && !finished.to_string().contains("as-it-was"));
    assert!(!done.text.contains("as-it-was") && world.action(done.str("id"))["items"][0]["undo"].is_null());

    world.agent_api("DELETE", "/v1/sessions/current", &world.session, &Value::Null);
    world.kill();
    world.start(&[]);
    // A version that moved by itself does not count against it, and neither does a pause on the agent.
    world.yard().set("s1", "load", 3);
    world.operator("POST", "/v1/pause", &json!({ "paused": true, "agent": "builder" }));
    let [undo, again] = [(); 2].map(|()| world.undo(done.str("id")));
    assert_eq!((undo.http, &undo["id"], &undo["summary"]["undoes"]), (201, &again["id"], &done["id"]));
    assert_eq!(state(&world, "s1"), "idle");
    world.session = world.open_session(&world.agent).str("token").to_owned();
    world.state(undo.str("id"), 0).refused("unknown_action");

    world.decide(undo.str("id"), "approve");
    assert_eq!(world.undo_outcome(undo.str("id")).is("succeeded")["agent"], "approver:oncall");
    assert_eq!(state(&world, "s1"), "as-it-was");
    assert_eq!(world.action(done.str("id"))["undoable"], false);
    world.yard().set("s1", "state", "idle");
    assert_no_undo(&world, &done, "undone already");
    world.assert_sent(2);
}

#[test]
fn a_later_change_is_not_overwritten_before_or_after_the_card() {
    // With no version compared and no edits shown, only the undo's own check can see the later change.
    let world = World::start_with(&[], |policy| {
        let edits = "    edits: &edits\n      state: { before: \"${it.state}\", after: \"${args.state}\" }\n";
        with_states(policy)
            .replace(edits, "    compare_version: false\n")
            .replace("    edits: *edits\n", "")
            .replace("    state: ${it.state}\n\n  # Addressed", "\n  # Addressed")
    });
    let done = world.carry_out(SET, state_of("s1", "idle")).is("succeeded");
    let undo = world.undo(done.str("id"));
    world.yard().set("s1", "state", "theirs");
    assert_no_undo(&world, &done, "has changed since");
    world.decide(undo.str("id"), "approve");
    world.undo_outcome(undo.str("id")).is("stale").says("has changed since");
    assert_eq!(state(&world, "s1"), "theirs");

    world.yard().set("s1", "state", "idle");
    world.carry_out_undo(done.str("id")).is("succeeded");
}

#[test]
fn only_a_certain_success_under_the_same_policy_can_be_undone() {
    let world = start();
    assert_no_undo(&world, &world.call(SET, state_of("s1", "open")), "has not succeeded");
    world.once("PATCH", "s1", |yard, request| {
        yard.answer(request);
        Reply::HANG_UP
    });
    assert_no_undo(
        &world,
        &world.carry_out(SET, state_of("s1", "running-on")).is("succeeded"),
        "not certain",
    );
    assert_no_undo(&world, &world.carry_out("yard.delete_server", server("s2")).is("succeeded"), "no undo");

    let done = world.carry_out(SET, state_of("s1", "idle")).is("succeeded");
    world.apply(
        "yard",
        &with_states(policy(&world.mock.origin)).replace("Read a report.", "Read one report."),
    );
    eventually("the policy is replaced", || (world.undo(done.str("id")).http == 409).then_some(()));
    assert_no_undo(&world, &done, "was replaced");
}

#[test]
fn what_holds_a_secret_or_would_be_refused_is_not_offered() {
    let world = start();
    for before in [json!(format!("key {CREDENTIAL}")), json!("")] {
        world.yard().set("s1", "state", before);
        let card = world.approved(SET, state_of("s1", "idle"));
        assert!(card["summary"]["undo"].is_null(), "{}", card.text);
        assert_no_undo(&world, &world.confirm(&card).is("succeeded"), "no undo");
    }
}

#[test]
fn a_sets_undo_gives_each_target_that_succeeded_its_own_value_back() {
    let world = start();
    let ids = ["w1", "w2", "w3", "w4"];
    for id in ids {
        world.yard().add("server", id, id);
        world.yard().set(id, "state", format!("was-{id}"));
    }
    world.once("PATCH", "w4", |_, _| Reply::empty(403));
    let done =
        world.carry_out(SET_MANY, json!({ "team": "green", "ids": ids, "state": "idle" })).is("partial");

    world.once("PATCH", "w3", |_, _| Reply::empty(403));
    assert_eq!(world.carry_out_undo(done.str("id")).is("partial")["summary"]["count"], 3);
    assert_eq!(ids.map(|id| state(&world, id)), ["was-w1", "was-w2", "idle", "was-w4"]);
    let card = world.audit().into_iter().rfind(|record| record["event"] == "proposed").unwrap();
    assert!(card["reads"].to_string().contains("servers/w3"), "{card}");
    assert_eq!(world.carry_out_undo(done.str("id")).is("succeeded")["summary"]["count"], 1);
    assert_eq!(state(&world, "w3"), "was-w3");
}

#[test]
fn an_undo_needs_all_the_approvals_of_its_change_and_an_allow_for_both() {
    let mut world =
        World::stopped(|policy| with_states(policy).replace("    grantable: true\n", "    approvals: 2\n"));
    let [second, narrow, only_sets] = [("second", "*"), ("narrow", SET), ("only-sets", SET_MANY)]
        .map(|(name, allow)| world.ok(&["approver", "add", name, "--allow", allow]).trim().to_owned());
    world.start(&[]);
    let card = world.approved(SET_MANY, json!({ "team": "green", "ids": ["s1"], "state": "idle" }));
    world.approve_as(&second, card.str("id"), Value::Null);
    let done = world.confirm(&card).is("succeeded");

    let path = format!("/v1/actions/{}/undo", done.str("id"));
    world.operator_as(&only_sets, "POST", &path, &Value::Null).says("your --allow does not cover");
    // A denial ends only its own card.
    world.decide(world.undo(done.str("id")).str("id"), "deny");
    let undo = world.undo(done.str("id"));
    let id = undo.str("id");
    assert_eq!(world.approve_as(&second, id, json!({ "minutes": 5, "targets": 1 })).http, 400);
    world.approve_as(&narrow, id, Value::Null).refused("not_allowed");
    world.decide(id, "approve");
    assert_eq!(world.waiting()[0]["summary"]["approvals"], 2);
    world.approve_as(&second, id, Value::Null);
    world.undo_outcome(id).is("succeeded");
}

#[test]
fn an_undo_that_is_approved_during_a_pause_says_so_and_can_be_asked_for_again() {
    let world = start();
    let done = world.carry_out(SET, state_of("s1", "idle")).is("succeeded");
    let undo = world.undo(done.str("id"));
    world.operator("POST", "/v1/pause", &json!({ "paused": true }));
    world.decide(undo.str("id"), "approve");
    world.undo_outcome(undo.str("id")).is("stale").says("paused");
    world.operator("POST", "/v1/pause", &json!({ "paused": false }));
    world.carry_out_undo(done.str("id")).is("succeeded");
}

#[test]
fn the_undo_of_a_create_does_not_delete_a_namesake() {
    let create = "
  create_bucket:
    create: bucket
    require: any
    effect: Creates ${target.name}.
    reversible: true
    undo: { action: delete_bucket, args: { team: '${parent.id}', name: '${target.name}' } }
    cascade: none
    guard: conflict
    request: { method: PUT, path: '/teams/${parent.id}/buckets/${target.name}' }
    done: ${it.kind == 'bucket'}
";
    let world = World::start_with(&[], |policy| policy + create);
    world.once("PUT", "drafts", |yard, _| {
        yard.add("bucket", "ours", "drafts");
        Reply::empty(201)
    });
    let done =
        world.carry_out("yard.create_bucket", json!({ "team": "green", "name": "drafts" })).is("succeeded");
    let ours = world.yard().things.remove("ours").unwrap();
    world.yard().add("bucket", "theirs", "drafts");
    assert_no_undo(&world, &done, "has changed since");

    world.yard().things.remove("theirs");
    world.yard().things.insert("ours".into(), ours);
    world.carry_out_undo(done.str("id")).is("succeeded");
    assert!(!world.yard().has("ours"));
}

#[test]
fn an_open_undo_card_is_replaced_when_its_target_or_its_secret_is() {
    let world = start();
    let done = world.carry_out(SET, state_of("s1", "idle")).is("succeeded");
    let card = || world.undo(done.str("id")).str("id").to_owned();
    let first = card();
    world.yard().set("s1", "load", 3);
    let second = card();
    assert_ne!(second, first);

    replace_secret(&world);
    assert_ne!(card(), second);
    world.carry_out_undo(done.str("id")).is("succeeded");
}

#[test]
fn a_change_with_no_parent_is_undone_only_under_the_same_secret() {
    let greet = "
  greet_team:
    target: team
    require: any
    effect: Greets it.
    reversible: true
    undo: { action: greet_team, args: { id: '${target.id}' } }
    cascade: none
    guard: none
    request: { method: PATCH, path: '/teams/${target.id}/servers/s1', json: { state: greeted } }
    done: ${it.kind == 'team'}
";
    let world = World::start_with(&[], |policy| policy + greet);
    let done = world.carry_out("yard.greet_team", json!({ "id": "green" })).is("succeeded");
    assert_eq!(world.undo(done.str("id")).http, 201);
    replace_secret(&world);
    assert_no_undo(&world, &done, "may now be that of another account");
}

#[test]
fn a_target_that_cannot_be_read_is_not_said_to_have_changed() {
    let world = start();
    let done = world.carry_out(SET, state_of("s1", "idle")).is("succeeded");
    world.once("GET", "s1$", |_, _| Reply::empty(429).with("retry-after", 120));
    world.undo(done.str("id")).refused("unavailable").says("ask again later");
}

#[test]
fn an_undo_that_a_person_settles_as_succeeded_leaves_nothing_to_undo() {
    let world = start();
    let done = world.carry_out(SET, state_of("s1", "idle")).is("succeeded");
    world.once("PATCH", "s1", |_, _| Reply::HANG_UP);
    let undo = world.carry_out_undo(done.str("id")).is("unknown");
    assert_no_undo(&world, &done, "must be settled");
    let settle = format!("/v1/actions/{}/settle", undo.str("id"));
    world.operator("POST", &settle, &json!({ "outcome": "succeeded" }));
    assert_eq!(world.action(done.str("id"))["undoable"], false);
}

#[test]
fn an_undo_stays_in_its_account_and_is_one_kind_of_change_for_every_target() {
    let more = "
  put_bucket:
    target: bucket
    require: any
    effect: Overwrites it.
    reversible: false
    cascade: none
    guard: none
    request: &put { method: PUT, path: '/teams/${parent.id}/buckets/${target.name}' }
    done: &there ${it.kind == 'bucket'}
    if_missing:
      { require: any, effect: Creates it., reversible: true, cascade: none, guard: conflict, request: *put, done: *there }
  copy_bucket:
    create: bucket
    source: { name: from }
    require: any
    effect: Copies it.
    reversible: true
    cascade: none
    guard: conflict
    request: *put
    done: *there
";
    let put_back = "action: set_state\n      args: { team: \"${parent.id}\", id: \"${target.id}\", state: \"${it.state}\" }";
    for (action, args, cause) in [
        ("set_state", "team: grey, id: s9, state: idle", "no longer the same"),
        ("put_bucket", "team: green, name: '${target.name}'", "in different ways"),
        ("copy_bucket", "team: green, name: '${target.id}', from: logs", "in different ways"),
    ] {
        let undo = format!("action: {action}\n      args: {{ {args} }}");
        let world = World::start_with(&[], |policy| {
            with_states(policy).replace("[green]", "[green, grey]").replace(put_back, &undo) + more
        });
        world.yard().add("bucket", "b2", "web");
        let set = json!({ "team": "green", "ids": ["s1", "s2"], "state": "idle" });
        assert_no_undo(&world, &world.carry_out(SET_MANY, set).is("succeeded"), cause);
    }
}
