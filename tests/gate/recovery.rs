//! Promises 7 and 8: lost answers, slow changes and throttling.

use serde_json::{Value, json};

use crate::support::mock::{Mock, Reply, Request};
use crate::support::yard::{World, Yard, server};

const DELETE: &str = "yard.delete_server";

fn applied_then(reply: Reply) -> impl Fn(&mut Yard, &Request) -> Reply {
    move |yard, request| {
        yard.answer(request);
        reply.clone()
    }
}

#[test]
fn a_lost_answer_is_settled_by_looking_and_never_by_resending() {
    let world = World::start();
    for (id, reply) in [("s1", Reply::HANG_UP), ("s2", Reply::empty(504))] {
        world.once("DELETE", id, applied_then(reply));
        assert_eq!(world.carry_out(DELETE, server(id)).is("succeeded")["uncertain"], true);
    }
    world.once("DELETE", "logs", |yard, request| {
        yard.answer(request);
        yard.add("bucket", "b2", "logs");
        Reply::HANG_UP
    });
    world.carry_out("yard.delete_bucket", json!({ "team": "green", "name": "logs" })).is("succeeded");
    assert!(world.yard().has("b2"));
    world.assert_sent(3);
}

#[test]
fn an_unknown_outcome_locks_its_target_until_a_person_settles_it() {
    let mut world = World::start();
    let waiting = world.call("yard.stop_server", server("s1"));
    world.once("DELETE", "s1", |_, _| Reply::HANG_UP);
    let card = world.approved(DELETE, server("s1"));
    world.confirm(&card).is("unknown").says("Do not retry");
    world.confirm(&card).is("unknown");
    world.confirm(&waiting).refused("target_busy");
    assert_eq!(
        world.state(waiting.str("id"), 0)["status"],
        "confirmation_required",
        "being busy spends nothing"
    );
    world.kill();
    world.start(&[]);
    world.call(DELETE, server("s1")).refused("target_busy");
    assert_eq!((&world.waiting()[0]["id"], &world.waiting()[0]["kind"]), (&card["id"], &json!("unknown")));
    let settle = || {
        world.operator(
            "POST",
            &format!("/v1/actions/{}/settle", card.str("id")),
            &json!({ "outcome": "failed", "comment": "still there" }),
        )
    };
    assert_eq!((settle().http, settle().http), (200, 409));
    world.state(card.str("id"), 0).is("failed").says("still there");
    world.assert_sent(1);
    world.carry_out(DELETE, server("s1")).is("succeeded");
}

#[test]
fn an_unknown_outcome_goes_on_being_inspected() {
    let world = World::start();
    world.once("DELETE", "s1", |_, _| Reply::HANG_UP);
    let unknown = world.carry_out(DELETE, server("s1")).is("unknown");
    world.yard().things.remove("s1");
    assert_eq!(world.state(unknown.str("id"), 45).is("succeeded")["uncertain"], true);
    assert!(world.waiting().is_empty());
}

#[test]
fn what_proves_nothing_leaves_it_unknown() {
    let hidden = |policy: String| {
        policy.replace(
            "buckets/${name}\n",
            "buckets/${name}\n      responses: [{ when: '${status == 404}', then: hidden }]\n",
        )
    };
    let world = World::start_with(&[], hidden);
    world.yard().set("s2", "state", "stopped");
    world.once("PATCH", "s2", |_, _| Reply::HANG_UP);
    world
        .confirm(&world.call("yard.stop_server", server("s2")))
        .is("unknown")
        .says("already true before the send");

    world.once("DELETE", "logs", applied_then(Reply::HANG_UP));
    world
        .carry_out("yard.delete_bucket", json!({ "team": "green", "name": "logs" }))
        .is("unknown")
        .says("may also mean no access");

    world.once("DELETE", "s1", |yard, _| {
        yard.teams.clear();
        Reply::HANG_UP
    });
    world.carry_out(DELETE, server("s1")).is("unknown").says("there is no team");
}

#[test]
fn a_gateway_that_stopped_waiting_is_a_lost_answer() {
    let world = World::start();
    world.once("DELETE", "s1", applied_then(Reply::empty(408)));
    assert_eq!(world.carry_out(DELETE, server("s1")).is("succeeded")["uncertain"], true);
    world.once("DELETE", "s2", |_, _| Reply::empty(499));
    world.carry_out(DELETE, server("s2")).is("unknown");
}

#[test]
fn with_no_parent_to_read_absence_after_a_lost_answer_proves_nothing() {
    let close = "  close_team: { target: team, require: any, effect: Closes it., reversible: false, cascade: none, guard: none, \
    request: { method: DELETE, path: '/teams/${target.id}' }, done: gone }\n";
    for (reply, outcome) in [(Reply::HANG_UP, "unknown"), (Reply::empty(204), "succeeded")] {
        let world = World::start_with(&[], |policy| policy + close);
        world.once("DELETE", "green", move |yard, _| {
            yard.teams.clear();
            reply.clone()
        });
        world.carry_out("yard.close_team", json!({ "id": "green" })).is(outcome);
    }
}

