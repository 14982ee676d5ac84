use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::cluster::{DELETE, sql, start_three, take_turn, three};
use crate::support::eventually;
use crate::support::mock::{Mock, Reply};
use crate::support::postgres;
use crate::support::proxy::Proxy;
use crate::support::states::{SET, state_of, with_states};
use crate::support::yard::{World, server};

#[test]
fn any_replica_takes_any_step_and_a_restart_expires_nothing() {
    let (_turn, mut a, [mut b, c]) = three(|policy| policy);
    a.yard().set("s1", "tags", json!(["old"]));
    let selection =
        a.call("yard.select_servers", json!({ "team": "green", "tag": "old" }))["result"]["selection"]
            .clone();
    let card = b
        .call("yard.delete_servers", json!({ "team": "green", "selection": selection }))
        .is("confirmation_required");
    b.kill();
    b.start(&[]);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| a.state(card.str("id"), 45));
        c.decide(card.str("id"), "approve");
        assert_eq!(waiting.join().unwrap()["approved"], true);
    });
    c.operator("POST", "/v1/pause", &json!({ "paused": true }));
    a.confirm(&card).refused("paused");
    b.operator("POST", "/v1/pause", &json!({ "paused": false }));
    a.confirm(&card).is("succeeded");
    assert_eq!(c.confirm(&card)["previous"]["status"], "succeeded");
    a.assert_sent(1);

    a.stop();
    let head = serde_json::from_str::<Value>(&a.ok(&["audit", "verify", "--json"])).unwrap()["head"].clone();
    let heads = sql(&a, "SELECT head FROM replicas");
    assert!(heads.lines().count() == 3 && heads.contains(head.as_str().unwrap()), "{heads}");
    assert!(sql(&a, "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'ifmatch'").starts_with('t'));
}

#[test]
fn replicas_share_a_grant_without_overdrawing_it_and_undo_each_others_changes() {
    let (_turn, a, [mut b, c]) = three(with_states);
    let ids: Vec<_> = (0..9).map(|n| format!("w{n}")).collect();
    ids.iter().for_each(|id| a.yard().add("server", id, id));
    a.give_grant(4, "operation");
    b.kill();
    b.start(&[]);
    b.session = a.session.clone();
    std::thread::scope(|scope| {
        for (id, replica) in ids.iter().zip([&a.proxy, &b, &c].into_iter().cycle()) {
            scope.spawn(|| replica.call(SET, state_of(id, "idle")));
        }
    });
    a.assert_sent(1 + 4);

    let grant = a.give_grant(4, "operation");
    let keyed = json!({ "args": state_of("s2", "idle"), "key": "once" });
    let done = b.post(SET, &keyed).is("succeeded");
    assert_eq!(c.post(SET, &keyed)["id"], done["id"]);
    c.operator("DELETE", &format!("/v1/grants/{grant}"), &Value::Null).is("revoked");
    a.call(SET, state_of("s1", "idle")).is("confirmation_required");

    let undo = a.undo(done.str("id"));
    c.decide(undo.str("id"), "approve");
    b.undo_outcome(undo.str("id")).is("succeeded");
    assert_eq!(a.yard().things["s2"]["state"], "running");
}

#[test]
fn a_token_removed_from_one_vault_is_revoked_on_every_replica() {
    let (_turn, a, [mut b, c]) = three(|policy| policy);
    let card = a.approved(DELETE, server("s1"));
    a.ok(&["approver", "remove", "oncall"]);
    eventually("the approver is refused", || {
        (c.operator("GET", "/v1/approvals", &Value::Null).http == 401).then_some(())
    });
    b.confirm(&card).is("confirmation_required");
    b.stop();
    a.ok(&["agent", "remove", "builder"]);
    eventually("the session ends", || (c.call("yard.get_report", json!({})).http == 401).then_some(()));
    b.start(&[]);
    b.open_session(&b.agent).refused("unauthenticated");
    a.assert_sent(0);
}

#[test]
fn what_cannot_be_shared_safely_is_refused() {
    let rotating = "auth: { type: oauth2, secret: yard, grant: refresh_token, token_url: 'ORIGIN/token' }";
    let (_turn, a, _others) = three(|policy| {
        let origin = policy.split("base_url: ").nth(1).unwrap().split("/api").next().unwrap().to_owned();
        policy.replace("auth: { type: bearer, secret: yard }", &rotating.replace("ORIGIN", &origin))
    });
    a.call("yard.get_report", json!({})).refused("unavailable").says("replicas cannot share");
    let serve = ["serve", "--listen", "127.0.0.1:0", "--operator-listen", "127.0.0.1:0"];
    let mut stranger = Proxy::new();
    stranger.env = a.env.clone();
    stranger.run(&serve, "").exits(1).says("belongs to another vault");
    stranger.env[0].1 = a.env[0].1.split("sslrootcert").next().unwrap().to_owned();
    assert!(!stranger.run(&serve, "").exits(1).says("certificate").stderr.contains("test-password"));
}

