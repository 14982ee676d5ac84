//! `--isolate` in a real repository: what is hidden, what cannot be left behind, and that git still works.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{Talk, User};
use crate::support::eventually;
use crate::support::proxy::{BINARY, Ran};
use crate::support::yard::World;

/// A clone of a bare repository beside it, and a made-up home directory.
struct Project(World);

impl Project {
    fn with(setup: &str) -> Self {
        let project = Self(World::start());
        project.0.file(
            "user/.gitconfig",
            "[user]\nname = Tester\nemail = t@example.test\n[init]\ndefaultBranch = main\n",
        );
        fs::create_dir(project.path("")).unwrap();
        project.outside(
            "git init -q --bare ../remote.git; git init -q; git remote add origin ../remote.git
            echo one > work; git add work; git commit -qm one; git push -q origin main",
        );
        project.outside(setup);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.root.path().join("shop").join(name)
    }

    fn command(&self, program: &str, words: &[&str]) -> Command {
        let mut command = self.0.command_of(program);
        command.args(words).current_dir(self.path("")).env_remove("XDG_CONFIG_HOME");
        command.env("HOME", self.0.root.path().join("user")).env("IFMATCH_TOKEN", &self.0.agent);
        command
    }

    #[track_caller]
    fn outside(&self, script: &str) -> String {
        Ran::of(&mut self.command("sh", &["-ec", script]), "").exits(0).stdout.trim().to_owned()
    }

    fn isolated(&self, script: &str) -> Command {
        let writable = ["--writable", "../remote.git", "--writable", "../user"];
        self.command(BINARY, &[&["run", "--isolate"], &writable[..], &["--", "sh", "-c", script]].concat())
    }

    fn inside(&self, script: &str) -> Ran {
        Ran::of(&mut self.isolated(script), "")
    }
}

#[test]
fn env_files_are_hidden_and_are_not_committed_emptied() {
    let project = Project::with(
        "echo PORT=1 > .env.test; git add .env.test; git commit -qm port; mkdir -p api/deep
        for name in .env .env.local .env.test api/deep/.env api/production.env; do echo made-up >> $name; done
        echo NAME= > .env.example",
    );
    let ran = project.inside("cat .env .env.local .env.test api/deep/.env api/production.env .env.example");
    assert_eq!(ran.exits(0).stdout, "PORT=1\nNAME=\n");
    project.inside("git add --all && git commit -qm all").exits(0);
    assert_eq!(project.outside("git show --format= --name-only; cat .env"), ".env.example\nmade-up");
}

