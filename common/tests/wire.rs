//! The wire format against the annotated golden vectors in `tests/vectors/wire.md`, and what it refuses.

mod golden;

use std::collections::BTreeSet;

use bytes::Bytes;
use mirrornet_common::{
    Body, Content, Digest, Flags, Frame, Header, HeaderFields, LaneId, LaneKey, Malformed,
    NetworkId, Payload, Predecessor, Receipt, Share, Timestamp, Verdict, Vote, body, compress,
    digest_of_parts,
    frame::{
        Code, DecodeError, Hello, LENGTH_LEN, MAX_FRAME, Reason, SubscriptionState, frame_len,
    },
    header::{MAX_BODY, MAX_COUNT, MAX_HEADER},
    wire::{Extension, Reader},
};

use self::golden::golden;

const LANE: LaneId = LaneId(0x1011_1213_1415_1617_1819_1a1b_1c1d_1e1f);
const SENT: u64 = 1_800_000_000_000;

fn fields() -> HeaderFields {
    HeaderFields {
        flags: Flags::STRICT,
        suite: 0,
        key_id: 0,
        network: NetworkId::of("example"),
        lane: LaneKey { id: LANE, sender: "alice".parse().unwrap() },
        to: "bob/jobs".parse().unwrap(),
        first: 7,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 16,
        sent_at: Timestamp(SENT),
        expires_at: Timestamp(SENT + 86_400_000),
        after: Some(Predecessor {
            lane: LANE,
            number: 6,
            expires_at: Timestamp(SENT + 86_399_000),
        }),
        extensions: Vec::new(),
    }
}

fn hello() -> Hello {
    Hello {
        network: NetworkId::of("example"),
        clock: Timestamp(SENT),
        capabilities: 0,
        max_message: 64 << 20,
        mailbox_rounds: 100_000,
        mailbox_bytes: 4 << 30,
        software: "mirror".into(),
    }
}

fn receipt() -> Receipt {
    let HeaderFields { lane, to, .. } = fields();
    Receipt {
        lane,
        to,
        numbers: 7..9,
        verdict: Verdict::rejected("no"),
        authenticator: Bytes::new(),
    }
}

/// The sealed round as a carrier has it, with the share of this name.
fn shared(share: &str) -> Vote {
    let fields = Header::parse(golden("shared-header")).unwrap().fields().clone();
    let shares = Share::read_all(&mut Reader(&[&[1], &golden(share)[..]].concat())).unwrap();
    Vote { shares, ..Vote::carrying(fields, golden("shared-body")) }
}

fn frames() -> Vec<(&'static str, Frame)> {
    let vote = Vote::carrying(fields(), golden("body"));
    let id = fields().round();
    let jobs = || fields().to.inbox;
    vec![
        ("hello", Frame::Hello(hello())),
        ("goodbye", Frame::Goodbye(Reason::new(Code::SHUTDOWN, "bye"))),
        ("ping", Frame::Ping(1)),
        ("pong", Frame::Pong(1)),
        ("put", Frame::Put(vote.clone())),
        ("stored", Frame::Stored(id.clone())),
        ("refused", Frame::Refused(id.clone(), Reason::new(Code::MAILBOX_FULL, "full"))),
        ("subscribe", Frame::Subscribe { inbox: jobs(), consumer: 42 }),
        ("unsubscribe", Frame::Unsubscribe { inbox: None }),
        ("subscription", Frame::Subscription { inbox: jobs(), state: SubscriptionState::Shared }),
        ("credit", Frame::Credit { inbox: jobs(), bytes: 1 << 20 }),
        ("vote", Frame::Vote(vote.witnessed())),
        ("fetch", Frame::Fetch(id)),
        ("receipt", Frame::Receipt(receipt())),
        ("settled", Frame::Settled(receipt())),
        ("put-with-shares", Frame::Put(shared("share-1"))),
        ("vote-with-shares", Frame::Vote(shared("share-2").witnessed())),
        ("keep-alive", Frame::KeepAlive),
        ("ignorable", Frame::Ignorable { kind: 1, payload: vec![0xca, 0xfe].into() }),
    ]
}

