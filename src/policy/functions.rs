//! The CEL environment: its functions, and conversion to and from JSON.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use cel::common::types::{
    CelBool, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString, DYN_TYPE, STRING_TYPE,
    TIMESTAMP_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::objects::{Key, OptionalValue};
use cel::{Context, DeclarationError, Env, ExecutionError, extensions};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use wildmatch::WildMatch;

use super::json::{UNREADABLE, Unreadable, is_reserved_key, parse_shallow};
use super::number::{self, ExactNumber};
use super::parsing_cost::parsed_size;
use super::{allowance, compare, dns, fields, operators, path};

/// The functions that a policy may call. Calls are checked against this list at load time, because the
/// engine notices an unknown function only when the call runs.
pub(super) const KNOWN: &[&str] = &[
    "bool",
    "bytes",
    "double",
    "duration",
    "dyn",
    "int",
    "string",
    "timestamp",
    "type",
    "uint",
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "getDate",
    "getDayOfMonth",
    "getDayOfWeek",
    "getDayOfYear",
    "getFullYear",
    "getHours",
    "getMilliseconds",
    "getMinutes",
    "getMonth",
    "getSeconds",
    "hasValue",
    "value",
    "or",
    "orValue",
    "optional.of",
    "optional.ofNonZeroValue",
    "optional.none",
    "charAt",
    "indexOf",
    "lastIndexOf",
    "join",
    "lowerAscii",
    "upperAscii",
    "trim",
    "replace",
    "split",
    "substring",
    "format",
    "reverse",
    "slice",
    "flatten",
    "sort",
    "math.abs",
    "math.ceil",
    "math.floor",
    "math.round",
    "base64.encode",
    "base64.decode",
    "many",
    "httpDate",
    "urlDecode",
    "pathEncode",
    "parseJson",
    "matchesAny",
    "zip",
    "dnsName",
    "dnsUnicode",
    "dnsContent",
    "withoutFields",
    "changedFields",
    "fieldsAsText",
];

/// The function that is wrapped around each loop's collection at load time. Its name is not valid CEL, so
/// no policy can call it.
pub(super) const LOOP_OVER: &str = "@loop_over";
/// The function name that marks an error as coming from [`fail`].
pub(super) const OWN_ERROR: &str = "@own";

pub(super) static ENV: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(env().expect("each function is declared once")));
pub(super) static ROOT: LazyLock<Context<'static, 'static>> =
    LazyLock::new(|| Context::with_env(ENV.clone()));

fn env() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension)?;
    }
    operators::declare(&mut env)?;
    allowance::declare(&mut env)?;
    env.add_overload(LOOP_OVER, LOOP_OVER, vec![DYN_TYPE], loop_over)?;
    env.add_overload("many", "many", vec![DYN_TYPE], many)?;
    env.add_overload("httpDate", "httpDate", vec![TIMESTAMP_TYPE], http_date)?;
    env.add_overload("urlDecode", "urlDecode", vec![STRING_TYPE], url_decode)?;
    env.add_overload("pathEncode", "pathEncode", vec![STRING_TYPE], path_encode)?;
    env.add_overload("parseJson", "parseJson", vec![STRING_TYPE], parse_json)?;
    env.add_overload("matchesAny", "matchesAny", vec![STRING_TYPE, DYN_TYPE], matches_any)?;
    env.add_overload("zip", "zip", vec![DYN_TYPE, DYN_TYPE], zip)?;
    env.add_overload("dnsName", "dnsName", vec![STRING_TYPE], dns_name)?;
    env.add_overload("dnsUnicode", "dnsUnicode", vec![STRING_TYPE], dns_unicode)?;
    env.add_overload("dnsContent", "dnsContent", vec![STRING_TYPE, STRING_TYPE], dns_content)?;
    env.add_overload("withoutFields", "withoutFields", vec![DYN_TYPE, DYN_TYPE], without_fields)?;
    env.add_overload("changedFields", "changedFields", vec![DYN_TYPE, DYN_TYPE], changed_fields)?;
    env.add_overload("fieldsAsText", "fieldsAsText", vec![DYN_TYPE], fields_as_text)?;
    Ok(env)
}

pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Makes an error whose `cause` may be shown to an agent. The cause must therefore quote no data.
pub(super) fn fail(cause: impl ToString) -> ExecutionError {
    ExecutionError::function_error(OWN_ERROR, cause)
}

