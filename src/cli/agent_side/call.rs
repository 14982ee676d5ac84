//! `ifmatch call`. It never confirms unasked: an approver or the person at its terminal says yes first.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::signal::unix::SignalKind;
use tokio::time::Instant;

use super::arguments::{self, Arguments, Documents};
use super::transfer::{self, Output};
use crate::base::terminal::{GREEN, RED, YELLOW};
use crate::base::text::{escape_for_display, escape_json_for_display};
use crate::base::{Exit, Failure, Result, from_json, lock, prompt, to_json};
use crate::cli::output::{Format, list, say_json};
use crate::cli::{card, clients};
use crate::client::http::{Answer, StreamOrAnswer, segment};
use crate::client::session;
use crate::client::session::Session;
use crate::gate::LONGEST_WAIT;
use crate::operator::view::CardView;

const PROGRESS_POLL: Duration = Duration::from_millis(200);
const UPLOADS_AGAIN: usize = 5;
const CARD_ENDED: &str = "Nothing was done, and this card ended with its session. Call again and stay for the \
    decision (with no `--wait`, and on a terminal if the decision is yours), or work under `ifmatch run`.";

#[derive(clap::Args)]
pub struct Args {
    /// Such as acme.delete_environment
    operation: String,
    /// Its arguments. Separate a list's items with commas, and give a document or a file as KEY=@PATH
    #[arg(value_name = "KEY=VALUE")]
    args: Vec<String>,
    /// The code from this same call's card
    #[arg(long, value_name = "CODE")]
    confirm: Option<String>,
    /// Stay for an approver's decision and then carry the change out, as is done anyway with no given session
    #[arg(long, conflicts_with = "confirm")]
    stay: bool,
    /// Why, in your own words. It is shown on the card as unverified
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// How long to wait for a decision or for the provider [default: not at all in a given session without --stay, otherwise to the end]
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
    /// Where to save the operation's stream, or - for standard output [default: a small text is shown as JSON]
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

struct Call<'a> {
    session: &'a Session,
    path: String,
    body: Value,
    /// The arguments that are files, in case the server asks for them again.
    files: BTreeMap<String, PathBuf>,
    /// Where a stream goes, until one has come.
    output: Mutex<Option<Output>>,
    /// When to stop waiting. With `None`, the command waits until the action ends.
    until: Option<Instant>,
}

impl Args {
    pub async fn run(self) -> Result {
        let path = format!("/v1/operations/{}", segment(&self.operation)?);
        let session =
            Session::from_env(clients::for_agent()?, &format!("ifmatch call {}", self.operation)).await?;
        let mut signals = vec![SignalKind::terminate(), SignalKind::interrupt()];
        // Under `nohup` there is no terminal, and a hang-up must stay ignored.
        if prompt::has_terminal() {
            signals.push(SignalKind::hangup());
        }
        let stop = session::stop_signal(&signals)?;
        let outcome = tokio::select! {
            answer = self.call(&session, path) => answer,
            _ = stop => Err(Failure::new("interrupted; what was already sent goes on, and the audit log has its outcome. The rest is skipped if this command opened the session")),
        };
        session.close().await;
        let answer = outcome?;
        if self.output.is_some() && status(&answer) == "succeeded" && !self.format.json {
            tell!("{GREEN}succeeded{GREEN:#} {} bytes", answer.json["result"]["bytes"]);
            return Ok(Exit::Done);
        }
        report(&answer, self.format, session.is_own())
    }

