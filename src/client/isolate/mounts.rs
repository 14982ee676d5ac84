//! What an isolated command sees of the file system.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::{Failure, Result};

/// These folders start empty in the sandbox. Outside, they hold the sockets of key agents, container engines,
/// service managers and terminal multiplexers, any of which would act for the command.
const PRIVATE: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

/// The sandbox's mounts. Every path is canonical. A path that no field covers is read-only, so that the
/// command cannot leave behind a start-up file or a program that later runs outside.
#[derive(Default)]
pub struct View {
    /// The working folder, which is writable.
    pub folder: PathBuf,
    pub writable: Vec<PathBuf>,
    pub hidden: BTreeSet<PathBuf>,
    /// Paths that stay read-only although they are within a writable folder.
    pub read_only: BTreeSet<PathBuf>,
    /// Files, each with the read-only copy that is shown in its place.
    pub replaced: BTreeMap<PathBuf, PathBuf>,
    /// Files, each with the writable copy that is shown in its place. What is written to it is dropped.
    pub scratch_copies: BTreeMap<PathBuf, PathBuf>,
    /// Folders, each with the writable one that is shown in its place.
    pub redirected: BTreeMap<PathBuf, PathBuf>,
    /// Paths that the command needs, which are mounted again if another mount would cover them.
    pub needed: Vec<PathBuf>,
    /// ifmatch's own executable. It is kept read-only, because a later run of it will be given the
    /// passphrase.
    pub program: PathBuf,
}

impl View {
    /// Where the command may write.
    pub fn roots(&self) -> Vec<PathBuf> {
        self.writable.iter().chain([&self.folder]).cloned().collect()
    }

    pub fn check_roots(&self) -> Result<()> {
        // The user's home holds the shell's start-up files, so it is writable only if it is named.
        let is_unnamed_home = |path: &PathBuf| leads_to_home(path) && !self.writable.contains(path);
        let is_refused =
            |path: &&PathBuf| path.parent().is_none() || self.is_hidden(path) || is_unnamed_home(path);
        match self.roots().iter().find(is_refused) {
            Some(path) => Err(Failure::usage(format!(
                "an isolated command may not write to {}; start it in its project's folder, and check --writable",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().chain([&self.folder]).any(|root| path.starts_with(root))
    }

    pub fn is_visible(&self, path: &Path) -> bool {
        !self.is_hidden(path) && !self.is_private(path)
    }

    /// Returns true if the command can change what is really at `path`.
    pub fn is_modifiable(&self, path: &Path) -> bool {
        let is_protected = path.ancestors().any(|above| self.read_only.contains(above));
        self.is_writable(path) && !self.is_hidden(path) && !is_protected
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }

    fn is_private(&self, path: &Path) -> bool {
        private_folders().iter().any(|root| path.starts_with(root)) && !self.is_writable(path)
    }

    /// Returns bubblewrap's mount arguments. The order matters, since each mount covers those before it.
    pub fn arguments(&self) -> Vec<OsString> {
        let is_outermost = |path: &Path| !path.parent().is_some_and(|parent| self.is_hidden(parent));
        let hidden = || self.hidden.iter().filter(|path| !self.is_private(path) && is_outermost(path));
        // Each writable folder above a mount is made a mount point too, so that it cannot be renamed.
        // Otherwise the command could move a folder that holds something hidden or protected, and find it
        // uncovered in its next run, or put another in its place.
        let mounted =
            hidden().chain(&self.read_only).chain(self.replaced.keys()).chain(self.redirected.keys());
        let mounted = mounted.chain(self.scratch_copies.keys());
        let above = mounted.chain([&self.program]).flat_map(|path| path.ancestors().skip(1));
        let roots = self.roots();
        let pinned = above.filter(|path| self.is_writable(path)).chain(roots.iter().map(PathBuf::as_path));
        // The map is sorted by mount point, so that a folder is mounted before what it holds.
        let mut bound: BTreeMap<&Path, &Path> = pinned.map(|path| (path, path)).collect();
        bound.extend(self.redirected.iter().map(|(path, source)| (path.as_path(), source.as_path())));
        for path in &self.read_only {
            bound.entry(path).or_insert(path);
        }

        let mut words = Vec::new();
        let mut add = |option: &str, paths: &[&Path]| {
            words.push(OsString::from(option));
            words.extend(paths.iter().map(OsString::from));
        };
        add("--ro-bind", &[Path::new("/"), Path::new("/")]);
        add("--dev", &[Path::new("/dev")]);
        for path in private_folders() {
            add("--tmpfs", &[&path]);
        }
        for (path, source) in bound {
            let is_named = roots.iter().any(|root| root == path);
            add(if is_named || self.is_modifiable(path) { "--bind" } else { "--ro-bind" }, &[source, path]);
        }
        for (path, copy) in &self.replaced {
            add("--ro-bind", &[copy, path]);
        }
        for (path, copy) in &self.scratch_copies {
            add("--bind", &[copy, path]);
        }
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
        let covered = self.needed.iter().filter(|path| !self.is_visible(path));
        for path in covered.chain([&self.program]) {
            add("--ro-bind", &[path, path]);
        }
        add("--chdir", &[&self.folder]);
        words
    }
}

/// True for the user's home, and for a folder above it such as `/home`. A folder of the user's own is not counted,
/// since a project may keep a throwaway `HOME` inside itself.
fn leads_to_home(folder: &Path) -> bool {
    let Some(home) = std::env::home_dir().and_then(|home| home.canonicalize().ok()) else { return false };
    let is_own = folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
    home == folder || (home.starts_with(folder) && !is_own)
}

fn private_folders() -> Vec<PathBuf> {
    PRIVATE.iter().filter_map(|path| Path::new(path).canonicalize().ok()).collect()
}
