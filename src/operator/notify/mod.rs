//! Telling Slack and other systems about cards.
//!
//! The gate never waits for a notifier. Each notifier compares the cards' current state with what it last
//! delivered, and sends the difference. So a notifier that is down delays nothing, keeps only a small
//! backlog, and catches up when it is back. What it delivered is kept in the ledger, where replicas also agree on which
//! of them announces.

mod slack;
mod webhook;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{HeaderName, HeaderValue};
use ifmatch_vault::{Digest, Route};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::card::{Card, Stage};
use crate::base::{Id, lock};
use crate::gate::OperatorApi;
use crate::ledger::{Announcement, Announcements, LedgerError};
use crate::policy::Url;
use crate::upstream::{Connection, Dialer, Exchange, Network, Transport};

const VAULT_POLL: Duration = Duration::from_millis(250);
/// The least time between two rounds of deliveries.
const ROUND_PAUSE: Duration = Duration::from_millis(200);
/// How much longer the next round waits if the gate reports no change.
const CHANGE_WAIT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_ANSWER: usize = 1 << 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The most of a `Retry-After` that is honoured.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(10 * 60);
/// How many times the message that a card has ended is tried before it is dropped.
const MOST_ATTEMPTS: u32 = 20;
/// How many ended cards may be waiting for their last message. Beyond this the oldest are dropped.
const MOST_ENDED: usize = 1_000;

/// Why a delivery failed, in words that hold no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct DeliveryError(String);

impl From<LedgerError> for DeliveryError {
    fn from(error: LedgerError) -> Self {
        Self(error.to_string())
    }
}

trait Channel {
    /// Is the same for all notifiers, on any replica, whose messages go to the same place.
    fn destination(&self) -> Digest;

    /// Sends the card's current state, and returns the message's id. `earlier` is that of the last message about
    /// the same card.
    async fn notify(&self, card: &Card, earlier: Option<&str>) -> Result<String, DeliveryError>;
}

#[derive(Default)]
struct Progress {
    tracked: HashMap<Id, TrackedCard>,
    /// The announcements that the ledger was last known to hold.
    stored: Announcements,
}

/// A card that a notifier is reporting on.
struct TrackedCard {
    card: Card,
    last_delivery: Option<Announcement>,
    /// How many deliveries have failed since the last one that succeeded.
    failures: u32,
}

/// Keeps one task running for each notifier in the vault.
pub(super) async fn supervise(api: Arc<OperatorApi>) {
    let mut running: HashMap<String, _> = HashMap::new();
    while timeout(VAULT_POLL, api.stopping()).await.is_err() {
        let contents = api.contents();
        // Dropping a handle stops the task of a notifier that was changed or removed.
        running
            .retain(|revision, _| contents.notifiers.values().any(|notifier| notifier.revision == *revision));
        for (name, notifier) in &contents.notifiers {
            if !running.contains_key(&notifier.revision) {
                let task = tokio::spawn(run(api.clone(), name.clone(), notifier.route.clone()));
                running.insert(notifier.revision.clone(), AbortOnDropHandle::new(task));
            }
        }
    }
}

async fn run(api: Arc<OperatorApi>, name: String, route: Route) {
    let http = match Network::from_env().transport(None, None) {
        Ok(transport) => Http { transport, quiet_until: Mutex::default() },
        Err(error) => return tracing::error!("the notifier `{name}` cannot start: {error}"),
    };
    match route {
        Route::Webhook(settings) => {
            follow(&api, &name, &webhook::Webhook { api: &api, http, settings }).await
        }
        Route::Slack(settings) => {
            let slack = slack::Slack { api: &api, http, settings };
            tokio::join!(follow(&api, &name, &slack), slack.listen(&name));
        }
    }
}

