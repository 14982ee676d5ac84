//! What the ledger publishes after each commit: open sessions for the hot path, and news
//! for those who wait.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use ifmatch_vault::Digest;
use tokio::sync::{broadcast, watch};

use super::Ledger;
use super::rows::Session;
use crate::base::{Id, lock};

pub(super) struct Published {
    sessions: RwLock<HashMap<Digest, Arc<Session>>>,
    revoked: Mutex<HashSet<Digest>>,
    waiting: Mutex<HashMap<Id, watch::Sender<()>>>,
    changes: broadcast::Sender<Id>,
}

/// Wakes when one session or action changes. Take it before reading the state.
pub struct Watch {
    id: Id,
    receiver: watch::Receiver<()>,
    published: Arc<Published>,
}

impl Default for Published {
    fn default() -> Self {
        Self {
            sessions: RwLock::default(),
            revoked: Mutex::default(),
            waiting: Mutex::default(),
            changes: broadcast::Sender::new(1024),
        }
    }
}

impl Published {
    pub fn sessions(&self) -> RwLockReadGuard<'_, HashMap<Digest, Arc<Session>>> {
        self.sessions.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_session(&self, token_hash: Digest, session: Option<Arc<Session>>) {
        let mut sessions = self.sessions.write().unwrap_or_else(PoisonError::into_inner);
        match session {
            Some(session) => sessions.insert(token_hash, session),
            None => sessions.remove(&token_hash),
        };
    }

    /// Removes the sessions that `outdated` picks and adds `current`, in one step.
    pub fn replace_sessions(
        &self,
        outdated: impl Fn(&Session) -> bool,
        current: impl IntoIterator<Item = Arc<Session>>,
    ) {
        let mut sessions = self.sessions.write().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|_, session| !outdated(session));
        sessions.extend(current.into_iter().map(|session| (session.token_hash, session)));
    }

    pub fn revoke(&self, identities: impl IntoIterator<Item = Digest>) {
        lock(&self.revoked).extend(identities);
    }

    pub fn is_revoked(&self, identity: &Digest) -> bool {
        lock(&self.revoked).contains(identity)
    }

    /// For when it is not known what changed.
    pub fn announce_all(&self) {
        lock(&self.waiting).values().for_each(|waiting| waiting.send_replace(()));
    }

    pub fn announce(&self, id: Id) {
        if let Some(waiting) = lock(&self.waiting).get(&id) {
            waiting.send_replace(());
        }
        let _ = self.changes.send(id);
    }
}

impl Ledger {
    pub fn watch(&self, id: &Id) -> Watch {
        let receiver = lock(&self.published.waiting).entry(id.clone()).or_default().subscribe();
        Watch { id: id.clone(), receiver, published: self.published.clone() }
    }

    /// The id of each session or action whose state changes. A subscriber that lags misses
    /// some and is told so; it never holds up the ledger.
    pub fn subscribe(&self) -> broadcast::Receiver<Id> {
        self.published.changes.subscribe()
    }
}

impl Watch {
    pub async fn changed(&mut self) {
        // The sender lives as long as this receiver does.
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut waiting = lock(&self.published.waiting);
        // Let go under the lock, or two that leave together would each count the other.
        self.receiver = watch::channel(()).1;
        if waiting.get(&self.id).is_some_and(|sender| sender.receiver_count() == 0) {
            waiting.remove(&self.id);
        }
    }
}
