//! A connection attempt that has reached a relay, and its handshake.

use std::{io, net::SocketAddr, sync::Arc};

use quinn::ConnectionError;
use rustls::ServerConfig;

use crate::{
    connection::Connection,
    failure::quoted,
    quic::{self, QuicStream},
    settings::Settings,
    tcp::{self, TcpStream},
};

pub(crate) enum Incoming {
    Quic(quic::Incoming),
    Tcp(tcp::Incoming),
}

impl Incoming {
    pub(crate) fn address(&self) -> SocketAddr {
        match self {
            Self::Quic(incoming) => incoming.address,
            Self::Tcp(incoming) => incoming.address,
        }
    }

    /// Completes the handshake. A failure has a printable reason, unless the peer merely left, as
    /// an agent that dials several ways does from all but one.
    pub(crate) async fn establish(
        self,
        tls: &Arc<ServerConfig>,
        settings: &Settings,
    ) -> Result<Connection, Option<String>> {
        match self {
            Self::Quic(incoming) => {
                match async { QuicStream::establish(incoming.accept()?).await }.await {
                    Ok(stream) => Ok(Connection::Quic(stream)),
                    Err(ConnectionError::TransportError(error)) => Err(Some(quoted(&error))),
                    Err(_) => Err(None),
                }
            }
            Self::Tcp(incoming) => {
                match Box::pin(TcpStream::accept(incoming, tls.clone(), settings)).await {
                    Ok(stream) => Ok(Connection::Tcp(Box::new(stream))),
                    Err(error) => {
                        Err((error.kind() == io::ErrorKind::InvalidData).then(|| quoted(&error)))
                    }
                }
            }
        }
    }
}
