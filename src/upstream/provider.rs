//! One service's provider: reads with bounded retries, and single sends.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::StatusCode;
use ifmatch_vault::{Digest, Secret, Vault};
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::{Instant, sleep, timeout};

use super::auth::{Credential, SetupError, allowed_secret};
use super::network::Network;
use super::scrub::Scrubber;
use super::slots::Slots;
use super::transport::{Connection, Dialer, Exchange, Failure, Transport};
use super::wire;
use crate::base::text::inert;
use crate::base::{Clock, Limits};
use crate::ledger::Permit;
use crate::policy::{EvalError, Request, RequestTemplate, Response, Service, Verdict};

const READ_ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// No attempt at a read begins later than this after the first.
const RETRY_WINDOW: Duration = Duration::from_secs(10);

/// What all providers have in common.
pub struct Shared {
    pub dialer: Arc<dyn Dialer>,
    pub scrubber: Scrubber,
    pub clock: Clock,
    pub limits: Limits,
    /// Where a rotated token is stored. A simulation has none.
    pub vault: Option<Arc<Vault>>,
    pub latency: Histogram,
}

pub struct Provider {
    pub service: Arc<Service>,
    /// Of the policy and the secret's revision. A card made under another is stale.
    pub binding: Digest,
    credential: Credential,
    transport: Arc<dyn Transport>,
    slots: Slots,
    shared: Arc<Shared>,
}

