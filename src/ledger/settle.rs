//! Settling: a person's word on targets whose outcome is unknown.

use std::collections::HashSet;

use serde_json::json;

use super::rows::{Action, Item, Status, TimelineEntry};
use super::{Ledger, Result};
use crate::base::Id;
use crate::base::text::escape_for_display;

/// How many ids a message or a timeline entry spells out.
const IDS_NAMED: usize = 5;

#[derive(Clone)]
pub struct Settlement {
    /// `Succeeded` or `Failed`.
    pub outcome: Status,
    pub targets: Targets,
    pub comment: Option<String>,
}

/// Which of an action's unknown targets are settled.
#[derive(Clone, Debug)]
pub enum Targets {
    /// The one that is unknown. With several, each may have ended differently, so this is refused.
    Only,
    /// Those with these ids, as the provider gave them or as a card shows them.
    Ids(Vec<String>),
    All,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettleError {
    #[error("only an unknown outcome can be settled, and this action is {}", .0.word())]
    NotUnknown(Status),
    #[error(
        "{count} targets are unknown ({ids}) and may have ended differently, so nothing was settled; name those that \
         you have checked with `targets` (`--target`), or ask for `all` (`--all`)"
    )]
    Several { count: usize, ids: String },
    #[error(
        "`{id}` is not the id of an unknown target, so nothing was settled; those that are left are {ids}"
    )]
    NoSuchTarget { id: String, ids: String },
    #[error(
        "two unknown targets are shown as `{id}`, so nothing was settled; first settle the one whose id has a \
         special character, by giving that character itself to `ifmatch settle --target`"
    )]
    Ambiguous { id: String },
}

impl Ledger {
    /// Stores the outcome of the chosen targets, which frees them. The action stays `unknown` while any
    /// other is.
    pub async fn settle(
        &self,
        id: Id,
        approver: String,
        settlement: Settlement,
    ) -> Result<Result<Action, SettleError>> {
        self.transact(move |tx| {
            let Settlement { outcome, targets, comment } = settlement;
            let Some(mut action) = tx.action(&id)? else {
                return Ok(Err(SettleError::NotUnknown(Status::Expired)));
            };
            if action.status() != Status::Unknown {
                return Ok(Err(SettleError::NotUnknown(action.status())));
            }
            let mut unknown = tx.items(&id)?;
            unknown.retain(|(_, item)| item.status == Status::Unknown);
            let chosen = match targets.choose(unknown) {
                Ok(chosen) => chosen,
                Err(error) => return Ok(Err(error)),
            };

            let message = match &comment {
                Some(comment) => format!("A person settled this as {}: {comment}", outcome.word()),
                None => format!("A person settled this as {}.", outcome.word()),
            };
            let detail = format!("{} as {}", some_ids(&chosen), outcome.word());
            let mut ids = Vec::new();
            for (position, item) in chosen {
                ids.push(item.id.clone());
                let settled = Item { status: outcome, message: Some(message.clone()), ..item };
                tx.set_item(&mut action, position, Some(Status::Unknown), settled)?;
            }
            action.state.status = action.status_of_items();
            let details = json!({
                "approver": approver,
                "outcome": outcome,
                "comment": comment,
                "targets": ids,
                "status": action.status(),
            });
            let entry = TimelineEntry {
                by: Some(approver),
                detail: Some(detail),
                comment,
                ..TimelineEntry::new(tx.clock().now(), "settled")
            };
            tx.record_entry(&mut action, entry, details)?;
            tx.update_status(&mut action, json!({}))?;
            if action.status() == Status::Succeeded {
                tx.note_undo_succeeded(&action)?;
            }
            Ok(Ok(action))
        })
        .await
    }
}

impl Targets {
    fn choose(&self, unknown: Vec<(usize, Item)>) -> Result<Vec<(usize, Item)>, SettleError> {
        let ids = match self {
            Self::Only if unknown.len() > 1 => {
                return Err(SettleError::Several { count: unknown.len(), ids: some_ids(&unknown) });
            }
            Self::Only | Self::All => return Ok(unknown),
            Self::Ids(ids) => ids,
        };
        let shown_ids: Vec<_> =
            unknown.iter().map(|(_, item)| escape_for_display(&item.id, usize::MAX)).collect();
        let mut chosen = HashSet::new();
        for id in ids {
            // An id may be given as it is, or as a card shows it.
            let mut matches =
                (0..unknown.len()).filter(|&at| unknown[at].1.id == *id || shown_ids[at] == *id);
            let id = escape_for_display(id, 100);
            let Some(index) = matches.next() else {
                return Err(SettleError::NoSuchTarget { id, ids: some_ids(&unknown) });
            };
            if matches.next().is_some() {
                return Err(SettleError::Ambiguous { id });
            }
            chosen.insert(unknown[index].0);
        }
        Ok(unknown.into_iter().filter(|(position, _)| chosen.contains(position)).collect())
    }
}

/// As in "a, b, c, d, e and 3 more".
fn some_ids(items: &[(usize, Item)]) -> String {
    let named: Vec<_> =
        items.iter().take(IDS_NAMED).map(|(_, item)| escape_for_display(&item.id, 50)).collect();
    match items.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
