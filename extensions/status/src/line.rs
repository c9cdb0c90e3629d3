//! Runs one relay's probe on a link of its own, so that any number of relays can be checked,
//! whether or not they vote.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use mirrornet_common::{
    Frame, Name, Network, Quorum, RelayIndex, RelaySet, SoftwareClaim, Tick, Timestamp,
    frame::backlog::REPORTS_BACKLOG,
};
use mirrornet_registry::Keys;
use mirrornet_transport::{
    Cause, LinkHandler, LinkState, LinkWaker, Links, Outage, Route, Shelf, Via, now,
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{canary::Aviary, diagnosis::Observation, probe::Probe};

/// One lost packet can put a new link on TCP. By this age it has tried QUIC a second time.
const SECOND_TRY: Duration = Duration::from_millis(1500);

/// Who is checking.
pub(crate) struct Caller {
    pub name: Name,
    pub keys: Keys,
    pub claim: SoftwareClaim,
    pub shelf: Arc<dyn Shelf>,
}

pub(crate) struct Line {
    links: Links,
    driver: Arc<Driver>,
    keys: Keys,
    opened_at: Tick,
    was_checked: AtomicBool,
}

struct Driver {
    probe: Mutex<Probe>,
    waker: LinkWaker,
    news: Notify,
}

impl Line {
    pub fn open(route: &Route, network: &Network, caller: &Caller) -> Self {
        let network = Arc::new(Network {
            relays: vec![route.name.clone()],
            relay_keys: vec![route.key],
            quorum: Quorum::of(1).expect("one is odd"),
            previous: None,
            ..network.clone()
        });
        let keys = caller.keys.clone();
        let aviary = Aviary::new(&network, &caller.name, &keys.ring, rand::random());
        let links = Links::new(vec![route.clone()], &keys.ring.current, network);
        links.set_keys(&keys.ring.current, &keys.fallbacks);
        links.present(caller.claim.clone(), caller.shelf.clone());
        let probe = Mutex::new(Probe::new(aviary));
        let driver = Arc::new(Driver { probe, waker: links.waker(), news: Notify::new() });
        links.start(driver.clone());
        Self { links, driver, keys, opened_at: now().tick, was_checked: false.into() }
    }

    /// Waits until the relay has a verdict, or until `deadline`. A link that is down has one,
    /// unless nothing answered and this is the first check: then the relay gets all of its time.
    pub async fn check(&self, deadline: Tick, histogram_end: Timestamp) -> Observation {
        let driver = &self.driver;
        let mut states = self.links.watch();
        let is_first = !self.was_checked.swap(true, Ordering::Relaxed);
        driver.drive(|probe| probe.begin(now(), deadline, histogram_end));
        let link = loop {
            let link = states.borrow_and_update()[0].clone();
            let contact = self.links.contact(0);
            let answers = contact.as_ref().is_some_and(|it| it.capabilities & REPORTS_BACKLOG != 0);
            let on_tcp = contact.filter(|contact| contact.via == Via::Tcp);
            let doubt = on_tcp.map(|it| self.opened_at + SECOND_TRY + 4 * it.round_trip);
            let doubt = doubt.filter(|&until| now().tick < until);
            let (is_settled, due) = driver.drive(|probe| {
                probe.handle_timeout(now());
                (probe.is_settled(answers), probe.poll_timeout())
            });
            let is_down = matches!(&link, LinkState::Down(outage)
                if outage.cause != Cause::Unreachable || !is_first);
            if (is_settled && doubt.is_none()) || is_down || deadline <= now().tick {
                break link;
            }
            let wake_at = due.into_iter().chain(doubt).fold(deadline, Tick::min);
            tokio::select! {
                () = driver.news.notified() => {}
                _ = states.changed() => {}
                () = sleep(wake_at.saturating_sub(now().tick)) => {}
            }
        };
        // A link that was refused would wait up to half a minute, and the next check be stale.
        if matches!(&link, LinkState::Down(outage) if outage.refusal.is_some()) {
            self.links.set_keys(&self.keys.ring.current, &self.keys.fallbacks);
        }
        Observation { link, contact: self.links.contact(0), seen: driver.drive(Probe::finish) }
    }

    /// Gives the last receipts at most `patience` to reach the relay.
    pub async fn close(&self, patience: Duration) {
        self.driver.drive(Probe::leave);
        tokio::time::timeout(patience, self.links.close(patience, Duration::ZERO)).await.ok();
    }
}

impl Driver {
    fn drive<T>(&self, call: impl FnOnce(&mut Probe) -> T) -> T {
        let result = call(&mut self.probe.lock());
        self.waker.wake(RelaySet::only(0));
        result
    }
}

impl LinkHandler for Driver {
    fn handle_up(&self, _: RelayIndex) {
        self.drive(|probe| probe.handle_up(now()));
        self.news.notify_one();
    }

    fn handle_down(&self, _: RelayIndex, _: &Outage) {
        self.probe.lock().handle_down();
    }

    fn handle_frame(&self, _: RelayIndex, frame: Frame) {
        self.drive(|probe| probe.handle_frame(now(), frame));
        self.news.notify_one();
    }

    fn poll_frame(&self, _: RelayIndex) -> Option<Frame> {
        self.probe.lock().poll_frame()
    }
}
