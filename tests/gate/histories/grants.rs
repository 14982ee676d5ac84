//! A grant in a history: an agent that uses it and repeats its calls, and what must be true of their changes.

use std::collections::BTreeSet;
use std::time::Duration;

use ifmatch::base::Id;
use ifmatch::gate::{ApproverDecision, Proposal};
use ifmatch::ledger::{Decision, GrantScope, GrantTerms};
use serde_json::{Value, json};

use super::actors::Actors;
use super::judge::was_just_shifted;
use super::world::{Received, Record, TimelineEntry};

pub const MARK: &str = "
  mark:
    target: server
    require: any
    effect: Marks ${target.name}.
    reversible: true
    grantable: true
    cascade: none
    guard: if-match
    request:
      method: PATCH
      path: /teams/${parent.id}/servers/${target.id}
      json: { state: marked }
    done: ${it.state == \"marked\"}
";
pub const MARKED_SERVERS: [&str; 4] = ["m1", "m2", "m3", "m4"];
/// What begins the `ref` of each call that hopes for the grant, followed by its session.
const REF: &str = "mark-";
const TERMS: GrantTerms = GrantTerms { minutes: 5, targets: 2, scope: GrantScope::Operation };

/// A history has at most one.
pub struct Grant {
    pub session: usize,
    /// When its approver began to give it.
    pub begun: TimelineEntry,
    /// Known once it has been given.
    pub id: Option<Id>,
    pub ended: Option<TimelineEntry>,
}

impl Actors {
    pub async fn work_under_a_grant(self) {
        let world = &self.world;
        if !world.record().events.insert("grant asked for") {
            return;
        }
        let session = world.below(2);
        let card = self.call(session, "yard.mark", &args(MARKED_SERVERS[0], "card"), None).await;
        let Some(id) = card["id"].as_str().map(Id::from) else { return };
        let digest = self.gate.operator.action_view(&id).await.unwrap().unwrap().digest;
        let begun = world.record().now();
        world.record().grant = Some(Grant { session, begun, id: None, ended: None });
        let verdict = ApproverDecision {
            decision: Decision::Approve,
            digest,
            comment: None,
            assertion: None,
            grant: Some(TERMS),
        };
        let given = self.gate.operator.decide(&self.approver, &id, verdict).await;
        world.record().grant.as_mut().unwrap().id = given.ok().flatten();

        for server in MARKED_SERVERS {
            let caller = if world.below(5) == 0 { 1 - session } else { session };
            for _ in 0..1 + world.below(2) {
                tokio::spawn(self.on_any_replica().mark(caller, server));
            }
        }
        if world.below(3) == 0 {
            world.dawdle(300).await;
            let Some(id) = world.record().grant_id() else { return };
            if self.gate.operator.revoke_grant(&self.approver, &id).await.is_ok() {
                world.record().end_grant(Some(id));
            }
        }
    }

    async fn mark(self, session: usize, server: &str) {
        self.world.dawdle(400).await;
        let Ok(caller) = self.gate.agent.sessions.caller(&self.sessions[session]) else { return };
        let args = args(server, &format!("{REF}{session}")).as_object().unwrap().clone();
        let proposal = Proposal { key: Some(server.into()), ..Proposal::new(args) };
        let patience = Duration::from_millis([30, 60_000][self.world.below(2)]);
        let _ =
            tokio::time::timeout(patience, self.gate.agent.call(&caller, "yard.mark", Ok(proposal))).await;
    }
}

impl Record {
    pub fn grant_id(&self) -> Option<Id> {
        self.grant.as_ref()?.id.clone()
    }

    /// Notes something that ends a grant. `given` is the grant as it was known before that began.
    pub fn end_grant(&mut self, given: Option<Id>) {
        let now = self.now();
        if let (Some(grant), Some(_)) = (&mut self.grant, given) {
            grant.ended.get_or_insert(now);
        }
    }
}

pub fn is_under_a_grant(change: &Received) -> bool {
    change.request.query("ref").unwrap().starts_with(REF)
}

/// Promises 5 to 7 and 9 for the changes that had no card of their own. Returns what kinds of thing happened.
pub fn judge(record: &Record, intents: &[Value]) -> Vec<&'static str> {
    let changes: Vec<_> = record.received.iter().filter(|change| is_under_a_grant(change)).collect();
    for change in &changes {
        let grant = record.grant.as_ref().unwrap_or_else(|| panic!("5: sent with no grant: {change:?}"));
        let is_before =
            |moment: &TimelineEntry| (moment.run, moment.instant) < (change.at.run, change.at.instant);
        assert_eq!(
            change.request.query("ref"),
            Some(format!("{REF}{}", grant.session)),
            "5: another session's"
        );
        assert_eq!(change.at.run, grant.begun.run, "5: a grant outlived a restart: {change:?}");
        assert!(!grant.ended.as_ref().is_some_and(is_before), "5: sent after its grant ended: {change:?}");
        assert!(
            !record.sessions_ended.get(&grant.session).is_some_and(is_before),
            "5: its session had ended"
        );
        let age = change.at.instant - grant.begun.instant;
        assert!(
            was_just_shifted(record, change) || age <= Duration::from_mins(TERMS.minutes.into()),
            "5: its time had run out: {change:?}"
        );
        assert!(change.request.header("if-match").is_some(), "6: sent with no guard: {change:?}");
        assert!(
            intents.iter().any(|intent| intent["path"] == change.request.path()),
            "9: no intent: {change:?}"
        );
    }
    let distinct: BTreeSet<_> = changes.iter().map(|change| &change.request.target).collect();
    assert_eq!(distinct.len(), changes.len(), "7: a call was sent twice under one key");
    assert!(changes.len() <= TERMS.targets, "5: the grant was overdrawn");

    let mut seen = Vec::new();
    seen.extend((changes.len() == TERMS.targets).then_some("grant used up"));
    seen.extend(record.grant.as_ref().and_then(|grant| grant.ended).map(|_| "grant ended"));
    seen
}

fn args(server: &str, reference: &str) -> Value {
    json!({ "team": "green", "id": server, "ref": reference })
}
