//! How messages become rounds, and what each relay is sent.

use mirrornet_common::{Digest, Frame, LaneId, Limits, Network, Payload, Verdict};
use mirrornet_sender::{Answer, LaneOptions, SendError, Wait};
use mirrornet_world::*;

fn pattern(len: usize) -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(len / 251 + 1)[..len].to_vec()
}

fn counts(host: &RelayHost) -> Vec<u32> {
    host.puts.iter().map(|(vote, _)| vote.header.count).collect()
}

#[test]
fn a_message_is_delivered_acknowledged_and_forgotten() {
    let mut w = ManualWorld::new(5);
    let bob = w.inbox("bob");
    let alice = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Delivered), None);
    w.send(alice, "hello");
    w.pass(SECOND);
    assert!(w[alice].outcome(0).is_none());

    assert_eq!(w.texts(bob), ["hello"]);
    assert!(w[alice].report(0).delivered());
    w.pass(SECOND);
    assert_eq!(w.backlogs(), [0; 5]);
    assert!(w.relays.iter().all(|host| host.written == 1 && host.disk.is_empty()));
    assert!(w[bob].notices().is_empty());
}

#[test]
fn exactly_t_plus_one_relays_get_a_body_and_a_witness_gets_the_same_few_bytes() {
    for k in [1, 3, 5, 7] {
        let mut w = ManualWorld::new(k);
        let alice = w.lane("alice", "bob");
        let mut witness_bytes = Vec::new();
        for (at, size) in [0, 1, 1000, 256 * 1024].into_iter().enumerate() {
            w.send(alice, pattern(size));
            assert!(w.relays.iter().all(|host| host.puts.len() == at + 1));
            let puts = w.relays.iter().map(|host| &host.puts[at]);
            let (carriers, witnesses): (Vec<_>, Vec<_>) =
                puts.partition(|(vote, _)| vote.body.attached().is_some());
            assert_eq!((carriers.len(), witnesses.len()), (k / 2 + 1, k / 2));
            assert!(carriers.iter().all(|(_, bytes)| *bytes > size));
            witness_bytes.extend(witnesses.iter().map(|(_, bytes)| *bytes));
        }
        assert!(witness_bytes.iter().all(|&bytes| bytes == witness_bytes[0] && bytes < 200));
    }
}

#[test]
fn the_relays_take_turns_to_carry() {
    let mut w = ManualWorld::new(5);
    let alice = w.lane("alice", "bob");
    for _ in 0..10 {
        w.send(alice, "load");
    }
    for host in &w.relays {
        assert_eq!(host.puts.iter().filter(|(vote, _)| vote.body.attached().is_some()).count(), 6);
    }
}

#[test]
fn light_traffic_leaves_at_once_one_message_to_a_round() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    for text in ["a", "b", "c"] {
        w.send(alice, text);
        assert_eq!(w.texts(bob), [text]);
    }
    assert_eq!(counts(&w.relays[0]), [1, 1, 1]);
}

#[test]
fn messages_that_gather_while_the_links_are_busy_share_a_round() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    let texts: Vec<_> = (0..5000).map(|n| n.to_string()).collect();
    w.relays.iter_mut().for_each(|host| host.stalled = true);
    for text in &texts {
        w.send(alice, text.as_str());
    }
    w.relays.iter_mut().for_each(|host| host.stalled = false);
    assert_eq!(w.texts(bob), texts);
    assert_eq!(counts(&w.relays[0]), [4096, 904]);
    assert!([0, 4095, 4096, 4999].into_iter().all(|n| w[alice].report(n).delivered()));
}

