//! What each notifier has announced, and which replica announces for it. So a card is announced once, and another
//! process can follow the announcement up.

use std::collections::BTreeMap;

use ifmatch_vault::Digest;
use serde::{Deserialize, Serialize};

use super::{Ledger, Result};
use crate::base::Id;

/// The last message about each card that has not had its final one.
pub type Announcements = BTreeMap<Id, Announcement>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    /// The card's state, in the message's words.
    pub standing: String,
    /// The message's id at its destination.
    pub message: String,
}

#[derive(Serialize, Deserialize)]
struct Announcer {
    run: Id,
    announcements: Announcements,
}

impl Ledger {
    /// Makes this process the one that announces to `destination`, and returns what has been announced there.
    /// Returns `None` for as long as another that is running has that job.
    pub async fn claim_announcements(&self, destination: Digest) -> Result<Option<Announcements>> {
        self.read(move |tx| {
            let announcements = match tx.switch::<Announcer>(&row_id(destination))? {
                Some(own) if own.run == tx.run_id() => return Ok(Some(own.announcements)),
                Some(other) if tx.is_running(&other.run)? => return Ok(None),
                Some(dead) => dead.announcements,
                None => Announcements::new(),
            };
            let announcer = Announcer { run: tx.run_id(), announcements };
            tx.put_switch(&row_id(destination), &announcer)?;
            Ok(Some(announcer.announcements))
        })
        .await
    }

    /// Does nothing if another process has claimed the destination meanwhile.
    pub async fn store_announcements(&self, destination: Digest, announcements: Announcements) -> Result<()> {
        self.transact(move |tx| match tx.switch::<Announcer>(&row_id(destination))? {
            Some(Announcer { run, .. }) if run == tx.run_id() => {
                tx.put_switch(&row_id(destination), &Announcer { run, announcements })
            }
            _ => Ok(()),
        })
        .await
    }
}

fn row_id(destination: Digest) -> String {
    format!("announcements {destination}")
}
