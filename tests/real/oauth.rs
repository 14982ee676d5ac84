//! OAuth 2 against oidc-provider. The API is the yard, behind that server's token introspection.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::guarded::{Rules, blank};
use crate::server::Server;
use crate::support::mock::{Mock, Reply};
use crate::support::proxy::Proxy;
use crate::support::yard::{self, Yard, server};

struct Api {
    mock: Mock,
    revoked: Arc<Mutex<BTreeSet<String>>>,
}

impl Api {
    fn start(oidc: &Server) -> Self {
        let (revoked, yard) = (Arc::new(Mutex::new(BTreeSet::new())), Mutex::new(Yard::default()));
        let (oidc, refused) = (oidc.clone(), revoked.clone());
        let mock = Mock::start(move |request| {
            let token = request.header("authorization").unwrap().strip_prefix("Bearer ").unwrap();
            let mut form = form_urlencoded::Serializer::new(String::new());
            form.extend_pairs([
                ("token", token),
                ("client_id", &oidc["CLIENT_ID"]),
                ("client_secret", &oidc["CLIENT_SECRET"]),
            ]);
            let (url, headers) = (
                format!("{}/token/introspection", &oidc["BASE_URL"]),
                [("content-type", "application/x-www-form-urlencoded")],
            );
            if oidc.client.request("POST", &url, &headers, form.finish()).unwrap()["active"] != true
                || refused.lock().unwrap().contains(token)
            {
                return Reply::empty(401);
            } else if request.path().ends_with("/echo") {
                return Reply::json(200, json!({ "token": token }));
            }
            let mut yard = yard.lock().unwrap();
            yard.credential = token.into();
            yard.answer(request)
        });
        Self { mock, revoked }
    }

    fn tokens_seen(&self) -> BTreeSet<String> {
        let requests = self.mock.requests();
        requests
            .iter()
            .map(|request| request.header("authorization").unwrap()["Bearer ".len()..].into())
            .collect()
    }

    fn revoke_all(&self) {
        self.revoked.lock().unwrap().extend(self.tokens_seen());
    }

    /// The services `yard` and `twin`, with one secret between them.
    fn guarded(&self, oidc: &Server, grant: &str, secret: &Value) -> Proxy {
        let mut proxy = blank();
        let auth = format!(
            "{{ type: oauth2, secret: yard, grant: {grant}, token_url: {}/token }}",
            &oidc["BASE_URL"]
        );
        let policy = yard::policy(&self.mock.origin).replace("{ type: bearer, secret: yard }", &auth);
        proxy.file("home/policies/twin.yaml", policy.replace("service: yard", "service: twin"));
        proxy.apply("yard", &policy);
        let store = ["secret", "set", "yard", "--origin", &self.mock.origin, "--origin", &oidc["BASE_URL"]];
        proxy.run(&store, &secret.to_string()).exits(0);
        proxy.start(&[]);
        proxy
    }
}

fn read_at_once(proxy: &Proxy, services: &[&str]) {
    std::thread::scope(|scope| {
        for service in services.repeat(4) {
            scope.spawn(move || proxy.reads(&format!("{service}.get_report"), json!({})));
        }
    });
}

#[test]
fn client_credentials_buy_one_token_which_is_masked_and_renewed_when_refused() {
    let oidc = Server::named("oidc");
    let api = Api::start(&oidc);
    let mut secret = json!({ "client_id": &oidc["CLIENT_ID"], "client_secret": &oidc["CLIENT_SECRET"] });
    let proxy = api.guarded(&oidc, "client_credentials", &secret);
    read_at_once(&proxy, &["yard"]);
    assert_eq!(api.tokens_seen().len(), 1);
    assert_eq!(proxy.reads("yard.get_report", json!({ "topic": "echo" })), json!({ "token": "[masked]" }));

    api.mock.on("DELETE", "s1", 1, |_| Reply::empty(401));
    proxy.carry_out("yard.delete_server", server("s1")).is("failed");
    assert_eq!(api.mock.changes().len(), 1, "a change is never resent");
    proxy.works("yard.delete_server", &server("s1"));
    assert_eq!(api.tokens_seen().len(), 2);

    secret["client_secret"] = "not-the-right-one".into();
    let asked = api.mock.requests().len();
    api.guarded(&oidc, "client_credentials", &secret)
        .call("yard.get_report", json!({}))
        .says("invalid_client");
    assert_eq!(api.mock.requests().len(), asked);
}

/// The server revokes the grant if a refresh token is used twice, so each step proves the last.
#[test]
fn a_rotated_refresh_token_is_used_once_is_stored_and_makes_no_card_stale() {
    let oidc = Server::named("oidc");
    let api = Api::start(&oidc);
    let secret = json!({ "client_id": &oidc["CLIENT_ID"], "client_secret": &oidc["CLIENT_SECRET"], "refresh_token": &oidc["REFRESH_TOKEN"] });
    let mut proxy = api.guarded(&oidc, "refresh_token", &secret);
    read_at_once(&proxy, &["yard", "twin"]);
    let card = proxy.approved("yard.delete_server", server("s1"));
    api.revoke_all();
    read_at_once(&proxy, &["yard", "twin"]);
    proxy.confirm(&card).is("succeeded");
    assert_eq!(api.tokens_seen().len(), 4);

    proxy.kill();
    proxy.start(&[]);
    proxy.works("yard.delete_server", &server("s2"));
    proxy.stop();
    let audit = proxy.audit();
    assert!(audit.iter().any(|record| record["event"] == "secret_rotated"));
    let written = format!("{}{}", json!(audit), proxy.log());
    assert!(
        !api.tokens_seen().iter().any(|token| written.contains(token))
            && !written.contains(&oidc["REFRESH_TOKEN"])
    );
}
