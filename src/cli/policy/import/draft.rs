//! A policy with all that a description can tell, and a mark wherever a person must decide.

use std::collections::BTreeSet;

use serde_json::Value;

use super::description::{Description, Field, Operation, words};
use crate::base::text::inert;
use crate::cli::policy::samples::yaml_text;
use crate::policy::Key;
use crate::policy::grammar::UNFILLED;

/// Every operation already has arguments of these names.
const TAKEN: &[&str] = &["id", "name", "expected_version", "confirm", "reason"];

pub struct Draft<'a> {
    description: &'a Description,
    resources: Vec<Level>,
    resources_text: String,
    actions: BTreeSet<String>,
    actions_text: String,
}

/// One `{parameter}` of a path, which becomes a resource.
#[derive(Clone)]
struct Level {
    /// The path up to it, with no parameter's name.
    shape: String,
    kind: String,
    key: Key,
}

impl<'a> Draft<'a> {
    pub fn new(description: &'a Description) -> Self {
        let (resources, resources_text, actions, actions_text) = Default::default();
        Self { description, resources, resources_text, actions, actions_text }
    }

    pub fn add(&mut self, operation: &Operation<'a>) {
        let mut lineage = Vec::new();
        for (end, _) in operation.path.match_indices('}') {
            let level = self.resource(operation, &operation.path[..=end], &lineage);
            lineage.push(level);
        }
        self.action(operation, &lineage);
    }

    pub fn finish(self, service: &str, base_url: Option<String>) -> String {
        let described = self.description.base_url();
        let usable = described.starts_with("https://") && !described.contains('{');
        let base_url = base_url.or(usable.then(|| described.clone()));
        let base_url = base_url.map_or_else(
            || blank(&format!("the API's whole address{}", hint("ending in", [&*described]))),
            |url| literal(&url),
        );
        let kind = blank(&format!(
            "bearer, basic, headers or oauth2{}",
            hint("it offers", self.description.schemes())
        ));
        let resources = if self.resources.is_empty() { " {}\n".to_owned() } else { self.resources_text };
        format!(
            "# yaml-language-server: $schema=policy.schema.json\n\
             # A draft. It loads once a person has replaced each marked value.\n\
             version: 1\nservice: {service}\nbase_url: {base_url}\nauth:\n  type: {kind}\n  secret: {service}\n\n\
             resources:{resources}\nactions:{}",
            self.actions_text
        )
    }

