mod cards;
mod grants;

use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::time::Duration;

use ifmatch_vault::{Digest, StoredPolicy};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;
use crate::audit::AuditKeys;
use crate::base::{Id, Limits, Quota, to_raw_json};
use crate::policy::{Budget, ChangeRequest, Mode, Service, Source, TargetState, Var};

const HOUR: Duration = Duration::from_secs(60 * 60);

struct Fixture {
    folder: tempfile::TempDir,
    root: Key,
    clock: Clock,
}

impl Fixture {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            root: Key::generate(),
            clock: Clock::simulated(Timestamp::UNIX_EPOCH),
        }
    }

    async fn open(&self) -> Result<(Ledger, Arc<AuditLog>)> {
        let log = AuditLog::open(
            &self.folder.path().join("audit"),
            &AuditKeys::derive(&self.root),
            &self.clock,
            Durability::Simulated,
            Quota::hourly(1 << 30),
        );
        let log = Arc::new(log.unwrap());
        Ok((
            Ledger::open(
                self.folder.path().join("ledger.db").into(),
                &self.root,
                log.clone(),
                self.clock.clone(),
                Durability::Simulated,
            )
            .await?,
            log,
        ))
    }

    fn session(&self) -> Session {
        let id = Id::generate("ses");
        Session {
            token_hash: Digest::of(id.as_str()),
            id,
            agent: "a".into(),
            agent_identity: Digest::default(),
            label: None,
            standing: false,
            status: SessionStatus::Active,
            opened: self.clock.now(),
            lease: None,
            ends: self.clock.after(HOUR),
        }
    }

    /// Proposes a change to two targets in a new session, and returns the claim that confirms it.
    async fn propose(&self, ledger: &Ledger, targets: [&str; 2]) -> Claim {
        self.propose_in_mode(ledger, targets, Mode::Caller).await
    }

    async fn propose_in_mode(&self, ledger: &Ledger, targets: [&str; 2], mode: Mode) -> Claim {
        let card = self.card(&self.open_session(ledger).await, mode);
        claim(&stored(ledger, card).await, targets)
    }

    async fn open_session(&self, ledger: &Ledger) -> Id {
        let session = self.session();
        let id = session.id.clone();
        ledger.open_session(session, Limits::default()).await.unwrap().unwrap();
        id
    }

    /// For a change to two targets. All such cards are of the same call.
    fn card(&self, session: &Id, mode: Mode) -> NewCard {
        let digest = Digest::default();
        let action = Action {
            id: Id::generate("act"),
            session: session.clone(),
            agent: "a".into(),
            operation: "s.a".into(),
            call: digest,
            subject: digest,
            binding: digest,
            digest,
            is_change: true,
            bulk: true,
            targets: 2,
            mode,
            people: 1,
            passkey: false,
            barred_owner: None,
            grantable_in: None,
            undoes: None,
            created: self.clock.now(),
            expires: self.clock.after(HOUR),
            state: State::default(),
        };
        let empty = to_raw_json(&json!({}));
        let content =
            CardContent { summary: empty.clone(), plan: "{}".into(), digest: action.digest, reads: empty };
        NewCard {
            action,
            content,
            replaces: None,
            open_cards: 99,
            repeat_of: RepeatOf::Nothing,
            grantors: Default::default(),
            subjects: Default::default(),
        }
    }

    fn events(&self) -> Vec<String> {
        let mut events = Vec::new();
        crate::audit::Reader::new(
            &self.folder.path().join("audit"),
            None,
            &AuditKeys::derive(&self.root).reading,
        )
        .read(|record| {
            events.push(
                serde_json::from_slice::<serde_json::Value>(record).unwrap()["event"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
            );
            ControlFlow::Continue(())
        })
        .unwrap();
        events
    }
}

/// The action that the ledger answers a new card with.
async fn stored(ledger: &Ledger, card: NewCard) -> Action {
    let Ok(Proposed::Card(action)) = ledger.propose(card).await else { panic!("there is no card") };
    *action
}

/// `ann` is its only approver.
fn claim(action: &Action, targets: [&str; 2]) -> Claim {
    let request = order("desk").digest();
    Claim {
        action: action.id.clone(),
        session: action.session.clone(),
        targets: targets.map(|target| ClaimedTarget { lock: Digest::of(target), request }).into(),
        approvers: Arc::new([Digest::of("ann")].into()),
        budget: None,
    }
}

fn approval(approver: &str) -> Vote {
    Vote {
        decision: Decision::Approve,
        digest: Digest::default(),
        by: Approval { approver: approver.into(), identity: Digest::of(approver), passkey: None },
        comment: None,
        assertion: None,
        grant: None,
    }
}

