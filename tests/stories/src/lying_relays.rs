//! What a minority of compromised relays cannot do.

use mirrornet_common::{
    Body, Frame, HeaderFields, NetworkId, Verdict, Vote,
    frame::{Code, Reason},
};
use mirrornet_sender::{LaneOptions, SendError, Wait};
use mirrornet_transport::Outage;
use mirrornet_world::*;

fn tamper(frame: Frame) -> Option<Frame> {
    Some(match frame {
        Frame::Vote(vote) => Frame::Vote(forged(vote)),
        other => other,
    })
}

/// Votes truly until it is asked for the body, and then gives another.
fn swap_bodies(frame: Frame) -> Option<Frame> {
    match &frame {
        Frame::Vote(vote) if vote.body.attached().is_some() => tamper(frame),
        _ => Some(frame),
    }
}

fn withhold_bodies(frame: Frame) -> Option<Frame> {
    (!matches!(&frame, Frame::Vote(vote) if vote.body.attached().is_some())).then_some(frame)
}

#[test]
fn two_tampering_relays_of_five_change_nothing_and_are_named() {
    let mut w = ManualWorld::new(5);
    w.relays[1].tamper = tamper;
    w.relays[3].tamper = tamper;
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    let texts = ["a", "b", "c", "d", "e"];
    for text in texts {
        w.send(alice, text);
    }
    assert_eq!(w.texts(bob), texts);
    assert_eq!(w[bob].named(), ["r2", "r4"]);
    assert_eq!(w[bob].notices(), ["r2 dissents", "r4 dissents"]);
}

#[test]
fn a_repeated_frame_or_a_new_connection_is_no_second_vote() {
    let mut w = ManualWorld::new(5);
    let bob = w.inbox("bob");
    let lie = round(fields("alice", 1, 0), &["invented"]);
    for _ in 0..3 {
        for liar in [0, 1] {
            w.kill(liar);
            w.revive(liar);
            w.vote(liar, bob, &lie);
            w.vote(liar, bob, &lie.witnessed());
        }
    }
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].receiver.usage().undecided_votes, 2);
    w.pass(GAP_WAIT + SECOND);
    assert_eq!(w[bob].notices(), ["1 unconfirmed from r1 r2"]);
}

#[test]
fn a_repeated_answer_is_no_second_answer() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    w.relays.iter_mut().for_each(|host| host.tamper = |_| None);
    w.send(alice, "m");
    let put = w.relays[0].puts[0].0.clone();
    for _ in 0..3 {
        w.answer(0, alice, Frame::Stored(put.header.round()));
        w.answer(0, alice, Frame::Receipt(receipt(&put, 0..1, Verdict::Accepted)));
        w.kill(0);
        w.revive(0);
    }
    w.pass(30 * SECOND);
    assert!(matches!(w[alice].error(0), SendError::NoQuorum(report) if report.stored() == 1));
}

#[test]
fn a_body_counts_for_what_it_hashes_to_and_a_bad_first_one_spoils_nothing() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let truth = round(fields("alice", 1, 0), &["pay 10"]);
    w.vote(0, bob, &forged(truth.clone()));
    w.vote(2, bob, &truth.witnessed());
    assert!(w.texts(bob).is_empty());
    w.vote(1, bob, &truth);
    assert_eq!(w.texts(bob), ["pay 10"]);
    assert_eq!(w[bob].named(), ["r1"]);
}

#[test]
fn the_body_is_fetched_from_whichever_carrier_is_honest() {
    for honest in 0..3 {
        for (lie, is_named) in [(swap_bodies as fn(_) -> _, true), (withhold_bodies, false)] {
            let mut w = ManualWorld::new(5);
            w.put(&round(fields("alice", 1, 0), &["pay 10"]));
            let liars: Vec<_> = (0..3).filter(|&relay| relay != honest).collect();
            liars.iter().for_each(|&relay| w.relays[relay].tamper = lie);
            let bob = w.inbox("bob");
            assert_eq!(w.texts(bob), ["pay 10"]);
            let named = liars.into_iter().filter(|_| is_named).collect();
            assert_eq!(w[bob].named(), w.network.names(named));
        }
    }
}

#[test]
fn a_round_decided_before_its_honest_carrier_is_heard_waits_for_it() {
    let mut w = ManualWorld::new(3);
    w.put(&round(fields("alice", 1, 0), &["pay 10"]));
    w.relays[0].tamper = swap_bodies;
    w.relays[1].stalled = true;
    let bob = w.inbox("bob");
    w.pass(GAP_WAIT / 2);
    assert_eq!(w[bob].receiver.usage().decided_rounds, 1);
    assert!(w.texts(bob).is_empty());
    w.relays[1].stalled = false;
    assert_eq!(w.texts(bob), ["pay 10"]);
}

