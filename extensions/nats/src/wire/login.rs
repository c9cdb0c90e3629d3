//! Dials a cluster's nodes and logs in to one, and the words for how that failed.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mirrornet_common::{Printable, PublicKey, SecretKey, frame::Code, wire::clip};
use mirrornet_transport::{Cause, Outage, addresses_of, x509_client};
use rustls::{AlertDescription, Error};
use serde::Deserialize;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::sanitizer::read_line;
use crate::certificate;

/// How long one address gets to connect, shake hands and accept the login.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a node gets before the next is dialled beside it.
const HEAD_START: Duration = Duration::from_millis(150);
const CONNECT: &[u8] =
    b"CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true,\"name\":\"mirror\"}\r\n\
      PING\r\n";

/// A connection that the node has accepted.
pub struct Login {
    /// It is ready for the next operation of the NATS protocol.
    pub stream: BufReader<TlsStream<TcpStream>>,
    /// The address that accepted.
    pub address: SocketAddr,
    /// The release that the node named, before it had proved its key.
    pub version: String,
    /// How long the node took to accept the login.
    pub round_trip: Duration,
}

/// Logs in to whichever of `nodes` accepts first, in about their order. No other is ever dialled,
/// whatever the cluster advertises.
pub(crate) async fn log_in_to_any(
    nodes: &[&str],
    route: PublicKey,
    key: &SecretKey,
) -> Result<Login, Outage> {
    let failed = &Semaphore::new(0);
    let attempt = |(at, &node): (usize, &&str)| {
        let node = node.to_owned();
        async move {
            if at > 0 {
                let turn = timeout(HEAD_START * at as u32, failed.acquire()).await;
                turn.into_iter().flatten().for_each(|turn| turn.forget());
            }
            let login = any_address(&node, route, key).await;
            failed.add_permits(1);
            login
        }
    };
    first_success(nodes.iter().enumerate().map(attempt).collect()).await
}

async fn any_address(node: &str, route: PublicKey, key: &SecretKey) -> Result<Login, Outage> {
    let addresses = addresses_of(node).await.map_err(|error| {
        let text = format!("could not be looked up as {}: {error}", Printable(node));
        Outage::new(Cause::Lookup, text)
    })?;
    first_success(addresses.into_iter().map(|at| log_in(at, route, key, None)).collect()).await
}

async fn first_success(
    mut attempts: FuturesUnordered<impl Future<Output = Result<Login, Outage>>>,
) -> Result<Login, Outage> {
    let mut failures = Vec::new();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(login) => return Ok(login),
            Err(failure) => failures.push(failure),
        }
    }
    // A node that answered says more than one that did not.
    let is_silent = |it: &Outage| matches!(it.cause, Cause::Unreachable | Cause::PortClosed);
    failures.sort_by_key(|it| (it.refusal.is_none(), is_silent(it), it.text.clone()));
    let text = failures.iter().map(|it| it.text.as_str()).collect::<Vec<_>>().join(" and ");
    let first = failures.into_iter().next().unwrap_or(Outage::new(Cause::Other, ""));
    Err(Outage { text, ..first })
}

/// Logs in to one node with `key`, and its own certificate unless another is given.
pub async fn log_in(
    address: SocketAddr,
    route: PublicKey,
    key: &SecretKey,
    certificate: Option<Vec<u8>>,
) -> Result<Login, Outage> {
    let certificate = certificate.unwrap_or_else(|| certificate::login(key.public()));
    let connector = TlsConnector::from(Arc::new(x509_client(key, certificate, route)));
    let attempt = timeout(LOGIN_TIMEOUT, handshake(address, connector)).await;
    attempt.unwrap_or(Err(ErrorKind::TimedOut.into())).map_err(|error| describe(address, &error))
}

async fn handshake(address: SocketAddr, connector: TlsConnector) -> io::Result<Login> {
    #[derive(Deserialize)]
    struct Info {
        version: String,
        #[serde(default)]
        tls_required: bool,
    }
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let mut plain = BufReader::new(socket);
    let line = read_line(&mut plain).await?;
    let info = line.strip_prefix("INFO ").and_then(|json| serde_json::from_str::<Info>(json).ok());
    let info = info.ok_or_else(|| io::Error::other("it is not a NATS server"))?;
    if !info.tls_required {
        return Err(io::Error::other("it does not ask for TLS"));
    }
    // Whatever else came in the clear is dropped with the buffer.
    let stream = connector.connect(address.ip().into(), plain.into_inner()).await?;
    let mut stream = BufReader::with_capacity(64 << 10, stream);
    let asked_at = Instant::now();
    // A node that has refused the certificate has closed, and reading says why.
    async { stream.write_all(CONNECT).await.and(stream.flush().await) }.await.ok();
    loop {
        let line = read_line(&mut stream).await?;
        if let Some(why) = line.strip_prefix("-ERR") {
            return Err(io::Error::other(why.trim().to_owned()));
        }
        if line == "PONG" {
            let version = clip(&info.version).to_owned();
            return Ok(Login { stream, address, version, round_trip: asked_at.elapsed() });
        }
    }
}

fn describe(address: SocketAddr, error: &io::Error) -> Outage {
    use AlertDescription::{BadCertificate, CertificateUnknown, DecryptError, UnknownCA};
    let said = Printable(clip(&error.to_string())).to_string();
    let unlisted = || {
        let text = format!(
            "refused this key at {address}, whose configuration may be older than the topology"
        );
        Outage::refused(Code::UNLISTED_KEY, text)
    };
    match (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref())) {
        (_, Some(Error::InvalidCertificate(_))) => {
            let text = format!("presented a key that is not the one in the topology at {address}");
            Outage::new(Cause::WrongKey, text)
        }
        (
            _,
            Some(Error::AlertReceived(
                BadCertificate | CertificateUnknown | DecryptError | UnknownCA,
            )),
        ) => unlisted(),
        _ if said.contains("Authorization Violation") => unlisted(),
        _ if said.contains("connections exceeded") => {
            let text = format!("refused the connection at {address}: {said}");
            Outage::refused(Code::CONNECTIONS, text)
        }
        (ErrorKind::ConnectionRefused, _) => {
            Outage::new(Cause::PortClosed, format!("has nothing listening at {address}"))
        }
        (ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable, _) => {
            Outage::new(Cause::Unreachable, format!("did not answer at {address}"))
        }
        _ => Outage::new(Cause::Other, format!("failed the handshake at {address}: {said}")),
    }
}
