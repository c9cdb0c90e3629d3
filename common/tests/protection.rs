//! Signed and sealed rounds and receipts against the golden vectors, and every bit of each.

mod golden;

use bytes::Bytes;
use mirrornet_common::{
    Digest, Header, Network,
    Protection::{self, *},
    PublicKey, Receipt, SecretKey, Share, Verdict,
    protection::{
        Dealer, LaneSeal, Opener, ProtectionError, RoundChecker, SigningIdentity, check_receipt,
        is_usable, protect_receipt,
    },
    wire::Reader,
};

use self::golden::golden;

const ALICE: u8 = 1;
const BOB: u8 = 2;

#[test]
fn a_signed_round_is_its_vector() {
    let fields = Header::parse(golden("header")).unwrap().fields().clone();
    let vote =
        LaneSeal::default().protect(&mut agent(ALICE), &network(Signed), fields, golden("body"));
    assert_eq!(vote.unwrap().0.header.bytes(), &golden("signed-header"));
    assert_eq!(open(Signed, golden("signed-header"), golden("body")), Some(golden("body")));
}

#[test]
fn a_sealed_vector_opens_with_any_two_of_its_shares() {
    let header = Header::parse(golden("shared-header")).unwrap();
    let body = golden("shared-body");
    assert_eq!(RoundChecker::check(&network(Sealed), &header, Digest::of(&body)), Ok(()));
    for pair in [["share-1", "share-2"], ["share-3", "share-1"], ["share-2", "share-3"]] {
        let bytes = [&[2], &golden(pair[0])[..], &golden(pair[1])].concat();
        let shares = Share::read_all(&mut Reader(&bytes)).unwrap();
        assert_eq!(opener(BOB, &header, &shares).unwrap().open(body.clone()), Ok(golden("body")));
    }
    assert_eq!(open(Sealed, golden("shared-header"), body), None);
}

#[test]
fn a_round_that_the_first_release_sealed_opens_with_no_shares() {
    assert_eq!(open(Sealed, golden("sealed-header"), golden("sealed-body")), Some(golden("body")));
}

#[test]
fn no_bit_of_a_round_can_be_changed() {
    for (mode, header, body) in
        [(Signed, "signed-header", "body"), (Sealed, "sealed-header", "sealed-body")]
    {
        flips(golden(header)).for_each(|header| assert_eq!(open(mode, header, golden(body)), None));
        flips(golden(body)).for_each(|body| assert_eq!(open(mode, golden(header), body), None));
    }
}

#[test]
fn a_lane_takes_a_new_context_when_its_recipient_has_a_new_key() {
    let mut network = network(Sealed);
    let mut alice = agent(ALICE);
    let mut seal = LaneSeal::default();
    let mut fields = Header::parse(golden("header")).unwrap().fields().clone();
    for bob in [BOB, 3] {
        std::sync::Arc::make_mut(&mut network.keys)
            .insert(fields.to.agent.clone(), key(bob).public().into());
        fields.first += 1;
        let (vote, dealer) =
            seal.protect(&mut alice, &network, fields.clone(), golden("body")).unwrap();
        let shares = all_shares(dealer, &network);
        let body = vote.body.attached().unwrap().clone();
        assert_eq!(opener(bob, &vote.header, &shares).unwrap().open(body), Ok(golden("body")));
        let other = opener(BOB + 3 - bob, &vote.header, &shares);
        assert_eq!(other.unwrap_err(), ProtectionError::MissingKey);
    }
}

#[test]
fn a_body_that_nothing_shares_is_sealed_and_opened_where_it_lies() {
    let network = network(Sealed);
    let fields = Header::parse(golden("header")).unwrap().fields().clone();
    let body = Bytes::from(vec![7; 1000]);
    let place = body.as_ptr();
    let (vote, dealer) =
        LaneSeal::default().protect(&mut agent(ALICE), &network, fields, body).unwrap();
    let opener = opener(BOB, &vote.header, &all_shares(dealer, &network));
    let sealed = vote.body.attached().unwrap().clone();
    drop(vote);
    let opened = opener.unwrap().open(sealed).unwrap();
    assert_eq!((opened.as_ptr(), &opened[..]), (place, &[7; 1000][..]));
}

#[test]
fn receipts_are_their_vectors_and_no_bit_of_a_proof_can_be_changed() {
    let header = Header::parse(golden("header")).unwrap();
    let no = Verdict::rejected("no");
    let plain = Receipt::covering(&header.lane, &header.to, 7..9, &no).next().unwrap();
    let signed = Receipt { authenticator: golden("signed-authenticator"), ..plain.clone() };
    assert_eq!(
        protect_receipt(&mut agent(BOB), &network(Signed), plain.clone()),
        Some(signed.clone())
    );
    let verdict = Verdict::rejected(&hex::encode(golden("sealed-reason")));
    let sealed = Receipt { verdict, authenticator: golden("sealed-authenticator"), ..plain };

    let alice = agent(ALICE);
    for (network, receipt) in [(network(Signed), signed), (network(Sealed), sealed)] {
        assert_eq!(check_receipt(&alice, &network, &receipt), Ok(no.clone()));
        let whole = &receipt.authenticator;
        for authenticator in flips(whole.clone()).chain((0..whole.len()).map(|n| whole.slice(..n)))
        {
            assert!(
                check_receipt(&alice, &network, &Receipt { authenticator, ..receipt.clone() })
                    .is_err()
            );
        }
    }
}

#[test]
fn keys_of_small_order_and_keys_off_the_curve_are_not_usable() {
    let with_y = |y| PublicKey(std::array::from_fn(|at| if at == 0 { y } else { 0 }));
    assert_eq!([0, 1, 2].map(|y| is_usable(&with_y(y))), [false; 3]);
    assert!(is_usable(&key(ALICE).public()));
}

fn all_shares(dealer: Option<Dealer>, network: &Network) -> Vec<Share> {
    let mut dealer = dealer.unwrap();
    dealer.deal(network, network.sets());
    network.relay_keys.iter().flat_map(|&relay| dealer.shares_of(relay)).collect()
}

fn opener(holder: u8, header: &Header, shares: &[Share]) -> Result<Opener, ProtectionError> {
    let mut checker = RoundChecker::default();
    Ok(checker.key(Some(&agent(holder)), header)?.unwrap().opener(shares).unwrap())
}

fn key(byte: u8) -> SecretKey {
    SecretKey::from_seed([byte; 32])
}

fn agent(byte: u8) -> SigningIdentity {
    SigningIdentity::new(&key(byte).into(), [0; 32])
}

fn network(protection: Protection) -> Network {
    let keys = [("alice", ALICE), ("bob", BOB)];
    let keys = keys.map(|(name, byte)| (name.parse().unwrap(), key(byte).public().into()));
    Network {
        protection,
        keys: std::sync::Arc::new(keys.into()),
        ..Network::numbered("example", 1, &["alice", "bob"]).unwrap()
    }
}

/// The body as bob reads it, if he takes the round.
fn open(mode: Protection, header: Bytes, body: Bytes) -> Option<Bytes> {
    let header = Header::parse(header).ok()?;
    let hash = Digest::of(&body);
    RoundChecker::check(&network(mode), &header, hash).ok()?;
    match RoundChecker::default().key(Some(&agent(BOB)), &header).ok()? {
        Some(key) => key.opener([])?.open(body).ok(),
        None => Some(body),
    }
}

/// `bytes` with each bit flipped in turn.
fn flips(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    (0..8 * bytes.len()).map(move |bit| {
        let mut flipped = bytes.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped.into()
    })
}
