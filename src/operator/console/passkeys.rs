//! Adding a passkey, and finding out whose signed a statement.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use ifmatch_vault::{Contents, Digest, Invitation, Vault, VaultError};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::webauthn::{Assertion, Expected, Invalid, Registration};
use crate::base::lock;
use crate::gate::Approver;
use crate::operator::Operator;
use crate::operator::api::{Answer, Body, Shared};
use crate::operator::problem::Problem;
use crate::policy::Origin;

const TOO_LATE: &str = "that took too long, or was used already; try again";

/// Each passkey's highest counter since the server started.
#[derive(Default)]
pub(in crate::operator) struct Counters(Mutex<HashMap<String, u32>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Signed {
    challenge: String,
    assertion: Assertion,
}

pub(super) struct Proven {
    pub approver: Approver,
    /// All that is needed to check the signature again, with no other help.
    pub evidence: Value,
}

impl Signed {
    /// WebAuthn's challenge is the text `ifmatch PURPOSE CHALLENGE`, so the signed bytes themselves
    /// say what was agreed to.
    pub fn prove(self, operator: &Operator, purpose: &str) -> Result<Proven, Problem> {
        let (origin, contents) = (origin(operator)?, operator.gate.contents());
        let found = contents.approvers.values().find_map(|owner| {
            let mut passkeys = owner.passkeys.iter();
            let (name, passkey) =
                passkeys.find(|(_, passkey)| passkey.credential_id == self.assertion.credential_id)?;
            Some((operator.gate.approver_by_identity(&owner.token_hash)?, name, passkey))
        });
        let (approver, name, passkey) = found.ok_or_else(|| {
            Problem::unauthenticated("this passkey is no approver's; `ifmatch passkey add` lets you add one")
        })?;
        let statement = format!("ifmatch {purpose} {}", self.challenge);
        let count = self.assertion.verify(passkey, &Expected { origin, challenge: &statement })?;
        if !operator.challenges.spend(&self.challenge) {
            return Err(Problem::forbidden(TOO_LATE));
        }
        // A synced passkey keeps no counter, and says zero.
        let mut counters = lock(&operator.counters.0);
        let highest = counters.entry(passkey.credential_id.clone()).or_insert(passkey.sign_count);
        if *highest > 0 && count <= *highest {
            return Err(Problem::forbidden(
                "this passkey's counter went back, so it may have been copied; remove it and add another",
            ));
        }
        *highest = count;
        let mut evidence = json!(self.assertion);
        for (key, value) in [
            ("statement", json!(statement)),
            ("passkey", json!(name)),
            ("algorithm", json!(passkey.algorithm)),
            ("public_key", json!(passkey.public_key)),
        ] {
            evidence[key] = value;
        }
        Ok(Proven { approver, evidence })
    }
}

pub(super) async fn list(State(operator): Shared, approver: Approver) -> Answer {
    let contents = operator.gate.contents();
    let passkeys = contents.approvers.get(approver.name()).into_iter().flat_map(|owner| &owner.passkeys);
    let items: Vec<_> = passkeys
        .map(|(name, passkey)| json!({ "name": name, "credential_id": passkey.credential_id }))
        .collect();
    Ok(Json(json!({ "items": items })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Adding {
    /// What `ifmatch passkey add` printed.
    code: String,
    challenge: String,
    registration: Registration,
}

pub(super) async fn add(State(operator): Shared, approver: Approver, Body(adding): Body<Adding>) -> Answer {
    let statement = format!("ifmatch add-passkey {}", adding.challenge);
    let passkey =
        adding.registration.verify(&Expected { origin: origin(&operator)?, challenge: &statement })?;
    if !operator.challenges.spend(&adding.challenge) {
        return Err(Problem::forbidden(TOO_LATE));
    }
    with_vault(operator, move |vault, now| {
        vault.update(|contents| {
            let mut known = contents.approvers.values().flat_map(|owner| owner.passkeys.values());
            if known.any(|known| known.credential_id == passkey.credential_id) {
                return Err(Problem::forbidden("this passkey has been added already; make a new one"));
            }
            let (name, owner) = take_invitation(contents, &approver, &adding.code, now)?;
            let details = json!({ "approver": approver.name(), "name": name, "passkey": passkey });
            owner.passkeys.insert(name.clone(), passkey);
            contents.note("passkey_added", details);
            Ok(name)
        })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Code {
    code: String,
}

/// Spends nothing. Asked first, so that a wrong code leaves no useless passkey in the authenticator.
pub(super) async fn check_code(
    State(operator): Shared,
    approver: Approver,
    Body(Code { code }): Body<Code>,
) -> Answer {
    with_vault(operator, move |vault, now| Ok(take_invitation(&mut vault.read()?, &approver, &code, now)?.0))
        .await
}

/// Gives the name for the passkey, and its owner.
fn take_invitation<'a>(
    contents: &'a mut Contents,
    approver: &Approver,
    code: &str,
    now: Timestamp,
) -> Result<(String, &'a mut ifmatch_vault::Approver), Problem> {
    let fits = |it: &mut Invitation| it.code_hash == Digest::of(code.trim()) && now.as_second() < it.expires;
    let owner = contents.approvers.values_mut().find(|owner| owner.token_hash == approver.identity());
    owner.and_then(|owner| Some((owner.invitation.take_if(fits)?.name, owner))).ok_or_else(|| {
        Problem::forbidden(
            "this code is wrong, used, expired or someone else's; run `ifmatch passkey add` again",
        )
    })
}

/// Works on the file, off the async threads, and answers with the passkey's name.
async fn with_vault(
    operator: Arc<Operator>,
    work: impl FnOnce(&Vault, Timestamp) -> Result<String, Problem> + Send + 'static,
) -> Answer {
    let done = tokio::task::spawn_blocking(move || work(&operator.vault, operator.gate.clock().now())).await;
    Ok(Json(json!({ "name": done.map_err(|_| unavailable("the server is stopping; try again"))?? })))
}

fn origin(operator: &Operator) -> Result<&Origin, Problem> {
    operator.site.passkey_origin.as_ref().ok_or_else(|| {
        Problem::forbidden("passkeys need a host name; start the server with an https --public-url")
    })
}

fn unavailable(message: &str) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::forbidden(&invalid.to_string())
    }
}

impl From<VaultError> for Problem {
    fn from(error: VaultError) -> Self {
        unavailable(&error.to_string())
    }
}
