//! Promise 5: only a grant covers more than one card, and no more than its approver said.

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::mock::Reply;
use crate::support::states::{SET, SET_MANY, state_of, with_states};
use crate::support::yard::{World, policy, server};

const OPEN: &str = "confirmation_required";

fn start() -> World {
    World::start_with(&[], with_states)
}

fn terms() -> Value {
    json!({ "minutes": 30, "targets": 10 })
}

fn add_approver(world: &World, name: &str, allow: &str) -> String {
    let token = world.ok(&["approver", "add", name, "--allow", allow]).trim().to_owned();
    eventually("the approver is known", || {
        (world.operator_as(&token, "GET", "/v1/grants", &Value::Null).http == 200).then_some(())
    });
    token
}

#[test]
fn thirty_changes_take_one_card_and_each_is_guarded_and_recorded() {
    let world = start();
    let grant = world.give_grant(29, "operation");
    for n in 0..29 {
        let done = world.call(SET, state_of("s2", &format!("state-{n}"))).is("succeeded");
        assert_eq!(done["grant"], grant);
    }
    assert!(world.waiting().is_empty() && world.live_grants().is_empty());
    world.call(SET, state_of("s2", "one-more")).is(OPEN);
    world.assert_sent(30);
    assert!(world.mock.changes().iter().all(|change| change.header("if-match").is_some()));

    let audit = world.audit();
    let granted = audit.iter().filter(|record| record["event"] == "granted");
    assert_eq!(
        granted.filter(|record| record["grant"] == grant && record["approver"] == "oncall").count(),
        29
    );
    let found = world.operator("GET", &format!("/v1/actions?search={grant}"), &Value::Null);
    assert_eq!(found["items"].as_array().unwrap().len(), 29);
}

#[test]
fn a_grant_stays_in_its_session_account_and_operation() {
    let world = World::start_with(&[], |policy| with_states(policy).replace("[green]", "[green, grey]"));
    world.give_grant(10, "operation");
    let other = world.open_session(&world.agent);
    let body = json!({ "args": state_of("s2", "idle") });
    world.agent_api("POST", &format!("/v1/operations/{SET}"), other.str("token"), &body).is(OPEN);
    world.call(SET, json!({ "team": "grey", "id": "s9", "state": "idle" })).is(OPEN);
    world.call(SET_MANY, json!({ "team": "green", "ids": ["s2"], "state": "idle" })).is(OPEN);
    world.call(SET, state_of("s2", "retired")).is(OPEN);
    world.assert_sent(1);
}

#[test]
fn a_service_grant_counts_targets_and_covers_only_what_is_grantable() {
    let world = start();
    world.give_grant(3, "service");
    let both =
        |state: &str| world.call(SET_MANY, json!({ "team": "green", "ids": ["s1", "s2"], "state": state }));
    both("running").is("succeeded");
    both("idle").is(OPEN);
    let listed = &world.live_grants()[0];
    assert_eq!((&listed["targets_left"], &listed["recent"][0]["status"]), (&json!(1), &json!("succeeded")));

    let deletion = world.call("yard.delete_server", server("s2")).is(OPEN);
    let retiring = world.call(SET, state_of("s2", "retired")).is(OPEN);
    for card in [deletion, retiring] {
        assert_eq!(world.approve_as(&world.approver, card.str("id"), terms()).http, 400);
        assert_eq!(world.confirm(&card).is(OPEN)["approved"], false);
    }
}

#[test]
fn terms_beyond_the_limits_decide_nothing() {
    let world = start();
    let card = world.call(SET, state_of("s1", "idle"));
    for terms in [
        json!({ "minutes": 481, "targets": 1 }),
        json!({ "minutes": 0, "targets": 1 }),
        json!({ "minutes": 1, "targets": 0 }),
        json!({ "minutes": 1 }),
        json!({ "minutes": 1, "targets": 1, "scope": "everything" }),
    ] {
        assert_eq!(world.approve_as(&world.approver, card.str("id"), terms).http, 400);
    }
    let denial = json!({ "decision": "deny", "digest": world.waiting()[0]["digest"], "grant": terms() });
    assert_eq!(world.operator("POST", &format!("/v1/approvals/{}", card.str("id")), &denial).http, 400);
    assert_eq!(world.waiting().len(), 1);

    let [first, again] = [(); 2].map(|()| world.approve_as(&world.approver, card.str("id"), terms()));
    let longer = json!({ "minutes": 480, "targets": 10 });
    world.approve_as(&world.approver, card.str("id"), longer).refused("conflict").says("on other terms");
    assert_eq!((first.str("grant"), world.live_grants().len()), (again.str("grant"), 1));
}

