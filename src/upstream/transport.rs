//! The seam between the gate and the network, at which simulations stand in for a provider.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::SetupError;
use super::payload::Payload;
use crate::base::Limits;
use crate::base::memory::Shortage;

pub trait Transport: Send + Sync {
    /// Makes exactly one attempt.
    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Bytes>, Failure>>;

    /// As [`exchange`](Self::exchange), asking `may_leave` at the last moment before the request leaves.
    fn exchange_if<'a>(
        &'a self,
        exchange: Exchange,
        may_leave: &'a MayLeave<'a>,
    ) -> BoxFuture<'a, Result<http::Response<Bytes>, Failure>> {
        Box::pin(
            async move { if may_leave() { self.exchange(exchange).await } else { Err(Failure::TooLate) } },
        )
    }

    /// As [`exchange`](Self::exchange), but the time limit covers only the answer's head, and its body comes in
    /// chunks with no limit on their size.
    fn open(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Chunks>, Failure>> {
        Box::pin(async { Ok(self.exchange(exchange).await?.map(|body| stream::iter([Ok(body)]).boxed())) })
    }
}

/// A body as it arrives. Nothing is read ahead of whoever takes the chunks.
pub type Chunks = BoxStream<'static, Result<Bytes, Failure>>;

pub type MayLeave<'a> = dyn Fn() -> bool + Sync + 'a;

/// Makes each service's transport.
pub trait Dialer: Send + Sync {
    fn transport(
        &self,
        ca_pem: Option<&str>,
        identity: Option<Identity>,
    ) -> Result<Arc<dyn Transport>, SetupError>;

    /// Makes `transport` speak git's protocol too. A simulation takes git's requests as JSON, and so adds nothing.
    fn with_git(&self, transport: Arc<dyn Transport>, _: &Limits) -> Arc<dyn Transport> {
        transport
    }
}

/// A client certificate's chain and key.
pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub struct Exchange {
    /// With an absolute address and the credential.
    pub request: http::Request<Payload>,
    pub connection: Connection,
    /// For the whole answer, however slowly it trickles in.
    pub timeout: Duration,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    Pooled,
    /// A change gets a new connection. On a reused connection an idle close would look like a lost answer.
    New,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Not one byte of the request left this machine.
    #[error("{0}")]
    NotSent(String),
    /// As `NotSent`, and trying again cannot help. The text names the fix.
    #[error("{0}")]
    Unusable(String),
    #[error("the time in which it could leave ran out, and it was not sent")]
    TooLate,
    /// The provider may have acted on it.
    #[error("{0}")]
    Lost(String),
    /// As `Lost`, on a connection that had been idle. The other idle ones have been closed.
    #[error("{0}")]
    DeadConnection(String),
    #[error("its answer is over the limit `answer_bytes` of {0}")]
    TooLarge(usize),
    /// As `Lost`: an answer came, and there was no room for it.
    #[error(transparent)]
    NoMemory(#[from] Shortage),
}

impl Failure {
    pub fn is_unsent(&self) -> bool {
        matches!(self, Self::NotSent(_) | Self::Unusable(_))
    }

    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Unusable(_) | Self::TooLarge(_) | Self::NoMemory(Shortage::TooLarge(_)))
    }
}
