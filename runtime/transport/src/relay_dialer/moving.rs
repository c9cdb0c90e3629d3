//! Moves a link between QUIC and TCP. The new connection is greeted before the old one is left,
//! so the link stays up, and only one of them is ever heard by the handler.

use std::future::pending;

use mirrornet_common::frame::{Code, Reason};
use tokio::{
    sync::MutexGuard,
    time::{Instant, sleep},
};

use super::{
    attempt::{Greeted, connect},
    fallback::Fallback,
};
use crate::{
    channel::Channel, connection::Connection, dial::Plan, failure::stopped_answering,
    greeting::say_goodbye, link::handle::Link, quic::QuicHandle,
};

/// How many times in a row a QUIC connection is seen to have heard nothing before it is doubted.
const SILENT_CHECKS: u32 = 4;

pub(super) struct Move<'a> {
    pub to: Box<Greeted>,
    /// Held by the one link that is leaving TCP, so that the others carry on meanwhile.
    turn: Option<MutexGuard<'a, ()>>,
}

/// Waits for a connection that is better than the one in use, which is `quic` or else TCP.
pub(super) async fn find_better<'a>(
    link: &'a Link,
    quic: Option<QuicHandle>,
    fallback: &Fallback,
) -> Move<'a> {
    match quic {
        Some(quic) => Move { to: fall_back_to_tcp(link, quic).await, turn: None },
        None => {
            let to = regain_quic(link, fallback).await;
            let turn = Some(link.pool.moving.lock().await);
            // A closing link has only its last frames to see off, and TCP does that as well.
            if link.is_closing() {
                pending::<()>().await;
            }
            Move { to, turn }
        }
    }
}

/// Ends the old connection. On one that works, the goodbye makes the relay handle all that was
/// sent there before anything is sent on the next. Closing waits for it too, since the next
/// connection's `Pong` says nothing of those frames.
pub(super) async fn leave(link: &Link, mut old: Channel<Connection>, to: Move<'_>) -> Box<Greeted> {
    if to.turn.is_some() {
        let reason = Reason::new(Code::SHUTDOWN, "the agent is moving to QUIC");
        let goodbye = say_goodbye(&mut old, reason, link.pool.settings.goodbye);
        link.pool.abandoned.run_until_cancelled(goodbye).await;
    }
    old.stream.close().await;
    to.to
}

/// Waits until the relay is silent on `quic` but answers over TCP.
async fn fall_back_to_tcp(link: &Link, quic: QuicHandle) -> Box<Greeted> {
    let mut heard = quic.packets_received();
    let mut silent_checks = 0;
    loop {
        sleep(link.pool.settings.quic_silence / SILENT_CHECKS).await;
        silent_checks = if quic.packets_received() == heard { silent_checks + 1 } else { 0 };
        heard = quic.packets_received();
        if silent_checks >= SILENT_CHECKS
            && let Ok(mut tcp) = Box::pin(connect(link, Plan::TcpOnly)).await
            && quic.packets_received() == heard
        {
            tcp.info.udp = Some(stopped_answering(quic.remote_address()));
            return Box::new(tcp);
        }
    }
}

async fn regain_quic(link: &Link, fallback: &Fallback) -> Box<Greeted> {
    for pause in fallback.pauses(Instant::now(), &link.pool.settings) {
        sleep(pause).await;
        match Box::pin(connect(link, Plan::QuicOnly)).await {
            Ok(quic) => return Box::new(quic),
            Err(failure) => {
                tracing::debug!(
                    "{} stays on TCP: over UDP it {}",
                    link.route().name,
                    failure.outage
                );
                link.update_connection(|info| info.udp = Some(failure.outage));
            }
        }
    }
    pending().await
}
