//! An agent that breaks the rules harms only its own messages.

use bytes::Bytes;
use mirrornet_common::{
    Body, Flags, Frame, HeaderFields, Limits, NetworkId, Receipt, Timestamp, Verdict, Vote,
    frame::Code, wire::Extension,
};
use mirrornet_world::*;

const MALFORMED: &str = "it is malformed";

#[track_caller]
fn refusal(answers: &[Frame]) -> Code {
    let [Frame::Refused(_, why)] = answers else { panic!("no refusal: {answers:?}") };
    why.code
}

#[test]
fn an_agent_cannot_write_anothers_name_in_a_header() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let vote = round(fields("alice", 1, 0), &["from alice, honest"]);
    for relay in 0..3 {
        let carol = w.dial("carol", relay);
        assert_eq!(refusal(&w.say(carol, Frame::Put(vote.clone()))), Code::NOT_SENDER);
    }
    assert!(w.texts(bob).is_empty());
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn an_agent_cannot_read_or_acknowledge_anothers_mail() {
    let mut w = ManualWorld::new(1);
    let vote = round(fields("alice", 1, 0), &["for bob"]);
    w.put(&vote);
    let carol = w.dial("carol", 0);
    let mut heard = w.say(carol, Frame::Subscribe { inbox: None, consumer: 1 });
    heard.extend(w.say(carol, Frame::Fetch(vote.header.round())));
    for to in ["carol", "bob"] {
        let to = to.parse().unwrap();
        let receipt = Receipt::covering(&vote.header.lane, &to, 0..1, &Verdict::Accepted).next();
        heard.extend(w.say(carol, Frame::Receipt(receipt.unwrap())));
    }
    assert!(matches!(heard[..], [Frame::Subscription { .. }]), "{heard:?}");
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["for bob"]);
}

#[test]
fn a_relay_refuses_a_round_that_breaks_a_rule_and_says_which() {
    let mut w = ManualWorld::new(1);
    let Limits { max_skew, max_ttl, .. } = Limits::default();
    let good = || fields("alice", 1, 0);
    let long_ago = Timestamp(START.0 - max_skew.as_millis() as u64 - 1);
    for (fields, code) in [
        (HeaderFields { network: NetworkId::of("another"), ..good() }, Code::NETWORK),
        (HeaderFields { to: "nobody".parse().unwrap(), ..good() }, Code::UNKNOWN_AGENT),
        (HeaderFields { sent_at: START + max_skew + MILLISECOND, ..good() }, Code::CLOCK),
        (HeaderFields { sent_at: long_ago, expires_at: long_ago, ..good() }, Code::EXPIRY),
        (HeaderFields { expires_at: START + max_ttl + MILLISECOND, ..good() }, Code::EXPIRY),
    ] {
        assert_eq!(refusal(&w.put_at(0, &round(fields, &["m"]))), code);
    }
    let vote = round(good(), &["m"]);
    assert_eq!(refusal(&w.put_at(0, &Vote { body: Body::Stored, ..vote.clone() })), Code::PROTOCOL);
    assert_eq!(w.put_at(0, &vote), [Frame::Stored(vote.header.round())]);
    assert_eq!(refusal(&w.put_at(0, &round(good(), &["other"]))), Code::CONFLICT);
}

#[test]
fn a_malformed_body_is_rejected_and_its_lane_goes_on() {
    let bodies: [&[u8]; 5] = [
        b"",
        b"\xff\xff\xff\xffshort",
        b"\0\0\0\x08\x01\0\0\0\0\0\x09m",
        b"\0\0\0\x08\x01\0\0\0\0\0\x01\xff",
        b"\0\0\0\x08\x09\0\0\0\0\0\x01m",
    ];
    for body in bodies {
        let mut w = ManualWorld::new(3);
        let bob = w.inbox("bob");
        w.put(&Vote::carrying(fields("alice", 1, 0), Bytes::from_static(body)));
        w.put(&round(after(1, 0, fields("alice", 1, 1)), &["next"]));
        assert_eq!(w.texts(bob), ["next"]);
        let [notice] = &w[bob].notices()[..] else { panic!("one notice for {body:?}") };
        assert!(notice.starts_with(&format!("rejected 0..1: {MALFORMED}")), "{notice}");
        assert_eq!(w.backlogs(), [0; 3]);
        assert!(w[bob].named().is_empty());
    }
}

#[test]
fn one_bad_message_spoils_only_itself_unless_the_lane_is_strict() {
    for (flags, expected) in [(Flags::default(), &["a", "c"][..]), (Flags::STRICT, &["a"])] {
        let mut w = ManualWorld::new(3);
        let good = round(HeaderFields { flags, ..fields("alice", 1, 0) }, &["a", "?", "c"]);
        let body = good.body.attached().unwrap().iter().map(|&b| if b == b'?' { 0xff } else { b });
        w.put(&Vote::carrying(good.header.fields().clone(), body.collect()));
        let bob = w.inbox("bob");
        assert_eq!(w.texts(bob), expected);
        assert_eq!(w.backlogs(), [0; 3]);
    }
}

