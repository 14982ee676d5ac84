//! One call to an operation, and the audit record of one that makes no card.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use futures_util::stream;
use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::reading::Resolver;
use super::trace::{ReadRecord, Trace};
use crate::audit::{Record, Subject};
use crate::base::spool::{FileRef, SpooledFile};
use crate::base::text::MASK;
use crate::base::{Id, to_json};
use crate::gate::common::context::Context;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::gate::common::shown::Shown;
use crate::gate::common::snapshot::Operation;
use crate::gate::session::Caller;
use crate::policy::{Args, FileArgument, Scope, Var, scalar_text};
use crate::upstream::{Mask, MaskTerms};

/// An allowed operation with valid arguments, from an active session.
pub struct Call {
    pub context: Arc<Context>,
    pub caller: Caller,
    pub operation: Arc<Operation>,
    pub args: Args,
    /// Those of the files in `args` that this server has.
    pub files: Vec<Arc<SpooledFile>>,
    pub reason: Option<String>,
    pub key: Option<String>,
    pub wants_stream: bool,
    /// True if the caller asks for only the provider's dry run of a change.
    pub is_dry_run: bool,
    /// What expressions see as `now`.
    pub time: Timestamp,
    pub trace: Trace,
    pub mask: Arc<Mask>,
    holds_mask: OnceLock<bool>,
}

impl Call {
    pub fn new(
        context: &Arc<Context>,
        caller: &Caller,
        operation: &Arc<Operation>,
        args: Args,
        trace: Trace,
    ) -> Self {
        let secrets = context.shared.secrets.clone();
        let secret_name = &operation.service.auth.secret;
        let values = args.data().json.as_object().into_iter().flat_map(Map::values);
        let terms = MaskTerms {
            sensitive: sensitive_values(operation, &args),
            echoes: secrets.correct_guesses(secret_name, values.flat_map(texts)),
        };
        let spooled =
            args.files().iter().filter_map(|file| context.uploads.find(&caller.session.id, file.contents));
        Self {
            context: context.clone(),
            caller: caller.clone(),
            operation: operation.clone(),
            files: spooled.collect(),
            args,
            reason: None,
            key: None,
            wants_stream: false,
            is_dry_run: false,
            time: context.clock().now(),
            trace,
            mask: Arc::new(Mask::new(secrets, secret_name, terms)),
            holds_mask: OnceLock::new(),
        }
    }

    /// True if an argument or a file has the text that stands for a hidden secret. The files must be attached.
    pub fn holds_mask(&self) -> bool {
        *self.holds_mask.get_or_init(|| {
            self.args.data().json.to_string().contains(MASK) || self.files.iter().any(|file| file.holds_mask)
        })
    }

