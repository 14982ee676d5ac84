//! Everything that leaves for an agent, and the one exit at which it is scrubbed.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::Gate;
use super::card::Earlier;
use super::code::Bound;
use super::plan::Plan;
use super::refusal::{Code, Refusal, whole_seconds};
use super::sessions::Caller;
use super::setup::Agent;
use crate::audit::{Record, Subject};
use crate::base::text::inert;
use crate::base::to_json;
use crate::ledger::{Action, Item, Status};
use crate::policy::Mode;

/// While a larger set is under way, an answer gives only its `progress`.
const ITEMS_WHILE_RUNNING: usize = 200;

/// Scrubbed JSON. Only the gate's exit makes one, so a face has nothing else to send.
#[derive(Debug)]
#[must_use]
pub struct Reply {
    outcome: Outcome,
    json: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    State(Status),
    Rejected {
        code: Code,
        retry_after: Option<Duration>,
    },
    /// A new session.
    Created,
    /// A session's state, or a list.
    Described,
}

impl Reply {
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    pub fn into_json(self) -> Bytes {
        self.json
    }
}

impl Gate {
    /// Records a refusal and puts it into words.
    pub fn refuse(&self, caller: Option<&Caller>, operation: Option<&str>, refusal: &Refusal) -> Reply {
        let operation = operation.map(|operation| inert(operation, 100));
        let about = caller.map(|caller| caller.session.about()).unwrap_or_default();
        self.refuse_about(Subject { operation: operation.as_deref(), ..about }, refusal)
    }

    pub(super) fn refuse_agent(&self, agent: &Agent, refusal: &Refusal) -> Reply {
        self.refuse_about(Subject { agent: Some(&agent.name), ..Subject::default() }, refusal)
    }

    /// Counts a refusal that could come without end, and says so. Others get a record each.
    pub(super) fn counted(&self, agent: Option<&str>, refusal: &Refusal) -> bool {
        let event = match refusal.code {
            Code::RateLimited => "rate_limited",
            _ if agent.is_none() => "unauthenticated",
            _ if self.log.has_room().is_err() => "refused_unrecorded",
            _ => return false,
        };
        self.throttle.count(event, agent);
        true
    }

    pub(super) fn rejection(&self, refusal: &Refusal, previous: Option<Earlier>) -> Reply {
        self.metrics.refusal(refusal.code);
        let mut body =
            json!({ "status": "rejected", "error": { "code": refusal.code, "message": refusal.message() } });
        set(&mut body, "retry_after", refusal.retry_after.map(whole_seconds));
        set(&mut body, "previous", previous);
        self.reply(Outcome::Rejected { code: refusal.code, retry_after: refusal.retry_after }, &body)
    }

    /// An action's state, for the session that proposed it.
    pub(super) async fn state(
        &self,
        caller: &Caller,
        action: &Action,
        previous: Option<&Earlier>,
    ) -> Result<Reply, Refusal> {
        let _turn = caller.turn_to_read(action).await;
        let status = action.status();
        let mut body = json!({ "status": status, "id": action.id });
        set(&mut body, "previous", previous);
        set(&mut body, "message", action.state.message.as_ref());
        match status {
            Status::ConfirmationRequired => self.describe_card(action, &mut body).await?,
            Status::Denied => {
                set(&mut body, "comment", action.state.message.as_ref());
                body["message"] = "A person denied this, and nothing was done. Tell your user; do not ask again or look for another way.".into();
            }
            Status::Expired => {}
            _ => self.describe_items(action, &mut body).await?,
        }
        let instructions = match status {
            Status::InProgress => {
                Some("The change is under way. Do not propose it again; read this action's state by its id.")
            }
            Status::Unknown => Some(
                "It was sent, and whether it took effect is not known. Do not retry. Tell your user: an approver must settle it.",
            ),
            Status::Stale => Some(
                "The target changed after the card was made, and nothing was applied. Check `changes` before you propose it again.",
            ),
            Status::Partial => {
                Some("Only the items marked `succeeded` were changed. Tell your user which were not.")
            }
            _ => None,
        };
        set(&mut body, "instructions", instructions);
        Ok(self.reply(Outcome::State(status), &body))
    }

    pub(super) fn reply(&self, outcome: Outcome, body: &Value) -> Reply {
        self.exit(outcome, to_json(body).into())
    }

