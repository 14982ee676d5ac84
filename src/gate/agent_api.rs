//! The way in for every call from an agent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::common::context::Context;
use super::common::proposal::Proposal;
use super::common::refusal::{ErrorCode, Refusal};
use super::common::reply::{Earlier, Outcome, Reply};
use super::common::shown::agents_words;
use super::execute::Executor;
use super::execute::confirm::WaitDeadlines;
use super::resolve::call::Call;
use super::resolve::reading::draw_for_parsing;
use super::resolve::reads::Reader;
use super::resolve::trace::Trace;
use super::session::{Caller, Sessions};
use crate::base::Limits;
use crate::base::spool::SpoolError;
use crate::base::text::{escape_for_display, suggest};
use crate::ledger::SessionStatus;
use crate::policy::Mode;

/// All that the agent listener can do.
///
/// ```
/// let _ = ifmatch::gate::AgentApi::call;
/// let _ = ifmatch::gate::OperatorApi::decide;
/// ```
///
/// Unlike the operator's API, it has no way to decide a card:
///
/// ```compile_fail,E0599
/// let _ = ifmatch::gate::AgentApi::decide;
/// ```
///
/// Nor to reach the vault's secrets:
///
/// ```compile_fail,E0616
/// fn handler(api: &ifmatch::gate::AgentApi) {
///     let _ = &api.context;
/// }
/// ```
pub struct AgentApi {
    pub sessions: Arc<Sessions>,
    pub(super) context: Arc<Context>,
    pub(super) reader: Arc<Reader>,
    pub(super) executor: Arc<Executor>,
}

/// A call that may proceed, with the fields of its proposal that only a card needs.
struct AdmittedCall {
    call: Call,
    confirm: Option<String>,
    wait: Duration,
    patience: Duration,
}

impl AgentApi {
    pub fn limits(&self) -> &Limits {
        self.context.limits()
    }

    /// Resolves when the gate begins to drain.
    pub async fn stopping(&self) {
        self.context.stopping.cancelled().await;
    }

    /// Describes one of the caller's actions. It never sends a change.
    pub async fn action_state(&self, caller: &Caller, id: &str, wait: Duration) -> Reply {
        self.executor.action_state(caller, id, wait).await
    }

    /// Reads, proposes or confirms. A handler that could not parse the proposal passes on why.
    pub async fn call(&self, caller: &Caller, operation: &str, proposal: Result<Proposal, Refusal>) -> Reply {
        let reply = self.answer(caller, operation, proposal).await;
        // A read is recorded only in the audit log, so its result is held back until that record has been
        // written and would survive a crash of this process.
        match self.context.log.written().await {
            Err(backlog) if reply.is_read() => {
                self.sessions.refuse(Some(caller), Some(operation), &backlog.into())
            }
            _ => reply,
        }
    }

    /// As [`call`](Self::call), for a handler that needs the reply parsed, which can take far more memory.
    pub async fn call_parsed(
        &self,
        caller: &Caller,
        operation: &str,
        proposal: Result<Proposal, Refusal>,
    ) -> Value {
        let parse = |json: &[u8]| serde_json::from_slice(json).unwrap_or_default();
        let mut reply = self.call(caller, operation, proposal).await;
        if reply.is_read() {
            let parsing = async move {
                let json = reply.into_json();
                draw_for_parsing(&json).await.map(|_held| parse(&json))
            };
            match self.context.memory.run(&caller.agent.name, parsing).await {
                Ok(parsed) => return parsed,
                Err(refusal) => reply = self.sessions.refuse(Some(caller), Some(operation), &refusal),
            }
        }
        parse(&reply.into_json())
    }

    /// Spools a file, and answers with the size and hash by which this session's calls can name it.
    pub async fn upload(
        &self,
        caller: &Caller,
        declared_bytes: u64,
        chunks: impl Stream<Item = Result<Bytes, SpoolError>>,
    ) -> Reply {
        let stored = async {
            self.admit_caller(caller)?;
            if !takes_files(caller) {
                return Err(Refusal::invalid("none of this agent's operations takes a file"));
            }
            tokio::select! {
                file = self.context.upload(&caller.session, declared_bytes, chunks) => Ok(file?),
                refusal = self.sessions.until_refused(caller, takes_files) => Err(refusal),
                () = self.stopping() => Err(Refusal::stopping()),
            }
        };
        match stored.await {
            Ok(file) => {
                self.context.audit_about("file_uploaded", caller.session.about(), file.contents);
                self.context.reply(Outcome::Created, &json!(file.contents))
            }
            Err(refusal) => self.sessions.refuse(Some(caller), None, &refusal),
        }
    }

    async fn answer(&self, caller: &Caller, operation: &str, proposal: Result<Proposal, Refusal>) -> Reply {
        match self.admit(caller, operation, proposal) {
            Ok(admitted) => {
                let answering = admitted.answer(self.reader.clone(), self.executor.clone());
                self.context.memory.run(&caller.agent.name, answering).await
            }
            Err(refusal) => self.sessions.refuse(Some(caller), Some(operation), &refusal),
        }
    }

