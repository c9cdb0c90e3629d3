//! What one honest relay answers about queues, presence and messages, and to whom.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Address, AddressExt, Cloak, Flags, Frame, HeaderFields, Limits, Network, Protection, Verdict,
    Vote,
    frame::{
        Code,
        query::{Depth, Fate, Query, Quota, Response},
    },
    policy::{Policy, Rights, Rules},
};
use mirrornet_world::{ManualWorld, START, fields, nth, protected, receipt, round};

/// A network in which dave has every right, and carol may write only to alice.
pub(crate) fn with_operator(k: usize, protection: Protection) -> Network {
    let mut policy = Policy::default();
    policy.insert_rights("dave".parse().unwrap(), Rights { may_inspect: true, may_purge: true });
    let may_send_to = Some(["alice".parse().unwrap()].into());
    policy.insert("carol".parse().unwrap(), Rules { may_send_to, ..Rules::NONE });
    Network { policy: Arc::new(policy), ..protected(k, protection) }
}

pub(crate) fn ask(w: &mut ManualWorld, agent: &str, relay: usize, query: Query) -> Response {
    let conn = w.dial(agent, relay);
    match &w.say(conn, Frame::Query(7, query.into()))[..] {
        [Frame::Response(7, response)] => Response::clone(response),
        other => panic!("{other:?}"),
    }
}

fn world() -> ManualWorld {
    ManualWorld::of(with_operator(1, Protection::Quorum))
}

/// Each mailbox that the first relay lists, as `from>to`, page after page.
fn queues(w: &mut ManualWorld, asker: &str, agent: Option<&str>) -> Vec<(String, Depth)> {
    let mut rows = Vec::new();
    let mut after = None;
    loop {
        let query = Query::Queues { agent: agent.map(|it| it.parse().unwrap()), after };
        let Response::Queues(page) = ask(w, asker, 0, query) else { panic!() };
        rows.extend(page.rows.iter().map(|(it, depth)| (format!("{}>{}", it.from, it.to), *depth)));
        after = page.next;
        if after.is_none() {
            return rows;
        }
    }
}

fn depth(w: &mut ManualWorld) -> Depth {
    queues(w, "dave", None).first().map(|(_, depth)| *depth).unwrap_or_default()
}

fn fate(w: &mut ManualWorld, asker: &str, round: &Vote, number: u64) -> Option<Fate> {
    let query = Query::Fate(round.header.lane.message(number));
    let Response::Fate(known) = ask(w, asker, 0, query) else { panic!() };
    known.map(|(_, fate)| fate)
}

fn settle(w: &mut ManualWorld, round: &Vote, numbers: std::ops::Range<u64>, verdict: Verdict) {
    let bob = w.dial("bob", 0);
    w.say(bob, Frame::Receipt(receipt(round, numbers, verdict)));
}

fn to(address: &str, sender: &str, lane: u128) -> Vote {
    round(HeaderFields { to: address.parse().unwrap(), ..fields(sender, lane, 0) }, &["hello"])
}

#[test]
fn a_relay_counts_unsettled_messages_whatever_rounds_they_are_in() {
    let mut w = world();
    let three = round(fields("alice", 1, 0), &["a", "b", "c"]);
    let later = START + Duration::from_secs(1);
    let part = |part| {
        round(HeaderFields { part, parts: 2, sent_at: later, ..fields("alice", 1, 3) }, &["x"])
    };
    for vote in [three.witnessed(), part(0), part(1)] {
        w.put_at(0, &vote);
    }
    let bytes = u64::from(three.header.body_len + 2 * part(0).header.body_len);
    assert_eq!(depth(&mut w), Depth { messages: 4, bytes, oldest: Some(START), full: None });
    settle(&mut w, &three, 1..2, Verdict::Accepted);
    assert_eq!(depth(&mut w).messages, 3);
    settle(&mut w, &three, 0..3, Verdict::Accepted);
    assert_eq!((depth(&mut w).messages, depth(&mut w).oldest), (1, Some(later)));

    w.pass(Duration::from_secs(1));
    w.kill(0);
    w.revive(0);
    assert_eq!(depth(&mut w).messages, 1);
    settle(&mut w, &three, 3..4, Verdict::Accepted);
    assert_eq!(queues(&mut w, "dave", None), []);
}

#[test]
fn mail_stops_waiting_when_it_expires_though_the_relay_keeps_it_for_max_skew() {
    let mut w = world();
    let brief = round(
        HeaderFields { expires_at: START + Duration::from_secs(2), ..fields("alice", 1, 0) },
        &["a"],
    );
    w.put(&brief);
    assert!(matches!(fate(&mut w, "alice", &brief, 0), Some(Fate::Waiting { .. })));
    for (seconds, rounds) in [(3, 1), (400, 0)] {
        w.pass(Duration::from_secs(seconds));
        assert_eq!((w.backlogs(), depth(&mut w)), (vec![rounds], Depth::default()));
        assert_eq!(fate(&mut w, "alice", &brief, 0), Some(Fate::Expired));
    }
}

