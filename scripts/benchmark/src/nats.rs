//! Real `nats-server` processes with TLS: one for core NATS, or three for JetStream.

use std::{
    collections::HashMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use async_nats::{
    Client, ConnectOptions,
    jetstream::{
        self,
        consumer::{AckPolicy, pull},
        stream,
    },
};
use mirrornet_harness::{Command, Process, ReservedAddress};
use tempfile::TempDir;

use crate::workload::WINDOW;

/// The subject, the stream and the consumer.
pub(crate) const NAME: &str = "bench";

/// What MIRROR is set beside.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Baseline {
    Core,
    JetStream,
    /// Its consumer has several workers, so each message needs an acknowledgement of its own.
    JetStreamPool,
}

pub(crate) struct Nats {
    baseline: Baseline,
    servers: HashMap<SocketAddr, Process>,
    /// Each server's address for clients, then each one's for the cluster.
    addresses: Vec<ReservedAddress>,
    dir: TempDir,
}

/// One server, as a client reaches it.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(crate) certificate: PathBuf,
}

/// The server's name and version, such as `nats-server 2.9.10`.
pub(crate) fn version(program: &Path) -> Result<String> {
    let output = process::Command::new(program).arg("--version").output();
    let output = output
        .with_context(|| format!("cannot run {program:?}; on Debian, `apt install nats-server`"))?;
    Ok(String::from_utf8(output.stdout)?.trim().replace(": v", " "))
}

impl Baseline {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Core => "core NATS",
            Self::JetStream | Self::JetStreamPool => "JetStream R3",
        }
    }
}

impl Nats {
    pub(crate) async fn start(program: &Path, baseline: Baseline) -> Result<Self> {
        let nats = Self::start_servers(program, baseline)?;
        if baseline != Baseline::Core {
            nats.create_stream().await?;
        }
        Ok(nats)
    }

    pub(crate) fn baseline(&self) -> Baseline {
        self.baseline
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = &Process> {
        self.servers.values()
    }

    /// Another server of the cluster.
    pub(crate) fn other_than(&self, server: &Endpoint) -> Endpoint {
        self.endpoint(usize::from(server.address == self.addresses[0].get()))
    }

    /// Sends SIGKILL to a server, and waits for its end.
    pub(crate) fn kill(&mut self, server: &Endpoint) {
        self.servers.remove(&server.address);
    }

    /// Makes a stream on file storage that has three replicas, and its consumer.
    async fn create_stream(&self) -> Result<()> {
        let mut context = jetstream::new(self.endpoint(0).connect().await?);
        context.set_timeout(Duration::from_secs(2));
        let create = async || -> Result<()> {
            let config = stream::Config {
                name: NAME.into(),
                subjects: vec![NAME.into()],
                storage: stream::StorageType::File,
                num_replicas: 3,
                ..Default::default()
            };
            let ack_policy = match self.baseline {
                Baseline::JetStreamPool => AckPolicy::Explicit,
                _ => AckPolicy::All,
            };
            let consumer = pull::Config {
                durable_name: Some(NAME.into()),
                ack_policy,
                max_ack_pending: 4 * WINDOW as i64,
                ..Default::default()
            };
            let stream = context.get_or_create_stream(config).await?;
            stream.get_or_create_consumer(NAME, consumer).await?;
            Ok(())
        };
        // The cluster refuses until it has elected its leaders.
        for _ in 0..60 {
            if create().await.is_ok() && self.leaders().await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        create().await?;
        bail!("JetStream elected no leader")
    }

    pub(crate) fn endpoint(&self, server: usize) -> Endpoint {
        Endpoint {
            address: self.addresses[server].get(),
            certificate: self.dir.path().join("cert.pem"),
        }
    }

    /// Empties the stream, and finds the servers that lead it and its consumer.
    pub(crate) async fn leaders(&self) -> Result<(Endpoint, Endpoint)> {
        let stream = jetstream::new(self.endpoint(0).connect().await?).get_stream(NAME).await?;
        stream.purge().await?;
        let endpoint = |cluster: Option<stream::ClusterInfo>| -> Result<Endpoint> {
            let leader = cluster.and_then(|cluster| cluster.leader).context("no leader")?;
            Ok(self.endpoint(leader.trim_start_matches('n').parse()?))
        };
        let consumer = stream.consumer_info(NAME).await?;
        Ok((endpoint(stream.cached_info().cluster.clone())?, endpoint(consumer.cluster)?))
    }

    fn start_servers(program: &Path, baseline: Baseline) -> Result<Self> {
        let count = if baseline == Baseline::Core { 1 } else { 3 };
        let dir = tempfile::tempdir()?;
        let identity = rcgen::generate_simple_self_signed([ReservedAddress::host().to_string()])?;
        fs::write(dir.path().join("cert.pem"), identity.cert.pem())?;
        fs::write(dir.path().join("key.pem"), identity.signing_key.serialize_pem())?;
        let addresses: Vec<_> = (0..2 * count).map(|_| ReservedAddress::reserve()).collect();
        let mut servers = HashMap::new();
        for at in 0..count {
            let path = dir.path().join(format!("n{at}.conf"));
            fs::write(&path, config(dir.path(), at, &addresses))?;
            let mut server = Command::new(program, &dir).arg("--config").arg(path).start();
            server.says("is ready");
            servers.insert(addresses[at].get(), server);
        }
        Ok(Self { baseline, servers, addresses, dir })
    }
}

fn config(dir: &Path, at: usize, addresses: &[ReservedAddress]) -> String {
    let (clients, cluster) = addresses.split_at(addresses.len() / 2);
    let cert = dir.join("cert.pem");
    let key = dir.join("key.pem");
    let tls = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?} }}");
    let mut config = format!("server_name: n{at}\nlisten: {}\n{tls}\n", clients[at].get());
    if cluster.len() > 1 {
        let routes: Vec<_> = cluster.iter().map(|peer| format!("nats://{}", peer.get())).collect();
        let store = dir.join(format!("n{at}"));
        let listen = cluster[at].get();
        config += &format!(
            "jetstream {{ store_dir: {store:?} }}\n\
             cluster {{\nname: bench\nlisten: {listen}\nroutes: {routes:?}\n{tls}\n}}\n"
        );
    }
    config
}

impl Endpoint {
    pub(crate) async fn connect(&self) -> Result<Client> {
        let options = ConnectOptions::new().add_root_certificates(self.certificate.clone());
        Ok(options.require_tls(true).connect(self.address.to_string()).await?)
    }
}
