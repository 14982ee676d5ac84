//! The ledger in PostgreSQL, shared by replicas.
//!
//! One lock puts all replicas' transactions in a single order. So that it is seldom held across the network,
//! the [`Writer`] runs a batch of jobs on predicted answers, and sends the whole transaction at once: its writes, and
//! a check of each answer. A wrong prediction rolls it back, and so costs only time. The [`Reader`] needs no lock.

mod client;
mod connection;
mod pace;
mod predictions;
mod reader;
mod url;
mod writer;

pub(super) use client::Client;
pub(super) use pace::paced;
pub(super) use reader::Reader;
pub use url::PostgresUrl;
pub(super) use writer::Writer;
