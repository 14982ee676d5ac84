//! Faces for people. They translate and decide nothing.

mod api;
pub mod health;
pub mod view;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use ifmatch_vault::Vault;

use crate::gate::Gate;

/// Both ends of a TCP connection. The operator listener puts it in each request's extensions.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

/// Starts whatever runs beside the operator listener, and returns what that listener serves.
pub fn start(gate: Arc<Gate>, _vault: Arc<Vault>) -> Router {
    api::routes().with_state(gate.clone()).merge(health::router(gate))
}
