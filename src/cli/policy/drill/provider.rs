//! A provider that answers from samples and remembers what it was sent. It opens no socket.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::world::{Asked, World};
use crate::base::{lock, to_json};
use crate::cli::policy::samples::{below, body_text};
use crate::gate::Unsent;
use crate::policy::{Body, Encoding, Request, Service, scalar_text};
use crate::upstream::{Connection, Dialer, Exchange, Failure, Identity, SetupError, Transport, encode_body};

/// How the provider behaves during one call.
#[derive(Clone)]
pub struct Script {
    pub world: World,
    /// What it answers once this many reads have made the card.
    pub later: Option<(usize, World)>,
    /// What it answers once each target has been changed. Empty if it changes nothing.
    pub after: Vec<World>,
    /// The requests to expect, by which a first step is told from a change.
    pub unsent: Vec<Unsent>,
    pub prepared: Value,
    /// `None` times out.
    pub answer: Option<Value>,
}

#[derive(Clone)]
pub struct Simulation {
    service: Arc<Service>,
    state: Arc<Mutex<State>>,
}

struct State {
    script: Script,
    reads: usize,
    changes: Vec<Asked>,
}

impl Script {
    pub fn reading(world: World) -> Self {
        Self { world, later: None, after: Vec::new(), unsent: Vec::new(), prepared: json!({}), answer: None }
    }
}

impl Simulation {
    pub fn new(service: Arc<Service>, script: Script) -> Self {
        Self { service, state: Arc::new(Mutex::new(State { script, reads: 0, changes: Vec::new() })) }
    }

    pub fn set_world(&self, world: World) {
        lock(&self.state).script.world = world;
    }

    /// Every change that arrived, resent ones included.
    pub fn changes(&self) -> Vec<Asked> {
        lock(&self.state).changes.clone()
    }

    fn answer(&self, Exchange { request, connection, .. }: Exchange) -> Result<Value, Failure> {
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        let asked = Asked {
            method: request.method().to_string(),
            target: below(&self.service, target).to_owned(),
            body: String::from_utf8_lossy(request.body()).into(),
        };
        let State { script, reads, changes } = &mut *lock(&self.state);
        if connection == Connection::Pooled {
            if let Some((_, world)) = script.later.take_if(|(from, _)| from == reads) {
                script.world = world;
            }
            *reads += 1;
            let missing =
                || Failure::NotSent(format!("the samples have no `{} {}`", asked.method, asked.target));
            return script
                .world
                .find(&asked)
                .map(|place| script.world.get(&place).clone())
                .ok_or_else(missing);
        }
        let is_first_step = |Unsent { prepare, change }: &Unsent| {
            let Some(prepare) = prepare else { return false };
            let mut only_in_change = change.headers.iter().filter(|header| !prepare.headers.contains(header));
            let prepare = asked_by(&self.service, prepare);
            let (sent, other) = (asked.unmarked(), asked_by(&self.service, change));
            // The two may differ in their address, their body, or only in a header.
            (&sent.method, &sent.target) == (&prepare.method, &prepare.target)
                && (prepare.target != other.target || sent.body == prepare.body)
                && (prepare != other || !only_in_change.any(|(name, _)| request.headers().contains_key(name)))
        };
        if script.unsent.iter().any(is_first_step) {
            return Ok(script.prepared.clone());
        }
        if !changes.contains(&asked) && !script.after.is_empty() {
            script.world = script.after.remove(0);
        }
        changes.push(asked);
        script.answer.clone().ok_or_else(|| Failure::Lost("it did not answer in time".into()))
    }
}

impl Dialer for Simulation {
    fn transport(&self, _: Option<&str>, _: Option<Identity>) -> Result<Arc<dyn Transport>, SetupError> {
        Ok(Arc::new(self.clone()))
    }
}

impl Transport for Simulation {
    fn exchange(&self, exchange: Exchange) -> BoxFuture<'_, Result<http::Response<Bytes>, Failure>> {
        Box::pin(std::future::ready(self.answer(exchange).and_then(|answer| to_http(&answer))))
    }
}

pub fn asked_by(service: &Service, request: &Request) -> Asked {
    let target = below(service, &request.target()).to_owned();
    Asked { method: request.method.clone(), target, body: body_text(request) }
}

fn to_http(answer: &Value) -> Result<http::Response<Bytes>, Failure> {
    let status = answer["status"].as_u64().and_then(|status| u16::try_from(status).ok()).unwrap_or(200);
    let mut response = http::Response::builder().status(status);
    for (name, value) in answer["headers"].as_object().into_iter().flatten() {
        if let Some(value) = scalar_text(value) {
            response = response.header(name, &*value);
        }
    }
    let body = match (answer.get("body"), answer.get("xml"), answer.get("text").and_then(scalar_text)) {
        (Some(json), ..) => to_json(json),
        (_, Some(xml), _) => encode_body(&Body { encoding: Encoding::Xml, value: xml.clone() }).1,
        (.., text) => text.unwrap_or_default().as_bytes().to_vec(),
    };
    response
        .body(body.into())
        .map_err(|error| Failure::NotSent(format!("a sample is not valid HTTP: {error}")))
}
