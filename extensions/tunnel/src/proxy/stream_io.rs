//! Lets hyper read and write a stream.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, ReusableBoxFuture, WaitForCancellationFutureOwned};

use crate::stream::{Room, Stream};

pub(super) struct StreamIo {
    stream: Arc<Stream>,
    /// The bytes that have been taken from the stream, and have not been read yet.
    pub unread: Bytes,
    next_block: ReusableBoxFuture<'static, io::Result<Option<Vec<u8>>>>,
    next_room: ReusableBoxFuture<'static, io::Result<Room>>,
    finish: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl StreamIo {
    /// Once `finish` is cancelled and hyper has nothing left to write, the stream is finished.
    pub(super) fn new(stream: Arc<Stream>, finish: CancellationToken) -> Self {
        Self {
            unread: Bytes::new(),
            next_block: ReusableBoxFuture::new(next_block(stream.clone())),
            next_room: ReusableBoxFuture::new(next_room(stream.clone())),
            finish: Box::pin(finish.cancelled_owned()),
            stream,
        }
    }
}

async fn next_block(stream: Arc<Stream>) -> io::Result<Option<Vec<u8>>> {
    stream.recv().await
}

async fn next_room(stream: Arc<Stream>) -> io::Result<Room> {
    stream.reserve().await
}

impl AsyncRead for StreamIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            let block = ready!(this.next_block.poll(cx));
            this.next_block.set(next_block(this.stream.clone()));
            this.unread = block?.unwrap_or_default().into();
        }
        let len = this.unread.len().min(buffer.remaining());
        buffer.put_slice(&this.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for StreamIo {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let room = ready!(this.next_room.poll(cx));
        this.next_room.set(next_room(this.stream.clone()));
        // A reset is left for reading to report, after any response that came before it.
        let Ok(room) = room else { return Poll::Pending };
        Poll::Ready(this.stream.send_some(room, slices.iter().map(|slice| &**slice)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this whenever it runs and has written all that it has.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.finish.as_mut().poll(cx).is_ready() {
            self.stream.finish();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.finish();
        Poll::Ready(Ok(()))
    }
}
