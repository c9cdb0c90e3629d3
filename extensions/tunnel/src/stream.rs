//! One stream of a session: bytes each way, each under the credit that its reader gives.
//!
//! Arriving data never waits for its reader. It goes into a backlog that credit keeps within the
//! stream's window, so a slow reader holds up no other stream.

use std::{collections::VecDeque, io, mem, sync::Arc};

use bytes::{BufMut, buf::Limit};
use mirrornet_common::Malformed;
use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::{
    session::{Outgoing, Session},
    terms::{CHUNK, MAX_WINDOW},
    wire::{Body, Cause, DATA_HEAD, FIRST_WINDOW, StreamId},
};

/// This end of a stream. Dropping it before both directions have finished resets it.
pub(crate) struct Stream {
    session: Arc<Session>,
    id: StreamId,
    flow: Arc<Flow>,
    cause: Cause,
}

impl Stream {
    pub fn new(session: Arc<Session>, id: StreamId, flow: Arc<Flow>) -> Self {
        Self { session, id, flow, cause: Cause::BROKEN }
    }

    /// The next bytes, or `None` once the peer has finished. Bytes that came before a reset come
    /// before its error. Cancelling the wait loses none.
    pub async fn recv(&self) -> io::Result<Option<Vec<u8>>> {
        let open = self.flow.until(|state| !state.backlog.is_empty() || state.peer_finished).await;
        let mut block = None;
        self.flow.0.send_if_modified(|state| {
            block = state.backlog.pop_front();
            let credit = state.took(block.as_ref().map_or(0, Vec::len), &self.session);
            if credit > 0 {
                self.session.post(Body::Credit(self.id, credit as u32));
            }
            false
        });
        block.map_or(open.map(|()| None), |block| Ok(Some(block)))
    }

    /// Waits for credit and room, then sends what `fill` puts into a packet. Returns its length.
    pub async fn send_with(
        &self,
        fill: impl FnOnce(&mut Limit<&mut Vec<u8>>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.flow.until(|state| state.may_send > 0).await?;
        let allowance = &self.session.allowance;
        let room = self.flow.0.borrow().may_send.min(allowance.chunk);
        let mut flight = tokio::select! {
            biased;
            flight = self.session.flight(allowance.cost(room)) => flight,
            error = self.was_reset() => return Err(error),
        };
        let mut packet = self.session.encode(Body::Data(self.id, &[]));
        packet.reserve_exact(room);
        fill(&mut (&mut packet).limit(room))?;
        let len = packet.len() - DATA_HEAD;
        if len > 0 {
            packet.shrink_to_fit();
            flight.give_back(allowance.cost(room) - allowance.cost(len));
            self.flow.0.send_if_modified(|state| {
                state.may_send -= len;
                false
            });
            self.session.queue(Outgoing(packet, Some(flight)));
        }
        Ok(len)
    }

    pub async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.send_with(|packet| {
                let len = bytes.len().min(packet.remaining_mut());
                packet.put_slice(&bytes[..len]);
                Ok(len)
            });
            bytes = &bytes[sent.await?..];
        }
        Ok(())
    }

    /// Tells the listener that the upstream has been reached.
    pub fn confirm(&self) {
        self.session.post(Body::Connected(self.id));
    }

    /// Waits until the server has reached its upstream, or the stream is reset before that.
    pub async fn connected(&self) -> bool {
        self.flow.until(|state| state.connected).await.ok();
        self.flow.0.borrow().connected
    }

    /// In words for a client, if it has been reset.
    pub fn why_reset(&self) -> Option<String> {
        self.flow.0.borrow().reset.clone()
    }

    /// Tells the peer that nothing more follows.
    pub fn finish(&self) {
        if self.flow.0.send_if_modified(|state| !mem::replace(&mut state.finished, true)) {
            self.session.post(Body::Finish(self.id));
        }
    }

    pub fn reset(mut self, cause: Cause) {
        self.cause = cause;
    }

    /// Waits until the peer resets the stream, or the session ends.
    pub async fn was_reset(&self) -> io::Error {
        self.flow.until(|_| false).await.expect_err("only a reset ends the wait")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.session.forget(self.id);
        let state = self.flow.0.borrow();
        let complete = state.finished && state.peer_finished && state.backlog.is_empty();
        if !complete && state.reset.is_none() {
            self.session.post(Body::Reset(self.id, self.cause));
        }
    }
}

