//! Promises 5 to 8 where two things happen at once: a restart, a rotation, a queue or a sleep.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::http::Answer;
use crate::support::mock::Reply;
use crate::support::yard::{CREDENTIAL, World, server};

const DELETE: &str = "yard.delete_server";
const SECOND: &str = "yard-key/5be07a19c4d2+83f6";

fn rack() -> Value {
    json!({ "id": "green", "item": "rack" })
}

/// Kills the server at the next order, which never reaches the yard.
fn crash_at_next_order(world: &World) {
    let pid = world.pid();
    world.once("POST", "orders", move |_, _| {
        kill_process(pid, Signal::KILL).unwrap();
        Reply::HANG_UP
    });
}

fn confirm_and_crash(world: &mut World) -> Answer {
    let card = world.approved("yard.order", rack());
    crash_at_next_order(world);
    let url = format!("{}/v1/operations/yard.order", world.url);
    let body = json!({ "args": rack(), "confirm": card["confirm"] });
    assert!(world.client.try_json("POST", &url, &world.session, &body).is_err());
    world.kill();
    card
}

fn outcome(world: &World, card: &Answer) -> Answer {
    eventually("an outcome", || {
        Some(world.state(card.str("id"), 0)).filter(|state| state["status"] != "in_progress")
    })
}

/// The secret now comes from a file, whose path is returned.
fn with_secret_in_a_file() -> (World, String) {
    let mut world = World::stopped(|policy| policy);
    let file = world.file("key", CREDENTIAL);
    world.ok(&["secret", "set", "yard", "--origin", &world.mock.origin, "--file", &file]);
    world.start(&[]);
    (world, file)
}

/// Makes the yard take only [`SECOND`], gives it to the server, and waits until the server has it.
fn switch_key(world: &World, give: impl FnOnce()) {
    world.yard().credential = SECOND.into();
    give();
    eventually("the new key is used", || {
        (world.call("yard.get_report", json!({})).http == 200).then_some(())
    });
}

/// Holds back the yard's answers to the next `times` reads that match. Each call of the result waits for one such
/// read, rotates the secret in `file`, and then lets the answer go.
fn rotating_during(world: &World, file: String, target: &str, times: usize) -> impl Fn(&World, &str) + use<> {
    let (arrived, arrivals) = mpsc::channel();
    let yard = world.state.clone();
    world.mock.on("GET", target, times, move |request| {
        let answer = yard.lock().unwrap().answer(request);
        let (release, released) = mpsc::channel::<()>();
        arrived.send(release).unwrap();
        let _ = released.recv();
        answer
    });
    move |world, key| {
        let _release = eventually("the read arrives", || arrivals.try_recv().ok());
        world.yard().credential = key.into();
        std::fs::write(&file, key).unwrap();
        eventually("the new key is used", || {
            (world.call("yard.get_report", json!({})).http == 200).then_some(())
        });
    }
}

#[test]
fn a_call_with_a_code_is_carried_out_on_that_code_or_not_at_all() {
    let varying = r#"approval: '${it.state == "running" ? "person" : "none"}'"#;
    let world = World::start_with(&[], |policy| policy.replace("approval: caller", varying));
    let card = world.approved("yard.stop_server", server("s1"));
    world.confirm(&card).is("succeeded");
    let again = world.confirm(&card).is("succeeded");
    assert_eq!((&again["id"], &again["previous"]["id"]), (&card["id"], &card["id"]));
    world
        .post("yard.stop_server", &json!({ "args": server("s1"), "confirm": "act_0.00" }))
        .refused("invalid_arguments");
    world.assert_sent(1);
    world.call("yard.stop_server", server("s1")).is("succeeded");
}

#[test]
fn sqlite_a_resend_after_a_crash_needs_a_matching_re_read_and_a_standing_approval() {
    let meanwhile: [(fn(&World), _); 3] = [
        (|_| {}, "succeeded"),
        (|world| world.yard().cents = 990_000, "the card is no longer true"),
        (|world| drop(world.ok(&["approver", "remove", "oncall"])), "its approval no longer stands"),
    ];
    for (change, said) in meanwhile {
        let mut world = World::start();
        let card = confirm_and_crash(&mut world);
        change(&world);
        world.start(&[]);
        let ordered = said == "succeeded";
        outcome(&world, &card).is(if ordered { "succeeded" } else { "unknown" }).says(said);
        assert_eq!(world.yard().orders.len(), usize::from(ordered));
    }
}

