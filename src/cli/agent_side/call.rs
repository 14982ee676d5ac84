//! `ifmatch call`. It never confirms unasked: an approver or the person at its terminal says yes first.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tokio::signal::unix::SignalKind;
use tokio::time::Instant;

use super::arguments;
use super::session::{self, Session};
use crate::base::text::{inert, inert_json};
use crate::cli::client::{Answer, segment};
use crate::cli::output::{Format, GREEN, RED, YELLOW, say_json};
use crate::cli::{Exit, Failure, Result, card, prompt};
use crate::gate::LONGEST_WAIT;
use crate::operator::view::CardView;

const PROGRESS_POLL: Duration = Duration::from_millis(200);
const CARD_ENDED: &str = "Nothing was done, and this card ended with its session. Call again and stay for the \
    decision (with no `--wait`, and on a terminal if the decision is yours), or work under `ifmatch run`.";

#[derive(clap::Args)]
pub struct Args {
    /// Such as acme.delete_environment
    operation: String,
    /// Its arguments. Separate a list's items with commas
    #[arg(value_name = "KEY=VALUE")]
    args: Vec<String>,
    /// The code from this same call's card
    #[arg(long, value_name = "CODE")]
    confirm: Option<String>,
    /// Why, in your own words. It is shown on the card as unverified
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// How long to wait for a decision or for the provider [default: not at all in a given session, otherwise to the end]
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
    #[command(flatten)]
    format: Format,
}

struct Calling<'a> {
    session: &'a Session,
    path: String,
    body: Value,
    /// `None` waits to the end.
    until: Option<Instant>,
}

impl Args {
    pub async fn run(self) -> Result {
        let path = format!("/v1/operations/{}", segment(&self.operation)?);
        let session = Session::from_env(&format!("ifmatch call {}", self.operation)).await?;
        let mut signals = vec![SignalKind::terminate(), SignalKind::interrupt()];
        // Under `nohup` there is no terminal, and a hang-up must stay ignored.
        signals.extend(prompt::has_terminal().then(SignalKind::hangup));
        let stop = session::told_to_stop(&signals)?;
        let outcome = tokio::select! {
            answer = self.call(&session, path) => answer,
            _ = stop => Err(Failure::new("interrupted; a change that was already sent goes on, and the audit log has its outcome")),
        };
        session.close().await;
        report(&outcome?, self.format, session.own)
    }

    async fn call(&self, session: &Session, path: String) -> Result<Answer> {
        if session.own
            && (self.confirm.is_some() || self.args.iter().any(|arg| arg.starts_with("selection=sel_")))
        {
            return Err(Failure::usage(
                "a code or a selection works only in the session that got it; set IFMATCH_SESSION, or work under `ifmatch run`",
            ));
        }
        let offered = session.get("/v1/operations").await?;
        let operation = offered.json["items"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|item| item["name"] == self.operation);
        let args = arguments::parse(
            &self.args,
            operation.map_or(&Value::Null, |operation| &operation["input_schema"]),
        )?;
        let until = self
            .wait
            .or((!session.own).then_some(0))
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        let calling = Calling { session, path, body: json!({ "args": args, "reason": self.reason }), until };
        calling.await_session().await?;
        match &self.confirm {
            Some(code) => calling.confirm(code).await,
            None if session.own => calling.see_through().await,
            None => calling.follow(calling.post(None, calling.wait()).await?).await,
        }
    }
}

