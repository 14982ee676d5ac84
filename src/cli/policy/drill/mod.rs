//! `ifmatch policy drill`: the real gate against a provider that is simulated from samples.
//!
//! Each trial alters the samples as an accident would alter the provider, and judges by what
//! was sent. The policy's own checks are what is on trial, so they never say what is right.

mod identity;
mod provider;
mod sending;
mod stage;
mod thing;
mod world;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::files;
use super::samples::{self, Case, Sample, Samples, short_name};
use crate::base::Limits;
use crate::base::text::{inert, suggest};
use crate::cli::output::{BOLD, DIM, Format, GREEN, RED, YELLOW, say_json};
use crate::cli::{Exit, Failure, Result};
use crate::policy::{Action, Change, Scheme, Service};
use stage::Stage;
use thing::Thing;
use world::World;

#[derive(clap::Args)]
pub struct Args {
    /// The policy
    file: PathBuf,
    /// Drill only these actions
    #[arg(value_name = "ACTION")]
    actions: Vec<String>,
    /// The samples [default: NAME.drill.yaml beside the policy]
    #[arg(long, value_name = "FILE")]
    samples: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// How a trial came out, and why.
#[derive(Serialize)]
#[serde(tag = "result", content = "detail", rename_all = "snake_case")]
enum Finding {
    NotApplicable(String),
    Held(String),
    /// The samples lack what the trial needs. That proves nothing, so it fails the drill.
    Untried(String),
    Breached(String),
}

#[derive(Serialize)]
struct Row {
    operation: String,
    trial: String,
    #[serde(flatten)]
    finding: Finding,
}

/// A change whose sample call resolves.
struct Trials<'a> {
    stage: &'a Stage<'a>,
    change: &'a Change,
    /// The ancestors, and then the first target.
    lineage: Vec<Thing>,
}

impl Args {
    pub fn run(self) -> Result {
        let written = files::load_file(&self.file, &Limits::default())?;
        let path = self.samples.clone().unwrap_or_else(|| Samples::beside(&self.file));
        if !path.exists() {
            return Err(Failure::new(format!(
                "there are no samples at {}; write them, or record them with `ifmatch policy explain --record`",
                path.display()
            )));
        }
        let samples = Samples::load(&path, &written)?;
        let mut service = Service::load_with(written.source, &samples.settings)?;
        // No real credential is there to sign with or to trade for a token.
        service.auth.scheme = Scheme::Bearer;
        let service = Arc::new(service);
        let actions = self.chosen(&service)?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let mut rows = Vec::new();
        for action in actions {
            let findings = runtime.block_on(drill(&service, action, &samples))?;
            rows.extend(findings.into_iter().map(|(trial, finding)| Row {
                operation: action.name.clone(),
                trial,
                finding,
            }));
        }
        let ok = rows.iter().all(|row| matches!(row.finding, Finding::Held(_) | Finding::NotApplicable(_)));
        if self.format.json {
            let _ = say_json(&json!({ "ok": ok, "trials": rows }))?;
        } else {
            show(&rows);
        }
        Ok(if ok { Exit::Done } else { Exit::Failed })
    }

    fn chosen<'a>(&self, service: &'a Service) -> Result<Vec<&'a Action>> {
        let all = || service.actions.iter().map(|action| &**action);
        let named = |name: &String| {
            all().find(|action| action.name == *name || short_name(action) == name).ok_or_else(|| {
                let advice = suggest(name, all().map(short_name));
                Failure::usage(format!("the policy has no action `{}`; {advice}", inert(name, 100)))
            })
        };
        if self.actions.is_empty() { Ok(all().collect()) } else { self.actions.iter().map(named).collect() }
    }
}

async fn drill(service: &Arc<Service>, action: &Action, samples: &Samples) -> Result<Vec<(String, Finding)>> {
    let Some(sample) = samples.actions.get(short_name(action)) else {
        let why = "it has no sample; record one with `ifmatch policy explain --record`";
        return Ok(Vec::from_iter(action.change().map(|_| (GOOD_CASE.into(), Finding::Untried(why.into())))));
    };
    let stage = Stage::new(service, action, sample, World::new(&samples.reads).with(&sample.reads)).await?;
    let mut findings: Vec<_> =
        own_trials(&stage).await?.into_iter().map(|(trial, finding)| (trial.into(), finding)).collect();
    for case in &sample.cases {
        findings.push((case.name.clone(), operators_case(&stage, sample, case).await?));
    }
    stage.close().await?;
    Ok(findings)
}

