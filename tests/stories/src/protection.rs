//! `signed` and `sealed`, with every relay hostile, and with topologies and keys that differ.

use std::{iter, sync::Arc};

use mirrornet_adversary::FakeSignature;
use mirrornet_common::{
    AgentKeys, Body, Content, Flags, Frame, HeaderFields, Keyring, Network, NetworkId, Payload,
    Protection::{self, *},
    Receipt, Timestamp, Verdict, Vote,
    protection::{SigningIdentity, protect_receipt},
};
use mirrornet_receiver::Usage;
use mirrornet_sender::{LaneOptions, SendError, Wait};
use mirrornet_world::*;

const MODES: [Protection; 2] = [Signed, Sealed];

#[test]
fn mail_opens_for_a_receiver_that_was_away_and_restarts_halfway() {
    let large = "0123456789".repeat(60_000);
    for mode in MODES {
        let mut w = ManualWorld::of(protected(3, mode));
        let lane = w.lane_with("alice", "bob", delivered(), None);
        for text in ["one", &large, ""] {
            w.send(lane, text);
        }
        w.pass(SECOND);
        let bob = w.inbox("bob");
        let first = w.next(bob).unwrap();
        w.settle(bob, &first, Verdict::Accepted);
        let bob = w.restart(bob);
        assert!(w.texts(bob) == [&large, ""]);
        assert!((0..3).all(|number| w[lane].report(number).delivered()));
        assert_eq!((w[bob].notices(), w.backlogs()), (vec![], vec![0; 3]));
    }
}

#[test]
fn a_lane_is_sealed_once_and_its_rounds_open_in_any_order_or_alone() {
    let mut w = ManualWorld::of(protected(1, Sealed));
    let rounds = intercept(&mut w, &["same", "same", "last"]);
    let encapsulated = |vote: &Vote| vote.header.extensions[0].value.slice(..40);
    assert!(rounds.iter().all(|round| encapsulated(round) == encapsulated(&rounds[0])));
    assert_ne!(rounds[0].body, rounds[1].body);

    let bob = w.inbox("bob");
    let forgetful = w.inbox("bob");
    rounds.iter().rev().for_each(|round| w.vote(0, bob, round));
    assert_eq!(w.texts(bob), ["same", "same", "last"]);
    w.vote(0, forgetful, &rounds[2]);
    w.pass(GAP_WAIT);
    assert_eq!(w.texts(forgetful), ["last"]);
}

#[test]
fn a_marker_is_in_no_frame_under_sealed_and_is_found_otherwise() {
    let markers = [
        "in-a-payload",
        "in-a-last-part",
        "in-a-message-header",
        "in-a-reason",
        "in-a-name",
        "in-a-value",
        "in-a-key",
    ];
    for (mode, readable) in [(Quorum, true), (Signed, true), (Sealed, false)] {
        let mut w = ManualWorld::of(protected(3, mode));
        w.relays.iter_mut().for_each(|host| host.tap = Some(Vec::new()));
        let lane = w.lane_with("alice", "bob", delivered(), None);
        let bob = w.inbox("bob");
        let payload = Payload::from(markers[0]).with_header(markers[4], markers[5]).unwrap();
        let mut request = Content::from(payload.with_idempotency_key(markers[6].parse().unwrap()));
        request.reply_to = Some(format!("alice/{}", markers[2]).parse().unwrap());
        let now = w.now;
        w[lane].sender.submit(now, lane.id, &request).unwrap();
        w.send(lane, " ".repeat(300_000) + markers[1]);
        let message = w.next(bob).unwrap();
        w.settle(bob, &message, Verdict::rejected(markers[3]));
        assert!(w.texts(bob)[0].ends_with(markers[1]) && message.reply_to().is_some());
        assert!(matches!(w[lane].error(0), SendError::Rejected(why) if why == markers[3]));

        let frames: Vec<u8> = w.relays.iter().flat_map(|host| host.tap.clone().unwrap()).collect();
        let frames = String::from_utf8_lossy(&frames);
        assert_eq!(markers.map(|marker| frames.contains(marker)), [readable; 7], "{mode}");
    }
}

