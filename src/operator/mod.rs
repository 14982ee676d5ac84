//! Faces for people. They translate and decide nothing.

mod api;
mod auth;
pub mod card;
mod challenge;
mod console;
pub mod health;
mod notify;
mod problem;
pub mod signing;
mod site;
pub mod view;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use ifmatch_vault::Vault;

pub use auth::NOT_A_TOKEN;

use crate::gate::Gate;

/// The far end of a TCP connection. The operator listener puts it in each request's extensions.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub remote: SocketAddr,
}

/// What the operator listener's handlers share.
struct Operator {
    gate: Arc<Gate>,
    vault: Arc<Vault>,
    site: site::Site,
    challenges: challenge::Challenges,
    sign_ins: auth::SignIns,
    failures: auth::Failures,
    counters: console::Counters,
}

/// Starts whatever runs beside the operator listener, and returns what that listener serves.
pub fn start(gate: Arc<Gate>, vault: Arc<Vault>) -> Router {
    let operator = Arc::new(Operator {
        gate: gate.clone(),
        vault,
        site: site::Site::new(gate.operator_url()),
        challenges: challenge::Challenges::new(),
        sign_ins: auth::SignIns::default(),
        failures: auth::Failures::default(),
        counters: console::Counters::default(),
    });
    tokio::spawn(notify::supervise(gate.clone()));
    api::routes()
        .merge(console::routes())
        .layer(from_fn_with_state(operator.clone(), auth::signed))
        .layer(from_fn_with_state(operator.clone(), auth::slow_failures))
        .layer(from_fn_with_state(operator.clone(), site::guard))
        .with_state(operator)
        .merge(health::router(gate))
}