    fn resource(&mut self, operation: &Operation<'a>, path: &str, above: &[Level]) -> Level {
        let shape = path.split(['{', '}']).step_by(2).collect::<Vec<_>>().join("{}");
        if let Some(known) = self.resources.iter().find(|known| known.shape == shape) {
            return known.clone();
        }
        let (before, parameter) = path.trim_end_matches('}').rsplit_once('{').unwrap_or_default();
        let read = self.description.read_at(path);
        let fields = read.as_ref().map(|read| self.description.answer(read)).unwrap_or_default();
        let has = |name: &&str| fields.iter().any(|field| field.name == *name);
        let said = words(parameter);
        let last_word = said.last().map_or("", String::as_str);
        let numeric = |field: &Field<'_>| field.name == parameter && field.kind() == "integer";
        let by_id = ["id", "uuid", "index", "number"].contains(&last_word)
            || self.description.parameters(operation, "path").iter().any(numeric);
        let kind =
            unused(&kind_of(before, &said), |kind| self.resources.iter().any(|known| known.kind == kind));
        let level = Level { shape, kind: kind.clone(), key: if by_id { Key::Id } else { Key::Name } };

        let mut lines = Vec::new();
        let named = |names: &[&str]| {
            fields.iter().map(|field| field.name).filter(|name| names.contains(name)).collect::<Vec<_>>()
        };
        match above.last() {
            None => lines.push(format!(
                "allow: {}",
                blank(&format!("the {}s that agents may touch, as a list", level.key.word()))
            )),
            Some(parent) => {
                let arg = unused(&parent.kind, |arg| TAKEN.contains(&arg));
                let clues = fields
                    .iter()
                    .map(|field| field.name)
                    .filter(|name| name.contains(&*parent.kind) || name.contains("owner") || *name == "url");
                let proof =
                    blank(&format!("what ties it to its {}, or path{}", parent.kind, hint("it has", clues)));
                lines.push(format!(
                    "parent:\n      resource: {}\n      arg: {arg}\n      proof: {proof}",
                    parent.kind
                ));
            }
        }
        let address = match read {
            Some(_) => fill(path, above, &format!("${{{}}}", level.key.word())),
            None => blank(&format!(
                "where one is read by its {}, which the description does not say",
                level.key.word()
            )),
        };
        lines.push(format!("read:\n      path: {address}"));
        lines.push(format!(
            "is: {}",
            blank(&format!(
                "what shows its type, or path{}",
                hint("it has", named(&["kind", "type", "object"]))
            ))
        ));
        let ids = if ["index", "number"].contains(&last_word) {
            vec![parameter, "number"]
        } else if by_id {
            vec![last_word, "id"]
        } else {
            vec!["id", "uid", "uuid"]
        };
        let field = |name: &str| format!("${{it.{name}}}");
        let id = ids.into_iter().filter(|name| is_word(name)).find(has);
        lines.push(format!(
            "id: {}",
            id.map_or_else(|| blank("the field that no other ever has, or none"), field)
        ));
        let names = [
            if by_id { "name" } else { parameter },
            "slug",
            "login",
            "name",
            "username",
            "tag_name",
            "title",
        ];
        match names.into_iter().filter(|name| is_word(name) && (!by_id || *name != parameter)).find(|name| {
            has(name) && fields.iter().any(|field| field.name == *name && field.kind() == "string")
        }) {
            Some(name) => lines.push(format!("name: {}", field(name))),
            None if by_id => {}
            None => lines.push(format!("name: {}", blank("the field that holds its name"))),
        }
        let versions = named(&["etag", "version", "revision", "sha", "updated_at", "updated"]);
        lines.extend(versions.first().map(|name| format!("# version: {}", field(name))));
        self.resources_text += &block(&kind, &lines);
        self.resources.push(level.clone());
        level
    }

    fn action(&mut self, operation: &Operation<'a>, lineage: &[Level]) {
        let mut name = identifier(&words(&operation.id));
        name.truncate(32);
        let name = unused(name.trim_end_matches('_'), |name| self.actions.contains(name));
        let target = lineage.last().map_or_else(
            || blank("the resource that it changes, which its path does not name"),
            |level| level.kind.clone(),
        );
        let mut lines = vec![
            format!(
                "description: {}",
                literal(if operation.summary.is_empty() { &operation.id } else { operation.summary })
            ),
            format!("target: {target}"),
        ];

        let mut taken: Vec<_> = lineage
            .iter()
            .map(|level| level.kind.clone())
            .chain(TAKEN.iter().map(|name| (*name).into()))
            .collect();
        let path = match lineage.split_last() {
            Some((target, above)) => {
                fill(operation.path, above, &format!("${{target.{}}}", target.key.word()))
            }
            None => literal(operation.path),
        };
        let (mut params, mut request) =
            (String::new(), format!("request:\n      method: {}\n      path: {path}", operation.method));
        for (key, fields) in
            [("query", self.description.parameters(operation, "query")), self.description.body(operation)]
        {
            let (required, optional): (Vec<Field<'_>>, _) =
                fields.into_iter().partition(|field| field.required);
            request.extend((!required.is_empty()).then(|| format!("\n      {key}:")));
            for field in required {
                let arg =
                    unused(&identifier(&words(field.name)), |arg| taken.iter().any(|taken| taken == arg));
                let value = param(&field).map_or_else(
                    || blank("a fixed value, or one built from arguments"),
                    |param| {
                        params += &format!("\n      {arg}: {param}");
                        format!("${{args.{arg}}}")
                    },
                );
                request += &format!("\n        {}: {value}", literal(field.name));
                taken.push(arg);
            }
            let names: Vec<_> = optional.iter().map(|field| field.name).collect();
            request.extend(
                (!names.is_empty())
                    .then(|| format!("\n      # Its {key} may also hold {}", inert(&names.join(", "), 500))),
            );
        }
        lines.extend((!params.is_empty()).then(|| format!("params:{params}")));

        let headers = self.description.parameters(operation, "header");
        let conditions =
            headers.iter().map(|header| header.name).filter(|name| name.to_lowercase().starts_with("if-"));
        let gone = operation.method == "DELETE" && operation.path.ends_with('}');
        lines.extend([
            format!("require: {}", blank("the checks that it must pass first, or any")),
            format!("effect: {}", blank("what will happen, for the person who approves")),
            format!("reversible: {}", blank("true or false")),
            format!("cascade: {}", blank("what goes with it, or none")),
            format!(
                "guard: {}",
                blank(&format!("the provider's precondition, or none{}", hint("it takes", conditions)))
            ),
            request,
            format!(
                "done: {}",
                if gone { "gone".into() } else { blank("what shows that it happened, or unobservable") }
            ),
        ]);
        self.actions_text += &block(&name, &lines);
        self.actions.insert(name);
    }
}

/// Text from a description is never an expression.
fn literal(text: &str) -> String {
    yaml_text(&text.replace("${", "$${"))
}

fn blank(question: &str) -> String {
    literal(&format!("{UNFILLED} {}", inert(question, 300)))
}

fn hint<'t>(lead: &str, clues: impl IntoIterator<Item = &'t str>) -> String {
    let clues: Vec<_> = clues.into_iter().filter(|clue| !clue.is_empty()).take(8).collect();
    if clues.is_empty() { String::new() } else { format!(" ({lead} {})", clues.join(", ")) }
}

