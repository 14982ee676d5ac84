//! Streamable HTTP at `/mcp`. It keeps no state of its own, so a restart costs a client nothing.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;

use super::handler::Handler;
use super::tools::Message;
use super::{Backend, Question};
use crate::agent::body::read_body;
use crate::agent::http::bearer;
use crate::gate::{Caller, Code, Gate, Proposal, Refusal, Reply, Visit, few_containers};

const FOREIGN: &str = "/mcp takes no request with an Origin header, or for a Host that is not its own";
const NAME_IT: &str = "Call it on loopback, or by a name that `ifmatch serve --mcp-host` gives.";
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// `hosts` are the names, besides loopback, by which clients may reach it.
pub fn routes(gate: Arc<Gate>, hosts: &[String]) -> Router {
    let hosts = hosts.iter().map(|host| host.trim().to_owned()).chain(LOOPBACK.map(String::from)).collect();
    Router::new().route("/mcp", any(serve)).with_state((gate, hosts))
}

async fn serve(
    State((gate, hosts)): State<(Arc<Gate>, Arc<[String]>)>,
    request: Request,
) -> Result<Response, Reply> {
    let (mut head, body) = request.into_parts();
    // Checked here and not by `rmcp`, so that a web page's request opens no session.
    if !is_direct(&head.headers, &hosts) {
        let refusal = Refusal::new(Code::Unauthenticated, FOREIGN).then(NAME_IT);
        return Ok(
            (StatusCode::FORBIDDEN, gate.refuse_bearer(bearer(&head.headers), &refusal)).into_response()
        );
    }
    let caller = gate.standing_caller(bearer(&head.headers)).await?;
    let mut visit = gate.visit(&caller);
    let body = read_body(body, |bytes| visit.carry(bytes)).await;
    let body = body.and_then(|body| few_containers(&body).map(|()| body));
    let body = body.map_err(|refusal| gate.refuse(Some(&caller), None, &refusal))?;
    head.extensions.insert(Message(body.clone()));

    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(gate.limits().proposal_bytes)
        .disable_allowed_hosts();
    let handler = Handler::new(InProcess { gate, caller, _visit: visit });
    let service = StreamableHttpService::new(
        move || Ok(handler.clone()),
        NeverSessionManager::default().into(),
        config,
    );
    Ok(service.handle(Request::from_parts(head, Body::from(body))).await.map(Body::new))
}

/// Neither from a web page, nor by a name that someone else may have pointed at this machine.
fn is_direct(headers: &HeaderMap, hosts: &[String]) -> bool {
    let asked = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_own = |name: &str| hosts.iter().any(|own| bare(own).eq_ignore_ascii_case(bare(name)));
    !headers.contains_key(ORIGIN) && asked.is_some_and(|asked| is_own(asked.host()) || is_own(asked.as_str()))
}

/// An IPv6 address may be written with its brackets or without.
fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

struct InProcess {
    gate: Arc<Gate>,
    caller: Caller,
    /// Held here, since a stream outlives the function that began it.
    _visit: Visit,
}

impl Backend for InProcess {
    async fn ask(&self, _client: &str, question: Question) -> Value {
        let gate = &self.gate;
        let reply = match (gate.caller_now(&self.caller), question) {
            (Err(ended), _) => ended,
            (Ok(caller), Question::Operations) => gate.operations(&caller),
            (Ok(caller), Question::Call { operation, body }) => {
                gate.call(&caller, &operation, Proposal::parse(&body, gate.limits())).await
            }
            (Ok(caller), Question::State { id, wait }) => gate.action_state(&caller, &id, wait).await,
        };
        serde_json::from_slice(&reply.into_json()).unwrap_or_default()
    }

    async fn stopping(&self) {
        self.gate.stopping().await;
    }
}
