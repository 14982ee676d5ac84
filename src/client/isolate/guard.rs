//! Keeping an isolated command from reading its project's secrets, and from leaving settings that run
//! a program outside later. What is there at the start is protected by mounts. What the command adds
//! elsewhere, where no mount could foresee it, is quarantined when it ends.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::git::PrivateGitDir;
use super::mounts::View;
use super::placeholder::{Blank, Placeholder};
use super::quarantine::quarantine;
use super::scan::Scan;
use super::{access, clients, git};
use crate::base::{Failure, Result};

pub struct Guard {
    pub view: View,
    /// Where the copies that the command sees are kept.
    scratch: PathBuf,
    before: Scan,
    /// Protected paths, as the programs that read them spell them. A link among them can still be replaced.
    protected_names: BTreeSet<PathBuf>,
    /// Settings folders whose entries are protected one by one, so that git can replace the plain ones.
    partly_protected: BTreeSet<PathBuf>,
    placeholders: Vec<Placeholder>,
    git_dirs: Vec<PrivateGitDir>,
}

impl Guard {
    /// Adds the hiding and the protection to `view`.
    pub fn prepare(view: View, scratch: &Path) -> Result<Self> {
        let mut before = Scan::of(&view.roots(), &view.hidden);
        // A monorepo keeps its `.git` and other `.env` files outside the package that is being worked on.
        let user = std::env::home_dir();
        for folder in view.folder.ancestors().skip(1).chain(user.as_deref()) {
            before.look_in(folder);
        }
        let repository = view.folder.ancestors().find(|folder| before.work_trees.contains(*folder));
        if let Some(top) = repository
            && top != view.folder
            && Some(top) != user.as_deref()
        {
            before.env_files.extend(Scan::of(&[top.to_owned()], &view.hidden).env_files);
        }
        let mut guard = Self {
            view,
            scratch: scratch.to_owned(),
            before,
            protected_names: BTreeSet::new(),
            partly_protected: BTreeSet::new(),
            placeholders: Vec::new(),
            git_dirs: Vec::new(),
        };
        // Unreadable folders become read-only. Otherwise the command could make one readable, write in it,
        // and leave it looking as it did.
        let unreadable = guard.before.unreadable.iter().filter(|folder| guard.view.is_modifiable(folder));
        guard.view.read_only.extend(unreadable.cloned().collect::<Vec<_>>());
        guard.protect_client_settings()?;
        guard.hide_env_files()?;
        guard.protect_git()?;
        Ok(guard)
    }

    /// Syncs git's files between the real and the private directories. A file that fails is tried again at
    /// the next call.
    pub fn sync_git_dirs(&mut self) {
        for git_dir in &mut self.git_dirs {
            let _ = git_dir.mirror.sync();
        }
    }

    /// Quarantines what the command left that could run a program. Call this once every process in the
    /// sandbox has ended. One failure does not stop the other steps.
    pub fn finish(mut self) -> Result<()> {
        // The first scan restores access to git's directories. The second also sees what was kept from them.
        self.scan_again();
        let mut outcomes: Vec<_> =
            std::mem::take(&mut self.git_dirs).into_iter().flat_map(PrivateGitDir::finish).collect();
        let after = self.scan_again();
        // A `.git` that is not yet a repository counts, since `git init` keeps its hooks and configuration.
        let dot_gits = after.work_trees.iter().filter_map(|folder| folder.join(".git").canonicalize().ok());
        let mut git_dirs = after.git_dirs.clone();
        git_dirs.extend(dot_gits.filter(|path| path.is_dir() && self.view.is_modifiable(path)));
        for git_dir in git_dirs.difference(&self.before.git_dirs) {
            outcomes.push(git::make_harmless(git_dir, &after.git_dirs));
        }
        let mut settings = &after.client_settings - &self.partly_protected;
        settings.extend(self.partly_protected.iter().flat_map(|folder| access::entries(folder)));
        settings.retain(|name| !clients::is_plain(name));
        for name in settings.union(&self.protected_names) {
            if self.is_unprotected(name) {
                outcomes.push(quarantine(name));
            }
        }
        for folder in after.unreadable.difference(&self.before.unreadable) {
            outcomes.push(quarantine(folder));
        }
        // Every failure is reported, since any of them may say where some of the user's data is.
        let messages: Vec<_> =
            outcomes.into_iter().filter_map(Result::err).map(|failure| failure.message).collect();
        if messages.is_empty() { Ok(()) } else { Err(Failure::new(messages.join("\n"))) }
    }

