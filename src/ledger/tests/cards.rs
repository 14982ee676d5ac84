//! What the ledger checks by itself, since the gate's own check may be out of date when two calls race.

use super::*;

#[tokio::test]
async fn a_card_is_spent_only_once_and_only_with_the_approval_that_it_needs() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let mut card = fixture.card(&fixture.open_session(&ledger).await, Mode::Person);
    card.action.passkey = true;
    let card = stored(&ledger, card).await;
    let spends = async |targets| matches!(ledger.spend(claim(&card, targets)).await, Ok(Spend::Spent(_)));
    let decide = async |vote| ledger.decide(card.id.clone(), vote).await.unwrap().err();

    assert_eq!(decide(approval("ann")).await, Some(VoteError::NeedsPasskey));
    assert!(!spends(["a", "b"]).await);
    assert_eq!(decide(Vote { assertion: Some(json!({})), ..approval("ann") }).await, None);
    assert!(spends(["a", "b"]).await);
    assert!(!spends(["c", "d"]).await);
}

#[tokio::test]
async fn calls_share_an_open_card_unless_they_replace_that_one_or_need_no_code() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let session = fixture.open_session(&ledger).await;
    let answer = async |mode, replaced: Option<&Id>| {
        let replaces = replaced.map(|id| (id.clone(), Vec::new()));
        stored(&ledger, NewCard { replaces, ..fixture.card(&session, mode) }).await.id
    };
    let first = answer(Mode::Person, None).await;
    assert_eq!(answer(Mode::Person, None).await, first);
    let second = answer(Mode::Person, Some(&first)).await;
    assert_ne!(second, first);
    assert_eq!(answer(Mode::Person, Some(&first)).await, second);
    assert_ne!(answer(Mode::None, None).await, second);
}

#[tokio::test]
async fn a_session_that_has_ended_gets_no_card() {
    let fixture = Fixture::new();
    let (ledger, _log) = fixture.open().await.unwrap();
    let card = fixture.card(&fixture.open_session(&ledger).await, Mode::Person);
    ledger.end_sessions(json!({}), |_| true).await.unwrap();
    assert!(matches!(ledger.propose(card).await, Ok(Proposed::Halted(Halt::SessionEnded))));
}
