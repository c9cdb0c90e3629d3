//! One socket's connections: it gives them their packets and their timers, and sends what they say.

use std::{
    cell::RefCell,
    collections::{BTreeSet, VecDeque},
    io, mem,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use quinn_proto::{
    ConnectionError, ConnectionHandle, DatagramEvent, EcnCodepoint, Event, Incoming, Transmit,
};

use super::socket::Socket;

/// The reads of the socket, and the sends for one connection, before others get a turn.
const READS: usize = 2;
const SENDS: usize = 16;
/// How soon a send is tried again when the kernel's buffer is full.
const RETRY: Duration = Duration::from_millis(1);

thread_local! {
    /// Shared by a thread's connections, so that an idle one has no buffer.
    static DEPARTURES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Engine {
    /// `None` once it has stopped, which frees the port whoever still holds a connection.
    socket: Option<Socket>,
    pub quic: quinn_proto::Endpoint,
    /// By handle. quinn keeps those dense, and uses one again once it is told that it has drained.
    peers: Vec<Option<Box<Peer>>>,
    pub incoming: VecDeque<Incoming>,
    /// Connections that may have something to do, each once.
    due: VecDeque<usize>,
    timers: BTreeSet<(Instant, usize)>,
    /// What the kernel had no room for. No connection sends until it has gone.
    held: Option<(Transmit, Vec<u8>)>,
    /// The task that calls `poll`, and when it will next do so unprompted.
    driver: Option<Waker>,
    next_poll: Option<Instant>,
    pub acceptor: Option<Waker>,
}

pub(super) struct Peer {
    pub quic: quinn_proto::Connection,
    pub connected: bool,
    pub error: Option<ConnectionError>,
    /// The one task that waits on it.
    pub waker: Option<Waker>,
    /// Whether anyone still has its handle, which must not be used again until they let go.
    owned: bool,
    drained: Option<quinn_proto::EndpointEvent>,
    is_due: bool,
    timer: Option<Instant>,
}

impl Engine {
    pub(crate) fn new(socket: Socket, quic: quinn_proto::Endpoint) -> Self {
        Self {
            socket: Some(socket),
            quic,
            peers: Vec::new(),
            incoming: VecDeque::new(),
            due: VecDeque::new(),
            timers: BTreeSet::new(),
            held: None,
            driver: None,
            next_poll: None,
            acceptor: None,
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.socket.is_none()
    }

    /// Whether every connection has drained and been let go.
    pub(crate) fn is_idle(&self) -> bool {
        self.quic.open_connections() == 0
    }

    /// Takes a new connection on, and sends its first packets.
    pub(crate) fn add(
        &mut self,
        ConnectionHandle(id): ConnectionHandle,
        quic: quinn_proto::Connection,
    ) {
        self.peers.resize_with(self.peers.len().max(id + 1), || None);
        self.peers[id] = Some(Box::new(Peer {
            quic,
            connected: false,
            error: self.is_stopped().then_some(ConnectionError::LocallyClosed),
            waker: None,
            owned: true,
            drained: None,
            is_due: false,
            timer: None,
        }));
        self.flush(id);
    }

    pub(crate) fn peer(&mut self, id: usize) -> &mut Peer {
        self.peers[id].as_mut().expect("a connection stays until it is let go")
    }

    /// Tells the peer that the connection is over, if it is not yet.
    pub(crate) fn close(&mut self, id: usize) {
        let peer = self.peer(id);
        if peer.error.is_none() {
            peer.fail(ConnectionError::LocallyClosed);
            peer.quic.close(Instant::now(), 0u8.into(), Default::default());
        }
        self.flush(id);
    }

    /// Closes a connection, and forgets it once it has drained.
    pub(crate) fn let_go(&mut self, id: usize) {
        self.peer(id).owned = false;
        self.close(id);
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    /// Closes the socket with no word to any peer.
    pub(crate) fn stop(&mut self) {
        self.socket = None;
        for peer in self.peers.iter_mut().flatten() {
            peer.fail(ConnectionError::LocallyClosed);
        }
        self.incoming.drain(..).for_each(|incoming| self.quic.ignore(incoming));
        [self.acceptor.take(), self.driver.take()].into_iter().flatten().for_each(Waker::wake);
    }

    /// Sends a packet that belongs to no connection. Its peer will ask again if it is lost.
    pub(crate) fn respond(&self, transmit: &Transmit, packet: &[u8]) {
        self.socket.as_ref().map(|socket| socket.try_send(transmit, packet));
    }

    /// Sends what a connection has to send, from the caller's own task.
    pub(crate) fn flush(&mut self, id: usize) {
        let now = Instant::now();
        self.serve(now, id);
        if self.deadline(now).is_some_and(|at| self.next_poll.is_none_or(|next| at < next)) {
            self.driver.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Does a turn's work, and says when to call again if nothing wakes `cx` first.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> io::Result<Option<Instant>> {
        let now = Instant::now();
        let more = self.receive(now, cx)?;
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.remove(&(at, id));
            let peer = self.peer(id);
            peer.timer = None;
            peer.quic.handle_timeout(now);
            self.mark_due(id);
        }
        let socket = self.socket.as_ref();
        self.held
            .take_if(|(transmit, packets)| socket.is_none_or(|s| s.try_send(transmit, packets)));
        for _ in 0..self.due.len() {
            let Some(id) = self.due.pop_front() else { break };
            self.peers[id].iter_mut().for_each(|peer| peer.is_due = false);
            self.serve(now, id);
        }
        self.driver.get_or_insert_with(|| cx.waker().clone());
        self.next_poll = if more { Some(now) } else { self.deadline(now) };
        Ok(self.next_poll)
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        let work = match self.held {
            Some(_) => Some(now + RETRY),
            None => (!self.due.is_empty()).then_some(now),
        };
        work.into_iter().chain(self.timers.first().map(|&(at, _)| at)).min()
    }

    /// Reads a turn's packets, and says whether there may be more.
    fn receive(&mut self, now: Instant, cx: &mut Context<'_>) -> io::Result<bool> {
        let Self { socket: Some(socket), quic, peers, incoming, due, acceptor, .. } = self else {
            return Ok(false);
        };
        let mut each = |meta: &quinn::udp::RecvMeta, packet| {
            let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
            let mut response = Vec::new();
            match quic.handle(now, meta.addr, meta.dst_ip, ecn, packet, &mut response) {
                Some(DatagramEvent::ConnectionEvent(ConnectionHandle(id), event)) => {
                    // Another thread may have accepted it, and not added it yet.
                    let peer = peers.get_mut(id).and_then(Option::as_mut);
                    let Some(peer) = peer.filter(|peer| peer.drained.is_none()) else { return };
                    peer.quic.handle_event(event);
                    due.extend((!mem::replace(&mut peer.is_due, true)).then_some(id));
                }
                Some(DatagramEvent::NewConnection(attempt)) => {
                    incoming.push_back(attempt);
                    acceptor.take().into_iter().for_each(Waker::wake);
                }
                Some(DatagramEvent::Response(transmit)) => {
                    socket.try_send(&transmit, &response);
                }
                None => {}
            }
        };
        for _ in 0..READS {
            if socket.poll_receive(cx, &mut each)? == Poll::Pending {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn mark_due(&mut self, id: usize) {
        if !mem::replace(&mut self.peer(id).is_due, true) {
            self.due.push_back(id);
        }
    }

    /// Carries out everything that a connection wants done.
    fn serve(&mut self, now: Instant, id: usize) {
        let Some(peer) = &mut self.peers[id] else { return };
        while let Some(event) = peer.quic.poll_endpoint_events() {
            if event.is_drained() {
                peer.drained = Some(event);
            } else if let Some(answer) = self.quic.handle_event(ConnectionHandle(id), event) {
                peer.quic.handle_event(answer);
            }
        }
        let unfinished = self.socket.as_ref().is_some_and(|socket| {
            self.held.is_some() || peer.transmit(now, socket, &mut self.held)
        });
        peer.report();
        // A timer that is early does no harm, so one that keeps receding is left alone.
        let gone = peer.drained.take_if(|_| !peer.owned);
        let timer = peer.quic.poll_timeout().into_iter().chain(peer.timer).min();
        let timer = timer.filter(|_| gone.is_none());
        if timer != peer.timer {
            mem::replace(&mut peer.timer, timer).map(|old| self.timers.remove(&(old, id)));
            self.timers.extend(timer.map(|at| (at, id)));
        }
        if let Some(drained) = gone {
            self.peers[id] = None;
            self.quic.handle_event(ConnectionHandle(id), drained);
        } else if unfinished {
            self.mark_due(id);
        }
    }
}

impl Peer {
    /// Sends a turn's packets, and says whether there may be more.
    fn transmit(
        &mut self,
        now: Instant,
        socket: &Socket,
        held: &mut Option<(Transmit, Vec<u8>)>,
    ) -> bool {
        DEPARTURES.with_borrow_mut(|packets| {
            for _ in 0..SENDS {
                packets.clear();
                let Some(transmit) = self.quic.poll_transmit(now, socket.segments(), packets)
                else {
                    return false;
                };
                if !socket.try_send(&transmit, packets) {
                    *held = Some((transmit, mem::take(packets)));
                    break;
                }
            }
            true
        })
    }

    /// Wakes its task if anything has happened.
    fn report(&mut self) {
        while let Some(event) = self.quic.poll() {
            match event {
                Event::Connected => self.connected = true,
                Event::ConnectionLost { reason } => self.fail(reason),
                _ => {}
            }
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    fn fail(&mut self, error: ConnectionError) {
        self.error.get_or_insert(error);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
