//! Operations as tools, a tool's arguments as a proposal, and an answer as a tool's result.

use std::time::Duration;

use bytes::Bytes;
use rmcp::model::{CallToolResult, ContentBlock, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Question;
use crate::base::text::inert_json;
use crate::base::{Limits, to_json};
use crate::gate::{Refusal, parse_json};

/// Some clients give up on a call after 30 s.
pub const PATIENCE: Duration = Duration::from_secs(25);
/// Every operation's tool has `__` in its name, so none can take this one.
pub const STATE_TOOL: &str = "action_state";

/// An item of `GET /v1/operations`.
#[derive(Clone, Deserialize, PartialEq)]
pub struct Operation {
    pub name: String,
    pub tool: String,
    description: String,
    approval: String,
    input_schema: Map<String, Value>,
    is_change: bool,
    reversible: bool,
}

/// A JSON-RPC message as it arrived. `rmcp` keeps the last of a repeated key, while the client
/// may have shown its user the first, so a call's arguments are taken from here.
#[derive(Clone)]
pub struct Message(pub Bytes);

/// A tool's arguments, as they were written.
pub struct Arguments<'a>(&'a str);

/// The body of a call to an operation.
pub struct Proposal {
    pub body: Bytes,
    pub code: Option<String>,
}

impl Operation {
    pub fn to_tool(&self) -> Tool {
        let mut schema = self.input_schema.clone();
        let properties = schema.entry("properties").or_insert(json!({}));
        properties["confirm"] = json!({
            "type": "string",
            "description": "Leave this out at first. To go on after `confirmation_required`, repeat the call with that answer's `confirm` here.",
        });
        properties["reason"] = json!({
            "type": "string",
            "description": "Why you are making this call, in one sentence, for the person who approves it.",
        });
        let steps = match self.approval.as_str() {
            "none" => "",
            "varies" => " The first call may do nothing but return a summary to confirm.",
            _ => " The first call does nothing but return a summary to confirm.",
        };
        let hints = ToolAnnotations::new()
            .read_only(!self.is_change)
            .destructive(!self.reversible)
            .idempotent(!self.is_change)
            .open_world(true);
        Tool::new(self.tool.clone(), format!("{}{steps}", self.description.trim_end()), schema)
            .with_annotations(hints)
    }
}

/// A tool list cannot carry an error, so `trouble` is told in this tool's description.
pub fn state_tool(trouble: Option<&str>) -> Tool {
    let mut description =
        "Read the state of a change that you proposed through ifmatch. This never carries one out."
            .to_owned();
    description.extend(trouble.map(|trouble| format!(" The other tools are missing for now: {trouble}")));
    let properties = json!({
        "id": { "type": "string", "description": "The `id` in an earlier answer." },
        "wait": { "type": "boolean", "description": "Wait a while for a decision, or for the change to finish." },
    });
    let schema = [
        ("type", "object".into()),
        ("properties", properties),
        ("required", json!(["id"])),
        ("additionalProperties", false.into()),
    ];
    let hints = ToolAnnotations::new().read_only(true).destructive(false).idempotent(true).open_world(false);
    Tool::new(STATE_TOOL, description, Map::from_iter(schema.map(|(key, value)| (key.to_owned(), value))))
        .with_annotations(hints)
}

impl Message {
    /// Fails if the message names two tools or gives two sets of arguments.
    pub fn arguments(&self) -> serde_json::Result<Arguments<'_>> {
        #[derive(Deserialize)]
        struct Request<'a> {
            #[serde(borrow)]
            params: Params<'a>,
        }
        #[derive(Deserialize)]
        struct Params<'a> {
            #[serde(rename = "name")]
            _name: serde::de::IgnoredAny,
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
        }
        let request: Request<'_> = serde_json::from_slice(&self.0)?;
        Ok(Arguments(request.params.arguments.map_or("{}", RawValue::get)))
    }
}

impl Arguments<'_> {
    pub fn proposal(&self) -> Proposal {
        // The gate applies its own limits.
        let any_size = Limits { proposal_bytes: usize::MAX, proposal_depth: usize::MAX, ..Limits::default() };
        let Ok(mut args) = parse_json(self.0.as_bytes(), &any_size) else {
            // Passed on as written, for the gate to refuse and record.
            return Proposal { body: format!(r#"{{"args":{}}}"#, self.0).into(), code: None };
        };
        // Some models fill an optional argument with an empty string.
        let [confirm, reason] = ["confirm", "reason"].map(|key| args.remove(key).filter(|value| value != ""));
        let code = confirm.as_ref().and_then(Value::as_str).map(str::to_owned);
        let (patience, wait) = (PATIENCE.as_secs(), code.as_ref().map(|_| PATIENCE.as_secs()));
        let body =
            json!({ "args": args, "confirm": confirm, "reason": reason, "wait": wait, "patience": patience });
        Proposal { body: to_json(&body).into(), code }
    }

    pub fn state_question(&self) -> Result<Question, Refusal> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Asked {
            id: String,
            wait: Option<bool>,
        }
        let Asked { id, wait } = serde_json::from_str(self.0).map_err(|_| {
            Refusal::invalid(format!("`{STATE_TOOL}` takes `id`, which is text, and `wait`, a boolean"))
        })?;
        Ok(Question::State { id, wait: if wait == Some(true) { PATIENCE } else { Duration::ZERO } })
    }
}

/// `unknown` is no error, since a model answers an error by trying again.
pub fn result(answer: Value, note: Option<&str>) -> CallToolResult {
    let fine = matches!(
        answer["status"].as_str(),
        Some("succeeded" | "confirmation_required" | "in_progress" | "unknown")
    );
    let texts = [inert_json(&answer.to_string())].into_iter().chain(note.map(str::to_owned));
    let mut result = CallToolResult::success(texts.map(ContentBlock::text).collect());
    (result.structured_content, result.is_error) = (Some(answer), Some(!fine));
    result
}
