//! A first call: resolve, check, and put a card in the ledger. It changes nothing.

use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Digest;
use serde_json::json;

use super::call::Call;
use super::card::{Earlier, Named, Summary};
use super::check::{Checked, CheckedSet};
use super::plan::{Frozen, Plan};
use super::refusal::{Code, Refusal};
use super::resolve::{Resolved, Wanted};
use super::selections::Selection;
use super::{Gate, reads, sessions, targets};
use crate::base::text::inert;
use crate::base::{Id, to_json};
use crate::ledger::{Action, Halt, NewCard, Proposed, State};
use crate::policy::{Change, Key, Kind, Mode, Var};

/// How long a card goes on saying that the same call was already carried out.
const LATELY: Duration = Duration::from_secs(24 * 60 * 60);

impl Gate {
    /// The card for this call, or a denial that still holds. `None` for a read that turns out to need no approval.
    pub(super) async fn propose(
        &self,
        call: &Call,
        fingerprint: Digest,
        previous: Option<&Earlier>,
    ) -> Result<Option<Action>, Refusal> {
        let binding = call.resolver()?.provider.binding;
        let history = self.ledger.history(fingerprint, call.caller.session.id.clone()).await?;
        if history.denied.is_some() {
            return Ok(history.denied);
        }
        let mut replaces = None;
        if let Some(open) = history.open {
            let changes = self.outdated(call, &open, binding).await;
            if changes.as_ref().is_ok_and(Vec::is_empty) {
                return Ok(Some(open));
            }
            replaces = Some((open.id, changes?));
        }

        let plan = self.plan(call, Id::generate_at("act", call.time)).await?;
        let (contract, change) = (&call.offer.action, call.offer.action.change());
        if change.is_none() && plan.approval == Mode::None {
            return Ok(None);
        }
        let lately = history
            .carried_out
            .filter(|earlier| change.is_some() && earlier.created > self.clock().ago(LATELY));
        let summary = Summary::new(call, &plan, previous.cloned(), lately.as_ref().map(Earlier::from));
        let plan_json = to_json(&plan);
        let action = Action {
            id: plan.action.clone(),
            session: call.caller.session.id.clone(),
            agent: call.caller.agent.name.clone(),
            operation: contract.name.clone(),
            call: fingerprint,
            subject: if change.is_some() { self.subject(call, &plan) } else { fingerprint },
            binding,
            digest: Digest::of(&plan_json),
            is_change: change.is_some(),
            bulk: change.is_some_and(Change::is_bulk),
            targets: plan.targets.len().max(1),
            mode: plan.approval,
            people: contract.approval.people,
            passkey: contract.approval.passkey,
            created: call.time,
            expires: self.clock().after(contract.approval.expires_in),
            state: State::default(),
        };
        // The plan goes in as the very text that was hashed, so that an approval can be checked against it.
        let audit = json!({ "card": summary, "digest": action.digest, "plan": String::from_utf8_lossy(&plan_json), "reads": call.trail.take() });
        let card = NewCard {
            action,
            summary: to_json(&summary),
            plan: plan_json,
            replaces,
            audit,
            open_cards: self.limits().open_cards,
        };
        match self.ledger.propose(card).await? {
            Proposed::Card(action) => Ok(Some(*action)),
            Proposed::Crowded(crowded) => Err(crowded.into()),
            Proposed::Halted(halt) => Err(halted(call, &halt, |_| None)),
        }
    }

