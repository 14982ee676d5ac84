//! An adapter's port on loopback. Other users of the machine can reach it, so it answers only to this run's token.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::body::Body;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::base::SecretText;

/// A tool may think for a long time between two requests on one connection, as git does while it packs.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const WRONG_TOKEN: &str =
    "ifmatch: this adapter answers only to the command that `ifmatch run --tools` started.";

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    /// The value of the `Authorization` header that a tool must send.
    pub authorization: SecretText,
    pub tls: Option<TlsAcceptor>,
}

type Answer = dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync;

impl Listener {
    pub async fn bind() -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut token = [0; 32];
        aws_lc_rs::rand::fill(&mut token).map_err(io::Error::other)?;
        let authorization = format!("Bearer {}", hex::encode(token)).into();
        Ok(Self { address: socket.local_addr()?, socket, authorization, tls: None })
    }

    /// If a tool hangs up, the future and the body of its answer are dropped.
    pub fn serve(self, answer: Arc<Answer>) -> AbortOnDropHandle<()> {
        let expected = Arc::new(self.authorization);
        let service = service_fn(move |request: http::Request<_>| {
            let presented =
                request.headers().get(AUTHORIZATION).map(HeaderValue::as_bytes).unwrap_or_default();
            let has_token = verify_slices_are_equal(presented, expected.expose_secret().as_bytes()).is_ok();
            let answering = has_token.then(|| answer(request.map(Body::new)));
            async move {
                Ok::<_, Infallible>(match answering {
                    Some(answering) => answering.await,
                    // A 401 would make a tool ask its user for a password.
                    None => response(StatusCode::FORBIDDEN, "text/plain", WRONG_TOKEN),
                })
            }
        });
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = self.socket.accept().await else {
                    // The usual cause is that no file descriptor is free, so retrying at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let (http, service, tls) = (http.clone(), service.clone(), self.tls.clone());
                connections.spawn(async move {
                    let stream = match tls {
                        Some(tls) => {
                            Either::Left(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?)
                        }
                        None => Either::Right(stream),
                    };
                    http.serve_connection(TokioIo::new(stream), service).await.ok()
                });
                while connections.try_join_next().is_some() {}
            }
        }))
    }
}

pub fn response(status: StatusCode, media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
