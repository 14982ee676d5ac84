//! The session in which an agent's command works: one that it was handed, or one of its own.

use http::Method;
use ifmatch_vault::SecretText;
use serde_json::{Value, json};

use crate::cli::client::{Answer, Client};
use crate::cli::{Failure, Result, prompt};

pub const DEFAULT_URL: &str = "http://127.0.0.1:7411";

pub struct Session {
    client: Client,
    token: SecretText,
    /// Opened here, so it must be ended here.
    pub own: bool,
}

impl Session {
    /// `IFMATCH_SESSION` if it is set, or else a new session with `label`.
    pub async fn from_env(label: &str) -> Result<Self> {
        let client = Client::from_env("IFMATCH_URL", DEFAULT_URL)?;
        match variable("IFMATCH_SESSION") {
            Some(token) => Ok(Self { client, token: token.into(), own: false }),
            None => Self::open(client, &agent_token()?, label).await,
        }
    }

    pub async fn open(client: Client, agent_token: &SecretText, label: &str) -> Result<Self> {
        let opened = client
            .send(Method::POST, "/v1/sessions", agent_token, Some(&json!({ "label": label })))
            .await?
            .accepted()?;
        Ok(Self { client, token: opened["token"].as_str().unwrap_or_default().to_owned().into(), own: true })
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
            let _ = self.client.send(Method::DELETE, "/v1/sessions/current", &self.token, None).await;
        }
    }
}

pub fn agent_token() -> Result<SecretText> {
    match (variable("IFMATCH_TOKEN"), variable("IFMATCH_TOKEN_FILE")) {
        (Some(token), _) => Ok(token.into()),
        (None, Some(path)) => prompt::secret_file(path.as_ref()),
        (None, None) => Err(Failure::usage(
            "set IFMATCH_TOKEN or IFMATCH_TOKEN_FILE to the token that `ifmatch agent add` printed",
        )),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
