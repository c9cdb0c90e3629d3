//! What each named attack sends.

use std::collections::BTreeSet;

use mirrornet_adversary::{Attack, Forgery};
use mirrornet_common::{Body, Digest, Frame, Limits, Payload, Vote, frame::Code};
use mirrornet_transport::Flow;

use crate::colluders::{ALICE, BOB, Colluders, payloads, round, round_of};

fn digest(vote: &Vote) -> Digest {
    vote.header.digest(vote.body_hash)
}

#[test]
fn names_read_back_and_a_wrong_one_lists_the_choices() {
    Attack::ALL.into_iter().for_each(|one| assert_eq!(one.to_string().parse(), Ok(one)));
    Forgery::ALL.into_iter().for_each(|one| assert_eq!(one.to_string().parse(), Ok(one)));
    let error = "lable".parse::<Forgery>().unwrap_err().to_string();
    assert_eq!(error, "there is no forgery called \"lable\"; choose from auto, label, code");
}

#[test]
fn attack_on_one_victim_spares_every_other_agent() {
    for attack in Attack::ALL {
        let mut liars = Colluders::against("carol", attack);
        liars.put(0, &round(0));
        liars.wait(20);
        assert_eq!(liars.only_vote(0), round(0), "{attack}");
        liars.acknowledge(0, 0..1);
        liars.wait(300);
        liars.frames(0, ALICE);
        assert_eq!((liars.votes(0), liars.fired()), (vec![], vec![0]), "{attack}");
    }
    let mut liars = Colluders::against("bob", Attack::Tamper);
    liars.put(0, &round(0));
    assert_eq!(payloads(&liars.only_vote(0)), ["ship it [forged]".into()]);
}

#[test]
fn tampering_witness_waits_for_its_colluding_carrier() {
    let mut liars = Colluders::new(Attack::Tamper, 3);
    liars.put(0, &round(0).witnessed());
    liars.put(1, &round(0).witnessed());
    liars.wait(1000);
    assert_eq!(liars.votes(0), []);

    liars.put(2, &round(0));
    liars.wait(1);
    assert_eq!(liars.fired(), [0, 0, 0], "nothing has left yet");
    let forged = liars.only_vote(2);
    assert_eq!(payloads(&forged), ["ship it [forged]".into()]);
    assert_eq!(liars.only_vote(0), forged.witnessed());
    assert_eq!(liars.only_vote(1), forged.witnessed());
    assert_eq!(liars.fired(), [1, 1, 1]);
}

#[test]
fn tampering_witnesses_with_no_carrier_invent_one_hash() {
    let mut liars = Colluders::new(Attack::Tamper, 2);
    (0..2).for_each(|relay| liars.put(relay, &round(0).witnessed()));
    liars.wait(1);
    let invented = liars.only_vote(0);
    assert_ne!(invented.body_hash, round(0).body_hash);
    assert_eq!(liars.only_vote(1), invented);
}

#[test]
fn tampering_witness_gives_up_on_a_silent_colluder_and_votes_before_its_pong() {
    let mut liars = Colluders::new(Attack::Tamper, 2);
    liars.frames(0, BOB);
    liars.put(0, &round(0).witnessed());
    liars.acknowledge(0, 0..1);
    liars.say(0, BOB, Frame::Ping(5));
    assert_eq!(liars.frames(0, BOB), []);
    liars.wait(100);
    assert!(matches!(liars.frames(0, BOB)[..], [Frame::Vote(_), Frame::Pong(5)]));
}

#[test]
fn tamper_votes_even_when_the_receipt_overtakes_the_round() {
    let mut liars = Colluders::new(Attack::Tamper, 1);
    liars.put(0, &round(0));
    liars.acknowledge(0, 0..1);
    assert_ne!(digest(&liars.only_vote(0)), digest(&round(0)));

    liars.acknowledge(0, 1..2);
    liars.say(0, BOB, Frame::Ping(5));
    liars.wait(20);
    liars.put(0, &round(1));
    assert!(matches!(liars.frames(0, BOB)[..], [Frame::Vote(_), Frame::Pong(5)]));
    assert_eq!(liars.fired(), [2]);
}