#[test]
fn a_resend_counts_the_age_of_a_re_read_from_when_that_began() {
    let world = World::start();
    let card = world.approved("yard.order", rack());
    // Either wait alone leaves the re-read fresh, and both together do not.
    let wait = || std::thread::sleep(Duration::from_secs(3));
    world.once("GET", "prices", move |yard, request| {
        wait();
        yard.answer(request)
    });
    world.once("POST", "orders", move |yard, _| {
        wait();
        yard.cents = 990_000;
        Reply::HANG_UP
    });
    world.confirm(&card);
    outcome(&world, &card).is("unknown").says("the card is no longer true");
    world.assert_sent(1);
}

#[test]
fn sqlite_crashes_do_not_renew_the_count_of_resends() {
    let mut world = World::start();
    let card = confirm_and_crash(&mut world);
    let (arrived, arrivals) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    world.mock.on("POST", "orders", 9, move |_| {
        arrived.send(()).unwrap();
        let _ = released.lock().unwrap().recv();
        Reply::HANG_UP
    });
    for _ in 0..2 {
        world.start(&[]);
        arrivals.recv().unwrap();
        world.kill();
        release.send(()).unwrap();
    }
    drop(release);
    world.start(&[]);
    outcome(&world, &card).is("unknown");
    world.assert_sent(3);
}

#[test]
fn a_change_that_waited_for_a_slot_is_checked_after_the_wait() {
    let world = World::start_with(&["--limit", "service_calls=1"], |policy| policy);
    let card = world.approved("yard.delete_bucket", json!({ "team": "green", "name": "logs" }));
    // A read arrives during the re-read, and would take the one slot before the send.
    let (client, url, session) = (world.client.clone(), world.url.clone(), world.session.clone());
    let state = world.state.clone();
    world.mock.on("GET", "buckets/logs", 1, move |request| {
        let (client, url, session) =
            (client.clone(), format!("{url}/v1/operations/yard.get_report"), session.clone());
        std::thread::spawn(move || client.try_json("POST", &url, &session, &json!({})));
        std::thread::sleep(Duration::from_millis(300));
        state.lock().unwrap().answer(request)
    });
    let before = world.mock.requests().len();
    world.confirm(&card).is("succeeded");
    let methods: Vec<_> =
        world.mock.requests()[before..][..3].iter().map(|request| request.method.clone()).collect();
    assert_eq!(methods, ["GET", "GET", "DELETE"], "nothing came between the re-read and the send");
}

#[test]
fn a_re_read_that_grew_old_during_a_sleep_is_made_again() {
    let world = World::start();
    let (card, pid) =
        (world.approved("yard.delete_bucket", json!({ "team": "green", "name": "logs" })), world.pid());
    world.once("GET", "buckets/logs", move |yard, request| {
        let as_it_was = yard.answer(request);
        kill_process(pid, Signal::STOP).unwrap();
        yard.things.remove("b1");
        yard.add("bucket", "b2", "logs");
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(6));
            kill_process(pid, Signal::CONT).unwrap();
        });
        as_it_was
    });
    world.confirm(&card).is("stale").says("has another id");
    world.assert_sent(0);
}

#[test]
fn absence_under_another_credential_is_no_success() {
    for is_from_a_file in [false, true] {
        let (world, file) = with_secret_in_a_file();
        let hidden = Arc::new(AtomicBool::new(false));
        let (state, seen_hidden) = (world.state.clone(), hidden.clone());
        world.once("DELETE", "s1", |_, _| Reply::HANG_UP);
        let unknown = world.carry_out(DELETE, server("s1")).is("unknown");
        world.mock.on("GET", "s1$", usize::MAX, move |request| match request.header("authorization") {
            Some(key) if key.ends_with(SECOND) => {
                seen_hidden.store(true, Ordering::Relaxed);
                Reply::empty(404)
            }
            _ => state.lock().unwrap().answer(request),
        });
        switch_key(&world, || match is_from_a_file {
            true => std::fs::write(&file, SECOND).unwrap(),
            false => world.set_secret("yard", &world.mock.origin, SECOND),
        });
        eventually("it is looked for with the new key", || hidden.load(Ordering::Relaxed).then_some(()));
        world.state(unknown.str("id"), 2).is("unknown");
    }
}

#[test]
fn absence_counts_under_a_new_credential_that_has_seen_the_target() {
    let (world, file) = with_secret_in_a_file();
    world.once("DELETE", "s1", |_, _| Reply::HANG_UP);
    let unknown = world.carry_out(DELETE, server("s1")).is("unknown");
    switch_key(&world, || std::fs::write(&file, SECOND).unwrap());
    // The first of these inspections may have begun under the old key.
    world.once("GET", "s1$", |yard, request| yard.answer(request));
    world.once("GET", "s1$", |yard, request| {
        let still_there = yard.answer(request);
        yard.things.remove("s1");
        still_there
    });
    world.state(unknown.str("id"), 45).is("succeeded");
}

