//! What a server joins its connections to.

use std::{fmt::Display, io, time::Duration};

use mirrornet_common::{Address, Name, labels::Tier};
use tokio::{net::TcpStream, time::timeout};

use crate::{bridge, connection::Connection, host::HostPort, socket::Socket, wire::Features};

/// The far side of a [`Server`](crate::Server). `Display` names it in the log.
pub trait Upstream: Display + Send + Sync + 'static {
    /// What the server tells its callers about it.
    const FEATURES: Features;

    /// Carries one connection to its end, which must come soon after a reset. Reaching the upstream
    /// may take as long as `limit`.
    fn carry(
        &self,
        connection: Connection,
        caller: Caller,
        limit: Duration,
    ) -> impl Future<Output = io::Result<()>> + Send;
}

/// Who has opened a connection, as the relays' vote has proven it.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The agent.
    pub name: Name,
    /// The lowest of its tier in the topology and that of any source which it declared.
    pub tier: Tier,
    /// The server's address.
    pub to: Address,
}

/// A TCP server, whose name is resolved for each connection.
impl Upstream for HostPort {
    const FEATURES: Features = Features::NONE;

    async fn carry(&self, connection: Connection, _: Caller, limit: Duration) -> io::Result<()> {
        let dial = async {
            let tcp = timeout(limit, TcpStream::connect(self.to_string())).await;
            Socket::new(tcp.map_err(|_| io::ErrorKind::TimedOut)??)
        };
        let socket = tokio::select! {
            biased;
            error = connection.0.flow.was_reset() => return Err(error),
            socket = dial => socket,
        };
        match socket {
            Ok(socket) => {
                connection.confirm();
                bridge::join(socket, &connection.0).await
            }
            Err(error) => {
                tracing::warn!("cannot connect to the upstream {self}: {error}");
                connection.refuse();
                Err(error)
            }
        }
    }
}
