//! One attempt to reach a relay, and the words for how it failed.

use std::{io, net::SocketAddr, thread};

use mirrornet_common::{
    Printable,
    frame::{Code, Reason},
    wire::clip,
};
use quinn::{ClientConfig, ConnectionError, TransportErrorCode};
use rustls::AlertDescription;
use tokio::{sync::oneshot, task::JoinSet, time::timeout};

use crate::{
    Cause, Outage,
    admission::stated_offset,
    channel::End,
    quic::{self, QuicStream},
    settings::Settings,
    tls::ALPN,
};

/// The most addresses of one name that are tried. Each takes a socket while it is.
const MAX_ADDRESSES: usize = 16;

/// Looks `address` up, and takes whichever of its addresses first proves the relay's key.
pub(crate) async fn dial(
    address: &str,
    config: &ClientConfig,
    settings: &Settings,
) -> Result<QuicStream, Outage> {
    let addresses = resolve(address, settings).await.map_err(|error| {
        Outage::new(
            Cause::Lookup,
            format!("could not be looked up as {}: {error}", Printable(address)),
        )
    })?;
    let mut attempts = JoinSet::new();
    for address in addresses {
        let attempt = timeout(settings.handshake, connect(address, config.clone()));
        attempts.spawn(async move {
            attempt.await.unwrap_or_else(|_| Err(silent(address))).map_err(|why| (address, why))
        });
    }
    let mut failures = Vec::new();
    while let Some(attempt) = attempts.join_next().await {
        match attempt {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(failure)) => failures.push(failure),
            Err(error) => return Err(outage(format!("could not be dialled: {error}"))),
        }
    }
    failures.sort_by_key(|(address, _)| *address);
    let texts: Vec<_> = failures.iter().map(|(_, why)| why.text.as_str()).collect();
    let telling = failures.iter().map(|(_, why)| why);
    let telling =
        telling.max_by_key(|why| (why.refusal.is_some(), why.cause != Cause::Unreachable));
    Err(Outage { text: texts.join(" and "), ..telling.expect("there is an address").clone() })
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
    let (resolver, (answer, answered)) = (settings.resolver.clone(), oneshot::channel());
    thread::Builder::new()
        .name("mirror-lookup".into())
        .spawn(move || answer.send(resolver(&name)))?;
    match timeout(settings.lookup, answered).await {
        Ok(Ok(addresses)) => addresses,
        _ => Err(io::Error::other("the lookup got no answer")),
    }
}

async fn connect(address: SocketAddr, config: ClientConfig) -> Result<QuicStream, Outage> {
    let connection = quic::connect(address, config).map_err(|why| {
        Outage::new(Cause::Unreachable, format!("could not be dialled at {address}: {why}"))
    })?;
    QuicStream::establish(connection).await.map_err(|error| handshake_failure(address, &error))
}

fn handshake_failure(address: SocketAddr, error: &ConnectionError) -> Outage {
    let alert = |alert: AlertDescription| TransportErrorCode::crypto(alert.into());
    match error {
        ConnectionError::TimedOut => silent(address),
        ConnectionError::TransportError(e) if e.code == alert(AlertDescription::AccessDenied) => {
            let text = format!("presented a key that is not the one in the topology at {address}");
            Outage::new(Cause::WrongKey, text)
        }
        ConnectionError::ConnectionClosed(close)
            if close.error_code == alert(AlertDescription::NoApplicationProtocol) =>
        {
            let text = format!("refused the connection: {address} does not speak {ALPN}");
            Outage::refused(Code::VERSION, text)
        }
        _ => outage(format!("failed the handshake at {address}: {}", quoted(error))),
    }
}

/// How an agent describes the end of its connection to `address`.
pub(crate) fn describe(end: &End, address: SocketAddr) -> Outage {
    match end {
        End::Dismissed(Reason { code: Code::SHUTDOWN, .. }) => {
            Outage::new(Cause::Shutdown, "shut down")
        }
        End::Dismissed(reason @ Reason { code: Code::BACKLOG, .. }) => {
            outage(format!("ended the connection: {reason}"))
        }
        End::Dismissed(reason) => {
            let mut outage =
                Outage::refused(reason.code, format!("refused the connection: {reason}"));
            if let Cause::Clock { offset_ms } = &mut outage.cause {
                *offset_ms = stated_offset(&reason.text);
            }
            outage
        }
        End::Dismiss(reason) => {
            let text = format!("was dropped by this agent, because {reason}");
            Outage { refusal: None, ..Outage::refused(reason.code, text) }
        }
        End::Lost(error) => Outage::new(
            Cause::Lost,
            match error.get_ref().and_then(|e| e.downcast_ref()) {
                Some(ConnectionError::TimedOut) => format!("stopped answering at {address}"),
                Some(ConnectionError::Reset) => "restarted, or forgot the connection".into(),
                Some(ConnectionError::ApplicationClosed(_)) | None => {
                    "closed the connection".into()
                }
                Some(error) => format!("lost the connection: {}", quoted(error)),
            },
        ),
    }
}

/// QUIC's errors can hold text from the peer.
fn quoted(error: &ConnectionError) -> String {
    Printable(clip(&error.to_string())).to_string()
}

fn silent(address: SocketAddr) -> Outage {
    Outage::new(Cause::Unreachable, format!("did not answer at {address}"))
}

pub(crate) fn outage(text: String) -> Outage {
    Outage::new(Cause::Other, text)
}
