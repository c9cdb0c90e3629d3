//! Hosts and ports as people and HTTP clients write them, and which of them a proxy leads to.

use std::{
    collections::BTreeMap,
    fmt,
    net::{Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use mirrornet_common::Address;

/// A TCP address, which is not resolved yet. A port alone is that port on loopback.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    /// In lower case, and in brackets if it is an IPv6 address.
    host: String,
    /// The port, which may be 0.
    pub port: u16,
}

impl HostPort {
    /// Reads `HOST:PORT`, or `HOST` if there is a default port.
    pub(crate) fn with_default(text: &str, default: Option<u16>) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, number(port)?),
            None => (text, default?),
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inside) => format!("[{}]", inside.parse::<Ipv6Addr>().ok()?),
            None => {
                let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
                let is_name = (1..=254).contains(&host.len()) && host.bytes().all(allowed);
                is_name.then(|| host.to_ascii_lowercase())?
            }
        };
        Some(Self { host, port })
    }
}

impl FromStr for HostPort {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        let local = number(text).map(|port| Self { host: Ipv4Addr::LOCALHOST.to_string(), port });
        local.or_else(|| Self::with_default(text, None)).ok_or_else(|| BadHost::new(text))
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Text that is not a host and a port.
#[derive(Debug, thiserror::Error)]
pub enum BadHost {
    /// It has a slash, so it is probably a URL.
    #[error("give the host and the port alone, with no scheme or path, as in localhost:8000")]
    Url,
    /// The host or the port is missing, or is not valid.
    #[error("write a host and a port up to 65535, as in localhost:8000 or [::1]:8000")]
    Other,
}

impl BadHost {
    fn new(text: &str) -> Self {
        if text.contains('/') { Self::Url } else { Self::Other }
    }
}

fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// The hosts that a proxy serves, each with its tunnel's address.
#[derive(Debug)]
pub struct Hosts(BTreeMap<HostPort, Address>);

impl Hosts {
    /// Fails with a host that is given two different addresses.
    pub fn new(mappings: impl IntoIterator<Item = Mapping>) -> Result<Self, HostPort> {
        let mut hosts = BTreeMap::new();
        for Mapping { from, to } in mappings {
            for host in from {
                if hosts.insert(host.clone(), to.clone()).is_some_and(|other| other != to) {
                    return Err(host);
                }
            }
        }
        Ok(Self(hosts))
    }

    pub(crate) fn get(&self, host: &HostPort) -> Option<&Address> {
        self.0.get(host)
    }

    /// Each address once.
    pub(crate) fn addresses(&self) -> Vec<&Address> {
        let mut addresses: Vec<_> = self.0.values().collect();
        addresses.sort();
        addresses.dedup();
        addresses
    }
}

/// `HOST:PORT=ADDRESS`, or `HOST=ADDRESS` for ports 80 and 443.
#[derive(Clone, Debug)]
pub struct Mapping {
    from: [HostPort; 2],
    to: Address,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write HOST:PORT=AGENT/INBOX, as in localhost:8000=bob/tools";
        let (host, to) = text.split_once('=').ok_or(form)?;
        let on = |port| {
            let parsed = host.parse().ok().or_else(|| HostPort::with_default(host, Some(port)));
            parsed.ok_or_else(|| BadHost::new(host).to_string())
        };
        let to = to.parse::<Address>().map_err(|error| error.to_string())?;
        Ok(Self { from: [on(80)?, on(443)?], to })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_are_equal_and_a_bare_port_is_loopback() {
        for (text, plain) in [
            ("8000", "127.0.0.1:8000"),
            ("Tools.Example:080", "tools.example:80"),
            ("[0:0::1]:1", "[::1]:1"),
        ] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), plain);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for bad in ["", "a", ":80", "a:", "a:65536", "a:+1", "::1:80", "[::1]", "u@a:1", "a\n:1"] {
            assert!(matches!(bad.parse::<HostPort>(), Err(BadHost::Other)), "{bad:?}");
        }
        assert!(matches!("http://a:80/".parse::<HostPort>(), Err(BadHost::Url)));
    }

    fn hosts(mappings: &[&str]) -> Result<Hosts, HostPort> {
        Hosts::new(mappings.iter().map(|mapping| mapping.parse().unwrap()))
    }

    #[test]
    fn a_host_without_a_port_stands_for_the_two_of_the_web_only() {
        let hosts = hosts(&["A.test=bob/a", "b.test:81=bob/b", "82=bob/b"]).unwrap();
        let to = |host: &str| hosts.get(&host.parse().unwrap()).map(Address::to_string);
        assert_eq!(to("a.test:80").unwrap(), "bob/a");
        assert_eq!(to("a.TEST:443").unwrap(), "bob/a");
        assert_eq!(to("b.test:81").unwrap(), "bob/b");
        assert_eq!(to("127.0.0.1:82").unwrap(), "bob/b");
        assert_eq!((to("a.test:81"), to("b.test:80"), to("x.a.test:80")), (None, None, None));
        assert_eq!(hosts.addresses().len(), 2);
    }

    #[test]
    fn a_host_cannot_lead_to_two_addresses() {
        let clash = hosts(&["a.test=bob/a", "a.test:443=bob/b"]).unwrap_err();
        assert_eq!(clash.to_string(), "a.test:443");
    }
}
