//! A mock provider whose whole state is one JSON value, with ifmatch in front of it.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;

use crate::guarded::guarded;
use crate::support::mock::{Mock, Reply, Request};
use crate::support::proxy::Proxy;

pub const TOKEN: &str = "stand-in-token-5d1c9e";

type Answer = fn(&mut Value, &Request) -> Reply;

pub struct StandIn {
    proxy: Proxy,
    pub mock: Mock,
    state: Arc<Mutex<Value>>,
    answer: Answer,
}

impl StandIn {
    pub fn for_pack(pack: &str, allowed: (&str, &str), state: Value, answer: Answer) -> Self {
        Self::behind(|url| guarded(pack, &[("url", url), allowed], TOKEN), state, answer)
    }

    /// `guard` starts a server for the mock's address.
    pub fn behind(guard: impl FnOnce(&str) -> Proxy, state: Value, answer: Answer) -> Self {
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let mock = Mock::start(move |request| {
            match request.header("authorization") == Some(&format!("Bearer {TOKEN}")) {
                true => answer(&mut shared.lock().unwrap(), request),
                false => Reply::empty(401),
            }
        });
        Self { proxy: guard(&mock.origin), mock, state, answer }
    }

    pub fn state(&self) -> MutexGuard<'_, Value> {
        self.state.lock().unwrap()
    }

    /// Changes the state just before the next matching request is answered.
    pub fn race(&self, method: &str, target: &str, change: fn(&mut Value)) {
        let (state, answer) = (self.state.clone(), self.answer);
        self.mock.on(method, target, 1, move |request| {
            let mut state = state.lock().unwrap();
            change(&mut state);
            answer(&mut state, request)
        });
    }

    /// Acts on the next matching request, and hangs up.
    pub fn lose_answer(&self, method: &str, target: &str) {
        let (state, answer) = (self.state.clone(), self.answer);
        self.mock.on(method, target, 1, move |request| {
            answer(&mut state.lock().unwrap(), request);
            Reply::HANG_UP
        });
    }
}

impl Deref for StandIn {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

pub fn take(map: &mut Value, key: &str) -> Option<Value> {
    map.as_object_mut()?.remove(key)
}

pub fn values(map: &Value) -> Vec<Value> {
    map.as_object().unwrap().values().cloned().collect()
}
