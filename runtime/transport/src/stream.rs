//! The one interface behind which QUIC and TCP carry a connection's bytes.

use std::{
    io,
    task::{Context, Poll},
};

use bytes::Bytes;

/// An ordered, reliable stream of bytes in each direction.
pub(crate) trait Stream {
    /// Fills the first of `chunks`, and says how many. The stream's end is an error.
    fn poll_read(&mut self, cx: &mut Context<'_>, chunks: &mut [Bytes]) -> Poll<io::Result<usize>>;
    /// Says how many of `chunks` were taken whole, and cuts what was taken off the next one.
    fn poll_write(&mut self, cx: &mut Context<'_>, chunks: &mut [Bytes])
    -> Poll<io::Result<usize>>;
    /// Sends on what was taken, if the stream does not do that by itself.
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
    /// Is ready when this side has been silent for so long that it must send a keep-alive frame.
    fn poll_keep_alive(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}
