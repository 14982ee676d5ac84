//! The few Kubernetes messages that the adapter must look into when a tool sends them in protobuf. Their field numbers
//! are those of the `generated.proto` files in `k8s.io/api` and `k8s.io/apimachinery`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value};

use crate::client::tools::error::ToolError;
use Type::{Bytes, Flag, Ignored, Integer, MapOf, Nested, Text, Texts, Unset};

/// Each field's number, its name in JSON, and its type.
pub type Message = &'static [(u32, &'static str, Type)];

pub enum Type {
    Text,
    Texts,
    Bytes,
    Integer,
    Flag,
    Nested(Message),
    MapOf(&'static Type),
    /// Go always writes this field. Only its zero value is understood.
    Unset,
    /// The API server ignores this field in a request.
    Ignored,
}

pub const SECRET: Message = &[
    (1, "metadata", Nested(METADATA)),
    (2, "data", MapOf(&Bytes)),
    (3, "type", Text),
    (4, "stringData", MapOf(&Text)),
    (5, "immutable", Flag),
];
pub const DELETE_OPTIONS: Message = &[
    (1, "gracePeriodSeconds", Integer),
    (2, "preconditions", Nested(&[(1, "uid", Text), (2, "resourceVersion", Text)])),
    (3, "orphanDependents", Flag),
    (4, "propagationPolicy", Text),
    (5, "dryRun", Texts),
];
pub const ACCESS_REVIEW: Message = &[
    (1, "metadata", Ignored),
    (
        2,
        "spec",
        Nested(&[(1, "resourceAttributes", Nested(ATTRIBUTES)), (2, "nonResourceAttributes", Unset)]),
    ),
    (3, "status", Ignored),
];
pub const RULES_REVIEW: Message =
    &[(1, "metadata", Ignored), (2, "spec", Nested(&[(1, "namespace", Text)])), (3, "status", Ignored)];
const METADATA: Message = &[
    (1, "name", Text),
    (2, "generateName", Unset),
    (3, "namespace", Text),
    (4, "selfLink", Unset),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (7, "generation", Unset),
    (8, "creationTimestamp", Ignored),
    (11, "labels", MapOf(&Text)),
    (12, "annotations", MapOf(&Text)),
];
const ATTRIBUTES: Message = &[
    (1, "namespace", Text),
    (2, "verb", Text),
    (3, "group", Text),
    (4, "version", Text),
    (5, "resource", Text),
    (6, "subresource", Text),
    (7, "name", Text),
];

/// One field as it is on the wire.
#[derive(Clone, Copy)]
enum Raw<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

pub fn to_json(body: &[u8], message: Message) -> Result<Value, ToolError> {
    decode(unwrapped(body)?, message)
}

/// The `metadata.name` of an object of any kind.
pub fn name_in(body: &[u8]) -> Result<String, ToolError> {
    let name = text(bytes_of(bytes_of(unwrapped(body)?, 1)?, 1)?)?;
    if name.is_empty() {
        return Err(ToolError::Unsupported("an object with no name, in protobuf,".into()));
    }
    Ok(name.to_owned())
}

/// Takes a message out of its envelope, whose third field would name a compression.
fn unwrapped(body: &[u8]) -> Result<&[u8], ToolError> {
    let envelope = body.strip_prefix(b"k8s\0").ok_or_else(malformed)?;
    if bytes_of(envelope, 3)?.is_empty() { bytes_of(envelope, 2) } else { Err(malformed()) }
}

fn decode(bytes: &[u8], message: Message) -> Result<Value, ToolError> {
    let mut object = Map::new();
    let mut seen = BTreeSet::new();
    for (number, raw) in fields(bytes)? {
        let known = message.iter().find(|(known, ..)| *known == number);
        let (_, name, kind) =
            known.ok_or_else(|| ToolError::unsupported("the protobuf field", number.to_string()))?;
        // No tool sends a field twice. Protobuf would merge the two, or take the last even if it is empty.
        if !seen.insert(number) && !matches!(kind, Texts | MapOf(_)) {
            return Err(malformed());
        }
        let value = match (kind, raw) {
            (Ignored, _) | (Unset, Raw::Number(0)) | (Unset | Text, Raw::Bytes([])) => continue,
            (Unset, _) => return Err(ToolError::unsupported("the field", name)),
            (Texts, raw) => {
                let list = object.entry(*name).or_insert_with(|| Value::Array(Vec::new()));
                list.as_array_mut().ok_or_else(malformed)?.push(value_of(&Text, raw)?);
                continue;
            }
            (MapOf(kind), Raw::Bytes(entry)) => {
                let map = object.entry(*name).or_insert(Value::Null);
                map[text(bytes_of(entry, 1)?)?] = value_of(kind, Raw::Bytes(bytes_of(entry, 2)?))?;
                continue;
            }
            (kind, raw) => value_of(kind, raw)?,
        };
        object.insert((*name).to_owned(), value);
    }
    Ok(object.into())
}

fn value_of(kind: &Type, raw: Raw<'_>) -> Result<Value, ToolError> {
    match (kind, raw) {
        (Text, Raw::Bytes(bytes)) => Ok(text(bytes)?.into()),
        (Bytes, Raw::Bytes(bytes)) => Ok(BASE64_STANDARD.encode(bytes).into()),
        (Nested(message), Raw::Bytes(bytes)) => decode(bytes, message),
        (Integer, Raw::Number(number)) => Ok(number.cast_signed().into()),
        (Flag, Raw::Number(number)) => Ok((number != 0).into()),
        _ => Err(malformed()),
    }
}

/// The last value of one field, which is empty if the message lacks it.
fn bytes_of(message: &[u8], wanted: u32) -> Result<&[u8], ToolError> {
    match fields(message)?.into_iter().rfind(|(number, _)| *number == wanted) {
        Some((_, Raw::Bytes(bytes))) => Ok(bytes),
        Some((_, Raw::Number(_))) => Err(malformed()),
        None => Ok(&[]),
    }
}

fn fields(mut rest: &[u8]) -> Result<Vec<(u32, Raw<'_>)>, ToolError> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest).map_err(|_| malformed())?;
        let varint = decode_varint(&mut rest).map_err(|_| malformed())?;
        let raw = match wire_type {
            WireType::Varint => Raw::Number(varint),
            WireType::LengthDelimited => {
                let length = usize::try_from(varint).map_err(|_| malformed())?;
                Raw::Bytes(rest.split_off(..length).ok_or_else(malformed)?)
            }
            _ => return Err(malformed()),
        };
        fields.push((number, raw));
    }
    Ok(fields)
}

