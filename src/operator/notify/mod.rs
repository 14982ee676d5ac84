//! Telling Slack and other systems about cards.
//!
//! The gate never waits for a notifier. Each notifier compares the cards' current state with what it last
//! delivered, and sends the difference. So a notifier that is down delays nothing, keeps only a small
//! backlog, and catches up when it is back. What it delivered is kept in the ledger, where replicas also agree on which
//! of them announces.

mod rounds;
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

use super::card::Card;
use crate::base::{Id, lock};
use crate::gate::OperatorApi;
use crate::ledger::LedgerError;
use crate::policy::Url;
use crate::upstream::{Connection, Dialer, Exchange, Network, Transport};
use rounds::Rounds;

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
    let mut rounds = Rounds::new(api, name, channel);
    let mut failures = 0;
    loop {
        // This round covers every change so far, so the queued notices of them are dropped.
        changes = changes.resubscribe();
        match rounds.next(failures > 0).await {
            Ok(()) => {
                failures = 0;
                sleep(ROUND_PAUSE).await;
                let _ = timeout(CHANGE_WAIT, changes.recv()).await;
            }
            Err(cause) => back_off(name, &cause, &mut failures).await,
        }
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
