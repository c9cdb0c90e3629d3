//! More than one consumer at an address.

use mirrornet_common::{Body, Frame, Verdict, Vote, frame::SubscriptionState};
use mirrornet_world::*;

#[test]
fn inboxes_of_one_agent_are_kept_apart() {
    let mut w = ManualWorld::new(3);
    let bob = w.inbox("bob");
    let jobs = w.inbox("bob/jobs");
    let alice = w.lane("alice", "bob/jobs");
    w.send(alice, "a job");
    assert!(w.texts(bob).is_empty());
    assert_eq!(w.texts(jobs), ["a job"]);
    assert!(!has_company(&w[bob]) && !has_company(&w[jobs]));
}

#[test]
fn two_subscribers_are_both_fed_and_both_told_even_from_a_copied_state_directory() {
    for copied in [false, true] {
        let mut w = ManualWorld::new(3);
        let first = w.inbox("bob");
        let second =
            if copied { w.inbox_with("bob", w[first].disk.rows(), None) } else { w.inbox("bob") };
        let alice = w.lane("alice", "bob");
        w.send(alice, "m");
        w.pass(5 * GAP_WAIT);
        for bob in [first, second] {
            assert_eq!(w.texts(bob), ["m"]);
            assert!(has_company(&w[bob]));
        }
    }
}

#[test]
fn a_round_whose_last_receipt_overtakes_its_body_holds_up_no_successor() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    ["a", "b"].into_iter().for_each(|text| _ = w.submit(alice, text));
    w.run();
    let old = w.inbox("bob");
    let first = w.next(old).unwrap();
    let second = w.next(old).unwrap();
    w.settle(old, &first, Verdict::Accepted);
    w.stop(old);
    w.send(alice, "c");

    // No relay gives the body, as none does once it has deleted the round.
    for relay in &mut w.relays {
        relay.tamper = |frame| match frame {
            Frame::Vote(vote) if vote.header.first == 0 && vote.body.attached().is_some() => {
                Some(Frame::Vote(Vote { body: Body::Stored, ..vote }))
            }
            other => Some(other),
        };
    }
    let new = w.inbox("bob");
    assert!(w.next(new).is_none());
    w.call(new.agent, |it: &mut ReceiverProcess, now| {
        it.receiver.settle_elsewhere(now, &second.to_ref(), Verdict::Accepted)
    });
    assert_eq!(w.texts(new), ["c"]);
}

#[test]
fn what_a_relay_said_to_an_earlier_subscription_hands_nothing_over() {
    let mut w = ManualWorld::new(1);
    let alice = w.lane("alice", "bob");
    ["a", "b"].into_iter().for_each(|text| _ = w.submit(alice, text));
    let old = w.inbox("bob");
    let first = w.next(old).unwrap();
    w.settle(old, &first, Verdict::Accepted);
    let new = w.inbox("bob");
    w.pass(SECOND);

    subscribe_afresh(&mut w, new);
    // These were on their way, behind the receipts that it has just forgotten.
    w.tell(0, new, Frame::Subscription { inbox: None, state: SubscriptionState::Shared });
    let (vote, _) = w.relays[0].puts[0].clone();
    w.vote(0, new, &vote);
    let now = w.now;
    assert!(w[new].receiver.poll_message(now).is_none());
    assert_eq!(w.texts(new), ["b"]);
}

#[test]
fn a_message_that_has_waited_lapses_if_another_consumer_settled_it_meanwhile() {
    let mut w = ManualWorld::new(3);
    let alice = w.lane("alice", "bob");
    ["a", "b"].into_iter().for_each(|text| _ = w.submit(alice, text));
    let slow = w.inbox("bob");
    let waiting = [(); 2].map(|()| w.next(slow).unwrap());
    let other = w.inbox("bob");
    let first = w.next(other).unwrap();
    w.settle(other, &first, Verdict::Accepted);

    subscribe_afresh(&mut w, slow);
    w.run();
    let now = w.now;
    assert_eq!(waiting.map(|it| w[slow].receiver.has_lapsed(now, &it)), [true, false]);
}

#[test]
fn a_restart_is_no_second_consumer_though_the_old_connection_lingers() {
    let mut w = ManualWorld::new(3);
    let consumer = 7;
    for relay in 0..3 {
        let old = w.dial("bob", relay);
        w.say(old, Frame::Subscribe { inbox: None, consumer });
    }
    let disk = [mirrornet_receiver::record::Record::Consumer(consumer).encode()].into();
    let bob = w.inbox_with("bob", disk, None);
    w.put(&round(fields("alice", 1, 0), &["m"]));
    assert_eq!(w.texts(bob), ["m"]);
    assert_eq!(w[bob].receiver.presence().alone.len(), 3);
}

#[test]
fn a_minority_cannot_make_a_subscriber_seem_to_have_company() {
    let mut w = ManualWorld::new(5);
    let bob = w.inbox("bob");
    let say = |w: &mut ManualWorld, relay, state| {
        w.tell(relay, bob, Frame::Subscription { inbox: None, state });
    };
    for state in
        [SubscriptionState::Refused, SubscriptionState::Replaced, SubscriptionState::Shared]
    {
        (0..2).for_each(|liar| say(&mut w, liar, state));
        assert!(!has_company(&w[bob]));
    }
    w.pass(GAP_WAIT);
    (0..3).for_each(|relay| say(&mut w, relay, SubscriptionState::Shared));
    assert!(has_company(&w[bob]));
}

#[test]
fn one_subscriber_too_many_is_told_and_is_fed_once_there_is_room() {
    let mut w = ManualWorld::new(1);
    let others = (1..=1024).map(|consumer| {
        let raw = w.dial("bob", 0);
        w.say(raw, Frame::Subscribe { inbox: None, consumer });
        raw
    });
    let others: Vec<_> = others.collect();
    let last = w.inbox("bob");
    w.put(&round(fields("alice", 1, 0), &["m"]));
    w.pass(2 * GAP_WAIT);
    assert!(w.texts(last).is_empty());
    assert!(has_company(&w[last]));

    w.say(others[0], Frame::Unsubscribe { inbox: None });
    w.pass(GAP_WAIT + SECOND);
    assert_eq!(w.texts(last), ["m"]);
}

/// Whether a majority of relays says that the address has another subscriber.
fn subscribe_afresh(w: &mut ManualWorld, inbox: Inbox) {
    w.call(inbox.agent, |it: &mut ReceiverProcess, now| {
        it.receiver.stand_by(now);
        it.receiver.take_over(now);
    });
}

fn has_company(process: &ReceiverProcess) -> bool {
    let presence = process.receiver.presence();
    presence.sets.is_met_by(presence.shared)
}
