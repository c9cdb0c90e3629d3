//! The cause and the words for each way in which an agent loses a relay, or fails to reach it.

use std::{
    fmt::Display,
    io::{self, ErrorKind},
    net::SocketAddr,
};

use mirrornet_common::{
    Printable,
    frame::{Code, Reason},
    wire::clip,
};
use quinn::{ConnectionError, TransportErrorCode};
use rustls::{AlertDescription, CertificateError};

use crate::{
    channel::Disconnect,
    outage::{Cause, Outage},
    skew::stated_offset,
    tls::ALPN,
};

const WRONG_KEY: &str = "presented a key that is not the one in the topology";

pub(crate) fn no_answer(address: SocketAddr) -> Outage {
    Outage::new(Cause::Unreachable, format!("did not answer at {address}"))
}

pub(crate) fn stopped_answering(address: SocketAddr) -> Outage {
    Outage::new(Cause::Lost, format!("stopped answering at {address}"))
}

/// Why a QUIC handshake failed.
pub(crate) fn of_quic_handshake(address: SocketAddr, error: &ConnectionError) -> Outage {
    let alert = |alert: AlertDescription| TransportErrorCode::crypto(alert.into());
    match error {
        ConnectionError::TimedOut => no_answer(address),
        ConnectionError::TransportError(e) if e.code == alert(AlertDescription::AccessDenied) => {
            Outage::new(Cause::WrongKey, format!("{WRONG_KEY} at {address}"))
        }
        ConnectionError::ConnectionClosed(close)
            if close.error_code == alert(AlertDescription::NoApplicationProtocol) =>
        {
            let text = format!("refused the connection: {address} does not speak {ALPN}");
            Outage::refused(Code::VERSION, text)
        }
        _ => {
            let text = format!("failed the handshake at {address}: {}", quoted(error));
            Outage::new(Cause::Other, text)
        }
    }
}

/// Adds the failure of TCP to the failure of QUIC at the same address.
///
/// Another service may have the TCP port of a relay that is down, so nothing here is a refusal.
pub(crate) fn of_quic_and_tcp(udp: Outage, tcp: &io::Error) -> Outage {
    use rustls::Error::{AlertReceived, InvalidCertificate, NoApplicationProtocol};
    let tls = tcp.get_ref().and_then(|error| error.downcast_ref());
    let (cause, rest) = match (tcp.kind(), tls) {
        (ErrorKind::TimedOut, _) if udp.cause == Cause::Unreachable => {
            return Outage { text: format!("{udp} over UDP or TCP"), ..udp };
        }
        (ErrorKind::ConnectionRefused, _) => (Cause::PortClosed, "its TCP port is closed".into()),
        (_, Some(InvalidCertificate(CertificateError::ApplicationVerificationFailure))) => {
            (Cause::WrongKey, format!("over TCP {WRONG_KEY}"))
        }
        (
            _,
            Some(NoApplicationProtocol | AlertReceived(AlertDescription::NoApplicationProtocol)),
        ) => (udp.cause, format!("what has its TCP port does not speak {ALPN}")),
        _ => (udp.cause, format!("TCP failed: {}", quoted(tcp))),
    };
    let cause = if udp.cause == Cause::Unreachable { cause } else { udp.cause };
    Outage::new(cause, format!("{udp} over UDP, and {rest}"))
}

/// One outage for all of a name's addresses, with the cause of the one that got furthest.
pub(crate) fn of_all_addresses(mut failures: Vec<(SocketAddr, Outage)>) -> Outage {
    failures.sort_by_key(|(address, _)| *address);
    let texts: Vec<_> = failures.iter().map(|(_, why)| why.text.as_str()).collect();
    let furthest = failures.iter().map(|(_, why)| why).max_by_key(|why| match why.cause {
        Cause::Unreachable => 0,
        Cause::PortClosed => 1,
        _ => 2 + u8::from(why.refusal.is_some()),
    });
    Outage { text: texts.join(" and "), ..furthest.expect("there is an address").clone() }
}

/// How an agent describes the end of its connection to `address`.
pub(crate) fn describe(end: &Disconnect, address: SocketAddr) -> Outage {
    match end {
        Disconnect::ByPeer(Reason { code: Code::SHUTDOWN, .. }) => {
            Outage::new(Cause::Shutdown, "shut down")
        }
        Disconnect::ByPeer(reason @ Reason { code: Code::BACKLOG, .. }) => {
            Outage::new(Cause::Other, format!("ended the connection: {reason}"))
        }
        Disconnect::ByPeer(reason) => {
            let text = format!("refused the connection: {reason}");
            let mut outage = Outage::refused(reason.code, text);
            if let Cause::Clock { offset_ms } = &mut outage.cause {
                *offset_ms = stated_offset(&reason.text);
            }
            outage
        }
        Disconnect::ByUs(reason) => {
            let text = format!("was dropped by this agent, because {reason}");
            Outage { refusal: None, ..Outage::refused(reason.code, text) }
        }
        Disconnect::Lost(_) if is_silence(end) => stopped_answering(address),
        Disconnect::Lost(error) => Outage::new(
            Cause::Lost,
            match quic_error(error) {
                Some(ConnectionError::Reset) => "restarted, or forgot the connection".into(),
                None if error.kind() != ErrorKind::InvalidData => "closed the connection".into(),
                Some(ConnectionError::ApplicationClosed(_)) => "closed the connection".into(),
                _ => format!("lost the connection: {}", quoted(error)),
            },
        ),
    }
}

/// Whether a connection ended because nothing was heard on it.
pub(crate) fn is_silence(end: &Disconnect) -> bool {
    let Disconnect::Lost(error) = end else { return false };
    error.kind() == ErrorKind::TimedOut || quic_error(error) == Some(&ConnectionError::TimedOut)
}

fn quic_error(error: &io::Error) -> Option<&ConnectionError> {
    error.get_ref()?.downcast_ref()
}

/// An error's text, made safe to print, since it can hold text from the peer.
pub(crate) fn quoted(error: &impl Display) -> String {
    Printable(clip(&error.to_string())).to_string()
}
