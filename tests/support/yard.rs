//! A small provider with teams, servers, buckets and orders. Like many real ones, it does
//! not check that a thing belongs to the team in the path.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::mock::{Mock, Reply, Request};
use super::postgres::new_database;
use super::proxy::Proxy;

pub const CREDENTIAL: &str = "yard-key/7c41+e09b52d8a3f6";
const PAGE: usize = 3;

pub fn policy(origin: &str) -> String {
    include_str!("yard.yaml").replace("http://127.0.0.1:1/", &format!("{origin}/"))
}

pub struct Yard {
    pub things: BTreeMap<String, Value>,
    pub teams: Vec<&'static str>,
    pub disks: Vec<&'static str>,
    pub cents: u32,
    /// The item of each order, by idempotency key.
    pub orders: BTreeMap<String, Value>,
    pub credential: String,
    edits: u32,
}

impl Default for Yard {
    /// `s1` (web) and `s2` (db) are the green team's, and `s9` (web) is the grey team's.
    fn default() -> Self {
        let (things, orders) = Default::default();
        let mut yard = Self {
            things,
            teams: vec!["green", "grey"],
            disks: vec!["boot"],
            cents: 500,
            orders,
            credential: CREDENTIAL.into(),
            edits: 0,
        };
        for (kind, id, name) in [
            ("server", "s1", "web"),
            ("server", "s2", "db"),
            ("server", "s9", "web"),
            ("bucket", "b1", "logs"),
        ] {
            yard.add(kind, id, name);
        }
        yard.set("s9", "team", "grey");
        yard
    }
}

impl Yard {
    pub fn add(&mut self, kind: &str, id: &str, name: &str) {
        self.things.insert(id.into(), json!({ "kind": kind, "in": format!("{kind}s"), "id": id, "name": name, "team": "green", "tags": [] }));
        self.set(id, "state", "running");
    }

    /// Changes a field, and with it the ETag.
    pub fn set(&mut self, id: &str, field: &str, value: impl Into<Value>) {
        self.edits += 1;
        if let Some(thing) = self.things.get_mut(id) {
            (thing[field], thing["etag"]) = (value.into(), format!("\"e{}\"", self.edits).into());
        }
    }

    pub fn has(&self, id: &str) -> bool {
        self.things.contains_key(id)
    }

    pub fn answer(&mut self, request: &Request) -> Reply {
        if request.header("authorization") != Some(&format!("Bearer {}", self.credential)) {
            return Reply::json(401, json!({ "message": "bad key" }));
        }
        let segments = request.segments();
        let reply = match (&*request.method, &segments.iter().map(String::as_str).collect::<Vec<_>>()[1..]) {
            ("GET", ["reports", topic]) => Reply::json(200, json!({ "topic": topic })),
            ("GET", ["prices", _]) => Reply::json(200, json!({ "cents": self.cents })),
            (_, ["teams", team, ..]) if !self.teams.contains(team) => Reply::empty(404),
            ("GET", ["teams", team]) => {
                Reply::json(200, json!({ "kind": "team", "id": team, "name": format!("The {team} team") }))
            }
            ("POST", ["teams", _, "orders"]) => {
                let (key, next) =
                    (request.header("idempotency-key").unwrap().to_owned(), self.orders.len() + 1);
                Reply::json(
                    201,
                    self.orders
                        .entry(key)
                        .or_insert(json!({ "id": next, "item": request.json()["item"] }))
                        .clone(),
                )
            }
            ("GET", ["teams", team, "servers"]) => self.list(team, request),
            ("GET", ["teams", _, "servers", _, "disks"]) => Reply::json(200, json!(self.disks)),
            (_, ["teams", _, place, address]) => self.one(place, address, request),
            _ => Reply::empty(404),
        };
        reply.with("x-trace", format!("trace-{}", request.method))
    }

