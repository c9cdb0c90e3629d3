//! From a relay's address in the topology to one on this machine.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use mirrornet::Name;
use mirrornet_topology::{RelayKind, Topology};

/// How long a relay waits for its own host name to resolve.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a relay listens unless it is told.
#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub listen: SocketAddr,
    /// Whether the topology's address is known to be one of this machine's.
    pub is_here: bool,
}

/// Places a relay whose `host:port` is `address`. `None` if that has no port, as when it is empty.
pub async fn place(address: &str) -> Option<Placement> {
    if let Some(literal) = literal(address) {
        let is_here = is_here(literal.ip());
        let listen = if is_here { literal } else { everywhere(&[literal], literal.port()) };
        return Some(Placement { listen, is_here });
    }
    let port = address.rsplit_once(':')?.1.parse().ok()?;
    let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(address)).await;
    let found: Vec<SocketAddr> = lookup.into_iter().flatten().flatten().collect();
    Some(place_named(&found, port))
}

/// What to try when there are relays on loopback and each of them `is_down`. That is `None` for
/// those of a set that was not tried.
pub fn hint(topology: &Topology, is_down: impl Fn(&Name) -> Option<bool>) -> Option<&'static str> {
    let local = topology
        .relays()
        .iter()
        .filter(|relay| relay.kind == RelayKind::Mirror && relay.is_on_loopback());
    let mut tried = local.filter_map(|relay| is_down(&relay.name)).peekable();
    (tried.peek().is_some() && tried.all(|is_down| is_down))
        .then_some("No relay on this machine answers. Start them with `mirror up`.")
}

/// An address that needs no lookup.
fn literal(address: &str) -> Option<SocketAddr> {
    let (host, port) = address.rsplit_once(':')?;
    if host.trim_end_matches('.').rsplit('.').next()?.eq_ignore_ascii_case("localhost") {
        return Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into());
    }
    address.parse().ok()
}

/// A name can come to mean another address, so its relay listens on all of them. It does so even if
/// the name means loopback here, as a machine's own does on Debian: others resolve it differently.
fn place_named(found: &[SocketAddr], port: u16) -> Placement {
    let shows_no_family = found.iter().all(|one| one.ip().to_canonical().is_loopback());
    let listen = match shows_no_family && UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() {
        true => (Ipv6Addr::UNSPECIFIED, port).into(),
        false => everywhere(found, port),
    };
    Placement { listen, is_here: found.iter().any(|one| is_here(one.ip())) }
}

fn is_here(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || UdpSocket::bind((ip, 0)).is_ok()
}

fn everywhere(dialled: &[SocketAddr], port: u16) -> SocketAddr {
    if dialled.iter().any(SocketAddr::is_ipv6) {
        return (Ipv6Addr::UNSPECIFIED, port).into();
    }
    (Ipv4Addr::UNSPECIFIED, port).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(listen: &str, is_here: bool) -> Placement {
        Placement { listen: listen.parse().unwrap(), is_here }
    }

    #[tokio::test]
    async fn loopback_is_never_widened() {
        assert_eq!(place("127.0.0.9:7").await, Some(placed("127.0.0.9:7", true)));
        assert_eq!(place("[::1]:7").await, Some(placed("[::1]:7", true)));
        assert_eq!(place("LocalHost:7").await, Some(placed("127.0.0.1:7", true)));
        assert_eq!(place("r1.localhost:7").await, Some(placed("127.0.0.1:7", true)));
    }

    #[test]
    fn a_name_that_means_loopback_or_nothing_here_is_served_on_every_address() {
        let own_name = place_named(&["127.0.1.1:7".parse().unwrap()], 7);
        assert!(own_name.listen.ip().is_unspecified() && own_name.is_here);
        let unresolved = place_named(&[], 7);
        assert!(unresolved.listen.ip().is_unspecified() && !unresolved.is_here);
    }

    #[tokio::test]
    async fn a_relay_behind_nat_or_a_name_listens_everywhere() {
        assert_eq!(place("203.0.113.9:7").await, Some(placed("0.0.0.0:7", false)));
        assert_eq!(place("[2001:db8::9]:7").await, Some(placed("[::]:7", false)));
        assert_eq!(place("").await, None);
    }
}
