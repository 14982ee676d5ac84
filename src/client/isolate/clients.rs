//! Where agent clients and editors keep settings that name programs to run: hooks, plugins, tasks and MCP
//! servers.

use std::env;
use std::path::{Path, PathBuf};

use super::access;
use super::placeholder::Blank;
use crate::base::prompt::path_in;

const FOLDER: Blank = Blank::Folder;
const JSON: Blank = Blank::File("{}\n");
const TOML: Blank = Blank::File("");
const MCP: Blank = Blank::File("{\"mcpServers\": {}}\n");

type Settings = &'static [(&'static str, Blank)];

const IN_PROJECT: Settings = &[
    (".claude", FOLDER),
    (".codex", FOLDER),
    (".cursor", FOLDER),
    (".gemini", FOLDER),
    (".github/hooks", FOLDER),
    (".opencode", FOLDER),
    (".vscode", FOLDER),
    (".mcp.json", MCP),
    ("opencode.json", JSON),
    ("opencode.jsonc", JSON),
];

// A client keeps its history and sign-in beside these, so the rest of its folder may be writable.
const CLAUDE_CODE: Settings = &[
    ("settings.json", JSON),
    ("settings.local.json", JSON),
    ("agents", FOLDER),
    ("commands", FOLDER),
    ("hooks", FOLDER),
    ("plugins", FOLDER),
    ("skills", FOLDER),
];
const CODEX: Settings =
    &[("config.toml", TOML), ("hooks.json", JSON), ("hooks", FOLDER), ("plugins", FOLDER)];
const CURSOR: Settings = &[
    ("hooks.json", Blank::File("{\"version\": 1, \"hooks\": {}}\n")),
    ("mcp.json", MCP),
    ("permissions.json", JSON),
    ("extensions", FOLDER),
    ("hooks", FOLDER),
];
const GEMINI: Settings =
    &[("settings.json", JSON), ("extensions", FOLDER), ("hooks", FOLDER), ("policies", FOLDER)];
const COPILOT: Settings = &[("mcp-config.json", MCP), ("hooks", FOLDER)];
const VS_CODE: Settings = &[("settings.json", JSON), ("mcp.json", JSON), ("tasks.json", JSON)];
const OPENCODE: Settings = &[
    ("config.json", JSON),
    ("opencode.json", JSON),
    ("opencode.jsonc", JSON),
    ("plugin", FOLDER),
    ("plugins", FOLDER),
    ("tool", FOLDER),
    ("tools", FOLDER),
];

/// The entries of a project's settings folder that cannot name a program to run.
const PLAIN: [&str; 3] = [".claude/CLAUDE.md", ".claude/rules", ".vscode/extensions.json"];

pub fn is_plain(path: &Path) -> bool {
    PLAIN.iter().any(|name| path.ends_with(name))
}

/// Lists the usual settings in a project's settings folder, whether they exist or not. Returns `None` if the
/// folder holds none of the `PLAIN` entries, and so is best protected as a whole.
pub fn beside_plain_files(folder: &Path) -> Option<Vec<(PathBuf, Blank)>> {
    let settings = if folder.ends_with(".claude") { CLAUDE_CODE } else { VS_CODE };
    let holds_plain = !folder.is_symlink() && access::entries(folder).iter().any(|path| is_plain(path));
    if holds_plain { Some(below(folder, settings)) } else { None }
}

pub fn is_project_setting(path: &Path) -> bool {
    IN_PROJECT.iter().any(|(name, _)| path.ends_with(name))
}

/// Lists the paths of a project's settings, whether they exist or not.
pub fn in_project(folder: &Path) -> Vec<(PathBuf, Blank)> {
    below(folder, IN_PROJECT)
}

/// Lists the paths of the user's own settings, for each client whose folder exists.
pub fn of_user() -> Vec<(PathBuf, Blank)> {
    let user = env::home_dir().unwrap_or_default();
    let config = path_in("XDG_CONFIG_HOME").unwrap_or_else(|| user.join(".config"));
    let usual = [
        (user.join(".claude"), CLAUDE_CODE),
        (user.join(".codex"), CODEX),
        (user.join(".cursor"), CURSOR),
        (user.join(".gemini"), GEMINI),
        (user.join(".copilot"), COPILOT),
        (config.join("Code/User"), VS_CODE),
        (config.join("Cursor/User"), VS_CODE),
        (config.join("opencode"), OPENCODE),
    ];
    let moved =
        [("CLAUDE_CONFIG_DIR", CLAUDE_CODE), ("CODEX_HOME", CODEX), ("OPENCODE_CONFIG_DIR", OPENCODE)];
    let mut folders = usual.to_vec();
    for (variable, settings) in moved {
        if let Some(folder) = path_in(variable) {
            folders.push((folder, settings));
        }
    }
    folders.retain(|(folder, _)| folder.is_dir());
    folders.iter().flat_map(|(folder, settings)| below(folder, settings)).collect()
}

/// Claude Code writes to one of these as it runs, and also keeps its MCP servers there.
pub fn claude_state() -> [PathBuf; 2] {
    let (user, moved) = (env::home_dir().unwrap_or_default(), path_in("CLAUDE_CONFIG_DIR"));
    let present = moved.as_ref().unwrap_or(&user).join(".claude.json");
    [present, moved.unwrap_or_else(|| user.join(".claude")).join(".config.json")]
}

fn below(folder: &Path, settings: Settings) -> Vec<(PathBuf, Blank)> {
    settings.iter().map(|(name, blank)| (folder.join(name), *blank)).collect()
}
