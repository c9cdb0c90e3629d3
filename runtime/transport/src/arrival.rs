//! A connection attempt that has reached a relay, and its handshake.

use std::{io, net::SocketAddr, sync::Arc};

use quinn::ConnectionError;
use rustls::ServerConfig;

use crate::{
    failure::quoted,
    quic::{self, QuicStream},
    settings::Settings,
    tcp::{self, TcpStream},
    wire::Wire,
};

pub(crate) enum Arrival {
    Quic(quic::Incoming),
    Tcp(tcp::Incoming),
}

impl Arrival {
    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Quic(incoming) => incoming.address,
            Self::Tcp(incoming) => incoming.address,
        }
    }

    /// A failure has printable words, unless the peer merely left: an agent that dials several
    /// ways drops all but one.
    pub async fn establish(
        self,
        tls: &Arc<ServerConfig>,
        settings: &Settings,
    ) -> Result<Wire, Option<String>> {
        match self {
            Self::Quic(incoming) => {
                match async { QuicStream::establish(incoming.accept()?).await }.await {
                    Ok(stream) => Ok(Wire::Quic(stream)),
                    Err(ConnectionError::TransportError(error)) => Err(Some(quoted(&error))),
                    Err(_) => Err(None),
                }
            }
            Self::Tcp(incoming) => {
                match Box::pin(TcpStream::accept(incoming, tls.clone(), settings)).await {
                    Ok(stream) => Ok(Wire::Tcp(Box::new(stream))),
                    Err(error) => {
                        Err((error.kind() == io::ErrorKind::InvalidData).then(|| quoted(&error)))
                    }
                }
            }
        }
    }
}
