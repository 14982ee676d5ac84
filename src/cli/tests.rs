//! The manual and the messages, held to the commands.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, CommandFactory};
use regex::Regex;

use super::Cli;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const GENERATED_BELOW: &str = "<!-- The rest is made from the commands' help. `UPDATE_DOCS=1 cargo test --lib cli::` rewrites it. -->\n";

#[test]
fn the_reference_is_the_commands_own_help() {
    let path = Path::new(ROOT).join("docs/commands.md");
    let saved = fs::read_to_string(&path).unwrap();
    let (introduction, _) = saved.split_once(GENERATED_BELOW).unwrap();
    let sections: String = visible(&built()).map(sections).collect();
    let wanted = format!("{introduction}{GENERATED_BELOW}{sections}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, wanted).unwrap();
    }
    assert!(saved == wanted, "docs/commands.md is out of date; run this test with UPDATE_DOCS=1");
}

#[test]
fn every_command_that_is_quoted_exists_with_its_flags() {
    // In backticks, or at the start of a line of shell. It ends where another command or a comment begins.
    let quoted = Regex::new(r"(?m)(?:`|^\$ |^|\| )ifmatch ([a-z][^`|#&\n]*)").unwrap();
    let (cli, mut checked) = (built(), 0);
    for path in ["README.md", "docs", "src", "vault/src"]
        .into_iter()
        .flat_map(|name| files(&Path::new(ROOT).join(name)))
    {
        let text = fs::read_to_string(&path).unwrap();
        // Outside a block of code, a line that begins with the product's name is a sentence.
        let parts = text.split("```").enumerate();
        let found =
            parts.flat_map(|(n, part)| quoted.captures_iter(part).map(move |found| (n % 2 == 1, found)));
        for (_, found) in found.filter(|(in_block, found)| *in_block || found[0].starts_with('`')) {
            let words: Vec<_> = found[1].split_whitespace().take_while(|word| *word != "--").collect();
            assert!(exists(&cli, &words), "{}: `ifmatch {}`", path.display(), &found[1]);
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} were found");
    assert!(!exists(&cli, &["policy", "lint"]) && !exists(&cli, &["audit", "show", "--head"]));
}

fn built() -> Command {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    cli
}

fn visible(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|command| !command.is_hide_set())
}

fn sections(command: &Command) -> String {
    if command.has_subcommands() {
        return visible(command).map(sections).collect();
    }
    let usage = command.clone().render_usage().to_string();
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string().replace("\n\n", ". ");
    let rows: String = command.get_arguments().filter(|arg| !arg.is_global_set()).filter_map(row).collect();
    let usage = usage.trim_start_matches("Usage: ifmatch ").replace(" [OPTIONS]", "");
    let list = if rows.is_empty() { rows } else { format!("\n{rows}") };
    format!("\n### `{usage}`\n\n{}.\n{list}", about.trim_end_matches('.'))
}

fn row(arg: &Arg) -> Option<String> {
    let mut text = arg.get_help().filter(|_| arg.get_id() != "help")?.to_string();
    if arg.get_action().takes_values() {
        let possible = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        let defaults = arg.get_default_values().iter().map(|value| value.display().to_string()).collect();
        let variable = arg.get_env().iter().map(|name| name.display().to_string()).collect();
        let notes: [(_, Vec<_>); 3] = [("one of", possible), ("default", defaults), ("variable", variable)];
        for (label, values) in notes.iter().filter(|(_, values)| !values.is_empty()) {
            text += &format!(" [{label}: `{}`]", values.join("`, `"));
        }
    }
    let repeats = !arg.is_positional() && matches!(arg.get_action(), clap::ArgAction::Append);
    Some(format!("- `{arg}`{}: {text}\n", if repeats { ", repeatable" } else { "" }))
}

/// A word that is no plain name stands for whatever the reader puts there.
fn exists(command: &Command, words: &[&str]) -> bool {
    match words {
        [name, rest @ ..] if command.has_subcommands() && !name.starts_with('-') => {
            let plain = name.chars().all(|c| c.is_ascii_lowercase());
            !plain || command.find_subcommand(name).is_some_and(|inner| exists(inner, rest))
        }
        _ => words.iter().filter_map(|word| word.strip_prefix("--")).all(|flag| {
            let flag = flag.split(|c: char| !c.is_ascii_lowercase() && c != '-').next();
            command.get_arguments().any(|arg| arg.get_long() == flag)
        }),
    }
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "png") || path.ends_with(file!()) => {
            Vec::new()
        }
        Err(_) => vec![path.to_owned()],
    }
}
