//! One stream of a session, as the code that reads and writes it sees it.

use std::{io, sync::Arc};

use bytes::{BufMut, buf::Limit};

use crate::{
    flow::Flow,
    session::{InFlight, Session},
    wire::{Body, DATA_HEAD, ResetCause},
};

/// This end of a stream. Dropping it before both directions have finished resets it.
pub(crate) struct Stream {
    session: Arc<Session>,
    pub flow: Arc<Flow>,
    cause: ResetCause,
}

/// The credit for one packet of up to `len` bytes, and the relays' room for it.
pub(crate) struct Room {
    len: usize,
    in_flight: InFlight,
}

impl Stream {
    /// Takes charge of a stream that either end has opened in `session`.
    pub(crate) fn new(session: Arc<Session>, flow: Arc<Flow>) -> Self {
        Self { session, flow, cause: ResetCause::BROKEN }
    }

    /// The next bytes, or `None` once the peer has finished. Bytes that came before a reset come
    /// before its error. Cancelling the wait loses none.
    pub(crate) async fn recv(&self) -> io::Result<Option<Vec<u8>>> {
        let taken = self.flow.take(&self.session.quota.growth).await?;
        let Some((block, credit)) = taken else { return Ok(None) };
        if credit > 0 {
            self.session.post(Body::Credit(self.flow.id, credit as u32));
        }
        Ok(Some(block))
    }

    /// Waits until a packet can be sent. A stream has one writer, which reserves one at a time.
    pub(crate) async fn reserve(&self) -> io::Result<Room> {
        let quota = &self.session.quota;
        let len = self.flow.credit().await?.min(quota.chunk);
        tokio::select! {
            biased;
            in_flight = self.session.reserve(quota.cost(len)) => Ok(Room { len, in_flight }),
            error = self.flow.was_reset() => Err(error),
        }
    }

    /// Sends what `fill` puts into a packet, and returns how many bytes that was.
    pub(crate) fn send_with(
        &self,
        mut room: Room,
        fill: impl FnOnce(&mut Limit<&mut Vec<u8>>) -> io::Result<()>,
    ) -> io::Result<usize> {
        let mut packet = self.session.encode(Body::Data(self.flow.id, &[]));
        packet.reserve_exact(room.len);
        fill(&mut (&mut packet).limit(room.len))?;
        let len = packet.len() - DATA_HEAD;
        if len > 0 {
            let quota = &self.session.quota;
            packet.shrink_to_fit();
            room.in_flight.give_back(quota.cost(room.len) - quota.cost(len));
            self.flow.spend_credit(len);
            self.session.queue(packet, Some(room.in_flight));
        }
        Ok(len)
    }

    /// Sends as much of `pieces` as fits the room, and returns how many bytes that was.
    pub(crate) fn send_some<'a>(
        &self,
        room: Room,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> io::Result<usize> {
        self.send_with(room, |packet| {
            for piece in pieces {
                packet.put_slice(&piece[..piece.len().min(packet.remaining_mut())]);
            }
            Ok(())
        })
    }

    pub(crate) async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.send_some(self.reserve().await?, [bytes])?;
            bytes = &bytes[sent..];
        }
        Ok(())
    }

    /// Tells the listener that the upstream has been reached.
    pub(crate) fn confirm(&self) {
        self.session.post(Body::Connected(self.flow.id));
    }

    /// Tells the peer that nothing more follows.
    pub(crate) fn finish(&self) {
        if self.flow.finish() {
            self.session.post(Body::Finish(self.flow.id));
        }
    }

    /// Like [`finish`](Self::finish), and waits until the peer has every byte. False if the session
    /// ends first.
    pub(crate) async fn finish_and_wait(&self) -> bool {
        !self.flow.finish() || self.session.deliver(Body::Finish(self.flow.id)).await
    }

    pub(crate) fn leads_to_command(&self) -> bool {
        self.session.leads_to_command()
    }

    pub(crate) fn reset(mut self, cause: ResetCause) {
        self.cause = cause;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.session.forget(self.flow.id);
        if !self.flow.is_over() {
            self.session.post(Body::Reset(self.flow.id, self.cause));
        }
    }
}