#[test]
fn sqlite_an_acceptance_survives_a_crash_during_the_first_inspection() {
    let mut world = World::start();
    let (card, pid) = (world.approved(DELETE, server("s1")), world.pid());
    world.once("DELETE", "s1", |_, _| Reply::empty(202));
    world.once("GET", "s1$", |yard, request| yard.answer(request));
    world.once("GET", "s1$", move |_, _| {
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        Reply::HANG_UP
    });
    let (url, body) = (
        format!("{}/v1/operations/{DELETE}", world.url),
        json!({ "args": server("s1"), "confirm": card["confirm"] }),
    );
    assert!(world.client.try_json("POST", &url, &world.session, &body).is_err());
    world.kill();
    world.start(&[]);
    crate::support::eventually("it is inspected", || {
        world.state(card.str("id"), 0).json.get("message").cloned()
    });
    world.state(card.str("id"), 0).is("in_progress").says("accepted");
    world.yard().things.remove("s1");
    assert_eq!(world.state(card.str("id"), 45).is("succeeded")["uncertain"], Value::Null);
}

#[test]
fn one_dead_idle_connection_closes_the_others() {
    let world = World::start();
    let together = std::sync::Arc::new(std::sync::Barrier::new(6));
    world.mock.on("GET", "reports", 6, move |_| {
        together.wait();
        Reply::json(200, json!({}))
    });
    std::thread::scope(|scope| {
        (0..6).for_each(|_| drop(scope.spawn(|| world.call("yard.get_report", json!({})).is("succeeded"))))
    });
    world.once("GET", "reports", |_, _| Reply::HANG_UP);
    world.call("yard.get_report", json!({})).is("succeeded");
    assert_eq!(world.mock.connections(), 7, "the second attempt took a new connection");
}

#[test]
fn only_an_idempotency_key_allows_a_resend() {
    let world = World::start();
    world.once("POST", "orders", applied_then(Reply::HANG_UP));
    let done = world.carry_out("yard.order", json!({ "id": "green", "item": "rack" })).is("succeeded");
    assert_eq!((&done["result"], &done["uncertain"]), (&json!({ "order": 1 }), &json!(true)));
    world.assert_sent(2);
    assert_eq!(world.yard().orders.len(), 1);

    world.once("POST", "orders", applied_then(Reply::HANG_UP));
    world.mock.on("POST", "orders", 9, |_| Reply::empty(409));
    world.carry_out("yard.order", json!({ "id": "green", "item": "shelf" })).is("unknown");
    world.assert_sent(5);
}

#[test]
fn accepted_is_in_progress_until_done_holds_or_the_deadline_passes() {
    let world = World::start_with(&[], |policy| {
        policy.replace(
            "done: ${it.state == \"stopped\"}",
            "done:\n      when: ${it.state == \"stopped\"}\n      within: 1ms",
        )
    });
    world.once("DELETE", "s1", |_, _| Reply::empty(202));
    let accepted = world.carry_out(DELETE, server("s1")).is("in_progress");
    world.call(DELETE, server("s1")).refused("target_busy");
    world.yard().things.remove("s1");
    assert_eq!(world.state(accepted.str("id"), 45).is("succeeded")["uncertain"], Value::Null);

    world.once("PATCH", "s2", |_, _| Reply::empty(202));
    let id = world.confirm(&world.call("yard.stop_server", server("s2"))).str("id").to_owned();
    crate::support::eventually("the deadline", || (world.state(&id, 0)["status"] == "unknown").then_some(()));
}

#[test]
fn an_accepted_change_is_not_inspected_again_sooner_than_the_provider_asks() {
    let world = World::start();
    world.once("DELETE", "s1", |_, _| Reply::empty(202).with("retry-after", 60));
    let accepted = world.carry_out(DELETE, server("s1")).is("in_progress");
    let requests = world.mock.requests().len();
    world.state(accepted.str("id"), 1).is("in_progress");
    assert_eq!(world.mock.requests().len(), requests);
}

#[test]
fn a_change_that_could_not_connect_may_be_proposed_again() {
    let mut world = World::start();
    let card = world.approved(DELETE, server("s1"));
    // The yard stops listening. The re-read still has the connection that the card was made on.
    let address = world.mock.origin.replace("http://", "");
    world.mock = Mock::start(|_| Reply::HANG_UP);
    crate::support::eventually("the yard is closed", || std::net::TcpStream::connect(&address).err());
    world.confirm(&card).is("failed").says("It is safe to propose it again");
}

#[test]
fn a_read_is_retried_within_bounds_and_a_throttled_change_is_not() {
    let world = World::start();
    let throttled = |seconds: &'static str| {
        move |_: &mut Yard, _: &Request| Reply::empty(429).with("retry-after", seconds)
    };
    world.once("GET", "reports", throttled("0"));
    world.once("GET", "reports", |_, _| Reply::HANG_UP);
    world.call("yard.get_report", json!({})).is("succeeded");
    world.once("GET", "reports", throttled("120"));
    assert_eq!(world.call("yard.get_report", json!({})).refused("upstream_error")["retry_after"], 120);
    world.mock.on("GET", "reports", 99, |_| Reply::empty(503));
    world.call("yard.get_report", json!({})).refused("upstream_error");
    assert_eq!(world.mock.requests().len(), 3 + 1 + 3);

    world.once("DELETE", "s1", throttled("7"));
    assert_eq!(world.carry_out(DELETE, server("s1")).is("failed").says("in 7 s")["retry_after"], 7);
    world.assert_sent(1);
}

#[test]
fn reads_share_a_connection_and_a_change_has_its_own() {
    let world = World::start();
    let card = world.call("yard.stop_server", server("s1"));
    assert_eq!((world.mock.requests().len(), world.mock.connections()), (2, 1));
    world.confirm(&card).is("succeeded");
    assert_eq!(world.mock.connections(), 2);

    world.once("GET", "reports", |yard, request| yard.answer(request).with("connection", "close"));
    (0..3).for_each(|_| drop(world.call("yard.get_report", json!({})).is("succeeded")));
    assert_eq!(world.mock.connections(), 3);
}
