//! Searching the ledger, through `GET /v1/actions` and `ifmatch history`.

use serde_json::{Value, json};

use crate::DELETE;
use crate::support::http::Answer;
use crate::support::yard::{World, server};

fn search(world: &World, query: &str) -> Answer {
    world.operator("GET", &format!("/v1/actions?{query}"), &Value::Null)
}

fn ids(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap()).collect()
}

#[test]
fn each_filter_narrows_the_list_and_a_target_is_found_inside_a_set() {
    let world = World::start();
    let single = world.post(DELETE, &json!({ "args": server("s1"), "reason": "Rolling BACK" }));
    let set = world.propose_twelve();
    world.decide(set.str("id"), "approve");
    let args = json!({ "team": "green", "ids": (10..22).map(|n| format!("s{n}")).collect::<Vec<_>>() });
    world.post("yard.delete_servers", &json!({ "args": args, "confirm": set["confirm"] })).is("succeeded");
    let lost = world.lose_an_answer();
    let (single, set, lost) = (single.str("id"), set.str("id"), lost.as_str());
    let newest = search(&world, "limit=1");
    let created = newest["items"][0]["created"].as_str().unwrap();

    for (query, expected) in [
        ("", &[lost, set, single][..]),
        ("limit=0", &[]),
        ("agent=builder&since=1h", &[lost, set, single]),
        ("agent=build", &[]),
        ("status=unknown", &[lost]),
        ("operation=yard.delete_server", &[single]),
        ("operation=yard.delete_server*", &[set, single]),
        ("target=web", &[single]),
        ("target=s1", &[single]),
        ("target=worker-s21", &[set]),
        ("target=s21&operation=yard.delete_server", &[]),
        ("search=rolling+back", &[single]),
        ("search=ORKER-s2", &[set]),
        ("search=%25", &[]),
        (&format!("since={created}"), &[lost]),
        (&format!("until={created}"), &[set, single]),
    ] {
        let page = search(&world, query);
        assert_eq!((ids(&page.json), &page["next"]), (expected.to_vec(), &Value::Null), "{query}");
    }
    let found = &search(&world, "target=s21")["items"][0];
    assert_eq!(found["matched"], json!([{ "id": "s21", "name": "worker-s21", "status": "succeeded" }]));
    assert_eq!(found["totals"], json!({ "succeeded": 12 }));

    for (query, advice) in [
        ("since=yesterday", "a span such as 2h"),
        ("cursor=7", "`next`"),
        ("limit=1001", "`cursor`"),
        ("user=a", "user"),
    ] {
        search(&world, query).refused("invalid_arguments").says(advice);
    }
}

#[test]
fn a_cursor_reaches_every_action_once_while_more_are_added() {
    let world = World::start_with(&["--limit", "open_cards=300"], |policy| policy);
    let narrow = world.add_approver(&["narrow", "--allow", "yard.delete_server"]);
    let order = |n: usize| world.call("yard.order", json!({ "id": "green", "item": format!("item-{n}") }));
    let mut expected = vec![world.propose("s1").str("id").to_owned()];
    expected.extend((0..130).map(|n| order(n).str("id").to_owned()));
    expected.reverse();

    let mut page = search(&world, "limit=50");
    let mut listed: Vec<String> = ids(&page.json).into_iter().map(str::to_owned).collect();
    while let Some(cursor) = page["next"].as_str() {
        order(1_000 + listed.len());
        page = search(&world, &format!("limit=50&cursor={cursor}"));
        listed.extend(ids(&page.json).into_iter().map(str::to_owned));
    }
    assert_eq!(listed, expected);

    let theirs =
        world.client.json("GET", &format!("{}/v1/actions", world.operator_url), &narrow, &Value::Null);
    assert_eq!(ids(&theirs.json), [&expected[130]]);
}

#[test]
fn the_command_gives_the_same_answers() {
    let world = World::start();
    let history = |words: &[&str]| world.run_as(&world.approver, &[&["history"], words].concat()).exits(0);
    history(&[]).says("No action matches");
    world.carry_out(DELETE, server("s1")).is("succeeded");
    world.decide(world.propose("s2").str("id"), "deny");

    let table = history(&["--target", "web", "--since", "1h"]).stdout;
    let row =
        regex::Regex::new(r"UTC +act_\w+ +builder +yard.delete_server +web +oncall +Succeeded").unwrap();
    assert!(row.is_match(&table) && !table.contains(" db "), "{table}");
    history(&["--status", "denied"]).says("oncall (denied)");
    history(&["--limit", "1"]).says("--cursor");
    for (words, query) in
        [(&[][..], ""), (&["--limit", "1"], "limit=1"), (&["--agent", "other"], "agent=other")]
    {
        let printed: Value = serde_json::from_str(&history(&[words, &["--json"]].concat()).stdout).unwrap();
        assert_eq!(printed, search(&world, query).json);
    }
}
