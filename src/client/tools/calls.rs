//! Calling operations for a tool: proposing, waiting for a person, and confirming.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::error::ToolError;
use super::upload::Upload;
use crate::base::to_json;
use crate::client::http::{Answer, StreamOrAnswer, segment};
use crate::client::session::Session;
use crate::gate::LONGEST_WAIT;
use crate::upstream::Chunks;

/// Behind a load balancer, each try may reach a replica that lacks the file.
const UPLOADS_AGAIN: usize = 5;

pub struct Calls {
    pub session: Arc<Session>,
    /// How long a card is waited for.
    wait: Duration,
}

pub struct Call {
    pub operation: String,
    pub args: Value,
    /// The file that `args` name, if they name one.
    pub file: Option<Upload>,
    /// A card shows this as the agent's own words.
    pub reason: Option<String>,
}

impl Calls {
    pub fn new(session: Arc<Session>, wait: Duration) -> Self {
        Self { session, wait }
    }

    /// Returns the result of a read that needs no approval.
    pub async fn read(&self, call: &Call) -> Result<Value, ToolError> {
        result_of(self.post(call, json!({})).await?)
    }

    /// Returns what the provider's dry run of a change gives.
    pub async fn dry_run(&self, call: &Call) -> Result<Value, ToolError> {
        result_of(self.post(call, json!({ "dry_run": true })).await?)
    }

    pub async fn stream(&self, call: &Call) -> Result<Chunks, ToolError> {
        let card = match self.ask_for_stream(call, None).await? {
            StreamOrAnswer::Stream { chunks, .. } => return Ok(chunks),
            StreamOrAnswer::Answer(card) => card,
        };
        let code = self.approval(card, |_| ()).await?;
        match self.ask_for_stream(call, Some(&code)).await? {
            StreamOrAnswer::Stream { chunks, .. } => Ok(chunks),
            StreamOrAnswer::Answer(answer) => Err(ToolError::of(&answer)),
        }
    }

    /// Returns the action's state once it has ended or is `unknown`. `tell` gets what the tool's user should see
    /// meanwhile. Only a confirmation carries a card out, so dropping this future before that leaves it undone.
    pub async fn change(&self, call: &Call, tell: impl Fn(&str)) -> Result<Answer, ToolError> {
        self.change_until(call, tell, |_| false).await
    }

    /// For a tool that waits by itself for a change to finish. Returns the change's result, or null if the provider
    /// has only accepted it so far.
    pub async fn begin_change(&self, call: &Call) -> Result<Value, ToolError> {
        let is_accepted = |answer: &Answer| answer.json["accepted"] == true;
        let answer = self.change_until(call, |_| (), is_accepted).await?;
        if is_accepted(&answer) { Ok(Value::Null) } else { result_of(answer) }
    }

    async fn change_until(
        &self,
        call: &Call,
        tell: impl Fn(&str),
        is_far_enough: impl Fn(&Answer) -> bool,
    ) -> Result<Answer, ToolError> {
        let mut answer = self.post(call, json!({})).await?;
        if answer.json["status"] == "confirmation_required" {
            let code = self.approval(answer, tell).await?;
            answer = self.post(call, json!({ "confirm": code })).await?;
        }
        while answer.json["status"] == "in_progress" && !is_far_enough(&answer) {
            answer = self.state(&answer, LONGEST_WAIT).await?;
        }
        match answer.json["status"].as_str() {
            Some("rejected" | "denied" | "confirmation_required") | None => Err(ToolError::of(&answer)),
            _ => Ok(answer),
        }
    }

    /// Waits until the card is approved, and returns its code.
    async fn approval(&self, mut card: Answer, tell: impl Fn(&str)) -> Result<String, ToolError> {
        let is_undecided = |card: &Answer| card.json["approved"] == false;
        if card.json["summary"]["approval"] == "caller" {
            return Err(ToolError::NeedsCaller);
        }
        if is_undecided(&card) {
            tell(&card.text("/summary/effect"));
            tell(&format!(
                "Waiting {} s for an approver: {}",
                self.wait.as_secs(),
                card.text("/approval_url")
            ));
        }
        let until = Instant::now() + self.wait;
        while is_undecided(&card) && Instant::now() < until {
            card = self.state(&card, until.saturating_duration_since(Instant::now())).await?;
        }
        if card.json["approved"] == true { Ok(card.text("/confirm")) } else { Err(ToolError::of(&card)) }
    }

    async fn state(&self, action: &Answer, wait: Duration) -> Result<Answer, ToolError> {
        let id = action.text("/id");
        let path = format!("/v1/actions/{}?wait={}", segment(&id)?, wait.min(LONGEST_WAIT).as_secs_f32());
        Ok(self.session.get(&path).await?)
    }

    /// `fields` is a JSON object with the call's fields other than `args` and `reason`.
    async fn post(&self, call: &Call, mut fields: Value) -> Result<Answer, ToolError> {
        fields["args"] = call.args.clone();
        fields["reason"] = call.reason.clone().into();
        let body = to_json(&fields);
        let mut answer = self.session.call(&call.path()?, &body).await?;
        for _ in 0..UPLOADS_AGAIN {
            match &call.file {
                Some(file) if answer.json["error"]["code"] == "file_missing" => {
                    file.again(&self.session).await?
                }
                _ => break,
            }
            answer = self.session.call(&call.path()?, &body).await?;
        }
        Ok(answer)
    }

    async fn ask_for_stream(&self, call: &Call, code: Option<&str>) -> Result<StreamOrAnswer, ToolError> {
        let body = json!({ "args": call.args, "confirm": code, "stream": true });
        Ok(self.session.call_for_stream(&call.path()?, &body).await?)
    }
}

impl Call {
    pub fn new(operation: String, args: Value) -> Self {
        Self { operation, args, file: None, reason: None }
    }

    fn path(&self) -> Result<String, ToolError> {
        Ok(format!("/v1/operations/{}", segment(&self.operation)?))
    }
}

fn result_of(mut answer: Answer) -> Result<Value, ToolError> {
    if answer.json["status"] == "succeeded" {
        Ok(answer.json["result"].take())
    } else {
        Err(ToolError::of(&answer))
    }
}
