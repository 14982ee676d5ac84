//! An operation's arguments: what it takes, the check of what an agent sent, and their schema.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use serde_json::{Map, Value, json};

use super::cursor::Cursor;
use super::grammar;
use super::resource::{Allow, Key, Resource};
use super::scope::Data;
use crate::base::text::{inert, suggest};

/// An MCP tool takes these beside the operation's own arguments.
const RESERVED: &[&str] = &["confirm", "reason"];
const LONGEST_KEY: i64 = 1024;
/// Masking a value takes several hundred times its size in memory.
const SENSITIVE_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Signature {
    params: Vec<Param>,
}

/// The arguments that name a `get`'s or a change's target.
#[derive(Debug)]
pub enum TargetArgs {
    One {
        id: String,
        name: String,
    },
    /// `ids`, `names` and `selection`.
    Many,
}

/// Arguments that have passed a [`Signature`], with defaults filled in and ids as text.
#[derive(Clone, Debug)]
pub struct Args(Arc<Data>);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ArgsError(String);

#[derive(Debug, Default)]
pub(super) struct Param {
    name: String,
    kind: Kind,
    list: bool,
    description: Option<String>,
    choices: Vec<Value>,
    /// Shown to the agent and not enforced here: the allowlist has its own refusal.
    allowed: Vec<String>,
    pattern: Option<Regex>,
    min: Option<i64>,
    max: Option<i64>,
    default: Option<Value>,
    optional: bool,
    allow_empty: bool,
    sensitive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    String,
    Integer,
    Boolean,
    /// An id or name: text, or a whole number that is taken as text.
    Key,
}

impl Args {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.json.get(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn data(&self) -> &Arc<Data> {
        &self.0
    }
}

impl Signature {
    pub fn check(&self, mut given: Map<String, Value>) -> Result<Args, ArgsError> {
        if let Some(unknown) = given.keys().find(|key| !self.params.iter().any(|param| param.name == **key)) {
            return Err(ArgsError(format!(
                "there is no argument `{}`; {}",
                inert(unknown, 64),
                suggest(unknown, self.names())
            )));
        }
        for param in &self.params {
            match (given.get_mut(&param.name), &param.default) {
                (Some(value), _) if param.sensitive && value.to_string().len() > SENSITIVE_BYTES => {
                    return Err(ArgsError(format!(
                        "`{}` must be at most {SENSITIVE_BYTES} bytes",
                        param.name
                    )));
                }
                (Some(value), _) => {
                    param.check(value).map_err(|rule| ArgsError(format!("`{}` must {rule}", param.name)))?
                }
                (None, Some(default)) => drop(given.insert(param.name.clone(), default.clone())),
                (None, None) if param.optional => {}
                (None, None) => return Err(ArgsError(format!("`{}` is required", param.name))),
            }
        }
        Ok(Args(Data::new(given)))
    }

    /// One flat object with no references or unions, which is all that some MCP clients accept.
    pub fn schema(&self) -> Value {
        let properties: Map<_, _> =
            self.params.iter().map(|param| (param.name.clone(), param.schema())).collect();
        let required = self.params.iter().filter(|param| !param.optional && param.default.is_none());
        let required: Vec<_> = required.map(|param| &param.name).collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.params.iter().map(|param| param.name.as_str())
    }

    pub fn sensitive(&self) -> impl Iterator<Item = &str> {
        self.params.iter().filter(|param| param.sensitive).map(|param| param.name.as_str())
    }

    pub(super) fn add_params(&mut self, at: &Cursor<'_>) {
        for (name, at) in at.entries().unwrap_or_default() {
            // Even a broken parameter is added, or each use of it would be reported too.
            let param = Param::load(&at).unwrap_or_default();
            at.argument_name(name);
            self.add(Param { name: name.to_owned(), ..param }, &at);
        }
    }

    pub(super) fn add_parents(&mut self, resource: &Arc<Resource>, at: &Cursor<'_>) {
        for parent in resource.lineage().into_iter().filter_map(|resource| resource.parent.as_ref()) {
            self.add(Param { optional: false, ..Param::key(&parent.arg, &parent.resource, parent.by) }, at);
        }
    }

