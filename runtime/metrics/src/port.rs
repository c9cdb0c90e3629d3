//! Binds the metrics port, from an address as a person writes it.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
};

/// A socket that is bound and not yet served, so that a node can fail before it starts anything.
#[derive(Debug)]
pub struct Port {
    pub(crate) socket: tokio::net::TcpListener,
    pub(crate) address: SocketAddr,
}

/// Why there is no port for metrics.
#[derive(Debug, thiserror::Error)]
pub enum PortError {
    /// This text is not an address, or its host has none.
    #[error(
        "{0:?} is no address for metrics ({1}): write a port, which is on 127.0.0.1, or a host \
         and a port, as in 0.0.0.0:9464 or [::]:9464"
    )]
    Address(String, io::Error),
    /// The system would not bind this address.
    #[error("cannot serve metrics on TCP {0}: {1}")]
    Bind(SocketAddr, io::Error),
}

impl Port {
    /// Binds `HOST:PORT`, or a port alone on loopback. It blocks while a name is looked up.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn bind(text: &str) -> Result<Self, PortError> {
        let found = resolve(text).map_err(|error| PortError::Address(text.into(), error))?;
        let mut failure = PortError::Address(text.into(), io::ErrorKind::NotFound.into());
        for address in found {
            match Self::at(address) {
                Ok(port) => return Ok(port),
                // Moving on to the name's next address would leave a scraper with either process.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    return Err(PortError::Bind(address, error));
                }
                Err(error) => failure = PortError::Bind(address, error),
            }
        }
        Err(failure)
    }

    fn at(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self { address: socket.local_addr()?, socket: socket.try_into()? })
    }
}

fn resolve(text: &str) -> io::Result<Vec<SocketAddr>> {
    match text.parse::<u16>() {
        Ok(port) => Ok(vec![(Ipv4Addr::LOCALHOST, port).into()]),
        Err(_) if text.starts_with(':') => Err(io::Error::other("it needs a host, or no colon")),
        Err(_) => Ok(text.to_socket_addrs()?.collect()),
    }
}
