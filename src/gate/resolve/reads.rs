//! The three kinds of action that change nothing: `read`, `get` and `select`.
//! They use only memory and the provider. Only replicas write to the ledger, to share their selections.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::call::Call;
use super::reading::{Resolver, parse_whole};
use super::resource_ref::ResourceRef;
use super::selections::Selections;
use super::{Place, Resolved, stream, targets};
use crate::base::memory::{self, SMALL_BODY};
use crate::base::to_json;
use crate::gate::common::context::Context;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::gate::common::reply::Reply;
use crate::gate::session::Sessions;
use crate::policy::json::has_reserved_key;
use crate::policy::{Get, Kind, Mode, Read, Scope, Template};

pub struct Reader {
    pub(super) context: Arc<Context>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) selections: Selections,
}

impl Reader {
    pub fn new(context: Arc<Context>, sessions: Arc<Sessions>) -> Self {
        Self { context, sessions, selections: Selections::default() }
    }

    /// Makes, records and answers a read that needs no approval.
    pub async fn read_unasked(&self, call: &Call) -> Result<Reply, Refusal> {
        if call.wants_stream {
            return Box::pin(self.stream(call, Mode::None, None)).await;
        }
        let result = self.read(call, Mode::None, None).await?;
        let held = memory::draw_for_reply(result.len()).await?;
        call.record_reading("read", ());
        self.context.metrics.reads.inc();
        Ok(self.context.reply_with_result(&result).holding(held))
    }

    /// Makes a read and returns its declared `result` as JSON text. A `get` is refused if it finds
    /// another object than the `approved` one, or if it now needs more approval than was `granted`.
    pub async fn read(
        &self,
        call: &Call,
        granted: Mode,
        approved: Option<&ResourceRef>,
    ) -> Result<Bytes, Refusal> {
        let resolver = call.resolver()?;
        let result = call.operation.action.result.as_ref();
        match &call.operation.action.kind {
            Kind::Read(read) => fixed_read(call, resolver, read, result).await,
            // These two futures are large. Boxing them keeps the future of a fixed read small.
            Kind::Get(get) => Box::pin(get_one(call, get, granted, approved)).await,
            Kind::Select(select) => Box::pin(self.select(call, resolver, select, result)).await,
            Kind::Change(_) => Err(Refusal::invalid("a change needs a card")),
        }
    }
}

/// Resolves the target of a `get`, and its ancestors.
pub async fn find(call: &Call, get: &Get) -> Result<(Place, Resolved), Refusal> {
    let ancestors = targets::ancestors(&get.resource, &call.args)?;
    let requested = targets::one(&get.resource, &get.args, &call.args)?;
    let resolver = call.resolver()?;
    let place = resolver.place(&get.resource, &ancestors, call.scope()).await?;
    let target = resolver.find(&get.resource, &place.scope, requested).await?;
    Ok((place, target))
}

async fn get_one(
    call: &Call,
    get: &Get,
    granted: Mode,
    approved: Option<&ResourceRef>,
) -> Result<Bytes, Refusal> {
    let (target, scope) = find_approved(call, get, granted, approved).await?;
    let result = match (&get.stream, &call.operation.action.result) {
        (Some(stream), _) if !call.wants_stream => {
            json!({ "text": stream::as_text(call, stream, &scope).await? })
        }
        (_, Some(result)) => result.value(&call.mask.scope(&scope))?,
        (_, None) => json!(target.shown()),
    };
    result_text(result).await
}

/// The caller still holds what `result` was made from, so the text is covered from the moment that it exists.
async fn result_text(result: Value) -> Result<Bytes, Refusal> {
    let text = Bytes::from(to_json(&result));
    drop(result);
    if text.len() <= SMALL_BODY {
        return Ok(text);
    }
    Ok(memory::draw(text.len()).await?.attach(text))
}

/// Resolves the target of a `get`, checks it against the approval, and makes its further `reads`.
pub(super) async fn find_approved(
    call: &Call,
    get: &Get,
    granted: Mode,
    approved: Option<&ResourceRef>,
) -> Result<(Resolved, Scope), Refusal> {
    let (_, target) = find(call, get).await?;
    if approved.is_some_and(|approved| approved.id != target.shown().id) {
        return Err(Refusal::new(
            ErrorCode::WrongIdentity,
            "the target is no longer the one that was approved",
        ));
    }
    let action = &call.operation.action;
    let scope = target.scope();
    if action.approval.mode(&scope)? > granted {
        return Err(Refusal::new(ErrorCode::WrongVersion, "the target changed, and now needs more approval")
            .for_now("Call again."));
    }
    let scope = call.resolver()?.more_reads(&get.reads, scope).await?;
    Ok((target, scope))
}

async fn fixed_read(
    call: &Call,
    resolver: Resolver<'_>,
    read: &Read,
    result: Option<&Template>,
) -> Result<Bytes, Refusal> {
    let scope = call.scope();
    let read = resolver
        .read_whole(read, &scope)
        .await?
        .map_err(|absent| Refusal::new(ErrorCode::TargetNotFound, absent.to_string()))?;
    match result {
        None => Ok(Bytes::from_static(b"null")),
        // The body is passed on as text, which is faster than rebuilding it. It must be one valid JSON
        // value, or it could add fields to the reply that encloses it.
        Some(result) if result.is_body() => {
            let response = read.response;
            let response = if call.mask.is_needed() { call.mask.response(&response) } else { response };
            let valid = std::str::from_utf8(&response.body)
                .is_ok_and(|json| serde_json::from_str::<IgnoredAny>(json).is_ok());
            if valid && !has_reserved_key(&response.body) {
                Ok(response.body.clone())
            } else if !response.status.is_success() {
                // An error that the policy accepts has been parsed, or counts as `{}`.
                Ok(to_json(&response.body_data().map(|body| &body.json)).into())
            } else {
                // Boxing keeps the future of the usual read small.
                Box::pin(async {
                    let (body, _held) = parse_whole(&response.body).await?;
                    result_text(body).await
                })
                .await
            }
        }
        Some(result) => {
            let shown = call.mask.scope(&read.in_scope(scope));
            result_text(result.value(&shown)?).await
        }
    }
}
