//! A relay's end of its links.

use std::{collections::BTreeMap, io, net::SocketAddr, sync::Arc};

use mirrornet_common::{
    Claim, Frame, Name, Network, Printable, PublicKey, SecretKey,
    frame::{Code, Encoded, Reason},
    wire::clip,
};
use quinn::ConnectionError;
use tokio::{
    sync::{Notify, Semaphore, watch},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    ConnId, Flow, Host, Roll, Shelf,
    admission::{Admission, Seat},
    channel::{Channel, End, Party},
    exchange::{Exchange, empty_shelf},
    gate::{Gate, Ticket},
    greeting::{hear_agent, hello, introduce, say_goodbye},
    quic::{self, Endpoint, Incoming, QuicStream},
    settings::Settings,
    tls,
};

/// The most bytes of topologies that agents may be handing to a relay at once.
const INCOMING_TOPOLOGIES: usize = 128 << 20;

/// A relay's bound port.
pub struct Listener {
    pub(crate) endpoint: Endpoint,
    admission: Admission,
    shelf: Arc<dyn Shelf>,
    settings: Settings,
}

impl Listener {
    /// Binds `addr` for the agents in `agent_keys`. Call it on the Tokio runtime that will serve.
    pub fn bind(
        addr: SocketAddr,
        key: &SecretKey,
        network: Arc<Network>,
        agent_keys: BTreeMap<PublicKey, Name>,
    ) -> io::Result<Self> {
        Self::bind_with(addr, key, Admission::new(network, agent_keys), Settings::default())
    }

    pub(crate) fn bind_with(
        address: SocketAddr,
        key: &SecretKey,
        admission: Admission,
        settings: Settings,
    ) -> io::Result<Self> {
        let tls = tls::server(tls::identity(key));
        let endpoint = quic::listen(address, key, tls, &settings)?;
        Ok(Self { endpoint, admission, shelf: empty_shelf(), settings })
    }

    /// Goes by `roll` as it changes, and passes revisions between agents and `shelf`.
    pub fn follow(&mut self, roll: watch::Receiver<Arc<Roll>>, shelf: Arc<dyn Shelf>) {
        (self.admission.roll, self.shelf) = (roll, shelf);
    }

    /// What the relay goes by.
    pub fn roll(&self) -> watch::Receiver<Arc<Roll>> {
        self.admission.roll.clone()
    }

    /// The address that was bound, with the port that the system chose if it was 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.endpoint.local_addr()
    }

    /// Serves until `stop`, says goodbye to every agent, and returns with the port released.
    pub async fn serve(self, host: Arc<dyn Host>, stop: CancellationToken) {
        let Self { endpoint, admission, shelf, settings } = self;
        let room = Arc::new(Semaphore::new(INCOMING_TOPOLOGIES));
        let relay = Arc::new(Relay { host, admission, shelf, room, settings });
        let (mut gate, mut connections) = (Gate::new(), JoinSet::new());
        loop {
            let incoming = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                incoming = endpoint.accept() => incoming,
            };
            let Some(incoming) = incoming else {
                tracing::error!("the relay's socket has failed");
                break;
            };
            let peer = incoming.address;
            if gate.is_under_pressure() && !incoming.is_proven {
                incoming.retry();
            } else if let Some(ticket) = gate.join(peer.ip()) {
                connections.spawn(relay.clone().run(incoming, ticket, stop.child_token()));
            } else {
                relay.admission.log_refusal(peer, "too many handshakes wait from that address");
            }
        }
        endpoint.stop_accepting();
        let goodbyes = async { while connections.join_next().await.is_some() {} };
        timeout(relay.settings.goodbye, goodbyes).await.ok();
        connections.shutdown().await;
    }
}

struct Relay {
    host: Arc<dyn Host>,
    admission: Admission,
    shelf: Arc<dyn Shelf>,
    room: Arc<Semaphore>,
    settings: Settings,
}

