//! One socket's connections: it gives them their packets and their timers, and sends what they say.

use std::{
    collections::{BTreeSet, VecDeque},
    io, mem,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use quinn_proto::{
    ClientConfig, ConnectError, ConnectionError, ConnectionHandle, DatagramEvent, EcnCodepoint,
    EndpointConfig, EndpointEvent, Incoming, ServerConfig, Transmit,
};

use super::{socket::Socket, state::ConnectionState};

/// The reads of the socket before others get a turn.
const READS: usize = 2;
/// How soon a send is tried again when the kernel's buffer is full.
const RETRY: Duration = Duration::from_millis(1);

pub(super) struct Engine {
    /// `None` once it has stopped, which frees the port whoever still holds a connection.
    socket: Option<Socket>,
    quic: quinn_proto::Endpoint,
    /// By handle. quinn keeps those dense, and uses one again once it is told that it has drained.
    connections: Vec<Option<Box<Scheduled>>>,
    incoming: VecDeque<Incoming>,
    /// Connections that may have something to do, each once.
    due: VecDeque<usize>,
    timers: BTreeSet<(Instant, usize)>,
    /// What the kernel had no room for. No connection sends until it has gone.
    unsent: Option<(Transmit, Vec<u8>)>,
    /// The task that calls `poll`, and when it will next do so unprompted.
    driver: Option<Waker>,
    next_poll: Option<Instant>,
    /// The task that waits for `incoming`.
    acceptor: Option<Waker>,
}

/// A connection, and what the engine keeps to schedule it.
struct Scheduled {
    state: ConnectionState,
    /// Whether anyone still has its id, which must not be used again until they release it.
    is_owned: bool,
    drained: Option<EndpointEvent>,
    is_due: bool,
    timer: Option<Instant>,
}

impl Engine {
    pub(super) fn new(
        socket: Socket,
        config: EndpointConfig,
        server: Option<ServerConfig>,
    ) -> Self {
        let probe_mtu = !socket.may_fragment();
        let quic =
            quinn_proto::Endpoint::new(Arc::new(config), server.map(Arc::new), probe_mtu, None);
        Self {
            socket: Some(socket),
            quic,
            connections: Vec::new(),
            incoming: VecDeque::new(),
            due: VecDeque::new(),
            timers: BTreeSet::new(),
            unsent: None,
            driver: None,
            next_poll: None,
            acceptor: None,
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.socket.is_none()
    }

    /// Whether every connection has drained and been released.
    pub(super) fn is_idle(&self) -> bool {
        self.quic.open_connections() == 0
    }

    /// Starts a connection, and returns its id.
    pub(super) fn connect(
        &mut self,
        peer: SocketAddr,
        config: ClientConfig,
    ) -> Result<usize, ConnectError> {
        // The name is neither sent nor checked: the key is the identity.
        let (handle, quic) = self.quic.connect(Instant::now(), config, peer, "relay")?;
        Ok(self.add(handle, quic))
    }

    /// The next connection attempt, or `None` once the engine has stopped.
    pub(super) fn poll_incoming(&mut self, cx: &mut Context<'_>) -> Poll<Option<Incoming>> {
        if self.incoming.is_empty() && !self.is_stopped() {
            self.acceptor = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.incoming.pop_front())
    }

    /// Starts the handshake of an attempt, and returns the connection's id.
    pub(super) fn accept(&mut self, attempt: Incoming) -> Result<usize, ConnectionError> {
        let mut response = Vec::new();
        match self.quic.accept(attempt, Instant::now(), &mut response, None) {
            Ok((handle, quic)) => Ok(self.add(handle, quic)),
            Err(error) => {
                error.response.inspect(|transmit| self.respond(transmit, &response));
                Err(error.cause)
            }
        }
    }

    pub(super) fn retry(&mut self, attempt: Incoming) {
        let mut response = Vec::new();
        match self.quic.retry(attempt, &mut response) {
            Ok(transmit) => self.respond(&transmit, &response),
            Err(retried_before) => self.quic.ignore(retried_before.into_incoming()),
        }
    }

    pub(super) fn refuse(&mut self, attempt: Incoming) {
        let mut response = Vec::new();
        let transmit = self.quic.refuse(attempt, &mut response);
        self.respond(&transmit, &response);
    }

    pub(super) fn stop_accepting(&mut self) {
        self.quic.set_server_config(None);
    }

    /// Adds a connection, and sends its first packets.
    fn add(
        &mut self,
        ConnectionHandle(id): ConnectionHandle,
        quic: quinn_proto::Connection,
    ) -> usize {
        let mut state = ConnectionState::new(quic);
        if self.is_stopped() {
            state.fail(ConnectionError::LocallyClosed);
        }
        let scheduled =
            Scheduled { state, is_owned: true, drained: None, is_due: false, timer: None };
        self.connections.resize_with(self.connections.len().max(id + 1), || None);
        self.connections[id] = Some(Box::new(scheduled));
        self.flush(id);
        id
    }

    pub(super) fn state(&mut self, id: usize) -> &mut ConnectionState {
        &mut self.scheduled(id).state
    }

    fn scheduled(&mut self, id: usize) -> &mut Scheduled {
        self.connections[id].as_mut().expect("a connection stays until it is released")
    }

    /// Tells the peer that the connection is over, if it is not yet.
    pub(super) fn close(&mut self, id: usize) {
        self.state(id).close();
        self.flush(id);
    }

    /// Closes a connection, and forgets it once it has drained.
    pub(super) fn release(&mut self, id: usize) {
        self.scheduled(id).is_owned = false;
        self.close(id);
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    /// Closes the socket with no word to any peer.
    pub(super) fn stop(&mut self) {
        self.socket = None;
        for connection in self.connections.iter_mut().flatten() {
            connection.state.fail(ConnectionError::LocallyClosed);
        }
        self.incoming.drain(..).for_each(|incoming| self.quic.ignore(incoming));
        [self.acceptor.take(), self.driver.take()].into_iter().flatten().for_each(Waker::wake);
    }

    /// Sends a packet that belongs to no connection. Its peer will ask again if it is lost.
    fn respond(&self, transmit: &Transmit, packet: &[u8]) {
        self.socket.as_ref().map(|socket| socket.try_send(transmit, packet));
    }

    /// Sends what a connection has to send, from the caller's own task.
    pub(super) fn flush(&mut self, id: usize) {
        let now = Instant::now();
        self.advance(now, id);
        if self.deadline(now).is_some_and(|at| self.next_poll.is_none_or(|next| at < next)) {
            self.driver.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Does a turn's work, and says when to call again if nothing wakes `cx` first.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> io::Result<Option<Instant>> {
        let now = Instant::now();
        let more = self.receive(now, cx)?;
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.remove(&(at, id));
            let connection = self.scheduled(id);
            connection.timer = None;
            connection.state.quic.handle_timeout(now);
            self.mark_due(id);
        }
        let socket = self.socket.as_ref();
        self.unsent
            .take_if(|(transmit, packets)| socket.is_none_or(|s| s.try_send(transmit, packets)));
        for _ in 0..self.due.len() {
            let Some(id) = self.due.pop_front() else { break };
            self.connections[id].iter_mut().for_each(|connection| connection.is_due = false);
            self.advance(now, id);
        }
        self.driver.get_or_insert_with(|| cx.waker().clone());
        self.next_poll = if more { Some(now) } else { self.deadline(now) };
        Ok(self.next_poll)
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        let work = match self.unsent {
            Some(_) => Some(now + RETRY),
            None => (!self.due.is_empty()).then_some(now),
        };
        work.into_iter().chain(self.timers.first().map(|&(at, _)| at)).min()
    }

    /// Reads a turn's packets, and says whether there may be more.
    fn receive(&mut self, now: Instant, cx: &mut Context<'_>) -> io::Result<bool> {
        let Self { socket: Some(socket), quic, connections, incoming, due, acceptor, .. } = self
        else {
            return Ok(false);
        };
        let mut each = |meta: &quinn::udp::RecvMeta, packet| {
            let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
            let mut response = Vec::new();
            match quic.handle(now, meta.addr, meta.dst_ip, ecn, packet, &mut response) {
                Some(DatagramEvent::ConnectionEvent(ConnectionHandle(id), event)) => {
                    let connection = connections.get_mut(id).and_then(Option::as_mut);
                    let Some(connection) =
                        connection.filter(|connection| connection.drained.is_none())
                    else {
                        return;
                    };
                    connection.state.quic.handle_event(event);
                    due.extend((!mem::replace(&mut connection.is_due, true)).then_some(id));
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
        if !mem::replace(&mut self.scheduled(id).is_due, true) {
            self.due.push_back(id);
        }
    }

    /// Carries out everything that a connection wants done.
    fn advance(&mut self, now: Instant, id: usize) {
        let Some(connection) = &mut self.connections[id] else { return };
        while let Some(event) = connection.state.quic.poll_endpoint_events() {
            if event.is_drained() {
                connection.drained = Some(event);
            } else if let Some(answer) = self.quic.handle_event(ConnectionHandle(id), event) {
                connection.state.quic.handle_event(answer);
            }
        }
        let unfinished = self.socket.as_ref().is_some_and(|socket| {
            self.unsent.is_some() || connection.state.transmit(now, socket, &mut self.unsent)
        });
        connection.state.poll_events();
        // A timer that is early does no harm, so one that keeps receding is left alone.
        let gone = connection.drained.take_if(|_| !connection.is_owned);
        let timer = connection.state.quic.poll_timeout().into_iter().chain(connection.timer).min();
        let timer = timer.filter(|_| gone.is_none());
        if timer != connection.timer {
            mem::replace(&mut connection.timer, timer).map(|old| self.timers.remove(&(old, id)));
            self.timers.extend(timer.map(|at| (at, id)));
        }
        if let Some(drained) = gone {
            self.connections[id] = None;
            self.quic.handle_event(ConnectionHandle(id), drained);
        } else if unfinished {
            self.mark_due(id);
        }
    }
}
