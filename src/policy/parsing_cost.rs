//! Working on JSON as text, before it is parsed: leaving out what is not used, and estimating the memory for the rest.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::used::Used;

// What each piece of JSON takes as a `Value` and as the expression engine's copy of that, in bytes.
const MAP: usize = 900;
const LIST: usize = 200;
const FIELD: usize = 100;
const ELEMENT: usize = 130;

/// An estimate, on the high side, of the memory that `json` takes once an expression has looked into it.
pub fn parsed_size(json: &[u8]) -> usize {
    let mut size = 2 * json.len();
    let mut rest = json;
    while let [byte, after @ ..] = rest {
        rest = after;
        size += match (byte, after.first()) {
            (b'{', Some(b'}')) | (b'[', Some(b']')) => 0,
            // `NaN` and `Infinity` cannot be read, and whatever cannot be read becomes a map.
            (b'{' | b'N' | b'I', _) => MAP,
            (b'[', _) => LIST,
            (b':', _) => FIELD,
            (b',', _) => ELEMENT,
            (b'"', _) => {
                let is_readable;
                (is_readable, rest) = skip_string(after);
                if is_readable { 0 } else { MAP }
            }
            _ => 0,
        };
    }
    size
}

/// Takes the text after an opening quote. Returns whether the string is surely readable, and the text after it.
fn skip_string(text: &[u8]) -> (bool, &[u8]) {
    let mut is_plain = true;
    let mut at = 0;
    while at < text.len() {
        match text[at] {
            b'"' => return (is_plain || str::from_utf8(&text[..at]).is_ok_and(is_readable), &text[at + 1..]),
            b'\\' => (is_plain, at) = (false, at + 1),
            b' '..=b'~' => {}
            _ => is_plain = false,
        }
        at += 1;
    }
    (true, &[])
}

fn is_readable(string: &str) -> bool {
    serde_json::from_str::<String>(&format!("\"{string}\"")).is_ok()
}

/// `json` with only its `used` parts, each exactly as it was written. Returns `None` if it is not valid JSON.
pub(super) fn used_parts(json: &[u8], used: &Used) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    Copier { used, kept: &mut kept }.copy(str::from_utf8(json).ok()?.trim_ascii_start()).ok()?;
    Some(kept)
}

struct Copier<'a> {
    used: &'a Used,
    kept: &'a mut Vec<u8>,
}

impl Copier<'_> {
    fn copy(self, json: &str) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(json);
        match json.as_bytes().first() {
            Some(b'{') if !self.used.is_whole_map() => parser.deserialize_map(self)?,
            Some(b'[') if !self.used.is_whole() => parser.deserialize_seq(self)?,
            _ => {
                self.kept.extend_from_slice(json.as_bytes());
                return Ok(());
            }
        }
        parser.end()
    }

    fn copy_part<E: serde::de::Error>(&mut self, part: &RawValue, used: &Used) -> Result<(), E> {
        Copier { used, kept: self.kept }.copy(part.get()).map_err(E::custom)?;
        self.kept.push(b',');
        Ok(())
    }

    fn close(self, bracket: u8) {
        self.kept.pop_if(|last| *last == b',');
        self.kept.push(bracket);
    }
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        self.kept.push(b'{');
        while let Some(name) = map.next_key::<String>()? {
            let value: &RawValue = map.next_value()?;
            if let Some(used) = self.used.field(&name) {
                serde_json::to_writer(&mut *self.kept, &name).map_err(serde::de::Error::custom)?;
                self.kept.push(b':');
                self.copy_part(value, used)?;
            }
        }
        self.close(b'}');
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        self.kept.push(b'[');
        match self.used.element() {
            Some(used) => {
                while let Some(element) = list.next_element()? {
                    self.copy_part(element, used)?;
                }
            }
            None => while list.next_element::<IgnoredAny>()?.is_some() {},
        }
        self.close(b']');
        Ok(())
    }
}
