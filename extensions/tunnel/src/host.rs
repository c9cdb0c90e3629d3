//! Hosts and ports as people and HTTP clients write them.

use std::{
    fmt,
    net::{Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

/// A TCP address, which is not resolved yet. A port alone is that port on loopback.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    /// In lower case, and in brackets if it is an IPv6 address.
    host: String,
    port: u16,
}

impl HostPort {
    /// The port, which may be 0.
    pub fn port(&self) -> u16 {
        self.port
    }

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
    pub(crate) fn new(text: &str) -> Self {
        if text.contains('/') { Self::Url } else { Self::Other }
    }
}

fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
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
}
