//! The operator API: JSON over HTTP, with an approver's token.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use http::request::Parts;
use http::{StatusCode, Uri};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::agent::http::{bearer, read_body};
use crate::base::Id;
use crate::base::text::inert;
use crate::gate::{Approver, Denied, Gate, Verdict, parse_json};
use crate::ledger::{Decision, LedgerError, Status, Undecidable};

const ACTIONS_LISTED: usize = 100;
const MOST_ACTIONS_LISTED: usize = 1_000;

type Answer = Result<Json<Value>, Problem>;

pub(super) fn routes() -> Router<Arc<Gate>> {
    Router::new()
        .route("/v1/approvals", get(waiting))
        .route("/v1/approvals/{id}", post(decide))
        .route("/v1/actions", get(actions))
        .route("/v1/actions/{id}", get(detail))
        .route("/v1/actions/{id}/settle", post(settle))
        .route("/v1/sessions", get(sessions))
        .route("/v1/sessions/{id}", delete(end_session))
        .route("/v1/pause", get(pauses).post(set_paused))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
}

async fn waiting(State(gate): State<Arc<Gate>>, approver: Approver) -> Answer {
    Ok(Json(json!({ "items": gate.waiting(Some(&approver)).await? })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DecisionBody {
    decision: Decision,
    digest: String,
    comment: Option<String>,
}

async fn decide(
    State(gate): State<Arc<Gate>>,
    approver: Approver,
    Path(id): Path<Id>,
    Body(body): Body<DecisionBody>,
) -> Answer {
    // Text that is no digest is not the open card's either.
    let verdict = Verdict {
        decision: body.decision,
        digest: body.digest.parse().unwrap_or_default(),
        comment: body.comment,
        assertion: None,
    };
    gate.decide(&approver, &id, verdict).await?;
    Ok(Json(json!({ "id": id, "decision": body.decision })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ActionsQuery {
    status: Option<Status>,
    limit: Option<usize>,
}

async fn actions(State(gate): State<Arc<Gate>>, approver: Approver, uri: Uri) -> Answer {
    let Query(query) =
        Query::<ActionsQuery>::try_from_uri(&uri).map_err(|error| Problem::invalid(&error.body_text()))?;
    let limit = query.limit.unwrap_or(ACTIONS_LISTED);
    if limit > MOST_ACTIONS_LISTED {
        return Err(Problem::invalid(&format!(
            "`limit` is at most {MOST_ACTIONS_LISTED}; `ifmatch audit show` has the rest"
        )));
    }
    Ok(Json(json!({ "items": gate.actions(&approver, query.status, limit).await? })))
}

async fn detail(State(gate): State<Arc<Gate>>, approver: Approver, Path(id): Path<Id>) -> Answer {
    Ok(Json(json!(gate.detail(&approver, &id).await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettleBody {
    outcome: Status,
    comment: Option<String>,
}

async fn settle(
    State(gate): State<Arc<Gate>>,
    approver: Approver,
    Path(id): Path<Id>,
    Body(body): Body<SettleBody>,
) -> Answer {
    Ok(Json(json!({ "id": id, "status": gate.settle(&approver, &id, body.outcome, body.comment).await? })))
}

async fn sessions(State(gate): State<Arc<Gate>>, _: Approver) -> Answer {
    Ok(Json(json!({ "items": gate.sessions() })))
}

async fn end_session(State(gate): State<Arc<Gate>>, approver: Approver, Path(id): Path<Id>) -> Answer {
    gate.end_session(&approver, &id).await?;
    Ok(Json(json!({ "id": id, "status": "ended" })))
}

async fn pauses(State(gate): State<Arc<Gate>>, _: Approver) -> Answer {
    Ok(Json(json!(gate.pauses().await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PauseBody {
    paused: bool,
    agent: Option<String>,
    comment: Option<String>,
}

async fn set_paused(
    State(gate): State<Arc<Gate>>,
    approver: Approver,
    Body(body): Body<PauseBody>,
) -> Answer {
    Ok(Json(json!(gate.set_paused(&approver, body.paused, body.agent, body.comment).await?)))
}

async fn no_route(_: Approver) -> Problem {
    Problem(
        StatusCode::NOT_FOUND,
        "not_found",
        "the operator API has no such route; start from `GET /v1/approvals`".into(),
    )
}

impl FromRequestParts<Arc<Gate>> for Approver {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, gate: &Arc<Gate>) -> Result<Self, Problem> {
        let message = "this is not an approver's token; use the one that `ifmatch approver add` printed";
        gate.approver(bearer(&parts.headers))
            .ok_or_else(|| Problem(StatusCode::UNAUTHORIZED, "unauthenticated", message.into()))
    }
}

/// A JSON body, read as strictly as an agent's.
struct Body<T>(T);

impl<T: DeserializeOwned> FromRequest<Arc<Gate>> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, gate: &Arc<Gate>) -> Result<Self, Problem> {
        let (head, body) = request.into_parts();
        let fields = read_body(&head.headers, body, gate.limits())
            .await
            .and_then(|body| parse_json(&body, gate.limits()));
        let fields = fields.map_err(|refusal| Problem::invalid(&refusal.cause))?;
        serde_json::from_value(fields.into()).map(Self).map_err(|error| Problem::invalid(&error.to_string()))
    }
}

/// A refusal: its status, code and message.
pub struct Problem(StatusCode, &'static str, String);

impl Problem {
    fn invalid(cause: &str) -> Self {
        Self(StatusCode::BAD_REQUEST, "invalid_arguments", inert(cause, 500))
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        let (status, code) = match denied {
            Denied::NotFound | Denied::NoSuchAgent => (StatusCode::NOT_FOUND, "not_found"),
            Denied::NotYours => (StatusCode::FORBIDDEN, "not_allowed"),
            Denied::Undecidable(Undecidable::NeedsPasskey) => (StatusCode::FORBIDDEN, "passkey_required"),
            Denied::Undecidable(_) | Denied::SessionDecided | Denied::NotUnknown(_) => {
                (StatusCode::CONFLICT, "conflict")
            }
            Denied::NotAnOutcome => (StatusCode::BAD_REQUEST, "invalid_arguments"),
            Denied::Ledger(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        Self(status, code, denied.to_string())
    }
}

impl From<LedgerError> for Problem {
    fn from(error: LedgerError) -> Self {
        Denied::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "status": "rejected", "error": { "code": self.1, "message": self.2 } })))
            .into_response()
    }
}
