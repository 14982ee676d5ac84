//! The card: a plan as people and agents see it. All its text is bounded and inert.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::call::Call;
use super::plan::{Frozen, Plan};
use super::selections::Rule;
use crate::base::Id;
use crate::base::text::inert;
use crate::ledger::Status;
use crate::policy::{Check, Key, Kind, Mode, Resource};

const SAMPLE: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub operation: String,
    pub args: Value,
    /// The topmost resource. A read that resolves nothing has none.
    pub account: Option<Named>,
    pub parents: Vec<Named>,
    pub count: usize,
    /// All of them, or a sample if `count` is greater.
    pub targets: Vec<Named>,
    pub effect: String,
    /// False for a read that needs approval.
    pub is_change: bool,
    pub reversible: bool,
    pub cascade: Vec<String>,
    pub facts: Value,
    /// `conditional` or `reread`; `none` for a read.
    pub guard: String,
    pub approval: Mode,
    /// How many different people must approve.
    pub approvals: usize,
    pub passkey: bool,
    pub agent: AgentClaim,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What could not be proven, or is not shown in full.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
    /// What the provider's own dry run or first step said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<Rule>,
    /// The method and path, for the first target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The action whose used code came with this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Earlier>,
    /// The same call, lately carried out by the same agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Earlier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named {
    pub id: String,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub field: String,
    pub before: Value,
    pub after: Value,
}

/// The name and session are proven. The reason and label are the agent's own words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentClaim {
    pub name: String,
    pub session: Id,
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Earlier {
    pub id: Id,
    pub status: Status,
    pub proposed_at: Timestamp,
}

impl Named {
    pub(super) fn key(&self, key: Key) -> &str {
        if key == Key::Id { &self.id } else { &self.name }
    }
}

impl From<&crate::ledger::Action> for Earlier {
    fn from(action: &crate::ledger::Action) -> Self {
        Self { id: action.id.clone(), status: action.status(), proposed_at: action.created }
    }
}

impl Summary {
    pub(super) fn new(call: &Call, plan: &Plan, previous: Option<Earlier>, repeats: Option<Earlier>) -> Self {
        let (action, session) = (&call.offer.action, &call.caller.session);
        let (change, first) = (action.change(), plan.targets.first());
        let mut shown = Shown::BRIEF;
        let mut caveats = match &action.kind {
            Kind::Change(change) => unproven(&change.resource),
            Kind::Get(get) => unproven(&get.resource),
            Kind::Read(_) | Kind::Select(_) => Vec::new(),
        };
        if session.standing {
            caveats.push(
                "The session is a standing one: any client with this agent's token can use the approval."
                    .into(),
            );
        }
        let differ = |other: &Frozen| {
            first.is_some_and(|first| {
                (&first.facts, &first.edits, &first.preview) != (&other.facts, &other.edits, &other.preview)
            })
        };
        let alike = first.filter(|_| !plan.targets.iter().any(differ));
        if first.is_some() && alike.is_none() {
            caveats
                .push("Facts and edits differ from target to target; the full list has each one's.".into());
        }
        let sample = &plan.targets[..plan.targets.len().min(SAMPLE)];
        let facts = match alike {
            Some(alike) => alike.facts.clone(),
            None => sample.iter().map(|frozen| (frozen.target.id.clone(), frozen.facts.clone())).collect(),
        };
        let effect = match (change, distinct(plan.targets.iter().map(|frozen| &frozen.effect))) {
            (None, _) => format!("Reads, and changes nothing. {}", action.description).trim_end().to_owned(),
            (_, effects) if effects.len() > 3 => {
                format!("{} And likewise for the rest.", effects[..3].join(" "))
            }
            (_, effects) => effects.join(" "),
        };
        let mut cascade: Vec<_> = plan.targets.iter().flat_map(|frozen| frozen.cascade.clone()).collect();
        if plan.targets.len() > 1 {
            cascade = distinct(cascade.iter());
        }
        let mut summary = Self {
            operation: plan.operation.clone(),
            args: shown.value(&call.shown_args(|_| "[masked]".into())),
            account: plan
                .ancestors
                .first()
                .or(first.map(|first| &first.target))
                .map(|account| shown.named(&Named { version: None, ..account.clone() })),
            parents: plan
                .ancestors
                .iter()
                .skip(1)
                .map(|parent| shown.named(&Named { version: None, ..parent.clone() }))
                .collect(),
            count: plan.targets.len(),
            targets: sample.iter().map(|frozen| shown.named(&frozen.target)).collect(),
            effect: shown.text(&effect),
            is_change: change.is_some(),
            reversible: change.is_none_or(|change| change.reversible),
            cascade: shown.lines(&cascade),
            facts: shown.value(&facts),
            guard: change
                .map_or("none", |change| if change.guard.enforced { "conditional" } else { "reread" })
                .into(),
            approval: plan.approval,
            approvals: if plan.approval == Mode::Person { action.approval.people } else { 0 },
            passkey: action.approval.passkey,
            agent: AgentClaim {
                name: session.agent.clone(),
                session: session.id.clone(),
                reason: call.reason.clone(),
                label: session.label.clone(),
            },
            edits: alike.iter().flat_map(|alike| &alike.edits).map(|edit| shown.edit(edit)).collect(),
            notes: shown.lines(&distinct(plan.targets.iter().flat_map(|frozen| &frozen.notes))),
            caveats,
            alternative: first.and_then(|first| first.alternative.as_ref()).map(|text| shown.text(text)),
            preview: alike.and_then(|alike| alike.preview.as_ref()).map(|preview| shown.value(preview)),
            selection: plan
                .selection
                .as_ref()
                .map(|rule| Rule { rule: shown.text(&rule.rule), ..rule.clone() }),
            request: change.and(first).map(|first| shown.text(&format!("{} {}", first.method, first.path))),
            previous,
            repeats,
        };
        if plan.selection.is_some() {
            summary
                .notes
                .push("The frozen ids are used, not the rule: whatever matches later is not touched.".into());
        }
        if shown.cut {
            summary.caveats.push("Something here is cut short; the full card has all of it.".into());
        }
        summary
    }
}

