//! `NAME.drill.yaml`: what a provider answers, kept beside its policy.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::base::text::{escape_for_display, escape_json_for_display, suggest};
use crate::base::{Failure, Limits, Result};
use crate::gate::{ErrorCode, ResourceRef, Step};
use crate::home::policy_files::{DRILL_SUFFIX, read_text};
use crate::ledger::Status;
use crate::policy::{Action, Format, Key, Request, Response, Service, TargetArgs, yaml};
use crate::upstream::encode_body;

const MOST_NODES: usize = 250_000;
/// How much of a request's body goes into its key. YAML allows a plain key only 1,024 characters.
const LONGEST_BODY_IN_KEY: usize = 600;

pub type Args = Map<String, Value>;
/// Answers by request. A key is `METHOD /path?query`, then any words that the body must hold.
pub type Reads = BTreeMap<String, Answer>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Samples {
    /// Settings that replace the policy's own, such as an allowlist that holds the samples' account.
    pub settings: Map<String, Value>,
    /// Answers that every action shares.
    pub reads: Reads,
    pub actions: BTreeMap<String, Sample>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sample {
    /// A call that should go through.
    pub args: Args,
    /// What expressions see as `now`.
    pub now: Option<Timestamp>,
    /// What they see as `agent`.
    pub agent: Option<String>,
    pub reads: Reads,
    /// Where the provider takes this change, if not where the target is read.
    pub request: Option<String>,
    /// The answers to the first step and to the change.
    pub prepare: Option<Answer>,
    pub answer: Option<Answer>,
    /// The answer to a change whose precondition fails.
    pub refusal: Option<Answer>,
    /// How the reads differ once the change is made.
    pub after: Reads,
    pub cases: Vec<Case>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// How the case's arguments differ from the sample's. `null` leaves an argument out.
    #[serde(default)]
    pub args: Args,
    #[serde(default)]
    pub reads: Reads,
    /// How the reads differ once the card is made.
    #[serde(default)]
    pub later: Reads,
    #[serde(default)]
    pub prepare: Option<Answer>,
    /// The answer to the change, which is then made only if the case expects `succeeded`.
    #[serde(default)]
    pub answer: Option<Answer>,
    /// A status, or a refusal's code.
    pub expect: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    headers: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    xml: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Value>,
}

impl Samples {
    pub fn beside(policy: &Path) -> PathBuf {
        policy.with_extension(&DRILL_SUFFIX[1..])
    }

    pub fn load(path: &Path, service: &Service) -> Result<Self> {
        let file = escape_for_display(&path.display().to_string(), 500);
        let text =
            read_text(path, &Limits::default()).map_err(|cause| Failure::new(format!("{file}: {cause}")))?;
        let text = text.trim_start_matches('\u{feff}');
        let samples: Self = yaml::parse_as(text, MOST_NODES).map_err(|error| {
            Failure::new(format!(
                "{file}:{}: {}",
                yaml::line_of(text, error.at),
                escape_for_display(&error.message, 500)
            ))
        })?;
        samples
            .validate(service)
            .map_err(|cause| Failure::new(format!("{file}: {}", escape_for_display(&cause, 1000))))?;
        Ok(samples)
    }

    /// Only its owner may read the file, because it holds the provider's data.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut text = String::from("# Samples for `ifmatch policy drill`. Recording rewrites this file.");
        write_yaml(&mut text, &without_blanks(json!(self)), 0);
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder).map_err(Failure::at(path))?;
        writeln!(file, "{text}").map_err(Failure::at(path))?;
        file.persist(path).map(drop).map_err(|error| Failure::at(path)(error.error))
    }

    /// Every answer, whatever it is for.
    pub fn answers(&self) -> Vec<&Answer> {
        let mut answers = Vec::from_iter(self.reads.values());
        for sample in self.actions.values() {
            answers.extend(sample.reads.values().chain(sample.after.values()));
            answers.extend([&sample.prepare, &sample.answer, &sample.refusal].into_iter().flatten());
            for case in &sample.cases {
                answers.extend(
                    case.reads.values().chain(case.later.values()).chain(&case.prepare).chain(&case.answer),
                );
            }
        }
        answers
    }

    fn validate(&self, service: &Service) -> std::result::Result<(), String> {
        let actions = || service.actions.iter().map(|action| short_name(action));
        if let Some(name) = self.actions.keys().find(|name| !actions().any(|action| action == *name)) {
            return Err(format!("the policy has no action `{name}`; {}", suggest(name, actions())));
        }
        let cases = || self.actions.values().flat_map(|sample| &sample.cases);
        let known = |word: &Value| ErrorCode::deserialize(word).is_ok() || Status::deserialize(word).is_ok();
        if let Some(Case { name, expect, .. }) = cases().find(|case| !known(&json!(case.expect))) {
            return Err(format!(
                "the case `{name}` expects `{expect}`; give a status such as `stale` or a code such as `wrong_parent`"
            ));
        }
        let reads = (self.actions.values().flat_map(|sample| [&sample.reads, &sample.after]))
            .chain(cases().flat_map(|case| [&case.reads, &case.later]))
            .chain([&self.reads]);
        let stated = self.actions.values().filter_map(|sample| sample.request.as_ref());
        match reads.flat_map(Reads::keys).chain(stated).find(|request| !request.contains(" /")) {
            Some(request) => Err(format!("write `{request}` as a method and a path, such as `GET /teams/7`")),
            None => Ok(()),
        }
    }
}

