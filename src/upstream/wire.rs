//! From a policy's request to HTTP, and from HTTP to an answer in JSON.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::Value;

use super::mask::Mask;
use super::payload::Payload;
use super::xml;
use crate::base::memory::{self, SMALL_BODY, Shortage};
use crate::base::spool::SpooledFile;
use crate::base::text::without_bom;
use crate::base::to_json;
use crate::policy::{Body, Encoding, Format, Origin, Request, Response, Used, scalar_text};

/// The origin comes from the service alone, whatever the request holds.
pub(super) fn outgoing(origin: &Origin, request: &Request) -> Result<http::Request<Payload>, http::Error> {
    let mut headers = HeaderMap::with_capacity(8 + request.headers.len());
    let authority = origin.authority();
    headers.insert(HOST, HeaderValue::try_from(&authority)?);
    headers.insert(
        USER_AGENT,
        const { HeaderValue::from_static(concat!("ifmatch/", env!("CARGO_PKG_VERSION"))) },
    );
    // An ETag names one representation, and a compressed one has another.
    headers.insert(ACCEPT_ENCODING, const { HeaderValue::from_static("identity") });
    if request.format == Format::Json {
        headers.insert(ACCEPT, const { HeaderValue::from_static("application/json") });
    }
    let method = Method::try_from(request.method.as_str())?;
    let mut payload = Payload::default();
    if let Some(body) = &request.body {
        let (content_type, bytes) = encode_body(body);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        payload = with_files(body, bytes.into(), &request.files);
    }
    if payload.length() == Some(0) && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    for (name, value) in &request.headers {
        headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    let uri = http::Uri::builder()
        .scheme(if origin.is_tls() { "https" } else { "http" })
        .authority(authority)
        .path_and_query(request.target());
    let mut outgoing = http::Request::new(payload);
    *outgoing.method_mut() = method;
    *outgoing.uri_mut() = uri.build()?;
    *outgoing.headers_mut() = headers;
    Ok(outgoing)
}

/// Puts each file's contents where `body` names it.
fn with_files(body: &Body, encoded: Bytes, files: &[Arc<SpooledFile>]) -> Payload {
    match body.encoding {
        Encoding::Raw => match files.iter().find(|file| file.contents.is_named_by(&body.value)) {
            Some(file) => Payload::of_file(file),
            None => encoded.into(),
        },
        Encoding::Json | Encoding::Graphql => Payload::of_json(encoded, files),
        Encoding::Form | Encoding::Xml | Encoding::Git => encoded.into(),
    }
}

/// A body's content type, unless the policy sets another, and its bytes. A file is still only named in them.
pub fn encode_body(body: &Body) -> (&'static str, Vec<u8>) {
    match body.encoding {
        Encoding::Json | Encoding::Graphql | Encoding::Git => ("application/json", to_json(&body.value)),
        Encoding::Raw => match &body.value {
            Value::String(text) => ("text/plain", text.clone().into_bytes()),
            other => ("application/json", to_json(other)),
        },
        Encoding::Xml => ("application/xml", xml::from_json(&body.value).into_bytes()),
        Encoding::Form => {
            let mut form = form_urlencoded::Serializer::new(String::new());
            append_form(&mut form, "", &body.value);
            ("application/x-www-form-urlencoded", form.finish().into_bytes())
        }
    }
}

fn append_form(form: &mut form_urlencoded::Serializer<'_, String>, key: &str, value: &Value) {
    let inner = |part: &str| if key.is_empty() { part.to_owned() } else { format!("{key}[{part}]") };
    match value {
        Value::Object(map) => {
            for (name, value) in map {
                append_form(form, &inner(name), value);
            }
        }
        Value::Array(items) => {
            for (index, value) in items.iter().enumerate() {
                append_form(form, &inner(&index.to_string()), value);
            }
        }
        scalar => {
            form.append_pair(key, &scalar_text(scalar).unwrap_or_default());
        }
    }
}

/// As [`incoming`], once there is memory to parse the answer. Parsing it later draws nothing more, so a shortage is
/// never taken for something that the provider said. What an expression builds from it has a bound of its own.
pub(super) async fn incoming_within_budget(
    response: http::Response<Bytes>,
    format: Format,
    used: Option<&Arc<Used>>,
    mask: Option<&Mask>,
) -> Result<Arc<Response>, Shortage> {
    let converting = memory::draw(match format {
        Format::Json => 0,
        // JSON spells a control character in six bytes.
        Format::Text => response.body().iter().map(|byte| if *byte < b' ' { 6 } else { 2 }).sum(),
        Format::Xml => xml::parsed_size(response.body()),
    })
    .await?;
    let mut response = incoming(response, format).using(used);
    // Where the use is not known, the answer is a resolved object, which is copied into `target` or `parent`.
    let mut size = response.parsed_size() * if used.is_some() { 1 } else { 2 };
    if format != Format::Json {
        size += response.body.len();
    }
    if response.body.len() > SMALL_BODY && mask.is_some_and(|mask| mask.hides_part_of(&response.body)) {
        size = 2 * size + response.body.len();
    }
    // The converted text is covered until this is drawn.
    response.held = memory::draw(size).await?;
    drop(converting);
    Ok(Arc::new(response))
}

/// A body that cannot be read as `format` becomes one that is not JSON, so that any
/// expression which looks into it fails.
pub(super) fn incoming(response: http::Response<Bytes>, format: Format) -> Response {
    let (head, body) = response.into_parts();

    let compressed = head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    let json = match format {
        Format::Json | Format::Xml if body.is_empty() => Some(body),
        _ if compressed && !body.is_empty() => None,
        Format::Json => Some(body.slice_ref(without_bom(&body))),
        Format::Text => str::from_utf8(&body).ok().map(|text| to_json(text).into()),
        Format::Xml => xml::to_json(&body).map(|tree| to_json(&tree).into()),
    };
    Response::new(head.status, head.headers, json.unwrap_or(Bytes::from_static(b"unreadable")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_form_nests_in_brackets_and_keeps_values_as_data() {
        let value = json!({ "amount": 5, "metadata": { "note": "a&b=c d" }, "expand": ["x"] });
        let (_, bytes) = encode_body(&Body { encoding: Encoding::Form, value });
        assert_eq!(
            String::from_utf8(bytes).unwrap(),
            "amount=5&expand%5B0%5D=x&metadata%5Bnote%5D=a%26b%3Dc+d"
        );
    }

    #[test]
    fn json_is_asked_for_only_where_it_is_expected() {
        for (format, accept) in [("json", Some("application/json")), ("xml", None)] {
            let request =
                json!({ "method": "GET", "path": "/", "query": [], "headers": [], "format": format });
            let sent =
                outgoing(&"http://127.0.0.1:1".parse().unwrap(), &serde_json::from_value(request).unwrap());
            assert_eq!(sent.unwrap().headers().get(ACCEPT).map(|value| value.to_str().unwrap()), accept);
        }
    }

    #[test]
    fn text_is_exact_or_unreadable() {
        for (bytes, text) in [("café".as_bytes(), Some("café")), (b"", Some("")), (b"caf\xe9", None)] {
            let answer = incoming(http::Response::new(bytes.into()), Format::Text);
            assert_eq!(answer.body_data().map(|body| body.json.clone()), text.map(Value::from));
        }
    }

    #[test]
    fn a_compressed_answer_is_not_inflated() {
        for (encoding, readable) in [("gzip", false), ("identity", true)] {
            let response = http::Response::builder().header(CONTENT_ENCODING, encoding).body("{}".into());
            let answer = incoming(response.unwrap(), Format::Json);
            assert_eq!(answer.body_data().is_some(), readable);
        }
    }
}