/// Makes text inert and bounded, and remembers whether anything had to go.
pub(super) struct Shown {
    characters: usize,
    items: usize,
    /// For all the text together, or a map of long lists would escape the other two.
    left: usize,
    cut: bool,
}

impl Shown {
    pub const BRIEF: Self = Self { characters: 1_000, items: 50, left: 30_000, cut: false };
    /// For the approver who opens the whole card.
    pub const WHOLE: Self = Self { characters: usize::MAX, items: usize::MAX, left: usize::MAX, cut: false };

    pub fn value(&mut self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => {
                let mut shown: Vec<_> =
                    items.iter().take(self.room(items.len())).map(|item| self.value(item)).collect();
                shown.extend(more(items.len() - shown.len()).map(Value::from));
                shown.into()
            }
            Value::Object(map) => {
                let mut shown: Map<_, _> = map
                    .iter()
                    .take(self.room(map.len()))
                    .map(|(key, value)| (self.text(key), self.value(value)))
                    .collect();
                shown.extend(more(map.len() - shown.len()).map(|more| ("…".to_owned(), json!(more))));
                shown.into()
            }
            other => other.clone(),
        }
    }

    fn text(&mut self, text: &str) -> String {
        // Short text is always shown, so that long arguments cannot crowd out a target's name.
        let shown = inert(text, self.characters.min(self.left.max(300)));
        self.cut |= shown.ends_with('…') && shown != text;
        self.left = self.left.saturating_sub(shown.len() + 1);
        shown
    }

    fn lines(&mut self, lines: &[String]) -> Vec<String> {
        let mut shown: Vec<_> =
            lines.iter().take(self.room(lines.len())).map(|line| self.text(line)).collect();
        shown.extend(more(lines.len() - shown.len()));
        shown
    }

    fn named(&mut self, named: &Named) -> Named {
        let [version, state] =
            [&named.version, &named.state].map(|text| text.as_ref().map(|text| self.text(text)));
        Named {
            id: self.text(&named.id),
            name: self.text(&named.name),
            kind: named.kind.clone(),
            version,
            state,
        }
    }

    fn edit(&mut self, edit: &Edit) -> Edit {
        Edit {
            field: self.text(&edit.field),
            before: self.value(&edit.before),
            after: self.value(&edit.after),
        }
    }

    fn room(&mut self, wanted: usize) -> usize {
        let room = if self.left == 0 { SAMPLE } else { self.items };
        self.cut |= wanted > room;
        room
    }
}

fn more(count: usize) -> Option<String> {
    (count > 0).then(|| format!("… and {count} more"))
}

/// In the order of first appearance.
fn distinct<'a>(lines: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    lines.filter(|line| seen.insert(*line)).cloned().collect()
}

/// Which of type, immutable id and parent the provider gives no way to prove.
fn unproven(resource: &Arc<Resource>) -> Vec<String> {
    let caveats = |resource: &Arc<Resource>| {
        let kind = &resource.kind;
        let implied = |check: &Check| if let Check::Implied(by) = check { Some(*by) } else { None };
        [
            implied(&resource.is).map(|by| format!("Only the {by} shows that the {kind} is of that type.")),
            resource.id.is_none().then(|| {
                format!(
                    "The {kind} has no immutable id, so a replacement under the same name may pass for it."
                )
            }),
            resource.parent.as_ref().and_then(|parent| {
                Some(format!(
                    "Only the {} shows that the {kind} belongs to this {}.",
                    implied(&parent.proof)?,
                    parent.resource.kind
                ))
            }),
        ]
    };
    resource.lineage().into_iter().flat_map(caveats).flatten().collect()
}
