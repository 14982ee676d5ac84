//! What a call with a code means, and the waiting that goes with it.

use std::sync::Arc;
use std::time::Duration;

use ifmatch_vault::Digest;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Gate;
use super::call::{Call, Patience};
use super::card::Earlier;
use super::code::{self, Bound};
use super::plan::Plan;
use super::propose::{REBOUND, halted};
use super::refusal::{Code, Refusal};
use super::reply::Reply;
use super::run::Run;
use super::sessions::{self, Caller};
use crate::base::Id;
use crate::ledger::{Action, Claim, Spend, Status};
use crate::policy::Mode;

impl Gate {
    /// Never executes.
    pub async fn action_state(&self, caller: &Caller, id: &str, wait: Duration) -> Reply {
        let state = async {
            self.throttle.admit(&caller.agent, self.limits())?;
            let action =
                self.ledger.action(&id.into()).await?.filter(|action| action.session == caller.session.id);
            let action = self.wait_for_news(action.ok_or_else(no_action)?, Instant::now() + wait).await?;
            self.state(caller, &action, None).await
        };
        state.await.unwrap_or_else(|refusal| self.refuse(Some(caller), None, &refusal))
    }

    /// `previous` is set as soon as it is known, so that a refusal can carry it too.
    pub(super) async fn propose_or_confirm(
        self: &Arc<Self>,
        call: &Call,
        code: Option<&str>,
        patience: Patience,
        previous: &mut Option<Earlier>,
    ) -> Result<Reply, Refusal> {
        let fingerprint = self.fingerprint(call);
        if let Some(action) = self.action_of_code(call, fingerprint, code).await? {
            let was_open = action.is_open();
            let was_unfinished = !action.status().is_final();
            if action.status() == Status::Denied {
                self.record_insistence(call, &action.id);
            }
            let action = if was_open {
                self.confirm(call, action, patience).await?
            } else {
                self.wait_for_news(action, patience.asked).await?
            };
            if action.status() == Status::Denied || (was_unfinished && action.status() != Status::Expired) {
                return self.state(&call.caller, &action, None).await;
            }
            *previous = Some(Earlier::from(&action));
        }
        self.still_calling(call)?;
        let Some(mut action) = self.propose(call, fingerprint, previous.as_ref()).await? else {
            return self.read_unasked(call).await;
        };
        if action.status() == Status::Denied {
            self.record_insistence(call, &action.id);
        } else if action.is_open() && action.mode == Mode::None {
            action = self.confirm_unasked(call, action, patience).await?;
        } else if code.is_none() {
            // With a bad code the caller has not seen this card yet, and should not be kept from it.
            action = self.wait_for_news(action, patience.asked).await?;
        }
        self.state(&call.caller, &action, previous.as_ref()).await
    }

    /// The action that `code` was issued for, if that was this session's and this same call.
    async fn action_of_code(
        &self,
        call: &Call,
        fingerprint: Digest,
        code: Option<&str>,
    ) -> Result<Option<Action>, Refusal> {
        let Some((code, id)) = code.and_then(|code| Some((code, code::claimed_action(code)?))) else {
            return Ok(None);
        };
        let signed = |action: &Action| {
            Bound {
                action: &action.id,
                session: &call.caller.session.id,
                call: &fingerprint,
                card: &action.digest,
            }
            .verifies(&self.code_key, code)
        };
        Ok(self.ledger.action(&id).await?.filter(signed))
    }

