//! The adapter for git's smart HTTP protocol. It needs a service's `git_refs`, `git_fetch` and `git_push`.

pub mod config;
mod fetch;
mod push;
pub mod push_request;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::calls::{Call, Calls};
use super::error::ToolError;
use super::listener::{Request, Response, response};
use push::OpenPushes;

const NO_LFS: &str = "ifmatch: Git LFS is not supported, so its files can be neither fetched nor pushed. This is \
    permanent. To clone without them, set GIT_LFS_SKIP_SMUDGE=1.";

pub struct GitAdapter {
    calls: Calls,
    services: BTreeSet<String>,
    open_pushes: Mutex<OpenPushes>,
}

#[derive(Clone, PartialEq)]
struct Repository {
    service: String,
    owner: String,
    name: String,
}

impl GitAdapter {
    pub fn new(calls: Calls, services: BTreeSet<String>) -> Self {
        Self { calls, services, open_pushes: Mutex::default() }
    }

    /// Git shows the text of an error answer to its first request. Later errors must be in its own protocol.
    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        let refusal = |error| response(StatusCode::FORBIDDEN, "text/plain", format!("ifmatch: {error}\n"));
        self.route(request).await.unwrap_or_else(refusal)
    }

    async fn route(self: Arc<Self>, request: Request) -> Result<Response, ToolError> {
        let uri = request.uri().clone();
        let unknown = || ToolError::unsupported("the request", format!("{} {uri}", request.method()));
        let ["", service, owner, name, route] = uri.path().splitn(5, '/').collect::<Vec<_>>()[..] else {
            return Err(unknown());
        };
        if !self.services.contains(service) {
            return Err(unknown());
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let name = name.strip_suffix(".git").unwrap_or(name);
        let repository =
            Repository { service: service.to_owned(), owner: decoded(owner), name: decoded(name) };
        match (request.method(), route, uri.query()) {
            (&Method::GET, "info/refs", Some("service=git-upload-pack")) => fetch::capabilities(&request),
            (&Method::POST, "git-upload-pack", None) => Ok(self.upload_pack(&repository, request).await),
            (&Method::GET, "info/refs", Some("service=git-receive-pack")) => {
                self.refs_for_push(&repository).await
            }
            (&Method::POST, "git-receive-pack", None) => self.receive_pack(repository, request).await,
            _ if route.starts_with("info/lfs/") => {
                let message = json!({ "message": NO_LFS }).to_string();
                Ok(response(StatusCode::BAD_REQUEST, "application/vnd.git-lfs+json", message))
            }
            _ => Err(unknown()),
        }
    }
}

impl Repository {
    /// `args` is a JSON object.
    fn call(&self, action: &str, mut args: Value) -> Call {
        args["owner"] = self.owner.as_str().into();
        args["repo"] = self.name.as_str().into();
        Call::new(format!("{}.{action}", self.service), args)
    }
}

/// Checks the capabilities that git asks for. Its own name says nothing about a request.
fn require_known<'a>(asked: impl IntoIterator<Item = &'a str>, known: &[&str]) -> Result<(), ToolError> {
    let mut asked =
        asked.into_iter().filter(|name| !name.starts_with("agent=") && *name != "object-format=sha1");
    asked
        .find(|name| !known.contains(name))
        .map_or(Ok(()), |name| Err(ToolError::unsupported("git's capability", name)))
}

fn text(line: &[u8]) -> Result<&str, ToolError> {
    str::from_utf8(line).map_err(|_| ToolError::unsupported("text that is not UTF-8, as in", line))
}
