//! Commands that an approver runs. They ask for an approver's token, never for the passphrase.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};
use http::Method;
use ifmatch_vault::SecretText;
use serde_json::{Value, json};

use super::client::{Client, segment};
use super::output::{Format, say_json};
use super::{Exit, Failure, Home, Result, block_on, card, prompt};
use crate::gate::{Gate, Waiting};
use crate::operator::view::CardView;

const DEFAULT_URL: &str = "http://127.0.0.1:7412";

#[derive(Subcommand)]
pub enum Command {
    /// Show what awaits a decision
    Review {
        #[command(flatten)]
        login: Login,
        #[command(flatten)]
        format: Format,
    },
    /// Approve a card or a session
    Approve(Deciding),
    /// Deny a card or a session. The comment reaches the agent
    Deny(Deciding),
    /// Say what became of a change whose outcome is unknown, which frees its target
    Settle {
        #[command(flatten)]
        deciding: Deciding,
        /// What you found at the provider
        #[arg(long, value_parser = ["succeeded", "failed"])]
        outcome: String,
    },
}

#[derive(Args)]
pub struct Login {
    /// Read the approver's token from this file instead of asking
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Deciding {
    /// The action's or the session's id
    id: String,
    /// For the audit log
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    login: Login,
}

struct Operator {
    client: Client,
    token: SecretText,
}

impl Command {
    pub fn run(self, _home: &Home) -> Result {
        block_on(async {
            match self {
                Self::Review { login, format } => review(&login.connect()?, format).await,
                Self::Approve(deciding) => deciding.decide("approve").await,
                Self::Deny(deciding) => deciding.decide("deny").await,
                Self::Settle { deciding, outcome } => {
                    let (path, body) = (
                        format!("/v1/actions/{}/settle", segment(&deciding.id)?),
                        json!({ "outcome": outcome, "comment": deciding.comment }),
                    );
                    deciding.login.connect()?.send(Method::POST, &path, Some(&body)).await.map(|_| Exit::Done)
                }
            }
        })
    }
}

/// What `serve` does with its terminal, if it has one. Never returns while the server runs.
pub async fn attend(_gate: Arc<Gate>, _vault: Arc<ifmatch_vault::Vault>) {
    std::future::pending().await
}

async fn review(operator: &Operator, format: Format) -> Result {
    let waiting = operator.waiting().await?;
    if format.json {
        return say_json(&json!({ "items": waiting }));
    }
    waiting.iter().for_each(|item| say!("{}\n{}\n", item.id, card::render(&CardView::of(&item.what))));
    Ok(Exit::Done)
}

impl Login {
    fn connect(&self) -> Result<Operator> {
        let client = Client::from_env("IFMATCH_OPERATOR_URL", DEFAULT_URL)?;
        let token = self.token_file.as_deref().map_or_else(
            || prompt::hidden("Approver token: ", "name a file with --token-file"),
            prompt::secret_file,
        )?;
        Ok(Operator { client, token })
    }
}

impl Deciding {
    async fn decide(&self, decision: &str) -> Result {
        let (id, operator) = (segment(&self.id)?, self.login.connect()?);
        let item = operator.waiting().await?.into_iter().find(|item| item.id.as_str() == id);
        let item = item.ok_or_else(|| {
            Failure::new(format!("{id} is not waiting for you; `ifmatch review` lists what is"))
        })?;
        tell!("{}", card::render(&CardView::of(&item.what)));
        let body = json!({ "decision": decision, "digest": item.digest, "comment": self.comment });
        operator.send(Method::POST, &format!("/v1/approvals/{id}"), Some(&body)).await.map(|_| Exit::Done)
    }
}

impl Operator {
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        self.client.send(method, path, &self.token, body).await?.accepted()
    }

    async fn waiting(&self) -> Result<Vec<Waiting>> {
        Ok(serde_json::from_value(self.send(Method::GET, "/v1/approvals", None).await?["items"].take())?)
    }
}
