//! The variables that point git at the adapter. They stand above every file of settings, and change none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use crate::client::tools::Operation;
use crate::client::tools::calls::{Call, Calls};
use crate::client::tools::listener::Listener;
use crate::policy::{Adapter, GitAddresses, Url};

const COUNT: &str = "GIT_CONFIG_COUNT";
/// A provider that is down must not keep the command from starting.
const ASKING_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Site {
    /// Each way in which a repository's address may begin, up to its owner.
    prefixes: BTreeSet<String>,
    owners: BTreeSet<String>,
}

/// The services that the agent may reach with git, by name.
pub(in crate::client::tools) async fn sites(
    operations: &[Operation],
    calls: &Calls,
) -> BTreeMap<String, Site> {
    let mut sites = BTreeMap::<String, Site>::new();
    for Operation { name, approval, adapter } in operations {
        let (Some(Adapter::Git(addresses)), Some((service, action))) = (adapter, name.split_once('.')) else {
            continue;
        };
        let site = sites.entry(service.to_owned()).or_default();
        site.prefixes.extend(usual_prefixes(addresses));
        site.owners.extend(addresses.owners.iter().cloned());
        if action == "git_ssh_prefixes" && approval == "none" {
            site.prefixes.extend(own_ssh_prefixes(name, calls).await);
        }
    }
    sites
}

pub fn point_at(listener: &Listener, sites: &BTreeMap<String, Site>, command: &mut Command) {
    let adapter = format!("http://{}/", listener.address);
    let header = format!("Authorization: {}", listener.authorization.expose_secret());
    let mut settings = vec![
        ("protocol.version".to_owned(), "2".to_owned()),
        // An empty value drops the user's own headers, which may hold a token.
        (format!("http.{adapter}.extraHeader"), String::new()),
        (format!("http.{adapter}.extraHeader"), header),
        (format!("http.{adapter}.proxy"), String::new()),
    ];
    for (service, site) in sites {
        // The longest prefix wins. With the owner in it, ours wins over a user's own rule for the whole site.
        let owners = site.owners.iter().map(|owner| format!("{owner}/"));
        for owner in owners.chain([String::new()]) {
            for prefix in &site.prefixes {
                for rule in ["insteadOf", "pushInsteadOf"] {
                    settings
                        .push((format!("url.{adapter}{service}/{owner}.{rule}"), format!("{prefix}{owner}")));
                }
            }
        }
    }

    let is_withheld = command.as_std().get_envs().any(|(name, value)| name == COUNT && value.is_none());
    let inherited: Option<usize> = std::env::var(COUNT).ok().and_then(|count| count.parse().ok());
    let first = inherited.filter(|_| !is_withheld).unwrap_or(0);
    command.env(COUNT, first.saturating_add(settings.len()).to_string());
    for (n, (key, value)) in settings.into_iter().enumerate() {
        let n = first.saturating_add(n);
        command.env(format!("GIT_CONFIG_KEY_{n}"), key).env(format!("GIT_CONFIG_VALUE_{n}"), value);
    }
}

fn usual_prefixes(addresses: &GitAddresses) -> Vec<String> {
    let mut prefixes = vec![format!("{}/", addresses.url)];
    if let Ok(url) = addresses.url.parse::<Url>() {
        let host = url.origin.host();
        prefixes.extend([
            format!("git@{host}:"),
            format!("git@{host}:/"),
            format!("ssh://git@{host}/"),
            format!("ssh://git@{host}:22/"),
        ]);
    }
    prefixes
}

async fn own_ssh_prefixes(operation: &str, calls: &Calls) -> Vec<String> {
    let call = Call::new(operation.to_owned(), json!({}));
    let result = timeout(ASKING_TIME, calls.read(&call)).await.ok().and_then(Result::ok);
    let mut prefixes: Vec<String> =
        result.and_then(|result| serde_json::from_value(result).ok()).unwrap_or_default();
    // Anything else would catch the addresses of other sites too.
    prefixes.retain(|prefix| prefix.contains('@') && prefix.ends_with(['/', ':']));
    prefixes
}
