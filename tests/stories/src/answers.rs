//! The two ends of a stream by themselves: its caller's `Answer`, and its handler's `Window`.

use std::{iter, sync::Arc};

use mirrornet_agent::calls::{Answer, Part, Window};
use mirrornet_common::{Arrival, CallHeader, Content, Digest, Envelope, Payload, Position};
use mirrornet_world::nth;

#[test]
fn replies_that_come_twice_and_in_any_order_are_read_once_and_in_order() {
    let mut answer = answer_with([end(1, 3), chunk(1, 1), chunk(1, 1)]);
    assert!(read(&mut answer).is_empty());
    [0, 2, 0].into_iter().for_each(|index| answer.handle_reply(chunk(1, index)));
    assert_eq!(read(&mut answer), ["0", "1", "2", "end"]);
    answer.handle_reply(end(2, 0));
    assert!(read(&mut answer).is_empty());
    assert_eq!(answer.poll_unwanted().len(), 3);
}

#[test]
fn a_second_run_breaks_a_stream_and_is_never_spliced_into_it() {
    let mut answer = answer_with([chunk(1, 0), chunk(2, 1), end(2, 2)]);
    assert_eq!(read(&mut answer), ["0", "Restarted"]);
}

#[test]
fn a_second_run_breaks_a_stream_whose_end_overtook_a_chunk_that_was_lost() {
    let mut answer = answer_with([chunk(1, 0), end(1, 2), chunk(2, 0)]);
    assert_eq!(read(&mut answer), ["0", "Restarted"]);
    assert!(!answer.has_end(), "the second run must be cancelled");
    assert!(answer.poll_unwanted().is_empty(), "a caller that rejoins must see it too");
}

#[test]
fn a_caller_resumes_at_its_bookmark_whether_that_comes_first_or_last() {
    for place in 0..4 {
        let replies = [chunk(1, 1), chunk(1, 2), end(1, 3)];
        let mut answer = answer_with(replies[..place].to_vec());
        answer.handle_resume(Position { run: 1, index: 2 });
        replies[place..].iter().for_each(|reply| answer.handle_reply(reply.clone()));
        assert_eq!(read(&mut answer), ["2", "end"]);
    }
}

#[test]
fn a_handler_that_ignores_its_window_is_cut_off() {
    let mut answer = answer_with((0..5000).map(|index| chunk(1, index)));
    let parts = read(&mut answer);
    assert!(parts.len() <= 4098);
    assert_eq!(parts.last().unwrap(), "Overrun");
}

#[test]
fn a_full_window_opens_by_what_its_own_run_has_had_read() {
    let mut window = Window::new(1);
    assert_eq!(fill(&mut window), 1024);
    window.handle_progress(Position { run: 2, index: 1024 });
    assert_eq!(fill(&mut window), 0);

    let mut answer = answer_with((0..1024).map(|index| chunk(1, index)));
    assert_eq!(answer.poll_progress(), None);
    let reached = (0..1024).find_map(|_| answer.poll_part().and_then(|_| answer.poll_progress()));
    let reached = reached.unwrap();
    for at in [reached, Position { index: 1, ..reached }, reached] {
        window.handle_progress(at);
    }
    assert_eq!(fill(&mut window), reached.index);

    window.handle_progress(Position { run: 1, index: u64::MAX });
    assert_eq!(fill(&mut window), 1024);
}

/// Sends empty chunks while there is room, and counts them.
fn fill(window: &mut Window) -> u64 {
    let send = |_: &u64| window.has_room().then(|| window.handle_sent(&().into())).is_some();
    (0..2000).take_while(send).count() as u64
}

fn answer_with(replies: impl IntoIterator<Item = Arrival>) -> Answer {
    let mut answer = Answer::default();
    replies.into_iter().for_each(|reply| answer.handle_reply(reply));
    answer
}

fn read(answer: &mut Answer) -> Vec<String> {
    let text = |part| match part {
        Part::Chunk(reply) | Part::End(reply) => reply.payload().as_str().unwrap().to_owned(),
        Part::Broken(why) => format!("{why:?}"),
    };
    iter::from_fn(|| answer.poll_part()).map(text).collect()
}

fn chunk(run: u64, index: u64) -> Arrival {
    reply(CallHeader::Chunk(Position { run, index }), &index.to_string())
}

fn end(run: u64, index: u64) -> Arrival {
    reply(CallHeader::End(Position { run, index }), "end")
}

fn reply(call: CallHeader, text: &str) -> Arrival {
    let envelope = Envelope {
        header: nth(0).header,
        digest: Digest::of(&[]),
        agreed: Vec::new(),
        dissented: Vec::new(),
        late: false,
    };
    Arrival::new(0, Content { call: Some(call), ..Payload::from(text).into() }, Arc::new(envelope))
}
