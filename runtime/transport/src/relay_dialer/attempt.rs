//! One attempt of a link at a connection, from the lookup to the end of the greeting.

use std::sync::Arc;

use mirrornet_common::{
    PublicKey, Revision, SecretKey, Timestamp,
    frame::{Code, Hello, Reason},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::{
    channel::{Channel, Disconnect},
    clock::now,
    connection::Connection,
    connection_info::{ConnectionInfo, Via},
    dial::{Plan, dial},
    failure::{describe, is_silence},
    greeting::{catch_up, read_relay_hello, say_goodbye, send_greeting},
    link::handle::{Link, cannot_renew},
    outage::{Cause, Outage},
    revisions::RevisionExchange,
    tls,
};

/// A connection on which both sides have greeted, and the agent has caught up with the relay's revision.
pub(super) struct Greeted {
    pub channel: Channel<Connection>,
    pub hello: Hello,
    pub exchange: Box<dyn RevisionExchange>,
    pub info: ConnectionInfo,
    /// The key that the agent used, and the one that it tried first.
    pub keys: [PublicKey; 2],
}

/// How a connection, or an attempt at one, came to nothing.
pub(super) struct DialFailure {
    pub outage: Outage,
    /// Whether QUIC completed its handshake and then fell silent.
    pub is_quic_silence: bool,
}

impl From<Outage> for DialFailure {
    fn from(outage: Outage) -> Self {
        Self { outage, is_quic_silence: false }
    }
}

/// Tries the agent's keys in turn, for as long as the relay does not list them.
pub(super) async fn connect(link: &Link, plan: Plan) -> Result<Greeted, DialFailure> {
    let keys = link.keys();
    let is_unlisted = |attempt: &Result<Greeted, DialFailure>| {
        attempt.as_ref().is_err_and(|failure| failure.outage.cause == Cause::Unlisted)
    };
    let best = connect_as(link, &keys[0], keys[0].public(), plan).await;
    if !is_unlisted(&best) {
        return best;
    }
    for other in &keys[1..] {
        let attempt = connect_as(link, other, keys[0].public(), plan).await;
        if !is_unlisted(&attempt) {
            return attempt;
        }
    }
    best
}

async fn connect_as(
    link: &Link,
    key: &SecretKey,
    best: PublicKey,
    plan: Plan,
) -> Result<Greeted, DialFailure> {
    let settings = &link.pool.settings;
    let network = &*link.network();
    let tls = tls::client(tls::identity(key), link.route().key);
    let (connection, udp) = dial(&link.route().address, tls, plan, settings).await?;
    let address = connection.address();
    let via = connection.via();
    let mut channel = Channel::new(connection);
    let claim = link.pool.claim.clone();
    let wake = link.wake().clone();
    let room = Arc::new(Semaphore::new(Revision::MAX_TEXT));
    let expiry = link.pool.topology.expiry();
    let mut exchange =
        link.pool.topology.clone().exchange(room, Arc::new(move || wake.notify_one()));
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
        return Err(DialFailure { outage, is_quic_silence: via == Via::Quic });
    };
    let round_trip = asked.elapsed();
    let heard = now().wall;
    channel.stream.mark_greeted();
    // A long topology may take any time. A relay that stalls here is merely one that is down.
    let ready = async {
        let theirs = greeted?;
        catch_up(&mut channel, &mut *exchange, &theirs, link.wake()).await?;
        Ok(theirs)
    };
    let ready = ready.await;
    let expired_at = *expiry.borrow();
    let theirs = match (ready, expired_at) {
        (Ok(theirs), None) => theirs,
        (Ok(_), Some(at)) => {
            disconnect(link, channel, expired(at)).await;
            return Err(cannot_renew(at).into());
        }
        (Err(end), _) => return Err(disconnect(link, channel, end).await),
    };
    if link.requires_more_than(theirs.capabilities) {
        let reason = Reason::new(Code::VERSION, "the agent needs a relay of a later release");
        disconnect(link, channel, Disconnect::ByUs(reason)).await;
        let text = "runs an earlier release, and has to be upgraded before this agent can use it";
        return Err(Outage::refused(Code::VERSION, text).into());
    }
    // The relay read its clock about half a round trip before its hello arrived.
    let ours = i128::from(heard.0) - (round_trip / 2).as_millis() as i128;
    let info = ConnectionInfo {
        via,
        address: address.to_string(),
        software: theirs.software.clone(),
        capabilities: theirs.capabilities,
        round_trip,
        clock_offset_ms: (i128::from(theirs.clock.0) - ours).try_into().ok(),
        revision: exchange.peer_revision(),
        udp,
    };
    Ok(Greeted { channel, hello: theirs, exchange, info, keys: [key.public(), best] })
}

/// Ends a connection, with a goodbye if that is this side's doing.
pub(super) async fn disconnect(
    link: &Link,
    mut channel: Channel<Connection>,
    end: Disconnect,
) -> DialFailure {
    let outage = describe(&end, channel.stream.address());
    let is_quic_silence = channel.stream.via() == Via::Quic && is_silence(&end);
    if let Disconnect::ByUs(reason) = end {
        let goodbye = say_goodbye(&mut channel, reason, link.pool.settings.goodbye);
        link.pool.closing.run_until_cancelled(goodbye).await;
    }
    channel.stream.close().await;
    DialFailure { outage, is_quic_silence }
}

pub(super) fn expired(at: Timestamp) -> Disconnect {
    Disconnect::ByUs(Reason::new(Code::TOPOLOGY, format!("the agent's topology expired at {at}")))
}
