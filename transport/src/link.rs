//! The task that keeps an agent connected to one relay.

use std::{future::pending, sync::Arc, time::Duration};

use mirrornet_common::{
    Edition, Frame, PublicKey, RelayIndex, SecretKey, Timestamp,
    frame::{Code, Encoded, Hello, Reason},
};
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use crate::{
    Contact, Flow, LinkHandler, LinkState, Outage, Route, Via,
    channel::{Channel, End, Party},
    dial::{describe, dial, outage},
    exchange::Exchange,
    greeting::{hear_relay, introduce, say_goodbye},
    links::Shared,
    now,
    quic::{self, QuicStream},
    settings::Settings,
    tls,
};

/// How often a closing link asks whether the relay has handled everything. The second time is
/// for the answers to what the relay sent before its first reply.
const MAX_PINGS: u64 = 2;
/// The time between two links' moves to a new key, so that a majority stays up throughout.
const REKEY_STAGGER: Duration = Duration::from_millis(500);

pub(crate) struct Link {
    pub index: RelayIndex,
    pub route: Route,
    pub shared: Arc<Shared>,
    pub voice: Voice,
}

/// A link's way to its handler. Once that is taken away the link is never heard from again, so
/// another relay can have its index at once.
pub(crate) type Voice = Arc<Mutex<Option<Arc<dyn LinkHandler>>>>;

/// One of an agent's keys.
#[derive(Clone)]
pub(crate) struct Identity {
    key: PublicKey,
    proof: Arc<CertifiedKey>,
}

impl Identity {
    pub fn of(key: &SecretKey) -> Self {
        Self { key: key.public(), proof: tls::identity(key) }
    }
}

struct Greeted {
    channel: Channel<QuicStream>,
    theirs: Hello,
    exchange: Exchange,
    contact: Contact,
    /// The key that the agent used, and the one that it tried first.
    keys: [PublicKey; 2],
}

impl Link {
    pub async fn run(self) {
        let Shared { settings, closing, done_dialling, .. } = &*self.shared;
        let (mut backoff, mut warned) = (Backoff::default(), false);
        // Closing waits a while for a first attempt, and not at all for a later one.
        let mut give_up = done_dialling;
        let mut identities = self.shared.identities.subscribe();
        while let Some(attempt) = give_up.run_until_cancelled(Box::pin(self.connect())).await {
            give_up = closing;
            let outage = match attempt {
                Ok(mut greeted) => {
                    warned = warned || self.warn_of_other_topology(&mut greeted);
                    let since = Instant::now();
                    let Some(outage) = self.carry(greeted).await else { return };
                    if since.elapsed() > settings.longest_retry {
                        backoff = Backoff::default();
                    }
                    outage
                }
                Err(outage) => outage,
            };
            let pause = backoff.next(&outage, settings);
            self.publish(LinkState::Down(outage));
            closing.run_until_cancelled(timeout(pause, identities.changed())).await;
        }
    }

    /// Tries the agent's keys in turn, for as long as the relay does not list them.
    async fn connect(&self) -> Result<Greeted, Outage> {
        let identities = self.shared.identities.borrow().clone();
        let is_unlisted = |attempt: &Result<Greeted, Outage>| {
            attempt.as_ref().is_err_and(|outage| outage.refusal == Some(Code::UNLISTED_KEY))
        };
        let best = self.connect_as(&identities[0], identities[0].key).await;
        if !is_unlisted(&best) {
            return best;
        }
        for other in &identities[1..] {
            let attempt = self.connect_as(other, identities[0].key).await;
            if !is_unlisted(&attempt) {
                return attempt;
            }
        }
        best
    }

