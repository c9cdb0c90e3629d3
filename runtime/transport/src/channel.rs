//! Frames over any ordered stream of bytes, and the loop that moves them for both sides.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use mirrornet_common::{
    Frame,
    frame::{Code, DecodeError, Encoded, MAX_FRAME, Reason},
};
use tokio::{sync::Notify, task::yield_now};

use crate::{
    framing::{Inbound, Outbound},
    stream::Stream,
};

/// The longest first frame, with room for a later version's hello.
const MAX_GREETING: usize = 4096;
/// The bytes moved in one direction before other tasks get a turn.
const TURN: usize = 1 << 20;
/// What handling a frame counts for beside its bytes, so that tiny frames end a turn too.
const FRAME_COST: usize = 1024;

/// The code at this end of a greeted connection.
pub(crate) trait FrameHandler {
    fn flow(&mut self) -> Flow;
    fn handle_frame(&mut self, frame: Frame);
    fn poll_transmit(&mut self) -> Option<Encoded>;
    /// Whether the connection has served its purpose.
    fn is_done(&self) -> bool {
        false
    }
}

/// What a connection is to do before it reads the next frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Go on reading and writing.
    Open,
    /// Go on writing, but read nothing until woken.
    Paused,
    /// Say goodbye and end the connection.
    Close(Reason),
}

/// Why a connection cannot go on.
#[derive(Debug)]
pub(crate) enum Disconnect {
    /// It ended with no goodbye.
    Lost(io::Error),
    /// The peer said this goodbye.
    ByPeer(Reason),
    /// This side ends it, and has yet to say this goodbye.
    ByUs(Reason),
}

impl Disconnect {
    pub(crate) fn protocol(text: &str) -> Self {
        Self::ByUs(Reason::new(Code::PROTOCOL, text))
    }
}

impl From<DecodeError> for Disconnect {
    fn from(error: DecodeError) -> Self {
        let code = match error {
            DecodeError::Version(_) => Code::VERSION,
            DecodeError::Malformed(_) | DecodeError::UnknownKind(_) => Code::PROTOCOL,
        };
        Self::ByUs(Reason::new(code, format!("it was sent {error}")))
    }
}

/// Why one direction stopped for this turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stopped {
    Waiting,
    Paused,
    TurnOver,
}

/// A stream with its partly read and partly written frames. All progress is kept here,
/// so each of the futures below can be dropped at any point.
pub(crate) struct Channel<S> {
    pub stream: S,
    inbound: Inbound,
    outbound: Outbound,
    is_write_deferred: bool,
}

impl<S: Stream> Channel<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self {
            stream,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            is_write_deferred: false,
        }
    }

    /// Writes `frame` after whatever is partly written.
    pub(crate) async fn send(&mut self, frame: Frame) -> Result<(), Disconnect> {
        self.queue(frame);
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Reads one frame of the peer's greeting, which must be short.
    pub(crate) async fn read_greeting(&mut self) -> Result<Frame, Disconnect> {
        poll_fn(|cx| self.poll_frame(cx, MAX_GREETING)).await.map(|(frame, _)| frame)
    }

    /// Moves frames both ways until `handler` is done or the connection ends.
    pub(crate) async fn pump(
        &mut self,
        handler: &mut impl FrameHandler,
        wake: &Notify,
    ) -> Result<(), Disconnect> {
        let mut woken = pin!(wake.notified());
        while !handler.is_done() {
            poll_fn(|cx| {
                // Listening starts before `handler` is asked anything, so no wake is missed.
                while woken.as_mut().poll(cx).is_ready() {
                    woken.set(wake.notified());
                }
                self.poll_turn(cx, handler)
            })
            .await?;
            yield_now().await;
        }
        Ok(())
    }

    /// Ready when `handler` is done, or when there is more to do after others have had a turn.
    fn poll_turn(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl FrameHandler,
    ) -> Poll<Result<(), Disconnect>> {
        let (reading, handled) = self.read(cx, handler)?;
        // The tasks that these frames woke go first, so that a vote leaves before the answer to
        // its sender does.
        self.is_write_deferred = handled && !self.is_write_deferred;
        if self.is_write_deferred && reading == Stopped::Waiting {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let writing = self.write(cx, handler);
        // A failed write waits for what is still unread, which may end with the peer's reason.
        let more = reading == Stopped::TurnOver
            || writing? == Stopped::TurnOver
            || (reading == Stopped::Paused && handler.flow() != Flow::Paused);
        if more || handler.is_done() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Reads for one turn, and also says whether there were any frames.
    fn read(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl FrameHandler,
    ) -> Result<(Stopped, bool), Disconnect> {
        let mut spent = 0;
        while spent < TURN {
            match handler.flow() {
                Flow::Open => {}
                Flow::Paused => return Ok((Stopped::Paused, spent > 0)),
                Flow::Close(reason) => return Err(Disconnect::ByUs(reason)),
            }
            let Poll::Ready((frame, len)) = self.poll_frame(cx, MAX_FRAME)? else {
                return Ok((Stopped::Waiting, spent > 0));
            };
            spent += len + FRAME_COST;
            match frame {
                Frame::Hello(_) => return Err(Disconnect::protocol("it was sent a second hello")),
                Frame::Goodbye(reason) => return Err(Disconnect::ByPeer(reason)),
                Frame::KeepAlive => {}
                frame => handler.handle_frame(frame),
            }
        }
        Ok((Stopped::TurnOver, true))
    }

    fn write(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl FrameHandler,
    ) -> Result<Stopped, Disconnect> {
        let mut spent = 0;
        let mut is_drained = false;
        while self.poll_flush(cx)?.is_ready() {
            if is_drained {
                if self.stream.poll_keep_alive(cx).is_pending() {
                    break;
                }
                self.queue(Frame::KeepAlive);
                continue;
            }
            if spent >= TURN {
                return Ok(Stopped::TurnOver);
            }
            let len;
            (len, is_drained) = self.outbound.gather(|| {
                spent += FRAME_COST;
                handler.poll_transmit()
            });
            spent += len;
        }
        Ok(Stopped::Waiting)
    }

    fn queue(&mut self, frame: Frame) {
        let mut encoded = Some(frame.encode());
        self.outbound.gather(|| encoded.take());
    }

    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        longest: usize,
    ) -> Poll<Result<(Frame, usize), Disconnect>> {
        loop {
            if let Some(frame) = self.inbound.next(longest)? {
                return Poll::Ready(Ok(frame));
            }
            let mut chunks = [const { Bytes::new() }; 48];
            let filled =
                ready!(self.stream.poll_read(cx, &mut chunks)).map_err(Disconnect::Lost)?;
            self.inbound.extend(chunks.into_iter().take(filled));
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Disconnect>> {
        ready!(self.outbound.poll_write(cx, &mut self.stream)).map_err(Disconnect::Lost)?;
        self.stream.poll_flush(cx).map_err(Disconnect::Lost)
    }
}
