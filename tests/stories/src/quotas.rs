//! A relay's quotas: each refusal is prompt, names its limit, and falls on one sender alone.

use mirrornet_common::{
    Flags, Frame, HeaderFields, Limits, Network, Vote, frame::Code, header::dead_letter_extension,
    policy::Policy, topic::Topic,
};
use mirrornet_sender::{Answer, SendError};
use mirrornet_world::*;

/// Puts rounds at the one relay until it refuses with `code`, naming `key`. Returns how many it
/// took.
#[track_caller]
fn fill(w: &mut ManualWorld, make: impl Fn(u64) -> Vote, code: Code, key: &str) -> u64 {
    for taken in 0..100 {
        match &w.put_at(0, &make(taken))[..] {
            [Frame::Stored(_)] => {}
            [Frame::Refused(_, why)] => {
                assert!(why.code == code && why.text.contains(key), "{why:?}");
                return taken;
            }
            other => panic!("{other:?}"),
        }
    }
    panic!("the relay never refused");
}

/// Rounds whose bodies have 1,000 bytes.
fn rounds(from: &str, to: &str, lane: u128, flags: Flags) -> impl Fn(u64) -> Vote + use<> {
    let fields = HeaderFields { to: to.parse().unwrap(), flags, ..fields(from, lane, 0) };
    move |first| round(HeaderFields { first, ..fields.clone() }, &[&"x".repeat(989)])
}

fn durable(from: &str, to: &str, lane: u128) -> impl Fn(u64) -> Vote + use<> {
    rounds(from, to, lane, Flags::default())
}

#[test]
fn a_mailbox_is_one_senders_to_one_address() {
    let mut w = ManualWorld::with_limits(1, Limits { mailbox_rounds: 3, ..Limits::default() });
    let mut fill = |rounds| fill(&mut w, rounds, Code::MAILBOX_FULL, "mailbox_rounds = 3");
    assert_eq!(fill(durable("alice", "bob", 1)), 3);
    assert_eq!(fill(durable("alice", "bob/jobs", 2)), 3);
    assert_eq!(fill(durable("alice", "dave", 3)), 3);
    assert_eq!(fill(durable("carol", "bob", 4)), 3);
}

/// A mailbox holds 10 rounds, and those to one agent have 20 to spare.
fn small_mailboxes(k: usize) -> ManualWorld {
    ManualWorld::with_limits(
        k,
        Limits { mailbox_rounds: 10, relay_rounds: 320, ..Limits::default() },
    )
}

/// Rounds from bob to `to` that say they are dead letters of `first_sender`'s.
fn dead(first_sender: &str, to: &str, lane: u128) -> impl Fn(u64) -> Vote + use<> {
    let extensions = vec![dead_letter_extension(&first_sender.parse().unwrap())];
    let fields = HeaderFields { to: to.parse().unwrap(), extensions, ..fields("bob", lane, 0) };
    move |first| round(HeaderFields { first, ..fields.clone() }, &["dead"])
}

#[test]
fn unread_inboxes_leave_room_for_the_next_and_are_bounded_together() {
    let mut w = small_mailboxes(1);
    let taken = [1, 2, 3, 4, 5, 6].map(|n| {
        let to = format!("bob/unread{n}");
        fill(&mut w, durable("alice", &to, n), Code::MAILBOX_FULL, &format!("to {to} is full"))
    });
    assert_eq!(taken, [10, 10, 5, 2, 1, 1]);
    assert_eq!(fill(&mut w, durable("alice", "carol", 7), Code::MAILBOX_FULL, "to carol"), 10);
}

#[test]
fn no_number_of_unread_inboxes_closes_one_that_is_read() {
    let mut w = small_mailboxes(1);
    let one_each = |n| durable("alice", &format!("bob/replies.{n}"), 100 + u128::from(n))(0);
    assert_eq!(fill(&mut w, one_each, Code::MAILBOX_FULL, "counting the others"), 29);
    let bob = w.inbox("bob");
    let alice = w.lane("alice", "bob");
    w.send(alice, "m");
    assert_eq!(w.texts(bob), ["m"]);
}

