//! An expression has the same value on the used parts of an answer as on the whole.

use std::sync::{Arc, LazyLock};

use http::{HeaderMap, StatusCode};
use ifmatch::policy::{Kind, Response, Scope, Service, Source};
use ifmatch_vault::StoredPolicy;
use serde_json::{Value, json};

/// This many bytes of the input build the expression. The rest is an answer.
const CHOICES: usize = 24;

/// In a form, each capital letter stands for a map, a list, a condition or any value. The first form of each kind has
/// no capital, and is taken when the choices run out.
const FORMS: [(char, &[&str]); 4] = [
    (
        'M',
        &[
            "body",
            "x",
            "M.m",
            "M['m']",
            "M.?m.orValue(M)",
            "M[?'m'].value()",
            "L[0]",
            "L[1]",
            "L[?0].orValue(M)",
            "M[M.s]",
            "(C ? M : M)",
            "{'m': M}",
            "dyn(M)",
            "M.?none.or(M.?m).value()",
            "withoutFields(M, ['n'])",
            "V",
        ],
    ),
    (
        'L',
        &[
            "body.l",
            "M.l",
            "many(L)",
            "many(M)",
            "many(M.?l)",
            "many(V)",
            "L.filter(x, C)",
            "L.filter(body, C)",
            "L.map(x, V)",
            "L.map(x, C, M)",
            "L.map(body, M)",
            "M.filter(x, C)",
            "M.map(x, M[x])",
            "(L + L)",
            "[M]",
            "[?M.?m]",
            "L.slice(0, 1)",
            "M.?l.orValue(L)",
            "V",
        ],
    ),
    (
        'C',
        &[
            "true",
            "has(M.m)",
            "has(M.n)",
            "M.?l.hasValue()",
            "(M.n > 1)",
            "(V == V)",
            "(V != null)",
            "(V in L)",
            "('n' in M)",
            "L.all(x, C)",
            "L.exists(x, C)",
            "L.exists_one(x, C)",
            "M.exists(x, x == 's')",
            "(C || C)",
            "(C && C)",
            "!C",
            "(type(V) == map)",
            "optional.ofNonZeroValue(V).hasValue()",
        ],
    ),
    (
        'V',
        &[
            "body.n", "M", "L", "C", "M.n", "M.s", "M.?n", "M.?m.?l", "size(V)", "V.size()", "L[M.n]",
            "[V, V]",
        ],
    ),
];

/// It has every field that the forms name at each level, so that most expressions have a value.
static FULL_ANSWER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let level =
        |inner: Value, n: i32| json!({ "m": inner, "l": [inner, { "n": 0 }], "s": "m", "n": n, "other": n });
    (0..4).fold(json!({}), level).to_string().into_bytes()
});

pub fn same_value(input: &[u8]) {
    let Some((choices, answer)) = input.split_at_checked(CHOICES) else { return };
    let expression = expand("V", &mut choices.iter());
    // The loop binds `x` for the forms that use it outside a loop of their own.
    let uses_x = expression.split(|c: char| !c.is_alphabetic()).any(|word| word == "x");
    let expression = if uses_x { format!("many(body.?l).map(x, {expression})") } else { expression };
    let Some(service) = service_with_result(&expression) else { return };
    let action = &service.actions[0];
    let Kind::Read(read) = &action.kind else { unreachable!() };
    // This result is passed on as text, and is never evaluated.
    let Some(result) = action.result.as_ref().filter(|result| !result.is_body()) else { return };
    let request = read.first_request(&service.scope()).unwrap();

    for answer in [answer, &FULL_ANSWER] {
        let response =
            |used| Response::new(StatusCode::OK, HeaderMap::new(), answer.to_vec().into()).using(used);
        let value = |used| {
            let scope = Scope::default().with_response(Arc::new(response(used)));
            result.value(&scope).ok()
        };
        // A provider's own field of this name makes its map unreadable, but only if it is parsed.
        if !String::from_utf8_lossy(answer).contains("$unreadable") {
            assert_eq!(value(request.used()), value(None), "{expression}");
        }
    }
}

/// Loads a service whose one read has this `result`.
pub fn service_with_result(expression: &str) -> Option<Service> {
    let policy = json!({
        "version": 1, "service": "a", "base_url": "http://127.0.0.1:1", "auth": { "type": "bearer", "secret": "a" },
        "actions": { "b": { "read": { "path": "/b" }, "result": format!("${{{expression}}}") } },
    });
    let policy = StoredPolicy { text: policy.to_string(), ca_pem: None };
    Service::load(Source { file: "a.yaml".into(), policy }).ok()
}

fn expand(form: &str, choices: &mut std::slice::Iter<'_, u8>) -> String {
    let mut expression = String::new();
    for (at, c) in form.char_indices() {
        let is_in_name = form[..at].ends_with(char::is_alphabetic);
        match FORMS.iter().find(|(letter, _)| *letter == c && !is_in_name) {
            Some((_, forms)) => {
                let choice = choices.next().map_or(0, |choice| usize::from(*choice));
                expression += &expand(forms[choice % forms.len()], choices);
            }
            None => expression.push(c),
        }
    }
    expression
}
