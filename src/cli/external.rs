//! Secrets that someone else rotates: the vault holds their origins and where to get them.
//! A new value keeps the secret's revision, so it makes no card stale.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use futures_util::FutureExt;
use ifmatch_vault::{Contents, SecretSource, SecretText};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Failure, Result, prompt};

const FILE_EVERY: Duration = Duration::from_millis(400);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// The latest value of each, by the secret's revision.
#[derive(Default)]
pub struct External(HashMap<String, Slot>);

struct Slot {
    /// The error is its message.
    value: std::result::Result<SecretText, String>,
    due: Instant,
    fetching: Option<AbortOnDropHandle<Result<SecretText>>>,
}

impl External {
    /// Fetches each once, for a start or a one-off command.
    pub async fn fetched(contents: &Contents) -> Self {
        let mut external = Self::default();
        external.refresh(contents);
        while external.0.values().any(|slot| slot.fetching.is_some()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
            external.collect(contents);
        }
        external
    }

    /// Begins the fetches that are due, without waiting for any. True if a value has changed.
    pub fn refresh(&mut self, contents: &Contents) -> bool {
        self.0.retain(|revision, _| contents.secrets.values().any(|secret| secret.revision == *revision));
        let changed = self.collect(contents);
        for (secret, source) in
            contents.secrets.values().filter_map(|secret| Some((secret, secret.source.clone()?)))
        {
            let new = || Slot { value: Err(String::new()), due: Instant::now(), fetching: None };
            let slot = self.0.entry(secret.revision.clone()).or_insert_with(new);
            if slot.fetching.is_none() && slot.due <= Instant::now() {
                slot.fetching = Some(AbortOnDropHandle::new(tokio::spawn(fetch(source))));
            }
        }
        changed
    }

    /// Puts the values into a copy of the vault's contents. One whose source failed is left empty, which refuses its calls.
    pub fn fill(&self, contents: &mut Contents) {
        for secret in contents.secrets.values_mut().filter(|secret| secret.source.is_some()) {
            secret.value = self
                .0
                .get(&secret.revision)
                .and_then(|slot| slot.value.clone().ok())
                .unwrap_or(String::new().into());
        }
    }

    fn collect(&mut self, contents: &Contents) -> bool {
        let mut changed = false;
        for (name, secret) in &contents.secrets {
            let Some(slot) = self.0.get_mut(&secret.revision) else { continue };
            let Some(fetched) =
                slot.fetching.take_if(|task| task.is_finished()).and_then(FutureExt::now_or_never)
            else {
                continue;
            };
            let value = fetched.unwrap_or_else(|error| Err(error.into())).map_err(|failure| failure.message);
            if value.as_ref().map(SecretText::expose_secret)
                != slot.value.as_ref().map(SecretText::expose_secret)
            {
                changed = true;
                value
                    .iter()
                    .for_each(|_| tracing::info!("the secret `{name}` has a new value from its source"));
                value
                    .as_ref()
                    .err()
                    .inspect(|cause| tracing::error!("the secret `{name}` has no value: {cause}"));
            }
            slot.due = Instant::now()
                + match (&secret.source, &value) {
                    (Some(SecretSource::Command { cache_seconds, .. }), Ok(_)) => {
                        Duration::from_secs((*cache_seconds).into())
                    }
                    (Some(SecretSource::Command { .. }), Err(_)) => AFTER_FAILURE,
                    _ => FILE_EVERY,
                };
            slot.value = value;
        }
        changed
    }
}

async fn fetch(source: SecretSource) -> Result<SecretText> {
    match source {
        SecretSource::File(path) => tokio::task::spawn_blocking(move || prompt::secret_file(&path)).await?,
        SecretSource::Command { words, timeout_seconds, .. } => {
            let late = |_| Err(Failure::new(format!("its command took more than {timeout_seconds} s")));
            tokio::time::timeout(Duration::from_secs(timeout_seconds.into()), run(&words))
                .await
                .unwrap_or_else(late)
        }
    }
}

/// With no shell. What it writes to standard error is dropped, since that may quote the secret.
async fn run(words: &[String]) -> Result<SecretText> {
    let (program, arguments) = words.split_first().ok_or_else(|| Failure::new("its command is empty"))?;
    let mut command = tokio::process::Command::new(program);
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"IFMATCH_"))
    {
        command.env_remove(name);
    }
    let mut child =
        command.spawn().map_err(|error| Failure::new(format!("cannot run `{program}`: {error}")))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(prompt::LONGEST_SECRET + 1).read_to_end(&mut output).await?;
    }
    match child.wait().await? {
        status if status.success() => prompt::read_secret(&output[..], &format!("the output of `{program}`")),
        status => Err(Failure::new(format!("`{program}` ended with {status}; run it by hand to see why"))),
    }
}
