//! Holding one resolved target against a change's contract.

use std::sync::Arc;

use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::Gate;
use super::call::Call;
use super::card::Edit;
use super::plan::Frozen;
use super::reading::Resolver;
use super::refusal::{Code, Refusal};
use super::resolve::{Resolved, Wanted, holds};
use super::trail::Test;
use crate::base::text::inert;
use crate::base::{Id, to_json};
use crate::ledger::Outgoing;
use crate::policy::{Change, Request, Response, Scope, Template, Var, Verdict, scalar_text};
use crate::upstream::{Delivery, ReadError, Scrubber};

/// Stands for a provider's confirmation token wherever a request is shown or compared.
const TOKEN_STAND_IN: &str = "TOKEN";
/// Well below the longest line that the audit log's reader takes.
const CARD_BYTES: usize = 32 << 20;

/// A target that meets the contract, with what its card says and the guarded request for it.
pub(super) struct Checked {
    pub frozen: Frozen,
    pub scope: Scope,
    request: Request,
    token: Option<String>,
}

/// Targets that all meet the contract, in order. The provider's answers are not kept, since a set
/// of them could be of any size.
pub(super) struct CheckedSet {
    pub frozen: Vec<Frozen>,
    /// The whole check, for a set of one, which needs no second look.
    pub only: Option<Checked>,
}

impl CheckedSet {
    /// Finds each of `wanted` and gives it to `check`. The first refusal ends them.
    pub async fn new<F: Future<Output = Result<Checked, Refusal>> + Send>(
        resolver: Resolver<'_>,
        change: &Change,
        place: &Scope,
        wanted: Vec<Wanted>,
        check: impl Fn(Resolved) -> F + Sync,
    ) -> Result<Self, Refusal> {
        let (is_one, mut bytes) = (wanted.len() == 1, 0);
        let mut set = Self { frozen: Vec::with_capacity(wanted.len()), only: None };
        let mut checks = resolver.find_each(&change.resource, place, wanted, &check).await?;
        while let Some(checked) = checks.try_next().await? {
            bytes += checked.bytes();
            fits_one_card(bytes)?;
            set.frozen.push(checked.frozen.clone());
            set.only = is_one.then_some(checked);
        }
        Ok(set)
    }
}

impl Checked {
    pub async fn new(
        gate: &Gate,
        call: &Call,
        resolver: Resolver<'_>,
        change: &Change,
        target: Resolved,
    ) -> Result<Self, Refusal> {
        let named = target.named().clone();
        let what = || format!("{} `{}`", named.kind, inert(&named.name, 200));
        if call
            .args
            .text("expected_version")
            .is_some_and(|expected| !change.is_bulk() && named.version.as_deref() != Some(expected))
        {
            return Err(Refusal::new(
                Code::WrongVersion,
                format!("{} does not have the expected version", what()),
            ));
        }
        let scope =
            resolver.more_reads(&change.reads, target.scope()).await?.with_json(Var::Token, TOKEN_STAND_IN);
        for (check, message) in &change.require {
            resolver.trail.show(|| Test::condition(&named.kind, "require", check, &scope));
            if !holds(check, &scope, Code::RequirementFailed, || format!("a requirement on {}", what()))? {
                return Err(Refusal::new(
                    Code::RequirementFailed,
                    format!("{}: {}", what(), inert(&message.render(&scope)?, 500)),
                ));
            }
        }
        let no_version =
            |why| Refusal::new(Code::NoVersion, format!("{} has no usable version: {why}", what()));
        let unguarded = change.request.render(&scope)?;
        let mut request = unguarded.clone();
        change.guard.apply(&scope, named.version.as_deref(), &mut request).map_err(no_version)?;
        if change.compare_version && change.resource.version.is_some() && named.version.is_none() {
            return Err(no_version("the provider gave none"));
        }
        let edits = change.edits.value(&scope)?;
        let edit = |(field, edit): (&String, &Value)| Edit {
            field: field.clone(),
            before: edit["before"].clone(),
            after: edit["after"].clone(),
        };
        let frozen = Frozen {
            effect: change.effect.render(&scope)?,
            cascade: lines(&change.cascade, &scope)?,
            facts: change.facts.value(&scope)?,
            edits: edits.as_object().into_iter().flatten().map(edit).collect(),
            notes: lines(&change.notes, &scope)?,
            alternative: change.alternative.as_ref().map(|text| text.render(&scope)).transpose()?,
            preview: None,
            approval: call.offer.action.approval.mode(&scope)?,
            method: unguarded.method.clone(),
            path: unguarded.bare_path().to_owned(),
            request: gate.hash_key.mac(&[b"request", &to_json(&unguarded)]),
            target: named,
        };
        Ok(Self { frozen, scope, request, token: None })
    }

