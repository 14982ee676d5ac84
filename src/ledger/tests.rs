use std::ops::ControlFlow;
use std::time::Duration;

use ifmatch_vault::Digest;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;
use crate::audit::AuditKeys;
use crate::base::{Id, Limits};
use crate::policy::Mode;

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

    /// Proposes a change to two targets in a new session, and returns the claim that confirms it.
    async fn propose(&self, ledger: &Ledger, targets: [&str; 2]) -> Claim {
        let (id, session, digest, now, ends) = (
            Id::generate("act"),
            Id::generate("ses"),
            Digest::default(),
            self.clock.now(),
            self.clock.after(HOUR),
        );
        let opened = Session {
            id: session.clone(),
            token_hash: Digest::of(session.as_str()),
            agent: "a".into(),
            agent_identity: digest,
            label: None,
            standing: false,
            status: SessionStatus::Active,
            opened: now,
            ends,
        };
        ledger.open_session(opened, Limits::default()).await.unwrap().unwrap();
        let action = Action {
            id: id.clone(),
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
            mode: Mode::Caller,
            people: 1,
            passkey: false,
            created: now,
            expires: ends,
            state: State::default(),
        };
        let card = NewCard {
            action,
            summary: b"{}".to_vec(),
            plan: b"{}".to_vec(),
            replaces: None,
            audit: json!({}),
            open_cards: 9,
        };
        assert!(matches!(ledger.propose(card).await, Ok(Proposed::Card(_))));
        Claim {
            action: id,
            session,
            locks: targets.map(Digest::of).into(),
            approvers: Arc::default(),
            budget: None,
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