impl Calling<'_> {
    /// Proposes, stays for the decision, and confirms if it is yes.
    async fn see_through(&self) -> Result<Answer> {
        let proposed = self.post(None, Duration::ZERO).await?;
        if status(&proposed) != "confirmation_required" {
            return self.follow(proposed).await;
        }
        show_card(&proposed);
        if proposed.json["summary"]["approval"] == "person" {
            tell!("Waiting for an approver: `ifmatch review`, or {}", proposed.text("/approval_url"));
            let decided = self.follow(proposed).await?;
            return if decided.json["approved"] == true {
                self.confirm(&decided.text("/confirm")).await
            } else {
                Ok(decided)
            };
        }
        match prompt::has_terminal() {
            true if tokio::task::spawn_blocking(|| prompt::agrees("Carry this out?")).await?? => {
                self.confirm(&proposed.text("/confirm")).await
            }
            true => Err(Failure::new("not confirmed; nothing was done")),
            false => Ok(proposed),
        }
    }

    async fn confirm(&self, code: &str) -> Result<Answer> {
        loop {
            let answer = tokio::select! {
                answer = self.post(Some(code), self.wait()) => answer?,
                never = self.show_progress(code.split('.').next().unwrap_or_default()) => match never {},
            };
            match status(&answer) {
                "confirmation_required" if answer.json["confirm"] == code && !self.wait().is_zero() => {}
                "confirmation_required" => return Ok(answer),
                _ => return self.follow(answer).await,
            }
        }
    }

    /// Reads the action's state until there is nothing to wait for.
    async fn follow(&self, mut answer: Answer) -> Result<Answer> {
        let waiting = |answer: &Answer| match status(answer) {
            "confirmation_required" => {
                answer.json["summary"]["approval"] == "person" && answer.json["approved"] == false
            }
            other => other == "in_progress",
        };
        while waiting(&answer) && !self.wait().is_zero() {
            let id = answer.text("/id");
            let path = format!(
                "/v1/actions/{}?wait={}",
                segment(&id)?,
                self.wait().min(Duration::from_secs(5)).as_secs_f32()
            );
            answer = tokio::select! {
                answer = self.session.get(&path) => answer?,
                never = self.show_progress(&id), if status(&answer) == "in_progress" => match never {},
            };
        }
        Ok(answer)
    }

    /// Draws a bulk change's progress on a terminal, until it is dropped.
    async fn show_progress(&self, id: &str) -> std::convert::Infallible {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
        while let (false, Ok(id)) = (bar.is_hidden(), segment(id)) {
            tokio::time::sleep(PROGRESS_POLL).await;
            let progress = self
                .session
                .get(&format!("/v1/actions/{id}"))
                .await
                .map(|answer| answer.json["progress"].clone())
                .unwrap_or_default();
            if let (Some(done), Some(total)) = (progress["done"].as_u64(), progress["total"].as_u64()) {
                bar.set_length(total);
                bar.set_position(done);
            }
        }
        std::future::pending().await
    }

    async fn await_session(&self) -> Result<()> {
        let state = self.session.approved(|| self.wait()).await?;
        if self.session.own { state.accepted().map(drop) } else { Ok(()) }
    }

    async fn post(&self, code: Option<&str>, wait: Duration) -> Result<Answer> {
        let mut body = self.body.clone();
        // Staying to the end does not mean staying for a person to settle an unknown outcome.
        let wait = if self.until.is_some() { wait } else { Duration::ZERO };
        (body["confirm"], body["wait"]) = (code.into(), wait.as_secs_f32().into());
        self.session.post(&self.path, &body).await
    }

    /// How long the next request may wait.
    fn wait(&self) -> Duration {
        self.until
            .map_or(LONGEST_WAIT, |until| until.saturating_duration_since(Instant::now()).min(LONGEST_WAIT))
    }
}

fn status(answer: &Answer) -> &str {
    answer.json["status"].as_str().unwrap_or_default()
}

fn show_card(answer: &Answer) {
    if let Ok(summary) = serde_json::from_value(answer.json["summary"].clone()) {
        tell!("{}", card::render(&CardView::of_action(&summary)));
    }
}

fn report(answer: &Answer, format: Format, own_session: bool) -> Result {
    let (exit, style) = match (status(answer), answer.json["error"]["code"].as_str()) {
        ("succeeded", _) => (Exit::Done, GREEN),
        ("confirmation_required" | "in_progress" | "unknown", _) | (_, Some("session_pending")) => {
            (Exit::Unfinished, YELLOW)
        }
        _ => (Exit::Failed, RED),
    };
    let open = status(answer) == "confirmation_required";
    if format.json {
        if open && own_session {
            tell!("{CARD_ENDED}");
        }
        return say_json(&answer.json).map(|_| exit);
    }
    if open && !own_session {
        show_card(answer);
    }
    let detail = format!(" {}{}", answer.text("/id"), answer.text("/error/code"));
    tell!("{style}{}{style:#}{}", answer.text("/status"), detail.trim_end());
    let previous = answer.json.get("previous").map(|_| {
        format!(
            "The code's own action, {}, is {}.",
            answer.text("/previous/id"),
            answer.text("/previous/status")
        )
    });
    let uncertain = (answer.json["uncertain"] == true && exit == Exit::Done)
        .then(|| "The first answer was lost; inspection shows that it took effect.".to_owned());
    let said = ["/error/message", "/message", "/comment"].map(|place| answer.text(place));
    let changes = answer.json["changes"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(|change| format!("- {}", inert(change, 1_000)));
    said.into_iter()
        .chain(changes)
        .chain(previous)
        .chain(uncertain)
        .filter(|line| !line.is_empty())
        .for_each(|line| tell!("{line}"));
    for n in 0..answer.json["items"].as_array().map_or(0, Vec::len) {
        let [status, id, message] =
            ["status", "id", "message"].map(|field| answer.text(&format!("/items/{n}/{field}")));
        say!("{}", format!("{status:<11} {id}  {message}").trim_end());
    }
    match (open, own_session) {
        (true, true) => tell!("{CARD_ENDED}"),
        (true, false) => say!(
            "Nothing was done. Once it is approved or agreed, repeat this call with --confirm {}",
            answer.text("/confirm")
        ),
        _ if !answer.json["result"].is_null() => {
            say!("{}", inert_json(&format!("{:#}", answer.json["result"])))
        }
        _ if answer.json["instructions"].is_string() => tell!("{}", answer.text("/instructions")),
        _ => {}
    }
    Ok(exit)
}
