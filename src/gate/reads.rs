//! The three kinds of action that change nothing: `read`, `get` and `select`.
//! They use only memory and the provider. Only replicas put anything in the ledger: their selections.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::json;

use super::call::Call;
use super::card::Named;
use super::reading::{Resolver, unparsable};
use super::refusal::{Code, Refusal};
use super::resolve::{Place, Resolved};
use super::{Gate, targets};
use crate::base::to_json;
use crate::policy::{Get, Kind, Mode, Read, Template, Var};

impl Gate {
    /// The declared `result`, as JSON text. A `get` must find what was `approved`, and it must need no more than was `granted`.
    pub(super) async fn read(
        &self,
        call: &Call,
        granted: Mode,
        approved: Option<&Named>,
    ) -> Result<Bytes, Refusal> {
        let (resolver, result) = (call.resolver()?, call.offer.action.result.as_ref());
        match &call.offer.action.kind {
            Kind::Read(read) => fixed_read(call, resolver, read, result).await,
            // Boxed, so that a fixed read does not carry their state.
            Kind::Get(get) => Box::pin(get_one(call, get, granted, approved)).await,
            Kind::Select(select) => Box::pin(self.select(call, resolver, select, result)).await,
            Kind::Change(_) => Err(Refusal::invalid("a change needs a card")),
        }
    }
}

pub(super) async fn find(call: &Call, get: &Get) -> Result<(Place, Resolved), Refusal> {
    let (ancestors, wanted) =
        (targets::ancestors(&get.resource, &call.args)?, targets::one(&get.resource, &get.args, &call.args)?);
    let resolver = call.resolver()?;
    let place = resolver.place(&get.resource, &ancestors, call.scope()).await?;
    let target = resolver.find(&get.resource, &place.scope, wanted).await?;
    Ok((place, target))
}

async fn get_one(call: &Call, get: &Get, granted: Mode, approved: Option<&Named>) -> Result<Bytes, Refusal> {
    let (_, target) = find(call, get).await?;
    if approved.is_some_and(|approved| approved.id != target.named().id) {
        return Err(Refusal::new(Code::WrongIdentity, "the target is no longer the one that was approved"));
    }
    let (action, scope) = (&call.offer.action, target.scope());
    if action.approval.mode(&scope)? > granted {
        return Err(Refusal::new(Code::WrongVersion, "the target changed, and now needs more approval")
            .then("Call again."));
    }
    let scope = call.resolver()?.more_reads(&get.reads, scope).await?;
    let result =
        action.result.as_ref().map_or_else(|| Ok(json!(target.named())), |result| result.value(&scope))?;
    Ok(to_json(&result).into())
}

async fn fixed_read(
    call: &Call,
    resolver: Resolver<'_>,
    read: &Read,
    result: Option<&Template>,
) -> Result<Bytes, Refusal> {
    let scope = call.scope();
    let (response, items) = resolver
        .read_whole(read, &scope)
        .await?
        .map_err(|absent| Refusal::new(Code::TargetNotFound, absent.to_string()))?;
    match result {
        None => Ok(Bytes::from_static(b"null")),
        // Passed through unparsed: faster, and numbers keep every digit. Checked, so that it cannot add fields to our answer.
        Some(Template::Expr(expr)) if expr.is_variable(Var::Body) => {
            let valid = std::str::from_utf8(&response.body)
                .is_ok_and(|json| serde_json::from_str::<IgnoredAny>(json).is_ok());
            if valid { Ok(response.body.clone()) } else { Err(unparsable()) }
        }
        Some(result) => {
            Ok(to_json(&result.value(&scope.with_response(response).with_json(Var::Items, items))?).into())
        }
    }
}
