//! The variables that an expression can see when it runs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::functions;
use super::names::Uses;
use super::response::Response;
use crate::base::memory::Held;
use crate::base::spool::SpooledFile;

macro_rules! variables {
    ($($var:ident $name:literal),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Var { $($var),+ }

        impl Var {
            const ALL: &[Self] = &[$(Self::$var),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$var => $name),+ }
            }

            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$var),)+ _ => None }
            }
        }
    };
}

variables! {
    Settings "settings", Args "args", Now "now", Id "id", Name "name", It "it", Target "target", Parent "parent",
    Reads "reads", Count "count", Status "status", Headers "headers", Body "body", Page "page", Items "items",
    Token "token", Answer "answer", IdempotencyKey "idempotency_key", Secret "secret", Agent "agent",
    Source "source", Guard "guard", Prepared "prepared"
}

/// A JSON value, converted for the expression engine at most once and only if it needs to be.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Data {
    pub json: Value,
    /// The value to show in place of `json`: the same expression's value in a masked scope, if anything was
    /// masked.
    #[serde(skip)]
    shown: Option<Arc<Data>>,
    #[serde(skip)]
    converted: OnceLock<Box<dyn Val>>,
}

impl Data {
    pub fn new<J: Into<Value>>(json: J) -> Arc<Self> {
        Self::derived(json, None)
    }

    /// Wraps a value that an expression computed from an answer. The expression may have cut or re-encoded
    /// a secret so that masking would miss it, so `shown` is the same expression computed from the masked
    /// answer.
    pub fn derived<J: Into<Value>>(json: J, shown: Option<Value>) -> Arc<Self> {
        Arc::new(Self { json: json.into(), shown: shown.map(Self::new), converted: OnceLock::new() })
    }

    /// The value itself, which is copied only if something else still refers to it.
    pub fn into_json(self: Arc<Self>) -> Value {
        Arc::try_unwrap(self).map_or_else(|shared| shared.json.clone(), |data| data.json)
    }

    pub fn to_show(self: &Arc<Self>) -> &Arc<Self> {
        self.shown.as_ref().unwrap_or(self)
    }
}

impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The value is left out because it may be a sensitive argument or a secret.
        f.write_str("Data(..)")
    }
}

/// The values of the variables. A scope is cheap to clone. An expression that reads an unset variable
/// fails.
#[derive(Clone, Default)]
pub struct Scope {
    values: [Option<Arc<Data>>; Var::ALL.len()],
    response: Option<Arc<Response>>,
    now: Option<Timestamp>,
    /// The files that the arguments name, which a request's body may carry.
    pub(super) files: Vec<Arc<SpooledFile>>,
    /// The memory for values that were taken from answers which are no longer kept.
    held: Held,
}

impl Scope {
    #[must_use]
    pub fn with(mut self, var: Var, data: Arc<Data>) -> Self {
        self.values[var as usize] = Some(data);
        self
    }

    #[must_use]
    pub fn with_json(self, var: Var, json: impl Into<Value>) -> Self {
        self.with(var, Data::new(json))
    }

    /// Sets variables that were stored under their names.
    #[must_use]
    pub fn with_named(mut self, variables: &BTreeMap<String, Arc<Data>>) -> Self {
        for (name, data) in variables {
            if let Some(var) = Var::named(name) {
                self = self.with(var, data.clone());
            }
        }
        self
    }

    /// Sets `status`, `headers` and `body`.
    #[must_use]
    pub fn with_response(mut self, response: Arc<Response>) -> Self {
        self.response = Some(response);
        self
    }

    #[must_use]
    pub fn with_files(mut self, files: Vec<Arc<SpooledFile>>) -> Self {
        self.files = files;
        self
    }

    #[must_use]
    pub fn holding(mut self, held: Held) -> Self {
        self.held.add(held);
        self
    }

    /// Unsets a variable, and returns its value.
    pub fn take(&mut self, var: Var) -> Option<Arc<Data>> {
        self.values[var as usize].take()
    }

    #[must_use]
    pub fn at(mut self, now: Timestamp) -> Self {
        self.now = Some(now);
        self
    }

    /// The same values, of which `status`, `headers` and `body` can then be replaced one by one.
    #[must_use]
    pub fn without_response(mut self) -> Self {
        for var in [Var::Status, Var::Headers, Var::Body] {
            self.values[var as usize] = self.get(var).cloned();
        }
        Self { response: None, ..self }
    }

    pub fn get(&self, var: Var) -> Option<&Arc<Data>> {
        match (var, &self.response) {
            (Var::Status, Some(response)) => Some(response.status_data()),
            (Var::Headers, Some(response)) => Some(response.headers_data()),
            (Var::Body, Some(response)) => response.body_data(),
            _ => self.values[var as usize].as_ref(),
        }
    }

    /// True if an expression with these `uses` must wait for a `prepare` that has not been answered yet.
    pub fn awaits_prepare(&self, uses: &Uses) -> bool {
        uses.has(Var::Prepared) && self.get(Var::Prepared).is_none()
    }

    pub fn response(&self) -> Option<&Arc<Response>> {
        self.response.as_ref()
    }
}

impl VariableResolver for Scope {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        match Var::named(name)? {
            Var::Now => functions::timestamp(self.now?).map(CowVal::Owned),
            var => {
                let data = self.get(var)?;
                let converted = data.converted.get_or_init(|| functions::from_json(&data.json));
                Some(CowVal::Borrowed(converted.as_ref()))
            }
        }
    }
}
