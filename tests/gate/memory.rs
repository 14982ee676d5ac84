//! The memory budget, against answers that would take far more than it if they were parsed whole or all at once.

use serde_json::json;

use crate::support::mock::Reply;
use crate::support::yard::{World, server};

const MIB: usize = 1 << 20;

fn answer(body: String) -> Reply {
    Reply { body: body.into(), ..Reply::empty(200) }
}

/// A JSON list of about this many bytes.
fn list_of(element: &str, bytes: usize) -> String {
    format!("[{}{element}]", format!("{element},").repeat(bytes / (element.len() + 1)))
}

fn peak_mib(world: &World) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", world.pid().as_raw_nonzero())).unwrap();
    let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() >> 10
}

#[test]
fn an_answer_that_could_never_fit_is_refused_whatever_its_shape() {
    let world = World::start_with(&[], |policy| {
        let as_xml = "actions:\n  get_xml:\n    read: { path: /xml, format: xml }\n    result: ${body.a}\n";
        policy.replace("actions:\n", as_xml)
    });
    let is_refused = |operation, args, target, body: String| {
        world.mock.on("GET", target, 1, move |_| answer(body.clone()));
        let refusal = world.call(operation, args).refused("too_large").says("`memory_mib` of 192");
        assert_eq!(refusal["error"]["permanent"], true);
    };
    for element in ["0", "[]", "{}", r#"{"":0}"#, "NaN"] {
        is_refused("yard.delete_server", server("s1"), "disks", list_of(element, 8 * MIB));
    }
    is_refused("yard.get_xml", json!({}), "xml", format!("<a>{}</a>", "<b c=''/>".repeat(MIB)));
    assert!(peak_mib(&world) < 256);
    world.call("yard.delete_server", server("s1")).is("confirmation_required");
}

#[test]
fn fields_that_no_expression_uses_take_no_memory_on_any_page() {
    let names = "actions:
  list_names:
    get: team
    reads:
      all:
        path: /names
        items: ${many(body.page)}
        next: { query: { page: '${page + 1}' }, while: '${page < 5}' }
    result: ${reads.all.items.map(o, o.name)}
  list_whole:
    get: team
    reads:
      all: { path: /names, items: '${body.page}' }
    result: ${reads.all.items}
";
    let world =
        World::start_with(&["--limit", "memory_mib=12"], |policy| policy.replace("actions:\n", names));
    let page = format!(r#"{{"page":[{{"name":"a","unused":{}}}]}}"#, list_of(r#"{"":0}"#, MIB / 4));
    world.mock.on("GET", "names", usize::MAX, move |_| answer(page.clone()));
    let green = json!({ "id": "green" });
    assert_eq!(world.call("yard.list_names", green.clone()).is("succeeded")["result"], json!(vec!["a"; 5]));
    world.call("yard.list_whole", green).refused("too_large").says("`memory_mib` of 12");
}

#[test]
fn large_answers_at_once_take_turns_even_when_they_hold_every_slot() {
    let world = World::start_with(&["--limit", "service_calls=4"], |policy| {
        let twice = "actions:
  count:
    get: team
    reads: { first: { path: /many }, second: { path: /many } }
    result: ${size(reads.first.body.map(o, o.a)) + size(reads.second.body)}
";
        policy.replace("actions:\n", twice)
    });
    let body = list_of(r#"{"a":0}"#, 40_000 * 8);
    world.mock.on("GET", "many", usize::MAX, move |_| answer(body.clone()));
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                assert_eq!(
                    world.call("yard.count", json!({ "id": "green" })).is("succeeded")["result"],
                    80_002
                );
            });
        }
    });
    assert!(peak_mib(&world) < 256);
}

#[test]
fn an_answer_that_is_only_passed_on_is_not_parsed() {
    let world = World::start_with(&["--limit", "memory_mib=12"], |policy| policy);
    world.mock.on("GET", "reports", 1, |_| answer(list_of("0", MIB)));
    let report = world.call("yard.get_report", json!({}));
    assert_eq!(report.is("succeeded")["result"].as_array().unwrap().len(), MIB / 2 + 1);
}

#[test]
fn a_call_that_finds_no_room_is_told_when_to_come_back() {
    let world = World::start_with(&["--limit", "memory_mib=12"], |policy| policy.replace("20s", "60s"));
    // This answer never ends, so its call keeps what it has drawn.
    let endless = world.mock.stream("/api/reports/endless?topic=endless");
    world.mock.on("GET", "reports/large", usize::MAX, |_| answer(list_of("0", 2 * MIB)));
    let report = |topic| world.call("yard.get_report", json!({ "topic": topic }));
    std::thread::scope(|scope| {
        scope.spawn(|| report("endless"));
        (0..48).for_each(|_| endless.blocking_send(vec![b' '; 64 << 10].into()).unwrap());
        let refusal = crate::support::eventually("a refusal", || {
            Some(report("large")).filter(|answer| answer.http != 200)
        });
        let refusal = refusal.refused("unavailable").says("`memory_mib` of 12");
        assert_eq!((&refusal["error"]["permanent"], &refusal["retry_after"]), (&json!(false), &json!(5)));
        report("small").is("succeeded");
        drop(endless);
    });
    report("large").is("succeeded");
}

