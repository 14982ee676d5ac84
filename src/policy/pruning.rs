//! Leaving out of JSON text what no expression uses, before it is parsed.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::used::Used;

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