#[test]
fn a_minoritys_receipt_settles_nothing() {
    for verdict in [Verdict::Accepted, Verdict::Expired, Verdict::rejected("no")] {
        let mut w = ManualWorld::new(5);
        let alice = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Delivered), None);
        w.send(alice, "m");
        let receipt = receipt(&w.relays[0].puts[0].0, 0..1, verdict);
        for liar in [0, 1] {
            w.answer(liar, alice, Frame::Receipt(receipt.clone()));
        }
        w.pass(5 * SECOND);
        assert!(w[alice].outcome(0).is_none());
        let bob = w.inbox("bob");
        assert_eq!(w.texts(bob), ["m"]);
        assert!(w[alice].report(0).delivered());
    }
}

#[test]
fn a_minoritys_stored_is_not_sent_and_a_bare_majoritys_waits_for_the_rest() {
    let mut w = ManualWorld::new(5);
    let alice = w.lane("alice", "bob");
    w.relays[2..].iter_mut().for_each(|host| host.disk_hangs = true);
    w.send(alice, "m");
    w.pass(5 * GRACE);
    assert!(w[alice].outcome(0).is_none());
    w.relays[2].disk_hangs = false;
    w.pass(GRACE / 2);
    assert!(w[alice].outcome(0).is_none());
    w.relays[3..].iter_mut().for_each(|host| host.disk_hangs = false);
    w.run();
    assert_eq!(w[alice].report(0).stored(), 5);
}

#[test]
fn a_minoritys_refusal_fails_no_send() {
    for code in [Code::MAILBOX_FULL, Code::RELAY_FULL, Code::UNKNOWN_AGENT, Code::EXPIRY] {
        let mut w = ManualWorld::new(5);
        let alice = w.lane("alice", "bob");
        w.relays[..2].iter_mut().for_each(|host| host.tamper = |_| None);
        w.relays[2..].iter_mut().for_each(|host| host.disk_hangs = true);
        w.send(alice, "m");
        let id = w.relays[0].puts[0].0.header.round();
        let now = w.now;
        w.answer(0, alice, Frame::Refused(id, Reason::new(code, "no")));
        let outage = Outage::refused(Code::UNLISTED_KEY, "refused");
        let key = w.relays[1].key;
        w[alice].handle_down(now, key, &outage);
        w.pass(5 * SECOND);
        assert!(w[alice].outcome(0).is_none());
        w.relays[2..].iter_mut().for_each(|host| host.disk_hangs = false);
        w.pass(GRACE);
        assert_eq!(w[alice].report(0).stored(), 3);
    }
}

#[test]
fn a_liars_early_vote_starts_no_timer_that_shuts_out_the_truth() {
    // The lie has a life that is already over, one that ends while it waits, and the true one.
    for life in [0, 15, 3600] {
        let mut w = ManualWorld::new(3);
        let bob = w.inbox("bob");
        let lie = HeaderFields { expires_at: START + life * SECOND, ..fields("alice", 1, 0) };
        w.vote(0, bob, &round(lie, &["lie"]));
        w.pass(6 * GAP_WAIT);
        let truth = round(fields("alice", 1, 0), &["truth"]);
        w.put_at(1, &truth);
        w.put_at(2, &truth.witnessed());
        let message = w.next(bob).unwrap();
        assert_eq!((message.payload().as_str(), message.is_late()), (Some("truth"), false));
    }
}

#[test]
fn a_liars_vote_for_a_later_message_opens_no_gap() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let second = round(after(1, 0, fields("alice", 1, 1)), &["second"]);
    w.vote(0, bob, &second);
    w.pass(3 * GAP_WAIT);
    w.put(&second);
    w.pass(GAP_WAIT - MILLISECOND);
    w.put(&round(fields("alice", 1, 0), &["first"]));
    assert_eq!(w.texts(bob), ["first", "second"]);
    assert_eq!(w[bob].notices(), ["1 unconfirmed from r1"]);
}

