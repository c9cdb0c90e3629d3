//! One connection's state machine, and the task that waits on it.

use std::{
    cell::RefCell,
    mem,
    net::SocketAddr,
    task::{Context, Poll, Waker},
    time::Instant,
};

use quinn_proto::{ConnectionError, Event, Transmit};

use super::{
    duplicates::{Duplicates, PathReading},
    socket::Socket,
};

/// The sends for one connection before others get a turn.
const SENDS: usize = 16;

thread_local! {
    /// A thread's connections share it, so that an idle one has no buffer.
    static SEND_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct ConnectionState {
    pub quic: quinn_proto::Connection,
    /// Where the peer was when the handshake completed.
    connected_to: Option<SocketAddr>,
    duplicates: Duplicates,
    error: Option<ConnectionError>,
    /// The one task that waits on it.
    waker: Option<Waker>,
}

impl ConnectionState {
    pub(super) fn new(quic: quinn_proto::Connection) -> Self {
        Self {
            quic,
            connected_to: None,
            duplicates: Duplicates::default(),
            error: None,
            waker: None,
        }
    }

    /// Whether the handshake has completed.
    pub(super) fn is_connected(&self) -> bool {
        self.connected_to.is_some()
    }

    /// Why the connection has ended, if it has.
    pub(super) fn error(&self) -> Option<&ConnectionError> {
        self.error.as_ref()
    }

    /// Has `cx` woken when something happens to the connection, unless it has ended.
    pub(super) fn wait<T>(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, ConnectionError>> {
        if let Some(error) = &self.error {
            return Poll::Ready(Err(error.clone()));
        }
        if !self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.waker = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    pub(super) fn close(&mut self) {
        if self.error.is_none() {
            self.fail(ConnectionError::LocallyClosed);
            self.quic.close(Instant::now(), 0u8.into(), Default::default());
        }
    }

    /// Sends a turn's packets, and says whether there may be more. What the kernel has no room
    /// for is left in `unsent`.
    pub(super) fn transmit(
        &mut self,
        now: Instant,
        socket: &Socket,
        unsent: &mut Option<(Transmit, Vec<u8>)>,
    ) -> bool {
        SEND_BUFFER.with_borrow_mut(|packets| {
            for _ in 0..SENDS {
                packets.clear();
                let segments = socket.segments(self.quic.current_mtu());
                let Some(transmit) = self.quic.poll_transmit(now, segments, packets) else {
                    return false;
                };
                if !socket.try_send(&transmit, packets) {
                    *unsent = Some((transmit, mem::take(packets)));
                    break;
                }
                let path = self.read_path();
                // QUIC limits what goes to an address that is not yet proved, and sees no copies.
                let is_proved = self.connected_to == Some(transmit.destination);
                if is_proved && self.duplicates.admit(now, transmit.size, path) {
                    socket.try_send(&transmit, packets);
                }
            }
            true
        })
    }

    fn read_path(&self) -> PathReading {
        PathReading {
            round_trip: self.quic.rtt(),
            least_round_trip: self.quic.min_rtt(),
            lost_packets: self.quic.stats().path.lost_packets,
        }
    }

    /// Wakes its task if anything has happened.
    pub(super) fn poll_events(&mut self) {
        while let Some(event) = self.quic.poll() {
            match event {
                Event::Connected => self.connected_to = Some(self.quic.remote_address()),
                Event::ConnectionLost { reason } => self.fail(reason),
                _ => {}
            }
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(super) fn fail(&mut self, error: ConnectionError) {
        self.error.get_or_insert(error);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
