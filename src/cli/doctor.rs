//! `ifmatch doctor`: what would stop this home from working, or from being safe. It changes
//! nothing, and sends no credential anywhere.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::StatusCode;
use http::header::HOST;
use ifmatch_vault::Contents;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use super::external::External;
use super::output::{Format, GREEN, RED, YELLOW, say_json};
use super::policy::{apply, files};
use super::{Exit, Failure, Home, Result, approver_side, block_on, prompt};
use crate::base::Limits;
use crate::base::text::inert;
use crate::policy::{Origin, Report, Scheme, Service};
use crate::upstream::{Connection, Dialer, Exchange, Network, Provider, SetupError};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Finding {
    about: String,
    state: State,
    /// What was seen and, unless all is well, what to do.
    message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    Warning,
    Problem,
}

pub fn run(home: &Home, format: Format) -> Result {
    let mut findings = permissions(home);
    let contents = home.unlock().and_then(|vault| Ok(vault.read()?));
    let rest = block_on(async {
        let mut findings = match contents {
            Ok(contents) => in_vault(home, contents).await,
            Err(failure) => vec![State::Problem.of("vault", &failure.message)],
        };
        findings.push(server().await);
        Ok(findings)
    });
    findings.extend(rest?);
    let ok = findings.iter().all(|finding| finding.state != State::Problem);
    if format.json {
        let _ = say_json(&json!({ "ok": ok, "findings": findings }))?;
    } else {
        show(&findings);
    }
    Ok(if ok { Exit::Done } else { Exit::Failed })
}

fn permissions(home: &Home) -> Vec<Finding> {
    let passphrase = prompt::passphrase_file();
    let mut findings = Vec::new();
    let mut check = |path: &Path, private: &str, state: State| {
        let Ok(metadata) = path.metadata() else { return };
        let (mode, path) = (metadata.mode() & 0o777, path.display());
        if mode & 0o077 != 0 {
            let message =
                format!("{path} is open to other users (mode {mode:o}); run `chmod {private}` on it");
            findings.push(state.of("permissions", message));
        }
    };
    check(home.path(), "700", State::Problem);
    check(&home.vault(), "600", State::Problem);
    // A mounted secret's mode is often not the operator's to choose.
    passphrase.iter().for_each(|file| check(file, "600", State::Warning));
    let owner = home.path().metadata().map(|metadata| metadata.uid());
    if owner.as_ref().is_ok_and(|owner| *owner != rustix::process::geteuid().as_raw()) {
        findings
            .push(State::Warning.of("permissions", "another user owns the home; run ifmatch as that user"));
    }
    if findings.is_empty() && owner.is_ok() {
        findings.push(State::Ok.of("permissions", format!("{} is private", home.path().display())));
    }
    findings
}

async fn in_vault(home: &Home, mut contents: Contents) -> Vec<Finding> {
    External::fetched(&contents).await.fill(&mut contents);
    let contents = &contents;
    let mut findings = vec![unapplied(home, contents)];
    for (role, none) in [("agent", contents.agents.is_empty()), ("approver", contents.approvers.is_empty())] {
        findings.extend(
            none.then(|| State::Warning.of("vault", format!("there is no {role}; run `ifmatch {role} add`"))),
        );
    }
    match files::applied(contents) {
        Ok(catalog) => findings.extend(
            join_all(catalog.services.iter().map(|one| service(one, contents))).await.into_iter().flatten(),
        ),
        Err(report) => findings
            .push(State::Problem.of("policies", format!("an applied one does not load: {}", first(&report)))),
    }
    findings
}

fn unapplied(home: &Home, contents: &Contents) -> Finding {
    let written = match files::load(&[home.policies()], &Limits::default()) {
        Ok(catalog) => apply::stored(&catalog),
        Err(report) => {
            return State::Problem.of("policies", format!("{}; run `ifmatch policy check`", first(&report)));
        }
    };
    let names = written.keys().chain(contents.policies.keys());
    let differing: BTreeSet<_> =
        names.filter(|name| written.get(*name) != contents.policies.get(*name)).cloned().collect();
    match (differing.is_empty(), written.len()) {
        (true, 0) => State::Warning.of("policies", "there are none; `ifmatch policy list` shows the packs"),
        (true, count) => State::Ok.of("policies", format!("{count} applied, with no edit since")),
        (false, _) => {
            let names = Vec::from_iter(differing).join(", ");
            State::Warning
                .of("policies", format!("unapplied edits to {names}; `ifmatch policy apply` shows them"))
        }
    }
}