#[test]
fn dead_letters_have_a_mailbox_for_each_first_sender_and_made_up_ones_gain_nothing() {
    let mut w = small_mailboxes(1);
    let mut fill =
        |rounds: &dyn Fn(u64) -> Vote, words| fill(&mut w, rounds, Code::MAILBOX_FULL, words);
    let to = "bob/dead-letters";
    let made_up = |n| dead(&format!("nobody{n}"), to, 100 + u128::from(n))(0);
    assert_eq!(fill(&made_up, "dead letters from nobody10 is full"), 10);
    assert_eq!(fill(&dead("alice", to, 1), "bob's dead letters from alice is full"), 10);
    assert_eq!(fill(&dead("carol", to, 2), "bob's dead letters from carol is full"), 5);
    // On any other way the name means nothing.
    for (lane, to) in [(3, "bob/jobs"), (5, "alice/dead-letters")] {
        assert_eq!(fill(&dead("alice", to, lane), "the mailbox from bob to"), 10);
        assert_eq!(fill(&dead("carol", to, lane + 1), "the mailbox from bob to"), 0);
    }
}

#[test]
fn dead_letters_and_other_mail_each_have_a_share_of_the_relay() {
    let limits = || Limits { relay_rounds: 16, ..Limits::default() };
    let mail = durable("bob", "carol", 1);
    let letters = dead("alice", "bob/dead-letters", 2);
    let orders: [[&dyn Fn(u64) -> Vote; 2]; 2] = [[&mail, &letters], [&letters, &mail]];
    for order in orders {
        let mut w = ManualWorld::with_limits(1, limits());
        assert_eq!(order.map(|it| fill(&mut w, it, Code::RELAY_FULL, "relay_rounds")), [8, 4]);
    }
}

#[test]
fn a_receiver_takes_all_the_dead_letters_that_its_relays_hold_in_whatever_order() {
    let mut w = small_mailboxes(3);
    let of = |(first, lane): (&'static str, u128)| {
        (0..10).map(move |n| dead(first, "bob/dead-letters", lane + n)(0))
    };
    let rounds: Vec<_> = [("alice", 100), ("carol", 200)].into_iter().flat_map(of).collect();
    w.kill(2);
    let bob = w.inbox("bob/dead-letters");
    rounds.iter().for_each(|vote| drop(w.put_at(0, vote)));
    assert_eq!(w[bob].receiver.usage().undecided_votes, 20);
    rounds.iter().rev().for_each(|vote| drop(w.put_at(1, vote)));
    assert_eq!(w.messages(bob).len(), 20);
}

#[test]
fn a_witness_fills_at_the_same_point_as_a_carrier() {
    for carries in [true, false] {
        let mut w =
            ManualWorld::with_limits(1, Limits { mailbox_bytes: 4000, ..Limits::default() });
        let make = durable("alice", "bob", 1);
        let make = |n| if carries { make(n) } else { make(n).witnessed() };
        assert_eq!(fill(&mut w, make, Code::MAILBOX_FULL, "mailbox_bytes = 4000"), 4);
    }
}

#[test]
fn a_full_mailbox_fails_the_send_at_once_evicts_nothing_and_opens_again_when_read() {
    let mut w = ManualWorld::with_limits(3, Limits { mailbox_rounds: 2, ..Limits::default() });
    let alice = w.lane("alice", "bob");
    for text in ["a", "b", "refused"] {
        w.send(alice, text);
    }
    let error = w[alice].error(2);
    assert!(error.to_string().contains("the mailbox from alice to bob is full"), "{error}");
    let SendError::Refused(report) = error else { panic!("{error}") };
    assert!(report.routes().iter().all(|route| route.answer != Answer::Silent), "{report}");

    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), ["a", "b"]);
    w.send(alice, "c");
    assert_eq!(w.texts(bob), ["c"]);
    w.pass(2 * GAP_WAIT);
    assert!(w.texts(bob).is_empty() && w[bob].notices().is_empty());
}

#[test]
fn each_greedy_sender_leaves_half_of_what_it_found_free() {
    let default = Limits::default;
    let header = durable("alice", "bob", 1)(0).header.bytes().len() as u64;
    let on_disk = header + 1000;
    let in_memory = header + 1000 + 768;
    for (key, limits, flags) in [
        ("relay_rounds", Limits { relay_rounds: 16, ..default() }, Flags::default()),
        ("relay_bytes", Limits { relay_bytes: 16 * on_disk, ..default() }, Flags::default()),
        ("volatile_bytes", Limits { volatile_bytes: 16 * in_memory, ..default() }, Flags::VOLATILE),
    ] {
        let mut w = ManualWorld::with_limits(1, limits);
        let mut fill = |from| fill(&mut w, rounds(from, "bob", 1, flags), Code::RELAY_FULL, key);
        assert_eq!([fill("alice"), fill("carol"), fill("dave")], [8, 4, 2], "{key}");
    }
}

