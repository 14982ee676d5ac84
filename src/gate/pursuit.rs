//! One target from the moment its intent is recorded until it is known what happened.
//!
//! All that this needs is stored with the intent, so a restart takes up the same pursuit.
//! A lost answer becomes a success only on evidence, and a failure only on the provider's
//! own record or a person's word.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::{Digest, random_bytes};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::card::Named;
use super::check::Checked;
use super::inspect::{Finding, Inspection};
use super::reading::Resolver;
use super::refusal::whole_seconds;
use super::run::Run;
use super::setup::Offer;
use super::trail::Trail;
use crate::base::text::inert;
use crate::base::{Deadline, Id, to_json};
use crate::ledger::{Action, Item, Outgoing, Status};
use crate::policy::{Change, Data, Evidence, Request, Response, Scope, Var, Verdict};
use crate::upstream::{Delivery, Provider, ReadError, Scrubber};

const RESENDS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How long an outcome goes on being inspected after `done.within` has passed.
const GRACE: Duration = Duration::from_secs(10 * 60);

pub(super) struct Pursuit {
    gate: Arc<Gate>,
    action: Id,
    operation: String,
    position: usize,
    item: Item,
    intent: Intent,
    /// What it was sent under, which may since have been replaced.
    sent_under: Option<Arc<Offer>>,
    /// What the provider asked for when it last answered.
    retry_after: Option<Duration>,
    trail: Trail,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    policy: Digest,
    binding: Digest,
    ancestors: Vec<Named>,
    target: Named,
    proposed_at: Timestamp,
    /// Those that `done` and `result` read.
    variables: BTreeMap<String, Arc<Data>>,
    before: Finding,
    /// The request with its idempotency key, while it may still be resent.
    resend: Option<Request>,
    resends: u32,
    path: String,
    token: Option<String>,
    sensitive: Vec<String>,
    accepted: bool,
    /// What came of the send, in words. Each inspection's finding is added to it.
    story: String,
    due: Deadline,
    last_look: Deadline,
}

impl Pursuit {
    /// Returns the request to send, which now has its idempotency key.
    pub async fn begin(
        run: &Run,
        resolver: Resolver<'_>,
        change: &Change,
        position: usize,
        checked: &Checked,
    ) -> (Self, Request) {
        let (mut request, mut scope) = (checked.request().clone(), checked.scope.clone());
        if let Some(header) = &change.idempotency_header {
            // Some providers insist on a UUID.
            let key = uuid::Builder::from_random_bytes(random_bytes()).into_uuid().to_string();
            request.set_header(header, key.clone());
            scope = scope.with_json(Var::IdempotencyKey, key);
        }
        let (ancestors, target) = (&run.plan.ancestors, &checked.frozen.target);
        let before = Inspection { resolver, change, ancestors, target }.before(&scope).await;
        let mut needed = change.done.uses().vars;
        needed.extend(run.call.offer.action.result.iter().flat_map(|result| result.uses().vars));
        needed.extend([Var::Parent, Var::IdempotencyKey]);
        let kept = needed
            .into_iter()
            .filter(|var| !matches!(var, Var::Settings | Var::Status | Var::Headers | Var::Body));
        let intent = Intent {
            policy: run.plan.policy,
            binding: resolver.provider.binding,
            ancestors: ancestors.clone(),
            target: target.clone(),
            proposed_at: run.plan.proposed_at,
            variables: kept
                .filter_map(|var| Some((var.name().to_owned(), scope.get(var)?.clone())))
                .collect(),
            before,
            resend: change.idempotency_header.is_some().then(|| request.clone()),
            resends: 0,
            path: checked.frozen.path.clone(),
            token: checked.token().map(str::to_owned),
            sensitive: run.call.sensitive_values(),
            accepted: false,
            story: "The answer was lost: the server stopped while it waited for it.".into(),
            due: run.gate.clock().after(change.done.within),
            last_look: run.gate.clock().after(change.done.within + GRACE),
        };
        let pursuit = Self {
            gate: run.gate.clone(),
            action: run.spent.id().clone(),
            operation: run.plan.operation.clone(),
            position,
            item: Item::new(&target.id, Status::InProgress),
            intent,
            sent_under: Some(run.call.offer.clone()),
            retry_after: None,
            trail: Trail::default(),
        };
        (pursuit, request)
    }

