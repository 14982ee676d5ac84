//! The one place where policies are read from disk or from the vault.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ifmatch_vault::{Contents, StoredPolicy};

use crate::base::Limits;
use crate::policy::{Catalog, Problem, Report, Service, Source};
use crate::upstream::client_config;

/// Samples for `policy drill` lie beside their policy, under its name with this in place of `.yaml`.
pub const DRILL_SUFFIX: &str = ".drill.yaml";

/// Loads files, and the policies in folders.
pub fn load(paths: &[PathBuf], limits: &Limits) -> Result<Catalog, Report> {
    let mut loaded = Vec::new();
    for path in paths {
        match if path.is_dir() { policies_in(path) } else { Ok(vec![path.clone()]) } {
            Ok(files) => loaded.extend(files.iter().map(|file| load_file(file, limits))),
            Err(error) => loaded.push(Err(problem(path, &format!("cannot read this folder: {error}")))),
        }
    }
    Catalog::from_loaded(loaded)
}

/// The policies that were applied.
pub fn applied(contents: &Contents) -> Result<Catalog, Report> {
    Catalog::load(
        contents.policies.iter().map(|(file, policy)| Source { file: file.clone(), policy: policy.clone() }),
    )
}

pub fn load_file(path: &Path, limits: &Limits) -> Result<Service, Report> {
    load_text(path, read_text(path, limits).map_err(|cause| problem(path, &cause))?, limits)
}

/// As if `text` stood at `path`, from where a relative `ca_file` is found.
pub fn load_text(path: &Path, text: String, limits: &Limits) -> Result<Service, Report> {
    let service = Service::load(Source {
        file: path.display().to_string(),
        policy: StoredPolicy { text, ca_pem: None },
    })?;
    let Some(ca_file) = &service.ca_file else { return Ok(service) };
    let ca_path = path.with_file_name(ca_file);
    let unusable = |cause: String| problem(path, &format!("`ca_file` {}: {cause}", ca_path.display()));
    let pem = read_text(&ca_path, limits).map_err(unusable)?.trim_start_matches('\u{feff}').to_owned();
    client_config(Some(&pem), None).map_err(|error| unusable(error.to_string()))?;
    Ok(service.with_ca(pem))
}

/// A bounded UTF-8 file. The error is its cause and fix.
pub fn read_text(path: &Path, limits: &Limits) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(limits.policy_bytes as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read it: {error}"))? > limits.policy_bytes {
        return Err(format!(
            "it is over the limit `policy_bytes` of {}; split it into several services",
            limits.policy_bytes
        ));
    }
    String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it again with that encoding".to_owned())
}

/// Passes over hidden files, which include editors' lock and swap files and a ConfigMap's `..data`.
fn policies_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_policy = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        (name.ends_with(".yaml") || name.ends_with(".yml"))
            && !name.starts_with(['.', '#', '~'])
            && !name.ends_with(DRILL_SUFFIX)
            && !path.is_dir()
    };
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(is_policy);
    paths.sort();
    Ok(paths)
}

fn problem(path: &Path, message: &str) -> Report {
    Problem::in_file(&path.display().to_string(), message).into()
}
