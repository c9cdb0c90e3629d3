//! Corners of the state machines that few seeds reach, each in its shortest form.

use std::{iter, sync::Arc, time::Duration};

use mirrornet_common::{
    Arrival, Body, Content, Flags, Frame, HeaderFields, LaneId, LaneKey, Network, Now, Payload,
    Predecessor, Receipt, Timestamp, Verdict, Vote, body::Builder,
};
use mirrornet_receiver::{Receiver, record::Record};
use mirrornet_relay::{Relay, RelayMachine};
use mirrornet_sender::{LaneOptions, Sender};

#[test]
fn a_message_behind_an_older_one_gets_its_whole_timeout() {
    let mut sender = Sender::new(network(1).into(), "alice".parse().unwrap());
    sender.open_lane(LaneId(1), "bob".parse().unwrap(), LaneOptions::default(), None).unwrap();
    for second in [0, 29] {
        sender.submit(at(second), LaneId(1), &content()).unwrap();
    }
    for (second, failed) in [(30, 0..1), (59, 1..2)] {
        sender.handle_timeout(at(second));
        assert_eq!(sender.poll_outcome().unwrap().numbers, failed);
    }
}

#[test]
fn a_carrier_that_votes_again_still_offers_the_body() {
    let mut relay = Relay::new(network(1).into());
    let round = round(1, 0, 2, None);
    relay.handle_open(at(0), 0, "alice".parse().unwrap());
    relay.handle_open(at(0), 1, "bob".parse().unwrap());
    relay.handle_frame(at(0), 1, Frame::Subscribe { inbox: None, consumer: 1 });
    relay.handle_frame(at(0), 0, Frame::Put(round.clone()));
    for half in Receipt::covering(&round.header.lane, &round.header.to, 0..1, &Verdict::Accepted) {
        relay.handle_frame(at(0), 1, Frame::Receipt(half));
    }
    while relay.poll_frame(1).is_some() {}

    relay.handle_frame(at(0), 0, Frame::Put(round.clone()));
    assert_eq!(relay.poll_frame(1), Some(Frame::Vote(Vote { body: Body::Stored, ..round })));
}

#[test]
fn a_resent_round_is_answered_whichever_of_its_connections_the_sender_has_kept() {
    for (order, kept) in [[1, 2, 3], [3, 2, 1]].into_iter().flat_map(|o| o.map(|kept| (o, kept))) {
        let mut relay = Relay::new(network(1).into());
        let round = round(1, 0, 1, None);
        for (conn, agent) in [(0, "bob"), (1, "alice"), (2, "alice"), (3, "alice")] {
            relay.handle_open(at(0), conn, agent.parse().unwrap());
        }
        for conn in order {
            relay.handle_frame(at(0), conn, Frame::Put(round.clone()));
            relay.handle_frame(at(0), conn, Frame::Put(round.clone()));
        }
        let lane = &round.header.lane;
        let to = &round.header.to;
        for receipt in Receipt::covering(lane, to, 0..1, &Verdict::Accepted) {
            relay.handle_frame(at(0), 0, Frame::Receipt(receipt));
        }
        assert!(matches!(relay.poll_frame(kept), Some(Frame::Receipt(_))), "{order:?} {kept}");
    }
}

#[test]
fn a_straggler_is_still_late_after_a_restart() {
    let first = round(1, 0, 1, None);
    let mut receiver = connected(network(1));
    assert!(give(&mut receiver, 0, &round(1, 1, 1, Some((1, 0)))).is_empty());
    receiver.handle_timeout(at(10));
    assert!(give(&mut receiver, 10, &first)[1].is_late());

    assert!(give(&mut restart(receiver), 11, &first)[0].is_late());
}

#[test]
fn a_round_passed_over_for_want_of_its_body_is_late_after_a_restart() {
    let first = round(1, 0, 1, None);
    let mut receiver = connected(network(1));
    give(&mut receiver, 0, &first.witnessed());
    give(&mut receiver, 0, &round(1, 1, 1, Some((1, 0))));
    receiver.handle_timeout(at(10));
    let second = receiver.poll_message(at(10)).unwrap();
    receiver.settle(&second, Verdict::Accepted);

    assert!(give(&mut restart(receiver), 11, &first)[0].is_late());
}

#[test]
fn a_half_acknowledged_round_follows_the_earlier_lane_after_a_restart() {
    let earlier = round(1, 0, 1, None);
    let later = round(2, 0, 2, Some((1, 0)));
    let mut receiver = connected(network(1));
    give(&mut receiver, 0, &earlier);
    let messages = give(&mut receiver, 0, &later);
    receiver.settle(&messages[0], Verdict::Accepted);

    let mut receiver = restart(receiver);
    assert!(give(&mut receiver, 1, &later).is_empty());
    let ids: Vec<_> = give(&mut receiver, 1, &earlier).iter().map(Arrival::id).collect();
    assert_eq!(ids, [earlier.header.lane.message(0), later.header.lane.message(1)]);
}

#[test]
fn a_vote_that_its_relay_has_dropped_does_not_fill_that_relays_cap() {
    let mut network = network(3);
    network.limits.mailbox_rounds = 1;
    let mut receiver = connected(network);
    let kept = round(2, 0, 1, None);
    // The relay forwards one round, fails to write it, and takes another in its place.
    give(&mut receiver, 0, &round(1, 0, 1, None));
    give(&mut receiver, 0, &kept);
    receiver.handle_frame(at(0), 1, Frame::Vote(kept.clone()));
    receiver.handle_timeout(at(1));

    assert_eq!(give(&mut receiver, 1, &kept).len(), 1);
}

fn network(k: usize) -> Network {
    Network::numbered("test", k, &["alice", "bob"]).unwrap()
}

fn at(second: u64) -> Now {
    Now { wall: Timestamp(1000 * second), tick: Duration::from_secs(second) }
}

fn content() -> Content {
    Payload::from("hello").into()
}

/// A carrier's copy of a round from alice to bob, which follows a lane's numbered message.
fn round(lane: u128, first: u64, count: u32, after: Option<(u128, u64)>) -> Vote {
    let mut body = Builder::with_capacity(0);
    let expires_at = at(3600).wall;
    (0..count).for_each(|_| body.push(&content()));
    let fields = HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: network(1).id,
        lane: LaneKey { id: LaneId(lane), sender: "alice".parse().unwrap() },
        to: "bob".parse().unwrap(),
        first,
        count,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: at(0).wall,
        expires_at,
        after: after.map(|(lane, number)| Predecessor { lane: LaneId(lane), number, expires_at }),
        extensions: Vec::new(),
    };
    Vote::carrying(fields, body.finish())
}

fn connected(network: Network) -> Receiver {
    let k = network.quorum.k();
    let mut receiver = Receiver::new(Arc::new(network), "bob".parse().unwrap(), 1, None);
    (0..k).for_each(|relay| receiver.handle_up(at(0), relay));
    receiver
}

/// A new receiver with what the old one's first commit holds.
fn restart(mut old: Receiver) -> Receiver {
    let mut receiver = connected(network(1));
    for (key, value) in old.poll_commit().unwrap().0 {
        receiver.restore(Record::decode(&key, &value.unwrap()).unwrap());
    }
    receiver
}

/// Hands over the first relay's vote, and takes every message that is ready.
fn give(receiver: &mut Receiver, second: u64, vote: &Vote) -> Vec<Arrival> {
    receiver.handle_frame(at(second), 0, Frame::Vote(vote.clone()));
    iter::from_fn(|| receiver.poll_message(at(second))).collect()
}
