//! What git and kubectl send to their adapters.

use std::convert::Infallible;

use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt, stream};
use http::{Request, Uri};
use ifmatch::adapters::protobuf::{self, Message, Type};
use ifmatch::adapters::push_request::PushRequest;
use ifmatch::adapters::request::{ApiRequest, As, Route};
use percent_encoding::percent_decode_str;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Value, json};

pub fn all(input: &[u8]) {
    push(input);
    kubernetes_body(input);
    if let Ok(uri) = Uri::try_from(input) {
        kubernetes_path(uri.path().strip_prefix('/').unwrap_or_default());
        kubernetes_query(&uri);
    }
}

/// A push means the same however it arrives, and its pack is exactly the end of the request.
fn push(input: &[u8]) {
    let read = |chunk_size: usize| {
        let chunks = input.chunks(chunk_size).map(|chunk| Ok::<_, Infallible>(Bytes::copy_from_slice(chunk)));
        let request = Request::new(Body::from_stream(stream::iter(Vec::from_iter(chunks))));
        let parts = async {
            let push = PushRequest::read(request).await.ok()?;
            let (updates, options) = (push.updates.clone(), push.options.clone());
            let pack = match push.into_pack().await.unwrap() {
                Some(pack) => pack.try_collect::<Vec<_>>().await.unwrap().concat(),
                None => Vec::new(),
            };
            Some((updates, options, pack))
        };
        parts.now_or_never().unwrap()
    };
    let whole = read(usize::MAX);
    assert!(whole == read(1 + input.len() / 40));
    if let Some((_, _, pack)) = whole.filter(|(_, _, pack)| !pack.is_empty()) {
        assert!(input.ends_with(&[b"0000", &pack[..]].concat()));
    }
}

/// A message that is accepted reads the same when it is written again, and both readers find the same name in it.
fn kubernetes_body(input: &[u8]) {
    for message in
        [protobuf::SECRET, protobuf::DELETE_OPTIONS, protobuf::ACCESS_REVIEW, protobuf::RULES_REVIEW]
    {
        let Ok(json) = protobuf::to_json(input, message) else { continue };
        let written = [b"k8s\0", &delimited(2, &encode(&json, message))[..]].concat();
        assert_eq!(protobuf::to_json(&written, message).unwrap(), json);
    }
    let name = protobuf::name_in(input).ok();
    if let Ok(secret) = protobuf::to_json(input, protobuf::SECRET) {
        assert_eq!(name.as_deref(), secret["metadata"]["name"].as_str());
    }
}

fn encode(object: &Value, message: Message) -> Vec<u8> {
    let fields =
        message.iter().filter_map(|(number, name, kind)| Some(field(*number, kind, object.get(name)?)));
    fields.flatten().collect()
}

fn field(number: u32, kind: &Type, value: &Value) -> Vec<u8> {
    match (kind, value) {
        (Type::Text, Value::String(text)) => delimited(number, text.as_bytes()),
        (Type::Bytes, Value::String(text)) => delimited(number, &BASE64_STANDARD.decode(text).unwrap()),
        (Type::Texts, Value::Array(texts)) => {
            texts.iter().flat_map(|text| field(number, &Type::Text, text)).collect()
        }
        (Type::Integer, Value::Number(n)) => {
            varint(number, WireType::Varint, n.as_i64().unwrap().cast_unsigned())
        }
        (Type::Flag, Value::Bool(flag)) => varint(number, WireType::Varint, u64::from(*flag)),
        (Type::Nested(message), Value::Object(_)) => delimited(number, &encode(value, message)),
        (Type::MapOf(kind), Value::Object(map)) => {
            let entries =
                map.iter().map(|(key, value)| [delimited(1, key.as_bytes()), field(2, kind, value)].concat());
            entries.flat_map(|entry| delimited(number, &entry)).collect()
        }
        _ => panic!("field {number} cannot be {value}"),
    }
}

fn delimited(number: u32, bytes: &[u8]) -> Vec<u8> {
    [&varint(number, WireType::LengthDelimited, bytes.len() as u64), bytes].concat()
}

fn varint(number: u32, wire_type: WireType, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, wire_type, &mut bytes);
    encode_varint(value, &mut bytes);
    bytes
}

/// An address accounts for every segment of its path, and never leads into a container.
fn kubernetes_path(path: &str) {
    let Ok(Route::Objects(address)) = Route::parse(path) else { return };
    let (api_version, plural) = address.kind.rsplit_once('/').unwrap();
    let mut segments = vec![if api_version == "v1" { "api" } else { "apis" }, api_version];
    segments.extend(address.namespace.iter().flat_map(|namespace| ["namespaces", namespace.as_str()]));
    segments.push(plural);
    segments.extend(address.name.iter().chain(&address.subresource).map(String::as_str));
    assert_eq!(segments.join("/"), percent_decode_str(path).decode_utf8().unwrap().trim_end_matches('/'));
    assert!(
        address.namespace.iter().chain(&address.name).all(|name| !name.is_empty() && !name.contains('/'))
    );
    let below = address.subresource.unwrap_or_default();
    assert!(!matches!(below.split('/').next(), Some("exec" | "attach" | "proxy" | "portforward")));
}

/// No value in a query is dropped: it becomes an argument, or the request is refused.
fn kubernetes_query(uri: &Uri) {
    let request = Request::get(uri).body(Body::empty()).unwrap();
    let Ok(mut request) = ApiRequest::read(request).now_or_never().unwrap() else { return };
    let mut args = json!({});
    let keys = [("labelSelector", As::Text), ("limit", As::Count), ("watch", As::Flag)];
    let Ok(is_dry_run) = request.take_into(&mut args, &keys).and_then(|()| request.take_dry_run()) else {
        return;
    };
    if request.finish().is_ok() {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let values = pairs.filter(|(key, value)| key != "timeout" && !value.is_empty()).count();
        assert_eq!(args.as_object().unwrap().len() + usize::from(is_dry_run), values);
    }
}
