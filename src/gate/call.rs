//! The way in for every call to an operation, and the record of those that end here.

use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Gate;
use super::card::{Earlier, Shown};
use super::proposal::Proposal;
use super::reading::Resolver;
use super::refusal::{Code, Refusal};
use super::reply::Reply;
use super::sessions::Caller;
use super::setup::Offer;
use super::trail::{Heard, Trail};
use crate::audit::{Record, Subject};
use crate::base::text::{inert, suggest};
use crate::base::{Id, to_json};
use crate::ledger::SessionStatus;
use crate::policy::{Args, Mode, Scope, Var, scalar_text};
use crate::upstream::Scrubber;

/// An allowed operation with valid arguments, from an active session.
pub(super) struct Call {
    pub caller: Caller,
    pub offer: Arc<Offer>,
    pub args: Args,
    pub reason: Option<String>,
    /// What expressions see as `now`.
    pub time: Timestamp,
    pub trail: Trail,
}

/// How long a caller will stay.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// For a decision, or for the provider to finish.
    pub asked: Instant,
    /// For a send and its first inspection.
    pub most: Instant,
}

impl Call {
    pub fn resolver(&self) -> Result<Resolver<'_>, Refusal> {
        self.resolver_with(&self.trail)
    }

    pub fn resolver_with<'a>(&'a self, trail: &'a Trail) -> Result<Resolver<'a>, Refusal> {
        let provider = self.offer.provider.as_ref().map_err(Clone::clone)?;
        Ok(Resolver { provider, share: self.caller.agent.shares.get(&provider.service.name), trail })
    }

    pub fn scope(&self) -> Scope {
        self.offer.service.scope().with(Var::Args, self.args.data().clone()).at(self.time)
    }

    /// The same call as it was made at `time`, for reading again.
    pub fn as_of(&self, time: Timestamp) -> Self {
        Self {
            caller: self.caller.clone(),
            offer: self.offer.clone(),
            args: self.args.clone(),
            reason: self.reason.clone(),
            time,
            trail: Trail::default(),
        }
    }

    /// The arguments, with each sensitive one replaced.
    pub fn shown_args(&self, replace: impl Fn(&Value) -> Value) -> Value {
        let mut args = self.args.data().json.clone();
        for name in self.offer.action.signature.sensitive() {
            args.get_mut(name).into_iter().for_each(|value| *value = replace(value));
        }
        args
    }

    /// To be masked wherever the provider repeats them.
    pub fn sensitive_values(&self) -> Vec<String> {
        let values = self.offer.action.signature.sensitive().filter_map(|name| self.args.get(name));
        let values =
            values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        values.filter(|value| !value.is_boolean()).filter_map(scalar_text).map(String::from).collect()
    }

    pub fn masked(&self, text: &str) -> String {
        Scrubber::of(self.sensitive_values().iter().map(String::as_str)).text(text).into_owned()
    }

    pub fn about(&self) -> Subject<'_> {
        Subject { operation: Some(&self.offer.action.name), ..self.caller.session.about() }
    }
}

impl Gate {
    /// Reads, proposes or confirms. A face that could not parse the proposal passes on why.
    pub async fn call(
        self: &Arc<Self>,
        caller: &Caller,
        operation: &str,
        proposal: Result<Proposal, Refusal>,
    ) -> Reply {
        let (call, confirm, wait, patience) = match self.admit(caller, operation, proposal) {
            Ok(admitted) => admitted,
            Err(refusal) => return self.refuse(Some(caller), Some(operation), &refusal),
        };
        let _witness = self.witness(&call);
        let mut previous = None;
        let outcome = if call.offer.action.change().is_none()
            && call.offer.action.approval.fixed() == Some(Mode::None)
        {
            self.read_unasked(&call).await
        } else {
            let now = Instant::now();
            let patience = Patience { asked: now + wait, most: now + patience.max(wait) };
            // Boxed, so that a read does not carry the state of a change.
            Box::pin(self.propose_or_confirm(&call, confirm.as_deref(), patience, &mut previous)).await
        };
        outcome.unwrap_or_else(|refusal| self.refuse_call(&call, refusal, previous))
    }

    pub(super) async fn read_unasked(&self, call: &Call) -> Result<Reply, Refusal> {
        let result = self.read(call, Mode::None, None).await?;
        self.record_reading("read", call, ());
        self.metrics.reads.inc();
        Ok(self.reply_with_result(&result))
    }

