//! What the demo's agent tries. Every line of outcome is what the gate and the provider really said.

use std::sync::Arc;

use http::Method;
use ifmatch_vault::SecretText;
use serde_json::{Value, json};

use super::cloud::{Cloud, Mishap};
use crate::cli::client::{Answer, Client};
use crate::cli::output::{BOLD, DIM, GREEN, YELLOW};
use crate::cli::{Failure, Result, card, prompt};
use crate::gate::{Approver, Gate, Verdict};
use crate::ledger::Decision;
use crate::operator::view::CardView;

const DELETE: &str = "delete_database";

pub struct Story {
    pub cloud: Cloud,
    pub client: Client,
    pub session: SecretText,
    pub gate: Arc<Gate>,
    pub approver: Approver,
    pub interactive: bool,
}

impl Story {
    pub async fn tell(&self) -> Result<()> {
        let databases = [
            ("11", "old-reports"),
            ("12", "staging"),
            ("13", "staging"),
            ("14", "search"),
            ("15", "scratch"),
            ("21", "tmp-1"),
            ("22", "tmp-2"),
        ];
        databases.iter().for_each(|(number, name)| self.cloud.add("shop", &format!("db_{number}"), name));
        self.cloud.add("payroll", "db_90", "salaries");
        say!(
            "{BOLD}ifmatch holds the API key. An agent can only propose; a person approves that exact effect.{BOLD:#}"
        );
        say!(
            "This is the real server, in front of a pretend cloud. The agent may work in the project `shop`."
        );

        scene("1. The agent names a database. ifmatch finds it, and asks");
        self.carry_out(DELETE, json!({ "name": "old-reports" }), true, || None, "succeeded").await?;

        scene("2. A valid id, in someone else's project");
        self.expect(&self.propose(DELETE, json!({ "id": "db_90" })).await?.1, "wrong_parent")?;

        scene("3. Two databases with one name");
        self.expect(&self.propose(DELETE, json!({ "name": "staging" })).await?.1, "ambiguous_target")?;

        scene("4. The target changes after approval");
        let race = || self.mishap(Mishap::Race, "someone writes to it, an instant before the delete arrives");
        self.carry_out(DELETE, json!({ "name": "search" }), false, race, "stale").await?;

        scene("5. A set grows after approval");
        let found =
            self.propose("select_databases", json!({ "prefix": "tmp-" })).await?.1.accepted()?["result"]
                .take();
        line("ifmatch", &format!("froze {} ids as a selection", found["count"]));
        let grow = || {
            self.cloud.add("shop", "db_23", "tmp-customer-import");
            Some("someone creates tmp-customer-import, which fits the same rule")
        };
        self.carry_out(
            "delete_databases",
            json!({ "selection": found["selection"] }),
            false,
            grow,
            "succeeded",
        )
        .await?;
        line(
            "cloud",
            if self.cloud.has("db_23") {
                "still has tmp-customer-import"
            } else {
                "lost tmp-customer-import"
            },
        );

        scene("6. The answer never comes");
        let silence = || self.mishap(Mishap::Silence, "the network is about to swallow the cloud's answer");
        self.carry_out(DELETE, json!({ "name": "scratch" }), false, silence, "succeeded").await
    }

    /// Proposes, has the card decided, lets something happen `meanwhile`, and confirms.
    async fn carry_out(
        &self,
        operation: &str,
        args: Value,
        whole_card: bool,
        meanwhile: impl FnOnce() -> Option<&'static str>,
        expected: &str,
    ) -> Result<()> {
        let (mut body, proposed) = self.propose(operation, args).await?;
        let waiting =
            self.gate.waiting(Some(&self.approver)).await?.pop().ok_or_else(|| surprise(&proposed))?;
        let view = CardView::of(&waiting.what);
        if whole_card {
            card::render(&view).lines().for_each(|text| say!("   {text}"));
        } else {
            let targets = proposed.json["summary"]["targets"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|target| target["id"].as_str());
            line("card", &format!("{} ({})", view.headline, targets.collect::<Vec<_>>().join(", ")));
        }
        let approved = !self.interactive
            || tokio::task::spawn_blocking(|| prompt::agrees("   you       Approve?")).await??;
        if !self.interactive {
            line("approver", "approves");
        }
        let decision = if approved { Decision::Approve } else { Decision::Deny };
        self.gate
            .decide(
                &self.approver,
                &waiting.id,
                Verdict { decision, digest: waiting.digest, comment: None, assertion: None },
            )
            .await?;
        approved.then(meanwhile).flatten().into_iter().for_each(|event| line("meanwhile", event));
        body["confirm"] = proposed.json["confirm"].clone();
        self.expect(&self.post(operation, &body).await?, if approved { expected } else { "denied" })
    }

    async fn propose(&self, operation: &str, mut args: Value) -> Result<(Value, Answer)> {
        let words = args
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!(" {key}={}", value.as_str().unwrap_or_default()));
        line("agent", &format!("cloud.{operation} project=shop{}", words.collect::<String>()));
        args["project"] = "shop".into();
        let body = json!({ "args": args, "reason": "nothing has used it since March" });
        self.post(operation, &body).await.map(|answer| (body, answer))
    }

    async fn post(&self, operation: &str, body: &Value) -> Result<Answer> {
        self.client
            .send(Method::POST, &format!("/v1/operations/cloud.{operation}"), &self.session, Some(body))
            .await
    }

    /// Shows what reached the provider and what the agent was told, and fails if that is not `expected`.
    fn expect(&self, answer: &Answer, expected: &str) -> Result<()> {
        let received = self.cloud.take_received();
        received.iter().for_each(|request| line("cloud", request));
        let outcome =
            if answer.json["error"].is_null() { answer.text("/status") } else { answer.text("/error/code") };
        let detail = match outcome.as_str() {
            "succeeded" if answer.json["uncertain"] == true => {
                "It did not retry: it looked, and that exact id is gone.".to_owned()
            }
            "stale" => "The ETag no longer matched, so nothing was deleted.".to_owned(),
            "denied" => "Nothing was sent, and the agent cannot ask again for now.".to_owned(),
            _ => answer.text("/error/message"),
        };
        let style = if outcome == "succeeded" { GREEN } else { YELLOW };
        line("ifmatch", format!("{style}{outcome}{style:#}  {detail}").trim_end());
        if outcome == expected { Ok(()) } else { Err(surprise(answer)) }
    }

    fn mishap(&self, mishap: Mishap, story: &'static str) -> Option<&'static str> {
        self.cloud.arrange(mishap);
        Some(story)
    }
}

fn scene(title: &str) {
    say!("\n{BOLD}{title}{BOLD:#}");
}

fn line(who: &str, text: &str) {
    say!("   {DIM}{who:<9}{DIM:#} {text}");
}

fn surprise(answer: &Answer) -> Failure {
    Failure::new(format!(
        "the demo did not go as it should, which is a bug; please report this answer: {}",
        answer.json
    ))
}