    pub fn resolver(&self) -> Result<Resolver<'_>, Refusal> {
        self.resolver_with(&self.trace)
    }

    pub fn resolver_with<'a>(&'a self, trace: &'a Trace) -> Result<Resolver<'a>, Refusal> {
        let provider = self.operation.provider.as_ref().map_err(Clone::clone)?;
        Ok(Resolver {
            provider,
            share: self.caller.agent.shares.get(&provider.service.name),
            trace,
            mask: &self.mask,
            reserved: None,
        })
    }

    pub fn scope(&self) -> Scope {
        let scope = self.operation.service.scope().with(Var::Args, self.args.data().clone());
        scope
            .with(Var::Agent, self.caller.agent.variable.clone())
            .with_files(self.files.clone())
            .at(self.time)
    }

    /// Spools the files that came inside the call.
    pub async fn attach_files(&mut self) -> Result<(), Refusal> {
        for FileArgument { contents, inline } in self.args.files() {
            if let Some(bytes) = inline
                && !self.has_file(contents)
            {
                let chunks = stream::iter([Ok(bytes.clone())]);
                self.files.push(self.context.upload(&self.caller.session, contents.bytes, chunks).await?);
            }
        }
        Ok(())
    }

    /// A file is missing if it was never uploaded, was uploaded to another replica, or has been dropped.
    pub fn require_files(&self) -> Result<(), Refusal> {
        match self.args.files().iter().find(|file| !self.has_file(&file.contents)) {
            Some(missing) => {
                let cause = format!("this server does not have the file {}", missing.contents.sha256);
                Err(Refusal::new(ErrorCode::FileMissing, cause))
            }
            None => Ok(()),
        }
    }

    pub fn keep_files_for(&self, action: &Id) {
        self.context.uploads.keep_for(&self.caller.session.id, action, &self.files);
    }

    fn has_file(&self, contents: &FileRef) -> bool {
        self.files.iter().any(|file| file.contents == *contents)
    }

    /// A copy of this call with an empty trace, in which `now` is `time`. A re-read uses it.
    pub fn as_of(&self, time: Timestamp) -> Self {
        Self {
            context: self.context.clone(),
            caller: self.caller.clone(),
            operation: self.operation.clone(),
            args: self.args.clone(),
            files: self.files.clone(),
            reason: self.reason.clone(),
            key: self.key.clone(),
            wants_stream: self.wants_stream,
            is_dry_run: self.is_dry_run,
            time,
            trace: Trace::default(),
            mask: self.mask.clone(),
            holds_mask: self.holds_mask.clone(),
        }
    }

    /// The arguments, with each sensitive one replaced.
    pub fn shown_args(&self, replace: impl Fn(&Value) -> Value) -> Value {
        let mut args = self.args.data().json.clone();
        for name in self.operation.action.signature.sensitive() {
            if let Some(value) = args.get_mut(name) {
                *value = replace(value);
            }
        }
        args
    }

    pub fn about(&self) -> Subject<'_> {
        Subject { operation: Some(&self.operation.action.name), ..self.caller.session.about() }
    }

    pub fn record_reads_on_drop(&self) -> UnrecordedReads<'_> {
        UnrecordedReads(self)
    }

    /// Records that an agent asked again for what a person had refused.
    pub fn record_repeat_of_denied(&self, denied: &Id) {
        self.record_reading("rejected", json!({ "code": "denied", "denial": denied, "reason": self.reason }));
    }

    /// A keyed hash of the agent, the operation and the arguments. The arguments' order does not affect it.
    pub fn fingerprint(&self) -> Digest {
        self.context.hash_key.mac(&[
            b"call",
            &self.caller.agent.identity.0,
            self.operation.action.name.as_bytes(),
            &to_json(&self.args.data().json),
        ])
    }

    /// The id of the action that this call's key stands for, if it has a key and is for a change. Deriving the id
    /// lets the ledger find the action, and refuse a second one, with no index of keys.
    pub fn keyed_action(&self) -> Option<Id> {
        self.operation.action.change()?;
        let session = &self.caller.session;
        let hash = self.context.hash_key.mac(&[
            b"key",
            session.id.as_str().as_bytes(),
            self.key.as_ref()?.as_bytes(),
        ]);
        Some(Id::derive_at("act", session.opened, &hash))
    }

    /// The arguments as the audit log holds them, with a keyed hash in place of each sensitive one.
    pub fn audited_args(&self) -> Value {
        self.shown_args(|value| json!({ "hmac": self.context.hash_key.mac(&[b"argument", &to_json(value)]) }))
    }

    /// Records a call that made no card, with what the provider told it.
    pub fn record_reading(&self, event: &str, more: impl Serialize) {
        #[derive(Serialize)]
        struct Reading<'a, M> {
            args: &'a Value,
            reads: Vec<ReadRecord>,
            #[serde(flatten)]
            more: M,
        }
        let bounded;
        let args = if self.has_only_short_public_args() {
            // This is the usual case, and needs no copy.
            &self.args.data().json
        } else {
            let mut shown = Shown::BRIEF;
            bounded = shown.value(&self.audited_args());
            &bounded
        };
        let reading = Reading { args, reads: self.trace.take(), more };
        self.context.log.append(&Record::new(event, self.time, self.about(), reading));
    }

    fn has_only_short_public_args(&self) -> bool {
        if self.operation.action.signature.sensitive().next().is_some() {
            return false;
        }
        let is_short = |value: &Value| match value {
            Value::Array(_) | Value::Object(_) => false,
            Value::String(text) => text.len() < 256,
            _ => true,
        };
        self.args.data().json.as_object().is_some_and(|args| args.values().all(is_short))
    }
}

fn sensitive_values(operation: &Operation, args: &Args) -> Vec<String> {
    let values = operation.action.signature.sensitive().filter_map(|name| args.get(name));
    values.flat_map(texts).map(String::from).collect()
}

/// An argument as text, or each value inside a list or an object.
fn texts(argument: &Value) -> Vec<Cow<'_, str>> {
    match argument {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        Value::Bool(_) => Vec::new(),
        scalar => Vec::from_iter(scalar_text(scalar)),
    }
}

/// When dropped, this records any reads that are not yet in the audit log. There are some when a
/// caller hangs up, or is given its open card again.
pub struct UnrecordedReads<'a>(&'a Call);

impl Drop for UnrecordedReads<'_> {
    fn drop(&mut self) {
        if self.0.trace.is_pending() {
            self.0.record_reading("read", json!({ "delivered": false }));
        }
    }
}
