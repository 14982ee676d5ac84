//! The one view of a card, in words. Each surface lays it out and adds nothing.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::base::text::inert;
use crate::gate::{Detail, Earlier, Edit, Named, SessionCard, Summary, WaitingFor};

/// From this many targets on, approving an irreversible change means typing their number.
const LARGE_SET: usize = 10;

/// Every string is one line of inert text. A surface still escapes it for its own markup.
#[derive(Clone, Debug, Serialize)]
pub struct CardView {
    /// What will happen.
    pub headline: String,
    pub irreversible: bool,
    /// The number that a person must type to approve, if any.
    pub count_to_type: Option<usize>,
    pub needs_passkey: bool,
    /// In the order in which a person needs them.
    pub rows: Vec<Row>,
    /// To be folded away.
    pub details: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub label: &'static str,
    pub lines: Vec<String>,
    pub tone: Tone,
    /// The same lines as field, before and after, for a surface that can draw a table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<[String; 3]>,
}

/// One target of the full list, with nothing cut short.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub title: String,
    /// What became of it, once the change was confirmed.
    pub status: Option<String>,
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Warning,
    Danger,
    /// The agent's own words.
    Unverified,
}

impl CardView {
    pub fn of(waiting: &WaitingFor) -> Self {
        match waiting {
            WaitingFor::Action(summary) | WaitingFor::Unknown(summary) => Self::of_action(summary),
            WaitingFor::Session(session) => Self::of_session(session),
        }
    }

    pub fn of_action(card: &Summary) -> Self {
        use Tone::*;
        let hidden = card.count.saturating_sub(card.targets.len());
        let count = (card.count > 1).then(|| format!("{} in all", card.count));
        let targets = count
            .into_iter()
            .chain(card.targets.iter().map(named))
            .chain((hidden > 0).then(|| format!("… and {hidden} more")));
        let (undo, undo_tone) =
            if card.reversible { ("Can be undone", Plain) } else { ("Cannot be undone", Danger) };
        let (guard, guard_tone) = match card.guard.as_str() {
            "conditional" => ("The provider refuses it if the target has changed", Plain),
            _ => (
                "Read again just before sending; the provider has no check, so a last-moment change could slip through",
                Warning,
            ),
        };
        let earlier = |earlier: &Earlier| {
            format!(
                "The same call at {} ended as {} ({})",
                time(earlier.proposed_at),
                earlier.status.word(),
                earlier.id
            )
        };
        let mut again: Vec<_> = card.previous.iter().chain(&card.repeats).map(earlier).collect();
        again.dedup();
        let needs = [
            (card.approvals > 1).then(|| format!("{} different approvers", card.approvals)),
            card.passkey.then(|| "A passkey".to_owned()),
        ];
        let only_changes = |text: &str| card.is_change.then(|| text.to_owned());
        let rows = [
            row("Target", Plain, targets),
            row("Account", Plain, card.account.iter().chain(&card.parents).map(owner)),
            Row {
                edits: card.edits.iter().map(|edit| cells(edit).map(|cell| line(&cell))).collect(),
                ..row("Changes", Plain, card.edits.iter().map(edited))
            },
            row("With", Plain, pairs(&other_arguments(card))),
            row("Facts", Plain, pairs(&card.facts)),
            row("Provider says", Plain, card.preview.iter().flat_map(pairs)),
            row("Goes with it", Warning, card.cascade.iter().cloned()),
            row("Undo", undo_tone, only_changes(undo)),
            row("Guard", guard_tone, only_changes(guard)),
            row("Again", Warning, again),
            row(
                "Chosen by",
                Plain,
                card.selection.iter().map(|rule| format!("{}, as of {}", rule.rule, time(rule.observed_at))),
            ),
            row("Safer", Plain, card.alternative.clone()),
            row("Notes", Plain, card.notes.iter().cloned()),
            row("Not proven", Warning, card.caveats.iter().cloned()),
            row("Needs", Plain, needs.into_iter().flatten()),
            row("Asked by", Plain, [card.agent.name.clone()]),
            unverified(card.agent.reason.as_ref(), card.agent.label.as_ref()),
        ];
        let details = [
            row("Operation", Plain, [card.operation.clone()]),
            row("Arguments", Plain, pairs(&card.args)),
            row("Request", Plain, card.request.clone()),
            row(
                "Version",
                Plain,
                card.targets.iter().filter(|_| card.count == 1).filter_map(|target| target.version.clone()),
            ),
            row("Session", Plain, [card.agent.session.to_string()]),
        ];
        Self {
            headline: line(&card.effect),
            irreversible: !card.reversible,
            count_to_type: (!card.reversible && card.count >= LARGE_SET).then_some(card.count),
            needs_passkey: card.passkey,
            rows: filled(rows),
            details: filled(details),
        }
    }

