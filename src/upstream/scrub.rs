//! Masking credentials that a provider echoes: plain, JSON-escaped, percent-encoded or in base64.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use aho_corasick::{AhoCorasick, MatchKind};
use arc_swap::ArcSwapOption;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;

use crate::base::{lock, to_json};

const MASK: &str = "[masked]";
/// Layers of escaping to look through, as in JSON inside a URL inside JSON.
const LAYERS: usize = 3;
/// Short-lived tokens to remember. Older ones have long expired.
const DERIVED: usize = 64;
/// A shorter piece of base64 would match by chance.
const SHORTEST_FRAGMENT: usize = 6;

/// Knows every credential that this process has used, so that replacing one unmasks nothing.
#[derive(Default)]
pub struct Scrubber {
    known: Mutex<(BTreeSet<String>, VecDeque<String>)>,
    matcher: ArcSwapOption<AhoCorasick>,
}

impl Scrubber {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let scrubber = Self::default();
        scrubber.learn(secrets);
        scrubber
    }

    pub fn learn<'a>(&self, secrets: impl IntoIterator<Item = &'a str>) {
        let mut known = lock(&self.known);
        let before = known.0.len();
        known.0.extend(secrets.into_iter().filter(|secret| !secret.is_empty()).map(str::to_owned));
        if known.0.len() > before {
            self.rebuild(&known);
        }
    }

    /// For a token that was obtained with a stored credential. Call it before the token is used.
    pub fn learn_derived(&self, token: &str) {
        let mut known = lock(&self.known);
        known.1.push_front(token.to_owned());
        known.1.truncate(DERIVED);
        self.rebuild(&known);
    }

    pub fn finds(&self, bytes: &[u8]) -> bool {
        self.matcher.load().as_ref().is_some_and(|matcher| finds(matcher, bytes, LAYERS))
    }

    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let matcher = self.matcher.load();
        let Some(matcher) = matcher.as_ref().filter(|matcher| finds(matcher, text.as_bytes(), LAYERS)) else {
            return text.into();
        };
        let mut places = places(matcher, text.as_bytes(), LAYERS);
        places.sort_by_key(|place| place.start);
        let (mut masked, mut done) = (Vec::new(), 0);
        for place in places {
            if place.start >= done {
                masked.extend([&text.as_bytes()[done..place.start], MASK.as_bytes()]);
            }
            done = done.max(place.end);
        }
        masked.push(&text.as_bytes()[done..]);
        String::from_utf8_lossy(&masked.concat()).into_owned().into()
    }

    /// Masks within strings and numbers, and leaves every other byte as it is.
    pub fn json(&self, json: Bytes) -> Bytes {
        if !self.finds(&json) {
            return json;
        }
        let (mut masked, mut rest) = (Vec::with_capacity(json.len()), &json[..]);
        while !rest.is_empty() {
            let token;
            (token, rest) = rest.split_at(token_length(rest));
            if self.finds(token) {
                let text = serde_json::from_slice::<String>(token).unwrap_or_else(|_| MASK.to_owned());
                masked.extend(to_json(&self.text(&text)));
            } else {
                masked.extend_from_slice(token);
            }
        }
        masked.into()
    }

    fn rebuild(&self, (stored, derived): &(BTreeSet<String>, VecDeque<String>)) {
        let patterns: BTreeSet<_> = stored
            .iter()
            .chain(derived)
            .flat_map(|secret| spellings(secret))
            .filter(|form| !form.is_empty())
            .collect();
        let matcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns);
        self.matcher.store(Some(Arc::new(
            matcher.expect("the vault's secrets are far below the automaton's size limit"),
        )));
    }
}

/// The secret, and what it looks like within base64 at each of the three alignments.
fn spellings(secret: &str) -> Vec<String> {
    let mut forms = vec![secret.to_owned(), secret.replace(' ', "+")];
    for lead in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..lead], secret.as_bytes()].concat());
        // The first and last characters also depend on the neighbours.
        let (start, end) = ((lead * 4).div_ceil(3), (lead + secret.len()) * 4 / 3);
        let fragments = [encoded.get(start..end), encoded.get(start..)].into_iter().flatten();
        for fragment in fragments.filter(|fragment| fragment.len() >= SHORTEST_FRAGMENT) {
            forms.extend([fragment.to_owned(), fragment.replace('+', "-").replace('/', "_")]);
        }
    }
    forms
}

fn finds(matcher: &AhoCorasick, bytes: &[u8], layers: usize) -> bool {
    matcher.is_match(bytes)
        || (layers > 0
            && ESCAPES.iter().any(|&kind| {
                unescaped(bytes, kind, |_| {}).is_some_and(|inner| finds(matcher, &inner, layers - 1))
            }))
}

