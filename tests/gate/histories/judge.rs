//! Holds what the provider recorded against what people decided and what the gate reports.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use ifmatch::audit::{self, AuditKeys};
use ifmatch_vault::Key;
use jiff::Timestamp;
use serde_json::Value;

use super::grants;
use super::world::{Received, Record, TimelineEntry};

const LONGEST_SINCE_RE_READ: Duration = Duration::from_secs(30);
const CARD_LIFE: Duration = Duration::from_secs(10 * 60);

pub fn judge(record: &Record, details: &[(String, Value)], logs: &[PathBuf], root: &Key) -> Vec<String> {
    let mut intents = Vec::new();
    for log in logs {
        audit::Reader::new(log, None, &AuditKeys::derive(root).reading)
            .read(|line| {
                if line.starts_with(br#"{"event":"sending""#) {
                    intents.push(serde_json::from_slice::<Value>(line).unwrap());
                }
                ControlFlow::Continue(())
            })
            .expect("the chain verifies");
    }

    let mut seen = BTreeSet::new();
    for (n, change) in
        record.received.iter().enumerate().filter(|(_, change)| !grants::is_under_a_grant(change))
    {
        let earlier: Vec<_> = record.received[..n]
            .iter()
            .filter(|other| other.request.target == change.request.target)
            .collect();
        approved_and_alive(record, change, earlier.is_empty());
        guarded(record, change);
        let key = change.request.header("idempotency-key");
        assert!(
            earlier.iter().all(|other| key.is_some() && other.request.header("idempotency-key") == key),
            "7: sent twice: {change:?}"
        );
        assert!(earlier.len() < 3, "7: resent more than twice: {change:?}");
        let action = &change.card.as_ref().unwrap().answer["id"];
        let recorded = intents
            .iter()
            .filter(|intent| intent["action"] == *action && intent["path"] == change.request.path());
        assert!(recorded.count() > earlier.len(), "9: sent with no intent on record: {change:?}");
        seen.extend((!earlier.is_empty()).then(|| "resent".to_owned()));
    }
    for (reference, detail) in details {
        reported_truly(record, reference, detail);
        seen.insert(detail["status"].as_str().unwrap().to_owned());
        seen.extend(record.cards[reference].settled.then(|| "settled".to_owned()));
        seen.extend(
            detail["items"]
                .as_array()
                .unwrap()
                .iter()
                .any(|item| item["uncertain"] == true && item["status"] == "succeeded")
                .then(|| "uncertain".to_owned()),
        );
    }
    seen.extend(grants::judge(record, &intents).into_iter().map(str::to_owned));
    seen.extend(record.events.iter().map(ToString::to_string));
    seen.extend((record.crashes_in_flight > 0).then(|| "crash in flight".to_owned()));
    seen.into_iter().collect()
}

/// Promise 5. Within one instant the order of events is open, so only a later one counts as late.
fn approved_and_alive(record: &Record, change: &Received, first: bool) {
    let card = change.card.as_ref().unwrap_or_else(|| panic!("5: sent with no card: {change:?}"));
    let now = change.at;
    assert!(
        card.approved.is_some() || card.answer["summary"]["approval"] == "caller",
        "5: sent unapproved: {change:?}"
    );
    assert!(card.confirmed.is_some(), "5: sent unconfirmed by its own session: {change:?}");
    assert!(
        !record.cards[&change.request.query("ref").unwrap()].denied,
        "5: sent, though a denial was accepted: {change:?}"
    );
    assert!(!first || now.run == card.made.run, "5: a card outlived a restart: {change:?}");
    let ended = record
        .sessions_ended
        .get(&card.session)
        .is_some_and(|end| (end.run, end.instant) < (now.run, now.instant));
    assert!(!ended, "5: sent after its session ended: {change:?}");
    let is_before = |moment: &TimelineEntry| (moment.run, moment.instant) < (now.run, now.instant);
    let paused = record.pauses.iter().any(|(since, until)| {
        is_before(since) && until.is_none_or(|until| (now.run, now.instant) < (until.run, until.instant))
    });
    assert!(!paused, "sent during a pause: {change:?}");
    let expires: Timestamp = card.answer["expires_at"].as_str().unwrap().parse().unwrap();
    let expired =
        now.wall > expires || (now.run == card.made.run && now.instant - card.made.instant > CARD_LIFE);
    assert!(was_just_shifted(record, change) || !expired, "5: sent after its card expired: {change:?}");
}

/// True if the clock stepped in the same instant as the send, which may have been permitted just before.
pub fn was_just_shifted(record: &Record, change: &Received) -> bool {
    let now = change.at;
    record.clock_shifts.iter().any(|shift| {
        shift.run == now.run && [Duration::ZERO, 11 * CARD_LIFE / 10].contains(&(now.instant - shift.instant))
    })
}

/// Promise 6.
fn guarded(record: &Record, change: &Received) {
    let card = change.card.as_ref().unwrap();
    let path = change.request.path().trim_end_matches("/orders");
    let addressed = |target: &&Value| {
        [&target["id"], &target["name"]].iter().any(|key| **key == path.rsplit('/').next().unwrap())
    };
    let target = card.answer["summary"]["targets"]
        .as_array()
        .unwrap()
        .iter()
        .find(addressed)
        .expect("5: sent to a target that is not on the card");
    let since_confirmed = &record.reads[card.confirmed.unwrap()..change.reads_before];
    assert!(
        since_confirmed.contains(&(path.to_owned(), target["id"].clone())),
        "6: sent with no re-read that found the same id: {change:?}"
    );
    let found = (path.to_owned(), target["id"].clone());
    let read_at =
        record.read_at[record.reads[..change.reads_before].iter().rposition(|read| *read == found).unwrap()];
    let is_fresh =
        read_at.run == change.at.run && change.at.instant - read_at.instant <= LONGEST_SINCE_RE_READ;
    assert!(is_fresh, "6: sent on a re-read that had grown old: {change:?}");
    assert_eq!(change.request.header("if-match"), target["version"].as_str(), "6: not the approved version");
}

/// Promise 8, unless a person has had the last word.
fn reported_truly(record: &Record, reference: &str, detail: &Value) {
    let sent = |item: usize| {
        let target = format!("{}?ref={reference}", detail["plan"]["targets"][item]["path"].as_str().unwrap());
        record.received.iter().filter(move |change| change.request.target == target)
    };
    for (n, item) in
        detail["items"].as_array().unwrap().iter().enumerate().filter(|_| !record.cards[reference].settled)
    {
        let lost = sent(n).any(|change| change.answered.is_none());
        let thing = record.yard.things.get(item["id"].as_str().unwrap());
        let end_state = match detail["operation"].as_str().unwrap() {
            "yard.order" => {
                record.yard.orders.values().filter(|order| order["item"] == reference).count() == 1
            }
            "yard.stop_server" => thing.is_none_or(|thing| thing["state"] == "stopped"),
            "yard.shrink" => sent(n).any(|change| change.applied),
            // With no guard, a delete that the provider accepted may have met a replacement; either way this id is gone.
            _ => thing.is_none(),
        };
        match item["status"].as_str().unwrap() {
            "succeeded" => assert!(
                end_state && (!lost || item["uncertain"] == true),
                "8: success without evidence: {item}"
            ),
            "failed" | "stale" | "skipped" => assert!(
                !lost && !sent(n).any(|change| change.applied),
                "8: called a failure unproven: {item}"
            ),
            _ => {}
        }
    }
}