    fn scan_again(&self) -> Scan {
        let may_restore = |folder: &Path| !self.before.unreadable.contains(folder);
        Scan::restoring_access(&self.view.roots(), &self.view.hidden, may_restore)
    }

    fn protect_client_settings(&mut self) -> Result<()> {
        let mut projects = self.view.writable.clone();
        projects.retain(|root| self.before.work_trees.contains(root));
        projects.push(self.view.folder.clone());
        let mut expected: Vec<_> = projects.iter().flat_map(|project| clients::in_project(project)).collect();
        // Outside a repository no placeholder file is made, since a new repository would commit it. Such a
        // file is quarantined at the end instead.
        expected.retain(|(name, blank)| matches!(blank, Blank::Folder) || self.is_in_repository(name));
        for (name, blank) in expected.into_iter().chain(clients::of_user()) {
            self.protect_setting(&name, Some(blank))?;
        }
        for name in self.before.client_settings.clone() {
            self.protect_setting(&name, None)?;
        }
        for name in clients::claude_state() {
            match name.canonicalize() {
                Ok(path) if self.view.is_visible(&path) && !self.view.writable.contains(&path) => {
                    let copy = self.scratch_file(&fs::read(&path).map_err(Failure::at(&path))?)?;
                    self.view.scratch_copies.insert(path, copy);
                }
                Ok(_) => {}
                Err(_) => self.protect(&name, None)?,
            }
        }
        Ok(())
    }

    /// Protects a settings file or folder. A folder that holds a plain file is protected entry by entry: git
    /// replaces a file by removing it, so the folder itself must stay writable.
    fn protect_setting(&mut self, name: &Path, blank: Option<Blank>) -> Result<()> {
        let is_named = self.view.writable.iter().any(|path| path == name);
        let may_divide = !is_named && self.view.is_modifiable(name) && self.is_in_repository(name);
        if !may_divide {
            return self.protect(name, blank);
        }
        let Some(usual) = clients::beside_plain_files(name) else {
            return self.protect(name, blank);
        };
        if !self.partly_protected.insert(name.to_owned()) {
            return Ok(());
        }
        for (path, blank) in usual {
            self.protect(&path, Some(blank))?;
        }
        for path in access::entries(name) {
            if !clients::is_plain(&path) {
                self.protect(&path, None)?;
            }
        }
        Ok(())
    }

