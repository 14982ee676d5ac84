//! The one folder that holds all state.

pub mod entries;
pub mod packs;
pub mod policy_files;
pub mod served;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use ifmatch_vault::{LockedVault, SecretText, Vault};

use crate::base::{Failure, Id, Result, prompt};

pub struct Home(PathBuf);

impl Home {
    pub fn locate(given: Option<PathBuf>) -> Result<Self> {
        let path = given.unwrap_or_else(default_path);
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

    /// Where `connect` saves each agent's token, as `NAME.token`.
    pub fn agent_tokens(&self) -> PathBuf {
        self.path().join("agents")
    }

    pub fn policies(&self) -> PathBuf {
        self.0.join("policies")
    }

    pub fn audit(&self) -> PathBuf {
        self.0.join("audit")
    }

    /// Creates the home's folders and an empty vault. An existing vault is never overwritten.
    pub fn create(&self, passphrase: &SecretText) -> Result<Vault> {
        self.create_folders()?;
        Ok(Vault::create(&self.vault(), passphrase)?)
    }

    /// Unlocks the vault. The passphrase is asked for only once the vault is known to exist and be intact.
    pub fn unlock(&self) -> Result<Vault> {
        let locked = self.locked()?;
        let passphrase = prompt::passphrase()?;
        Ok(locked.unlock(&passphrase)?)
    }

    pub fn locked(&self) -> Result<LockedVault> {
        self.refuse_beside_first_release()?;
        Ok(LockedVault::open(&self.vault())?)
    }

    /// A server of the first release locks this file and not the folder. It cannot read a vault that this program has
    /// written, and would go on honouring a token that was removed there.
    fn refuse_beside_first_release(&self) -> Result<()> {
        match File::open(self.0.join("serve.lock")).map(|file| file.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => Err(Failure::new(format!(
                "a server of an earlier release is running on {}, so nothing was done; stop it, and start this one",
                self.0.display()
            ))),
            _ => Ok(()),
        }
    }

    /// This home's id among replicas, generated on first use. It is kept in the audit folder, because it
    /// belongs with this replica's audit chain.
    pub fn replica(&self) -> Result<Id> {
        let path = self.audit().join("replica");
        let has_id = path.metadata().is_ok_and(|file| file.len() > 0);
        if !has_id {
            self.write_replica_id(&path).map_err(Failure::at(&path))?;
        }
        let id = fs::read_to_string(&path).map_err(Failure::at(&path))?;
        Ok(id.trim().into())
    }

    fn write_replica_id(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.audit())?;
        let mut file = File::create(path)?;
        write!(file, "{}", Id::generate("rep"))?;
        file.sync_all()
    }

    /// Creates the home's folders, with a copy of another home's vault.
    pub fn create_from(&self, vault: &Path) -> Result<()> {
        LockedVault::open(vault)?;
        self.create_folders()?;
        self.copy_vault(vault).map_err(Failure::at(&self.vault()))
    }

    fn copy_vault(&self, original: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&fs::read(original)?)?;
        file.persist_noclobber(self.vault())?.sync_all()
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

    pub fn has_running_server(&self) -> Result<bool> {
        let folder = match File::open(&self.0) {
            Ok(folder) => folder,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            Err(error) => return Err(Failure::at(&self.0)(error)),
        };
        match folder.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(Failure::at(&self.0)(error)),
        }
    }

    /// Keeps any other server off this home for as long as the returned file is open. The lock is on the
    /// folder itself, which unlike a lock file cannot be removed while the server runs.
    pub fn lock(&self) -> Result<File> {
        let folder = File::open(&self.0).map_err(Failure::at(&self.0))?;
        folder.try_lock().map_err(|_| {
            Failure::new(format!(
                "another `ifmatch serve` is running on {}; stop it, or use another --home",
                self.0.display()
            ))
        })?;
        Ok(folder)
    }

    /// Refuses to run as root in another user's home. A command calls this if it leaves files that the
    /// home's owner must be able to write later.
    pub fn require_owner(&self) -> Result<()> {
        match fs::metadata(self.vault()).map(|vault| vault.uid()) {
            Ok(owner) if owner != 0 && rustix::process::geteuid().is_root() => Err(Failure::new(format!(
                "{} belongs to the user {owner}, who could not use files that root left there; run this with `sudo -u '#{owner}'`",
                self.0.display()
            ))),
            _ => Ok(()),
        }
    }
}

fn default_path() -> PathBuf {
    let data_folder = match etcetera::base_strategy::choose_native_strategy() {
        Ok(platform) => platform.data_dir(),
        // A container's user may have no home directory, and commands that need no home must still run.
        Err(_) => PathBuf::from("/var/lib"),
    };
    data_folder.join("ifmatch")
}
