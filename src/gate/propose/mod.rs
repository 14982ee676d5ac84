//! A first call: resolve, check, and put a card in the ledger. It changes nothing.

pub mod card;
pub mod check;
mod diff;
pub mod dry_run;
pub mod explain;
pub mod halt;
pub mod identity;
pub mod plan;
mod planning;
pub mod prepare;
pub mod shown_request;
mod totals;
mod undo;
pub mod undo_record;
pub mod undo_step;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Digest;

use super::common::context::Context;
use super::common::refusal::Refusal;
use super::common::reply::Earlier;
use super::common::snapshot::POLICY_REPLACED;
use super::resolve::call::Call;
use super::resolve::reads::Reader;
use crate::base::{Id, to_raw_json};
use crate::ledger::{Action, CardContent, NewCard, Proposed, RepeatOf, State};
use crate::policy::{Binding, Change, Mode};
use card::Summary;
use halt::halted;
use plan::Plan;
use planning::Planned;
use prepare::SideEffect;

/// How long a card goes on saying that the same call was already carried out.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Proposer {
    context: Arc<Context>,
    reader: Arc<Reader>,
}

impl Proposer {
    pub fn new(context: Arc<Context>, reader: Arc<Reader>) -> Self {
        Self { context, reader }
    }

    /// Returns the card for this call, the action that it repeats, or a denial that still holds. It returns `None`,
    /// and stores nothing, if the call turns out to need no approval and either is a read or came with a code.
    pub async fn propose(
        self: &Arc<Self>,
        call: &Call,
        fingerprint: Digest,
        previous: Option<&Earlier>,
        has_code: bool,
    ) -> Result<Option<Action>, Refusal> {
        let repeat_of = repeat_of(call, fingerprint, has_code);
        let action = match self.make_card_to_the_end(call, fingerprint, previous, has_code).await {
            Ok(action) => action,
            // The same call, made at the same moment, may be why this one's target is busy or has changed.
            Err(refusal) => Some(self.context.ledger.repeated(repeat_of.clone()).await?.ok_or(refusal)?),
        };
        if let (RepeatOf::Key(id), Some(action)) = (&repeat_of, &action)
            && action.id == *id
            && (action.call != fingerprint || action.session != call.caller.session.id)
        {
            return Err(Refusal::invalid("this `key` was used for another call")
                .with_advice("Nothing was done by this call. Give each change a key of its own."));
        }
        Ok(action)
    }

    async fn make_card_to_the_end(
        self: &Arc<Self>,
        call: &Call,
        fingerprint: Digest,
        previous: Option<&Earlier>,
        has_code: bool,
    ) -> Result<Option<Action>, Refusal> {
        if call.operation.action.change().is_none_or(|change| change.prepare.is_none()) {
            return self.make_card(call, fingerprint, previous, has_code).await;
        }
        // What a `prepare` did must be found out and recorded even if the caller hangs up.
        let proposer = self.clone();
        let agent = &call.caller.agent.name;
        let call = call.as_of(call.time);
        let previous = previous.cloned();
        let proposing = self.context.spawn_reading(agent, async move {
            let _unrecorded = call.record_reads_on_drop();
            proposer.make_card(&call, fingerprint, previous.as_ref(), has_code).await
        });
        proposing.await.map_err(|_| Refusal::stopping())?
    }

    async fn make_card(
        &self,
        call: &Call,
        fingerprint: Digest,
        previous: Option<&Earlier>,
        has_code: bool,
    ) -> Result<Option<Action>, Refusal> {
        let binding = call.resolver()?.provider.binding;
        let repeat_of = repeat_of(call, fingerprint, has_code);
        let session = call.caller.session.id.clone();
        let history = self.context.ledger.history(fingerprint, session, repeat_of.clone()).await?;
        if let Some(earlier) = history.repeated.or(history.denied) {
            return Ok(Some(earlier));
        }
        call.require_files()?;
        let mut replaces = None;
        if let Some(open) = history.open {
            match self.changes_since(call, &open, binding).await? {
                Planned::Card(changes) if changes.is_empty() => return Ok(Some(open)),
                Planned::Card(changes) => replaces = Some((open.id, changes)),
                Planned::SideEffects(plan, effects) => {
                    self.context
                        .ledger
                        .mark_stale(open.id, vec!["its target changed during a later dry run".into()])
                        .await?;
                    let plan = Plan { action: Id::generate_at("act", call.time), ..*plan };
                    return self.report_side_effects(call, binding, plan, effects).await.map(Some);
                }
            }
        }

        let id = match &repeat_of {
            RepeatOf::Key(id) => id.clone(),
            _ => Id::generate_at("act", call.time),
        };
        let plan = match self.plan(call, id).await? {
            Planned::Card(plan) => plan,
            Planned::SideEffects(mut plan, effects) => {
                // A simultaneous call with the same key may have taken its id.
                if matches!(repeat_of, RepeatOf::Key(_)) {
                    plan.action = Id::generate_at("act", call.time);
                }
                return self.report_side_effects(call, binding, *plan, effects).await.map(Some);
            }
        };
        let is_change = call.operation.action.change().is_some();
        if plan.approval == Mode::None && (has_code || !is_change) {
            return Ok(None);
        }
        let repeats = match &history.carried_out {
            Some(earlier) if is_change && earlier.created > self.context.clock().ago(RECENT) => {
                Some(Earlier::from(earlier))
            }
            _ => None,
        };
        let summary = Summary::new(call, &plan, previous.cloned(), repeats);
        let subjects = identity::all_subjects(call, &plan);
        let mut card =
            NewCard { replaces, repeat_of, subjects, ..self.new_card(call, binding, &plan, &summary) };
        // A call that carries a code is carried out on that code or not at all.
        if summary.grantable && !has_code {
            card.grantors = self.context.snapshot.load().approvers_of(&plan.operation);
        }
        self.context.throttle.admit_card(&call.caller.agent, card.content.stored_bytes())?;
        match self.context.ledger.propose(card).await? {
            Proposed::Card(action) => Ok(Some(*action)),
            Proposed::LimitReached(limit) => Err(limit.into()),
            Proposed::Halted(halt) => Err(halted(call, &halt, |_| None)),
        }
    }

