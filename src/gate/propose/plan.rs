//! What a card freezes, and how a later reading may differ from it.

use std::collections::BTreeMap;

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::card::Edit;
use super::check::describe;
use super::shown_request::ShownRequest;
use crate::base::text::escape_for_display;
use crate::base::{Id, to_json};
use crate::gate::common::snapshot::Operation;
use crate::gate::resolve::Place;
use crate::gate::resolve::call::Call;
use crate::gate::resolve::resource_ref::ResourceRef;
use crate::gate::resolve::selections::Rule;
use crate::ledger::{Action, Item};
use crate::policy::git::Oid;
use crate::policy::{Change, Mode};

const MOST_CHANGES: usize = 20;
/// What a line takes in memory besides its text: a `String`, and the least that is allocated for one.
const BYTES_PER_LINE: usize = 56;

/// Everything that an approval covers. The card's digest is the SHA-256 of this as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub action: Id,
    pub operation: String,
    /// A sensitive argument is stored as a keyed hash.
    pub args: Value,
    /// What expressions see as `now`, at the re-read too.
    pub proposed_at: Timestamp,
    pub policy: Digest,
    pub ancestors: Vec<ResourceRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<ResourceRef>,
    pub targets: Vec<Frozen>,
    /// True if the target does not exist, and is to be created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub creates: bool,
    pub selection: Option<Rule>,
    pub approval: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<UndoneTargets>,
}

/// What an undo reverses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoneTargets {
    pub action: Id,
    /// For each of the undo's targets, the position in that action's plan of the target that it is for.
    pub positions: Vec<usize>,
}

/// One target, as it was read and as it will be changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frozen {
    #[serde(flatten)]
    pub target: ResourceRef,
    pub effect: String,
    pub cascade: Vec<String>,
    pub facts: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
    /// What the `prepare` said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Value>,
    pub approval: Mode,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub grantable: bool,
    /// What an undo would put back, if there will be one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
    /// The policy's dry run was not sent, because it is not known to be harmless.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run_skipped: bool,
    /// For a git update, the ref's new value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves_to: Option<Oid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_state: Option<String>,
    /// True until the answer to a `prepare` has given the diff and what goes with it. No card is made of such a target.
    #[serde(skip)]
    pub awaits_prepare: bool,
    /// True if the cascade is among what is still awaited. Otherwise it is known first, and can stop a whole set.
    #[serde(skip)]
    pub cascade_awaits_prepare: bool,
    /// The request as people see it, less its precondition.
    #[serde(flatten)]
    pub shown: ShownRequest,
    /// The [digest](crate::policy::ChangeRequest::digest) of the request. The ledger permits no other.
    pub request: Digest,
}

impl Plan {
    /// A plan with no targets yet.
    pub(super) fn empty(call: &Call, action: Id) -> Self {
        Self {
            action,
            operation: call.operation.action.name.clone(),
            args: call.audited_args(),
            proposed_at: call.time,
            policy: call.operation.service.binding().digest,
            ancestors: Vec::new(),
            source: None,
            targets: Vec::new(),
            creates: false,
            selection: None,
            approval: Mode::Person,
            undoes: None,
        }
    }

    /// The same plan for only one of its targets.
    pub(in crate::gate) fn for_target(&self, position: usize) -> Self {
        Self {
            action: self.action.clone(),
            operation: self.operation.clone(),
            args: Value::Null,
            proposed_at: self.proposed_at,
            policy: self.policy,
            ancestors: self.ancestors.clone(),
            source: self.source.clone(),
            targets: self.targets.get(position).cloned().into_iter().collect(),
            creates: self.creates,
            selection: None,
            approval: self.approval,
            undoes: None,
        }
    }

    /// The operation's change, or its `if_missing` if that is what this plan is for.
    pub(in crate::gate) fn change<'o>(&self, operation: &'o Operation) -> Option<&'o Change> {
        Some(operation.action.change()?.variant(self.creates))
    }

    pub(super) fn set_place(&mut self, change: &Change, place: &Place) {
        self.ancestors.clone_from(&place.ancestors);
        self.source.clone_from(&place.source);
        self.creates = change.creates.is_some();
    }

    /// A set needs the strictest approval that any of its targets does.
    pub(super) fn set_targets(&mut self, targets: Vec<Frozen>) {
        self.approval = targets.iter().map(|frozen| frozen.approval).max().unwrap_or(Mode::Person);
        self.targets = targets;
    }

    pub(in crate::gate) fn target_refs(&self) -> impl Iterator<Item = &ResourceRef> {
        self.targets.iter().map(|frozen| &frozen.target)
    }

    /// What happened to each target, in the plan's order.
    pub(in crate::gate) fn items(&self, action: &Action, tried: Vec<(usize, Item)>) -> Vec<Value> {
        let untried = action.untried_status();
        let mut items: Vec<_> =
            self.target_refs().map(|target| json!({ "id": target.id, "status": untried })).collect();
        for (position, item) in tried {
            if let Some(listed) = items.get_mut(position) {
                *listed = json!(item.without_private_data());
            }
        }
        items
    }

    /// How `now` differs from this plan, in words. Empty if the card is still true.
    pub(in crate::gate) fn changes(&self, now: &Self, compare_version: bool) -> Vec<String> {
        let mut changes = self.place_changes(&now.ancestors, now.source.as_ref());
        if self.targets.len() != now.targets.len() {
            changes.push(format!(
                "there were {} targets, and now are {}",
                self.targets.len(),
                now.targets.len()
            ));
        }
        for (was, now) in self.targets.iter().zip(&now.targets) {
            changes.extend(was.changes(now, compare_version));
        }
        bounded(changes)
    }

    /// A parent's version is not compared: it often moves with every child.
    pub(in crate::gate) fn place_changes(
        &self,
        ancestors: &[ResourceRef],
        source: Option<&ResourceRef>,
    ) -> Vec<String> {
        let mut changes = Vec::new();
        let sources = self.source.iter().zip(source);
        for (was, now) in sources.clone() {
            changes.extend(difference(was, "version", &was.version, &now.version));
            changes.extend(difference(was, "state", &was.state, &now.state));
        }
        for (was, now) in self.ancestors.iter().zip(ancestors).chain(sources) {
            changes.extend(difference(was, "id", &was.id, &now.id));
            changes.extend(difference(was, "name", &was.name, &now.name));
        }
        changes
    }
}

