//! Agents, an approver, other users of the provider, the clock and the power supply, all at random.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifmatch::base::{Clock, Durability, Id, Limits};
use ifmatch::gate::{Approver, ApproverDecision, Gate, Options, Proposal};
use ifmatch::ledger::{Decision, Location, Settlement, Status, Targets};
use ifmatch::policy::Catalog;
use ifmatch_vault::{Agent, Contents, Digest, Secret, SessionMode};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::grants::MARKED_SERVERS;
use super::judge;
use super::world::{Card, NARROW_CREDENTIAL, ORIGIN, Record, World};
use crate::support::postgres;
use crate::support::yard::{CREDENTIAL, Yard};

const SERVERS: [&str; 5] = ["s1", "s2", "s3", "s4", "s5"];

#[derive(Clone)]
pub struct Actors {
    pub world: World,
    /// The replica that this actor talks to.
    pub gate: Arc<Gate>,
    replicas: Vec<Arc<Gate>>,
    pub approver: Approver,
    pub sessions: Vec<String>,
    /// The vault, which outlasts a crash.
    contents: Arc<Mutex<Contents>>,
    catalog: Catalog,
}

/// Lives one history, judges it, and returns the kinds of thing that happened in it.
pub fn live(seed: u64, catalog: &Catalog, database: Option<&str>) -> Vec<String> {
    if let Some(url) = database {
        postgres::psql(url, &["-c", "DROP SCHEMA public CASCADE; CREATE SCHEMA public"]);
    }
    let (folder, contents) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(contents())));
    let mut yard = Yard::default();
    SERVERS[2..].iter().chain(&MARKED_SERVERS).for_each(|id| yard.add("server", id, id));
    let (cards, sessions_ended, clock_shifts, reads, received, late) = Default::default();
    let (rng, clock) = (fastrand::Rng::with_seed(seed), Clock::system());
    let record = Record {
        rng,
        yard,
        run: 0,
        clock,
        cards,
        grant: None,
        sessions_ended,
        clock_shifts,
        reads,
        received,
        late,
        read_at: Vec::new(),
        crashes_in_flight: 0,
        pauses: Vec::new(),
        events: Default::default(),
        calm: false,
    };
    let world = World(Arc::new(Mutex::new(record)), Arc::default());

    let (mut wall, mut sessions, mut details) =
        (Timestamp::from_second(1_800_000_000).unwrap(), Vec::new(), Vec::new());
    let names: &[&str] = if database.is_some() { &["rep_a", "rep_b"] } else { &["single"] };
    let logs: Vec<_> = names.iter().map(|name| folder.path().join(name)).collect();
    let stormy_runs = 1 + world.below(2);
    for run in 0..=stormy_runs {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let clock = Clock::simulated(wall);
            {
                let mut record = world.record();
                (record.run, record.clock, record.calm) = (run, clock.clone(), run == stormy_runs);
            }
            let vault = contents.lock().unwrap().clone();
            let mut replicas = Vec::new();
            for (name, log) in names.iter().zip(&logs) {
                let ledger = match database {
                    Some(url) => postgres::location(url, name),
                    None => folder.path().join("ledger.db").into(),
                };
                replicas.push(start(ledger, log, &world, clock.clone(), &vault, catalog).await);
            }
            let gate = replicas[0].clone();
            while sessions.len() < 2 {
                sessions.push(
                    json_of(gate.agent.sessions.open_session("agent", Ok(None)).await)["token"]
                        .as_str()
                        .unwrap()
                        .to_owned(),
                );
            }
            for other in &replicas[1..] {
                other.catch_up().await;
            }
            let actors = Actors {
                world: world.clone(),
                approver: gate.operator.approver("approver").unwrap(),
                gate,
                replicas,
                sessions: sessions.clone(),
                contents: contents.clone(),
                catalog: catalog.clone(),
            };
            if run == stormy_runs {
                details = actors.wind_down().await;
            } else {
                tokio::select! { biased; () = world.1.notified() => {}, () = actors.storm() => {} }
            }
            wall = clock.now() + SignedDuration::from_secs([1, 1, 900][world.below(3)]);
        });
        // Dropping the runtime is the crash.
    }
    judge::judge(&world.record(), &details, &logs, &contents.lock().unwrap().root_key)
}

fn contents() -> Contents {
    let mut contents = Contents::generate();
    contents.secrets.insert("yard".into(), Secret::new(CREDENTIAL.to_owned().into(), vec![ORIGIN.into()]));
    contents.agents.insert(
        "agent".into(),
        Agent {
            token_hash: Digest::of("agent"),
            allow: vec!["*".into()],
            sessions: SessionMode::Auto,
            owner: None,
        },
    );
    contents
        .approvers
        .insert("approver".into(), ifmatch_vault::Approver::new(Digest::of("approver"), vec!["*".into()]));
    contents
}

