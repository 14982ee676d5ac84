//! Cards in a Slack channel. Messages go out through the Web API, and clicks come back over a
//! Socket Mode connection that this side opens, so no public address is needed.

mod blocks;
mod socket;

use ifmatch_vault::SecretText;
use serde_json::{Value, json};

use super::{Http, Outlet, Undelivered, current};
use crate::base::text::inert;
use crate::base::{Id, to_json};
use crate::gate::{Gate, Verdict};
use crate::ledger::Decision;
use crate::operator::card::{Card, Stage};

pub struct Slack<'a> {
    pub gate: &'a Gate,
    pub http: Http,
    pub settings: ifmatch_vault::Slack,
}

impl Outlet for Slack<'_> {
    /// The message's `ts`.
    type Receipt = String;

    async fn tell(&self, card: &Card, earlier: Option<&String>) -> Result<String, Undelivered> {
        let mut message = blocks::message(card, &self.gate.approval_url(&card.id));
        // An edit alerts nobody, and an unknown outcome needs somebody.
        if let Some(ts) = earlier {
            message["ts"] = ts.as_str().into();
            self.send("chat.update", message.clone()).await?;
            if card.stage != Stage::Unknown {
                return Ok(ts.clone());
            }
            let text = "The outcome of this change is unknown, and someone must settle it.";
            self.send("chat.postMessage", json!({ "thread_ts": ts, "reply_broadcast": true, "text": text }))
                .await?;
            return Ok(ts.clone());
        }
        Ok(text(&self.send("chat.postMessage", message).await?, "/ts").to_owned())
    }
}

impl Slack<'_> {
    /// Acts on a `block_actions` payload, and tells whoever clicked if it came to nothing.
    async fn clicked(&self, payload: &Value) -> Result<(), Undelivered> {
        let decision = serde_json::from_value::<Decision>(text(payload, "/actions/0/action_id").into());
        let ours = payload["type"] == "block_actions"
            && text(payload, "/container/channel_id") == self.settings.channel;
        let (Ok(decision), Some((id, digest)), true) =
            (decision, text(payload, "/actions/0/value").split_once(' '), ours)
        else {
            return Ok(());
        };
        let (id, user) = (Id::from(id), text(payload, "/user/id"));
        let card = current(self.gate, &id).await.map_err(|error| Undelivered(error.to_string()))?;
        let Some(card) = card.filter(|card| matches!(card.stage, Stage::Undecided | Stage::Approved)) else {
            // Its message is from before a restart, and nothing else knows of it.
            self.tell_user(user, "This card is no longer open.").await?;
            let mut message = blocks::without_buttons(&payload["message"]);
            message["ts"] = text(payload, "/container/message_ts").into();
            return self.send("chat.update", message).await.map(drop);
        };
        let Some(approver) =
            self.settings.users.get(user).and_then(|who| self.gate.approver_by_identity(who))
        else {
            let details = json!({ "slack_user": inert(user, 50), "id": id, "message": "not an approver" });
            self.gate.audit("decision_refused", details);
            return self
                .tell_user(
                    user,
                    "You are not an approver here. `ifmatch notifier set slack --user` maps one.",
                )
                .await;
        };
        if decision == Decision::Approve && !blocks::can_be_approved_here(&card) {
            let why = "This card must be approved in the console.";
            self.gate.record_refused_decision(&approver, &id, &why);
            return self.tell_user(user, why).await;
        }
        let comment = text(payload, blocks::COMMENT).to_owned();
        let verdict = Verdict {
            decision,
            digest: digest.parse().unwrap_or_default(),
            comment: Some(comment),
            assertion: None,
        };
        match self.gate.decide(&approver, &id, verdict).await {
            Ok(()) => Ok(()),
            Err(denied) => self.tell_user(user, &format!("Not done: {denied}.")).await,
        }
    }

    async fn tell_user(&self, user: &str, words: &str) -> Result<(), Undelivered> {
        self.send("chat.postEphemeral", json!({ "user": user, "text": words })).await.map(drop)
    }

    async fn send(&self, method: &str, mut message: Value) -> Result<Value, Undelivered> {
        message["channel"] = self.settings.channel.as_str().into();
        self.call(method, &self.settings.bot_token, &message).await
    }

    async fn call(&self, method: &str, token: &SecretText, body: &Value) -> Result<Value, Undelivered> {
        let (url, bearer) =
            (format!("{}/api/{method}", self.settings.origin), format!("Bearer {}", token.expose_secret()));
        let answer = self.http.post(&url, &[("authorization", &bearer)], to_json(body)).await?;
        if answer["ok"] == true {
            return Ok(answer);
        }
        // Slack's errors are short codes. Anything else might be an echo of the token.
        let code = Some(text(&answer, "/error"))
            .filter(|code| code.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
        Err(Undelivered(format!("Slack refused {method}: `{}`", inert(code.unwrap_or_default(), 60))))
    }
}

/// Empty if there is none.
fn text<'a>(json: &'a Value, pointer: &str) -> &'a str {
    json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
