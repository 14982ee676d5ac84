//! A `select`: reading a list to its end, and freezing what meets a rule.

use std::collections::HashMap;

use bytes::Bytes;
use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::task::coop::consume_budget;

use super::allow::is_allowed;
use super::call::Call;
use super::identity::identify;
use super::look_up::{item_digest, shared_id};
use super::reading::Resolver;
use super::reads::Reader;
use super::resource_ref::ResourceRef;
use super::selections::{Rule, SELECTION_LIFE, Selection};
use super::{holds, targets};
use crate::base::memory::{self, Held};
use crate::base::{Id, Limits, to_json};
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::policy::{Key, Resource, Scope, Select, Template};
use crate::upstream::Pages;

/// Memory for matches is drawn this far ahead.
const GROWTH: usize = 128 << 10;

#[derive(Serialize)]
struct Answer {
    count: usize,
    ids: Box<RawValue>,
    items: Box<RawValue>,
    observed_at: Timestamp,
    selection: Id,
}

/// The items that have met the rule so far. They are appended to a few buffers, because an allocation
/// for each match would fragment the heap and slow down the parsing of every later page.
#[derive(Default)]
struct Matches {
    /// Maps the digest of each match's id to the digest of its whole item.
    seen: HashMap<Digest, Digest>,
    members: JsonList,
    ids: JsonList,
    items: JsonList,
}

/// A JSON array that is serialised one element at a time.
#[derive(Default)]
struct JsonList(Vec<u8>);

impl Reader {
    pub async fn select(
        &self,
        call: &Call,
        resolver: Resolver<'_>,
        select: &Select,
        result: Option<&Template>,
    ) -> Result<Bytes, Refusal> {
        let resource = &select.resource;
        let origin = Rule { rule: describe_rule(call, select)?, observed_at: self.context.clock().now() };
        let ancestors = targets::ancestors(resource, &call.args)?;
        let place = resolver.place(resource, &ancestors, call.scope()).await?;
        let (list, paging) = select.list();
        let mut first = list.first_request(&place.scope)?;
        first.add(&select.narrow, &place.scope)?;

        let mut matches = Matches::default();
        let mut held = Held::default();
        let mut pages = Pages::new(resolver.provider, list, paging, &place.scope, first);
        while let Some(page) = resolver.next_page(&mut pages).await? {
            let shown_page = resolver.mask.scope(page.scope());
            for (position, item) in page.items()?.iter().enumerate() {
                // Yield now and then, so that a long page does not hold up other calls.
                consume_budget().await;
                let item = page.scope_of(position, item);
                let shown = resolver.mask.item(&item, &shown_page);
                if let Some(member) = matching_member(resolver, select, &item, &shown).await? {
                    matches.add(resource, &member, result, &shown)?;
                    matches.check_limits(self.context.limits())?;
                    if matches.size() > held.bytes() {
                        held.add(memory::draw(matches.size() - held.bytes() + GROWTH).await?);
                    }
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
            policy: call.operation.service.binding().digest,
            kind: resource.kind.clone(),
            ancestors: place.ancestors,
            members: matches.members.finish(),
            origin,
            expires: self.context.clock().after(SELECTION_LIFE),
        };
        self.keep_selection(&call.caller, selection).await;
        Ok(held.attach(to_json(&answer).into()))
    }
}

/// Returns the masked identity of `item` if it meets the rule and the agent may see it. An error in
/// the rule refuses the call, unless the item has another type or parent anyway.
async fn matching_member(
    resolver: Resolver<'_>,
    select: &Select,
    item: &Scope,
    shown: &Scope,
) -> Result<Option<ResourceRef>, Refusal> {
    let resource = &select.resource;
    // The filter sees the masked item. Otherwise an agent could learn a secret, a character at a time,
    // from which filters match.
    let meets_rule = holds(&select.filter, shown, ErrorCode::IncompleteListing, || {
        "whether an item meets the rule".into()
    });
    if matches!(meets_rule, Ok(false)) {
        return Ok(None);
    }
    let Some(with_reads) = resolver.check_listed_item(resource, item).await? else { return Ok(None) };
    meets_rule?;
    let exact = identify(resource, item)?;
    if !is_allowed(resource, &exact, &with_reads)? {
        return Ok(None);
    }
    Ok(Some(resolver.masked_ref(resource, &exact, shown)))
}

impl Matches {
    /// A list that shifts between pages may show one object twice, which is added only once.
    fn add(
        &mut self,
        resource: &Resource,
        member: &ResourceRef,
        result: Option<&Template>,
        item: &Scope,
    ) -> Result<(), Refusal> {
        let digest = item_digest(item);
        match self.seen.insert(Digest::of(&*resource.fold(Key::Id, &member.id)), digest) {
            Some(earlier) if earlier == digest => return Ok(()),
            Some(_) => return Err(shared_id(resource, &member.id)),
            None => {}
        }
        match result {
            Some(result) => self.items.push(&result.value(item)?),
            None => self.items.push(member),
        }
        self.ids.push(&member.id);
        self.members.push(member);
        Ok(())
    }

    /// The memory for these matches, and for the copy of them in the answer.
    fn size(&self) -> usize {
        2 * (self.members.0.len() + self.ids.0.len() + self.items.0.len())
    }

    fn check_limits(&self, limits: &Limits) -> Result<(), Refusal> {
        let Limits { targets, answer_bytes, .. } = *limits;
        if self.seen.len() > targets {
            let cause = format!("the rule matches more than the limit `targets` of {targets}");
            return Err(Refusal::new(ErrorCode::TooManyTargets, cause));
        }
        let stored_bytes = self.members.0.len();
        let replied_bytes = self.ids.0.len() + self.items.0.len();
        if stored_bytes > answer_bytes || replied_bytes > answer_bytes {
            let cause = format!("what the rule matches is over the limit `answer_bytes` of {answer_bytes}");
            return Err(
                Refusal::new(ErrorCode::TooLarge, cause).with_advice("Select fewer things at a time.")
            );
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

/// The rule as a card shows it. A rule that depends on arguments is refused unless at least one of
/// them is given and not empty.
fn describe_rule(call: &Call, select: &Select) -> Result<String, Refusal> {
    let names = select.rule_args();
    let mut given = Map::new();
    for name in &names {
        if let Some(value) = call.args.get(name) {
            given.insert(name.clone(), value.clone());
        }
    }
    if !names.is_empty() && given.values().all(is_blank) {
        let names = Vec::from_iter(names).join("`, `");
        return Err(Refusal::invalid(format!(
            "a missing or empty filter never means everything; give `{names}`"
        )));
    }
    let with = if given.is_empty() { String::new() } else { format!(", with {}", Value::from(given)) };
    let on_one_line: Vec<_> = select.filter.source().lines().map(str::trim).collect();
    Ok(format!("{}: {}{with}", call.operation.action.name, on_one_line.join(" ")))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}
