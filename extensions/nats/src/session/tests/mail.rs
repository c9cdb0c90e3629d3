//! What a reader keeps of its streams, and what it deletes from them.

use super::*;

#[test]
fn surplus_copies_get_no_vote_and_are_deleted_on_sight() {
    let mut bob = subscribed();
    let vote = round(0, 4096);
    (1..=100).for_each(|seq| announce(&mut bob, seq, "alice", &vote));
    announce(&mut bob, 101, "alice", &Vote::carrying(vote.header.fields().clone(), "other".into()));
    assert_eq!((frames(&mut bob).len(), bob.mail.voted.len()), (1, 1));
    assert_eq!(deleted(&mut bob), Vec::from_iter(2..=101));
}

#[test]
fn readers_that_see_copies_in_different_orders_keep_the_same_one() {
    let vote = round(0, 1);
    for order in [[1, 2, 3], [3, 2, 1], [2, 3, 1]] {
        let mut bob = subscribed();
        for seq in order {
            let copy = if seq == 1 { vote.witnessed() } else { vote.clone() };
            announce(&mut bob, seq, "alice", &copy);
        }
        let mut gone = deleted(&mut bob);
        gone.sort();
        assert_eq!(gone, [1, 3]);
    }
}

#[test]
fn fetch_follows_a_round_to_the_copy_that_is_kept() {
    let mut bob = subscribed();
    let vote = round(0, 1);
    announce(&mut bob, 9, "alice", &vote);
    asked(&mut bob, "get");
    bob.handle_frame(NOW, Frame::Fetch(vote.header.round()));
    let id = asked(&mut bob, "get")[0].0;
    announce(&mut bob, 4, "alice", &vote);
    status(&mut bob, id, 404);
    let gets: Vec<_> = asked(&mut bob, "get").into_iter().map(|(_, it)| it.payload).collect();
    assert_eq!(gets, [r#"{"seq":4}"#]);
}

#[test]
fn receipt_settles_every_round_of_an_honest_lane_that_it_covers() {
    let mut bob = subscribed();
    (0..10).for_each(|at| announce(&mut bob, at + 1, "alice", &round(100 * at, 100)));
    for (numbers, gone) in [(150..870, vec![8, 7, 6, 5, 4, 3]), (0..150, vec![2, 1])] {
        settle(&mut bob, &round(0, 1).header, numbers);
        assert_eq!(deleted(&mut bob), gone);
    }
}

#[test]
fn receipt_does_not_visit_all_of_a_lanes_overlapping_rounds() {
    let mut bob = subscribed();
    (0..100).for_each(|first| announce(&mut bob, first + 1, "alice", &round(first, 4096)));
    settle(&mut bob, &round(0, 1).header, 0..4096);
    assert_eq!(bob.mail.voted.len(), 100);
}

#[test]
fn sender_has_one_quota_of_votes_across_both_streams() {
    let mut bob = over_alices_quota();
    assert_eq!(frames(&mut bob).len(), 4);
    let carols = altered(&round(0, 1), |it| it.lane.sender = "carol".parse().unwrap());
    announce(&mut bob, 5, "carol", &carols);
    assert_eq!((frames(&mut bob).len(), deleted(&mut bob).len()), (1, 0));
}

#[test]
fn full_inbox_holds_up_no_vote_for_another() {
    let mut bob = over_alices_quota();
    frames(&mut bob);
    bob.handle_frame(NOW, Frame::Subscribe { inbox: "replies.1".parse().ok(), consumer: 1 });
    announce(&mut bob, 5, "alice", &altered(&unclaimed(), |it| it.lane.id = LaneId(2)));
    assert_eq!(frames(&mut bob).len(), 1);
}

#[test]
fn rounds_past_the_quota_are_read_again_once_there_is_room_and_the_scan_has_ended() {
    let mut bob = over_alices_quota();
    let scan = asked(&mut bob, "get.mail").remove(0).0;
    settle(&mut bob, &round(0, 1).header, 0..4);
    bob.sweep(NOW);
    bob.handle_answer(NOW, scan, stored(20, &round(50, 1)));
    assert_eq!(end_scan(&mut bob), Some(21));
    assert_eq!(end_scan(&mut bob), Some(1));
    bob.sweep(NOW);
    assert_eq!(end_scan(&mut bob), None);
}

#[test]
fn round_that_comes_expired_counts_for_as_long_as_the_receiver_keeps_its_vote() {
    let mut bob = subscribed();
    announce(&mut bob, 1, "alice", &round(0, 1));
    let late = altered(&round(1, 1), |it| it.expires_at = Timestamp(NOW.wall.0 - 299_000));
    announce(&mut bob, 2, "alice", &late);
    for (seconds, gone) in [(5, vec![]), (30, vec![2])] {
        bob.sweep(after(seconds));
        assert_eq!(deleted(&mut bob), gone);
    }
}

#[test]
fn another_inboxs_round_is_deleted_however_long_it_had_to_live() {
    let mut bob = subscribed();
    announce(&mut bob, 1, "alice", &unclaimed());
    for (seconds, gone) in [(DAY, vec![]), (DAY + 301, vec![1])] {
        bob.sweep(after(seconds));
        assert_eq!(deleted(&mut bob), gone);
    }
}

#[test]
fn unclaimed_rounds_that_are_too_many_to_track_are_looked_for_after_they_expire() {
    let mut bob = subscribed();
    let unclaimed = unclaimed();
    end_scan(&mut bob);
    (1..=65_537).for_each(|seq| announce(&mut bob, seq, "alice", &unclaimed));
    for (seconds, restart) in [(DAY, None), (DAY + 4000, Some(1))] {
        bob.sweep(after(seconds));
        assert_eq!([end_scan(&mut bob), end_scan(&mut bob)][1], restart);
    }
}

#[test]
fn expired_rounds_are_deleted_whichever_inbox_they_are_for() {
    let mut bob = subscribed();
    let unclaimed = altered(&round(1, 1), |it| it.to = "bob/replies.1".parse().unwrap());
    announce(&mut bob, 1, "alice", &round(0, 1));
    announce(&mut bob, 2, "alice", &unclaimed);
    for (minutes, deletions) in [(5, 0), (7, 2)] {
        bob.sweep(after(60 * minutes));
        assert_eq!(asked(&mut bob, "delete").len(), deletions);
    }
}

#[test]
fn endless_votes_are_kept_only_up_to_the_quota() {
    let mut bob = subscribed();
    Arc::make_mut(&mut bob.network).limits.relay_rounds = 10;
    (1..1000).for_each(|seq| announce(&mut bob, seq, "alice", &round(seq, 1)));
    assert_eq!((bob.mail.voted.len(), bob.frames.len()), (10, 10));
}

const DAY: u64 = 24 * 60 * 60;

fn after(seconds: u64) -> Now {
    Now { wall: NOW.wall + Duration::from_secs(seconds), tick: Duration::from_secs(seconds) }
}

/// A round with a day to live, for an inbox that is not subscribed to.
fn unclaimed() -> Vote {
    altered(&round(0, 1), |it| {
        it.to = "bob/replies.1".parse().unwrap();
        it.expires_at = after(DAY).wall;
    })
}

/// Bob, with `mailbox_rounds = 4` and that many rounds from alice in each stream.
fn over_alices_quota() -> Session {
    let mut bob = subscribed();
    Arc::make_mut(&mut bob.network).limits.mailbox_rounds = 4;
    (1..=4).for_each(|seq| announce(&mut bob, seq, "alice", &round(seq - 1, 1)));
    for seq in 1..=4 {
        let volatile = altered(&round(seq + 3, 1), |it| it.flags = Flags::VOLATILE);
        announce(&mut bob, seq, "alice", &volatile);
    }
    bob
}

/// Answers that the mail stream has no more, and returns where the scan had got to.
fn end_scan(bob: &mut Session) -> Option<u64> {
    let wave = asked(bob, "get.mail");
    wave.iter().for_each(|(id, _)| status(bob, *id, 404));
    wave.first().map(|(_, it)| ApiAnswer::parse(&it.payload).seq)
}
