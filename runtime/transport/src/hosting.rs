//! One of a relay's connections, from its turn at the gate to its goodbye.

use std::sync::Arc;

use mirrornet_common::{
    Frame, SoftwareClaim,
    frame::{Code, Encoded, Reason, backlog::REPORTS_BACKLOG},
};
use rustls::ServerConfig;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    ConnId, Flow, Host, Shelf,
    admission::{Admission, Seat},
    arrival::Arrival,
    channel::{Channel, End, Party},
    exchange::Exchange,
    gate::Ticket,
    greeting::{hear_agent, hello, introduce, say_goodbye},
    settings::Settings,
    wire::Wire,
};

/// What all of a relay's connections share.
pub(crate) struct Relay {
    pub host: Arc<dyn Host>,
    pub admission: Admission,
    pub shelf: Arc<dyn Shelf>,
    pub room: Arc<Semaphore>,
    pub tls: Arc<ServerConfig>,
    pub settings: Settings,
}

impl Relay {
    pub async fn run(self: Arc<Self>, incoming: Arrival, ticket: Ticket, stop: CancellationToken) {
        let peer = incoming.address();
        let wake = Arc::new(Notify::new());
        let waker = wake.clone();
        let mut exchange =
            Exchange::new(self.shelf.clone(), self.room.clone(), move || waker.notify_one());
        // Boxed, so that an idle connection does not keep the handshake's memory.
        let greeted =
            Box::pin(stop.run_until_cancelled(self.greet(incoming, ticket, &mut exchange, &wake)))
                .await;
        let Some((mut channel, seat)) = greeted.flatten() else { return };
        tracing::debug!(
            "{} connected from {peer} over {}",
            seat.agent,
            channel.stream.via().label()
        );

        let counted = self.admission.census.count(channel.stream.via());
        let lost = channel.stream.lost();
        let awake = exchange.keep_awake();
        self.host.handle_open(seat.id, seat.agent.clone(), wake.clone());
        let mut session = Session { host: &*self.host, id: seat.id, exchange };
        let end = tokio::select! {
            biased;
            reason = seat.forfeited() => End::Dismiss(reason),
            Err(end) = channel.pump(&mut session, &wake) => end,
            never = awake => match never {},
            // A paused connection reads nothing, so the pump would not notice.
            error = lost => End::Lost(error),
            () = stop.cancelled() => End::Dismiss(Reason::new(Code::SHUTDOWN, "it is stopping")),
        };
        drop((session, counted));

        match end {
            End::Lost(_) => tracing::debug!("{} at {peer} is gone", seat.agent),
            End::Dismissed(reason) => tracing::debug!("{} at {peer} left: {reason}", seat.agent),
            End::Dismiss(reason) => {
                if reason.code != Code::SHUTDOWN {
                    self.admission.log_refusal(
                        peer,
                        Some(reason.code),
                        format_args!("{}: {reason}", seat.agent),
                    );
                }
                Box::pin(say_goodbye(&mut channel, reason, self.settings.goodbye)).await;
            }
        }
    }

    /// Takes a connection as far as the relay's hello. One that is refused keeps its turn at the
    /// gate until it has gone, which bounds those too.
    async fn greet(
        &self,
        incoming: Arrival,
        ticket: Ticket,
        exchange: &mut Exchange,
        wake: &Notify,
    ) -> Option<(Channel<Wire>, Seat<'_>)> {
        let peer = incoming.address();
        let _turn = timeout(self.settings.hello, ticket.turn()).await.ok()?;
        let deadline = Instant::now() + self.settings.hello;
        let opened = timeout_at(deadline, incoming.establish(&self.tls, &self.settings));
        let mut channel = match opened.await.ok()? {
            Ok(wire) => Channel::new(wire),
            Err(Some(why)) => {
                self.admission.log_refusal(peer, None, format_args!("the handshake failed: {why}"));
                return None;
            }
            Err(None) => return None,
        };
        let key = channel.stream.peer_key()?;
        let admitted = async {
            let (theirs, claim) = hear_agent(&mut channel, exchange).await?;
            let mut seat = self.admission.admit(key, &theirs, &claim);
            // The agent may have the very revision that admits it.
            if seat.is_err() && exchange.is_behind() {
                channel.send(exchange.introduce(SoftwareClaim::default())).await?;
                exchange.catch_up(&mut channel, wake).await?;
                seat = self.admission.admit(key, &theirs, &claim);
            }
            let seat = seat.map_err(End::Dismiss)?;
            let network = &self.admission.roll().network;
            channel.stream.note_greeting();
            match exchange.is_mutual {
                true => {
                    introduce(
                        &mut channel,
                        network,
                        exchange,
                        SoftwareClaim::default(),
                        REPORTS_BACKLOG,
                    )
                    .await?
                }
                false => channel.send(Frame::Hello(hello(network))).await?,
            }
            Ok(seat)
        };
        let late = |_| Err(End::protocol("it was sent no hello in time"));
        match timeout_at(deadline, admitted).await.unwrap_or_else(late) {
            Ok(seat) => return Some((channel, seat)),
            Err(End::Dismiss(reason)) => {
                self.admission.log_refusal(peer, Some(reason.code), &reason);
                say_goodbye(&mut channel, reason, self.settings.goodbye).await;
            }
            Err(End::Lost(_) | End::Dismissed(_)) => {}
        }
        None
    }
}

/// A connection that the host knows of. Dropping it tells the host, however the task ends.
struct Session<'a> {
    host: &'a dyn Host,
    id: ConnId,
    exchange: Exchange,
}

impl Party for Session<'_> {
    fn flow(&mut self) -> Flow {
        if self.exchange.is_taking() { Flow::Paused } else { self.host.flow(self.id) }
    }

    fn handle_frame(&mut self, frame: Frame) {
        if !self.exchange.handle_frame(&frame) {
            self.host.handle_frame(self.id, frame);
        }
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        let note = self.exchange.poll_frame().map(|frame| frame.encode());
        note.or_else(|| self.host.poll_transmit(self.id))
    }

    fn is_done(&self) -> bool {
        false
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.host.handle_close(self.id);
    }
}
