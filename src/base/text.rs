//! Showing text that an agent or a provider chose.

use std::sync::LazyLock;

use regex::Regex;

/// What is shown in place of a secret.
pub const MASK: &str = "[masked]";

static CONTROL_OR_INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"[\p{Control}\p{Format}\p{Line_Separator}\p{Paragraph_Separator}\p{Default_Ignorable_Code_Point}]",
    )
    .expect("the pattern is fixed")
});

/// Returns `text` as one line, cut after `max` characters, with nothing that can control a terminal or go
/// unseen. Control, format (bidi, zero-width), line-breaking and default ignorable characters are escaped,
/// as in `\u{202e}`.
pub fn escape_for_display(text: &str, max: usize) -> String {
    let mut shown = String::with_capacity(text.len().min(max));
    let mut width = 0;
    for c in text.chars() {
        let escape = is_control_or_invisible(c).then(|| c.escape_default());
        width += escape.as_ref().map_or(1, ExactSizeIterator::len);
        if width > max {
            shown.push('…');
            break;
        }
        match escape {
            Some(escape) => shown.extend(escape),
            None => shown.push(c),
        }
    }
    shown
}

/// Returns the same JSON, with JSON escapes for the characters that [`escape_for_display`] escapes.
pub fn escape_json_for_display(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        // A character below U+0020 is whitespace between values, since inside a string it is already
        // escaped.
        if c >= ' ' && is_control_or_invisible(c) {
            shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Returns advice for a word that is not among `known`: the closest match, or else the list.
pub fn suggest(word: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    suggest_among(word, &Vec::from_iter(known.into_iter().map(|name| name.as_ref().to_owned())))
}

fn suggest_among(word: &str, known: &[String]) -> String {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance = |name: &&String| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none here".to_owned(),
        Some(name) if distance(&name) <= name.len().div_ceil(3) => format!("did you mean `{name}`?"),
        Some(_) => format!("use one of `{}`", known[..known.len().min(40)].join("`, `")),
    }
}

fn is_control_or_invisible(c: char) -> bool {
    if c.is_ascii() {
        c.is_ascii_control()
    } else {
        CONTROL_OR_INVISIBLE.is_match(c.encode_utf8(&mut [0; 4]))
    }
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_is_spelt_out_and_bounded() {
        assert_eq!(
            escape_for_display("a\nb\u{1b}[2J\u{202e}c\u{2028}", 99),
            r"a\nb\u{1b}[2J\u{202e}c\u{2028}"
        );
        assert_eq!(escape_for_display("producción 本番", 99), "producción 本番");
        assert_eq!(escape_for_display("ééééé", 3), "ééé…");
        assert_eq!(escape_for_display("\u{1b}\u{1b}\u{1b}", 8), r"\u{1b}…");
    }

    #[test]
    fn what_a_font_leaves_out_is_spelt_out() {
        // Hangul fillers, variation selectors, the grapheme joiner, a Khmer vowel and a reserved code point.
        for c in "\u{115f}\u{1160}\u{3164}\u{ffa0}\u{180b}\u{fe0f}\u{e0100}\u{34f}\u{17b4}\u{2065}".chars() {
            assert_eq!(escape_for_display(&format!("prod{c}"), 99), format!("prod{}", c.escape_unicode()));
            assert!(escape_json_for_display(&format!("\"{c}\"")).is_ascii());
        }
        assert_eq!(escape_for_display("한글 e\u{301}", 99), "한글 e\u{301}");
    }

    #[test]
    fn json_keeps_its_meaning_and_loses_its_controls() {
        assert_eq!(
            escape_json_for_display("[\n\"é\u{9b}\u{202e}\u{e0041}\"]"),
            "[\n\"é\\u009b\\u202e\\udb40\\udc41\"]"
        );
    }

    #[test]
    fn a_near_miss_gets_the_word_and_a_far_one_the_list() {
        assert_eq!(suggest("reversable", ["effect", "reversible"]), "did you mean `reversible`?");
        assert_eq!(suggest("zzz", ["effect", "guard"]), "use one of `effect`, `guard`");
    }
}