    fn list(&self, team: &str, request: &Request) -> Reply {
        let after = request.query("after").unwrap_or_default();
        let rest: Vec<_> = self
            .things
            .iter()
            .filter(|(id, thing)| **id > after && thing["in"] == "servers" && thing["team"] == team)
            .map(|(_, thing)| thing)
            .collect();
        let mut body = json!({ "page": rest[..rest.len().min(PAGE)] });
        if rest.len() > PAGE {
            body["after"] = rest[PAGE - 1]["id"].clone();
        }
        Reply::json(200, body)
    }

    fn one(&mut self, place: &str, address: &str, request: &Request) -> Reply {
        let by = if place == "buckets" { "name" } else { "id" };
        let Some((id, thing)) =
            self.things.iter().find(|(_, thing)| thing["in"] == place && thing[by] == address)
        else {
            return Reply::empty(404);
        };
        let (id, etag) = (id.clone(), thing["etag"].as_str().unwrap());
        match &*request.method {
            "GET" if place == "buckets" => Reply::json(200, thing.clone()),
            "GET" => Reply::json(200, thing.clone()).with("etag", etag),
            _ if request.header("if-match").is_some_and(|wanted| wanted != etag) => Reply::empty(412),
            "DELETE" => self.things.remove(&id).map(|_| Reply::empty(204)).unwrap(),
            _ => {
                self.set(&id, "state", request.json()["state"].clone());
                Reply::json(200, self.things[&id].clone())
            }
        }
    }
}

/// A running server in front of a yard. It derefs to the [`Proxy`].
pub struct World {
    pub proxy: Proxy,
    pub mock: Mock,
    pub state: Arc<Mutex<Yard>>,
}

impl World {
    pub fn start() -> Self {
        Self::start_with(&[], |policy| policy)
    }

    /// With flags for `serve`, and an edit to the policy.
    pub fn start_with(flags: &[&str], edit: impl FnOnce(String) -> String) -> Self {
        let mut world = Self::stopped(edit);
        world.proxy.start(flags);
        world
    }

    pub fn stopped(edit: impl FnOnce(String) -> String) -> Self {
        // The vault's bytes, made once: each command that opens it stretches the passphrase.
        static BLANK: LazyLock<(Vec<u8>, String, String)> = LazyLock::new(|| {
            let proxy = Proxy::new();
            (std::fs::read(proxy.home().join("vault")).unwrap(), proxy.agent.clone(), proxy.approver.clone())
        });
        let state = Arc::new(Mutex::new(Yard::default()));
        let shared = state.clone();
        let mock = Mock::start(move |request| shared.lock().unwrap().answer(request));
        let mut proxy = Proxy::empty();
        proxy.file("home/vault", &BLANK.0);
        (proxy.agent, proxy.approver) = (BLANK.1.clone(), BLANK.2.clone());
        proxy.env.extend(new_database().map(|url| ("IFMATCH_LEDGER_URL".to_owned(), url)));
        proxy.set_secret("yard", &mock.origin, CREDENTIAL);
        proxy.apply("yard", &edit(policy(&mock.origin)));
        Self { proxy, mock, state }
    }

    pub fn yard(&self) -> MutexGuard<'_, Yard> {
        self.state.lock().unwrap()
    }

    /// Answers the next matching request with `fault`, which may also let the yard act on it.
    pub fn once(
        &self,
        method: &str,
        target: &str,
        fault: impl Fn(&mut Yard, &Request) -> Reply + Send + Sync + 'static,
    ) {
        let state = self.state.clone();
        self.mock.on(method, target, 1, move |request| fault(&mut state.lock().unwrap(), request));
    }

    #[track_caller]
    pub fn assert_sent(&self, count: usize) {
        assert_eq!(self.mock.changes().len(), count, "{:?}", self.mock.changes());
    }
}

impl Deref for World {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Proxy {
        &mut self.proxy
    }
}

/// Arguments for one of the green team's servers.
pub fn server(id: &str) -> Value {
    json!({ "team": "green", "id": id })
}