    pub(super) fn add_target(
        &mut self,
        resource: &Resource,
        args: &TargetArgs,
        change: bool,
        at: &Cursor<'_>,
    ) {
        let text = |name: &str, description: &str| Param {
            name: name.into(),
            description: Some(description.into()),
            optional: true,
            ..Param::default()
        };
        let keys =
            [(Key::Id, resource.id.is_some()), (Key::Name, resource.id.is_none() || resource.name.is_some())];
        let findable = keys.iter().filter(|(key, exists)| *exists && resource.can_find_by(*key)).count();
        for (key, _) in keys.into_iter().filter(|(_, exists)| *exists) {
            match args {
                TargetArgs::One { id, name } => {
                    let param = Param::key(if key == Key::Id { id } else { name }, resource, key);
                    self.add(Param { optional: findable > 1 || !resource.can_find_by(key), ..param }, at);
                }
                TargetArgs::Many if resource.can_find_by(key) => {
                    let description = Some(format!("The exact {} of each {}.", key.word(), resource.kind));
                    self.add(
                        Param {
                            list: true,
                            description,
                            ..Param::key(&format!("{}s", key.word()), resource, key)
                        },
                        at,
                    );
                }
                TargetArgs::Many => {}
            }
        }
        match args {
            TargetArgs::Many => self.add(
                text("selection", "A `selection` that a select operation returned in this session."),
                at,
            ),
            TargetArgs::One { .. } if change => {
                self.add(
                    Param {
                        kind: Kind::Key,
                        ..text("expected_version", "Refuse unless the target still has this version.")
                    },
                    at,
                );
            }
            TargetArgs::One { .. } => {}
        }
    }

    fn add(&mut self, param: Param, at: &Cursor<'_>) {
        if self.names().any(|name| name == param.name) {
            at.key_error::<()>(format!(
                "two arguments are called `{}`; rename a parameter, a parent's `arg`, or use `rename`",
                param.name
            ));
        }
        self.params.push(param);
    }
}

impl Param {
    fn key(name: &str, resource: &Resource, key: Key) -> Self {
        let allowed = match &resource.allow {
            Allow::Addresses(addresses) if key == resource.address => addresses.clone(),
            _ => Vec::new(),
        };
        let description = Some(format!("The {}'s exact {}.", resource.kind, key.word()));
        Self { name: name.into(), kind: Kind::Key, description, allowed, optional: true, ..Self::default() }
    }

    fn load(at: &Cursor<'_>) -> Option<Self> {
        const KINDS: &[(&str, Kind)] =
            &[("string", Kind::String), ("integer", Kind::Integer), ("boolean", Kind::Boolean)];
        let fields = at.fields(&grammar::PARAM)?;
        let list = fields.need("type")?.is("list");
        if let (false, Some(items)) = (list, fields.get("items")) {
            return items.key_error("`items` belongs to `type: list`");
        }
        let kind = fields.need(if list { "items" } else { "type" })?.word(KINDS)?;
        let scalar =
            |at: Cursor<'_>| if kind == Kind::String { at.text().map(Value::from) } else { at.data() };
        let bound = |key| fields.get(key)?.integer(i64::MIN..=i64::MAX);
        let mut param = Self {
            kind,
            list,
            description: fields.text("description"),
            pattern: fields.get("pattern").and_then(|at| at.pattern(kind)),
            min: bound("min"),
            max: bound("max"),
            optional: fields.flag("optional").unwrap_or(false),
            allow_empty: fields.flag("allow_empty").unwrap_or(false),
            sensitive: fields.flag("sensitive").unwrap_or(false),
            ..Self::default()
        };
        if param.min.zip(param.max).is_some_and(|(min, max)| min > max) {
            return at.error("`min` is greater than `max`, so no value would do");
        }
        if let Some(at) = fields.get("enum") {
            let choice = |at: Cursor<'_>| {
                let mut value = scalar(at)?;
                param
                    .check_one(&mut value)
                    .map_or_else(|rule| at.error(format!("this must {rule}")), |()| Some(value))
            };
            param.choices = at.each(choice)?;
            if param.choices.is_empty() {
                return at.error("an empty `enum` allows nothing; list the values");
            }
        }
        if let Some(at) = fields.get("default") {
            let mut value = if list { at.each(scalar)?.into() } else { scalar(at)? };
            param.default = param
                .check(&mut value)
                .map_or_else(|rule| at.error(format!("the default must {rule}")), |()| Some(value));
        }
        Some(param)
    }

