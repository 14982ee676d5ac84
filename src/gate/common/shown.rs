//! Values as a person is shown them: escaped, and cut to a size that can be read.

use serde_json::{Map, Value};

use crate::base::text::{MASK, escape_for_display};
use crate::upstream::Scrubber;

/// Only this many bytes of an agent's words are scrubbed, because scrubbing text that is full of escapes
/// is slow. It is enough for the longest sensitive argument with each of its bytes escaped.
const BYTES_SCRUBBED: usize = 128 << 10;
pub const SAMPLE: usize = 10;
/// A number with more digits is shown as text, which is bounded.
const LONGEST_NUMBER: usize = 100;

/// Escapes and shortens text, and remembers whether anything was left out.
pub struct Shown {
    /// The most characters of any one text.
    characters: usize,
    /// The most items of any one list or map.
    items: usize,
    /// The budget for all text together. A map of long lists would pass the other two bounds.
    bytes_left: usize,
    pub cut: bool,
}

impl Shown {
    pub const BRIEF: Self = Self { characters: 1_000, items: 50, bytes_left: 30_000, cut: false };
    pub const DIFF: Self = Self { items: 200, ..Self::BRIEF };
    /// No bounds, for an approver who opens the whole card.
    pub const WHOLE: Self =
        Self { characters: usize::MAX, items: usize::MAX, bytes_left: usize::MAX, cut: false };

    pub fn value(&mut self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Number(number) if number.as_str().len() > LONGEST_NUMBER => {
                self.text(number.as_str()).into()
            }
            Value::Array(items) => {
                let most = self.most_items(items.len());
                let mut shown: Vec<_> = items.iter().take(most).map(|item| self.value(item)).collect();
                if let Some(note) = omission_note(items.len() - shown.len()) {
                    shown.push(note.into());
                }
                shown.into()
            }
            Value::Object(map) => {
                let mut shown = Map::new();
                for (key, value) in map.iter().take(self.most_items(map.len())) {
                    shown.insert(self.text(key), self.value(value));
                }
                if let Some(note) = omission_note(map.len() - shown.len()) {
                    shown.insert("…".to_owned(), note.into());
                }
                shown.into()
            }
            other => other.clone(),
        }
    }

    pub fn text(&mut self, text: &str) -> String {
        // Short text is always shown, so that long arguments cannot crowd out a target's name.
        let shown = escape_for_display(text, self.characters.min(self.bytes_left.max(300)));
        self.cut |= shown.ends_with('…') && shown != text;
        self.bytes_left = self.bytes_left.saturating_sub(shown.len() + 1);
        shown
    }

    pub fn lines(&mut self, lines: &[String]) -> Vec<String> {
        let most = self.most_items(lines.len());
        let mut shown: Vec<_> = lines.iter().take(most).map(|line| self.text(line)).collect();
        if let Some(note) = omission_note(lines.len() - shown.len()) {
            shown.push(note);
        }
        shown
    }

    /// How many items may be shown of a list that has `count`. Sets `cut` if that is not all of them.
    fn most_items(&mut self, count: usize) -> usize {
        let most = if self.bytes_left == 0 { SAMPLE } else { self.items };
        self.cut |= count > most;
        most
    }
}

fn omission_note(count: usize) -> Option<String> {
    (count > 0).then(|| format!("… and {count} more"))
}

/// The first `most` characters of what an agent said, scrubbed and escaped for display.
pub fn agents_words(scrubber: &Scrubber, text: &str, most: usize) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(BYTES_SCRUBBED));
    let scrubbed = scrubber.text(start);
    // A secret that spans the end of `start` is not masked. Masking shortens the text and could bring
    // that end within `most`, so text that was split is shown only as far as its first mask.
    let most = match scrubbed.find(MASK) {
        Some(first_mask) if !rest.is_empty() => most.min(scrubbed[..first_mask].chars().count() + MASK.len()),
        _ => most,
    };
    escape_for_display(&scrubbed, most)
}
