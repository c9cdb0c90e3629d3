//! Of the messages from one sender to one address with one key, the application gets one.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Arrival, CallHeader, Content, Digest, Limits, Network, OriginalMessage, Payload, Position,
    Verdict, call::REPEATED,
};
use mirrornet_receiver::record::Record;
use mirrornet_sender::{LaneOptions, SendError, Wait};
use mirrornet_world::*;

/// How long these networks remember a key.
const TTL: Duration = Duration::from_secs(200);
const TWO_DAYS_MS: i64 = 2 * 24 * 60 * 60 * 1000;

#[test]
fn a_repeat_is_accepted_undelivered_before_and_after_a_restart() {
    for has_archive in [true, false] {
        let mut w = world();
        let mut bob = if has_archive { open(&mut w, "bob") } else { w.inbox("bob") };
        send(&mut w, keyed("first", "k"));
        assert_eq!(w.texts(bob), ["first"]);
        for _ in 0..2 {
            let repeat = send(&mut w, keyed("repeat", "k"));
            assert!(w.texts(bob).is_empty());
            assert!(w[repeat].report(0).delivered());
            assert!(w[bob].notices().is_empty());
            assert_eq!(w.backlogs(), [0; 3]);
            bob = w.restart(bob);
        }
    }
}

#[test]
fn a_key_belongs_to_one_sender_and_one_address() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    let jobs = open(&mut w, "bob/jobs");
    send(&mut w, keyed("alice's", "k"));
    assert_eq!(w.texts(bob), ["alice's"]);
    send_as(&mut w, "carol", "bob", keyed("carol's", "k"));
    assert_eq!(w.texts(bob), ["carol's"]);
    send(&mut w, keyed("another key", "K"));
    assert_eq!(w.texts(bob), ["another key"]);
    send_as(&mut w, "alice", "bob/jobs", keyed("elsewhere", "k"));
    assert_eq!(w.texts(jobs), ["elsewhere"]);
}

#[test]
fn a_repeated_request_is_told_that_its_call_has_ended() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    ask(&mut w, "first", TTL);
    let first = w.next(bob).unwrap();
    let early = ask(&mut w, "early", TTL);
    assert!(w.next(bob).is_none());
    w.settle(bob, &first, Verdict::Accepted);
    let late = ask(&mut w, "late", TTL);
    assert!(w.next(bob).is_none());
    for repeat in [early, late] {
        assert!(matches!(w[repeat].error(0), SendError::Rejected(why) if why == REPEATED));
    }
    assert!(w[bob].notices().is_empty());
}

#[test]
fn the_rest_of_a_call_and_dead_letters_neither_use_a_key_nor_repeat_one() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    let original = OriginalMessage {
        id: fields("bob", 1, 0).lane.message(0),
        inbox: None,
        sent_at: START,
        digest: Digest::of(b""),
        attempts: 5,
        reason: "it failed".into(),
    };
    let others = [
        Content { call: Some(CallHeader::Cancel), ..keyed("other", "k") },
        Content { call: Some(CallHeader::Progress(Position::default())), ..keyed("other", "k") },
        Content { in_reply_to: Some(original.id.clone()), ..keyed("other", "k") },
        Content { original: Some(original.into()), ..keyed("other", "k") },
    ];
    for content in others.iter().chain([&keyed("first", "k")]).chain(&others) {
        send_as(&mut w, "bob", "bob", content.clone());
        assert_eq!(w.texts(bob), [content.payload.as_str().unwrap()]);
    }
}

#[test]
fn a_repeat_waits_unsettled_for_the_first_and_holds_up_nothing() {
    let mut w = world();
    let alice = w.lane_with("alice", "bob", options().strict(true), None);
    for (text, key) in [("first", "k"), ("repeat", "k"), ("next", "other")] {
        submit(&mut w, alice, keyed(text, key));
    }
    let bob = open(&mut w, "bob");
    let first = w.next(bob).unwrap();
    assert_eq!(w.texts(bob), ["next"]);
    assert!(w[bob].receiver.poll_caught_up());
    w.pass(2 * GAP_WAIT);
    assert!(w[alice].outcome(1).is_none());

    w.settle(bob, &first, Verdict::Accepted);
    assert!(w[alice].report(1).delivered());
    submit(&mut w, alice, keyed("one more repeat", "k"));
    w.send(alice, "the lane goes on");
    assert_eq!(w.texts(bob), ["the lane goes on"]);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn the_next_repeat_is_delivered_if_the_first_is_rejected_or_expires() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    ask(&mut w, "first", TTL);
    let first = w.next(bob).unwrap();
    let mut last = None;
    for (text, timeout) in [("second", 5 * SECOND), ("third", TTL), ("fourth", TTL)] {
        last = Some(ask(&mut w, text, timeout));
        assert!(w.next(bob).is_none());
    }
    w.settle(bob, &first, Verdict::rejected("no"));
    assert!(w[bob].receiver.has_message());
    let second = w.next(bob).unwrap();
    assert_eq!((text(&second), second.is_late()), ("second", true));
    // A second verdict on the first changes nothing.
    w.settle(bob, &first, Verdict::Accepted);
    w.pass(6 * SECOND);
    assert!(w.next(bob).is_none());

    let now = w.now;
    assert!(w[bob].receiver.has_lapsed(now, &second));
    assert_eq!(w.texts(bob), ["third"]);
    assert!(matches!(w[last.unwrap()].error(0), SendError::Rejected(why) if why == REPEATED));
}

