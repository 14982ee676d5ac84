//! Talking to a running server, for the agent's and the approver's commands.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use ifmatch_vault::SecretText;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

use super::policy::files::read_text;
use super::{Failure, Result, prompt};
use crate::base::text::inert;
use crate::base::{Limits, to_json};
use crate::policy::{Origin, Url};
use crate::upstream::{self, Connection, Dialer, Exchange, Network, Transport, whole_body};

/// Longer than the longest wait that the server allows.
const TIMEOUT: Duration = Duration::from_secs(75);
const LONGEST_ANSWER: usize = 256 << 20;

#[derive(Clone)]
pub struct Client {
    url: Url,
    socket: Option<PathBuf>,
    transport: Arc<dyn Transport>,
}

pub struct Answer {
    pub status: StatusCode,
    pub json: Value,
}

type Sent<T> = std::result::Result<T, Unanswered>;

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unanswered {
    pub message: String,
    /// The server may have acted on the request.
    pub sent: bool,
}

impl Unanswered {
    fn unsent(message: &str) -> Self {
        Self { message: message.to_owned(), sent: false }
    }
}

impl Client {
    /// For the server that the variable `name` gives, or else `default`: a URL or `unix:PATH`.
    /// `IFMATCH_CA_FILE` adds a private authority.
    pub fn from_env(name: &str, default: &str) -> Result<Self> {
        let url =
            std::env::var(name).ok().filter(|url| !url.is_empty()).unwrap_or_else(|| default.to_owned());
        let parse = |url: &str| url.parse().map_err(|cause| Failure::usage(format!("{name}: {cause}")));
        let Some(path) = url.strip_prefix("unix:") else { return Self::new(parse(&url)?) };
        let path = std::path::absolute(path)
            .map_err(|_| Failure::usage(format!("{name}: write the socket's path after `unix:`")))?;
        Ok(Self {
            url: parse("http://localhost")?,
            socket: Some(path.clone()),
            transport: Arc::new(Socket(path)),
        })
    }

    pub fn new(url: Url) -> Result<Self> {
        let read = |path: PathBuf| {
            read_text(&path, &Limits::default())
                .map_err(|cause| Failure::new(format!("IFMATCH_CA_FILE: {cause}")))
        };
        let ca_pem = prompt::path_in("IFMATCH_CA_FILE").map(read).transpose()?;
        Ok(Self { url, socket: None, transport: Network::from_env().transport(ca_pem.as_deref(), None)? })
    }

    /// As `IFMATCH_URL` takes it, from any working folder.
    pub fn url(&self) -> String {
        match &self.socket {
            Some(path) => format!("unix:{}", path.display()),
            None => self.url.to_string().trim_end_matches('/').to_owned(),
        }
    }

    pub fn socket(&self) -> Option<&Path> {
        self.socket.as_deref()
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        token: &SecretText,
        body: Option<&Value>,
    ) -> Result<Answer> {
        let body = body.map(|body| Bytes::from(to_json(body))).unwrap_or_default();
        Ok(self.send_bytes(method, path, token, body).await?)
    }

    pub async fn send_bytes(
        &self,
        method: Method,
        path: &str,
        token: &SecretText,
        body: Bytes,
    ) -> Sent<Answer> {
        let authorization = HeaderValue::try_from(format!("Bearer {}", token.expose_secret().trim()))
            .map_err(|_| Unanswered::unsent("the token is not one line of text"))?;
        let response = self.exchange(method, path, authorization, body).await?;
        self.read(&response).map_err(|failure| Unanswered { message: failure.message, sent: true })
    }

    pub fn origin(&self) -> &Origin {
        &self.url.origin
    }

    /// A GET that needs no token.
    pub async fn ask_openly(&self, path: &str) -> Sent<http::Response<Bytes>> {
        self.exchange(Method::GET, path, HeaderValue::from_static(""), Bytes::new()).await
    }

    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        mut authorization: HeaderValue,
        body: Bytes,
    ) -> Sent<http::Response<Bytes>> {
        authorization.set_sensitive(true);
        let base = if self.socket.is_some() { String::new() } else { self.url() };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{base}{path}"))
            .header(HOST, self.origin().authority())
            .header(AUTHORIZATION, authorization)
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(|_| Unanswered::unsent("that name or id is too long"))?;
        let exchange =
            Exchange { request, connection: Connection::Fresh, timeout: TIMEOUT, max_bytes: LONGEST_ANSWER };
        self.transport.exchange(exchange).await.map_err(|failure| Unanswered {
            sent: !matches!(failure, upstream::Failure::NotSent(_)),
            message: format!(
                "no answer from ifmatch at {} ({failure}); check that `ifmatch serve` is running there",
                self.url()
            ),
        })
    }

    pub fn read(&self, response: &http::Response<Bytes>) -> Result<Answer> {
        let json = serde_json::from_slice(response.body()).map_err(|_| {
            Failure::new(format!("what answers at {} is not ifmatch; check the address", self.url()))
        })?;
        Ok(Answer { status: response.status(), json })
    }
}

/// HTTP over a Unix socket.
struct Socket(PathBuf);

impl Transport for Socket {
    fn exchange(
        &self,
        Exchange { request, timeout, max_bytes, .. }: Exchange,
    ) -> BoxFuture<'_, std::result::Result<http::Response<Bytes>, upstream::Failure>> {
        Box::pin(async move {
            let stream = UnixStream::connect(&self.0).await;
            let stream =
                stream.map_err(|error| upstream::Failure::NotSent(format!("could not connect: {error}")))?;
            let answer = async {
                let (mut sender, connection) =
                    hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
                let _driver = AbortOnDropHandle::new(tokio::spawn(connection));
                let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
                let body = whole_body(body, max_bytes).await;
                body.map(|body| http::Response::from_parts(head, body))
            };
            let answer = tokio::time::timeout(timeout, answer).await.unwrap_or_else(|late| Err(late.into()));
            answer.map_err(|error| upstream::Failure::Lost(error.to_string()))
        })
    }
}

impl Answer {
    /// The body of a 2xx answer, or else its error's message.
    pub fn accepted(self) -> Result<Value> {
        if self.status.is_success() { Ok(self.json) } else { Err(Failure::new(self.text("/error/message"))) }
    }

    /// The text at a JSON pointer, safe to show. Empty if there is none.
    pub fn text(&self, pointer: &str) -> String {
        inert(self.json.pointer(pointer).and_then(Value::as_str).unwrap_or_default(), 2_000)
    }
}

/// A name or id, as one segment of a path.
pub fn segment(text: &str) -> Result<&str> {
    let valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    valid.then_some(text).ok_or_else(|| {
        Failure::usage(format!("`{}` is not an operation's name or an id; copy it exactly", inert(text, 100)))
    })
}
