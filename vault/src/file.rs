//! Opening the vault, and changing it atomically under a lock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::format::Envelope;
use crate::{Contents, Key, SecretText, VaultError};

/// A vault that exists and is undamaged, so its passphrase is worth asking for.
pub struct LockedVault {
    path: PathBuf,
    envelope: Envelope,
}

impl LockedVault {
    pub fn open(path: &Path) -> Result<Self, VaultError> {
        Ok(Self { path: path.to_owned(), envelope: load(path)? })
    }

    pub fn unlock(self, passphrase: &SecretText) -> Result<Vault, VaultError> {
        let data_key = self.envelope.data_key(passphrase)?;
        self.envelope.open(&data_key).map_err(|_| VaultError::Damaged("its contents do not open"))?;
        Ok(Vault { path: self.path, data_key })
    }
}

/// An unlocked vault. It keeps the data key only; each call reads the file afresh.
#[derive(Debug)]
pub struct Vault {
    path: PathBuf,
    data_key: Key,
}

impl Vault {
    /// Never overwrites.
    pub fn create(path: &Path, passphrase: &SecretText) -> Result<Self, VaultError> {
        let vault = Self { path: path.to_owned(), data_key: Key::generate() };
        let _lock = vault.lock()?;
        if path.symlink_metadata().is_ok() {
            return Err(VaultError::Exists(vault.path));
        }
        let mut contents = Contents::generate();
        contents.note("vault_created", serde_json::json!({}));
        vault.store(&Envelope::new(passphrase, &vault.data_key, &contents)?)?;
        Ok(vault)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self) -> Result<Contents, VaultError> {
        load(&self.path)?.open(&self.data_key)
    }

    /// Stores what `edit` leaves, or nothing if it fails. `edit` calls [`Contents::note`].
    pub fn update<T, E: From<VaultError>>(
        &self,
        edit: impl FnOnce(&mut Contents) -> Result<T, E>,
    ) -> Result<T, E> {
        let _lock = self.lock()?;
        let mut envelope = load(&self.path)?;
        let mut contents = envelope.open(&self.data_key)?;
        let outcome = edit(&mut contents)?;
        envelope.seal(&self.data_key, &contents);
        self.store(&envelope)?;
        Ok(outcome)
    }

    /// Wraps the same data key anew, so a running server keeps reading the file.
    pub fn change_passphrase(&self, passphrase: &SecretText) -> Result<(), VaultError> {
        let _lock = self.lock()?;
        let mut contents = self.read()?;
        contents.note("passphrase_changed", serde_json::json!({}));
        self.store(&Envelope::new(passphrase, &self.data_key, &contents)?)
    }

    /// A file of its own, because each write replaces the vault's inode.
    fn lock(&self) -> Result<File, VaultError> {
        let path = self.path.with_extension("lock");
        let lock = File::options().create(true).append(true).mode(0o600).open(&path);
        lock.and_then(|file| file.lock().map(|()| file)).map_err(|source| VaultError::Io { path, source })
    }

    fn store(&self, envelope: &Envelope) -> Result<(), VaultError> {
        let replace = || -> io::Result<()> {
            let path = std::path::absolute(&self.path)?;
            let folder = path.parent().unwrap_or(&path);
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(&envelope.to_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(folder)?.sync_all()
        };
        replace().map_err(|source| VaultError::Io { path: self.path.clone(), source })
    }
}

fn load(path: &Path) -> Result<Envelope, VaultError> {
    match fs::read(path) {
        Ok(bytes) => Envelope::parse(&bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(VaultError::Missing(path.to_owned())),
        Err(source) => Err(VaultError::Io { path: path.to_owned(), source }),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::Secret;

    fn pass(text: &str) -> SecretText {
        text.to_owned().into()
    }

    fn created() -> (tempfile::TempDir, Vault) {
        let folder = tempfile::tempdir().unwrap();
        let vault = Vault::create(&folder.path().join("vault"), &pass("first")).unwrap();
        (folder, vault)
    }

    fn add_secret(vault: &Vault, name: &str) {
        let edit = |contents: &mut Contents| {
            contents.secrets.insert(name.into(), Secret::new(pass("s3cr3t-value"), vec![]));
            contents.note("secret_set", serde_json::json!({ "name": name }));
            Ok::<_, VaultError>(())
        };
        vault.update(edit).unwrap();
    }

    #[test]
    fn the_file_is_private_and_sealed() {
        let (_folder, vault) = created();
        add_secret(&vault, "acme");
        let text = fs::read_to_string(vault.path()).unwrap();
        assert!(!text.contains("s3cr3t") && !text.contains("acme"));
        assert_eq!(fs::metadata(vault.path()).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_wrong_passphrase_or_a_second_init_alters_nothing() {
        let (_folder, vault) = created();
        let before = fs::read(vault.path()).unwrap();
        let wrong = LockedVault::open(vault.path()).unwrap().unlock(&pass("other"));
        assert!(matches!(wrong, Err(VaultError::WrongPassphrase)));
        assert!(matches!(Vault::create(vault.path(), &pass("other")), Err(VaultError::Exists(_))));
        assert_eq!(fs::read(vault.path()).unwrap(), before);
    }

    #[test]
    fn a_new_passphrase_replaces_the_old_and_keeps_the_contents() {
        let (_folder, vault) = created();
        add_secret(&vault, "acme");
        vault.change_passphrase(&pass("second")).unwrap();
        let open = |text| LockedVault::open(vault.path()).unwrap().unlock(&pass(text));
        assert!(matches!(open("first"), Err(VaultError::WrongPassphrase)));
        let contents = open("second").unwrap().read().unwrap();
        assert_eq!(contents.secrets["acme"].value.expose_secret(), "s3cr3t-value");
    }

    #[test]
    fn concurrent_edits_are_all_kept_in_order() {
        let (_folder, vault) = created();
        std::thread::scope(|scope| {
            for n in 0..8 {
                let vault = &vault;
                scope.spawn(move || add_secret(vault, &format!("secret-{n}")));
            }
        });
        let contents = vault.read().unwrap();
        assert_eq!(contents.secrets.len(), 8);
        assert!(contents.edits().is_sorted_by(|a, b| a.revision < b.revision));
    }

    #[test]
    fn another_vault_in_its_place_is_noticed() {
        let ((_a, vault), (_b, other)) = (created(), created());
        fs::copy(other.path(), vault.path()).unwrap();
        assert!(matches!(vault.read(), Err(VaultError::Replaced)));
    }
}
