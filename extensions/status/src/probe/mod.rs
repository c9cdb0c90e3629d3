//! Checks one relay by sending canaries through it. Each probe runs on a link of its own, so that
//! any number of relays can be checked, whether or not they vote.

mod canary;
pub(crate) mod machine;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{
    Frame, Name, Network, PublicKey, Quorum, Route, SoftwareClaim, Tick, Timestamp,
    frame::backlog::{Histogram, REPORTS_BACKLOG},
};
use mirrornet_registry::Keys;
use mirrornet_transport::{
    Cause, ConnectionInfo, Credentials, LinkHandler, LinkPool, LinkState, LinkWaker, Outage,
    TopologySource, Via, now,
};
use tokio::{sync::Notify, time::sleep};

use self::{
    canary::CanaryFactory,
    machine::{ClockOffset, Probe, ProbeResult},
};

/// One lost packet can put a new link on TCP. By this age it has tried QUIC a second time.
const SECOND_QUIC_TRY: Duration = Duration::from_millis(1500);

/// All that one check saw of one relay.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub link: LinkState,
    pub connection: Option<ConnectionInfo>,
    pub result: ProbeResult,
}

impl Observation {
    pub(crate) fn is_via(&self, via: Via) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.via == via)
    }

    /// What the relay says of when the mail on its disk was sent.
    pub(crate) fn histogram(&self) -> Option<&Histogram> {
        self.result.backlog.as_ref()?.histogram.as_ref()
    }

    /// The latest reading of the relay's clock.
    pub(crate) fn clock(&self) -> Option<ClockOffset> {
        let greeted = self.connection.as_ref().and_then(|connection| {
            let error = connection.round_trip / 2;
            connection.clock_offset_ms.map(|millis| ClockOffset { millis, error })
        });
        let refused = match &self.link {
            LinkState::Down(Outage { cause: Cause::Clock { offset_ms }, .. }) => {
                offset_ms.map(|millis| ClockOffset { millis, error: Duration::ZERO })
            }
            _ => None,
        };
        // An answer that comes with no canary behind it may be a stale one.
        self.result.clock.filter(|_| self.result.round_trip.is_some()).or(greeted).or(refused)
    }
}

/// The agent in whose name the relays are checked.
pub(crate) struct CheckingAgent {
    pub name: Name,
    pub keys: Keys,
    pub claim: SoftwareClaim,
    pub topology: Arc<dyn TopologySource>,
}

pub(crate) struct ProbeLink {
    links: LinkPool,
    driver: Arc<ProbeDriver>,
    keys: Keys,
    opened_at: Tick,
    was_checked: AtomicBool,
}

struct ProbeDriver {
    probe: Mutex<Probe>,
    relay: PublicKey,
    waker: LinkWaker,
    progress: Notify,
}

impl ProbeLink {
    pub(crate) fn open(route: &Route, network: &Network, agent: &CheckingAgent) -> Self {
        let network = Arc::new(Network {
            relays: vec![route.name.clone()],
            relay_keys: vec![route.key],
            quorum: Quorum::of(1).expect("one is odd"),
            previous: None,
            ..network.clone()
        });
        let keys = agent.keys.clone();
        let canaries = CanaryFactory::new(&network, &agent.name, &keys.ring, rand::random());
        let probe = Mutex::new(Probe::new(canaries));
        let waker = LinkWaker::default();
        let driver = Arc::new(ProbeDriver {
            probe,
            relay: route.key,
            waker: waker.clone(),
            progress: Notify::new(),
        });
        let credentials = Credentials {
            keys: keys.connecting(),
            claim: agent.claim.clone(),
            topology: agent.topology.clone(),
        };
        let links = LinkPool::new(credentials, driver.clone(), waker);
        links.insert(route, network);
        Self { links, driver, keys, opened_at: now().tick, was_checked: false.into() }
    }

    /// Waits until the probe can learn no more, or until `deadline`. A link that is down ends the
    /// wait, unless nothing answered and this is the first check: then the relay gets all of its time.
    pub(crate) async fn check(&self, deadline: Tick, histogram_end: Timestamp) -> Observation {
        let driver = &self.driver;
        let mut changes = self.links.changes();
        let is_first = !self.was_checked.swap(true, Ordering::Relaxed);
        driver.drive(|probe| probe.begin(now(), deadline, histogram_end));
        let link = loop {
            let link = self.links.state(driver.relay).unwrap_or_default();
            let connection = self.links.connection(driver.relay);
            let reports_backlog =
                connection.as_ref().is_some_and(|it| it.capabilities & REPORTS_BACKLOG != 0);
            let on_tcp = connection.filter(|connection| connection.via == Via::Tcp);
            let quic_due = on_tcp.map(|it| self.opened_at + SECOND_QUIC_TRY + 4 * it.round_trip);
            let quic_due = quic_due.filter(|&until| now().tick < until);
            let (is_done, due) = driver.drive(|probe| {
                probe.handle_timeout(now());
                (probe.is_done(reports_backlog), probe.poll_timeout())
            });
            let is_down = matches!(&link, LinkState::Down(outage)
                if outage.cause != Cause::Unreachable || !is_first);
            if (is_done && quic_due.is_none()) || is_down || deadline <= now().tick {
                break link;
            }
            let wake_at = due.into_iter().chain(quic_due).fold(deadline, Tick::min);
            tokio::select! {
                () = driver.progress.notified() => {}
                _ = changes.changed() => {}
                () = sleep(wake_at.saturating_sub(now().tick)) => {}
            }
        };
        // A link that was refused would wait up to half a minute, and the next check be stale.
        if matches!(&link, LinkState::Down(outage) if outage.refusal.is_some()) {
            self.links.set_keys(self.keys.connecting());
        }
        Observation {
            link,
            connection: self.links.connection(driver.relay),
            result: driver.drive(Probe::finish),
        }
    }

    /// Gives the last receipts at most `timeout` to reach the relay.
    pub(crate) async fn close(&self, timeout: Duration) {
        self.driver.drive(Probe::unsubscribe);
        tokio::time::timeout(timeout, self.links.close(timeout, |_| Duration::ZERO)).await.ok();
    }
}

impl ProbeDriver {
    fn drive<T>(&self, call: impl FnOnce(&mut Probe) -> T) -> T {
        let result = call(&mut self.probe.lock());
        self.waker.wake([self.relay]);
        result
    }
}

impl LinkHandler for ProbeDriver {
    /// Any release carries a canary, so relays can be checked while they are being upgraded.
    fn required_capabilities(&self) -> u64 {
        0
    }

    fn handle_up(&self, _: PublicKey) {
        self.drive(|probe| probe.handle_up(now()));
        self.progress.notify_one();
    }

    fn handle_down(&self, _: PublicKey, _: &Outage) {
        self.probe.lock().handle_down();
    }

    fn handle_frame(&self, _: PublicKey, frame: Frame) {
        self.drive(|probe| probe.handle_frame(now(), frame));
        self.progress.notify_one();
    }

    fn poll_frame(&self, _: PublicKey) -> Option<Frame> {
        self.probe.lock().poll_frame()
    }
}
