//! A topology's revision number, expiry and signature, and the written form of the signature.

use mirrornet_common::{Manifest, PublicKey, Revision, Timestamp};

const VERSION: &str = "v1:";

/// Whether a topology is as it was signed. A node's pins say whether the key is to be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureStatus {
    /// The file has no `signature` line.
    Absent,
    /// The topology is not the one that this key signed.
    Broken(PublicKey),
    /// This key signed exactly this topology.
    Intact(PublicKey),
}

/// The `revision`, `expires` and `signature` lines.
#[derive(Clone, Debug)]
pub(crate) struct Signing {
    pub(crate) number: Option<u64>,
    pub(crate) expires: Option<Timestamp>,
    /// What there is to sign, once the file has a network, a revision number and an expiry.
    pub(crate) revision: Option<Revision>,
    pub(crate) status: SignatureStatus,
}

/// A topology file that has a revision's text and its signature.
pub(crate) fn file_text(revision: &Revision) -> String {
    let text = String::from_utf8_lossy(&revision.text);
    format!("{text}signature = \"{}\"\n", written(&revision.manifest))
}

/// The value of `signature`: a version, the operator's key, and the signature in hex.
pub(crate) fn written(manifest: &Manifest) -> String {
    format!("{VERSION}{}:{}", manifest.operator, hex::encode(manifest.signature))
}

/// Reads what [`written`] writes.
pub(crate) fn parse(text: &str) -> Option<(PublicKey, [u8; 64])> {
    let (operator, digits) = text.strip_prefix(VERSION)?.rsplit_once(':')?;
    let mut signature = [0; 64];
    hex::decode_to_slice(digits, &mut signature).ok()?;
    Some((operator.parse().ok()?, signature))
}
