//! Faces for agents. They translate and decide nothing.

pub mod body;
pub mod http;
pub mod mcp;
pub mod openapi;

use std::sync::Arc;

use axum::Router;

use crate::gate::Gate;

/// Everything that the agent listener serves. `mcp_hosts` are its names besides loopback.
pub fn router(gate: Arc<Gate>, mcp_hosts: &[String]) -> Router {
    http::routes().with_state(gate.clone()).merge(mcp::routes(gate, mcp_hosts)).merge(openapi::routes())
}