    /// Makes the provider's own dry run or first step, if the change has one.
    pub async fn prepare(
        mut self,
        gate: &Gate,
        call: &Call,
        resolver: Resolver<'_>,
        change: &Change,
        action: &Id,
    ) -> Result<Self, Refusal> {
        let Some(prepare) = &change.prepare else { return Ok(self) };
        let (request, session) = (prepare.request.render(&self.scope)?, call.caller.session.clone());
        let audit = json!({ "target": self.frozen.target });
        let permit = gate
            .ledger
            .intend_first_step(
                session,
                action.clone(),
                call.offer.action.name.clone(),
                Outgoing { request: request.clone(), within: resolver.provider.send_time(), audit },
            )
            .await?;
        let failed = |cause: String| {
            Refusal::new(Code::UpstreamError, format!("the provider's first step failed: {cause}"))
        };
        let response = match resolver.provider.send(permit).await {
            Delivery::Answered(response) => response,
            Delivery::NotSent(cause) | Delivery::Lost(cause) => return Err(failed(cause)),
        };
        resolver.heard(&request, &response);
        let answered = self.scope.clone().with_response(response.clone());
        let token = prepare.token.as_ref().map(|token| token.key(&answered));
        let mask = Scrubber::of(token.iter().flatten().chain(&call.sensitive_values()).map(String::as_str));
        let masked = Arc::new(Response::new(
            response.status,
            response.headers.clone(),
            mask.json(response.body.clone()),
        ));
        if prepare.request.judge(&response)? != Verdict::Accepted {
            return Err(failed(ReadError::refused(&masked).to_string()));
        }
        let preview = mask.json(to_json(&prepare.show.value(&answered)?).into());
        self.frozen.preview = serde_json::from_slice(&preview).ok();
        self.token = token.transpose()?;
        if let Some(token) = &self.token {
            self.request =
                change.request.render(&self.scope.clone().with_json(Var::Token, token.as_str()))?;
            let version = self.frozen.target.version.as_deref();
            change
                .guard
                .apply(&self.scope, version, &mut self.request)
                .map_err(|why| Refusal::new(Code::NoVersion, why))?;
        }
        fits_one_card(self.bytes()).map(|()| self)
    }

    /// With its precondition.
    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    fn bytes(&self) -> usize {
        to_json(&(&self.frozen, &self.request)).len()
    }
}

/// Text that is repeated for every target of a large set could exhaust memory.
fn fits_one_card(bytes: usize) -> Result<(), Refusal> {
    if bytes > CARD_BYTES {
        let cause = format!("the card and its requests would be over {} MiB", CARD_BYTES >> 20);
        return Err(Refusal::new(Code::TooLarge, cause).then("Choose a smaller set or shorter arguments."));
    }
    Ok(())
}

fn lines(template: &Template, scope: &Scope) -> Result<Vec<String>, Refusal> {
    let line = |value: &Value| scalar_text(value).map_or_else(|| value.to_string(), String::from);
    let lines = match template {
        Template::Expr(expr) => expr.list(scope)?.into_owned(),
        list => list.value(scope)?.as_array().cloned().unwrap_or_default(),
    };
    // A line that is itself a list stands for its items, so that fixed and computed lines can mix.
    Ok(lines
        .iter()
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .map(line)
        .collect())
}