    /// Takes up an item that an earlier process left unsettled. An intent with no answer is a lost one.
    pub fn resume(gate: Arc<Gate>, action: &Action, position: usize, mut item: Item) -> Option<Self> {
        let mut intent: Intent = serde_json::from_value(item.intent.take()?).ok()?;
        // No replica takes over another's send, not even under its key.
        intent.resend.take_if(|_| gate.ledger.is_shared());
        item.uncertain |= !intent.accepted;
        let (action, operation) = (action.id.clone(), action.operation.clone());
        Some(Self {
            gate,
            action,
            operation,
            position,
            item,
            intent,
            sent_under: None,
            retry_after: None,
            trail: Trail::default(),
        })
    }

    /// As the ledger stores it.
    pub fn item(&self) -> Item {
        Item { intent: (!self.item.status.is_final()).then(|| json!(self.intent)), ..self.item.clone() }
    }

    pub fn idempotency_key(&self) -> Option<&Value> {
        self.intent.variables.get(Var::IdempotencyKey.name()).map(|key| &key.json)
    }

    /// Learns what it can from a delivery. Once an answer has been lost, a later refusal says
    /// nothing about the first attempt.
    pub fn take(&mut self, delivery: Delivery) {
        let response = match delivery {
            Delivery::Answered(response) => response,
            Delivery::NotSent(_) if self.item.uncertain => return,
            Delivery::NotSent(cause) => {
                return self.end(
                    Status::Failed,
                    format!("It was never sent: {cause}. It is safe to propose it again."),
                );
            }
            Delivery::Lost(cause) => return self.lose(&cause),
        };
        let Some(offer) = self.sent_under.clone() else { return self.lose("its policy is gone") };
        let Some(change) = offer.action.change() else { return self.lose("its policy is gone") };
        self.item.request_id = offer.service.request_id(&response).map(|id| inert(&id, 200));
        self.item.provider_status = Some(response.status.as_u16());
        self.retry_after = offer.service.retry_after(&response, self.gate.clock().now());
        let answered = self.scope(&offer).with_response(response.clone());
        let next_token =
            change.prepare.as_ref().and_then(|prepare| prepare.token.as_ref()?.key(&answered).ok());
        let hidden = self.intent.sensitive.iter().chain(&self.intent.token).chain(&next_token);
        let masked = Response::new(
            response.status,
            Default::default(),
            Scrubber::of(hidden.map(String::as_str)).json(response.body.clone()),
        );
        let said = || ReadError::refused(&masked).to_string();
        match change.request.judge(&response).unwrap_or(Verdict::Lost) {
            // A provider that hands out a token is still asking, whatever its status says.
            Verdict::Accepted if next_token.is_some() => {
                self.lose("the provider asked for confirmation again")
            }
            Verdict::Accepted => self.accept(&offer, change, &response),
            Verdict::Lost => self.lose(&said()),
            _ if self.item.uncertain => {}
            Verdict::Stale | Verdict::Gone => {
                self.item.status = Status::Stale;
                self.item.changes = vec![format!(
                    "{} `{}` changed after the re-read: {}",
                    self.intent.target.kind,
                    inert(&self.intent.target.name, 200),
                    said()
                )];
            }
            Verdict::Refused | Verdict::Hidden => {
                self.end(Status::Failed, format!("The change was refused: {}.", said()))
            }
            Verdict::Throttled => {
                self.item.retry_after = self.retry_after.map(whole_seconds);
                let when = self.item.retry_after.map_or("later".into(), |seconds| format!("in {seconds} s"));
                self.end(
                    Status::Failed,
                    format!(
                        "The provider is throttling requests and applied nothing. Propose it again {when}."
                    ),
                );
            }
        }
    }

