//! An approver's passkeys. Only public keys are stored.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// Binary fields are in base64url, as WebAuthn writes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Passkey {
    pub credential_id: String,
    /// COSE's number: -7 for ES256, -8 for EdDSA, -257 for RS256.
    pub algorithm: i32,
    /// A DER `SubjectPublicKeyInfo`.
    pub public_key: String,
    /// The host name that it was made for.
    pub rp_id: String,
    /// The authenticator's counter when it was made.
    pub sign_count: u32,
}

/// Leave to add one passkey. It takes the passphrase to give, so that a stolen approver's token
/// is not enough to get past `passkey: true`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub code_hash: Digest,
    /// What the passkey will be called.
    pub name: String,
    /// In seconds since the epoch.
    pub expires: i64,
}