    /// Checks the agent's quotas, the session, the operation and the arguments, in that order.
    fn admit(
        &self,
        caller: &Caller,
        operation: &str,
        proposal: Result<Proposal, Refusal>,
    ) -> Result<AdmittedCall, Refusal> {
        self.admit_caller(caller)?;
        let Some(operation) = caller.agent.operations.get(operation) else {
            return Err(unknown_operation(caller, operation));
        };
        let Proposal { args, reason, confirm, key, wait, patience, stream, dry_run } = proposal?;
        if dry_run && confirm.is_some() {
            return Err(Refusal::invalid("a dry run has no card, so it takes no `confirm`"));
        }
        if stream && !operation.action.is_stream() {
            return Err(Refusal::invalid("this operation returns no stream; leave out `stream`"));
        }
        let args = operation.action.signature.check(args)?;
        let mut call = Call::new(&self.context, caller, operation, args, Trace::default());
        call.wants_stream = stream;
        call.is_dry_run = dry_run;
        call.key = key;
        call.reason = reason.map(|reason| agents_words(&call.mask.for_agents_words(), &reason, 500));
        Ok(AdmittedCall { call, confirm, wait, patience })
    }

    fn admit_caller(&self, caller: &Caller) -> Result<(), Refusal> {
        self.context.throttle.admit(&caller.agent)?;
        self.context.log.has_room()?;
        if caller.session.status == SessionStatus::Pending {
            return Err(self.sessions.still_pending(&caller.session));
        }
        Ok(())
    }
}

impl AdmittedCall {
    async fn answer(self, reader: Arc<Reader>, executor: Arc<Executor>) -> Reply {
        let Self { mut call, confirm, wait, patience } = self;
        if !call.args.files().is_empty()
            && let Err(refusal) = Box::pin(call.attach_files()).await
        {
            return refuse_call(&call, refusal, None);
        }
        let _unrecorded = call.record_reads_on_drop();
        let mut previous = None;
        let action = &call.operation.action;
        let needs_no_card = action.change().is_none() && action.approval.fixed() == Some(Mode::None);
        let outcome = if call.is_dry_run {
            Box::pin(executor.dry_run(&call)).await
        } else if needs_no_card {
            reader.read_unasked(&call).await
        } else {
            let now = Instant::now();
            let deadlines = WaitDeadlines { asked: now + wait, most: now + patience.max(wait) };
            let code = confirm.as_deref().filter(|code| !code.is_empty());
            // This future is large. Boxing it keeps the future of a read small.
            Box::pin(executor.propose_or_confirm(&call, code, deadlines, &mut previous)).await
        };
        outcome.unwrap_or_else(|refusal| refuse_call(&call, refusal, previous))
    }
}

fn refuse_call(call: &Call, mut refusal: Refusal, previous: Option<Earlier>) -> Reply {
    refusal.cause = call.mask.message(&refusal.cause);
    if !call.context.count_if_unbounded(Some(&call.caller.agent.name), &refusal) {
        call.record_reading(
            "rejected",
            json!({ "code": refusal.code, "message": refusal.cause, "reason": call.reason }),
        );
    }
    call.context.rejection(&refusal, previous)
}

fn takes_files(caller: &Caller) -> bool {
    caller.operations().any(|operation| operation.action.signature.takes_files())
}

/// A model takes a suggestion at its word, so a change is suggested only if the caller all but named it.
fn unknown_operation(caller: &Caller, name: &str) -> Refusal {
    let actions =
        caller.operations().map(|operation| &operation.action).filter(|action| action.adapter.is_none());
    let fitting = actions.filter(|action| action.change().is_none() || has_the_words_of(name, &action.name));
    let fitting: Vec<_> = fitting.map(|action| &action.name).collect();
    let advice = if fitting.is_empty() { "none is like it".to_owned() } else { suggest(name, fitting) };
    let name = escape_for_display(name, 100);
    let cause = format!("this agent has no operation `{name}`; {}", advice.trim_end_matches('?'));
    Refusal::new(ErrorCode::UnknownOperation, cause)
}

/// True if `typed` has each word of the operation's action, and no word that the operation lacks. A longer word may
/// have one slip.
fn has_the_words_of(typed: &str, operation: &str) -> bool {
    const SEPARATORS: [char; 3] = ['.', '_', '-'];
    let typed: String = typed.chars().take(100).flat_map(char::to_lowercase).collect();
    let action = operation.split_once('.').map_or(operation, |(_, action)| action);
    let given = || typed.split(SEPARATORS).filter(|given| !given.is_empty());
    let spells =
        |given: &str, word: &str| strsim::damerau_levenshtein(given, word) <= usize::from(word.len() > 4);
    action.split(SEPARATORS).all(|word| given().any(|given| spells(given, word)))
        && given().all(|given| operation.split(SEPARATORS).any(|word| spells(given, word)))
}
