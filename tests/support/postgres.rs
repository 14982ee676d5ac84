//! The PostgreSQL server that `tests/deploy/run` starts, and names in `IFMATCH_TEST_POSTGRES`.

use std::process::Command;

use ifmatch::ledger::{Location, PostgresUrl};
use ifmatch::upstream::client_config;

use super::proxy::Ran;

/// The address of an empty database, if there is a server. Each world then keeps its ledger in one.
pub fn new_database() -> Option<String> {
    let (server, name) =
        (std::env::var("IFMATCH_TEST_POSTGRES").ok()?, format!("ledger_{}", fastrand::u64(..)));
    psql(&server, &["-c", &format!("CREATE DATABASE {name}")]);
    Some(server.replace("/postgres?", &format!("/{name}?")))
}

pub fn psql(url: &str, words: &[&str]) -> String {
    Ran::of(Command::new("psql").args(["-qAt", "-v", "ON_ERROR_STOP=1"]).args(words).arg(url), "")
        .exits(0)
        .stdout
}

/// `command` is `start`, `stop` or `restart`. The last two crash the server, so no other test may be using it.
pub fn control(command: &str) {
    Ran::of(Command::new(std::env::var("IFMATCH_TEST_PG_CTL").unwrap()).arg(command), "").exits(0);
}

/// For a gate that runs inside the test.
pub fn location(url: &str, replica: &str) -> Location {
    let url = PostgresUrl::parse(&url.to_owned().into()).unwrap();
    let authority = url.ca_file.as_ref().map(|path| std::fs::read_to_string(path).unwrap());
    let tls = Box::new(client_config(authority.as_deref(), None).unwrap());
    Location::Shared { url: Box::new(url), tls, replica: replica.into() }
}