fn text(bytes: &[u8]) -> Result<&str, ToolError> {
    str::from_utf8(bytes).map_err(|_| malformed())
}

fn malformed() -> ToolError {
    ToolError::Unsupported("a body that is not well-formed Kubernetes protobuf".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn wrapped(message: &[u8]) -> Vec<u8> {
        [b"k8s\0\x12", &[message.len() as u8][..], message].concat()
    }

    #[test]
    fn options_are_read_and_a_field_that_is_not_known_is_refused_by_its_number() {
        let options = b"\x08\x00\x12\x03\x0a\x01u\x2a\x03All";
        assert_eq!(
            to_json(&wrapped(options), DELETE_OPTIONS).unwrap(),
            json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": "u" }, "dryRun": ["All"] })
        );
        assert!(
            to_json(&wrapped(b"\x30\x01"), DELETE_OPTIONS).unwrap_err().to_string().contains("field `6`")
        );
    }

    #[test]
    fn only_a_list_or_a_map_may_come_twice() {
        for twice in
            [&b"\x22\x01a\x22\x00"[..], b"\x22\x00\x22\x01a", b"\x08\x01\x08\x01", b"\x12\x00\x12\x00"]
        {
            assert!(to_json(&wrapped(twice), DELETE_OPTIONS).is_err(), "{twice:?}");
        }
        let list = to_json(&wrapped(b"\x2a\x01a\x2a\x01b"), DELETE_OPTIONS).unwrap();
        assert_eq!(list, json!({ "dryRun": ["a", "b"] }));
    }

    #[test]
    fn damaged_bodies_are_refused_without_a_panic() {
        let secret = wrapped(b"\x0a\x0b\x0a\x01s\x5a\x06\x0a\x01k\x12\x01v\x12\x06\x0a\x01d\x12\x01x");
        assert_eq!(
            to_json(&secret, SECRET).unwrap(),
            json!({ "metadata": { "name": "s", "labels": { "k": "v" } }, "data": { "d": "eA==" } })
        );
        for length in 5..secret.len() {
            assert!(
                to_json(&secret[..length], SECRET).is_err() && name_in(&secret[..length]).is_err(),
                "{length}"
            );
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut damaged = secret.clone();
            damaged[random.usize(..secret.len())] = random.u8(..);
            assert!(to_json(&damaged, SECRET).ok().is_none_or(|json| json.is_object()));
        }
    }
}
