//! Checking a resolved target against a change's contract.

use futures_util::TryStreamExt;
use serde_json::Value;

use super::card::Edit;
use super::plan::Frozen;
use super::prepare::{PrepareAnswer, differs_only_by_a_flag, unproven_dry_run};
use super::shown_request::{ShownRequest, redacted};
use super::{diff, undo_record};
use crate::base::text::{MASK, escape_for_display};
use crate::base::to_json;
use crate::gate::common::refusal::{ErrorCode, Refusal};
use crate::gate::resolve::call::Call;
use crate::gate::resolve::reading::Resolver;
use crate::gate::resolve::resource_ref::ResourceRef;
use crate::gate::resolve::trace::Test;
use crate::gate::resolve::{Place, RequestedKeys, Resolved, targets};
use crate::policy::git::GitCommand;
use crate::policy::{
    Change, ChangeRequest, ContractError, GUARD_PLACEHOLDER, Request, Scope, TOKEN_PLACEHOLDER, TargetState,
    Template, Var, scalar_text,
};

/// Well below the longest line that the audit log's reader takes.
const CARD_BYTES: usize = 32 << 20;

/// Checks targets against the contract of one call's change.
#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub call: &'a Call,
    pub resolver: Resolver<'a>,
    pub change: &'a Change,
}

/// A resolved target that meets the contract, with what its card says and the request for it.
pub struct Checked {
    pub frozen: Frozen,
    pub scope: Scope,
    request: ChangeRequest,
    /// The same request less its secrets, for the audit log.
    redacted: Request,
    /// The confirmation token that the `prepare` gave.
    token: Option<String>,
    /// As the provider gave it. The card's may be masked.
    version: Option<String>,
    /// The `result` of the `prepare`.
    pub dry_run_result: Option<Value>,
}

/// A target that was checked again and still matches its card. Only this gives up its request for sending.
pub struct Rechecked(Checked);

/// Targets that all meet the contract, in order. The provider's answers are not kept, since a set
/// of them could be of any size.
pub struct CheckedSet {
    pub frozen: Vec<Frozen>,
    /// The whole check is kept for a set of one, so that its target need not be read once more.
    pub only: Option<Checked>,
}

impl CheckedSet {
    /// Finds each of `requested` and gives it to `check`. It stops at the first refusal.
    pub async fn new<F: Future<Output = Result<Checked, Refusal>> + Send>(
        resolver: Resolver<'_>,
        change: &Change,
        place: &Scope,
        requested: Vec<RequestedKeys>,
        check: impl Fn(Resolved) -> F + Sync,
    ) -> Result<Self, Refusal> {
        let count = requested.len();
        let mut set = Self { frozen: Vec::with_capacity(count), only: None };
        let mut bytes = 0;
        let mut checks = resolver.find_targets(change, place, requested, &check).await?;
        while let Some(checked) = checks.try_next().await? {
            bytes += checked.bytes();
            fits_one_card(bytes)?;
            if count == 1 {
                set.frozen.push(checked.frozen.clone());
                set.only = Some(checked);
            } else {
                set.frozen.push(checked.frozen);
            }
        }
        Ok(set)
    }
}

impl<'a> Checker<'a> {
    /// For a first call: resolves the parents and any source, and chooses between a change and its `if_missing`.
    pub async fn in_place(
        call: &'a Call,
        change: &'a Change,
        requested: &[RequestedKeys],
    ) -> Result<(Self, Place), Refusal> {
        let resource = &change.resource;
        let resolver = call.resolver()?;
        let scope = call.scope().with_json(Var::Count, requested.len());
        let place = resolver.place(resource, &targets::ancestors(resource, &call.args)?, scope).await?;
        let place = resolver.with_source(place, change, &call.args).await?;
        let change = resolver.choose_variant(change, &place.scope, requested).await?;
        Ok((Self { call, resolver, change }, place))
    }

    /// Reads the same target again, and checks it.
    pub async fn check_again(self, place: &Scope, target: &ResourceRef) -> Result<Checked, Refusal> {
        let requested = RequestedKeys::target_again(self.change, target);
        self.check(&self.resolver.find_target(self.change, place, requested).await?).await
    }

