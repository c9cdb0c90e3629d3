//! `mirror tunnel` beside a direct TCP connection to the same server.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::task::{JoinSet, spawn_blocking};

use crate::{
    Bench, delay,
    network::Network,
    payloads::Payloads,
    process::Server,
    report::{Heading, Report, quantile},
};

/// The size of a message that is echoed, and of a write when the rate is measured.
const MESSAGE: usize = 1024;
const BLOCK: usize = 64 * 1024;
/// Round trips that are made before any is timed.
const WARM_UP: usize = 20;
/// A read or a write that takes this long has lost its peer.
const PATIENCE: Duration = Duration::from_secs(180);

/// One run: it dials an address that leads to the listener, and plays both client and server.
type Workload = fn(SocketAddr, &TcpListener, Duration) -> Result<f64>;

const ROWS: [(&str, &str, Workload); 3] = [
    ("tunnel-round-trip", "µs", round_trip),
    ("tunnel-connect", "µs", connect),
    ("tunnel-rate", "MB/s", rate),
];

pub async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let rows: Vec<_> = ROWS.into_iter().filter(|(row, ..)| bench.wants(row)).collect();
    for k in [3, 5].into_iter().filter(|_| !rows.is_empty()) {
        let network = Network::start(&bench.mirror, k).await?;
        let tunnel = Tunnel::start(bench, &network, &network.topology()).await?;
        for &(row, unit, workload) in &rows {
            eprintln!("{row}, k = {k}");
            let mut ours = Vec::new();
            let mut direct = Vec::new();
            for _ in 0..bench.runs {
                ours.push(tunnel.run(workload, tunnel.entrance, bench.span).await?);
                direct.push(tunnel.run(workload, tunnel.upstream.local_addr()?, bench.span).await?);
            }
            report.add(Heading { row, unit, against: "direct TCP" }, k, None, &ours, &direct);
            if row == "tunnel-round-trip" {
                let added = quantile(&ours, 0.5) - quantile(&direct, 0.5);
                report
                    .notes
                    .push(format!("At k = {k} the tunnel adds {added:.0} µs a round trip."));
            }
        }
    }
    if bench.wants("scale-tunnel-long-path") {
        long_path(bench, report).await?;
    }
    Ok(())
}

/// One connection's rate when the two ends are a round trip of 100 ms apart.
async fn long_path(bench: &Bench, report: &mut Report) -> Result<()> {
    /// A stream's largest window, of 4 MiB, each 100 ms.
    const WINDOW_RATE: f64 = 41.9;
    let row = "scale-tunnel-long-path";
    eprintln!("{row}");
    let network = Network::start(&bench.mirror, 3).await?;
    let mut proxies = JoinSet::new();
    let mut text = fs::read_to_string(network.topology())?;
    for address in &network.addresses {
        let proxy = delay::start(&mut proxies, *address, Duration::from_millis(25)).await?;
        text = text.replace(&format!("\"{address}\""), &format!("\"{proxy}\""));
    }
    let topology = network.topology().with_file_name("far.toml");
    fs::write(&topology, text)?;
    let tunnel = Tunnel::start(bench, &network, &topology).await?;
    let mut samples = Vec::new();
    for _ in 0..bench.runs.min(3) {
        samples.push(tunnel.run(rate, tunnel.entrance, 6 * bench.span).await?);
    }
    let heading = Heading { row, unit: "MB/s", against: "its window, calculated" };
    report.add(heading, 3, None, &samples, &[WINDOW_RATE]);
    Ok(())
}

/// Both ends, each a process, and the server's socket behind them.
struct Tunnel {
    entrance: SocketAddr,
    upstream: TcpListener,
    _ends: [Server; 2],
}