impl Sample {
    /// Keeps each answer in `steps`, with only the headers that the policy could be looking at.
    pub fn record(&mut self, service: &Service, steps: &[Step], mask: impl Fn(Value) -> Value) {
        for step in steps {
            let Step::Read { request, response } = step else { continue };
            let key = key_of(service, request);
            let answer = Answer::of(service, request.format, response);
            if let Ok((key, answer)) = serde_json::from_value(mask(json!([key, answer]))) {
                self.reads.insert(key, answer);
            }
        }
    }
}

impl Answer {
    /// Returns the answer's body, unless that is plain text.
    pub fn structured(&self) -> impl Iterator<Item = &Value> {
        self.body.iter().chain(&self.xml)
    }

    pub fn structured_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.body.iter_mut().chain(&mut self.xml)
    }

    pub fn clear_text(&mut self) {
        self.text = None;
    }

    fn of(service: &Service, format: Format, response: &Response) -> Self {
        let policy = service.source.policy.text.to_lowercase();
        let origin = service.base_url.origin.to_string();
        let is_named = |name: &str| {
            [format!("headers.{name}"), format!("\"{name}\""), format!("'{name}'")]
                .iter()
                .any(|form| policy.contains(form))
        };
        let mut headers = Map::new();
        for name in response.headers.keys().map(http::HeaderName::as_str) {
            let is_used = ["etag", "link"].contains(&name) || is_named(name);
            if is_used && let Some(value) = response.header(name) {
                // A link is saved without its origin, so that it still works when the policy's `base_url`
                // changes.
                headers.insert(name.to_owned(), value.replace(&format!("<{origin}"), "<").into());
            }
        }
        // `response` itself parses only the parts that one action uses.
        let whole = Response::new(response.status, http::HeaderMap::new(), response.body.clone());
        let body = whole.body_data().map(|body| body.json.clone()).filter(|body| *body != json!({}));
        let only_for = |wanted| if format == wanted { body.clone() } else { None };
        Self {
            status: Some(response.status.as_u16()).filter(|status| *status != 200),
            headers,
            body: only_for(Format::Json),
            xml: only_for(Format::Xml),
            text: only_for(Format::Text),
        }
    }
}

/// Returns an action's name without its service's.
pub fn short_name(action: &Action) -> &str {
    action.name.split_once('.').map_or(&action.name, |(_, name)| name)
}