    pub fn of_session(session: &SessionCard) -> Self {
        let standing = session
            .standing
            .then(|| "Any client with this agent's token shares this standing session".to_owned());
        let rows = [
            row("May call", Tone::Plain, session.allow.iter().cloned()),
            row("Until", Tone::Plain, [time(session.expires_at)]),
            row("Notes", Tone::Warning, standing),
            unverified(None, session.label.as_ref()),
        ];
        let details = filled([row("Session", Tone::Plain, [session.id.to_string()])]);
        Self {
            headline: line(&format!("Lets the agent {} open a session.", session.agent)),
            irreversible: false,
            count_to_type: None,
            needs_passkey: false,
            rows: filled(rows),
            details,
        }
    }
}

/// The arguments, then every target with all that is known of it: for an unknown outcome, the evidence.
pub fn full_list(detail: &Detail) -> Vec<Entry> {
    let whole = |text: String| inert(&text, usize::MAX);
    let arguments = Entry {
        title: "Arguments".into(),
        status: None,
        lines: pairs(&detail.plan.args).into_iter().map(whole).collect(),
    };
    let targets = detail.plan.targets.iter().enumerate().map(|(position, frozen)| {
        let item = detail.items.get(position).unwrap_or(&Value::Null);
        let evidence = [
            ("message", ""),
            ("provider_status", "provider's status: "),
            ("request_id", "provider's request id: "),
        ]
        .into_iter()
        .filter_map(|(key, label)| Some(format!("{label}{}", plain(item.get(key)?))));
        let lines = evidence
            .chain(frozen.edits.iter().map(edited))
            .chain(pairs(&frozen.facts))
            .chain(frozen.preview.iter().flat_map(pairs))
            .chain(frozen.cascade.iter().map(|lost| format!("goes with it: {lost}")))
            .chain(frozen.notes.iter().cloned())
            .chain((!frozen.method.is_empty()).then(|| format!("{} {}", frozen.method, frozen.path)));
        Entry {
            title: whole(named(&frozen.target)),
            status: item.get("status").map(plain).map(whole),
            lines: lines.map(whole).collect(),
        }
    });
    [arguments].into_iter().chain(targets).collect()
}

/// The arguments, less those that only name what the card already shows. Where two name the
/// same thing, one of them may mean something else, so both stay.
fn other_arguments(card: &Summary) -> Value {
    let mut arguments = card.args.as_object().cloned().unwrap_or_default();
    for shown in card.account.iter().chain(&card.parents).chain(&card.targets) {
        let names_it = |value: &Value| [&shown.id, &shown.name].contains(&&plain(value));
        if card.args.as_object().is_some_and(|all| all.values().filter(|value| names_it(value)).count() == 1)
        {
            arguments.retain(|_, value| !names_it(value));
        }
    }
    arguments.retain(|key, value| !card.edits.iter().any(|edit| edit.field == *key && edit.after == *value));
    if card.count > 1 {
        arguments.retain(|key, _| !["ids", "names", "selection"].contains(&key.as_str()));
    }
    arguments.into()
}

fn cells(edit: &Edit) -> [String; 3] {
    [edit.field.clone(), plain(&edit.before), plain(&edit.after)]
}

fn edited(edit: &Edit) -> String {
    let [field, before, after] = cells(edit);
    format!("{field}: {before} → {after}")
}

fn row(label: &'static str, tone: Tone, lines: impl IntoIterator<Item = String>) -> Row {
    Row { label, tone, edits: Vec::new(), lines: lines.into_iter().map(|text| line(&text)).collect() }
}

fn filled(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    rows.into_iter().filter(|row| !row.lines.is_empty()).collect()
}

fn unverified(reason: Option<&String>, label: Option<&String>) -> Row {
    let said = [reason.map(|reason| format!("“{reason}”")), label.map(|label| format!("running “{label}”"))];
    row("Agent says", Tone::Unverified, said.into_iter().flatten())
}

/// The gate has done this already. A client does it again, since it may be talking to anyone.
fn line(text: &str) -> String {
    inert(text, 4_000)
}

fn named(named: &Named) -> String {
    let id = if named.id == named.name { String::new() } else { format!(" ({})", named.id) };
    let state = named.state.as_ref().map(|state| format!(", {state}")).unwrap_or_default();
    format!("{} {}{id}{state}", named.kind, named.name)
}

/// The row's label has already said "account".
fn owner(owner: &Named) -> String {
    let words = named(owner);
    words.strip_prefix("account ").unwrap_or(&words).to_owned()
}

fn time(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

fn pairs(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}: {}", plain(value))).collect()
        }
        other => vec![plain(other)],
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