    /// The error completes "it must …", and never quotes the value.
    fn check(&self, value: &mut Value) -> Result<(), String> {
        if !self.list {
            self.check_one(value)?;
            return match value {
                Value::String(text) => self.check_range(text.chars().count() as i64, " characters long"),
                _ => value.as_i64().map_or(Ok(()), |number| self.check_range(number, "")),
            };
        }
        let items = value.as_array_mut().ok_or("be a list")?;
        if items.is_empty() && !self.allow_empty {
            return Err("not be an empty list".into());
        }
        self.check_range(items.len() as i64, " items long")?;
        items
            .iter_mut()
            .try_for_each(|item| self.check_one(item))
            .map_err(|rule| format!("have items that each {rule}").replace("each be", "are each"))
    }

    fn check_one(&self, value: &mut Value) -> Result<(), String> {
        if self.kind == Kind::Key && (value.is_i64() || value.is_u64()) {
            *value = value.to_string().into();
        }
        match (self.kind, &*value) {
            (Kind::Integer, number) if number.is_i64() => {}
            (Kind::Integer, _) => return Err("be a whole number".into()),
            (Kind::Boolean, Value::Bool(_)) => {}
            (Kind::Boolean, _) => return Err("be true or false".into()),
            (_, Value::String(text)) if text.is_empty() && !self.allow_empty => {
                return Err("be text that is not empty".into());
            }
            (Kind::Key, Value::String(text))
                if text == "." || text == ".." || text.len() as i64 > LONGEST_KEY =>
            {
                return Err(format!("be other than `.` and `..`, and at most {LONGEST_KEY} bytes"));
            }
            (_, Value::String(text)) => {
                if let Some(pattern) = self.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
                    return Err(format!("match `{pattern}`"));
                }
            }
            _ => return Err("be text".into()),
        }
        match self.choices.is_empty() || self.choices.contains(value) {
            true => Ok(()),
            false => Err(format!("be one of {}", Value::from(self.choices.clone()))),
        }
    }

    fn check_range(&self, size: i64, unit: &str) -> Result<(), String> {
        match (self.min, self.max) {
            (Some(min), _) if size < min => Err(format!("be at least {min}{unit}")),
            (_, Some(max)) if size > max => Err(format!("be at most {max}{unit}")),
            _ => Ok(()),
        }
    }

    fn schema(&self) -> Value {
        let (kind, bounds) = match self.kind {
            Kind::String | Kind::Key => ("string", ["minLength", "maxLength"]),
            Kind::Integer => ("integer", ["minimum", "maximum"]),
            Kind::Boolean => ("boolean", ["minimum", "maximum"]),
        };
        let mut schema = json!({ "type": kind });
        let mut description = self.description.clone().unwrap_or_default();
        // Some clients refuse an `enum` that is not of strings.
        match self.kind {
            _ if self.choices.is_empty() => {}
            Kind::String => schema["enum"] = self.choices.clone().into(),
            _ => description += &format!(" One of {}.", Value::from(self.choices.clone())),
        }
        if (1..=20).contains(&self.allowed.len()) {
            description += &format!(" Allowed: {}.", self.allowed.join(", "));
        }
        if let Some(pattern) = &self.pattern {
            schema["pattern"] = pattern.as_str().into();
        }
        let [min, max] = if self.list { ["minItems", "maxItems"] } else { bounds };
        if self.list {
            schema = json!({ "type": "array", "items": schema });
        }
        let description = Some(description.trim()).filter(|text| !text.is_empty());
        for (key, value) in [
            (min, json!(self.min)),
            (max, json!(self.max)),
            ("default", json!(self.default)),
            ("description", json!(description)),
        ] {
            if !(value.is_null() || self.sensitive && key == "default") {
                schema[key] = value;
            }
        }
        schema
    }
}

pub(super) fn is_identifier(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Cursor<'_> {
    pub(super) fn argument_name(&self, name: &str) -> Option<String> {
        if RESERVED.contains(&name) {
            return self.error(format!("every call already takes `{name}`; give this argument another name"));
        }
        is_identifier(name)
            .then(|| name.to_owned())
            .or_else(|| self.error("name an argument with letters, digits and `_`"))
    }

    fn pattern(&self, kind: Kind) -> Option<Regex> {
        if kind != Kind::String {
            return self.error("only a string has a `pattern`");
        }
        let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
        // Alone first, or `a)|(b` would slip out of the anchors.
        let text = self.text()?;
        build(text).and_then(|_| build(&format!("^(?:{text})$"))).map_or_else(
            |error| {
                self.error(format!(
                    "this is not a regular expression: {}",
                    error.to_string().lines().last().unwrap_or_default()
                ))
            },
            Some,
        )
    }
}