#[test]
fn a_request_holds_its_key_long_after_it_has_expired() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    ask(&mut w, "job", 30 * SECOND);
    let job = w.next(bob).unwrap();
    ask(&mut w, "impatient", 30 * SECOND);
    assert!(w.next(bob).is_none());
    w.pass(40 * SECOND);
    assert_eq!(w.backlogs(), [1; 3], "the repeat has its verdict");
    // By then the ledger has forgotten the job's lane.
    w.pass(5 * TTL);
    ask(&mut w, "patient", TTL);
    assert!(w.next(bob).is_none());
    w.settle(bob, &job, Verdict::Accepted);

    w.pass(TTL - 5 * SECOND);
    assert!(w[bob].notices().is_empty());
    let bob = w.restart(bob);
    ask(&mut w, "just in time", TTL);
    assert!(w.next(bob).is_none());
}

#[test]
fn a_key_is_used_up_by_the_commit_that_has_its_acknowledgement() {
    for write in [PendingWrite::Lost, PendingWrite::Kept] {
        let mut w = world();
        let bob = open(&mut w, "bob");
        let alice = send(&mut w, keyed("first", "k"));
        let first = w.next(bob).unwrap();
        submit(&mut w, alice, keyed("waiting", "k"));
        assert!(w.next(bob).is_none());
        w[bob].disk_hangs = true;
        w.settle(bob, &first, Verdict::Accepted);
        submit(&mut w, alice, keyed("during the commit", "k"));
        assert!(w.next(bob).is_none());
        assert!((0..3).all(|number| w[alice].outcome(number).is_none()));

        w[bob].disk_hangs = write == PendingWrite::Lost;
        w.kill_agent(bob.agent, write);
        let bob = w.restart(bob);
        let again: Vec<_> = w.messages(bob).iter().map(Arrival::id).collect();
        assert_eq!(again, Vec::from_iter((write == PendingWrite::Lost).then(|| first.id())));
        assert!((0..3).all(|number| w[alice].report(number).delivered()));
    }
}

#[test]
fn a_key_is_free_after_the_ttl_and_then_leaves_the_disk() {
    for has_archive in [true, false] {
        let mut w = world();
        let bob = if has_archive { open(&mut w, "bob") } else { w.inbox("bob") };
        for key in 0..10 {
            send(&mut w, keyed("first", &key.to_string()));
        }
        assert_eq!(w.texts(bob).len(), 10);
        w.stop(bob);
        w.pass(TTL);
        send(&mut w, keyed("afresh", "0"));
        let bob = w.restart(bob);
        assert_eq!(w.texts(bob), ["afresh"]);
        assert_eq!(key_rows(&w, bob), 20);

        w.pass(TTL / 2);
        assert_eq!(key_rows(&w, bob), 2);
        send(&mut w, keyed("repeat", "0"));
        assert!(w.texts(bob).is_empty());
        w.pass(TTL);
        assert_eq!(key_rows(&w, bob), 0);
    }
}

#[test]
fn a_key_lies_on_disk_as_the_manual_says() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    send(&mut w, keyed("first", "k"));
    assert_eq!(w.texts(bob), ["first"]);
    let hash = &Digest::of(b"\x05alice\x01k").0[..16];
    let expiry = &(START + TTL).0.to_be_bytes()[..];
    let rows = w[bob].disk.rows();
    assert_eq!(rows[&[b"\x03", hash].concat()], expiry);
    assert!(rows[&[b"\x04\x05alice", expiry, hash].concat()].is_empty());
}

