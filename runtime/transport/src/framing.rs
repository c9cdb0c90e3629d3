//! Cuts a stream's bytes into frames, and gathers frames into writes. Neither side of it keeps a
//! buffer while idle.

use std::{
    collections::VecDeque,
    io, mem,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use mirrornet_common::{
    Frame,
    frame::{DecodeError, Encoded, LENGTH_LEN, frame_len},
    wire::Malformed,
};

use crate::stream::Stream;

/// The size of the pieces that are written. QUIC frees its send window a whole piece at a time.
const PIECE: usize = 64 << 10;
/// A tail this long is shared rather than copied.
const SHARED_TAIL: usize = 8 << 10;

/// Bytes that have arrived and are not yet whole frames.
#[derive(Default)]
pub(crate) struct Inbound {
    chunks: VecDeque<Bytes>,
    length: [u8; LENGTH_LEN],
    length_filled: usize,
    /// The frame being filled, which gets memory of its own so that keeping it pins no packet.
    frame: Vec<u8>,
    frame_len: usize,
}

impl Inbound {
    pub(crate) fn extend(&mut self, chunks: impl Iterator<Item = Bytes>) {
        self.chunks.extend(chunks);
    }

    /// The next frame and its length, or `None` once every byte so far has been used.
    pub(crate) fn next(&mut self, longest: usize) -> Result<Option<(Frame, usize)>, DecodeError> {
        while let Some(chunk) = self.chunks.front_mut() {
            if chunk.is_empty() {
                self.chunks.pop_front();
            } else if self.length_filled < LENGTH_LEN {
                let len = chunk.len().min(LENGTH_LEN - self.length_filled);
                chunk.copy_to_slice(&mut self.length[self.length_filled..][..len]);
                self.length_filled += len;
                if self.length_filled == LENGTH_LEN {
                    self.start_frame(longest)?;
                }
            } else {
                let len = chunk.len().min(self.frame_len - self.frame.len());
                self.frame.extend_from_slice(&chunk[..len]);
                chunk.advance(len);
                if self.frame.len() == self.frame_len {
                    self.length_filled = 0;
                    let frame = Frame::decode(mem::take(&mut self.frame).into())?;
                    return Ok(Some((frame, self.frame_len)));
                }
            }
        }
        Ok(None)
    }

    fn start_frame(&mut self, longest: usize) -> Result<(), DecodeError> {
        self.frame_len = frame_len(self.length)?;
        if self.frame_len > longest {
            return Err(Malformed("it is too long to be a greeting").into());
        }
        self.frame = Vec::with_capacity(self.frame_len);
        Ok(())
    }
}

/// Bytes that the stream has yet to take: at most one batch, and a goodbye.
#[derive(Default)]
pub(crate) struct Outbound {
    pieces: Vec<Bytes>,
}

impl Outbound {
    /// Takes about a piece's worth of frames from `next`, and says how many bytes that was and
    /// whether `next` has no more.
    pub(crate) fn gather(&mut self, mut next: impl FnMut() -> Option<Encoded>) -> (usize, bool) {
        let mut small = Vec::new();
        let mut shared = Bytes::new();
        let mut is_drained = false;
        while small.len() < PIECE && shared.is_empty() {
            let Some(Encoded { head, tail }) = next() else {
                is_drained = true;
                break;
            };
            if tail.len() >= SHARED_TAIL {
                small.extend_from_slice(&head);
                shared = tail;
            } else {
                small.reserve(head.len() + tail.len());
                small.extend_from_slice(&head);
                small.extend_from_slice(&tail);
            }
        }
        let len = small.len() + shared.len();
        if !small.is_empty() {
            self.pieces.push(small.into());
        }
        while !shared.is_empty() {
            self.pieces.push(shared.split_to(shared.len().min(PIECE)));
        }
        (len, is_drained)
    }

    /// Is ready once `stream` has taken every piece.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut impl Stream,
    ) -> Poll<io::Result<()>> {
        while !self.pieces.is_empty() {
            let taken = ready!(stream.poll_write(cx, &mut self.pieces))?;
            self.pieces.drain(..taken);
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::support::{into_body, put};

    #[test]
    fn small_frames_share_a_write_and_a_large_body_is_not_copied() {
        let large = put(9, 50_000);
        let mut frames = [put(0, 10), put(1, 1000), large.clone()].into_iter();
        let mut outbound = Outbound::default();
        outbound.gather(|| frames.next().map(|frame| frame.encode()));
        assert_eq!(outbound.pieces.len(), 2);
        assert_eq!(outbound.pieces[1].as_ptr(), into_body(large).as_ptr());
    }
}
