//! The real transport: HTTP/1.1 over rustls, through `HTTPS_PROXY` where one is set.

use std::error::Error;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt};
use http::Uri;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::{CipherSuite, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_service::Service;

use super::SetupError;
use super::body::whole_answer;
use super::causes::{ProxyFailed, lost, not_answered, not_connected, root_cause};
use super::git::GitTransport;
use super::payload::Payload;
use super::pool::{HttpConnection, Pool};
use super::proxies::{BadProxy, Proxies};
use super::transport::{Chunks, Connection, Dialer, Exchange, Failure, Identity, MayLeave, Transport};
use crate::base::{Limits, pem};
use crate::policy::{Origin, Url};

type BoxError = Box<dyn Error + Send + Sync>;

pub struct Network {
    proxies: Arc<Proxies>,
}

impl Network {
    /// Honours `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.
    pub fn from_env() -> Self {
        Self { proxies: Arc::new(Proxies::from_env()) }
    }

    /// A bare connection, for a WebSocket, by the same proxies and authorities as a request.
    pub async fn connect(&self, origin: &Origin) -> Result<MaybeHttpsStream<TokioIo<TcpStream>>, Failure> {
        let connect =
            async { self.connector(client_config(None, None)?).call(origin.to_string().parse()?).await };
        connect.await.map_err(|error: BoxError| not_connected(&*error))
    }

    fn connector(&self, tls: ClientConfig) -> HttpsConnector<ProxyConnector> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(ProxyConnector { tcp, proxies: self.proxies.clone() })
    }
}

impl Dialer for Network {
    fn transport(
        &self,
        ca_pem: Option<&str>,
        identity: Option<Identity>,
    ) -> Result<Arc<dyn Transport>, SetupError> {
        let connector = self.connector(client_config(ca_pem, identity)?);
        Ok(Arc::new(Http { connector, proxies: self.proxies.clone(), pool: Pool::default() }))
    }

    fn with_git(&self, transport: Arc<dyn Transport>, limits: &Limits) -> Arc<dyn Transport> {
        Arc::new(GitTransport::new(transport, limits))
    }
}

/// Trusts the system's authorities and those in `ca_pem`.
pub fn client_config(ca_pem: Option<&str>, identity: Option<Identity>) -> Result<ClientConfig, SetupError> {
    let authorities = match ca_pem {
        Some(text) => pem::certificates(text.as_bytes()).map_err(SetupError::Authorities)?,
        None => Vec::new(),
    };
    let mut crypto = rustls::crypto::aws_lc_rs::default_provider();
    // Each change has a handshake of its own, so the suite with SHA-256 is offered first. Processors have
    // instructions for that hash, and none for SHA-384.
    crypto.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let crypto = Arc::new(crypto);
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(authorities, crypto.clone());
    let builder = ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let builder = match verifier {
        // rustls calls any verifier but its own dangerous. This one checks all that the default does.
        Ok(verifier) => builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)),
        // The system has no authorities. Plain HTTP needs none, and no server's certificate will be trusted.
        Err(_) if ca_pem.is_none() => builder.with_root_certificates(RootCertStore::empty()),
        Err(error) => return Err(error.into()),
    };
    match identity {
        Some((chain, key)) => {
            builder.with_client_auth_cert(chain, key).map_err(SetupError::ClientCertificate)
        }
        None => Ok(builder.with_no_client_auth()),
    }
}

struct Http {
    connector: HttpsConnector<ProxyConnector>,
    proxies: Arc<Proxies>,
    pool: Pool,
}

impl Transport for Http {
    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Bytes>, Failure>> {
        match exchange.connection {
            Connection::Pooled => Box::pin(self.on_pooled_connection(exchange)),
            Connection::New => Box::pin(self.on_new_connection(exchange, &|| true)),
        }
    }

    fn exchange_if<'a>(
        &'a self,
        exchange: Exchange,
        may_leave: &'a MayLeave<'a>,
    ) -> BoxFuture<'a, Result<http::Response<Bytes>, Failure>> {
        Box::pin(self.on_new_connection(exchange, may_leave))
    }

    fn open(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Chunks>, Failure>> {
        Box::pin(async move {
            let (uri, request) = split_off_origin(exchange.request);
            let mut connection = self.connect_within(&uri, exchange.timeout).await?;
            let answer = timeout(exchange.timeout, connection.sender.send_request(request)).await;
            let answer = answer
                .map_err(|_| no_answer_within(exchange.timeout))?
                .map_err(|error| not_answered(&error))?;
            let with_connection = move |error: hyper::Error| {
                // The chunks own the connection, so that it stays open for as long as they are read.
                let _open = &connection;
                lost(&error)
            };
            Ok(answer.map(|body| body.into_data_stream().map_err(with_connection).boxed()))
        })
    }
}