#[test]
fn without_the_database_changes_are_refused_and_reads_stop_with_the_lease() {
    let (_turn, a, _others) = three(|policy| policy);
    let card = a.approved(DELETE, server("s1"));
    let read = || a.call("yard.get_report", json!({}));
    postgres::control("stop");
    let outage = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        a.confirm(&card).refused("unavailable");
        let refused = eventually("the lease runs out", || Some(read()).filter(|answer| answer.http != 200));
        refused.refused("unavailable").says("could not renew its lease");
    }));
    postgres::control("start");
    outage.unwrap();
    a.assert_sent(0);
    eventually("reads go on", || (read().http == 200).then_some(()));
    a.confirm(&card).is("succeeded");
}

#[test]
fn a_standing_session_that_was_ended_on_one_replica_is_pending_on_another() {
    let (_turn, a, [b, c]) = three(|policy| policy);
    let session = a.standing_session(&a.agent);
    b.operator("DELETE", &format!("/v1/sessions/{}", session["id"].as_str().unwrap()), &Value::Null)
        .is("ended");
    assert_eq!(c.standing_session(&c.agent)["status"], "pending");
}

#[test]
fn a_sessions_lease_is_renewed_on_any_replica_and_lapses_on_all() {
    let (_turn, a, [b, c]) = three(|policy| policy);
    let [kept, left] =
        [(); 2].map(|()| a.agent_api("POST", "/v1/sessions", &a.agent, &json!({ "leased": true })));
    let state = |token: &str| c.agent_api("GET", "/v1/sessions/current", token, &Value::Null);
    let renewal = json!({ "lease_token": kept["lease_token"] });
    eventually("one lease runs out", || {
        b.agent_api("POST", "/v1/sessions/current/lease", kept.str("token"), &renewal).is("renewed");
        (state(left.str("token")).http == 401).then_some(())
    });
    state(kept.str("token")).is("active");
    let lapsed = [&a.proxy, &b, &c].map(Proxy::audit).concat();
    assert!(
        !lapsed.iter().any(|record| record["event"] == "session_lapsed" && record["session"] == kept["id"])
    );
}

