//! XML as JSON, so that policies treat both alike.
//!
//! An element with only text is that text. Otherwise it is a map of its children, in which a
//! repeated name is a list, an attribute is `@name` and any text is `#text`.

use quick_xml::escape::{escape, resolve_predefined_entity};
use quick_xml::events::{BytesDecl, BytesStart, Event};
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

/// An estimate, on the high side, of the memory that [`to_json`] takes. Each tag may make a value, and each attribute
/// a map. The document itself is one more map.
pub(super) fn parsed_size(xml: &[u8]) -> usize {
    let count = |byte| memchr::memchr_iter(byte, xml).count();
    4 * xml.len() + 300 * count(b'<') + 750 * (count(b'=') + 1)
}

/// Parses a document. Returns `None` if it is malformed or cut short, or if it has a DOCTYPE, whose
/// entities could expand without limit.
pub(super) fn to_json(xml: &[u8]) -> Option<Value> {
    let mut reader = Reader::from_str(std::str::from_utf8(xml).ok()?);
    reader.config_mut().expand_empty_elements = true;
    let mut parents = Vec::new();
    let mut current = Element::default();
    loop {
        match reader.read_event().ok()? {
            // A document has one root element.
            Event::Start(_) if parents.is_empty() && !current.children.is_empty() => return None,
            Event::Start(start) if parents.len() < DEEPEST => {
                parents.push(std::mem::replace(&mut current, Element::open(&start)?))
            }
            Event::End(_) => {
                let child = std::mem::replace(&mut current, parents.pop()?);
                current.add_child(child);
            }
            Event::Text(text) => current.text.push_str(&text.xml10_content()),
            Event::CData(text) => current.text.push_str(&text.xml10_content()),
            Event::GeneralRef(entity) => match entity.resolve_char_ref().ok()? {
                Some(c) => current.text.push(c),
                None => current.text.push_str(resolve_predefined_entity(&entity)?),
            },
            Event::Eof
                if parents.is_empty() && current.children.len() == 1 && current.text.trim().is_empty() =>
            {
                return Some(current.children.into());
            }
            Event::Decl(declaration) if reads_as_utf8(&declaration, xml) => {}
            Event::Comment(_) | Event::PI(_) => {}
            _ => return None,
        }
    }
}

/// Text in another encoding can be valid UTF-8 by chance, and would then be read as other characters.
fn reads_as_utf8(declaration: &BytesDecl<'_>, xml: &[u8]) -> bool {
    let is_utf8 = |name: &str| name.eq_ignore_ascii_case("utf-8") || name.eq_ignore_ascii_case("utf8");
    declaration.encoding().is_none_or(|name| name.is_ok_and(|name| is_utf8(&name))) || xml.is_ascii()
}

/// Writes a value as XML. Names are escaped as well as values, since an expression may have made them.
pub(super) fn from_json(value: &Value) -> String {
    let Value::Object(children) = value else { return escaped_text(value) };
    let mut xml = String::new();
    for (name, child) in children.iter().filter(|(name, _)| !name.starts_with('@')) {
        if name == "#text" {
            xml += &escaped_text(child);
            continue;
        }
        let name = escaped_name(name);
        let elements = match child {
            Value::Array(elements) => elements.as_slice(),
            single => std::slice::from_ref(single),
        };
        for element in elements {
            xml += &format!("<{name}{}>{}</{name}>", attributes(element), from_json(element));
        }
    }
    xml
}

/// An element's `@name` fields as attributes, each after a space.
fn attributes(element: &Value) -> String {
    let mut xml = String::new();
    let Value::Object(fields) = element else { return xml };
    for (key, value) in fields {
        let Some(name) = key.strip_prefix('@') else { continue };
        // A parser would turn a literal newline or tab in an attribute into a space.
        let value = escaped_text(value).replace('\n', "&#10;").replace('\t', "&#9;");
        xml += &format!(" {}=\"{value}\"", escaped_name(name));
    }
    xml
}

fn escaped_text(value: &Value) -> String {
    escape(scalar_text(value).unwrap_or_default()).into_owned()
}

/// A character that cannot be in a name is spelt `_xHHHH_`, as in SQL/XML.
fn escaped_name(text: &str) -> String {
    let mut name = String::new();
    for (position, c) in text.char_indices() {
        if c.is_alphabetic() || c == '_' || (position > 0 && "0123456789-.:".contains(c)) {
            name.push(c);
        } else {
            name += &format!("_x{:04X}_", u32::from(c));
        }
    }
    name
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

    fn add_child(&mut self, mut child: Self) {
        if !child.children.is_empty() && !child.text.trim().is_empty() {
            child.children.insert("#text".into(), child.text.as_str().into());
        }
        let value = if child.children.is_empty() { child.text.into() } else { child.children.into() };
        match self.children.get_mut(&child.name) {
            Some(Value::Array(siblings)) => siblings.push(value),
            Some(first) => *first = vec![first.take(), value].into(),
            None => {
                self.children.insert(child.name, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn elements_become_text_maps_and_lists() {
        let xml = "\u{feff}<?xml version=\"1.0\"?>\
                   <L xmlns=\"x\">\n<K> a&amp;&#98; </K><K e=\"1\">010</K><Next/></L>";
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
    fn only_white_space_and_comments_may_surround_the_root() {
        assert_eq!(to_json(b" \n<?xml version='1.0'?>\r\n<L/><!-- a -->\n"), Some(json!({ "L": "" })));
        for xml in ["<L/><L/>", "<L/><K/>", "Bad gateway<br/>", "<L/>Out of memory", "<L/>&amp;"] {
            assert_eq!(to_json(xml.as_bytes()), None, "{xml}");
        }
    }

    #[test]
    fn the_estimate_covers_the_map_around_the_root() {
        assert!(parsed_size(b"<L/>") > 11 * size_of::<(String, Value)>());
    }

    #[test]
    fn no_character_is_read_or_written_as_another() {
        let declared = |text: &str| format!("<?xml version='1.0' encoding='ISO-8859-1'?><K>{text}</K>");
        assert_eq!(to_json(b"<K>caf\xe9</K>"), None);
        assert_eq!(to_json(declared("é").as_bytes()), None);
        assert_eq!(to_json(declared("e").as_bytes()), Some(json!({ "K": "e" })));
        let body = json!({ "K": { "@a": "1\t2\r\n3", "#text": "4\r\n5" } });
        assert_eq!(to_json(from_json(&body).as_bytes()), Some(body));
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
