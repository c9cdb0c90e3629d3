//! A sealed round's shares, as its recipient sees them, and as someone does who has stolen his key.

use std::sync::Arc;

use bytes::Bytes;
use mirrornet_common::{
    Header, HeaderFields, Network, Protection, SecretKey, Share, Timestamp, Vote,
    protection::{Dealer, LaneSeal, RoundChecker, RoundKey, SigningIdentity},
    wire::Reader,
};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

use self::golden::golden;

mod golden;

#[test]
fn any_majority_of_the_shares_opens_a_round_and_fewer_do_not() {
    let mut rng = StdRng::seed_from_u64(1);
    for k in [1, 3, 5, 31] {
        let network = network(k);
        let mut round = Round::new(&mut LaneSeal::default(), &network, fields());
        let shares = round.deal(&network).concat();
        assert_eq!(shares.len(), k);
        // Up to k = 5, this many draws come upon every subset.
        for _ in 0..100 {
            let majority: Vec<_> = shares.sample(&mut rng, k / 2 + 1).collect();
            assert!(round.opens(&majority) && round.can_be_guessed(&majority), "{majority:?}");
            let fewer = &majority[1..];
            assert!(!round.opens(fewer) && !round.can_be_guessed(fewer), "{fewer:?}");
        }
        assert!(!round.can_be_guessed(&[]));
    }
}

#[test]
fn no_bit_of_a_share_can_be_changed() {
    let network = network(3);
    let mut round = Round::new(&mut LaneSeal::default(), &network, fields());
    let shares = round.deal(&network);
    assert!(round.with_key(|key| key.accepts(&shares[0])));
    let mut bytes = Vec::new();
    Share::put_all(&shares[0], &mut bytes);
    for bit in 8..8 * bytes.len() {
        let mut bytes = bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let changed = Share::read_all(&mut Reader(&bytes)).unwrap();
        assert!(!round.with_key(|key| key.accepts(&changed)), "bit {bit}");
        assert!(round.opens(&[&changed[0], &shares[1][0], &shares[2][0]]), "bit {bit}");
    }
}

#[test]
fn a_share_of_another_round_is_refused() {
    let network = network(3);
    let mut lane = LaneSeal::default();
    let first_part = HeaderFields { parts: 2, ..fields() };
    let round = Round::new(&mut lane, &network, first_part.clone());
    let mut other_lane = first_part.clone();
    other_lane.lane.id.0 += 1;
    for mut other in [
        Round::new(&mut lane, &network, HeaderFields { part: 1, ..first_part.clone() }),
        Round::new(&mut lane, &network, HeaderFields { first: 8, ..first_part }),
        Round::new(&mut LaneSeal::default(), &network, other_lane),
    ] {
        let shares = other.deal(&network);
        assert!(other.with_key(|key| key.accepts(&shares[0])));
        assert!(!round.with_key(|key| key.accepts(&shares[0])));
    }
}

#[test]
fn each_round_of_a_sender_has_its_own_secret() {
    let network = network(1);
    let mut alice = agent(1);
    let mut lane = LaneSeal::default();
    let [first, second] = [7, 8].map(|first| {
        let fields = HeaderFields { first, ..fields() };
        let (_, dealer) = lane.protect(&mut alice, &network, fields, golden("body")).unwrap();
        let mut dealer = dealer.unwrap();
        dealer.deal(&network, network.sets());
        dealer.shares_of(network.relay_keys[0]).remove(0).value
    });
    assert_ne!(first, second);
}

#[test]
fn a_relay_keeps_its_share_however_the_set_is_ordered() {
    let network = network(3);
    let mut round = Round::new(&mut LaneSeal::default(), &network, fields());
    let mut shares = round.deal(&network);
    assert_eq!(round.deal(&network), shares);
    shares.reverse();
    assert_eq!(round.deal(&network.with_sets(&[3, 2, 1], None).unwrap()), shares);
}

#[test]
fn a_minority_of_each_of_two_sets_opens_nothing() {
    let previous = Some((&[1, 2, 3, 4, 5][..], Timestamp(u64::MAX)));
    let network = network(1).with_sets(&[3, 4, 5, 6, 7], previous).unwrap();
    let mut round = Round::new(&mut LaneSeal::default(), &network, fields());
    let shares = round.deal(&network);
    assert_eq!(shares.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2, 2, 1, 1, 1, 1]);

    // Whatever the shares say of their polynomials, three open it only if they are of one set.
    let shares = shares.concat();
    for (at, a) in shares.iter().enumerate() {
        for (next, b) in shares.iter().enumerate().skip(at + 1) {
            for c in &shares[next + 1..] {
                let is_one_set = a.polynomial == b.polynomial && b.polynomial == c.polynomial;
                assert_eq!(round.can_be_guessed(&[a, b, c]), is_one_set, "{a:?} {b:?} {c:?}");
                assert_eq!(round.opens(&[a, b, c]), is_one_set);
            }
        }
    }
}

#[test]
fn a_set_that_replaces_another_gets_a_new_polynomial_however_many_relays_stay() {
    let network = network(3);
    let mut round = Round::new(&mut LaneSeal::default(), &network, fields());
    let before = round.deal(&network).concat();
    let after = round.deal(&network.with_sets(&[1, 2, 4], None).unwrap()).concat();
    assert!(after.len() == 3 && round.opens(&[&after[0], &after[2]]));
    for old in &before {
        assert!(after.iter().all(|new| !round.can_be_guessed(&[old, new])));
    }
}

struct Round {
    vote: Vote,
    dealer: Dealer,
}

impl Round {
    fn new(lane: &mut LaneSeal, network: &Network, fields: HeaderFields) -> Self {
        let (vote, dealer) = lane.protect(&mut agent(1), network, fields, golden("body")).unwrap();
        Self { vote, dealer: dealer.unwrap() }
    }

    /// Each relay's shares, in the network's order.
    fn deal(&mut self, network: &Network) -> Vec<Vec<Share>> {
        self.dealer.deal(network, network.sets());
        network.relay_keys.iter().map(|&relay| self.dealer.shares_of(relay)).collect()
    }

    fn with_key<T>(&self, use_key: impl FnOnce(RoundKey<'_>) -> T) -> T {
        use_key(RoundChecker::default().key(Some(&agent(2)), &self.vote.header).unwrap().unwrap())
    }

    fn opens(&self, shares: &[&Share]) -> bool {
        let opener = self.with_key(|key| key.opener(shares.iter().copied()));
        opener.inspect(|opener| assert_eq!(opener.open(self.body()), Ok(golden("body")))).is_some()
    }

    fn can_be_guessed(&self, shares: &[&Share]) -> bool {
        self.with_key(|key| key.guess(shares)).open(self.body()).is_ok()
    }

    fn body(&self) -> Bytes {
        self.vote.body.attached().unwrap().clone()
    }
}

fn fields() -> HeaderFields {
    Header::parse(golden("header")).unwrap().fields().clone()
}

fn agent(byte: u8) -> SigningIdentity {
    SigningIdentity::new(&SecretKey::from_seed([byte; 32]).into(), [0; 32])
}

fn network(k: usize) -> Network {
    let key = |byte| SecretKey::from_seed([byte; 32]).public().into();
    let keys = [("alice".parse().unwrap(), key(1)), ("bob".parse().unwrap(), key(2))];
    let plain = Network::numbered("example", k, &["alice", "bob"]).unwrap();
    Network { protection: Protection::Sealed, keys: Arc::new(keys.into()), ..plain }
}