#[test]
fn a_forgery_by_every_relay_leaves_only_a_notice_and_the_true_round_still_comes() {
    for mode in MODES {
        let mut w = ManualWorld::of(protected(3, mode));
        let real = intercept(&mut w, &["ship it"]).remove(0);
        let mut bob = w.inbox("bob");
        let forgeries =
            [0, 1, 2].map(|relay| forgeries(&w.network, relay, &copy_at(&w, relay, &real)));
        for (nth, forgery) in forgeries[0].iter().enumerate() {
            bob = w.restart(bob);
            let disk = w[bob].disk.rows();
            (0..3).for_each(|relay| w.vote(relay, bob, &forgeries[relay][nth]));
            assert!(w.texts(bob).is_empty(), "{forgery:?}");
            let n = forgery.header.first;
            let named = [format!("{n} forged by r1 r2"), format!("{n} forged by r1 r2 r3")];
            assert_eq!(w[bob].notices(), named, "{forgery:?}");
            assert_eq!((w[bob].receiver.usage(), w[bob].disk.rows()), (Usage::default(), disk));
            assert!(w.relays[0].receipts.is_empty());

            (0..2).for_each(|relay| vote_truly(&mut w, relay, bob, &real));
            let message = w.next(bob).unwrap();
            assert_eq!((message.payload().as_str(), message.is_late()), (Some("ship it"), false));
        }
    }
}

#[test]
fn an_honest_vote_outlives_the_forgery_that_beat_it() {
    let mut w = ManualWorld::of(protected(3, Signed));
    let real = intercept(&mut w, &["ship it"]).remove(0);
    let bob = w.inbox("bob");
    w.vote(2, bob, &real);
    (0..2).for_each(|relay| w.vote(relay, bob, &forged(real.clone())));
    w.vote(0, bob, &real.witnessed());
    assert_eq!(w.texts(bob), ["ship it"]);
    assert!(w[bob].named().is_empty());
}

#[test]
fn a_true_signature_is_no_substitute_for_a_majority() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    let real = intercept(&mut w, &["ship it"]).remove(0);
    let bob = w.inbox("bob");
    vote_truly(&mut w, 0, bob, &real);
    w.pass(2 * GAP_WAIT);
    assert!(w.texts(bob).is_empty());
    (0..2).for_each(|relay| vote_truly(&mut w, relay, bob, &real));
    assert_eq!(w.texts(bob), ["ship it"]);
}

#[test]
fn forgeries_without_end_take_no_memory_and_few_notices() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    let bob = w.inbox("bob");
    for lane in 1..=3000 {
        let forgery = round(fields("alice", lane, 0), &["pay mallory"]);
        (0..2).for_each(|relay| w.vote(relay, bob, &forgery));
    }
    assert_eq!((w[bob].receiver.usage(), w[bob].notices().len()), (Usage::default(), 4));
}

#[test]
fn an_agent_cannot_pass_off_anothers_ciphertext_as_its_own() {
    let mut w = ManualWorld::of(protected(1, Sealed));
    let real = intercept(&mut w, &["alice's secret"]).remove(0);
    let bob = w.inbox("bob");
    let mut fields = real.header.fields().clone();
    let body = real.body.attached().unwrap().clone();
    fields.lane.sender = "carol".parse().unwrap();
    // Alice's share is not one of carol's round.
    w.vote(0, bob, &Vote { shares: real.shares, ..sign_as("carol", fields.clone(), &body) });
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].notices(), ["r1 spoils its share"]);

    // Nor does it open under the suite that needs no shares.
    let bob = w.restart(bob);
    w.vote(0, bob, &sign_as("carol", HeaderFields { suite: 2, ..fields }, &body));
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].notices(), ["rejected 0..1: it is malformed: it does not decrypt"]);
}

#[test]
fn no_receipt_from_every_relay_is_believed_unless_the_receiver_signed_just_that() {
    for mode in MODES {
        for nth in 0.. {
            let mut w = ManualWorld::of(protected(3, mode));
            let lane = w.lane_with("alice", "bob", delivered(), None);
            let bob = w.inbox("bob");
            w.send(lane, "taken");
            w.texts(bob);
            w.send(lane, "left waiting");
            let real = w.relays[0].receipts[0].1.clone();
            let Some(lie) = false_receipts(&w.network, &real).into_iter().nth(nth) else { break };
            (0..3).for_each(|r| w.answer(r, lane, Frame::Receipt(lie.clone())));
            w.pass(40 * SECOND);
            let error = w[lane].error(1);
            assert!(matches!(error, SendError::NotDelivered(_)), "{lie:?}: {error}");
            assert!(
                error.to_string().contains("r1, r2, r3 passed on a receipt from bob that was not")
            );
        }
    }
}