impl Relay {
    async fn run(self: Arc<Self>, incoming: Incoming, ticket: Ticket, stop: CancellationToken) {
        let peer = incoming.address;
        let wake = Arc::new(Notify::new());
        let waker = wake.clone();
        let mut exchange =
            Exchange::new(self.shelf.clone(), self.room.clone(), move || waker.notify_one());
        // Boxed, so that an idle connection does not keep the handshake's memory.
        let greeted =
            Box::pin(stop.run_until_cancelled(self.greet(incoming, ticket, &mut exchange, &wake)))
                .await;
        let Some((mut channel, seat)) = greeted.flatten() else { return };
        tracing::debug!("{} connected from {peer}", seat.agent);

        let (connection, awake) = (channel.stream.connection.clone(), exchange.keep_awake());
        self.host.handle_open(seat.id, seat.agent.clone(), wake.clone());
        let mut session = Session { host: &*self.host, id: seat.id, exchange };
        let end = tokio::select! {
            biased;
            reason = seat.forfeited() => End::Dismiss(reason),
            Err(end) = channel.pump(&mut session, &wake) => end,
            never = awake => match never {},
            // A paused connection reads nothing, so the pump would not notice.
            error = connection.closed() => End::Lost(io::Error::other(error)),
            () = stop.cancelled() => End::Dismiss(Reason::new(Code::SHUTDOWN, "it is stopping")),
        };
        drop(session);

        match end {
            End::Lost(_) => tracing::debug!("{} at {peer} is gone", seat.agent),
            End::Dismissed(reason) => tracing::debug!("{} at {peer} left: {reason}", seat.agent),
            End::Dismiss(reason) => {
                if reason.code != Code::SHUTDOWN {
                    self.admission.log_refusal(peer, format_args!("{}: {reason}", seat.agent));
                }
                Box::pin(say_goodbye(&mut channel, reason, self.settings.goodbye)).await;
            }
        }
    }

    /// Takes a connection as far as the relay's hello. One that is refused keeps its turn at the
    /// gate until it has gone, which bounds those too.
    async fn greet(
        &self,
        incoming: Incoming,
        ticket: Ticket,
        exchange: &mut Exchange,
        wake: &Notify,
    ) -> Option<(Channel<QuicStream>, Seat<'_>)> {
        let peer = incoming.address;
        let _turn = timeout(self.settings.hello, ticket.turn()).await.ok()?;
        let deadline = Instant::now() + self.settings.hello;
        let opened = async { QuicStream::establish(incoming.accept()?).await };
        let mut channel = match timeout_at(deadline, opened).await {
            Ok(Ok(stream)) => Channel::new(stream),
            Ok(Err(ConnectionError::TransportError(error))) => {
                let why = error.to_string();
                let why = format_args!("the handshake failed: {}", Printable(clip(&why)));
                self.admission.log_refusal(peer, why);
                return None;
            }
            // An agent that dials several addresses drops all but one.
            Ok(Err(_)) | Err(_) => return None,
        };
        let key = channel.stream.connection.peer_key()?;
        let admitted = async {
            let (theirs, claim) = hear_agent(&mut channel, exchange).await?;
            let mut seat = self.admission.admit(key, &theirs, &claim);
            // The agent may have the very revision that admits it.
            if seat.is_err() && exchange.is_behind() {
                channel.send(exchange.introduce(Claim::default())).await?;
                exchange.catch_up(&mut channel, wake).await?;
                seat = self.admission.admit(key, &theirs, &claim);
            }
            let (seat, network) = (seat.map_err(End::Dismiss)?, &self.admission.roll().network);
            channel.stream.widen();
            match exchange.is_mutual {
                true => introduce(&mut channel, network, exchange, Claim::default()).await?,
                false => channel.send(Frame::Hello(hello(network))).await?,
            }
            Ok(seat)
        };
        let late = |_| Err(End::protocol("it was sent no hello in time"));
        match timeout_at(deadline, admitted).await.unwrap_or_else(late) {
            Ok(seat) => return Some((channel, seat)),
            Err(End::Dismiss(reason)) => {
                self.admission.log_refusal(peer, &reason);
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