#[test]
fn tamper_holds_its_forgery_for_a_receiver_that_starts_later() {
    let mut liars = Colluders::start(Attack::Tamper, Forgery::Auto, 1, Limits::default(), None);
    liars.put(0, &round(0));
    liars.wait(500);
    liars.subscribe(0);
    assert_eq!(payloads(&liars.only_vote(0)), ["ship it [forged]".into()]);
}

#[test]
fn split_votes_differently_at_every_relay() {
    let mut liars = Colluders::new(Attack::Split, 4);
    (0..2).for_each(|relay| liars.put(relay, &round(0)));
    (2..4).for_each(|relay| liars.put(relay, &round(0).witnessed()));
    let votes: Vec<_> = (0..4).map(|relay| liars.only_vote(relay)).collect();
    assert_eq!(payloads(&votes[1]), ["ship it [forged by r2]".into()]);
    assert_eq!(votes.iter().chain([&round(0)]).map(digest).collect::<BTreeSet<_>>().len(), 5);
}

#[test]
fn drop_says_stored_and_forwards_nothing() {
    let mut liars = Colluders::new(Attack::Drop, 1);
    liars.put(0, &round(0));
    assert_eq!(liars.frames(0, ALICE), [Frame::Stored(round(0).header.round())]);
    liars.wait(1000);
    assert_eq!((liars.votes(0), liars.fired()), (vec![], vec![1]));
}

#[test]
fn delay_forwards_the_true_vote_late() {
    let mut liars = Colluders::new(Attack::Delay, 1);
    liars.put(0, &round(0));
    assert_eq!(liars.votes(0), []);
    liars.wait(199);
    assert_eq!(liars.votes(0), []);
    liars.wait(1);
    // Only a connection that has been woken is read.
    assert_eq!((liars.votes(0), liars.fired()), (vec![round(0)], vec![1]));
}

#[test]
fn withhold_votes_truly_and_ignores_a_fetch() {
    let mut liars = Colluders::new(Attack::Withhold, 1);
    liars.put(0, &round(0));
    assert_eq!(liars.only_vote(0), Vote { body: Body::Stored, ..round(0) });
    liars.say(0, BOB, Frame::Fetch(round(0).header.round()));
    assert_eq!((liars.votes(0), liars.fired()), (vec![], vec![1]));
}

#[test]
fn stall_reads_nothing_and_says_nothing() {
    let mut liars = Colluders::new(Attack::Stall, 1);
    assert_eq!(liars.flow(0, ALICE), Flow::Paused);
    assert_eq!((liars.frames(0, BOB), liars.fired()), (vec![], vec![2]));
}

#[test]
fn replay_sends_a_settled_round_again_but_not_for_ever() {
    let mut liars = Colluders::new(Attack::Replay, 1);
    liars.put(0, &round(0));
    assert_eq!((liars.votes(0), liars.fired()), (vec![round(0)], vec![0]));
    for expected in [vec![round(0), round(0)], vec![]] {
        liars.acknowledge(0, 0..1);
        liars.wait(200);
        assert_eq!(liars.votes(0), expected);
    }
    liars.subscribe(0);
    assert_eq!((liars.votes(0), liars.fired()), (vec![round(0)], vec![3]));
}

#[test]
fn reorder_votes_for_later_rounds_first() {
    let mut liars = Colluders::new(Attack::Reorder, 1);
    (0..3).for_each(|n| liars.put(0, &round(n)));
    assert_eq!(liars.votes(0), []);
    liars.wait(100);
    assert_eq!((liars.votes(0), liars.fired()), (vec![round(2), round(1), round(0)], vec![2]));
}

