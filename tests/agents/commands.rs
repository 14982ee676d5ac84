//! `run` and `call`, and the privacy of the server's process.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::{Talk, as_agent, hold, labelled_sessions};
use crate::support::eventually;
use crate::support::proxy::{BINARY, Ran};
use crate::support::yard::World;

fn mode(path: impl AsRef<std::path::Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn run_hands_over_a_session_and_nothing_more() {
    let world = World::start();
    let run = |words: &[&str]| {
        Ran::of(as_agent(&world, &[&["run", "--"], words].concat()).env("IFMATCH_LEDGER_URL", "secret"), "")
    };
    let variables =
        run(&["env"]).exits(0).says("IFMATCH_SESSION=").says(&format!("IFMATCH_URL={}\n", world.url));
    for kept_back in [&world.agent, "IFMATCH_PASSPHRASE_FILE", "IFMATCH_LEDGER_URL"] {
        assert!(!variables.stdout.contains(kept_back));
    }
    run(&["sh", "-c", "exit 42"]).exits(42);
    run(&["sh", "-c", "kill -KILL $$"]).exits(137);
    run(&["no such program"]).exits(127).says("cannot start");
    assert!(labelled_sessions(&world).is_empty());

    let script = "trap 'exit 7' TERM; echo ready; while sleep 0.05; do :; done";
    let mut child = Talk::to(&mut as_agent(&world, &["run", "--", "sh", "-c", script]));
    assert_eq!(child.hear(), "ready");
    child.signal(Signal::TERM);
    assert_eq!(child.finish(), Some(7));
    assert!(labelled_sessions(&world).is_empty());
}

#[test]
fn run_records_only_the_programs_name() {
    let mut world = World::start();
    for command in [&["/bin/sh", "-c", ": hunter2"][..], &["deploy --key a/hunter2"], &["KEY=hunter2", "env"]]
    {
        Ran::of(&mut as_agent(&world, &[&["run", "--"], command].concat()), "");
    }
    world.stop();
    let records = world.audit();
    let labels: Vec<_> = records.iter().filter_map(|record| record["label"].as_str()).collect();
    assert_eq!(labels, ["sh", "deploy", "KEY"]);
    assert!(!json!(records).to_string().contains("hunter2"));
}

#[test]
fn an_approval_never_follows_a_new_process() {
    let world = World::start();
    let call = r#""$0" call yard.delete_server team=green id=s1 --json "$@"; read -r _"#;
    let mut first = Talk::to(&mut as_agent(&world, &["run", "--", "sh", "-c", call, BINARY]));
    let card: Value = serde_json::from_str(&first.hear()).unwrap();
    assert_eq!(card["summary"]["agent"]["label"], "sh");
    world.decide(card["id"].as_str().unwrap(), "approve");

    let code = card["confirm"].as_str().unwrap();
    let mut second =
        Talk::to(&mut as_agent(&world, &["run", "--", "sh", "-c", call, BINARY, "--confirm", code]));
    let other: Value = serde_json::from_str(&second.hear()).unwrap();
    assert_eq!((&other["status"], &other["approved"]), (&json!("confirmation_required"), &json!(false)));
    first.finish();
    second.finish();
    assert!(world.waiting().is_empty());
    world.assert_sent(0);
}

#[test]
fn run_starts_nothing_without_a_session_or_the_isolation_that_was_asked_for() {
    let world = World::start();
    let marker = world.root.path().join("ran");
    let touch = ["--", "/bin/sh", "-c", r#": > "$0""#, marker.to_str().unwrap()];
    let mut isolated = as_agent(&world, &[&["run", "--isolate"], &touch[..]].concat());
    Ran::of(isolated.env("PATH", "/nowhere").current_dir(world.root.path()), "")
        .exits(1)
        .says("install bubblewrap");

    let token = world.ok(&["agent", "add", "asker", "--allow", "*"]);
    let probe = eventually("the agent is known", || {
        Some(world.open_session(&token)).filter(|opened| opened.http == 201)
    });
    world.decide(probe.str("id"), "deny");
    let mut asking = Talk::to(world.command(&[&["run"], &touch[..]].concat()).env("IFMATCH_TOKEN", token));
    let session = eventually("it asks", || labelled_sessions(&world).pop());
    world.decide(session["id"].as_str().unwrap(), "deny");
    assert_eq!(asking.finish(), Some(1));
    assert!(!marker.exists());
}

#[test]
fn call_asks_on_its_terminal_and_shows_a_bulk_changes_progress() {
    let world =
        World::start_with(&[], |policy| policy.replace("    bulk: {", "    approval: caller\n    bulk: {"));
    let ask = || {
        let terminal =
            Terminal::run(as_agent(&world, &["call", "yard.delete_servers", "team=green", "ids=s1,s2"]));
        terminal.shows("Deletes these servers.");
        terminal.shows("[y/N]");
        terminal
    };
    let mut terminal = ask();
    terminal.types("\n");
    assert_eq!(terminal.finish(), Some(1));
    world.assert_sent(0);

    let release = hold(&world, "DELETE", "s2$");
    let mut terminal = ask();
    terminal.types("y\n");
    terminal.shows(" 1/2");
    drop(release);
    assert_eq!(terminal.finish(), Some(0));
    world.assert_sent(2);
}

#[cfg(target_os = "linux")]
#[test]
fn the_servers_own_user_cannot_read_its_memory_or_runs_token() {
    let mut world = World::stopped(|policy| policy);
    fs::set_permissions(world.home(), fs::Permissions::from_mode(0o755)).unwrap();
    let user = crate::common::User::ordinary(&world);
    let serve = user.command(&world, &user.binary, &["serve"]);
    world.start_with(serve);
    assert_eq!((mode(world.home()), mode(world.home().join("ledger.db"))), (0o700, 0o600));
    let process = format!("/proc/{}", world.pid().as_raw_nonzero());
    let limits = fs::read_to_string(format!("{process}/limits")).unwrap();
    assert!(regex::Regex::new("Max core file size +0 +0 ").unwrap().is_match(&limits), "{limits}");

    let open = |path: &str| {
        let mut run =
            user.command(&world, &user.binary, &["run", "--", "sh", "-c", &format!("true < {path}")]);
        Ran::of(run.env("IFMATCH_TOKEN", &world.agent).env("LC_ALL", "C"), "")
    };
    open("/proc/$$/environ").exits(0);
    for path in [format!("{process}/mem"), format!("{process}/environ"), "/proc/$PPID/environ".into()] {
        open(&path).says("Permission denied");
    }
}

#[test]
fn run_takes_no_saved_token_for_another_server_or_among_several() {
    let world = World::start();
    world.ok(&["connect", "codex"]);
    Ran::of(&mut world.command(&["run", "--", "true"]), "").exits(2).says("IFMATCH_TOKEN_FILE");
    world.ok(&["connect", "cursor"]);
    Ran::of(world.command(&["run", "--", "true"]).env_remove("IFMATCH_URL"), "")
        .exits(2)
        .says("IFMATCH_TOKEN_FILE");
}