impl Http {
    async fn on_pooled_connection(&self, exchange: Exchange) -> Result<http::Response<Bytes>, Failure> {
        let (uri, mut request) = split_off_origin(exchange.request);
        let mut used = None;
        let mut is_reused = true;
        let answer = async {
            while let Some(connection) = self.pool.take(&uri) {
                match used.insert(connection).sender.try_send_request(request).await {
                    Ok(answer) => return Ok(answer),
                    // The request comes back unsent if the provider had just closed this connection.
                    Err(mut error) => request = error.take_message().ok_or_else(|| lost(error.error()))?,
                }
            }
            is_reused = false;
            // This future is large. Boxing it keeps the future of a read on an open connection small.
            let connection = used.insert(Box::pin(self.connect(&uri)).await?);
            connection.sender.send_request(request).await.map_err(|error| not_answered(&error))
        };
        match receive(answer, exchange.timeout, exchange.max_bytes).await {
            Ok(response) => {
                if let Some(connection) = used {
                    self.pool.keep(connection);
                }
                Ok(response)
            }
            Err(Failure::Lost(_)) if used.is_none() => Err(self.not_connected_in_time(&uri)),
            // Whatever ended one idle connection, such as a gateway's restart, has probably ended the others.
            Err(Failure::Lost(cause)) if is_reused => {
                self.pool.clear();
                Err(Failure::DeadConnection(cause))
            }
            Err(failure) => Err(failure),
        }
    }

    /// Connects first and by itself, so that a time-out while connecting is known to have sent nothing.
    async fn on_new_connection(
        &self,
        exchange: Exchange,
        may_leave: &MayLeave<'_>,
    ) -> Result<http::Response<Bytes>, Failure> {
        let (uri, request) = split_off_origin(exchange.request);
        let mut connection = self.connect_within(&uri, exchange.timeout).await?;
        if !may_leave() {
            return Err(Failure::TooLate);
        }
        let answer = async { connection.sender.send_request(request).await.map_err(|error| lost(&error)) };
        receive(answer, exchange.timeout, exchange.max_bytes).await
    }

    async fn connect_within(&self, uri: &Uri, time: Duration) -> Result<HttpConnection, Failure> {
        let connected = timeout(time, self.connect(uri)).await;
        connected.unwrap_or_else(|_| Err(self.not_connected_in_time(uri)))
    }

    fn not_connected_in_time(&self, uri: &Uri) -> Failure {
        match proxy_for(&self.proxies, uri) {
            Ok(Some(_)) => not_connected(&ProxyFailed("the time ran out".into())),
            _ => Failure::NotSent("could not connect in time".into()),
        }
    }

    async fn connect(&self, uri: &Uri) -> Result<HttpConnection, Failure> {
        let stream =
            self.connector.clone().call(uri.clone()).await.map_err(|error| not_connected(&*error))?;
        HttpConnection::over(stream, uri).await.map_err(|error| not_connected(&error))
    }
}

/// Returns the full address, to connect to, and the request with only its path and query, to send there.
fn split_off_origin(mut request: http::Request<Payload>) -> (Uri, http::Request<Payload>) {
    let path = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    (std::mem::replace(request.uri_mut(), path), request)
}

async fn receive(
    answer: impl Future<Output = Result<http::Response<Incoming>, Failure>>,
    within: Duration,
    max_bytes: usize,
) -> Result<http::Response<Bytes>, Failure> {
    let whole = async {
        let (head, body) = answer.await?.into_parts();
        let body = whole_answer(body.map_err(|error| lost(&error)), max_bytes).await?;
        Ok(http::Response::from_parts(head, body))
    };
    timeout(within, whole).await.unwrap_or_else(|_| Err(no_answer_within(within)))
}

fn no_answer_within(time: Duration) -> Failure {
    Failure::Lost(format!("no whole answer came within {}", humantime::format_duration(time)))
}

/// Tunnels TLS through a proxy. Plain `http` and loopback always go direct: a proxy would
/// read the first, and would take the second to mean its own machine.
#[derive(Clone)]
struct ProxyConnector {
    tcp: HttpConnector,
    proxies: Arc<Proxies>,
}

impl Service<Uri> for ProxyConnector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let mut tcp = self.tcp.clone();
        let proxy = proxy_for(&self.proxies, &uri);
        Box::pin(async move {
            let Some(proxy) = proxy? else { return Ok(tcp.call(uri).await?) };
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(credential) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credential.clone());
            }
            Ok(tunnel.call(uri).await.map_err(|error| ProxyFailed(root_cause(&error)))?)
        })
    }
}

fn proxy_for(proxies: &Proxies, uri: &Uri) -> Result<Option<Intercept>, BadProxy> {
    match uri.to_string().parse::<Url>() {
        Ok(Url { origin, .. }) if origin.is_tls() && !origin.is_loopback() => proxies.choose(uri),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tls_to_a_remote_host_is_tunnelled() {
        let proxy = Some("http://127.0.0.1:1".to_owned());
        let proxies = Proxies { http: proxy.clone(), https: proxy, no_proxy: String::new() };
        let tunnelled = |url: &str| proxy_for(&proxies, &url.parse().unwrap()).unwrap().is_some();
        assert!(tunnelled("https://api.invalid/"));
        for direct in ["http://api.invalid/", "https://localhost/", "https://[::1]/"] {
            assert!(!tunnelled(direct), "{direct}");
        }
    }
}