#[test]
fn a_large_message_is_split_and_joined_whether_it_is_pushed_or_fetched() {
    for (size, online) in [(1 << 20, true), (1 << 20, false), (20 << 20, true), (20 << 20, false)] {
        let mut w = ManualWorld::new(3);
        let alice = w.lane("alice", "bob");
        let bob = online.then(|| w.inbox("bob"));
        let payloads = [Payload::from("before"), pattern(size).into(), "after".into()];
        for payload in &payloads {
            w.submit(alice, payload.clone());
        }
        w.pass(SECOND);
        assert!(w.relays[0].puts.len() >= 2 + size / 1_000_000);
        assert!(w.relays.iter().flat_map(|host| &host.puts).all(|(_, bytes)| *bytes < 1_000_000));

        let bob = bob.unwrap_or_else(|| w.inbox("bob"));
        assert!(w.messages(bob).iter().map(|message| message.payload()).eq(&payloads));
        assert_eq!(w.backlogs(), [0; 3]);
        assert_eq!(w[bob].receiver.usage(), Default::default());
    }
}

#[test]
fn a_message_over_max_message_is_refused_before_it_leaves() {
    let mut w = ManualWorld::with_limits(3, Limits { max_message: 1000, ..Limits::default() });
    let bob = w.inbox("bob");
    let alice = w.lane("alice", "bob");
    let now = w.now;
    let error = w[alice].sender.submit(now, alice.id, &Payload::from(pattern(1001)).into());
    assert!(matches!(error, Err(SendError::TooLarge { size: 1001, limit: 1000, .. })));
    assert_eq!(w.send(alice, pattern(1000)), 0);
    assert_eq!(w.messages(bob).len(), 1);
}

#[test]
fn a_rejection_reaches_the_sender_and_spares_the_rest_of_the_round() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let alice = w.lane_with("alice", "bob", LaneOptions::default().wait(Wait::Delivered), None);
    w.submit(alice, "bad");
    w.submit(alice, "good");
    let bad = w.next(bob).unwrap();
    w.settle(bob, &bad, Verdict::rejected("no thanks"));
    assert_eq!(w.texts(bob), ["good"]);
    assert!(matches!(w[alice].error(0), SendError::Rejected(why) if why == "no thanks"));
    assert!(w[alice].report(1).delivered());
}

#[test]
fn a_relay_that_never_answers_slows_nobody_and_is_sent_a_bounded_amount() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.relays[0].tamper = |_| None;
    for _ in 0..1100 {
        w.send(alice, "m");
        w.pass(MILLISECOND);
    }
    assert_eq!(w.relays.iter().map(|host| host.puts.len()).collect::<Vec<_>>(), [1024, 1100, 1100]);
    assert_eq!(w.texts(bob).len(), 1100);
    assert!(w[alice].report(1099).delivered());
}

#[test]
fn a_stalled_relay_delays_a_send_by_grace_and_no_more() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    w.relays[0].stalled = true;
    w.send(alice, "m");
    w.pass(GRACE - MILLISECOND);
    assert!(w[alice].outcome(0).is_none());
    w.pass(MILLISECOND);
    assert_eq!(w[alice].report(0).stored(), 2);
    assert_eq!(w[alice].report(0).routes()[0].answer, Answer::Silent);
}

#[test]
fn what_is_kept_for_a_stalled_relay_is_bounded() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    w.relays[0].stalled = true;
    let megabyte = Payload::from(vec![0; 1 << 20]);
    for _ in 0..70 {
        w.send(alice, megabyte.clone());
        w.pass(GRACE);
    }
    w.relays[0].stalled = false;
    w.run();
    // The newest 64 MiB, with their overhead, are 63 messages.
    let numbers = w.relays[0].puts.iter().map(|(vote, _)| vote.header.first);
    assert_eq!((numbers.clone().min(), numbers.max()), (Some(7), Some(69)));
}

#[test]
fn without_a_majority_nothing_is_sent_and_the_failure_names_each_relay() {
    let mut w = ManualWorld::new(5);
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    (0..3).for_each(|relay| w.kill(relay));
    w.send(alice, "m");
    w.pass(30 * SECOND);
    let SendError::NoQuorum(report) = w[alice].error(0) else { panic!("another error") };
    let answers: Vec<_> = report.routes().iter().map(|route| route.answer.clone()).collect();
    assert_eq!(answers[..3], vec![Answer::Unreachable("is down".into()); 3]);
    assert_eq!(answers[3..], [Answer::NotSent, Answer::NotSent]);

    w.revive(0);
    w.send(alice, "next");
    assert_eq!(w.texts(bob), ["next"]);
}

