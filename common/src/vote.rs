//! A round as one relay has it.

use bytes::Bytes;

use crate::{
    digest::Digest,
    header::{Header, HeaderFields},
    share::Share,
};

/// One relay's copy of a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    /// All that the relay knows of the round besides its body.
    pub header: Header,
    /// What the body is said to hash to. Whoever has the body hashes it instead.
    pub body_hash: Digest,
    /// The body, or whether the relay can give it.
    pub body: Body,
    /// That relay's shares of the round's secret, if it has one.
    pub shares: Vec<Share>,
}

/// What comes with a vote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// The relay is a witness.
    Absent,
    /// The relay is a carrier, and gives the body when it is asked.
    Stored,
    /// The body itself.
    Attached(Bytes),
}

impl Vote {
    /// A carrier's copy of a new round. `fields.body_len` is set from `body`.
    pub fn carrying(mut fields: HeaderFields, body: Bytes) -> Self {
        fields.body_len = body.len() as u32;
        let body_hash = Digest::of(&body);
        Self { header: fields.encode(), body_hash, body: Body::Attached(body), shares: Vec::new() }
    }

    /// The same copy without its body.
    pub fn witnessed(&self) -> Self {
        let shares = self.shares.clone();
        Self { header: self.header.clone(), body_hash: self.body_hash, body: Body::Absent, shares }
    }
}

impl Body {
    /// The body's bytes, if they came with the vote.
    pub fn attached(&self) -> Option<&Bytes> {
        match self {
            Self::Attached(bytes) => Some(bytes),
            Self::Absent | Self::Stored => None,
        }
    }
}