fn block(name: &str, lines: &[String]) -> String {
    format!("\n  {name}:\n    {}\n", lines.join("\n    "))
}

/// A path with each parameter as the ancestor that it stands for, and then `own`.
fn fill(path: &str, above: &[Level], own: &str) -> String {
    let ancestor = |(n, level): (usize, &Level)| {
        format!("${{{}{}}}", "parent.".repeat(above.len() - n), level.key.word())
    };
    let mut values = above.iter().enumerate().map(ancestor).chain([own.to_owned()]);
    let pieces = path.split_inclusive('}').map(|piece| {
        match piece.rsplit_once('{').filter(|_| piece.ends_with('}')) {
            Some((fixed, _)) => fixed.replace('{', "%7B") + &values.next().unwrap_or_default(),
            None => piece.replace('{', "%7B"),
        }
    });
    let path: String = pieces.collect();
    let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/${}._-".contains(c));
    if plain { path } else { yaml_text(&path) }
}

/// `label` for `/labels/{id}` and for `/{label_id}`.
fn kind_of(before: &str, parameter: &[String]) -> String {
    let own: Vec<_> = parameter
        .iter()
        .filter(|word| !["id", "uuid", "index", "number", "name", "slug"].contains(&word.as_str()))
        .cloned()
        .collect();
    if !own.is_empty() {
        return identifier(&own);
    }
    let collection = identifier(&words(before.trim_end_matches('/').rsplit('/').next().unwrap_or_default()));
    let endings = [("ies", "y"), ("ches", "ch"), ("sses", "ss"), ("ss", "ss"), ("s", "")];
    let singular =
        endings.iter().find_map(|(plural, one)| Some(collection.strip_suffix(plural)?.to_owned() + one));
    singular.filter(|singular| !singular.is_empty()).unwrap_or(collection)
}

fn param(field: &Field<'_>) -> Option<String> {
    let kind = ["string", "integer", "boolean"].into_iter().find(|kind| *kind == field.kind())?;
    let choices = field.schema["enum"].as_array().filter(|_| kind == "string").into_iter().flatten();
    let choices = choices.filter_map(Value::as_str).filter(|choice| !choice.is_empty());
    let choices: Vec<_> =
        choices.map(|choice| crate::base::text::inert_json(&Value::from(choice).to_string())).collect();
    Some(match choices.is_empty() {
        true => format!("{{ type: {kind} }}"),
        false => format!("{{ type: {kind}, enum: [{}] }}", choices.join(", ")),
    })
}

fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn identifier(words: &[String]) -> String {
    let mut name = words.join("_");
    name.truncate(56);
    // Some words mean something else to YAML or to an expression.
    if is_word(&name) && yaml_text(&name) == name && name != "in" { name } else { format!("the_{name}") }
}

fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [name.to_owned()].into_iter().chain((2..).map(|n| format!("{name}_{n}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
