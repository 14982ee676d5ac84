//! Streamable HTTP at `/mcp`. It keeps no state of its own, so a restart costs a client nothing.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::StatusCode;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;

use super::handler::Handler;
use super::tools::Message;
use super::{Backend, Question};
use crate::agent::http::{bearer, read_body};
use crate::gate::{Caller, Code, Gate, Proposal, Refusal, Reply};

const FOREIGN: &str = "/mcp takes no request with an Origin header, or for a Host that is not its own";
const NAME_IT: &str = "Call it on loopback, or by a name that `ifmatch serve --mcp-host` gives.";

/// `hosts` are the names, besides loopback, by which clients may reach it.
pub fn routes(gate: Arc<Gate>, hosts: &[String]) -> Router {
    let mut config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(gate.limits().proposal_bytes)
        .enforce_origin_validation();
    config.allowed_hosts.extend_from_slice(hosts);
    Router::new().route("/mcp", any(serve)).with_state((gate, config))
}

async fn serve(
    State((gate, config)): State<(Arc<Gate>, StreamableHttpServerConfig)>,
    request: Request,
) -> Result<Response, Reply> {
    let (mut head, body) = request.into_parts();
    let caller = gate.standing_caller(bearer(&head.headers)).await?;
    let body = read_body(&head.headers, body, gate.limits()).await;
    let body = body.map_err(|refusal| gate.refuse(Some(&caller), None, &refusal))?;
    head.extensions.insert(Message(body.clone()));

    let handler = Handler::new(InProcess { gate: gate.clone(), caller: caller.clone() });
    let service = StreamableHttpService::new(
        move || Ok(handler.clone()),
        NeverSessionManager::default().into(),
        config,
    );
    let response = service.handle(Request::from_parts(head, Body::from(body))).await;
    Ok(match response.status() {
        StatusCode::FORBIDDEN => {
            let refusal = Refusal::new(Code::Unauthenticated, FOREIGN).then(NAME_IT);
            (StatusCode::FORBIDDEN, gate.refuse(Some(&caller), None, &refusal)).into_response()
        }
        _ => response.map(Body::new),
    })
}

struct InProcess {
    gate: Arc<Gate>,
    caller: Caller,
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