#[test]
fn a_late_vote_is_recorded_as_dissent_at_every_stage() {
    let mut w = ManualWorld::new(7);
    let bob = w.inbox("bob");
    let truth = round(fields("alice", 1, 0), &["m"]);
    (0..4).for_each(|relay| w.vote(relay, bob, &truth));
    w.vote(4, bob, &forged(truth.clone()));
    let message = w.next(bob).unwrap();
    assert_eq!(message.envelope().dissented, ["r5"]);
    w.vote(5, bob, &forged(truth.clone()));
    w.settle(bob, &message, Verdict::Accepted);
    w.pass(GAP_WAIT);
    w.vote(6, bob, &forged(truth.clone()));
    w.vote(6, bob, &forged(truth));
    assert_eq!(w[bob].named(), ["r5", "r6", "r7"]);
    assert!(w[bob].receiver.dissent().iter().all(|dissent| dissent.rounds == 1));
}

#[test]
fn a_long_silent_relay_is_never_named_and_still_counts() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.relays[2].stalled = true;
    for _ in 0..20 {
        w.send(alice, "without r3");
        assert_eq!(w.texts(bob).len(), 1);
        w.pass(60 * SECOND);
    }
    w.relays[2].stalled = false;
    w.kill(0);
    w.send(alice, "with r3");
    assert_eq!(w.next(bob).unwrap().envelope().agreed, ["r2", "r3"]);
    assert!(w[bob].named().is_empty() && w[bob].notices().is_empty());
}

#[test]
fn the_threshold_never_shrinks_to_the_relays_that_answer() {
    let mut w = ManualWorld::new(5);
    let bob = w.inbox("bob");
    let lie = round(fields("alice", 1, 0), &["invented"]);
    (2..5).for_each(|relay| w.kill(relay));
    w.pass(60 * GAP_WAIT);
    (0..2).for_each(|relay| w.vote(relay, bob, &lie));
    assert_eq!(w[bob].receiver.usage().undecided_votes, 2);
    w.pass(60 * GAP_WAIT);
    assert!(w.texts(bob).is_empty());
    w.revive(2);
    (0..3).for_each(|relay| w.vote(relay, bob, &lie));
    assert_eq!(w.texts(bob), ["invented"]);
}

#[test]
fn dissent_on_one_senders_rounds_is_not_corroborated() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let frame_r1 = |w: &mut ManualWorld, fields: HeaderFields| {
        w.put_at(0, &round(fields.clone(), &["one story"]));
        w.put(&round(fields, &["another"]));
    };
    (0..3).for_each(|number| frame_r1(&mut w, fields("carol", 1, number)));
    let [dissent] = &w[bob].receiver.dissent()[..] else { panic!("one relay dissents") };
    assert_eq!((dissent.relay.as_str(), dissent.rounds), ("r1", 3));
    assert_eq!(dissent.senders, ["carol"]);
    assert!(!dissent.is_corroborated());

    frame_r1(&mut w, fields("alice", 1, 0));
    assert!(w[bob].receiver.dissent()[0].is_corroborated());
}

#[test]
fn even_a_majority_cannot_bring_in_another_network_inbox_or_sender() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    for strange in [
        HeaderFields { network: NetworkId::of("another"), ..fields("alice", 1, 0) },
        HeaderFields { to: "bob/jobs".parse().unwrap(), ..fields("alice", 2, 0) },
        fields("mallory", 3, 0),
    ] {
        (0..3).for_each(|relay| w.vote(relay, bob, &round(strange.clone(), &["m"])));
    }
    assert!(w.texts(bob).is_empty());
    assert_eq!(w[bob].receiver.usage(), Default::default());
    (0..3).for_each(|relay| w.vote(relay, bob, &nth(0)));
    assert_eq!(w.texts(bob), ["0"]);
}

#[test]
fn a_witness_that_claims_the_body_holds_nothing_up() {
    let mut was_asked = false;
    for (carrier, witness) in [(0, 1), (1, 0)] {
        let mut w = ManualWorld::new(3);
        w.put_at(carrier, &nth(0));
        w.put_at(witness, &nth(0).witnessed());
        w.relays[witness].tamper = |frame| match frame {
            Frame::Vote(vote) => Some(Frame::Vote(Vote { body: Body::Stored, ..vote })),
            other => Some(other),
        };
        w.relays[witness].tap = Some(Vec::new());
        let bob = w.inbox("bob");
        assert_eq!(w.texts(bob), ["0"]);
        let fetch = Frame::Fetch(nth(0).header.round()).encode().to_vec();
        was_asked |=
            w.relays[witness].tap.take().unwrap().windows(fetch.len()).any(|it| it == fetch);
    }
    assert!(was_asked);
}