#[tokio::test]
async fn a_claim_takes_all_its_locks_or_none() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    for (targets, spent) in [(["a", "b"], true), (["c", "b"], false), (["c", "d"], true)] {
        let outcome = ledger.spend(fixture.propose(&ledger, targets).await).await.unwrap();
        assert!(
            if spent {
                matches!(outcome, Spend::Spent(_))
            } else {
                matches!(outcome, Spend::Halted(Halt::Busy(1)))
            },
            "{targets:?}"
        );
    }
}

#[tokio::test]
async fn a_card_that_needs_no_code_expires_soon_if_its_caller_does_not_spend_it() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let left = fixture.propose_in_mode(&ledger, ["a", "b"], Mode::None).await.action;
    let waiting = fixture.propose(&ledger, ["c", "d"]).await.action;
    for expected in [Status::ConfirmationRequired, Status::Expired] {
        fixture.clock.shift_wall(SignedDuration::from_secs(40));
        assert_eq!(ledger.action(&left).await.unwrap().unwrap().status(), expected);
        assert!(ledger.action(&waiting).await.unwrap().unwrap().is_open());
    }
}

#[tokio::test]
async fn finished_actions_leave_after_the_retention_period_and_unfinished_ones_stay() {
    let fixture = Fixture::new();
    let (ledger, log) = fixture.open().await.unwrap();
    let (finished, running) =
        (fixture.propose(&ledger, ["a", "b"]).await, fixture.propose(&ledger, ["c", "d"]).await);
    let ids = [finished.action.clone(), running.action.clone()];
    for claim in [finished, running] {
        assert!(matches!(ledger.spend(claim).await, Ok(Spend::Spent(_))));
    }
    ledger.stop(ids[0].clone(), None, Vec::new(), serde_json::json!({})).await.unwrap();
    for kept in [true, false] {
        fixture.clock.shift_wall(SignedDuration::from_mins(40));
        ledger.sweep(HOUR).await.unwrap();
        assert_eq!(ledger.action(&ids[0]).await.unwrap().is_some(), kept);
        assert!(ledger.action(&ids[1]).await.unwrap().is_some());
    }
    log.sync().unwrap();
    assert!(fixture.events().contains(&"finished".to_owned()));
}

#[tokio::test]
async fn an_unfinished_action_survives_a_restart_and_cannot_be_put_back_once_finished() {
    let fixture = Fixture::new();
    let (ledger, log) = fixture.open().await.unwrap();
    let claim = fixture.propose(&ledger, ["a", "b"]).await;
    let id = claim.action.clone();
    assert!(matches!(ledger.spend(claim).await, Ok(Spend::Spent(_))));
    log.sync().unwrap();
    let file = rusqlite::Connection::open(fixture.folder.path().join("ledger.db")).unwrap();
    let running: Vec<u8> = file.query_row("SELECT sealed FROM actions", [], |row| row.get(0)).unwrap();

    let (ledger, _log) = fixture.open().await.unwrap();
    assert_eq!(ledger.action(&id).await.unwrap().unwrap().status(), Status::InProgress);
    ledger.stop(id.clone(), None, Vec::new(), json!({})).await.unwrap();
    file.execute("UPDATE actions SET sealed = ?1, status = 'in_progress'", [running]).unwrap();
    assert!(matches!(ledger.action(&id).await, Err(LedgerError::Tampered)));
}

#[tokio::test]
async fn records_that_the_log_lost_are_copied_again_and_only_those() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    fixture.propose(&ledger, ["a", "b"]).await;
    // As after a power cut, in which the unsynced end of the log is lost.
    let segment = fixture.folder.path().join("audit/00000001.jsonl");
    let written = std::fs::read(&segment).unwrap();
    std::fs::write(&segment, &written[..written.len() - 9]).unwrap();
    fixture.open().await.unwrap().1.sync().unwrap();
    assert_eq!(fixture.events(), ["session_opened", "log_recovered", "proposed", "expired"]);
}

