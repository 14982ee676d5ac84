//! A `select`: reading a list to its end, and freezing what meets a rule.

use std::collections::HashSet;

use bytes::Bytes;
use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::task::coop::consume_budget;

use super::call::Call;
use super::card::Named;
use super::reading::Resolver;
use super::refusal::{Code, Refusal};
use super::resolve;
use super::selections::{Rule, SELECTION_LIFE, Selection};
use super::{Gate, targets};
use crate::base::{Id, Limits, to_json};
use crate::policy::{Scope, Select, Template};
use crate::upstream::Pages;

#[derive(Serialize)]
struct Answer {
    count: usize,
    ids: Box<RawValue>,
    items: Box<RawValue>,
    observed_at: Timestamp,
    selection: Id,
}

/// What has met the rule so far. It has no allocation for each match: those would lie scattered
/// among the freed items of their page, and slow down the parsing of every later one.
#[derive(Default)]
struct Matches {
    seen: HashSet<Digest>,
    members: JsonList,
    ids: JsonList,
    items: JsonList,
}

/// An array, written out as it grows.
#[derive(Default)]
struct JsonList(Vec<u8>);

impl Gate {
    pub(super) async fn select(
        &self,
        call: &Call,
        resolver: Resolver<'_>,
        select: &Select,
        result: Option<&Template>,
    ) -> Result<Bytes, Refusal> {
        let resource = &select.resource;
        let origin = Rule { rule: rule(call, select)?, observed_at: self.clock().now() };
        let place =
            resolver.place(resource, &targets::ancestors(resource, &call.args)?, call.scope()).await?;
        let (list, paging) = select.list();
        let mut first = list.request.render(&place.scope)?;
        select.narrow.apply(&place.scope, &mut first)?;

        let mut matches = Matches::default();
        let mut pages = Pages::new(resolver.provider, list, paging, &place.scope, first);
        while let Some(page) = resolver.next_page(&mut pages).await? {
            for item in page.items()?.iter() {
                // Lets other calls run during a long page.
                consume_budget().await;
                let item = page.scope_of(item);
                if let Some(member) = member(resolver, select, &item).await? {
                    matches.add(&member, result, &item)?;
                    matches.fit(self.limits())?;
                }
            }
        }

        let answer = Answer {
            count: matches.seen.len(),
            ids: matches.ids.finish(),
            items: matches.items.finish(),
            observed_at: origin.observed_at,
            selection: Id::generate("sel"),
        };
        let selection = Selection {
            id: answer.selection.clone(),
            session: call.caller.session.id.clone(),
            policy: call.offer.service.digest,
            kind: resource.kind.clone(),
            ancestors: place.ancestors,
            members: matches.members.finish(),
            origin,
            expires: self.clock().after(SELECTION_LIFE),
        };
        self.keep_selection(&call.caller, selection).await;
        Ok(to_json(&answer).into())
    }
}

/// Who `item` is, if it meets the rule and is one that the agent may see. Doubt about the rule
/// refuses, unless the item is of another type or parent anyway.
async fn member(resolver: Resolver<'_>, select: &Select, item: &Scope) -> Result<Option<Named>, Refusal> {
    let resource = &select.resource;
    let chosen = resolve::holds(&select.filter, item, Code::IncompleteListing, || {
        "whether an item meets the rule".into()
    });
    if matches!(chosen, Ok(false)) {
        return Ok(None);
    }
    let Some(checked) = resolver.belongs(resource, item).await? else { return Ok(None) };
    let named = chosen.and_then(|_| resolve::name_of(resource, item))?;
    Ok(resolve::is_allowed(resource, &named, &checked)?.then_some(named))
}

impl Matches {
    /// A list that shifts between pages may show one object twice. It counts once.
    fn add(&mut self, member: &Named, result: Option<&Template>, item: &Scope) -> Result<(), Refusal> {
        if self.seen.insert(Digest::of(&member.id)) {
            match result {
                Some(result) => self.items.push(&result.value(item)?),
                None => self.items.push(member),
            }
            self.ids.push(&member.id);
            self.members.push(member);
        }
        Ok(())
    }

    fn fit(&self, limits: &Limits) -> Result<(), Refusal> {
        let Limits { targets, answer_bytes, .. } = *limits;
        if self.seen.len() > targets {
            let cause = format!("the rule matches more than the limit `targets` of {targets}");
            return Err(Refusal::new(Code::TooManyTargets, cause));
        }
        if self.members.0.len().max(self.ids.0.len() + self.items.0.len()) > answer_bytes {
            let cause = format!("what the rule matches is over the limit `answer_bytes` of {answer_bytes}");
            return Err(Refusal::new(Code::TooLarge, cause).then("Select fewer things at a time."));
        }
        Ok(())
    }
}

impl JsonList {
    fn push(&mut self, value: &impl Serialize) {
        if !self.0.is_empty() {
            self.0.push(b',');
        }
        serde_json::to_writer(&mut self.0, value).expect("our types have text keys only");
    }

    fn finish(self) -> Box<RawValue> {
        let array = format!("[{}]", String::from_utf8_lossy(&self.0));
        RawValue::from_string(array).expect("`push` wrote values and commas")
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