    /// Inspects once, resends under the idempotency key if that is called for, and records the result.
    pub async fn conclude(&mut self, answerable: &CancellationToken) -> Status {
        let mut status = self.look().await;
        while status == Status::Unknown && !self.intent.accepted && self.resend().await {
            status = self.look().await;
        }
        self.intent.resend = None;
        self.save(status, answerable).await
    }

    /// Polls while the change is in progress. Returns the status with which it stopped being so.
    pub async fn follow(mut self: Box<Self>) -> Status {
        let status = self.poll_while(Status::InProgress).await;
        self.hand_over(status)
    }

    /// Leaves an unknown outcome to be inspected in the background.
    pub fn hand_over(mut self, status: Status) -> Status {
        if status == Status::Unknown {
            self.gate.tasks.clone().spawn(async move { self.poll_while(Status::Unknown).await });
        }
        status
    }

    async fn poll_while(&mut self, status: Status) -> Status {
        let (gate, mut pause) = (self.gate.clone(), FIRST_PAUSE);
        while self.item.status == status
            && !(status == Status::Unknown
                && (gate.clock().passed(self.intent.last_look) || self.is_unobservable()))
        {
            let mut wait =
                self.retry_after.take().map_or(pause, |asked| asked.clamp(pause, 4 * LONGEST_PAUSE));
            if status == Status::InProgress {
                wait = wait.min(gate.clock().until(self.intent.due));
            }
            let looked = async {
                tokio::time::sleep(wait).await;
                let settled = gate
                    .ledger
                    .item(self.action.clone(), self.position)
                    .await
                    .is_ok_and(|item| item.is_none_or(|item| item.status.is_final()));
                if settled { None } else { Some(self.look().await) }
            };
            match gate.stopping.run_until_cancelled(looked).await.flatten() {
                None => break,
                Some(now) if now != status => drop(self.save(now, &CancellationToken::new()).await),
                Some(_) => drop(self.trail.take()),
            }
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
        self.item.status
    }

    /// One inspection, and the status that it supports.
    async fn look(&mut self) -> Status {
        if self.item.status.is_final() {
            return self.item.status;
        }
        let accepted = self.intent.accepted;
        let overdue = self.item.status == Status::Unknown || self.gate.clock().passed(self.intent.due);
        let undecided = if accepted && !overdue { Status::InProgress } else { Status::Unknown };
        let Some((offer, provider)) = self.means() else {
            return self
                .still(undecided, "It cannot be inspected, because its policy or secret was replaced.");
        };
        let Some(change) = offer.action.change() else { return undecided };
        let (scope, before) = (self.scope(&offer), self.intent.before);
        let resolver = Resolver { provider: &provider, share: None, trail: &self.trail };
        match (Inspection {
            resolver,
            change,
            ancestors: &self.intent.ancestors,
            target: &self.intent.target,
        })
        .after(&scope, accepted)
        .await
        {
            Ok((now, it)) if now.done && !now.failed && (accepted || !before.done) => {
                let scope = it.into_iter().fold(scope, |scope, it| scope.with(Var::It, it));
                self.item.message = None;
                self.item.result =
                    offer.action.result.as_ref().and_then(|result| self.result(result.value(&scope).ok()?));
                Status::Succeeded
            }
            Ok((now, _)) if now.failed && !now.done && !before.failed => {
                self.item.message = Some("The provider's own record says that the change failed.".into());
                Status::Failed
            }
            Ok((now, _)) if now.done && before.done => {
                self.still(undecided, "What would show it was already true before the send.")
            }
            Ok(_) if matches!(change.done.evidence, Evidence::Unobservable) => {
                self.still(undecided, "The provider offers no way to look.")
            }
            Ok(_) => self.still(undecided, "Inspection does not show it done."),
            Err(refusal) => self.still(undecided, &format!("Inspection failed: {}.", refusal.cause)),
        }
    }

    /// True if the request went out again.
    async fn resend(&mut self) -> bool {
        let Some(request) = self.intent.resend.clone().filter(|_| self.intent.resends < RESENDS) else {
            return false;
        };
        self.intent.resends += 1;
        let wait = self.retry_after.take().unwrap_or(FIRST_PAUSE * self.intent.resends);
        if wait > LONGEST_PAUSE
            || self.gate.stopping.run_until_cancelled(tokio::time::sleep(wait)).await.is_none()
        {
            return false;
        }
        // Under another credential the key may mean nothing to the provider.
        let Some((offer, provider)) =
            self.means().filter(|(_, provider)| provider.binding == self.intent.binding)
        else {
            return false;
        };
        let audit = json!({ "target": self.intent.target, "path": self.intent.path, "idempotency_key": self.idempotency_key(), "resend": true });
        let outgoing = Outgoing { request, within: provider.send_time(), audit };
        let Ok(Ok(permit)) =
            self.gate.ledger.intend_again(self.action.clone(), self.position, outgoing).await
        else {
            return false;
        };
        self.sent_under = Some(offer);
        self.take(provider.send(permit).await);
        true
    }

    async fn save(&mut self, status: Status, answerable: &CancellationToken) -> Status {
        self.item.status = status;
        let mask = Scrubber::of(self.intent.sensitive.iter().chain(&self.intent.token).map(String::as_str));
        self.item.message = self.item.message.as_ref().map(|message| mask.text(message).into_owned());
        let (item, audit) = (self.item(), json!({ "reads": self.trail.take() }));
        self.gate.metrics.outcome(status);
        self.gate
            .persist(answerable, || {
                self.gate.ledger.record(self.action.clone(), self.position, item.clone(), audit.clone())
            })
            .await;
        status
    }

    /// The policy that the change was sent under, with a credential that the vault still holds.
    /// Any other policy might look in the wrong place and find the target "gone".
    fn means(&self) -> Option<(Arc<Offer>, Arc<Provider>)> {
        let setup = self.gate.setup.load();
        let still_held = |offer: &&Arc<Offer>| {
            setup
                .contents
                .secrets
                .get(&offer.service.auth.secret)
                .is_some_and(|secret| Provider::binding_of(&offer.service, secret) == self.intent.binding)
        };
        let current =
            setup.offers.get(&self.operation).filter(|offer| offer.service.digest == self.intent.policy);
        let offer = current.or(self.sent_under.as_ref().filter(still_held))?;
        Some((offer.clone(), offer.provider.clone().ok()?))
    }

    fn is_unobservable(&self) -> bool {
        self.means().is_some_and(|(offer, _)| {
            offer.action.change().is_some_and(|change| matches!(change.done.evidence, Evidence::Unobservable))
        })
    }

    fn scope(&self, offer: &Offer) -> Scope {
        let stored =
            self.intent.variables.iter().filter_map(|(name, data)| Some((Var::named(name)?, data.clone())));
        stored.fold(offer.service.scope().at(self.intent.proposed_at), |scope, (var, data)| {
            scope.with(var, data)
        })
    }

    fn accept(&mut self, offer: &Offer, change: &Change, response: &Arc<Response>) {
        (self.intent.accepted, self.intent.story) = (true, "The provider accepted the change.".into());
        let answered = Scope::default().with_response(response.clone());
        let read_by_result = offer.action.result.iter().flat_map(|result| result.uses().vars);
        self.intent.variables.extend(
            read_by_result.filter_map(|var| Some((var.name().to_owned(), answered.get(var)?.clone()))),
        );
        if change.done.uses().has(Var::Answer) {
            self.intent.variables.insert(Var::Answer.name().into(), Data::new(response.to_json()));
        }
    }

    /// The declared result, without the provider's confirmation token.
    fn result(&self, result: Value) -> Option<Value> {
        let Some(token) = &self.intent.token else { return Some(result) };
        serde_json::from_slice(&Scrubber::of([token.as_str()]).json(to_json(&result).into())).ok()
    }

    fn lose(&mut self, cause: &str) {
        (self.item.uncertain, self.intent.story) = (true, format!("The answer was lost: {cause}."));
    }

    fn end(&mut self, status: Status, message: String) {
        (self.item.status, self.item.message) = (status, Some(message));
    }

    fn still(&mut self, status: Status, seen: &str) -> Status {
        self.item.message = Some(format!("{} {seen}", self.intent.story));
        status
    }
}
