//! Frozen sets.

use serde_json::{Value, json};

use crate::support::http::Answer;
use crate::support::mock::Reply;
use crate::support::yard::World;

const DELETE: &str = "yard.delete_servers";

/// Adds `t00`, `t01`, … with the tag `old`.
fn with_old(world: World, count: usize) -> World {
    for id in (0..count).map(|n| format!("t{n:02}")) {
        world.yard().add("server", &id, &format!("name-{id}"));
        world.yard().set(&id, "tags", json!(["old"]));
    }
    world
}

fn select(world: &World) -> Answer {
    world.call("yard.select_servers", json!({ "team": "green", "tag": "old" }))
}

fn all_old(world: &World) -> Value {
    json!({ "team": "green", "selection": select(world).is("succeeded")["result"]["selection"] })
}

fn statuses(answer: &Answer) -> String {
    answer["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["status"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_selection_is_frozen_and_each_item_has_its_own_precondition() {
    let world = with_old(World::start(), 12);
    let card = world.approved(DELETE, all_old(&world));
    let summary = &card["summary"];
    assert_eq!(
        (&summary["count"], summary["targets"].as_array().unwrap().len(), &summary["targets"][0]["name"]),
        (&json!(12), 10, &json!("name-t00"))
    );
    assert_eq!(
        summary["selection"]["rule"],
        r#"yard.select_servers: args.tag in it.tags, with {"tag":"old"}"#
    );
    assert_eq!(
        world.operator("GET", &format!("/v1/actions/{}", card.str("id")), &Value::Null)["plan"]["targets"]
            [11]["id"],
        "t11"
    );
    world.yard().set("s1", "tags", json!(["old"]));
    let etags = world.yard().things.clone();
    assert_eq!(statuses(&world.confirm(&card).is("succeeded")), ["succeeded"; 12].join(" "));
    assert!(world.yard().has("s1"));
    world.assert_sent(12);
    assert!(
        world
            .mock
            .changes()
            .iter()
            .all(|change| change.header("if-match") == etags[&change.segments()[4]]["etag"].as_str())
    );
}

#[test]
fn a_list_is_read_to_its_end_or_refused() {
    let world =
        with_old(World::start_with(&["--limit", "pages=4,targets=5,answer_bytes=2000"], |policy| policy), 4);
    world.once("GET", "servers$", |_, _| Reply::json(200, json!({ "page": [], "after": "s" })));
    assert_eq!(select(&world)["result"]["count"], 4, "an empty page does not end a list");
    let broken = [
        (Reply::empty(403), "page 2 failed"),
        (Reply::json(200, json!({ "page": [], "after": "t00" })), "go round in a loop"),
        (Reply::json(200, json!({ "page": [], "after": "" })), "gave no cursor"),
        (Reply::json(200, json!({ "items": [] })), "no field `page`"),
        (Reply::json(200, json!({ "page": [{ "kind": "server", "team": "green" }] })), "no field `tags`"),
        (Reply::json(200, json!({ "page": [], "padding": "x".repeat(2_000) })), "`answer_bytes` of 2000"),
    ];
    for (reply, cause) in broken {
        world.once("GET", "after=t00", move |_, _| reply.clone());
        select(&world).refused("incomplete_listing").says(cause);
    }
    world.mock.on("GET", "after=", 3, |request| {
        Reply::json(200, json!({ "page": [], "after": request.query("after").unwrap() + "x" }))
    });
    select(&world).refused("incomplete_listing").says("`pages` of 4");
    select(&with_old(world, 6)).refused("too_many_targets").says("`targets` of 5");
}

#[test]
fn a_next_link_must_stay_on_the_origin() {
    let by_link = |policy: String| {
        policy.replace(
            "      next:\n        query:\n          after: ${body.after}\n        while: ${has(body.after)}",
            "      next: link",
        )
    };
    let (world, elsewhere) =
        (World::start_with(&[], by_link), crate::support::mock::Mock::start(|_| Reply::empty(200)));
    let page = |link: String| {
        world.once("GET", "servers$", move |_, _| {
            Reply::json(200, json!({ "page": [] })).with("link", format!("<{link}>; rel=\"next\""))
        })
    };
    page(format!("{}/api/teams/green/servers?after=s", world.mock.origin));
    select(&world).is("succeeded");
    for link in [
        elsewhere.origin.clone(),
        elsewhere.origin.replace("http:", ""),
        format!("{}@{}", world.mock.origin, &elsewhere.origin[7..]),
    ] {
        page(link);
        select(&world).refused("incomplete_listing").says("leaves the service's origin");
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_missing_or_empty_filter_never_means_everything() {
    let lax = |policy: String| {
        policy
            .replace("tag: { type: string }", "tag: { type: string, optional: true, allow_empty: true }")
            .replace("${args.tag in", "${!has(args.tag) || args.tag in")
    };
    let world = World::start_with(&[], lax);
    for args in [json!({ "team": "green" }), json!({ "team": "green", "tag": "" })] {
        world.call("yard.select_servers", args).refused("invalid_arguments").says("never means everything");
    }
    assert!(world.mock.requests().is_empty());
}

#[test]
fn a_change_takes_only_a_sound_frozen_set() {
    let world = World::start();
    let empty = all_old(&world)["selection"].clone();
    let mut world = with_old(world, 2);
    let selection = all_old(&world)["selection"].clone();
    world.yard().set("s2", "state", "stopped");
    for (mut args, code) in [
        (json!({}), "invalid_arguments"),
        (json!({ "ids": [] }), "invalid_arguments"),
        (json!({ "tag": "old" }), "invalid_arguments"),
        (json!({ "ids": ["t00", "t00"] }), "invalid_arguments"),
        (json!({ "ids": ["t00"], "names": ["web"] }), "invalid_arguments"),
        (json!({ "selection": empty }), "invalid_arguments"),
        (json!({ "selection": selection, "ids": ["s1"] }), "invalid_arguments"),
        (json!({ "ids": (0..501).collect::<Vec<_>>() }), "too_many_targets"),
        (json!({ "ids": ["t00", "s9"] }), "wrong_parent"),
        (json!({ "ids": ["t00", "s2"] }), "requirement_failed"),
        (json!({ "names": ["web", "nothing"] }), "target_not_found"),
    ] {
        args["team"] = "green".into();
        world.call(DELETE, args).refused(code);
    }
    assert_eq!(
        world.call(DELETE, json!({ "team": "green", "selection": selection, "names": ["name-t01"] }))["summary"]
            ["targets"][0]["id"],
        "t01"
    );
    world.session = world.open_session(&world.agent).str("token").to_owned();
    world.call(DELETE, json!({ "team": "green", "selection": selection })).refused("invalid_arguments");
}

#[test]
fn one_changed_member_stops_the_set_before_it_starts() {
    let world = with_old(World::start(), 5);
    let card = world.approved(DELETE, all_old(&world));
    world.yard().set("t04", "owner", "x");
    assert_eq!(statuses(&world.confirm(&card).is("stale").says("name-t04")), ["skipped"; 5].join(" "));
    world.assert_sent(0);
}

#[test]
fn a_set_that_stops_says_what_happened_to_each_and_frees_the_rest() {
    let world =
        with_old(World::start_with(&[], |policy| policy.replace("concurrency: 2", "concurrency: 1")), 7);
    world.once("DELETE", "t01", |yard, request| {
        yard.set("t02", "owner", "x");
        yard.answer(request)
    });
    let partial = world.carry_out(DELETE, all_old(&world)).is("partial");
    assert_eq!(
        (partial.http, statuses(&partial).as_str()),
        (207, "succeeded succeeded stale skipped skipped skipped skipped")
    );
    world.assert_sent(2);

    world.once("DELETE", "t03", |_, _| Reply::HANG_UP);
    assert_eq!(
        statuses(&world.carry_out(DELETE, all_old(&world)).is("unknown")),
        "succeeded unknown skipped skipped skipped"
    );
    world.call(DELETE, all_old(&world)).refused("target_busy");

    world.once("DELETE", "t04", |_, _| Reply::empty(403));
    assert_eq!(
        statuses(&world.carry_out(DELETE, json!({ "team": "green", "ids": ["t04", "t05"] })).is("failed")),
        "failed skipped"
    );
}

#[test]
fn no_dry_run_is_made_until_every_member_has_passed() {
    let bulk = "bulk: { max: 500, concurrency: 2 }";
    let dry_run = "prepare: { method: POST, path: '/dry/${target.id}', show: '${body.says}' }";
    let world = World::start_with(&[], |policy| policy.replace(bulk, &format!("{bulk}\n    {dry_run}")));
    let world = with_old(world, 12);
    world.mock.on("POST", "dry", usize::MAX, |request| Reply::json(200, json!({ "says": request.path() })));
    world.yard().set("t11", "state", "stopped");
    world.call(DELETE, all_old(&world)).refused("requirement_failed");
    world.assert_sent(0);

    world.yard().set("t11", "state", "running");
    let card = world.approved(DELETE, all_old(&world));
    world.assert_sent(12);
    let action = world.operator("GET", &format!("/v1/actions/{}", card.str("id")), &Value::Null);
    assert_eq!(action["plan"]["targets"][11]["preview"], "/api/dry/t11");
    assert_eq!(statuses(&world.confirm(&card).is("succeeded")), ["succeeded"; 12].join(" "));

    world.once("GET", "servers/s1", |yard, request| {
        let as_it_was = yard.answer(request);
        yard.set("s1", "name", "renamed meanwhile");
        as_it_was
    });
    world.call(DELETE, json!({ "team": "green", "names": ["web", "db"] })).refused("wrong_identity");
}
