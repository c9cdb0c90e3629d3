//! Purged mail stays gone, and nothing else goes.

use std::{ops::Range, sync::Arc, time::Duration};

use mirrornet_common::{
    Frame, LaneId, Protection, Verdict,
    frame::{
        Code,
        backlog::Mailbox,
        query::{Query, Response},
    },
    protection::{Purge, SigningIdentity},
    wire::Reader,
};
use mirrornet_sender::{LaneOptions, SendError, Wait};
use mirrornet_world::{GAP_WAIT, Lane, ManualWorld, START, fields, key, nth, round, strict_nth};

use crate::queries::{ask, with_operator};

const HOUR: Duration = Duration::from_secs(3600);
const PROTECTIONS: [Protection; 2] = [Protection::Quorum, Protection::Sealed];

/// A purge of some of alice's messages to bob, in the name of `by` and with the key of `signer`.
fn signed(
    w: &ManualWorld,
    by: &str,
    signer: &str,
    lane: LaneId,
    numbers: Range<u64>,
) -> Arc<Purge> {
    let identity = SigningIdentity::new(&key(signer, 0).into(), [0; 32]);
    let mailbox = Mailbox { from: "alice".parse().unwrap(), to: "bob".parse().unwrap() };
    let by = by.parse().unwrap();
    Purge::covering(&identity, &w.network, &by, &mailbox, &[(lane, numbers)], START + HOUR)
        .remove(0)
        .into()
}

fn purge(w: &mut ManualWorld, relays: Range<usize>, lane: LaneId, numbers: Range<u64>) {
    let purge = signed(w, "dave", "dave", lane, numbers);
    for relay in relays {
        assert_eq!(ask(w, "dave", relay, Query::Purge(purge.clone())), Response::Purged);
    }
}

/// Alice, who waits for the receipts of three messages, each in a round of its own.
fn waiting_sender(w: &mut ManualWorld) -> Lane {
    let options = LaneOptions::default().wait(Wait::Delivered).timeout(HOUR);
    let alice = w.lane_with("alice", "bob", options, None);
    for text in ["a", "b", "c"] {
        w.send(alice, text);
    }
    alice
}

#[test]
fn a_sender_learns_who_purged_its_mail_and_its_next_message_waits_for_no_gap() {
    for protection in PROTECTIONS {
        let mut w = ManualWorld::of(with_operator(5, protection));
        let alice = waiting_sender(&mut w);
        purge(&mut w, 0..5, alice.id, 0..2);
        assert!(matches!(w[alice].error(1), SendError::Purged(by) if by == "dave"));
        assert!(w[alice].outcome(2).is_none());
        for relay in 0..5 {
            w.kill(relay);
            w.revive(relay);
        }
        assert_eq!(w.backlogs(), [1; 5]);
        let bob = w.inbox("bob");
        assert_eq!(w.texts(bob), ["c"]);
        assert_eq!(w[bob].notices(), [""; 0]);
    }
}

#[test]
fn a_receiver_that_knows_the_lane_goes_on_past_what_was_purged_while_it_was_away() {
    let mut w = ManualWorld::of(with_operator(5, Protection::Quorum));
    let bob = w.inbox("bob");
    w.put(&nth(0));
    assert_eq!(w.texts(bob), ["0"]);
    w.stop(bob);
    (1..4).for_each(|number| w.put(&nth(number)));
    purge(&mut w, 0..5, LaneId(1), 1..4);
    let bob = w.restart(bob);
    w.put(&nth(4));
    assert_eq!(w.texts(bob), ["4"]);
}

#[test]
fn a_purged_round_is_refused_after_a_restart_until_it_would_have_expired() {
    let mut w = ManualWorld::of(with_operator(1, Protection::Quorum));
    w.put(&nth(0));
    purge(&mut w, 0..1, LaneId(1), 0..1);
    w.kill(0);
    w.revive(0);
    let answers = w.put_at(0, &nth(0));
    assert!(
        matches!(&answers[..], [Frame::Purge(_), Frame::Refused(_, why)] if why.code == Code::PURGED)
    );
    assert_eq!(w.backlogs(), [0]);
    w.pass(HOUR + w.network.limits.max_skew + Duration::from_secs(3));
    assert!(w.relays[0].records.is_empty() && w.relays[0].disk.is_empty());
}

#[test]
fn a_purge_is_not_confirmed_before_it_is_on_disk() {
    let mut w = ManualWorld::of(with_operator(1, Protection::Quorum));
    let purge = signed(&w, "dave", "dave", LaneId(1), 0..1);
    let dave = w.dial("dave", 0);
    w.relays[0].disk_fails = true;
    assert_eq!(w.say(dave, Frame::Query(1, Query::Purge(purge).into())), []);
    w.relays[0].disk_fails = false;
    w.pass(Duration::from_secs(2));
    assert_eq!(w.listen(dave), [Frame::Response(1, Response::Purged.into())]);
}

