//! A network of the relays r1 and r2, and the cluster r3.

use std::{env, fs, path::PathBuf};

use rustix::process::Signal;
use serde_json::Value;

use super::raw::Raw;
use crate::harness::{Mirror, Net, Process, skipped_for_want_of, until};

pub struct Rig {
    pub nodes: Vec<Option<Process>>,
    pub net: Net,
    server: PathBuf,
}

impl Rig {
    /// A running cluster of `nodes`, with no relay started. `None` without `nats-server`.
    pub fn start(net: Net, nodes: u16) -> Option<Self> {
        let mut rig = Self::without_streams(net, nodes)?;
        rig.set_up();
        rig.nodes.iter_mut().flatten().for_each(|node| assert!(node.is_running()));
        Some(rig)
    }

    pub fn without_streams(net: Net, nodes: u16) -> Option<Self> {
        let mut rig =
            Self { server: find_server()?, nodes: Vec::new(), net: with_cluster(net, nodes) };
        rig.nodes.resize_with(nodes.into(), || None);
        (0..nodes.into()).for_each(|node| rig.start_node(node));
        Some(rig)
    }

    pub fn set_up(&self) {
        self.net.mirror("nats setup --as r3 --timeout 100s").exits(0);
    }

    pub fn start_node(&mut self, node: usize) {
        self.configure(node);
        let command = Mirror::program(&self.server, self.net.dir());
        let mut process = command.args(&format!("--config node{node}.conf")).start();
        process.says("Server is ready");
        self.nodes[node] = Some(process);
    }

    /// What the manual says to do when the topology's agents have changed.
    pub fn reconfigure(&self) {
        for at in (0..self.nodes.len()).filter(|&at| self.nodes[at].is_some()) {
            self.reload(at);
        }
        self.set_up();
    }

    pub fn reload(&self, at: usize) {
        let node = self.nodes[at].as_ref().unwrap();
        let reloads = || node.log().matches("Reloaded server configuration").count();
        self.configure(at);
        for done in reloads()..reloads() + 2 {
            node.signal(Signal::HUP);
            until("a reload", || reloads() > done);
        }
    }

    /// Logs in as an agent, or with r3's key as the operator.
    pub fn raw(&self, name: &str) -> Raw {
        self.log_in(name, None).unwrap()
    }

    pub fn log_in(&self, name: &str, certificate: Option<Vec<u8>>) -> Result<Raw, String> {
        let node = self.nodes.iter().position(Option::is_some).unwrap() as u16;
        Raw::log_in(&self.net, self.net.port(3 + node), name, certificate)
    }

    pub fn info(&self, stream: &str) -> Value {
        self.raw("r3").ask(&format!("$JS.API.STREAM.INFO.mirror1_{stream}"), "").json()
    }

    /// The place in `nodes` of a stream's leader.
    pub fn leader(&self, stream: &str) -> usize {
        let name = self.info(stream)["cluster"]["leader"].as_str().unwrap().to_owned();
        name.strip_prefix("r3-").unwrap().parse::<usize>().unwrap() - 1
    }

    /// Has a stream's leaders step down, until the one that it has will do.
    pub fn elect(&self, stream: &str, will_do: impl Fn(usize) -> bool) {
        until("the right leader", || {
            let is_elected = will_do(self.leader(stream));
            if !is_elected {
                self.raw("r3").ask(&format!("$JS.API.STREAM.LEADER.STEPDOWN.mirror1_{stream}"), "");
                // This waits for every stream to have a leader.
                self.set_up();
            }
            is_elected
        });
    }

    pub fn holds(&self, stream: &str, count: u64) -> bool {
        self.info(stream)["state"]["messages"] == count
    }

    pub fn configure(&self, node: usize) {
        let peers = (0..self.nodes.len() as u16).map(|at| self.net.port(8 + at));
        let peers: Vec<_> = peers.map(|port| format!("127.0.0.1:{port}")).collect();
        let words = format!("nats config --as r3 --node {} --peers {}", node + 1, peers.join(","));
        let config = self.net.mirror(&words).exits(0).text();
        fs::write(self.net.path(&format!("node{node}.conf")), config).unwrap();
    }
}

/// Turns r3 of three relays into a cluster.
pub fn with_cluster(net: Net, nodes: u16) -> Net {
    let address = |at: u16| format!("\"127.0.0.1:{}\"", net.port(3 + at));
    let listed = (0..nodes).map(address).collect::<Vec<_>>().join(", ");
    let was = format!("address = {}", address(0));
    let is = format!("kind = 'nats'\nnodes = [{listed}]");
    edit(&net, &was, &is);
    net
}

pub fn edit(net: &Net, was: &str, is: &str) {
    let text = fs::read_to_string(net.path("topology.toml")).unwrap();
    assert!(text.contains(was), "{was:?} is not in {text}");
    fs::write(net.path("topology.toml"), text.replacen(was, is, 1)).unwrap();
}

pub fn find_server() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = dirs.map(|dir| dir.join("nats-server")).find(|file| file.is_file());
    if found.is_none() {
        skipped_for_want_of("nats-server");
    }
    found
}
