//! Telling Slack and other systems about cards.
//!
//! A notifier only watches the gate: it compares what is so with what it has told, and sends the
//! difference. So one that is down holds nothing up, keeps little, and catches up when it is back.

mod slack;
mod webhook;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderName, HeaderValue};
use ifmatch_vault::Route;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::card::{Card, Stage};
use crate::base::Id;
use crate::gate::Gate;
use crate::ledger::LedgerError;
use crate::policy::Url;
use crate::upstream::{Connection, Dialer, Exchange, Network, Transport};

const VAULT_POLL: Duration = Duration::from_millis(250);
/// The least and the most time between two looks at the gate.
const LOOKS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(5)];
const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_ANSWER: usize = 1 << 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How often the end of a card is tried before it is given up.
const MOST_ATTEMPTS: u32 = 20;
/// Cards whose end is still to be told. Past this the oldest are given up.
const MOST_ENDED: usize = 1_000;

/// Why a delivery failed, in words that hold no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Undelivered(String);

trait Outlet {
    /// What a later message needs in order to follow up this one.
    type Receipt;

    async fn tell(&self, card: &Card, earlier: Option<&Self::Receipt>) -> Result<Self::Receipt, Undelivered>;
}

struct Followed<Receipt> {
    card: Card,
    /// The card's standing as last delivered.
    told: Option<(String, Receipt)>,
    failures: u32,
}

/// Keeps one task running for each notifier in the vault.
pub(super) async fn supervise(gate: Arc<Gate>) {
    let mut running = HashMap::new();
    while timeout(VAULT_POLL, gate.stopping()).await.is_err() {
        let contents = gate.contents();
        running
            .retain(|revision, _| contents.notifiers.values().any(|notifier| notifier.revision == *revision));
        for (name, notifier) in &contents.notifiers {
            let start = || {
                AbortOnDropHandle::new(tokio::spawn(run(gate.clone(), name.clone(), notifier.route.clone())))
            };
            running.entry(notifier.revision.clone()).or_insert_with(start);
        }
    }
}

async fn run(gate: Arc<Gate>, name: String, route: Route) {
    let http = match Network::from_env().transport(None, None) {
        Ok(transport) => Http(transport),
        Err(error) => return tracing::error!("the notifier `{name}` cannot start: {error}"),
    };
    match route {
        Route::Webhook(settings) => {
            follow(&gate, &name, &webhook::Webhook { gate: &gate, http, settings }).await
        }
        Route::Slack(settings) => {
            let slack = slack::Slack { gate: &gate, http, settings };
            tokio::join!(follow(&gate, &name, &slack), slack.listen(&name));
        }
    }
}

async fn follow<O: Outlet>(gate: &Gate, name: &str, outlet: &O) {
    let (mut changes, mut followed, mut failures) = (gate.subscribe(), HashMap::new(), 0);
    loop {
        changes = changes.resubscribe();
        let round = async {
            refresh(gate, &mut followed).await.map_err(|error| Undelivered(error.to_string()))?;
            deliver(outlet, &mut followed).await
        };
        match round.await {
            Ok(()) => {
                failures = 0;
                sleep(LOOKS[0]).await;
                let _ = timeout(LOOKS[1], changes.recv()).await;
            }
            Err(cause) => back_off(name, &cause, &mut failures).await,
        }
    }
}

/// Takes up what has begun to wait, and brings the rest up to date.
async fn refresh<R>(gate: &Gate, followed: &mut HashMap<Id, Followed<R>>) -> Result<(), LedgerError> {
    let waiting = gate.waiting(None).await?;
    for card in waiting.iter().map(Card::waiting) {
        followed.entry(card.id.clone()).or_insert(Followed { card, told: None, failures: 0 });
    }
    for (id, entry) in followed.iter_mut() {
        entry.card = match waiting.iter().find(|waiting| waiting.id == *id) {
            Some(waiting) => Card::waiting(waiting),
            None if entry.card.stage == Stage::Over => continue,
            None => current(gate, id).await?.unwrap_or_else(|| entry.card.clone().ended()),
        };
    }
    forget_ended(followed);
    Ok(())
}