    async fn call(&self, session: &Session, path: String) -> Result<Answer> {
        let offered = session.get("/v1/operations").await?;
        let operation = list(&offered.json["items"]).iter().find(|item| item["name"] == self.operation);
        let operation = operation.unwrap_or(&Value::Null);
        let documents = Documents::deserialize(&operation["documents"]).unwrap_or_default();
        let Arguments { values: args, files } =
            arguments::parse(&self.args, &operation["input_schema"], &documents)?;
        if self.output.is_some() && operation.is_object() && operation["stream"] != true {
            return Err(Failure::usage("this operation returns no stream; leave out --output"));
        }
        if self.output.as_deref() == Some("-".as_ref()) && self.format.json {
            return Err(Failure::usage(
                "the stream and the JSON cannot share standard output; give --output a file",
            ));
        }
        let output = Mutex::new(self.output.as_deref().map(Output::open).transpose()?);
        let selection = args.get("selection").and_then(Value::as_str);
        let uses_selection = selection.is_some_and(|id| id.starts_with("sel_"));
        if session.is_own() && (self.confirm.is_some() || uses_selection) {
            return Err(Failure::usage(
                "a code or a selection works only in the session that got it; set IFMATCH_SESSION, or work under `ifmatch run`",
            ));
        }
        let until = match self.wait {
            Some(seconds) => Some(Instant::now() + Duration::from_secs(seconds.into())),
            None if self.stay || session.is_own() => None,
            None => Some(Instant::now()),
        };
        let body = json!({ "args": args, "reason": self.reason });
        let mut call = Call { session, path, body, files, output, until };
        call.await_session().await?;
        for (name, path) in &call.files {
            // A call with a code has uploaded its file before, and the server most likely has it still.
            call.body["args"][name] = if self.confirm.is_some() {
                transfer::measure(path).await?
            } else {
                match transfer::upload(session, path).await? {
                    uploaded if uploaded.status.is_success() => uploaded.json,
                    refused => return Ok(refused),
                }
            };
        }
        let answer = match &self.confirm {
            Some(code) => call.confirm(code).await?,
            None if session.is_own() => call.wait_until_sent(call.propose_and_confirm().await?).await?,
            None if self.stay => call.propose_and_confirm().await?,
            None => call.follow(call.post(None, call.wait()).await?).await?,
        };
        if status(&answer) == "succeeded" && lock(&call.output).is_some() {
            return Err(Failure::new(
                "this approval's one stream went to another request, so nothing was saved; call again",
            ));
        }
        Ok(answer)
    }
}