    /// One lock for each target. Two policies for one provider share them.
    pub(super) fn locks<'a>(
        &self,
        call: &Call,
        ancestors: &[Named],
        targets: impl Iterator<Item = &'a Named>,
    ) -> Vec<Digest> {
        let Some(change) = call.offer.action.change() else { return Vec::new() };
        let place = to_json(&(
            call.offer.service.base_url.to_string(),
            ancestors.iter().map(|ancestor| &ancestor.id).collect::<Vec<_>>(),
        ));
        let lock = |target: &Named| {
            self.hash_key.mac(&[
                b"lock",
                &place,
                target.kind.as_bytes(),
                change.resource.fold(Key::Id, &target.id).as_bytes(),
            ])
        };
        targets.map(lock).collect()
    }

    /// How an open card for this same call differs from what is there now.
    async fn outdated(&self, call: &Call, open: &Action, binding: Digest) -> Result<Vec<String>, Refusal> {
        if open.binding != binding {
            return Ok(vec![REBOUND.into()]);
        }
        let turn = call.caller.turn_to_read(open).await;
        let was: Plan = self.ledger.plan(&open.id).await?;
        drop(turn);
        let again = call.as_of(was.proposed_at);
        let _witness = self.witness(&again);
        let now = self.plan(&again, open.id.clone()).await?;
        Ok(was.changes(&now, call.offer.action.change().is_some_and(|change| change.compare_version)))
    }

    async fn plan(&self, call: &Call, action: Id) -> Result<Plan, Refusal> {
        let contract = &call.offer.action;
        let mut plan = Plan {
            action,
            operation: contract.name.clone(),
            args: self.audited_args(call),
            proposed_at: call.time,
            policy: call.offer.service.digest,
            ancestors: Vec::new(),
            targets: Vec::new(),
            selection: None,
            approval: Mode::Person,
        };
        match &contract.kind {
            Kind::Change(change) => self.plan_change(call, change, &mut plan).await?,
            Kind::Get(get) => {
                let (place, target) = reads::find(call, get).await?;
                plan.approval = contract.approval.mode(&target.scope())?;
                (plan.ancestors, plan.targets) =
                    (place.ancestors, vec![Frozen::of_read(target.named().clone(), plan.approval)]);
            }
            Kind::Read(_) | Kind::Select(_) => plan.approval = contract.approval.mode(&call.scope())?,
        }
        Ok(plan)
    }

    async fn plan_change(&self, call: &Call, change: &Change, plan: &mut Plan) -> Result<(), Refusal> {
        let (resource, resolver) = (&change.resource, call.resolver()?);
        let (wanted, selection) = self.wanted(call, change).await?;
        let ancestors = targets::ancestors(resource, &call.args)?;
        let place =
            resolver.place(resource, &ancestors, call.scope().with_json(Var::Count, wanted.len())).await?;
        let ids =
            |ancestors: &[Named]| ancestors.iter().map(|ancestor| ancestor.id.clone()).collect::<Vec<_>>();
        if selection.as_ref().is_some_and(|selection| ids(&selection.ancestors) != ids(&place.ancestors)) {
            return Err(Refusal::new(Code::WrongParent, "the selection was made under another parent"));
        }
        let admit = async |targets: Vec<Named>| {
            let (session, locks) =
                (call.caller.session.clone(), self.locks(call, &place.ancestors, targets.iter()));
            let admitted = self.ledger.admits(session, plan.operation.clone(), locks, change.budget).await?;
            admitted.map_err(|halt| halted(call, &halt, |position| targets.get(position)))
        };
        let check = |target: Resolved| async {
            let named = target.named().clone();
            let checked = Checked::new(self, call, resolver, change, target).await;
            if checked.is_err() {
                // A change that is under way may be why, and is then the better answer.
                admit(vec![named]).await?;
            }
            checked
        };
        let mut set = CheckedSet::new(resolver, change, &place.scope, wanted, check).await?;
        targets::no_repeats(set.frozen.iter().map(|frozen| &frozen.target.id))?;
        admit(set.frozen.iter().map(|frozen| frozen.target.clone()).collect()).await?;

        // No first step is made until every target has passed.
        if change.prepare.is_some() {
            let prepare = |checked: Checked| checked.prepare(self, call, resolver, change, &plan.action);
            set.frozen = match set.only {
                Some(only) => vec![prepare(only).await?.frozen],
                None => {
                    let same = |was: &Named| Wanted::again(resource, was).and(Key::Name, &was.name);
                    let again = set.frozen.iter().map(|frozen| same(&frozen.target));
                    let both = |target| async { prepare(check(target).await?).await };
                    CheckedSet::new(resolver, change, &place.scope, again.collect(), both).await?.frozen
                }
            };
        }
        plan.targets = set.frozen;
        plan.approval = plan.targets.iter().map(|frozen| frozen.approval).max().unwrap_or(Mode::Person);
        plan.selection = selection.map(|selection| selection.origin.clone());
        plan.ancestors = place.ancestors;
        Ok(())
    }

    async fn wanted(
        &self,
        call: &Call,
        change: &Change,
    ) -> Result<(Vec<Wanted>, Option<Arc<Selection>>), Refusal> {
        if !change.is_bulk() {
            return Ok((vec![targets::one(&change.resource, &change.args, &call.args)?], None));
        }
        let selection = match call.args.text("selection") {
            None => None,
            Some(id) => {
                let fits = |selection: &Arc<Selection>| {
                    selection.policy == call.offer.service.digest && selection.kind == change.resource.kind
                };
                let unknown = Refusal::invalid(format!(
                    "this session has no such selection of type {}",
                    change.resource.kind
                ));
                Some(
                    self.selection(&call.caller, id)
                        .await?
                        .filter(fits)
                        .ok_or(unknown.then("Select again; a selection lasts 10 minutes."))?,
                )
            }
        };
        Ok((targets::many(change, &call.args, selection.as_deref(), self.limits().targets)?, selection))
    }

    /// The effect itself, so that a denial cannot be dodged by naming the targets another way.
    fn subject(&self, call: &Call, plan: &Plan) -> Digest {
        let mut effects: Vec<_> =
            plan.targets.iter().map(|frozen| (&frozen.target.id, frozen.request)).collect();
        effects.sort();
        self.hash_key.mac(&[
            b"subject",
            &call.caller.agent.identity.0,
            plan.operation.as_bytes(),
            &to_json(&effects),
        ])
    }
}

pub(super) const REBOUND: &str = "the policy or its secret was replaced";

pub(super) fn halted<'a>(
    call: &Call,
    halt: &Halt,
    target: impl FnOnce(usize) -> Option<&'a Named>,
) -> Refusal {
    match halt {
        Halt::SessionEnded => sessions::no_session(),
        Halt::Paused => Refusal::new(Code::Paused, "an approver has paused changes"),
        Halt::Busy(position) => {
            let what = target(*position).map_or("a target".into(), |target| {
                format!("{} `{}`", target.kind, inert(&target.name, 200))
            });
            Refusal::new(
                Code::TargetBusy,
                format!("{what} has another change that is under way or whose outcome is unknown"),
            )
        }
        Halt::OverBudget => {
            let budget = call.offer.action.change().and_then(|change| change.budget);
            let budget = budget.map(|budget| {
                format!(" of {} targets in {}", budget.targets, humantime::format_duration(budget.per))
            });
            Refusal::new(
                Code::RateLimited,
                format!("this would go over the operation's `budget`{}", budget.unwrap_or_default()),
            )
        }
        Halt::Expired => Refusal::new(Code::Unavailable, "the card expired"),
        Halt::Taken => Refusal::new(Code::Unavailable, "the target was already tried"),
    }
}
