//! The kinds of record that the second release added: how a sample gets one of each, and what each must go on meaning.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ifmatch::base::Id;
use ifmatch::gate::{ActionView, Approver, ApproverDecision, ApproverError, Gate, SignInKind};
use ifmatch::ledger::{
    Announcement, Announcements, Announcer, Decision, GrantScope, GrantTerms, PasskeyError, SignInEnded,
    Status, VoteError,
};
use ifmatch_vault::{Agent, Contents, Digest, Passkey, SessionMode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sample::{Sample, Told, call, catalog, json_of, post, state};
use crate::support::states::{SET, state_of, with_states};
use crate::support::yard::{Yard, server};

const RETIRED: &str = "yard-key/an-earlier-5d02c7e1";
const OPEN: &str = "confirmation_required";
const MORE_ACTIONS: &str = "
  create_bucket:
    create: bucket
    owner_may_approve: false
    require: any
    effect: Creates ${target.name}.
    reversible: true
    cascade: none
    guard: conflict
    request: { method: PUT, path: '/teams/${parent.id}/buckets/${target.name}' }
    done: ${it.kind == 'bucket'}
";

/// What agents and a browser held when the sample was cut off.
#[derive(Serialize, Deserialize)]
pub struct SecondRelease {
    /// Each action's id, by its part in the story.
    actions: BTreeMap<String, Id>,
    session: String,
    owned_session: String,
    lapsed_session: String,
    lease_token: String,
    ended_session: Id,
    sign_in: String,
    cookie: String,
    spent_challenge: String,
}

pub fn with_more_actions(policy: String) -> String {
    with_states(policy) + MORE_ACTIONS
}

pub fn fill(contents: &mut Contents) {
    let owned = Agent {
        token_hash: Digest::of("owned"),
        allow: vec!["yard.*".into()],
        sessions: SessionMode::Auto,
        owner: Some("oncall".into()),
    };
    contents.agents.insert("owned".into(), owned);
    contents.retire("yard", RETIRED.to_owned().into());
    let yard = catalog(contents).services.remove(0);
    let set_state = yard.actions.iter().find(|action| action.name == SET).unwrap();
    contents.proofs.insert(yard.proof_key(set_state.change().unwrap()));
}

/// Leaves the provider as the story did. The create that was under way has since gone through.
pub fn restore_provider(yard: &mut Yard) {
    add_servers(yard);
    yard.set("u1", "state", "idle");
    yard.add("bucket", "b2", "drafts");
}

impl SecondRelease {
    pub async fn store(sample: &Sample, gate: &Arc<Gate>) -> Self {
        let (sessions, operator) = (&gate.agent.sessions, &gate.operator);
        let leased = json_of(sessions.open_leased_session("builder", None).await);
        let lapsed_session = text(&leased["token"]);
        while sessions.caller(&lapsed_session).is_ok() {
            gate.sweep().await.unwrap();
        }
        let passkey = laptop(&sample.contents);
        let approver = operator.approver_by_passkey(&Digest::of("oncall"), passkey.identity()).unwrap();
        let ended_session = sessions.standing_caller("builder").await.unwrap().session_id().clone();
        operator.end_session(&approver, &ended_session).await.unwrap();

        operator.passkeys(operator.contents()).await.unwrap();
        let spent_challenge = operator.passkey_challenge();
        operator.accept_assertion(&passkey, 9, &spent_challenge).await.unwrap();
        let signed_in = operator.sign_in(&approver, SignInKind::Persistent).await.unwrap();
        operator.claim_announcements(&announcer(), false).await.unwrap().unwrap();

        // The story's other session has a card denied, which would end a grant.
        let session = &text(&json_of(sessions.open_session("builder", Ok(None)).await)["token"]);
        add_servers(&mut sample.yard());
        let card = call(gate, session, SET, state_of("u1", "idle"), None).await;
        let terms = GrantTerms { minutes: 30, targets: 5, scope: GrantScope::Operation };
        approve(gate, &approver, &id(&card), Some(terms)).await.unwrap();
        let undoable = call(gate, session, SET, state_of("u1", "idle"), Some(&card["confirm"])).await;
        let keyed = post(gate, session, SET, keyed_call()).await;
        assert_eq!([&undoable["status"], &keyed["status"]], ["succeeded"; 2]);
        let undo = carry_out_undo(gate, &approver, &id(&keyed)).await;

        let owned_session = text(&json_of(sessions.open_session("owned", Ok(None)).await)["token"]);
        let barred = call(gate, &owned_session, "yard.create_bucket", bucket("barred"), None).await;
        assert!(operator.store_announcements(&announcer(), announcements(&id(&barred))).await.unwrap());

        let creating = call(gate, session, "yard.create_bucket", bucket("drafts"), None).await;
        approve(gate, &approver, &id(&creating), None).await.unwrap();
        let confirming =
            call(gate, session, "yard.create_bucket", bucket("drafts"), Some(&creating["confirm"]));
        assert_eq!(sample.unless_stuck(confirming).await, None);
        gate.sweep().await.unwrap();

        let actions = [
            ("undoable", id(&undoable)),
            ("keyed", id(&keyed)),
            ("undo", undo.id),
            ("barred", id(&barred)),
            ("creating", id(&creating)),
        ];
        Self {
            actions: actions.map(|(name, id)| (name.to_owned(), id)).into(),
            session: session.clone(),
            owned_session,
            lapsed_session,
            lease_token: text(&leased["lease_token"]),
            ended_session,
            sign_in: signed_in.token.expose_secret().to_owned(),
            cookie: signed_in.cookie.unwrap().expose_secret().to_owned(),
            spent_challenge,
        }
    }

    /// How many actions and live sessions it adds to a sample.
    pub fn counts(&self) -> (usize, usize) {
        (self.actions.len(), 2)
    }

    pub async fn is_whole(&self, sample: &Sample, gate: &Arc<Gate>, told: &Told) {
        // A sweep renews a replica's lease, which a slow machine could otherwise outlast.
        gate.sweep().await.unwrap();
        // What is bound to the policy must outlast a new comment in it.
        let mut contents = sample.contents.clone();
        contents.policies.get_mut("yard.yaml").unwrap().text += "# A later comment.\n";
        gate.reconfigure(contents.clone(), catalog(&contents)).await.unwrap();

        let approver = gate.operator.approver_by_sign_in(&self.sign_in, Some(&self.cookie)).await.unwrap();
        let announced = gate.operator.claim_announcements(&announcer(), false).await.unwrap();
        assert_eq!(announced, Some(announcements(&self.actions["barred"])));
        self.outcomes_are_whole(gate, &approver, told).await;
        self.the_owner_is_barred(sample, gate, &approver).await;
        self.the_key_and_undos_work(sample, gate, &approver).await;
        the_grant_and_proof_hold(sample, gate, &approver, &self.session).await;
        the_retired_secret_is_masked(sample, gate, &self.session).await;
        self.stopped_sessions_stay_stopped(gate, &approver).await;
        self.the_passkey_is_remembered(gate, contents).await;
    }

    async fn outcomes_are_whole(&self, gate: &Gate, approver: &Approver, told: &Told) {
        assert_eq!(state(gate, &told.session, told.action("partial")).await["permanent"], true);
        let created = state(gate, &self.session, self.actions["creating"].as_str()).await;
        assert_eq!((&created["status"], &created["uncertain"]), (&json!("succeeded"), &json!(true)));
        let timeline = gate.operator.action(approver, &told.action("stale").into()).await.unwrap().timeline;
        assert!(timeline.iter().any(|entry| entry.comment.as_deref() == Some("stale")));
    }

    async fn the_owner_is_barred(&self, sample: &Sample, gate: &Arc<Gate>, owner: &Approver) {
        let new = call(gate, &self.owned_session, "yard.create_bucket", bucket("another"), None).await;
        // A single server has expired the stored card.
        let stored = sample.is_shared().then(|| self.actions["barred"].clone());
        for card in [id(&new)].into_iter().chain(stored) {
            let refused = approve(gate, owner, &card, None).await;
            assert!(matches!(refused, Err(ApproverError::VoteError(VoteError::Owner))), "{refused:?}");
        }
    }

    async fn the_key_and_undos_work(&self, sample: &Sample, gate: &Arc<Gate>, approver: &Approver) {
        let [undoable, keyed, undo] = ["undoable", "keyed", "undo"].map(|name| &self.actions[name]);
        let repeated = post(gate, &self.session, SET, keyed_call()).await;
        assert_eq!((&id(&repeated), &repeated["status"]), (keyed, &json!("succeeded")));
        assert_eq!(sample.yard().things["u2"]["state"], "running", "the repeat was sent");

        let undone = gate.operator.action(approver, keyed).await.unwrap();
        assert!(undone.grant.is_some() && undone.undos == [undo.clone()]);
        assert_eq!(gate.operator.action(approver, undo).await.unwrap().summary.undoes.as_ref(), Some(keyed));
        assert!(
            gate.operator.undo(approver, keyed).await.unwrap_err().to_string().contains("undone already")
        );

        carry_out_undo(gate, approver, undoable).await;
        assert_eq!(sample.yard().things["u1"]["state"], "running");
    }

    async fn stopped_sessions_stay_stopped(&self, gate: &Gate, approver: &Approver) {
        let sessions = &gate.agent.sessions;
        assert!(sessions.caller(&self.lapsed_session).is_err());
        let renewed = json_of(sessions.renew_lease(&self.lapsed_session, Ok(self.lease_token.clone())).await);
        assert_eq!(renewed["status"], "renewed");
        assert!(sessions.caller(&self.lapsed_session).is_ok());

        let (_, ending) = gate.operator.ended_session(approver, &self.ended_session).unwrap();
        assert_eq!((&*ending.event, ending.by.as_deref()), ("ended", Some("oncall")));
        let next = sessions.standing_caller("builder").await.unwrap();
        assert_eq!(json_of(sessions.session_state(&next, Duration::ZERO).await)["status"], "pending");
    }

    async fn the_passkey_is_remembered(&self, gate: &Gate, mut contents: Contents) {
        let (operator, passkey) = (&gate.operator, laptop(&contents));
        let copied = operator.accept_assertion(&passkey, 5, &operator.passkey_challenge()).await;
        assert!(matches!(copied, Err(ApproverError::Passkey(PasskeyError::CounterWentBack))));
        let replayed = operator.accept_assertion(&passkey, 10, &self.spent_challenge).await;
        assert!(matches!(replayed, Err(ApproverError::Passkey(PasskeyError::ChallengeSpent))));

        // The sign-in and the grant both rest on it.
        contents.revoked.insert(passkey.identity());
        gate.reconfigure(contents.clone(), catalog(&contents)).await.unwrap();
        let signed_in = operator.approver_by_sign_in(&self.sign_in, Some(&self.cookie)).await;
        assert!(matches!(signed_in, Err(ApproverError::SignInEnded(SignInEnded::PasskeyRemoved))));
        assert!(operator.grants(&operator.approver("oncall").unwrap()).await.unwrap().is_empty());
    }
}

async fn the_grant_and_proof_hold(sample: &Sample, gate: &Arc<Gate>, approver: &Approver, session: &str) {
    let answer = call(gate, session, SET, state_of("u2", "busy"), None).await;
    let grants = gate.operator.grants(approver).await.unwrap();
    let left = Vec::from_iter(grants.iter().map(|grant| grant.targets_left));
    match sample.is_shared() {
        true => assert_eq!((&answer["status"], left), (&json!("succeeded"), vec![3])),
        false => assert_eq!((&answer["status"], left), (&json!(OPEN), vec![]), "a restart ends a grant"),
    }
    let card = gate.operator.action(approver, &id(&answer)).await.unwrap().summary;
    assert_eq!(json!(card.guard_proof), "proven");
}

async fn the_retired_secret_is_masked(sample: &Sample, gate: &Arc<Gate>, session: &str) {
    sample.yard().set("u1", "state", format!("before {RETIRED} after"));
    let read = call(gate, session, "yard.get_server", server("u1"), None).await.to_string();
    assert!(read.contains("before ") && !read.contains(RETIRED), "{read}");
}

async fn approve(
    gate: &Gate,
    approver: &Approver,
    card: &Id,
    grant: Option<GrantTerms>,
) -> Result<Option<Id>, ApproverError> {
    let digest = gate.operator.action(approver, card).await?.digest;
    let verdict =
        ApproverDecision { decision: Decision::Approve, digest, comment: None, assertion: None, grant };
    gate.operator.decide(approver, card, verdict).await
}

async fn carry_out_undo(gate: &Gate, approver: &Approver, action: &Id) -> ActionView {
    let card = gate.operator.undo(approver, action).await.unwrap();
    let mut changes = gate.operator.subscribe();
    approve(gate, approver, &card.id, None).await.unwrap();
    loop {
        let undo = gate.operator.action(approver, &card.id).await.unwrap();
        if !matches!(undo.status, Status::ConfirmationRequired | Status::InProgress) {
            assert_eq!(undo.status, Status::Succeeded, "{:?}", undo.message);
            return undo;
        }
        tokio::time::timeout(Duration::from_secs(90), changes.recv()).await.unwrap().unwrap();
    }
}

fn add_servers(yard: &mut Yard) {
    ["u1", "u2"].iter().for_each(|id| yard.add("server", id, id));
}

fn keyed_call() -> Value {
    json!({ "args": state_of("u2", "idle"), "key": "once" })
}

fn bucket(name: &str) -> Value {
    json!({ "team": "green", "name": name })
}

fn laptop(contents: &Contents) -> Passkey {
    contents.approvers["oncall"].passkeys["laptop"].clone()
}

fn announcer() -> Announcer {
    Announcer { notifier: "chat".into(), destination: Digest::of("C1") }
}

fn announcements(card: &Id) -> Announcements {
    [(card.clone(), Announcement { standing: "waiting".into(), message: "1700000000.000100".into() })].into()
}

#[track_caller]
fn id(answer: &Value) -> Id {
    answer["id"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