/// Reports every card to `channel` in rounds, for as long as the notifier runs.
async fn follow(api: &OperatorApi, name: &str, channel: &impl Channel) {
    let mut changes = api.subscribe();
    let mut progress = Progress::default();
    let mut failures = 0;
    loop {
        // This round covers every change so far, so the queued notices of them are dropped.
        changes = changes.resubscribe();
        match round(api, channel, &mut progress).await {
            Ok(()) => {
                failures = 0;
                sleep(ROUND_PAUSE).await;
                let _ = timeout(CHANGE_WAIT, changes.recv()).await;
            }
            Err(cause) => back_off(name, &cause, &mut failures).await,
        }
    }
}

/// Sends what has changed since the last round, unless another replica announces to this destination.
async fn round(
    api: &OperatorApi,
    channel: &impl Channel,
    progress: &mut Progress,
) -> Result<(), DeliveryError> {
    let Some(stored) = api.claim_announcements(channel.destination()).await? else {
        *progress = Progress::default();
        return Ok(());
    };
    if stored != progress.stored {
        *progress = take_over(api, stored).await?;
    }
    refresh(api, &mut progress.tracked).await?;
    let delivered = deliver(channel, &mut progress.tracked).await;

    let unfinished =
        progress.tracked.iter().filter(|(_, entry)| entry.card.stage != Stage::Over || entry.is_due());
    let announcements: Announcements =
        unfinished.filter_map(|(id, entry)| Some((id.clone(), entry.last_delivery.clone()?))).collect();
    if announcements != progress.stored {
        api.store_announcements(channel.destination(), announcements.clone()).await?;
        progress.stored = announcements;
    }
    delivered
}

/// Tracks the cards that another process has announced.
async fn take_over(api: &OperatorApi, stored: Announcements) -> Result<Progress, LedgerError> {
    let mut tracked = HashMap::new();
    for (id, announcement) in &stored {
        if let Some(card) = current_card(api, id).await? {
            tracked.insert(
                id.clone(),
                TrackedCard { card, last_delivery: Some(announcement.clone()), failures: 0 },
            );
        }
    }
    Ok(Progress { tracked, stored })
}

/// Starts tracking the cards that have begun to wait, and brings the other tracked cards up to date.
async fn refresh(api: &OperatorApi, tracked: &mut HashMap<Id, TrackedCard>) -> Result<(), LedgerError> {
    let waiting = api.waiting(None).await?;
    for card in waiting.iter().map(Card::waiting) {
        tracked.entry(card.id.clone()).or_insert(TrackedCard { card, last_delivery: None, failures: 0 });
    }
    for (id, entry) in tracked.iter_mut() {
        if let Some(waiting) = waiting.iter().find(|waiting| waiting.id == *id) {
            entry.card = Card::waiting(waiting);
        } else if entry.card.stage != Stage::Over {
            entry.card = current_card(api, id).await?.unwrap_or_else(|| entry.card.clone().ended());
        }
    }
    forget_ended(tracked);
    Ok(())
}

/// Stops tracking ended cards, except the newest [`MOST_ENDED`] whose last message is still to be tried.
fn forget_ended(tracked: &mut HashMap<Id, TrackedCard>) {
    let mut ended: Vec<_> = tracked.extract_if(|_, entry| entry.card.stage == Stage::Over).collect();
    ended.retain(|(_, entry)| entry.is_due() && entry.failures < MOST_ATTEMPTS);
    ended.sort_by_key(|(_, entry)| entry.card.created);
    tracked.extend(ended.into_iter().rev().take(MOST_ENDED));
}

/// Sends each card that has changed, and stops at the first failure. The cards that have failed least go
/// first, so that a card which always fails does not block the others.
async fn deliver(
    channel: &impl Channel,
    tracked: &mut HashMap<Id, TrackedCard>,
) -> Result<(), DeliveryError> {
    let mut due: Vec<_> = tracked.values_mut().filter(|entry| entry.is_due()).collect();
    due.sort_by_key(|entry| (entry.failures, entry.card.created));
    for entry in due {
        let earlier = entry.last_delivery.as_ref().map(|delivery| delivery.message.as_str());
        match channel.notify(&entry.card, earlier).await {
            Ok(message) => {
                entry.last_delivery = Some(Announcement { standing: entry.card.standing.clone(), message });
                entry.failures = 0;
            }
            Err(error) => {
                entry.failures += 1;
                return Err(error);
            }
        }
    }
    Ok(())
}

