//! The dialer for MIRROR's own relays, over QUIC or else TCP.

mod attempt;
mod fallback;
mod moving;
mod session;

use std::{future::pending, time::Duration};

use mirrornet_common::{
    PublicKey, RouteKind,
    frame::{Code, Reason},
};
use tokio::time::{Instant, sleep};

use self::{
    attempt::{DialFailure, Greeted},
    fallback::Fallback,
    session::Session,
};
use crate::{
    channel::Disconnect,
    connection_info::{ConnectionInfo, Via},
    link::{
        dialer::{Dialer, DialerRegistration},
        handle::Link,
    },
    outage::{Cause, Outage},
};

/// The time between two links' moves to a new key, so that a majority stays up throughout.
const REKEY_STAGGER: Duration = Duration::from_millis(500);
/// The least time between two logged falls to TCP, since a relay can choose how often it causes one.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

inventory::submit!(DialerRegistration::new::<RelayDialer>(RouteKind::Mirror));

/// What a link to a relay keeps from one connection to the next.
#[derive(Default)]
struct RelayDialer {
    fallback: Fallback,
    has_warned_of_topology: bool,
    /// When a fall to TCP was last logged, and whether that one still lasts.
    logged_fallback: Option<(Instant, bool)>,
}

/// How the use of one connection ended.
enum ConnectionEnd {
    Moved(Box<Greeted>),
    Failed(DialFailure),
    Closed,
}

impl Dialer for RelayDialer {
    type Connection = Greeted;

    async fn connect(&mut self, link: &Link) -> Result<(Greeted, ConnectionInfo), Outage> {
        let mut greeted = match attempt::connect(link, self.fallback.plan(Instant::now())).await {
            Ok(greeted) => greeted,
            Err(DialFailure { outage, is_quic_silence: true }) => {
                self.note_silence(link, Duration::ZERO, outage.clone());
                return Err(outage);
            }
            Err(DialFailure { outage, .. }) => {
                self.fallback.note_relay_down();
                return Err(outage);
            }
        };
        self.has_warned_of_topology =
            self.has_warned_of_topology || warn_of_topology(link, &mut greeted);
        if greeted.info.via == Via::Tcp {
            greeted.info.udp = greeted.info.udp.or_else(|| self.fallback.reason());
        }
        let info = greeted.info.clone();
        Ok((greeted, info))
    }

    /// Uses `greeted` and the connections that the link moves to, until one fails.
    async fn carry(&mut self, link: &Link, mut greeted: Greeted) -> Result<(), Outage> {
        loop {
            self.log_transport(link, &greeted.info);
            let since = Instant::now();
            match carry_on(link, greeted, &self.fallback).await {
                ConnectionEnd::Moved(next) => {
                    if let Some(outage) = next.info.udp.clone() {
                        self.note_silence(link, since.elapsed(), outage);
                    }
                    link.report_up(next.info.clone());
                    greeted = *next;
                }
                ConnectionEnd::Failed(DialFailure { outage, is_quic_silence }) => {
                    if is_quic_silence {
                        self.note_silence(link, since.elapsed(), outage.clone());
                    }
                    return Err(outage);
                }
                ConnectionEnd::Closed => return Ok(()),
            }
        }
    }
}

impl RelayDialer {
    fn note_silence(&mut self, link: &Link, lasted: Duration, outage: Outage) {
        self.fallback.note_silence(Instant::now(), lasted, outage, &link.pool.settings);
    }

    fn log_transport(&mut self, link: &Link, info: &ConnectionInfo) {
        let name = &link.route().name;
        match (&info.udp, &mut self.logged_fallback) {
            (None, Some((_, lasts @ true))) => {
                *lasts = false;
                tracing::info!(event = "transport", relay = %name, transport = "quic", "{name} is reached over QUIC again");
            }
            (Some(_), Some((at, lasts))) if *lasts || at.elapsed() < LOG_INTERVAL => {}
            (Some(udp), logged) => {
                *logged = Some((Instant::now(), true));
                tracing::info!(event = "transport", relay = %name, transport = "tcp", "{name} is reached over TCP, since over UDP it {udp}");
            }
            (None, _) => {}
        }
    }
}

/// Carries frames on one connection for as long as it is the link's.
async fn carry_on(link: &Link, greeted: Greeted, fallback: &Fallback) -> ConnectionEnd {
    let Greeted { mut channel, exchange, keys, .. } = greeted;
    let quic = channel.stream.quic();
    let mut session = Session::new(link, exchange);
    let ended = tokio::select! {
        biased;
        at = link.topology_expired() => Err(attempt::expired(at)),
        ended = channel.pump(&mut session, link.wake()) => ended.map(|()| link.note_flushed()),
        () = link.abandoned() => Ok(()),
        end = key_replaced(link, keys) => Err(end),
        better = moving::find_better(link, quic, fallback) => {
            link.report_down(Outage::new(Cause::Moved, "is moving between QUIC and TCP"));
            return ConnectionEnd::Moved(moving::leave(link, channel, better).await);
        }
    };
    if let Err(end) = ended {
        return ConnectionEnd::Failed(attempt::disconnect(link, channel, end).await);
    }
    channel.stream.close().await;
    ConnectionEnd::Closed
}

/// Waits until the agent has a better key than those `tried`, and it is this link's turn to use it.
async fn key_replaced(link: &Link, tried: [PublicKey; 2]) -> Disconnect {
    let mut keys = link.pool.keys.subscribe();
    keys.wait_for(|keys| !tried.contains(&keys[0].public())).await.map(drop).ok();
    let turn = link.network().index_of(link.route().key).unwrap_or(0);
    sleep(REKEY_STAGGER * turn as u32).await;
    if link.is_closing() {
        pending::<()>().await;
    }
    Disconnect::ByUs(Reason::new(Code::SHUTDOWN, "the agent is moving to its new key"))
}

/// Logs how the relay's topology differs from the agent's, and says whether it does.
fn warn_of_topology(link: &Link, greeted: &mut Greeted) -> bool {
    let ours = &link.network().limits;
    let theirs = &greeted.hello;
    let quotas = [
        ("max_message", theirs.max_message, ours.max_message),
        ("mailbox_rounds", theirs.mailbox_rounds, ours.mailbox_rounds),
        ("mailbox_bytes", theirs.mailbox_bytes, ours.mailbox_bytes),
    ];
    let differences: Vec<_> = quotas
        .iter()
        .filter(|(_, theirs, ours)| theirs != ours)
        .map(|(key, theirs, ours)| format!("limits.{key} is {theirs} there and {ours} here"))
        .chain(greeted.exchange.disagreement())
        .collect();
    if !differences.is_empty() {
        let name = &link.route().name;
        tracing::warn!("{name} has another copy of the topology: {}", differences.join(", "));
    }
    !differences.is_empty()
}
