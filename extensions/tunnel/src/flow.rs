//! The flow control of one stream: bytes each way, each under the credit that its reader gives.
//!
//! Arriving data never waits for its reader. It goes into a backlog that credit keeps within the
//! stream's window, so a slow reader holds up no other stream.

use std::{collections::VecDeque, io, mem, sync::Arc};

use mirrornet_common::Malformed;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::{
    error::ConnectionError,
    options::{MAX_CHUNK, MAX_WINDOW},
    wire::{FIRST_WINDOW, StreamId},
};

/// What both ends have done on one stream. The session calls the `handle_*` methods as packets
/// arrive, and the stream and its users call the others.
pub(crate) struct Flow {
    pub id: StreamId,
    state: watch::Sender<FlowState>,
}

#[derive(Default)]
struct FlowState {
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
    /// Why it was reset, once it has been.
    reset: Option<ConnectionError>,
}

impl Flow {
    pub(crate) fn new(id: StreamId) -> Self {
        let state = FlowState {
            may_send: FIRST_WINDOW,
            may_receive: FIRST_WINDOW,
            window: FIRST_WINDOW,
            ..FlowState::default()
        };
        Self { id, state: watch::Sender::new(state) }
    }

    pub(crate) fn handle_data(&self, data: &[u8]) -> Result<(), Malformed> {
        let mut result = Ok(());
        self.state.send_modify(|state| result = state.push(data));
        result
    }

    pub(crate) fn handle_credit(&self, bytes: u32) {
        self.state
            .send_modify(|state| state.may_send = state.may_send.saturating_add(bytes as usize));
    }

    pub(crate) fn handle_finish(&self) {
        self.state.send_modify(|state| state.peer_finished = true);
    }

    pub(crate) fn handle_connected(&self) {
        self.state.send_modify(|state| state.connected = true);
    }

    pub(crate) fn handle_reset(&self, why: ConnectionError) {
        self.state.send_modify(|state| {
            state.reset.get_or_insert(why);
        });
    }

    /// Waits for the next bytes, and returns them with the credit that the peer has earned. `None`
    /// once the peer has finished. `growth` is the memory that the window may grow by.
    pub(crate) async fn take(
        &self,
        growth: &Arc<Semaphore>,
    ) -> io::Result<Option<(Vec<u8>, usize)>> {
        let open = self.until(|state| !state.backlog.is_empty() || state.peer_finished).await;
        let mut taken = None;
        self.state.send_if_modified(|state| {
            taken = state.backlog.pop_front().map(|block| {
                let credit = state.took(block.len(), growth);
                (block, credit)
            });
            false
        });
        if taken.is_some() { Ok(taken) } else { open.map(|()| None) }
    }

    /// Waits until this end may send, and returns how many bytes.
    pub(crate) async fn credit(&self) -> io::Result<usize> {
        self.until(|state| state.may_send > 0).await?;
        Ok(self.state.borrow().may_send)
    }

    pub(crate) fn spend_credit(&self, bytes: usize) {
        self.state.send_if_modified(|state| {
            state.may_send -= bytes;
            false
        });
    }

    /// Notes that this end sends no more, and says whether that is new.
    pub(crate) fn finish(&self) -> bool {
        self.state.send_if_modified(|state| !mem::replace(&mut state.finished, true))
    }

    /// Waits until the server has reached its upstream. False if the stream is reset before that.
    pub(crate) async fn connected(&self) -> bool {
        self.until(|state| state.connected).await.ok();
        self.state.borrow().connected
    }

    /// Waits until the peer resets the stream, or the session ends.
    pub(crate) async fn was_reset(&self) -> io::Error {
        self.until(|_| false).await.expect_err("only a reset ends the wait")
    }

    /// Why it was reset, in words for a client.
    pub(crate) fn why_reset(&self) -> Option<ConnectionError> {
        self.state.borrow().reset.clone()
    }

    pub(crate) fn has_peer_finished(&self) -> bool {
        self.state.borrow().peer_finished
    }

    /// Whether both ends have finished, though bytes may still wait to be read.
    pub(crate) fn is_finished(&self) -> bool {
        let state = self.state.borrow();
        state.finished && state.peer_finished
    }

    /// Whether it has been reset, or both ends have finished and every byte has been read.
    pub(crate) fn is_over(&self) -> bool {
        let state = self.state.borrow();
        state.reset.is_some() || (state.finished && state.peer_finished && state.backlog.is_empty())
    }

    async fn until(&self, ready: impl Fn(&FlowState) -> bool) -> io::Result<()> {
        match self.state.subscribe().wait_for(|state| state.reset.is_some() || ready(state)).await {
            Ok(state) if state.reset.is_none() => Ok(()),
            _ => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

impl FlowState {
    fn push(&mut self, data: &[u8]) -> Result<(), Malformed> {
        if self.peer_finished {
            return Err(Malformed("it sent data after finishing"));
        }
        let left = self.may_receive.checked_sub(data.len());
        self.may_receive = left.ok_or(Malformed("it sent data without credit"))?;
        for piece in data.chunks(MAX_CHUNK) {
            match self.backlog.back_mut() {
                Some(last) if last.len() + piece.len() <= MAX_CHUNK => {
                    last.extend_from_slice(piece)
                }
                _ => self.backlog.push_back(piece.to_vec()),
            }
        }
        Ok(())
    }

    /// Notes that the reader took some bytes, and returns the credit to give. The window grows
    /// only for a reader that keeps up, and only while the peer's quota lasts.
    fn took(&mut self, bytes: usize, growth: &Arc<Semaphore>) -> usize {
        self.uncredited += bytes;
        self.since_growth = self.since_growth.saturating_add(bytes);
        let more = (4 * self.window).min(MAX_WINDOW) - self.window;
        if more > 0
            && self.backlog.is_empty()
            && self.since_growth >= self.window / 2
            && let Ok(permit) = growth.clone().try_acquire_many_owned(more as u32)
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
