//! A record that has outgrown its room neither settles a message nor lets one come twice.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Address, AddressExt, Frame, HeaderFields, Timestamp, Verdict, frame::SubscriptionState,
};
use mirrornet_receiver::{Driver, Inbox, ReceiveOptions, record::lane_key};
use mirrornet_store::{Batch, Store, StoreKind, Table};
use mirrornet_transport::{LinkHandler, LinkWaker, now};
use mirrornet_world::{GAP_WAIT, ManualWorld, SECOND, START, after, fields, network, round};

/// With 4,000 runs each, these fill a sender's room in memory as 256,000 one-shot sends would.
const LANES: u128 = 64;
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_straggler_is_delivered_however_uneven_its_lane_has_become() {
    let mut w = ManualWorld::new(1);
    let bob = w.inbox("bob");
    w.put(&round(after(1, 0, fields("alice", 1, 1)), &["m"; 4000]));
    w.put(&round(after(1, 4000, fields("alice", 1, 4001)), &["m"; 1000]));
    w.pass(GAP_WAIT);
    let now = w.now;
    while let Some(message) = w[bob].receiver.poll_message(now) {
        let is_even = message.id().number % 2 == 0;
        let verdict = if is_even { Verdict::Accepted } else { Verdict::rejected("odd") };
        w[bob].receiver.settle(now, &message, verdict);
    }
    w.pass(SECOND);
    w.put(&round(after(1, 5000, fields("alice", 1, 5001)), &["last"]));
    assert_eq!(w.texts(bob), ["last"]);
    assert!(
        w[bob].disk.rows().values().all(|record| record.len() < 4096 * 18),
        "it has been folded"
    );

    let bob = w.restart(bob);
    w.put(&round(fields("alice", 1, 0), &["straggler"]));
    assert_eq!(w.texts(bob), ["straggler"]);
}

#[tokio::test]
async fn a_sender_with_more_runs_than_fit_in_memory_loses_nothing_and_repeats_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let owner = format!("inbox bob of network {}", network(1).id);
    let ledger = dir.path().join("bob".parse::<Address>().unwrap().file_name());
    let mut batch = Batch::default();
    for (key, value) in uneven_lanes(now().wall + HOUR) {
        batch.put(Table::Records, &key, value);
    }
    Store::open(&ledger, StoreKind::Ledger, &owner).unwrap().commit(&batch).unwrap();

    let (bob, inbox) = open(dir.path()).await;
    assert!(comes(&bob, &inbox, LANES, HOUR / 4));
    bob.flush().await.unwrap();
    // A vote in a stranger's name is reported by the next sweep, which also makes room.
    bob.handle_frame(relay(), Frame::Vote(round(fields("mallory", 0, 0), &["m"])));
    while inbox.take_notices().is_empty() {
        tokio::time::sleep(SECOND / 100).await;
    }
    assert!(comes(&bob, &inbox, LANES + 1, HOUR / 2), "mail that expires sooner is still live");
    for lane in [0, LANES - 1, LANES] {
        assert!(!comes(&bob, &inbox, lane, HOUR), "lane {lane} is remembered");
    }
    bob.close().await;
}

#[test]
fn a_receiver_with_no_disk_takes_any_number_of_replies() {
    let mut w = ManualWorld::new(1);
    let bob = w.inbox_with("bob", uneven_lanes(START + HOUR).collect(), None);
    for lane in LANES..LANES + 3 {
        w.put(&round(
            HeaderFields { expires_at: START + HOUR / 2, ..fields("alice", lane, 0) },
            &["m"],
        ));
        assert_eq!(w.texts(bob), ["m"]);
        w.pass(SECOND);
    }
}

/// The records of [`LANES`] of alice's, in which every other message was accepted.
fn uneven_lanes(expires_at: Timestamp) -> impl Iterator<Item = (Vec<u8>, Bytes)> {
    let mut record = [expires_at.0, u64::MAX].map(u64::to_be_bytes).concat();
    for number in (0..8000u64).step_by(2) {
        record.extend([number, number + 1].map(u64::to_be_bytes).concat());
        record.extend([1, 0]);
    }
    let record = Bytes::from(record);
    (0..LANES).map(move |lane| (lane_key(&fields("alice", lane, 0).lane), record.clone()))
}

fn relay() -> mirrornet_common::PublicKey {
    network(1).relay_keys[0]
}

async fn open(dir: &Path) -> (Arc<Driver>, Inbox) {
    let mut network = network(1);
    network.limits.gap_wait = SECOND / 10;
    let network = Arc::new(network);
    let bob = Driver::new(network, "bob".parse().unwrap(), dir.into(), LinkWaker::default());
    let inbox = bob.open(ReceiveOptions::default()).await.unwrap();
    inbox.drive(|receiver, now| receiver.take_over(now));
    bob.handle_up(relay());
    bob.handle_frame(relay(), Frame::Subscription { inbox: None, state: SubscriptionState::Alone });
    (bob, inbox)
}

/// Votes for a lane's first message, and acknowledges that if it comes.
fn comes(bob: &Driver, inbox: &Inbox, lane: u128, ttl: Duration) -> bool {
    let sent_at = now().wall;
    let fields = HeaderFields { sent_at, expires_at: sent_at + ttl, ..fields("alice", lane, 0) };
    bob.handle_frame(relay(), Frame::Vote(round(fields, &["m"])));
    inbox.try_recv().unwrap().inspect(|message| drop(inbox.ack(message))).is_some()
}