async fn start(
    ledger: Location,
    log: &Path,
    world: &World,
    clock: Clock,
    contents: &Contents,
    catalog: &Catalog,
) -> Arc<Gate> {
    let options = Options {
        spool: std::env::temp_dir(),
        ledger,
        audit: log.to_owned(),
        operator_url: String::new(),
        limits: Limits { service_calls: 3, ..Limits::default() },
        clock,
        durability: Durability::Simulated,
        dialer: Arc::new(world.clone()),
        vault: None,
    };
    Gate::start(options, contents.clone(), catalog.clone()).await.unwrap()
}

fn json_of(reply: ifmatch::gate::Reply) -> Value {
    serde_json::from_slice(&reply.into_json()).unwrap()
}

impl Actors {
    pub fn on_any_replica(&self) -> Self {
        match &self.replicas[..] {
            [_] => self.clone(),
            replicas => Self { gate: replicas[self.world.below(replicas.len())].clone(), ..self.clone() },
        }
    }

    fn is_shared(&self) -> bool {
        self.replicas.len() > 1
    }

    async fn sweep(&self) {
        for replica in &self.replicas {
            replica.sweep().await.unwrap();
        }
    }

    /// A few agents each see a proposal through while the world moves. It ends at a random moment.
    async fn storm(&self) {
        for _ in 0..1 + self.world.below(3) {
            tokio::spawn(self.on_any_replica().errand());
        }
        if self.world.below(5) == 0 {
            tokio::spawn(self.on_any_replica().work_under_a_grant());
        }
        for _ in 0..2 + self.world.below(5) {
            self.world.dawdle(250).await;
            self.on_any_replica().meddle().await;
        }
    }

    async fn errand(self) {
        let world = &self.world;
        world.dawdle(100).await;
        let (reference, session, first) =
            (world.below(usize::MAX).to_string(), world.below(2), world.below(3));
        let (operation, mut args) = match world.below(7) {
            4 => ("yard.shrink", json!({ "team": "green", "id": "s5" })),
            0 => ("yard.stop_server", json!({ "team": "green", "id": SERVERS[first] })),
            1 => ("yard.delete_bucket", json!({ "team": "green", "name": "logs" })),
            2 => ("yard.order", json!({ "id": "green", "item": reference })),
            3 => ("yard.delete_servers", json!({ "team": "green", "ids": SERVERS[first..first + 3] })),
            _ => ("yard.delete_server", json!({ "team": "green", "id": SERVERS[first] })),
        };
        args["ref"] = reference.as_str().into();
        // A first call that needs nobody has no card to be judged against.
        if operation == "yard.shrink" && !world.record().events.insert("approval that varies") {
            return;
        }
        let answer = self.call(session, operation, &args, None).await;
        if answer["status"] != "confirmation_required" {
            return;
        }
        let made = world.record().now();
        let card = Card {
            answer: answer.clone(),
            session,
            made,
            approved: None,
            denied: false,
            confirmed: None,
            settled: false,
        };
        world.record().cards.insert(reference.clone(), card);
        for decision in [Decision::Approve, Decision::Deny] {
            if world.below(8) < if decision == Decision::Approve { 7 } else { 1 } {
                tokio::spawn(self.on_any_replica().decide(reference.clone(), decision));
            }
        }
        for _ in 0..1 + world.below(3) {
            let (actors, reference, args, code) = (
                self.on_any_replica(),
                reference.clone(),
                args.clone(),
                answer["confirm"].as_str().unwrap().to_owned(),
            );
            tokio::spawn(async move {
                // A late one is what an agent sends after a lost answer.
                actors.world.dawdle([150, 150, 600][actors.world.below(3)]).await;
                let caller = if actors.world.below(6) == 0 { 1 - session } else { session };
                if caller == session {
                    let mut record = actors.world.record();
                    let reads = record.reads.len();
                    record.cards.get_mut(&reference).unwrap().confirmed.get_or_insert(reads);
                }
                // Some callers hang up part-way.
                let patience = Duration::from_millis([30, 60_000, 60_000][actors.world.below(3)]);
                let _ =
                    tokio::time::timeout(patience, actors.call(caller, operation, &args, Some(code))).await;
            });
        }
    }

    pub async fn call(
        &self,
        session: usize,
        operation: &str,
        args: &Value,
        confirm: Option<String>,
    ) -> Value {
        let Ok(caller) = self.gate.agent.sessions.caller(&self.sessions[session]) else { return Value::Null };
        let wait = Duration::from_secs(u64::from(confirm.is_some()));
        json_of(
            self.gate
                .agent
                .call(
                    &caller,
                    operation,
                    Ok(Proposal { confirm, wait, ..Proposal::new(args.as_object().unwrap().clone()) }),
                )
                .await,
        )
    }

    async fn decide(self, reference: String, decision: Decision) {
        self.world.dawdle(120).await;
        let id = self.id_of(&reference);
        let digest = self.gate.operator.action_view(&id).await.unwrap().unwrap().digest;
        if decision == Decision::Approve {
            let mut record = self.world.record();
            record.cards.get_mut(&reference).unwrap().approved = Some(record.now());
        }
        let grant = self.world.record().grant_id();
        let decided = self
            .gate
            .operator
            .decide(
                &self.approver,
                &id,
                ApproverDecision { decision, digest, comment: None, assertion: None, grant: None },
            )
            .await;
        let denied = decision == Decision::Deny && decided.is_ok();
        let mut record = self.world.record();
        record.cards.get_mut(&reference).unwrap().denied |= denied;
        if denied
            && record.grant.as_ref().is_some_and(|grant| grant.session == record.cards[&reference].session)
        {
            record.end_grant(grant);
        }
    }

