//! The one folder that holds all state.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use ifmatch_vault::{LockedVault, SecretText, Vault};

use super::{Failure, Result, prompt};

pub struct Home(PathBuf);

impl Home {
    pub fn locate(given: Option<PathBuf>) -> Result<Self> {
        let default = || {
            etcetera::base_strategy::choose_native_strategy()
                .map(|platform| platform.data_dir().join("ifmatch"))
        };
        let path = given
            .map_or_else(default, Ok)
            .map_err(|_| Failure::usage("this user has no home directory; name a folder with --home"))?;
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
        for folder in [self.policies(), self.audit()] {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Failure::at(&folder))?;
        }
        self.make_private()?;
        Ok(Vault::create(&self.vault(), passphrase)?)
    }

    /// Asks for the passphrase only once the vault is known to be there and whole.
    pub fn unlock(&self) -> Result<Vault> {
        Ok(LockedVault::open(&self.vault())?.unlock(&prompt::passphrase()?)?)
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
