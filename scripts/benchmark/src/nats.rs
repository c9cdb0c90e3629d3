//! Real `nats-server` processes with TLS: one for core NATS, or three for JetStream.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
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
use tempfile::TempDir;

use crate::{process::Server, workload::WINDOW};

/// The subject, the stream and the consumer.
pub const NAME: &str = "bench";

pub struct Nats {
    _servers: Vec<Server>,
    ports: Vec<u16>,
    dir: TempDir,
}

/// One server, as a client reaches it.
#[derive(Clone, Debug)]
pub struct Door {
    pub port: u16,
    pub certificate: PathBuf,
}

pub fn version() -> Result<String> {
    let output = Command::new("nats-server").arg("--version").output();
    let output = output.context("cannot run nats-server; on Debian, `apt install nats-server`")?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

impl Nats {
    pub async fn core() -> Result<Self> {
        Self::start(1).await
    }

    /// Three servers, with a stream on file storage that has three replicas, and its consumer.
    pub async fn jetstream() -> Result<Self> {
        let nats = Self::start(3).await?;
        let mut context = jetstream::new(nats.door(0).connect().await?);
        context.set_timeout(Duration::from_secs(2));
        let create = async || -> Result<()> {
            let config = stream::Config {
                name: NAME.into(),
                subjects: vec![NAME.into()],
                storage: stream::StorageType::File,
                num_replicas: 3,
                ..Default::default()
            };
            let consumer = pull::Config {
                durable_name: Some(NAME.into()),
                ack_policy: AckPolicy::All,
                max_ack_pending: 4 * WINDOW as i64,
                ..Default::default()
            };
            let stream = context.get_or_create_stream(config).await?;
            stream.get_or_create_consumer(NAME, consumer).await?;
            Ok(())
        };
        // The cluster refuses until it has elected its leaders.
        for _ in 0..60 {
            if create().await.is_ok() && nats.leaders().await.is_ok() {
                return Ok(nats);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        create().await?;
        bail!("JetStream elected no leader")
    }

    pub fn door(&self, server: usize) -> Door {
        Door { port: self.ports[server], certificate: self.dir.path().join("cert.pem") }
    }

    /// Empties the stream, and finds the servers that lead it and its consumer.
    pub async fn leaders(&self) -> Result<(Door, Door)> {
        let stream = jetstream::new(self.door(0).connect().await?).get_stream(NAME).await?;
        stream.purge().await?;
        let door = |cluster: Option<stream::ClusterInfo>| -> Result<Door> {
            let leader = cluster.and_then(|cluster| cluster.leader).context("no leader")?;
            Ok(self.door(leader.trim_start_matches('n').parse()?))
        };
        let consumer = stream.consumer_info(NAME).await?;
        Ok((door(stream.cached_info().cluster.clone())?, door(consumer.cluster)?))
    }

    async fn start(count: usize) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(dir.path().join("cert.pem"), identity.cert.pem())?;
        fs::write(dir.path().join("key.pem"), identity.signing_key.serialize_pem())?;
        let listeners = (0..2 * count).map(|_| TcpListener::bind("127.0.0.1:0"));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        let port = |listener: TcpListener| listener.local_addr().map(|address| address.port());
        let ports = listeners.into_iter().map(port).collect::<Result<Vec<_>, _>>()?;
        let mut servers = Vec::new();
        for at in 0..count {
            let path = dir.path().join(format!("n{at}.conf"));
            fs::write(&path, config(dir.path(), at, &ports))?;
            let mut command = Command::new("nats-server");
            command.arg("--config").arg(&path);
            servers
                .push(Server::start(&mut command, &path.with_extension("log"), "is ready").await?);
        }
        Ok(Self { _servers: servers, ports, dir })
    }
}

/// `ports` has each server's port for clients, then each one's for the cluster.
fn config(dir: &Path, at: usize, ports: &[u16]) -> String {
    let (clients, cluster) = ports.split_at(ports.len() / 2);
    let cert = dir.join("cert.pem");
    let key = dir.join("key.pem");
    let tls = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?} }}");
    let mut config = format!("server_name: n{at}\nlisten: 127.0.0.1:{}\n{tls}\n", clients[at]);
    if cluster.len() > 1 {
        let routes: Vec<_> =
            cluster.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect();
        let store = dir.join(format!("n{at}"));
        let port = cluster[at];
        config += &format!(
            "jetstream {{ store_dir: {store:?} }}\n\
             cluster {{\nname: bench\nlisten: 127.0.0.1:{port}\nroutes: {routes:?}\n{tls}\n}}\n"
        );
    }
    config
}

impl Door {
    pub async fn connect(&self) -> Result<Client> {
        let options = ConnectOptions::new().add_root_certificates(self.certificate.clone());
        Ok(options.require_tls(true).connect(format!("127.0.0.1:{}", self.port)).await?)
    }
}
