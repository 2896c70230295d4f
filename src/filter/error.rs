//! A mistake in an expression, shown with a caret under its place.

use std::fmt;
use std::ops::Range;

/// How many characters of a long line are shown on each side of a mistake.
const CONTEXT: usize = 60;

/// Why an expression was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    problem: String,
    excerpt: String,
    /// Where the mistake is in the excerpt, in characters.
    columns: Range<usize>,
    hint: String,
}

/// A mistake at some bytes of the source.
#[derive(Debug)]
pub(super) struct Fault {
    span: Range<usize>,
    problem: String,
    hint: String,
}

impl Fault {
    pub fn new(span: &Range<usize>, problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { span: span.clone(), problem: problem.into(), hint: hint.into() }
    }

    pub fn locate(self, source: &str) -> Error {
        let (before, rest) = source.split_at(self.span.start);
        let before = before.rsplit('\n').next().unwrap_or_default();
        let rest = rest.lines().next().unwrap_or_default();
        let hidden = before.chars().count().saturating_sub(CONTEXT);
        let mut excerpt = String::from(if hidden > 0 { "…" } else { "" });
        excerpt.extend(before.chars().skip(hidden));
        let start = excerpt.chars().count();
        let shown = clip(rest);
        let width = source[self.span].chars().count().min(shown.chars().count()).max(1);
        excerpt.push_str(&shown);
        let (problem, excerpt, hint) = (printable(&self.problem), printable(&excerpt), printable(&self.hint));
        Error { problem, excerpt, columns: start..start + width, hint }
    }
}

/// The start of a text that may be too long for a message.
pub(super) fn clip(text: &str) -> String {
    text.char_indices().nth(CONTEXT).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { problem, excerpt, columns, hint } = self;
        let (indent, carets) = (" ".repeat(columns.start), "^".repeat(columns.len()));
        write!(formatter, "{problem}\n    {excerpt}\n    {indent}{carets}\n  hint: {hint}")
    }
}

impl std::error::Error for Error {}
