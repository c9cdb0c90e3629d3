//! Splitting a round's secret among the relays by Shamir's scheme, and putting it together again.
//!
//! Any t shares of a polynomial say nothing about the secret, and nor do t shares of each of several.
//! Two rules keep a relay to that: no polynomial serves two route sets, and a relay's share of a
//! polynomial never changes. `docs/internals/forward-secrecy.md` has the whole argument.

use std::fmt;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use subtle::ConstantTimeEq;
use vsss_rs::Gf256;
use zeroize::Zeroizing;

use crate::{
    key::PublicKey,
    network::Network,
    quorum::{Quorum, RelaySet},
    sets::RouteSets,
    share::Share,
};

/// What a round's key depends on besides HPKE. It is never sent or stored whole.
pub(super) type RoundSecret = Zeroizing<[u8; 32]>;

/// Holds one round's secret at its sender, and gives each relay its shares.
pub struct Dealer {
    secret: RoundSecret,
    /// Each polynomial's coefficients are drawn from this and its number.
    seed: Zeroizing<[u8; 32]>,
    mac: ShareMac,
    /// For each route set in force, its members' keys and their shares.
    polynomials: Vec<Vec<(PublicKey, Share)>>,
    next_polynomial: u16,
}

impl Dealer {
    /// Draws a secret. Afterwards the state of `rng` does not show what it was.
    pub(super) fn new(mac: ShareMac, rng: &mut StdRng) -> Self {
        let secret = Zeroizing::new(rng.random());
        let seed = Zeroizing::new(rng.random());
        *rng = StdRng::from_rng(rng);
        Self { secret, seed, mac, polynomials: Vec::new(), next_polynomial: 0 }
    }

    pub(super) fn secret(&self) -> &RoundSecret {
        &self.secret
    }

    /// Sees that each of `sets` has a polynomial, and forgets those of other sets. Returns the relays
    /// that have a new share.
    pub fn deal(&mut self, network: &Network, sets: RouteSets) -> RelaySet {
        let serves = |shares: &[(PublicKey, Share)], set: Quorum| {
            let has_share = |key| shares.iter().any(|(holder, _)| *holder == key);
            shares.len() == set.k() && network.keys_of(set.members()).all(has_share)
        };
        self.polynomials.retain(|shares| sets.iter().any(|set| serves(shares, set)));
        let mut relays = RelaySet::EMPTY;
        for set in sets.previous().into_iter().chain([network.quorum]) {
            if !self.polynomials.iter().any(|shares| serves(shares, set))
                && let Some(shares) = self.split(set)
            {
                self.polynomials.push(network.keys_of(set.members()).zip(shares).collect());
                relays = relays | set.members();
            }
        }
        relays
    }

    /// The shares of the relay with this key, one for each set that it is in.
    pub fn shares_of(&self, relay: PublicKey) -> Vec<Share> {
        let own = self.polynomials.iter().flatten().filter(|(holder, _)| *holder == relay);
        own.map(|(_, share)| share.clone()).collect()
    }

    /// The shares of a new polynomial. `None` once every number has been used.
    fn split(&mut self, set: Quorum) -> Option<Vec<Share>> {
        let polynomial = self.next_polynomial;
        self.next_polynomial = polynomial.checked_add(1)?;
        let threshold = set.majority();
        // A point is its index and then its value. A lone relay's polynomial is a constant.
        let points = if threshold == 1 {
            vec![[&[1], &self.secret[..]].concat()]
        } else {
            let seed = blake3::keyed_hash(&self.seed, &polynomial.to_be_bytes());
            Gf256::split_bytes(threshold, set.k(), &self.secret, StdRng::from_seed(seed.into()))
                .expect("a route set has a majority, and at most 31 members")
        };
        let shares = points.into_iter().map(Zeroizing::new).map(|point| {
            let value = Zeroizing::new(point[1..].try_into().expect("it is as long as the secret"));
            let threshold = threshold as u8;
            let mut share = Share { polynomial, threshold, index: point[0], value, mac: [0; 16] };
            share.mac = self.mac.of(&share);
            share
        });
        Some(shares.collect())
    }
}

impl fmt::Debug for Dealer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dealer").field("polynomials", &self.polynomials).finish_non_exhaustive()
    }
}

/// The secret, if these true shares hold enough of any one polynomial.
pub(super) fn combine(mut shares: Vec<&Share>) -> Option<RoundSecret> {
    // Colluding relays can pass on each other's shares.
    shares.sort_by_key(|share| (share.polynomial, share.index));
    shares.dedup_by_key(|share| (share.polynomial, share.index));
    let mut polynomials = shares.chunk_by(|a, b| a.polynomial == b.polynomial);
    interpolate(polynomials.find_map(|shares| shares.get(..shares[0].threshold.into()))?)
}

/// The value at zero of the lowest polynomial through these shares.
pub(super) fn interpolate(shares: &[&Share]) -> Option<RoundSecret> {
    if let [only] = shares {
        return Some(only.value.clone());
    }
    let points = shares.iter().map(|share| [&[share.index], &share.value[..]].concat());
    let points = Zeroizing::new(points.collect::<Vec<_>>());
    let secret = Zeroizing::new(Gf256::combine_bytes(&points).ok()?);
    secret[..].try_into().ok().map(Zeroizing::new)
}

/// Authenticates the shares of one round.
pub(super) struct ShareMac(Zeroizing<[u8; 32]>);

impl ShareMac {
    /// `lane_key` is exported from the lane's HPKE context, and `label` names the round there.
    pub(super) fn new(lane_key: &[u8; 32], label: &[u8]) -> Self {
        Self(Zeroizing::new(blake3::keyed_hash(lane_key, label).into()))
    }

    pub(super) fn is_true(&self, share: &Share) -> bool {
        self.of(share).ct_eq(&share.mac).into()
    }

    fn of(&self, share: &Share) -> [u8; 16] {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        hasher.update(&share.polynomial.to_be_bytes());
        hasher.update(&[share.threshold, share.index]);
        hasher.update(&*share.value);
        let hash = hasher.finalize();
        std::array::from_fn(|at| hash.as_bytes()[at])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// With one random coefficient, the share at 1 is the secret plus that coefficient.
    #[test]
    fn a_coefficient_takes_every_value_of_a_byte() {
        let network = Network::numbered("test", 3, &[]).unwrap();
        let mut rng = StdRng::from_seed([0; 32]);
        let mut coefficients = BTreeSet::new();
        for _ in 0..100 {
            let mut dealer = Dealer::new(ShareMac::new(&[0; 32], &[]), &mut rng);
            let share = dealer.split(network.quorum).unwrap().remove(0);
            coefficients.extend(share.value.iter().zip(*dealer.secret).map(|(a, b)| a ^ b));
        }
        assert_eq!(coefficients.len(), 256);
    }

    #[test]
    fn nonsense_from_a_faulty_sender_gives_no_secret() {
        let share = |threshold, index| Share {
            polynomial: 0,
            threshold,
            index,
            value: Zeroizing::new([1; 32]),
            mac: [0; 16],
        };
        for shares in [[share(0, 1), share(0, 2)], [share(255, 1), share(2, 2)]] {
            assert!(combine(shares.iter().collect()).is_none());
        }
    }
}
