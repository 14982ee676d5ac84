//! The policies that ship in the binary, and `policy add`, which makes one an ordinary file.

mod index;
mod settings;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ifmatch_vault::{StoredPolicy, Vault};
use serde_json::json;

use super::{apply, files};
use crate::base::Limits;
use crate::base::text::{inert, suggest};
use crate::cli::output::{Format, say_json, say_table};
use crate::cli::{Exit, Failure, Home, Result, entries, prompt};
use crate::policy::{Service, Source, grammar};
use crate::upstream::allowed_secret;
use index::{PACKS, Pack};
use settings::Setting;

/// Each pack's first line points editors at this file.
const SCHEMA_FILE: &str = "policy.schema.json";

#[derive(clap::Args)]
pub struct Add {
    /// The provider to guard
    #[arg(value_parser = pack())]
    pack: &'static Pack,
    /// A setting; separate a list's items with commas. `ifmatch policy list` shows each pack's
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = assignment)]
    given: Vec<(String, String)>,
}

impl Add {
    pub fn run(self, home: &Home) -> Result {
        let pack = self.pack;
        let file = format!("{}.yaml", pack.name);
        let path = home.policies().join(&file);
        // Before any question, so that no answer is typed in vain.
        let vault = home.locked()?;
        refuse_to_lose_edits(pack, &path)?;
        let service = files::load_text(&path, settings::write(pack, &self.settings()?), &Limits::default())?;

        let vault = vault.unlock(&prompt::passphrase()?)?;
        // What is stored is what was built here, whatever else the folder holds.
        apply::store(&vault, |policies| drop(policies.insert(file, service.source.policy.clone())))?;
        fs::create_dir_all(home.policies()).map_err(Failure::at(&home.policies()))?;
        replace(&path, &service.source.policy.text)?;
        replace(&path.with_file_name(SCHEMA_FILE), &format!("{:#}\n", grammar::json_schema()))?;
        tell!("Wrote and applied {}, with {} operations.", path.display(), service.actions.len());
        provide_secret(pack, &service, &vault)?;
        tell!(
            "\nNext: `ifmatch connect claude-code` (or codex, cursor, vscode).\n\
             For an agent without MCP: `ifmatch agent add NAME --allow '{}.*'`.",
            pack.name
        );
        Ok(Exit::Done)
    }

    fn settings(&self) -> Result<Vec<Setting>> {
        let mut settings = settings::of(self.pack);
        let names: Vec<_> = settings.iter().map(|setting| setting.name).collect();
        for (n, (key, text)) in self.given.iter().enumerate() {
            let setting = settings.iter_mut().find(|setting| setting.name == key).ok_or_else(|| {
                Failure::usage(format!("there is no setting `{}`; {}", inert(key, 64), suggest(key, &names)))
            })?;
            if self.given[..n].iter().any(|(earlier, _)| earlier == key) {
                return Err(Failure::usage(format!(
                    "`{key}` is set twice; set it once, with commas between a list's items"
                )));
            }
            setting.set(text)?;
        }
        let missing =
            settings.iter_mut().filter(|setting| self.given.iter().all(|(key, _)| key != setting.name));
        if prompt::has_terminal() {
            missing.into_iter().try_for_each(Setting::ask)?;
            return Ok(settings);
        }
        let wanted = |setting: &mut Setting| format!("\n  --set {}=…  {}", setting.name, setting.help);
        match missing.filter(|setting| setting.required).map(wanted).collect::<String>() {
            wanted if wanted.is_empty() => Ok(settings),
            wanted => Err(Failure::usage(format!("the pack `{}` also needs:{wanted}", self.pack.name))),
        }
    }
}

pub fn list(format: Format) -> Result {
    let load = |pack: &Pack| {
        Service::load(Source {
            file: pack.name.into(),
            policy: StoredPolicy { text: pack.text.into(), ca_pem: None },
        })
    };
    let services = PACKS.iter().map(load).collect::<std::result::Result<Vec<_>, _>>()?;
    let packs = PACKS.iter().zip(&services);
    if format.json {
        let item = |(pack, service): (&Pack, &Service)| {
            let operations: Vec<_> = service.actions.iter().map(|action| &action.name).collect();
            json!({
                "name": pack.name, "description": service.description, "settings": settings::of(pack),
                "secret": pack.secret, "privileges": pack.privileges, "operations": operations,
            })
        };
        return say_json(&json!({ "items": packs.map(item).collect::<Vec<_>>() }));
    }
    let shown = |setting: &Setting| {
        if setting.required { setting.name.into() } else { format!("[{}]", setting.name) }
    };
    let row = |(pack, service): (&Pack, &Service)| {
        let settings: Vec<_> = settings::of(pack).iter().map(shown).collect();
        [pack.name.to_owned(), service.description.clone(), settings.join(" ")]
    };
    say_table(["pack", "guards", "settings"], packs.map(row));
    Ok(Exit::Done)
}

/// Adding a pack again may change its settings, and nothing else.
fn refuse_to_lose_edits(pack: &Pack, path: &Path) -> Result<()> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        || files::read_text(path, &Limits::default()).is_ok_and(|text| settings::only_difference(pack, &text))
    {
        return Ok(());
    }
    Err(Failure::new(format!(
        "{} exists and differs from the pack; edit it and run `ifmatch policy apply`, or move it away first",
        path.display()
    )))
}

/// By renaming, so that a link left in the folder is replaced and not followed.
fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        fs::write(file.path(), text)?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(Failure::at(path))
}

fn provide_secret(pack: &Pack, service: &Service, vault: &Vault) -> Result<()> {
    let name = pack.name;
    let Err(problem) = allowed_secret(service, vault.read()?.secrets.get(name)).map(drop) else {
        tell!("The stored `{name}` stays its credential; `ifmatch secret set` replaces that.");
        return Ok(());
    };
    tell!("\nThe secret is {}.\nIt needs no more than {}.\n", pack.secret, pack.privileges);
    let origins: Vec<_> = service.origins().into_iter().cloned().collect();
    let places = origins.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
    match prompt::secret_if_any(&format!("Secret, to be sent only to {places}: "))? {
        Some(secret) => {
            entries::set_secret(vault, name, secret, &origins)?;
            tell!("Stored `{name}`.");
        }
        None => tell!("The service will not work yet: {problem}."),
    }
    Ok(())
}

fn pack() -> impl TypedValueParser<Value = &'static Pack> {
    PossibleValuesParser::new(PACKS.iter().map(|pack| pack.name))
        .try_map(|name| PACKS.iter().find(|pack| pack.name == name).ok_or("there is no such pack"))
}

fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
