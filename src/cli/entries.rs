//! The vault's secrets, agents and approvers, as every command and the config file add and remove them.

use std::collections::BTreeMap;

use clap::builder::TypedValueParser;
use ifmatch_vault::{
    Agent, Approver, Contents, Secret, SecretSource, SecretText, SessionMode, Token, TokenKind, Vault,
};
use serde_json::{Value, json};

use super::{Failure, Result};
use crate::policy::Origin;
use crate::upstream::Scrubber;

pub fn set_secret(vault: &Vault, name: &str, value: SecretText, origins: &[Origin]) -> Result<()> {
    if value.expose_secret().trim().len() < Scrubber::SHORTEST_DISTINCT {
        tell!(
            "That secret is so short that masking it will garble answers. If it is a mistake, store the right one \
             and restart any server that is running."
        );
    }
    store_secret(vault, name, Secret::new(value, origins.iter().map(Origin::to_string).collect()))
}

pub fn store_secret(vault: &Vault, name: &str, secret: Secret) -> Result<()> {
    vault.update(|contents| {
        put_secret(contents, name, secret);
        Ok(())
    })
}

pub fn put_secret(contents: &mut Contents, name: &str, secret: Secret) {
    contents.note("secret_set", json!({ "name": name, "origins": secret.origins, "revision": secret.revision, "source": secret.source }));
    contents.secrets.insert(name.to_owned(), secret);
}

pub fn command_source(
    words: Vec<String>,
    cache: Option<humantime::Duration>,
    timeout: Option<humantime::Duration>,
) -> SecretSource {
    let seconds = |span: Option<humantime::Duration>, default| {
        span.map_or(default, |span| span.as_secs().clamp(1, u32::MAX.into()) as u32)
    };
    SecretSource::Command { words, cache_seconds: seconds(cache, 300), timeout_seconds: seconds(timeout, 20) }
}

/// Removes a `secret`, `agent` or `approver` if it is there. Its token is revoked for good.
pub fn remove_entry(contents: &mut Contents, kind: &str, name: &str) {
    let removed = match kind {
        "secret" => contents.secrets.remove(name).map(|_| ("name", None)),
        "agent" => contents.agents.remove(name).map(|agent| (kind, Some(agent.token_hash))),
        _ => contents.approvers.remove(name).map(|approver| (kind, Some(approver.token_hash))),
    };
    if let Some((field, token_hash)) = removed {
        contents.revoked.extend(token_hash);
        contents.note(&format!("{kind}_removed"), json!({ field: name }));
    }
}

pub fn add_agent(vault: &Vault, name: &str, allow: Vec<String>, sessions: SessionMode) -> Result<Token> {
    let (token, details) =
        (Token::generate(TokenKind::Agent), json!({ "agent": name, "allow": allow, "sessions": sessions }));
    add(vault, "agent", name, Agent { token_hash: token.hash(), allow, sessions }, details, |contents| {
        &mut contents.agents
    })
    .map(|()| token)
}

pub fn add_approver(vault: &Vault, name: &str, allow: Vec<String>) -> Result<Token> {
    let (token, details) =
        (Token::generate(TokenKind::Approver), json!({ "approver": name, "allow": allow }));
    add(vault, "approver", name, Approver::with_token(token.expose_secret(), allow), details, |contents| {
        &mut contents.approvers
    })
    .map(|()| token)
}

pub type Table<T> = fn(&mut Contents) -> &mut BTreeMap<String, T>;

fn add<T>(vault: &Vault, kind: &str, name: &str, entry: T, details: Value, table: Table<T>) -> Result<()> {
    vault.update(|contents| {
        if table(contents).insert(name.to_owned(), entry).is_some() {
            return Err(Failure::new(format!(
                "the {kind} `{name}` exists; choose another name, or first run `ifmatch {kind} remove {name}`"
            )));
        }
        contents.note(&format!("{kind}_added"), details);
        Ok(())
    })
}

pub fn name(text: &str) -> std::result::Result<String, &'static str> {
    let valid = (1..=64).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._@-".contains(c));
    valid.then(|| text.to_owned()).ok_or("a name is up to 64 letters, digits, `.`, `_`, `@` and `-`")
}

/// Refuses what could match no operation, such as a file name that the shell put in place of `*`.
pub fn glob(text: &str) -> std::result::Result<String, &'static str> {
    let valid = text.contains(['.', '*'])
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-*?".contains(c));
    valid.then(|| text.to_owned()).ok_or("write `service.action`, with `*` for any part and in quotes, such as 'acme.*'; repeat --allow for more")
}

pub fn session_mode() -> impl TypedValueParser<Value = SessionMode> {
    clap::builder::PossibleValuesParser::new(["ask", "auto"])
        .map(|mode| if mode == "ask" { SessionMode::Ask } else { SessionMode::Auto })
}
