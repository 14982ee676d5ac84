//! What a card freezes, and how a later reading may differ from it.

use std::collections::BTreeMap;

use ifmatch_vault::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::card::{Edit, Named};
use super::selections::Rule;
use crate::base::text::inert;
use crate::policy::Mode;

const MOST_CHANGES: usize = 20;

/// Everything that an approval covers. The card's digest is the SHA-256 of this as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub action: crate::base::Id,
    pub operation: String,
    /// With sensitive ones as keyed hashes.
    pub args: Value,
    /// What expressions see as `now`, at the re-read too.
    pub proposed_at: Timestamp,
    pub policy: Digest,
    pub ancestors: Vec<Named>,
    pub targets: Vec<Frozen>,
    pub selection: Option<Rule>,
    pub approval: Mode,
}

/// One target, as it was read and as it will be changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frozen {
    #[serde(flatten)]
    pub target: Named,
    pub effect: String,
    pub cascade: Vec<String>,
    pub facts: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<String>,
    /// What the provider's own first step said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Value>,
    pub approval: Mode,
    pub method: String,
    pub path: String,
    /// A keyed hash of the whole request, less its precondition.
    pub request: Digest,
}

impl Plan {
    /// How `now` differs from this plan, in words. Empty if the card is still true.
    pub(super) fn changes(&self, now: &Self, compare_version: bool) -> Vec<String> {
        let mut changes = self.ancestor_changes(&now.ancestors);
        if self.targets.len() != now.targets.len() {
            changes.push(format!(
                "there were {} targets, and now are {}",
                self.targets.len(),
                now.targets.len()
            ));
        }
        changes.extend(
            self.targets.iter().zip(&now.targets).flat_map(|(was, now)| was.changes(now, compare_version)),
        );
        bounded(changes)
    }

    /// A parent's version is not compared: it often moves with every child.
    pub(super) fn ancestor_changes(&self, now: &[Named]) -> Vec<String> {
        let differences = |(was, now): (&Named, &Named)| {
            [differs(was, "id", &was.id, &now.id), differs(was, "name", &was.name, &now.name)]
        };
        self.ancestors.iter().zip(now).flat_map(differences).flatten().collect()
    }
}

impl Frozen {
    /// For a `get` that needs approval.
    pub(super) fn of_read(target: Named, approval: Mode) -> Self {
        let (effect, cascade, edits, notes, alternative, preview, method, path, request) = Default::default();
        Self {
            target,
            effect,
            cascade,
            facts: json!({}),
            edits,
            notes,
            alternative,
            preview,
            approval,
            method,
            path,
            request,
        }
    }

    pub(super) fn changes(&self, now: &Self, compare_version: bool) -> Vec<String> {
        let (was, is) = (&self.target, &now.target);
        let whom = format!("{} `{}`", was.kind, inert(&was.name, 200));
        let mut changes = vec![
            differs(was, "id", &was.id, &is.id),
            differs(was, "name", &was.name, &is.name),
            differs(was, "version", &was.version, &is.version).filter(|_| compare_version),
            differs(was, "state", &was.state, &is.state),
            differs(was, "facts", &self.facts, &now.facts),
            differs(was, "edits", &self.edits, &now.edits),
            differs(was, "effect", &self.effect, &now.effect),
            differs(was, "approval", &self.approval, &now.approval),
            // The whole set is read again before any first step is made.
            differs(was, "preview", &self.preview, &now.preview).filter(|_| now.preview.is_some()),
            (self.request != now.request).then(|| format!("{whom}: the request would be another")),
        ];
        // Order does not count, but number does: two dependents may share a name.
        let mut growth: BTreeMap<&str, i64> = BTreeMap::new();
        for (lines, step) in [(&self.cascade, -1), (&now.cascade, 1)] {
            lines.iter().for_each(|line| *growth.entry(line).or_default() += step);
        }
        changes.extend(growth.into_iter().map(|(line, growth)| {
            (growth != 0).then(|| {
                format!(
                    "{whom}: the cascade {} `{}`",
                    if growth > 0 { "gained" } else { "lost" },
                    inert(line, 200)
                )
            })
        }));
        bounded(changes.into_iter().flatten().collect())
    }
}

fn differs<T: Serialize + PartialEq>(of: &Named, field: &str, was: &T, now: &T) -> Option<String> {
    let shown = |value: &T| match json!(value) {
        Value::String(text) => inert(&text, 200),
        other => inert(&other.to_string(), 200),
    };
    (was != now).then(|| {
        format!(
            "{} `{}`: its {field} was {}, and now is {}",
            of.kind,
            inert(&of.name, 200),
            shown(was),
            shown(now)
        )
    })
}

pub(super) fn bounded(mut changes: Vec<String>) -> Vec<String> {
    if changes.len() > MOST_CHANGES + 1 {
        let more = changes.split_off(MOST_CHANGES).len();
        changes.push(format!("and {more} more"));
    }
    changes
}