    /// `result` is valid JSON text.
    pub(super) fn reply_with_result(&self, result: &[u8]) -> Reply {
        self.exit(
            Outcome::State(Status::Succeeded),
            [br#"{"status":"succeeded","result":"#.as_slice(), result, b"}"].concat().into(),
        )
    }

    /// Answers are scrubbed as they arrive, too. This catches what expressions put together.
    fn exit(&self, outcome: Outcome, json: Bytes) -> Reply {
        Reply { outcome, json: self.shared.scrubber.json(json) }
    }

    fn refuse_about(&self, about: Subject<'_>, refusal: &Refusal) -> Reply {
        if !self.counted(about.agent, refusal) {
            let details =
                json!({ "code": refusal.code, "message": self.shared.scrubber.text(&refusal.cause) });
            self.log.append(&Record::new("rejected", self.clock().now(), about, details));
        }
        self.rejection(refusal, None)
    }

    async fn describe_card(&self, action: &Action, body: &mut Value) -> Result<(), Refusal> {
        let approved =
            action.mode == Mode::Person && action.is_approved(&self.setup.load().approver_identities);
        let code =
            Bound { action: &action.id, session: &action.session, call: &action.call, card: &action.digest };
        let explain = "Nothing was done. Explain the summary to your user in plain words: what will happen, to what, in whose account, and whether it can be undone.";
        let again = "repeat this same call with `confirm` set to the code given here.";
        body["instructions"] = match (action.mode, approved) {
            (_, true) => format!("A person has approved this, and nothing is done yet. To carry it out, {again}"),
            (Mode::Person, _) => format!("{explain} A person must approve it at `approval_url` or with `ifmatch review`; you cannot. Then {again}"),
            _ => format!("{explain} Only if they agree, {again}"),
        }
        .into();
        body["summary"] = self.ledger.summary(&action.id).await?;
        body["confirm"] = code.sign(&self.code_key).into();
        body["approved"] = approved.into();
        body["approval_url"] = self.approval_url(&action.id).into();
        body["expires_at"] = json!(action.expires.wall);
        body["expires_in"] = whole_seconds(self.clock().until(action.expires)).into();
        Ok(())
    }

    async fn describe_items(&self, action: &Action, body: &mut Value) -> Result<(), Refusal> {
        let mut changes = action.state.changes.clone();
        let summarised = action.status() == Status::InProgress && action.targets > ITEMS_WHILE_RUNNING;
        let tried = if summarised { Vec::new() } else { self.ledger.items(&action.id).await? };
        changes.extend(tried.iter().flat_map(|(_, item)| item.changes.clone()));
        set(body, "changes", (!changes.is_empty()).then(|| super::plan::bounded(changes)));
        set(body, "uncertain", tried.iter().any(|(_, item)| item.uncertain).then_some(true));
        set(body, "retry_after", tried.iter().filter_map(|(_, item)| item.retry_after).max());
        if action.status() == Status::Succeeded {
            (body["result"], body["request_id"]) = (Value::Null, Value::Null);
        }
        if !action.bulk {
            for (_, item) in tried {
                set(body, "message", item.message);
                set(body, "request_id", item.request_id);
                set(body, "result", item.result);
            }
            return Ok(());
        }
        body["progress"] =
            json!({ "done": action.tried() - action.count(Status::InProgress), "total": action.targets });
        if !summarised {
            body["items"] = items(action, &self.ledger.plan(&action.id).await?, tried).into();
        }
        Ok(())
    }
}

/// What happened to each target, in the plan's order.
pub(super) fn items(action: &Action, plan: &Plan, tried: Vec<(usize, Item)>) -> Vec<Value> {
    let untried = if action.state.running { "waiting" } else { "skipped" };
    let mut items: Vec<_> =
        plan.targets.iter().map(|frozen| json!({ "id": frozen.target.id, "status": untried })).collect();
    for (position, item) in tried {
        items
            .get_mut(position)
            .into_iter()
            .for_each(|place| *place = json!(Item { intent: None, ..item.clone() }));
    }
    items
}

fn set(body: &mut Value, key: &str, value: Option<impl Serialize>) {
    if let Some(value) = value {
        body[key] = json!(value);
    }
}
