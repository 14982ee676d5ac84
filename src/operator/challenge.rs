//! Values that make a signature fresh and good for one use.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use ifmatch_vault::{Digest, Key, random_bytes};
use tokio::time::Instant;

use crate::base::lock;

/// Time enough to find a security key.
const LIFE: Duration = Duration::from_secs(120);

/// Anyone may ask for a challenge, so issuing one stores nothing: it carries its own age and a
/// MAC. Only those that came back rightly signed are remembered.
pub(super) struct Challenges {
    key: Key,
    started: Instant,
    spent: Mutex<HashMap<String, Instant>>,
}

impl Challenges {
    pub fn new() -> Self {
        Self { key: Key::generate(), started: Instant::now(), spent: Mutex::default() }
    }

    pub fn issue(&self) -> String {
        let stamp = format!("{}-{}", self.started.elapsed().as_secs(), hex::encode(random_bytes::<16>()));
        format!("{stamp}-{}", self.key.mac(&[stamp.as_bytes()]))
    }

    /// Whether it is ours, fresh and unspent. Call it once the signature over it has verified.
    #[must_use]
    pub fn spend(&self, challenge: &str) -> bool {
        let Some((stamp, tag)) = challenge.rsplit_once('-') else { return false };
        let ours = tag.parse().is_ok_and(|tag: Digest| self.key.verifies(&[stamp.as_bytes()], &tag.0));
        let issued = stamp.split('-').next().and_then(|seconds| seconds.parse().ok());
        let fresh = |issued| self.started.elapsed().saturating_sub(Duration::from_secs(issued)) < LIFE;
        let mut spent = lock(&self.spent);
        spent.retain(|_, when| when.elapsed() < LIFE);
        ours && issued.is_some_and(fresh) && spent.insert(stamp.to_owned(), Instant::now()).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_challenge_works_once_here_and_not_for_long() {
        let challenges = Challenges::new();
        let (first, second) = (challenges.issue(), challenges.issue());
        assert!(!Challenges::new().spend(&first) && !challenges.spend(&format!("1{first}")));
        assert!(challenges.spend(&first));
        assert!(!challenges.spend(&first));
        tokio::time::advance(LIFE).await;
        assert!(!challenges.spend(&first) && !challenges.spend(&second));
    }
}