    pub async fn check(self, resolved: &Resolved) -> Result<Checked, Refusal> {
        let Self { call, resolver, change } = self;
        call.require_files()?;
        let target = resolved.shown();
        if let Some(expected) = call.args.text("expected_version")
            && !change.is_bulk()
            && target.version.as_deref() != Some(expected)
        {
            let cause = format!("{} does not have the expected version", describe(target));
            return Err(Refusal::new(ErrorCode::WrongVersion, cause));
        }

        let scope = resolver.more_reads(&change.reads, resolved.scope()).await?;
        self.require_no_mask_in_arguments(target)?;
        let scope = scope.with_json(Var::Token, TOKEN_PLACEHOLDER).with_json(Var::Guard, GUARD_PLACEHOLDER);
        let version = resolved.exact_version();
        let request = self.change_request(target, TargetState { scope: &scope, version, token: None })?;

        // All that people or the log will see is evaluated in a scope whose secrets are masked.
        let masked = resolver.mask.scope(&scope);
        let mut redacted = redacted(call, &change.request, &masked)?;
        let shown = ShownRequest::from(&redacted);
        // These fail only if masking spoilt the version, which the record then lacks.
        if let Ok(Some(value)) = change.guard.value(&masked) {
            redacted = self::redacted(call, &change.request, &masked.clone().with_json(Var::Guard, value))?;
        }
        let _ = change.guard.apply(&masked, target.version.as_deref(), &mut redacted);
        let dry_run_skipped = self.prepare_to_send().is_some() && self.must_skip_dry_run(&scope, &request)?;
        if dry_run_skipped && (change.needs_prepare() || call.is_dry_run) && !resolver.trace.is_explaining() {
            return Err(unproven_dry_run());
        }
        let needs_version =
            change.compare_version && change.resource.version.is_some() && change.creates.is_none();
        if needs_version && target.version.is_none() {
            return Err(no_version(target, "the provider gave none"));
        }

        let edits = edits(&change.edits.value(&masked)?);
        let undo = undo_record::note(call, change, &scope, &masked, &edits);
        let moves_to = match request.as_request().git_command()? {
            Some(GitCommand::Update(update)) => Some(update.new),
            _ => None,
        };
        let cascade_awaits_prepare = masked.awaits_prepare(&change.cascade.uses());
        let mut frozen = Frozen {
            target: target.clone(),
            effect: change.effect.render(&masked)?,
            cascade: if cascade_awaits_prepare { Vec::new() } else { lines(&change.cascade, &masked)? },
            facts: change.facts.value(&masked)?,
            edits,
            diff: Vec::new(),
            notes: Vec::new(),
            alternative: change.alternative.as_ref().map(|text| text.render(&masked)).transpose()?,
            preview: None,
            approval: call.operation.action.approval.mode(&scope)?,
            grantable: false,
            undo,
            dry_run_skipped,
            moves_to,
            end_state: None,
            awaits_prepare: change.needs_prepare(),
            cascade_awaits_prepare,
            shown,
            request: request.digest(),
        };
        if !frozen.awaits_prepare {
            self.add_outlook(&mut frozen, &scope, &masked)?;
        }
        let version = version.map(str::to_owned);
        Ok(Checked { frozen, scope, request, redacted, token: None, version, dry_run_result: None })
    }

    /// Adds what the `prepare` gave, and checks what had to wait for that.
    pub fn with_prepared(self, mut checked: Checked, answer: PrepareAnswer) -> Result<Checked, Refusal> {
        if let Some(values) = answer.values {
            checked.scope = checked.scope.with(Var::Prepared, values);
        }
        if answer.token.is_some() || checked.frozen.awaits_prepare {
            let state = TargetState {
                scope: &checked.scope,
                version: checked.version.as_deref(),
                token: answer.token.as_deref(),
            };
            checked.request = self.change_request(&checked.frozen.target, state)?;
        }
        if std::mem::take(&mut checked.frozen.awaits_prepare) {
            let masked = self.resolver.mask.scope(&checked.scope);
            self.add_outlook(&mut checked.frozen, &checked.scope, &masked)?;
        }
        checked.frozen.preview = answer.preview;
        checked.token = answer.token;
        checked.dry_run_result = answer.result;
        fits_one_card(checked.bytes())?;
        Ok(checked)
    }

    /// Fills in the parts of a card that may depend on the provider's dry run.
    fn add_outlook(self, frozen: &mut Frozen, scope: &Scope, masked: &Scope) -> Result<(), Refusal> {
        let Self { call, change, .. } = self;
        if std::mem::take(&mut frozen.cascade_awaits_prepare) {
            frozen.cascade = lines(&change.cascade, masked)?;
        }
        frozen.diff = diff::of_change(call, change, masked)?;
        frozen.notes = lines(&change.notes, masked)?;
        // The mask may have been copied from what was read of another target, so a person should look.
        frozen.grantable = change.grantable.holds(scope) && !call.holds_mask();
        if call.holds_mask() {
            frozen.notes.push(format!(
                "An argument or a file holds `{MASK}`. That text is written, and not the secret."
            ));
        }
        let end_state = change.end_state.as_ref().map(|text| text.render(masked)).transpose()?;
        frozen.end_state = end_state.filter(|text| !text.is_empty());
        Ok(())
    }

    /// A document that was read and is sent back would put the mask in place of a secret. Its diff, which is masked on
    /// both sides, would not show that.
    fn require_no_mask_in_arguments(self, target: &ResourceRef) -> Result<(), Refusal> {
        if !(self.resolver.mask.has_hidden_a_credential() && self.call.holds_mask()) {
            return Ok(());
        }
        let cause = format!(
            "the arguments hold `{MASK}`, which stands for a secret in what is read of {}, and would be written in its place",
            describe(target)
        );
        Err(Refusal::new(ErrorCode::InvalidArguments, cause).with_advice(
            "Nothing was changed. Send only the fields that you mean to change, or ask a person to make this change.",
        ))
    }

