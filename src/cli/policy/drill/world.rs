//! All that the simulated provider answers, as one JSON value that a trial can alter.

use serde_json::{Value, json};

use crate::cli::policy::samples::Reads;
use crate::policy::scalar_text;

/// Added to an id or name to make another. It is all digits, so a number stays a number, and the
/// provider ignores it in requests, so the other thing is found wherever the first one was.
pub const MARK: &str = "90417";

/// A JSON pointer into a [`World`].
pub type Place = String;

/// A map from each request to its answer.
#[derive(Clone, PartialEq)]
pub struct World(Value);

/// A request, with its path below `base_url`.
#[derive(Clone, PartialEq)]
pub struct Asked {
    pub method: String,
    pub target: String,
    pub body: String,
}

impl Asked {
    /// `pattern` is `METHOD /path?query WORD…`. More query values and more words are allowed.
    pub fn fits(&self, pattern: &str) -> bool {
        let parts = |target: &str| {
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
            (path, form_urlencoded::parse(query.as_bytes()).into_owned().collect::<Vec<_>>())
        };
        let mut words = pattern.split_whitespace();
        let (method, (path, query)) = (words.next(), parts(words.next().unwrap_or_default()));
        let (own_path, own_query) = parts(&self.target);
        method == Some(&self.method)
            && path == own_path
            && query.iter().all(|pair| own_query.contains(pair))
            && words.all(|word| self.body.contains(word))
    }

    pub fn unmarked(&self) -> Self {
        Self {
            method: self.method.clone(),
            target: self.target.replace(MARK, ""),
            body: self.body.replace(MARK, ""),
        }
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }
}

impl World {
    pub fn new(reads: &Reads) -> Self {
        Self(json!(reads))
    }

    /// Maps are merged key by key, and anything else is replaced.
    pub fn with(mut self, differences: &Reads) -> Self {
        merge(&mut self.0, json!(differences));
        self
    }

    /// The answer whose request fits most closely.
    pub fn find(&self, asked: &Asked) -> Option<Place> {
        let closest = |asked: &Asked| {
            self.0
                .as_object()?
                .keys()
                .filter(|pattern| asked.fits(pattern))
                .max_by_key(|pattern| pattern.len())
        };
        closest(asked).or_else(|| closest(&asked.unmarked())).map(|pattern| child("", pattern))
    }

    pub fn get(&self, place: &str) -> &Value {
        self.0.pointer(place).unwrap_or(&Value::Null)
    }

    pub fn text(&self, place: &str) -> Option<String> {
        scalar_text(self.get(place)).map(String::from)
    }

    /// Adds the field if its map lacks it. `None` removes it.
    pub fn set(&mut self, place: &str, value: Option<Value>) {
        let (above, key) = (place.rsplit_once('/').unwrap_or_default().0, field(place));
        match (self.0.pointer_mut(above), value, key.parse::<usize>()) {
            (Some(Value::Object(map)), Some(value), _) => drop(map.insert(key, value)),
            (Some(Value::Object(map)), None, _) => drop(map.remove(&key)),
            (Some(Value::Array(items)), value, Ok(at)) if at < items.len() => {
                drop(items.splice(at..=at, value))
            }
            _ => {}
        }
    }

    /// `within` and every value inside it, outermost first.
    pub fn places(&self, within: &str) -> Vec<Place> {
        let mut places = vec![within.to_owned()];
        let mut next = 0;
        while let Some(place) = places.get(next).cloned() {
            match self.get(&place) {
                Value::Object(map) => places.extend(map.keys().map(|key| child(&place, key))),
                Value::Array(items) => places.extend((0..items.len()).map(|n| format!("{place}/{n}"))),
                _ => {}
            }
            next += 1;
        }
        places
    }

    /// The nearest list around `place`, and its item that is or holds it.
    pub fn element<'p>(&self, place: &'p str) -> Option<(&'p str, &'p str)> {
        let mut outwards = std::iter::successors(Some(place), |place| Some(place.rsplit_once('/')?.0));
        outwards.find_map(|item| {
            Some((item.rsplit_once('/')?.0, item)).filter(|(list, _)| self.get(list).is_array())
        })
    }

    /// Marks each of `words` in the value at `place`.
    pub fn mark(&mut self, place: &str, words: &[String]) {
        let Some(text) = self.text(place) else { return };
        let mut ends: Vec<_> = words.iter().flat_map(|word| ends_of(word, &text)).collect();
        ends.sort_unstable();
        ends.dedup();
        let mut marked = text;
        ends.iter().rev().for_each(|end| marked.insert_str(*end, MARK));
        if !ends.is_empty() {
            self.set_text(place, marked);
        }
    }

    /// A number stays a number, if it can.
    pub fn set_text(&mut self, place: &str, text: String) {
        let number = text.parse::<i64>().ok().filter(|_| self.get(place).is_number());
        self.set(place, Some(number.map_or(text.into(), Value::from)));
    }
}

pub fn child(place: &str, key: &str) -> Place {
    format!("{place}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// The last key in a place.
pub fn field(place: &str) -> String {
    place.rsplit('/').next().unwrap_or_default().replace("~1", "/").replace("~0", "~")
}

pub fn mentions(text: &str, word: &str) -> bool {
    !ends_of(word, text).is_empty()
}

/// Where `word` ends each time that it stands by itself in `text`. A number is only taken for an
/// id between slashes, or times and addresses would be full of them.
fn ends_of(word: &str, text: &str) -> Vec<usize> {
    let numeric = word.bytes().all(|byte| byte.is_ascii_digit());
    let parts = |c: Option<char>| c.is_none_or(|c| if numeric { c == '/' } else { !c.is_alphanumeric() });
    let (word, text) = (word.to_ascii_lowercase(), text.to_ascii_lowercase());
    let spans = text.match_indices(&word).map(|(start, found)| (start, start + found.len()));
    spans
        .filter(|(start, end)| {
            start < end && parts(text[..*start].chars().next_back()) && parts(text[*end..].chars().next())
        })
        .map(|(_, end)| end)
        .collect()
}

fn merge(base: &mut Value, difference: Value) {
    match (base, difference) {
        (Value::Object(base), Value::Object(fields)) => {
            fields.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value))
        }
        (base, value) => *base = value,
    }
}