fn decode(bytes: &[u8]) -> Result<Frame, DecodeError> {
    Frame::decode(Bytes::copy_from_slice(&bytes[LENGTH_LEN..]))
}

fn reread(frame: &Frame) -> Result<Frame, DecodeError> {
    decode(&frame.encode().to_vec())
}

fn reparse(fields: HeaderFields) -> Result<Header, Malformed> {
    Header::parse(fields.encode().bytes().clone())
}

fn extension(kind: u16, len: usize) -> Extension {
    Extension { kind, value: vec![0; len].into() }
}

fn record(format: u8, headers: &[u8], payload: &[u8]) -> Vec<u8> {
    let lengths = ((headers.len() as u16).to_be_bytes(), (payload.len() as u32).to_be_bytes());
    [&[format][..], &lengths.0, &lengths.1, headers, payload].concat()
}

#[test]
fn the_network_id_and_header_are_as_documented() {
    assert_eq!(golden("network-id"), NetworkId::of("example").0[..]);
    assert_eq!(*fields().encode().bytes(), golden("header"));
    assert_eq!(*Header::parse(golden("header")).unwrap().fields(), fields());
}

#[test]
fn bodies_are_as_documented() {
    let reply = Content {
        payload: Payload::json(r#"{ "ok": true }"#).unwrap(),
        reply_to: Some("bob/replies".parse().unwrap()),
        in_reply_to: Some(fields().lane.message(7)),
        error: false,
        permit: None,
        original: None,
        call: None,
    };
    let error = Content { payload: "no".into(), reply_to: None, error: true, ..reply.clone() };
    let plain = Payload::from("hello").into();
    let original = mirrornet_common::OriginalMessage {
        id: fields().lane.message(7),
        inbox: "jobs".parse().ok(),
        sent_at: Timestamp(256),
        digest: mirrornet_common::Digest([0xdd; 32]),
        attempts: 5,
        reason: "no".into(),
    };
    let dead = Content { original: Some(original.into()), ..Payload::from("hello").into() };
    let bodies =
        [("body", plain), ("reply-body", reply), ("error-body", error), ("dead-letter-body", dead)];
    for (name, content) in bodies {
        let mut builder = body::Builder::with_capacity(0);
        builder.push(&content);
        assert_eq!(builder.finish(), golden(name));
        assert_eq!(
            body::records(&body::content(&golden(name)).unwrap(), 1).unwrap(),
            [Ok(content)]
        );
    }
}

#[test]
fn digests_are_as_documented() {
    let body_hash = Digest::of(&golden("body"));
    assert_eq!(golden("body-hash"), body_hash.0[..]);
    assert_eq!(golden("digest"), fields().encode().digest(body_hash).0[..]);
    assert_eq!(golden("parts-digest"), digest_of_parts([Digest([1; 32]), Digest([2; 32])]).0[..]);
}

#[test]
fn frames_are_as_documented() {
    for (name, frame) in frames() {
        assert_eq!(hex::encode(frame.encode().to_vec()), hex::encode(golden(name)), "{name}");
        assert_eq!(decode(&golden(name)), Ok(frame));
    }
}

#[test]
fn a_kind_without_a_vector_is_skipped_or_refused_by_its_top_bit() {
    let names = frames().into_iter().map(|(name, _)| name).chain(["piece", "backlog-question"]);
    let known: BTreeSet<u8> = names.map(|name| golden(name)[LENGTH_LEN]).collect();
    for kind in (0..=255).filter(|kind| !known.contains(kind)) {
        let expected = match kind {
            ..0x80 => Ok(Frame::Ignorable { kind, payload: "x".into() }),
            _ => Err(DecodeError::UnknownKind(kind)),
        };
        assert_eq!(Frame::decode(vec![kind, b'x'].into()), expected);
    }
}

#[test]
fn a_frame_that_is_cut_short_or_runs_on_is_refused() {
    for (name, _) in frames().into_iter().filter(|(_, frame)| !frame.is_skippable()) {
        let bytes = golden(name);
        // A malformed frame whose kind is below 0x80 is skipped instead.
        let is_refused = |bytes: &[u8]| match decode(bytes) {
            Ok(frame) => name == "vote-with-shares" && matches!(frame, Frame::Ignorable { .. }),
            Err(_) => true,
        };
        for len in LENGTH_LEN..bytes.len() {
            assert!(is_refused(&bytes[..len]), "{name} cut to {len} bytes");
        }
        // What follows a receipt's fields is its authenticator, up to a limit.
        let extra = if name == "receipt" { 257 } else { 1 };
        assert!(is_refused(&[&bytes[..], &vec![0; extra]].concat()), "{name}");
    }
}

#[test]
fn a_header_or_body_that_is_cut_short_or_runs_on_is_refused() {
    let header = golden("header");
    let body = golden("reply-body");
    let content = body::content(&body).unwrap();
    assert!((0..header.len()).all(|len| Header::parse(header.slice(..len)).is_err()));
    assert!((0..body.len()).all(|len| body::content(&body.slice(..len)).is_err()));
    assert!((0..content.len()).all(|len| body::records(&content.slice(..len), 1).is_err()));
    assert!(Header::parse([&header[..], &[0]].concat().into()).is_err());
    assert!(body::records(&[&content[..], &[0]].concat().into(), 1).is_err());
    assert!(body::records(&content, u32::MAX).is_err());
}

#[test]
fn padding_is_hashed_and_otherwise_ignored() {
    let padded = Bytes::from([&golden("body")[..], &[0; 9]].concat());
    assert_eq!(body::content(&padded), body::content(&golden("body")));
    assert_ne!(golden("body-hash"), Digest::of(&padded).0[..]);
}

#[test]
fn the_largest_round_fits_a_frame_and_nothing_longer_is_read() {
    let room = MAX_HEADER - golden("header").len() - 4;
    let largest = HeaderFields { extensions: vec![extension(1, room)], ..fields() };
    let shares = [shared("share-1").shares, shared("share-2").shares].concat();
    let frame = Frame::Put(Vote { shares, ..Vote::carrying(largest, vec![0; MAX_BODY].into()) });
    let bytes = frame.encode().to_vec();
    assert_eq!(frame_len(*bytes.first_chunk().unwrap()), Ok(bytes.len() - LENGTH_LEN));
    assert!(decode(&bytes) == Ok(frame));

    assert!(
        reparse(HeaderFields { extensions: vec![extension(1, room + 1)], ..fields() }).is_err()
    );
    assert_eq!((MAX_BODY, MAX_FRAME), (983_040, 987_136));
    for len in [0, MAX_FRAME as u32 + 1, u32::MAX] {
        assert!(frame_len(len.to_be_bytes()).is_err());
    }
}

#[test]
fn a_header_that_breaks_a_rule_is_refused() {
    let after = |lane, number| Some(Predecessor { lane, number, expires_at: Timestamp(1) });
    for bad in [
        HeaderFields { count: 0, ..fields() },
        HeaderFields { count: MAX_COUNT + 1, ..fields() },
        HeaderFields { first: 1 << 63, ..fields() },
        HeaderFields { parts: 0, ..fields() },
        HeaderFields { part: 2, parts: 2, ..fields() },
        HeaderFields { count: 2, parts: 2, ..fields() },
        HeaderFields { body_len: MAX_BODY as u32 + 1, ..fields() },
        HeaderFields { after: after(LANE, 7), ..fields() },
        HeaderFields { after: after(LaneId(1), 1 << 63), ..fields() },
        HeaderFields { extensions: vec![extension(2, 0), extension(1, 0)], ..fields() },
        HeaderFields { extensions: vec![extension(1, 0), extension(1, 0)], ..fields() },
    ] {
        assert!(reparse(bad.clone()).is_err(), "{bad:?}");
    }
    // The version, and the first letter of the sender.
    for (at, byte) in [(0, 2), (113, b'/')] {
        let mut bytes = golden("header").to_vec();
        bytes[at] = byte;
        assert!(Header::parse(bytes.into()).is_err());
    }
}

#[test]
fn a_frame_that_breaks_a_rule_is_refused() {
    let long = "x".repeat(256);
    let vote = Vote::carrying(fields(), golden("body"));
    for bad in [
        Frame::Goodbye(Reason { code: Code(1), text: long.clone() }),
        Frame::Hello(Hello { software: long.clone(), ..hello() }),
        Frame::Put(Vote { body: Body::Attached("short".into()), ..vote }),
        Frame::Put(Vote {
            shares: vec![shared("share-1").shares.remove(0); 3],
            ..shared("share-1")
        }),
        Frame::Receipt(Receipt { numbers: 7..7, ..receipt() }),
        Frame::Receipt(Receipt { numbers: 0..u64::from(MAX_COUNT) + 1, ..receipt() }),
        Frame::Receipt(Receipt { verdict: Verdict::Rejected(long.into()), ..receipt() }),
    ] {
        assert!(reread(&bad).is_err(), "{bad:?}");
    }
    // A subscription's state, a body's presence, a count of shares, a range's start, a string's
    // length and a receipt's status.
    for (name, at, patch) in [
        ("subscription", 17, &[5][..]),
        ("vote", 172, &[3]),
        ("put-with-shares", 5, &[0]),
        ("receipt", 21, &[0xff; 8]),
        ("unsubscribe", 5, &[0xff; 8]),
        ("receipt", 69, &[1]),
        ("receipt", 69, &[4]),
    ] {
        let mut bytes = golden(name).to_vec();
        bytes[at..][..patch.len()].copy_from_slice(patch);
        assert!(decode(&bytes).is_err(), "{name} at {at}");
    }
}

#[test]
fn another_version_is_recognised_whatever_follows_it() {
    assert_eq!(decode(b"\0\0\0\x04\x80\0\x02?"), Err(DecodeError::Version(2)));
}

#[test]
fn what_a_later_release_adds_to_a_header_is_carried_hashed_and_judged_by_its_bit() {
    let digest = |header: &Header| header.digest(Digest([0; 32]));
    let flag = |bits| Flags::STRICT.with(Flags(bits), true);
    for (understood, later) in [
        (true, HeaderFields { flags: flag(0x00ff), ..fields() }),
        (true, HeaderFields { flags: flag(0x0400), ..fields() }),
        (false, HeaderFields { flags: flag(0x0800), ..fields() }),
        (false, HeaderFields { flags: flag(0x8000), ..fields() }),
        (false, HeaderFields { suite: 4, key_id: 9, ..fields() }),
        (true, HeaderFields { extensions: vec![extension(0x7fff, 3)], ..fields() }),
        (
            false,
            HeaderFields { extensions: vec![extension(1, 0), extension(0x8000, 3)], ..fields() },
        ),
    ] {
        let header = reparse(later.clone()).unwrap();
        assert_eq!((header.fields(), header.is_understood()), (&later, understood));
        assert_ne!(digest(&header), digest(&fields().encode()));
    }
}

#[test]
fn a_record_that_is_not_understood_spoils_only_its_own_message() {
    let oversize = [&b"\x00\x03\x7f\xfd"[..], &[0; 0x7ffd]].concat();
    for (understood, first) in [
        (true, record(0, b"\x7f\xff\0\x01?", b"a")),
        (false, record(0, b"\x80\x00\0\x01?", b"a")),
        (false, record(0, b"\0\x01\0\x04\x01b\0?", b"a")),
        (false, record(0, &oversize, b"a")),
        (false, record(3, b"", b"a")),
        (false, record(1, b"", b"\xff")),
    ] {
        let records = body::records(&[first, record(1, b"", b"b")].concat().into(), 2).unwrap();
        assert_eq!(records[0].is_ok(), understood, "{records:?}");
        assert_eq!(records[1], Ok(Payload::from("b").into()));
    }
}

#[test]
fn a_compressed_body_expands_to_its_message() {
    let packed = body::content(&golden("compressed-body").to_vec().into()).unwrap();
    let records = body::records(&compress::expand(&packed).unwrap(), 1).unwrap();
    assert_eq!(records[0].as_ref().unwrap().payload.as_str(), Some(&*"a".repeat(32)));
}
