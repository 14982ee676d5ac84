//! The operator API: JSON over HTTP, with an approver's token.

use std::sync::Arc;

use axum::extract::{FromRequest, Path, Query, Request, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::{StatusCode, Uri};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Operator;
use super::problem::Problem;
use crate::agent::body::read_body;
use crate::base::{Clock, Id};
use crate::gate::{Approver, ApproverDecision, HistoryQuery, Refusal, parse_json};
use crate::ledger::{ActionFilter, Decision, GrantTerms, Settlement, Status, Targets};

const ACTIONS_LISTED: usize = 100;
const MOST_ACTIONS_LISTED: usize = 1_000;

pub(super) type Answer = Result<Json<Value>, Problem>;
pub(super) type Shared = State<Arc<Operator>>;

pub(super) fn routes() -> Router<Arc<Operator>> {
    Router::new()
        .route("/v1/challenge", get(challenge))
        .route("/v1/approvals", get(waiting))
        .route("/v1/approvals/{id}", post(decide))
        .route("/v1/actions", get(actions))
        .route("/v1/actions/{id}", get(detail))
        .route("/v1/actions/{id}/settle", post(settle))
        .route("/v1/actions/{id}/undo", post(undo))
        .route("/v1/grants", get(grants))
        .route("/v1/grants/{id}", delete(revoke_grant))
        .route("/v1/sessions", get(sessions))
        .route("/v1/sessions/{id}", delete(end_session))
        .route("/v1/pause", get(pauses).post(set_paused))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
}

/// Issues a challenge to sign. This route needs no token, and stores nothing.
async fn challenge(State(operator): Shared) -> Json<Value> {
    Json(json!({ "challenge": operator.challenges.issue() }))
}

async fn waiting(State(operator): Shared, approver: Approver) -> Answer {
    Ok(Json(json!({ "items": operator.api.waiting(Some(&approver)).await? })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DecisionBody {
    decision: Decision,
    digest: String,
    comment: Option<String>,
    grant: Option<GrantTerms>,
}

async fn decide(
    State(operator): Shared,
    approver: Approver,
    Path(id): Path<Id>,
    Body(body): Body<DecisionBody>,
) -> Answer {
    let verdict = ApproverDecision {
        decision: body.decision,
        // A malformed digest becomes the default one, which the gate refuses as not matching the card.
        digest: body.digest.parse().unwrap_or_default(),
        comment: body.comment,
        assertion: None,
        grant: body.grant,
    };
    let mut answer = json!({ "id": id, "decision": body.decision });
    if let Some(grant) = operator.api.decide(&approver, &id, verdict).await? {
        answer["grant"] = json!(grant);
    }
    Ok(Json(answer))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ActionsQuery {
    status: Option<Status>,
    agent: Option<String>,
    target: Option<String>,
    operation: Option<String>,
    search: Option<String>,
    since: Option<String>,
    until: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

async fn actions(State(operator): Shared, approver: Approver, uri: Uri) -> Answer {
    let query = history_query(&uri, operator.api.clock())?;
    Ok(Json(json!(operator.api.history(&approver, query).await?)))
}

pub(super) fn history_query(uri: &Uri, clock: &Clock) -> Result<HistoryQuery, Problem> {
    let Query(query) =
        Query::<ActionsQuery>::try_from_uri(uri).map_err(|error| Problem::invalid(&error.body_text()))?;
    let limit = query.limit.unwrap_or(ACTIONS_LISTED);
    if limit > MOST_ACTIONS_LISTED {
        return Err(Problem::invalid(&format!(
            "`limit` is at most {MOST_ACTIONS_LISTED}; send an answer's `next` as `cursor` for more"
        )));
    }
    let malformed =
        |name: &str, advice: &str| Problem::invalid(&format!("`{name}` cannot be read; {advice}"));
    let time = |name: &str, text: Option<String>| {
        text.map(|text| clock.parse_time(&text)).transpose().map_err(|advice| malformed(name, advice))
    };
    let cursor = query.cursor.map(|text| text.parse()).transpose();
    Ok(HistoryQuery {
        filter: ActionFilter {
            status: query.status,
            agent: query.agent,
            since: time("since", query.since)?,
            until: time("until", query.until)?,
        },
        operation: query.operation,
        target: query.target,
        search: query.search,
        cursor: cursor.map_err(|advice| malformed("cursor", advice))?,
        limit,
    })
}

async fn detail(State(operator): Shared, approver: Approver, Path(id): Path<Id>) -> Answer {
    Ok(Json(json!(operator.api.detail(&approver, &id).await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettleBody {
    outcome: Status,
    targets: Option<Vec<String>>,
    #[serde(default)]
    all: bool,
    comment: Option<String>,
}

async fn settle(
    State(operator): Shared,
    approver: Approver,
    Path(id): Path<Id>,
    Body(body): Body<SettleBody>,
) -> Answer {
    let targets = match body.targets {
        None if body.all => Targets::All,
        None => Targets::Only,
        Some(_) if body.all => return Err(Problem::invalid("send `targets` or `all`, not both")),
        Some(ids) if ids.is_empty() => {
            return Err(Problem::invalid("`targets` is empty; give at least one id"));
        }
        Some(ids) => Targets::Ids(ids),
    };
    let settlement = Settlement { outcome: body.outcome, targets, comment: body.comment };
    let status = operator.api.settle(&approver, &id, settlement).await?;
    Ok(Json(json!({ "id": id, "status": status })))
}

async fn undo(
    State(operator): Shared,
    approver: Approver,
    Path(id): Path<Id>,
    Body(Empty {}): Body<Empty>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let card = operator.api.undo(&approver, &id).await?;
    Ok((StatusCode::CREATED, Json(json!({ "id": card.id, "digest": card.digest, "summary": card.summary }))))
}

/// A field that was ignored, such as `targets`, would make an undo reach further than its sender meant.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Empty {}

async fn grants(State(operator): Shared, approver: Approver) -> Answer {
    Ok(Json(json!({ "items": operator.api.grants(&approver).await? })))
}

async fn revoke_grant(State(operator): Shared, approver: Approver, Path(id): Path<Id>) -> Answer {
    operator.api.revoke_grant(&approver, &id).await?;
    Ok(Json(json!({ "id": id, "status": "revoked" })))
}

async fn sessions(State(operator): Shared, approver: Approver) -> Answer {
    Ok(Json(json!({ "items": operator.api.sessions(Some(&approver)) })))
}

async fn end_session(State(operator): Shared, approver: Approver, Path(id): Path<Id>) -> Answer {
    operator.api.end_session(&approver, &id).await?;
    Ok(Json(json!({ "id": id, "status": "ended" })))
}

async fn pauses(State(operator): Shared, _: Approver) -> Answer {
    Ok(Json(json!(operator.api.pauses().await?)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PauseBody {
    paused: bool,
    agent: Option<String>,
    comment: Option<String>,
}

async fn set_paused(State(operator): Shared, approver: Approver, Body(body): Body<PauseBody>) -> Answer {
    let pauses = operator.api.set_paused(&approver, body.paused, body.agent, body.comment).await?;
    Ok(Json(json!(pauses)))
}

async fn no_route(_: Approver) -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "not_found",
        "the operator API has no such route; start from `GET /v1/approvals`",
    )
}

/// Reads a request's body. The limit is small, because some bodies are read before the sender is
/// authenticated.
pub(super) async fn small_body(body: axum::body::Body) -> Result<Bytes, Problem> {
    const MOST_KIB: usize = 64;
    let check_length = |bytes| {
        if bytes > MOST_KIB << 10 {
            return Err(Refusal::invalid(format!("the body is over {MOST_KIB} KiB; send a shorter one")));
        }
        Ok(())
    };
    read_body(body, check_length).await.map_err(|refusal| Problem::invalid(&refusal.cause))
}

/// A JSON body, read as strictly as an agent's.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Operator>> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, operator: &Arc<Operator>) -> Result<Self, Problem> {
        let body = small_body(request.into_body()).await?;
        let fields =
            parse_json(&body, operator.api.limits()).map_err(|refusal| Problem::invalid(&refusal.cause))?;
        serde_json::from_value(fields.into()).map(Self).map_err(|error| Problem::invalid(&error.to_string()))
    }
}
