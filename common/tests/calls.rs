//! Calls, headers and idempotency keys, against their golden vectors, and what they refuse.

mod golden;

use std::time::Duration;

use bytes::Bytes;
use golden::golden;
use mirrornet_common::{
    CallHeader, Content, Header, HeaderError, IdempotencyKey, Malformed, Payload, Position,
    SecretKey, Timestamp, body,
};

const AT: Position = Position { run: 0xa1a2_a3a4_a5a6_a7a8, index: 3 };

fn builder(contents: &[Content]) -> body::Builder {
    let mut builder = body::Builder::with_capacity(0);
    contents.iter().for_each(|content| builder.push(content));
    builder
}

fn request(is_streamed: bool) -> Option<CallHeader> {
    let deadline = Timestamp(1_800_000_030_050);
    Some(CallHeader::Request { deadline, timeout: Duration::from_secs(30), is_streamed })
}

/// Reads an empty message that has one message header.
fn read(kind: u16, value: &[u8]) -> Result<Content, Malformed> {
    let len = value.len() as u16;
    let head = [&[0][..], &(len + 4).to_be_bytes(), &[0; 4], &kind.to_be_bytes()].concat();
    let record = Bytes::from([&head[..], &len.to_be_bytes(), value].concat());
    body::records(&record, 1).unwrap().remove(0)
}

fn header(name: &[u8], value: &[u8]) -> Vec<u8> {
    [&[name.len() as u8][..], name, &(value.len() as u16).to_be_bytes(), value].concat()
}

#[test]
fn each_part_of_a_call_is_as_documented() {
    let asked = Header::parse(golden("header")).unwrap().lane.message(7);
    let reply_to = "alice/replies".parse().ok();
    let about = |call, payload: Payload| Content {
        call: Some(call),
        in_reply_to: Some(asked.clone()),
        ..payload.into()
    };
    let word = |call| Content { reply_to: reply_to.clone(), ..about(call, ().into()) };
    let asking =
        |payload: Payload, call| Content { reply_to: reply_to.clone(), call, ..payload.into() };
    let keyed = Payload::from("hi").with_idempotency_key("job-42".parse().unwrap());
    let keyed = keyed.with_header("tenant", "é").unwrap().with_header("Z", "").unwrap();
    for (name, content) in [
        ("request-body", asking("hi".into(), request(false))),
        ("keyed-request-body", asking(keyed, request(true))),
        ("chunk-body", about(CallHeader::Chunk(AT), "to".into())),
        ("end-body", about(CallHeader::End(AT), ().into())),
        ("progress-body", word(CallHeader::Progress(AT))),
        ("cancel-body", word(CallHeader::Cancel)),
        ("bookmark-body", Content::of_call(CallHeader::Progress(AT))),
        ("withdrawn-body", Content::of_call(CallHeader::Withdrawn)),
    ] {
        let read = body::records(&body::content(&golden(name)).unwrap(), 1).unwrap().remove(0);
        assert_eq!(read.as_ref(), Ok(&content), "{name}");
        // Equality leaves out headers and keys, and writing it again does not.
        for content in [content, read.unwrap()] {
            assert_eq!(builder(&[content]).finish(), golden(name), "{name}");
        }
    }
}

#[test]
fn a_keyed_calls_inbox_is_as_documented_and_depends_on_all_that_names_the_call() {
    let inbox = |seed, to: &str, key: &str| {
        SecretKey::from_seed([seed; 32]).reply_inbox(&to.parse().unwrap(), &key.parse().unwrap())
    };
    let documented = inbox(1, "bob/jobs", "job-42");
    assert_eq!(documented.as_str(), format!("replies.{}", hex::encode(golden("reply-inbox"))));
    for (seed, to, key) in
        [(2, "bob/jobs", "job-42"), (1, "bob", "job-42"), (1, "bob/job", "sjob-42")]
    {
        assert_ne!(inbox(seed, to, key), documented);
    }
}

#[test]
fn a_header_or_key_that_breaks_a_rule_cannot_be_given() {
    let with = |name: &str, len| Payload::from(()).with_header(name, &"x".repeat(len));
    for name in ["", "a b", "a=b", "a\n", "é", &"n".repeat(256)] {
        assert!(matches!(with(name, 0), Err(HeaderError::BadName(_))), "{name:?}");
    }
    assert_eq!(with("n", 8192), Err(HeaderError::TooLarge));
    let largest = with(&"n".repeat(255), 8192 - 255).unwrap();
    assert_eq!(largest.with_header("m", ""), Err(HeaderError::TooLarge));

    let add = |payload: Payload, n: u32| payload.with_header(&n.to_string(), "");
    let full = (0..64).try_fold(().into(), add).unwrap();
    assert!(add(full.clone(), 63).is_ok() && add(full, 64).is_err());

    let is_key = |len| "k".repeat(len).parse::<IdempotencyKey>().is_ok();
    assert_eq!([0, 1, 255, 256].map(is_key), [false, true, true, false]);
}

#[test]
fn a_header_key_or_part_that_breaks_a_rule_spoils_its_message() {
    let many = |count: u8| (0..count).flat_map(|n| header(&[b'>' + n], b"")).collect::<Vec<_>>();
    for (kind, good) in [(10, many(64)), (10, header(b"n", &[b'x'; 8191])), (11, b"\x01k".into())] {
        assert!(read(kind, &good).is_ok(), "{kind}");
    }
    for (kind, bad) in [
        (10, many(65)),
        (10, header(b"n", &[b'x'; 8192])),
        (10, header(b"", b"x")),
        (10, header(b"a=b", b"x")),
        (10, header(b"n", b"\xff")),
        (10, [header(b"b", b""), header(b"a", b"")].concat()),
        (10, [header(b"a", b""), header(b"a", b"")].concat()),
        (10, b"\x01n\0\x02x".into()),
        (11, b"\0".into()),
        (11, b"\x01\xff".into()),
        (11, b"\x01k?".into()),
        (12, vec![]),
        (12, vec![1; 16]),
        (0x800c, vec![3; 18]),
        (0x800c, vec![0]),
        (0x800c, vec![8]),
    ] {
        assert!(read(kind, &bad).is_err(), "{kind}: {:.80}", hex::encode(&bad));
    }
}

#[test]
fn message_headers_can_fill_32_kib() {
    assert!(read(0x7fff, &[0; 32_764]).is_ok() && read(0x7fff, &[0; 32_765]).is_err());
}
