//! The only code that reaches a provider.
//!
//! A [`Provider`] joins a policy to its credential, and exists only if the vault allows that
//! credential to go where the policy points. It reads freely, and sends a change only in
//! exchange for a [`Permit`](crate::ledger::Permit). Redirects are never followed. Answers
//! are kept as they came, and a [`Mask`] hides the secrets in whatever is shown of them.
//!
//! # What the types rule out
//!
//! This compiles. Each example after it is one of these functions with one mistake, and does not.
//!
//! ```
//! use ifmatch::{ledger::*, policy::*, upstream::*};
//!
//! async fn send(provider: &Provider, slot: &Reservation, permit: Permit) {
//!     let _ = provider.send(permit, slot, None).await;
//! }
//! async fn intend(ledger: &Ledger, target: ApprovedTarget, request: ChangeRequest, item: Item, terms: SendTerms) {
//!     let _ = ledger.intend(target, request, item, terms).await;
//! }
//! async fn read(provider: &Provider, read: &Read, scope: &Scope, mask: &Mask) {
//!     let _ = provider.read(&read.request, &read.request.render(scope).unwrap(), mask, None).await;
//! }
//! fn look_at(permit: Permit, other: Request) -> bool {
//!     *permit.permitted().request() == other
//! }
//! ```
//!
//! Sending with no permit:
//!
//! ```compile_fail,E0308
//! # use ifmatch::{ledger::*, policy::*, upstream::*};
//! async fn send(provider: &Provider, slot: &Reservation, request: ChangeRequest) {
//!     let _ = provider.send(request, slot).await;
//! }
//! ```
//!
//! Sending with a dry run's permit:
//!
//! ```compile_fail,E0308
//! # use ifmatch::{ledger::*, policy::*, upstream::*};
//! async fn send(provider: &Provider, slot: &Reservation, permit: PreparePermit) {
//!     let _ = provider.send(permit, slot, None).await;
//! }
//! ```
//!
//! Sending twice with one permit:
//!
//! ```compile_fail,E0382
//! # use ifmatch::{ledger::*, policy::*, upstream::*};
//! async fn send(provider: &Provider, slot: &Reservation, permit: Permit) {
//!     let _ = provider.send(permit, slot, None).await;
//!     let _ = provider.send(permit, slot, None).await;
//! }
//! ```
//!
//! Putting another request into a permit:
//!
//! ```compile_fail,E0616
//! # use ifmatch::{ledger::*, policy::*, upstream::*};
//! fn look_at(mut permit: Permit, other: Request) {
//!     permit.permitted.request = other;
//! }
//! ```
//!
//! Asking for a permit for a request that the checks did not make:
//!
//! ```compile_fail,E0308
//! # use ifmatch::{ledger::*, policy::*, upstream::*};
//! async fn intend(ledger: &Ledger, target: ApprovedTarget, request: Request, item: Item, terms: SendTerms) {
//!     let _ = ledger.intend(target, request, item, terms).await;
//! }
//! ```
//!
//! Sending a change as a read:
//!
//! ```compile_fail,E0308
//! # use ifmatch::{ledger::*, policy::*, upstream::*};
//! async fn read(provider: &Provider, read: &Read, change: &Change, scope: &Scope, mask: &Mask) {
//!     let _ = provider.read(&read.request, &change.request.render(scope).unwrap(), mask, None).await;
//! }
//! ```

mod auth;
mod body;
mod causes;
mod escapes;
pub mod git;
mod mask;
mod network;
mod paging;
mod payload;
mod pool;
mod provider;
mod proxies;
mod scan;
mod scrub;
mod secrets;
mod slots;
mod transport;
mod wire;
mod xml;

pub use auth::{Renewals, SetupError, allowed_secret, pasted_wrongly, secret_parts};
pub use body::{whole_body, whole_body_checked};
pub use causes::root_cause;
pub use mask::{Mask, MaskTerms};
pub use network::{Network, client_config};
pub use paging::{ListError, Page, Pages};
pub use payload::Payload;
pub use provider::{
    Answer, Delivery, Provider, ProviderStream, ReadError, Sent, Shared, StreamError, TooLate,
};
pub use proxies::{BadProxy, Proxies};
pub use scrub::Scrubber;
pub use secrets::KnownSecrets;
pub use slots::{Reservation, Slots};
pub use transport::{Chunks, Connection, Dialer, Exchange, Failure, Identity, MayLeave, Transport};
pub use wire::encode_body;
