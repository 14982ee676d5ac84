//! Masking secrets in text: plain, escaped for JSON or HTML, percent-encoded or in base64.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind, packed};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use memchr::memmem;

use super::escapes::Escape;
use crate::base::text::MASK;
use crate::base::to_json;

/// Layers of escaping to look through, as in wrapped base64 in JSON inside a URL inside JSON.
pub(super) const LAYERS: usize = 4;
/// The fastest kind of automaton needs some 300 bytes of memory for each byte of its patterns, so patterns
/// that total more than this get a smaller and slower kind.
const FAST_BYTES: usize = 4 << 10;
/// A shorter piece of base64 would match by chance.
const SHORTEST_FRAGMENT: usize = 6;
/// A shorter secret turns up by chance inside ordinary words and ids, so it is masked only as a whole word.
const SHORTEST_DISTINCT: usize = 8;

/// Masks a fixed set of secrets. Cheap to clone and to combine.
#[derive(Clone, Default)]
pub struct Scrubber {
    matchers: Vec<Arc<Matcher>>,
    /// Their secrets are not masked within a repetition of one of the `echoes`.
    unless_echoed: Vec<Arc<Matcher>>,
    echoes: Vec<Arc<str>>,
}

struct Matcher {
    automaton: AhoCorasick,
    /// Looks for the same patterns with vector instructions, if they are few. The automaton may choose to stop at
    /// each occurrence of a byte that is common in JSON, which takes a tenth of a read's CPU time.
    prefilter: Option<packed::Searcher>,
    /// The automaton's patterns in their order, each with its rule.
    patterns: Vec<(String, Rule)>,
}

/// Which text an occurrence of a pattern masks.
#[derive(Clone)]
enum Rule {
    Anywhere,
    /// Only an occurrence with no letter or digit beside it.
    WholeWord,
    /// The pattern begins this value, and the mask goes on for as long as the text agrees with it.
    StartOf(String),
}

impl Scrubber {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of_patterns(secrets.into_iter().flat_map(spellings).collect())
    }

    /// Masks values that the agent already knows, such as sensitive arguments, even where they are cut short.
    /// This must not be used for a credential, because the agent could then guess it a byte at a time.
    pub fn of_known<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut patterns = BTreeMap::new();
        for value in values {
            let start = &value[..value.ceil_char_boundary(SHORTEST_DISTINCT)];
            if start != value {
                patterns.insert(start.to_owned(), Rule::StartOf(value.to_owned()));
            }
            patterns.extend(spellings(value));
        }
        Self::of_patterns(patterns)
    }

    /// Masks even a short value inside a word, for text that is only read by people.
    pub fn of_anywhere<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of_patterns(values.into_iter().map(|value| (value.to_owned(), Rule::Anywhere)).collect())
    }

    /// Masks the secrets of both in one pass, so that masking one cannot hide part of another from view.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.matchers.extend(other.matchers.iter().cloned());
        self
    }

    /// As [`and`](Self::and), leaving the secrets of `other` as they are wherever one of `echoes` is repeated whole.
    #[must_use]
    pub fn and_unless_echoed(mut self, other: &Self, echoes: &[Arc<str>]) -> Self {
        if echoes.is_empty() {
            return self.and(other);
        }
        self.unless_echoed.extend(other.matchers.iter().cloned());
        self.echoes = echoes.to_vec();
        self
    }

    pub fn finds(&self, bytes: &[u8]) -> bool {
        finds(&self.matchers, bytes, LAYERS) || !self.unechoed_places(bytes).is_empty()
    }

    /// Every spelling that is searched for, before any escaping.
    pub(super) fn patterns(&self) -> impl Iterator<Item = &str> {
        let matchers = self.matchers.iter().chain(&self.unless_echoed);
        matchers.flat_map(|matcher| &matcher.patterns).map(|(pattern, _)| pattern.as_str())
    }

    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if !self.finds(text.as_bytes()) {
            return text.into();
        }
        let mut places = places_of(&self.matchers, text.as_bytes());
        places.extend(self.unechoed_places(text.as_bytes()));
        places.sort_by_key(|place| place.start);
        let mut masked = Vec::new();
        let mut done = 0;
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
        let mut masked = Vec::with_capacity(json.len());
        let mut rest = &json[..];
        while !rest.is_empty() {
            let (token, after) = rest.split_at(token_length(rest));
            rest = after;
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

    fn of_patterns(mut patterns: BTreeMap<String, Rule>) -> Self {
        patterns.remove("");
        if patterns.is_empty() {
            return Self::default();
        }
        Self { matchers: vec![Arc::new(Matcher::new(patterns))], ..Self::default() }
    }

    fn unechoed_places(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        if !finds(&self.unless_echoed, bytes, LAYERS) {
            return Vec::new();
        }
        let echoed = places(bytes, LAYERS, &|text| {
            let each = self
                .echoes
                .iter()
                .flat_map(|echo| memmem::find_iter(text, echo.as_bytes()).map(|at| at..at + echo.len()));
            each.collect()
        });
        let mut found = places_of(&self.unless_echoed, bytes);
        found.retain(|place| !echoed.iter().any(|echo| echo.start <= place.start && place.end <= echo.end));
        found
    }
}

