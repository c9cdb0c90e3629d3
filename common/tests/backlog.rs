//! The frames that ask for a relay's backlog and give it, byte by byte.

mod golden;

use mirrornet_common::{
    Frame, Timestamp,
    frame::backlog::{Backlog, Held, is_question, question},
};

use self::golden::golden;

fn decoded(name: &str) -> Frame {
    Frame::decode(golden(name).slice(4..)).unwrap()
}

#[test]
fn each_frame_has_its_bytes() {
    assert_eq!(question().encode().to_vec(), golden("backlog-question"));
    assert!(is_question(&decoded("backlog-question")) && !is_question(&decoded("backlog")));
    let backlog = Backlog {
        to: Some(Held { rounds: 3, bytes: 4096 }),
        from: None,
        full_percent: Some(20),
        failing_disk: true,
        no_room: false,
        not_home: false,
        clock: Some(Timestamp(1_800_000_000_000)),
    };
    assert_eq!(backlog.into_frame().encode().to_vec(), golden("backlog"));
    assert_eq!(Backlog::of(&decoded("backlog")), Some(backlog));
    assert_eq!(Backlog::of(&Backlog::default().into_frame()), Some(Backlog::default()));
}

#[test]
fn each_flag_has_its_bit() {
    let none = Backlog::default();
    for (bit, backlog) in [
        (1, Backlog { failing_disk: true, ..none }),
        (2, Backlog { no_room: true, ..none }),
        (4, Backlog { not_home: true, ..none }),
    ] {
        let Frame::Ignorable { payload, .. } = backlog.into_frame() else { panic!() };
        assert_eq!((payload[33], Backlog::of(&backlog.into_frame())), (bit, Some(backlog)));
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
