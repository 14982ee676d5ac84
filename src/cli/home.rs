//! The one folder that holds all state.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use ifmatch_vault::{LockedVault, SecretText, Vault};

use super::{Failure, Result, prompt};
use crate::base::Id;

pub struct Home(PathBuf);

impl Home {
    pub fn locate(given: Option<PathBuf>) -> Result<Self> {
        // A container's user may have no home directory, and commands that need no home must still run.
        let data = || {
            etcetera::base_strategy::choose_native_strategy()
                .map_or("/var/lib".into(), |platform| platform.data_dir())
        };
        let path = given.unwrap_or_else(|| data().join("ifmatch"));
        Ok(Self(std::path::absolute(&path).map_err(Failure::at(&path))?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn vault(&self) -> PathBuf {
        self.0.join("vault")
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger.db")
    }

    pub fn policies(&self) -> PathBuf {
        self.0.join("policies")
    }

    pub fn audit(&self) -> PathBuf {
        self.0.join("audit")
    }

    /// Never overwrites a vault.
    pub fn create(&self, passphrase: &SecretText) -> Result<Vault> {
        self.create_folders()?;
        Ok(Vault::create(&self.vault(), passphrase)?)
    }

    /// Asks for the passphrase only once the vault is known to be there and whole.
    pub fn unlock(&self) -> Result<Vault> {
        Ok(self.locked()?.unlock(&prompt::passphrase()?)?)
    }

    pub fn locked(&self) -> Result<LockedVault> {
        Ok(LockedVault::open(&self.vault())?)
    }

    /// This home's name among replicas, made on first use. It goes with the audit chain.
    pub fn replica(&self) -> Result<Id> {
        let path = self.audit().join("replica");
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            let write = || {
                File::create(&path).and_then(|mut file| {
                    write!(file, "{}", Id::generate("rep")).and_then(|()| file.sync_all())
                })
            };
            fs::create_dir_all(self.audit()).and_then(|()| write()).map_err(Failure::at(&path))?;
        }
        Ok(fs::read_to_string(&path).map_err(Failure::at(&path))?.trim().into())
    }

    /// A new home around a copy of another's vault.
    pub fn create_from(&self, vault: &Path) -> Result<()> {
        LockedVault::open(vault)?;
        self.create_folders()?;
        let copy = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&fs::read(vault)?)?;
            file.persist_noclobber(self.vault())?.sync_all()
        };
        copy().map_err(Failure::at(&self.vault()))
    }

    fn create_folders(&self) -> Result<()> {
        for folder in [self.policies(), self.audit()] {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::at(&folder))?;
        }
        self.make_private()
    }

    pub fn make_private(&self) -> Result<()> {
        let mode = fs::metadata(&self.0).map_err(Failure::at(&self.0))?.permissions().mode();
        if mode & 0o077 != 0 {
            let advice = |error| {
                Failure::new(format!(
                    "cannot make {} private ({error}); use a folder that this user owns, such as one below it",
                    self.0.display()
                ))
            };
            fs::set_permissions(&self.0, Permissions::from_mode(0o700)).map_err(advice)?;
        }
        Ok(())
    }

    /// One server to a home, for as long as the returned file is open.
    pub fn lock(&self) -> Result<File> {
        let path = self.0.join("serve.lock");
        let file =
            File::options().create(true).append(true).mode(0o600).open(&path).map_err(Failure::at(&path))?;
        file.try_lock().map_err(|_| {
            Failure::new(format!(
                "another `ifmatch serve` is running on {}; stop it, or use another --home",
                self.0.display()
            ))
        })?;
        Ok(file)
    }
}