/// A stream's state, which the session changes as packets arrive.
pub(crate) struct Flow(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// Copies, because a few bytes of a round would keep the whole round in memory.
    backlog: VecDeque<Vec<u8>>,
    may_send: usize,
    may_receive: usize,
    window: usize,
    /// Bytes read since credit was last given, and since the window last grew.
    uncredited: usize,
    since_growth: usize,
    growth: Vec<OwnedSemaphorePermit>,
    connected: bool,
    finished: bool,
    peer_finished: bool,
    /// Why, once it has been.
    reset: Option<String>,
}

impl Flow {
    pub fn new() -> Self {
        let may_send = FIRST_WINDOW;
        let may_receive = FIRST_WINDOW;
        let window = FIRST_WINDOW;
        Self(watch::Sender::new(State { may_send, may_receive, window, ..State::default() }))
    }

    pub fn handle_data(&self, data: &[u8]) -> Result<(), Malformed> {
        let mut result = Ok(());
        self.0.send_modify(|state| result = state.push(data));
        result
    }

    pub fn handle_credit(&self, bytes: u32) {
        self.0.send_modify(|state| state.may_send = state.may_send.saturating_add(bytes as usize));
    }

    pub fn handle_finish(&self) {
        self.0.send_modify(|state| state.peer_finished = true);
    }

    pub fn handle_connected(&self) {
        self.0.send_modify(|state| state.connected = true);
    }

    pub fn handle_reset(&self, why: &str) {
        self.0.send_modify(|state| {
            state.reset.get_or_insert_with(|| why.into());
        });
    }

    async fn until(&self, ready: impl Fn(&State) -> bool) -> io::Result<()> {
        match self.0.subscribe().wait_for(|state| state.reset.is_some() || ready(state)).await {
            Ok(state) if state.reset.is_none() => Ok(()),
            _ => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

impl State {
    fn push(&mut self, data: &[u8]) -> Result<(), Malformed> {
        if self.peer_finished {
            return Err(Malformed("it sent data after finishing"));
        }
        let left = self.may_receive.checked_sub(data.len());
        self.may_receive = left.ok_or(Malformed("it sent data without credit"))?;
        for piece in data.chunks(CHUNK) {
            match self.backlog.back_mut() {
                Some(last) if last.len() + piece.len() <= CHUNK => last.extend_from_slice(piece),
                _ => self.backlog.push_back(piece.to_vec()),
            }
        }
        Ok(())
    }

    /// Notes that the reader took some bytes, and returns the credit to give. The window grows
    /// only for a reader that keeps up, and only while the peer's allowance lasts.
    fn took(&mut self, bytes: usize, session: &Session) -> usize {
        self.uncredited += bytes;
        self.since_growth = self.since_growth.saturating_add(bytes);
        let more = (4 * self.window).min(MAX_WINDOW) - self.window;
        if more > 0
            && self.backlog.is_empty()
            && self.since_growth >= self.window / 2
            && let Ok(permit) = session.allowance.growth.clone().try_acquire_many_owned(more as u32)
        {
            self.growth.push(permit);
            self.window += more;
            self.uncredited += more;
            self.since_growth = 0;
        }
        if self.peer_finished || self.reset.is_some() || self.uncredited < self.window / 8 {
            return 0;
        }
        self.may_receive += self.uncredited;
        mem::take(&mut self.uncredited)
    }
}
