//! The shares of a sealed round's secret, with relays that spoil, omit or borrow them.

use mirrornet_adversary::{Attack, Coalition, Forgery};
use mirrornet_common::{
    Frame,
    Protection::Sealed,
    Share, Vote,
    protection::{RoundChecker, SigningIdentity},
};
use mirrornet_world::*;

#[test]
fn a_majority_with_one_false_share_waits_for_another_vote_and_for_no_timer() {
    let (mut w, bob, copies) = intercepted(3);
    w.vote(0, bob, &spoiled(&copies[0]));
    w.vote(1, bob, &copies[1]);
    assert!(w.next(bob).is_none());
    assert_eq!(w[bob].notices(), ["r1 spoils its share"]);

    w.vote(2, bob, &copies[2]);
    let message = w.next(bob).unwrap();
    assert_eq!(message.payload().as_str(), Some("ship it"));
    assert_eq!(message.envelope().dissented, ["r1"]);
    assert_eq!((w[bob].notices(), dissent(&w, bob)), (vec![], vec![("r1".into(), 1)]));
}

#[test]
fn a_vote_with_no_share_is_dissent() {
    let (mut w, bob, copies) = intercepted(3);
    w.vote(0, bob, &Vote { shares: Vec::new(), ..copies[0].clone() });
    w.vote(1, bob, &copies[1]);
    assert!(w.next(bob).is_none());
    w.vote(2, bob, &copies[2]);
    assert_eq!(w.next(bob).unwrap().envelope().dissented, ["r1"]);
}

#[test]
fn a_share_that_two_colluders_pass_on_counts_once() {
    let (mut w, bob, copies) = intercepted(5);
    w.vote(0, bob, &copies[0]);
    w.vote(1, bob, &copies[0]);
    w.vote(2, bob, &copies[2]);
    assert!(w.next(bob).is_none());
    w.vote(3, bob, &copies[3]);
    assert_eq!(w.texts(bob), ["ship it"]);
    assert!(w[bob].notices().is_empty());
}

#[test]
fn a_false_share_that_comes_late_is_dissent_once() {
    for is_settled in [false, true] {
        let (mut w, bob, copies) = intercepted(3);
        (0..2).for_each(|relay| w.vote(relay, bob, &copies[relay]));
        if is_settled {
            assert_eq!(w.texts(bob), ["ship it"]);
        }
        w.vote(1, bob, &copies[1]);
        (0..3).for_each(|_| w.vote(2, bob, &spoiled(&copies[2])));
        assert_eq!(w[bob].notices(), ["r3 spoils its share"]);
        assert_eq!(dissent(&w, bob), [("r3".into(), 1)]);
        assert!(is_settled || w.next(bob).unwrap().envelope().dissented == ["r3"]);
    }
}

#[test]
fn a_round_that_is_sent_again_has_the_same_share() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    let lane = w.lane("alice", "bob");
    w.relays[0].disk_hangs = true;
    w.send(lane, "ship it");
    w.kill(0);
    w.revive(0);
    let [(first, _), (again, _)] = &w.relays[0].puts[..] else { panic!("it was not put twice") };
    assert!(first.shares.len() == 1 && again.shares == first.shares);
}

#[test]
fn a_relay_refuses_another_share_of_the_same_polynomial() {
    let (mut w, _, copies) = intercepted(3);
    let own = w.relays[0].puts[0].0.clone();
    assert!(matches!(w.put_at(0, &own)[..], [Frame::Stored(_)]));
    let other = Vote { shares: copies[1].shares.clone(), ..own };
    assert!(matches!(w.put_at(0, &other)[..], [Frame::Refused(..)]));
}

#[test]
fn with_t_spoilers_everything_arrives_at_once_and_they_are_named_for_each_round() {
    let large = "0123456789".repeat(60_000);
    for (k, is_away) in [(3, false), (5, false), (5, true), (7, true)] {
        let mut w = ManualWorld::of(protected(k, Sealed));
        let coalition = spoil(&mut w, k / 2);
        let lane = w.lane("alice", "bob");
        let early = (!is_away).then(|| w.inbox("bob"));
        let texts = ["one", &large, "three"];
        texts.iter().for_each(|&text| _ = w.send(lane, text));
        let bob = early.unwrap_or_else(|| w.inbox("bob"));

        let spoilers = w.network.relays[..k / 2].to_vec();
        let messages = w.messages(bob);
        assert!(messages.iter().map(|it| it.payload().as_str().unwrap()).eq(texts));
        assert!(messages.iter().all(|it| it.envelope().dissented == spoilers));
        let rounds = w.relays[0].puts.len() as u64;
        assert!(rounds > 3, "the large message is in parts");
        let each: Vec<_> = spoilers.iter().map(|name| (name.to_string(), rounds)).collect();
        assert_eq!(dissent(&w, bob), each);
        assert!(coalition.fired().into_values().all(|acts| acts == rounds));
    }
}