#[test]
fn one_killed_one_paused_and_the_database_restarted_send_nothing_twice_and_lose_nothing() {
    let quick = |policy: String| {
        policy.replace("timeout: 20s", "timeout: 3s").replace(
            "    guard: if-match\n    request: &",
            "    approval: caller\n    guard: if-match\n    request: &",
        )
    };
    let (_turn, mut a, [mut killed, mut paused]) = three(quick);
    let urls = [&a.url, &killed.url, &paused.url].map(|url| format!("{url}/v1/operations/{DELETE}"));
    let (client, session, yard) = (a.client.clone(), a.session.clone(), a.state.clone());
    let (next, finished, told) = (AtomicUsize::new(0), AtomicBool::new(false), Mutex::new(Vec::new()));
    let post = |replica: usize, body: &Value| client.try_json("POST", &urls[replica], &session, body).ok();
    let load = || {
        while !finished.load(Ordering::Relaxed) {
            let n = next.fetch_add(1, Ordering::Relaxed);
            yard.lock().unwrap().add("server", &format!("k{n}"), "load");
            let args = server(&format!("k{n}"));
            let Some(card) = post(n % 3, &json!({ "args": args })).filter(|card| card.http == 202) else {
                std::thread::sleep(std::time::Duration::from_millis(20));
                continue;
            };
            let body = json!({ "args": args, "confirm": card["confirm"] });
            let answers = std::thread::scope(|scope| {
                [1, 2]
                    .map(|step| (step, &body))
                    .map(|(step, body)| scope.spawn(move || post((n + step) % 3, body)))
                    .map(|call| call.join().unwrap())
            });
            told.lock().unwrap().extend(
                answers
                    .into_iter()
                    .flatten()
                    .filter(|answer| answer["status"] == "succeeded")
                    .map(|answer| answer.str("id").to_owned()),
            );
        }
    };
    let flowing = || {
        let before = a.mock.changes().len();
        eventually("changes flow", || (a.mock.changes().len() > before + 10).then_some(()));
    };

    let stranded = std::thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(load)));
        let chaos = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            flowing();
            postgres::control("restart");
            flowing();
            // Each is struck in mid-send. The provider acts on the first and not on the second.
            let stranded = [(1, "s1", killed.pid(), Signal::KILL), (2, "s2", paused.pid(), Signal::STOP)]
                .map(|(replica, id, pid, signal)| {
                    a.once("DELETE", &format!("/{id}$"), move |yard, request| {
                        kill_process(pid, signal).unwrap();
                        if signal == Signal::KILL { yard.answer(request) } else { Reply::HANG_UP }
                    });
                    let card = a.call(DELETE, server(id)).is("confirmation_required");
                    let body = json!({ "args": server(id), "confirm": card["confirm"] });
                    scope.spawn(move || post(replica, &body));
                    eventually("it is sent", || {
                        a.mock.changes().iter().any(|change| change.path().ends_with(id)).then_some(())
                    });
                    card.str("id").to_owned()
                });
            let settle = |id: &str| {
                a.operator("POST", &format!("/v1/actions/{id}/settle"), &json!({ "outcome": "failed" })).http
            };
            // The answer is the same for as long as the lease lasts, which is checked beside it.
            let leased = || {
                sql(&a, "SELECT count(*) FROM replicas WHERE lease > extract(epoch FROM now()) * 1000").trim()
                    == "3"
            };
            assert!(settle(&stranded[1]) == 409 || !leased(), "settled while its replica might still send");
            assert_eq!(a.state(&stranded[0], 45).is("succeeded")["uncertain"], true);
            eventually("the paused one's intent is lost", || {
                (a.state(&stranded[1], 0)["status"] == "unknown").then_some(())
            });
            assert_eq!(settle(&stranded[1]), 200);
            paused.signal(Signal::CONT);
            flowing();
            stranded
        }));
        paused.signal(Signal::CONT);
        finished.store(true, Ordering::Relaxed);
        chaos.unwrap()
    });

    killed.kill();
    killed.start(&[]);
    eventually("nothing is in progress", || {
        a.operator("GET", "/v1/actions?status=in_progress", &Value::Null)["items"]
            .get(0)
            .is_none()
            .then_some(())
    });
    a.state(&stranded[1], 0).is("failed");
    let statuses: BTreeMap<_, _> = sql(&a, "SELECT id, status FROM actions")
        .lines()
        .map(|row| row.split_once('|').unwrap())
        .map(|(id, status)| (id.to_owned(), status.to_owned()))
        .collect();
    let logs = [&mut a.proxy, &mut killed, &mut paused].map(|replica| {
        replica.stop();
        replica.ok(&["audit", "verify"]);
        replica.audit()
    });
    let events = |event: &'static str| logs.iter().flatten().filter(move |record| record["event"] == event);
    let intents: BTreeMap<_, _> = events("sending")
        .map(|record| (record["target"]["id"].as_str().unwrap(), record["action"].as_str().unwrap()))
        .collect();
    let outcomes: BTreeSet<_> = events("finished").map(|record| record["action"].as_str().unwrap()).collect();
    let received: Vec<_> = a.mock.changes().iter().map(|change| change.segments()[4].clone()).collect();
    assert_eq!(received.iter().collect::<BTreeSet<_>>().len(), received.len(), "a change was sent twice");
    assert!(received.iter().all(|id| intents.contains_key(id.as_str())), "a change was sent unrecorded");
    for (id, action) in intents {
        assert!(outcomes.contains(action), "{action} has no outcome on record");
        assert!(
            statuses[action] == "unknown" || (statuses[action] == "succeeded") != a.yard().has(id),
            "{id} is {}",
            statuses[action]
        );
    }
    assert!(told.into_inner().unwrap().iter().all(|action| statuses[action] == "succeeded"));
}

#[test]
fn a_change_that_was_sent_while_the_database_went_down_is_not_called_rejected() {
    let (_turn, world, _others) = three(|policy| policy);
    world.once("DELETE", "s1", |yard, request| {
        postgres::control("stop");
        yard.answer(request)
    });
    let card = world.approved(DELETE, server("s1"));
    let answers = [world.confirm(&card), world.confirm(&card), world.state(card.str("id"), 0)];
    postgres::control("start");
    for answer in answers {
        assert_eq!(answer.is("in_progress")["id"], card["id"]);
    }
    eventually("the outcome is recorded", || {
        (world.state(card.str("id"), 1)["status"] == "succeeded").then_some(())
    });
    world.assert_sent(1);
}

