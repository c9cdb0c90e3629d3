//! A node's configuration, and the files that it names.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use mirrornet_transport::pkcs8;
use zeroize::Zeroizing;

use super::{
    accounts::accounts,
    cluster::{Cluster, ClusterError},
    reloads::mapping,
};
use crate::{
    certificate::{self, pem},
    layout::token,
};

/// How far above its port for agents a node listens for the others, as 6222 is above 4222.
const PEER_OFFSET: u16 = 2000;

/// Makes a server sync before each answer. Version 2.9 has no such setting, and refuses a name that
/// it does not know unless that is used as a variable. So it is, in a line that the next overrides,
/// and one file serves every version, before an upgrade of the server and after.
const SYNC: &str = "  sync_interval: always
  store_dir: $sync_interval # Lets 2.9 skip the line above. The next line takes its place.
";

/// One server of a cluster.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its place in the route's `nodes`, from 1.
    pub number: usize,
    /// Where its certificates and streams are kept. It must be absolute.
    pub dir: PathBuf,
    /// What it binds for agents, if that is not to follow from its address.
    pub listen: Option<SocketAddr>,
    /// Where the nodes reach each other, in their order. If empty, 2000 above each one's port.
    pub peers: Vec<String>,
}

impl Node {
    /// The text for `nats-server --config`.
    pub fn config(&self, cluster: &Cluster) -> Result<String, ClusterError> {
        let name = &cluster.name;
        let number = self.number;
        let count = cluster.nodes.len();
        let listen = self.listen(cluster)?;
        let path = |file: &str| quoted(&self.dir.join(file));
        let cert = path("route.pem")?;
        let key = path("route.key")?;
        let logins = path("logins.pem")?;
        let route = token(name);
        let store = path(&format!("node{number}"))?;
        let identity = format!("cert_file: {cert}, key_file: {key}, timeout: 5");
        let connections = cluster.network.limits.connections.min(i32::MAX as u64);
        let mut text = format!(
            "# Node {number} of the MIRROR route {name}, from `mirror nats config`.\n\
             server_name: \"{route}-{number}\"\n\
             listen: \"{listen}\"\n\
             max_payload: 1048576\n\
             max_connections: {connections}\n\
             max_subscriptions: 16\n\
             write_deadline: \"30s\"\n\
             tls {{ {identity}, ca_file: {logins}, verify_and_map: true }}\n"
        );
        text += &format!("jetstream {{\n{SYNC}  store_dir: {store}\n");
        if count == 1 {
            // A lone server refuses an account that may outgrow it.
            let [disk, memory] = cluster.room();
            text += &format!("  max_file: {disk}\n  max_mem: {memory}\n}}\n");
        } else {
            let peers = self.peers(cluster)?;
            let routes: Vec<_> = peers.iter().map(|peer| format!("\"nats://{peer}\"")).collect();
            text += &format!(
                "}}\n\
                 cluster {{\n  name: \"{route}\"\n  listen: \"{}\"\n  advertise: \"{}\"\n  \
                 routes: [{}]\n  tls {{ {identity}, ca_file: {cert} }}\n}}\n",
                binding(&peers[number - 1])?,
                peers[number - 1],
                routes.join(", ")
            );
        }
        Ok(text + &accounts(cluster, &mapping(cluster)))
    }

    /// What it binds for agents.
    pub fn listen(&self, cluster: &Cluster) -> Result<SocketAddr, ClusterError> {
        let Some(address) = self.number.checked_sub(1).and_then(|at| cluster.nodes.get(at)) else {
            let count = cluster.nodes.len();
            let problem = format!("has nodes 1 to {count}, and no node {}", self.number);
            return Err(invalid(format!("{} {problem}", cluster.name)));
        };
        self.listen.map_or_else(|| binding(address), Ok)
    }

    /// The files that belong in the node's directory, by name. One is the route's secret key.
    pub fn files(&self, cluster: &Cluster) -> Result<[(&str, Zeroizing<String>); 3], ClusterError> {
        let peers = if cluster.nodes.len() > 1 { self.peers(cluster)? } else { Vec::new() };
        let hosts =
            cluster.nodes.iter().chain(&peers).map(|address| Ok(split(address)?.0.to_owned()));
        let mut hosts = hosts.collect::<Result<Vec<_>, _>>()?;
        hosts.sort();
        hosts.dedup();
        let route = certificate::server(&cluster.key, hosts)
            .map_err(|error| invalid(format!("cannot make the route's certificate: {error}")))?;
        let keys = cluster.agents.values().flatten().copied().chain([cluster.key.public()]);
        let logins: String = keys.map(|key| pem("CERTIFICATE", &certificate::login(key))).collect();
        Ok([
            ("route.key", pem("PRIVATE KEY", &pkcs8(&cluster.key)).into()),
            ("route.pem", pem("CERTIFICATE", &route).into()),
            ("logins.pem", logins.into()),
        ])
    }

    fn peers(&self, cluster: &Cluster) -> Result<Vec<String>, ClusterError> {
        if self.peers.len() == cluster.nodes.len() {
            return self.peers.iter().map(|peer| split(peer).map(|_| peer.clone())).collect();
        }
        if !self.peers.is_empty() {
            let nodes = format!("{}'s {} nodes", cluster.name, cluster.nodes.len());
            return Err(invalid(format!("--peers needs an address for each of {nodes}")));
        }
        let above = |address: &String| {
            let port = split(address)?.1.checked_add(PEER_OFFSET).ok_or_else(|| {
                invalid(format!(
                    "there is no port {PEER_OFFSET} above that of {address}: pass --peers"
                ))
            })?;
            Ok(format!("{}:{port}", address.rsplit_once(':').unwrap_or_default().0))
        };
        cluster.nodes.iter().map(above).collect()
    }
}

/// What to bind so as to be reached at `address`: everything, unless that is loopback.
fn binding(address: &str) -> Result<SocketAddr, ClusterError> {
    let (host, port) = split(address)?;
    let ip = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => ip,
        _ if host.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    Ok(SocketAddr::new(ip, port))
}

/// The host and port of an address that is inert between quotes.
fn split(address: &str) -> Result<(&str, u16), ClusterError> {
    let is_plain = address.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:[]".contains(&b));
    let parts = address.rsplit_once(':').filter(|(host, _)| is_plain && !host.is_empty());
    let parts = parts.and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or_else(|| invalid(format!("{address:?} is not HOST:PORT")))?;
    Ok((host.trim_matches(['[', ']']), port))
}

/// A path as a string of the configuration, in which only `\` and `"` mean anything.
fn quoted(path: &Path) -> Result<String, ClusterError> {
    let text = path.to_str().filter(|text| !text.chars().any(char::is_control));
    let text =
        text.ok_or_else(|| invalid(format!("{path:?} cannot be written in a configuration")))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

fn invalid(problem: String) -> ClusterError {
    ClusterError::Invalid(problem)
}
