//! The files of the first release, opened through the real loading code. They are never rewritten:
//! a release that cannot pass these tests cannot read its users' state.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use mirrornet_common::{
    Body, Digest, Flags, Frame, HeaderFields, LaneId, Network, Now, Payload, Predecessor,
    Timestamp, Verdict, body,
    frame::{SubscriptionState, backlog::Backlog},
};
use mirrornet_receiver::{
    Inbox, ReceiveOptions, dissent,
    record::{Forgotten, Record},
};
use mirrornet_relay::{DiskJob, RelayMachine};
use mirrornet_sender::{Lane, LaneExt, LaneOptions, anchors};
use mirrornet_store::Table;
use mirrornet_topology::{Topology, keyfile};
use mirrornet_transport::{LinkHandler, LinkWaker, now};
use mirrornet_world::{ManualWorld, SECOND, fields, round};
use tempfile::TempDir;

/// The lane on which alice sent three messages to bob/jobs, and when the last expires.
const LANE: LaneId = LaneId(0x2143_d978_66df_cc2e_a409_377c_e555_9e79);
const EXPIRY: Timestamp = Timestamp(0x01a2_b39d_3809);
/// When alice's lanes in bob's ledger expire, in 2200, and when carol's forgotten one did.
const FAR: Timestamp = Timestamp(7_258_118_400_000);
const FORGOTTEN: Timestamp = Timestamp(1_700_000_000_000);
const CONSUMER: u128 = 0x546a_712b_c3e6_ad2a_188d_8d12_7ae2_9ef7;

#[test]
fn the_topology_and_the_key_file_open() {
    let Fixture { topology, network, .. } = &Fixture::copy();
    assert_eq!(topology.network(), Some("stories"));
    assert_eq!(topology.relays()[0].address, "127.0.0.1:4433");
    assert_eq!((network.quorum.k(), network.agents.len()), (1, 3));
    assert_eq!((network.limits.gap_wait, network.limits.max_message), (2 * SECOND, 8 << 20));
    let alice = &topology.agents()[0];
    assert_eq!(Some(keyfile::read(topology.key_path(&alice.name)).unwrap().public()), alice.key);
}

