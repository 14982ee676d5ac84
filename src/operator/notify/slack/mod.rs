//! Cards in a Slack channel. Messages go out through the Web API, and clicks come back over a
//! Socket Mode connection that this side opens, so no public address is needed.

mod blocks;
mod socket;

use ifmatch_vault::{Digest, SecretText};
use serde_json::{Value, json};

use super::{Channel, DeliveryError, Http, current_card};
use crate::base::text::escape_for_display;
use crate::base::{Id, to_json};
use crate::gate::{ApproverDecision, OperatorApi};
use crate::ledger::Decision;
use crate::operator::card::{Card, Stage};

pub struct Slack<'a> {
    pub api: &'a OperatorApi,
    pub http: Http,
    pub settings: ifmatch_vault::Slack,
}

impl Channel for Slack<'_> {
    fn destination(&self) -> Digest {
        Digest::of(to_json(&(&self.settings.origin, &self.settings.channel)))
    }

    /// A message's id in Slack is its `ts`.
    async fn notify(&self, card: &Card, earlier: Option<&str>) -> Result<String, DeliveryError> {
        let mut message = blocks::message(card, &self.api.approval_url(&card.id));
        let Some(ts) = earlier else {
            let posted = self.send("chat.postMessage", message).await?;
            return Ok(text_at(&posted, "/ts").to_owned());
        };
        message["ts"] = ts.into();
        self.send("chat.update", message).await?;
        // Editing a message alerts nobody, so an unknown outcome, which someone must settle, also gets a
        // reply.
        if card.stage == Stage::Unknown {
            let text = "The outcome of this change is unknown, and someone must settle it.";
            self.send("chat.postMessage", json!({ "thread_ts": ts, "reply_broadcast": true, "text": text }))
                .await?;
        }
        Ok(ts.to_owned())
    }
}

impl Slack<'_> {
    /// Acts on a `block_actions` payload, and tells the user who clicked if their click had no effect.
    async fn handle_click(&self, payload: &Value) -> Result<(), DeliveryError> {
        if payload["type"] != "block_actions"
            || text_at(payload, "/container/channel_id") != self.settings.channel
        {
            return Ok(());
        }
        let action_id = text_at(payload, "/actions/0/action_id");
        let Ok(decision) = serde_json::from_value::<Decision>(action_id.into()) else { return Ok(()) };
        let Some((id, digest)) = text_at(payload, "/actions/0/value").split_once(' ') else { return Ok(()) };
        let id = Id::from(id);
        let user = text_at(payload, "/user/id");

        let card = current_card(self.api, &id).await?;
        let Some(card) = card.filter(|card| matches!(card.stage, Stage::Undecided | Stage::Approved)) else {
            // The message may no longer be tracked, so its buttons are removed here.
            self.tell_user(user, "This card is no longer open.").await?;
            let mut message = blocks::without_buttons(&payload["message"]);
            message["ts"] = text_at(payload, "/container/message_ts").into();
            self.send("chat.update", message).await?;
            return Ok(());
        };
        let identity = self.settings.users.get(user);
        let Some(approver) = identity.and_then(|identity| self.api.approver_by_identity(identity)) else {
            let details =
                json!({ "slack_user": escape_for_display(user, 50), "id": id, "message": "not an approver" });
            self.api.audit("decision_refused", details);
            let why = "You are not an approver here. `ifmatch notifier set slack --user` maps one.";
            return self.tell_user(user, why).await;
        };
        if decision == Decision::Approve && !blocks::can_be_approved_here(&card) {
            let why = "This card must be approved in the console.";
            self.api.record_refused_decision(&approver, &id, &why);
            return self.tell_user(user, why).await;
        }
        let comment = text_at(payload, blocks::COMMENT_POINTER).to_owned();
        let verdict = ApproverDecision {
            decision,
            digest: digest.parse().unwrap_or_default(),
            comment: Some(comment),
            assertion: None,
            grant: None,
        };
        match self.api.decide(&approver, &id, verdict).await {
            Ok(_) => Ok(()),
            Err(error) => self.tell_user(user, &format!("Not done: {error}.")).await,
        }
    }

    async fn tell_user(&self, user: &str, words: &str) -> Result<(), DeliveryError> {
        self.send("chat.postEphemeral", json!({ "user": user, "text": words })).await.map(drop)
    }

    async fn send(&self, method: &str, mut message: Value) -> Result<Value, DeliveryError> {
        message["channel"] = self.settings.channel.as_str().into();
        self.call(method, &self.settings.bot_token, &message).await
    }

    async fn call(&self, method: &str, token: &SecretText, body: &Value) -> Result<Value, DeliveryError> {
        let url = format!("{}/api/{method}", self.settings.origin);
        let bearer = format!("Bearer {}", token.expose_secret());
        let answer = self.http.post(&url, &[("authorization", &bearer)], to_json(body)).await?;
        if answer["ok"] == true {
            return Ok(answer);
        }
        // Slack's errors are short codes. Any other text might repeat the token, so it is left out.
        let error = text_at(&answer, "/error");
        let is_code = error.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let code = if is_code { error } else { "" };
        Err(DeliveryError(format!("Slack refused {method}: `{}`", escape_for_display(code, 60))))
    }
}

/// The string at a JSON pointer, or the empty string if there is none.
fn text_at<'a>(json: &'a Value, pointer: &str) -> &'a str {
    json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
