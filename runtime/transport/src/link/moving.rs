//! Moves a link between QUIC and TCP. The new connection is greeted before the old one is left,
//! so the link stays up, and only one of them is ever heard by the handler.

use std::future::pending;

use mirrornet_common::frame::{Code, Reason};
use tokio::{
    sync::MutexGuard,
    time::{Instant, sleep},
};

use super::{Link, attempt::Greeted, fallback::Fallback};
use crate::{
    Outage, channel::Channel, connection::Connection, dial::Plan, failure::stopped_answering,
    greeting::say_goodbye, quic::QuicHandle,
};

/// How many times in a row a QUIC connection is seen to have heard nothing before it is doubted.
const GLANCES: u32 = 4;

pub(super) struct Move<'a> {
    pub to: Box<Greeted>,
    /// Held by the one link that is leaving TCP, so that the others carry on meanwhile.
    turn: Option<MutexGuard<'a, ()>>,
}

impl Link {
    /// Waits for a connection that is better than the one in use, which is `quic` or else TCP.
    pub(super) async fn find_better(
        &self,
        quic: Option<QuicHandle>,
        fallback: &Fallback,
    ) -> Move<'_> {
        match quic {
            Some(quic) => Move { to: self.escape(quic).await, turn: None },
            None => {
                let to = self.regain_quic(fallback).await;
                let turn = Some(self.shared.moving.lock().await);
                // A closing link has only its last frames to see off, and TCP does that as well.
                if self.shared.is_closing() {
                    pending::<()>().await;
                }
                Move { to, turn }
            }
        }
    }

    /// Ends the old connection. On one that works, the goodbye makes the relay handle all that was
    /// sent there before anything is sent on the next. Closing waits for it too, since the next
    /// connection's `Pong` says nothing of those frames.
    pub(super) async fn leave(&self, mut old: Channel<Connection>, to: Move<'_>) -> Box<Greeted> {
        if to.turn.is_some() {
            let reason = Reason::new(Code::SHUTDOWN, "the agent is moving to QUIC");
            let goodbye = say_goodbye(&mut old, reason, self.shared.settings.goodbye);
            self.shared.abandon.run_until_cancelled(goodbye).await;
        }
        old.stream.close().await;
        to.to
    }

    /// Waits until the relay is silent on `quic` but answers over TCP.
    async fn escape(&self, quic: QuicHandle) -> Box<Greeted> {
        let mut heard = quic.packets_received();
        let mut glances = 0;
        loop {
            sleep(self.shared.settings.quic_silence / GLANCES).await;
            glances = if quic.packets_received() == heard { glances + 1 } else { 0 };
            heard = quic.packets_received();
            if glances >= GLANCES
                && let Ok(mut tcp) = Box::pin(self.connect(Plan::TcpOnly)).await
                && quic.packets_received() == heard
            {
                tcp.contact.udp = Some(stopped_answering(quic.remote_address()));
                return Box::new(tcp);
            }
        }
    }

    async fn regain_quic(&self, fallback: &Fallback) -> Box<Greeted> {
        for pause in fallback.pauses(Instant::now(), &self.shared.settings) {
            sleep(pause).await;
            match Box::pin(self.connect(Plan::QuicOnly)).await {
                Ok(quic) => return Box::new(quic),
                Err(setback) => self.note_udp(setback.outage),
            }
        }
        pending().await
    }

    fn note_udp(&self, outage: Outage) {
        tracing::debug!("{} stays on TCP: over UDP it {outage}", self.route.name);
        self.revise_contact(|contact| contact.udp = Some(outage));
    }
}
