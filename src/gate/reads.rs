//! The three kinds of action that change nothing: `read`, `get` and `select`.
//! They use only memory and the provider. Only replicas put anything in the ledger: their selections.

use std::collections::HashSet;

use bytes::Bytes;
use ifmatch_vault::Digest;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::card::Named;
use super::reading::{Resolver, unparsable};
use super::refusal::{Code, Refusal};
use super::resolve::{self, Place, Resolved};
use super::selections::{Rule, SELECTION_LIFE, Selection};
use super::{Gate, targets};
use crate::base::{Id, to_json};
use crate::policy::{Get, Kind, Mode, Read, Select, Template, Var};
use crate::upstream::Pages;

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

    async fn select(
        &self,
        call: &Call,
        resolver: Resolver<'_>,
        select: &Select,
        result: Option<&Template>,
    ) -> Result<Bytes, Refusal> {
        let resource = &select.resource;
        let rule = rule(call, select)?;
        let observed_at = self.clock().now();
        let place =
            resolver.place(resource, &targets::ancestors(resource, &call.args)?, call.scope()).await?;
        let (list, paging) = select.list();
        let mut first = list.request.render(&place.scope)?;
        select.narrow.apply(&place.scope, &mut first)?;

        // Text and digests, which take less than half the memory of trees and strings.
        let (mut members, mut items, mut seen) = (Vec::new(), String::new(), HashSet::new());
        let mut pages = Pages::new(resolver.provider, list, paging, &place.scope, first);
        while let Some(page) = resolver.next_page(&mut pages).await? {
            for item in page.items()?.iter() {
                let item = page.scope_of(item);
                let chosen = resolve::holds(&select.filter, &item, Code::IncompleteListing, || {
                    "whether an item meets the rule".into()
                });
                if matches!(chosen, Ok(false)) {
                    continue;
                }
                let Some(checked) = resolver.belongs(resource, &item).await? else { continue };
                let named = chosen.and_then(|_| resolve::name_of(resource, &item))?;
                if resolve::is_allowed(resource, &named, &checked)? && seen.insert(Digest::of(&named.id)) {
                    let shown = result.map_or_else(|| Ok(json!(named)), |result| result.value(&item))?;
                    items.extend([if members.is_empty() { "" } else { "," }, &shown.to_string()]);
                    members.push(named);
                }
            }
            if members.len() > self.limits().targets {
                return Err(Refusal::new(
                    Code::TooManyTargets,
                    format!("the rule matches more than the limit `targets` of {}", self.limits().targets),
                ));
            }
        }

        let id = Id::generate("sel");
        let ids: Vec<_> = members.iter().map(|member| &member.id).collect();
        let (count, ids) = (ids.len(), json!(ids));
        let found = format!(
            r#"{{"count":{count},"ids":{ids},"items":[{items}],"observed_at":"{observed_at}","selection":"{id}"}}"#
        );
        let selection = Selection {
            id,
            session: call.caller.session.id.clone(),
            policy: call.offer.service.digest,
            kind: resource.kind.clone(),
            ancestors: place.ancestors,
            members,
            origin: Rule { rule, observed_at },
            expires: self.clock().after(SELECTION_LIFE),
        };
        self.keep_selection(&call.caller, selection).await;
        Ok(found.into())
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

/// The rule in words. A rule that depends on arguments must be given at least one.
fn rule(call: &Call, select: &Select) -> Result<String, Refusal> {
    let names = select.rule_args();
    let given: Map<_, _> =
        names.iter().filter_map(|name| Some((name.clone(), call.args.get(name)?.clone()))).collect();
    let empty = |value: &Value| {
        value.as_str().is_some_and(|text| text.trim().is_empty())
            || value.as_array().is_some_and(Vec::is_empty)
    };
    if !names.is_empty() && given.values().all(empty) {
        let names = Vec::from_iter(names).join("`, `");
        return Err(Refusal::invalid(format!(
            "a missing or empty filter never means everything; give `{names}`"
        )));
    }
    let with = if given.is_empty() { String::new() } else { format!(", with {}", Value::from(given)) };
    Ok(format!("{}: {}{with}", call.offer.action.name, select.filter.source()))
}
