//! `ifmatch run --tools`: adapters that let a provider's own tool work with no credential.
//!
//! An adapter turns its tool's requests into calls of named operations, and their answers into the tool's dialect.
//! It is an ordinary client of the agent API, so no rule rests on it.

mod calls;
mod error;
pub mod git;
pub mod kubectl;
mod listener;
mod upload;

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use super::session::Session;
use crate::base::Result;
use crate::policy::Adapter;
use calls::Calls;
use git::GitAdapter;
use kubectl::KubectlAdapter;
use listener::Listener;

/// The adapters' ports and folder. They are taken before there is a session, since a sandbox must be planned around them.
pub struct Tools {
    git: Listener,
    kubectl: Listener,
    /// For the files that point a tool at its adapter, and for its caches.
    folder: TempDir,
    wait: Duration,
}

/// The adapters serve for as long as this lives.
pub struct Serving {
    _adapters: Vec<AbortOnDropHandle<()>>,
    _folder: TempDir,
}

/// What matters here of an item of `GET /v1/operations`.
#[derive(Deserialize)]
struct Operation {
    name: String,
    approval: String,
    adapter: Option<Adapter>,
}

impl Tools {
    /// `wait` is how long a change waits for its decision.
    pub async fn listen(wait: Duration) -> Result<Self> {
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
        Ok(Self { git: Listener::bind().await?, kubectl: Listener::bind().await?, folder, wait })
    }

    pub fn addresses(&self) -> [SocketAddr; 2] {
        [self.git.address, self.kubectl.address]
    }

    /// The tools write here.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts an adapter for each tool that the agent has operations for, and points `command`'s tools at them.
    pub async fn serve(mut self, session: &Arc<Session>, command: &mut Command) -> Result<Serving> {
        let listed = session.get("/v1/operations").await?.accepted()?;
        let operations = Vec::deserialize(&listed["items"])?;
        let calls = || Calls::new(session.clone(), self.wait);
        let mut adapters = Vec::new();

        let sites = git::config::sites(&operations, &calls()).await;
        if !sites.is_empty() {
            git::config::point_at(&self.git, &sites, command);
            let adapter = Arc::new(GitAdapter::new(calls(), sites.into_keys().collect()));
            adapters.push(self.git.serve(Arc::new(move |request| Box::pin(adapter.clone().answer(request)))));
        }
        let clusters = kubectl::config::clusters(&operations);
        if !clusters.is_empty() {
            kubectl::config::point_at(&mut self.kubectl, &clusters, self.folder.path(), command)?;
            let adapter = Arc::new(KubectlAdapter::new(calls(), clusters));
            adapters
                .push(self.kubectl.serve(Arc::new(move |request| Box::pin(adapter.clone().answer(request)))));
        }
        if adapters.is_empty() {
            tell!("None of this agent's operations has an adapter, so --tools changes nothing.");
        }
        Ok(Serving { _adapters: adapters, _folder: self.folder })
    }
}
