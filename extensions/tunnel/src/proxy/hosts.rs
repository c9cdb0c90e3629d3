//! Which hosts a proxy leads to.

use std::{collections::BTreeMap, str::FromStr};

use mirrornet_common::Address;

use crate::host::{BadHost, HostPort};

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
