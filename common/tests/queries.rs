//! The frames of queries and purges, byte by byte.

mod golden;

use std::{ops::Range, sync::Arc};

use mirrornet_common::{
    Frame, LaneId, LaneKey, Name, Network, SecretKey, Timestamp,
    frame::{
        backlog::Mailbox,
        query::{Depth, Fate, Page, Query, Quota, Response, WaitingRange},
    },
    protection::{Purge, SigningIdentity},
};

use self::golden::golden;

const LANE: LaneId = LaneId(0x1011_1213_1415_1617_1819_1a1b_1c1d_1e1f);
const TIME: Timestamp = Timestamp(1_800_000_000_000);

fn decode(bytes: &[u8]) -> Frame {
    Frame::decode(bytes[4..].to_vec().into()).unwrap()
}

fn bob() -> Name {
    "bob".parse().unwrap()
}

fn mailbox() -> Mailbox {
    Mailbox { from: "alice".parse().unwrap(), to: "bob/jobs".parse().unwrap() }
}

fn purges(ranges: &[(LaneId, Range<u64>)]) -> Vec<Purge> {
    let identity = SigningIdentity::new(&SecretKey::from_seed([2; 32]).into(), [0; 32]);
    let network = Network::numbered("example", 1, &[]).unwrap();
    Purge::covering(&identity, &network, &bob(), &mailbox(), ranges, TIME)
}

#[test]
fn each_frame_has_its_bytes_and_is_skipped_if_it_is_cut_short() {
    let query = |query: Query| Frame::Query(1, query.into());
    let response = |response: Response| Frame::Response(1, response.into());
    let Mailbox { from, to } = mailbox();
    let lane = LaneKey { id: LANE, sender: from };
    let depth =
        Depth { messages: 3, bytes: 4096, oldest: Some(TIME), full: Some(Quota::MailboxBytes) };
    let range = WaitingRange { lane: lane.clone(), numbers: 7..9, expires_at: TIME };
    let served = Page { rows: vec![(to.clone(), 2)], next: Some(to.clone()) };
    for (name, frame) in [
        ("queues-query", query(Query::Queues { agent: Some(bob()), after: None })),
        (
            "queues-response",
            response(Response::Queues(Page { rows: vec![(mailbox(), depth)], next: None })),
        ),
        ("presence-query", query(Query::Presence { after: Some(to.clone()) })),
        ("presence-response", response(Response::Presence(served))),
        ("fate-query", query(Query::Fate(lane.message(7)))),
        ("fate-response", response(Response::Fate(Some((to.clone(), Fate::Purged(bob())))))),
        ("ranges-query", query(Query::Ranges { to, from: None, after: None })),
        ("ranges-response", response(Response::Ranges(Page { rows: vec![range], next: None }))),
        ("purge", Frame::Purge(purges(&[(LANE, 7..9)]).remove(0).into())),
    ] {
        let bytes = golden(name);
        assert_eq!(frame.encode().to_vec(), bytes, "{name}");
        assert_eq!(decode(&bytes), frame, "{name}");
        assert!(
            (5..bytes.len()).all(|len| matches!(decode(&bytes[..len]), Frame::Ignorable { .. }))
        );
    }
}

#[test]
fn many_or_long_ranges_are_cut_into_purges_that_cover_exactly_them() {
    let mut ranges: Vec<_> = (0..300).map(|lane| (LaneId(lane), 5..6)).collect();
    ranges.push((LANE, 3..40_000));
    ranges.push((LANE, (1 << 63) - 20_000..(1 << 63) + 20_000));
    let mut covered = Vec::new();
    for purge in purges(&ranges) {
        covered.extend(
            purge.receipts().into_iter().flat_map(|it| it.numbers.map(move |n| (it.lane.id, n))),
        );
        let frame = Frame::Purge(Arc::new(purge));
        assert_eq!(decode(&frame.encode().to_vec()), frame);
    }
    let wanted = ranges.into_iter().flat_map(|(lane, numbers)| numbers.map(move |n| (lane, n)));
    assert!(covered.into_iter().eq(wanted));
}
