//! The task that keeps an agent connected to one relay.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Frame, RelayIndex,
    frame::{Code, Encoded, Hello, Reason},
};
use parking_lot::Mutex;
use quinn::ClientConfig;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Flow, LinkHandler, LinkState, Outage, Route,
    channel::{Channel, End, Party},
    dial::{describe, dial, outage},
    greeting::{hello, read_hello, say_goodbye},
    links::Shared,
    quic::QuicStream,
    settings::Settings,
};

/// How often a closing link asks whether the relay has handled everything. The second time is
/// for the answers to what the relay sent before its first reply.
const MAX_PINGS: u64 = 2;

pub(crate) struct Link {
    pub index: RelayIndex,
    pub route: Route,
    pub config: ClientConfig,
    pub shared: Arc<Shared>,
    pub voice: Voice,
}

/// A link's way to its handler. Once that is taken away the link is never heard from again, so
/// another relay can have its index at once.
pub(crate) type Voice = Arc<Mutex<Option<Arc<dyn LinkHandler>>>>;

impl Link {
    pub async fn run(self) {
        let Shared { settings, closing, done_dialling, .. } = &*self.shared;
        let (mut backoff, mut warned) = (Backoff::default(), false);
        // Closing waits a while for a first attempt, and not at all for a later one.
        let mut give_up = done_dialling;
        while let Some(attempt) = give_up.run_until_cancelled(Box::pin(self.connect())).await {
            give_up = closing;
            let outage = match attempt {
                Ok((channel, theirs)) => {
                    warned = warned || self.warn_of_other_quotas(&theirs);
                    let since = Instant::now();
                    let Some(outage) = self.carry(channel).await else { return };
                    if since.elapsed() > settings.longest_retry {
                        backoff = Backoff::default();
                    }
                    outage
                }
                Err(outage) => outage,
            };
            let pause = backoff.next(&outage, settings);
            self.publish(LinkState::Down(outage));
            closing.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn connect(&self) -> Result<(Channel<QuicStream>, Hello), Outage> {
        let (settings, network) = (&self.shared.settings, &*self.shared.network());
        let mut channel = Channel::new(dial(&self.route.address, &self.config, settings).await?);
        let address = channel.stream.connection.remote_address();
        let greeted = async {
            channel.send(Frame::Hello(hello(network))).await?;
            let theirs = read_hello(&mut channel).await?;
            if theirs.network != network.id {
                let text = "it was greeted for another network";
                return Err(End::Dismiss(Reason::new(Code::NETWORK, text)));
            }
            Ok(theirs)
        };
        match timeout(settings.hello, greeted).await {
            Ok(Ok(theirs)) => Ok((channel, theirs)),
            Ok(Err(end)) => Err(self.part(channel, end).await),
            Err(_) => Err(outage(format!("sent no hello at {address}"))),
        }
    }

    /// Carries frames until the connection fails, or with `None` until the links are closed.
    async fn carry(&self, mut channel: Channel<QuicStream>) -> Option<Outage> {
        self.publish(LinkState::Up);
        let mut session = Session { link: self, pings: 0, flush: Flush::Unconfirmed };
        let pump = channel.pump(&mut session, &self.shared.waker.0[self.index]);
        match self.shared.abandon.run_until_cancelled(pump).await {
            Some(Err(end)) => return Some(self.part(channel, end).await),
            Some(Ok(())) => {
                self.shared.flushed.send_if_modified(|flushed| flushed.insert(self.index));
            }
            None => {}
        }
        channel.stream.close().await;
        None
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

    fn warn_of_other_quotas(&self, theirs: &Hello) -> bool {
        let ours = &self.shared.network().limits;
        let quotas = [
            ("max_message", theirs.max_message, ours.max_message),
            ("mailbox_rounds", theirs.mailbox_rounds, ours.mailbox_rounds),
            ("mailbox_bytes", theirs.mailbox_bytes, ours.mailbox_bytes),
        ];
        let differences: Vec<_> = quotas
            .iter()
            .filter(|(_, theirs, ours)| theirs != ours)
            .map(|(key, theirs, ours)| format!("limits.{key} is {theirs} there and {ours} here"))
            .collect();
        if !differences.is_empty() {
            let (name, differences) = (&self.route.name, differences.join(", "));
            tracing::warn!("{name} has another copy of the topology: {differences}");
        }
        !differences.is_empty()
    }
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
        Flow::Open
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
        let frame = self.link.voice.lock().as_ref()?.poll_frame(self.link.index);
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