#[test]
fn an_agent_with_no_right_cannot_tell_the_mail_of_others_from_nothing() {
    let mut w = world();
    let questions = |w: &mut ManualWorld| {
        let ranges = Query::Ranges { to: "bob".parse().unwrap(), from: None, after: None };
        let mut answers = vec![ask(w, "carol", 0, ranges)];
        answers
            .extend((0..2).map(|n| ask(w, "carol", 0, Query::Fate(nth(n).header.round().first))));
        for agent in [None, "bob".parse().ok()] {
            answers.push(ask(w, "carol", 0, Query::Queues { agent, after: None }));
        }
        answers.push(ask(w, "carol", 0, Query::Presence { after: "alice/z".parse().ok() }));
        answers
    };
    w.put(&to("carol", "alice", 2));
    w.put(&to("alice", "carol", 3));
    let before = questions(&mut w);
    assert!(matches!(&before[0], Response::Refused(why) if why.code == Code::NOT_ALLOWED));

    w.put(&nth(0));
    w.put(&nth(1));
    settle(&mut w, &nth(0), 0..1, Verdict::Accepted);
    w.inbox("bob/jobs");
    assert_eq!(questions(&mut w), before);
    let names = |rows: Vec<(String, Depth)>| rows.into_iter().map(|row| row.0).collect::<Vec<_>>();
    assert_eq!(names(queues(&mut w, "carol", None)), ["carol>alice", "alice>carol"]);
    assert_eq!(names(queues(&mut w, "dave", Some("bob"))), ["alice>bob"]);
    for asker in ["alice", "bob", "dave"] {
        assert_eq!(fate(&mut w, asker, &nth(0), 0), Some(Fate::Delivered));
    }
}

#[test]
fn pages_give_each_mailbox_once_and_leave_out_internal_inboxes() {
    let mut w = world();
    let conns = [w.dial("alice", 0), w.dial("bob", 0)];
    for n in 0..700 {
        w.say(conns[0], Frame::Put(to(&format!("bob/{n}"), "alice", n)));
        w.say(conns[1], Frame::Put(to(&format!("bob/{n}"), "bob", n)));
    }
    w.put(&to(&format!("bob/replies.{:032x}", 1), "alice", 700));
    w.put(&to("carol", "bob", 700));
    let all = queues(&mut w, "dave", None);
    assert_eq!(all.len(), 1401);
    assert_eq!(queues(&mut w, "bob", None), all);
    assert_eq!(queues(&mut w, "alice", None).len(), 700);
}

#[test]
fn a_full_mailbox_names_its_quota_until_there_is_room() {
    for (limits, quota) in [
        (Limits { mailbox_rounds: 2, ..Limits::default() }, Quota::MailboxRounds),
        (Limits { mailbox_bytes: 30, ..Limits::default() }, Quota::MailboxBytes),
        (Limits { relay_rounds: 4, ..Limits::default() }, Quota::RelayRounds),
        (Limits { relay_bytes: 700, ..Limits::default() }, Quota::RelayBytes),
    ] {
        let mut w = ManualWorld::of(Network { limits, ..with_operator(1, Protection::Quorum) });
        (0..2).for_each(|number| w.put(&nth(number)));
        assert!(matches!(w.put_at(0, &nth(2))[..], [Frame::Refused(..)]), "{quota}");
        assert_eq!(depth(&mut w).full, Some(quota));
        settle(&mut w, &nth(0), 0..1, Verdict::Accepted);
        assert_eq!((depth(&mut w).messages, depth(&mut w).full), (1, None));
    }
}

#[test]
fn a_message_keeps_its_first_fate_and_only_its_recipient_can_give_it_one() {
    let mut w = world();
    let three = round(fields("alice", 1, 0), &["a", "b", "c"]);
    w.put(&three);
    let carol = w.dial("carol", 0);
    w.say(carol, Frame::Receipt(receipt(&to("carol", "alice", 1), 0..3, Verdict::Accepted)));
    settle(&mut w, &three, 1..2, Verdict::rejected("no"));
    assert!(matches!(fate(&mut w, "alice", &three, 0), Some(Fate::Waiting { .. })));
    settle(&mut w, &three, 0..9, Verdict::Accepted);
    let fates: Vec<_> = (0..4).map(|number| fate(&mut w, "alice", &three, number)).collect();
    assert_eq!(fates, [Some(Fate::Delivered), Some(Fate::Rejected), Some(Fate::Delivered), None]);
}

