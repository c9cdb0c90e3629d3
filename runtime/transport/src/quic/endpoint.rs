//! A bound socket, the task that runs it, and the connection attempts that reach it.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    task::{Poll, ready},
    time::Instant,
};

use antidote::Mutex;
use mirrornet_common::SecretKey;
use quinn_proto::{ClientConfig, ConnectionError};
use tokio::time::sleep_until;

use super::{
    config::{agent_endpoint_config, relay_endpoint_config, server_config},
    engine::Engine,
    socket::Socket,
    stream::QuicHandle,
};
use crate::settings::Settings;

/// Binds a relay's port.
pub(crate) fn listen(
    address: SocketAddr,
    key: &SecretKey,
    tls: Arc<rustls::ServerConfig>,
    settings: &Settings,
) -> io::Result<Endpoint> {
    let socket = Socket::bind(address)?;
    let address = socket.local_addr()?;
    let engine =
        Engine::new(socket, relay_endpoint_config(key), Some(server_config(tls, settings)));
    let engine = Arc::new(Mutex::new(engine));
    tokio::spawn(drive(StopOnDrop(engine.clone()), |_| false));
    Ok(Endpoint { engine, address })
}

/// Dials `peer` from a socket of its own, which lasts as long as the connection. If `peer` is on
/// loopback, the network cannot reach that socket.
pub(crate) fn connect(peer: SocketAddr, config: ClientConfig) -> io::Result<QuicHandle> {
    let local: IpAddr = match (peer.is_ipv4(), peer.ip().is_loopback()) {
        (true, true) => Ipv4Addr::LOCALHOST.into(),
        (true, false) => Ipv4Addr::UNSPECIFIED.into(),
        (false, true) => Ipv6Addr::LOCALHOST.into(),
        (false, false) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let mut engine = Engine::new(Socket::bind((local, 0).into())?, agent_endpoint_config(), None);
    let id = engine.connect(peer, config).map_err(io::Error::other)?;
    let engine = Arc::new(Mutex::new(engine));
    tokio::spawn(drive(StopOnDrop(engine.clone()), Engine::is_idle));
    Ok(QuicHandle::new(engine, id))
}

/// A relay's port. Dropping it closes the socket, with no word to any peer.
pub(crate) struct Endpoint {
    engine: Arc<Mutex<Engine>>,
    address: SocketAddr,
}

impl Endpoint {
    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The next attempt, or `None` if the socket has failed.
    pub(crate) async fn accept(&self) -> Option<Incoming> {
        tokio::task::coop::consume_budget().await;
        poll_fn(|cx| {
            let attempt = ready!(self.engine.lock().poll_incoming(cx));
            Poll::Ready(attempt.map(|attempt| Incoming {
                address: attempt.remote_address(),
                is_validated: attempt.remote_address_validated(),
                attempt: Some(Box::new(attempt)),
                engine: self.engine.clone(),
            }))
        })
        .await
    }

    pub(crate) fn stop_accepting(&self) {
        self.engine.lock().stop_accepting();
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
    pub is_validated: bool,
    attempt: Option<Box<quinn_proto::Incoming>>,
    engine: Arc<Mutex<Engine>>,
}

impl Incoming {
    pub(crate) fn accept(mut self) -> Result<QuicHandle, ConnectionError> {
        let attempt = *self.attempt.take().expect("only its last method takes it");
        let id = self.engine.lock().accept(attempt)?;
        Ok(QuicHandle::new(self.engine.clone(), id))
    }

    /// Asks its sender to prove its address.
    pub(crate) fn retry(mut self) {
        let attempt = *self.attempt.take().expect("only its last method takes it");
        self.engine.lock().retry(attempt);
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt.take() {
            self.engine.lock().refuse(*attempt);
        }
    }
}

/// Stops an engine however its task ends, so that nobody waits on one that nothing runs.
struct StopOnDrop(Arc<Mutex<Engine>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.lock().stop();
    }
}

/// Runs an engine until it stops or `is_done`.
async fn drive(engine: StopOnDrop, is_done: fn(&Engine) -> bool) {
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
