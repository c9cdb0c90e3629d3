//! A bound socket, the task that runs it, and the connection attempts that reach it.

use std::{future::poll_fn, io, net::SocketAddr, pin::pin, sync::Arc, task::Poll, time::Instant};

use parking_lot::Mutex;
use quinn_proto::{ClientConfig, ConnectionError, EndpointConfig, ServerConfig};
use tokio::time::sleep_until;

use super::{QuicHandle, engine::Engine, socket::Socket};

/// A relay's port. Dropping it closes the socket, with no word to any peer.
pub(crate) struct Endpoint {
    engine: Arc<Mutex<Engine>>,
    address: SocketAddr,
}

impl Endpoint {
    pub(super) fn listen(
        address: SocketAddr,
        config: EndpointConfig,
        server: ServerConfig,
    ) -> io::Result<Self> {
        let socket = Socket::bind(address)?;
        let address = socket.local_addr()?;
        let engine = engine(socket, config, Some(server));
        tokio::spawn(drive(Stop(engine.clone()), |_| false));
        Ok(Self { engine, address })
    }

    /// Dials `peer` from a socket of its own, which lasts as long as the connection.
    pub(super) fn connect(
        local: SocketAddr,
        peer: SocketAddr,
        config: ClientConfig,
    ) -> io::Result<QuicHandle> {
        let engine = engine(Socket::bind(local)?, EndpointConfig::default(), None);
        // The name is neither sent nor checked: the key is the identity.
        let dialled = engine.lock().quic.connect(Instant::now(), config, peer, "relay");
        let connection = QuicHandle::new(engine.clone(), dialled.map_err(io::Error::other)?);
        tokio::spawn(drive(Stop(engine), Engine::is_idle));
        Ok(connection)
    }

    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The next attempt, or `None` if the socket has failed.
    pub(crate) async fn accept(&self) -> Option<Incoming> {
        tokio::task::coop::consume_budget().await;
        poll_fn(|cx| {
            let mut engine = self.engine.lock();
            let attempt = engine.incoming.pop_front().map(Box::new);
            if attempt.is_none() && !engine.is_stopped() {
                engine.acceptor = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(attempt.map(|attempt| Incoming {
                address: attempt.remote_address(),
                is_proven: attempt.remote_address_validated(),
                attempt: Some(attempt),
                engine: self.engine.clone(),
            }))
        })
        .await
    }

    pub(crate) fn stop_accepting(&self) {
        self.engine.lock().quic.set_server_config(None);
    }

    /// A way to close the socket as a crash would.
    #[cfg(test)]
    pub(crate) fn killer(&self) -> impl FnOnce() + use<> {
        let engine = self.engine.clone();
        move || engine.lock().stop()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.engine.lock().stop();
    }
}

/// A connection attempt. Dropping it refuses it.
pub(crate) struct Incoming {
    pub address: SocketAddr,
    /// Whether its sender has shown that it receives at that address.
    pub is_proven: bool,
    attempt: Option<Box<quinn_proto::Incoming>>,
    engine: Arc<Mutex<Engine>>,
}

impl Incoming {
    pub(crate) fn accept(mut self) -> Result<QuicHandle, ConnectionError> {
        let attempt = *self.attempt.take().expect("only its last method takes it");
        let mut response = Vec::new();
        let accepted = self.engine.lock().quic.accept(attempt, Instant::now(), &mut response, None);
        accepted.map(|accepted| QuicHandle::new(self.engine.clone(), accepted)).map_err(|error| {
            error.response.inspect(|transmit| self.engine.lock().respond(transmit, &response));
            error.cause
        })
    }

    /// Asks its sender to prove its address.
    pub(crate) fn retry(mut self) {
        let attempt = *self.attempt.take().expect("only its last method takes it");
        let mut engine = self.engine.lock();
        let mut response = Vec::new();
        match engine.quic.retry(attempt, &mut response) {
            Ok(transmit) => engine.respond(&transmit, &response),
            Err(retried_before) => engine.quic.ignore(retried_before.into_incoming()),
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            let mut engine = self.engine.lock();
            let mut response = Vec::new();
            let transmit = engine.quic.refuse(*attempt, &mut response);
            engine.respond(&transmit, &response);
        }
    }
}

fn engine(
    socket: Socket,
    config: EndpointConfig,
    server: Option<ServerConfig>,
) -> Arc<Mutex<Engine>> {
    let probe_mtu = !socket.may_fragment();
    let quic = quinn_proto::Endpoint::new(Arc::new(config), server.map(Arc::new), probe_mtu, None);
    Arc::new(Mutex::new(Engine::new(socket, quic)))
}

/// Stops an engine however its task ends, so that nobody waits on one that nothing runs.
struct Stop(Arc<Mutex<Engine>>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.lock().stop();
    }
}

/// Runs an engine until it stops or `is_done`.
async fn drive(engine: Stop, is_done: fn(&Engine) -> bool) {
    let mut timer = pin!(sleep_until(Instant::now().into()));
    let driven = poll_fn(|cx| {
        let mut engine = engine.0.lock();
        let next = engine.poll(cx)?;
        if engine.is_stopped() || is_done(&engine) {
            return Poll::Ready(io::Result::Ok(()));
        }
        drop(engine);
        let Some(next) = next else { return Poll::Pending };
        if next <= Instant::now() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if timer.is_elapsed() || next < timer.deadline().into_std() {
            timer.as_mut().reset(next.into());
        }
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    });
    if let Err(error) = driven.await {
        tracing::error!("a socket cannot be read: {error}");
    }
}
