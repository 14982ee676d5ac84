//! `ifmatch policy explain`: the real reads and checks, and the request that would follow.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ifmatch_vault::Contents;
use serde_json::{Value, json};

use super::bench::{Bench, Reach};
use super::files;
use super::samples::{self, Samples, body_text, by_name, short_name};
use crate::base::text::{inert, suggest};
use crate::base::{Clock, Limits, to_json};
use crate::cli::agent_side::arguments;
use crate::cli::external::External;
use crate::cli::output::{BOLD, DIM, Format, GREEN, RED, YELLOW, say_json};
use crate::cli::{Exit, Failure, Home, Result, block_on, card};
use crate::gate::{Ending, Explanation, Step, Summary, Unsent};
use crate::operator::view::CardView;
use crate::policy::{Action, Catalog, Request, Scheme, Service};
use crate::upstream::{Network, Scrubber, encode_body};

#[derive(clap::Args)]
pub struct Args {
    /// SERVICE.ACTION
    operation: String,
    /// Its arguments, as for `ifmatch call`
    #[arg(value_name = "KEY=VALUE")]
    args: Vec<String>,
    /// The policy's file, applied or not [default: the home's policies]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Keep the answers beside the policy, as samples for `policy drill`
    #[arg(long)]
    record: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn run(self, home: &Home) -> Result {
        let catalog =
            files::load(&[self.policy.clone().unwrap_or_else(|| home.policies())], &Limits::default())?;
        let (service, action) = find(&catalog, &self.operation)?;
        let args = arguments::parse(&self.args, &action.signature.schema())?;
        let vault = Arc::new(home.unlock()?);
        let mut contents = vault.read()?;
        warn_if_unapplied(service, &contents);
        // These reads use the credential outside any server, so the vault carries word of them to the audit log.
        vault.update(|contents| {
            contents.note("policy_explained", json!({ "explained": action.name, "digest": service.digest }));
            Ok::<_, Failure>(())
        })?;
        contents.secrets.retain(|name, _| *name == service.auth.secret);
        block_on(async {
            External::fetched(&contents).await.fill(&mut contents);
            let reach = Reach {
                secret: contents.secrets.get(&service.auth.secret).cloned(),
                dialer: Arc::new(Network::from_env()),
                clock: Clock::system(),
                vault: Some(vault),
            };
            let bench = Bench::start(service.clone(), reach).await?;
            let explanation = bench.explain(&action.name, &args).await;
            let report = masked(&explanation, report(service, &explanation));
            let _ = if self.format.json { say_json(&report)? } else { show(&report) };
            if self.record {
                record(&bench, service, action, args, &explanation).await?;
            }
            bench.stop().await?;
            Ok(if explanation.ending.is_ok() { Exit::Done } else { Exit::Failed })
        })
    }
}

fn find<'a>(catalog: &'a Catalog, operation: &str) -> Result<(&'a Arc<Service>, &'a Action)> {
    let all = || {
        catalog
            .services
            .iter()
            .flat_map(|service| service.actions.iter().map(move |action| (service, &**action)))
    };
    all().find(|(_, action)| action.name == operation).ok_or_else(|| {
        let advice = suggest(operation, all().map(|(_, action)| &action.name));
        Failure::usage(format!("there is no operation `{}`; {advice}", inert(operation, 100)))
    })
}

fn warn_if_unapplied(service: &Service, contents: &Contents) {
    if !contents.policies.values().any(|applied| *applied == service.source.policy) {
        tell!(
            "{YELLOW}{} is not applied; this is what it would do.{YELLOW:#}",
            inert(&service.source.file, 500)
        );
    }
}

/// The credential is already gone from every answer. This takes out the sensitive arguments.
fn masked(explanation: &Explanation, value: Value) -> Value {
    let scrubber = Scrubber::of(explanation.sensitive.iter().map(String::as_str));
    serde_json::from_slice(&scrubber.json(to_json(&value).into())).unwrap_or_default()
}

fn report(service: &Service, explanation: &Explanation) -> Value {
    let step = |step: &Step| match step {
        Step::Read { request, response } => Some(
            json!({ "read": format!("{} {}", request.method, request.target()), "status": response.status.as_u16() }),
        ),
        Step::Test(test) => Some(json!(test)),
        Step::Listed { .. } | Step::Resolved { .. } => None,
    };
    let mut report = json!({ "steps": explanation.steps.iter().filter_map(step).collect::<Vec<_>>() });
    match &explanation.ending {
        Ok(Ending::Result(result)) => report["result"] = result.clone(),
        Ok(Ending::Card(card, unsent)) => {
            let requests = unsent.iter().flat_map(|Unsent { prepare, change }| {
                let prepare = prepare.iter().map(|prepare| wire(service, "prepare", prepare));
                prepare.chain([wire(service, "change", change)])
            });
            (report["summary"], report["requests"]) = (json!(card), requests.collect());
        }
        Err(refusal) => report["error"] = json!({ "code": refusal.code, "message": refusal.cause }),
    }
    report
}

