//! What a provider's answer or a policy is written in: JSON, numbers, XML, DNS names and GraphQL.

#[path = "../../src/policy/dns.rs"]
mod dns;
#[path = "../../src/policy/fields.rs"]
mod fields;
#[path = "../../src/policy/graphql.rs"]
mod graphql;
#[path = "../../src/upstream/xml.rs"]
mod xml;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ifmatch::policy::json::{has_unreadable, parse_shallow};
use ifmatch::policy::{Scope, Service, Var, parse_answer, parsed_size};
use serde_json::value::RawValue;
use serde_json::{Number, Value, json};

use crate::pruning::service_with_result;

/// The numbers that are compared have their point within this many digits of where it is written.
const LARGEST_EXPONENT: usize = 400;

pub fn all(input: &[u8]) {
    answer(input);
    xml_document(input);
    let Ok(text) = str::from_utf8(input) else { return };
    two_documents(text);
    two_numbers(text);
    xml_text(text);
    dns_name(text);
    dns_text(text);
    graphql_document(text);
}

/// No value changes its type, an oddity spoils no neighbour, and the result can be stored and fits its estimate.
fn answer(input: &[u8]) {
    let Some(value) = parse_answer(input) else { return };
    assert_eq!(parse_shallow(value.to_string().as_bytes()).as_ref(), Some(&value));
    assert!(least_heap_size(&value) <= parsed_size(input));
    if !has_unreadable(&value) {
        assert_is_as_written(&value, serde_json::from_slice(input).unwrap());
    }
    let among_others = parse_answer(&[br#"{"a": 1, "b": "#, input, br#", "c": "]"}"#].concat()).unwrap();
    assert_eq!([&among_others["a"], &among_others["c"]], [&json!(1), &json!("]")]);
}

fn assert_is_as_written(value: &Value, written: &RawValue) {
    let text = written.get();
    if text.starts_with('{') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap();
        assert!(value.as_object().unwrap().keys().eq(fields.keys()));
        fields.iter().for_each(|(key, field)| assert_is_as_written(&value[key], field));
    } else if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text).unwrap();
        assert_eq!(value.as_array().unwrap().len(), items.len());
        items.iter().enumerate().for_each(|(n, item)| assert_is_as_written(&value[n], item));
    } else {
        assert_eq!(*value, serde_json::from_str::<Value>(text).unwrap());
    }
}

fn least_heap_size(value: &Value) -> usize {
    // A `BTreeMap` allocates room for eleven entries at a time.
    const NODE: usize = 11 * size_of::<(String, Value)>();
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size_of::<Value>() + least_heap_size(item)).sum(),
        Value::Object(map) => {
            let contents: usize = map.iter().map(|(key, item)| key.len() + least_heap_size(item)).sum();
            map.len().div_ceil(11) * NODE + contents
        }
        _ => 0,
    }
}

/// The input is a document on each of two lines. They differ if and only if a card would show a difference.
fn two_documents(text: &str) {
    let document = |line: &str| parse_shallow(line.as_bytes()).filter(Value::is_object);
    let Some((Some(one), Some(other))) = text.split_once('\n').map(|(a, b)| (document(a), document(b)))
    else {
        return;
    };
    assert_eq!(fields::changed(&one, &other).unwrap().is_empty(), one == other);
    assert_eq!(fields::as_text(&one) == fields::as_text(&other), one == other);
    assert_eq!(fields::without(&one, &[]).unwrap(), one);
}

/// Numbers pass through an expression as they were written, and compare as their digits do.
fn two_numbers(text: &str) {
    static SERVICE: LazyLock<Service> = LazyLock::new(|| {
        service_with_result("[body.a < body.b, body.a == body.b, body.a > body.b, body.a, body.b]").unwrap()
    });
    let Some((Ok(a), Ok(b))) = text.split_once(' ').map(|(a, b)| (a.parse::<Number>(), b.parse::<Number>()))
    else {
        return;
    };
    let scope = Scope::default().with_json(Var::Body, json!({ "a": a, "b": b }));
    let result = SERVICE.actions[0].result.as_ref().unwrap().value(&scope);
    let (Some(a_digits), Some(b_digits)) = (signed_digits(&a, text.len()), signed_digits(&b, text.len()))
    else {
        return;
    };
    let order = a_digits.cmp(&b_digits);
    assert_eq!(result.unwrap(), json!([order.is_lt(), order.is_eq(), order.is_gt(), a, b]));
}