    fn change_request(self, target: &ResourceRef, state: TargetState<'_>) -> Result<ChangeRequest, Refusal> {
        let Self { call, resolver, change } = self;
        #[expect(clippy::disallowed_methods, reason = "the target has been resolved")]
        let checked = change.check(state, &call.context.hash_key, |requirement| {
            resolver.trace.add_step(|| Test::condition(&target.kind, "require", requirement, state.scope));
        });
        match checked {
            Ok(request) => Ok(request),
            Err(ContractError::Unmet(message)) => {
                let message = message.render(&resolver.mask.scope(state.scope))?;
                let cause = format!("{}: {}", describe(target), escape_for_display(&message, 500));
                Err(Refusal::new(ErrorCode::RequirementFailed, cause))
            }
            Err(ContractError::OtherTarget(field)) => {
                let cause = format!(
                    "`{field}` must name the same object as the call, which is for {}",
                    describe(target)
                );
                Err(Refusal::new(ErrorCode::WrongIdentity, cause))
            }
            Err(ContractError::Undecided(error)) => {
                let what = format!("a requirement on {}", describe(target));
                Err(Refusal::unproven(ErrorCode::RequirementFailed, &what, &error))
            }
            Err(ContractError::NoVersion(why)) => Err(no_version(target, why)),
            Err(ContractError::Build(error)) => Err(error.into()),
        }
    }

    /// If a provider that ignored its flag would carry out the change, a dry run is not sent until it is proven.
    fn must_skip_dry_run(self, scope: &Scope, request: &ChangeRequest) -> Result<bool, Refusal> {
        match &self.change.prepare {
            Some(prepare) if prepare.token.is_none() && !self.call.operation.is_proven(self.change) => {
                Ok(differs_only_by_a_flag(&prepare.request.render(scope)?, request.as_request()))
            }
            _ => Ok(false),
        }
    }
}

impl Checked {
    /// Compares this check with the card's. `Err` says in words what has changed since.
    pub fn matching(self, card: &Frozen, compare_version: bool) -> Result<Rechecked, Vec<String>> {
        let changes = card.changes(&self.frozen, compare_version);
        if !changes.is_empty() {
            return Err(changes);
        }
        Ok(Rechecked(self))
    }

    pub fn request(&self) -> &Request {
        self.request.as_request()
    }

    pub fn redacted_request(&self) -> &Request {
        &self.redacted
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    pub fn bytes(&self) -> usize {
        self.frozen.bytes() + to_json(self.request.as_request()).len()
    }
}

impl Rechecked {
    pub fn checked(&self) -> &Checked {
        &self.0
    }

    pub fn into_checked(self) -> Checked {
        self.0
    }

    /// Gives the request its idempotency key, if the policy asks for one, and lets expressions see it.
    pub fn with_idempotency_key(mut self) -> Self {
        if let Some(key) = self.0.request.add_idempotency_key() {
            self.0.scope = self.0.scope.with_json(Var::IdempotencyKey, key);
        }
        self
    }

    pub fn into_request(self) -> ChangeRequest {
        self.0.request
    }
}

/// Text that is repeated for every target of a large set could exhaust memory.
pub fn fits_one_card(bytes: usize) -> Result<(), Refusal> {
    if bytes > CARD_BYTES {
        let cause = format!("the card and its requests would be over {} MiB", CARD_BYTES >> 20);
        return Err(Refusal::new(ErrorCode::TooLarge, cause)
            .with_advice("Choose a smaller set or shorter arguments."));
    }
    Ok(())
}

/// As in "server `web-1`".
pub fn describe(target: &ResourceRef) -> String {
    format!("{} `{}`", target.kind, escape_for_display(&target.name, 200))
}

fn no_version(target: &ResourceRef, why: &str) -> Refusal {
    Refusal::new(ErrorCode::NoVersion, format!("{} has no usable version: {why}", describe(target)))
}

fn edits(by_field: &Value) -> Vec<Edit> {
    let Some(by_field) = by_field.as_object() else { return Vec::new() };
    let edit = |(field, edit): (&String, &Value)| Edit {
        field: field.clone(),
        before: edit["before"].clone(),
        after: edit["after"].clone(),
    };
    // A field with no value on either side is one that this target does not have.
    by_field
        .iter()
        .filter(|(_, sides)| sides.get("before").or(sides.get("after")).is_some())
        .map(edit)
        .collect()
}

fn lines(template: &Template, scope: &Scope) -> Result<Vec<String>, Refusal> {
    let values = match template {
        Template::Expr(expr) => expr.list(scope)?.into_owned(),
        list => list.value(scope)?.as_array().cloned().unwrap_or_default(),
    };
    let line = |value: &Value| scalar_text(value).map_or_else(|| value.to_string(), String::from);
    let mut lines = Vec::new();
    for value in &values {
        match value {
            // A line that is itself a list stands for its items, so that fixed and computed lines can mix.
            Value::Array(items) => lines.extend(items.iter().map(line)),
            single => lines.push(line(single)),
        }
    }
    Ok(lines)
}
