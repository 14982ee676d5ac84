//! XML as JSON, so that policies treat both alike.
//!
//! An element with only text is that text. Otherwise it is a map of its children, in which a
//! repeated name is a list, an attribute is `@name` and any text is `#text`.

use quick_xml::escape::{escape, resolve_predefined_entity};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use serde_json::{Map, Value};

use crate::policy::scalar_text;

const DEEPEST: usize = 48;

#[derive(Default)]
struct Element {
    name: String,
    children: Map<String, Value>,
    text: String,
}

/// `None` unless the document is whole and has no DOCTYPE, whose entities could expand without end.
pub(super) fn to_json(xml: &[u8]) -> Option<Value> {
    let mut reader = Reader::from_str(std::str::from_utf8(xml).ok()?);
    reader.config_mut().expand_empty_elements = true;
    let (mut parents, mut current) = (Vec::new(), Element::default());
    loop {
        match reader.read_event().ok()? {
            Event::Start(start) if parents.len() < DEEPEST => {
                parents.push(std::mem::replace(&mut current, Element::open(&start)?))
            }
            Event::End(_) => {
                let child = std::mem::replace(&mut current, parents.pop()?);
                current.adopt(child);
            }
            Event::Text(text) => current.text.push_str(&text.xml10_content()),
            Event::CData(text) => current.text.push_str(&text.xml10_content()),
            Event::GeneralRef(entity) => match entity.resolve_char_ref().ok()? {
                Some(c) => current.text.push(c),
                None => current.text.push_str(resolve_predefined_entity(&entity)?),
            },
            Event::Eof if parents.is_empty() && current.children.len() == 1 => {
                return Some(current.children.into());
            }
            Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
            _ => return None,
        }
    }
}

/// Values are escaped, and so are names, which an expression may have made.
pub(super) fn from_json(value: &Value) -> String {
    let text = |value: &Value| escape(scalar_text(value).unwrap_or_default()).into_owned();
    let Value::Object(children) = value else { return text(value) };
    let mut xml = String::new();
    for (name, child) in children.iter().filter(|(name, _)| !name.starts_with('@')) {
        if name == "#text" {
            xml += &text(child);
            continue;
        }
        let name = name_of(name);
        for one in child.as_array().map_or(std::slice::from_ref(child), Vec::as_slice) {
            let attribute = |(key, value): (&String, _)| {
                Some(format!(" {}=\"{}\"", name_of(key.strip_prefix('@')?), text(value)))
            };
            let attributes: String = one.as_object().into_iter().flatten().filter_map(attribute).collect();
            xml += &format!("<{name}{attributes}>{}</{name}>", from_json(one));
        }
    }
    xml
}

/// A character that cannot be in a name is spelt `_xHHHH_`, as in SQL/XML.
fn name_of(text: &str) -> String {
    let spelt = |(at, c): (usize, char)| match c.is_alphabetic()
        || c == '_'
        || (at > 0 && "0123456789-.:".contains(c))
    {
        true => c.to_string(),
        false => format!("_x{:04X}_", u32::from(c)),
    };
    text.char_indices().map(spelt).collect()
}

impl Element {
    fn open(start: &BytesStart<'_>) -> Option<Self> {
        let mut children = Map::new();
        for attribute in start.attributes() {
            let attribute = attribute.ok()?;
            if attribute.key.as_namespace_binding().is_none() {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
                children.insert(format!("@{}", attribute.key.local_name().into_inner()), value.into());
            }
        }
        Some(Self { name: start.local_name().into_inner().to_owned(), children, text: String::new() })
    }

    fn adopt(&mut self, mut child: Self) {
        if !child.children.is_empty() && !child.text.trim().is_empty() {
            child.children.insert("#text".into(), child.text.as_str().into());
        }
        let value = if child.children.is_empty() { child.text.into() } else { child.children.into() };
        match self.children.get_mut(&child.name) {
            Some(Value::Array(siblings)) => siblings.push(value),
            Some(first) => *first = vec![first.take(), value].into(),
            None => drop(self.children.insert(child.name, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn elements_become_text_maps_and_lists() {
        let xml = "\u{feff}<?xml version=\"1.0\"?><L xmlns=\"x\">\n<K> a&amp;&#98; </K><K e=\"1\">010</K><Next/></L>";
        assert_eq!(
            to_json(xml.as_bytes()),
            Some(json!({ "L": { "K": [" a&b ", { "@e": "1", "#text": "010" }], "Next": "" } }))
        );
    }

    #[test]
    fn a_cut_nested_or_self_expanding_document_is_refused() {
        let deep = format!("{}{}", "<a>".repeat(100), "</a>".repeat(100));
        for xml in [
            "<L><K>a</K>",
            "<L></K>",
            "text",
            "<!DOCTYPE L [<!ENTITY a \"b\">]><L>&a;</L>",
            "<L>&a;</L>",
            &deep,
        ] {
            assert_eq!(to_json(xml.as_bytes()), None, "{xml}");
        }
    }

    #[test]
    fn values_stay_text_in_a_body() {
        let body = json!({ "D": { "@n": "\"", "K": ["</K><K>", 1] } });
        assert_eq!(from_json(&body), "<D n=\"&quot;\"><K>&lt;/K&gt;&lt;K&gt;</K><K>1</K></D>");
    }

    #[test]
    fn a_name_cannot_add_markup() {
        let body = json!({ "a/><b": { "@c=\"\" d": 1 } });
        assert_eq!(
            from_json(&body),
            r#"<a_x002F__x003E__x003C_b c_x003D__x0022__x0022__x0020_d="1"></a_x002F__x003E__x003C_b>"#
        );
    }
}