/// Charges for a loop's steps, and puts a map's keys in order so that two reads of the
/// same object give the same card.
fn loop_over<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let mut range = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    if let Some(map) = range.downcast_ref::<CelMap<'v>>() {
        let mut keys: Vec<_> = map.inner().keys().collect();
        keys.sort();
        let keys: Vec<_> = keys.into_iter().map(|key| key.inner().clone_as_boxed()).collect();
        if keys
            .iter()
            .filter_map(|key| key.downcast_ref::<CelString>())
            .any(|key| key.inner().starts_with(UNREADABLE))
        {
            return Err(fail("one of the map's keys is not Unicode"));
        }
        range = CowVal::owned(CelList::from(keys));
    }
    let steps = range.downcast_ref::<CelList<'v>>().map_or(0, |list| list.inner().len());
    allowance::take_steps(steps)?;
    Ok(range)
}

/// Makes a list from no value, one value or a list, because XML does not say which elements may repeat.
fn many<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    // A list may be long, so one that has no absent element to leave out is not rebuilt.
    let is_full_list = |value: &(dyn Val + 'v)| {
        value.downcast_ref::<CelList<'v>>().is_some_and(|list| {
            list.inner().iter().all(|element| element.downcast_ref::<CelOptional<'v>>().is_none())
        })
    };
    if let Some(list) = args.pop_if(|value| is_full_list(value.as_ref())) {
        return Ok(list);
    }
    let inner = args.first().and_then(|value| compare::optional_value(value.as_ref()));
    if let Some(list) = inner.filter(|inner| is_full_list(*inner)) {
        return Ok(CowVal::Owned(list.clone_as_boxed()));
    }
    let value =
        to_json(&first_argument(&args)?).map_err(|cause| ExecutionError::function_error("many", cause))?;
    let list = match value {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(one) => vec![one],
    };
    Ok(CowVal::Owned(from_json(&list.into())))
}

fn http_date<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    match first_argument(&args)? {
        // Outside this range the formatter panics.
        cel::Value::Timestamp(time) if (0..253_402_300_800).contains(&time.timestamp()) => {
            Ok(CowVal::owned(CelString::from(httpdate::fmt_http_date(SystemTime::from(time)))))
        }
        _ => Err(ExecutionError::function_error("httpDate", "the time is out of range")),
    }
}

fn url_decode<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    match percent_decode_str(&text_argument(&args)?.replace('+', " ")).decode_utf8() {
        Ok(decoded) => Ok(CowVal::owned(CelString::from(decoded.into_owned()))),
        Err(error) => Err(ExecutionError::function_error("urlDecode", error)),
    }
}

/// Percent-encodes all but the slashes, for a path that goes in a header.
fn path_encode<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let text = text_argument(&args)?;
    let segments: Vec<String> = text.split('/').map(|segment| path::encode(segment).collect()).collect();
    Ok(CowVal::owned(CelString::from(segments.join("/"))))
}

fn parse_json<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let text = text_argument(&args)?;
    allowance::require_room(parsed_size(text.as_bytes()))?;
    match parse_shallow(text.as_bytes()) {
        Some(json) => Ok(CowVal::Owned(from_json(&json))),
        None => Err(fail("the text for `parseJson` is not JSON")),
    }
}

fn matches_any<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let text = text_argument(&args)?;
    let patterns = texts(args.get(1)).ok_or_else(|| fail("`matchesAny` takes a list of patterns"))?;
    let matches = patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&text));
    Ok(CowVal::owned(CelBool::from(matches)))
}

fn zip<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    match (texts(args.first()), texts(args.get(1))) {
        (Some(keys), Some(values)) if keys.len() == values.len() => {
            Ok(CowVal::Owned(from_json(&keys.into_iter().zip(values).collect())))
        }
        _ => Err(fail("`zip` takes two lists of texts that are equally long")),
    }
}

fn dns_name<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelString::from(dns::name(&text_argument(&args)?))))
}

fn dns_unicode<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelString::from(dns::unicode_name(&text_argument(&args)?))))
}

fn dns_content<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let kind = text_argument(&args)?;
    let content = text_argument(args.get(1..).unwrap_or_default())?;
    Ok(CowVal::owned(CelString::from(dns::content(&kind, &content))))
}

fn without_fields<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let patterns = texts(args.get(1)).ok_or_else(|| fail("`withoutFields` takes a list of patterns"))?;
    let rest = fields::without(&document(args.first())?, &patterns).map_err(fail)?;
    Ok(CowVal::Owned(from_json(&rest)))
}