fn wire(service: &Service, step: &str, request: &Request) -> Value {
    let credential = match &service.auth.scheme {
        Scheme::ClientCertificate => Vec::new(),
        Scheme::Headers(headers) => headers.iter().map(|(name, _)| name.to_lowercase()).collect(),
        _ => vec!["authorization".to_owned()],
    };
    let content_type =
        request.body.as_ref().map(|body| ("content-type".to_owned(), encode_body(body).0.into()));
    let headers: serde_json::Map<_, _> = (content_type.into_iter())
        .chain(request.headers.iter().map(|(name, value)| (name.clone(), json!(value))))
        .chain(credential.into_iter().map(|name| (name, "[masked]".into())))
        .collect();
    let url = format!("{}{}", service.base_url.origin, request.target());
    json!({ "step": step, "method": request.method, "url": url, "headers": headers, "body": body_text(request) })
}

fn show(report: &Value) -> Exit {
    let text = |value: &Value| inert(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), 4_000);
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    for step in list(&report["steps"]) {
        if let Some(read) = step.get("read") {
            say!("{BOLD}{}{BOLD:#} → {}", text(read), step["status"]);
            continue;
        }
        let style = match step["outcome"].as_str() {
            Some("passed") => GREEN,
            Some("assumed") => YELLOW,
            _ => RED,
        };
        let [outcome, resource, check, rule] =
            ["outcome", "resource", "check", "rule"].map(|key| text(&step[key]));
        say!("  {style}{outcome:<7}{style:#} {resource} {check}: {rule}");
        for pair in list(&step["values"]) {
            say!("            {DIM}{} = {}{DIM:#}", text(&pair[0]), inert(&pair[1].to_string(), 300));
        }
    }
    if let Ok(summary) = serde_json::from_value::<Summary>(report["summary"].clone()) {
        say!("\n{}", card::render(&CardView::of_action(&summary)));
    }
    for request in list(&report["requests"]) {
        let what = if request["step"] == "prepare" { "The provider's first step" } else { "The change" };
        say!(
            "\n{DIM}{what}, not sent:{DIM:#}\n{BOLD}{} {}{BOLD:#}",
            text(&request["method"]),
            text(&request["url"])
        );
        for (name, value) in request["headers"].as_object().into_iter().flatten() {
            say!("{name}: {}", text(value));
        }
        if request["body"] != "" {
            say!("\n{}", text(&request["body"]));
        }
    }
    if let Some(result) = report.get("result") {
        say!("\nThe agent would get: {}", text(result));
    }
    if let Some(error) = report.get("error") {
        say!("\n{RED}Refused as {}:{RED:#} {}.", text(&error["code"]), text(&error["message"]));
    }
    Exit::Done
}

async fn record(
    bench: &Bench,
    service: &Service,
    action: &Action,
    args: samples::Args,
    explanation: &Explanation,
) -> Result<()> {
    let Ok(ending) = &explanation.ending else {
        return Err(Failure::new("nothing was recorded, because a sample must be a call that goes through"));
    };
    let path = Samples::beside(Path::new(&service.source.file));
    let mut samples = if path.exists() { Samples::load(&path, service)? } else { Samples::default() };
    let sample = samples.actions.entry(short_name(action).to_owned()).or_default();
    let mask = |value| masked(explanation, value);
    sample.reads.clear();
    // The drill needs the list as well, to put a namesake in it.
    if let Ending::Card(card, _) = ending
        && let Some(args) = card.targets.first().and_then(|target| by_name(action, &args, target))
    {
        sample.record(service, &bench.explain(&action.name, &args).await.steps, mask);
    }
    sample.record(service, &explanation.steps, mask);
    sample.args = serde_json::from_value(mask(args.into()))?;
    sample.now = Some(Clock::system().now());
    samples.save(&path)?;
    tell!(
        "\nRecorded in {}. It holds the provider's data, so read it before you share it.",
        inert(&path.to_string_lossy(), 1_000)
    );
    Ok(())
}
