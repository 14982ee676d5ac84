//! What an isolated command sees of the file system.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::cli::{Failure, Result};

/// Each starts empty. They hold the sockets of key agents, container engines, service managers
/// and terminal multiplexers, any of which would act for the command from outside.
const PRIVATE: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

/// Every path is canonical. What is in none of them is read-only, so that the command cannot
/// leave behind a start-up file or a program that later runs outside.
pub struct View {
    /// The working folder, which is writable.
    pub folder: PathBuf,
    pub writable: Vec<PathBuf>,
    pub hidden: BTreeSet<PathBuf>,
    /// Put back where they would be covered.
    pub needed: Vec<PathBuf>,
    /// ifmatch itself, which will one day be given the passphrase.
    pub program: PathBuf,
}

impl View {
    /// For bubblewrap. Each mount covers those before it.
    pub fn arguments(&self) -> Result<Vec<OsString>> {
        let writable: Vec<&Path> = self.writable.iter().chain([&self.folder]).map(PathBuf::as_path).collect();
        let is_hidden = |path: &Path| self.hidden.iter().any(|hidden| path.starts_with(hidden));
        if let Some(path) = writable.iter().find(|path| path.parent().is_none() || is_hidden(path)) {
            return Err(Failure::usage(format!(
                "an isolated command may not write to {}; start it in its project's folder, and check --writable",
                path.display()
            )));
        }
        let is_writable = |path: &Path| writable.iter().any(|root| path.starts_with(root));
        let private: Vec<_> = PRIVATE.iter().filter_map(|path| Path::new(path).canonicalize().ok()).collect();
        let is_private =
            |path: &Path| private.iter().any(|root| path.starts_with(root)) && !is_writable(path);
        let hidden =
            || self.hidden.iter().filter(|path| !is_private(path) && !path.parent().is_some_and(is_hidden));
        // A mount point cannot be renamed. Otherwise the command could move a folder that holds
        // something hidden, and find it uncovered in its next run.
        let above = hidden().chain([&self.program]).flat_map(|path| path.ancestors().skip(1));
        let bound: BTreeSet<&Path> = above.filter(|path| is_writable(path)).chain(writable.clone()).collect();

        let mut words = Vec::new();
        let mut add = |option: &str, paths: &[&Path]| {
            words.push(OsString::from(option));
            words.extend(paths.iter().map(OsString::from));
        };
        add("--ro-bind", &[Path::new("/"); 2]);
        add("--dev", &[Path::new("/dev")]);
        private.iter().for_each(|path| add("--tmpfs", &[path]));
        bound.into_iter().for_each(|path| add("--bind", &[path; 2]));
        add("--proc", &[Path::new("/proc")]);
        if rustix::process::geteuid().is_root() {
            // Root needs no capability to write kernel settings, some of which name programs to run.
            add("--remount-ro", &[Path::new("/proc")]);
        }
        for path in hidden() {
            if path.is_dir() {
                add("--tmpfs", &[path]);
            } else {
                add("--dev-bind", &[Path::new("/dev/null"), path]);
            }
        }
        let covered = self.needed.iter().filter(|path| is_private(path) || is_hidden(path));
        covered.chain([&self.program]).for_each(|path| add("--ro-bind", &[path.as_path(); 2]));
        add("--chdir", &[&self.folder]);
        Ok(words)
    }
}
