//! Why a round or a receipt does not pass its check.

use crate::suite::Protection;

/// Why a round that has a majority, or a receipt, cannot be taken. It displays as a clause about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum ProtectionError {
    /// It has no signature, which the protection named here needs.
    #[error(
        "it is not signed; if it is no forgery, its sender's topology says \
         `protection = \"quorum\"` and must say \"{0}\" as this one does"
    )]
    Unsigned(Protection),
    /// It has no signature, and the topology has no `protection` line.
    #[error(
        "it is in plaintext, and a topology with no `protection` line means \"sealed\". If it is \
         from before an upgrade, add the line `protection = \"quorum\"` at the top to receive it"
    )]
    Plaintext,
    /// The topology does not list the key that signed it.
    #[error(
        "its key is not one that this topology lists for its sender; if it is no forgery, one of \
         the two topologies is out of date"
    )]
    UnlistedKey,
    /// The signature does not match.
    #[error("its signature is false")]
    BadSignature,
    /// The two ends have different protection.
    #[error(
        "it was sent under `protection = \"{sent}\"`, and this topology says \"{own}\"; the two \
         must agree"
    )]
    OtherMode {
        /// What the sender's topology says.
        sent: Protection,
        /// What this one says.
        own: Protection,
    },
    /// Its protection is from a later release.
    #[error("it is protected in a way that this release does not have")]
    UnknownSuite,
    /// The agent does not have the secret key that opens it.
    #[error("it is sealed to a key of which this agent was not given the secret half")]
    MissingKey,
    /// It has waited `gap_wait` for the shares that would open it.
    #[error(
        "too few of them have passed on true shares of its key; it is delivered once a majority has"
    )]
    TooFewShares,
    /// Its seal is malformed, though its sender signed it.
    #[error("its sender sealed it wrongly")]
    BadSeal,
}

impl ProtectionError {
    /// Whether the round is evidence against the relays that voted for it.
    pub fn is_forgery(self) -> bool {
        matches!(self, Self::Unsigned(_) | Self::UnlistedKey | Self::BadSignature)
    }
}
