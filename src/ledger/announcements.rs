//! What each notifier has announced, and which replica announces for it. So a card is announced once, and another
//! process can follow the announcement up.

use std::collections::BTreeMap;
use std::time::Duration;

use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};

use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::{Deadline, Id};

/// Half of this is longer than a delivery may take.
const CLAIM_LIFE: Duration = Duration::from_secs(60);

/// The last message about each card that has not had its final one.
pub type Announcements = BTreeMap<Id, Announcement>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    /// The card's state, in the message's words.
    pub standing: String,
    /// The message's id at its destination.
    pub message: String,
}

/// One notifier of this process, and the place that its messages go to.
#[derive(Clone)]
pub struct Announcer {
    pub notifier: String,
    pub destination: Digest,
}

/// Who announces to one destination.
#[derive(Serialize, Deserialize)]
struct Claim {
    run: Id,
    notifier: String,
    /// Another may take over after this, as when the notifier was removed or cannot deliver.
    until: Deadline,
    announcements: Announcements,
}

impl Ledger {
    /// Claims the announcer's destination, and returns what has been announced there. Returns `None` for as long as
    /// another has it. A notifier that is failing lets its claim run out, so that another can try.
    pub async fn claim_announcements(
        &self,
        announcer: Announcer,
        is_failing: bool,
    ) -> Result<Option<Announcements>> {
        self.read(move |tx| {
            if !tx.is_running(&tx.run_id())? {
                return Ok(None);
            }
            let mut announcements = Announcements::new();
            if let Some(claim) = tx.switch::<Claim>(&row_id(announcer.destination))? {
                let left = tx.clock().until(claim.until);
                if tx.is_own(&claim, &announcer) {
                    let renew_within = if is_failing { Duration::ZERO } else { CLAIM_LIFE / 2 };
                    if left > renew_within {
                        return Ok(Some(claim.announcements));
                    }
                } else if !left.is_zero() && tx.is_running(&claim.run)? {
                    return Ok(None);
                }
                announcements = claim.announcements;
            }
            tx.put_claim(announcer, announcements.clone())?;
            Ok(Some(announcements))
        })
        .await
    }

    /// Stores what has been announced, and renews the claim. Returns false, and does neither, if another has taken over.
    pub async fn store_announcements(
        &self,
        announcer: Announcer,
        announcements: Announcements,
    ) -> Result<bool> {
        self.transact(move |tx| {
            let claim = tx.switch::<Claim>(&row_id(announcer.destination))?;
            let is_own = claim.is_some_and(|claim| tx.is_own(&claim, &announcer));
            if is_own {
                tx.put_claim(announcer, announcements)?;
            }
            Ok(is_own)
        })
        .await
    }
}

impl Tx<'_> {
    fn is_own(&self, claim: &Claim, announcer: &Announcer) -> bool {
        claim.run == self.run_id() && claim.notifier == announcer.notifier
    }

    fn put_claim(&mut self, announcer: Announcer, announcements: Announcements) -> Result<()> {
        let Announcer { notifier, destination } = announcer;
        let claim =
            Claim { run: self.run_id(), notifier, until: self.clock().after(CLAIM_LIFE), announcements };
        self.put_switch(&row_id(destination), &claim)
    }
}

fn row_id(destination: Digest) -> String {
    format!("announcements {destination}")
}