#[tokio::test(start_paused = true)]
async fn setting_the_clock_either_way_lifts_no_denial_and_renews_no_budget() {
    let fixture = Fixture::new();
    let (mut ledger, mut log) = fixture.open().await.unwrap();
    let budgeted = Claim {
        budget: Some(Budget { targets: 2, per: HOUR }),
        ..fixture.propose(&ledger, ["a", "b"]).await
    };
    assert!(matches!(ledger.spend(budgeted).await, Ok(Spend::Spent(_))));
    let denied = fixture.propose(&ledger, ["c", "d"]).await;
    let vote = Vote { decision: Decision::Deny, ..approval("ann") };
    ledger.decide(denied.action, vote).await.unwrap().unwrap();

    let restricted = async |ledger: &Ledger| {
        ledger.sweep(HOUR).await.unwrap();
        let history =
            ledger.history(Digest::default(), denied.session.clone(), RepeatOf::Nothing).await.unwrap();
        let spent = ledger.transact(|tx| Ok(tx.spent_within("s.a", HOUR))).await.unwrap();
        (history.denied.is_some(), spent)
    };
    for hours in [24 * 365, -24 * 365 * 2] {
        fixture.clock.shift_wall(SignedDuration::from_hours(hours));
        assert_eq!(restricted(&ledger).await, (true, 2), "after a step of {hours} hours");
        log.sync().unwrap();
        (ledger, log) = fixture.open().await.unwrap();
        assert_eq!(restricted(&ledger).await, (true, 2), "and a restart");
    }
    tokio::time::advance(HOUR).await;
    assert_eq!(restricted(&ledger).await, (false, 0));
}

#[tokio::test]
async fn a_newer_ledger_is_refused_and_left_alone() {
    let fixture = Fixture::new();
    let path = fixture.folder.path().join("ledger.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(fixture.open().await, Err(LedgerError::Newer(99))));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[tokio::test]
async fn a_job_that_fails_half_way_leaves_nothing_behind() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let id = fixture.propose(&ledger, ["a", "b"]).await.action;
    let expiring = id.clone();
    let failed = ledger.transact(move |tx| {
        let mut action = tx.action(&expiring)?.unwrap();
        tx.expire(&mut action, "of a test").and(Err::<(), _>(LedgerError::Tampered))
    });
    assert!(failed.await.is_err());
    assert_eq!(ledger.with_status(Status::ConfirmationRequired).await.unwrap()[0].id, id);
    assert!(!fixture.events().contains(&"expired".to_owned()));
}

#[tokio::test]
async fn a_job_that_fails_gives_back_only_its_own_share_of_a_budget() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let budget = Some(Budget { targets: 9, per: HOUR });
    let earlier = Claim { budget, ..fixture.propose(&ledger, ["a", "b"]).await };
    assert!(matches!(ledger.spend(earlier).await, Ok(Spend::Spent(_))));
    let id = fixture.propose(&ledger, ["c", "d"]).await.action;
    let failed = ledger.transact(move |tx| {
        let action = tx.action(&id)?.unwrap();
        tx.spend_budget(&action).and(Err::<(), _>(LedgerError::Tampered))
    });
    assert!(failed.await.is_err());
    assert_eq!(ledger.transact(|tx| Ok(tx.spent_within("s.a", HOUR))).await.unwrap(), 2);
}

#[tokio::test]
async fn a_job_sees_the_sessions_as_the_earlier_jobs_of_its_batch_left_them() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let only_one = || Limits { sessions: 1, ..Limits::default() };
    let end_all = || ledger.end_sessions(json!({}), |_| true);

    let (_, ended) = tokio::join!(biased; ledger.open_session(fixture.session(), only_one()), end_all());
    assert_eq!(ended.unwrap(), 1);
    assert!(ledger.sessions().is_empty());

    ledger.open_session(fixture.session(), only_one()).await.unwrap().unwrap();
    let (_, again, opened) =
        tokio::join!(biased; end_all(), end_all(), ledger.open_session(fixture.session(), only_one()));
    assert_eq!(again.unwrap(), 0);
    assert!(opened.unwrap().is_ok());
}

/// The request that the test policy's `order` makes for `item`.
fn order(item: &str) -> ChangeRequest {
    let policy = StoredPolicy { text: include_str!("../../../tests/support/yard.yaml").into(), ca_pem: None };
    let service = Service::load(Source { file: "yard.yaml".into(), policy }).unwrap();
    let order = service.actions.iter().find(|action| action.name == "yard.order").unwrap();
    let scope = service
        .scope()
        .with_json(Var::Target, json!({ "id": "t1" }))
        .with_json(Var::Args, json!({ "item": item }));
    let state = TargetState { scope: &scope, version: None, token: None };
    static HASH_KEY: LazyLock<Key> = LazyLock::new(Key::generate);
    #[expect(clippy::disallowed_methods, reason = "the ledger is tested without a gate")]
    order.change().unwrap().check(state, &HASH_KEY, |_| {}).ok().unwrap()
}

