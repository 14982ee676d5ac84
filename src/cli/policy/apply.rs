//! Putting policies into the vault. Until then an edit, by anyone, has no effect.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ifmatch_vault::{Contents, StoredPolicy, Vault};
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use super::files;
use crate::base::Limits;
use crate::base::text::inert;
use crate::cli::output::{BOLD, DIM, GREEN, RED};
use crate::cli::{Exit, Failure, Home, Result, prompt};
use crate::policy::{Catalog, Service};

pub type Policies = BTreeMap<String, StoredPolicy>;

pub fn run(home: &Home, limits: &Limits) -> Result {
    let catalog = files::load(&[home.policies()], limits)?;
    catalog.warnings().0.iter().for_each(|warning| tell!("{warning}\n"));
    let vault = home.unlock()?;
    let (contents, wanted) = (vault.read()?, stored(&catalog));
    if contents.policies == wanted {
        tell!("Nothing has changed.");
        return Ok(Exit::Done);
    }
    show_changes(&contents.policies, &wanted);
    if prompt::has_terminal() && !prompt::agrees("Apply these changes?")? {
        return Err(Failure::new("nothing was applied"));
    }
    // What was shown is what is stored: the files are not read again.
    store(&vault, |policies| *policies = wanted)?;
    catalog.services.iter().for_each(|service| check_secret(service, &contents));
    tell!("Applied. A running server has them within a second.");
    Ok(Exit::Done)
}

/// By file name.
pub fn stored(catalog: &Catalog) -> Policies {
    let name = |service: &Service| {
        Path::new(&service.source.file).file_name().unwrap_or_default().to_string_lossy().into_owned()
    };
    catalog.services.iter().map(|service| (name(service), service.source.policy.clone())).collect()
}

/// Edits the applied policies, unless together they would not load.
pub fn store(vault: &Vault, edit: impl FnOnce(&mut Policies)) -> Result<()> {
    vault.update(|contents| {
        edit(&mut contents.policies);
        let digests: BTreeMap<_, _> = files::applied(contents)?
            .services
            .iter()
            .map(|service| (service.name.clone(), service.digest))
            .collect();
        contents.note("policy_applied", json!({ "services": digests }));
        Ok(())
    })
}

fn show_changes(before: &Policies, after: &Policies) {
    for file in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(file), after.get(file));
        let verb = match (old, new) {
            _ if old == new => continue,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        say!("{BOLD}{}: {verb}{BOLD:#}", inert(file, 200));
        let Some(new) = new else { continue };
        if old.and_then(|old| old.ca_pem.as_ref()) != new.ca_pem.as_ref() {
            say!("{RED}! it trusts other certificate authorities than before{RED:#}");
        }
        // A file that was only saved with other line ends shows no difference.
        let [old, new] =
            [old.map_or("", |old| &old.text), &new.text].map(|text| text.lines().collect::<Vec<_>>());
        let diff = TextDiff::from_slices(&old, &new);
        for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
            say!("{DIM}{}{DIM:#}", hunk.header());
            for change in hunk.iter_changes() {
                let style = match change.tag() {
                    ChangeTag::Insert => GREEN,
                    ChangeTag::Delete => RED,
                    ChangeTag::Equal => DIM,
                };
                say!("{style}{}{}{style:#}", change.tag(), inert(change.value(), usize::MAX));
            }
        }
    }
}

fn check_secret(service: &Service, contents: &Contents) {
    if let Err(problem) = crate::upstream::allowed_secret(service, contents.secrets.get(&service.auth.secret))
    {
        tell!("The service `{}` will not work yet: {problem}.", service.name);
    }
}
