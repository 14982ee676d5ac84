//! Showing text that an agent or a provider chose.

use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// One line of at most `max` characters in which nothing can act or hide: control, format
/// (bidi, zero-width) and line-breaking characters are spelt out, as in `\u{202e}`.
pub fn inert(text: &str, max: usize) -> String {
    let mut shown = String::with_capacity(text.len().min(max));
    let mut width = 0;
    for c in text.chars() {
        let escape = acts_or_hides(c).then(|| c.escape_default());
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

/// The same JSON, with the characters that [`inert`] spells out written as JSON escapes.
pub fn inert_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        // Below a space, a character is either already escaped or is layout between values.
        if c >= ' ' && acts_or_hides(c) {
            shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Advice for a word that is not among `known`.
pub fn suggest(word: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance = |name: &&String| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none here".to_owned(),
        Some(name) if distance(&name) <= name.len().div_ceil(3) => format!("did you mean `{name}`?"),
        Some(_) => format!("use one of `{}`", known[..known.len().min(40)].join("`, `")),
    }
}

fn acts_or_hides(c: char) -> bool {
    matches!(
        get_general_category(c),
        Category::Control | Category::Format | Category::LineSeparator | Category::ParagraphSeparator
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_is_spelt_out_and_bounded() {
        assert_eq!(inert("a\nb\u{1b}[2J\u{202e}c\u{2028}", 99), r"a\nb\u{1b}[2J\u{202e}c\u{2028}");
        assert_eq!(inert("producción 本番", 99), "producción 本番");
        assert_eq!(inert("ééééé", 3), "ééé…");
        assert_eq!(inert("\u{1b}\u{1b}\u{1b}", 8), r"\u{1b}…");
    }

    #[test]
    fn json_keeps_its_meaning_and_loses_its_controls() {
        assert_eq!(inert_json("[\n\"é\u{9b}\u{202e}\u{e0041}\"]"), "[\n\"é\\u009b\\u202e\\udb40\\udc41\"]");
    }

    #[test]
    fn a_near_miss_gets_the_word_and_a_far_one_the_list() {
        assert_eq!(suggest("reversable", ["effect", "reversible"]), "did you mean `reversible`?");
        assert_eq!(suggest("zzz", ["effect", "guard"]), "use one of `effect`, `guard`");
    }
}
