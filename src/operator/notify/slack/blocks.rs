//! A card in Block Kit. Whatever an agent or a provider wrote goes only into `plain_text`, where
//! Slack reads no markup, mention or link.

use serde_json::{Value, json};

use crate::base::text::inert;
use crate::operator::card::{Card, Stage};
use crate::operator::view::{Row, Tone};

/// Where a click's payload has what was typed.
pub const COMMENT: &str = "/state/values/comment/comment/value";

/// Slack takes 3,000 in a section.
const LONGEST_SECTION: usize = 2_900;
/// Slack also refuses a message that is too long as a whole.
const LONGEST_CARD: usize = 8_000;

/// For `chat.postMessage` and `chat.update`.
pub fn message(card: &Card, url: &str) -> Value {
    let title = match (card.kind, card.view.irreversible) {
        ("session", _) => "An agent asks for a session",
        (_, true) => "Irreversible change",
        (_, false) => "An agent asks for approval",
    };
    let mut blocks = vec![json!({ "type": "header", "text": plain(title) })];
    let whole = is_whole(card);
    let room = if whole { LONGEST_SECTION } else { 400 };
    blocks.extend(
        sections(card).iter().map(|text| json!({ "type": "section", "text": plain(&cut(text, room)) })),
    );
    let request = card.view.details.iter().filter(|row| ["Operation", "Request"].contains(&row.label));
    let small: Vec<_> =
        request.flat_map(|row| &row.lines).map(String::as_str).chain([card.id.as_str()]).collect();
    blocks.push(json!({ "type": "context", "elements": [plain(&cut(&small.join(" · "), 500))] }));
    blocks.push(json!({ "type": "divider" }));
    let elsewhere = card.stage == Stage::Undecided && !can_be_approved_here(card);
    let standing =
        format!("{}{}", card.standing, if elsewhere { ". Approve this one in the console." } else { "" });
    blocks.push(json!({ "type": "section", "block_id": "standing", "text": plain(&standing) }));

    let value = format!("{} {}", card.id, card.digest);
    let button = |id: &str, label: &str| json!({ "type": "button", "action_id": id, "text": plain(label), "value": value });
    let mut buttons = Vec::new();
    if card.stage == Stage::Undecided && !elsewhere {
        let mut approve = button("approve", "Approve");
        approve["style"] = if card.view.irreversible { "danger" } else { "primary" }.into();
        if card.view.irreversible {
            approve["confirm"] = json!({
                "title": plain("This cannot be undone"),
                "text": plain(&cut(&card.view.headline, 250)),
                "confirm": plain("Approve"),
                "deny": plain("Back"),
                "style": "danger",
            });
        }
        buttons.push(approve);
    }
    if matches!(card.stage, Stage::Undecided | Stage::Approved) {
        let element = json!({ "type": "plain_text_input", "action_id": "comment", "max_length": 1_000 });
        let label = plain("Comment (sent to the agent if you deny)");
        blocks.push(json!({ "type": "input", "block_id": "comment", "optional": true, "label": label, "element": element }));
        buttons.push(button("deny", "Deny"));
    }
    if card.stage != Stage::Over {
        buttons.push(json!({ "type": "button", "action_id": "open", "text": plain("Open in the console"), "url": url }));
        blocks.push(json!({ "type": "actions", "elements": buttons }));
    }
    // `text` is what a notification shows, and it is read as markup, so it holds only our own words.
    json!({ "text": title, "blocks": blocks, "unfurl_links": false, "unfurl_media": false })
}

/// A button cannot ask for a passkey or a count, and nobody should approve what they cannot read.
pub fn can_be_approved_here(card: &Card) -> bool {
    !card.view.needs_passkey && card.view.count_to_type.is_none() && is_whole(card)
}

/// A message as Slack sent it back, closed.
pub fn without_buttons(message: &Value) -> Value {
    let blocks = message["blocks"].as_array().into_iter().flatten();
    let kept = blocks.filter(|block| {
        block["type"] != "actions" && block["type"] != "input" && block["block_id"] != "standing"
    });
    let closed = json!({ "type": "section", "block_id": "standing", "text": plain("No longer open") });
    json!({ "text": "No longer open", "blocks": kept.cloned().chain([closed]).collect::<Vec<_>>() })
}

fn is_whole(card: &Card) -> bool {
    let lengths: Vec<_> = sections(card).iter().map(|text| plain_length(text)).collect();
    lengths.iter().all(|length| *length <= LONGEST_SECTION) && lengths.iter().sum::<usize>() <= LONGEST_CARD
}

fn sections(card: &Card) -> Vec<String> {
    let section = |row: &Row| {
        let (mark, unverified) = match row.tone {
            Tone::Plain => ("", ""),
            Tone::Warning => ("⚠ ", ""),
            Tone::Danger => ("⛔ ", ""),
            Tone::Unverified => ("", " (unverified)"),
        };
        let lines = if row.lines.len() == 1 { " " } else { "\n• " };
        format!("{mark}{}{unverified}:{lines}{}", row.label, row.lines.join(lines))
    };
    [card.view.headline.clone()].into_iter().chain(card.view.rows.iter().map(section)).collect()
}

/// Slack wants these three escaped in any text, and shows them as they were.
fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": escape(text), "emoji": false })
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn plain_length(text: &str) -> usize {
    escape(text).encode_utf16().count()
}

/// To fit in `room` once it is escaped. Slack refuses empty text.
fn cut(text: &str, room: usize) -> String {
    match plain_length(text) {
        0 => "…".into(),
        length if length <= room => text.into(),
        _ => inert(&text.replace('\n', " "), room / "&amp;".len()),
    }
}
