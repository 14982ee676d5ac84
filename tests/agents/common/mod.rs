//! What both of this folder's test programs use.

#![allow(dead_code)]

pub mod story;
pub mod terminal;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, mpsc};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;

use crate::support::proxy::{BINARY, Proxy, Ran};
use crate::support::yard::World;

const NOBODY: u32 = 65_534;

/// A child that is spoken to a line at a time.
pub struct Talk {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Talk {
    pub fn to(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn say(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn hear(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "it ended");
        line.trim_end().to_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input, and gives its exit code.
    pub fn finish(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Who runs a test's commands. Root may read any process, so some promises need someone else.
pub struct User {
    pub binary: String,
    id: Option<u32>,
}

impl User {
    pub fn current() -> Self {
        Self { binary: BINARY.into(), id: None }
    }

    /// Not root. Everything in the proxy's folder becomes theirs.
    pub fn ordinary(proxy: &Proxy) -> Self {
        if !geteuid().is_root() {
            return Self::current();
        }
        let binary = proxy.root.path().join("ifmatch");
        // By another process: a file that this one had open for writing could not be run while a
        // parallel test was between fork and exec.
        Ran::of(Command::new("cp").arg(BINARY).arg(&binary), "").exits(0);
        Ran::of(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(proxy.root.path()), "").exits(0);
        Self { binary: binary.display().to_string(), id: Some(NOBODY) }
    }

    pub fn command(&self, proxy: &Proxy, program: &str, words: &[&str]) -> Command {
        let mut command = proxy.command_of(program);
        command.args(words).current_dir(proxy.root.path());
        if let Some(id) = self.id {
            command.uid(id).gid(id);
        }
        command
    }
}

/// A command with the agent's token.
pub fn as_agent(proxy: &Proxy, words: &[&str]) -> Command {
    let mut command = proxy.command(words);
    command.env("IFMATCH_TOKEN", &proxy.agent);
    command
}

/// Keeps the provider from acting on the next such request until the result is dropped.
pub fn hold(world: &World, method: &str, target: &str) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    let (released, yard) = (Mutex::new(released), world.state.clone());
    world.mock.on(method, target, 1, move |request| {
        let _ = released.lock().unwrap().recv();
        yard.lock().unwrap().answer(request)
    });
    release
}

/// The open sessions that have a label, which the proxy's own has not.
pub fn labelled_sessions(proxy: &Proxy) -> Vec<Value> {
    let sessions = proxy.operator("GET", "/v1/sessions", &Value::Null)["items"].as_array().unwrap().clone();
    sessions.into_iter().filter(|session| session["label"].is_string()).collect()
}
