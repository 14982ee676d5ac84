//! The connections of one listener. When it is full the one that has idled longest gives way, so
//! that silent sockets lock nobody out.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::base::lock;

pub struct Room {
    most: usize,
    guests: Vec<Weak<Guest>>,
}

/// One connection's place, which is free once this is dropped.
pub struct Guest {
    /// `None` while a request is being served.
    idle_since: Mutex<Option<Instant>>,
    dismissal: Notify,
}

/// Keeps a guest from being dismissed.
pub struct Busy(Arc<Guest>);

impl Room {
    pub fn new(most: usize) -> Self {
        Self { most, guests: Vec::new() }
    }

    /// Waits only while every guest is busy.
    pub async fn admit(&mut self) -> Arc<Guest> {
        while self.is_full() {
            if self.dismiss_idlest() {
                // So that its descriptor is closed before the next is opened.
                tokio::task::yield_now().await;
            } else {
                sleep(Duration::from_millis(50)).await;
            }
        }
        let guest = Arc::new(Guest { idle_since: Some(Instant::now()).into(), dismissal: Notify::new() });
        self.guests.push(Arc::downgrade(&guest));
        guest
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
        let Some((_, place)) = self.guests.iter().enumerate().filter_map(idle).min() else { return false };
        self.guests.swap_remove(place).upgrade().inspect(|guest| guest.dismissal.notify_one());
        true
    }
}

impl Guest {
    pub fn busy(self: &Arc<Self>) -> Busy {
        *lock(&self.idle_since) = None;
        Busy(self.clone())
    }

    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *lock(&self.0.idle_since) = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_longest_idle_gives_way_and_the_busy_never_do() {
        let is_dismissed = |guest: &Arc<Guest>| guest.dismissed().now_or_never().is_some();
        let mut room = Room::new(3);
        drop(room.admit().await);
        let guests = [room.admit().await, room.admit().await, room.admit().await];
        let _first = guests[0].busy();
        sleep(Duration::from_secs(1)).await;
        drop(guests[1].busy());
        let newest = room.admit().await;
        assert_eq!(guests.each_ref().map(is_dismissed), [false, false, true]);

        let _rest = [guests[1].busy(), newest.busy()];
        assert!(timeout(Duration::from_secs(60), room.admit()).await.is_err());
    }
}
