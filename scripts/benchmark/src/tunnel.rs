//! `mirror tunnel` beside a direct TCP connection to the same server.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use mirrornet_harness::{Net, Process};
use tokio::task::spawn_blocking;

use crate::{
    Bench,
    payloads::Payloads,
    relays,
    report::{Heading, Report, quantile},
};

/// The size of a message that is echoed, and of a write when the rate is measured.
const MESSAGE: usize = 1024;
const BLOCK: usize = 64 * 1024;
/// Round trips that are made before any is timed.
const WARM_UP: usize = 20;
/// A read or a write that takes this long has lost its peer.
const TIMEOUT: Duration = Duration::from_secs(180);

/// One run: it dials an address that leads to the listener, and plays both client and server.
type Workload = fn(SocketAddr, &TcpListener, Duration) -> Result<f64>;

const ROWS: [(&str, &str, Workload); 3] = [
    ("tunnel-round-trip", "µs", round_trip),
    ("tunnel-connect", "µs", connect),
    ("tunnel-rate", "MB/s", rate),
];

pub(crate) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let rows: Vec<_> = ROWS.into_iter().filter(|(row, ..)| bench.wants(row)).collect();
    for k in bench.ks().filter(|_| !rows.is_empty()) {
        let network = relays::start(k);
        let tunnel = Tunnel::start(&network)?;
        for &(row, unit, workload) in &rows {
            eprintln!("{row}, k = {k}");
            let mut ours = Vec::new();
            let mut direct = Vec::new();
            for _ in 0..bench.runs {
                ours.push(tunnel.run(workload, tunnel.address, bench.span).await?);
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
    let (network, _proxies) = relays::start_far(3, Duration::from_millis(25));
    let tunnel = Tunnel::start(&network)?;
    let mut samples = Vec::new();
    for _ in 0..bench.runs.min(3) {
        samples.push(tunnel.run(rate, tunnel.address, 6 * bench.span).await?);
    }
    let heading = Heading { row, unit: "MB/s", against: "its window, calculated" };
    report.add(heading, 3, None, &samples, &[WINDOW_RATE]);
    Ok(())
}

/// Both ends, each a process, and the server's socket behind them.
struct Tunnel {
    /// Where the listening end takes connections.
    address: SocketAddr,
    upstream: TcpListener,
    _ends: [Process; 2],
}

impl Tunnel {
    fn start(network: &Net) -> Result<Self> {
        let upstream = TcpListener::bind("127.0.0.1:0")?;
        socket2::SockRef::from(&upstream).set_read_timeout(Some(TIMEOUT))?;
        let port = upstream.local_addr()?.port();
        let serve = format!("tunnel serve --as bob --inbox tcp --allow alice --upstream {port}");
        let mut server = network.mirror(&serve).start();
        server.says("serving");
        let mut listener =
            network.mirror("tunnel listen --as alice --to bob/tcp --listen 0").start();
        let address = listener.says("connected to").logged_after("listening on ").parse()?;
        Ok(Self { address, upstream, _ends: [server, listener] })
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
    tcp.set_read_timeout(Some(TIMEOUT))?;
    tcp.set_write_timeout(Some(TIMEOUT))?;
    Ok(tcp)
}
