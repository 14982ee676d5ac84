//! The kinds of request that can reach a provider.
//!
//! A plain [`Request`] is only data, which nothing sends. Each type here wraps one, has no public
//! constructor but the one that its kind calls for, and is the only type that its way out accepts.

use std::sync::Arc;

use ifmatch_vault::{Digest, Key, random_bytes};

use super::change::Change;
use super::cursor::Fields;
use super::expr::{EvalError, Expr};
use super::names::{Names, Uses};
use super::parts::Parts;
use super::prepare::Prepare;
use super::request::{BuildError, Defaults, Encoding, Purpose, Request, RequestTemplate};
use super::response::{Response, Verdict};
use super::scope::{Scope, Var};
use super::template::Text;
use super::used::Used;
use crate::base::to_json;

/// Stands for a provider's confirmation token wherever a request is shown or compared.
pub const TOKEN_PLACEHOLDER: &str = "TOKEN";
/// The same for a precondition that the request places itself.
pub const GUARD_PLACEHOLDER: &str = "VERSION";

/// The template of a read. It loads only with a method, or a GraphQL document, that can be a read.
#[derive(Debug)]
pub struct ReadTemplate(RequestTemplate);

/// A request that needs no permit and may be retried. Only a [`ReadTemplate`] makes one.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    request: Request,
    /// What is used of the answer, where that is known.
    used: Option<Arc<Used>>,
}

/// A change whose requirements hold and which carries its precondition. Only [`Change::check`] makes one.
pub struct ChangeRequest {
    request: Request,
    digest: Digest,
    idempotency_header: Option<String>,
    has_idempotency_key: bool,
}

/// A provider's own dry run or first step, which is sent before any approval.
pub struct PrepareRequest(Request);

/// What was read about one target.
#[derive(Clone, Copy)]
pub struct TargetState<'a> {
    /// Its `token` and `guard` are their placeholders.
    pub scope: &'a Scope,
    /// Exactly as the provider gave it.
    pub version: Option<&'a str>,
    /// The confirmation token that the provider's first step gave.
    pub token: Option<&'a str>,
}

/// Why a target does not meet a change's contract.
pub enum ContractError<'a> {
    /// A requirement is false. This is the policy's message for it.
    Unmet(&'a Text),
    /// The field at this path of a document names something other than the target.
    OtherTarget(&'a str),
    /// A requirement could not be evaluated.
    Undecided(EvalError),
    /// There is nothing to make the precondition from, for this reason.
    NoVersion(&'static str),
    Build(BuildError),
}

impl ReadTemplate {
    pub(super) fn load(fields: &Fields<'_>, names: &Names, defaults: &Arc<Defaults>) -> Option<Self> {
        RequestTemplate::load(fields, names, defaults, Purpose::Read).map(Self)
    }

    pub fn render(&self, scope: &Scope) -> Result<ReadRequest, BuildError> {
        let request = self.0.render(scope)?;
        request.git_command()?;
        Ok(ReadRequest { request, used: None })
    }

    /// Points `request` at a link that the provider gave, if it stays on the service's origin.
    pub(super) fn follow(&self, link: &str, request: &mut ReadRequest) -> Result<(), BuildError> {
        self.0.follow(link, &mut request.request)
    }

    pub fn judge(&self, response: &Arc<Response>) -> Result<Verdict, EvalError> {
        self.0.judge(response)
    }

    pub fn message(&self, response: &Arc<Response>, shown: Arc<Response>) -> Option<String> {
        self.0.message(response, shown)
    }

    pub fn uses(&self) -> Uses {
        self.0.uses()
    }

    pub(super) fn add_use_of_answer(&self, variables: &mut Used) {
        self.0.add_use_of_answer(variables);
    }

    pub(super) fn encoding(&self) -> Option<Encoding> {
        self.0.encoding()
    }
}

impl ReadRequest {
    /// Adds a filter or a cursor to the query, headers or body. The method and path cannot change.
    pub fn add(&mut self, parts: &Parts, scope: &Scope) -> Result<(), BuildError> {
        parts.apply(scope, &mut self.request)
    }

    pub fn as_request(&self) -> &Request {
        &self.request
    }

    pub(super) fn using(self, used: Arc<Used>) -> Self {
        Self { used: Some(used), ..self }
    }

    pub fn used(&self) -> Option<&Arc<Used>> {
        self.used.as_ref()
    }
}

impl Change {
    /// Evaluates each requirement, builds the request, and adds its precondition. `on_requirement` is
    /// told of each requirement before it is evaluated. One that needs the answer to the `prepare` is left for the check
    /// that follows that.
    pub fn check(
        &self,
        target: TargetState<'_>,
        hash_key: &Key,
        mut on_requirement: impl FnMut(&Expr),
    ) -> Result<ChangeRequest, ContractError<'_>> {
        for (requirement, message) in &self.require {
            if target.scope.awaits_prepare(requirement.uses()) {
                continue;
            }
            on_requirement(requirement);
            if !requirement.holds(target.scope).map_err(ContractError::Undecided)? {
                return Err(ContractError::Unmet(message));
            }
        }
        for field in &self.must_match {
            if !field.holds(target.scope).map_err(ContractError::Undecided)? {
                return Err(ContractError::OtherTarget(&field.path));
            }
        }

        let mut scope = target.scope.clone();
        let mut request = self.request.render(&scope).map_err(ContractError::Build)?;
        let digest = hash_key.mac(&[b"request", &to_json(&request)]);
        if let Some(token) = target.token {
            scope = scope.with_json(Var::Token, token);
            request = self.request.render(&scope).map_err(ContractError::Build)?;
        }
        if let Some(value) = self.guard.value(&scope).map_err(ContractError::NoVersion)? {
            let guarded =
                self.request.render(&scope.with_json(Var::Guard, value)).map_err(ContractError::Build)?;
            if guarded == request {
                return Err(ContractError::NoVersion("the request does not carry `guard`"));
            }
            request = guarded;
        }
        self.guard.apply(target.scope, target.version, &mut request).map_err(ContractError::NoVersion)?;
        request.git_command().map_err(ContractError::Build)?;

        let idempotency_header = self.idempotency_header.clone();
        Ok(ChangeRequest { request, digest, idempotency_header, has_idempotency_key: false })
    }
}

impl ChangeRequest {
    /// A keyed hash of the request, which the card freezes and so the approval covers. It leaves out what
    /// may differ at the send: the precondition, the provider's token and the idempotency key.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Gives the request a new key and returns it, if the policy names a header for one.
    pub fn add_idempotency_key(&mut self) -> Option<String> {
        let header = self.idempotency_header.as_ref()?;
        // Some providers insist on a UUID.
        let key = uuid::Builder::from_random_bytes(random_bytes()).into_uuid().to_string();
        self.request.set_header(header, key.clone());
        self.has_idempotency_key = true;
        Some(key)
    }

    pub fn has_idempotency_key(&self) -> bool {
        self.has_idempotency_key
    }

    pub fn as_request(&self) -> &Request {
        &self.request
    }

    pub fn into_request(self) -> Request {
        self.request
    }
}

impl Prepare {
    pub fn render(&self, scope: &Scope) -> Result<PrepareRequest, BuildError> {
        self.request.render(scope).map(PrepareRequest)
    }
}

impl PrepareRequest {
    pub fn as_request(&self) -> &Request {
        &self.0
    }

    pub fn into_request(self) -> Request {
        self.0
    }
}
