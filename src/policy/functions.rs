//! The CEL environment: its functions, its cost budget, and conversion to and from JSON.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt, DYN_TYPE,
    STRING_TYPE, TIMESTAMP_TYPE,
};
use cel::common::value::{CowVal, Val};
use cel::objects::OptionalValue;
use cel::{Context, DeclarationError, Env, ExecutionError, extensions};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// What a policy may call. The engine finds an unknown function only when it runs.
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
];

/// Wrapped around what each loop runs over. No policy can spell this name.
pub(super) const LOOP_OVER: &str = "@loop_over";
/// Loop steps in one evaluation. The engine has no budget of its own.
const STEPS: usize = 1_000_000;

thread_local! {
    static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) static ENV: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(env().expect("each function is declared once")));
pub(super) static ROOT: LazyLock<Context<'static, 'static>> =
    LazyLock::new(|| Context::with_env(ENV.clone()));

fn env() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension)?;
    }
    env.add_overload(LOOP_OVER, LOOP_OVER, vec![DYN_TYPE], loop_over)?;
    env.add_overload("many", "many", vec![DYN_TYPE], many)?;
    env.add_overload("httpDate", "httpDate", vec![TIMESTAMP_TYPE], http_date)?;
    env.add_overload("urlDecode", "urlDecode", vec![STRING_TYPE], url_decode)?;
    Ok(env)
}

/// `None` if `run` used up the budget, even where `||` or `exists` swallowed that error.
pub(super) fn within_budget<T>(run: impl FnOnce() -> T) -> Option<T> {
    STEPS_LEFT.set(Some(STEPS));
    let outcome = run();
    STEPS_LEFT.get().map(|_| outcome)
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Charges a loop to the budget, and puts a map's keys in order so that two reads of the
/// same object give the same card.
fn loop_over<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let mut range = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    if let Some(map) = range.downcast_ref::<CelMap<'v>>() {
        let mut keys: Vec<_> = map.inner().keys().collect();
        keys.sort();
        let keys: Vec<_> = keys.into_iter().map(|key| key.inner().clone_as_boxed()).collect();
        range = CowVal::owned(CelList::from(keys));
    }
    let steps = range.downcast_ref::<CelList<'v>>().map_or(0, |list| list.inner().len());
    STEPS_LEFT.set(STEPS_LEFT.get().and_then(|left| left.checked_sub(steps)));
    STEPS_LEFT.get().map(|_| range).ok_or_else(|| ExecutionError::function_error(LOOP_OVER, "too many steps"))
}

/// A list from none, one or several, since XML does not say which elements may repeat.
fn many<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let list = match to_json(&only(&args)?).map_err(|cause| ExecutionError::function_error("many", cause))? {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(one) => vec![one],
    };
    Ok(CowVal::Owned(from_json(&list.into())))
}

fn http_date<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    match only(&args)? {
        // Outside this range the formatter panics.
        cel::Value::Timestamp(time) if (0..253_402_300_800).contains(&time.timestamp()) => {
            Ok(CowVal::owned(CelString::from(httpdate::fmt_http_date(SystemTime::from(time)))))
        }
        _ => Err(ExecutionError::function_error("httpDate", "the time is out of range")),
    }
}

fn url_decode<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let cel::Value::String(text) = only(&args)? else { return Err(ExecutionError::MissingArgumentOrTarget) };
    match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
        Ok(decoded) => Ok(CowVal::owned(CelString::from(decoded.into_owned()))),
        Err(error) => Err(ExecutionError::function_error("urlDecode", error)),
    }
}

fn only(args: &[CowVal<'_, '_>]) -> Result<cel::Value, ExecutionError> {
    args.first().ok_or(ExecutionError::MissingArgumentOrTarget)?.as_ref().try_into()
}

pub(super) fn timestamp(time: Timestamp) -> Option<Box<dyn Val>> {
    cel::Value::Timestamp(time.to_string().parse().ok()?).try_into().ok()
}

/// Through serde, `1` would become a `uint`, to which `+ 1` does not apply.
pub(super) fn from_json(json: &Value) -> Box<dyn Val> {
    match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Box::new(CelInt::from(int)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(from_json).collect::<Vec<_>>())),
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| (CelMapKey::from(key.clone()), from_json(value)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
    }
}

/// `None` for an optional that is absent, as `body.?field` may give.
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
            items.iter().filter_map(|item| to_json(item).transpose()).collect::<Result<_, _>>()?
        }
        Cel::Map(map) => {
            let entry = |(key, value): (&cel::objects::Key, _)| {
                Some(to_json(value).transpose()?.map(|json| (key.to_string(), json)))
            };
            map.map.iter().filter_map(entry).collect::<Result<_, _>>()?
        }
        other => {
            return <&OptionalValue>::try_from(other)
                .map_err(|_| NOT_JSON)?
                .value()
                .map_or(Ok(None), to_json);
        }
    }))
}
