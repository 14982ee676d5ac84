//! Propose, approve and confirm, the same through every MCP client.

use serde_json::{Value, json};

use crate::support::yard::{World, server};

pub const DELETE: &str = "yard__delete_server";

pub trait Mcp {
    /// The request's result.
    fn request(&mut self, method: &str, params: Value) -> Value;

    fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["tools"].as_array().unwrap().clone()
    }

    /// The answer inside the tool's result, which must have this status.
    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value, status: &str) -> Value {
        answer(&self.request("tools/call", json!({ "name": tool, "arguments": arguments })), status)
    }
}

#[track_caller]
pub fn answer(result: &Value, status: &str) -> Value {
    let answer = result["structuredContent"].clone();
    assert_eq!(answer["status"], status, "{result}");
    let text: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!(text, answer);
    assert_eq!(result["isError"], ["rejected", "denied", "stale"].contains(&status), "{result}");
    answer
}

pub fn confirming(card: &Value) -> Value {
    let mut arguments = card["summary"]["args"].clone();
    arguments["confirm"] = card["confirm"].clone();
    arguments
}

/// Deletes a new server called `id`, and returns its card.
pub fn tell(world: &World, client: &mut impl Mcp, id: &str) -> Value {
    world.yard().add("server", id, id);
    let sent = world.mock.changes().len();
    assert!(client.tools().iter().any(|tool| tool["name"] == DELETE));
    let read = client.call("yard__get_server", server(id), "succeeded");
    assert_eq!(read["result"]["state"], "running");
    assert_eq!(client.call(DELETE, server("s9"), "rejected")["error"]["code"], "wrong_parent");

    let card =
        client.call(DELETE, json!({ "team": "green", "id": id, "reason": "tidy" }), "confirmation_required");
    assert_eq!((&card["approved"], &card["summary"]["agent"]["reason"]), (&json!(false), &json!("tidy")));
    world.decide(card["id"].as_str().unwrap(), "approve");
    assert_eq!(
        client.call("action_state", json!({ "id": card["id"] }), "confirmation_required")["approved"],
        true
    );
    world.assert_sent(sent);

    client.call(DELETE, confirming(&card), "succeeded");
    assert!(!world.yard().has(id));
    let again = client.call(DELETE, confirming(&card), "rejected");
    assert_eq!(again["previous"]["status"], "succeeded");
    world.assert_sent(sent + 1);
    card
}
