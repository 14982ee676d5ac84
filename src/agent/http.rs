//! The agent API: JSON over HTTP, with a bearer token.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use serde_json::Value;

use super::body::read_body;
use crate::base::text::inert;
use crate::gate::{Caller, Code, Gate, Outcome, Proposal, Refusal, Reply, Visit, parse_json, parse_wait};
use crate::ledger::Status;

type Answer = Result<Reply, Reply>;

pub(super) fn routes() -> Router<Arc<Gate>> {
    Router::new()
        .route("/v1/sessions", post(open_session))
        .route("/v1/sessions/current", get(session_state).delete(end_session))
        .route("/v1/operations", get(operations))
        .route("/v1/operations/{name}", post(call))
        .route("/v1/actions/{id}", get(action_state))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
}

async fn open_session(State(gate): State<Arc<Gate>>, request: Request) -> Reply {
    let (head, body) = request.into_parts();
    let token = bearer(&head.headers);
    let label = async |mut visit: Visit| {
        let mut fields = parse_json(&read_body(body, |bytes| visit.carry(bytes)).await?, gate.limits())?;
        match (fields.remove("label"), fields.is_empty()) {
            (None | Some(Value::Null), true) => Ok(None),
            (Some(Value::String(label)), true) => Ok(Some(label)),
            _ => Err(Refusal::invalid("a session takes only `label`, which is text")
                .then("Send `{}` or `{\"label\": \"…\"}`.")),
        }
    };
    // A stranger's body is not read.
    let label = match gate.visit_of_agent(token) {
        Some(visit) => label(visit).await,
        None => Ok(None),
    };
    gate.open_session(token, label).await
}

async fn session_state(State(gate): State<Arc<Gate>>, headers: HeaderMap, uri: Uri) -> Answer {
    let caller = gate.caller(bearer(&headers))?;
    let _visit = gate.bodiless_visit(&caller)?;
    Ok(gate.session_state(&caller, wait(&gate, &caller, &uri)?).await)
}

async fn end_session(State(gate): State<Arc<Gate>>, headers: HeaderMap) -> Answer {
    Ok(gate.end_own_session(&gate.caller(bearer(&headers))?).await)
}

async fn operations(State(gate): State<Arc<Gate>>, headers: HeaderMap) -> Answer {
    Ok(gate.operations(&gate.caller(bearer(&headers))?))
}

async fn call(State(gate): State<Arc<Gate>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let caller = gate.caller(bearer(&head.headers))?;
    let mut visit = gate.visit(&caller);
    let proposal =
        read_body(body, |bytes| visit.carry(bytes)).await.and_then(|body| match head.uri.query() {
            None => Proposal::parse(&body, gate.limits()),
            Some(_) => Err(Refusal::invalid("a call has no query string; `args` and `wait` go in its body")),
        });
    Ok(gate.call(&caller, last_segment(&head.uri), proposal).await)
}

async fn action_state(State(gate): State<Arc<Gate>>, headers: HeaderMap, uri: Uri) -> Answer {
    let caller = gate.caller(bearer(&headers))?;
    let _visit = gate.bodiless_visit(&caller)?;
    Ok(gate.action_state(&caller, last_segment(&uri), wait(&gate, &caller, &uri)?).await)
}

async fn no_route(State(gate): State<Arc<Gate>>, request: Request) -> Answer {
    let caller = gate.caller(bearer(request.headers()))?;
    let cause = format!(
        "the agent API has no route `{} {}`",
        inert(request.method().as_str(), 20),
        inert(request.uri().path(), 100)
    );
    Ok(gate.refuse(
        Some(&caller),
        None,
        &Refusal::new(Code::UnknownOperation, cause)
            .then("Use `GET /v1/operations`, then `POST /v1/operations/NAME`."),
    ))
}

/// Empty if there is none, which matches no token.
pub fn bearer(headers: &HeaderMap) -> &str {
    let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}

/// Names and ids need no percent-encoding, so one that has any is simply unknown.
fn last_segment(uri: &Uri) -> &str {
    uri.path().rsplit('/').next().unwrap_or_default()
}

fn wait(gate: &Gate, caller: &Caller, uri: &Uri) -> Result<Duration, Reply> {
    let wait = match uri.query().filter(|query| !query.is_empty()).map(|query| query.strip_prefix("wait=")) {
        None | Some(Some("")) => Ok(Duration::ZERO),
        Some(Some(seconds)) => parse_wait(seconds.parse().ok()),
        Some(None) => Err(Refusal::invalid("the only query here is `?wait=SECONDS`")),
    };
    wait.map_err(|refusal| gate.refuse(Some(caller), None, &refusal))
}

/// The one place where an outcome becomes an HTTP status.
pub fn status_of(outcome: Outcome) -> StatusCode {
    use Code::*;
    match outcome {
        Outcome::Described | Outcome::State(Status::Succeeded) => StatusCode::OK,
        Outcome::Created => StatusCode::CREATED,
        Outcome::State(Status::ConfirmationRequired | Status::InProgress | Status::Unknown) => {
            StatusCode::ACCEPTED
        }
        Outcome::State(Status::Partial) => StatusCode::MULTI_STATUS,
        Outcome::State(Status::Denied) => StatusCode::FORBIDDEN,
        Outcome::State(Status::Stale) => StatusCode::CONFLICT,
        Outcome::State(Status::Expired) => StatusCode::GONE,
        Outcome::State(Status::Failed) => StatusCode::BAD_GATEWAY,
        Outcome::Rejected { code, .. } => match code {
            InvalidArguments => StatusCode::BAD_REQUEST,
            Unauthenticated => StatusCode::UNAUTHORIZED,
            SessionPending | AccountNotAllowed | TargetNotAllowed => StatusCode::FORBIDDEN,
            UnknownOperation | UnknownAction | TargetNotFound => StatusCode::NOT_FOUND,
            AmbiguousTarget | WrongVersion | TargetBusy => StatusCode::CONFLICT,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            WrongType | WrongIdentity | WrongParent | RequirementFailed | TooManyTargets | NoVersion => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            RateLimited => StatusCode::TOO_MANY_REQUESTS,
            IncompleteListing | UpstreamError => StatusCode::BAD_GATEWAY,
            Unavailable | Paused => StatusCode::SERVICE_UNAVAILABLE,
        },
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let outcome = self.outcome();
        let mut response = Response::new(Body::from(self.into_json()));
        *response.status_mut() = status_of(outcome);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
        match outcome {
            Outcome::Rejected { code: Code::Unauthenticated, .. } => {
                drop(headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            Outcome::Rejected { retry_after: Some(wait), .. } => {
                drop(headers.insert(RETRY_AFTER, wait.as_secs().saturating_add(1).into()))
            }
            _ => {}
        }
        response
    }
}
