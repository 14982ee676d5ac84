//! What is parsed of an answer, and what an expression may build.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{action, edited, load, result, scope};
use crate::policy::{Kind, Response, Scope, parsed_size};

const BODY: &str = r#"{"n": 1.50, "text": "abc", "map": {"a": {"x": 1, "y": 2}, "b": {"x": 3}},
    "list": [{"id": 1, "on": true, "tags": ["t"]}, {"id": 2, "on": false, "odd": "\ud800"}], "none": null}"#;

#[test]
fn only_what_an_expression_can_observe_is_parsed_and_its_value_is_the_same() {
    let map = r#"{"map":{"a":{"x":1,"y":2},"b":{"x":3}}}"#;
    for (expression, parsed) in [
        ("body.n", r#"{"n":1.50}"#),
        ("body.missing", "{}"),
        (r#"body.?map[?"a"].?x.orValue(body.n)"#, r#"{"map":{"a":{"x":1}},"n":1.50}"#),
        ("has(body.map.a) && body.?list.hasValue()", r#"{"list":[],"map":{"a":{}}}"#),
        ("size(body.list) + size(body.text)", r#"{"list":[{},{}],"text":"abc"}"#),
        ("body.list[1].id", r#"{"list":[{"id":1},{"id":2}]}"#),
        (
            "many(body.list).filter(o, o.on).map(o, o.id)",
            r#"{"list":[{"id":1,"on":true},{"id":2,"on":false}]}"#,
        ),
        ("body.list.exists_one(body, has(body.tags))", r#"{"list":[{"tags":[]},{}]}"#),
        ("body.list.map(o, has(o.tags), o.tags)", r#"{"list":[{"tags":["t"]},{}]}"#),
        ("size(body.map)", map),
        ("body.map.filter(key, true)", map),
        ("many(body.map).map(one, one.a.x)", map),
        (r#"body.map["a" + ""].x"#, map),
        ("[body.map].map(one, one.a)", map),
        ("body.map == {}", map),
        ("(true ? body.map : {}).b", map),
    ] {
        let service = load(&edited("result: ${body}", &format!("result: '${{{expression}}}'"))).unwrap();
        let report = action(&service, "yard.get_report");
        let Kind::Read(read) = &report.kind else { panic!("it is a read") };
        let request = read.first_request(&scope(&service, &report, json!({}))).unwrap();
        let answer =
            |used| Arc::new(Response::new(StatusCode::OK, HeaderMap::new(), BODY.into()).using(used));
        let value = |answer| {
            let value = report.result.as_ref().unwrap().value(&Scope::default().with_response(answer));
            value.map_err(|error| error.to_string())
        };
        assert_eq!(answer(request.used()).body_data().unwrap().json.to_string(), parsed, "{expression}");
        assert_eq!(value(answer(request.used())), value(answer(None)), "{expression}");
    }
}

#[test]
fn the_estimate_goes_by_structure_and_not_by_what_strings_hold() {
    let of_a_thousand = |element: &str| parsed_size(format!("[{}]", [element; 1000].join(",")).as_bytes());
    for map in [r#"{"a":0}"#, "NaN", r#""\ud800""#, "\"\n\""] {
        assert!(of_a_thousand(map) > 900_000, "{map}");
    }
    let too_deep = format!("{}NaN{}{}", "[".repeat(63), ",[]".repeat(1000), "]".repeat(63));
    assert!(parsed_size(too_deep.as_bytes()) > 900_000);
    for flat in ["0", "{}", "[]", r#""{\"a\":[1,2]}""#, r#""é""#] {
        assert!((100_000..200_000).contains(&of_a_thousand(flat)), "{flat}");
    }
}

#[test]
fn an_expression_cannot_build_more_than_its_allowance() {
    let evaluate = |expression: &str| -> Result<Value, String> {
        let body = json!({ "text": "x".repeat(1 << 20), "list": vec!["a"; 100] });
        result(&format!("'${{{expression}}}'"), body)
    };
    let seventy = |separator| ["body.text"; 70].join(separator);
    for expression in [
        "body.list.map(a, body.text)".to_owned(),
        "body.list.map(a, body.list.map(b, body.list.map(c, {\"a\": 1})))".to_owned(),
        format!("[{}]", seventy(", ")),
        seventy(" + "),
        format!("[body.text]{}", ".map(a, a + a)".repeat(8)),
        "body.text.replace(\"x\", body.text)".to_owned(),
        "body.list.join(body.text)".to_owned(),
        "body.text.split(\"\")".to_owned(),
        "parseJson(\"[\" + body.text.replace(\"x\", \"0,\") + \"0]\")".to_owned(),
    ] {
        let error = evaluate(&format!("size({expression}) > 0 || true")).expect_err(&expression);
        assert!(error.contains("a third of the limit `memory_mib`"), "{expression}: {error}");
    }
    // What a turn of a loop builds and drops again does not add up.
    assert_eq!(evaluate("body.list.all(a, size(body.text + a) > 0)"), Ok(json!(true)));
    assert_eq!(evaluate("body.list.map(a, size([body.text]))"), Ok(json!(vec![1; 100])));
}

#[test]
fn what_the_service_itself_reads_of_an_answer_is_parsed() {
    let own = "request_id: ${body.meta.id}\nretry_after: ${body.wait}";
    let service = load(&edited("request_id: X-Trace", own)).unwrap();
    let report = action(&service, "yard.get_report");
    let Kind::Read(read) = &report.kind else { panic!("it is a read") };
    let request = read.first_request(&scope(&service, &report, json!({}))).unwrap();
    let stop = action(&service, "yard.stop_server");
    for used in [request.used().cloned(), stop.use_of_answer(stop.change().unwrap())] {
        let body = r#"{"meta":{"id":"r1","other":1},"wait":3,"other":1}"#;
        let answer = Response::new(StatusCode::OK, HeaderMap::new(), body.into()).using(used.as_ref());
        assert_eq!(answer.body_data().unwrap().json, json!({ "meta": { "id": "r1" }, "wait": 3 }));
    }
}
