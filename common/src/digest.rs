//! The hash that names a body, a round or a topology's text.

use std::fmt;

/// A BLAKE3 hash, shown as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Hashes `bytes`. A message's digest covers its round's header too, so it is not this hash of
    /// its payload.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// The hash in binary form.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// Makes one digest for a message that came in several rounds, from theirs in order.
pub fn digest_of_parts(parts: impl IntoIterator<Item = Digest>) -> Digest {
    let mut hasher = blake3::Hasher::new_derive_key("mirror/1 parts digest");
    for part in parts {
        hasher.update(&part.0);
    }
    Digest(hasher.finalize().into())
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}
