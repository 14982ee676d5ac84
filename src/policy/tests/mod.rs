use ifmatch_vault::StoredPolicy;
use serde_json::{Value, json};

use super::*;

mod memory;
mod values;

const YARD: &str = include_str!("../../../tests/support/yard.yaml");

fn load(text: &str) -> Result<Service, Report> {
    Service::load(Source {
        file: "yard.yaml".into(),
        policy: StoredPolicy { text: text.into(), ca_pem: None },
    })
}

fn edited(old: &str, new: &str) -> String {
    assert!(YARD.contains(old), "{old}");
    YARD.replacen(old, new, 1)
}

#[test]
fn a_grant_or_an_undo_that_could_go_wrong_does_not_load() {
    let policy = format!("{YARD}{}", include_str!("../../../tests/support/states.yaml"));
    load(&policy).unwrap();
    let grantable = "    grantable: true\n";
    let undo = "      action: set_state\n";
    let done = "done: ${it.state == args.state}";
    let mistakes = [
        ("    reversible: false\n", format!("    reversible: false\n{grantable}"), "`reversible: false`"),
        ("    reversible: false\n", format!("    reversible: true\n{grantable}"), "`done: gone`"),
        ("&patch\n      method: PATCH", "&patch\n      method: DELETE".into(), "a DELETE"),
        (grantable, format!("{grantable}    approvals: 2\n"), "`approvals` above 1"),
        (grantable, format!("{grantable}    passkey: true\n"), "or `passkey`"),
        (grantable, "    grantable: yes please\n".into(), "expected `true` or `false`"),
        (
            grantable,
            "    approval: caller\n    owner_may_approve: false\n".into(),
            "needs `approval: person`",
        ),
        (undo, "      action: set_stat\n".into(), "did you mean `set_state`?"),
        (undo, "      action: get_server\n".into(), "has no change `get_server`"),
        ("state: \"${it.state}\" }", "stat: \"${it.state}\" }".into(), "did you mean `state`?"),
        ("{ team: \"${parent.id}\", ", "{ ".into(), "also needs the argument `team`"),
        (undo, format!("{undo}      when: ${{answer.status == 200}}\n"), "`answer` has no value here"),
        (done, "done: unobservable".into(), "needs an `unchanged`"),
        (done, "done: { read: { path: /job }, when: '${body.ok}' }".into(), "needs an `unchanged`"),
    ];
    for (old, new, cause) in mistakes {
        assert!(policy.contains(old), "{old}");
        let report = load(&policy.replacen(old, &new, 1)).err().unwrap_or_else(|| panic!("`{new}` loaded"));
        assert!(report.0.iter().any(|problem| problem.message.contains(cause)), "`{new}`:\n{report}");
    }
}

fn action(service: &Service, name: &str) -> std::sync::Arc<Action> {
    service.actions.iter().find(|action| action.name == name).unwrap().clone()
}

fn scope(service: &Service, action: &Action, args: Value) -> Scope {
    service
        .scope()
        .with(Var::Args, action.signature.check(args.as_object().unwrap().clone()).unwrap().data().clone())
}

