//! A topology's revision, expiry and signature.

use std::path::Path;

use mirrornet_common::{Edition, Endorsement, PublicKey, Timestamp};

use crate::{Topology, TopologyError};

const VERSION: &str = "v1:";

/// How a topology's signature stands. Whether its key is to be trusted is for pins to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Absent,
    /// The topology is not the one that this key signed.
    Broken(PublicKey),
    Intact(PublicKey),
}

#[derive(Clone, Debug)]
pub(crate) struct Issue {
    pub revision: Option<u64>,
    pub expires: Option<Timestamp>,
    /// What there is to sign, once the file has a network, a revision and an expiry.
    pub edition: Option<Edition>,
    pub signature: Signature,
}

impl Issue {
    pub fn attach(&mut self, operator: PublicKey, signature: [u8; 64]) {
        self.signature = Signature::Broken(operator);
        let Some(Edition { endorsement, .. }) = &mut self.edition else { return };
        (endorsement.operator, endorsement.signature) = (operator, signature);
        if endorsement.is_signed() {
            self.signature = Signature::Intact(operator);
        }
    }
}

impl Topology {
    /// The number that signing gave it.
    pub fn revision(&self) -> Option<u64> {
        self.issue.revision
    }

    /// When nodes that pin an operator stop using it.
    pub fn expires(&self) -> Option<Timestamp> {
        self.issue.expires
    }

    pub fn signature(&self) -> Signature {
        self.issue.signature
    }

    /// What nodes pass on to each other, if the signature is intact.
    pub fn edition(&self) -> Option<&Edition> {
        self.issue.edition.as_ref().filter(|_| matches!(self.signature(), Signature::Intact(_)))
    }

    /// A topology file with the same meaning and signature, in canonical form.
    pub fn signed_text(&self) -> Option<String> {
        self.edition().map(file_text)
    }

    /// Reads an edition that came from another node.
    pub fn from_edition(edition: &Edition, origin: &str) -> Result<Self, TopologyError> {
        Self::parse(&file_text(edition), origin)
    }

    /// The same topology, with its keys and state in `dir`.
    #[must_use]
    pub fn in_dir(self, dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..self }
    }
}

fn file_text(edition: &Edition) -> String {
    let text = String::from_utf8_lossy(&edition.text);
    format!("{text}signature = \"{}\"\n", written(&edition.endorsement))
}

/// The value of `signature`: a version, the operator's key, and the signature in hex.
pub(crate) fn written(endorsement: &Endorsement) -> String {
    format!("{VERSION}{}:{}", endorsement.operator, hex::encode(endorsement.signature))
}

pub(crate) fn parse(text: &str) -> Option<(PublicKey, [u8; 64])> {
    let (operator, digits) = text.strip_prefix(VERSION)?.rsplit_once(':')?;
    let mut signature = [0; 64];
    hex::decode_to_slice(digits, &mut signature).ok()?;
    Some((operator.parse().ok()?, signature))
}