impl Frozen {
    /// For a `get` that needs approval.
    pub(in crate::gate) fn of_read(target: ResourceRef, approval: Mode) -> Self {
        Self {
            target,
            effect: String::new(),
            cascade: Vec::new(),
            facts: json!({}),
            edits: Vec::new(),
            diff: Vec::new(),
            notes: Vec::new(),
            alternative: None,
            preview: None,
            approval,
            grantable: false,
            undo: None,
            dry_run_skipped: false,
            moves_to: None,
            end_state: None,
            awaits_prepare: false,
            cascade_awaits_prepare: false,
            shown: ShownRequest::default(),
            request: Digest::default(),
        }
    }

    /// About what it takes in memory.
    pub(super) fn bytes(&self) -> usize {
        to_json(self).len() + (self.diff.len() + self.cascade.len() + self.notes.len()) * BYTES_PER_LINE
    }

    /// How a later check of this target differs from this one, in words. Empty if the card is still true.
    pub(in crate::gate) fn changes(&self, now: &Self, compare_version: bool) -> Vec<String> {
        let target = &self.target;
        let mut changes = Vec::new();
        changes.extend(difference(target, "id", &target.id, &now.target.id));
        changes.extend(difference(target, "name", &target.name, &now.target.name));
        if compare_version {
            changes.extend(difference(target, "version", &target.version, &now.target.version));
        }
        changes.extend(difference(target, "state", &target.state, &now.target.state));
        changes.extend(difference(target, "facts", &self.facts, &now.facts));
        changes.extend(difference(target, "edits", &self.edits, &now.edits));
        changes.extend(difference(target, "effect", &self.effect, &now.effect));
        changes.extend(difference(target, "approval", &self.approval, &now.approval));
        changes.extend(difference(target, "undo", &self.undo, &now.undo));
        // A re-read lacks these until its own `prepare` is made, after which it is compared again.
        if now.preview.is_some() {
            changes.extend(difference(target, "preview", &self.preview, &now.preview));
        }
        if !now.awaits_prepare {
            changes.extend(difference(target, "`grantable`", &self.grantable, &now.grantable));
            changes.extend(difference(target, "end state", &self.end_state, &now.end_state));
            // The agent is told of these changes, and may not be allowed to read the document.
            if self.diff != now.diff {
                changes.push(format!("{}: the diff would be another", describe(target)));
            }
        }
        if !now.cascade_awaits_prepare {
            changes.extend(self.cascade_changes(now));
        }
        if self.request != now.request {
            changes.push(format!("{}: the request would be another", describe(target)));
        }
        bounded(changes)
    }

    /// The order of the lines does not count, but their number does: two dependents may share a name.
    fn cascade_changes(&self, now: &Self) -> Vec<String> {
        let mut growth: BTreeMap<&str, i64> = BTreeMap::new();
        for line in &self.cascade {
            *growth.entry(line).or_default() -= 1;
        }
        for line in &now.cascade {
            *growth.entry(line).or_default() += 1;
        }
        let mut changes = Vec::new();
        for (line, growth) in growth {
            if growth != 0 {
                let verb = if growth > 0 { "gained" } else { "lost" };
                let line = escape_for_display(line, 200);
                changes.push(format!("{}: the cascade {verb} `{line}`", describe(&self.target)));
            }
        }
        changes
    }
}

fn difference<T: Serialize + PartialEq>(of: &ResourceRef, field: &str, was: &T, now: &T) -> Option<String> {
    if was == now {
        return None;
    }
    let shown = |value: &T| match json!(value) {
        Value::String(text) => escape_for_display(&text, 200),
        other => escape_for_display(&other.to_string(), 200),
    };
    Some(format!("{}: its {field} was {}, and now is {}", describe(of), shown(was), shown(now)))
}

/// Cuts a long list of changes short, and says how many it left out.
pub fn bounded(mut changes: Vec<String>) -> Vec<String> {
    if changes.len() > MOST_CHANGES + 1 {
        let more = changes.split_off(MOST_CHANGES).len();
        changes.push(format!("and {more} more"));
    }
    changes
}