#[test]
fn a_mistake_is_refused_at_its_place_with_its_cause() {
    // What stood there, what was typed, and what the message must say.
    let mistakes = [
        ("reversible: true", "reversable: true", "did you mean `reversible`?"),
        ("${target.name}.", "${traget.name}.", "did you mean `target`?"),
        ("${target.name}.", "${target.nmae}.", "did you mean `name`?"),
        ("topic: ${args.topic}", "topic: ${args.topci}", "did you mean `topic`?"),
        ("topic: ${args.topic}", "topic: ${args['topci']}", "did you mean `topic`?"),
        ("topic: ${args.topic}", "topic: ${target.id}", "`target` has no value here"),
        ("${reads.disks.body", "${reads.discs.body", "did you mean `disks`?"),
        ("${headers.etag}", "${headers.ETag}", "write `etag`"),
        ("${args.tag in it.tags}", "${it.name.startWith(args.tag)}", "did you mean `startsWith`?"),
        ("${it.team == parent.id}", "${it.team == parent.parent.id}", "above the topmost"),
        ("${it.team == parent.id}", "${it.team ==}", "not a CEL expression"),
        ("get: server", "get: sever", "did you mean `server`?"),
        ("Stops ${target.name}.", "Stops #${target.name}.", "for a comment"),
        ("  stop_server:", "  delete_servers:", "is repeated"),
        ("  stop_server:", "  delete-servers:", "two actions would be the MCP tool"),
        ("http://127.0.0.1:1/api", "http://api.example", "plain `http`"),
        ("approval: caller", "approval: nobody", "use one of `person`, `caller`, `none`"),
        ("    target: bucket", "    approval: none\n    target: bucket", "cannot have `approval: none`"),
        ("guard: none", "guard: if-match", "to state its `version`"),
        ("      item: {", "      name: {", "two arguments are called `name`"),
        ("Orders ${args.item}", "Orders ${args.voucher}", "may not enter a card"),
        ("/prices/${args.item}", "/prices/${args.voucher}", "may not enter a path"),
        // Promise 1: no policy can offer an agent the address, the method, a header or the body.
        ("path: /reports/${args.topic}", "path: ${args.topic}", "never supplies an address"),
        ("path: /reports/${args.topic}", "path: /${segments(args.topic)}", "supply the whole address"),
        (
            "path: /reports/${args.topic}",
            "method: DELETE\n      path: /reports",
            "a read may not change anything",
        ),
        ("path: /reports/${args.topic}", "path: /${args.topic}/${segments(args.topic)}", "the whole address"),
        ("path: /reports/${args.topic}", r##"graphql: "\n# Why\nmutation { a }""##, "may not be a mutation"),
        (
            "path: /reports/${args.topic}",
            "graphql: 'fragment F on T { a } mutation { a }'",
            "may not be a mutation",
        ),
        ("path: /teams/${id}", "path: /${segments(id)}", "supply the whole address"),
        ("path: /teams/${id}", "path: /teams/%2E./${id}", "may not have a `.` or `..` segment"),
        ("method: POST", "method: ${args.item}", "never supplies the method"),
        (
            "      query:\n        topic: ${args.topic}",
            "      headers: { X-Topic: '${args.topic}' }",
            "never supplies a header",
        ),
        ("json: { state: stopped }", "json: ${args.id}", "never supplies a raw body"),
        ("json: { state: stopped }", "json: { '${args.id}': 1 }", "a key cannot hold an expression"),
        ("json: { state: stopped }", "headers: { Host: other }", "sets `host` itself"),
    ];
    for (old, new, cause) in mistakes {
        let report = load(&edited(old, new)).err().unwrap_or_else(|| panic!("`{new}` loaded"));
        let line = YARD[..YARD.find(old).unwrap()].matches('\n').count() + 1;
        assert!(
            report.0.iter().any(|problem| problem.line == line && problem.message.contains(cause)),
            "`{new}` at line {line}:\n{report}"
        );
    }
}

#[test]
fn nothing_beside_the_address_of_a_next_page_is_dropped_in_silence() {
    let next = "query:\n          after: ${body.after}";
    let service = load(&edited(next, "url: ${body.after}\n        query: { size: 5 }")).unwrap();
    let defect = service.warnings.0.iter().find(|problem| problem.severity == Severity::Defect).unwrap();
    assert!(defect.message.contains("takes only `while`"));
}

#[test]
fn a_change_must_state_each_of_its_facts() {
    let (before, change) = YARD.split_once("  delete_bucket:\n").unwrap();
    for key in ["require", "effect", "reversible", "cascade", "guard", "request", "done"] {
        let report = load(&format!(
            "{before}  delete_bucket:\n{}",
            change.replacen(&format!("    {key}:"), "    unsaid:", 1)
        ))
        .unwrap_err();
        assert!(report.to_string().contains(&format!("must state `{key}`")), "{report}");
    }
}

#[test]
fn a_misspelt_word_is_pointed_at() {
    let report = load(&edited("Stops ${target.name}.", "Stops ${target.nmae}.")).unwrap_err();
    let problem = report.0.iter().find(|problem| problem.severity == Severity::Error).unwrap();
    assert!(YARD.lines().nth(problem.line - 1).unwrap()[problem.column - 1..].starts_with("name}"));
    assert!(report.to_string().contains(&format!("yard.yaml:{}:{}", problem.line, problem.column)));
}

#[test]
fn any_argument_stays_inside_its_path_segment_and_query_value() {
    let service = load(YARD).unwrap();
    let report = action(&service, "yard.get_report");
    let Kind::Read(read) = &report.kind else { unreachable!() };
    let (mut rng, alphabet) =
        (fastrand::Rng::with_seed(1), Vec::from_iter("./\\?#&=%2eE;+ \0\r\n$'{}é\u{202e}a".chars()));
    let has_dots = |topic: &str| topic.split(['/', '\\']).any(|part| part == "." || part == "..");
    for _ in 0..5_000 {
        let topic: String = (0..rng.usize(1..6)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
        let Ok(request) = read.request.render(&scope(&service, &report, json!({ "topic": topic }))) else {
            assert!(has_dots(&topic), "{topic:?}");
            continue;
        };
        let uri: http::Uri = request.as_request().target().parse().unwrap();
        let segments: Vec<_> = uri
            .path()
            .split('/')
            .map(|part| percent_encoding::percent_decode_str(part).decode_utf8().unwrap())
            .collect();
        assert_eq!(segments, ["", "api", "reports", &topic]);
        assert!(!has_dots(&topic));
        assert_eq!(
            Vec::from_iter(form_urlencoded::parse(uri.query().unwrap().as_bytes())),
            [("topic".into(), topic.as_str().into())]
        );
    }
}

#[test]
fn several_segments_are_each_encoded_and_checked() {
    let service = load(&edited("/reports/${args.topic}", "/reports/${segments(args.topic)}")).unwrap();
    let report = action(&service, "yard.get_report");
    let Kind::Read(read) = &report.kind else { unreachable!() };
    let path = |topic| {
        read.request
            .render(&scope(&service, &report, json!({ "topic": topic })))
            .map(|request| request.as_request().path.clone())
            .ok()
    };
    assert_eq!(path("a b/c?d").as_deref(), Some("/api/reports/a%20b/c%3Fd"));
    assert_eq!(path(r"a\b/c.").as_deref(), Some("/api/reports/a%5Cb/c."));
    assert!(["a/../b", r"a\..\b", "a//b", "/a", "a/", "./a"].into_iter().all(|topic| path(topic).is_none()));
}

#[test]
fn a_providers_link_cannot_climb_out_of_its_path() {
    let service = load(YARD).unwrap();
    let report = action(&service, "yard.get_report");
    let Kind::Read(read) = &report.kind else { unreachable!() };
    let follow = |link| {
        let mut request = read.request.render(&scope(&service, &report, json!({ "topic": "a" }))).unwrap();
        read.request.follow(link, &mut request).map(|()| request.as_request().target()).ok()
    };
    assert_eq!(follow("/api/more").as_deref(), Some("/api/more"));
    assert_eq!(follow("?page=2").as_deref(), Some("/api/reports/a?page=2"));
    assert_eq!(
        ["/api/../admin", "/api/%2e%2E/admin", "/api/./a", "//a", "/\\a"].map(follow),
        [const { None }; 5]
    );
}

#[test]
fn variables_need_a_graphql_document() {
    let report = load(&edited("json: { state: stopped }", "variables: { state: stopped }")).unwrap_err();
    assert!(report.to_string().contains("`variables` needs a request with `graphql`"), "{report}");
}

#[test]
fn an_answer_means_what_its_status_and_graphql_errors_say() {
    use Verdict::*;
    let graphql = edited("json: { state: stopped }", "graphql: 'mutation { stop }'")
        .replace("path: /reports/${args.topic}", "path: /graphql\n      graphql: '{ report }'");
    let services = [load(YARD).unwrap(), load(&graphql).unwrap()];
    // A read and a change, then the same two in GraphQL.
    for (status, body, verdicts) in [
        (200, "{}", [Accepted; 4]),
        (200, r#"{"errors":["no"]}"#, [Accepted, Accepted, Refused, Lost]),
        (200, "<html>", [Accepted, Accepted, Refused, Lost]),
        (302, "", [Refused, Lost, Refused, Lost]),
        (403, "", [Refused; 4]),
        (404, "", [Gone, Refused, Refused, Refused]),
        (412, "", [Refused, Stale, Refused, Stale]),
        (429, "", [Throttled; 4]),
        (500, "", [Lost; 4]),
    ] {
        let response = Response::new(status.try_into().unwrap(), Default::default(), body.into()).into();
        let judged = services.each_ref().map(|service| {
            let (report, stop) = (action(service, "yard.get_report"), action(service, "yard.stop_server"));
            let Kind::Read(read) = &report.kind else { unreachable!() };
            [read.request.judge(&response).unwrap(), stop.change().unwrap().request.judge(&response).unwrap()]
        });
        assert_eq!(judged.concat(), verdicts, "{status} {body}");
    }
}

#[test]
fn a_request_is_built_from_exactly_what_its_policy_says() {
    let written = "path: /${'v1'}/${segments(args.topic)}\n      format: xml\n      headers: { A: a, B: b }";
    let without_query = edited("      query:\n        topic: ${args.topic}\n", "");
    let service = load(&without_query.replace("path: /reports/${args.topic}", written)).unwrap();
    let report = action(&service, "yard.get_report");
    let Kind::Read(read) = &report.kind else { unreachable!() };
    assert!(read.request.uses().has(Var::Args));
    let rendered = read.request.render(&scope(&service, &report, json!({ "topic": "a/b" }))).unwrap();
    let mut request = rendered.as_request().clone();
    assert!(request.method == "GET" && request.format == Format::Xml);

    request.set_header("a", "again".into());
    assert_eq!(json!(request.headers), json!([["b", "b"], ["a", "again"]]));
    request.query = vec![("x".into(), "1".into()), ("y".into(), "2".into())];
    assert_eq!(request.target(), "/api/v1/a/b?x=1&y=2");
    request.path += "?page=2";
    assert_eq!(request.target(), "/api/v1/a/b?page=2&x=1&y=2");
}

#[test]
fn a_change_has_no_default_method() {
    let report = load(&edited("      method: PATCH\n", "")).unwrap_err();
    assert!(report.to_string().contains("`method`"), "{report}");
}

/// The value of `result: TEMPLATE`, given a body.
fn result(template: &str, body: Value) -> Result<Value, String> {
    let service = load(&edited("result: ${body}", &format!("result: {template}")))
        .map_err(|report| report.to_string())?;
    let report = action(&service, "yard.get_report");
    report
        .result
        .as_ref()
        .unwrap()
        .value(&scope(&service, &report, json!({})).with_json(Var::Body, body))
        .map_err(|error| error.to_string())
}

#[test]
fn an_expression_alone_keeps_its_type_and_in_text_is_text() {
    let body = || json!({ "n": 9_007_199_254_740_993_i64, "map": { "b": 1, "a": 2, "c": 3 } });
    assert_eq!(result("${body.n + 1}", body()), Ok(json!(9_007_199_254_740_994_i64)));
    assert_eq!(result("n=${body.n} $${not} ${'}'}", body()), Ok(json!("n=9007199254740993 ${not} }")));
    assert_eq!(
        result("{ kept: '${body.n > 0}', gone: '${body.?none}' }", body()),
        Ok(json!({ "kept": true }))
    );
    assert_eq!(result("${body.map.map(key, key)}", body()), Ok(json!(["a", "b", "c"])));
    assert!(result("${body.none}", body()).unwrap_err().contains("no field `none`"));
}

#[test]
fn a_costly_expression_or_file_is_stopped() {
    let costly = "'${body.exists(a, body.exists(b, body.exists(c, false))) || true}'";
    assert!(result(costly, (0..1_100).collect()).unwrap_err().contains("a million steps"));
    for source in ["(".repeat(500) + "1" + &")".repeat(500), ["1"; 900].join("+"), "!".repeat(1_900) + "true"]
    {
        assert!(result(&format!("${{{source}}}"), json!({})).unwrap_err().contains("too large"));
    }
    for source in ["(".repeat(16) + "1" + &")".repeat(16), ["1"; 90].join("+")] {
        assert!(result(&format!("${{{source}}}"), json!({})).is_ok(), "what is allowed must fit the stack");
    }
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert!(load(&format!("a0: &a0 x\n{bomb}")).is_err());
}
