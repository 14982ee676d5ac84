//! Several grants at once, on a clock that a test can move.

use super::*;

/// A session whose cards can be granted.
struct Granting {
    fixture: Fixture,
    ledger: Ledger,
    session: Id,
}

impl Granting {
    async fn start() -> Self {
        let fixture = Fixture::new();
        let (ledger, _) = fixture.open().await.unwrap();
        Self { session: fixture.open_session(&ledger).await, fixture, ledger }
    }

    /// Makes a new call with two targets, which a grant by `grantor` may approve.
    async fn call(&self, place: &str, grantor: &str) -> Action {
        let mut card = self.fixture.card(&self.session, Mode::Person);
        card.action.call = Digest::of(card.action.id.as_str());
        card.action.grantable_in = Some(Digest::of(place));
        card.grantors.insert(Digest::of(grantor));
        stored(&self.ledger, card).await
    }

    async fn grant(&self, card: &Action, approver: &str, minutes: u32, targets: usize) -> Id {
        let grant = Some(GrantTerms { minutes, targets, scope: GrantScope::Operation });
        let decided = self.ledger.decide(card.id.clone(), Vote { grant, ..approval(approver) }).await;
        decided.unwrap().unwrap().grant.unwrap()
    }
}

#[tokio::test]
async fn a_grant_ends_when_its_time_is_over_and_takes_no_other_with_it() {
    let granting = Granting::start().await;
    let Granting { fixture, ledger, .. } = &granting;
    let short = granting.grant(&granting.call("here", "ann").await, "ann", 5, 10).await;
    let long = granting.grant(&granting.call("there", "ann").await, "ann", 30, 10).await;
    let running = granting.call("here", "ann").await;
    assert_eq!(running.state.grant, Some(short));
    let Ok(Spend::Spent(mut targets)) = ledger.spend(claim(&running, ["a", "b"])).await else {
        panic!("it was not spent")
    };

    fixture.clock.shift_wall(SignedDuration::from_mins(6));
    let late = ledger.intend(targets.remove(0), order("desk"), in_progress(), fixture.terms()).await;
    assert_eq!(late.unwrap().err(), Some(Halt::Unapproved));
    assert_eq!(granting.call("here", "ann").await.state.grant, None);

    ledger.sweep(HOUR).await.unwrap();
    assert_eq!(ledger.transact(|tx| tx.grants()).await.unwrap().len(), 1);
    assert_eq!(granting.call("there", "ann").await.state.grant, Some(long));
}

#[tokio::test]
async fn each_approver_has_a_grant_of_their_own_which_gets_back_what_was_not_confirmed() {
    let granting = Granting::start().await;
    let card = granting.call("here", "ann").await;
    granting.grant(&card, "ann", 30, 6).await;
    let bobs = granting.grant(&card, "bob", 30, 2).await;
    let listed = async || {
        let grants = granting.ledger.grants().await.unwrap();
        Vec::from_iter(grants.iter().map(|grant| (grant.targets_left, grant.recent.len())))
    };

    let granted = granting.call("here", "bob").await;
    assert_eq!((granted.state.grant, listed().await), (Some(bobs), vec![(6, 0), (0, 1)]));
    granting.ledger.mark_stale(granted.id, Vec::new()).await.unwrap();
    assert_eq!(listed().await, [(6, 0), (2, 0)]);
}

#[tokio::test]
async fn a_grant_remembers_only_its_last_ten_actions() {
    let granting = Granting::start().await;
    granting.grant(&granting.call("here", "ann").await, "ann", 30, 99).await;
    let mut newest_first = Vec::new();
    for _ in 0..11 {
        newest_first.insert(0, granting.call("here", "ann").await.id);
    }
    assert_eq!(granting.ledger.grants().await.unwrap()[0].recent, newest_first[..10]);
}
