//! The Model Context Protocol, in both its generations. Only this module knows `rmcp`.
//!
//! One handler turns each request into a [`Question`] for the agent API. At `/mcp` the gate
//! answers it in this process; `ifmatch mcp` sends it over HTTP. So the two cannot disagree.

mod endpoint;
mod handler;
mod stdio;
mod tools;

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

pub(super) use endpoint::routes;
pub use stdio::serve_stdio;

use crate::gate::Refusal;

/// One request to the agent API.
pub enum Question {
    Operations,
    /// `body` is that of `POST /v1/operations/{operation}`.
    Call {
        operation: String,
        body: Bytes,
    },
    State {
        id: String,
        wait: Duration,
    },
}

pub trait Backend: Send + Sync + 'static {
    /// The API's JSON, or a [`rejection`]. `client` is the name that the MCP client gives itself.
    fn ask(&self, client: &str, question: Question) -> impl Future<Output = Value> + Send;

    /// Resolves when streams should be closed.
    fn stopping(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// A refusal that never reached the gate, in the gate's form.
pub fn rejection(refusal: &Refusal) -> Value {
    json!({ "status": "rejected", "error": { "code": refusal.code, "message": refusal.message() } })
}
