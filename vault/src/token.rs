//! Bearer tokens for agents, approvers and sessions. Only their hashes are stored.

use crate::{Digest, SecretText, random_bytes};

/// Shows in a token's prefix, so that people and secret scanners can tell what leaked.
#[derive(Clone, Copy, Debug)]
pub enum TokenKind {
    Agent,
    Approver,
    Session,
}

/// A token that has just been made, to be shown once.
#[derive(Debug)]
pub struct Token(SecretText);

impl Token {
    pub fn generate(kind: TokenKind) -> Self {
        let prefix = match kind {
            TokenKind::Agent => "ifm_agent_",
            TokenKind::Approver => "ifm_approver_",
            TokenKind::Session => "ifm_session_",
        };
        Self(format!("{prefix}{}", hex::encode(random_bytes::<32>())).into())
    }

    /// What is stored. A token has 256 random bits, so a fast hash is enough.
    pub fn hash(&self) -> Digest {
        Digest::of(self.expose_secret())
    }

    pub fn expose_secret(&self) -> &str {
        self.0.expose_secret()
    }
}
