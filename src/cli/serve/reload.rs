//! Bringing changes to the vault and the policies to a running gate.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::{Contents, Vault};
use serde_json::json;
use tokio::sync::Notify;

use crate::base::Limits;
use crate::cli::policy::files;
use crate::cli::{Failure, Result};
use crate::gate::Gate;
use crate::policy::Catalog;

const POLL: Duration = Duration::from_millis(200);

pub struct Sources {
    vault: Arc<Vault>,
    /// Trusted in place of the vault's policies.
    folder: Option<PathBuf>,
    limits: Limits,
    catalog: Catalog,
    /// Of the vault's file as last read.
    stamp: Option<(u64, i64, i64)>,
}

impl Sources {
    pub fn load(
        vault: Arc<Vault>,
        folder: Option<PathBuf>,
        limits: Limits,
    ) -> Result<(Self, Contents, Catalog)> {
        let mut sources = Self { vault, folder, limits, catalog: Catalog::default(), stamp: None };
        sources.stamp = sources.stamp();
        let contents = sources.vault.read()?;
        sources.catalog = sources.policies(&contents)?;
        let catalog = sources.catalog.clone();
        Ok((sources, contents, catalog))
    }

    /// Follows the vault, and reloads the folder when `asked`. What fails to load changes nothing.
    pub async fn follow(mut self, gate: Arc<Gate>, asked: Arc<Notify>) {
        loop {
            let asked = tokio::time::timeout(POLL, asked.notified()).await.is_ok();
            let stamp = self.stamp();
            if std::mem::replace(&mut self.stamp, stamp) == stamp && !asked {
                continue;
            }
            let mut failures = Vec::new();
            let before = gate.contents();
            let contents = self
                .contents(&before)
                .map_err(|failure| failures.push(failure))
                .unwrap_or_else(|()| Contents::clone(&before));
            // A revocation takes effect even if the policies beside it do not load.
            if if self.folder.is_some() { asked } else { contents.policies != before.policies } {
                match self.policies(&contents) {
                    Ok(catalog) => self.catalog = catalog,
                    Err(failure) => failures.push(failure),
                }
            }
            failures.extend(gate.reconfigure(contents, self.catalog.clone()).await.err().map(Failure::from));
            for Failure { message, .. } in &failures {
                tracing::error!("a reload failed, and what was loaded before stays in effect: {message}");
                gate.audit("reload_failed", json!({ "message": message }));
            }
            if asked && failures.is_empty() {
                tracing::info!("reloaded");
            }
        }
    }

    fn contents(&self, before: &Contents) -> Result<Contents> {
        match self.vault.read()? {
            contents if contents.revision() < before.revision() => Err(Failure::new(
                "an older copy was put in the vault's place, which could revive what was removed; restart if you meant to restore it",
            )),
            contents => Ok(contents),
        }
    }

    fn policies(&self, contents: &Contents) -> Result<Catalog> {
        Ok(match &self.folder {
            // A Kubernetes ConfigMap is swapped by way of this link; following it once reads one version whole.
            Some(folder) => files::load(
                &[folder.join("..data").canonicalize().unwrap_or_else(|_| folder.clone())],
                &self.limits,
            ),
            None => files::applied(contents),
        }?)
    }

    fn stamp(&self) -> Option<(u64, i64, i64)> {
        self.vault.path().metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
    }
}
