//! docs/policy.md, held to the language.

use ifmatch::policy::{Service, Source, grammar, yaml};
use ifmatch_vault::StoredPolicy;
use serde_json::Value;

const MANUAL: &str = include_str!("../../docs/policy.md");

#[track_caller]
pub fn load(text: String) -> Service {
    let source = Source { file: "example.yaml".into(), policy: StoredPolicy { text, ca_pem: None } };
    Service::load(source).unwrap_or_else(|report| panic!("{report}"))
}

fn examples() -> Vec<Value> {
    MANUAL.split("```yaml\n").skip(1).map(|rest| parsed(rest.split("```").next().unwrap())).collect()
}

fn parsed(block: &str) -> Value {
    yaml::parse_as(block, 10_000).unwrap_or_else(|error| panic!("{}\n{block}", error.message))
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(map) => map.contains_key(key) || map.values().any(|inner| has_key(inner, key)),
        Value::Array(items) => items.iter().any(|inner| has_key(inner, key)),
        _ => false,
    }
}

/// The first is a whole policy. Each later one adds resources and actions to it, or replaces other keys.
fn load_each(examples: &[Value]) {
    for example in examples {
        let mut policy = examples[0].clone();
        for (key, value) in example.as_object().unwrap() {
            match (&**key, value) {
                ("resources" | "actions", Value::Object(more)) => {
                    policy[key].as_object_mut().unwrap().extend(more.clone())
                }
                _ => policy[key] = value.clone(),
            }
        }
        load(format!("{policy:#}"));
    }
}

#[test]
fn every_example_loads() {
    load_each(&examples());
}

#[test]
fn every_key_of_each_release_still_loads() {
    for released in
        [include_str!("../gate/formats/v1/policy.yaml"), include_str!("../gate/formats/v2/policy.yaml")]
    {
        load_each(&Vec::from_iter(released.split("\n---\n").map(parsed)));
    }
}

#[test]
fn every_key_is_explained_and_is_in_an_example() {
    let examples = Value::from(examples());
    let first_cells: Vec<_> =
        MANUAL.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next()).collect();
    for section in grammar::SECTIONS {
        for key in section.all_keys().map(|key| key.name) {
            assert!(
                first_cells.iter().any(|cell| cell.contains(&format!("`{key}`"))),
                "no row for `{key}` of {}",
                section.title
            );
            assert!(has_key(&examples, key), "no example of `{key}` of {}", section.title);
        }
    }
}
