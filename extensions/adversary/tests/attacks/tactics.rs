use std::collections::BTreeSet;

use mirrornet_adversary::{Attack, Forgery};
use mirrornet_common::{Body, Digest, Frame, Limits, Payload, Vote, frame::Code};
use mirrornet_transport::Flow;

use crate::bench::{ALICE, BOB, Bench, payloads, round, round_of};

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
        let mut bench = Bench::against("carol", attack);
        bench.put(0, &round(0));
        bench.wait(20);
        assert_eq!(bench.only_vote(0), round(0), "{attack}");
        bench.acknowledge(0, 0..1);
        bench.wait(300);
        bench.frames(0, ALICE);
        assert_eq!((bench.votes(0), bench.fired()), (vec![], vec![0]), "{attack}");
    }
    let mut bench = Bench::against("bob", Attack::Tamper);
    bench.put(0, &round(0));
    assert_eq!(payloads(&bench.only_vote(0)), ["ship it [forged]".into()]);
}

#[test]
fn tampering_witness_waits_for_its_colluding_carrier() {
    let mut bench = Bench::new(Attack::Tamper, 3);
    bench.put(0, &round(0).witnessed());
    bench.put(1, &round(0).witnessed());
    bench.wait(1000);
    assert_eq!(bench.votes(0), []);

    bench.put(2, &round(0));
    bench.wait(1);
    assert_eq!(bench.fired(), [0, 0, 0], "nothing has left yet");
    let forged = bench.only_vote(2);
    assert_eq!(payloads(&forged), ["ship it [forged]".into()]);
    assert_eq!(bench.only_vote(0), forged.witnessed());
    assert_eq!(bench.only_vote(1), forged.witnessed());
    assert_eq!(bench.fired(), [1, 1, 1]);
}

#[test]
fn tampering_witnesses_with_no_carrier_invent_one_hash() {
    let mut bench = Bench::new(Attack::Tamper, 2);
    (0..2).for_each(|relay| bench.put(relay, &round(0).witnessed()));
    bench.wait(1);
    let invented = bench.only_vote(0);
    assert_ne!(invented.body_hash, round(0).body_hash);
    assert_eq!(bench.only_vote(1), invented);
}

#[test]
fn tampering_witness_gives_up_on_a_silent_colluder_and_votes_before_its_pong() {
    let mut bench = Bench::new(Attack::Tamper, 2);
    bench.frames(0, BOB);
    bench.put(0, &round(0).witnessed());
    bench.acknowledge(0, 0..1);
    bench.say(0, BOB, Frame::Ping(5));
    assert_eq!(bench.frames(0, BOB), []);
    bench.wait(100);
    assert!(matches!(bench.frames(0, BOB)[..], [Frame::Vote(_), Frame::Pong(5)]));
}

#[test]
fn tamper_votes_even_when_the_receipt_overtakes_the_round() {
    let mut bench = Bench::new(Attack::Tamper, 1);
    bench.put(0, &round(0));
    bench.acknowledge(0, 0..1);
    assert_ne!(digest(&bench.only_vote(0)), digest(&round(0)));

    bench.acknowledge(0, 1..2);
    bench.say(0, BOB, Frame::Ping(5));
    bench.wait(20);
    bench.put(0, &round(1));
    assert!(matches!(bench.frames(0, BOB)[..], [Frame::Vote(_), Frame::Pong(5)]));
    assert_eq!(bench.fired(), [2]);
}

#[test]
fn tamper_holds_its_forgery_for_a_receiver_that_starts_later() {
    let mut bench = Bench::unsubscribed(Attack::Tamper, Forgery::Auto, 1, Limits::default());
    bench.put(0, &round(0));
    bench.wait(500);
    bench.subscribe(0);
    assert_eq!(payloads(&bench.only_vote(0)), ["ship it [forged]".into()]);
}

#[test]
fn split_votes_differently_at_every_relay() {
    let mut bench = Bench::new(Attack::Split, 4);
    (0..2).for_each(|relay| bench.put(relay, &round(0)));
    (2..4).for_each(|relay| bench.put(relay, &round(0).witnessed()));
    let votes: Vec<_> = (0..4).map(|relay| bench.only_vote(relay)).collect();
    assert_eq!(payloads(&votes[1]), ["ship it [forged by r2]".into()]);
    assert_eq!(votes.iter().chain([&round(0)]).map(digest).collect::<BTreeSet<_>>().len(), 5);
}

#[test]
fn drop_says_stored_and_forwards_nothing() {
    let mut bench = Bench::new(Attack::Drop, 1);
    bench.put(0, &round(0));
    assert_eq!(bench.frames(0, ALICE), [Frame::Stored(round(0).header.round())]);
    bench.wait(1000);
    assert_eq!((bench.votes(0), bench.fired()), (vec![], vec![1]));
}

#[test]
fn delay_forwards_the_true_vote_late() {
    let mut bench = Bench::new(Attack::Delay, 1);
    bench.put(0, &round(0));
    assert_eq!(bench.votes(0), []);
    bench.wait(199);
    while bench.relays[0].poll_wake().is_some() {}
    assert_eq!(bench.votes(0), []);
    bench.wait(1);
    assert_eq!(bench.relays[0].poll_wake(), Some(BOB));
    assert_eq!((bench.votes(0), bench.fired()), (vec![round(0)], vec![1]));
}

#[test]
fn withhold_votes_truly_and_ignores_a_fetch() {
    let mut bench = Bench::new(Attack::Withhold, 1);
    bench.put(0, &round(0));
    assert_eq!(bench.only_vote(0), Vote { body: Body::Stored, ..round(0) });
    bench.say(0, BOB, Frame::Fetch(round(0).header.round()));
    assert_eq!((bench.votes(0), bench.fired()), (vec![], vec![1]));
}

