//! The session in which an agent's command works: one that it was handed, or one of its own.

use std::time::Duration;

use futures_util::future::select_all;
use http::Method;
use ifmatch_vault::SecretText;
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::client::{Answer, Client};
use crate::cli::{Failure, Result, prompt};

pub const URL: &str = "IFMATCH_URL";
pub const SESSION: &str = "IFMATCH_SESSION";
pub const TOKEN: &str = "IFMATCH_TOKEN";
pub const TOKEN_FILE: &str = "IFMATCH_TOKEN_FILE";
const DEFAULT_URL: &str = "http://127.0.0.1:7411";
/// A server that hangs must not keep a finished command from exiting.
const FAREWELL: Duration = Duration::from_secs(10);

pub struct Session {
    client: Client,
    token: SecretText,
    /// Opened here, so it must be ended here.
    pub own: bool,
}

impl Session {
    /// `IFMATCH_SESSION` if it is set, or else a new session with `label`.
    pub async fn from_env(label: &str) -> Result<Self> {
        let client = client()?;
        match Self::handed(&client) {
            Some(session) => Ok(session),
            None => Self::open(client, &agent_token()?, label).await,
        }
    }

    pub fn handed(client: &Client) -> Option<Self> {
        variable(SESSION).map(|token| Self { client: client.clone(), token: token.into(), own: false })
    }

    pub async fn open(client: Client, agent_token: &SecretText, label: &str) -> Result<Self> {
        let opened = client
            .send(Method::POST, "/v1/sessions", agent_token, Some(&json!({ "label": label })))
            .await?
            .accepted()?;
        Ok(Self { client, token: opened["token"].as_str().unwrap_or_default().to_owned().into(), own: true })
    }

    pub fn token(&self) -> &SecretText {
        &self.token
    }

    /// Its state, once a person has decided on it or `wait` gives no more time.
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
        self.client.send(Method::GET, path, &self.token, None).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Answer> {
        self.client.send(Method::POST, path, &self.token, Some(body)).await
    }

    /// Voids its codes. If the server cannot be told, the session runs out by itself.
    pub async fn close(&self) {
        if self.own {
            let end = self.client.send(Method::DELETE, "/v1/sessions/current", &self.token, None);
            if !matches!(tokio::time::timeout(FAREWELL, end).await, Ok(Ok(_))) {
                tell!("The server could not be told to end the session, which stays open until it runs out.");
            }
        }
    }
}

/// Resolves at the first of these signals, so that a command can end its session before it stops.
pub fn told_to_stop(kinds: &[SignalKind]) -> Result<impl Future + use<>> {
    let arrival = |mut signal: Signal| Box::pin(async move { signal.recv().await });
    let arrivals = kinds.iter().map(|kind| signal(*kind).map(arrival));
    Ok(select_all(arrivals.collect::<std::io::Result<Vec<_>>>()?))
}

pub fn client() -> Result<Client> {
    Client::from_env(URL, DEFAULT_URL)
}

pub fn agent_token() -> Result<SecretText> {
    match (variable(TOKEN), variable(TOKEN_FILE)) {
        (Some(token), _) => Ok(token.into()),
        (None, Some(path)) => prompt::secret_file(path.as_ref()),
        (None, None) => Err(Failure::usage(
            "set IFMATCH_TOKEN to the token that `ifmatch agent add` printed, or IFMATCH_TOKEN_FILE to a file \
             that holds one, such as the home's agents/NAME.token from `ifmatch connect`",
        )),
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