fn places(matcher: &AhoCorasick, bytes: &[u8], layers: usize) -> Vec<Range<usize>> {
    let mut found: Vec<_> = matcher.find_iter(bytes).map(|found| found.range()).collect();
    for kind in ESCAPES.into_iter().filter(|_| layers > 0) {
        let mut origins = Vec::new();
        let Some(inner) = unescaped(bytes, kind, |at| origins.push(at)) else { continue };
        let origin = |at: usize| origins.get(at).copied().unwrap_or(bytes.len());
        found.extend(
            places(matcher, &inner, layers - 1)
                .into_iter()
                .map(|place| origin(place.start)..origin(place.end)),
        );
    }
    found
}

/// Each is undone by itself, since a secret may hold what looks like the other.
const ESCAPES: [u8; 2] = [b'\\', b'%'];

/// Undoes one layer of one kind of escape, telling `origin` where each byte came from.
/// `None` if there was none to undo.
fn unescaped(bytes: &[u8], kind: u8, mut origin: impl FnMut(usize)) -> Option<Vec<u8>> {
    memchr::memchr(kind, bytes)?;
    let (mut plain, mut at) = (Vec::with_capacity(bytes.len()), 0);
    while at < bytes.len() {
        let before = plain.len();
        let length = match bytes[at..] {
            [first, ..] if first != kind => None,
            [b'%', high, low, ..] => hex::decode([high, low]).ok().map(|byte| plain.extend(byte)).map(|()| 3),
            // Two bytes, or six, or a surrogate pair's twelve.
            [b'\\', ..] => [2, 6, 12].into_iter().find(|length| {
                let quoted = bytes.get(at..at + length).map(|escape| [b"\"", escape, b"\""].concat());
                quoted
                    .and_then(|quoted| serde_json::from_slice::<String>(&quoted).ok())
                    .map(|text| plain.extend(text.bytes()))
                    .is_some()
            }),
            _ => None,
        };
        if length.is_none() {
            plain.push(bytes[at]);
        }
        (before..plain.len()).for_each(|_| origin(at));
        at += length.unwrap_or(1);
    }
    (plain.len() < bytes.len()).then_some(plain)
}

/// The length of the JSON string, number or single other byte that `json` begins with.
fn token_length(json: &[u8]) -> usize {
    let mut escaped = true;
    let closes = |byte: &u8| {
        let closes = !escaped && *byte == b'"';
        escaped = !escaped && *byte == b'\\';
        closes
    };
    match json.first() {
        Some(b'"') => json.iter().position(closes).map_or(json.len(), |at| at + 1),
        _ => json.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count().max(1),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
    use serde_json::{Value, json};

    use super::*;

    const SECRET: &str = "sk/live+9f\"8é%41~~~?> 77";

    fn scrubbed(json: &str) -> Value {
        serde_json::from_slice(&Scrubber::of([SECRET, "123456789"]).json(json.to_owned().into())).unwrap()
    }

    #[test]
    fn every_spelling_is_masked_and_its_neighbours_are_kept() {
        let percent = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        let quoted = json!(SECRET).to_string();
        let spellings = [
            SECRET.to_owned(),
            percent(SECRET),
            percent(&percent(SECRET)),
            form_urlencoded::byte_serialize(SECRET.as_bytes()).collect(),
            quoted[1..quoted.len() - 1].to_owned(),
            percent(&BASE64_STANDARD_NO_PAD.encode(SECRET)),
        ];
        for spelling in spellings {
            assert_eq!(
                scrubbed(&json!({ "a": format!("x {spelling} y") }).to_string()),
                json!({ "a": "x [masked] y" }),
                "{spelling}"
            );
        }
        let escaped: String = SECRET.chars().map(|c| format!("\\u{:04X}", c as u32)).collect();
        assert_eq!(scrubbed(&format!("{{\"{escaped}\": 1}}")), json!({ "[masked]": 1 }));
    }

    #[test]
    fn base64_is_masked_at_any_alignment() {
        for (prefix, suffix) in [("", ""), ("u", "x"), ("u:", "xy"), ("me:", "")] {
            for engine in [BASE64_STANDARD, BASE64_URL_SAFE] {
                let masked = scrubbed(&json!(engine.encode(format!("{prefix}{SECRET}{suffix}"))).to_string());
                assert!(masked.as_str().unwrap().len() <= MASK.len() + 9, "{masked}");
            }
        }
    }

    #[test]
    fn numbers_keep_their_digits_unless_they_are_the_secret() {
        let json = Bytes::from_static(br#"[9007199254740993123123, 1.10, "a\\", 123456789]"#);
        assert_eq!(
            Scrubber::of(["123456789"]).json(json),
            r#"[9007199254740993123123, 1.10, "a\\", "[masked]"]"#
        );
    }
}