/// The same call with the target given by name, if that makes the gate search a list.
pub fn by_name(action: &Action, args: &Args, target: &ResourceRef) -> Option<Args> {
    let change = action.change()?;
    let resource = &change.resource;
    if change.creates.is_some()
        || resource.address == Key::Name
        || resource.name.is_none()
        || resource.list.is_none()
    {
        return None;
    }
    let (id, name, value) = match &change.args {
        TargetArgs::One { id, name } => (id.as_str(), name.as_str(), json!(target.name)),
        TargetArgs::Many => ("ids", "names", json!([target.name])),
    };
    let mut args = args.clone();
    args.remove(id);
    args.insert(name.to_owned(), value);
    Some(args)
}

/// What follows `base_url` in a request's path and query.
pub fn relative_target<'a>(service: &Service, target: &'a str) -> &'a str {
    let base = service.base_url.path_and_query.trim_end_matches('/');
    target.strip_prefix(base).filter(|rest| rest.starts_with('/')).unwrap_or(target)
}

pub fn body_text(request: &Request) -> String {
    request.body.as_ref().map(|body| String::from_utf8_lossy(&encode_body(body).1).into()).unwrap_or_default()
}

fn key_of(service: &Service, request: &Request) -> String {
    // Only the end of a long body is kept, since that is where its variables are.
    let body = body_text(request);
    let tail = &body[body.ceil_char_boundary(body.len().saturating_sub(LONGEST_BODY_IN_KEY))..];
    format!("{} {} {tail}", request.method, relative_target(service, &request.target())).trim_end().to_owned()
}

/// Drops what was never stated, from the file's own structure and not from the provider's answers.
fn without_blanks(mut samples: Value) -> Value {
    fn drop_blanks(fields: &mut Value) {
        let stated = |value: &Value| !value.is_null() && *value != json!({}) && *value != json!([]);
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| stated(value));
        }
    }
    if let Some(actions) = samples["actions"].as_object_mut() {
        for sample in actions.values_mut() {
            if let Some(cases) = sample["cases"].as_array_mut() {
                cases.iter_mut().for_each(drop_blanks);
            }
            drop_blanks(sample);
        }
    }
    drop_blanks(&mut samples);
    samples
}

fn write_yaml(text: &mut String, value: &Value, depth: usize) {
    let entries: Vec<_> = match value {
        Value::Object(map) => map.iter().map(|(key, value)| (yaml_text(key) + ":", value)).collect(),
        Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        _ => Vec::new(),
    };
    if entries.is_empty() {
        *text += &format!(" {}", value.as_str().map_or_else(|| value.to_string(), yaml_text));
    }
    for (lead, value) in entries {
        *text += &format!("\n{}{lead}", "  ".repeat(depth));
        write_yaml(text, value, depth + 1);
    }
}

/// Writes a YAML string. It is quoted unless YAML is sure to read it back as the same text.
pub fn yaml_text(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " _-./?=&%,()".contains(c))
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity"]
            .contains(&&*text.to_lowercase());
    if plain { text.to_owned() } else { escape_json_for_display(&json!(text).to_string()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_the_parts_of_an_answer_that_its_action_does_not_use() {
        let text = include_str!("../../tests/support/yard.yaml").into();
        let policy = ifmatch_vault::StoredPolicy { text, ca_pem: None };
        let service = Service::load(crate::policy::Source { file: "yard.yaml".into(), policy }).unwrap();
        let response = Response::new(http::StatusCode::OK, http::HeaderMap::new(), r#"{"a":1}"#.into());
        let unused = response.using(Some(&std::sync::Arc::default()));
        assert_eq!(Answer::of(&service, Format::Json, &unused).body, Some(json!({ "a": 1 })));
    }

    #[test]
    fn whatever_a_provider_answers_is_read_back_the_same() {
        let awkward =
            ["", "no", "Null", "010", "1e3", "a: b", "a #b", "é\n\u{202e}\u{85}", "- x", "<<", "end "];
        let keyed: Map<_, _> = awkward.iter().map(|text| ((*text).to_owned(), json!(text))).collect();
        let value = json!({ "all": [keyed, [], {}, [[null, 1.5, u64::MAX, -1, true]]] });
        let mut text = String::new();
        write_yaml(&mut text, &value, 0);
        assert_eq!(yaml::parse_as::<Value>(&text, 1000).unwrap(), value);
    }
}