fn changed_fields<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let paths = fields::changed(&document(args.first())?, &document(args.get(1))?).map_err(fail)?;
    Ok(CowVal::Owned(from_json(&paths.into_iter().collect())))
}

fn fields_as_text<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelString::from(fields::as_text(&document(args.first())?).map_err(fail)?)))
}

fn document(argument: Option<&CowVal<'_, '_>>) -> Result<Value, ExecutionError> {
    json(argument).filter(Value::is_object).ok_or_else(|| fail("only a map has fields"))
}

fn texts(list: Option<&CowVal<'_, '_>>) -> Option<Vec<String>> {
    serde_json::from_value(json(list)?).ok()
}

fn json(argument: Option<&CowVal<'_, '_>>) -> Option<Value> {
    to_json(&copy_of(argument?).ok()?).ok()?
}

fn text_argument(args: &[CowVal<'_, '_>]) -> Result<Arc<String>, ExecutionError> {
    match first_argument(args)? {
        cel::Value::String(text) => Ok(text),
        _ => Err(ExecutionError::MissingArgumentOrTarget),
    }
}

fn first_argument(args: &[CowVal<'_, '_>]) -> Result<cel::Value, ExecutionError> {
    copy_of(args.first().ok_or(ExecutionError::MissingArgumentOrTarget)?)
}

fn copy_of(argument: &CowVal<'_, '_>) -> Result<cel::Value, ExecutionError> {
    allowance::require_room(allowance::size_of(argument.as_ref()))?;
    argument.as_ref().try_into()
}

pub(super) fn timestamp(time: Timestamp) -> Option<Box<dyn Val>> {
    cel::Value::Timestamp(time.to_string().parse().ok()?).try_into().ok()
}

/// Converts JSON for the engine. The engine's serde conversion is avoided because it turns `1` into a
/// `uint`, to which `+ 1` does not apply.
pub(super) fn from_json(json: &Value) -> Box<dyn Val> {
    match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => number::from_json(number),
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(from_json).collect::<Vec<_>>())),
        Value::Object(map) if map.len() == 1 && map.contains_key(UNREADABLE) => {
            let opaque = cel::Value::Opaque(Arc::new(Unreadable(json.clone())));
            opaque.try_into().expect("the engine takes any opaque value")
        }
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| (CelMapKey::from(key.clone()), from_json(value)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
    }
}

/// Converts a result to JSON. Returns `None` for an absent optional, which `body.?field` may give.
pub(super) fn to_json(value: &cel::Value) -> Result<Option<Value>, &'static str> {
    use cel::Value as Cel;
    const NOT_JSON: &str = "its value has no JSON form; convert it with string()";
    Ok(Some(match value {
        Cel::Null => Value::Null,
        Cel::Bool(flag) => (*flag).into(),
        Cel::Int(int) => (*int).into(),
        Cel::UInt(int) => (*int).into(),
        Cel::Float(float) => {
            serde_json::Number::from_f64(*float).ok_or("its value is not a finite number")?.into()
        }
        Cel::String(text) => text.as_str().into(),
        Cel::Timestamp(time) => {
            Timestamp::try_from(SystemTime::from(*time)).map_err(|_| NOT_JSON)?.to_string().into()
        }
        Cel::List(items) => {
            let mut list = Vec::new();
            for item in items.iter() {
                if let Some(json) = to_json(item)? {
                    list.push(json);
                }
            }
            Value::Array(list)
        }
        Cel::Opaque(opaque) if let Some(ExactNumber(number)) = opaque.downcast_ref() => number.clone().into(),
        Cel::Opaque(opaque) if let Some(Unreadable(mark)) = opaque.downcast_ref() => mark.clone(),
        Cel::Map(map) => {
            if map.map.keys().any(|key| matches!(key, Key::String(key) if is_reserved_key(key))) {
                return Err("its value has a key that the JSON parser reserves");
            }
            let mut object = serde_json::Map::new();
            for (key, value) in map.map.iter() {
                if let Some(json) = to_json(value)? {
                    object.insert(key.to_string(), json);
                }
            }
            Value::Object(object)
        }
        other => {
            let optional = <&OptionalValue>::try_from(other).map_err(|_| NOT_JSON)?;
            return match optional.value() {
                Some(inner) => to_json(inner),
                None => Ok(None),
            };
        }
    }))
}
