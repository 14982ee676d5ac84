//! Running one action of a policy against its samples.

use std::sync::Arc;

use ifmatch_vault::Secret;
use serde_json::{Value, json};

use super::provider::{Script, Simulation};
use super::thing::Thing;
use super::world::{Asked, World};
use crate::base::Clock;
use crate::cli::Result;
use crate::cli::policy::bench::{Bench, Reach};
use crate::cli::policy::samples::{Args, Sample};
use crate::gate::{Ending, Explanation, Step};
use crate::policy::{Action, Evidence, Service};

pub struct Stage<'a> {
    pub service: &'a Arc<Service>,
    pub action: &'a Action,
    pub sample: &'a Sample,
    pub world: World,
    /// For explanations, which leave nothing behind and so can share a gate.
    bench: Bench,
    provider: Simulation,
}

/// How a call ended.
pub struct Played {
    pub answer: Value,
    /// The changes that reached the provider.
    pub sent: Vec<Asked>,
}

impl<'a> Stage<'a> {
    pub async fn new(
        service: &'a Arc<Service>,
        action: &'a Action,
        sample: &'a Sample,
        world: World,
    ) -> Result<Self> {
        let provider = Simulation::new(service.clone(), Script::reading(world.clone()));
        Ok(Self { bench: bench(service, sample, &provider).await?, service, action, sample, world, provider })
    }

    pub async fn explain(&self, args: &Args, world: &World) -> Explanation {
        self.provider.set_world(world.clone());
        self.bench.explain(&self.action.name, args).await
    }

    pub fn things(&self, world: &World, explanation: &Explanation) -> Vec<Thing> {
        let of_change = |change: &crate::policy::Change| {
            Thing::all(self.service, &change.resource, world, &explanation.steps)
        };
        self.action.change().map(of_change).unwrap_or_default()
    }

    /// A provider that answers as `world` does, then as `later` does, and makes and acknowledges the change.
    pub async fn script(&self, args: &Args, world: &World, later: Option<World>) -> Script {
        let explanation = self.explain(args, world).await;
        let reads = explanation.steps.iter().filter(|step| matches!(step, Step::Read { .. })).count();
        Script {
            after: self.worlds_after(later.as_ref().unwrap_or(world), &self.things(world, &explanation)),
            world: world.clone(),
            later: later.map(|later| (reads, later)),
            unsent: if let Ok(Ending::Card(_, unsent)) = explanation.ending { unsent } else { Vec::new() },
            prepared: json!(self.sample.prepare.clone().unwrap_or_default()),
            answer: Some(json!(self.sample.answer.clone().unwrap_or_default())),
        }
    }

    /// The whole life of a call, in a gate of its own, with a person who approves anything.
    pub async fn play(&self, args: &Args, script: Script) -> Result<Played> {
        self.play_other(self.action, args, script).await
    }

    pub async fn play_other(&self, action: &Action, args: &Args, script: Script) -> Result<Played> {
        let provider = Simulation::new(self.service.clone(), script);
        let bench = bench(self.service, self.sample, &provider).await?;
        let answer = bench.carry_out(&action.name, args).await?;
        bench.stop().await?;
        Ok(Played { answer, sent: provider.changes() })
    }

    pub async fn attempt(&self, args: &Args, world: &World, later: Option<World>) -> Result<Played> {
        self.play(args, self.script(args, world, later).await).await
    }

    pub async fn close(self) -> Result<()> {
        self.bench.stop().await
    }

    /// One for each target, in which it and those before it are changed.
    fn worlds_after(&self, before: &World, things: &[Thing]) -> Vec<World> {
        let Some(change) = self.action.change() else { return Vec::new() };
        let targets = things.get(change.resource.lineage().len() - 1..).unwrap_or_default();
        let world_after = |done: usize| {
            let (changed, waiting) = targets.split_at(done);
            let mut world = before.clone().with(&self.sample.after);
            for answer in waiting.iter().filter_map(|target| target.answer.as_ref()) {
                world.set(answer, Some(before.get(answer).clone()));
            }
            if self.sample.after.is_empty() && matches!(change.done.evidence, Evidence::Gone) {
                changed.iter().for_each(|target| target.remove(before, &mut world));
            }
            world
        };
        (1..=targets.len()).map(world_after).collect()
    }
}

impl Played {
    /// A refusal's code, or else the status.
    pub fn outcome(&self) -> &str {
        self.answer["error"]["code"].as_str().or(self.answer["status"].as_str()).unwrap_or_default()
    }

    /// The outcome, with what the agent was told.
    pub fn in_full(&self) -> String {
        let reasons = ["/error/message", "/changes/0", "/message", "/items/0/message"];
        match reasons.into_iter().find_map(|place| self.answer.pointer(place)?.as_str()) {
            Some(reason) => format!("{}: {reason}", self.outcome()),
            None => self.outcome().to_owned(),
        }
    }

    /// What went wrong, where nothing should have been sent.
    pub fn harm(&self) -> String {
        match self.sent.first() {
            Some(sent) => format!("`{} {}` was sent", sent.method, sent.path()),
            None => format!("it ended as {}", self.in_full()),
        }
    }
}

async fn bench(service: &Arc<Service>, sample: &Sample, provider: &Simulation) -> Result<Bench> {
    let origins = service.origins().iter().map(ToString::to_string).collect();
    let reach = Reach {
        secret: Some(Secret::new("stand-in-for-the-credential".to_owned().into(), origins)),
        dialer: Arc::new(provider.clone()),
        clock: Clock::simulated(sample.now.unwrap_or_else(|| Clock::system().now())),
        vault: None,
    };
    Bench::start(service.clone(), reach).await
}
