//! Recognising a call that was made before, so that a change which needs no code is not made twice.

use ifmatch_vault::Digest;

use super::rows::Action;
use super::tx::Tx;
use super::{Ledger, Result};
use crate::base::Id;

/// Which earlier action a call would be a repeat of.
#[derive(Clone, Debug)]
pub enum RepeatOf {
    /// The call has a key, from which this id was derived.
    Key(Id),
    /// The same call in the same session, if that needed no code and has not finished.
    Unfinished { call: Digest, session: Id },
    /// A call that carries a code is known by that code.
    Nothing,
}

impl Ledger {
    pub async fn repeated(&self, of: RepeatOf) -> Result<Option<Action>> {
        self.read(move |tx| tx.repeated(&of)).await
    }
}

impl Tx<'_> {
    pub(super) fn repeated(&mut self, of: &RepeatOf) -> Result<Option<Action>> {
        let (call, session) = match of {
            RepeatOf::Key(id) => return self.action(id),
            RepeatOf::Unfinished { call, session } => (call, session),
            RepeatOf::Nothing => return Ok(None),
        };
        let unfinished = self.unfinished_calls(*call, session)?;
        Ok(unfinished.into_iter().find(|action| action.needs_no_code() && !action.status().is_final()))
    }
}
