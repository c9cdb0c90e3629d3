//! Addresses for servers that must be told where to listen, with ports that the system chose.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    process,
};

use socket2::{Domain, Socket, Type};

/// A loopback address that stays free for UDP and TCP, however often its server stops and starts.
///
/// Picking a free port and closing it would let the system give the port to another program. So the
/// port stays bound on 127.0.0.1, which keeps the system from giving it out, and the server listens
/// on the same port of another loopback address. That address is made from this process's id, so a
/// server that an earlier run left behind is not in the way.
pub struct ReservedAddress {
    udp: UdpSocket,
    _tcp: Socket,
}

impl ReservedAddress {
    /// Reserves a port until this is dropped.
    pub fn reserve() -> Self {
        let (udp, _tcp) = bind_udp_and_tcp();
        Self { udp, _tcp }
    }

    /// The host of every reserved address in this process.
    pub fn host() -> Ipv4Addr {
        // Linux routes all of 127.0.0.0/8 to loopback, and its process ids have at most 22 bits.
        Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() | process::id())
    }

    /// Where the server is to listen.
    pub fn get(&self) -> SocketAddr {
        (Self::host(), self.udp.local_addr().unwrap().port()).into()
    }
}

/// Binds one port of 127.0.0.1 for both protocols. TCP refuses connections until it listens.
pub(crate) fn bind_udp_and_tcp() -> (UdpSocket, Socket) {
    let attempt = |_| {
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let tcp = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        tcp.bind(&udp.local_addr().unwrap().into()).ok()?;
        Some((udp, tcp))
    };
    (0..1000).find_map(attempt).expect("no port of 127.0.0.1 is free for both UDP and TCP")
}
