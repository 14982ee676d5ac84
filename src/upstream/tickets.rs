//! TLS session tickets. Each change has a connection of its own and each ticket works once, so
//! with the eight that rustls keeps, most changes of a burst would need a full handshake.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustls::NamedGroup;
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::pki_types::ServerName;

use crate::base::lock;

const KEPT: usize = 128;

#[derive(Debug)]
pub(super) struct Tickets {
    /// Newest first.
    tls13: Mutex<VecDeque<(ServerName<'static>, Tls13ClientSessionValue)>>,
    rest: ClientSessionMemoryCache,
}

impl Default for Tickets {
    fn default() -> Self {
        Self { tls13: Mutex::default(), rest: ClientSessionMemoryCache::new(KEPT) }
    }
}

impl ClientSessionStore for Tickets {
    fn insert_tls13_ticket(&self, server: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        let mut tickets = lock(&self.tls13);
        tickets.push_front((server, ticket));
        tickets.truncate(KEPT);
    }

    fn take_tls13_ticket(&self, server: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let mut tickets = lock(&self.tls13);
        let newest = tickets.iter().position(|(issuer, _)| issuer == server)?;
        tickets.remove(newest).map(|(_, ticket)| ticket)
    }

    fn set_kx_hint(&self, server: ServerName<'static>, group: NamedGroup) {
        self.rest.set_kx_hint(server, group);
    }

    fn kx_hint(&self, server: &ServerName<'_>) -> Option<NamedGroup> {
        self.rest.kx_hint(server)
    }

    fn set_tls12_session(&self, server: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.rest.set_tls12_session(server, session);
    }

    fn tls12_session(&self, server: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.rest.tls12_session(server)
    }

    fn remove_tls12_session(&self, server: &ServerName<'static>) {
        self.rest.remove_tls12_session(server);
    }
}
