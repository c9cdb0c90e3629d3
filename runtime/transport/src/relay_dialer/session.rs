//! A link's side of one connection: it passes frames to and from the handler, and when the links
//! close it finds out that the relay has handled the last of them.

use mirrornet_common::{Frame, frame::Encoded};

use crate::{
    channel::{Flow, FrameHandler},
    link::{handle::Link, handler::FIRST_PING},
    revisions::RevisionExchange,
};

/// How often a closing link asks whether the relay has handled everything. The second time is
/// for the answers to what the relay sent before its first reply.
const MAX_PINGS: u64 = FIRST_PING - 1;

pub(super) struct Session<'a> {
    link: &'a Link,
    exchange: Box<dyn RevisionExchange>,
    pings: u64,
    flush: Flush,
}

impl<'a> Session<'a> {
    pub(crate) fn new(link: &'a Link, exchange: Box<dyn RevisionExchange>) -> Self {
        Self { link, exchange, pings: 0, flush: Flush::Unconfirmed }
    }

    /// A relay answers only the last of several pings, so a closing link sends none but its own.
    fn poll_handler(&self, closing: bool) -> Option<Frame> {
        let mut frames = std::iter::from_fn(|| self.link.poll_frame());
        frames.find(|frame| !(closing && matches!(frame, Frame::Ping(_))))
    }
}

/// What is known of the frames sent so far. Only a closing link asks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    Unconfirmed,
    Asked { sent_since: bool },
    Confirmed,
    Done,
}

impl FrameHandler for Session<'_> {
    fn flow(&mut self) -> Flow {
        if self.exchange.is_paused() { Flow::Paused } else { Flow::Open }
    }

    fn handle_frame(&mut self, frame: Frame) {
        match (frame, self.flush) {
            (Frame::Pong(token), Flush::Asked { sent_since }) if token == self.pings => {
                self.flush = match (token == MAX_PINGS, sent_since) {
                    (true, _) => Flush::Done,
                    (false, true) => Flush::Unconfirmed,
                    (false, false) => Flush::Confirmed,
                };
            }
            (Frame::Ping(_) | Frame::Pong(..FIRST_PING), _) => {}
            (Frame::Revision(frame), _) => {
                self.exchange.handle_frame(frame);
                self.link.update_connection(|info| info.revision = self.exchange.peer_revision());
            }
            (frame, _) => self.link.handle_frame(frame),
        }
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        if self.is_done() {
            return None;
        }
        // Read first, so that a frame queued just before closing is seen before the ping.
        let closing = self.link.is_closing();
        let revision = self.exchange.poll_frame().map(Frame::Revision);
        let frame = revision.or_else(|| self.poll_handler(closing));
        match (&frame, self.flush) {
            (Some(_), Flush::Asked { .. }) => self.flush = Flush::Asked { sent_since: true },
            (Some(_), _) => self.flush = Flush::Unconfirmed,
            (None, Flush::Confirmed) => self.flush = Flush::Done,
            (None, Flush::Unconfirmed) if closing => {
                self.pings += 1;
                self.flush = Flush::Asked { sent_since: false };
                return Some(Frame::Ping(self.pings).encode());
            }
            (None, _) => {}
        }
        frame.map(|frame| frame.encode())
    }

    fn is_done(&self) -> bool {
        self.flush == Flush::Done
    }
}