fn forget_ended<R>(followed: &mut HashMap<Id, Followed<R>>) {
    let mut ended: Vec<_> = followed.extract_if(|_, entry| entry.card.stage == Stage::Over).collect();
    ended.retain(|(_, entry)| entry.is_due() && entry.failures < MOST_ATTEMPTS);
    ended.sort_by_key(|(_, entry)| entry.card.created);
    followed.extend(ended.into_iter().rev().take(MOST_ENDED));
}

/// Stops at the first failure. What has failed least goes first, so one bad card blocks no other.
async fn deliver<O: Outlet>(
    outlet: &O,
    followed: &mut HashMap<Id, Followed<O::Receipt>>,
) -> Result<(), Undelivered> {
    let mut due: Vec<_> = followed.values_mut().filter(|entry| entry.is_due()).collect();
    due.sort_by_key(|entry| (entry.failures, entry.card.created));
    for entry in due {
        entry.failures += 1;
        let receipt = outlet.tell(&entry.card, entry.told.as_ref().map(|(_, receipt)| receipt)).await?;
        (entry.told, entry.failures) = (Some((entry.card.standing.clone(), receipt)), 0);
    }
    Ok(())
}

impl<R> Followed<R> {
    fn is_due(&self) -> bool {
        self.told.as_ref().is_none_or(|(standing, _)| *standing != self.card.standing)
    }
}

async fn current(gate: &Gate, id: &Id) -> Result<Option<Card>, LedgerError> {
    match gate.sessions().iter().find(|session| session.id == *id) {
        Some(session) => Ok(Some(Card::session(session))),
        None => Ok(gate.action_view(id).await?.map(Card::action)),
    }
}

async fn back_off(name: &str, cause: &Undelivered, failures: &mut u32) {
    let wait = Duration::from_secs(2_u64.saturating_pow(*failures)).min(LONGEST_BACKOFF);
    tracing::warn!("the notifier `{name}` failed, and tries again in {} s: {cause}", wait.as_secs());
    *failures = failures.saturating_add(1);
    sleep(wait).await;
}

struct Http(Arc<dyn Transport>);

impl Http {
    /// Posts JSON, and gives the JSON of a 2xx answer, or null. A redirect is a failure.
    async fn post(
        &self,
        url: &str,
        headers: &[(&'static str, &str)],
        body: Vec<u8>,
    ) -> Result<Value, Undelivered> {
        let unusable = || Undelivered("its address or token cannot go in a request; set it again".into());
        let url: Url = url.parse().map_err(|_| unusable())?;
        let mut request = http::Request::post(url.to_string())
            .header(HOST, url.origin.authority())
            .header(CONTENT_TYPE, "application/json; charset=utf-8");
        for (name, value) in headers {
            let mut value = HeaderValue::try_from(*value).map_err(|_| unusable())?;
            value.set_sensitive(true);
            request = request.header(HeaderName::from_static(name), value);
        }
        let request = request.body(Bytes::from(body)).map_err(|_| unusable())?;
        let exchange =
            Exchange { request, connection: Connection::Fresh, timeout: TIMEOUT, max_bytes: LONGEST_ANSWER };
        match self.0.exchange(exchange).await {
            Ok(answer) if answer.status().is_success() => {
                Ok(serde_json::from_slice(answer.body()).unwrap_or_default())
            }
            Ok(answer) => Err(Undelivered(format!("{} answered {}", url.origin, answer.status()))),
            Err(failure) => Err(Undelivered(format!("{}: {failure}", url.origin))),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_notifier_that_is_down_keeps_every_open_card_and_only_the_newest_ends() {
        let untold = |n: usize| {
            let time = Timestamp::from_second(n as i64).unwrap();
            let session = json!({
                "id": n.to_string(), "status": "pending", "agent": "a", "standing": false, "allow": [],
                "opened": time, "expires_at": time,
            });
            let card = Card::session(&serde_json::from_value(session).unwrap());
            let card = if n == 0 { card } else { card.ended() };
            (card.id.clone(), Followed::<()> { card, told: None, failures: 0 })
        };
        let mut followed = (0..MOST_ENDED + 2).map(untold).collect();
        forget_ended(&mut followed);
        assert_eq!(followed.len(), MOST_ENDED + 1);
        assert_eq!(["0", "1", "2"].map(|id| followed.contains_key(&id.into())), [true, false, true]);
    }
}
