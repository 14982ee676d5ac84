//! Masking credentials that a provider echoes: plain, JSON-escaped, percent-encoded or in base64.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind, packed};
use arc_swap::ArcSwapOption;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;

use super::escapes::Escape;
use crate::base::{lock, to_json};

const MASK: &str = "[masked]";
/// Layers of escaping to look through, as in wrapped base64 in JSON inside a URL inside JSON.
const LAYERS: usize = 4;
/// Short-lived tokens to remember. Older ones have long expired.
const DERIVED: usize = 64;
/// Values to remember for each secret, so that one which rotates for years does not fill memory.
const GENERATIONS: usize = 16;
/// The fastest automaton takes some 300 bytes for each byte that it looks for.
const FAST_BYTES: usize = 4 << 10;
/// A shorter piece of base64 would match by chance.
const SHORTEST_FRAGMENT: usize = 6;

/// Knows the credentials that this process has lately used, so that replacing one unmasks nothing.
#[derive(Default)]
pub struct Scrubber {
    known: Mutex<Known>,
    matcher: ArcSwapOption<Matcher>,
}

struct Matcher {
    automaton: AhoCorasick,
    /// For a few short secrets. Left to itself, the automaton skips ahead by bytes that it takes for rare,
    /// which for some secrets are common in JSON, and then costs a tenth of a read.
    vectorised: Option<packed::Searcher>,
}

/// Newest first.
#[derive(Default)]
struct Known {
    stored: BTreeMap<String, VecDeque<Vec<String>>>,
    derived: VecDeque<String>,
}

impl Scrubber {
    /// A shorter secret turns up by chance in ordinary words and ids.
    pub const SHORTEST_DISTINCT: usize = 8;

    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let scrubber = Self::default();
        scrubber.learn("", secrets);
        scrubber
    }

    /// `parts` are of the secret `name` as it is now.
    pub fn learn<'a>(&self, name: &str, parts: impl IntoIterator<Item = &'a str>) {
        let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()).map(str::to_owned));
        if parts.is_empty() {
            return;
        }
        let mut known = lock(&self.known);
        let generations = known.stored.entry(name.to_owned()).or_default();
        let before = generations.len();
        generations.retain(|earlier| *earlier != parts);
        let is_new = generations.len() == before;
        generations.push_front(parts);
        generations.truncate(GENERATIONS);
        if is_new {
            self.rebuild(&known);
        }
    }

    /// For a token that was obtained with a stored credential. Call it before the token is used.
    pub fn learn_derived(&self, token: &str) {
        let mut known = lock(&self.known);
        known.derived.push_front(token.to_owned());
        known.derived.truncate(DERIVED);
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
            // A secret as short as `{` must not break the JSON around it.
            if matches!(token, [b'"' | b'-' | b'0'..=b'9', ..]) && self.finds(token) {
                let text = serde_json::from_slice::<String>(token).unwrap_or_else(|_| MASK.to_owned());
                masked.extend(to_json(&self.text(&text)));
            } else {
                masked.extend_from_slice(token);
            }
        }
        masked.into()
    }

    fn rebuild(&self, Known { stored, derived }: &Known) {
        let patterns: BTreeSet<_> = stored
            .values()
            .flatten()
            .flatten()
            .chain(derived)
            .flat_map(|secret| spellings(secret))
            .filter(|form| !form.is_empty())
            .collect();
        let large = patterns.iter().map(String::len).sum::<usize>() > FAST_BYTES;
        let vectorised = if large { None } else { packed::Searcher::new(&patterns) };
        let automaton = AhoCorasick::builder()
            .kind(large.then_some(AhoCorasickKind::ContiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(patterns)
            .expect("the vault's secrets are far below the automaton's size limit");
        self.matcher.store(Some(Arc::new(Matcher { automaton, vectorised })));
    }
}

impl Matcher {
    fn is_match(&self, bytes: &[u8]) -> bool {
        match &self.vectorised {
            Some(searcher) => searcher.find(bytes).is_some(),
            None => self.automaton.is_match(bytes),
        }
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

fn finds(matcher: &Matcher, bytes: &[u8], layers: usize) -> bool {
    matcher.is_match(bytes)
        || Escape::within(layers).any(|(kind, layers)| {
            kind.undone(bytes, |_| {}).is_some_and(|inner| finds(matcher, &inner, layers))
        })
}

fn places(matcher: &Matcher, bytes: &[u8], layers: usize) -> Vec<Range<usize>> {
    let mut found: Vec<_> = matcher.automaton.find_iter(bytes).map(|found| found.range()).collect();
    for (kind, layers) in Escape::within(layers) {
        // The origins are eight times the text, so they are gathered only for a layer that has a secret.
        let Some(inner) = kind.undone(bytes, |_| {}) else { continue };
        let places = places(matcher, &inner, layers);
        if !places.is_empty() {
            let mut origins = Vec::new();
            kind.undone(bytes, |at| origins.push(at));
            let origin = |at: usize| origins.get(at).copied().unwrap_or(bytes.len());
            found.extend(places.into_iter().map(|place| origin(place.start)..origin(place.end)));
        }
    }
    found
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
    fn a_secret_is_found_at_any_place_among_few_others_or_many() {
        for others in [0, 3, 20, 200] {
            let others = Vec::from_iter((0..others).map(|n| format!("other-{n:03}")));
            let scrubber = Scrubber::of(others.iter().map(String::as_str).chain([SECRET]));
            for (before, after) in (0..70).flat_map(|before| [0, 1, 70].map(|after| (before, after))) {
                let within = |middle: &str| format!("{}{middle}{}", "s".repeat(before), ".".repeat(after));
                assert_eq!(scrubber.text(&within(SECRET)), within(MASK));
                assert!(!scrubber.finds(within(&SECRET[..SECRET.len() - 1]).as_bytes()));
            }
        }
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
    fn base64_is_masked_however_its_lines_are_wrapped() {
        let encoded = BASE64_STANDARD.encode(format!("123{SECRET}"));
        for line_end in ["\n", "\r\n", "\n    "] {
            let wrapped = [&encoded[..10], &encoded[10..20], &encoded[20..]].join(line_end);
            assert!(scrubbed(&json!(wrapped).to_string()).as_str().unwrap().starts_with("MTIz[masked]"));
        }
    }

    #[test]
    fn a_surrogate_pair_is_one_character_and_a_broken_escape_is_left_alone() {
        let scrubber = Scrubber::of(["key😀"]);
        assert_eq!(scrubber.text(r"\ud83d %4 \q key\ud83d\ude00 \u12"), r"\ud83d %4 \q [masked] \u12");
    }

    #[test]
    fn a_rotating_secret_keeps_its_last_values_and_crowds_out_no_other() {
        let scrubber = Scrubber::of(["steady"]);
        (0..40).for_each(|n| scrubber.learn("rotating", [format!("value-{n:02}").as_str()]));
        assert_eq!(scrubber.text("steady value-39 value-24 value-23"), "[masked] [masked] [masked] value-23");
    }

    #[test]
    fn a_secret_that_is_part_of_json_itself_leaves_the_json_whole() {
        let json = Bytes::from_static(br#"{"k":[true,null],"x":"{e"}"#);
        assert_eq!(Scrubber::of(["{", "e"]).json(json), r#"{"k":[true,null],"x":"[masked][masked]"}"#);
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
