//! A received message, as it passes between the receiver and the guard.

use std::fmt;

use crate::{Content, Digest, Header, MessageId, Name, Printable};

/// All that is known of a message that a majority agreed on.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub header: Header,
    pub number: u64,
    pub digest: Digest,
    pub agreed: Vec<Name>,
    pub dissented: Vec<Name>,
    pub late: bool,
    pub content: Content,
}

impl Arrival {
    /// A dead letter that is tried again has the id of its original.
    pub fn id(&self) -> MessageId {
        match &self.content.original {
            Some(original) => original.id.clone(),
            None => self.header.lane.message(self.number),
        }
    }

    /// Who first sent it.
    pub fn sender(&self) -> &Name {
        let original = self.content.original.as_ref();
        &original.map_or(&self.header.lane, |original| &original.id.lane).sender
    }
}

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
    #[doc(hidden)]
    pub fn new(check: &str, reason: &str) -> Self {
        Self { check: crate::wire::clip(check).into(), reason: crate::wire::clip(reason).into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.check))?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", Printable(&self.reason)) }
    }
}
