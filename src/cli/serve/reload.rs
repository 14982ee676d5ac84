//! Bringing changes to the vault, the policies and the config file's declarations to a running gate.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::{Contents, Vault};
use serde_json::json;
use tokio::sync::Notify;

use super::config::Config;
use super::declare::declare;
use super::settings::Settings;
use crate::base::Limits;
use crate::cli::external::External;
use crate::cli::policy::files;
use crate::cli::{Failure, Result};
use crate::gate::Gate;
use crate::policy::Catalog;

const POLL: Duration = Duration::from_millis(200);

pub struct Sources {
    vault: Arc<Vault>,
    /// Trusted in place of the vault's policies.
    folder: Option<PathBuf>,
    config: Option<PathBuf>,
    limits: Limits,
    pub contents: Contents,
    pub catalog: Catalog,
    external: External,
    /// Of the vault's file as last read.
    stamp: Option<(u64, i64, i64)>,
    /// That read failed, perhaps only for want of a descriptor, and the file may hold a revocation.
    unread: bool,
    /// Where the ConfigMaps that hold the policies and the config file last pointed.
    mounts: [Option<PathBuf>; 2],
}

impl Sources {
    pub async fn load(vault: Arc<Vault>, settings: &Settings) -> Result<Self> {
        let (folder, config) = (settings.policies.clone(), settings.config.clone());
        let (stamp, mounts) = (stamp(&vault), mounts(folder.as_deref(), config.as_deref()));
        redeclare(&vault, config.as_deref())?;
        let mut contents = vault.read()?;
        let external = External::fetched(&contents).await;
        external.fill(&mut contents);
        let mut sources = Self {
            vault,
            folder,
            config,
            limits: settings.limits,
            contents,
            catalog: Catalog::default(),
            external,
            stamp,
            unread: false,
            mounts,
        };
        sources.load_policies().map(|()| sources)
    }

    /// Follows the vault and outside secrets. The operator's files are read again when `asked`, or when
    /// Kubernetes swaps them, so that a half-saved one is never loaded. What fails to load changes nothing.
    pub async fn follow(mut self, gate: Arc<Gate>, asked: Arc<Notify>) {
        loop {
            let asked = tokio::time::timeout(POLL, asked.notified()).await.is_ok();
            let files_changed =
                changed(&mut self.mounts, mounts(self.folder.as_deref(), self.config.as_deref())) || asked;
            let mut outcomes =
                Vec::from_iter(files_changed.then(|| redeclare(&self.vault, self.config.as_deref())));
            let (vault_changed, applied) =
                (changed(&mut self.stamp, stamp(&self.vault)), &gate.contents().policies);
            let vault_changed = vault_changed || (self.unread && self.vault.read().is_ok());
            outcomes.extend(vault_changed.then(|| self.load_vault()));
            if !(self.external.refresh(&self.contents) || vault_changed || files_changed) {
                continue;
            }
            // A revocation takes effect even if the policies beside it do not load.
            let policies_changed =
                if self.folder.is_some() { files_changed } else { self.contents.policies != *applied };
            outcomes.extend(policies_changed.then(|| self.load_policies()));
            self.external.fill(&mut self.contents);
            outcomes.push(
                gate.reconfigure(self.contents.clone(), self.catalog.clone()).await.map_err(Failure::from),
            );
            if files_changed && outcomes.iter().all(Result::is_ok) {
                tracing::info!("reloaded");
            }
            for Failure { message, .. } in outcomes.into_iter().filter_map(Result::err) {
                tracing::error!("a reload failed, and what was loaded before stays in effect: {message}");
                gate.audit("reload_failed", json!({ "message": message }));
            }
        }
    }

    fn load_vault(&mut self) -> Result<()> {
        let contents = self.vault.read();
        self.unread = contents.is_err();
        let contents = contents?;
        if contents.revision() < self.contents.revision() {
            return Err(Failure::new(
                "an older copy was put in the vault's place, which could revive what was removed; restart if you meant to restore it",
            ));
        }
        self.contents = contents;
        Ok(())
    }

    fn load_policies(&mut self) -> Result<()> {
        self.catalog = match &self.folder {
            // Following a ConfigMap's link once reads one version of it whole.
            Some(folder) => files::load(&[mount(folder).unwrap_or_else(|| folder.clone())], &self.limits),
            None => files::applied(&self.contents),
        }?;
        Ok(())
    }
}

fn redeclare(vault: &Vault, config: Option<&Path>) -> Result<()> {
    config.map_or(Ok(()), |path| declare(vault, &Config::read(path)?))
}

fn stamp(vault: &Vault) -> Option<(u64, i64, i64)> {
    vault.path().metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

fn mounts(folder: Option<&Path>, config: Option<&Path>) -> [Option<PathBuf>; 2] {
    [folder, config.and_then(Path::parent)].map(|folder| folder.and_then(mount))
}

/// Kubernetes changes a mounted ConfigMap by pointing this link at a new folder.
fn mount(folder: &Path) -> Option<PathBuf> {
    folder.join("..data").canonicalize().ok()
}

fn changed<T: PartialEq>(last: &mut T, now: T) -> bool {
    std::mem::replace(last, now) != *last
}