#[test]
fn a_relays_mailboxes_open() {
    let fixture = Fixture::copy();
    let dir = fixture.dir.path().join("state/r1");
    let network = &fixture.network;
    let (mut relay, store) =
        mirrornet_relay::open(&dir, &network.relays[0], network.clone()).unwrap();
    let now = Now::default();
    relay.handle_open(now, 1, "bob".parse().unwrap());
    relay.handle_frame(now, 1, Frame::Subscribe { inbox: "jobs".parse().ok(), consumer: 1 });
    let votes: Vec<_> = std::iter::from_fn(|| relay.poll_frame(1))
        .filter_map(|frame| if let Frame::Vote(vote) = frame { Some(vote) } else { None })
        .collect();
    let rounds: Vec<_> = votes.iter().map(|vote| (vote.header.first, vote.body.clone())).collect();
    assert_eq!(rounds, [(0, Body::Stored), (1, Body::Stored), (2, Body::Absent)]);
    assert!(votes.iter().all(|v| v.header.lane.id == LANE && v.header.lane.sender == "alice"));
    assert_eq!(votes[2].header.expires_at, EXPIRY);
    assert_eq!(votes[2].body_hash, round(fields("alice", 1, 0), &["witnessed"]).body_hash);

    for (vote, sent) in
        votes.iter().zip(["carried".into(), Payload::json(r#"{"a":2,"b":1}"#).unwrap()])
    {
        relay.handle_frame(now, 1, Frame::Fetch(vote.header.round()));
        assert_eq!(relay.poll_frame(1), None);
        let Some(DiskJob::Read { conn, seqs }) = relay.poll_disk(now) else { panic!("no read") };
        let stored = store.get(Table::Bodies, &seqs[0].to_be_bytes()).unwrap().unwrap();
        assert_eq!(Digest::of(&stored), vote.body_hash);
        assert_eq!(body::records(&body::content(&stored).unwrap(), 1), Ok(vec![Ok(sent.into())]));
        relay.handle_disk(now, mirrornet_relay::DiskDone::Read { conn, bodies: Vec::new() });
    }
}

#[tokio::test]
async fn a_senders_anchor_opens() {
    let fixture = Fixture::copy();
    let name = "alice".parse().unwrap();
    let dir = fixture.dir.path().join("state/alice/sent");
    let sender =
        mirrornet_sender::Driver::new(fixture.network.clone(), name, dir, LinkWaker::default());
    let lane = Lane::open(&sender, "bob/jobs".parse().unwrap(), LaneOptions::default()).unwrap();
    drop(lane.submit("next").await.unwrap());
    let relay = fixture.network.relay_keys[0];
    sender.handle_up(relay);
    let Some(Frame::Put(vote)) = sender.poll_frame(relay) else { panic!("nothing was sent") };
    assert_eq!(vote.header.after, Some(Predecessor { lane: LANE, number: 2, expires_at: EXPIRY }));
}

#[tokio::test]
async fn an_inboxs_ledger_opens_with_every_kind_of_record_and_mark() {
    let fixture = Fixture::copy();
    let name = "bob".parse().unwrap();
    let dir = fixture.dir.path().join("state/bob/inboxes");
    let bob =
        mirrornet_receiver::Driver::new(fixture.network.clone(), name, dir, LinkWaker::default());
    let inbox = bob.open(ReceiveOptions::default()).await.unwrap();
    let relay = fixture.network.relay_keys[0];
    inbox.drive(|receiver, now| receiver.take_over(now));
    bob.handle_up(relay);
    let frames: Vec<_> = std::iter::from_fn(|| bob.poll_frame(relay)).collect();
    assert!(frames.contains(&Frame::Subscribe { inbox: None, consumer: inbox.lock_id().unwrap() }));
    assert!(frames.contains(&Frame::BacklogQuery { histogram_end: None }));
    bob.handle_frame(relay, Frame::Subscription { inbox: None, state: SubscriptionState::Alone });
    bob.handle_frame(
        relay,
        Frame::Backlog(Backlog { clock: Some(now().wall), ..Backlog::default() }.into()),
    );

    let alice = |lane, first| HeaderFields { expires_at: FAR, ..fields("alice", lane, first) };
    let strict = |first| HeaderFields { flags: Flags::STRICT, ..alice(2, first) };
    let failed = "Rejected(\"an earlier message on its strict lane was lost\")";
    // Carol's lane was forgotten, and with it whatever she sent that expires no later.
    let carol = HeaderFields { expires_at: FORGOTTEN, ..fields("carol", 4, 0) };
    for (fields, expected) in [
        (alice(1, 0), "Accepted"),
        (alice(1, 1), "Accepted"),
        (alice(1, 2), "Rejected(\"no thanks\")"),
        (alice(1, 3), "Expired"),
        (alice(1, 4), "delivered late"),
        (alice(1, 5), "Accepted"),
        (alice(1, 6), "delivered"),
        (strict(0), "Accepted"),
        (strict(1), failed),
        (strict(2), failed),
        (alice(3, 0), "ignored"),
        (alice(3, 2049), "ignored"),
        (alice(3, 2050), "Accepted"),
        (alice(3, 4099), "Rejected(\"\")"),
        (alice(3, 4101), "delivered"),
        (carol, "Expired"),
    ] {
        let id = fields.round().first;
        assert_eq!(replay(&bob, relay, &inbox, fields).await, expected, "{id}");
    }
    bob.close().await;
}

/// The real clock is past carol's mark anyway, so only a clock set by hand shows that it is kept.
#[test]
fn a_ledgers_forgotten_expiry_still_guards_against_a_clock_that_steps_back() {
    let fixture = Fixture::copy();
    let dir = fixture.dir.path().join("state/bob/inboxes/bob-e476f1b379438de7");
    let owner = format!("inbox bob of network {}", fixture.network.id);
    let store =
        mirrornet_store::Store::open(&dir, mirrornet_store::StoreKind::Ledger, &owner).unwrap();
    let mut disk = std::collections::BTreeMap::new();
    let keep = |key: &[u8], value: &[u8]| {
        disk.insert(key.to_vec(), value.to_vec().into());
        Ok(())
    };
    store.scan(Table::Records, keep).unwrap();

    let mut w = ManualWorld::new(1);
    w.now.wall = Timestamp(0);
    let bob = w.inbox_with("bob", disk, None);
    assert!(w[bob].disk.records().contains(&Record::Consumer(CONSUMER)));
    for (lane, expires_at, text) in [(4, FORGOTTEN, "old"), (5, FORGOTTEN + SECOND, "new")] {
        w.vote(0, bob, &round(HeaderFields { expires_at, ..fields("carol", lane, 0) }, &[text]));
    }
    assert_eq!(w.texts(bob), ["new"]);
}

#[test]
fn the_documented_records_are_what_the_code_reads_and_writes() {
    let round = documented("round-record");
    let vote = mirrornet_relay::record::decode(&round).unwrap();
    assert_eq!((vote.header.lane.id, vote.header.first, &vote.body), (LANE, 0, &Body::Stored));
    assert_eq!(mirrornet_relay::record::encode(&vote), round);

    let anchor = Predecessor { lane: LANE, number: 2, expires_at: EXPIRY };
    assert_eq!(anchors::encode(anchor), documented("anchor"));

    let ledger = |name| {
        let bytes = documented(name);
        let (key, value) = bytes[1..].split_at(bytes[0].into());
        let record = Record::decode(key, value).unwrap();
        assert_eq!(record.encode(), (key.to_vec(), value.to_vec().into()));
        record
    };
    assert_eq!(ledger("consumer-record"), Record::Consumer(CONSUMER));
    assert_eq!(
        ledger("sender-record"),
        Record::Forgotten("carol".parse().unwrap(), Forgotten::Unconfirmed(FORGOTTEN))
    );
    assert!(matches!(ledger("lane-record"), Record::Lane(lane, _) if lane.id == LaneId(1)));
}

#[test]
fn the_documented_erasable_row_is_in_the_fixture_and_opens_to_the_documented_record() {
    use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
    let dir =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/shares-v1/state/r1/mailboxes");
    let key = documented("erasable-key");
    let mut row = documented("erasable-row");
    assert!(fs::read(dir.join("store.keys")).unwrap().starts_with(&key));
    assert!(fs::read(dir.join("store.db")).unwrap().windows(row.len()).any(|bytes| bytes == row));

    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).unwrap());
    let nonce = Nonce::assume_unique_for_key([0; 12]);
    let record = cipher.open_in_place(nonce, Aad::from([0; 8]), &mut row[4..]).unwrap();
    assert_eq!(record, documented("record-with-shares"));
    let vote = mirrornet_relay::record::decode(record).unwrap();
    let [share] = &vote.shares[..] else { panic!("{:?}", vote.shares) };
    assert_eq!((share.polynomial, share.threshold, share.index), (0, 2, 1));
    assert_eq!(mirrornet_relay::record::encode(&vote), *record);
}

/// Votes for one message, and says what became of it.
async fn replay(
    driver: &mirrornet_receiver::Driver,
    relay: mirrornet_common::PublicKey,
    inbox: &Inbox,
    fields: HeaderFields,
) -> String {
    driver.handle_frame(relay, Frame::Vote(round(fields, &["m"])));
    if let Some(message) = inbox.try_recv().unwrap() {
        return if message.is_late() { "delivered late" } else { "delivered" }.into();
    }
    driver.flush().await.unwrap();
    let verdicts: Vec<Verdict> = std::iter::from_fn(|| driver.poll_frame(relay))
        .filter_map(|frame| if let Frame::Receipt(r) = frame { Some(r.verdict) } else { None })
        .collect();
    verdicts.first().map_or("ignored".into(), |verdict| format!("{verdict:?}"))
}

#[test]
fn a_record_of_dissent_opens_and_is_written_as_documented() {
    let inbox = "../fixtures/rotation-v1/state/carol/inboxes/carol-aa9d603439c50c73";
    let record = dissent::file::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(inbox));
    assert_eq!(record.unwrap().unwrap().encode(), documented("dissent"));
}