async fn service(service: &Arc<Service>, contents: &Contents) -> Vec<Finding> {
    let (name, secret) = (&service.name, &service.auth.secret);
    let stored = contents.secrets.get(secret);
    let mut findings = vec![match Provider::check(service.clone(), stored) {
        Err(SetupError::NoValue(_)) => {
            State::Problem.of(name, format!("the secret `{secret}` has no value; check its file or command"))
        }
        Ok(()) => State::Ok.of(name, format!("the secret `{secret}` may go where the policy points")),
        Err(problem) => State::Problem.of(name, problem),
    }];
    for origin in service.origins() {
        findings.push(match probe(origin, service.source.policy.ca_pem.as_deref()).await {
            Ok(_) if origin.is_tls() => State::Ok.of(name, format!("{origin} answers, and its certificate is trusted")),
            Ok(_) if origin.is_loopback() => State::Ok.of(name, format!("{origin} answers")),
            Ok(_) => State::Warning.of(name, format!("{origin} answers without TLS, so the credential travels in the clear")),
            Err(Failure { message, .. }) if matches!(service.auth.scheme, Scheme::ClientCertificate) => {
                State::Warning.of(name, format!("{origin}: {message}; it may only want the client certificate, which `ifmatch policy explain` presents"))
            }
            Err(Failure { message, .. }) => {
                State::Problem.of(name, format!("{origin}: {message}; check the policy's address and `ca_file`, and HTTPS_PROXY"))
            }
        });
    }
    findings
}

async fn server() -> Finding {
    let client = match approver_side::client() {
        Ok(client) => client,
        Err(failure) => return State::Problem.of("server", failure.message),
    };
    let url = client.url();
    match timeout(PATIENCE, client.ask_openly("/readyz")).await {
        Ok(Ok(answer)) if answer.status().is_success() => State::Ok.of("server", format!("ready at {url}")),
        Ok(Ok(answer)) if answer.status().is_client_error() => State::Problem
            .of("server", format!("{url} is not the approvers' listener; mend IFMATCH_OPERATOR_URL")),
        Ok(Ok(answer)) => {
            State::Problem.of("server", format!("{url} is not ready ({}); see its log", answer.status()))
        }
        Ok(Err(silence)) => State::Warning.of("server", format!("{silence}, or set IFMATCH_OPERATOR_URL")),
        Err(_) => State::Warning.of("server", format!("{url} did not answer in time; see its log")),
    }
}

/// Any answer at all shows that the way there is open.
async fn probe(origin: &Origin, ca_pem: Option<&str>) -> Result<StatusCode> {
    let request =
        http::Request::head(format!("{origin}/")).header(HOST, origin.authority()).body(Bytes::new())?;
    let exchange = Exchange { request, connection: Connection::Fresh, timeout: PATIENCE, max_bytes: 1 << 16 };
    Ok(Network::from_env().transport(ca_pem, None)?.exchange(exchange).await?.status())
}

fn first(report: &Report) -> String {
    let error = report.0.iter().min_by_key(|problem| problem.severity);
    error.map(|problem| format!("{}:{}: {}", problem.file, problem.line, problem.message)).unwrap_or_default()
}

fn show(findings: &[Finding]) {
    let width = findings.iter().map(|finding| finding.about.len()).max().unwrap_or(0);
    for Finding { about, state, message } in findings {
        let (style, word) = match state {
            State::Ok => (GREEN, "ok"),
            State::Warning => (YELLOW, "warning"),
            State::Problem => (RED, "problem"),
        };
        say!("{style}{word:7}{style:#}  {about:width$}  {}", inert(message, 1000));
    }
}

impl State {
    fn of(self, about: &str, message: impl ToString) -> Finding {
        Finding { about: about.to_owned(), state: self, message: message.to_string() }
    }
}
