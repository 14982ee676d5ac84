//! What ties a card, a grant or an intent to the policy that it was made under.

use ifmatch_vault::Digest;

use crate::base::to_json;

/// Identifies what a policy says, and whatever else has been [added](Self::and). Comments and layout do not count.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The value to store.
    pub digest: Digest,
    /// Rows that were written under version 1 of the ledger hold a hash of the policy's exact text instead.
    of_text: Digest,
}

impl Binding {
    pub(super) fn new(canonical: Digest, ca_pem: Option<&str>, of_text: Digest) -> Self {
        Self { digest: Digest::of(to_json(&(canonical, ca_pem))), of_text }
    }

    #[must_use]
    pub fn and(self, more: &str) -> Self {
        let with_more = |digest: Digest| Digest::of([&digest.0, more.as_bytes()].concat());
        Self { digest: with_more(self.digest), of_text: with_more(self.of_text) }
    }

    pub fn is(self, stored: Digest) -> bool {
        stored == self.digest || stored == self.of_text
    }
}