    async fn confirm(
        self: &Arc<Self>,
        call: &Call,
        action: Action,
        patience: Patience,
    ) -> Result<Action, Refusal> {
        let action = self.wait_for_news(action, patience.asked).await?;
        let turn = call.caller.turn_to_read(&action).await;
        // The wait may have been long, so the vault is consulted again.
        let (setup, caller) = (self.setup.load_full(), self.still_calling(call)?);
        let binding = caller.agent.offers.get(&action.operation).and_then(|offer| offer.binding);
        if action.is_open() && (binding != Some(action.binding) || call.offer.binding != binding) {
            return self.ledger.outdate(action.id, vec![REBOUND.into()]).await?.ok_or_else(no_action);
        }
        if !action.is_open() || !action.is_approved(&setup.approver_identities) {
            return Ok(action);
        }
        if self.stopping.is_cancelled() {
            return Err(Refusal::new(Code::Unavailable, "the server is stopping")
                .then("Nothing was changed; propose it again once it is back."));
        }

        call.resolver()?;
        let plan: Plan = self.ledger.plan(&action.id).await?;
        let claim = Claim {
            action: action.id.clone(),
            session: caller.session.id.clone(),
            locks: self.locks(call, &plan.ancestors, plan.targets.iter().map(|frozen| &frozen.target)),
            approvers: setup.approver_identities.clone(),
            budget: call.offer.action.change().and_then(|change| change.budget),
        };
        let (gate, call, answerable) = (self.clone(), call.as_of(plan.proposed_at), CancellationToken::new());
        let (first_pass, driving) = (answerable.clone(), self.driven.enter(&action.id));
        // From the spending of the code onwards, nothing may depend on the caller staying.
        let spending = self.tasks.spawn(async move {
            match gate.ledger.spend(claim).await? {
                Spend::Spent(spent) => drop(gate.tasks.spawn(
                    Run { gate: gate.clone(), call, plan, spent, answerable, _driving: driving }.carry_out(),
                )),
                Spend::NotReady(action) => return Ok(Some(*action)),
                Spend::Halted(halt) => {
                    return Err(halted(&call, &halt, |position| {
                        plan.targets.get(position).map(|frozen| &frozen.target)
                    }));
                }
            }
            Ok(None)
        });
        let spent = spending.await;
        drop(turn);
        let action = match spent.map_err(|_| Refusal::new(Code::Unavailable, "the server is stopping"))?? {
            Some(overtaken) => overtaken,
            None => {
                let _ = timeout_at(patience.most, first_pass.cancelled()).await;
                self.ledger.action(&action.id).await?.ok_or_else(no_action)?
            }
        };
        self.wait_for_news(action, patience.asked).await
    }

    /// For `approval: none`. Nobody holds this card's code, so it must not stay open.
    async fn confirm_unasked(
        self: &Arc<Self>,
        call: &Call,
        action: Action,
        patience: Patience,
    ) -> Result<Action, Refusal> {
        let id = action.id.clone();
        let confirmed = self.confirm(call, action, patience).await;
        if let Err(refusal) = &confirmed {
            self.ledger.outdate(id, vec![refusal.cause.clone()]).await?;
        }
        confirmed
    }

    /// Waits while a card lacks its approval, or a change its outcome.
    async fn wait_for_news(&self, mut action: Action, until: Instant) -> Result<Action, Refusal> {
        let waiting = |action: &Action| match action.is_open() {
            true => !action.is_approved(&self.setup.load().approver_identities),
            false => !action.status().is_final(),
        };
        if !waiting(&action) || Instant::now() >= until {
            return Ok(action);
        }
        let mut watch = self.ledger.watch(&action.id);
        loop {
            action = self.ledger.action(&action.id).await?.ok_or_else(no_action)?;
            if !waiting(&action) || Instant::now() >= until || self.stopping.is_cancelled() {
                return Ok(action);
            }
            tokio::select! {
                biased;
                () = watch.changed() => {}
                () = tokio::time::sleep_until(until) => {}
                () = sleep(self.clock().until(action.expires)), if action.is_open() => {}
                () = self.stopping.cancelled() => {}
            }
        }
    }

    fn still_calling(&self, call: &Call) -> Result<Caller, Refusal> {
        self.caller_by_hash(&call.caller.session.token_hash).ok_or_else(sessions::no_session)
    }

    pub fn approval_url(&self, id: &Id) -> String {
        format!("{}/approvals/{id}", self.operator_url)
    }
}

fn no_action() -> Refusal {
    Refusal::new(Code::UnknownAction, "this session has no such action")
}
