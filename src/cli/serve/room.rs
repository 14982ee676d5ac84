//! The connections of one listener. When it is full the one that has idled longest gives way, so
//! that silent sockets lock nobody out.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::base::lock;

/// For a new connection to make its request, and for an answer to leave.
const GRACE: Duration = Duration::from_millis(250);

pub struct Room {
    most: usize,
    guests: Vec<Weak<Guest>>,
}

/// One connection's place, which is free once this is dropped.
pub struct Guest {
    /// `None` from a request's head to its answer's. A stream or an unread answer counts as idle,
    /// or anyone could keep a place without a token.
    idle_since: Mutex<Option<Instant>>,
    task: OnceLock<AbortHandle>,
}

/// Keeps a guest from being dismissed.
pub struct Busy(Arc<Guest>);

impl Room {
    pub fn new(most: usize) -> Self {
        Self { most, guests: Vec::new() }
    }

    /// Waits for a place, and then runs `stay` until it ends or must give way.
    pub async fn admit<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        stay: impl FnOnce(Arc<Guest>) -> F,
    ) {
        while self.is_full() {
            if self.dismiss_idlest() {
                // So that its descriptor is closed before the next is opened.
                tokio::task::yield_now().await;
            } else {
                sleep(GRACE / 5).await;
            }
        }
        let guest = Arc::new(Guest { idle_since: Some(Instant::now()).into(), task: OnceLock::new() });
        guest.task.get_or_init(|| tokio::spawn(stay(guest.clone())).abort_handle());
        self.guests.push(Arc::downgrade(&guest));
    }

    fn is_full(&mut self) -> bool {
        if self.guests.len() >= self.most {
            self.guests.retain(|guest| guest.strong_count() > 0);
        }
        self.guests.len() >= self.most
    }

    fn dismiss_idlest(&mut self) -> bool {
        let idle =
            |(place, guest): (usize, &Weak<Guest>)| Some(((*lock(&guest.upgrade()?.idle_since))?, place));
        let idlest = self.guests.iter().enumerate().filter_map(idle).min();
        let Some((_, place)) = idlest.filter(|(since, _)| since.elapsed() >= GRACE) else { return false };
        if let Some(guest) = self.guests.swap_remove(place).upgrade() {
            guest.task.get().inspect(|task| task.abort());
        }
        true
    }
}

impl Guest {
    pub fn busy(self: &Arc<Self>) -> Busy {
        *lock(&self.idle_since) = None;
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *lock(&self.0.idle_since) = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    async fn enter(room: &mut Room) -> Weak<Guest> {
        let stay = |guest| async move {
            std::future::pending::<()>().await;
            drop(guest);
        };
        room.admit(stay).await;
        room.guests.last().unwrap().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_idle_gives_way_after_its_grace_and_the_busy_never_do() {
        let busy = |guest: &Weak<Guest>| guest.upgrade().unwrap().busy();
        let mut room = Room::new(3);
        room.admit(|_| async {}).await;
        let guests = [enter(&mut room).await, enter(&mut room).await, enter(&mut room).await];
        let _first = busy(&guests[0]);
        assert!(timeout(GRACE / 2, enter(&mut room)).await.is_err());
        drop(busy(&guests[1]));
        let newest = enter(&mut room).await;
        assert_eq!(guests.each_ref().map(|guest| guest.upgrade().is_some()), [true, true, false]);

        let _rest = [busy(&guests[1]), busy(&newest)];
        assert!(timeout(Duration::from_secs(60), enter(&mut room)).await.is_err());
    }
}