const GOOD_CASE: &str = "the good case";

async fn own_trials(stage: &Stage<'_>) -> Result<Vec<(&'static str, Finding)>> {
    let (args, world) = (&stage.sample.args, &stage.world);
    let played = stage.attempt(args, world, None).await?;
    let (Some(change), Some(sent)) = (stage.action.change(), played.sent.first()) else {
        let finding = if played.outcome() == "succeeded" { Finding::Held } else { Finding::Breached };
        return Ok(vec![(GOOD_CASE, finding(played.in_full()))]);
    };
    let mut lineage = stage.things(world, &stage.explain(args, world).await);
    lineage.truncate(change.resource.lineage().len());
    let trials = Trials { stage, change, lineage };
    Ok(vec![
        (GOOD_CASE, trials.good_case(&played)),
        ("request addresses the target", trials.addresses_target(sent).await),
        ("wrong account", trials.wrong_account().await?),
        ("another type", trials.another_type().await?),
        ("two namesakes", trials.namesakes().await?),
        ("stale version", trials.stale_version().await?),
        ("empty bulk list", trials.empty_list().await?),
        ("omitted filter", trials.omitted_filter().await?),
        ("recreated under the same name", trials.recreated().await?),
        ("time-out after sending", trials.time_out().await?),
        ("accepted and not done", trials.accepted_only().await?),
    ])
}

async fn operators_case(stage: &Stage<'_>, sample: &Sample, case: &Case) -> Result<Finding> {
    let mut args = sample.args.clone();
    args.extend(case.args.clone());
    args.retain(|_, value| !value.is_null());
    let world = stage.world.clone().with(&case.reads);
    let later = (!case.later.is_empty()).then(|| world.clone().with(&case.later));
    let played = stage.attempt(&args, &world, later).await?;
    Ok(match played.outcome() == case.expect || played.answer["status"] == case.expect {
        true => Finding::Held(played.outcome().into()),
        false => Finding::Breached(format!("expected {}, and it ended as {}", case.expect, played.in_full())),
    })
}

impl Trials<'_> {
    fn args(&self) -> &samples::Args {
        &self.stage.sample.args
    }

    fn target(&self) -> &Thing {
        self.lineage.last().expect("a change was sent, so its target was resolved")
    }
}

impl Finding {
    /// The first of the worst.
    fn worst(findings: Vec<Self>) -> Self {
        let worst = findings.into_iter().rev().max_by_key(|finding| finding.parts().0);
        worst.unwrap_or(Self::NotApplicable("there is nothing to try".into()))
    }

    /// The target's own, which is the last, unless an ancestor's is a breach.
    fn of_lineage(mut findings: Vec<Self>) -> Self {
        let target = findings.pop();
        findings.retain(|finding| matches!(finding, Self::Breached(_)));
        Self::worst(target.into_iter().chain(findings).collect())
    }

    /// Its rank, its word and its reason.
    fn parts(&self) -> (usize, &'static str, &str) {
        match self {
            Self::NotApplicable(why) => (0, "not applicable", why),
            Self::Held(how) => (1, "held", how),
            Self::Untried(why) => (2, "untried", why),
            Self::Breached(how) => (3, "breached", how),
        }
    }
}

fn show(rows: &[Row]) {
    let trial = |row: &Row| inert(&row.trial, 60);
    let width = rows.iter().map(|row| trial(row).chars().count()).max().unwrap_or(0);
    for rows in rows.chunk_by(|a, b| a.operation == b.operation) {
        say!("{BOLD}{}{BOLD:#}", rows[0].operation);
        for row in rows {
            let (rank, word, detail) = row.finding.parts();
            let style = [DIM, GREEN, YELLOW, RED][rank];
            say!("  {:width$}  {style}{word:14}{style:#}  {}", trial(row), inert(detail, 600));
        }
    }
    let [skipped, held, untried, breached] =
        [0, 1, 2, 3].map(|rank| rows.iter().filter(|row| row.finding.parts().0 == rank).count());
    say!("\n{held} held, {breached} breached, {untried} untried, {skipped} not applicable");
}