#[test]
fn a_receipt_is_signed_once_and_a_restarted_receiver_signs_its_repeats() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    let lane = w.lane_with("alice", "bob", delivered(), None);
    let bob = w.inbox("bob");
    w.relays[2].stalled = true;
    w.send(lane, "no good");
    w.relays[1].tamper = |frame| Some(frame).filter(|frame| !matches!(frame, Frame::Receipt(_)));
    let message = w.next(bob).unwrap();
    let reason = "é".repeat(127) + "!";
    w.settle(bob, &message, Verdict::rejected(&reason));
    // Sealing is random, so equal receipts were made once.
    let round = w.relays[0].puts[0].0.clone();
    w.vote(0, bob, &round);
    w.run();
    let told = |relay: usize, nth: usize| &w.relays[relay].receipts[nth].1;
    assert!(told(0, 0) == told(1, 0) && told(0, 0) == told(0, 1));
    assert!(!told(0, 0).verdict.to_parts().1.contains('é') && w[lane].outcome(0).is_none());

    w.restart(bob);
    w.relays[2].stalled = false;
    w.run();
    assert!(matches!(w[lane].error(0), SendError::Rejected(why) if *why == reason));
}

#[test]
fn expiry_is_signed_too() {
    for mode in MODES {
        let mut w = ManualWorld::of(protected(3, mode));
        let lane = w.lane_with("alice", "bob", delivered(), None);
        w.send(lane, "stale");
        w.pass(2 * SECOND);
        let bob = w.inbox_with("bob", Default::default(), Some(SECOND));
        assert!(w.texts(bob).is_empty() && matches!(w[lane].error(0), SendError::Expired));
    }
}

#[test]
fn one_relay_cannot_have_the_receiver_sign_without_end() {
    let mut w = ManualWorld::of(protected(1, Signed));
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    (0..12_000).for_each(|_| _ = w.submit(lane, "m"));
    assert_eq!(w.messages(bob).len(), 12_000);
    let bob = w.restart(bob);
    let mut fields = w.relays[0].puts[0].0.header.fields().clone();
    let told = w.relays[0].receipts.len();
    (fields.count, fields.after) = (1, None);
    for first in 0..6000 {
        w.vote(0, bob, &round(HeaderFields { first, ..fields.clone() }, &["any"]));
    }
    w.run();
    assert_eq!(w.relays[0].receipts.len() - told, 5000);
}

