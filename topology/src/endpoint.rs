//! Relays' addresses, reduced so that two spellings of one compare equal. Nothing is resolved.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use crate::wording::quoted;

/// A host and a port.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(crate) host: Host,
    port: u16,
}

impl Endpoint {
    /// Whether dialling the two can reach one socket.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let is_localhost = |host: &Host| match host {
            Host::Ip(ip) => *ip == Ipv4Addr::LOCALHOST || *ip == Ipv6Addr::LOCALHOST,
            Host::Localhost => true,
            Host::Named(_) => false,
        };
        let same_host = match (&self.host, &other.host) {
            (Host::Localhost, host) | (host, Host::Localhost) => is_localhost(host),
            (one, another) => one == another,
        };
        same_host && self.port == other.port
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let endpoint = match text.parse::<SocketAddr>() {
            Ok(socket) => {
                Some(Self { host: Host::Ip(socket.ip().to_canonical()), port: socket.port() })
            }
            Err(_) => named(text),
        };
        let problem = match endpoint {
            None => {
                "write a host and a port, as in \"relay.example.com:4433\", \
                     \"192.0.2.1:4433\" or \"[::1]:4433\""
            }
            Some(Self { port: 0, .. }) => "agents cannot dial port 0",
            Some(Self { host: Host::Ip(ip), .. }) if ip.is_unspecified() || ip.is_multicast() => {
                "give the address that agents dial; `mirror relay --listen` sets the one to bind"
            }
            Some(endpoint) => return Ok(endpoint),
        };
        Err(format!("{} is not a relay's address: {problem}", quoted(text)))
    }
}

fn named(text: &str) -> Option<Endpoint> {
    let (host, port) = text.rsplit_once(':')?;
    let port = port.parse().ok().filter(|_| !port.starts_with('+'))?;
    let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    let is_label = |label: &str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(allowed)
    };
    // A resolver reads `127.1` and `0x7f000001` as IP addresses, which would hide a repeat.
    let last = host.rsplit('.').next()?;
    let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    if host.len() > 253 || is_number || !host.split('.').all(is_label) {
        return None;
    }
    let host = if last == "localhost" { Host::Localhost } else { Host::Named(host) };
    Some(Endpoint { host, port })
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Ip(IpAddr),
    /// `localhost` or a name under it, which may stand for `127.0.0.1` or `::1`.
    Localhost,
    Named(String),
}

impl Host {
    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Self::Ip(ip) => ip.is_loopback(),
            Self::Localhost => true,
            Self::Named(_) => false,
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Localhost => f.pad("localhost"),
            Self::Named(name) => f.pad(name),
        }
    }
}
