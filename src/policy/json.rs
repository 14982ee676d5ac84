//! Parsing JSON from outside, so that it means to us what it meant to its sender.

use std::sync::LazyLock;

use cel::objects::Opaque;
use ifmatch_vault::Digest;
use regex::bytes::Regex;
use serde_json::{Value, json};

use crate::base::to_json;

pub(super) const MAX_DEPTH: usize = 64;

/// `serde_json` hands a number to a visitor as a map with this one key.
pub const NUMBER_KEY: &str = "$serde_json::private::Number";
/// `serde_json` treats an object whose first key has this prefix as its own encoding of another value, and
/// converts it.
const RESERVED_PREFIX: &str = "$serde_json::private::";

/// Matches a key that begins with `$`, plain or escaped.
static DOLLAR_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s-u)("(?:\$|\\u0024)(?:[^"\\]|\\.)*")\s*:"#).expect("the pattern is fixed")
});

pub(super) const UNREADABLE: &str = "$unreadable";

/// To an expression, an unreadable value is not a map, but a value of its own type that nothing takes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Unreadable(pub Value);

impl Opaque for Unreadable {
    fn runtime_type_name(&self) -> &str {
        UNREADABLE
    }
}

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s-u)(?<text>"(?:[^"\\]|\\.)*")(?<colon>\s*:)?|-?Infinity|NaN|["\[\]{}]"#)
        .expect("the pattern is fixed")
});

/// Parses JSON that has no reserved key and is at most `MAX_DEPTH` levels deep. Values built from a
/// provider's JSON are stored inside a few more levels, and must still parse when they are read back.
pub fn parse_shallow(json: &[u8]) -> Option<Value> {
    if has_reserved_key(json) {
        return None;
    }
    serde_json::from_slice(json).ok().filter(|value| is_within_depth(value, MAX_DEPTH))
}

/// Parses a provider's answer. A value that cannot be taken as it stands becomes a map with the key [`UNREADABLE`],
/// so that it spoils only the expressions that look into it, and the requests that would carry it.
pub fn parse_answer(json: &[u8]) -> Option<Value> {
    parse_shallow(json).or_else(|| parse_shallow(&mark_unreadable(json)?))
}

/// Marks text that is not Unicode, numbers that JSON lacks, reserved keys and whatever is nested too deep. Returns
/// `None` if a string has no end, since the brackets in it could make an answer that was cut short look whole.
fn mark_unreadable(json: &[u8]) -> Option<Vec<u8>> {
    // The digest tells one unreadable value from another, so that a change to one still makes a card stale.
    let digest = |part: &[u8]| Digest::of(part).to_string()[..16].to_owned();
    let mark = |part: &[u8]| to_json(&json!({ UNREADABLE: digest(part) }));
    let mut marked = Vec::with_capacity(json.len());
    let mut copied = 0;
    let mut depth = 0usize;
    let mut too_deep_from = 0;
    for found in TOKEN.captures_iter(json) {
        let Some(token) = found.name("text").or(found.get(0)) else { continue };
        let mut start = token.start();
        let replacement = match token.as_bytes() {
            b"\"" => return None,
            b"[" | b"{" => {
                depth += 1;
                if depth == MAX_DEPTH {
                    too_deep_from = start;
                }
                continue;
            }
            b"]" | b"}" => {
                depth = depth.saturating_sub(1);
                if depth + 1 != MAX_DEPTH {
                    continue;
                }
                start = too_deep_from;
                mark(&json[start..token.end()])
            }
            _ if depth >= MAX_DEPTH => continue,
            value => match (serde_json::from_slice::<String>(value), found.name("colon")) {
                (Ok(_), None) => continue,
                (Ok(key), Some(_)) if !is_reserved_key(&key) => continue,
                (_, Some(_)) => to_json(&format!("{UNREADABLE} {}", digest(value))),
                (Err(_), None) => mark(value),
            },
        };
        marked.extend_from_slice(&json[copied..start]);
        marked.extend(replacement);
        copied = token.end();
    }
    marked.extend_from_slice(&json[copied..]);
    Some(marked)
}

/// Returns true if `value` is, or contains, what [`parse_answer`] could not read.
pub fn has_unreadable(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_unreadable),
        Value::Object(map) => {
            map.iter().any(|(key, item)| key.starts_with(UNREADABLE) || has_unreadable(item))
        }
        _ => false,
    }
}

/// Returns true if parsing `json` could turn one of its objects into another kind of value.
pub fn has_reserved_key(json: &[u8]) -> bool {
    // Most JSON has neither a dollar sign nor an escape, and ruling those out is much faster than the pattern.
    if memchr::memchr2(b'$', b'\\', json).is_none() {
        return false;
    }
    DOLLAR_KEY
        .captures_iter(json)
        .any(|found| serde_json::from_slice::<String>(&found[1]).is_ok_and(|key| is_reserved_key(&key)))
}

pub(super) fn is_reserved_key(key: &str) -> bool {
    key.starts_with(RESERVED_PREFIX)
}

fn is_within_depth(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| is_within_depth(item, levels - 1)),
        Value::Object(map) => levels > 0 && map.values().all(|item| is_within_depth(item, levels - 1)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oddity_spoils_only_its_own_field() {
        let deep = format!("{}\"]\"{}", "[".repeat(500), "]".repeat(500));
        let oddities: [&[u8]; 8] = [
            b"\"caf\xe9\"",
            br#""\ud83d""#,
            b"\"a\nb\"",
            b"NaN",
            b"[-Infinity]",
            br#"{"\udc00": 1}"#,
            br#"{"$serde_json::private::Number": "6"}"#,
            deep.as_bytes(),
        ];
        for odd in oddities {
            let answer =
                parse_answer(&[br#"{"id": "NaN [", "odd": "#, odd, br#", "n": 1.0}"#].concat()).unwrap();
            assert!(has_unreadable(&answer["odd"]), "{answer}");
            assert_eq!((&answer["id"], answer["n"].to_string()), (&json!("NaN ["), "1.0".into()));
        }
        assert_ne!(parse_answer(br#""\ud800""#), parse_answer(br#""\ud801""#));
        for broken in ["<html>", "{\"a\": \"b", &"[".repeat(100), "]]", "NaN, 1"] {
            assert_eq!(parse_answer(broken.as_bytes()), None, "{broken}");
        }
    }

    #[test]
    fn brackets_in_a_string_that_is_cut_short_close_nothing() {
        let cut_short = format!("{}\"{}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH));
        assert_eq!(parse_answer(cut_short.as_bytes()), None);
    }

    #[test]
    fn an_object_never_becomes_another_value() {
        for json in [
            r#"{"a": {"$serde_json::private::Number": "6"}}"#,
            r#"{"$ref": "$x", "a": {"\u0024serde\u005fjson::private::Number" : "6"}}"#,
            r#"[{"$serde_json::private::RawValue": "[1]"}]"#,
        ] {
            assert_eq!(parse_shallow(json.as_bytes()), None, "{json}");
        }
        let harmless = r#"{"$ref":"$serde_json::private::Number","a":"\"$serde_json::private::Number\":"}"#;
        assert_eq!(parse_shallow(harmless.as_bytes()).unwrap().to_string(), harmless);
    }
}
