//! Replicas on a real PostgreSQL, and `deploy/` against a real kube-apiserver. `tests/deploy/run` starts both.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod database;
mod disk;
mod manifests;
mod replicas;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run these tests with tests/deploy/run"))
}
