//! Approvers' passkeys, as all replicas know them.
//!
//! Commands edit one replica's vault, and a browser may reach any replica. So each replica adds what its vault
//! holds to one row of the ledger, and passkeys are looked up and added there.

use std::collections::VecDeque;
use std::sync::Arc;

use ifmatch_vault::{Contents, Digest, Invitation, Passkey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tx::Tx;
use super::{Ledger, Result};
use crate::audit::Subject;
use crate::base::to_json;

/// The ids of the two rows.
pub(super) const PASSKEYS: &str = "passkeys";
pub(super) const SPENT_CHALLENGES: &str = "spent challenges";
/// This many spent challenges are kept even after they expire, in case the clock is set back.
const SPENT_CHALLENGES_KEPT: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct Passkeys {
    pub all: Vec<OwnedPasskey>,
    /// A used invitation stays until it expires, so that no vault which still has it can add it again.
    invitations: Vec<OwnedInvitation>,
}

#[derive(Serialize, Deserialize)]
pub struct OwnedPasskey {
    /// The approver's identity.
    pub owner: Digest,
    pub name: String,
    /// Its `sign_count` is the highest that has been seen.
    pub passkey: Passkey,
}

#[derive(Serialize, Deserialize)]
struct OwnedInvitation {
    owner: Digest,
    invitation: Invitation,
    is_used: bool,
}

#[derive(Clone)]
pub struct NewPasskey {
    pub owner: Digest,
    pub owner_name: String,
    /// The hash of the invitation's code.
    pub code_hash: Digest,
    pub passkey: Passkey,
}

/// A challenge that one of the replicas issued, and that came back with a valid signature.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignedChallenge {
    pub nonce: String,
    pub expires: Timestamp,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PasskeyError {
    #[error("this code is wrong, used, expired or someone else's; run `ifmatch passkey add` again")]
    NotInvited,
    #[error("this passkey has been added already; make a new one")]
    AlreadyAdded,
    #[error("this passkey was removed, which is for good; make a new one")]
    Removed,
    #[error("that took too long, or was used already; try again")]
    ChallengeSpent,
    #[error("this passkey's counter went back, so it may have been copied; remove it and add another")]
    CounterWentBack,
}

impl Ledger {
    /// Adds the passkeys and invitations of this replica's `vault` to the ledger's, and returns them all.
    pub async fn share_passkeys(&self, vault: Arc<Contents>) -> Result<Passkeys> {
        self.read(move |tx| tx.share_passkeys(&vault)).await
    }

    /// Uses up an invitation for a passkey. Returns the name that the invitation gives it.
    pub async fn add_passkey(
        &self,
        vault: Arc<Contents>,
        new: NewPasskey,
        challenge: SignedChallenge,
    ) -> Result<Result<String, PasskeyError>> {
        self.transact(move |tx| {
            let NewPasskey { owner, owner_name, code_hash, passkey } = new;
            let mut passkeys = tx.share_passkeys(&vault)?;
            if !tx.spend_challenge(challenge)? {
                return Ok(Err(PasskeyError::ChallengeSpent));
            }
            if passkeys.find(&passkey.credential_id).is_some() {
                return Ok(Err(PasskeyError::AlreadyAdded));
            }
            if tx.is_revoked_anywhere(&vault, &passkey.identity()) {
                return Ok(Err(PasskeyError::Removed));
            }
            let Some(invited) = passkeys.open_invitation(&owner, &code_hash) else {
                return Ok(Err(PasskeyError::NotInvited));
            };
            invited.is_used = true;
            let name = invited.invitation.name.clone();
            let details = json!({ "approver": owner_name, "name": name, "passkey": passkey });
            tx.record("passkey_added", Subject::default(), details)?;
            passkeys.all.push(OwnedPasskey { owner, name: name.clone(), passkey });
            tx.put_cached_switch(PASSKEYS, &passkeys)?;
            Ok(Ok(name))
        })
        .await
    }

    /// Accepts a passkey's verified signature once, and only if its counter has grown.
    pub async fn accept_assertion(
        &self,
        credential_id: String,
        sign_count: u32,
        challenge: SignedChallenge,
    ) -> Result<Result<(), PasskeyError>> {
        self.transact(move |tx| {
            if !tx.spend_challenge(challenge)? {
                return Ok(Err(PasskeyError::ChallengeSpent));
            }
            let mut passkeys: Passkeys = tx.cached_switch(PASSKEYS)?;
            let known = passkeys.all.iter_mut().find(|known| known.passkey.credential_id == credential_id);
            let Some(OwnedPasskey { passkey, .. }) = known else { return Ok(Err(PasskeyError::Removed)) };
            // A passkey that is synced between devices keeps no counter and always reports zero.
            if passkey.sign_count > 0 && sign_count <= passkey.sign_count {
                return Ok(Err(PasskeyError::CounterWentBack));
            }
            passkey.sign_count = sign_count;
            tx.put_cached_switch(PASSKEYS, &passkeys)?;
            Ok(Ok(()))
        })
        .await
    }
}

impl Passkeys {
    pub fn find(&self, credential_id: &str) -> Option<&OwnedPasskey> {
        self.all.iter().find(|known| known.passkey.credential_id == credential_id)
    }

    pub fn is_invited(&mut self, owner: &Digest, code_hash: &Digest) -> bool {
        self.open_invitation(owner, code_hash).is_some()
    }

    pub fn is_used(&self, invitation: &Invitation) -> bool {
        self.invitations
            .iter()
            .any(|known| known.is_used && known.invitation.code_hash == invitation.code_hash)
    }

    /// Only an approver's newest invitation counts.
    fn open_invitation(&mut self, owner: &Digest, code_hash: &Digest) -> Option<&mut OwnedInvitation> {
        let theirs = self.invitations.iter_mut().filter(|known| known.owner == *owner);
        let newest = theirs.max_by_key(|known| known.invitation.expires)?;
        (!newest.is_used && newest.invitation.code_hash == *code_hash).then_some(newest)
    }
}

impl Tx<'_> {
    fn share_passkeys(&mut self, vault: &Contents) -> Result<Passkeys> {
        let mut passkeys: Passkeys = self.cached_switch(PASSKEYS)?;
        let before = to_json(&passkeys);
        for approver in vault.approvers.values() {
            let owner = approver.token_hash;
            for (name, passkey) in &approver.passkeys {
                if passkeys.find(&passkey.credential_id).is_none() {
                    passkeys.all.push(OwnedPasskey { owner, name: name.clone(), passkey: passkey.clone() });
                }
            }
            if let Some(invitation) = &approver.invitation
                && passkeys.invitations.iter().all(|known| known.invitation.code_hash != invitation.code_hash)
            {
                passkeys.invitations.push(OwnedInvitation {
                    owner,
                    invitation: invitation.clone(),
                    is_used: false,
                });
            }
        }
        let is_revoked = |identity: &Digest| self.is_revoked_anywhere(vault, identity);
        passkeys.all.retain(|known| !is_revoked(&known.owner) && !is_revoked(&known.passkey.identity()));
        let now = self.clock().now().as_second();
        passkeys.invitations.retain(|known| now < known.invitation.expires);
        if to_json(&passkeys) != before {
            self.put_cached_switch(PASSKEYS, &passkeys)?;
        }
        Ok(passkeys)
    }

    /// The vault may hold a revocation that has not reached the ledger yet.
    fn is_revoked_anywhere(&self, vault: &Contents, identity: &Digest) -> bool {
        vault.revoked.contains(identity) || self.store.published.is_revoked(identity)
    }

    /// Returns false if the challenge has expired or was spent before.
    fn spend_challenge(&mut self, challenge: SignedChallenge) -> Result<bool> {
        let now = self.clock().now();
        let mut spent: VecDeque<SignedChallenge> = self.cached_switch(SPENT_CHALLENGES)?;
        if challenge.expires <= now || spent.iter().any(|earlier| earlier.nonce == challenge.nonce) {
            return Ok(false);
        }
        spent.push_back(challenge);
        while spent.len() > SPENT_CHALLENGES_KEPT && spent.front().is_some_and(|oldest| oldest.expires <= now)
        {
            spent.pop_front();
        }
        self.put_cached_switch(SPENT_CHALLENGES, &spent)?;
        Ok(true)
    }
}