fn finds(matchers: &[Arc<Matcher>], bytes: &[u8], layers: usize) -> bool {
    if matchers.is_empty() {
        return false;
    }
    if matchers.iter().any(|matcher| matcher.is_match(bytes)) {
        return true;
    }
    Escape::within(layers).any(|(kind, layers_left)| {
        kind.undone(bytes, |_| {}).is_some_and(|inner| finds(matchers, &inner, layers_left))
    })
}

fn places_of(matchers: &[Arc<Matcher>], bytes: &[u8]) -> Vec<Range<usize>> {
    places(bytes, LAYERS, &|text| matchers.iter().flat_map(|matcher| matcher.matches(text)).collect())
}

/// Where in `bytes` there is something that `search` finds, as it is or under `layers` of escaping.
fn places(bytes: &[u8], layers: usize, search: &impl Fn(&[u8]) -> Vec<Range<usize>>) -> Vec<Range<usize>> {
    let mut found = search(bytes);
    for (kind, layers) in Escape::within(layers) {
        let Some(inner) = kind.undone(bytes, |_| {}) else { continue };
        let places = places(&inner, layers, search);
        // Mapping each unescaped byte back to its place takes eight bytes, so only a layer that has
        // a secret gets such a map.
        if !places.is_empty() {
            let mut origins = Vec::new();
            kind.undone(bytes, |at| origins.push(at));
            let origin = |at: usize| origins.get(at).copied().unwrap_or(bytes.len());
            found.extend(places.into_iter().map(|place| origin(place.start)..origin(place.end)));
        }
    }
    found
}

