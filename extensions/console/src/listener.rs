//! Binds the console's port, which is only ever on loopback.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::net::TcpListener;

use crate::access::Token;

/// A socket that is bound and not yet served, with the token that opens it.
pub struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) token: Token,
    address: SocketAddr,
}

/// Why there is no port for the console.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The text is not a port or an address.
    #[error("that is no address: write a port, or an address such as 127.0.0.1:8700 or [::1]:8700")]
    Address,
    /// Other machines could reach this address.
    #[error(
        "{0} is not on loopback, and the console has no TLS to keep its token and the mail from \
         the network\nTo see it from another machine, pass `--listen {port}` here, run `ssh -L \
         {port}:127.0.0.1:{port} THIS-HOST` there, and open the same link.",
        port = if .0.port() == 0 { 8700 } else { .0.port() }
    )]
    NotLoopback(SocketAddr),
    /// The system would not bind this address.
    #[error("cannot serve the console on TCP {0}: {1}")]
    Bind(SocketAddr, io::Error),
}

impl Listener {
    /// Binds `IP:PORT`, `localhost:PORT` or a port alone. No name is looked up.
    pub async fn bind(text: &str) -> Result<Self, ListenError> {
        let wanted = match text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
            Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
            Err(_) => text.parse().map_err(|_| ListenError::Address)?,
        };
        if !wanted.ip().is_loopback() {
            return Err(ListenError::NotLoopback(wanted));
        }
        let cannot_bind = |error| ListenError::Bind(wanted, error);
        let socket = TcpListener::bind(wanted).await.map_err(cannot_bind)?;
        let address = socket.local_addr().map_err(cannot_bind)?;
        Ok(Self { socket, token: Token::random(), address })
    }

    /// The page's address. Whoever has it, and can reach the port, can do all that the page does.
    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.token.as_str())
    }
}
