//! `ifmatch run` on a terminal, and `--isolate` with the real bubblewrap.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use rustix::termios::{LocalModes, tcgetattr};

use crate::common::terminal::{Terminal, resize};
use crate::common::{Talk, User, labelled_sessions};
use crate::support::proxy::{BINARY, Ran};
use crate::support::yard::World;

/// All of them made up, in a made-up home directory.
const SECRETS: [&str; 6] = [
    "user/.aws/credentials",
    "user/.ssh/id_ed25519",
    "user/.git-credentials",
    "user/.config/gh/hosts.yml",
    "clusters/production.yaml",
    "project/.env",
];

/// The working folder holds the home and every secret, so only the hiding protects them.
struct Scene {
    world: World,
    user: User,
}

impl Scene {
    fn start(user: fn(&World) -> User, listen: fn(&World) -> String) -> Self {
        let mut world = World::stopped(|policy| policy);
        for name in SECRETS {
            world.file(name, "made up");
        }
        let user = user(&world);
        let serve = user.command(&world, &user.binary, &["serve", "--listen", &listen(&world)]);
        world.start_with(serve);
        Self { world, user }
    }

    fn plain() -> Self {
        Self::start(|_| User::current(), |_| "127.0.0.1:0".into())
    }

    /// `ifmatch run` around a shell script, in which `$0` is ifmatch.
    fn shell(&self, flags: &[&str], script: &str) -> Command {
        let (root, binary) = (self.world.root.path(), &self.user.binary);
        let words = [&["run"], flags, &["--", "sh", "-c", script, binary]].concat();
        let mut command = self.user.command(&self.world, binary, &words);
        command
            .env("IFMATCH_TOKEN", &self.world.agent)
            .env("HOME", root.join("user"))
            .env("PATH", "/usr/bin:/bin");
        command.env("KUBECONFIG", root.join("clusters/production.yaml")).env("LC_ALL", "C");
        command
    }

    fn isolated(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(&["--isolate"], script), "")
    }

    fn hides_every_secret_while_calls_work(&self) {
        let process = format!("/proc/{}", self.world.pid().as_raw_nonzero());
        for path in SECRETS.into_iter().chain(["home/vault", "home/ledger.db", "passphrase"]) {
            let read = format!("head -c 1 {path} | wc -c");
            assert_eq!(Ran::of(&mut self.shell(&[], &read), "").stdout.trim(), "1", "{path}");
            assert_eq!(self.isolated(&read).exits(0).stdout.trim(), "0", "{path}");
        }
        self.isolated(&format!("true < {process}/mem")).says("No such file");
        self.isolated("grep CapEff /proc/self/status").says("0000000000000000");
        self.isolated("umount home; cat home/vault").exits(1).says("No such file");
        self.isolated("mv user/.config user/moved").exits(1).says("busy");
        self.isolated(r#"test -w "$0" || test -w /etc || test -w /proc/sys/kernel/core_pattern"#).exits(1);
        self.isolated("echo kept > project/notes && echo private > /tmp/notes").exits(0);
        assert!(self.world.root.path().join("project/notes").exists());

        self.isolated(r#""$0" call yard.get_server team=green id=s1"#).exits(0).says("running");
        let change = r#""$0" call yard.delete_server team=green id=s1 --json; read -r code
            "$0" call yard.delete_server team=green id=s1 --confirm "$code""#;
        let mut child = Talk::to(&mut self.shell(&["--isolate"], change));
        let card: serde_json::Value = serde_json::from_str(&child.hear()).unwrap();
        self.world.decide(card["id"].as_str().unwrap(), "approve");
        child.say(card["confirm"].as_str().unwrap());
        assert_eq!(child.finish(), Some(0));
        self.world.assert_sent(1);
    }
}

#[test]
fn an_ordinary_users_child_reads_no_secret_and_its_calls_work() {
    Scene::start(|world| User::ordinary(world), |_| "127.0.0.1:0".into())
        .hides_every_secret_while_calls_work();
}

/// In a container, this user is root.
#[test]
fn this_users_child_reads_no_secret_and_reaches_a_socket_in_the_hidden_home() {
    Scene::start(|_| User::current(), |world| format!("unix:{}/agents.sock", world.home().display()))
        .hides_every_secret_while_calls_work();
}

#[test]
fn credentials_in_variables_are_dropped_unless_kept() {
    let scene = Scene::plain();
    let mut command = scene.shell(&["--isolate", "--keep-env", "NPM_TOKEN"], "cat /proc/[0-9]*/environ; env");
    let dropped = ["AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "SSH_AUTH_SOCK", "PGPASSWORD", "stripe_api_key"];
    let kept = ["NPM_TOKEN", "ANTHROPIC_API_KEY", "EDITOR"];
    command.envs(dropped.map(|name| (name, "made-up-secret"))).envs(kept.map(|name| (name, "kept")));
    let seen = Ran::of(&mut command, "").stdout;
    assert!(!seen.contains("made-up-secret") && !seen.contains(&scene.world.agent));
    assert!(kept.iter().all(|name| seen.contains(&format!("{name}=kept"))));
}

#[test]
fn hide_adds_a_file_and_only_remarks_on_a_missing_one() {
    let scene = Scene::plain();
    scene.world.file("notes", "made up");
    let mut command = scene.shell(&["--isolate", "--hide", "notes", "--hide", "absent"], "cat notes");
    assert_eq!(Ran::of(&mut command, "").exits(0).says("no absent to hide").stdout, "");
}

#[test]
fn signals_and_exit_codes_pass_through_the_sandbox() {
    let scene = Scene::plain();
    scene.isolated("exit 42").exits(42);
    for signal in [Signal::TERM, Signal::INT] {
        let script = "trap 'exit 7' TERM INT; echo ready; while :; do sleep 0.05; done";
        let mut child = Talk::to(&mut scene.shell(&["--isolate"], script));
        assert_eq!(child.hear(), "ready");
        child.signal(signal);
        assert_eq!(child.finish(), Some(7));
    }
    assert!(labelled_sessions(&scene.world).is_empty());
}

#[test]
fn the_child_has_a_working_terminal_that_is_not_the_users() {
    let scene = Scene::plain();
    let script = r#"trap 'echo "size $(stty size)"' WINCH; trap 'echo goodbye; exit 5' INT
        echo "device $(stat -L -c %r /dev/stdin) size $(stty size)"; read -r word < /dev/tty; echo "heard $word"
        stty -echo; while :; do sleep 0.05; done"#;
    let mut terminal = Terminal::run(scene.shell(&["--isolate"], script));
    terminal.shows("size 30 100");
    let users =
        rustix::fs::stat(rustix::pty::ptsname(&terminal.keyboard, Vec::new()).unwrap()).unwrap().st_rdev;
    let childs: u64 = terminal.screen().split(' ').nth(1).unwrap().parse().unwrap();
    assert_ne!(childs, users);
    terminal.types("hello\r");
    terminal.shows("heard hello");
    resize(&terminal.keyboard, 72);
    terminal.signal(Signal::WINCH);
    terminal.shows("size 30 72");
    terminal.types("\x03");
    assert_eq!(terminal.finish(), Some(5));
    terminal.shows("goodbye");
    assert!(
        tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON)
    );
}

#[test]
fn ctrl_c_reaches_the_child_once_and_run_outlives_it() {
    let world = World::start();
    // Signals are delivered in order of number, so every SIGINT has been counted by the SIGUSR1.
    let count = "import os, signal as s
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGUSR1]); print('ready', flush=True)
while (got := s.sigwaitinfo([s.SIGINT, s.SIGUSR1])).si_signo == s.SIGINT:
    print('from run' if got.si_pid else 'typed', flush=True)