/// Rounds with a flag, an extension and a suite from a later release.
fn novelties(flags: u16, kind: u16, suite: u8) -> [Vote; 3] {
    let extensions = vec![Extension { kind, value: Bytes::from_static(b"new") }];
    [
        HeaderFields { flags: Flags(flags), ..fields("alice", 1, 0) },
        HeaderFields { extensions, ..fields("alice", 2, 0) },
        HeaderFields { suite, ..fields("alice", 3, 0) },
    ]
    .map(|fields| round(fields, &["m"]))
}

#[test]
fn relays_carry_what_must_be_understood_and_the_receiver_rejects_it() {
    for vote in novelties(0x8000, 0x8001, 7) {
        let mut w = ManualWorld::new(1);
        let alice = w.dial("alice", 0);
        assert_eq!(w.say(alice, Frame::Put(vote.clone())), [Frame::Stored(vote.header.round())]);
        let bob = w.inbox("bob");
        assert!(w.texts(bob).is_empty());
        let [Frame::Receipt(receipt)] = &w.listen(alice)[..] else { panic!("one receipt") };
        let reason = "it uses a feature that the receiver's release does not have";
        assert_eq!(receipt.verdict, Verdict::rejected(reason));
        assert_eq!(w[bob].notices(), [format!("rejected 0..1: {reason}")]);
    }
}

#[test]
fn what_may_be_ignored_survives_a_relays_disk_and_is_delivered() {
    let mut w = ManualWorld::new(3);
    novelties(0x0080, 0x0001, 0).iter().for_each(|vote| w.put(vote));
    w.kill(0);
    w.revive(0);
    w.kill(1);
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["m"; 3]);
}

#[test]
fn overlapping_rounds_deliver_no_id_twice_and_are_all_cleared() {
    for online in [true, false] {
        let mut w = ManualWorld::new(3);
        let bob = online.then(|| w.inbox("bob"));
        w.put(&round(fields("alice", 1, 0), &["a0", "a1", "a2", "a3"]));
        w.put(&round(fields("alice", 1, 1), &["b1"]));
        w.put(&round(fields("alice", 1, 2), &["c2", "c3", "c4"]));
        let bob = bob.unwrap_or_else(|| w.inbox("bob"));
        let mut numbers: Vec<_> = w.messages(bob).iter().map(|m| m.id().number).collect();
        numbers.sort();
        assert_eq!(numbers, [0, 1, 2, 3, 4]);
        assert_eq!(w[bob].receiver.usage(), Default::default());
        assert_eq!(w.backlogs(), [0; 3]);
    }
}

#[test]
fn lanes_that_wait_for_each_other_in_a_circle_wait_only_gap_wait() {
    let mut w = ManualWorld::new(3);
    for (lane, before) in [(1, 2), (2, 3), (3, 1)] {
        w.put(&round(after(before, 0, fields("alice", lane, 0)), &[&lane.to_string()]));
    }
    let bob = w.inbox("bob");
    assert!(w.texts(bob).is_empty());
    w.pass(GAP_WAIT);
    let mut texts = w.texts(bob);
    texts.sort();
    assert_eq!(texts, ["1", "2", "3"]);
}

#[test]
fn parts_that_disagree_or_are_too_many_are_rejected() {
    let part = |part, parts| round(HeaderFields { part, parts, ..fields("alice", 1, 0) }, &["m"]);
    for (parts, reason) in [
        (vec![part(0, 3), part(1, 2)], "its parts do not belong together"),
        (vec![part(0, u16::MAX)], "it is larger than the receiver's max_message"),
    ] {
        let mut w = ManualWorld::new(3);
        let bob = w.inbox("bob");
        parts.iter().for_each(|part| w.put(part));
        assert!(w.texts(bob).is_empty());
        assert!(w[bob].notices()[0].contains(reason));
        assert_eq!(w.backlogs(), [0; 3]);
    }
}

#[test]
fn a_round_with_no_carrier_holds_up_no_other_sender() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let large = "x".repeat(900_000);
    let hollow = round(fields("carol", 1, 0), &[&large]).witnessed();
    for lane in 1..100 {
        let header = HeaderFields { body_len: hollow.header.body_len, ..fields("carol", lane, 0) };
        w.put(&Vote { header: header.encode(), ..hollow.clone() });
    }
    w.put(&round(fields("alice", 1, 0), &["m"]));
    w.pass(SECOND);
    // After a restart, alice's body too must be fetched.
    let bob = w.restart(bob);
    assert_eq!(w.texts(bob), ["m"]);
}

#[test]
fn large_messages_with_no_carrier_cost_another_sender_one_turn_at_the_assembly_slot() {
    let mut w = ManualWorld::new(1);
    for (lane, part) in (1..=10).flat_map(|lane| (0..20).map(move |part| (lane, part))) {
        w.put(
            &round(HeaderFields { part, parts: 20, ..fields("carol", lane, 0) }, &["m"])
                .witnessed(),
        );
    }
    let alice = w.lane("alice", "bob");
    w.send(alice, vec![0; 5 << 20]);
    let bob = w.inbox("bob");
    w.pass(GAP_WAIT + SECOND);
    assert_eq!(w.messages(bob).len(), 1);
}
