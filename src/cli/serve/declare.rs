//! Making the vault agree with the secrets, agents and approvers that the config file declares.

use std::collections::{BTreeSet, HashSet};

use ifmatch_vault::{Agent, Approver, Contents, Digest, Secret, SecretSource, SessionMode, Vault};
use serde_json::json;

use super::config::{Config, DeclaredHolder, DeclaredSecret};
use crate::base::to_json;
use crate::cli::{Failure, Result, entries, prompt};

/// Only its hash is stored, so a token must be too long to guess.
const SHORTEST_TOKEN: usize = 32;

/// Adds and updates what is declared, and removes what was declared and no longer is. All or nothing.
pub fn declare(vault: &Vault, config: &Config) -> Result<()> {
    // Tried on a copy first, so that a vault that already agrees is not written at all.
    let mut trial = vault.read()?;
    let before = trial.revision();
    reconcile(&mut trial, config)?;
    if trial.revision() == before { Ok(()) } else { vault.update(|contents| reconcile(contents, config)) }
}

fn reconcile(contents: &mut Contents, config: &Config) -> Result<()> {
    let kinds = [
        ("secret", Vec::from_iter(config.secrets.keys())),
        ("agent", config.agents.keys().collect()),
        ("approver", config.approvers.keys().collect()),
    ];
    let declared: BTreeSet<_> = kinds
        .iter()
        .flat_map(|(kind, names)| names.iter().map(|name| ((*kind).to_owned(), (*name).clone())))
        .collect();
    declared.iter().try_for_each(|(kind, name)| {
        entries::name(name).map(drop).map_err(|cause| invalid(kind, name, cause))
    })?;
    for (kind, name) in &contents.declared - &declared {
        entries::remove_entry(contents, &kind, &name);
    }
    for (name, secret) in &config.secrets {
        let secret = secret_of(secret).map_err(|cause| invalid("secret", name, cause))?;
        if contents.secrets.get(name).is_none_or(|stored| stored.revision != secret.revision) {
            entries::put_secret(contents, name, secret);
        }
    }
    for (name, holder) in &config.agents {
        let Approver { token_hash, allow, .. } = identity("agent", name, holder, None)?;
        let agent = Agent { token_hash, allow, sessions: holder.sessions.unwrap_or(SessionMode::Ask) };
        let stored = contents.agents.get(name).cloned();
        if admit(contents, "agent", name, token_hash, stored.as_ref().map(|stored| stored.token_hash))
            && stored.is_none_or(|stored| to_json(&stored) != to_json(&agent))
        {
            contents.note(
                "agent_declared",
                json!({ "agent": name, "allow": agent.allow, "sessions": agent.sessions }),
            );
            contents.agents.insert(name.clone(), agent);
        }
    }
    for (name, holder) in &config.approvers {
        let Approver { token_hash, allow, signing_key, .. } = identity("approver", name, holder, Some("*"))?;
        let stored = contents.approvers.get(name).map(|stored| stored.token_hash);
        if admit(contents, "approver", name, token_hash, stored)
            && contents.approvers.get(name).is_none_or(|stored| {
                stored.allow != allow || (stored.signing_key.is_none() && signing_key.is_some())
            })
        {
            contents.note("approver_declared", json!({ "approver": name, "allow": allow }));
            // The same person keeps their passkeys.
            let stored =
                contents.approvers.entry(name.clone()).or_insert(Approver::new(token_hash, Vec::new()));
            (stored.allow, stored.signing_key) = (allow, signing_key.or(stored.signing_key.take()));
        }
    }
    let mut tokens = contents
        .agents
        .values()
        .map(|agent| agent.token_hash)
        .chain(contents.approvers.values().map(|approver| approver.token_hash));
    let mut seen = HashSet::new();
    if !tokens.all(|token| seen.insert(token)) {
        return Err(Failure::new(
            "two agents or approvers in the config file have the same token, so one could act as the other; give each its own",
        ));
    }
    if std::mem::replace(&mut contents.declared, declared) != contents.declared {
        contents.note("config_declared", json!({ "entries": contents.declared }));
    }
    Ok(())
}

/// Revokes a token that is being replaced. False if the declared one was itself revoked, which is for good.
fn admit(
    contents: &mut Contents,
    kind: &str,
    name: &str,
    token_hash: Digest,
    stored: Option<Digest>,
) -> bool {
    if stored.is_some_and(|stored| stored != token_hash) {
        entries::remove_entry(contents, kind, name);
    }
    let revoked = contents.revoked.contains(&token_hash);
    if revoked {
        tracing::warn!("the {kind} `{name}` is declared with a token that was revoked; declare a new token");
    }
    !revoked
}

/// An approver is all that an agent needs to be known by, too.
fn identity(
    kind: &str,
    name: &str,
    holder: &DeclaredHolder,
    default_allow: Option<&str>,
) -> Result<Approver> {
    let wrong = |cause: &str| invalid(kind, name, cause);
    let known = match (&holder.token_file, &holder.token_sha256) {
        (None, Some(hash)) if hash.0 == Digest::of("") => {
            return Err(wrong("`token_sha256` is the hash of nothing; hash the token"));
        }
        (None, Some(hash)) => Approver::new(hash.0, Vec::new()),
        (Some(path), None) => match prompt::secret_file(path)?.expose_secret().trim() {
            token if token.len() >= SHORTEST_TOKEN && token.chars().all(|c| c.is_ascii_graphic()) => {
                Approver::with_token(token, Vec::new())
            }
            _ => {
                return Err(wrong(
                    "a token is one word of at least 32 characters; make one with `openssl rand -hex 32`",
                ));
            }
        },
        _ => return Err(wrong("give either `token_file` or `token_sha256`")),
    };
    if default_allow.is_some() && holder.sessions.is_some() {
        return Err(wrong("only an agent has `sessions`"));
    }
    let allow = holder
        .allow
        .clone()
        .or(default_allow.map(|glob| vec![glob.to_owned()]))
        .ok_or_else(|| wrong("say what it may call, under `allow`"))?;
    Ok(Approver {
        allow: allow.iter().map(|glob| entries::glob(glob).map_err(wrong)).collect::<Result<_>>()?,
        ..known
    })
}

fn secret_of(declared: &DeclaredSecret) -> std::result::Result<Secret, &'static str> {
    let [cache, timeout] = [&declared.cache, &declared.timeout].map(|span| span.as_ref().map(|span| span.0));
    let source = match (&declared.file, &declared.command) {
        (Some(path), None) if cache.or(timeout).is_none() => SecretSource::File(path.clone()),
        (None, Some(words)) if !words.is_empty() => entries::command_source(words.clone(), cache, timeout),
        _ => return Err("give either `file`, or `command` with an optional `cache` and `timeout`"),
    };
    if declared.origins.is_empty() {
        return Err("list where it may be sent, under `origins`");
    }
    let origins: Vec<_> = declared.origins.iter().map(|origin| origin.0.to_string()).collect();
    // The same declaration has the same revision on every replica, and after every restart.
    Ok(Secret {
        revision: Digest::of(to_json(&(&source, &origins))).to_string(),
        ..Secret::from_source(source, origins)
    })
}

fn invalid(kind: &str, name: &str, cause: &str) -> Failure {
    Failure::new(format!("the {kind} `{}` in the config file: {cause}", crate::base::text::inert(name, 100)))
}