#[test]
fn a_sender_over_its_rate_is_refused_alone_and_only_for_a_while() {
    let mut w = ManualWorld::with_limits(1, Limits { rate: 10, ..Limits::default() });
    assert_eq!(fill(&mut w, durable("alice", "bob", 1), Code::RATE, "rate = 10"), 10);
    assert_eq!(fill(&mut w, durable("carol", "bob", 1), Code::RATE, "rate = 10"), 10);
    w.pass(SECOND / 2);
    assert_eq!(fill(&mut w, durable("alice", "bob", 2), Code::RATE, "rate = 10"), 5);
    // Silence earns one second's worth and no more, and a round costs each of its messages.
    w.pass(60 * SECOND);
    let fives = |n| round(fields("alice", 3, 5 * n), &["m"; 5]);
    assert_eq!(fill(&mut w, fives, Code::RATE, "rate = 10"), 2);
}

#[test]
fn quotas_are_counted_again_after_a_restart_and_a_resent_round_costs_nothing() {
    let mut w = ManualWorld::with_limits(1, Limits { mailbox_rounds: 3, ..Limits::default() });
    assert_eq!(fill(&mut w, durable("alice", "bob", 1), Code::MAILBOX_FULL, "mailbox_rounds"), 3);
    w.kill(0);
    w.revive(0);
    assert_eq!(fill(&mut w, durable("alice", "bob", 2), Code::MAILBOX_FULL, "mailbox_rounds"), 0);
    assert_eq!(fill(&mut w, durable("alice", "bob", 1), Code::MAILBOX_FULL, "mailbox_rounds"), 3);
    assert_eq!(w.backlogs(), [3]);
}

#[test]
fn subscribers_that_are_away_leave_some_of_a_publishers_share_to_the_rest() {
    let default = Limits::default;
    for (key, limits, flags) in [
        ("relay_rounds", Limits { relay_rounds: 192, ..default() }, Flags::default()),
        ("relay_bytes", Limits { relay_bytes: 200_000, ..default() }, Flags::default()),
        ("volatile_bytes", Limits { volatile_bytes: 300_000, ..default() }, Flags::VOLATILE),
    ] {
        let mut policy = Policy::default();
        policy.insert_topic("t".parse().unwrap(), Topic { publishers: None, subscribers: None });
        let mut w = ManualWorld::of(Network { limits, policy: policy.into(), ..network(1) });
        let taken = [(1, "bob/t"), (2, "carol/t"), (3, "dave/t")].map(|(lane, to)| {
            let why = format!("{to} is behind, and the rest of alice's share of the relay is for");
            let copies = rounds("alice", to, lane, flags);
            fill(&mut w, copies, Code::RELAY_FULL, &format!("{why} others ({key} = "))
        });
        assert!(taken[0] > 60 && taken[1] >= 3 && taken[2] == taken[1], "{key}: {taken:?}");
    }
}

#[test]
fn subscribers_that_are_away_from_several_topics_leave_room_for_the_last_one() {
    let mut policy = Policy::default();
    let subscribers = ["bob", "carol", "dave"];
    let topics = ["a", "b", "c", "d"];
    for topic in topics {
        let subscribers = Some(subscribers.map(|name| name.parse().unwrap()).into());
        policy.insert_topic(topic.parse().unwrap(), Topic { publishers: None, subscribers });
    }
    let limits = Limits { relay_rounds: 224, ..Limits::default() };
    let mut w = ManualWorld::of(Network { limits, policy: policy.into(), ..network(1) });
    let mailboxes = topics.iter().flat_map(|topic| subscribers.map(|to| format!("{to}/{topic}")));
    for (lane, to) in (1..).zip(mailboxes) {
        let taken = fill(&mut w, durable("alice", &to, lane), Code::RELAY_FULL, "is behind");
        assert!(taken >= 2, "{to} got {taken}");
    }
}

#[test]
fn an_agents_mail_and_dead_letters_cannot_crowd_out_its_consumers_signals() {
    let inbox = format!("bob/consumer.{:032x}", 7);
    for (limits, code, key) in [
        (Limits { relay_rounds: 40, ..Limits::default() }, Code::RELAY_FULL, "relay_rounds"),
        (Limits { rate: 10, ..Limits::default() }, Code::RATE, "rate"),
    ] {
        let mut w = ManualWorld::with_limits(1, limits);
        fill(&mut w, dead("alice", "bob/dead-letters", 1), code, key);
        fill(&mut w, durable("bob", "carol", 2), code, key);
        // Only what is volatile and from the agent itself is a signal.
        assert_eq!(fill(&mut w, durable("bob", &inbox, 3), code, key), 0);
        assert!(fill(&mut w, rounds("bob", &inbox, 4, Flags::VOLATILE), code, key) >= 5, "{key}");
    }
}