#[test]
fn stall_reads_nothing_and_says_nothing() {
    let mut bench = Bench::new(Attack::Stall, 1);
    assert_eq!(bench.relays[0].flow(ALICE), Flow::Paused);
    assert_eq!((bench.frames(0, BOB), bench.fired()), (vec![], vec![2]));
}

#[test]
fn replay_sends_a_settled_round_again_but_not_for_ever() {
    let mut bench = Bench::new(Attack::Replay, 1);
    bench.put(0, &round(0));
    assert_eq!((bench.votes(0), bench.fired()), (vec![round(0)], vec![0]));
    for expected in [vec![round(0), round(0)], vec![]] {
        bench.acknowledge(0, 0..1);
        bench.wait(200);
        assert_eq!(bench.votes(0), expected);
    }
    bench.subscribe(0);
    assert_eq!((bench.votes(0), bench.fired()), (vec![round(0)], vec![3]));
}

#[test]
fn reorder_votes_for_later_rounds_first() {
    let mut bench = Bench::new(Attack::Reorder, 1);
    (0..3).for_each(|n| bench.put(0, &round(n)));
    assert_eq!(bench.votes(0), []);
    bench.wait(100);
    assert_eq!((bench.votes(0), bench.fired()), (vec![round(2), round(1), round(0)], vec![2]));
}

#[test]
fn forgers_agree_on_rounds_that_alice_never_sent() {
    let mut bench = Bench::new(Attack::Forge, 2);
    assert_eq!(bench.only_vote(0), bench.only_vote(1), "invented before any traffic");
    bench.put(0, &round(4));
    bench.put(1, &round(4).witnessed());
    let invented = &bench.votes(0)[..3];
    assert_eq!(invented, &bench.votes(1)[..3]);
    let numbers: Vec<_> = invented.iter().map(|vote| vote.header.first).collect();
    assert_eq!(numbers, [5, 5 + (1 << 32), 0]);
    for vote in invented {
        assert_eq!(vote.header.lane.sender.as_str(), "alice");
        assert_eq!(payloads(vote), [r#"{"invented":true}"#.into()]);
    }
}

#[test]
fn stuff_repeats_a_forgery_and_hangs_up_to_be_dialled_again() {
    let mut bench = Bench::new(Attack::Stuff, 1);
    bench.put(0, &round(0));
    let digests: Vec<_> = bench.votes(0).iter().map(digest).collect();
    assert_eq!(digests, [digests[0]; 33]);
    assert_ne!(digests[0], digest(&round(0)));
    assert_eq!(bench.relays[0].flow(BOB), Flow::Open);
    bench.wait(50);
    assert!(matches!(bench.relays[0].flow(BOB), Flow::Close(why) if why.code == Code::SHUTDOWN));
}

#[test]
fn liars_agree_on_false_receipts_and_refusals() {
    let mut bench = Bench::new(Attack::Lie, 2);
    (0..40).for_each(|n| bench.put(n % 2, &round(n as u64 / 2)));
    let answers = bench.frames(0, ALICE);
    assert_eq!((answers.len(), &answers), (20, &bench.frames(1, ALICE)));
    assert!(answers.iter().any(|frame| matches!(frame, Frame::Receipt(_))));
    assert!(answers.iter().any(|frame| matches!(frame, Frame::Refused(..))));
    assert_eq!(bench.votes(0), []);
}

#[test]
fn flood_never_ends_and_never_piles_up() {
    let mut bench = Bench::new(Attack::Flood, 1);
    let mut rounds = BTreeSet::new();
    for bursts in 1..=3 {
        bench.wait(100);
        let votes = bench.votes(0);
        assert!(votes.iter().any(|vote| vote.body.attached().is_some()));
        rounds.extend(votes.iter().map(|vote| vote.header.round()));
        assert_eq!(rounds.len(), bursts * 256);
    }
    assert_eq!(bench.fired(), [3 * 256]);
}

#[test]
fn garble_sends_no_vote_or_answer_that_decodes() {
    let mut bench = Bench::new(Attack::Garble, 1);
    bench.decoded(0, BOB);
    let mut errors = BTreeSet::new();
    for n in 0..40 {
        bench.put(0, &round(n));
        bench.say(0, ALICE, Frame::Ping(n));
        let sent = [bench.decoded(0, BOB), bench.decoded(0, ALICE)].concat();
        assert_eq!(sent.len(), 2);
        errors.extend(sent.into_iter().map(|frame| frame.unwrap_err().to_string()));
    }
    assert!(errors.len() >= 3, "{errors:?}");
}

#[test]
fn adaptive_lies_low_as_a_witness_and_varies_as_a_carrier() {
    let mut bench = Bench::new(Attack::Adaptive, 1);
    bench.put(0, &round(0).witnessed());
    assert_eq!((bench.votes(0), bench.fired()), (vec![round(0).witnessed()], vec![0]));

    let mut tactics = BTreeSet::new();
    for real in (1..50).map(round) {
        bench.put(0, &real);
        let answer = bench.frames(0, ALICE).pop();
        let vote = bench.votes(0).pop();
        bench.wait(200);
        let late = bench.votes(0).pop();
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
    let mut bench = Bench::new(Attack::Respell, 1);
    let json = Payload::json(r#"{"a":["b\"c",1]}"#).unwrap();
    bench.put(0, &round_of(0, std::slice::from_ref(&json)));
    let respelt = payloads(&bench.only_vote(0)).remove(0);
    assert_ne!(respelt, json);
    assert_eq!(Payload::json(respelt.as_str().unwrap()), Ok(json));
    bench.put(0, &round(1));
    assert_eq!((bench.votes(0), bench.fired()), (vec![round(1)], vec![1]));
}
