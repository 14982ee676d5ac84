//! Group commit, and what follows it: audit records go on to the log, and waiters wake.

use std::collections::HashMap;
use std::sync::Arc;

use ifmatch_vault::{Cipher, Digest};
use tokio::sync::oneshot;

use super::database::{Cell, Database};
use super::pause::Pauses;
use super::rows::{Action, Session};
use super::tx::Tx;
use super::watch::Published;
use super::{LedgerError, Result};
use crate::audit::{AuditLog, Copied, Record};
use crate::base::{Clock, Id};

pub(super) struct Store {
    pub database: Box<dyn Database>,
    pub cipher: Cipher,
    pub clock: Clock,
    pub published: Arc<Published>,
    /// A seal shows that we wrote a row once, and not that we wrote it last. So a lone server reads
    /// from here whatever can still grant something. Replicas must trust the database.
    pub held: HashMap<Id, Held>,
    /// Whether the job under way has written a row.
    pub written: bool,
    /// What the open transaction has done besides writing rows.
    pub effects: Vec<Effect>,
    pub outbox_position: u64,
    pub log: Arc<AuditLog>,
    /// This home's name, if the ledger is shared.
    pub replica: Option<Id>,
    /// This process's name.
    pub run: Id,
    /// The last entry of the replicas' feed that was read.
    pub seen: u64,
    /// The last commit reported failure, and may have happened all the same.
    pub in_doubt: bool,
}

pub(super) enum Held {
    Session(Session),
    /// One that has not finished.
    Action(Box<Action>),
    Pauses(Pauses),
}

pub(super) enum Effect {
    /// Already applied; holds what to put back on a rollback.
    Held(Id, Option<Held>),
    Recorded(u64, Record),
    Session(Digest, Option<Arc<Session>>),
    Changed(Id),
}

/// Tells a caller how its job ended, given how the commit did.
type Reply = Box<dyn FnOnce(Result<()>) + Send>;
type Work = Box<dyn FnOnce(Result<&mut Tx<'_>>) -> (Option<LedgerError>, Reply) + Send>;

pub(super) struct Job(Work);

impl Job {
    pub fn new<T: Send + 'static>(
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        reply: oneshot::Sender<Result<T>>,
    ) -> Self {
        Self(Box::new(move |tx| {
            let outcome = tx.and_then(work);
            (
                outcome.as_ref().err().cloned(),
                Box::new(move |committed| drop(reply.send(committed.and(outcome)))),
            )
        }))
    }
}

impl Store {
    pub fn open(
        database: Box<dyn Database>,
        replica: Option<Id>,
        cipher: Cipher,
        log: Arc<AuditLog>,
        clock: Clock,
        published: Arc<Published>,
    ) -> Result<Self> {
        let outbox_position = log.copied().ledger;
        let mut store = Self {
            database,
            cipher,
            clock,
            published,
            held: HashMap::new(),
            written: false,
            effects: Vec::new(),
            outbox_position,
            log,
            replica,
            run: Id::generate("run"),
            seen: 0,
            in_doubt: false,
        };
        store.database.begin()?;
        Tx::new(&mut store).resume()?;
        store.finish(Ok(()))?;
        Ok(store)
    }

    pub fn commit(&mut self, batch: Vec<Job>) {
        let mut health = self.database.begin().and_then(|()| Tx::new(self).catch_up());
        let mut replies = Vec::with_capacity(batch.len());
        for Job(work) in batch {
            self.written = false;
            let (failure, reply) = match &health {
                Ok(()) => work(Ok(&mut Tx::new(self))),
                Err(error) => work(Err(error.clone())),
            };
            replies.push(reply);
            // A job that fails half-way takes its batch with it. That is rare, and savepoints would cost every job.
            let spoils = |error: &LedgerError| self.written || !matches!(error, LedgerError::Tampered);
            health = health.and(failure.filter(spoils).map_or(Ok(()), Err));
        }
        let committed = self.finish(health);
        replies.into_iter().for_each(|reply| reply(committed.clone()));
    }

    /// Which outbox is ours.
    pub fn outbox(&self) -> Cell {
        self.replica.as_ref().map_or("", Id::as_str).into()
    }

    pub fn outbox_place(&self, position: u64) -> String {
        format!("outbox {} {position}", self.outbox().text())
    }

    fn finish(&mut self, health: Result<(), LedgerError>) -> Result<()> {
        let recorded = self.effects.iter().any(|effect| matches!(effect, Effect::Recorded(..)));
        let committed = health.and_then(|()| {
            if recorded {
                let copied = [self.outbox(), self.log.synced_from_ledger().into()];
                self.database.run("DELETE FROM outbox WHERE replica = $1 AND position <= $2", &copied)?;
            }
            self.database.run("COMMIT", &[])
        });
        self.in_doubt = committed.is_err();
        if let Err(error) = committed {
            let _ = self.database.run("ROLLBACK", &[]);
            self.undo();
            return Err(error);
        }
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Held(..) => {}
                Effect::Recorded(ledger, record) => {
                    self.log.append_copy(&record, Copied { ledger, vault: 0 })
                }
                Effect::Session(token_hash, session) => self.published.set_session(token_hash, session),
                Effect::Changed(id) => self.published.announce(id),
            }
        }
        if recorded {
            self.log.write_out();
        }
        Ok(())
    }

    fn undo(&mut self) {
        for effect in self.effects.drain(..).rev() {
            match effect {
                Effect::Held(id, Some(before)) => drop(self.held.insert(id, before)),
                Effect::Held(id, None) => drop(self.held.remove(&id)),
                _ => {}
            }
        }
    }
}