#[test]
fn a_replica_whose_lease_a_restore_took_is_not_ready_until_it_has_it_again() {
    let (_turn, world, _others) = three(|policy| policy);
    let is_ready = || {
        world.client.request("GET", &format!("{}/readyz", world.operator_url), &[], "").unwrap().http == 200
    };
    sql(&world, "UPDATE replicas SET run = 'run_earlier', lease = lease + 3600000");
    eventually("it is not ready", || (!is_ready()).then_some(()));
    world.call("yard.get_report", json!({})).refused("unavailable");
    sql(&world, "UPDATE replicas SET lease = 1");
    eventually("it is ready again", || is_ready().then_some(()));
    world.carry_out(DELETE, server("s1")).is("succeeded");
    assert!(world.audit().iter().any(|record| record["event"] == "lease_regained"));
}

#[test]
fn replicas_racing_for_one_target_or_a_budget_stay_within_them() {
    let (_turn, a, [b, c]) = three(|policy| {
        let terms =
            "    approval: caller\n    budget: { targets: 4, per: 1h }\n    guard: if-match\n    request: &";
        policy.replace("    guard: if-match\n    request: &", terms)
    });
    let ids: Vec<_> = (0..9).map(|n| format!("w{n}")).collect();
    ids.iter().for_each(|id| a.yard().add("server", id, id));
    let cards: Vec<_> = ids.iter().map(|id| a.call(DELETE, server(id)).is("confirmation_required")).collect();
    std::thread::scope(|scope| {
        for card in &cards {
            for replica in [&a.proxy, &b, &c] {
                scope.spawn(move || replica.confirm(card));
            }
        }
    });
    a.assert_sent(4);
    let paths: BTreeSet<_> = a.mock.changes().iter().map(|change| change.path().to_owned()).collect();
    assert_eq!(paths.len(), 4);
}

#[test]
fn a_card_is_announced_once_and_another_replica_follows_it_up() {
    // The row's length shows how many announcements it holds, give or take the digits of its times.
    const SLACK: usize = 30;
    let _turn = take_turn();
    let (mut a, receiver) = (World::stopped(|policy| policy), Mock::start(|_| Reply::empty(204)));
    a.run(&["notifier", "set", "webhook", "pager"], &receiver.origin).exits(0);
    let [mut b, mut c] = start_three(&mut a);
    let events = || -> Vec<_> {
        let events = receiver.requests().into_iter().map(|request| request.json());
        events.map(|event| json!([event["data"]["id"], event["type"]])).collect()
    };
    let announced = |id: &str, event: &str| {
        let event = json!([id, event]);
        eventually("it is announced", || events().contains(&event).then_some(()));
        event
    };

    let stored_bytes = |a: &World| -> usize {
        sql(a, "SELECT coalesce(sum(length(sealed)), 0) FROM switches WHERE id LIKE 'announcements %'")
            .trim()
            .parse()
            .unwrap()
    };
    let for_none = eventually("a replica announces", || Some(stored_bytes(&a)).filter(|bytes| *bytes > 0));
    let first = b.call(DELETE, server("s1")).is("confirmation_required");
    let mut expected = vec![announced(first.str("id"), "card.waiting")];
    let for_one =
        eventually("it is stored", || Some(stored_bytes(&a)).filter(|bytes| *bytes > for_none + SLACK));
    let passing = c.call(DELETE, server("s2")).is("confirmation_required");
    expected.push(announced(passing.str("id"), "card.waiting"));
    eventually("both are stored", || (stored_bytes(&a) > for_one + SLACK).then_some(()));
    b.decide(passing.str("id"), "deny");
    expected.push(announced(passing.str("id"), "card.closed"));
    eventually("the end is stored", || (stored_bytes(&a) < for_one + SLACK).then_some(()));

    for replica in [&mut a.proxy, &mut b, &mut c] {
        replica.stop();
    }
    b.start(&[]);
    c.start(&[]);
    a.yard().add("server", "s3", "s3");
    let later = c.call(DELETE, server("s3")).is("confirmation_required");
    expected.push(announced(later.str("id"), "card.waiting"));
    c.decide(first.str("id"), "deny");
    expected.push(announced(first.str("id"), "card.closed"));
    assert_eq!(events(), expected);
}
