//! Why a topology cannot be used.

use std::{fmt, io, path::Path};

use mirrornet_common::{Printable, secret};

use crate::wording::clip;

/// The most characters of a line of the file that an error repeats.
const MAX_EXCERPT: usize = 120;

/// A topology that is malformed, incomplete or unsafe. It displays as text that is ready for a
/// terminal, with the file's name and the line at fault.
#[derive(Clone, Debug)]
pub struct TopologyError {
    origin: String,
    line: Option<usize>,
    message: String,
    is_unsafe: bool,
}

impl TopologyError {
    /// Whether the only fault is that the topology fails the shared-failure check.
    pub fn is_unsafe(&self) -> bool {
        self.is_unsafe
    }

    /// The line at fault, counted from 1, if it is any one line.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    pub(crate) fn new(origin: &str, problem: impl AsRef<str>) -> Self {
        let message = shown(problem.as_ref());
        Self { origin: shown(origin), line: None, message, is_unsafe: false }
    }

    pub(crate) fn failed_check(origin: &str, report: impl fmt::Display) -> Self {
        Self { message: report.to_string(), is_unsafe: true, ..Self::new(origin, "") }
    }

    pub(crate) fn cannot_open(path: &Path, error: &io::Error) -> Self {
        let problem = format!("cannot open the topology: {error}; `mirror init` writes a new one");
        file_error(path, problem)
    }

    /// Adds a line of advice.
    pub(crate) fn noting(self, note: &str) -> Self {
        Self { message: format!("{}\n{note}", self.message), ..self }
    }

    pub(crate) fn on_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    pub(crate) fn quoting(mut self, line: usize, text: &str) -> Self {
        self.message += &format!("\n{line:>5} | {}", shown(&clip(text.trim(), MAX_EXCERPT)));
        self.on_line(line)
    }
}

impl fmt::Display for TopologyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.origin, self.message),
            None => write!(f, "{}: {}", self.origin, self.message),
        }
    }
}

impl std::error::Error for TopologyError {}

/// An error about a whole file that has, or goes with, a topology.
pub fn file_error(path: &Path, problem: impl AsRef<str>) -> TopologyError {
    TopologyError::new(&path.to_string_lossy(), problem)
}

/// Escapes text, and keeps a secret key that was pasted into the file out of logs.
fn shown(text: &str) -> String {
    Printable(&secret::redact(text)).to_string()
}
