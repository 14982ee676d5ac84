//! Accepting connections, with bounds on how many there are and how long they may dawdle.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::room::{Guest, Room};
use crate::cli::{Failure, Result};
use crate::operator::Peer;

/// For each listener, so that a flood of agents leaves room for approvers.
const CONNECTIONS: usize = 8_192;
/// For a TLS handshake, for the next request's head, and for a client to take any more of its answer.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_HEAD: usize = 64 << 10;
/// For answers still on their way out when the server stops.
const FAREWELL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub struct Listener {
    socket: Either<TcpListener, UnixListener>,
    tls: Option<TlsAcceptor>,
    /// As a client would write it, with the real port.
    pub url: String,
}

struct Conversation {
    guest: Arc<Guest>,
    router: Router,
    peer: Option<Peer>,
    watcher: Watcher,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp((Ipv4Addr::LOCALHOST, port).into())
    }

    pub fn is_local(&self) -> bool {
        !matches!(self, Self::Tcp(address) if !address.ip().is_loopback())
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text
                .replacen("localhost:", "127.0.0.1:", 1)
                .parse()
                .map(Self::Tcp)
                .map_err(|_| "write an IP address and port, such as 127.0.0.1:7411, or unix:PATH"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Listener {
    pub async fn bind(address: &Address, tls: Option<TlsAcceptor>) -> Result<Self> {
        let taken = |error| {
            Failure::new(format!(
                "cannot listen on {address}: {error}; stop what is there, or choose another address"
            ))
        };
        match address {
            Address::Tcp(address) => {
                let socket = TcpListener::bind(address).await.map_err(taken)?;
                let url =
                    format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?);
                Ok(Self { socket: Either::Left(socket), tls, url })
            }
            Address::Unix(path) => {
                let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
                if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
                    std::fs::remove_file(path).map_err(taken)?;
                }
                let socket = UnixListener::bind(path).map_err(taken)?;
                // Like a loopback port it is open to any user, since tokens decide. Its folder can narrow that.
                std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o666))
                    .map_err(taken)?;
                Ok(Self { socket: Either::Right(socket), tls: None, url: address.to_string() })
            }
        }
    }

    /// Serves until `stop`, then lets requests under way be answered. With `tell_peer`, each request carries a [`Peer`].
    pub async fn serve(self, router: Router, tell_peer: bool, stop: CancellationToken) {
        // The vault, the stores and the providers need descriptors too.
        let share = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize / 4);
        let (mut room, connections) = (Room::new(CONNECTIONS.min(share)), GracefulShutdown::new());
        let accept = async {
            loop {
                let Ok((stream, peer)) = self.accept().await else {
                    // Usually no descriptor is free, and asking again at once would spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let (router, peer, watcher) =
                    (router.clone(), peer.filter(|_| tell_peer), connections.watcher());
                room.admit(|guest| {
                    Conversation { guest, router, peer, watcher }.hold(stream, self.tls.clone())
                })
                .await;
            }
        };
        stop.run_until_cancelled(accept).await;
        drop(self);
        let _ = timeout(FAREWELL, connections.shutdown()).await;
    }

    async fn accept(&self) -> std::io::Result<(impl Stream, Option<Peer>)> {
        match &self.socket {
            Either::Left(socket) => {
                let (stream, remote) = socket.accept().await?;
                stream.set_nodelay(true)?;
                Ok((Either::Left(stream), Some(Peer { remote })))
            }
            Either::Right(socket) => Ok((Either::Right(socket.accept().await?.0), None)),
        }
    }
}

impl Conversation {
    async fn hold(self, stream: impl Stream, tls: Option<TlsAcceptor>) {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(IDLE_TIMEOUT));
        let Some(tls) = tls else { return self.speak_http(Box::pin(stream)).await };
        if let Ok(Ok(stream)) = Box::pin(timeout(IDLE_TIMEOUT, tls.accept(Box::pin(stream)))).await {
            Box::pin(self.speak_http(stream)).await;
        }
    }

    async fn speak_http(self, stream: impl Stream) {
        let Self { guest, router, peer, watcher } = self;
        let service = service_fn(move |mut request: http::Request<_>| {
            if let Some(peer) = peer {
                request.extensions_mut().insert(peer);
            }
            let busy = guest.busy();
            router.clone().call(request).inspect(|_| drop(busy))
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(LONGEST_HEAD)
            .writev(false);
        // A client that hangs up or speaks nonsense is its own problem.
        let _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await;
    }
}

pub fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unreadable = |path: &Path, what: &str| {
        Failure::new(format!(
            "cannot read {what} from {}; check the path, and that it is PEM",
            path.display()
        ))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|_| unreadable(certificate, "a certificate"))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|_| unreadable(key, "an unencrypted private key"))?;
    let builder =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.map_err(|error| {
        Failure::new(format!("the TLS certificate and key do not work together: {error}"))
    })?)
    .into())
}
