//! Templates and their expressions, from the policy's text to a request.

use ifmatch::policy::{Kind, Service, Source, Var};
use ifmatch_vault::StoredPolicy;
use serde_json::json;

/// The input serves as a path and as a result. What loads must render without a panic, and a
/// path must stay under the service's own.
pub fn template(input: &[u8]) {
    let Ok(template) = str::from_utf8(input).map(str::trim_end) else { return };
    for (path, result) in [(format!("/fixed/{template}"), ""), ("/fixed".into(), template)] {
        let params = json!({ "name": { "type": "string" } });
        let action = json!({ "params": params, "read": { "path": path }, "result": result });
        let policy = json!({
            "version": 1, "service": "a", "base_url": "http://127.0.0.1:1/api",
            "auth": { "type": "bearer", "secret": "a" }, "actions": { "b": action },
        });
        let policy = StoredPolicy { text: policy.to_string(), ca_pem: None };
        match Service::load(Source { file: "a.yaml".into(), policy }) {
            Ok(service) => render(&service),
            Err(report) => assert!(report.to_string().contains("a.yaml")),
        }
    }
}

fn render(service: &Service) {
    let action = &service.actions[0];
    let Kind::Read(read) = &action.kind else { unreachable!() };
    for name in ["..", "../é?x#%2e", "."] {
        let scope = service.scope().with_json(Var::Args, json!({ "name": name }));
        if let Ok(request) = read.request.render(&scope) {
            let uri: http::Uri = request.as_request().target().parse().unwrap();
            assert!(uri.path().starts_with("/api/fixed") && uri.query().is_none(), "{uri}");
            let climbs = |segment: &str| matches!(&*segment.to_lowercase().replace("%2e", "."), "." | "..");
            assert!(!uri.path().split('/').any(climbs), "{uri}");
        }
        let body = json!({ "id": i64::MAX, "name": name, "items": [1.5, null, { "a": [] }] });
        let _ = action.result.as_ref().map(|result| result.value(&scope.with_json(Var::Body, body)));
    }
}
