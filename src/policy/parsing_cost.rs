//! Estimating from JSON text the memory that it will take once it is parsed.

use super::json::MAX_DEPTH;

// What each piece of JSON takes as a `Value` and as the expression engine's copy of that, in bytes.
const MAP: usize = 900;
const LIST: usize = 200;
const FIELD: usize = 100;
const ELEMENT: usize = 130;

/// An estimate, on the high side, of the memory that `json` takes once an expression has looked into it.
pub fn parsed_size(json: &[u8]) -> usize {
    let mut size = 2 * json.len();
    let mut rest = json;
    let mut depth = 0_usize;
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        size += match (byte, after.first()) {
            // What is nested this deep may be marked as unreadable, however small it is.
            (b'{' | b'[', _) if depth == MAX_DEPTH => MAP,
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
