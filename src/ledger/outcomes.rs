//! Storing what became of each target, and deriving the action's status from that.

use ifmatch_vault::Digest;
use serde_json::{Value, json};

use super::cards::NewCard;
use super::rows::{Action, Item, Status};
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::Id;

impl Ledger {
    /// Stores what is now known of an item. Returns false if it had already been settled.
    pub async fn record(&self, id: Id, position: usize, item: Item, mut audit: Value) -> Result<bool> {
        self.transact(move |tx| {
            let Some(mut action) = tx.action(&id)? else { return Ok(false) };
            let status_before = tx.item(&id, position)?.map(|before| before.status);
            audit["item"] = json!(Item { result: None, ..item.clone().without_private_data() });
            if action.status().is_final() || status_before.is_some_and(Status::is_final) {
                // It is too late to change the outcome, but this may contradict whoever settled it.
                audit["late"] = true.into();
                tx.record("observed", action.about(), audit)?;
                return Ok(false);
            }

            tx.set_item(&mut action, position, status_before, item)?;
            if action.bulk || action.status_of_items() == Status::InProgress {
                tx.record("observed", action.about(), audit)?;
                tx.update_status(&mut action, json!({}))?;
            } else {
                // A single target's outcome is the action's, so one record tells of both.
                tx.update_status(&mut action, audit)?;
            }
            Ok(true)
        })
        .await
    }

    /// Stores what is needed to follow up an item that is still in progress, such as that the provider
    /// accepted it.
    pub async fn update_intent(&self, id: Id, position: usize, item: Item) -> Result<()> {
        self.transact(move |tx| match tx.item(&id, position)? {
            Some(stored) if stored.status == Status::InProgress => tx.put_item(&id, position, &item),
            _ => Ok(()),
        })
        .await
    }

    /// Says that no more items will be tried, and why. With `changes`, the whole set was stale.
    pub async fn stop(
        &self,
        id: Id,
        message: Option<String>,
        changes: Vec<String>,
        audit: Value,
    ) -> Result<()> {
        self.transact(move |tx| {
            let Some(mut action) = tx.action(&id)? else { return Ok(()) };
            if !action.state.running {
                return Ok(());
            }
            action.state.running = false;
            action.state.message = message;
            action.state.changes = changes;
            tx.update_status(&mut action, audit)
        })
        .await
    }

    /// Stores targets that changed during a provider's dry run, as an action whose outcome is unknown.
    pub async fn record_side_effects(
        &self,
        card: NewCard,
        locks: Vec<Digest>,
        items: Vec<Item>,
    ) -> Result<Action> {
        self.transact(move |tx| {
            let NewCard { mut action, content, .. } = card;
            let locked = tx.locked_among(&locks)?;
            let free: Vec<_> =
                locks.into_iter().enumerate().filter(|(_, lock)| !locked.contains(lock)).collect();
            tx.lock_targets(&action.id, &free)?;
            tx.put_card(&action.id, &content)?;
            action.state.sent = true;
            action.state.unapproved = true;
            action.state.owner = Some(tx.run_id());
            let mut audit = json!(content);
            audit["items"] = json!(items);
            tx.record_in_timeline(&mut action, "changed_by_prepare", audit)?;
            for (position, item) in items.into_iter().enumerate() {
                tx.set_item(&mut action, position, None, item)?;
            }
            tx.update_status(&mut action, json!({}))?;
            Ok(action)
        })
        .await
    }

    pub async fn item(&self, id: Id, position: usize) -> Result<Option<Item>> {
        self.read(move |tx| tx.item(&id, position)).await
    }
}

impl Tx<'_> {
    /// Stores an item, keeps the tally, and frees the target once its outcome is known.
    pub(super) fn set_item(
        &mut self,
        action: &mut Action,
        position: usize,
        status_before: Option<Status>,
        mut item: Item,
    ) -> Result<()> {
        let tally = &mut action.state.tally;
        if let Some(count) = status_before.and_then(|before| tally.get_mut(&before)) {
            *count = count.saturating_sub(1);
        }
        *tally.entry(item.status).or_default() += 1;
        tally.retain(|_, count| *count > 0);
        if action.tried() >= action.targets {
            action.state.running = false;
        }

        action.state.undoable |= item.undo.is_some();
        if item.status.is_final() {
            item.intent = None;
            self.unlock_target(&action.id, position)?;
        } else {
            self.mark_tried(&action.id, position);
        }
        self.put_item(&action.id, position, &item)
    }

    /// Derives the action's status from its items and stores the action. A new status is recorded with `details`.
    pub(super) fn update_status(&mut self, action: &mut Action, mut details: Value) -> Result<()> {
        let status = action.status_of_items();
        if !action.state.running && action.tried() < action.targets {
            self.unlock_untried(&action.id)?;
        }

        if action.state.status != status {
            action.state.status = status;
            details["status"] = json!(status);
            details["tally"] = json!(action.state.tally);
            details["skipped"] = json!(action.targets.saturating_sub(action.tried()));
            details["message"] = json!(action.state.message);
            details["changes"] = json!(action.state.changes);
            if status == Status::Stale {
                self.record_in_timeline(action, "stale", &details)?;
            }
            if status != Status::Stale || action.state.sent {
                self.record_in_timeline(action, "finished", details)?;
            }
            if status == Status::Succeeded {
                self.note_undo_succeeded(action)?;
            }
        }
        self.put_action(action)
    }
}