impl Call<'_> {
    /// Proposes, stays for the decision, and confirms if it is yes.
    async fn propose_and_confirm(&self) -> Result<Answer> {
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
        if !prompt::has_terminal() {
            return Ok(proposed);
        }
        let agreed = tokio::task::spawn_blocking(|| prompt::agrees("Carry this out?")).await??;
        if !agreed {
            return Err(Failure::new("not confirmed; nothing was done"));
        }
        self.confirm(&proposed.text("/confirm")).await
    }

    async fn confirm(&self, code: &str) -> Result<Answer> {
        loop {
            let answer = tokio::select! {
                answer = self.post(Some(code), self.wait()) => answer?,
                never = self.show_progress(code.split('.').next().unwrap_or_default()) => match never {},
            };
            if status(&answer) != "confirmation_required" {
                return self.follow(answer).await;
            }
            // The same code comes back while the card is undecided, so ask again until the time is up.
            if answer.json["confirm"] != code || self.wait().is_zero() {
                return Ok(answer);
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

    /// Waits until every target has been sent. Ending this command's own session would skip whatever is
    /// confirmed and not yet sent.
    async fn wait_until_sent(&self, mut answer: Answer) -> Result<Answer> {
        let has_unsent = |answer: &Answer| answer.json["unsent"].as_u64().is_some_and(|count| count > 0);
        if has_unsent(&answer) {
            tell!("Staying past --wait until every target has been sent. Ctrl-C stops the rest.");
        }
        while has_unsent(&answer) {
            answer =
                self.session.get(&format!("/v1/actions/{}?wait=1", segment(&answer.text("/id"))?)).await?;
        }
        Ok(answer)
    }

    /// Draws the progress of a bulk change or an upload on a terminal, until the future is dropped.
    async fn show_progress(&self, id: &str) -> std::convert::Infallible {
        let bar = transfer::progress_bar(None, "{bar:40} {pos}/{len}");
        while !bar.is_hidden()
            && let Ok(id) = segment(id)
        {
            tokio::time::sleep(PROGRESS_POLL).await;
            let Ok(answer) = self.session.get(&format!("/v1/actions/{id}")).await else { continue };
            let mut progress = &answer.json["progress"];
            if progress.is_null() {
                progress = &answer.json["upload"];
                bar.set_style(transfer::style(transfer::BYTES_STYLE));
            }
            if let (Some(done), Some(total)) = (progress["done"].as_u64(), progress["total"].as_u64()) {
                bar.set_length(total);
                bar.set_position(done);
            }
        }
        std::future::pending().await
    }

    async fn await_session(&self) -> Result<()> {
        let state = self.session.approved(|| self.wait()).await?;
        if self.session.is_own() {
            state.accepted()?;
        }
        Ok(())
    }

    async fn post(&self, code: Option<&str>, wait: Duration) -> Result<Answer> {
        let mut body = self.body.clone();
        // With no deadline the request itself does not wait, or it would wait for a person to settle an
        // unknown outcome.
        let wait = if self.until.is_some() { wait } else { Duration::ZERO };
        body["confirm"] = code.into();
        body["wait"] = wait.as_secs_f32().into();
        let mut answer = self.post_once(&mut body).await?;
        // Behind a load balancer, the call may reach a replica that the file did not.
        for _ in 0..UPLOADS_AGAIN {
            if answer.json["error"]["code"] != "file_missing" {
                break;
            }
            self.upload_again().await?;
            answer = self.post_once(&mut body).await?;
        }
        Ok(answer)
    }

    async fn post_once(&self, body: &mut Value) -> Result<Answer> {
        let Some(output) = lock(&self.output).take() else {
            return self.session.call(&self.path, &to_json(body)).await.map_err(|lost| {
                let doubt = if lost.sent {
                    "\nThe call may have taken effect; check before you make it again."
                } else {
                    ""
                };
                Failure::new(format!("{lost}{doubt}"))
            });
        };
        body["stream"] = true.into();
        match self.session.call_for_stream(&self.path, body).await? {
            StreamOrAnswer::Stream { length, chunks } => {
                let bytes = output.save(length, chunks).await?;
                Ok(Answer {
                    status: StatusCode::OK,
                    json: json!({ "status": "succeeded", "result": { "bytes": bytes } }),
                })
            }
            StreamOrAnswer::Answer(answer) => {
                *lock(&self.output) = Some(output);
                Ok(answer)
            }
        }
    }

    async fn upload_again(&self) -> Result<()> {
        for (name, path) in &self.files {
            if transfer::upload(self.session, path).await?.accepted()? != self.body["args"][name] {
                let cause = "has changed since the call was made, and nothing was done; call again";
                return Err(Failure::new(format!("{} {cause}", path.display())));
            }
        }
        Ok(())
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
    if let Ok(summary) = from_json(&answer.json["summary"]) {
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
        let _ = say_json(&answer.json)?;
        return Ok(exit);
    }
    if open && !own_session {
        show_card(answer);
    }
    let detail = format!(" {}{}", answer.text("/id"), answer.text("/error/code"));
    tell!("{style}{}{style:#}{}", answer.text("/status"), detail.trim_end());
    for pointer in ["/error/message", "/message", "/comment"] {
        let message = answer.text(pointer);
        if !message.is_empty() {
            tell!("{message}");
        }
    }
    for change in list(&answer.json["changes"]).iter().filter_map(Value::as_str) {
        tell!("- {}", escape_for_display(change, 1_000));
    }
    if answer.json.get("previous").is_some() {
        tell!(
            "The code's own action, {}, is {}.",
            answer.text("/previous/id"),
            answer.text("/previous/status")
        );
    }
    if answer.json["grant"].is_string() {
        tell!("It was approved by the grant {}.", answer.text("/grant"));
    }
    if answer.json["uncertain"] == true && exit == Exit::Done {
        tell!("The first answer was lost; inspection shows that it took effect.");
    }
    for n in 0..list(&answer.json["items"]).len() {
        let [status, id, message] =
            ["status", "id", "message"].map(|field| answer.text(&format!("/items/{n}/{field}")));
        say!("{}", format!("{status:<11} {id}  {message}").trim_end());
    }
    if open && own_session {
        tell!("{CARD_ENDED}");
    } else if open {
        say!(
            "Nothing was done. Once it is approved or agreed, repeat this call with --confirm {}",
            answer.text("/confirm")
        );
    } else if !answer.json["result"].is_null() {
        say!("{}", escape_json_for_display(&format!("{:#}", answer.json["result"])));
    } else if answer.json["instructions"].is_string() {
        tell!("{}", answer.text("/instructions"));
    }
    Ok(exit)
}
