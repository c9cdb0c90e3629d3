//! The task that keeps an agent connected to one relay.

mod attempt;
mod berth;
mod fallback;
mod moving;
mod report;
mod session;

use std::{future::pending, sync::Arc, time::Duration};

use mirrornet_common::{
    PublicKey, RelayIndex, SecretKey, Timestamp,
    frame::{Code, Reason},
};
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::time::{Instant, sleep, timeout};

pub use self::berth::{Berth, Dialler, Driver};
use self::{
    attempt::{Greeted, Setback},
    fallback::Fallback,
    session::Session,
};
use crate::{
    Cause, LinkHandler, LinkState, Outage, Route, Via,
    channel::{Channel, Disconnect},
    connection::Connection,
    failure::{describe, is_silence},
    greeting::say_goodbye,
    links::Shared,
    settings::Settings,
    tls,
};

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

/// How the use of one connection ended.
enum Next {
    Moved(Box<Greeted>),
    Down(Setback),
    Closed,
}

/// What a link keeps from one connection to the next.
#[derive(Default)]
struct Memory {
    backoff: Backoff,
    fallback: Fallback,
    has_warned: bool,
    /// When a fall to TCP was last logged, and whether that one still lasts.
    logged: Option<(Instant, bool)>,
}

impl Link {
    pub async fn run(self) {
        let Shared { settings, closing, .. } = &*self.shared;
        let mut memory = Memory::default();
        let mut is_first = true;
        let mut identities = self.shared.identities.subscribe();
        loop {
            let attempt = tokio::select! {
                biased;
                () = self.too_late(is_first) => return,
                attempt = Box::pin(self.connect(memory.fallback.plan(Instant::now()))) => attempt,
            };
            is_first = false;
            let outage = match attempt {
                Ok(greeted) => {
                    let Some(outage) = self.stay_up(greeted, &mut memory).await else { return };
                    outage
                }
                Err(Setback { outage, blames_quic: true }) => {
                    let now = Instant::now();
                    let why = outage.clone();
                    memory.fallback.note_silence(now, Duration::ZERO, why, settings);
                    outage
                }
                Err(Setback { outage, .. }) => {
                    memory.fallback.acquit();
                    outage
                }
            };
            let pause = memory.backoff.next(&outage, settings);
            self.publish(LinkState::Down(outage));
            closing.run_until_cancelled(timeout(pause, identities.changed())).await;
        }
    }

    /// Closing waits a while for a first attempt, and not at all for a later one.
    async fn too_late(&self, is_first: bool) {
        let Shared { settings, closing, done_dialling, abandon, contacts, .. } = &*self.shared;
        if !is_first {
            return closing.cancelled().await;
        }
        done_dialling.cancelled().await;
        // If others needed TCP this link will too, and TCP starts later and takes longer.
        if contacts.lock().values().any(|contact| contact.via == Via::Tcp) {
            abandon.run_until_cancelled(sleep(3 * settings.head_start)).await;
        }
    }

    /// Uses `greeted` and the connections that it moves to, until one fails. `None` once closed.
    async fn stay_up(&self, mut greeted: Greeted, memory: &mut Memory) -> Option<Outage> {
        let settings = &self.shared.settings;
        let up_at = Instant::now();
        memory.has_warned = memory.has_warned || self.warn_of_other_topology(&mut greeted);
        if greeted.contact.via == Via::Tcp {
            greeted.contact.udp = greeted.contact.udp.or_else(|| memory.fallback.grievance());
        }
        loop {
            self.log_path(&greeted.contact, memory);
            let since = Instant::now();
            let next = self.carry(greeted, &memory.fallback).await;
            let silence = match &next {
                Next::Moved(to) => to.contact.udp.clone(),
                Next::Down(setback) => setback.blames_quic.then(|| setback.outage.clone()),
                Next::Closed => None,
            };
            if let Some(why) = silence {
                memory.fallback.note_silence(Instant::now(), since.elapsed(), why, settings);
            }
            match next {
                Next::Moved(to) => greeted = *to,
                Next::Down(setback) => {
                    if up_at.elapsed() > settings.longest_retry {
                        memory.backoff = Backoff::default();
                    }
                    return Some(setback.outage);
                }
                Next::Closed => return None,
            }
        }
    }

    /// Carries frames on one connection for as long as it is the link's.
    async fn carry(&self, greeted: Greeted, fallback: &Fallback) -> Next {
        let Greeted { mut channel, exchange, contact, keys, .. } = greeted;
        self.enter_contact(contact);
        self.publish(LinkState::Up);
        let quic = channel.stream.quic();
        let mut session = Session::new(self, exchange);
        let ended = tokio::select! {
            biased;
            at = self.expiry() => Some(Err(Disconnect::ByUs(attempt::expired(at)))),
            ended = channel.pump(&mut session, &self.shared.waker.0[self.index]) => Some(ended),
            () = self.shared.abandon.cancelled() => None,
            end = self.outlived(keys) => Some(Err(end)),
            better = self.find_better(quic, fallback) => {
                if let Some(handler) = &*self.voice.lock() {
                    let moved = Outage::new(Cause::Moved, "is moving between QUIC and TCP");
                    handler.handle_down(self.index, &moved);
                }
                return Next::Moved(self.leave(channel, better).await);
            }
        };
        match ended {
            Some(Err(end)) => return Next::Down(self.part(channel, end).await),
            Some(Ok(())) => {
                self.shared.flushed.send_if_modified(|flushed| flushed.insert(self.index));
            }
            None => {}
        }
        channel.stream.close().await;
        Next::Closed
    }

    /// Waits until the agent's topology has expired, and returns when it did.
    async fn expiry(&self) -> Timestamp {
        let mut expiry = self.shared.presents.lock().1.expiry();
        let expired = expiry.wait_for(Option::is_some).await.ok().and_then(|at| *at);
        let Some(at) = expired else { return pending().await };
        at
    }

    /// Waits until the agent has a better key than `keys`, and it is this link's turn to use it.
    async fn outlived(&self, keys: [PublicKey; 2]) -> Disconnect {
        let mut identities = self.shared.identities.subscribe();
        identities.wait_for(|identities| !keys.contains(&identities[0].key)).await.map(drop).ok();
        sleep(REKEY_STAGGER * self.index as u32).await;
        if self.shared.is_closing() {
            pending::<()>().await;
        }
        Disconnect::ByUs(Reason::new(Code::SHUTDOWN, "the agent is moving to its new key"))
    }

    async fn part(&self, mut channel: Channel<Connection>, end: Disconnect) -> Setback {
        let outage = describe(&end, channel.stream.address());
        let blames_quic = channel.stream.via() == Via::Quic && is_silence(&end);
        if let Disconnect::ByUs(reason) = end {
            let goodbye = say_goodbye(&mut channel, reason, self.shared.settings.goodbye);
            self.shared.closing.run_until_cancelled(goodbye).await;
        }
        channel.stream.close().await;
        Setback { outage, blames_quic }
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
