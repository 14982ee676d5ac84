//! Replies to agents. Every reply is built by one function, which scrubs secrets from it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, Stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::context::Context;
use super::refusal::{ErrorCode, Refusal, whole_seconds};
use super::snapshot::Agent;
use crate::audit::{Record, Subject};
use crate::base::memory::Held;
use crate::base::{Id, to_json};
use crate::ledger::{Action, Status};

/// Scrubbed JSON. Only `Context::scrubbed_reply` makes one, so a handler has nothing else to send.
#[derive(Debug)]
#[must_use]
pub struct Reply {
    outcome: Outcome,
    json: Bytes,
    is_read: bool,
    download: Option<Download>,
}

/// The bytes of a stream, on their way from the provider to the agent.
#[derive(Debug)]
pub struct Download {
    pub length: Option<u64>,
    /// `None` marks the end. If the channel closes before that, the stream was cut off.
    pub(in crate::gate) chunks: mpsc::Receiver<Option<Bytes>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the stream was cut off")]
pub struct CutOff;

impl Download {
    pub fn into_chunks(self) -> impl Stream<Item = Result<Bytes, CutOff>> {
        stream::try_unfold(self.chunks, async |mut chunks| {
            Ok(chunks.recv().await.ok_or(CutOff)?.map(|chunk| (chunk, chunks)))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    State(Status),
    Rejected {
        code: ErrorCode,
        retry_after: Option<Duration>,
    },
    /// A new session or file.
    Created,
    /// A session's state, or a list.
    Described,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Earlier {
    pub id: Id,
    pub status: Status,
    pub proposed_at: Timestamp,
}

impl From<&Action> for Earlier {
    fn from(action: &Action) -> Self {
        Self { id: action.id.clone(), status: action.status(), proposed_at: action.created }
    }
}

impl Reply {
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// True if this is the result of a read that made no card.
    pub(in crate::gate) fn is_read(&self) -> bool {
        self.is_read
    }

    /// Only a call that asked for a `stream` can get one.
    pub fn take_download(&mut self) -> Option<Download> {
        self.download.take()
    }

    /// Keeps `held` until the agent has taken the reply.
    pub(in crate::gate) fn holding(self, held: Held) -> Self {
        Self { json: held.attach(self.json), ..self }
    }

    pub fn into_json(self) -> Bytes {
        self.json
    }
}

impl Context {
    pub fn refuse_agent(&self, agent: &Agent, refusal: &Refusal) -> Reply {
        self.refuse_about(Subject { agent: Some(&agent.name), ..Subject::default() }, refusal)
    }

    /// Counts a refusal that a caller could repeat without limit, so that it cannot fill the audit log.
    /// Returns false for any other refusal, which must be given a record of its own.
    pub fn count_if_unbounded(&self, agent: Option<&str>, refusal: &Refusal) -> bool {
        let event = if refusal.code == ErrorCode::RateLimited {
            "rate_limited"
        } else if agent.is_none() {
            "unauthenticated"
        } else if self.log.has_room().is_err() {
            "refused_unrecorded"
        } else if agent.is_some_and(|agent| self.log.agent_bytes().check(agent, 0).is_err()) {
            "rate_limited"
        } else {
            return false;
        };
        self.throttle.count(event, agent);
        true
    }

    /// The reply for a refusal that has already been recorded or counted.
    pub fn rejection(&self, refusal: &Refusal, previous: Option<Earlier>) -> Reply {
        self.metrics.refusal(refusal.code);
        let mut body = json!({ "status": "rejected", "error": refusal.to_json() });
        set(&mut body, "retry_after", refusal.retry_after.map(whole_seconds));
        set(&mut body, "previous", previous);
        self.reply(Outcome::Rejected { code: refusal.code, retry_after: refusal.retry_after }, &body)
    }

    pub fn reply(&self, outcome: Outcome, body: &Value) -> Reply {
        self.scrubbed_reply(outcome, to_json(body).into())
    }

    /// The reply to a read. `result` must be valid JSON text.
    pub fn reply_with_result(&self, result: &[u8]) -> Reply {
        let json = [br#"{"status":"succeeded","result":"#.as_slice(), result, b"}"].concat();
        Reply { is_read: true, ..self.scrubbed_reply(Outcome::State(Status::Succeeded), json.into()) }
    }

    pub fn reply_with_download(&self, download: Download) -> Reply {
        Reply { download: Some(download), ..self.reply_with_result(b"null") }
    }

    /// A provider's data has been masked already. This last pass catches a secret that an
    /// expression has assembled from parts.
    fn scrubbed_reply(&self, outcome: Outcome, json: Bytes) -> Reply {
        Reply { outcome, json: self.shared.secrets.scrubber().json(json), is_read: false, download: None }
    }

    pub fn refuse_about(&self, about: Subject<'_>, refusal: &Refusal) -> Reply {
        if !self.count_if_unbounded(about.agent, refusal) {
            let message = self.shared.secrets.scrubber().text(&refusal.cause);
            let details = json!({ "code": refusal.code, "message": message });
            self.log.append(&Record::new("rejected", self.clock().now(), about, details));
        }
        self.rejection(refusal, None)
    }
}

/// Adds a field to `body` if there is a value for it.
pub fn set(body: &mut Value, key: &str, value: Option<impl Serialize>) {
    if let Some(value) = value {
        body[key] = json!(value);
    }
}
