//! The frames that ask for a relay's backlog and give it, byte by byte.

mod golden;

use mirrornet_common::{
    Frame, Timestamp,
    frame::backlog::{Backlog, Held, Histogram, Mailbox, histogram_end, is_question, question},
};

use self::golden::golden;

fn decoded(name: &str) -> Frame {
    Frame::decode(golden(name).slice(4..)).unwrap()
}

#[test]
fn each_frame_has_its_bytes() {
    assert_eq!(question(None).encode().to_vec(), golden("backlog-question"));
    assert!(is_question(&decoded("backlog-question")) && !is_question(&decoded("backlog")));
    let backlog = Backlog {
        to: Some(Held { rounds: 3, bytes: 4096 }),
        from: None,
        full_percent: Some(20),
        failing_disk: true,
        no_room: false,
        not_home: false,
        clock: Some(Timestamp(1_800_000_000_000)),
        full_mailbox: None,
        histogram: None,
    };
    assert_eq!(backlog.clone().into_frame().encode().to_vec(), golden("backlog"));
    assert_eq!(Backlog::of(&decoded("backlog")), Some(backlog));
    assert_eq!(Backlog::of(&Backlog::default().into_frame()), Some(Backlog::default()));
}

#[test]
fn each_flag_has_its_bit() {
    let none = Backlog::default;
    for (bit, backlog) in [
        (1, Backlog { failing_disk: true, ..none() }),
        (2, Backlog { no_room: true, ..none() }),
        (4, Backlog { not_home: true, ..none() }),
    ] {
        let Frame::Ignorable { payload, .. } = backlog.clone().into_frame() else { panic!() };
        assert_eq!((payload[33], Backlog::of(&backlog.clone().into_frame())), (bit, Some(backlog)));
    }
}

#[test]
fn an_answer_that_is_cut_short_is_skipped_and_a_longer_one_is_read() {
    let Frame::Ignorable { kind, payload } = decoded("backlog") else { panic!() };
    for len in 0..payload.len() {
        assert_eq!(Backlog::of(&Frame::Ignorable { kind, payload: payload.slice(..len) }), None);
    }
    let payload = [&payload[..], b"later"].concat().into();
    assert_eq!(Backlog::of(&Frame::Ignorable { kind, payload }), Backlog::of(&decoded("backlog")));
}

#[test]
fn a_full_mailbox_and_a_histogram_follow_the_fields_that_older_agents_read() {
    let end = Timestamp(1_800_000_000_000);
    assert_eq!(question(Some(end)).encode().to_vec(), golden("backlog-question-with-end"));
    assert_eq!(histogram_end(&decoded("backlog-question-with-end")), Some(end));
    assert_eq!(histogram_end(&decoded("backlog-question")), None);

    let mailbox = Mailbox { from: "alice".parse().unwrap(), to: "bob/jobs".parse().unwrap() };
    let histogram = Histogram { end, counts: Box::new(std::array::from_fn(|at| at as u32)) };
    let plain = Backlog::of(&decoded("backlog")).unwrap();
    let whole = Backlog { full_mailbox: Some(mailbox), histogram: Some(histogram), ..plain };
    let bytes = whole.clone().into_frame().encode().to_vec();
    assert!(
        bytes[4..].starts_with(&[&golden("backlog")[4..], &golden("backlog-extensions")].concat())
    );
    assert_eq!(Backlog::of(&whole.clone().into_frame()), Some(whole));
}