impl Tunnel {
    async fn start(bench: &Bench, network: &Network, topology: &Path) -> Result<Self> {
        let upstream = TcpListener::bind("127.0.0.1:0")?;
        socket2::SockRef::from(&upstream).set_read_timeout(Some(PATIENCE))?;
        let start = async |words: &str, log: &Path, ready| {
            let mut command = network.command(&bench.mirror);
            command.arg("tunnel").args(words.split(' ')).arg("--topology").arg(topology);
            Server::start(&mut command, log, ready).await
        };
        let [serve_log, log] = ["serve.log", "listen.log"].map(|log| topology.with_file_name(log));
        let port = upstream.local_addr()?.port();
        let serve = format!("serve --as bob --inbox tcp --allow alice --upstream {port}");
        let _ends = [
            start(&serve, &serve_log, "serving").await?,
            start("listen --as alice --to bob/tcp --listen 0", &log, "connected to").await?,
        ];
        let log = fs::read_to_string(log)?;
        let entrance = log.lines().find_map(|line| line.strip_prefix("listening on "));
        Ok(Self { entrance: entrance.context("no port was logged")?.parse()?, upstream, _ends })
    }

    async fn run(&self, workload: Workload, address: SocketAddr, span: Duration) -> Result<f64> {
        let upstream = self.upstream.try_clone()?;
        spawn_blocking(move || workload(address, &upstream, span)).await?
    }
}

/// The median time for a message to reach the server and its echo to come back.
fn round_trip(address: SocketAddr, upstream: &TcpListener, span: Duration) -> Result<f64> {
    let mut client = tuned(TcpStream::connect(address)?)?;
    let mut served = tuned(upstream.accept()?.0)?;
    median(span, |message| echo(&mut client, message, || Ok(&mut served)))
}

/// The same, with a new connection for each message.
fn connect(address: SocketAddr, upstream: &TcpListener, span: Duration) -> Result<f64> {
    median(span, |message| {
        let mut client = tuned(TcpStream::connect(address)?)?;
        let mut served = None;
        echo(&mut client, message, || Ok(served.insert(tuned(upstream.accept()?.0)?)))
    })
}

/// One thread plays both parts, so that the direct figure has no wake-up in it.
fn echo<'a>(
    client: &mut TcpStream,
    message: &[u8],
    served: impl FnOnce() -> Result<&'a mut TcpStream>,
) -> Result<()> {
    let mut there = [0; MESSAGE];
    let mut back = [0; MESSAGE];
    client.write_all(message)?;
    let served = served()?;
    served.read_exact(&mut there)?;
    served.write_all(&there)?;
    client.read_exact(&mut back)?;
    ensure!(there == message && back == message, "a message was changed on its way");
    Ok(())
}

/// In microseconds. The count is capped, since each closed connection keeps its port for a time.
fn median(span: Duration, mut exchange: impl FnMut(&[u8]) -> Result<()>) -> Result<f64> {
    let mut payloads = Payloads::random(MESSAGE);
    let mut times = Vec::new();
    let began = Instant::now();
    while times.len() <= WARM_UP || (began.elapsed() < span && times.len() < 1000) {
        let message = payloads.next();
        let sent = Instant::now();
        exchange(&message)?;
        times.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(quantile(&times[WARM_UP..], 0.5))
}

/// Megabytes a second one way, until the server has read and checked the last of them.
fn rate(address: SocketAddr, upstream: &TcpListener, span: Duration) -> Result<f64> {
    let mut client = tuned(TcpStream::connect(address)?)?;
    let mut served = tuned(upstream.accept()?.0)?;
    let mut expected = Payloads::random(BLOCK);
    let mut payloads = expected.clone();
    let began = Instant::now();
    let writer = thread::spawn(move || -> Result<usize> {
        let mut blocks = 0;
        while began.elapsed() < span {
            client.write_all(&payloads.next())?;
            blocks += 1;
        }
        client.shutdown(Shutdown::Write)?;
        Ok(blocks)
    });
    let mut block = vec![0; BLOCK];
    let mut blocks = 0;
    loop {
        match served.read_exact(&mut block) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        expected.check(&block)?;
        blocks += 1;
    }
    let seconds = began.elapsed().as_secs_f64();
    let written = writer.join().expect("the writer does not panic")?;
    ensure!(blocks == written, "{blocks} blocks came of {written}");
    Ok((blocks * BLOCK) as f64 / 1e6 / seconds)
}

fn tuned(tcp: TcpStream) -> Result<TcpStream> {
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(PATIENCE))?;
    tcp.set_write_timeout(Some(PATIENCE))?;
    Ok(tcp)
}
