//! One attempt of a link at a connection, from the lookup to the end of the greeting.

use std::sync::Arc;

use mirrornet_common::{
    PublicKey, Revision, Timestamp,
    frame::{Code, Hello, Reason},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{Identity, Link};
use crate::{
    Cause, ConnectionInfo, Outage, Via,
    channel::{Channel, Disconnect},
    connection::Connection,
    dial::{Plan, dial},
    greeting::{catch_up, read_relay_hello, send_greeting},
    now,
    revisions::RevisionExchange,
    tls,
};

pub(super) struct Greeted {
    pub channel: Channel<Connection>,
    pub theirs: Hello,
    pub exchange: Box<dyn RevisionExchange>,
    pub contact: ConnectionInfo,
    /// The key that the agent used, and the one that it tried first.
    pub keys: [PublicKey; 2],
}

/// How a connection, or an attempt at one, came to nothing.
pub(super) struct Setback {
    pub outage: Outage,
    /// Whether QUIC completed its handshake and then fell silent.
    pub blames_quic: bool,
}

impl From<Outage> for Setback {
    fn from(outage: Outage) -> Self {
        Self { outage, blames_quic: false }
    }
}

impl Link {
    /// Tries the agent's keys in turn, for as long as the relay does not list them.
    pub(super) async fn connect(&self, plan: Plan) -> Result<Greeted, Setback> {
        let identities = self.shared.identities.borrow().clone();
        let is_unlisted = |attempt: &Result<Greeted, Setback>| {
            attempt.as_ref().is_err_and(|setback| setback.outage.cause == Cause::Unlisted)
        };
        let best = self.connect_as(&identities[0], identities[0].key, plan).await;
        if !is_unlisted(&best) {
            return best;
        }
        for other in &identities[1..] {
            let attempt = self.connect_as(other, identities[0].key, plan).await;
            if !is_unlisted(&attempt) {
                return attempt;
            }
        }
        best
    }

    async fn connect_as(
        &self,
        identity: &Identity,
        best: PublicKey,
        plan: Plan,
    ) -> Result<Greeted, Setback> {
        let settings = &self.shared.settings;
        let network = &*self.shared.network();
        let tls = tls::client(identity.proof.clone(), self.route.key);
        let (wire, udp) = dial(&self.route.address, tls, plan, settings).await?;
        let address = wire.address();
        let via = wire.via();
        let mut channel = Channel::new(wire);
        let (claim, topology) = self.shared.presents.lock().clone();
        let waker = self.shared.waker.clone();
        let index = self.index;
        let room = Arc::new(Semaphore::new(Revision::MAX_TEXT));
        let expiry = topology.expiry();
        let mut exchange = topology.exchange(room, Arc::new(move || waker.0[index].notify_one()));
        let asked = Instant::now();
        let greeted = async {
            send_greeting(&mut channel, network, &mut *exchange, claim, 0).await?;
            let theirs = read_relay_hello(&mut channel, &mut *exchange).await?;
            if theirs.network != network.id {
                let text = "it was greeted for another network";
                return Err(Disconnect::ByUs(Reason::new(Code::NETWORK, text)));
            }
            Ok(theirs)
        };
        let Ok(greeted) = timeout(settings.hello, greeted).await else {
            let outage = Outage::new(Cause::Other, format!("sent no hello at {address}"));
            return Err(Setback { outage, blames_quic: via == Via::Quic });
        };
        let round_trip = asked.elapsed();
        let heard = now().wall;
        channel.stream.mark_greeted();
        // A long topology may take any time. A relay that stalls here is merely one that is down.
        let ready = async {
            let theirs = greeted?;
            catch_up(&mut channel, &mut *exchange, &theirs, &self.shared.waker.0[index]).await?;
            Ok(theirs)
        };
        let ready = ready.await;
        let expired_at = *expiry.borrow();
        let theirs = match (ready, expired_at) {
            (Ok(theirs), None) => theirs,
            (Ok(_), Some(at)) => {
                self.part(channel, Disconnect::ByUs(expired(at))).await;
                let text = format!("cannot renew this agent's topology, which expired at {at}");
                return Err(Outage::refused(Code::TOPOLOGY, text).into());
            }
            (Err(end), _) => return Err(self.part(channel, end).await),
        };
        // The relay read its clock about half a round trip before its hello arrived.
        let ours = i128::from(heard.0) - (round_trip / 2).as_millis() as i128;
        let contact = ConnectionInfo {
            via,
            address: address.to_string(),
            software: theirs.software.clone(),
            capabilities: theirs.capabilities,
            round_trip,
            clock_offset_ms: (i128::from(theirs.clock.0) - ours).try_into().ok(),
            revision: exchange.peer_revision(),
            udp,
        };
        Ok(Greeted { channel, theirs, exchange, contact, keys: [identity.key, best] })
    }
}

pub(super) fn expired(at: Timestamp) -> Reason {
    Reason::new(Code::TOPOLOGY, format!("the agent's topology expired at {at}"))
}