impl TrackedCard {
    fn is_due(&self) -> bool {
        self.last_delivery.as_ref().is_none_or(|delivery| delivery.standing != self.card.standing)
    }
}

async fn current_card(api: &OperatorApi, id: &Id) -> Result<Option<Card>, LedgerError> {
    match api.sessions(None).iter().find(|session| session.id == *id) {
        Some(session) => Ok(Some(Card::session(session))),
        None => Ok(api.action_view(id).await?.map(Card::action)),
    }
}

async fn back_off(name: &str, cause: &DeliveryError, failures: &mut u32) {
    let wait = Duration::from_secs(2_u64.saturating_pow(*failures)).min(LONGEST_BACKOFF);
    tracing::warn!("the notifier `{name}` failed, and tries again in {} s: {cause}", wait.as_secs());
    *failures = failures.saturating_add(1);
    sleep(wait).await;
}

struct Http {
    transport: Arc<dyn Transport>,
    /// By address, the time until which the other side has asked not to be called. Slack limits each method by itself.
    quiet_until: Mutex<HashMap<String, Instant>>,
}

impl Http {
    /// Posts JSON, and gives the body of a 2xx answer, or null if that is not JSON. A redirect is a failure.
    async fn post(
        &self,
        url: &str,
        headers: &[(&'static str, &str)],
        body: Vec<u8>,
    ) -> Result<Value, DeliveryError> {
        let unusable = || DeliveryError("its address or token cannot go in a request; set it again".into());
        let url: Url = url.parse().map_err(|_| unusable())?;
        let mut request = http::Request::post(url.to_string())
            .header(HOST, url.origin.authority())
            .header(CONTENT_TYPE, "application/json; charset=utf-8");
        for (name, value) in headers {
            let mut value = HeaderValue::try_from(*value).map_err(|_| unusable())?;
            value.set_sensitive(true);
            request = request.header(HeaderName::from_static(name), value);
        }
        let request = request.body(Bytes::from(body).into()).map_err(|_| unusable())?;
        let exchange =
            Exchange { request, connection: Connection::New, timeout: TIMEOUT, max_bytes: LONGEST_ANSWER };
        let quiet_until = lock(&self.quiet_until).get(&url.path_and_query).copied();
        if let Some(left) = quiet_until.and_then(|until| until.checked_duration_since(Instant::now())) {
            sleep(left).await;
        }
        match self.transport.exchange(exchange).await {
            Ok(answer) if answer.status().is_success() => {
                Ok(serde_json::from_slice(answer.body()).unwrap_or_default())
            }
            Ok(answer) => {
                let seconds =
                    answer.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
                if let Some(wait) = seconds.map(Duration::from_secs) {
                    lock(&self.quiet_until)
                        .insert(url.path_and_query, Instant::now() + wait.min(LONGEST_ASKED_WAIT));
                }
                Err(DeliveryError(format!("{} answered {}", url.origin, answer.status())))
            }
            Err(failure) => Err(DeliveryError(format!("{}: {failure}", url.origin))),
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
        let undelivered = |n: usize| {
            let time = Timestamp::from_second(n as i64).unwrap();
            let session = json!({
                "id": n.to_string(), "status": "pending", "agent": "a", "standing": false, "allow": [],
                "opened": time, "expires_at": time,
            });
            let card = Card::session(&serde_json::from_value(session).unwrap());
            let card = if n == 0 { card } else { card.ended() };
            (card.id.clone(), TrackedCard { card, last_delivery: None, failures: 0 })
        };
        let mut tracked = (0..MOST_ENDED + 2).map(undelivered).collect();
        forget_ended(&mut tracked);
        assert_eq!(tracked.len(), MOST_ENDED + 1);
        assert_eq!(["0", "1", "2"].map(|id| tracked.contains_key(&id.into())), [true, false, true]);
    }
}
