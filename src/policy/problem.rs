//! What is wrong with a policy file, and where.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use crate::base::text::inert;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The policy does not load.
    Error,
    /// It loads, but promises less than it may seem to.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub severity: Severity,
    /// The cause and the fix.
    pub message: String,
    /// The source line, and the bytes of it that are meant.
    #[serde(skip)]
    excerpt: Option<(String, usize, usize)>,
}

/// All the problems of one or more files.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Report(pub Vec<Problem>);

impl Problem {
    pub(super) fn new(file: &str, text: &str, span: Range<usize>, severity: Severity, message: &str) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let within = |at: usize| line.floor_char_boundary(at.saturating_sub(line_start));
        Self {
            file: inert(file, 500),
            line: text[..start].matches('\n').count() + 1,
            column: text[line_start..start].chars().count() + 1,
            severity,
            message: inert(message, 1000),
            excerpt: (line.len() < 1000)
                .then(|| (line.to_owned(), within(start), within(span.end.max(start)))),
        }
    }

    /// An error in a file as a whole.
    pub fn in_file(file: &str, message: &str) -> Self {
        Self { excerpt: None, ..Self::new(file, "", 0..0, Severity::Error, message) }
    }
}

impl Report {
    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|problem| problem.severity == Severity::Error)
    }
}

impl From<Problem> for Report {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (level, word) = match self.severity {
            Severity::Error => (Level::ERROR, "error"),
            Severity::Warning => (Level::WARNING, "warning"),
        };
        let Some((line, start, end)) = &self.excerpt else {
            return write!(f, "{word}: {}\n --> {}:{}:{}", self.message, self.file, self.line, self.column);
        };
        let snippet = Snippet::source(line).line_start(self.line).path(&self.file);
        let group = level
            .primary_title(&self.message)
            .element(snippet.annotation(AnnotationKind::Primary.span(*start..*end)));
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|problem| writeln!(f, "{problem}\n"))
    }
}

impl std::error::Error for Report {}