    /// Covers each `.env` file with a regular file, since `git add` fails on a device such as `/dev/null`. A
    /// tracked file shows its staged contents: the command can read those anyway, and would otherwise commit
    /// the file emptied.
    fn hide_env_files(&mut self) -> Result<()> {
        for name in self.before.env_files.clone() {
            let Ok(path) = name.canonicalize() else { continue };
            if self.view.is_visible(&path) && !self.view.writable.contains(&path) {
                let staged = if self.is_in_repository(&path) { git::staged_contents(&path)? } else { None };
                // A file that equals its staged contents is left alone. A mount would hide nothing, and would
                // keep git from replacing the file.
                let is_as_staged = staged.is_some() && path.is_file() && fs::read(&path).ok() == staged;
                if !is_as_staged {
                    self.replace(&path, &staged.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    fn protect_git(&mut self) -> Result<()> {
        let mut git_dirs = self.before.git_dirs.clone();
        let mut work_trees = self.before.work_trees.clone();
        work_trees.retain(|folder| self.view.is_visible(&folder.join(".git")));
        for work_tree in &work_trees {
            git_dirs.extend(git::dirs_of(work_tree));
            let dot_git = work_tree.join(".git");
            if dot_git.is_file() {
                self.protect(&dot_git, None)?;
            }
            for name in git::hook_manager_settings() {
                self.protect(&work_tree.join(name), None)?;
            }
        }
        git_dirs.retain(|git_dir| self.view.is_visible(git_dir));

        let configuration = git::Configuration::read(&git_dirs, &work_trees)?;
        self.view
            .hidden
            .extend(configuration.credential_files.iter().filter_map(|file| file.canonicalize().ok()));
        for folder in &configuration.hook_folders {
            self.protect(folder, Some(Blank::Folder))?;
        }
        for (name, config) in &configuration.files {
            if git_dirs
                .iter()
                .any(|git_dir| self.view.is_modifiable(git_dir) && git::is_own_config(git_dir, name))
            {
                continue;
            }
            self.protect(name, Some(Blank::File("")))?;
            if let Ok(path) = name.canonicalize()
                && path.is_file()
                && self.view.is_visible(&path)
            {
                self.replace(&path, &config.without_credentials().to_bytes())?;
            }
        }

        git_dirs.retain(|git_dir| self.view.is_modifiable(git_dir));
        for git_dir in git_dirs {
            let own_trees = work_trees.iter().filter(|work_tree| git::dirs_of(work_tree).contains(&git_dir));
            let ignored: Vec<_> =
                own_trees.flat_map(|work_tree| self.masked_paths_below(work_tree)).collect();
            let private = PrivateGitDir::create(&git_dir, &self.scratch, &ignored)?;
            private.mount_in(&mut self.view);
            self.git_dirs.push(private);
        }
        Ok(())
    }

    /// Makes `name` read-only, unless `--writable` names it. If it is missing, `blank` stands in for it; with
    /// no `blank`, whatever appears there is quarantined at the end.
    fn protect(&mut self, name: &Path, blank: Option<Blank>) -> Result<()> {
        if let Some(blank) = blank
            && self.can_be_created(name)
        {
            match Placeholder::hold(name, blank) {
                Ok(placeholder) => self.placeholders.extend(placeholder),
                // Whatever the command does to create it after all is quarantined at the end.
                Err(error) if is_refusal(error.kind()) => {}
                Err(error) => return Err(Failure::at(name)(error)),
            }
        }
        self.protected_names.insert(name.to_owned());
        let Ok(path) = name.canonicalize() else { return Ok(()) };
        if self.view.writable.contains(&path) {
            return Ok(());
        }
        // A hook is often a link to a script in the project, so whatever a folder's entries lead to is
        // protected too.
        let mut targets: Vec<_> =
            access::entries(&path).iter().filter_map(|entry| entry.canonicalize().ok()).collect();
        targets.retain(|target| !target.starts_with(&path));
        targets.push(path);
        for target in targets {
            if self.view.is_writable(&target) && self.view.is_visible(&target) {
                self.view.read_only.insert(target);
            }
        }
        Ok(())
    }

    /// Shows `contents` in place of the file, read-only.
    fn replace(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        let copy = self.scratch_file(contents)?;
        self.view.replaced.insert(path.to_owned(), copy);
        Ok(())
    }

    fn scratch_file(&self, contents: &[u8]) -> Result<PathBuf> {
        let (mut file, path) = tempfile::NamedTempFile::new_in(&self.scratch)?.keep()?;
        file.write_all(contents).map_err(Failure::at(&path))?;
        Ok(path)
    }

    fn is_in_repository(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.before.work_trees.contains(folder))
    }

    fn can_be_created(&self, name: &Path) -> bool {
        let nearest = name.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok());
        nearest.is_some_and(|folder| self.view.is_modifiable(&folder))
    }

    /// Returns true if `name` now leads to something that the command could write.
    fn is_unprotected(&self, name: &Path) -> bool {
        name.canonicalize()
            .is_ok_and(|path| self.view.is_modifiable(&path) && !self.view.writable.contains(&path))
    }

    /// The placeholders and hidden files in a work tree, which `git add --all` must not take for the
    /// project's.
    fn masked_paths_below(&self, work_tree: &Path) -> Vec<PathBuf> {
        let placeholders = self.placeholders.iter().map(|placeholder| &placeholder.path);
        let paths = placeholders.chain(self.view.replaced.keys()).chain(&self.view.hidden);
        paths.filter_map(|path| path.strip_prefix(work_tree).ok()).map(Path::to_owned).collect()
    }
}

fn is_refusal(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, PermissionDenied | ReadOnlyFilesystem | NotADirectory)
}