#[test]
fn forgers_agree_on_rounds_that_alice_never_sent() {
    let mut liars = Colluders::new(Attack::Forge, 2);
    assert_eq!(liars.only_vote(0), liars.only_vote(1), "invented before any traffic");
    liars.put(0, &round(4));
    liars.put(1, &round(4).witnessed());
    let invented = &liars.votes(0)[..3];
    assert_eq!(invented, &liars.votes(1)[..3]);
    let numbers: Vec<_> = invented.iter().map(|vote| vote.header.first).collect();
    assert_eq!(numbers, [5, 5 + (1 << 32), 0]);
    for vote in invented {
        assert_eq!(vote.header.lane.sender.as_str(), "alice");
        assert_eq!(payloads(vote), [r#"{"invented":true}"#.into()]);
    }
}

#[test]
fn stuff_repeats_a_forgery_and_hangs_up_to_be_dialled_again() {
    let mut liars = Colluders::new(Attack::Stuff, 1);
    liars.put(0, &round(0));
    let digests: Vec<_> = liars.votes(0).iter().map(digest).collect();
    assert_eq!(digests, [digests[0]; 33]);
    assert_ne!(digests[0], digest(&round(0)));
    assert_eq!(liars.flow(0, BOB), Flow::Open);
    liars.wait(50);
    assert!(matches!(liars.flow(0, BOB), Flow::Close(why) if why.code == Code::SHUTDOWN));
}

#[test]
fn liars_agree_on_false_receipts_and_refusals() {
    let mut liars = Colluders::new(Attack::Lie, 2);
    (0..40).for_each(|n| liars.put(n % 2, &round(n as u64 / 2)));
    let answers = liars.frames(0, ALICE);
    assert_eq!((answers.len(), &answers), (20, &liars.frames(1, ALICE)));
    assert!(answers.iter().any(|frame| matches!(frame, Frame::Receipt(_))));
    assert!(answers.iter().any(|frame| matches!(frame, Frame::Refused(..))));
    assert_eq!(liars.votes(0), []);
}

#[test]
fn flood_never_ends_and_never_piles_up() {
    let mut liars = Colluders::new(Attack::Flood, 1);
    let mut rounds = BTreeSet::new();
    for bursts in 1..=3 {
        liars.wait(100);
        let votes = liars.votes(0);
        assert!(votes.iter().any(|vote| vote.body.attached().is_some()));
        rounds.extend(votes.iter().map(|vote| vote.header.round()));
        assert_eq!(rounds.len(), bursts * 256);
    }
    assert_eq!(liars.fired(), [3 * 256]);
}

#[test]
fn garble_sends_no_vote_or_answer_that_decodes() {
    let mut liars = Colluders::new(Attack::Garble, 1);
    liars.decoded(0, BOB);
    let mut errors = BTreeSet::new();
    for n in 0..40 {
        liars.put(0, &round(n));
        liars.say(0, ALICE, Frame::Ping(n));
        let sent = [liars.decoded(0, BOB), liars.decoded(0, ALICE)].concat();
        assert_eq!(sent.len(), 2);
        errors.extend(sent.into_iter().map(|frame| frame.unwrap_err().to_string()));
    }
    assert!(errors.len() >= 3, "{errors:?}");
}

#[test]
fn adaptive_lies_low_as_a_witness_and_varies_as_a_carrier() {
    let mut liars = Colluders::new(Attack::Adaptive, 1);
    liars.put(0, &round(0).witnessed());
    assert_eq!((liars.votes(0), liars.fired()), (vec![round(0).witnessed()], vec![0]));

    let mut tactics = BTreeSet::new();
    for real in (1..50).map(round) {
        liars.put(0, &real);
        let answer = liars.frames(0, ALICE).pop();
        let vote = liars.votes(0).pop();
        liars.wait(200);
        let late = liars.votes(0).pop();
        tactics.insert(match (answer, vote) {
            (Some(Frame::Stored(_)), None) => "drop",
            (Some(_), None) => "lie",
            (None, None) if late.as_ref() == Some(&real) => "delay",
            (None, Some(vote)) if vote.body == Body::Stored => "withhold",
            (None, Some(vote)) if vote.body_hash != real.body_hash => "tamper",
            (None, Some(vote)) if vote.body != real.body => "bait",
            other => panic!("a carried round was left alone: {other:?}"),
        });
    }
    assert_eq!(tactics.len(), 6);
}

#[test]
fn respell_keeps_the_value_of_json_and_leaves_other_payloads_alone() {
    let mut liars = Colluders::new(Attack::Respell, 1);
    let json = Payload::json(r#"{"a":["b\"c",1]}"#).unwrap();
    liars.put(0, &round_of(0, std::slice::from_ref(&json)));
    let respelt = payloads(&liars.only_vote(0)).remove(0);
    assert_ne!(respelt, json);
    assert_eq!(Payload::json(respelt.as_str().unwrap()), Ok(json));
    liars.put(0, &round(1));
    assert_eq!((liars.votes(0), liars.fired()), (vec![round(1)], vec![1]));
}