#[test]
fn a_change_is_given_up_after_three_re_reads_that_it_could_not_rest_on() {
    let (world, file) = with_secret_in_a_file();
    let card = world.approved(DELETE, server("s1"));
    let rotate = rotating_during(&world, file, "disks", 3);
    world.post(DELETE, &json!({ "args": server("s1"), "confirm": card["confirm"], "patience": 0 }));
    (0..3).for_each(|n| rotate(&world, &format!("{SECOND}-{n}")));
    outcome(&world, &card).is("failed").says("each one grew old");
    world.assert_sent(0);
}

#[test]
fn sqlite_a_resend_does_not_rest_on_a_re_read_under_another_credential() {
    let (mut world, file) = with_secret_in_a_file();
    let card = confirm_and_crash(&mut world);
    let rotate = rotating_during(&world, file, "prices", 1);
    world.start(&[]);
    rotate(&world, SECOND);
    outcome(&world, &card).is("unknown");
    world.assert_sent(1);
}

#[test]
fn work_under_way_takes_a_rotated_secret() {
    let (world, file) = with_secret_in_a_file();
    let card = world.call(DELETE, server("s1"));
    std::thread::scope(|scope| {
        let body = json!({ "args": server("s1"), "confirm": card["confirm"], "wait": 45 });
        let (world, file) = (&world, &file);
        let waiting = scope.spawn(move || world.post(DELETE, &body));
        switch_key(world, || std::fs::write(file, SECOND).unwrap());
        world.decide(card.str("id"), "approve");
        waiting.join().unwrap().is("succeeded");
    });
}

#[test]
fn a_replaced_or_rotated_secret_stays_masked_after_a_restart() {
    for is_from_a_file in [false, true] {
        let mut world = if is_from_a_file { with_secret_in_a_file().0 } else { World::start() };
        let vault = || std::fs::read(world.home().join("vault")).unwrap();
        let before = vault();
        switch_key(&world, || match is_from_a_file {
            true => drop(world.file("key", SECOND)),
            false => world.set_secret("yard", &world.mock.origin, SECOND),
        });
        eventually("the vault remembers the old value", || (vault() != before).then_some(()));
        world.stop();
        world.start(&[]);
        world.once("GET", "reports", |_, _| Reply::json(200, json!(CREDENTIAL)));
        assert_eq!(world.call("yard.get_report", json!({}))["result"], "[masked]");
    }
}

#[test]
fn sigterm_does_not_wait_for_a_re_read() {
    let mut world = World::start_with(&[], |policy| policy.replace("timeout: 20s", "timeout: 2m"));
    let args = json!({ "team": "green", "ids": ["s1", "s2"] });
    let card = world.approved("yard.delete_servers", args.clone());
    let (_never, answer) = mpsc::channel::<()>();
    let answer = Mutex::new(answer);
    world.mock.on("GET", "s2$", 1, move |_| {
        let _ = answer.lock().unwrap().recv();
        Reply::HANG_UP
    });
    let body = json!({ "args": args, "confirm": card["confirm"], "patience": 0 });
    assert_eq!(world.post("yard.delete_servers", &body).is("in_progress")["unsent"], 2);
    world.stop();
    let finished = world.audit().into_iter().find(|record| record["event"] == "finished").unwrap();
    assert!(finished["message"].as_str().unwrap().contains("The server stopped"), "{finished}");
    world.assert_sent(0);
}

#[test]
fn call_does_not_end_its_session_while_a_set_has_targets_to_send() {
    let mut world = World::start_with(&[], |policy| {
        policy.replace(
            "bulk: { max: 500, concurrency: 2 }",
            "bulk: { max: 500, concurrency: 1 }\n    approval: none",
        )
    });
    world.proxy.env.push(("IFMATCH_TOKEN".into(), world.proxy.agent.clone()));
    let state = world.state.clone();
    world.mock.on("DELETE", "s1", 1, move |request| {
        let (state, request) = (state.clone(), request.clone());
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(2));
            state.lock().unwrap().answer(&request)
        });
        Reply::empty(202)
    });
    world
        .run(&["call", "yard.delete_servers", "team=green", "ids=s1,s2", "--wait", "0"], "")
        .says("Staying past --wait");
    eventually("both are sent", || (world.mock.changes().len() == 2).then_some(()));
}