#[test]
fn a_wrong_local_clock_frees_no_key() {
    for offset in [TWO_DAYS_MS, -TWO_DAYS_MS] {
        let mut w = world();
        let bob = open(&mut w, "bob");
        send(&mut w, keyed("first", "k"));
        let first = w.next(bob).unwrap();
        w.clock(bob).set(offset.min(0));
        w.settle(bob, &first, Verdict::Accepted);
        w.clock(bob).set(offset.max(0));
        w.pass(GAP_WAIT);
        send(&mut w, keyed("repeat", "k"));
        assert!(w.texts(bob).is_empty());
        assert_eq!(w.backlogs(), [0; 3]);
        assert_eq!(key_rows(&w, bob), 2);
    }
}

#[test]
fn a_waiting_repeat_whose_sender_leaves_the_topology_stays_with_the_relays() {
    let mut w = world();
    let bob = open(&mut w, "bob");
    send(&mut w, keyed("first", "k"));
    let first = w.next(bob).unwrap();
    send(&mut w, keyed("repeat", "k"));
    assert!(w.next(bob).is_none());

    let now = w.now;
    let whole = w.network.clone();
    let agents = Arc::new(["bob".parse().unwrap()].into());
    w[bob].change_network(now, &Network { agents, ..(*whole).clone() });
    w.settle(bob, &first, Verdict::rejected("no"));
    assert!(w.next(bob).is_none());
    w[bob].change_network(now, &whole);
    assert_eq!(w.texts(bob), ["repeat"]);
}

#[test]
fn a_sender_has_only_so_many_repeats_waiting() {
    let small = vec![0; 16_384];
    let large = vec![17 << 20, 15 << 20];
    for (sizes, surplus) in [(small, 0), (large, 2 << 20)] {
        let mut w = ManualWorld::new(1);
        let bob = open(&mut w, "bob");
        let alice = send(&mut w, keyed("first", "k"));
        let first = w.next(bob).unwrap();
        for &size in sizes.iter().chain([&surplus]) {
            submit(&mut w, alice, keyed(vec![0; size], "k"));
        }
        // Each large message is fetched only once the one before has been opened.
        (0..3).for_each(|_| assert!(w.next(bob).is_none()));
        let last = sizes.len() as u64 + 1;
        assert!(matches!(w[alice].error(last), SendError::Rejected(why) if why.contains("many")));
        assert_eq!(w[bob].notices().len(), 1);

        send_as(&mut w, "carol", "bob", keyed("first", "k"));
        assert!(w.next(bob).is_some());
        let carol = send_as(&mut w, "carol", "bob", keyed(vec![0; surplus], "k"));
        assert!(w.next(bob).is_none() && w[carol].outcome(0).is_none());

        w.settle(bob, &first, Verdict::rejected("no"));
        assert_eq!(w.next(bob).unwrap().number(), 1);
        assert!(w.next(bob).is_none() && w[bob].notices().is_empty(), "the rest wait again");
    }
}

fn world() -> ManualWorld {
    ManualWorld::with_limits(3, Limits { ttl: TTL, ..Limits::default() })
}

/// Starts a receiver that looks its keys up on its disk.
fn open(w: &mut ManualWorld, address: &str) -> Inbox {
    let mut disk = LedgerDisk::new(1);
    disk.runs_in_memory = Some(usize::MAX);
    w.inbox_on(address, disk, None)
}

fn keyed(payload: impl Into<Payload>, key: &str) -> Content {
    payload.into().with_idempotency_key(key.parse().unwrap()).into()
}

fn options() -> LaneOptions {
    LaneOptions::default().wait(Wait::Delivered).timeout(TTL)
}

/// Sends a message from a new process of alice's to bob.
fn send(w: &mut ManualWorld, content: Content) -> Lane {
    send_as(w, "alice", "bob", content)
}

fn send_as(w: &mut ManualWorld, from: &str, to: &str, content: Content) -> Lane {
    let lane = w.lane_with(from, to, options(), None);
    submit(w, lane, content);
    w.run();
    lane
}

/// The same for a request, whose key is always the same.
fn ask(w: &mut ManualWorld, text: &str, timeout: Duration) -> Lane {
    let call = CallHeader::Request { deadline: w.now.wall + timeout, timeout, is_streamed: false };
    let reply_to = "alice/replies".parse().ok();
    send(w, Content { call: Some(call), reply_to, ..keyed(text, "k") })
}

fn submit(w: &mut ManualWorld, lane: Lane, content: Content) {
    let now = w.now;
    w[lane].sender.submit(now, lane.id, &content).unwrap();
}

fn text(message: &Arrival) -> &str {
    message.payload().as_str().unwrap()
}

fn key_rows(w: &ManualWorld, inbox: Inbox) -> usize {
    let records = w[inbox].disk.records();
    records.iter().filter(|it| matches!(it, Record::Key(..) | Record::KeyExpiry(_))).count()
}