    fn new_card(&self, call: &Call, binding: Binding, plan: &Plan, summary: &Summary) -> NewCard {
        let contract = &call.operation.action;
        let change = contract.change();
        let fingerprint = call.fingerprint();
        let plan_json = to_raw_json(plan).to_string();
        let action = Action {
            id: plan.action.clone(),
            session: call.caller.session.id.clone(),
            agent: call.caller.agent.name.clone(),
            operation: contract.name.clone(),
            call: fingerprint,
            subject: if change.is_some() { identity::subject(call, plan) } else { fingerprint },
            binding: binding.digest,
            digest: Digest::of(&plan_json),
            is_change: change.is_some(),
            bulk: change.is_some_and(Change::is_bulk) || plan.targets.len() > 1,
            targets: plan.targets.len().max(1),
            mode: plan.approval,
            people: contract.approval.people.max(summary.approvals),
            passkey: summary.passkey,
            barred_owner: summary.barred_owner.clone(),
            grantable_in: identity::grantable_in(call, plan),
            undoes: None,
            created: call.time,
            expires: self.context.clock().after(contract.approval.expires_in),
            state: State::default(),
        };
        let content = CardContent {
            summary: to_raw_json(summary),
            plan: plan_json,
            digest: action.digest,
            reads: to_raw_json(&call.trace.take()),
        };
        NewCard {
            action,
            content,
            replaces: None,
            open_cards: self.context.limits().open_cards,
            repeat_of: RepeatOf::Nothing,
            grantors: HashSet::new(),
            subjects: HashSet::new(),
        }
    }

    /// Stores targets that a `prepare` may have changed as an action whose outcome is unknown, which locks
    /// them and puts them before a person.
    async fn report_side_effects(
        &self,
        call: &Call,
        binding: Binding,
        mut plan: Plan,
        effects: Vec<SideEffect>,
    ) -> Result<Action, Refusal> {
        tracing::error!(
            "a target changed during the `prepare` of {}, which nobody had approved",
            plan.operation
        );
        plan.targets = effects.iter().map(|effect| effect.target.clone()).collect();
        let locks = identity::locks(call, &plan.ancestors, plan.target_refs());
        let card = self.new_card(call, binding, &plan, &Summary::new(call, &plan, None, None));
        let items = effects.into_iter().map(SideEffect::into_item).collect();
        Ok(self.context.ledger.record_side_effects(card, locks, items).await?)
    }

    /// Plans the call again, and says how its open card differs from what is there now.
    async fn changes_since(
        &self,
        call: &Call,
        open: &Action,
        binding: Binding,
    ) -> Result<Planned<Vec<String>>, Refusal> {
        if !binding.is(open.binding) {
            return Ok(Planned::Card(vec![POLICY_REPLACED.into()]));
        }
        let slot = call.caller.take_large_plan_slot(open).await;
        let was: Plan = self.context.ledger.plan(open).await?;
        drop(slot);
        let again = call.as_of(was.proposed_at);
        let _unrecorded = again.record_reads_on_drop();
        let compare_version = was.change(&call.operation).is_some_and(|change| change.compare_version);
        Ok(match self.plan(&again, open.id.clone()).await? {
            Planned::Card(now) => Planned::Card(was.changes(&now, compare_version)),
            Planned::SideEffects(plan, effects) => Planned::SideEffects(plan, effects),
        })
    }
}

fn repeat_of(call: &Call, fingerprint: Digest, has_code: bool) -> RepeatOf {
    if has_code || call.operation.action.change().is_none() {
        return RepeatOf::Nothing;
    }
    match call.keyed_action() {
        Some(id) => RepeatOf::Key(id),
        None => RepeatOf::Unfinished { call: fingerprint, session: call.caller.session.id.clone() },
    }
}