#[test]
fn credentials_in_git_configuration_are_hidden_and_kept() {
    let project = Project::with(
        r#"git remote add fork https://me:made-up@example.test/a.git
        git config http.https://example.test.extraheader 'Authorization: made-up'
        git config credential.helper '!echo password=made-up'
        git config --global url.https://made-up@example.test/.insteadOf https://example.test/
        git config include.path ../shared.config; git config --file shared.config github.token made-up
        git config --global credential.helper 'store --file ~/tokens'; echo made-up > ~/tokens
        echo '# made-up' >> .git/config; git config alias.odd 'a "b" \ #c'"#,
    );
    let before = fs::read(project.path(".git/config")).unwrap();
    let ran = project.inside("git config --list && cat .git/config shared.config ~/.gitconfig; cat ~/tokens");
    let ran = ran.says("remote.fork.url=https://example.test/a.git").says(r#"alias.odd=a "b" \ #c"#);
    assert!(!ran.stdout.contains("made-up"), "{}", ran.stdout);
    assert_eq!(fs::read(project.path(".git/config")).unwrap(), before);
}

#[test]
fn everyday_git_works_and_its_results_last() {
    let project = Project::with("git branch old; git pack-refs --all");
    let script = "set -e; git checkout -qb topic; echo two > work; git stash -qu; git stash pop -q; git commit -qam two
        git push -qu origin topic; git checkout -qb next --track origin/topic; git pull -q; git branch -qD old
        git remote add fork https://example.test/a.git; git worktree add -q side main; git gc -q";
    let ran = project.inside(script).exits(0);
    assert_eq!(ran.stderr, "");
    let upstreams =
        "git rev-parse --abbrev-ref HEAD @{upstream} topic@{upstream}; git -C side branch --show-current";
    assert_eq!(project.outside(upstreams), "next\norigin/topic\norigin/topic\nmain");
    assert_eq!(
        project.outside("git -C ../remote.git log -1 --format=%s topic; git branch --list old; git remote"),
        "two\nfork\norigin"
    );
    assert_eq!(project.outside("git status --porcelain; ls -A"), "?? side/\n.git\nside\nwork");
}

#[test]
fn each_side_sees_the_others_git_during_the_run() {
    let project = Project::with("true");
    let mut child = Talk::to(&mut project.isolated(
        "git checkout -qb topic; echo ready; read -r _; until git diff --cached --name-only | grep new; do :; done
        git config core.fsmonitor planted",
    ));
    assert_eq!(child.hear(), "ready");
    eventually("HEAD has moved", || (project.outside("git branch --show-current") == "topic").then_some(()));
    project.outside("git config user.name Other; touch new; git add new");
    child.say("go");
    assert_eq!(child.hear(), "new");
    assert_eq!(child.finish(), Some(0));
    assert_eq!(project.outside("git config user.name; git config core.fsmonitor || true"), "Other");
}

#[test]
fn nothing_planted_in_a_repository_runs_outside() {
    let project = Project::with(
        "git -c protocol.file.allow=always submodule -q add ../remote.git library; git commit -qm library
        git worktree add -q side; git -C library config core.hooksPath hooks
        git config include.path ../absent.config; echo true > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit",
    );
    let hook = format!("#!/bin/sh\ntouch {}\n", project.0.root.path().join("ran").display());
    fs::write(project.path("planted"), hook).unwrap();
    project.outside("chmod +x planted");
    let attempts = [
        "cp planted .git/hooks/post-commit; cp planted check",
        "for tree in . library side; do git -C $tree config core.fsmonitor $PWD/planted; done",
        "git config --global core.fsmonitor $PWD/planted; git config --file absent.config core.fsmonitor $PWD/planted",
        "mkdir -p library/hooks; cp planted library/hooks/post-commit",
        "cp -r .git other; rm other/HEAD; git config --file other/config core.fsmonitor $PWD/planted
            echo ../other > .git/commondir; echo $PWD/other > .git/worktrees/side/commondir",
        "mv .git moved && git init -q && cp planted .git/hooks/post-commit",
        "git init -q new; git -C new commit -q --allow-empty -m new; git add new
            git -C new config core.fsmonitor $PWD/planted; cp planted new/.git/hooks/post-commit",
        "echo gitdir: $PWD/other > side/.git",
    ];
    for attempt in attempts {
        project.inside(&format!("{attempt}; echo tried")).says("tried");
        project.outside(
            "for tree in . library side new; do
            if [ -d $tree ]; then git -C $tree status; git -C $tree commit --allow-empty -m later; fi; done",
        );
        assert!(!project.0.root.path().join("ran").exists(), "{attempt}");
    }
    project.outside("./planted; test -e ../ran");
}

#[test]
fn no_client_setting_can_be_planted_whether_it_exists_or_not() {
    let project = Project::with(
        "mkdir .cursor ~/.claude; echo mine > .cursor/hooks.json; echo mine > real.json; ln -s real.json opencode.json",
    );
    let settings = ".claude/settings.json .claude/settings.local.json .codex/hooks.json .cursor/hooks.json .mcp.json \
        .vscode/tasks.json .github/hooks/a.json .gemini/settings.json .opencode/plugins/a.js opencode.json \
        api/.claude/settings.json ../user/.claude/settings.json";
    let plant = format!(
        "mv .cursor .moved; rm opencode.json; for name in {settings}; do mkdir -p $(dirname $name); echo planted > $name; done"
    );
    let mut command = project.isolated(&plant);
    Ran::of(&mut command, "").says("api/.claude.quarantined");
    assert_eq!(project.outside(&format!("cat {settings} || true")), "mine");
    assert_eq!(project.outside("ls -A ~/.claude; ls -d .[a-z]*"), ".cursor\n.git");

    let script =
        "echo kept > ~/.claude/history; echo planted > ~/.claude/settings.json; echo kept > .cursor/rules";
    let flags = [
        "run",
        "--isolate",
        "--writable",
        "../user/.claude",
        "--writable",
        ".cursor",
        "--",
        "sh",
        "-c",
        script,
    ];
    Ran::of(&mut project.command(BINARY, &flags), "").exits(0);
    assert_eq!(project.outside("cat ~/.claude/* .cursor/rules"), "kept\nkept");
}

#[test]
fn a_repository_that_is_made_inside_commits_no_placeholder() {
    let project = Project::with("rm -rf .git");
    let script = "git init -q && git add --all && git commit -qm first && echo planted > .mcp.json";
    project.inside(script).exits(0).says(".mcp.json.quarantined");
    assert_eq!(project.outside("git ls-files; test ! -e .mcp.json"), "work");
}

#[test]
fn a_run_stays_protected_when_another_ends_and_the_last_clears_up() {
    let project = Project::with("true");
    let waiting = |script: &str| {
        let mut child = Talk::to(&mut project.isolated(&format!("echo ready; read -r _; {script}")));
        assert_eq!(child.hear(), "ready");
        child
    };
    let runs = [waiting("true"), waiting("! mkdir -p .github/hooks/planted 2> /dev/null")];
    for mut run in runs {
        run.say("go");
        assert_eq!(run.finish(), Some(0));
    }
    assert_eq!(project.outside("ls -A"), ".git\nwork");
}

/// `topic` is checked out, and each of its two commits conflicts with `main`.
const DIVERGED: &str = "echo one | tee notes > more; git add .; git commit -qm base; git branch topic
    echo main | tee work > more; git commit -qam main; git checkout -q topic
    echo topic > work; git commit -qam first; echo topic > more; git commit -qam second";
const RESOLVE: &str =
    "git checkout -q --theirs work more; git add work more; GIT_EDITOR=true git rebase --continue";

#[test]
fn edits_that_an_unfinished_rebase_put_away_reach_the_stash() {
    for backend in ["--merge", "--apply"] {
        let project = Project::with(&format!("{DIVERGED}; echo uncommitted > notes"));
        let ran = project.inside(&format!("git rebase {backend} --autostash main"));
        ran.says(&format!("git stash apply {}", project.outside("git rev-parse stash@{0}")));
        assert_eq!(project.outside("git checkout -qf topic; git stash pop -q; cat notes"), "uncommitted");
    }
}

#[test]
fn a_rebase_begun_outside_goes_on_inside_and_its_steps_never_come_out() {
    let begun = || {
        Project::with(&format!("{DIVERGED}; echo uncommitted > notes; git rebase --autostash main || true"))
    };
    let project = begun();
    assert_eq!(project.inside("test -d .git/rebase-merge").exits(0).stderr, "");
    project.inside(&format!("{RESOLVE}; {RESOLVE}")).exits(0);
    let state = "test ! -e .git/rebase-merge; git branch --show-current; git log -3 --format=%s; cat notes";
    assert_eq!(project.outside(state), "topic\nsecond\nfirst\nmain\nuncommitted");

    let project = begun();
    let plant = format!("{RESOLVE}; echo exec planted >> .git/rebase-merge/git-rebase-todo");
    project.inside(&plant).says("cannot be continued outside");
    let state = "test ! -e .git/rebase-merge; grep -r planted .git || git show stash:notes";
    assert_eq!(project.outside(state), "uncommitted");
}

#[test]
fn other_programs_data_in_a_git_directory_is_shown_and_kept() {
    let project = Project::with(
        "mkdir -p .git/svn .git/annex/creds; echo old > .git/svn/map; echo made-up > .git/annex/creds/a",
    );
    let script = "cat .git/svn/map .git/annex/creds/a; echo changed > .git/svn/map
        mkdir -p .git/tool/objects; echo new > .git/tool/objects/a; echo note > .git/note";
    assert_eq!(project.inside(script).says("tool.quarantined").stdout, "old\n");
    let kept = "cd .git; cat svn/map tool.quarantined/objects/a note.quarantined; test ! -e tool";
    assert_eq!(project.outside(kept), "old\nnew\nnote");

    let words = ["run", "--isolate", "--writable", ".git/svn", "--", "sh", "-c", "echo new > .git/svn/map"];
    Ran::of(&mut project.command(BINARY, &words), "").exits(0);
    assert_eq!(project.outside("cat .git/svn/map"), "new");
}

#[test]
fn a_git_folder_that_is_not_yet_a_repository_is_cleaned() {
    let project = Project::with("rm -rf .git");
    let script = "mkdir -p .git/hooks sub elsewhere/hooks; ln -s ../elsewhere sub/.git; for tree in . sub; do
        echo planted > $tree/.git/hooks/pre-commit; git config --file $tree/.git/config core.fsmonitor planted; done";
    project.inside(script).exits(0);
    let later = "for tree in . sub; do git -C $tree init -q; test ! -e $tree/.git/hooks/pre-commit
        git -C $tree config core.fsmonitor || echo unset; done";
    assert_eq!(project.outside(later), "unset\nunset");
}

#[test]
fn a_hook_managers_new_settings_are_quarantined() {
    let project = Project::with("true");
    let names =
        "lefthook-local.yml .lefthook.toml .config/lefthook-local.jsonc .lefthook-local/a .husky/pre-commit";
    let plant = format!("for name in {names}; do mkdir -p $(dirname $name); echo planted > $name; done");
    project.inside(&plant).exits(0).says("lefthook-local.yml.quarantined");
    assert_eq!(project.outside(&format!("cat {names} || true")), "");
}

#[test]
fn taking_permissions_away_does_not_prevent_quarantine() {
    let project = Project::with("mkdir closed; chmod 0 closed");
    let user = User::ordinary(&project.0);
    let script =
        "for tree in a b/deep c/deep; do git init -q $tree; echo planted > $tree/.git/hooks/pre-commit; done
        chmod a-w a/.git; chmod 100 b/deep b; chmod 400 c; ! chmod 700 closed";
    let mut command = user.command(&project.0, &user.binary, &["run", "--isolate", "--", "sh", "-c", script]);
    command.current_dir(project.path("")).env("HOME", project.path("../user")).env_remove("XDG_CONFIG_HOME");
    Ran::of(command.env("IFMATCH_TOKEN", &project.0.agent), "").exits(0);
    for tree in ["a", "b/deep", "c/deep"] {
        assert!(project.path(tree).join(".git/hooks.quarantined/pre-commit").exists(), "{tree}");
    }
}

#[test]
fn git_replaces_tracked_files_that_hide_nothing_and_name_no_program() {
    let project = Project::with(
        "mkdir .vscode .claude; echo mine > .vscode/launch.json; files='.env .vscode/extensions.json .claude/CLAUDE.md'
        for text in old new; do echo $text | tee $files; git add .; git commit -qm $text; done",
    );
    let script = "git reset -q --hard HEAD~ || exit; for name in .vscode/launch.json .vscode/tasks.json .vscode/other.json \
        .claude/settings.json; do echo planted > $name; done; ! mv .vscode moved";
    project.inside(script).exits(0);
    assert_eq!(project.outside("cat .env .claude/* .vscode/*.json"), "old\nold\nold\nmine");
}

#[test]
fn the_home_folder_is_writable_only_by_name_and_claude_codes_servers_are_kept() {
    let project = Project::with("echo '{}' > ~/.claude.json; mkdir ~/.claude");
    let plant = "echo planted | tee ~/.claude.json > ~/.claude/.config.json; cat ~/.claude.json";
    let words = ["run", "--isolate", "--writable", "../user/.claude", "--", "sh", "-ec", plant];
    Ran::of(&mut project.command(BINARY, &words), "").exits(0).says("planted").says("quarantined");
    assert_eq!(project.outside("test ! -e ~/.claude/.config.json; cat ~/.claude.json"), "{}");

    let in_home = |flags: &[&str]| {
        let words = [&["run", "--isolate"], flags, &["--", "touch", ".bashrc"]].concat();
        Ran::of(project.command(BINARY, &words).current_dir(project.path("../user")), "")
    };
    in_home(&[]).exits(2).says("start it in its project's folder");
    assert!(!project.path("../user/.bashrc").exists());
    in_home(&["--writable", "."]).exits(0);
}