#[test]
fn no_room_for_the_answer_to_a_change_leaves_the_outcome_to_the_evidence() {
    // Nothing uses the body of a success, so that one needs no room and is not lost.
    for (is_applied, status, outcome) in
        [(true, 400, "succeeded"), (false, 400, "unknown"), (false, 200, "in_progress")]
    {
        let world = World::start_with(&["--limit", "memory_mib=12"], |policy| policy);
        world.once("PATCH", "servers", move |yard, request| {
            if is_applied {
                yard.answer(request);
            }
            Reply { status, ..answer(list_of("0", MIB)) }
        });
        world.confirm(&world.call("yard.stop_server", server("s1"))).is(outcome);
        world.assert_sent(1);
    }
}

#[test]
fn no_room_for_an_inspection_is_no_evidence() {
    let world = World::start_with(&["--limit", "memory_mib=12"], |policy| {
        policy.replacen("done: ${it.state == \"stopped\"}", "done: ${!has(it.busy)}", 1)
    });
    world.yard().set("s1", "busy", true);
    world.once("PATCH", "servers", |yard, _| {
        yard.set("s1", "busy", vec![0; MIB / 2]);
        Reply::empty(204)
    });
    world.confirm(&world.call("yard.stop_server", server("s1"))).is("in_progress");
    world.assert_sent(1);
}

#[test]
fn a_set_on_a_resource_with_no_read_is_refused_past_its_limit() {
    let read = "    read:\n      path: /teams/${parent.id}/servers/${id}\n";
    let world = World::start_with(&[], |policy| policy.replace(read, "").replace("headers.etag", "it.etag"));
    let ids = Vec::from_iter((0..101).map(|n| format!("t{n}")));
    ids.iter().for_each(|id| world.yard().add("server", id, id));
    let delete = |ids: &[String]| world.call("yard.delete_servers", json!({ "team": "green", "ids": ids }));
    delete(&ids).refused("too_many_targets").says("`listed_targets` of 100");
    assert!(world.mock.requests().is_empty());
    delete(&ids[..100]).is("confirmation_required");
}

#[test]
fn a_first_step_is_sent_only_if_there_is_room_to_read_its_target_again() {
    let world = World::start_with(&["--limit", "memory_mib=12"], |policy| {
        let prepare = "    prepare: { method: POST, path: '/dry/${target.id}', show: '${status}' }\n";
        policy.replace("Delete a server.\n", &format!("Delete a server.\n{prepare}"))
    });
    // Each element is counted as about 270 bytes, and a call may hold 8 MiB.
    world.yard().set("s1", "extra", vec![0; 20_000]);
    world.call("yard.delete_server", server("s1")).refused("too_large");
    world.assert_sent(0);

    // The step's own answer would fit, but not with both reads of the target.
    world.yard().set("s1", "extra", vec![0; 10_000]);
    world.mock.on("POST", "dry", 1, |_| answer(list_of("0", 30_000)));
    world.call("yard.delete_server", server("s1")).refused("upstream_error").says("`memory_mib` of 12");
    assert!(world.waiting().is_empty());

    world.mock.on("POST", "dry", 1, |_| Reply::empty(200));
    world.call("yard.delete_server", server("s1")).is("confirmation_required");
}

#[test]
fn a_done_parses_only_what_its_conditions_use() {
    let world = World::start_with(&["--limit", "memory_mib=12"], |policy| {
        let done = "done: { read: { path: /jobs, items: '${body.page}' }, when: '${items.all(o, o.ended)}' }";
        policy.replacen("done: ${it.state == \"stopped\"}", done, 1)
    });
    let page = format!(r#"{{"page":[{{"ended":true,"unused":{}}}]}}"#, list_of(r#"{"":0}"#, MIB / 4));
    world.mock.on("GET", "jobs", usize::MAX, move |_| answer(page.clone()));
    world.confirm(&world.call("yard.stop_server", server("s1"))).is("succeeded");
}

#[test]
fn what_an_expression_may_build_grows_with_the_limit() {
    let list = |flags: &[&str], count: usize| {
        let world = World::start_with(flags, |policy| {
            let result = r#"result: '${body.map(o, {"id": o.id, "name": o.name})}'"#;
            policy.replacen("result: ${body}", result, 1)
        });
        let item = r#"{"id":"i-12345","name":"web-12345"}"#;
        world.mock.on("GET", "reports", 1, move |_| answer(format!("[{}]", vec![item; count].join(","))));
        (world.call("yard.get_report", json!({})), peak_mib(&world))
    };
    let (most, peak) = list(&[], 65_000);
    most.is("succeeded");
    assert!(peak < 256, "{peak}");
    list(&[], 70_000).0.refused("upstream_error").says("`memory_mib`").says("raise the limit");
    list(&["--limit", "memory_mib=300"], 100_000).0.is("succeeded");
}
