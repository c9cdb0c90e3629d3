//! The shares that come with a sealed round.

use mirrornet_common::Share;

use super::*;

#[test]
fn round_with_later_shares_is_stored_only_once_the_cluster_has_those() {
    let mut alice = open("alice");
    for (polynomials, puts) in [(&[0][..], 1), (&[0], 0), (&[0, 1], 1), (&[1], 0), (&[2], 1)] {
        alice.handle_frame(NOW, Frame::Put(with_shares(polynomials)));
        let asked = asked(&mut alice, "put");
        assert_eq!((asked.len(), frames(&mut alice).len()), (puts, 1 - puts), "{polynomials:?}");
        asked.iter().for_each(|(id, _)| answer(&mut alice, *id, r#"{"seq":7}"#));
        assert_eq!(frames(&mut alice).len(), puts);
    }
}

#[test]
fn route_votes_with_the_latest_shares_and_keeps_their_copy_in_either_order() {
    let copies = [with_shares(&[0]), with_shares(&[0, 1])];
    for order in [[0, 1], [1, 0]] {
        let mut bob = subscribed();
        order.into_iter().for_each(|at| announce(&mut bob, at as u64 + 1, "alice", &copies[at]));
        let last = Vote { body: Body::Stored, ..copies[1].clone() };
        assert_eq!(frames(&mut bob).pop(), Some(Frame::Vote(last)));
        assert_eq!(deleted(&mut bob), [1]);
    }
}

#[test]
fn later_shares_get_another_round_no_second_vote() {
    let mut bob = subscribed();
    announce(&mut bob, 1, "alice", &with_shares(&[0]));
    let other = Vote::carrying(round(0, 1).header.fields().clone(), "other".into());
    announce(&mut bob, 2, "alice", &Vote { shares: with_shares(&[1]).shares, ..other });
    assert_eq!(frames(&mut bob).len(), 1);
}

#[test]
fn settled_rounds_are_overwritten_at_a_rate_that_leaves_the_stream_time_for_new_ones() {
    let mut bob = subscribed();
    Arc::make_mut(&mut bob.network).protection = Protection::Sealed;
    for numbers in [0..30, 30..60] {
        numbers.clone().for_each(|at| announce(&mut bob, at + 1, "alice", &round(at, 1)));
        settle(&mut bob, &round(0, 1).header, numbers);
        let deletions = asked(&mut bob, "delete");
        let erases = |(_, it): &&(_, Request)| it.payload.ends_with(br#""no_erase":false}"#);
        assert_eq!((deletions.len(), deletions.iter().filter(erases).count()), (30, 10));
        bob.handle_echo(NOW);
    }
}

/// These are what release 0.1 asks of a message that it keeps, and does not vote on.
#[test]
fn header_that_the_first_release_reads_holds_a_plain_vote_for_another_inbox() {
    let mut alice = open("alice");
    let vote = with_shares(&[0]);
    alice.handle_frame(NOW, Frame::Put(vote.clone()));
    let (_, put) = asked(&mut alice, "put").remove(0);
    let (_, value) = put.headers().find(|(name, _)| *name == "Mirror-Frame").unwrap();
    let seen =
        layout::unpack_round(value, &vote.header.lane.sender, &vote.header.to.agent).unwrap();
    assert_eq!((seen.shares.len(), &seen.body), (0, &Body::Stored));
    assert_eq!(seen.header.body_len as usize, put.payload.len());
    assert_eq!(seen.header.expires_at, vote.header.expires_at);
    assert_eq!(seen.header.to.to_string(), "bob/mirror1.awaiting-upgrade");
}

fn with_shares(polynomials: &[u16]) -> Vote {
    let share = |&polynomial| Share {
        polynomial,
        threshold: 2,
        index: 3,
        value: [7; 32].into(),
        mac: [8; 16],
    };
    Vote { shares: polynomials.iter().map(share).collect(), ..round(0, 1) }
}
