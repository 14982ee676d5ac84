//! What can block a change: locks on targets, spending against budgets, and denials.
//!
//! Deleting one of these rows would lift a restriction, and a seal cannot reveal a missing row. So a single
//! server answers from memory, and reads the rows only when it starts. Replicas must trust the database.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use ifmatch_vault::Digest;

use super::Result;
use super::database::{Cell, FromRow, Row};
use super::rows::{Action, Status};
use super::store::Effect;
use super::tx::Tx;
use crate::base::{Clock, Id};
use crate::policy::Budget;

/// How long spending is kept. No budget's period is longer.
const SPENDING_KEPT: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// The wall clock counts as having been set once it has moved this far against the monotonic clock.
const SMALLEST_STEP_MS: i64 = 2_000;

/// A restriction holds from the moment it is written, and is lifted only once its removal has committed.
#[derive(Default)]
pub(super) struct Restrictions {
    locked: HashSet<Digest>,
    /// The locks by action, and then by the target's position in its plan.
    locks: HashMap<Id, BTreeMap<usize, Lock>>,
    /// The spending by operation, oldest first.
    spending: HashMap<String, Vec<Spending>>,
    denials: Vec<Denial>,
    /// The wall time, in milliseconds, at which the monotonic clock began. The times in the database
    /// are consistent with this value.
    wall_at_start: i64,
}

struct Lock {
    target: Digest,
    /// True if a request may have been sent for this target.
    tried: bool,
}

struct Spending {
    /// The action that spent this, or `None` if an earlier process did.
    action: Option<Id>,
    /// The time on the monotonic clock, in milliseconds. It is negative for a time before this process began.
    at: i64,
    targets: usize,
}

struct Denial {
    action: Action,
    /// When the denial ends, on the monotonic clock.
    until: Duration,
}

/// What a denied action must have in common with a new one for the denial to apply.
#[derive(Clone, Copy)]
pub(super) enum DenialOf<'a> {
    /// The same operation and arguments, by the same agent.
    Call(Digest),
    /// The same effect, however its targets were named.
    Subject(Digest),
    /// Any one of these effects.
    AnySubject(&'a HashSet<Digest>),
}

struct LockRow {
    target: Digest,
    action: Id,
    position: usize,
    /// How many items are stored for this target: 1 if it was tried, and otherwise 0.
    item_count: usize,
}

struct SpendingRow {
    operation: String,
    /// The wall time of the confirmation, in milliseconds.
    spent: i64,
    targets: usize,
}

struct DenialRow {
    id: Id,
    /// The wall time at which the denial ends, in milliseconds.
    finished: i64,
}

impl FromRow for LockRow {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        Ok(Self {
            target: row.take("target")?,
            action: row.take("action")?,
            position: row.take("position")?,
            item_count: row.take("item_count")?,
        })
    }
}

impl FromRow for SpendingRow {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        Ok(Self {
            operation: row.take("operation")?,
            spent: row.take("spent")?,
            targets: row.take("targets")?,
        })
    }
}

impl FromRow for DenialRow {
    fn from_row(mut row: Row<'_>) -> Result<Self> {
        Ok(Self { id: row.take("id")?, finished: row.take("finished")? })
    }
}

