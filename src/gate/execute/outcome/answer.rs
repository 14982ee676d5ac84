//! Classifying the provider's answer to a change.

use std::sync::Arc;

use super::OutcomeTracker;
use crate::base::text::escape_for_display;
use crate::gate::common::refusal::whole_seconds;
use crate::gate::common::snapshot::Operation;
use crate::gate::propose::check::describe;
use crate::ledger::Status;
use crate::policy::{Change, Data, Response, Scope, Var, Verdict};
use crate::upstream::{Delivery, ReadError};

impl OutcomeTracker {
    /// Learns what it can from a delivery. Once an answer has been lost the item is `uncertain`, and a later
    /// refusal says nothing about the first attempt.
    pub async fn receive(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Answered(response) => self.classify(&response),
            Delivery::NotSent(_) if self.item.uncertain => {}
            Delivery::NotSent(cause) if cause.is_permanent() => {
                self.item.permanent = true;
                self.mark_failed(format!(
                    "It was never sent: {cause}. Trying again will not help; tell an operator."
                ));
            }
            Delivery::NotSent(cause) => {
                self.mark_failed(format!("It was never sent: {cause}. It is safe to propose it again."));
            }
            Delivery::Lost(cause) => self.mark_lost(&cause),
        }
        // An acceptance is stored before anything is inspected, so that a crash does not turn it into a lost
        // answer. If this write fails, the outcome's own write is repeated until it succeeds.
        if self.intent.accepted && !self.is_unobservable() {
            let ledger = &self.executor.context.ledger;
            let _ = ledger.update_intent(self.action.clone(), self.position, self.item()).await;
        }
    }

    fn classify(&mut self, response: &Arc<Response>) {
        let Some(operation) = self.sent_under.clone() else { return self.mark_lost("its policy is gone") };
        let Some(change) = self.intent.change(&operation) else {
            return self.mark_lost("its policy is gone");
        };
        let next_token = self.token_in(&operation, change, response);
        let mask = self.mask(&operation).with(next_token.clone());
        let request_id = operation.service.request_id(&mask.response(response));
        self.item.request_id = request_id.map(|id| escape_for_display(&id, 200));
        self.item.provider_status = Some(response.status.as_u16());
        self.retry_after = operation.service.retry_after(response, self.executor.context.clock().now());
        let cause = || change.request.message(response, mask.response(response));
        let error = || ReadError::explained(response, &mask, cause());

        match change.request.judge(response).unwrap_or(Verdict::Lost) {
            // A provider that hands out a token is still asking, whatever its status says.
            Verdict::Accepted if next_token.is_some() => {
                self.mark_lost("the provider asked for confirmation again");
            }
            Verdict::Accepted => self.mark_accepted(&operation, change, response),
            Verdict::Lost => self.mark_lost(&error().to_string()),
            _ if self.item.uncertain => {}
            Verdict::Stale | Verdict::Gone => {
                self.item.status = Status::Stale;
                let target = describe(&self.intent.target);
                self.item.changes = vec![format!("{target} changed after the re-read: {}", error())];
            }
            Verdict::Refused | Verdict::Hidden => {
                let error = error();
                // The credential passed the re-read, so a 401 is from a token that has only just ended.
                self.item.permanent = error.is_permanent() && error.status() != Some(401);
                let advice =
                    if self.item.permanent { " The same change would be refused again." } else { "" };
                self.mark_failed(format!("The change was refused: {error}.{advice}"));
            }
            Verdict::Throttled => {
                self.item.retry_after = self.retry_after.map(whole_seconds);
                let when = self.item.retry_after.map_or("later".into(), |seconds| format!("in {seconds} s"));
                let what = match cause() {
                    Some(_) => format!("Nothing was applied: {}", error()),
                    None => "The provider is throttling requests and applied nothing".to_owned(),
                };
                self.mark_failed(format!("{what}. Propose it again {when}."));
            }
        }
    }

    /// A confirmation token in the answer, where the provider has a first step that gives one.
    fn token_in(&self, operation: &Operation, change: &Change, response: &Arc<Response>) -> Option<String> {
        let token = change.prepare.as_ref()?.token.as_ref()?;
        token.key(&self.intent.scope(operation).with_response(response.clone())).ok()
    }

    /// Keeps the parts of the answer that `result`, `done` and `undo` read.
    fn mark_accepted(&mut self, operation: &Operation, change: &Change, response: &Arc<Response>) {
        self.intent.accepted = true;
        self.intent.send_message = "The provider accepted the change.".into();
        if let Some(result) = &operation.action.result {
            let answered = Scope::default().with_response(response.clone());
            for var in result.uses().vars {
                if let Some(data) = answered.get(var) {
                    self.intent.variables.insert(var.name().into(), data.clone());
                }
            }
        }
        if change.keeps_answer() {
            self.intent.variables.insert(Var::Answer.name().into(), Data::new(response.to_json()));
        }
    }

    fn mark_lost(&mut self, cause: &str) {
        self.item.uncertain = true;
        self.intent.send_message = format!("The answer was lost: {cause}.");
    }

    fn mark_failed(&mut self, message: String) {
        self.item.status = Status::Failed;
        self.item.message = Some(message);
    }
}
