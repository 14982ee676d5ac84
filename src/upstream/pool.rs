//! HTTP/1.1 connections, and those that are kept for the next read. `hyper_util`'s own pool, which
//! also serves HTTP/2, costs a tenth of a whole read.

use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http::uri::{Authority, Scheme};
use http_body_util::Full;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::rt::{Read, Write};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::base::lock;

/// Under the minute after which many gateways drop a connection without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(50);

/// One connection, which closes when this is dropped.
pub(super) struct Link {
    pub sender: SendRequest<Full<Bytes>>,
    origin: (Option<Scheme>, Option<Authority>),
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// Idle connections, each with the time that it was last used. Oldest first.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<(Link, Instant)>>);

impl Link {
    /// `stream` is connected to the origin of `uri`.
    pub async fn over(stream: impl Read + Write + Unpin + Send + 'static, uri: &Uri) -> hyper::Result<Self> {
        let (sender, connection) = Builder::new().writev(false).handshake(stream).await?;
        let origin = (uri.scheme().cloned(), uri.authority().cloned());
        Ok(Self { sender, origin, _driver: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    fn leads_to(&self, uri: &Uri) -> bool {
        (self.origin.0.as_ref(), self.origin.1.as_ref()) == (uri.scheme(), uri.authority())
    }
}

impl Pool {
    /// The one that was used last, so that those which a burst left over grow old.
    pub fn take(&self, uri: &Uri) -> Option<Link> {
        let (now, mut idle) = (Instant::now(), lock(&self.0));
        let old = idle.partition_point(|(_, used)| now - *used > LONGEST_IDLE);
        idle.drain(..old);
        let ready = idle.iter().rposition(|(link, _)| link.sender.is_ready() && link.leads_to(uri));
        if ready.is_none() {
            idle.retain(|(link, _)| !link.sender.is_closed());
        }
        Some(idle.remove(ready?).0)
    }

    /// Only for one whose answer was read to its end.
    pub fn keep(&self, link: Link) {
        lock(&self.0).push((link, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use hyper_util::rt::TokioIo;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_reused_only_for_its_origin_while_it_is_open_and_fresh() {
        let (pool, uri) = (Pool::default(), Uri::from_static("https://a.invalid/x"));
        let keep_one = async || {
            let (near, far) = tokio::io::duplex(64);
            let mut link = Link::over(TokioIo::new(near), &uri).await.unwrap();
            link.sender.ready().await.unwrap();
            pool.keep(link);
            far
        };
        let _open = keep_one().await;
        for other in ["http://a.invalid/x", "https://b.invalid/x", "https://a.invalid:8/x"] {
            assert!(pool.take(&Uri::from_static(other)).is_none(), "{other}");
        }
        assert!(pool.take(&Uri::from_static("https://a.invalid/y")).is_some());

        drop(keep_one().await);
        sleep(Duration::from_secs(1)).await;
        assert!(pool.take(&uri).is_none() && lock(&pool.0).is_empty());

        let _open = keep_one().await;
        sleep(2 * LONGEST_IDLE).await;
        assert!(pool.take(&uri).is_none() && lock(&pool.0).is_empty());
    }
}