#[test]
fn simultaneous_calls_do_not_overdraw_a_grant() {
    let world = start();
    let ids: Vec<_> = (0..12).map(|n| format!("w{n}")).collect();
    ids.iter().for_each(|id| world.yard().add("server", id, id));
    world.give_grant(5, "operation");
    std::thread::scope(|scope| {
        for id in &ids {
            scope.spawn(|| world.call(SET, state_of(id, "idle")));
        }
    });
    world.assert_sent(1 + 5);
    assert_eq!(world.waiting().len(), 7);
}

#[test]
fn a_grant_reaches_no_further_than_its_approvers_allow_and_ends_with_them() {
    let world = start();
    let narrow = add_approver(&world, "narrow", SET);
    let card = world.call(SET, state_of("s1", "idle"));
    world.approve_as(&narrow, card.str("id"), json!({ "minutes": 30, "targets": 10, "scope": "service" }));
    world.call(SET, state_of("s2", "idle")).is("succeeded");
    world.call(SET_MANY, json!({ "team": "green", "ids": ["s2"], "state": "busy" })).is(OPEN);

    world.ok(&["approver", "remove", "narrow"]);
    eventually("the grant ends", || world.live_grants().is_empty().then_some(()));
    world.call(SET, state_of("s2", "busy")).is(OPEN);
}

#[test]
fn a_grant_ends_with_a_revocation_a_pause_a_denial_or_a_new_policy() {
    let world = start();
    let original = with_states(policy(&world.mock.origin));
    let endings: [&dyn Fn(&str); 4] = [
        &|grant| drop(world.operator("DELETE", &format!("/v1/grants/{grant}"), &Value::Null).is("revoked")),
        &|_| {
            for paused in [true, false] {
                world.operator("POST", "/v1/pause", &json!({ "paused": paused, "agent": "builder" }));
            }
        },
        &|_| {
            world.decide(
                world.call("yard.delete_bucket", json!({ "team": "green", "name": "logs" })).str("id"),
                "deny",
            )
        },
        &|_| {
            world.apply("yard", &original.replace("Read a report.", "Read one report."));
            eventually("the grant ends", || world.live_grants().is_empty().then_some(()));
        },
    ];
    for (n, end) in endings.iter().enumerate() {
        let grant = world.give_grant(10, "operation");
        end(&grant);
        assert!(world.live_grants().is_empty());
        world.call(SET, state_of("s2", &format!("state-{n}"))).is(OPEN);
        assert_eq!(world.operator("DELETE", &format!("/v1/grants/{grant}"), &Value::Null).http, 404);
    }
    world.assert_sent(endings.len());
    assert_eq!(world.audit().iter().filter(|record| record["event"] == "grant_ended").count(), endings.len());
}

#[test]
fn an_approver_sees_the_grants_that_they_gave_or_could_give_and_revokes_only_the_one_named() {
    let world = start();
    let narrow = add_approver(&world, "narrow", SET_MANY);
    let others = world.give_grant(10, "operation");
    let card = world.call(SET_MANY, json!({ "team": "green", "ids": ["s2"], "state": "idle" }));
    let own = world.approve_as(&narrow, card.str("id"), terms())["grant"].clone();
    let seen = || {
        let listed = world.operator_as(&narrow, "GET", "/v1/grants", &Value::Null);
        Value::from_iter(listed["items"].as_array().unwrap().iter().map(|grant| grant["id"].clone()))
    };
    assert_eq!(seen(), json!([own]));

    world.ok(&["approver", "edit", "narrow", "--allow", SET]);
    eventually("both are seen", || (seen() == json!([others, own])).then_some(()));
    world.operator("DELETE", &format!("/v1/grants/{others}"), &Value::Null).is("revoked");
    assert_eq!(seen(), json!([own]));
}

