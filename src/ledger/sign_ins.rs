//! The console's sign-ins. They are in the ledger so that every replica knows them.

use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};

use super::{Ledger, Result};
use crate::base::{Deadline, Id};

/// The id of the row that lists them.
pub(super) const SIGN_INS: &str = "sign-ins";
/// How many one approver can have at once. One more ends the one that has the least time left.
const MOST_SIGN_INS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignIn {
    pub token_hash: Digest,
    /// The hash of the cookie that must come with the token, if one must.
    pub cookie_hash: Option<Digest>,
    /// The approver's identity.
    pub approver: Digest,
    /// The identity of the passkey that was used to sign in, if one was.
    pub passkey: Option<Digest>,
    pub ends: Deadline,
}

#[derive(Serialize, Deserialize)]
struct StoredSignIn {
    sign_in: SignIn,
    /// The process that took it, if it ends with that process.
    run: Option<Id>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignInEnded {
    #[error("your sign-in ran out; sign in again")]
    Expired,
    #[error("the server was restarted, which ends a sign-in over plain HTTP; sign in again")]
    Restarted,
    #[error("your sign-in was signed out, ran out, or gave way to {MOST_SIGN_INS} newer ones; sign in again")]
    Closed,
    #[error("this browser no longer has the sign-in's cookie; sign in again")]
    NoCookie,
    #[error("you were removed as an approver, which ended your sign-in; ask an operator")]
    ApproverRemoved,
    #[error("the passkey that you signed in with was removed; sign in another way")]
    PasskeyRemoved,
}

impl Ledger {
    pub async fn open_sign_in(&self, sign_in: SignIn, ends_with_process: bool) -> Result<()> {
        self.transact(move |tx| {
            let mut open: Vec<StoredSignIn> = tx.cached_switch(SIGN_INS)?;
            open.retain(|stored| !tx.clock().passed(stored.sign_in.ends));
            let theirs =
                open.iter().enumerate().filter(|(_, stored)| stored.sign_in.approver == sign_in.approver);
            if theirs.clone().count() >= MOST_SIGN_INS
                && let Some((first_to_end, _)) = theirs.min_by_key(|(_, stored)| stored.sign_in.ends.wall)
            {
                open.remove(first_to_end);
            }
            open.push(StoredSignIn { sign_in, run: ends_with_process.then(|| tx.run_id()) });
            tx.put_cached_switch(SIGN_INS, &open)
        })
        .await
    }

    pub async fn sign_in(&self, token_hash: Digest) -> Result<Result<SignIn, SignInEnded>> {
        self.read(move |tx| {
            let open: Vec<StoredSignIn> = tx.cached_switch(SIGN_INS)?;
            let Some(stored) = open.into_iter().find(|stored| stored.sign_in.token_hash == token_hash) else {
                return Ok(Err(SignInEnded::Closed));
            };
            if tx.clock().passed(stored.sign_in.ends) {
                return Ok(Err(SignInEnded::Expired));
            }
            if let Some(run) = &stored.run
                && !tx.is_running(run)?
            {
                return Ok(Err(SignInEnded::Restarted));
            }
            Ok(Ok(stored.sign_in))
        })
        .await
    }

    pub async fn close_sign_in(&self, token_hash: Digest) -> Result<()> {
        self.transact(move |tx| {
            let mut open: Vec<StoredSignIn> = tx.cached_switch(SIGN_INS)?;
            open.retain(|stored| stored.sign_in.token_hash != token_hash);
            tx.put_cached_switch(SIGN_INS, &open)
        })
        .await
    }
}
