//! The bytes on disk: a line of JSON, then that line's SHA-256.
//!
//! The checksum is no defence against tampering. It tells a damaged file from a wrong passphrase, which the
//! cipher alone cannot. Every format version keeps these two lines and `format`.

use argon2::{Algorithm, Argon2, Params, Version};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Cipher, Contents, Digest, Key, SecretText, VaultError, random_bytes};

/// Format 2 only adds optional fields to the contents, so format 1 is read in the same way. The number was raised
/// because a program that knows only format 1 would drop those fields when it wrote the file.
const FORMAT: u32 = 2;
// Each ciphertext has its own associated data, so that neither can be opened as the other.
const KEY_AAD: &[u8] = b"ifmatch vault 1 data key";
const CONTENTS_AAD: &[u8] = b"ifmatch vault 1 contents";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Envelope {
    format: u32,
    argon2id: Cost,
    /// The data key, sealed under the key that the passphrase gives.
    key: String,
    /// The contents, sealed under the data key.
    contents: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cost {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
    #[serde(with = "hex")]
    salt: [u8; 16],
}

impl Envelope {
    pub fn new(passphrase: &SecretText, data_key: &Key, contents: &Contents) -> Result<Self, VaultError> {
        // These costs are RFC 9106's second recommended option.
        let cost = Cost { memory_kib: 64 * 1024, passes: 3, lanes: 4, salt: random_bytes() };
        let key = Cipher::new(&cost.derive_key(passphrase)?).seal(KEY_AAD, &data_key.0);
        let mut envelope = Self {
            format: FORMAT,
            argon2id: cost,
            key: BASE64_STANDARD.encode(key),
            contents: String::new(),
        };
        envelope.seal(data_key, contents);
        Ok(envelope)
    }

    pub fn parse(file: &[u8]) -> Result<Self, VaultError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let line = file.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if file != with_checksum(line) {
            return Err(VaultError::Damaged("its checksum does not match"));
        }
        match serde_json::from_slice(line) {
            Ok(Versioned { format }) if format > FORMAT => Err(VaultError::Newer(format)),
            _ => serde_json::from_slice(line).map_err(|_| VaultError::Damaged("it is not a vault")),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        with_checksum(&serde_json::to_vec(self).expect("strings and numbers serialise"))
    }

    pub fn data_key(&self, passphrase: &SecretText) -> Result<Key, VaultError> {
        let wrapping = Cipher::new(&self.argon2id.derive_key(passphrase)?);
        let key = wrapping.open(KEY_AAD, &decode(&self.key)?).ok_or(VaultError::WrongPassphrase)?;
        key.as_slice()
            .try_into()
            .map(Key)
            .map_err(|_| VaultError::Damaged("its data key has the wrong length"))
    }

    pub fn open(&self, data_key: &Key) -> Result<Contents, VaultError> {
        let plain =
            Cipher::new(data_key).open(CONTENTS_AAD, &decode(&self.contents)?).ok_or(VaultError::Replaced)?;
        // The parser's own message is dropped: it may quote a secret.
        serde_json::from_slice(&plain).map_err(|_| VaultError::Damaged("its contents are malformed"))
    }

    pub fn seal(&mut self, data_key: &Key, contents: &Contents) {
        let plain = Zeroizing::new(serde_json::to_vec(contents).expect("all maps have string keys"));
        self.format = FORMAT;
        self.contents = BASE64_STANDARD.encode(Cipher::new(data_key).seal(CONTENTS_AAD, &plain));
    }
}

impl Cost {
    fn derive_key(&self, passphrase: &SecretText) -> Result<Key, VaultError> {
        // The file is not trusted yet, so it may not ask for unbounded work.
        let unusable = || VaultError::Damaged("its key derivation cost is out of range");
        if self.memory_kib > 1024 * 1024 || self.passes > 16 || self.lanes > 16 {
            return Err(unusable());
        }
        let params = Params::new(self.memory_kib, self.passes, self.lanes, None).map_err(|_| unusable())?;
        let mut key = Key([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into(passphrase.expose_secret().as_bytes(), &self.salt, &mut key.0)
            .map_err(|_| unusable())?;
        Ok(key)
    }
}

fn with_checksum(line: &[u8]) -> Vec<u8> {
    [line, format!("\n{}\n", Digest::of(line)).as_bytes()].concat()
}

fn decode(text: &str) -> Result<Vec<u8>, VaultError> {
    BASE64_STANDARD.decode(text).map_err(|_| VaultError::Damaged("it holds invalid base64"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn envelope() -> Envelope {
        Envelope::new(&"pass".to_owned().into(), &Key::generate(), &Contents::generate()).unwrap()
    }

    #[test]
    fn any_changed_byte_is_damage() {
        let file = envelope().to_bytes();
        for at in 0..file.len() {
            for flip in [0x01, 0x20, 0x80] {
                let mut changed = file.clone();
                changed[at] ^= flip;
                assert!(matches!(Envelope::parse(&changed), Err(VaultError::Damaged(_))), "byte {at}");
            }
        }
    }

    #[test]
    fn a_newer_format_is_named() {
        let file = with_checksum(br#"{"format":3,"anything":true}"#);
        assert!(matches!(Envelope::parse(&file), Err(VaultError::Newer(3))));
    }

    #[test]
    fn a_file_cannot_demand_unbounded_memory() {
        let mut greedy = envelope();
        greedy.argon2id.memory_kib = u32::MAX;
        assert!(matches!(greedy.data_key(&"pass".to_owned().into()), Err(VaultError::Damaged(_))));
    }
}
