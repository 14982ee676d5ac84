//! OAuth 2's client credentials and refresh token grants (RFC 6749, sections 4.4 and 6).

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ifmatch_vault::{Secret, SecretText, Vault, VaultError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::token::{Issued, Line, field};
use crate::base::lock;
use crate::policy::{Body, Encoding, Grant, OAuthFlow, scalar_text};
use crate::upstream::Scrubber;

/// A refresh token that is used twice may revoke its whole grant. So all services that share
/// a secret, and a service before and after its policy is edited, take turns with one client.
static CLIENTS: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<Client>>>> = Mutex::new(BTreeMap::new());

pub struct OAuth2 {
    flow: OAuthFlow,
    name: String,
    revision: String,
    client: Arc<tokio::sync::Mutex<Client>>,
}

/// The secret, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
struct Client {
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
        let client = serde_json::from_str::<Client>(secret.value.expose_secret()).ok();
        let client = match flow.grant {
            Grant::ClientCredentials => client
                .filter(|client| client.client_secret.is_some())
                .ok_or("JSON with `client_id` and `client_secret`")?,
            Grant::RefreshToken => client.filter(|client| client.refresh_token.is_some()).ok_or(
                "JSON with `client_id`, `refresh_token` and, unless the client is public, `client_secret`",
            )?,
        };
        scrubber.learn(
            [&client.client_secret, &client.refresh_token]
                .into_iter()
                .flatten()
                .map(SecretText::expose_secret),
        );

        let mut clients = lock(&CLIENTS);
        clients.retain(|_, client| client.strong_count() > 0);
        let client =
            clients.get(&secret.revision).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(client.into()));
        clients.insert(secret.revision.clone(), Arc::downgrade(&client));
        Ok(Self { flow: flow.clone(), name: name.into(), revision: secret.revision.clone(), client })
    }

    pub async fn issue(&self, line: &Line<'_>) -> Result<Issued, String> {
        let mut client = self.client.lock().await;
        let (authorization, form) = self.request(&client);
        let body = Body { encoding: Encoding::Form, value: form };
        let answer = line.post(&self.flow.token_url, authorization.as_deref(), Some(body)).await?;
        if let (Grant::RefreshToken, Some(next)) = (self.flow.grant, field(&answer, "refresh_token")) {
            line.shared.scrubber.learn([next.expose_secret()]);
            // Kept even if it cannot be stored, so that the next attempt can try again.
            client.refresh_token = Some(next);
            self.store(&client, line.shared.vault.clone()).await?;
        }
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

    /// The `Authorization` header, if any, and the form.
    fn request(&self, client: &Client) -> (Option<String>, Value) {
        let mut form =
            Value::Object(self.flow.form.iter().map(|(key, value)| (key.clone(), json!(value))).collect());
        match self.flow.grant {
            Grant::ClientCredentials => form["grant_type"] = "client_credentials".into(),
            Grant::RefreshToken => {
                (form["grant_type"], form["refresh_token"]) =
                    ("refresh_token".into(), json!(client.refresh_token))
            }
        }
        match client.client_secret.as_ref().map(SecretText::expose_secret) {
            Some(secret) if !self.flow.client_in_form => {
                let pair = [client.client_id.as_str(), secret]
                    .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
                return (Some(format!("Basic {}", BASE64_STANDARD.encode(pair.join(":")))), form);
            }
            Some(secret) => form["client_secret"] = secret.into(),
            None => {}
        }
        form["client_id"] = client.client_id.as_str().into();
        (None, form)
    }

    /// Keeps the secret's revision, so that no card goes stale. A secret that an operator
    /// has replaced meanwhile is left alone.
    async fn store(&self, client: &Client, vault: Option<Arc<Vault>>) -> Result<(), String> {
        let (name, revision, value) = (self.name.clone(), self.revision.clone(), json!(client).to_string());
        let write = move |vault: Arc<Vault>| {
            let outdated =
                |secret: &Secret| secret.revision == revision && secret.value.expose_secret() != value;
            if !vault.read()?.secrets.get(&name).is_some_and(outdated) {
                return Ok(());
            }
            vault.update(|contents| {
                if let Some(secret) = contents.secrets.get_mut(&name).filter(|secret| outdated(secret)) {
                    secret.value = value.clone().into();
                    contents.note("secret_rotated", json!({ "name": name, "revision": revision }));
                }
                Ok::<_, VaultError>(())
            })
        };
        let vault = vault.ok_or("there is no vault to store the new refresh token in")?;
        match tokio::task::spawn_blocking(move || write(vault)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => {
                tracing::error!("the rotated refresh token of `{}` could not be stored: {error}", self.name);
                Err("the new refresh token could not be stored; an operator must make the vault writable"
                    .into())
            }
            Err(_) => Err("the server is stopping".into()),
        }
    }
}