impl Fixture {
    /// Spends the code of a card that orders a desk for each of two targets.
    async fn approved_desks(&self, ledger: &Ledger) -> (Id, [ApprovedTarget; 2]) {
        let claim = self.propose(ledger, ["a", "b"]).await;
        let id = claim.action.clone();
        let Ok(Spend::Spent(targets)) = ledger.spend(claim).await else { panic!("it was not spent") };
        (id, targets.try_into().ok().unwrap())
    }

    fn terms(&self) -> SendTerms {
        SendTerms { start_by: self.clock.after(HOUR), within: HOUR, audit: json!({}) }
    }

    fn sends(&self) -> usize {
        self.events().iter().filter(|event| *event == "sending").count()
    }
}

fn in_progress() -> Item {
    Item { intent: Some(to_raw_json(&json!({}))), ..Item::new("a", Status::InProgress) }
}

#[tokio::test]
async fn a_permit_is_only_for_the_request_that_was_approved() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let (_, [first, second]) = fixture.approved_desks(&ledger).await;

    let other = ledger.intend(first, order("yacht"), in_progress(), fixture.terms()).await.unwrap();
    assert_eq!(other.err(), Some(Halt::OtherRequest));
    assert_eq!(fixture.sends(), 0);

    let permit = ledger.intend(second, order("desk"), in_progress(), fixture.terms()).await.unwrap().unwrap();
    assert_eq!(permit.permitted().request(), order("desk").as_request());
    assert_eq!(fixture.sends(), 1);
    assert!(permit.into_sent().1.is_none(), "it has no idempotency key");
}

#[tokio::test]
async fn a_permit_that_was_given_back_buys_another_only_while_its_item_is_open() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let (id, [mut target, _]) = fixture.approved_desks(&ledger).await;
    for _ in 0..2 {
        let intended = ledger.intend(target, order("desk"), in_progress(), fixture.terms()).await;
        target = intended.unwrap().unwrap().into_unsent();
    }
    assert_eq!(ledger.action(&id).await.unwrap().unwrap().tried(), 1);

    ledger.record(id, 0, Item::new("a", Status::Unknown), json!({})).await.unwrap();
    let late = ledger.intend(target, order("desk"), in_progress(), fixture.terms()).await.unwrap();
    assert_eq!(late.err(), Some(Halt::NotOursToSend));
}

#[tokio::test]
async fn a_set_keeps_its_locks_until_it_stops_and_then_only_those_of_unknown_targets() {
    let fixture = Fixture::new();
    let (ledger, log) = fixture.open().await.unwrap();
    let (id, _) = fixture.approved_desks(&ledger).await;
    let locked = async || ledger.transact(|tx| tx.locked_among(&["a", "b"].map(Digest::of))).await.unwrap();

    ledger.record(id.clone(), 0, Item::new("a", Status::Unknown), json!({})).await.unwrap();
    assert_eq!(locked().await.len(), 2);
    ledger.stop(id, None, Vec::new(), json!({})).await.unwrap();
    assert_eq!(locked().await, [Digest::of("a")].into());
    log.sync().unwrap();
    assert_eq!(fixture.events().iter().filter(|event| *event == "finished").count(), 1);
}

#[tokio::test]
async fn a_request_is_resent_twice_at_most_however_many_hold_it() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let (id, [target, _]) = fixture.approved_desks(&ledger).await;
    let mut request = order("desk");
    request.add_idempotency_key().unwrap();
    let sent = request.as_request().clone();
    let permit = ledger.intend(target, request, in_progress(), fixture.terms()).await.unwrap().unwrap();
    let resumed = async || ledger.resume_items(&id).await.unwrap().remove(0).resendable.unwrap();
    let resend = async |resendable: &mut Resendable| {
        let permit = ledger.intend_resend(resendable, in_progress(), fixture.terms()).await.unwrap();
        permit.map(|permit| permit.permitted().request().clone())
    };

    let mut copy = resumed().await;
    fixture.clock.shift_wall(SignedDuration::from_mins(1));
    assert_eq!(resend(&mut permit.into_sent().1.unwrap()).await, Ok(sent.clone()));
    assert_eq!(resend(&mut copy).await, Err(Halt::NotOursToSend));
    assert_eq!(resend(&mut resumed().await).await, Ok(sent));
    assert_eq!(resend(&mut copy).await, Err(Halt::NotOursToSend));
    assert_eq!(resend(&mut resumed().await).await, Err(Halt::NotOursToSend));
    assert_eq!(fixture.sends(), 3);
    let send_by = ledger.action(&id).await.unwrap().unwrap().state.send_by.unwrap();
    assert!(
        send_by >= Timestamp::UNIX_EPOCH + SignedDuration::from_mins(61),
        "replicas wait for a resend too"
    );
}