    async fn connect_as(&self, identity: &Identity, best: PublicKey) -> Result<Greeted, Outage> {
        let (settings, network) = (&self.shared.settings, &*self.shared.network());
        let tls = tls::client(identity.proof.clone(), self.route.key);
        let config = quic::client_config(tls, settings);
        let mut channel = Channel::new(dial(&self.route.address, &config, settings).await?);
        let address = channel.stream.connection.remote_address();
        let (claim, shelf) = self.shared.presents.lock().clone();
        let (waker, index) = (self.shared.waker.clone(), self.index);
        let room = Arc::new(Semaphore::new(Edition::MAX_TEXT));
        let mut exchange = Exchange::new(shelf, room, move || waker.0[index].notify_one());
        let asked = Instant::now();
        let greeted = async {
            introduce(&mut channel, network, &mut exchange, claim).await?;
            let theirs = hear_relay(&mut channel, &mut exchange).await?;
            if theirs.network != network.id {
                let text = "it was greeted for another network";
                return Err(End::Dismiss(Reason::new(Code::NETWORK, text)));
            }
            Ok(theirs)
        };
        let Ok(greeted) = timeout(settings.hello, greeted).await else {
            return Err(outage(format!("sent no hello at {address}")));
        };
        let (round_trip, heard) = (asked.elapsed(), now().wall);
        // A long topology may take any time. A relay that stalls here is merely one that is down.
        let ready = async {
            let theirs = greeted?;
            exchange.catch_up(&mut channel, &self.shared.waker.0[index]).await?;
            Ok(theirs)
        };
        match (ready.await, exchange.expired()) {
            (Ok(theirs), None) => {
                let ours = i128::from(heard.0) - (round_trip / 2).as_millis() as i128;
                let contact = Contact {
                    via: Via::Quic,
                    address: address.to_string(),
                    software: theirs.software.clone(),
                    capabilities: theirs.capabilities,
                    round_trip,
                    clock_offset_ms: (i128::from(theirs.clock.0) - ours).try_into().ok(),
                    revision: exchange.their_revision(),
                    udp: None,
                };
                Ok(Greeted { channel, theirs, exchange, contact, keys: [identity.key, best] })
            }
            (Ok(_), Some(at)) => {
                self.part(channel, End::Dismiss(expired(at))).await;
                let text = format!("cannot renew this agent's topology, which expired at {at}");
                Err(Outage::refused(Code::TOPOLOGY, text))
            }
            (Err(end), _) => Err(self.part(channel, end).await),
        }
    }

    /// Carries frames until the connection fails, or with `None` until the links are closed.
    async fn carry(&self, greeted: Greeted) -> Option<Outage> {
        let Greeted { mut channel, exchange, contact, keys, .. } = greeted;
        self.shared.contacts.lock().insert(self.index, contact);
        self.publish(LinkState::Up);
        let awake = exchange.keep_awake();
        let mut session = Session { link: self, exchange, pings: 0, flush: Flush::Unconfirmed };
        let ended = tokio::select! {
            biased;
            ended = channel.pump(&mut session, &self.shared.waker.0[self.index]) => Some(ended),
            () = self.shared.abandon.cancelled() => None,
            end = self.outlived(keys) => Some(Err(end)),
            never = awake => match never {},
        };
        match ended {
            Some(Err(end)) => return Some(self.part(channel, end).await),
            Some(Ok(())) => {
                self.shared.flushed.send_if_modified(|flushed| flushed.insert(self.index));
            }
            None => {}
        }
        channel.stream.close().await;
        None
    }

    /// Waits until the agent has a better key than `keys`, and it is this link's turn to use it.
    async fn outlived(&self, keys: [PublicKey; 2]) -> End {
        let mut identities = self.shared.identities.subscribe();
        identities.wait_for(|identities| !keys.contains(&identities[0].key)).await.map(drop).ok();
        sleep(REKEY_STAGGER * self.index as u32).await;
        if self.shared.is_closing() {
            pending::<()>().await;
        }
        End::Dismiss(Reason::new(Code::SHUTDOWN, "the agent is moving to its new key"))
    }

    async fn part(&self, mut channel: Channel<QuicStream>, end: End) -> Outage {
        let outage = describe(&end, channel.stream.connection.remote_address());
        if let End::Dismiss(reason) = end {
            let goodbye = say_goodbye(&mut channel, reason, self.shared.settings.goodbye);
            self.shared.closing.run_until_cancelled(goodbye).await;
        }
        channel.stream.close().await;
        outage
    }

    /// Tells the handler that the link is up or down, and then those who watch.
    fn publish(&self, state: LinkState) {
        let (name, voice) = (&self.route.name, self.voice.lock());
        let Some(handler) = &*voice else { return };
        if let LinkState::Down(outage) = &state {
            handler.handle_down(self.index, outage);
            tracing::debug!("{name} {outage}");
        } else {
            handler.handle_up(self.index);
            tracing::debug!("{name} is connected");
        }
        self.shared.states.send_if_modified(|states| {
            let changed = states[self.index] != state;
            states[self.index] = state;
            changed
        });
    }