#[test]
fn waiting_for_all_or_for_delivery_fails_with_its_own_error() {
    let mut w = ManualWorld::new(3);
    let waiting = |wait| LaneOptions::default().wait(wait).timeout(5 * SECOND);
    let all = w.lane_with("alice", "bob", waiting(Wait::All), None);
    let delivered = w.lane_with("alice", "bob", waiting(Wait::Delivered), None);
    w.kill(2);
    w.send(all, "m");
    w.send(delivered, "m");
    w.pass(5 * SECOND);
    assert!(matches!(w[all].error(0), SendError::NotAll(report) if report.stored() == 2));
    assert!(matches!(w[delivered].error(0), SendError::NotDelivered(_)));
}

#[test]
fn lanes_of_large_messages_take_turns() {
    let mut w = ManualWorld::new(1);
    let lanes = [(); 2].map(|()| w.lane("alice", "bob"));
    for lane in lanes {
        for _ in 0..3 {
            w.send(lane, vec![0; 5 << 20]);
        }
    }
    let bob = w.inbox("bob");
    let order: Vec<_> = w.messages(bob).iter().map(|message| message.id().lane.id).collect();
    assert_eq!(order, [lanes[0].id, lanes[1].id].repeat(3));
}

#[test]
fn a_small_message_passes_a_large_one_that_waits_for_the_disks() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let alice = w.lane("alice", "bob");
    let now = w.now;
    let second = LaneId(u128::MAX);
    w[alice]
        .sender
        .open_lane(second, "bob".parse().unwrap(), LaneOptions::default(), None)
        .unwrap();
    w.relays.iter_mut().for_each(|host| host.disk_hangs = true);
    w.send(alice, pattern(60 << 20));
    w[alice].sender.submit(now, second, &Payload::from("urgent").into()).unwrap();
    w.run();
    assert_eq!(w.texts(bob), ["urgent"]);
}

#[test]
fn a_small_body_is_pushed_when_large_ones_have_used_up_the_credit() {
    let mut w = ManualWorld::new(1);
    let alice = w.lane("alice", "bob");
    let raw = w.dial("bob", 0);
    w.say(raw, Frame::Subscribe { inbox: None, consumer: 1 });
    w.say(raw, Frame::Credit { inbox: None, bytes: (1 << 20) + 100 });
    for size in [(128 << 10) - 11; 10].into_iter().chain([1000]) {
        w.submit(alice, pattern(size));
        w.run();
    }
    let pushed =
        |frame: &Frame| matches!(frame, Frame::Vote(vote) if vote.body.attached().is_some());
    let pushed: Vec<_> = w.listen(raw).iter().map(pushed).collect();
    assert_eq!(pushed, [[true; 4].as_slice(), &[false; 6], &[true]].concat());
}

#[test]
fn compressed_rounds_are_smaller_on_the_links_and_the_same_on_arrival() {
    let noise: Vec<_> = (0..19_200u32).flat_map(|n| Digest::of(&n.to_be_bytes()).0).collect();
    let mixed = [pattern(5 << 20), noise.clone(), pattern(1 << 20)].concat();
    let payloads = ["short".into(), pattern(5000).into(), noise.into(), Payload::from(mixed)];
    for online in [true, false] {
        let mut w = ManualWorld::new(1);
        w.network = Network { compress: true, ..network(1) }.into();
        let alice = w.lane("alice", "bob");
        let bob = online.then(|| w.inbox("bob"));
        payloads.iter().for_each(|payload| _ = w.send(alice, payload.clone()));
        w.pass(SECOND);
        let sent: usize = w.relays[0].puts.iter().map(|(_, bytes)| bytes).sum();
        assert!((1200 << 10..1500 << 10).contains(&sent), "{sent} bytes were sent");

        let bob = bob.unwrap_or_else(|| w.inbox("bob"));
        assert!(w.messages(bob).iter().map(|message| message.payload()).eq(&payloads));
    }
}
