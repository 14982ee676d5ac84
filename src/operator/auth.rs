//! Which approver a request is from: by token, by signature, or by console sign-in.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use ifmatch_vault::{Digest, TokenKind, random_bytes};
use tokio::time::Instant;

use super::Operator;
use super::api::{Shared, small_body};
use super::problem::Problem;
use super::signing::{Message, PROOF, Signature};
use crate::agent::http::bearer;
use crate::base::{Clock, Deadline, lock};
use crate::gate::Approver;

const SIGN_IN_LIFE: Duration = Duration::from_secs(12 * 60 * 60);
/// For each approver. The oldest gives way.
const MOST_SIGN_INS: usize = 20;
const FREE_FAILURES: u32 = 10;
const FAILURES_FORGOTTEN: Duration = Duration::from_secs(60);
const FAILURE_DELAY: Duration = Duration::from_secs(1);

pub const NOT_A_TOKEN: &str =
    "this is not an approver's token; use the one that `ifmatch approver add` printed";
/// It must not invite anyone to hand an agent an approver's token.
const WRONG_LISTENER: &str = "this is the approvers' listener, and the token is not an approver's but an agent's; \
    agents use the address of `ifmatch serve --listen`";

impl FromRequestParts<Arc<Operator>> for Approver {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, operator: &Arc<Operator>) -> Result<Self, Problem> {
        let (gate, token) = (&operator.gate, bearer(&parts.headers));
        let signed = parts.extensions.remove();
        signed
            .or_else(|| gate.approver_by_identity(&operator.sign_ins.identity(token, gate.clock())?))
            .or_else(|| gate.approver(token))
            .ok_or_else(|| match TokenKind::of(token) {
                Some(TokenKind::Agent | TokenKind::Session) => Problem::unauthenticated(WRONG_LISTENER),
                _ => Problem::unauthenticated(NOT_A_TOKEN),
            })
    }
}

/// Names the approver of a rightly signed request, and signs the answer. Any other request goes
/// on as it came, to stand or fall by its bearer token.
pub(super) async fn signed(
    State(operator): Shared,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let header = request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    let Some(signature) = header.and_then(Signature::parse) else { return Ok(next.run(request).await) };
    let (gate, (mut head, body)) = (&operator.gate, request.into_parts());
    let body = small_body(body).await?;
    let path_and_query = head.uri.path_and_query().map_or("", |target| target.as_str());
    let message = Message { method: &head.method, path_and_query, body: &body };
    let signer = gate.contents().approvers.values().find_map(|approver| {
        let key = approver.signing_key.clone()?;
        signature.is_by(&key, &message).then_some((gate.approver_by_identity(&approver.token_hash)?, key))
    });
    let Some((approver, key)) = signer.filter(|_| operator.challenges.spend(&signature.challenge)) else {
        return Ok(next.run(Request::from_parts(head, body.into())).await);
    };
    head.extensions.insert(approver);
    let (mut head, body) = next.run(Request::from_parts(head, body.into())).await.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let proof = signature.prove(&key, &head.status, &body).to_string();
    head.headers.extend(HeaderValue::try_from(proof).map(|proof| (PROOF, proof)));
    Ok(Response::from_parts(head, Body::from(body)))
}

/// Delays the answer to a failure once there have been many. A right token is never held up or
/// refused, or an agent could lock the approvers out by failing on purpose.
pub(super) async fn slow_failures(State(operator): Shared, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    if response.status() != StatusCode::UNAUTHORIZED || operator.failures.count() <= FREE_FAILURES {
        return response;
    }
    tokio::time::sleep(FAILURE_DELAY).await;
    ([(RETRY_AFTER, FAILURE_DELAY.as_secs())], response).into_response()
}

/// How many failures there have been since the last quiet minute, and when the latest was.
#[derive(Default)]
pub(super) struct Failures(Mutex<Option<(u32, Instant)>>);

impl Failures {
    fn count(&self) -> u32 {
        let mut failures = lock(&self.0);
        let recent = failures.filter(|(_, latest)| latest.elapsed() < FAILURES_FORGOTTEN);
        failures.insert((recent.map_or(1, |(count, _)| count.saturating_add(1)), Instant::now())).0
    }
}

/// The console's sign-ins, by the hash of their token.
///
/// The token is no cookie, since a browser sends a cookie to every port of a host, an agent's
/// too. Nor does it outlive this process, so whatever takes over the port finds nothing of use.
#[derive(Default)]
pub(super) struct SignIns(Mutex<HashMap<Digest, SignIn>>);

struct SignIn {
    identity: Digest,
    ends: Deadline,
}

impl SignIns {
    pub fn open(&self, approver: &Approver, clock: &Clock) -> String {
        let (identity, token) =
            (approver.identity(), format!("ifm_console_{}", hex::encode(random_bytes::<32>())));
        let mut open = lock(&self.0);
        open.retain(|_, sign_in| !clock.passed(sign_in.ends));
        let theirs = || open.iter().filter(|(_, sign_in)| sign_in.identity == identity);
        let oldest = theirs().min_by_key(|(_, sign_in)| sign_in.ends.wall).map(|(hash, _)| *hash);
        if let Some(oldest) = oldest.filter(|_| theirs().count() >= MOST_SIGN_INS) {
            open.remove(&oldest);
        }
        open.insert(Digest::of(&token), SignIn { identity, ends: clock.after(SIGN_IN_LIFE) });
        token
    }

    pub fn close(&self, token: &str) {
        lock(&self.0).remove(&Digest::of(token));
    }

    fn identity(&self, token: &str, clock: &Clock) -> Option<Digest> {
        let open = lock(&self.0);
        open.get(&Digest::of(token))
            .filter(|sign_in| !clock.passed(sign_in.ends))
            .map(|sign_in| sign_in.identity)
    }
}
