//! Works out where a relay listens, from the address that the topology gives for it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

/// How long a relay waits for its own host name to resolve.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a relay listens unless `--listen` says otherwise.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LocalAddress {
    pub listen: SocketAddr,
    /// Whether the topology's address is known to be one of this machine's.
    pub is_here: bool,
}

/// Takes a `host:port`, and returns `None` if it has no port, as when it is empty.
pub(crate) async fn resolve(address: &str) -> Option<LocalAddress> {
    if let Some(literal) = literal(address) {
        let is_here = is_here(literal.ip());
        let listen = if is_here { literal } else { wildcard(&[literal], literal.port()) };
        return Some(LocalAddress { listen, is_here });
    }
    let port = address.rsplit_once(':')?.1.parse().ok()?;
    let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(address)).await;
    let found: Vec<SocketAddr> = lookup.into_iter().flatten().flatten().collect();
    Some(for_host_name(&found, port))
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
fn for_host_name(found: &[SocketAddr], port: u16) -> LocalAddress {
    let shows_no_family = found.iter().all(|one| one.ip().to_canonical().is_loopback());
    let listen = match shows_no_family && UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() {
        true => (Ipv6Addr::UNSPECIFIED, port).into(),
        false => wildcard(found, port),
    };
    LocalAddress { listen, is_here: found.iter().any(|one| is_here(one.ip())) }
}

fn is_here(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || UdpSocket::bind((ip, 0)).is_ok()
}

fn wildcard(dialled: &[SocketAddr], port: u16) -> SocketAddr {
    if dialled.iter().any(SocketAddr::is_ipv6) {
        return (Ipv6Addr::UNSPECIFIED, port).into();
    }
    (Ipv4Addr::UNSPECIFIED, port).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local(listen: &str, is_here: bool) -> LocalAddress {
        LocalAddress { listen: listen.parse().unwrap(), is_here }
    }

    #[tokio::test]
    async fn loopback_is_never_widened() {
        assert_eq!(resolve("127.0.0.9:7").await, Some(local("127.0.0.9:7", true)));
        assert_eq!(resolve("[::1]:7").await, Some(local("[::1]:7", true)));
        assert_eq!(resolve("LocalHost:7").await, Some(local("127.0.0.1:7", true)));
        assert_eq!(resolve("r1.localhost:7").await, Some(local("127.0.0.1:7", true)));
    }

    #[test]
    fn a_name_that_means_loopback_or_nothing_here_is_served_on_every_address() {
        let own_name = for_host_name(&["127.0.1.1:7".parse().unwrap()], 7);
        assert!(own_name.listen.ip().is_unspecified() && own_name.is_here);
        let unresolved = for_host_name(&[], 7);
        assert!(unresolved.listen.ip().is_unspecified() && !unresolved.is_here);
    }

    #[tokio::test]
    async fn a_relay_behind_nat_or_a_name_listens_everywhere() {
        assert_eq!(resolve("203.0.113.9:7").await, Some(local("0.0.0.0:7", false)));
        assert_eq!(resolve("[2001:db8::9]:7").await, Some(local("[::]:7", false)));
        assert_eq!(resolve("").await, None);
    }
}