#[test]
fn under_cover_traffic_a_relay_does_not_take_a_sealed_receipt_for_a_rejection() {
    let cloak = Cloak { padding: 1024, cover: Some(Duration::from_secs(1)), ..Cloak::default() };
    let mut w = ManualWorld::of(Network { cloak, ..with_operator(1, Protection::Sealed) });
    let alice = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(alice, "hello");
    let id = w.messages(bob)[0].id();
    w.pass(Duration::from_secs(2));
    let known = Some(("bob".parse().unwrap(), Fate::Settled));
    assert_eq!(ask(&mut w, "alice", 0, Query::Fate(id)), Response::Fate(known));
}

#[test]
fn presence_counts_every_consumer_of_a_pool_and_no_internal_inbox() {
    let mut w = world();
    let jobs: Address = "bob/jobs".parse().unwrap();
    for consumer in 0..3 {
        let conn = w.dial("bob", 0);
        w.say(conn, Frame::Subscribe { inbox: jobs.announcements().inbox, consumer });
        if consumer == 0 {
            w.say(conn, Frame::Subscribe { inbox: jobs.inbox.clone(), consumer });
        }
    }
    let Response::Presence(page) = ask(&mut w, "alice", 0, Query::Presence { after: None }) else {
        panic!()
    };
    let rows: Vec<_> =
        page.rows.iter().map(|(address, count)| format!("{address} {count}")).collect();
    assert_eq!(rows, ["alice 0", "bob 0", "bob/jobs 3"]);
}

#[test]
fn an_agent_that_asks_without_pause_is_refused_for_a_while_and_no_other_is() {
    let mut w = world();
    let query = || Query::Fate(nth(0).header.round().first);
    let conn = w.dial("alice", 0);
    let is_refused = |frame: &Frame| matches!(frame, Frame::Response(_, it) if matches!(&**it, Response::Refused(why) if why.code == Code::RATE));
    let answered =
        (0..3000).take_while(|_| !is_refused(&w.say(conn, Frame::Query(0, query().into()))[0]));
    assert_eq!(answered.count(), 2000);
    assert_eq!(ask(&mut w, "bob", 0, query()), Response::Fate(None));
    w.pass(Duration::from_millis(10));
    assert_eq!(ask(&mut w, "alice", 0, query()), Response::Fate(None));
}

#[test]
fn what_is_settled_of_a_round_does_not_wait_again_after_a_restart() {
    let mut w = world();
    let hundred = round(fields("alice", 1, 0), &["a"; 100]);
    w.put(&hundred);
    for (numbers, left) in [(0..10, 90), (60..70, 80)] {
        settle(&mut w, &hundred, numbers, Verdict::Accepted);
        w.pass(Duration::from_secs(3));
        w.kill(0);
        w.revive(0);
        assert_eq!((depth(&mut w).messages, w.relays[0].records.len()), (left, 1));
    }
    assert_eq!(fate(&mut w, "alice", &hundred, 65), None);
    assert!(matches!(fate(&mut w, "alice", &hundred, 70), Some(Fate::Waiting { .. })));
    settle(&mut w, &hundred, 0..100, Verdict::Accepted);
    w.pass(Duration::from_secs(1));
    assert!(w.relays[0].disk.is_empty() && w.relays[0].records.is_empty());
}

#[test]
fn a_refused_volatile_round_marks_no_queue_of_durable_mail_as_full() {
    let limits = Limits { volatile_bytes: 100, ..Limits::default() };
    let mut w = ManualWorld::of(Network { limits, ..with_operator(1, Protection::Quorum) });
    w.put(&nth(0));
    let volatile = round(HeaderFields { flags: Flags::VOLATILE, ..fields("alice", 2, 0) }, &["a"]);
    assert!(matches!(w.put_at(0, &volatile)[..], [Frame::Refused(..)]));
    assert_eq!(depth(&mut w).full, None);
}

#[test]
fn an_internal_inbox_is_listed_once_it_keeps_its_sender_from_sending() {
    let limits = Limits { relay_rounds: 4, ..Limits::default() };
    let mut w = ManualWorld::of(Network { limits, ..with_operator(1, Protection::Quorum) });
    let hidden = format!("bob/calls.{:032x}", 1);
    w.put(&to(&hidden, "alice", 1));
    assert_eq!(queues(&mut w, "dave", None), []);
    w.put(&to(&hidden, "alice", 2));
    let rows = queues(&mut w, "dave", None);
    assert_eq!(
        (&rows[0].0, rows[0].1.full),
        (&format!("alice>{hidden}"), Some(Quota::RelayRounds))
    );
}

#[test]
fn a_relay_lists_only_so_many_inboxes_of_one_agent() {
    let mut w = world();
    let bob = w.dial("bob", 0);
    for consumer in 0..3000 {
        w.say(bob, Frame::Subscribe { inbox: consumer.to_string().parse().ok(), consumer });
    }
    let mut rows = 0;
    let mut after = None;
    for _ in 0..2 {
        let Response::Presence(page) = ask(&mut w, "dave", 0, Query::Presence { after }) else {
            panic!()
        };
        rows += page.rows.len();
        after = page.next;
    }
    assert_eq!((rows, after), (1024 + 2, None));
}