#[test]
fn sqlite_a_restart_ends_a_single_servers_grants() {
    let mut world = start();
    world.give_grant(10, "operation");
    world.kill();
    world.start(&[]);
    world.call(SET, state_of("s2", "idle")).is(OPEN);
}

#[test]
fn a_grant_overrides_no_denial_and_serves_no_call_that_carries_a_code() {
    let world = start();
    world.decide(world.call(SET, state_of("s2", "idle")).str("id"), "deny");
    let used = world.approved(SET, state_of("s2", "busy"));
    world.confirm(&used).is("succeeded");
    world.give_grant(10, "operation");
    world.call(SET, json!({ "team": "green", "name": "db", "state": "idle" })).is("denied");
    assert_eq!(world.confirm(&used).is(OPEN)["previous"]["status"], "succeeded");
    world.assert_sent(2);
}

#[test]
fn revoking_a_grant_stops_a_set_that_is_under_way() {
    let world = start();
    world.give_grant(2, "service");
    let (client, token) = (world.client.clone(), world.approver.clone());
    let url = format!("{}/v1/grants", world.operator_url);
    world.once("PATCH", "s1", move |yard, request| {
        // The set has used the grant up, and it is still listed.
        let listed = client.json("GET", &url, &token, &Value::Null);
        client.json(
            "DELETE",
            &format!("{url}/{}", listed["items"][0]["id"].as_str().unwrap()),
            &token,
            &Value::Null,
        );
        yard.answer(request)
    });
    let set = json!({ "team": "green", "ids": ["s1", "s2"], "state": "idle" });
    world.call(SET_MANY, set).is("partial").says("approval no longer stands");
    assert_eq!(world.yard().things["s2"]["state"], "running");
}

#[test]
fn an_agents_owner_can_deny_but_neither_approve_nor_grant_where_the_policy_says_so() {
    let mut world = World::stopped(|policy| {
        with_states(policy)
            .replace("    grantable: true\n", "    grantable: true\n    owner_may_approve: false\n")
    });
    let add = ["agent", "add", "owned", "--allow", "*", "--sessions", "auto", "--owner"];
    world.run(&[&add[..], &["oncal"]].concat(), "").exits(1).says("no approver `oncal`");
    world.agent = world.ok(&[&add[..], &["oncall"]].concat()).trim().to_owned();
    world.start(&[]);
    let colleague = add_approver(&world, "colleague", "*");

    world.give_grant(10, "service");
    let set = |state: &str| {
        world.call(SET_MANY, json!({ "team": "green", "ids": ["s2"], "state": state })).is(OPEN)
    };
    let card = set("idle");
    assert_eq!(card["summary"]["barred_owner"], "oncall");
    world.approve_as(&world.approver, card.str("id"), Value::Null).refused("not_allowed");
    world.approve_as(&colleague, card.str("id"), Value::Null);
    let done = world.confirm(&card).is("succeeded");
    world
        .approve_as(&world.approver, world.undo(done.str("id")).str("id"), Value::Null)
        .refused("not_allowed");
    world.decide(set("busy").str("id"), "deny");
}

#[test]
fn a_change_under_a_grant_is_still_checked() {
    let world = start();
    world.give_grant(10, "operation");
    world.call(SET, state_of("s9", "idle")).refused("wrong_parent");
    world.once("PATCH", "s2", |_, _| Reply::empty(412));
    world.call(SET, state_of("s2", "idle")).is("stale");
}

#[test]
fn no_grant_covers_writing_the_text_that_stands_for_a_secret() {
    let world = start();
    world.give_grant(10, "operation");
    world
        .call(SET, state_of("s2", "copied: [masked]"))
        .is(OPEN)
        .says("That text is written, and not the secret");
    world.call(SET, state_of("s2", "idle")).is("succeeded");
}
