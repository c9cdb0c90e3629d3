//! A MIRROR network as it is shipped: one `mirror relay` process for each relay.

use std::{
    net::{SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use mirrornet::Name;
use tempfile::TempDir;

use crate::{client::System, process::Server};

pub struct Network {
    // Ended before their files are removed.
    pub relays: Vec<Server>,
    pub addresses: Vec<SocketAddr>,
    dir: TempDir,
}

/// The setting of every row that names no other: like NATS, it has no end-to-end protection.
pub const QUORUM: &str = "protection = \"quorum\"\n";

/// What t of the relays do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Dead,
    Attack(&'static str),
}

impl Network {
    /// k healthy relays, for the agents alice and bob.
    pub async fn start(mirror: &Path, k: usize) -> Result<Self> {
        Self::start_with(mirror, k, None, &[]).await
    }

    /// The same, with `settings` at the top of the topology.
    pub async fn start_under(mirror: &Path, k: usize, settings: &str) -> Result<Self> {
        Self::launch(mirror, k, None, &[], settings).await
    }

    pub async fn start_with(
        mirror: &Path,
        k: usize,
        fault: Option<Fault>,
        more: &[String],
    ) -> Result<Self> {
        Self::launch(mirror, k, fault, more, QUORUM).await
    }

    async fn launch(
        mirror: &Path,
        k: usize,
        fault: Option<Fault>,
        more: &[String],
        settings: &str,
    ) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let sockets =
            (0..k).map(|_| UdpSocket::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
        let addresses =
            sockets.into_iter().map(|s| s.local_addr()).collect::<Result<Vec<_>, _>>()?;
        let entry = |(at, address): (usize, &SocketAddr)| {
            Ok((format!("r{}", at + 1).parse()?, address.to_string()))
        };
        let entries =
            addresses.iter().enumerate().map(entry).collect::<Result<Vec<(Name, _)>>>()?;
        let agents = ["alice", "bob"].into_iter().chain(more.iter().map(String::as_str));
        let agents = agents.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        mirrornet_topology::scaffold(dir.path(), "bench", &entries, &agents, settings)?;

        let mut network = Self { relays: Vec::new(), addresses, dir };
        for (at, (name, _)) in entries.iter().enumerate() {
            let mut command = network.command(mirror);
            match fault.filter(|_| at < k / 2) {
                None => command.arg("relay"),
                Some(Fault::Attack(attack)) => command.args(["adversary", "--attack", attack]),
                Some(Fault::Dead) => continue,
            };
            let log = network.dir.path().join(format!("{name}.log"));
            command.args(["--as", name.as_str()]);
            network.relays.push(Server::start(&mut command, &log, "is listening on").await?);
        }
        Ok(network)
    }

    pub fn topology(&self) -> PathBuf {
        self.dir.path().join("topology.toml")
    }

    pub fn system(&self, volatile: bool) -> System {
        System::Mirror { topology: self.topology(), volatile }
    }

    /// The `mirror` command, pointed at this network.
    pub fn command(&self, mirror: &Path) -> Command {
        let mut command = Command::new(mirror);
        command.env("MIRROR_TOPOLOGY", self.topology());
        command
    }
}