impl Tx<'_> {
    /// Those of the targets that are locked.
    pub(super) fn locked_among(&mut self, targets: &[Digest]) -> Result<HashSet<Digest>> {
        let targets = targets.iter().copied();
        if self.is_single_server() {
            return Ok(targets.filter(|target| self.store.restrictions.locked.contains(target)).collect());
        }
        let select = "SELECT target FROM locks WHERE target = ANY($1) ORDER BY target";
        Ok(self.query(select, &[targets.collect()])?.all()?.into_iter().collect::<HashSet<Digest>>())
    }

    /// Locks the targets for an action. Each target comes with its position in the action's plan.
    pub(super) fn lock_targets(&mut self, action: &Id, targets: &[(usize, Digest)]) -> Result<()> {
        if !self.is_single_server() {
            let (positions, targets): (Vec<usize>, Vec<Digest>) = targets.iter().copied().unzip();
            let insert = "INSERT INTO locks SELECT unnest($1::text[]), $2, unnest($3::bigint[])";
            return self
                .execute(insert, &[Cell::from_iter(targets), action.into(), Cell::from_iter(positions)]);
        }
        for &(position, target) in targets {
            self.execute(
                "INSERT INTO locks VALUES ($1, $2, $3)",
                &[target.into(), action.into(), position.into()],
            )?;
        }
        self.restrict(action, |restrictions| {
            for &(position, target) in targets {
                restrictions.lock(action, position, Lock { target, tried: false });
            }
        });
        Ok(())
    }

    /// Marks a target as tried, so that [`unlock_untried`](Self::unlock_untried) leaves it locked.
    pub(super) fn mark_tried(&mut self, action: &Id, position: usize) {
        if let Some(locks) = self.store.restrictions.locks.get_mut(action)
            && let Some(lock) = locks.get_mut(&position)
        {
            lock.tried = true;
        }
    }

    pub(super) fn unlock_target(&mut self, action: &Id, position: usize) -> Result<()> {
        self.store.effects.push(Effect::Unlocked(action.clone(), vec![position]));
        self.execute(
            "DELETE FROM locks WHERE action = $1 AND position = $2",
            &[action.into(), position.into()],
        )
    }

    pub(super) fn unlock_untried(&mut self, action: &Id) -> Result<()> {
        let mut positions = Vec::new();
        if let Some(locks) = self.store.restrictions.locks.get(action) {
            for (position, lock) in locks {
                if !lock.tried {
                    positions.push(*position);
                }
            }
        }
        self.store.effects.push(Effect::Unlocked(action.clone(), positions));
        let untried = "DELETE FROM locks WHERE action = $1 \
            AND position NOT IN (SELECT position FROM items WHERE action = $1)";
        self.execute(untried, &[action.into()])
    }

    /// True if `targets` more would take the confirmed targets of `operation` past its budget.
    pub(super) fn exceeds_budget(&mut self, operation: &str, budget: Budget, targets: usize) -> Result<bool> {
        let Some(most_spent) = budget.targets.checked_sub(targets) else { return Ok(true) };
        if self.is_single_server() {
            return Ok(self.spent_within(operation, budget.per) > most_spent);
        }
        // Unlike the sum itself, this answer can be predicted.
        let over = format!(
            "SELECT operation FROM spending WHERE operation = $1 AND spent > {} + $2 \
             GROUP BY operation HAVING sum(targets) > CAST($3 AS BIGINT)",
            self.time_origin()
        );
        let since = self.time_from_now(-milliseconds(budget.per));
        Ok(!self.query(&over, &[operation.into(), since, most_spent.into()])?.is_empty())
    }

    /// How many targets of `operation` a single server has confirmed in the last `period`.
    pub(super) fn spent_within(&self, operation: &str, period: Duration) -> usize {
        let since = milliseconds(self.clock().elapsed()) - milliseconds(period);
        let Some(spendings) = self.store.restrictions.spending.get(operation) else { return 0 };
        let mut total: usize = 0;
        for spending in spendings.iter().rev().take_while(|spending| spending.at > since) {
            total = total.saturating_add(spending.targets);
        }
        total
    }

    pub(super) fn spend_budget(&mut self, action: &Action) -> Result<()> {
        let row = [action.operation.as_str().into(), self.time_from_now(0), action.targets.into()];
        self.execute(&format!("INSERT INTO spending VALUES ($1, {} + $2, $3)", self.time_origin()), &row)?;
        let at = milliseconds(self.clock().elapsed());
        self.restrict(&action.id, |restrictions| {
            let spending = Spending { action: Some(action.id.clone()), at, targets: action.targets };
            restrictions.spending.entry(action.operation.clone()).or_default().push(spending);
        });
        Ok(())
    }

    /// Starts a denial that lasts until its card would have expired. Returns how many milliseconds that is.
    pub(super) fn start_denial(&mut self, action: &Action) -> i64 {
        let left = self.clock().until(action.expires);
        let until = self.clock().elapsed() + left;
        self.restrict(&action.id, |restrictions| {
            restrictions.denials.push(Denial { action: action.clone(), until })
        });
        milliseconds(left)
    }

    /// Finds a denied action whose denial still applies.
    pub(super) fn denial(&mut self, of: DenialOf<'_>) -> Result<Option<Action>> {
        let applies = |action: &Action| match of {
            DenialOf::Call(call) => action.call == call,
            DenialOf::Subject(subject) => action.subject == subject,
            DenialOf::AnySubject(subjects) => subjects.contains(&action.subject),
        };
        if self.is_single_server() {
            let now = self.clock().elapsed();
            let mut denials = self.store.restrictions.denials.iter().rev();
            let current = denials.find(|denial| denial.until > now && applies(&denial.action));
            return Ok(current.map(|denial| denial.action.clone()));
        }
        // The status is a literal, because the partial indexes are not used for a bound value.
        let (condition, value) = match of {
            DenialOf::Call(call) => ("call = $1", call.into()),
            DenialOf::Subject(subject) => ("subject = $1", subject.into()),
            DenialOf::AnySubject(subjects) => ("subject = ANY($1)", subjects.iter().copied().collect()),
        };
        let select = format!(
            "SELECT id, sealed FROM actions WHERE {condition} AND status = 'denied' AND finished > {} ORDER BY id",
            self.time_origin()
        );
        let denied = self.actions(&select, &[value])?;
        Ok(denied.into_iter().find(|action| action.status() == Status::Denied && applies(action)))
    }

    /// Loads the restrictions into memory when a single server starts.
    pub(super) fn load_restrictions(&mut self) -> Result<()> {
        let mut loaded = Restrictions::default();
        let locks = "SELECT target, action, position, (SELECT count(*) FROM items \
            WHERE items.action = locks.action AND items.position = locks.position) AS item_count FROM locks";
        for row in self.query(locks, &[])?.all::<LockRow>()? {
            loaded.lock(&row.action, row.position, Lock { target: row.target, tried: row.item_count > 0 });
        }

        let wall = self.clock().now().as_millisecond();
        let elapsed = self.clock().elapsed();
        let spendings = "SELECT operation, spent, targets FROM spending ORDER BY spent";
        for row in self.query(spendings, &[])?.all::<SpendingRow>()? {
            // A time in the future means that the clock was set back since.
            let age = wall.saturating_sub(row.spent).max(0);
            let spending = Spending { action: None, at: milliseconds(elapsed) - age, targets: row.targets };
            loaded.spending.entry(row.operation).or_default().push(spending);
        }

        let denials = "SELECT id, finished FROM actions WHERE status = 'denied' AND finished > $1";
        for row in self.query(denials, &[wall.into()])?.all::<DenialRow>()? {
            let left = Duration::from_millis(row.finished.abs_diff(wall));
            if let Some(action) = self.action(&row.id)?
                && action.status() == Status::Denied
            {
                loaded.denials.push(Denial { action, until: elapsed + left });
            }
        }
        loaded.wall_at_start = wall - milliseconds(elapsed);

        self.store.restrictions = loaded;
        Ok(())
    }

    /// If the wall clock has been set, moves the stored times by the same amount, so that each budget and
    /// denial has the right time left after a restart. A single server calls this before each batch.
    pub(super) fn follow_clock_step(&mut self) -> Result<()> {
        let wall_at_start = self.clock().now().as_millisecond() - milliseconds(self.clock().elapsed());
        let step = wall_at_start - self.store.restrictions.wall_at_start;
        if step.abs() >= SMALLEST_STEP_MS {
            self.execute("UPDATE spending SET spent = spent + $1", &[step.into()])?;
            self.execute(
                "UPDATE actions SET finished = finished + $1 WHERE status = 'denied'",
                &[step.into()],
            )?;
            self.store.effects.push(Effect::ClockStepped(step));
        }
        Ok(())
    }

    /// Removes the denials that have ended, and spending that is older than any budget's period.
    pub(super) fn sweep_restrictions(&mut self) -> Result<()> {
        let clock = self.clock().clone();
        self.store.restrictions.sweep(&clock);
        let delete = format!("DELETE FROM spending WHERE spent < {} + $1", self.time_origin());
        self.execute(&delete, &[self.time_from_now(-milliseconds(SPENDING_KEPT))])
    }

    /// Adds an action's restrictions to a single server's memory, in a way that a rollback can undo.
    fn restrict(&mut self, action: &Id, add: impl FnOnce(&mut Restrictions)) {
        if self.is_single_server() {
            add(&mut self.store.restrictions);
            self.store.effects.push(Effect::Restricted(action.clone()));
        }
    }
}

