//! One round of a notifier: compare each card with what was last announced about it, and send the difference.

use std::collections::HashMap;

use super::{Channel, DeliveryError, current_card};
use crate::base::Id;
use crate::gate::OperatorApi;
use crate::ledger::{Announcement, Announcements, Announcer, LedgerError};
use crate::operator::card::{Card, Stage};

/// How many times the message that a card has ended is tried before it is dropped.
const MOST_ATTEMPTS: u32 = 20;
/// How many ended cards may be waiting for their last message. Beyond this the oldest are dropped.
const MOST_ENDED: usize = 1_000;

pub struct Rounds<'a, C> {
    api: &'a OperatorApi,
    channel: &'a C,
    announcer: Announcer,
    tracked: HashMap<Id, TrackedCard>,
    /// The announcements that the ledger was last known to hold.
    stored: Announcements,
}

/// A card that a notifier is reporting on.
struct TrackedCard {
    card: Card,
    last_delivery: Option<Announcement>,
    /// How many deliveries have failed since the last one that succeeded.
    failures: u32,
}

impl<'a, C: Channel> Rounds<'a, C> {
    pub fn new(api: &'a OperatorApi, notifier: &str, channel: &'a C) -> Self {
        let announcer = Announcer { notifier: notifier.to_owned(), destination: channel.destination() };
        Self { api, channel, announcer, tracked: HashMap::new(), stored: Announcements::new() }
    }

    /// Sends each card that has changed, unless another replica announces to this destination. It stops at the first
    /// failure. The cards that have failed least go first, so that one which always fails does not block the others.
    pub async fn next(&mut self, is_failing: bool) -> Result<(), DeliveryError> {
        let Some(stored) = self.api.claim_announcements(&self.announcer, is_failing).await? else {
            self.tracked.clear();
            self.stored.clear();
            return Ok(());
        };
        if stored != self.stored {
            self.take_over(stored).await?;
        }
        refresh(self.api, &mut self.tracked).await?;

        let due = self.tracked.values().filter(|entry| entry.is_due());
        let mut due: Vec<_> =
            due.map(|entry| (entry.failures, entry.card.created, entry.card.id.clone())).collect();
        due.sort();
        for (_, _, id) in due {
            self.deliver(&id).await?;
            if !self.store().await? {
                break;
            }
        }
        Ok(())
    }

    /// Tracks the cards that another process has announced.
    async fn take_over(&mut self, stored: Announcements) -> Result<(), LedgerError> {
        self.tracked.clear();
        for (id, announcement) in &stored {
            let card = match current_card(self.api, id).await {
                Ok(Some(card)) => card,
                // Nothing is known of it any more that a last message could say.
                Ok(None) | Err(LedgerError::Tampered) => continue,
                Err(error) => return Err(error),
            };
            let last_delivery = Some(announcement.clone());
            self.tracked.insert(id.clone(), TrackedCard { card, last_delivery, failures: 0 });
        }
        self.stored = stored;
        Ok(())
    }

    async fn deliver(&mut self, id: &Id) -> Result<(), DeliveryError> {
        let Some(entry) = self.tracked.get_mut(id) else { return Ok(()) };
        let earlier = entry.last_delivery.as_ref().map(|delivery| delivery.message.as_str());
        let message = self.channel.notify(&entry.card, earlier).await.inspect_err(|_| entry.failures += 1)?;
        entry.last_delivery = Some(Announcement { standing: entry.card.standing.clone(), message });
        entry.failures = 0;
        Ok(())
    }

    /// Returns false if another replica has taken over.
    async fn store(&mut self) -> Result<bool, LedgerError> {
        let unfinished =
            self.tracked.iter().filter(|(_, entry)| entry.card.stage != Stage::Over || entry.is_due());
        let announcements: Announcements =
            unfinished.filter_map(|(id, entry)| Some((id.clone(), entry.last_delivery.clone()?))).collect();
        let is_own = self.api.store_announcements(&self.announcer, announcements.clone()).await?;
        self.stored = announcements;
        Ok(is_own)
    }
}

impl TrackedCard {
    fn is_due(&self) -> bool {
        self.last_delivery.as_ref().is_none_or(|delivery| delivery.standing != self.card.standing)
    }
}

/// Starts tracking the cards that have begun to wait, and brings the other tracked cards up to date.
async fn refresh(api: &OperatorApi, tracked: &mut HashMap<Id, TrackedCard>) -> Result<(), LedgerError> {
    let waiting = api.waiting(None).await?;
    for card in waiting.iter().map(Card::waiting) {
        tracked.entry(card.id.clone()).or_insert(TrackedCard { card, last_delivery: None, failures: 0 });
    }
    for (id, entry) in tracked.iter_mut() {
        if let Some(waiting) = waiting.iter().find(|waiting| waiting.id == *id) {
            entry.card = Card::waiting(waiting);
        } else if entry.card.stage != Stage::Over {
            entry.card = current_card(api, id).await?.unwrap_or_else(|| entry.card.clone().ended());
        }
    }
    forget_ended(tracked);
    Ok(())
}

/// Stops tracking ended cards, except the newest [`MOST_ENDED`] whose last message is still to be tried.
fn forget_ended(tracked: &mut HashMap<Id, TrackedCard>) {
    let mut ended: Vec<_> = tracked.extract_if(|_, entry| entry.card.stage == Stage::Over).collect();
    ended.retain(|(_, entry)| entry.is_due() && entry.failures < MOST_ATTEMPTS);
    ended.sort_by_key(|(_, entry)| entry.card.created);
    tracked.extend(ended.into_iter().rev().take(MOST_ENDED));
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_notifier_that_is_down_keeps_every_open_card_and_only_the_newest_ends() {
        let undelivered = |n: usize| {
            let time = Timestamp::from_second(n as i64).unwrap();
            let session = json!({
                "id": n.to_string(), "status": "pending", "agent": "a", "standing": false, "allow": [],
                "opened": time, "expires_at": time,
            });
            let card = Card::session(&serde_json::from_value(session).unwrap());
            let card = if n == 0 { card } else { card.ended() };
            (card.id.clone(), TrackedCard { card, last_delivery: None, failures: 0 })
        };
        let mut tracked = (0..MOST_ENDED + 2).map(undelivered).collect();
        forget_ended(&mut tracked);
        assert_eq!(tracked.len(), MOST_ENDED + 1);
        assert_eq!(["0", "1", "2"].map(|id| tracked.contains_key(&id.into())), [true, false, true]);
    }
}
