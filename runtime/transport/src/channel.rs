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
    Flow,
    framing::{Inbound, Outbound},
    tcp::KEEP_ALIVE,
};

/// The longest first frame, with room for a later version's hello.
const MAX_GREETING: usize = 4096;
/// The bytes moved in one direction before other tasks get a turn.
const TURN: usize = 1 << 20;
/// What handling a frame counts for beside its bytes, so that tiny frames end a turn too.
const FRAME_COST: usize = 1024;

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
    /// A frame to break this side's silence with, if the stream needs one now.
    fn poll_keep_alive(&mut self, _: &mut Context<'_>) -> Option<Frame> {
        None
    }
}

/// The local end of a greeted connection.
pub(crate) trait Party {
    fn flow(&mut self) -> Flow;
    fn handle_frame(&mut self, frame: Frame);
    fn poll_transmit(&mut self) -> Option<Encoded>;
    /// Whether the connection has served its purpose.
    fn is_done(&self) -> bool;
}

/// Why a connection cannot go on.
#[derive(Debug)]
pub(crate) enum End {
    Lost(io::Error),
    /// The peer said goodbye.
    Dismissed(Reason),
    /// The peer is owed this goodbye.
    Dismiss(Reason),
}

impl End {
    pub fn protocol(text: &str) -> Self {
        Self::Dismiss(Reason::new(Code::PROTOCOL, text))
    }
}

impl From<DecodeError> for End {
    fn from(error: DecodeError) -> Self {
        let code = match error {
            DecodeError::Version(_) => Code::VERSION,
            DecodeError::Malformed(_) | DecodeError::UnknownKind(_) => Code::PROTOCOL,
        };
        Self::Dismiss(Reason::new(code, format!("it was sent {error}")))
    }
}

/// Why one direction stopped for this turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Halt {
    Waiting,
    Paused,
    TurnOver,
}

/// All progress is kept here, so each of the futures below can be dropped at any point.
pub(crate) struct Channel<S> {
    pub stream: S,
    inbound: Inbound,
    outbound: Outbound,
    answers_put_off: bool,
}

impl<S: Stream> Channel<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            answers_put_off: false,
        }
    }

    /// Writes `frame` after whatever is partly written.
    pub async fn send(&mut self, frame: Frame) -> Result<(), End> {
        self.queue(frame);
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Reads the peer's first frame.
    pub async fn greeting(&mut self) -> Result<Frame, End> {
        poll_fn(|cx| self.poll_frame(cx, MAX_GREETING)).await.map(|(frame, _)| frame)
    }

    /// Moves frames both ways until `party` is done or the connection ends.
    pub async fn pump(&mut self, party: &mut impl Party, wake: &Notify) -> Result<(), End> {
        let mut woken = pin!(wake.notified());
        while !party.is_done() {
            poll_fn(|cx| {
                // Listening starts before `party` is asked anything, so no wake is missed.
                while woken.as_mut().poll(cx).is_ready() {
                    woken.set(wake.notified());
                }
                self.poll_turn(cx, party)
            })
            .await?;
            yield_now().await;
        }
        Ok(())
    }

    /// Ready when `party` is done, or when there is more to do after others have had a turn.
    fn poll_turn(&mut self, cx: &mut Context<'_>, party: &mut impl Party) -> Poll<Result<(), End>> {
        let (reading, handled) = self.read(cx, party)?;
        // The tasks that these frames woke go first, so that a vote leaves before the answer to
        // its sender does.
        self.answers_put_off = handled && !self.answers_put_off;
        if self.answers_put_off && reading == Halt::Waiting {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let writing = self.write(cx, party);
        // A failed write waits for what is still unread, which may end with the peer's reason.
        let more = reading == Halt::TurnOver
            || writing? == Halt::TurnOver
            || (reading == Halt::Paused && party.flow() != Flow::Paused);
        if more || party.is_done() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Also says whether there were any frames.
    fn read(&mut self, cx: &mut Context<'_>, party: &mut impl Party) -> Result<(Halt, bool), End> {
        let mut spent = 0;
        while spent < TURN {
            match party.flow() {
                Flow::Open => {}
                Flow::Paused => return Ok((Halt::Paused, spent > 0)),
                Flow::Close(reason) => return Err(End::Dismiss(reason)),
            }
            let Poll::Ready((frame, len)) = self.poll_frame(cx, MAX_FRAME)? else {
                return Ok((Halt::Waiting, spent > 0));
            };
            spent += len + FRAME_COST;
            match frame {
                Frame::Hello(_) => return Err(End::protocol("it was sent a second hello")),
                Frame::Goodbye(reason) => return Err(End::Dismissed(reason)),
                Frame::Ignorable { kind: KEEP_ALIVE, .. } => {}
                frame => party.handle_frame(frame),
            }
        }
        Ok((Halt::TurnOver, true))
    }

    fn write(&mut self, cx: &mut Context<'_>, party: &mut impl Party) -> Result<Halt, End> {
        let mut spent = 0;
        let mut dry = false;
        while self.poll_flush(cx)?.is_ready() {
            if dry {
                let Some(frame) = self.stream.poll_keep_alive(cx) else { break };
                self.queue(frame);
                continue;
            }
            if spent >= TURN {
                return Ok(Halt::TurnOver);
            }
            let len;
            (len, dry) = self.outbound.gather(|| {
                spent += FRAME_COST;
                party.poll_transmit()
            });
            spent += len;
        }
        Ok(Halt::Waiting)
    }

    fn queue(&mut self, frame: Frame) {
        let mut encoded = Some(frame.encode());
        self.outbound.gather(|| encoded.take());
    }

    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        longest: usize,
    ) -> Poll<Result<(Frame, usize), End>> {
        loop {
            if let Some(frame) = self.inbound.next(longest)? {
                return Poll::Ready(Ok(frame));
            }
            let mut chunks = [const { Bytes::new() }; 48];
            let filled = ready!(self.stream.poll_read(cx, &mut chunks)).map_err(End::Lost)?;
            self.inbound.extend(chunks.into_iter().take(filled));
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
        let pieces = &mut self.outbound.pieces;
        while !pieces.is_empty() {
            let taken = ready!(self.stream.poll_write(cx, pieces)).map_err(End::Lost)?;
            pieces.drain(..taken);
        }
        self.stream.poll_flush(cx).map_err(End::Lost)
    }
}
