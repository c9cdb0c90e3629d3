//! What a check found, as it stays with a message.

use std::fmt;

use mirrornet_common::{Printable, wire::clip};

/// What one check had against a message. `Display` is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The check's name.
    pub check: String,
    /// At most 255 bytes of the check's own words, which may quote the payload.
    pub reason: String,
}

impl Finding {
    pub(crate) fn new(check: &str, reason: &str) -> Self {
        Self { check: clip(check).into(), reason: clip(reason).into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.check))?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", Printable(&self.reason)) }
    }
}
