//! Serves one of a relay's connections, from its handshake to its goodbye.

use std::sync::Arc;

use mirrornet_common::{
    Frame, PublicKey, SoftwareClaim,
    frame::{Code, Encoded, Hello, Reason, backlog::REPORTS_BACKLOG, query::ANSWERS_QUERIES},
};
use rustls::ServerConfig;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    admission::{Admission, Slot},
    handler::{ConnId, ConnectionHandler},
    handshakes::QueuePlace,
    incoming::Incoming,
    stats::ConnectionStats,
};
use crate::{
    channel::{Channel, Disconnect, Flow, FrameHandler},
    connection::Connection,
    greeting::{catch_up, hello, read_agent_greeting, say_goodbye, send_greeting},
    revisions::{RevisionExchange, TopologySource},
    settings::Settings,
};

/// What all of a relay's connections share.
pub(super) struct Service {
    pub handler: Arc<dyn ConnectionHandler>,
    pub admission: Admission,
    pub stats: ConnectionStats,
    pub topology: Arc<dyn TopologySource>,
    pub revision_budget: Arc<Semaphore>,
    pub tls: Arc<ServerConfig>,
    pub settings: Settings,
}

impl Service {
    pub(crate) async fn serve(
        self: Arc<Self>,
        incoming: Incoming,
        place: QueuePlace,
        stop: CancellationToken,
    ) {
        let peer = incoming.address();
        let wake = Arc::new(Notify::new());
        let notify = wake.clone();
        let budget = self.revision_budget.clone();
        let mut exchange =
            self.topology.clone().exchange(budget, Arc::new(move || notify.notify_one()));
        // It is boxed, so that an idle connection does not keep the handshake's memory.
        let opened =
            Box::pin(stop.run_until_cancelled(self.open(incoming, place, &mut *exchange, &wake)))
                .await;
        let Some((mut channel, slot)) = opened.flatten() else { return };
        let agent = &slot.agent;
        let via = channel.stream.via();
        tracing::debug!("{agent} connected from {peer} over {}", via.label());

        let counted = self.stats.count_open(via);
        let lost = channel.stream.lost();
        self.handler.handle_open(slot.id, agent.clone(), wake.clone());
        let mut session = Session { handler: &*self.handler, id: slot.id, exchange };
        let end = tokio::select! {
            biased;
            reason = slot.revoked() => Disconnect::ByUs(reason),
            Err(end) = channel.pump(&mut session, &wake) => end,
            // A paused connection reads nothing, so the pump would not notice.
            error = lost => Disconnect::Lost(error),
            () = stop.cancelled() => Disconnect::ByUs(Reason::new(Code::SHUTDOWN, "it is stopping")),
        };
        drop(session);
        drop(counted);

        match end {
            Disconnect::Lost(_) => tracing::debug!("{agent} at {peer} is gone"),
            Disconnect::ByPeer(reason) => tracing::debug!("{agent} at {peer} left: {reason}"),
            Disconnect::ByUs(reason) => {
                if reason.code != Code::SHUTDOWN {
                    self.stats.note_refusal(
                        peer,
                        Some(reason.code),
                        format_args!("{agent}: {reason}"),
                    );
                }
                Box::pin(say_goodbye(&mut channel, reason, self.settings.goodbye)).await;
            }
        }
    }

    /// Takes a connection through its handshake and its greeting. One that is refused keeps its
    /// turn in the queue until it has gone, which bounds those too.
    async fn open(
        &self,
        incoming: Incoming,
        place: QueuePlace,
        exchange: &mut dyn RevisionExchange,
        wake: &Notify,
    ) -> Option<(Channel<Connection>, Slot<'_>)> {
        let peer = incoming.address();
        let _turn = timeout(self.settings.hello, place.turn()).await.ok()?;
        let deadline = Instant::now() + self.settings.hello;
        let established = timeout_at(deadline, incoming.establish(&self.tls, &self.settings));
        let mut channel = match established.await.ok()? {
            Ok(connection) => Channel::new(connection),
            Err(Some(why)) => {
                self.stats.note_refusal(peer, None, format_args!("the handshake failed: {why}"));
                return None;
            }
            Err(None) => return None,
        };
        let key = channel.stream.peer_key()?;
        let greeted = timeout_at(deadline, self.greet(&mut channel, key, exchange, wake)).await;
        match greeted.unwrap_or_else(|_| Err(Disconnect::protocol("it was sent no hello in time")))
        {
            Ok(slot) => return Some((channel, slot)),
            Err(Disconnect::ByUs(reason)) => {
                self.stats.note_refusal(peer, Some(reason.code), &reason);
                say_goodbye(&mut channel, reason, self.settings.goodbye).await;
            }
            Err(Disconnect::Lost(_) | Disconnect::ByPeer(_)) => {}
        }
        None
    }

    /// Reads the greeting of the agent that holds `key`, and answers it if the agent is admitted.
    async fn greet(
        &self,
        channel: &mut Channel<Connection>,
        key: PublicKey,
        exchange: &mut dyn RevisionExchange,
        wake: &Notify,
    ) -> Result<Slot<'_>, Disconnect> {
        let (theirs, claim) = read_agent_greeting(channel, exchange).await?;
        let mut slot = self.admission.admit(key, &theirs, &claim);
        // The agent may have the very revision that admits it.
        if slot.is_err() && theirs.introduces() && exchange.is_behind() {
            channel.send(Frame::Revision(exchange.introduce(SoftwareClaim::default()))).await?;
            catch_up(channel, exchange, &theirs, wake).await?;
            slot = self.admission.admit(key, &theirs, &claim);
        }
        let slot = slot.map_err(Disconnect::ByUs)?;
        let network = &self.admission.rules().network;
        channel.stream.mark_greeted();
        if theirs.introduces() {
            let capabilities = REPORTS_BACKLOG | Hello::KEEPS_SHARES | ANSWERS_QUERIES;
            send_greeting(channel, network, exchange, SoftwareClaim::default(), capabilities)
                .await?;
        } else {
            channel.send(Frame::Hello(hello(network))).await?;
        }
        Ok(slot)
    }
}

/// Routes an open connection's frames to their owners. Dropping it tells the handler that the
/// connection has closed, however the task ends.
struct Session<'a> {
    handler: &'a dyn ConnectionHandler,
    id: ConnId,
    exchange: Box<dyn RevisionExchange>,
}

impl FrameHandler for Session<'_> {
    fn flow(&mut self) -> Flow {
        if self.exchange.is_paused() { Flow::Paused } else { self.handler.flow(self.id) }
    }

    fn handle_frame(&mut self, frame: Frame) {
        match frame {
            Frame::Revision(frame) => self.exchange.handle_frame(frame),
            frame => self.handler.handle_frame(self.id, frame),
        }
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        let revision = self.exchange.poll_frame().map(|frame| Frame::Revision(frame).encode());
        revision.or_else(|| self.handler.poll_transmit(self.id))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.handler.handle_close(self.id);
    }
}
