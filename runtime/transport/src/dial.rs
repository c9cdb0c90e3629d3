//! Reaches a relay: looks its name up, and races QUIC and TCP to each of its addresses.

use std::{
    future::pending,
    io,
    net::SocketAddr,
    pin::pin,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use mirrornet_common::Printable;
use tokio::{
    sync::{Notify, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    connection::Connection,
    failure,
    outage::{Cause, Outage},
    quic::{self, QuicStream},
    settings::Settings,
    tcp::TcpStream,
};

/// The most addresses of one name that are tried. Each takes up to two sockets while it is.
const MAX_ADDRESSES: usize = 16;

/// Which protocols an attempt tries. The second starts after a while, or as soon as the first has
/// failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    QuicFirst,
    TcpFirst,
    QuicOnly,
    TcpOnly,
}

impl Plan {
    /// When QUIC starts and when TCP does, if ever.
    fn starts(self, settings: &Settings) -> [Option<Duration>; 2] {
        let now = Some(Duration::ZERO);
        match self {
            Self::QuicFirst => [now, Some(settings.head_start)],
            // TCP takes a round trip more, so it needs a longer start to win on a long path.
            Self::TcpFirst => [Some(settings.handshake / 3), now],
            Self::QuicOnly => [now, None],
            Self::TcpOnly => [None, now],
        }
    }
}

/// A connection, and how QUIC failed if that was tried first and TCP won.
type Reached = (Connection, Option<Outage>);

/// Looks `address` up, and takes whichever connection first proves the relay's key.
pub(crate) async fn dial(
    address: &str,
    tls: rustls::ClientConfig,
    plan: Plan,
    settings: &Settings,
) -> Result<Reached, Outage> {
    let addresses = resolve(address, settings).await.map_err(|error| {
        let text = format!("could not be looked up as {}: {error}", Printable(address));
        Outage::new(Cause::Lookup, text)
    })?;
    let tls = Arc::new(tls);
    let mut attempts = JoinSet::new();
    for address in addresses {
        let attempt = race(address, tls.clone(), plan, settings.clone());
        attempts.spawn(async move { attempt.await.map_err(|why| (address, why)) });
    }
    let mut failures = Vec::new();
    while let Some(attempt) = attempts.join_next().await {
        match attempt {
            Ok(Ok(reached)) => return Ok(reached),
            Ok(Err(failure)) => failures.push(failure),
            Err(error) => {
                return Err(Outage::new(Cause::Other, format!("could not be dialled: {error}")));
            }
        }
    }
    Err(failure::of_all_addresses(failures))
}

/// Races QUIC and TCP to one address. Both have the same deadline,
/// so TCP makes a dead relay no slower to report.
async fn race(
    address: SocketAddr,
    tls: Arc<rustls::ClientConfig>,
    plan: Plan,
    settings: Settings,
) -> Result<Reached, Outage> {
    let [quic_start, tcp_start] = plan.starts(&settings);
    let one_failed = Notify::new();
    let dialled = OnceLock::new();
    let mut quic = pin!(async {
        wait_to_start(quic_start, &one_failed).await;
        let config = quic::client_config(tls.clone(), &settings);
        let connection = quic::connect(address, config).map_err(|why| {
            Outage::new(Cause::Unreachable, format!("could not be dialled at {address}: {why}"))
        })?;
        let established = QuicStream::establish(dialled.get_or_init(|| connection).clone()).await;
        established.map_err(|error| failure::of_quic_handshake(address, &error))
    });
    let mut tcp = pin!(async {
        let quic_failed = wait_to_start(tcp_start, &one_failed).await;
        // A relay that has answered is only busy, and a second handshake would add to its work.
        if !quic_failed && dialled.get().is_some_and(|quic| quic.packets_received() > 0) {
            wait_to_start(Some(settings.handshake / 3), &one_failed).await;
        }
        Box::pin(TcpStream::connect(address, tls.clone(), &settings)).await
    });
    let mut reopened = pin!(redial(address, &tls, &settings));
    let mut deadline = pin!(sleep(settings.handshake));
    let mut quic_failure = None;
    let mut tcp_failure = None;
    let over_tcp = |stream, quic_failure: Option<Outage>| {
        let silent = (plan == Plan::QuicFirst).then(|| failure::no_answer(address));
        (Connection::Tcp(Box::new(stream)), quic_failure.or(silent))
    };
    while (quic_start.is_some() && quic_failure.is_none())
        || (tcp_start.is_some() && tcp_failure.is_none())
    {
        tokio::select! {
            biased;
            attempt = &mut quic, if quic_failure.is_none() => match attempt {
                Ok(stream) => return Ok((Connection::Quic(stream), None)),
                // The relay has answered, and would answer the same over TCP.
                Err(why) if matches!(why.cause, Cause::WrongKey | Cause::Version) => return Err(why),
                Err(why) => quic_failure = Some(why),
            },
            attempt = &mut tcp, if tcp_failure.is_none() => match attempt {
                Ok(stream) => return Ok(over_tcp(stream, quic_failure)),
                Err(why) => tcp_failure = Some(why),
            },
            stream = &mut reopened, if tcp_failure.as_ref().is_some_and(is_closed) => {
                return Ok(over_tcp(stream, quic_failure));
            }
            () = &mut deadline => break,
        }
        one_failed.notify_one();
    }
    let udp = quic_failure.unwrap_or_else(|| failure::no_answer(address));
    let tcp = tcp_failure.or_else(|| {
        let was_tried = tcp_start.is_some_and(|start| start < settings.handshake);
        was_tried.then(|| io::ErrorKind::TimedOut.into())
    });
    Err(match tcp {
        Some(tcp) => failure::of_quic_and_tcp(udp, &tcp),
        None => udp,
    })
}

/// Tries a closed port again at about the pace at which QUIC repeats its first packet, so that a
/// relay that restarts is found as soon over TCP.
async fn redial(
    address: SocketAddr,
    tls: &Arc<rustls::ClientConfig>,
    settings: &Settings,
) -> TcpStream {
    let mut pause = settings.head_start;
    loop {
        sleep(pause).await;
        match Box::pin(TcpStream::connect(address, tls.clone(), settings)).await {
            Ok(stream) => return stream,
            Err(error) if is_closed(&error) => pause *= 2,
            Err(_) => pending().await,
        }
    }
}

fn is_closed(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}

/// Waits until `start` or until the other has failed, and says whether it has.
async fn wait_to_start(start: Option<Duration>, other_failed: &Notify) -> bool {
    match start {
        None => pending().await,
        // Even a timer of no length takes up to a millisecond.
        Some(Duration::ZERO) => false,
        Some(start) => timeout(start, other_failed.notified()).await.is_ok(),
    }
}

/// Looks `host:port` up as a link does.
pub async fn addresses_of(address: &str) -> io::Result<Vec<SocketAddr>> {
    resolve(address, &Settings::default()).await
}

async fn resolve(address: &str, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = match address.parse() {
        Ok(literal) => vec![literal],
        Err(_) => look_up(address.to_owned(), settings).await?,
    };
    for address in &mut addresses {
        address.set_ip(address.ip().to_canonical());
    }
    addresses.sort();
    addresses.dedup();
    // Taken from both ends, so that neither family crowds the other out.
    if addresses.len() > MAX_ADDRESSES {
        addresses.drain(MAX_ADDRESSES / 2..addresses.len() - MAX_ADDRESSES / 2);
    }
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    Ok(addresses)
}

async fn look_up(name: String, settings: &Settings) -> io::Result<Vec<SocketAddr>> {
    // A lookup that hung on Tokio's blocking pool would keep the runtime from shutting down.
    let resolver = settings.resolver.clone();
    let (answer, answered) = oneshot::channel();
    thread::Builder::new()
        .name("mirror-lookup".into())
        .spawn(move || answer.send(resolver(&name)))?;
    match timeout(settings.lookup, answered).await {
        Ok(Ok(addresses)) => addresses,
        _ => Err(io::Error::other("the lookup got no answer")),
    }
}
