//! Ed25519 keys, their written forms, and the several that an agent has while one is replaced.

use std::{fmt, iter, str::FromStr};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use zeroize::Zeroizing;

use crate::{
    headers::IdempotencyKey,
    name::{Address, Name},
    wire::{put_address, put_text},
};

const PUBLIC_PREFIX: &str = "ed25519:";
pub(crate) const SECRET_FAMILY: &str = "mirror-secret-key-";
const SECRET_PREFIX: &str = "mirror-secret-key-v1:ed25519:";

/// The key that a topology pins for a relay or an agent, written `ed25519:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub [u8; 32]);

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim();
        if text.starts_with(SECRET_FAMILY) {
            return Err(KeyError::SecretForPublic);
        }
        let digits = text.strip_prefix(PUBLIC_PREFIX).ok_or(KeyError::NotPublic)?;
        let mut key = [0; 32];
        hex::decode_to_slice(digits, &mut key).map_err(|_| KeyError::NotPublic)?;
        Ok(Self(key))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC_PREFIX}{}", hex::encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The secret half of a key. It is wiped when dropped, and `Debug` shows only the public half.
#[derive(Clone)]
pub struct SecretKey {
    seed: Zeroizing<[u8; 32]>,
    public: PublicKey,
}

impl SecretKey {
    /// The key that 32 random bytes stand for (RFC 8032).
    pub fn from_seed(seed: [u8; 32]) -> Self {
        let public =
            pair_of(&seed).public_key().as_ref().try_into().expect("a public key has 32 bytes");
        Self { seed: Zeroizing::new(seed), public: PublicKey(public) }
    }

    /// The secret bytes.
    pub fn seed(&self) -> &[u8; 32] {
        &self.seed
    }

    /// What signs with it.
    pub(crate) fn pair(&self) -> Ed25519KeyPair {
        pair_of(&self.seed)
    }

    /// The half that goes in the topology.
    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// The inbox for the replies to this agent's call to `to` with an idempotency key. The name is
    /// a MAC, so it tells the relays nothing of the key.
    pub fn reply_inbox(&self, to: &Address, key: &IdempotencyKey) -> Name {
        let secret = Zeroizing::new(blake3::derive_key("mirror/1 reply inbox", self.seed()));
        let mut subject = Vec::new();
        put_address(&mut subject, to);
        put_text(&mut subject, key.as_str());
        let mac = blake3::keyed_hash(&secret, &subject).to_hex();
        format!("replies.{}", &mac[..32]).parse().expect("it is a valid name")
    }

    /// The contents of a key file, which `parse` reads back.
    pub fn to_file_text(&self) -> Zeroizing<String> {
        let digits = Zeroizing::new(hex::encode(self.seed()));
        Zeroizing::new([SECRET_PREFIX, &digits, "\n"].concat())
    }
}

fn pair_of(seed: &[u8; 32]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed")
}

impl FromStr for SecretKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let Some(digits) = text.strip_prefix(SECRET_PREFIX) else {
            return Err(if text.starts_with(PUBLIC_PREFIX) {
                KeyError::PublicForSecret
            } else if text.starts_with(SECRET_FAMILY) {
                KeyError::UnknownVersion
            } else {
                KeyError::NotSecret
            });
        };
        let mut seed = Zeroizing::new([0; 32]);
        hex::decode_to_slice(digits, &mut *seed).map_err(|_| KeyError::NotSecret)?;
        Ok(Self::from_seed(*seed))
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey({})", self.public)
    }
}

/// Text that is not the key it should be. It never quotes the text, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// It is not written as a public key is.
    #[error("a public key is \"ed25519:\" and 64 hex digits, as `mirror keygen` prints it")]
    NotPublic,
    /// A secret key was given where the public one belongs.
    #[error("this is a secret key; use the public key that `mirror keygen` printed")]
    SecretForPublic,
    /// It is not the whole text of a key file.
    #[error("this is not a whole key file as `mirror keygen` writes it")]
    NotSecret,
    /// A public key was given where the secret one belongs.
    #[error("this is a public key; the secret one is in the file that `mirror keygen` wrote")]
    PublicForSecret,
    /// It is a key file from a later release.
    #[error("this key file has a format that only a newer release of mirror reads")]
    UnknownVersion,
}

/// The public keys that a topology lists for one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentKeys {
    /// The key that new rounds are sealed to.
    pub current: PublicKey,
    /// Replaced keys, which still speak for the agent while they are listed.
    pub previous: Vec<PublicKey>,
}

impl AgentKeys {
    /// Every key, the current one first.
    pub fn iter(&self) -> impl Iterator<Item = &PublicKey> {
        iter::once(&self.current).chain(&self.previous)
    }

    /// Whether `key` is the current key or a previous one.
    pub fn contains(&self, key: &PublicKey) -> bool {
        self.iter().any(|listed| listed == key)
    }
}

impl From<PublicKey> for AgentKeys {
    fn from(current: PublicKey) -> Self {
        Self { current, previous: Vec::new() }
    }
}

/// An agent's own secret keys. It signs with the current one, and opens mail sealed to any.
#[derive(Clone, Debug)]
pub struct Keyring {
    /// The newest key.
    pub current: SecretKey,
    /// The keys that it replaced, the latest first.
    pub earlier: Vec<SecretKey>,
}

impl Keyring {
    /// Every key, the current one first.
    pub fn iter(&self) -> impl Iterator<Item = &SecretKey> {
        iter::once(&self.current).chain(&self.earlier)
    }
}

impl From<SecretKey> for Keyring {
    fn from(current: SecretKey) -> Self {
        Self { current, earlier: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test 1 of RFC 8032, section 7.1.
    const FILE: &str = "mirror-secret-key-v1:ed25519:\
        9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60\n";
    const PUBLIC: &str = "ed25519:d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

    #[test]
    fn a_key_file_opens_however_it_was_saved() {
        for text in [FILE.to_owned(), format!("\u{feff}{}\r\n\r\n", FILE.trim())] {
            let key: SecretKey = text.parse().unwrap();
            assert_eq!(key.public(), PUBLIC.parse().unwrap());
            assert_eq!(*key.to_file_text(), FILE);
            assert!(!format!("{key:?}").contains("9d61"));
        }
    }

    #[test]
    fn the_wrong_half_is_named() {
        assert_eq!(FILE.parse::<PublicKey>().unwrap_err(), KeyError::SecretForPublic);
        assert_eq!(PUBLIC.parse::<SecretKey>().unwrap_err(), KeyError::PublicForSecret);
        assert_eq!(FILE[..60].parse::<SecretKey>().unwrap_err(), KeyError::NotSecret);
        let newer = FILE.replace("v1", "v2");
        assert_eq!(newer.parse::<SecretKey>().unwrap_err(), KeyError::UnknownVersion);
    }
}
