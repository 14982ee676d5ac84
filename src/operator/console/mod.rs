//! The web console: fixed files, and the routes that only they use. A page holds no data and
//! grants nothing; its script signs in and then uses the operator API like any other client.

mod passkeys;
mod webauthn;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use ifmatch_vault::{Digest, SecretText};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use passkeys::Counters;
use passkeys::Signed;

use super::api::{Answer, Body, Shared};
use super::auth::NOT_A_TOKEN;
use super::card::Card;
use super::problem::Problem;
use super::view::full_list;
use super::{Operator, Peer};
use crate::agent::http::bearer;
use crate::base::Id;
use crate::base::text::inert;
use crate::gate::{Approver, Offer, Verdict};
use crate::ledger::Decision;

const PAGES: [&str; 6] = ["/", "/approvals/{id}", "/activity", "/sessions", "/operations", "/passkeys"];
const ACTIONS_LISTED: usize = 100;

macro_rules! assets {
    ($($name:literal: $type:literal,)+) => {
        [$((concat!("/assets/", $name), concat!($type, "; charset=utf-8"), include_str!(concat!("assets/", $name)))),+]
    };
}

const ASSETS: [(&str, &str, &str); 9] = assets! {
    "console.css": "text/css",
    "icon.svg": "image/svg+xml",
    "api.js": "text/javascript",
    "card.js": "text/javascript",
    "decide.js": "text/javascript",
    "dom.js": "text/javascript",
    "main.js": "text/javascript",
    "pages.js": "text/javascript",
    "passkey.js": "text/javascript",
};

pub(super) fn routes() -> Router<Arc<Operator>> {
    let pages = PAGES.map(|path| (path, "text/html; charset=utf-8", include_str!("assets/index.html")));
    let files = pages.into_iter().chain(ASSETS).fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    });
    files
        .route("/console/site", get(site))
        .route("/console/sign-in", post(sign_in).delete(sign_out))
        .route("/console/queue", get(queue))
        .route("/console/activity", get(activity))
        .route("/console/operations", get(operations))
        .route("/console/cards/{id}", get(card))
        .route("/console/cards/{id}/targets", get(targets))
        .route("/console/cards/{id}/approve", post(approve))
        .route("/console/passkeys", get(passkeys::list).post(passkeys::add))
        .route("/console/passkeys/code", post(passkeys::check_code))
}

async fn site(State(operator): Shared) -> Json<Value> {
    let passkey_origin = operator.site.passkey_origin.as_ref().map(ToString::to_string);
    Json(json!({ "url": operator.gate.operator_url(), "passkey_origin": passkey_origin }))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Credential {
    Token(SecretText),
    Passkey(Signed),
}

async fn sign_in(
    State(operator): Shared,
    Extension(peer): Extension<Peer>,
    Body(credential): Body<Credential>,
) -> Answer {
    let gate = &operator.gate;
    let (approver, with) = match credential {
        Credential::Token(token) => {
            let approver = gate.approver(token.expose_secret().trim());
            (approver.ok_or_else(|| Problem::unauthenticated(NOT_A_TOKEN))?, "token")
        }
        Credential::Passkey(signed) => (
            signed.prove(&operator, "sign-in").inspect_err(|_| gate.count_failed_sign_in())?.approver,
            "passkey",
        ),
    };
    let details =
        json!({ "approver": approver.name(), "at": "console", "with": with, "from": peer.remote.ip() });
    gate.audit("signed_in", details);
    let token = operator.sign_ins.open(&approver, gate.clock());
    Ok(Json(json!({ "token": token, "approver": approver.name(), "with": with })))
}

async fn sign_out(State(operator): Shared, _: Approver, headers: HeaderMap) -> Json<Value> {
    operator.sign_ins.close(bearer(&headers));
    Json(json!({}))
}

/// With the server's time, so that a countdown is right where the browser's clock is not.
async fn queue(State(operator): Shared, approver: Approver) -> Answer {
    let gate = &operator.gate;
    let cards: Vec<_> = gate.waiting(Some(&approver)).await?.iter().map(Card::waiting).collect();
    Ok(Json(json!({ "cards": cards, "pauses": gate.pauses().await?, "now": gate.clock().now() })))
}

async fn activity(State(operator): Shared, approver: Approver) -> Answer {
    let actions = operator.gate.actions(&approver, None, ACTIONS_LISTED).await?;
    Ok(Json(json!({ "items": actions.into_iter().map(Card::action).collect::<Vec<_>>() })))
}

async fn operations(State(operator): Shared, approver: Approver) -> Answer {
    let describe = |offer: &Arc<Offer>| {
        let action = &offer.action;
        json!({
            "name": action.name,
            "description": inert(&action.description, 1_000),
            "reversible": action.change().map(|change| change.reversible),
            "approval": action.approval.fixed(),
            "approvals": action.approval.people,
            "passkey": action.approval.passkey,
            "yours": approver.may_approve(&action.name),
            "problem": offer.problem().map(ToString::to_string),
        })
    };
    Ok(Json(json!({ "items": operator.gate.offers().iter().map(describe).collect::<Vec<_>>() })))
}

async fn card(State(operator): Shared, approver: Approver, Path(id): Path<Id>) -> Answer {
    let card = match operator.gate.sessions().iter().find(|session| session.id == id) {
        Some(session) => Card::session(session),
        None => Card::action(operator.gate.action(&approver, &id).await?),
    };
    Ok(Json(json!(card)))
}

async fn targets(State(operator): Shared, approver: Approver, Path(id): Path<Id>) -> Answer {
    Ok(Json(json!({ "items": full_list(&operator.gate.detail(&approver, &id).await?) })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Approving {
    digest: Digest,
    comment: Option<String>,
    passkey: Signed,
}

/// With a passkey. An approval without one goes through the operator API.
async fn approve(
    State(operator): Shared,
    approver: Approver,
    Path(id): Path<Id>,
    Body(Approving { digest, comment, passkey }): Body<Approving>,
) -> Answer {
    let proven = passkey
        .prove(&operator, &format!("approve {id} {digest}"))
        .and_then(|proven| match proven.approver.identity() == approver.identity() {
            true => Ok(proven),
            false => Err(Problem::forbidden(
                "this passkey is another approver's; use your own, or sign in as them",
            )),
        })
        .inspect_err(|problem| operator.gate.record_refused_decision(&approver, &id, problem))?;
    let verdict = Verdict { decision: Decision::Approve, digest, comment, assertion: Some(proven.evidence) };
    operator.gate.decide(&approver, &id, verdict).await?;
    Ok(Json(json!({ "id": id, "decision": Decision::Approve })))
}
