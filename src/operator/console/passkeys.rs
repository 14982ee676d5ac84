//! Adding a passkey, and finding out whose signed a statement.

use std::collections::HashMap;
use std::sync::Mutex;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use ifmatch_vault::{Contents, Digest, VaultError};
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
    let (code_hash, now) = (Digest::of(adding.code.trim()), operator.gate.clock().now().as_second());
    let store = move |contents: &mut Contents| {
        let mut known = contents.approvers.values().flat_map(|owner| owner.passkeys.values());
        if known.any(|known| known.credential_id == passkey.credential_id) {
            return Err(Problem::forbidden("this passkey has been added already; make a new one"));
        }
        let owner = contents.approvers.values_mut().find(|owner| owner.token_hash == approver.identity());
        let invited = owner.and_then(|owner| Some((owner.invitation.take()?, owner)));
        let (invitation, owner) = invited
            .filter(|(invitation, _)| invitation.code_hash == code_hash && now < invitation.expires)
            .ok_or_else(|| {
                Problem::forbidden(
                    "this code is wrong, used, expired or someone else's; run `ifmatch passkey add` again",
                )
            })?;
        let details = json!({ "approver": approver.name(), "name": invitation.name, "passkey": passkey });
        owner.passkeys.insert(invitation.name.clone(), passkey);
        contents.note("passkey_added", details);
        Ok(Json(json!({ "name": invitation.name })))
    };
    let stored = tokio::task::spawn_blocking(move || operator.vault.update(store)).await;
    stored.unwrap_or_else(|_| Err(unavailable("the server is stopping; try again")))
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
