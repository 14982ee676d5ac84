//! The `cloudflare` pack against a mock.

use serde_json::{Value, json};

use crate::guarded::{Rules, each};
use crate::stand_in::{StandIn, take, values};
use crate::support::mock::{Reply, Request};

fn cloudflare() -> StandIn {
    let record = |id, name, kind, content| json!({ "id": id, "name": name, "type": kind, "content": content, "ttl": 300, "proxied": false, "modified_on": "2026-01-01T00:00:00Z" });
    let records = json!({
        "r1": record("r1", "www.example.com", "A", "192.0.2.1"),
        "r2": record("r2", "example.com", "A", "192.0.2.2"),
        "r3": record("r3", "example.com", "TXT", "\"v=spf1 -all\""),
    });
    StandIn::for_pack("cloudflare", ("zones", "example.com,example.org"), records, answer)
}

fn answer(records: &mut Value, request: &Request) -> Reply {
    let envelope =
        |result: Value| Reply::json(200, json!({ "success": true, "errors": [], "result": result }));
    let segments = request.segments();
    match (&*request.method, &segments.iter().map(String::as_str).collect::<Vec<_>>()[2..]) {
        ("GET", ["zones"]) if request.query("name").as_deref() != Some("example.com") => envelope(json!([])),
        ("GET", ["zones"]) => envelope(json!([{ "id": "z1", "name": "example.com", "name_servers": [] }])),
        ("GET", ["zones", "z1", "dns_records"]) => {
            let page: usize = request.query("page").map_or(1, |page| page.parse().unwrap());
            envelope(values(records).into_iter().skip(2 * (page - 1)).take(2).collect())
        }
        (_, [.., id]) if records.get(id).is_none() => Reply::json(
            404,
            json!({ "success": false, "errors": [{ "code": 81044, "message": "Record does not exist." }] }),
        ),
        ("DELETE", [.., id]) => {
            Reply::json(200, json!({ "result": { "id": take(records, id).unwrap()["id"] } }))
        }
        ("PATCH", [.., id]) => {
            let record = &mut records[id];
            record.as_object_mut().unwrap().append(request.json().as_object_mut().unwrap());
            record["modified_on"] = jiff::Timestamp::now().to_string().into();
            envelope(record.clone())
        }
        (_, path) => envelope(records[path[3]].clone()),
    }
}

#[test]
fn a_record_is_deleted_unless_it_was_edited_or_has_a_namesake() {
    let cloudflare = cloudflare();
    let named = |name| json!({ "zone": "example.com", "name": name });
    let (delete, www) = ("cloudflare.delete_dns_record", named("www.example.com"));
    cloudflare.call(delete, named("example.com")).refused("ambiguous_target");
    cloudflare.call(delete, json!({ "zone": "example.org", "id": "r1" })).refused("target_not_found");
    cloudflare
        .stops(delete, &www, || cloudflare.state()["r1"]["modified_on"] = "2026-01-02T00:00:00Z".into());
    cloudflare.mock.on("DELETE", "r1", 1, |_| {
        Reply::json(200, json!({ "success": false, "errors": [{ "message": "Locked." }] }))
    });
    cloudflare.carry_out(delete, www.clone()).is("failed").says("Locked.");
    assert_eq!(cloudflare.works(delete, &www)["targets"][0]["state"], "A 192.0.2.1");
    assert_eq!(
        each(&cloudflare.reads("cloudflare.list_dns_records", json!({ "zone": "example.com" })), "id"),
        ["r2", "r3"]
    );
}

#[test]
fn an_update_shows_before_and_after_and_sends_only_what_was_asked() {
    let cloudflare = cloudflare();
    let (update, args) = (
        "cloudflare.update_dns_record",
        json!({ "zone": "example.com", "id": "r2", "content": "192.0.2.9" }),
    );
    cloudflare
        .call(update, json!({ "zone": "example.com", "id": "r2", "ttl": 300 }))
        .refused("requirement_failed");
    cloudflare.stops(update, &args, || cloudflare.state()["r2"]["content"] = "192.0.2.5".into());
    let card = cloudflare.works(update, &args);
    assert_eq!(card["edits"][0], json!({ "field": "content", "before": "192.0.2.5", "after": "192.0.2.9" }));
    assert_eq!(cloudflare.mock.changes()[0].json(), json!({ "content": "192.0.2.9" }));
    let card = cloudflare.works(update, &json!({ "zone": "example.com", "id": "r2", "proxied": true }));
    assert_eq!(card["edits"][1], json!({ "field": "proxied", "before": false, "after": true }));
}