/// The bytes of the block that `tests/vectors/storage.md` fences as `text NAME`.
fn documented(name: &str) -> Vec<u8> {
    let page = include_str!("../../vectors/storage.md");
    let fence = format!("```text {name}");
    let block = page.lines().skip_while(|line| *line != fence).skip(1);
    let lines = block.take_while(|line| *line != "```").flat_map(|line| line.split('#').next());
    hex::decode(lines.flat_map(str::split_whitespace).collect::<String>()).unwrap()
}

struct Fixture {
    dir: TempDir,
    topology: Topology,
    network: Arc<Network>,
}

impl Fixture {
    fn copy() -> Self {
        let dir = TempDir::new().unwrap();
        copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/v1"), dir.path());
        // The upgrade step for mail in plaintext.
        let file = dir.path().join("topology.toml");
        let text = fs::read_to_string(&file).unwrap();
        fs::write(&file, format!("protection = 'quorum'\n{text}")).unwrap();
        let topology = Topology::load(file).unwrap();
        let network = topology.deploy(false).unwrap().network().clone();
        Self { dir, topology, network }
    }
}

/// Git does not keep a file's mode, so each copy is made private again.
fn copy_tree(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap() {
        let from = entry.unwrap().path();
        let to = to.join(from.file_name().unwrap());
        if from.is_dir() {
            fs::create_dir(&to).unwrap();
            copy_tree(&from, &to);
        } else {
            fs::copy(&from, &to).unwrap();
            fs::set_permissions(&to, fs::Permissions::from_mode(0o600)).unwrap();
        }
    }
}