#[test]
fn more_than_t_spoilers_leave_the_mail_waiting_and_the_receiver_says_why() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    spoil(&mut w, 2);
    let lane = w.lane("alice", "bob");
    let bob = w.inbox("bob");
    w.send(lane, "ship it");
    assert_eq!(w[bob].notices(), ["r1 spoils its share", "r2 spoils its share"]);
    w.pass(2 * GAP_WAIT);
    // A vote that is cast again is no news.
    let again = spoiled(&w.relays[0].puts[0].0);
    w.vote(0, bob, &again);
    w.pass(2 * GAP_WAIT);
    assert!(w.texts(bob).is_empty() && w.relays[2].receipts.is_empty());
    let [notice] = &w[bob].notices()[..] else { panic!("there is not one notice") };
    assert!(notice.contains("is left with the relays: too few of them have passed on true shares"));

    w.kill(0);
    w.relays[0].compromise = None;
    w.revive(0);
    assert_eq!(w.texts(bob), ["ship it"]);
}

#[test]
fn colluders_forge_a_round_that_only_its_signature_gives_away() {
    let mut w = ManualWorld::of(protected(3, Sealed));
    compromise(&mut w, 3, Attack::Tamper);
    let lane = w.lane("alice", "bob");
    for _ in 0..20 {
        w.send(lane, "ship it");
        w.pass(10 * MILLISECOND);
    }
    let votes = [0, 1, 2].map(|relay| {
        let conn = w.dial("bob", relay);
        let frames = w.say(conn, Frame::Subscribe { inbox: None, consumer: 1 });
        let vote = |frame| if let Frame::Vote(vote) = frame { Some(vote) } else { None };
        frames
            .into_iter()
            .filter_map(vote)
            .filter(|it| it.header.needs_shares())
            .collect::<Vec<_>>()
    });
    assert!(votes[0].len() > 10);
    let bob = SigningIdentity::new(&key("bob", 0).into(), [0; 32]);
    for (nth, vote) in votes[0].iter().enumerate() {
        let mut checker = RoundChecker::default();
        let key = checker.key(Some(&bob), &vote.header).unwrap().unwrap();
        for pair in [[0, 1], [1, 2], [0, 2]] {
            assert!(key.opener(pair.iter().flat_map(|&relay| &votes[relay][nth].shares)).is_some());
        }
        assert!(RoundChecker::check(&w.network, &vote.header, vote.body_hash).is_err());
    }
}

/// Relays that have stored one round and vote for nothing, bob, and each relay's copy with the body.
fn intercepted(k: usize) -> (ManualWorld, Inbox, Vec<Vote>) {
    let mut w = ManualWorld::of(protected(k, Sealed));
    for host in &mut w.relays {
        host.tamper = |frame| Some(frame).filter(|frame| !matches!(frame, Frame::Vote(_)));
    }
    let lane = w.lane("alice", "bob");
    w.send(lane, "ship it");
    let puts = || w.relays.iter().map(|host| &host.puts[0].0);
    let body = &puts().find(|put| put.body.attached().is_some()).unwrap().body;
    let copies = puts().map(|put| Vote { body: body.clone(), ..put.clone() }).collect();
    let bob = w.inbox("bob");
    (w, bob, copies)
}

fn spoiled(vote: &Vote) -> Vote {
    let spoil = |share: &Share| Share { value: [0; 32].into(), ..share.clone() };
    Vote { shares: vote.shares.iter().map(spoil).collect(), ..vote.clone() }
}

fn spoil(w: &mut ManualWorld, relays: usize) -> Coalition {
    compromise(w, relays, Attack::Spoil)
}

/// Has the first few relays run an attack.
fn compromise(w: &mut ManualWorld, relays: usize, attack: Attack) -> Coalition {
    let names = w.network.relays[..relays].to_vec();
    let coalition = Coalition::new(w.network.clone(), &names, attack, Forgery::Auto, 1);
    for (relay, name) in names.into_iter().enumerate() {
        let coalition = coalition.clone();
        w.kill(relay);
        w.relays[relay].compromise =
            Some(Box::new(move |honest| Box::new(coalition.corrupt(&name, honest))));
        w.revive(relay);
    }
    coalition
}

/// Each relay in bob's record of dissent, with its count of rounds.
fn dissent(w: &ManualWorld, bob: Inbox) -> Vec<(String, u64)> {
    w[bob].receiver.dissent().iter().map(|it| (it.relay.to_string(), it.rounds)).collect()
}