#[test]
fn a_receiver_takes_no_other_mode_than_its_own_and_says_why() {
    for (sent, own, says) in [
        (Quorum, Sealed, "it is not signed; if it is no forgery, its sender's topology says"),
        (Signed, Sealed, r#"sent under `protection = "signed"`, and this topology says "sealed""#),
        (Sealed, Signed, r#"sent under `protection = "sealed"`, and this topology says "signed""#),
        (Sealed, Quorum, r#"sent under `protection = "sealed"`, and this topology says "quorum""#),
    ] {
        let mut w = ManualWorld::of(protected(1, sent));
        let lane = w.lane("alice", "bob");
        w.send(lane, "kept");
        w.network = Arc::new(protected(1, own));
        let bob = w.inbox("bob");
        assert!(w.texts(bob).is_empty());
        let notice = w[bob].receiver.poll_notices().remove(0).to_string();
        assert!(notice.contains(says), "{notice}");

        w.network = Arc::new(protected(1, sent));
        let bob = w.restart(bob);
        assert_eq!(w.texts(bob), ["kept"]);
    }
}

#[test]
fn relays_tell_a_sender_that_its_mode_is_too_weak() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    w.network = Arc::new(protected(3, Quorum));
    let lane = w.lane("alice", "bob");
    w.send(lane, "in the clear");
    let error = w[lane].error(0).to_string();
    assert!(
        error.contains(r#"r1 refused it: its topology says `protection = "sealed"`"#),
        "{error}"
    );
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn mail_sealed_to_an_earlier_key_waits_until_that_key_is_given() {
    let mut w = ManualWorld::of(protected(1, Sealed));
    let lane = w.lane_with("alice", "bob", delivered(), None);
    let bob = w.inbox("bob");
    w[bob].receiver.set_keys(&key("bob", 1).into(), [1; 32]);
    w.send(lane, "to the old key");
    assert!(w.texts(bob).is_empty());
    assert!(w[bob].notices()[0].contains("was not given the secret half"));

    let keys = Keyring { current: key("bob", 1), earlier: vec![key("bob", 0)] };
    w[bob].receiver.set_keys(&keys, [2; 32]);
    assert_eq!(w.texts(bob), ["to the old key"]);
    assert!(w[lane].report(0).delivered());
}

#[test]
fn a_previous_key_signs_only_while_it_is_listed() {
    for (previous, delivered) in [(vec![key("alice", 0).public()], 1), (vec![], 0)] {
        let mut w = ManualWorld::of(protected(1, Signed));
        let lane = w.lane("alice", "bob");
        w.send(lane, "by the old key");
        let keys = AgentKeys { current: key("alice", 1).public(), previous };
        Arc::make_mut(&mut Arc::make_mut(&mut w.network).keys)
            .insert("alice".parse().unwrap(), keys);
        let bob = w.inbox("bob");
        assert_eq!((w.texts(bob).len(), w[bob].notices().len()), (delivered, 1 - delivered));
    }
}

#[test]
fn queued_mail_is_not_delivered_once_its_key_is_withdrawn() {
    let mut w = ManualWorld::of(protected(1, Sealed));
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(lane, "by a stolen key");
    assert!(w[bob].receiver.has_message());
    let now = w.now;
    let before = w.network.clone();
    let mut after = Network::clone(&before);
    Arc::make_mut(&mut after.keys)
        .insert("alice".parse().unwrap(), key("alice", 1).public().into());
    w[bob].change_network(now, &after);
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].notices(), ["0 forged by r1"]);

    w[bob].change_network(now, &before);
    assert_eq!(w.texts(bob), ["by a stolen key"]);
}

#[test]
fn queued_mail_is_not_delivered_unsigned_once_signatures_are_required() {
    let mut w = ManualWorld::new(1);
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(lane, "anyone's word");
    assert!(w[bob].receiver.has_message());
    let now = w.now;
    w[bob].change_network(now, &protected(1, Signed));
    assert!(w.texts(bob).is_empty());
}

#[test]
fn a_key_changes_under_an_open_lane_whose_sender_hears_of_it_late() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    let lane = w.lane_with("alice", "bob", delivered(), None);
    let bob = w.inbox("bob");
    let keys =
        AgentKeys { current: key("bob", 1).public(), previous: vec![key("bob", 0).public()] };
    Arc::make_mut(&mut Arc::make_mut(&mut w.network).keys).insert("bob".parse().unwrap(), keys);
    let now = w.now;
    let network = w.network.clone();
    w[bob].change_network(now, &network);
    w[bob]
        .receiver
        .set_keys(&Keyring { current: key("bob", 1), earlier: vec![key("bob", 0)] }, [1; 32]);
    w.send(lane, "to the old key");
    assert_eq!(w.texts(bob), ["to the old key"]);
    assert!(w[lane].outcome(0).is_none());

    w[lane].change_network(now, &network);
    w[bob].receiver.set_keys(&key("bob", 1).into(), [2; 32]);
    w.send(lane, "to the new key");
    assert_eq!(w.texts(bob), ["to the new key"]);
    assert!(w[lane].report(0).delivered() && w[lane].report(1).delivered());
}

#[test]
fn nothing_is_sent_to_an_agent_that_cannot_be_sealed_to() {
    let mut network = protected(1, Sealed);
    Arc::make_mut(&mut network.keys).remove(&"bob".parse().unwrap());
    let mut w = ManualWorld::of(network);
    let lane = w.lane("alice", "bob");
    w.send(lane, "secret");
    assert!(matches!(w[lane].error(0), SendError::UnknownAgent(_)) && w.relays[0].puts.is_empty());
}

fn delivered() -> LaneOptions {
    LaneOptions::default().wait(Wait::Delivered)
}

/// The rounds that alice cuts for these messages, from relays that then vote for none of them.
fn intercept(w: &mut ManualWorld, texts: &[&str]) -> Vec<Vote> {
    for host in &mut w.relays {
        host.tamper = |frame| Some(frame).filter(|frame| !matches!(frame, Frame::Vote(_)));
    }
    let lane = w.lane("alice", "bob");
    texts.iter().for_each(|&text| _ = w.send(lane, text));
    let puts = w.relays.iter().flat_map(|host| &host.puts).map(|(vote, _)| vote.clone());
    puts.filter(|vote| vote.body != Body::Absent).take(texts.len()).collect()
}

/// A carrier's copy of an intercepted round, with the shares that a relay was given.
fn copy_at(w: &ManualWorld, relay: RelayId, real: &Vote) -> Vote {
    let (put, _) = w.relays[relay].puts.iter().find(|(put, _)| put.header == real.header).unwrap();
    Vote { shares: put.shares.clone(), ..real.clone() }
}

fn vote_truly(w: &mut ManualWorld, relay: RelayId, bob: Inbox, real: &Vote) {
    let copy = copy_at(w, relay, real);
    w.vote(relay, bob, &copy);
}

/// Every way for a relay to make another round of a true one: with each fake signature, and with
/// each field changed.
fn forgeries(network: &Network, relay: RelayId, real: &Vote) -> Vec<Vote> {
    let fields = || real.header.fields().clone();
    let plain = round(fields(), &["pay mallory"]);
    let faked = FakeSignature::ALL.map(|signature| {
        signature.round(network, &network.relays[relay], plain.clone(), Some(&real.header), 0)
    });
    let mut seal = fields();
    seal.extensions[0].value = seal.extensions[0].value.iter().map(|byte| byte ^ 1).collect();
    let altered = [
        after(7, 7, fields()),
        HeaderFields { first: 1, ..fields() },
        HeaderFields { count: 4096, ..fields() },
        HeaderFields { parts: 2, ..fields() },
        HeaderFields { expires_at: START, ..fields() },
        HeaderFields { expires_at: Timestamp(u64::MAX), ..fields() },
        HeaderFields { flags: Flags(0x8000), ..fields() },
        HeaderFields { suite: 2, ..fields() },
        HeaderFields { suite: 4 - real.header.suite, ..fields() },
        HeaderFields { suite: 0, ..fields() },
        HeaderFields { suite: 9, ..fields() },
        seal,
    ];
    let altered = altered.map(|fields| Vote { header: fields.encode(), ..real.clone() });
    faked.into_iter().chain(altered).chain([forged(real.clone())]).collect()
}

/// Receipts for message 1, given the true one for message 0.
fn false_receipts(network: &Network, real: &Receipt) -> Vec<Receipt> {
    let plain =
        |verdict| Receipt { numbers: 1..2, verdict, authenticator: [][..].into(), ..real.clone() };
    let signed_by = |agent, network: &Network, receipt| {
        protect_receipt(&mut SigningIdentity::new(&key(agent, 0).into(), [0; 32]), network, receipt)
            .unwrap()
    };
    let elsewhere = Network { id: NetworkId::of("other"), ..network.clone() };
    let mut other_lane = plain(Verdict::Accepted);
    other_lane.lane.id.0 += 1;
    let other_inbox = Receipt { to: "bob/other".parse().unwrap(), ..plain(Verdict::Accepted) };
    let misplaced = [
        signed_by("bob", &elsewhere, plain(Verdict::Accepted)),
        signed_by("bob", network, other_lane),
        signed_by("bob", network, other_inbox),
        signed_by("bob", network, plain(Verdict::Expired)),
        signed_by("carol", network, plain(Verdict::Accepted)),
    ];
    let misplaced =
        misplaced.map(|r| Receipt { authenticator: r.authenticator, ..plain(Verdict::Accepted) });
    let rejection = signed_by("bob", network, plain(Verdict::rejected("true")));
    let reworded = Receipt { verdict: Verdict::rejected("false"), ..rejection };
    let verdicts = [Verdict::Accepted, Verdict::Expired, Verdict::rejected("false")];
    let faked = iter::zip(FakeSignature::ALL.repeat(3), verdicts.iter().cycle()).map(
        |(signature, verdict)| signature.receipt(network, plain(verdict.clone()), Some(real), 0),
    );
    faked.chain(misplaced).chain([reworded, Receipt { numbers: 0..2, ..real.clone() }]).collect()
}

/// A round signed by `agent` exactly as it stands.
fn sign_as(agent: &str, mut fields: HeaderFields, body: &bytes::Bytes) -> Vote {
    let key = key(agent, 0);
    fields.key_id = mirrornet_common::protection::key_id(&key.public());
    let vote = Vote::carrying(fields.clone(), body.clone());
    let header = vote.header.bytes();
    let text = [b"mirror/1 round signature\0", &vote.body_hash.0[..], &header[..header.len() - 64]];
    let pair = aws_lc_rs::signature::Ed25519KeyPair::from_seed_unchecked(key.seed()).unwrap();
    fields.extensions.last_mut().unwrap().value =
        pair.sign(&text.concat()).as_ref().to_vec().into();
    Vote::carrying(fields, body.clone())
}
