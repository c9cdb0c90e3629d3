//! A network of the relays r1 and r2, and the cluster r3.

use std::path::PathBuf;

use mirrornet_harness::{Command, Net, Process, find_tool, until};
use rustix::process::Signal;
use serde_json::Value;

use super::raw_client::RawClient;

/// Which of the network's addresses the first node has for its peers. No relay has this number.
const FIRST_PEER: u16 = 100;

pub(crate) struct Cluster {
    pub(crate) nodes: Vec<Option<Process>>,
    pub(crate) net: Net,
    server: PathBuf,
}

impl Cluster {
    /// A running cluster of `nodes`, with no relay started. `None` without `nats-server`.
    pub(crate) fn start(net: Net, nodes: u16) -> Option<Self> {
        let mut cluster = Self::without_streams(net, nodes)?;
        cluster.set_up();
        cluster.nodes.iter_mut().flatten().for_each(|node| assert!(node.is_running()));
        Some(cluster)
    }

    pub(crate) fn without_streams(net: Net, nodes: u16) -> Option<Self> {
        let mut cluster = Self {
            server: find_tool("nats-server")?,
            nodes: Vec::new(),
            net: with_cluster(net, nodes),
        };
        cluster.nodes.resize_with(nodes.into(), || None);
        (0..nodes.into()).for_each(|node| cluster.start_node(node));
        Some(cluster)
    }

    pub(crate) fn set_up(&self) {
        self.net.mirror("nats setup --as r3 --timeout 100s").exits(0);
    }

    pub(crate) fn start_node(&mut self, node: usize) {
        self.configure(node);
        let command = Command::new(&self.server, self.net.dir());
        let mut process = command.args(&format!("--config node{node}.conf")).start();
        process.says("Server is ready");
        self.nodes[node] = Some(process);
    }

    /// What the manual says to do when the topology's agents have changed.
    pub(crate) fn reconfigure(&self) {
        for at in (0..self.nodes.len()).filter(|&at| self.nodes[at].is_some()) {
            self.reload(at);
        }
        self.set_up();
    }

    pub(crate) fn reload(&self, at: usize) {
        let node = self.nodes[at].as_ref().unwrap();
        let reloads = || node.log().matches("Reloaded server configuration").count();
        self.configure(at);
        for done in reloads()..reloads() + 2 {
            node.signal(Signal::HUP);
            until("a reload", || reloads() > done);
        }
    }

    /// Logs in as an agent, or with r3's key as the operator.
    pub(crate) fn client(&self, name: &str) -> RawClient {
        self.log_in(name, None).unwrap()
    }

    pub(crate) fn log_in(
        &self,
        name: &str,
        certificate: Option<Vec<u8>>,
    ) -> Result<RawClient, String> {
        let node = self.nodes.iter().position(Option::is_some).unwrap() as u16;
        RawClient::log_in(&self.net, self.net.address(3 + node), name, certificate)
    }

    /// A stream that is between leaders gives an error, or no answer at all.
    pub(crate) fn info(&self, stream: &str) -> Value {
        let mut info = Value::Null;
        until("the stream to have a leader", || {
            let mut client = self.client("r3");
            let answer = client.try_ask(&format!("$JS.API.STREAM.INFO.mirror1_{stream}"), "");
            info = answer.map_or(Value::Null, |answer| answer.json());
            info["state"].is_object()
                && (self.nodes.len() == 1 || info["cluster"]["leader"].is_string())
        });
        info
    }

    /// The place in `nodes` of a stream's leader.
    pub(crate) fn leader(&self, stream: &str) -> usize {
        let name = self.info(stream)["cluster"]["leader"].as_str().unwrap().to_owned();
        name.strip_prefix("r3-").unwrap().parse::<usize>().unwrap() - 1
    }

    /// Has a stream's leaders step down, until the one that it has will do.
    pub(crate) fn elect(&self, stream: &str, will_do: impl Fn(usize) -> bool) {
        until("the right leader", || {
            let is_elected = will_do(self.leader(stream));
            if !is_elected {
                self.client("r3")
                    .ask(&format!("$JS.API.STREAM.LEADER.STEPDOWN.mirror1_{stream}"), "");
                // This waits for every stream to have a leader.
                self.set_up();
            }
            is_elected
        });
    }

    pub(crate) fn stores(&self, stream: &str, count: u64) -> bool {
        self.info(stream)["state"]["messages"] == count
    }

    pub(crate) fn configure(&self, node: usize) {
        let peers = (0..self.nodes.len() as u16).map(|at| self.net.address(FIRST_PEER + at));
        let peers: Vec<_> = peers.map(|address| address.to_string()).collect();
        let words = format!("nats config --as r3 --node {} --peers {}", node + 1, peers.join(","));
        let config = self.net.mirror(&words).exits(0).text();
        self.net.write(&format!("node{node}.conf"), config);
    }
}

/// Turns r3 of three relays into a cluster.
pub(crate) fn with_cluster(net: Net, nodes: u16) -> Net {
    let address = |at: u16| format!("\"{}\"", net.address(3 + at));
    let listed = (0..nodes).map(address).collect::<Vec<_>>().join(", ");
    let was = format!("address = {}", address(0));
    let is = format!("kind = 'nats'\nnodes = [{listed}]");
    net.edit(&was, &is);
    net
}