    fn warn_of_other_topology(&self, greeted: &mut Greeted) -> bool {
        let (ours, theirs) = (&self.shared.network().limits, &greeted.theirs);
        let quotas = [
            ("max_message", theirs.max_message, ours.max_message),
            ("mailbox_rounds", theirs.mailbox_rounds, ours.mailbox_rounds),
            ("mailbox_bytes", theirs.mailbox_bytes, ours.mailbox_bytes),
        ];
        let differences: Vec<_> = quotas
            .iter()
            .filter(|(_, theirs, ours)| theirs != ours)
            .map(|(key, theirs, ours)| format!("limits.{key} is {theirs} there and {ours} here"))
            .chain(greeted.exchange.discord())
            .collect();
        if !differences.is_empty() {
            let (name, differences) = (&self.route.name, differences.join(", "));
            tracing::warn!("{name} has another copy of the topology: {differences}");
        }
        !differences.is_empty()
    }
}

fn expired(at: Timestamp) -> Reason {
    Reason::new(Code::TOPOLOGY, format!("the agent's topology expired at {at}"))
}

/// Pauses that double, each shortened at random so that agents do not return all at once.
#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn next(&mut self, outage: &Outage, settings: &Settings) -> Duration {
        let longest = match outage.refusal {
            Some(_) => settings.longest_retry_when_refused,
            None => settings.longest_retry,
        };
        self.0 = (self.0 * 2).clamp(settings.first_retry, longest);
        self.0.mul_f64(rand::random_range(0.5..=1.0))
    }
}

struct Session<'a> {
    link: &'a Link,
    exchange: Exchange,
    pings: u64,
    flush: Flush,
}

/// What is known of the frames sent so far. Only a closing link asks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    Unconfirmed,
    Asked { sent_since: bool },
    Confirmed,
    Done,
}

impl Party for Session<'_> {
    fn flow(&mut self) -> Flow {
        if self.exchange.is_taking() {
            return Flow::Paused;
        }
        self.exchange.expired().map_or(Flow::Open, |at| Flow::Close(expired(at)))
    }

    fn handle_frame(&mut self, frame: Frame) {
        match (frame, self.flush) {
            (Frame::Pong(token), Flush::Asked { sent_since }) if token == self.pings => {
                self.flush = match (token == MAX_PINGS, sent_since) {
                    (true, _) => Flush::Done,
                    (false, true) => Flush::Unconfirmed,
                    (false, false) => Flush::Confirmed,
                };
            }
            (Frame::Ping(_) | Frame::Pong(_), _) => {}
            (frame, _) if self.exchange.handle_frame(&frame) => {
                if let Some(contact) = self.link.shared.contacts.lock().get_mut(&self.link.index) {
                    contact.revision = self.exchange.their_revision();
                }
            }
            (frame, _) => {
                if let Some(handler) = &*self.link.voice.lock() {
                    handler.handle_frame(self.link.index, frame);
                }
            }
        }
    }

    fn poll_transmit(&mut self) -> Option<Encoded> {
        if self.is_done() {
            return None;
        }
        // Read first, so that a frame queued just before closing is seen before the ping.
        let closing = self.link.shared.is_closing();
        let note = self.exchange.poll_frame();
        let frame = note.or_else(|| self.link.voice.lock().as_ref()?.poll_frame(self.link.index));
        match (&frame, self.flush) {
            (Some(_), Flush::Asked { .. }) => self.flush = Flush::Asked { sent_since: true },
            (Some(_), _) => self.flush = Flush::Unconfirmed,
            (None, Flush::Confirmed) => self.flush = Flush::Done,
            (None, Flush::Unconfirmed) if closing => {
                self.pings += 1;
                self.flush = Flush::Asked { sent_since: false };
                return Some(Frame::Ping(self.pings).encode());
            }
            (None, _) => {}
        }
        frame.map(|frame| frame.encode())
    }

    fn is_done(&self) -> bool {
        self.flush == Flush::Done
    }
}