print('done')";
    let mut command = world.command_of("setsid");
    command.args(["--ctty", BINARY, "run", "--", "python3", "-c", count]).env("IFMATCH_TOKEN", &world.agent);
    let mut terminal = Terminal::run(command);
    terminal.shows("ready");
    terminal.types("\x03");
    terminal.shows("typed");
    terminal.signal(Signal::USR1);
    assert_eq!(terminal.finish(), Some(0));
    terminal.shows("done");
    assert!(!terminal.screen().contains("from run"));
}

#[test]
fn it_does_not_start_in_the_users_home_or_above_it() {
    let scene = Scene::start(|world| User::ordinary(world), |_| "127.0.0.1:0".into());
    let home = scene.world.root.path().join("user");
    for (folder, home) in [(&*home, &*home), (Path::new("/usr"), Path::new("/usr/share"))] {
        let mut command = scene.shell(&["--isolate"], "true");
        Ran::of(command.current_dir(folder).env("HOME", home), "").exits(2).says("may not write to");
    }
    Ran::of(scene.shell(&["--isolate", "--writable", "."], "true").current_dir(&home), "").exits(0);
}

#[test]
fn where_it_cannot_isolate_it_runs_nothing() {
    let scene = Scene::plain();
    let refused = |command: &mut Command, code, words| drop(Ran::of(command, "").exits(code).says(words));
    let (touch, root) = ("echo > ran", scene.world.root.path());
    refused(&mut scene.shell(&["--isolate", "--writable", "/"], touch), 2, "may not write to /");
    refused(&mut scene.shell(&["--isolate", "--hide", "."], touch), 2, "may not write");
    let failing = scene.world.file("bin/bwrap", "#!/bin/sh\nexit 1\n");
    fs::set_permissions(failing, fs::Permissions::from_mode(0o755)).unwrap();
    refused(scene.shell(&["--isolate"], touch).env("PATH", root.join("bin")), 1, "cannot isolate");
    assert!(!root.join("ran").exists() && labelled_sessions(&scene.world).is_empty());
}