    pub(super) fn witness<'a>(&'a self, call: &'a Call) -> Witness<'a> {
        Witness { gate: self, call }
    }

    /// That an agent asked again for what a person had refused.
    pub(super) fn record_insistence(&self, call: &Call, denied: &Id) {
        self.record_reading(
            "rejected",
            call,
            json!({ "code": "denied", "denial": denied, "reason": call.reason }),
        );
    }

    /// A keyed hash of who asked for what, whatever the order of the keys.
    pub(super) fn fingerprint(&self, call: &Call) -> Digest {
        self.hash_key.mac(&[
            b"call",
            &call.caller.agent.identity.0,
            call.offer.action.name.as_bytes(),
            &to_json(&call.args.data().json),
        ])
    }

    /// The arguments as the audit log holds them.
    pub(super) fn audited_args(&self, call: &Call) -> Value {
        call.shown_args(|value| json!({ "hmac": self.hash_key.mac(&[b"argument", &to_json(value)]) }))
    }

    /// The first `most` characters of what an agent said, fit to be shown.
    pub(super) fn agents_words(&self, text: &str, most: usize) -> String {
        // Cut first, since scrubbing text that is all escapes is slow.
        inert(&self.shared.scrubber.text(&text[..text.floor_char_boundary(16 << 10)]), most)
    }

    fn admit(
        &self,
        caller: &Caller,
        operation: &str,
        proposal: Result<Proposal, Refusal>,
    ) -> Result<(Call, Option<String>, Duration, Duration), Refusal> {
        self.throttle.admit(&caller.agent, self.limits())?;
        self.log.has_room()?;
        if caller.session.status == SessionStatus::Pending {
            return Err(Refusal::new(
                Code::SessionPending,
                format!("a person has not yet approved the session {}", caller.session.id),
            ));
        }
        let offer = caller.agent.offers.get(operation).ok_or_else(|| {
            let advice = suggest(operation, caller.agent.offers.keys());
            Refusal::new(
                Code::UnknownOperation,
                format!(
                    "this agent has no operation `{}`; {}",
                    inert(operation, 100),
                    advice.trim_end_matches('?')
                ),
            )
        })?;
        let Proposal { args, reason, confirm, wait, patience } = proposal?;
        let call = Call {
            caller: caller.clone(),
            offer: offer.clone(),
            args: offer.action.signature.check(args)?,
            reason: reason.map(|reason| self.agents_words(&reason, 500)),
            time: self.clock().now(),
            trail: Trail::default(),
        };
        Ok((call, confirm, wait, patience))
    }

    fn refuse_call(&self, call: &Call, mut refusal: Refusal, previous: Option<Earlier>) -> Reply {
        refusal.cause = call.masked(&refusal.cause);
        if !self.counted(Some(&call.caller.agent.name), &refusal) {
            self.record_reading(
                "rejected",
                call,
                json!({ "code": refusal.code, "message": refusal.cause, "reason": call.reason }),
            );
        }
        self.rejection(&refusal, previous)
    }

    /// Records a call that made no card, with what the provider told it.
    fn record_reading(&self, event: &str, call: &Call, more: impl Serialize) {
        #[derive(Serialize)]
        struct Reading<'a, M> {
            args: &'a Value,
            reads: Vec<Heard>,
            #[serde(flatten)]
            more: M,
        }
        // Most arguments are a few short words, and go in as they are.
        let plain = &call.args.data().json;
        let short = |value: &Value| !value.is_array() && value.as_str().is_none_or(|text| text.len() < 256);
        let as_they_are = call.offer.action.signature.sensitive().next().is_none()
            && plain.as_object().is_some_and(|args| args.values().all(short));
        let bounded = (!as_they_are).then(|| { Shown::BRIEF }.value(&self.audited_args(call)));
        let reading = Reading { args: bounded.as_ref().unwrap_or(plain), reads: call.trail.take(), more };
        self.log.append(&Record::new(event, call.time, call.about(), reading));
    }
}

/// Records reads that nothing else did, as when a caller hangs up or gets its open card again.
pub(super) struct Witness<'a> {
    gate: &'a Gate,
    call: &'a Call,
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        if self.call.trail.is_pending() {
            self.gate.record_reading("read", self.call, json!({ "delivered": false }));
        }
    }
}
