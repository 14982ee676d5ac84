//! Promises 7 and 9 when the process dies or the disk fills.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::mock::Reply;
use crate::support::postgres;
use crate::support::yard::{World, server};

const DELETE: &str = "yard.delete_server";
const KILLS: usize = 50;

/// On PostgreSQL a second replica takes up what the killed one left, and the database crashes too.
#[test]
fn fifty_kills_under_load_repeat_nothing_and_lose_no_record() {
    let mut world = World::stopped(|policy| {
        policy.replace("timeout: 20s", "timeout: 5s").replace(
            "    guard: if-match\n    request: &",
            "    approval: caller\n    guard: if-match\n    request: &",
        )
    });
    let is_shared = !world.env.is_empty();
    let mut survivor = is_shared.then(|| world.copy());
    world.start(&[]);
    if let Some(survivor) = &mut survivor {
        survivor.env = world.env.clone();
        survivor.start(&[]);
    }
    let (yard, session, client, next) =
        (world.state.clone(), world.session.clone(), world.client.clone(), AtomicUsize::new(0));
    // The provider takes a moment before and after it acts, so that kills land on both sides.
    let provider = yard.clone();
    world.mock.on("DELETE", "", usize::MAX, move |request| {
        let dawdle = || std::thread::sleep(Duration::from_millis(fastrand::u64(..8)));
        dawdle();
        let reply = provider.lock().unwrap().answer(request);
        dawdle();
        reply
    });
    let (unanswered, told) = (Mutex::new(Vec::<Value>::new()), Mutex::new(BTreeMap::new()));
    for kill in 0..KILLS {
        let (url, killed, sent_before) = (
            format!("{}/v1/operations/{DELETE}", world.url),
            AtomicBool::new(false),
            world.mock.changes().len(),
        );
        let mut retries = std::mem::take(&mut *unanswered.lock().unwrap());
        let confirm = |body: Value| match client.try_json("POST", &url, &session, &body) {
            // Without its database, a replica does not know the outcome yet.
            Ok(answer) if is_shared && ["rejected", "in_progress"].contains(&answer.str("status")) => {}
            Ok(answer) => drop(told.lock().unwrap().insert(
                body["confirm"].as_str().unwrap().split('.').next().unwrap().to_owned(),
                answer["status"].clone(),
            )),
            Err(_) => unanswered.lock().unwrap().push(body),
        };
        let delete_one = || {
            let id = format!("k{}", next.fetch_add(1, Ordering::Relaxed));
            yard.lock().unwrap().add("server", &id, &id);
            if let Ok(card) = client.try_json("POST", &url, &session, &json!({ "args": server(&id) }))
                && !(is_shared && card["error"]["code"] == "unavailable")
            {
                confirm(
                    json!({ "args": server(&id), "confirm": card.is("confirmation_required")["confirm"] }),
                );
            }
        };
        // An agent that lost its answer sends the same code again.
        retries.drain(..).for_each(|body| drop(client.try_json("POST", &url, &session, &body)));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    std::iter::repeat_with(&delete_one)
                        .take_while(|()| !killed.load(Ordering::Relaxed))
                        .count()
                });
            }
            eventually("the load is flowing", || (world.mock.changes().len() > sent_before).then_some(()));
            std::thread::sleep(Duration::from_micros(fastrand::u64(..30_000)));
            if is_shared && kill % 10 == 5 {
                postgres::control("restart");
            }
            world.signal(Signal::KILL);
            killed.store(true, Ordering::Relaxed);
        });
        world.kill();
        world.start(&["--limit", "open_cards=1000"]);
    }
    eventually("every intent is inspected", || {
        world.operator("GET", "/v1/actions?status=in_progress", &Value::Null)["items"]
            .get(0)
            .is_none()
            .then_some(())
    });
    let mut log = Vec::new();
    for replica in [Some(&mut world.proxy), survivor.as_mut()].into_iter().flatten() {
        replica.stop();
        replica.ok(&["audit", "verify"]);
        log.extend(replica.audit());
    }
    let events = |event: &'static str| log.iter().filter(move |record| record["event"] == event);
    let recorded: BTreeMap<_, _> = events("sending")
        .map(|record| (record["target"]["id"].as_str().unwrap().to_owned(), &record["action"]))
        .collect();
    let outcomes: BTreeMap<_, _> =
        events("finished").map(|record| (record["action"].as_str().unwrap(), record)).collect();
    let received: Vec<_> = world.mock.changes().iter().map(|request| request.segments()[4].clone()).collect();
    assert_eq!(received.iter().collect::<BTreeSet<_>>().len(), received.len(), "a change was sent twice");
    assert_eq!(recorded.len(), events("sending").count(), "a record was copied twice");
    assert!(received.iter().all(|id| recorded.contains_key(id)), "a change was sent unrecorded");
    for (id, action) in &recorded {
        let status = &outcomes[action.as_str().unwrap()]["status"];
        let is_true = match status.as_str().unwrap() {
            "succeeded" => !world.yard().has(id),
            // The database may commit an intent and crash before it says so.
            "failed" => is_shared && !received.contains(id),
            other => other == "unknown",
        };
        assert!(is_true, "{id} is {status}");
    }
    assert!(
        told.into_inner().unwrap().iter().all(|(action, status)| outcomes[&action[..]]["status"] == *status),
        "an outcome was lost"
    );
    assert!(
        outcomes.values().any(|record| record["item"]["uncertain"] == true),
        "no kill landed in mid-send"
    );
}