#[test]
fn a_slow_receiver_drops_what_it_has_not_handed_out_and_keeps_the_rest_of_a_round() {
    let mut w = ManualWorld::of(with_operator(3, Protection::Quorum));
    let bob = w.inbox("bob");
    w.put(&round(fields("alice", 1, 0), &["0", "1", "2"]));
    w.put(&nth(3));
    w.put(&round(fields("alice", 1, 4), &["4", "5"]));
    let first = w.next(bob).unwrap();
    purge(&mut w, 0..3, LaneId(1), 0..5);
    let now = w.now;
    assert!(w[bob].receiver.has_lapsed(now, &first), "a failed attempt is not made again");
    w.settle(bob, &first, Verdict::Accepted);
    assert_eq!(w.texts(bob), ["5"]);
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn one_relays_copy_of_a_purge_stops_a_majority_that_missed_it() {
    for protection in PROTECTIONS {
        let mut w = ManualWorld::of(with_operator(3, protection));
        let alice = waiting_sender(&mut w);
        purge(&mut w, 0..1, alice.id, 0..2);
        let bob = w.inbox("bob");
        assert_eq!(w.texts(bob), ["c"]);
        assert_eq!(w.backlogs(), [0; 3]);
    }
}

#[test]
fn a_relay_that_was_down_lets_go_of_purged_mail_once_the_address_is_read() {
    for (protection, absent) in PROTECTIONS.into_iter().flat_map(|it| [(it, 0), (it, 2)]) {
        let mut w = ManualWorld::of(with_operator(3, protection));
        let alice = waiting_sender(&mut w);
        w.exit(alice);
        w.kill(absent);
        purge(&mut w, if absent == 0 { 1..3 } else { 0..2 }, alice.id, 0..3);
        w.revive(absent);
        assert_eq!(w.backlogs()[absent], 3);
        let bob = w.inbox("bob");
        assert_eq!((w.texts(bob), w.backlogs()), (vec![], vec![0; 3]));
        w.pass(2 * GAP_WAIT);
        assert_eq!(w[bob].notices(), [""; 0]);
    }
}

#[test]
fn a_strict_lane_fails_where_it_was_purged() {
    let mut w = ManualWorld::of(with_operator(3, Protection::Quorum));
    (0..3).for_each(|number| w.put(&strict_nth(number)));
    purge(&mut w, 0..3, LaneId(1), 0..2);
    let bob = w.inbox("bob");
    assert_eq!(w.texts(bob), [""; 0]);
    assert_eq!(w.backlogs(), [0; 3]);
}

#[test]
fn a_forged_or_widened_purge_destroys_nothing_even_if_every_relay_passes_it_on() {
    for (protection, forgery) in PROTECTIONS.into_iter().flat_map(|it| (0..3).map(move |n| (it, n)))
    {
        let mut w = ManualWorld::of(with_operator(3, protection));
        let alice = waiting_sender(&mut w);
        let bob = w.inbox("bob");
        let forged = match forgery {
            0 => signed(&w, "bob", "bob", alice.id, 0..3),
            1 => signed(&w, "dave", "carol", alice.id, 0..3),
            _ => {
                let mut bytes = Vec::new();
                signed(&w, "dave", "dave", alice.id, 0..1).put(&mut bytes);
                let count = bytes.len() - 65;
                bytes[count] = 3;
                Arc::new(Purge::read(&mut Reader(&bytes)).unwrap())
            }
        };
        for relay in 0..3 {
            let asked = ask(&mut w, forged.by().as_str(), relay, Query::Purge(forged.clone()));
            assert!(matches!(asked, Response::Refused(why) if why.code == Code::NOT_ALLOWED));
            w.answer(relay, alice, Frame::Purge(forged.clone()));
            w.tell(relay, bob, Frame::Purge(forged.clone()));
        }
        assert!(w[alice].outcome(0).is_none());
        assert_eq!(w.texts(bob), ["a", "b", "c"]);
    }
}

#[test]
fn the_purge_of_an_agent_that_has_lost_the_right_discredits_no_relay() {
    let mut w = ManualWorld::of(with_operator(3, Protection::Sealed));
    let alice = waiting_sender(&mut w);
    let bob = w.inbox("bob");
    let outdated = signed(&w, "carol", "carol", alice.id, 0..3);
    for relay in 0..3 {
        w.answer(relay, alice, Frame::Purge(outdated.clone()));
        w.tell(relay, bob, Frame::Purge(outdated.clone()));
    }
    purge(&mut w, 0..3, alice.id, 0..2);
    // Bob may reject the messages before the purge has reached a majority.
    assert!(w[alice].error(0).to_string().ends_with("purged by dave"));
    assert_eq!(w.texts(bob), ["c"]);
}
