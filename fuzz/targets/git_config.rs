//! Git's configuration, which git parses and ifmatch writes again.

#[path = "../../src/client/isolate/git/config.rs"]
mod config;
#[path = "../../src/client/isolate/git/keys.rs"]
mod keys;
#[path = "../../src/client/isolate/git/mirror.rs"]
mod mirror;

use std::fs;
use std::process::{Command, Output};
use std::sync::LazyLock;

use tempfile::NamedTempFile;

use config::Config;

/// Git reads in the rewritten file exactly the entries that were kept, so no value can add a key.
pub fn rewritten(input: &[u8]) {
    let Some(config) = read(input) else { return };
    let mut harmless = config.clone();
    harmless.entries.retain(keys::is_harmless);
    for kept in [config.without_credentials(), harmless] {
        let text = kept.to_bytes();
        assert!(text.is_empty() || read(&text) == Some(kept), "{}", text.escape_ascii());
    }
}

fn read(text: &[u8]) -> Option<Config> {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    fs::write(FILE.path(), text).unwrap();
    Config::read_untrusted(FILE.path()).ok()
}

// `config.rs` starts git through these two.

fn git() -> Command {
    let mut command = Command::new("git");
    command.current_dir("/");
    command
}

fn output_of(command: &mut Command) -> ifmatch::base::Result<Output> {
    Ok(command.output().expect("git is installed"))
}