/// An answer to a read: the thing, or that it is not there.
pub struct Answer {
    pub response: Arc<Response>,
    /// `Accepted`, `Gone` or `Hidden`.
    pub verdict: Verdict,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the provider could not be read: {0}")]
    Unreachable(#[from] Failure),
    #[error("the provider answered {status}{said}")]
    Refused { status: u16, said: String },
    #[error("the provider is throttling requests")]
    Throttled(Option<Duration>),
    #[error("the provider's answer could not be judged: {0}")]
    Unjudged(#[from] EvalError),
}

#[must_use]
pub enum Delivery {
    Answered(Arc<Response>),
    NotSent(String),
    Lost(String),
}

impl Provider {
    pub fn new(
        service: Arc<Service>,
        secret: Option<&Secret>,
        shared: Arc<Shared>,
    ) -> Result<Self, SetupError> {
        let secret = allowed_secret(&service, secret)?;
        let (credential, identity) = Credential::new(&service, &secret, &shared)?;
        let transport = shared.dialer.transport(service.source.policy.ca_pem.as_deref(), identity)?;
        let slots = Slots::of_service(&shared.limits);
        Ok(Self {
            binding: Self::binding_of(&service, secret.0),
            service,
            credential,
            transport,
            slots,
            shared,
        })
    }

    /// Whether a server could use this secret for this service. It sends nothing.
    pub fn check(service: Arc<Service>, secret: Option<&Secret>) -> Result<(), SetupError> {
        let shared = Shared {
            dialer: Arc::new(Network::from_env()),
            scrubber: Scrubber::default(),
            clock: Clock::system(),
            limits: Limits::default(),
            vault: None,
            latency: Histogram::new([]),
        };
        Self::new(service, secret, Arc::new(shared)).map(drop)
    }

    pub fn binding_of(service: &Service, secret: &Secret) -> Digest {
        Digest::of([&service.digest.0, secret.revision.as_bytes()].concat())
    }

    pub fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    /// `template` is what `request` was rendered from; its rules judge the answer.
    pub async fn read(&self, template: &RequestTemplate, request: &Request) -> Result<Answer, ReadError> {
        let started = Instant::now();
        let mut attempt = 1;
        loop {
            let (error, asked_wait) = match self.exchange(request, Connection::Pooled).await {
                Err(failure @ Failure::TooLarge(_)) => return Err(failure.into()),
                Err(failure) => (failure.into(), None),
                // The token was revoked early, and has been forgotten. Only a read is ever tried again.
                Ok(response)
                    if response.status == StatusCode::UNAUTHORIZED
                        && attempt == 1
                        && self.credential.is_renewable() =>
                {
                    (ReadError::refused(&response), Some(Duration::ZERO))
                }
                Ok(response) => match template.judge(&response)? {
                    verdict @ (Verdict::Accepted | Verdict::Gone | Verdict::Hidden) => {
                        return Ok(Answer { response, verdict });
                    }
                    Verdict::Refused | Verdict::Stale => return Err(ReadError::refused(&response)),
                    Verdict::Lost => (ReadError::refused(&response), self.retry_after(&response)),
                    Verdict::Throttled => {
                        (ReadError::Throttled(self.retry_after(&response)), self.retry_after(&response))
                    }
                },
            };
            let wait = asked_wait.unwrap_or(FIRST_BACKOFF * attempt * attempt);
            if attempt == READ_ATTEMPTS || started.elapsed().saturating_add(wait) > RETRY_WINDOW {
                return Err(error);
            }
            sleep(wait).await;
            attempt += 1;
        }
    }

    /// The longest that a send can take: connecting, and then the answer.
    pub fn send_time(&self) -> Duration {
        2 * self.service.timeout
    }

    /// One attempt, on a connection of its own.
    pub async fn send(&self, permit: Permit) -> Delivery {
        let (request, send_by) = permit.into_parts();
        let mut exchange = pin!(self.exchange(&request, Connection::Fresh));
        // Checked before each step, so that a process which was paused past the deadline sends nothing on waking.
        let in_time = poll_fn(|context| match self.shared.clock.passed(send_by) {
            true => Poll::Ready(None),
            false => exchange.as_mut().poll(context).map(Some),
        });
        let outcome = timeout(self.shared.clock.until(send_by), in_time).await.ok().flatten();
        match outcome.unwrap_or_else(|| Err(Failure::Lost("the time for sending it ran out".into()))) {
            Ok(response) => Delivery::Answered(response),
            Err(Failure::NotSent(cause)) => Delivery::NotSent(cause),
            Err(failure) => Delivery::Lost(failure.to_string()),
        }
    }

    pub fn retry_after(&self, response: &Arc<Response>) -> Option<Duration> {
        self.service.retry_after(response, self.shared.clock.now())
    }

    async fn exchange(&self, request: &Request, connection: Connection) -> Result<Arc<Response>, Failure> {
        let limits = &self.shared.limits;
        let _slot = self.slots.take(self.service.timeout).await?;
        let unbuildable = |error| Failure::NotSent(format!("the request cannot be built: {error}"));
        let mut outgoing = wire::outgoing(&self.service.base_url.origin, request).map_err(unbuildable)?;
        let presented = self.credential.present(&mut outgoing, &self.transport).await?;
        let started = Instant::now();
        let exchange = Exchange {
            request: outgoing,
            connection,
            timeout: self.service.timeout,
            max_bytes: limits.answer_bytes,
        };
        let response = self.transport.exchange(exchange).await?;
        self.shared.latency.observe(started.elapsed().as_secs_f64());
        if response.status() == StatusCode::UNAUTHORIZED {
            self.credential.rejected(presented).await;
        }
        Ok(Arc::new(wire::incoming(response, request.format, &self.shared.scrubber)))
    }
}

impl ReadError {
    pub fn refused(response: &Response) -> Self {
        let said = match response.status.is_redirection() {
            true => ", and redirects are never followed".into(),
            false => provider_message(response)
                .map(|message| format!(": \"{}\"", inert(message, 300)))
                .unwrap_or_default(),
        };
        Self::Refused { status: response.status.as_u16(), said }
    }
}

/// The sentence in which an error answer explains itself. The rest of its body is not passed on.
pub fn provider_message(response: &Response) -> Option<&str> {
    let body = &response.body_data()?.json;
    let usual = [
        "/message",
        "/error",
        "/error/message",
        "/errors/0/message",
        "/errors/0",
        "/detail",
        "/Error/Message",
    ];
    usual.into_iter().find_map(|place| body.pointer(place)?.as_str())
}