/// Makes every write by the server fail, or work again.
#[cfg(target_os = "linux")]
fn disk(server: rustix::process::Pid, full: bool) {
    use rustix::process::{Resource, Rlimit, prlimit};
    prlimit(Some(server), Resource::Fsize, Rlimit { current: full.then_some(0), maximum: None }).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn sqlite_on_a_full_disk_nothing_is_sent_unrecorded_and_no_outcome_is_lost() {
    let mut world = World::start();
    let pid = world.pid();
    let recover = |world: &World| {
        disk(pid, false);
        eventually("the server recovers", || {
            (world.call("yard.get_report", json!({})).http == 200).then_some(())
        });
    };
    let card = world.approved(DELETE, server("s1"));
    disk(pid, true);
    world.confirm(&card).refused("unavailable");
    eventually("reads are refused too", || {
        (world.call("yard.get_report", json!({}))["error"]["code"] == "unavailable").then_some(())
    });
    recover(&world);

    for (method, card, outcome) in
        [("GET", card, "failed"), ("DELETE", world.approved(DELETE, server("s2")), "succeeded")]
    {
        world.once(method, "/s[12]$", move |yard, request| {
            disk(pid, true);
            yard.answer(request)
        });
        world.confirm(&card).is("in_progress");
        recover(&world);
        assert_eq!(world.state(card.str("id"), 45).is(outcome)["uncertain"], Value::Null);
    }
    assert!(world.yard().has("s1"));
    world.assert_sent(1);
    world.stop();
    assert_eq!(world.audit().iter().filter(|record| record["event"] == "sending").count(), 1);
}

#[test]
fn sqlite_a_restart_keeps_sessions_and_outcomes_and_voids_open_cards() {
    let mut world = World::start();
    let (done, open) = (world.approved(DELETE, server("s1")), world.approved(DELETE, server("s2")));
    world.confirm(&done).is("succeeded");
    world.kill();
    world.start(&[]);
    assert_eq!(world.confirm(&done)["previous"]["status"], "succeeded");
    assert_eq!(world.confirm(&open).is("confirmation_required")["previous"]["status"], "expired");
    world.assert_sent(1);
}

#[test]
fn sigterm_finishes_the_send_in_flight_and_skips_the_rest() {
    let mut world = World::start_with(&[], |policy| policy.replace("concurrency: 2", "concurrency: 1"));
    let (pid, client, ready) = (world.pid(), world.client.clone(), format!("{}/readyz", world.operator_url));
    world.once("DELETE", "s1", move |yard, request| {
        rustix::process::kill_process(pid, Signal::TERM).unwrap();
        let draining = || client.request("GET", &ready, &[], "").unwrap().http == 503;
        std::thread::scope(|scope| {
            drop(scope.spawn(|| eventually("the server drains", || draining().then_some(()))))
        });
        yard.answer(request)
    });
    world.mock.on("DELETE", "s2", 1, |_| Reply::empty(500));
    let answer =
        world.carry_out("yard.delete_servers", json!({ "team": "green", "ids": ["s1", "s2"] })).is("partial");
    assert_eq!(
        (&answer["items"][0]["status"], &answer["items"][1]["status"]),
        (&json!("succeeded"), &json!("skipped"))
    );
    world.stop();
    world.assert_sent(1);
}