impl Matcher {
    fn new(patterns: BTreeMap<String, Rule>) -> Self {
        let large = patterns.keys().map(String::len).sum::<usize>() > FAST_BYTES;
        let automaton = AhoCorasick::builder()
            .kind(large.then_some(AhoCorasickKind::ContiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(patterns.keys())
            .expect("the vault's secrets are far below the automaton's size limit");
        let prefilter = packed::Searcher::new(patterns.keys());
        Self { automaton, prefilter, patterns: patterns.into_iter().collect() }
    }

    fn is_match(&self, bytes: &[u8]) -> bool {
        bytes.len() >= self.automaton.min_pattern_len()
            && self.prefilter.as_ref().is_none_or(|prefilter| prefilter.find(bytes).is_some())
            && self.matches(bytes).next().is_some()
    }

    fn matches<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let mut from = 0;
        std::iter::from_fn(move || {
            loop {
                let found = self.automaton.find(Input::new(bytes).range(from..))?;
                let place = match &self.patterns[found.pattern().as_usize()].1 {
                    Rule::WholeWord if !stands_alone(bytes, found.range()) => {
                        // Another secret may begin within this false match.
                        from = found.start() + 1;
                        continue;
                    }
                    Rule::StartOf(value) => {
                        let agreeing = bytes[found.start()..]
                            .iter()
                            .zip(value.bytes())
                            .take_while(|(a, b)| **a == *b)
                            .count();
                        found.start()..found.start() + value.floor_char_boundary(agreeing)
                    }
                    _ => found.range(),
                };
                from = place.end;
                return Some(place);
            }
        })
    }
}

/// The secret, and what it looks like within base64 at each of the three alignments.
fn spellings(secret: &str) -> Vec<(String, Rule)> {
    let rule = if secret.len() < SHORTEST_DISTINCT { Rule::WholeWord } else { Rule::Anywhere };
    let mut forms = vec![(secret.to_owned(), rule.clone()), (secret.replace(' ', "+"), rule)];

    for lead in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..lead], secret.as_bytes()].concat());
        // The first and last characters also encode bits of the neighbouring bytes, so they are left out.
        let start = (lead * 4).div_ceil(3);
        let end = (lead + secret.len()) * 4 / 3;
        let fragments = [encoded.get(start..end), encoded.get(start..)].into_iter().flatten();
        for fragment in fragments.filter(|fragment| fragment.len() >= SHORTEST_FRAGMENT) {
            forms.push((fragment.to_owned(), Rule::Anywhere));
            forms.push((fragment.replace('+', "-").replace('/', "_"), Rule::Anywhere));
        }
    }
    forms
}

fn stands_alone(bytes: &[u8], place: Range<usize>) -> bool {
    let neighbours = [bytes[..place.start].last(), bytes.get(place.end)];
    !neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
}

/// The length of the JSON string, number or single other byte that `json` begins with.
fn token_length(json: &[u8]) -> usize {
    if json.first() != Some(&b'"') {
        let is_in_number = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        return json.iter().take_while(is_in_number).count().max(1);
    }
    let mut at = 1;
    while let Some(byte) = json.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    json.len()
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
    fn a_short_secret_is_masked_only_as_a_whole_word_and_leaves_the_json_whole() {
        let json = Bytes::from_static(br#"{"k":[true,1234,51234],"x":"{ latest test, a\ntest"}"#);
        let masked = r#"{"k":[true,"[masked]",51234],"x":"[masked] latest [masked], a\n[masked]"}"#;
        assert_eq!(Scrubber::of(["{", "e", "test", "1234"]).json(json), masked);
    }

    #[test]
    fn a_known_value_is_masked_though_its_echo_is_cut_or_escaped_for_html() {
        let scrubber = Scrubber::of_known(["correct<horse>&'battery'"]);
        for echo in [
            "correct<horse>&'b",
            "correct&lt;horse&gt;&amp;&#39;battery&#x27;",
            r"correct<horse>&\'battery\'",
        ] {
            assert_eq!(scrubber.text(&format!("bad: {echo}…")), "bad: [masked]…");
        }
    }

    #[test]
    fn a_secret_is_left_only_inside_a_whole_echo() {
        let scrubber = Scrubber::default()
            .and_unless_echoed(&Scrubber::of(["Winter2026"]), &["\"Summer\" Winter2026".into()]);
        let answer = json!({ "asked": "\"Summer\" Winter2026", "password": "Winter2026" });
        let masked: Value = serde_json::from_slice(&scrubber.json(answer.to_string().into())).unwrap();
        assert_eq!(masked, json!({ "asked": answer["asked"], "password": "[masked]" }));
    }

    #[test]
    fn a_secret_that_overlaps_another_uncovers_none_of_it() {
        let both = Scrubber::of(["x sk/live+"]).and(&Scrubber::of([SECRET]));
        assert_eq!(both.text(&format!("x {SECRET} y")), "[masked] y");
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