/// Writes a number of at most `length` characters in fixed point, with its sign on every digit.
fn signed_digits(number: &Number, length: usize) -> Option<Vec<i8>> {
    let text = number.as_str();
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent =
        exponent.parse::<isize>().ok().filter(|exponent| exponent.unsigned_abs() <= LARGEST_EXPONENT)?;
    let whole_digits = mantissa.split('.').next()?.trim_start_matches('-').len();
    let point = LARGEST_EXPONENT + length;
    let mut digits = vec![0; (point - whole_digits).checked_add_signed(-exponent)?];
    let sign = if text.starts_with('-') { -1 } else { 1 };
    digits
        .extend(mantissa.bytes().filter(u8::is_ascii_digit).map(|digit| sign * (digit - b'0').cast_signed()));
    digits.resize(2 * point, 0);
    Some(digits)
}

/// A document fits its estimate, has nothing after it, and is not taken for another if it is cut short.
fn xml_document(input: &[u8]) {
    let Some(value) = xml::to_json(input) else { return };
    assert!(least_heap_size(&value) <= xml::parsed_size(input));
    assert_eq!(xml::to_json(&[input, b"text"].concat()), None);
    for end in memchr::memchr_iter(b'>', input).take(20) {
        assert!(xml::to_json(&input[..=end]).is_none_or(|part| part == value));
    }
}

/// Any text is read back as it was written, and as a name it adds no markup.
fn xml_text(text: &str) {
    let read_back = |value: &Value| xml::to_json(xml::from_json(value).as_bytes()).unwrap();
    let body = json!({ "a": { "@b": text, "c": [text, text] } });
    assert_eq!(read_back(&body), body);
    let named = read_back(&json!({ "a": { format!("b{text}"): "c" } }));
    assert!(named["a"].as_object().unwrap().values().eq([&json!("c")]), "{named}");
}

/// Each spelling of a name leads to the same one.
fn dns_name(text: &str) {
    let name = dns::name(text);
    assert_eq!(dns::name(&text.to_ascii_uppercase()), name);
    // Only one final dot is dropped, and a name with two is not valid.
    if !name.ends_with('.') {
        assert_eq!([dns::name(&name), dns::name(&dns::unicode_name(text))], [name.as_str(); 2]);
    }
}

/// A record's text is the same however it is split and escaped.
fn dns_text(text: &str) {
    let spell = |(at, byte): (usize, u8)| match byte {
        _ if at % 5 == 4 => format!(r#"" "\{byte:03}"#),
        b'"' | b'\\' => format!(r"\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!(r"\{byte:03}"),
    };
    let quoted = format!("\"{}\"", String::from_iter(text.bytes().enumerate().map(spell)));
    assert_eq!(dns::content("TXT", &quoted), text);
    assert!(text.contains('"') || text.trim().is_empty() || dns::content("TXT", text) == text);
    assert!(dns::content("TXT", text).len() <= text.len());
}

/// Nothing in a string or a comment hides a mutation, or passes for one.
fn graphql_document(text: &str) {
    assert!(!graphql::has_mutation(text) || text.contains("mutation"));
    let string = Value::from(text);
    let block = text.replace(r#"""""#, r#"\""""#);
    let comment = text.replace(['\r', '\n'], " ");
    let query = format!("#{comment}\nquery($a: T = {string}) {{ b(c: \"\"\"{block} \"\"\") #{comment}\r}}");
    assert!(!graphql::has_mutation(&query));
    assert!(graphql::has_mutation(&format!("{query} {string} mutation {{ a }}")));
}
