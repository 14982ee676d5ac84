//! What a command prints, and how it ends.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::{Value, json};

use crate::base::text::{inert, inert_json};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();

/// A line of data, on standard output. Colour is dropped off a terminal, and a closed pipe is no panic.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(anstream::stdout(), $($format)*);
    }};
}

/// A line for the person, on standard error.
macro_rules! tell {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(anstream::stderr(), $($format)*);
    }};
}

pub type Result<T = Exit> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Exit {
    Done,
    Failed,
    Usage,
    Unfinished,
    /// A child's own code.
    Code(u8),
}

/// Any error, on its way to the person. Each names its cause and the next step.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    exit: Exit,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), exit: Exit::Failed }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { exit: Exit::Usage, ..Self::new(message) }
    }

    /// For an I/O error, which does not know its own file.
    pub fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::new(format!("cannot use {}: {error}", path.display()))
    }

    pub fn report(self) -> Exit {
        // A policy's problems come already headed.
        let message = self.message.strip_prefix("error: ").unwrap_or(&self.message).trim_end();
        // It may quote a file's name, which an agent could have chosen.
        let lines: Vec<_> = message.lines().map(|line| inert(line, usize::MAX)).collect();
        tell!("{RED}error:{RED:#} {}", lines.join("\n"));
        self.exit
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Unfinished => 3,
            Exit::Code(code) => code,
        })
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// One line of JSON that is also safe to show: what could act on a terminal is written as an escape.
pub fn say_json(value: &impl Serialize) -> Result {
    let json = serde_json::to_string(value)?;
    writeln!(std::io::stdout(), "{}", inert_json(&json))?;
    Ok(Exit::Done)
}

/// Objects as `{items}`, or a table of those of their fields that `columns` names.
pub fn say_items<const N: usize>(
    format: Format,
    columns: [&str; N],
    items: impl Iterator<Item = Value>,
) -> Result {
    if format.json {
        return say_json(&json!({ "items": items.collect::<Vec<_>>() }));
    }
    let cell = |value: &Value| {
        let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        inert(&parts.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "), usize::MAX)
    };
    say_table(columns, items.map(|item| columns.map(|column| cell(&item[column]))));
    Ok(Exit::Done)
}

/// Columns as wide as their widest cell. The cells must be inert.
pub fn say_table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for (n, row) in rows.iter().enumerate() {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        let style = if n == 0 { BOLD } else { Style::new() };
        say!("{style}{}{style:#}", line.trim_end());
    }
}
