//! The frames that ask for a relay's backlog and give it, byte by byte.

mod golden;

use mirrornet_common::{
    Frame, Timestamp,
    frame::backlog::{Backlog, BacklogSize, Histogram, Mailbox},
};

use self::golden::golden;

fn decode(bytes: &[u8]) -> Frame {
    Frame::decode(bytes[4..].to_vec().into()).unwrap()
}

/// The bytes of an answer, which must be read back as the same answer.
fn encode(backlog: Backlog) -> Vec<u8> {
    let frame = Frame::Backlog(backlog.into());
    let bytes = frame.encode().to_vec();
    assert_eq!(decode(&bytes), frame);
    bytes
}

#[test]
fn each_frame_has_its_bytes() {
    let end = Some(Timestamp(1_800_000_000_000));
    for (histogram_end, name) in [(None, "backlog-question"), (end, "backlog-question-with-end")] {
        let query = Frame::BacklogQuery { histogram_end };
        assert_eq!(query.encode().to_vec(), golden(name));
        assert_eq!(decode(&golden(name)), query);
    }
    let backlog = Backlog {
        to: Some(BacklogSize { rounds: 3, bytes: 4096 }),
        from: None,
        full_percent: Some(20),
        failing_disk: true,
        no_room: false,
        not_home: false,
        clock: Some(Timestamp(1_800_000_000_000)),
        full_mailbox: None,
        histogram: None,
        messages: None,
    };
    assert_eq!(encode(backlog), golden("backlog"));
    encode(Backlog::default());
}

#[test]
fn each_flag_has_its_bit() {
    let none = Backlog::default;
    for (bit, backlog) in [
        (1, Backlog { failing_disk: true, ..none() }),
        (2, Backlog { no_room: true, ..none() }),
        (4, Backlog { not_home: true, ..none() }),
    ] {
        assert_eq!(encode(backlog)[5 + 33], bit);
    }
}

#[test]
fn an_answer_that_is_cut_short_is_skipped_and_a_longer_one_is_read() {
    let bytes = golden("backlog");
    for len in 5..bytes.len() {
        assert!(matches!(decode(&bytes[..len]), Frame::Ignorable { .. }));
    }
    assert_eq!(decode(&[&bytes[..], b"later"].concat()), decode(&bytes));
}

#[test]
fn a_full_mailbox_and_a_histogram_follow_the_fields_that_older_agents_read() {
    let end = Timestamp(1_800_000_000_000);
    let mailbox = Mailbox { from: "alice".parse().unwrap(), to: "bob/jobs".parse().unwrap() };
    let histogram = Histogram { end, counts: Box::new(std::array::from_fn(|at| at as u32)) };
    let Frame::Backlog(plain) = decode(&golden("backlog")) else { panic!() };
    let whole = Backlog {
        full_mailbox: Some(mailbox),
        histogram: Some(histogram),
        messages: Some((5003, 0)),
        ..*plain
    };
    let start = [&golden("backlog")[4..], &golden("backlog-extensions")].concat();
    assert!(encode(whole)[4..].starts_with(&start));
}