    async fn meddle(&self) {
        let (world, server) = (&self.world, SERVERS[self.world.below(5)]);
        match world.below(30) {
            0..3 => world.record().yard.set(server, "owner", "another"),
            3 => {
                let mut record = world.record();
                let id = format!("b{}", record.rng.u32(..));
                record.yard.things.retain(|_, thing| thing["kind"] != "bucket");
                record.yard.add("bucket", &id, "logs");
            }
            4..7 => {
                let mut record = world.record();
                record.late.pop().into_iter().for_each(|change| drop(record.apply(change)));
            }
            shift @ 7..10 => {
                let now = world.record().now();
                world.record().clock_shifts.push(now);
                world.record().events.insert("clock step");
                world.record().clock.shift_wall(SignedDuration::from_mins(if shift == 7 { 11 } else { -30 }));
                if shift == 8 {
                    tokio::time::advance(Duration::from_secs(11 * 60)).await;
                }
                if self.is_shared() {
                    // The leases may have run out.
                    self.sweep().await;
                }
            }
            10 => {
                if let Ok(caller) = self.gate.agent.sessions.caller(&self.sessions[1]) {
                    let _ = self.gate.agent.sessions.end_own_session(&caller).await;
                    let now = world.record().now();
                    world.record().sessions_ended.insert(1, now);
                }
            }
            11..15 => self.settle().await,
            15 => self.replace_secret().await,
            16..19 => self.fill_the_queue(),
            19 => self.pause_briefly().await,
            20 if self.is_shared() => {
                world.record().events.insert("database crash");
                postgres::control("restart");
            }
            _ => self.sweep().await,
        }
    }

    async fn replace_secret(&self) {
        let contents = {
            let mut contents = self.contents.lock().unwrap();
            contents
                .secrets
                .insert("yard".into(), Secret::new(NARROW_CREDENTIAL.to_owned().into(), vec![ORIGIN.into()]));
            contents.clone()
        };
        self.world.record().events.insert("replaced secret");
        let grant = self.world.record().grant_id();
        for replica in &self.replicas {
            replica.reconfigure(contents.clone(), self.catalog.clone()).await.unwrap();
        }
        self.world.record().end_grant(grant);
    }

    fn fill_the_queue(&self) {
        self.world.record().events.insert("full queue");
        for _ in 0..6 {
            let actors = self.clone();
            tokio::spawn(async move { actors.call(0, "yard.get_report", &json!({}), None).await });
        }
    }

    async fn pause_briefly(&self) {
        let grant = self.world.record().grant_id();
        self.gate.operator.set_paused(&self.approver, true, None, None).await.unwrap();
        self.world.record().end_grant(grant);
        let since = self.world.record().now();
        self.world.record().pauses.push((since, None));
        self.world.dawdle(800).await;
        // Noted first, since a change may leave as soon as it is lifted.
        let until = self.world.record().now();
        self.world.record().pauses.iter_mut().for_each(|(_, end)| *end = end.or(Some(until)));
        self.gate.operator.set_paused(&self.approver, false, None, None).await.unwrap();
    }

    async fn settle(&self) {
        let references: Vec<_> = self.world.record().cards.keys().cloned().collect();
        for reference in references {
            let (id, outcome) =
                (self.id_of(&reference), [Status::Succeeded, Status::Failed][self.world.below(2)]);
            // Noted first, since the server may crash before it answers.
            let before =
                std::mem::replace(&mut self.world.record().cards.get_mut(&reference).unwrap().settled, true);
            let settlement = Settlement { outcome, targets: Targets::All, comment: None };
            let settled = self.gate.operator.settle(&self.approver, &id, settlement).await.is_ok();
            self.world.record().cards.get_mut(&reference).unwrap().settled = before || settled;
        }
    }

    /// After the last crash: lets recovery run, and asks for each card's final state.
    async fn wind_down(&self) -> Vec<(String, Value)> {
        if self.is_shared() {
            // No replica takes over an action while its request might still be leaving.
            tokio::time::sleep(Duration::from_secs(60)).await;
            self.sweep().await;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        for replica in &self.replicas {
            replica.drain().await;
        }
        let (references, mut details): (Vec<_>, _) =
            (self.world.record().cards.keys().cloned().collect(), Vec::new());
        for reference in references {
            let detail = self.gate.operator.detail(&self.approver, &self.id_of(&reference)).await.unwrap();
            details.push((reference, json!(detail)));
        }
        for replica in &self.replicas {
            replica.close().await.unwrap();
        }
        details
    }

    fn id_of(&self, reference: &str) -> Id {
        self.world.record().cards[reference].answer["id"].as_str().unwrap().into()
    }
}
