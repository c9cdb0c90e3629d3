//! One connection, for a program that reads and writes it by itself.

use std::sync::Arc;

use mirrornet_agent::Agent;
use mirrornet_common::Address;
use tokio_util::sync::CancellationToken;

use crate::{
    dialer::SessionOpener,
    error::{ConnectionError, TunnelError},
    options::TunnelOptions,
    stream::Stream,
    wire::ResetCause,
};

/// Opens one connection to the server at `to`, and gives it to `carry`, or else says why there is
/// none. The server is told when `carry` has ended, or `stop` has cut it short and left `None`.
pub async fn dial<T>(
    agent: Arc<Agent>,
    to: Address,
    options: TunnelOptions,
    stop: &CancellationToken,
    carry: impl AsyncFnOnce(Result<Connection, ConnectionError>) -> T,
) -> Result<Option<T>, TunnelError> {
    let opener = SessionOpener::new(agent, to, options, 1);
    let stop = stop.child_token();
    let session = async {
        let _stops_the_connection = stop.drop_guard_ref();
        opener.run(&stop).await
    };
    let connection = async {
        let _stops_the_session = stop.drop_guard_ref();
        // A stop also resets the connection, which `carry` would take for a fault.
        tokio::select! {
            biased;
            () = stop.cancelled() => None,
            carried = async { carry(opener.open().await.map(Connection)).await } => Some(carried),
        }
    };
    let (session, carried) = tokio::join!(session, connection);
    session.map(|()| carried)
}

/// One end of a connection. Dropping it before both directions have finished resets it.
pub struct Connection(pub(crate) Stream);

impl Connection {
    /// The next bytes, or `None` once the other end has finished. Bytes that came before a reset
    /// come before its error. Cancelling the wait loses none.
    pub async fn recv(&self) -> Result<Option<Vec<u8>>, ConnectionError> {
        match self.0.recv().await {
            Ok(block) => Ok(block),
            // A command that has exited resets whatever it is still sent, and its output is whole.
            Err(_) if self.has_command_exited() => Ok(None),
            Err(_) => Err(self.failure().await),
        }
    }

    /// Sends `bytes`, as fast as the other end reads. One task may send at a time.
    pub async fn send(&self, bytes: &[u8]) -> Result<(), ConnectionError> {
        match self.0.send(bytes).await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.failure().await),
        }
    }

    /// Says that nothing more follows, and waits until the other end has all that was sent.
    pub async fn finish(&self) -> Result<(), ConnectionError> {
        if self.0.finish_and_wait().await {
            return Ok(());
        }
        // A connection that both ends have finished outlives its session without a reset.
        let closed = || ConnectionError::Reset("the other end has left".into());
        Err(self.0.flow.why_reset().unwrap_or_else(closed))
    }

    /// Whether the other end is a command that has exited with success, and so reads no more.
    pub fn has_command_exited(&self) -> bool {
        self.0.leads_to_command() && self.0.flow.has_peer_finished()
    }

    /// Waits until the connection is reset.
    pub async fn failure(&self) -> ConnectionError {
        self.0.flow.was_reset().await;
        self.0.flow.why_reset().expect("it was reset")
    }

    /// Tells the caller that the server has reached its upstream.
    pub fn confirm(&self) {
        self.0.confirm();
    }

    /// Tells the caller that the server cannot reach its upstream.
    pub fn refuse(self) {
        self.0.reset(ResetCause::NO_UPSTREAM);
    }
}
