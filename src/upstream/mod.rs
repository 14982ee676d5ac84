//! The only code that reaches a provider.
//!
//! A [`Provider`] joins a policy to its credential, and exists only if the vault allows that
//! credential to go where the policy points. It reads freely, and sends a change only in
//! exchange for a [`Permit`](crate::ledger::Permit). Redirects are never followed, and every
//! answer is scrubbed of credentials as it arrives.

mod auth;
mod body;
mod escapes;
mod network;
mod paging;
mod pool;
mod provider;
mod scrub;
mod slots;
mod tickets;
mod transport;
mod wire;
mod xml;

pub use auth::{SetupError, allowed_secret};
pub use body::whole_body;
pub use network::{Network, client_config};
pub use paging::{ListError, Page, Pages};
pub use provider::{Answer, Delivery, Provider, ReadError, Shared, provider_message};
pub use scrub::Scrubber;
pub use slots::Slots;
pub use transport::{Connection, Dialer, Exchange, Failure, Identity, Transport};
pub use wire::encode_body;
