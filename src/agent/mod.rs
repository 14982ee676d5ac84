//! Faces for agents. They translate and decide nothing.

pub mod http;

use std::sync::Arc;

use axum::Router;

use crate::gate::Gate;

/// Everything that the agent listener serves.
pub fn router(gate: Arc<Gate>) -> Router {
    http::routes().with_state(gate)
}
