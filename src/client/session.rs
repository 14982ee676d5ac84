//! The session in which an agent's command works: one inherited from the environment, or one of its own.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::http::{Answer, Client, StreamOrAnswer, Unanswered};
use super::lease::Lease;
use crate::base::SecretText;
use crate::base::{Failure, Result, prompt};
use crate::upstream::Payload;

pub const URL: &str = "IFMATCH_URL";
pub const SESSION: &str = "IFMATCH_SESSION";
pub const TOKEN: &str = "IFMATCH_TOKEN";
pub const TOKEN_FILE: &str = "IFMATCH_TOKEN_FILE";
/// A server that hangs must not keep a finished command from exiting.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Session {
    client: Client,
    token: SecretText,
    /// For a session that was opened here: its lease, and the task that keeps renewing that.
    lease: Option<(Lease, AbortOnDropHandle<()>)>,
}

impl Session {
    /// Uses the session in `IFMATCH_SESSION` if that is set, or else opens one with `label`.
    pub async fn from_env(client: Client, label: &str) -> Result<Self> {
        match Self::inherited(&client) {
            Some(session) => Ok(session),
            None => Self::open(client, &agent_token()?, label).await,
        }
    }

    pub fn inherited(client: &Client) -> Option<Self> {
        variable(SESSION).map(|token| Self {
            client: client.clone(),
            token: SecretText::from(token),
            lease: None,
        })
    }

    pub async fn open(client: Client, agent_token: &SecretText, label: &str) -> Result<Self> {
        let opened = client
            .send(
                Method::POST,
                "/v1/sessions",
                agent_token.expose_secret(),
                Some(&json!({ "label": label, "leased": true })),
            )
            .await?
            .accepted()?;
        let secret = |field: &str| SecretText::from(opened[field].as_str().unwrap_or_default().to_owned());
        let lease = Lease::new(client.clone(), secret("token"), secret("lease_token"));
        let renewing = AbortOnDropHandle::new(tokio::spawn(lease.clone().keep_renewing()));
        Ok(Self { client, token: secret("token"), lease: Some((lease, renewing)) })
    }

    /// Returns true if this process opened the session, and so must end it.
    pub fn is_own(&self) -> bool {
        self.lease.is_some()
    }

    /// Returns true if this process opened the session, and it is gone without a person having ended it.
    pub fn may_be_replaced(&self) -> bool {
        self.lease.as_ref().is_some_and(|(lease, _)| lease.ran_out())
    }

    pub fn token(&self) -> &SecretText {
        &self.token
    }

    /// Returns the session's state once a person has decided on it, or `wait` gives no more time.
    pub async fn approved(&self, wait: impl Fn() -> Duration) -> Result<Answer> {
        let waiting = |state: &Answer| state.json["status"] == "pending" && !wait().is_zero();
        let mut state = self.get("/v1/sessions/current").await?;
        if waiting(&state) {
            tell!("Waiting for a person to approve the session {}: `ifmatch review`.", state.text("/id"));
        }
        while waiting(&state) {
            state = self.get(&format!("/v1/sessions/current?wait={}", wait().as_secs_f32())).await?;
        }
        Ok(state)
    }

    pub async fn get(&self, path: &str) -> Result<Answer> {
        Ok(self.send(Method::GET, path, Bytes::new()).await?)
    }

    pub async fn upload(&self, file: Payload) -> Result<Answer> {
        self.client.upload(self.token.expose_secret(), file).await
    }

    pub async fn call_for_stream(&self, path: &str, body: &Value) -> Result<StreamOrAnswer> {
        self.client.call_for_stream(path, self.token.expose_secret(), body).await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> std::result::Result<Answer, Unanswered> {
        let answer =
            self.client.send_bytes(method.clone(), path, self.token.expose_secret(), body.clone()).await?;
        // The lease may have lapsed while this machine slept. A request that was refused did nothing.
        if answer.status == StatusCode::UNAUTHORIZED
            && let Some((lease, _)) = &self.lease
            && lease.renew().await
        {
            return self.client.send_bytes(method, path, self.token.expose_secret(), body).await;
        }
        Ok(answer)
    }

    /// Ends a session that was opened here, which voids its confirmation codes. If the server cannot be told,
    /// the session ends when its lease runs out.
    pub async fn close(&self) {
        if self.is_own() {
            let end =
                self.client.send(Method::DELETE, "/v1/sessions/current", self.token.expose_secret(), None);
            if !matches!(timeout(CLOSE_TIMEOUT, end).await, Ok(Ok(_))) {
                tell!(
                    "The server could not be told to end the session, which stays open until its lease runs out."
                );
            }
        }
    }
}

/// Resolves at the first of these signals, so that a command can end its session before it stops.
pub fn stop_signal(kinds: &[SignalKind]) -> Result<impl Future + use<>> {
    let mut arrivals = Vec::new();
    for kind in kinds {
        let mut caught = signal(*kind)?;
        arrivals.push(Box::pin(async move { caught.recv().await }));
    }
    Ok(select_all(arrivals))
}

pub fn agent_token() -> Result<SecretText> {
    match (variable(TOKEN), variable(TOKEN_FILE)) {
        (Some(token), _) => Ok(SecretText::from(token)),
        (None, Some(path)) => prompt::secret_file(path.as_ref()),
        (None, None) => Err(Failure::usage(
            "set IFMATCH_TOKEN to the token that `ifmatch agent add` printed, or IFMATCH_TOKEN_FILE to a file \
             that holds one, such as the home's agents/NAME.token from `ifmatch connect`",
        )),
    }
}

/// Takes the only token in `folder`, unless a variable gives a token or names a server. That server may not be the one
/// that the token is for.
pub fn agent_token_or_only_one_in(folder: &Path) -> Result<SecretText> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let tokens: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "token")).collect();
    match &tokens[..] {
        [only] if [TOKEN, TOKEN_FILE, URL].into_iter().all(|name| variable(name).is_none()) => {
            prompt::secret_file(only)
        }
        _ => agent_token(),
    }
}

/// Reads an environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
