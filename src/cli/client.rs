//! Talking to a running server, for the agent's and the approver's commands.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, StatusCode};
use ifmatch_vault::SecretText;
use serde_json::Value;

use super::policy::files::read_text;
use super::{Failure, Result};
use crate::base::text::inert;
use crate::base::{Limits, to_json};
use crate::policy::{Origin, Url};
use crate::upstream::{Connection, Dialer, Exchange, Network, Transport};

/// Longer than the longest wait that the server allows.
const TIMEOUT: Duration = Duration::from_secs(75);
const LONGEST_ANSWER: usize = 256 << 20;

#[derive(Clone)]
pub struct Client {
    url: Url,
    transport: Arc<dyn Transport>,
}

pub struct Answer {
    pub status: StatusCode,
    pub json: Value,
}

impl Client {
    /// For the server that the variable `name` gives, or else `default`. `IFMATCH_CA_FILE` adds a private authority.
    pub fn from_env(name: &str, default: &str) -> Result<Self> {
        let url =
            std::env::var(name).ok().filter(|url| !url.is_empty()).unwrap_or_else(|| default.to_owned());
        Self::new(url.parse().map_err(|cause| Failure::usage(format!("{name}: {cause}")))?)
    }

    pub fn new(url: Url) -> Result<Self> {
        let read = |path: std::ffi::OsString| {
            read_text(path.as_ref(), &Limits::default())
                .map_err(|cause| Failure::new(format!("IFMATCH_CA_FILE: {cause}")))
        };
        let ca_pem = std::env::var_os("IFMATCH_CA_FILE").map(read).transpose()?;
        Ok(Self { url, transport: Network::from_env().transport(ca_pem.as_deref(), None)? })
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        token: &SecretText,
        body: Option<&Value>,
    ) -> Result<Answer> {
        let authorization = HeaderValue::try_from(format!("Bearer {}", token.expose_secret().trim()))
            .map_err(|_| Failure::usage("the token is not one line of text"))?;
        let body = body.map(|body| Bytes::from(to_json(body))).unwrap_or_default();
        self.read(&self.exchange(method, path, authorization, body).await?)
    }

    pub fn origin(&self) -> &Origin {
        &self.url.origin
    }

    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        mut authorization: HeaderValue,
        body: Bytes,
    ) -> Result<http::Response<Bytes>> {
        authorization.set_sensitive(true);
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url.to_string().trim_end_matches('/')))
            .header(HOST, self.url.origin.authority())
            .header(AUTHORIZATION, authorization)
            .header(CONTENT_TYPE, "application/json")
            .body(body)?;
        let exchange =
            Exchange { request, connection: Connection::Fresh, timeout: TIMEOUT, max_bytes: LONGEST_ANSWER };
        let unreachable = |failure| {
            Failure::new(format!(
                "no answer from ifmatch at {} ({failure}); check that `ifmatch serve` is running there",
                self.url.origin
            ))
        };
        self.transport.exchange(exchange).await.map_err(unreachable)
    }

    pub fn read(&self, response: &http::Response<Bytes>) -> Result<Answer> {
        let json = serde_json::from_slice(response.body()).map_err(|_| {
            Failure::new(format!("what answers at {} is not ifmatch; check the address", self.url.origin))
        })?;
        Ok(Answer { status: response.status(), json })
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
