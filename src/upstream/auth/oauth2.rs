//! OAuth 2's client credentials and refresh token grants (RFC 6749, sections 4.4 and 6).

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ifmatch_vault::{Contents, Digest, Secret, SecretText, Vault, VaultError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::token::{Issued, Line, field};
use crate::base::lock;
use crate::policy::{Body, Encoding, Grant, OAuthFlow, scalar_text};
use crate::upstream::Scrubber;

/// A grant's newest refresh token. Whoever holds the lock may use it.
type Newest = tokio::sync::Mutex<SecretText>;

/// From each refresh token that a grant has had, to its newest. Using one twice may revoke the
/// grant, so services that share a secret, and one service before and after an edit, take turns.
static GRANTS: Mutex<BTreeMap<Digest, Weak<Newest>>> = Mutex::new(BTreeMap::new());

pub struct OAuth2 {
    flow: OAuthFlow,
    name: String,
    revision: String,
    client_id: String,
    client_secret: Option<SecretText>,
    /// `None` for client credentials.
    refresh_token: Option<Arc<Newest>>,
}

#[derive(Deserialize)]
struct Stored {
    client_id: String,
    client_secret: Option<SecretText>,
    refresh_token: Option<SecretText>,
}

impl OAuth2 {
    /// The error is the form that the secret must have.
    pub fn new(
        flow: &OAuthFlow,
        name: &str,
        secret: &Secret,
        scrubber: &Scrubber,
    ) -> Result<Self, &'static str> {
        let form = match flow.grant {
            Grant::ClientCredentials => "JSON with `client_id` and `client_secret`",
            Grant::RefreshToken => {
                "JSON with `client_id`, `refresh_token` and, unless the client is public, `client_secret`"
            }
        };
        let Stored { client_id, client_secret, refresh_token } =
            serde_json::from_str(secret.value.expose_secret()).map_err(|_| form)?;
        scrubber.learn(name, client_secret.iter().chain(&refresh_token).map(SecretText::expose_secret));
        let refresh_token = match flow.grant {
            Grant::ClientCredentials if client_secret.is_none() => return Err(form),
            Grant::ClientCredentials => None,
            Grant::RefreshToken if secret.source.is_some() => {
                return Err(
                    "in the vault itself, and not from a file or command, so that a rotated refresh token can be stored",
                );
            }
            Grant::RefreshToken => Some(grant_of(refresh_token.ok_or(form)?)),
        };
        let (flow, name, revision) = (flow.clone(), name.to_owned(), secret.revision.clone());
        Ok(Self { flow, name, revision, client_id, client_secret, refresh_token })
    }

    pub async fn issue(&self, line: &Line<'_>) -> Result<Issued, String> {
        let answer = match &self.refresh_token {
            None => self.ask(line, json!({ "grant_type": "client_credentials" })).await?,
            Some(grant) => self.refresh(line, grant).await?,
        };
        if answer["token_type"].as_str().is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            return Err("the token is not a bearer token".into());
        }
        Ok(Issued {
            token: field(&answer, "access_token").ok_or("the answer holds no `access_token`")?,
            life: scalar_text(&answer["expires_in"])
                .and_then(|text| text.parse().ok())
                .map(Duration::from_secs),
        })
    }

    async fn refresh(&self, line: &Line<'_>, grant: &Arc<Newest>) -> Result<Value, String> {
        let mut newest = grant.lock().await;
        let form = json!({ "grant_type": "refresh_token", "refresh_token": newest.expose_secret() });
        let answer = self.ask(line, form).await?;
        if let Some(next) = field(&answer, "refresh_token") {
            line.shared
                .scrubber
                .learn(&self.name, self.client_secret.iter().chain([&next]).map(SecretText::expose_secret));
            lock(&GRANTS).insert(Digest::of(next.expose_secret()), Arc::downgrade(grant));
            // Kept even if it cannot be stored, so that the next attempt can try again.
            *newest = next;
        }
        let vault = line.shared.vault.clone().ok_or("there is no vault to store a refresh token in")?;
        let (name, revision, token) = (self.name.clone(), self.revision.clone(), newest.clone());
        let stored = tokio::task::spawn_blocking(move || store(&vault, &name, &revision, &token));
        if let Err(error) = stored.await.map_err(|_| "the server is stopping")? {
            tracing::error!("the rotated refresh token of `{}` could not be stored: {error}", self.name);
            return Err(
                "the new refresh token could not be stored; an operator must read the server's log".into()
            );
        }
        Ok(answer)
    }

    async fn ask(&self, line: &Line<'_>, mut form: Value) -> Result<Value, String> {
        self.flow.form.iter().for_each(|(key, value)| form[key] = value.as_str().into());
        let authorization = match self.client_secret.as_ref().map(SecretText::expose_secret) {
            Some(secret) if !self.flow.client_in_form => {
                let pair = [self.client_id.as_str(), secret]
                    .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
                Some(format!("Basic {}", BASE64_STANDARD.encode(pair.join(":"))))
            }
            secret => {
                form["client_id"] = self.client_id.as_str().into();
                secret.into_iter().for_each(|secret| form["client_secret"] = secret.into());
                None
            }
        };
        let body = Body { encoding: Encoding::Form, value: form };
        line.post(&self.flow.token_url, authorization.as_deref(), Some(body)).await
    }
}

fn grant_of(token: SecretText) -> Arc<Newest> {
    let (mut grants, digest) = (lock(&GRANTS), Digest::of(token.expose_secret()));
    grants.retain(|_, grant| grant.strong_count() > 0);
    let grant = grants.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(token.into()));
    grants.insert(digest, Arc::downgrade(&grant));
    grant
}

/// Keeps the secret's revision, so that no card goes stale. It leaves alone a secret that an
/// operator has replaced meanwhile, and one whose value the vault does not hold.
fn store(vault: &Vault, name: &str, revision: &str, token: &SecretText) -> Result<(), VaultError> {
    let rotate = |contents: &mut Contents| {
        let secret = contents.secrets.get_mut(name).filter(|secret| secret.revision == revision)?;
        let mut fields: Value = serde_json::from_str(secret.value.expose_secret()).ok()?;
        *fields.get_mut("refresh_token").filter(|old| **old != token.expose_secret())? =
            token.expose_secret().into();
        secret.value = fields.to_string().into();
        contents.note("secret_rotated", json!({ "name": name, "revision": revision }));
        Some(())
    };
    // On a copy first, so that a token which never rotates needs no writable vault.
    match rotate(&mut vault.read()?) {
        Some(()) => vault.update(|contents| Ok(rotate(contents))).map(drop),
        None => Ok(()),
    }
}
