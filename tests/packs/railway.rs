//! The `railway` pack against a mock, in which a deleted volume lingers and errors come as 200.

use serde_json::{Value, json};

use crate::guarded::{Rules, assert_cascade, each};
use crate::stand_in::StandIn;
use crate::support::mock::{Reply, Request};

fn instance(environment: &str) -> Value {
    json!({ "node": { "mountPath": "/data", "currentSizeMB": 12.5, "isPendingDeletion": false, "environment": { "id": environment, "name": environment } } })
}

fn railway() -> StandIn {
    let volume = |id, name| {
        let instances = json!({ "pageInfo": { "hasNextPage": false }, "edges": [instance("staging")] });
        json!({ "__typename": "Volume", "id": id, "name": name, "projectId": "p1", "volumeInstances": instances })
    };
    StandIn::for_pack(
        "railway",
        ("projects", "p1"),
        json!({ "v1": volume("v1", "cache"), "v2": volume("v2", "db") }),
        answer,
    )
}

fn answer(volumes: &mut Value, request: &Request) -> Reply {
    let variables = &request.json()["variables"];
    let data = if let Some(id) = variables["volume"].as_str() {
        let instances = volumes[id]["volumeInstances"]["edges"].as_array_mut().unwrap();
        instances.iter_mut().for_each(|instance| instance["node"]["isPendingDeletion"] = true.into());
        json!({ "volumeDelete": true })
    } else if variables["id"] == "p1" {
        json!({ "project": { "__typename": "Project", "id": "p1", "name": "shop" } })
    } else {
        let id = if variables["after"].is_null() { "v1" } else { "v2" };
        let page = json!({ "pageInfo": { "hasNextPage": id == "v1", "endCursor": id }, "edges": [{ "node": volumes[id] }] });
        json!({ "project": { "volumes": page } })
    };
    Reply::json(200, json!({ "data": data }))
}

#[test]
fn the_card_names_every_environment_and_a_new_one_stops_the_delete() {
    let railway = railway();
    let args = json!({ "project": "p1", "name": "db" });
    railway.stops("railway.delete_volume", &args, || {
        railway.state()["v2"]["volumeInstances"]["edges"].as_array_mut().unwrap().push(instance("production"))
    });
    let card = railway.works("railway.delete_volume", &args);
    assert!(card["effect"].as_str().unwrap().ends_with("production, staging."), "{card}");
    assert_cascade(&card, "its data in production");
    assert_eq!(each(&railway.reads("railway.list_volumes", json!({ "project": "p1" })), "name"), ["cache"]);
}

#[test]
fn an_error_in_a_200_or_an_unfinished_inner_list_refuses() {
    let railway = railway();
    let args = json!({ "project": "p1", "id": "v1" });
    railway.mock.on("POST", "", 1, |_| {
        Reply::json(200, json!({ "data": null, "errors": [{ "message": "Not Authorized" }] }))
    });
    railway.call("railway.delete_volume", args.clone()).refused("upstream_error").says("Not Authorized");
    railway.state()["v1"]["volumeInstances"]["pageInfo"]["hasNextPage"] = true.into();
    railway.call("railway.delete_volume", args).refused("requirement_failed");
}