impl Restrictions {
    pub fn denied(&self, id: &Id) -> Option<&Action> {
        self.denials.iter().map(|denial| &denial.action).find(|action| action.id == *id)
    }

    /// Releases locks whose deletion has been committed.
    pub fn unlock(&mut self, action: &Id, positions: impl IntoIterator<Item = usize>) {
        let Some(locks) = self.locks.get_mut(action) else { return };
        for position in positions {
            if let Some(lock) = locks.remove(&position) {
                self.locked.remove(&lock.target);
            }
        }
        if locks.is_empty() {
            self.locks.remove(action);
        }
    }

    /// Notes that a move of the stored times has been committed.
    pub fn step_clock(&mut self, milliseconds: i64) {
        self.wall_at_start += milliseconds;
    }

    /// Removes all of an action's restrictions after a rollback. None of them was committed earlier, because
    /// an action gets them all in the one transaction that confirms or denies it.
    pub fn roll_back(&mut self, action: &Id) {
        for lock in self.locks.remove(action).unwrap_or_default().values() {
            self.locked.remove(&lock.target);
        }
        for spending in self.spending.values_mut() {
            spending.retain(|spending| spending.action.as_ref() != Some(action));
        }
        self.denials.retain(|denial| denial.action.id != *action);
    }

    fn lock(&mut self, action: &Id, position: usize, lock: Lock) {
        self.locked.insert(lock.target);
        self.locks.entry(action.clone()).or_default().insert(position, lock);
    }

    fn sweep(&mut self, clock: &Clock) {
        let now = clock.elapsed();
        self.denials.retain(|denial| denial.until > now);
        let oldest = milliseconds(now) - milliseconds(SPENDING_KEPT);
        for spending in self.spending.values_mut() {
            let too_old = spending.partition_point(|spending| spending.at < oldest);
            spending.drain(..too_old);
        }
    }
}

fn milliseconds(span: Duration) -> i64 {
    span.as_millis() as i64
}
