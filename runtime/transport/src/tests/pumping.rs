use std::{
    io,
    task::{Context, Poll},
};

use bytes::Bytes;
use mirrornet_common::{
    Frame,
    frame::{Code, Encoded, MAX_FRAME, Reason},
    header::MAX_BODY,
};
use tokio::{sync::Notify, task::yield_now};

use super::support::*;
use crate::{
    Flow,
    channel::{Channel, FrameHandler},
    framing::Inbound,
    settings::Settings,
    stream::Stream,
};

pub(crate) fn mixed(count: u64) -> Vec<Frame> {
    let sizes = [0, 1, 300, 1400, 8191, 8192, 70_000, 5, MAX_BODY];
    (0..count).zip(sizes.into_iter().cycle()).map(|(number, len)| put(number, len)).collect()
}

#[tokio::test]
async fn frames_of_every_size_go_there_and_back_in_order() {
    let relay = Relay::start();
    relay.state.lock().echoes = true;
    let agent = Agent::dial(&[relay.address]);
    let frames = mixed(180);
    agent.send(0, frames.clone());
    until(|| agent.state.lock().frames.len() == frames.len()).await;
    assert!(agent.state.lock().frames == frames);
    assert_eq!(relay.state.lock().open.values().next().unwrap().agent, "alice");
}

#[tokio::test]
async fn frames_of_an_unknown_kind_that_may_be_skipped_end_nothing() {
    let relay = Relay::start();
    let agent = Agent::dial(&[relay.address]);
    let frames = [Frame::Ignorable { kind: 0x7f, payload: "later".into() }, put(0, 1)];
    agent.send(0, frames.clone());
    relay.received(2).await;
    relay.tell(|conn| conn.outbox.extend(frames.iter().map(Frame::encode)));
    until(|| agent.state.lock().frames.len() == 2).await;
    assert_eq!(relay.frames(), frames);
    assert_eq!(agent.state.lock().frames, frames);
}

#[tokio::test]
async fn a_relay_that_stops_reading_is_sent_a_bounded_amount_and_is_still_heard() {
    let relay = Relay::start();
    let agent = Agent::dial(&[relay.address]);
    agent.up(0).await;
    relay.tell(|conn| conn.flow = Flow::Paused);
    agent.send(0, vec![put(0, 512 << 10); 100]);
    let taken = || 100 - agent.state.lock().outboxes[&key_at(0)].len();
    until(|| taken() >= 16).await;

    for heard in 1..=50 {
        relay.tell(|conn| conn.outbox.push_back(put(1, 100_000).encode()));
        until(|| agent.state.lock().frames.len() == heard).await;
    }
    assert!(taken() <= 17, "8 MiB and one frame in hand, not {}", taken());
    assert!(relay.frames().is_empty());
    relay.tell(|conn| conn.flow = Flow::Open);
    relay.received(100).await;
}

#[tokio::test]
async fn an_agent_that_stops_reading_is_sent_a_bounded_amount_and_can_be_dropped() {
    let relay = Relay::start();
    let mut channel = greeted(relay.address).await;
    relay.tell(|conn| conn.outbox.extend(vec![put(0, 512 << 10).encode(); 100]));
    let taken = || 100 - relay.state.lock().open.values().next().unwrap().outbox.len();
    until(|| taken() >= 16).await;
    for heard in 1..=50 {
        channel.send(put(1, 100_000)).await.unwrap();
        relay.received(heard).await;
    }
    assert!(taken() <= 17, "8 MiB and one frame in hand, not {}", taken());

    let code = Code::BACKLOG;
    relay.tell(|conn| conn.flow = Flow::Close(Reason::new(code, "")));
    soon(channel.stream.closed()).await;
    assert!(relay.state.lock().open.is_empty());
}

#[tokio::test]
async fn a_paused_connection_notices_that_its_agent_has_gone() {
    let relay = Relay::start();
    let agent = Agent::dial(&[relay.address]);
    agent.up(0).await;
    relay.tell(|conn| conn.flow = Flow::Paused);
    drop(agent);
    until(|| relay.state.lock().open.is_empty()).await;
}

#[tokio::test]
async fn a_crowd_that_connects_at_once_all_gets_in() {
    let relay = Relay::start();
    let dial = |_| Agent::with(&[relay.address], &alice(), Settings::default());
    let crowd: Vec<_> = (0..200).map(dial).collect();
    for agent in &crowd {
        agent.up(0).await;
    }
    assert!(relay.state.lock().open.len() >= 200);
}

#[test]
fn frames_are_the_same_wherever_the_stream_is_cut() {
    let frames = mixed(8);
    let bytes = Bytes::from_iter(frames.iter().flat_map(|frame| frame.encode().to_vec()));
    for len in [1, 2, 3, 5, 199, 1200, bytes.len()] {
        let mut inbound = Inbound::default();
        let mut read = Vec::new();
        for chunk in bytes.chunks(len) {
            inbound.extend([bytes.slice_ref(chunk)].into_iter());
            while let Some((frame, _)) = inbound.next(MAX_FRAME).unwrap() {
                read.push(frame);
            }
        }
        assert!(read == frames, "cut every {len} bytes");
        assert!(bytes.is_unique(), "a frame holds on to the packets it came in");
    }
}

/// Always has another ping to read, and takes whatever is written.
struct Flood;

impl Stream for Flood {
    fn poll_read(&mut self, _: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>> {
        chunks[0] = Frame::Ping(0).encode().head;
        Poll::Ready(Ok(1))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(chunks.len()))
    }
}

#[derive(Default)]
struct EndlessHandler {
    read: usize,
    written: usize,
}

impl FrameHandler for EndlessHandler {
    fn flow(&mut self) -> Flow {
        Flow::Open
    }

    fn handle_frame(&mut self, _: Frame) {
        self.read += 1;
        assert!(self.read < 100_000, "reading never gave way");
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        self.written += 1;
        assert!(self.written < 100_000, "writing never gave way");
        Some(Frame::Pong(0).encode())
    }
}

#[tokio::test]
async fn a_flood_in_both_directions_starves_neither_them_nor_other_work() {
    let mut channel = Channel::new(Flood);
    let mut handler = EndlessHandler::default();
    let wake = Notify::new();
    tokio::select! {
        biased;
        end = channel.pump(&mut handler, &wake) => panic!("the pump ended: {end:?}"),
        () = yield_now() => {}
    }
    assert!(handler.read > 0 && handler.written > 0);
}
