//! Every request of the `github` pack, against the schemas that GitHub publishes.

use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::github::tour;
use crate::support::mock::Request;
use crate::support::proxy::Ran;

fn packages() -> String {
    std::env::var("GITHUB_SCHEMAS").expect("run these with tests/real/run")
}

fn check_rest(description: &Value, request: &Request) -> Result<(), String> {
    let resolved = |item: &Value| {
        item["$ref"].as_str().map_or(item, |to| description.pointer(&to[1..]).unwrap()).clone()
    };
    let parameters = |operation: &Value| {
        operation["parameters"].as_array().into_iter().flatten().map(resolved).collect::<Vec<_>>()
    };
    let fits = |template: &str, operation: &Value| {
        let pattern = parameters(operation).iter().fold(template.to_owned(), |pattern, parameter| {
            let segment = match parameter["schema"]["type"].as_str() {
                Some("integer") => "[0-9]+",
                _ if parameter["x-multi-segment"] == true => ".+",
                _ => "[^/]+",
            };
            pattern.replace(&format!("{{{}}}", parameter["name"].as_str().unwrap()), segment)
        });
        Regex::new(&format!("^{pattern}$")).is_ok_and(|pattern| pattern.is_match(request.path()))
    };
    let last_fixed =
        |template: &str| template.split('/').rfind(|segment| !segment.starts_with('{')).unwrap().to_owned();
    let (_, operation) = (description["paths"].as_object().unwrap().iter())
        .filter_map(|(template, path)| Some((template, path.get(request.method.to_lowercase())?)))
        .filter(|(template, _)| request.path().contains(&last_fixed(template)))
        .find(|(template, operation)| fits(template, operation))
        .ok_or("there is no such operation")?;

    let valid = |schema: &Value, value: &Value| {
        jsonschema::validate(schema, value).map_err(|error| error.to_string())
    };
    for (name, text) in
        form_urlencoded::parse(request.target.split_once('?').unwrap_or_default().1.as_bytes())
    {
        let declared =
            parameters(operation).into_iter().find(|one| one["in"] == "query" && one["name"] == *name);
        let schema = &declared.ok_or(format!("there is no parameter `{name}`"))?["schema"];
        valid(schema, &text.parse::<u64>().map_or_else(|_| json!(text), Value::from))?;
    }
    if request.body.is_empty() {
        return if operation["requestBody"]["required"] == true {
            Err("it needs a body".into())
        } else {
            Ok(())
        };
    }
    let mut schema = operation["requestBody"]["content"]["application/json"]["schema"].clone();
    // GitHub would ignore a misspelt precondition.
    schema["additionalProperties"] = false.into();
    valid(&schema, &request.json())
}

fn check_graphql(request: &Request) -> Ran {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/check-graphql.cjs");
    Ran::of(Command::new("node").arg(script).env("NODE_PATH", packages()), &request.json().to_string())
}

#[test]
fn every_request_fits_and_a_misspelt_one_would_not() {
    let file =
        std::fs::read(format!("{}/@octokit/openapi/generated/api.github.com.json", packages())).unwrap();
    let description: Value = serde_json::from_slice(&file).unwrap();
    let mut requests = tour();
    requests.sort_by_key(|request| (request.method.clone(), request.target.clone()));
    requests.dedup_by_key(|request| (request.method.clone(), request.target.clone(), request.body.clone()));
    let (graphql, rest): (Vec<_>, Vec<_>) = requests.iter().partition(|request| request.path() == "/graphql");
    rest.iter().for_each(|request| assert_eq!(check_rest(&description, request), Ok(()), "{request:?}"));
    graphql.iter().for_each(|request| drop(check_graphql(request).exits(0)));

    let misspelt = |word: &str| {
        let mut holders = requests.iter().map(|request| (request, String::from_utf8_lossy(&request.body)));
        let (request, body) = holders.find(|(_, body)| body.contains(word)).unwrap();
        Request { body: body.replace(word, &word.to_uppercase()).into(), ..request.clone() }
    };
    assert!(check_rest(&description, &misspelt("sha")).is_err());
    check_graphql(&misspelt("beforeOid")).exits(1).says("BEFOREOID");
}
