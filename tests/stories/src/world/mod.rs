//! A network in memory: real relays, senders and receivers, with instant links and disks.
//!
//! As under the real drivers, a link is polled only once its machine has asked for that, and a
//! timer fires only when it is due. A story therefore also fails on a lost wake-up.

mod agents;
mod host;
mod keys;
mod votes;

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Frame, LaneId, Limits, Network, Now, RelayIndex, Timestamp, Vote, frame::LENGTH_LEN,
};
use mirrornet_relay::RelayMachine;
use mirrornet_transport::{Cause, ConnId, Outage};

pub use self::{
    agents::{Consumer, Producer},
    host::Host,
    keys::{key, protected},
    votes::{after, fields, forged, round},
};

pub const START: Timestamp = Timestamp(1_800_000_000_000);
pub const AGENTS: [&str; 4] = ["alice", "bob", "carol", "dave"];
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
/// The default limits of the same names.
pub const GRACE: Duration = SECOND;
pub const GAP_WAIT: Duration = Duration::from_secs(10);

pub struct World {
    pub network: Arc<Network>,
    pub now: Now,
    pub relays: Vec<Host>,
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    last_id: u64,
}

/// A connection on which a story speaks for an agent, frame by frame.
#[derive(Clone, Copy)]
pub struct Raw(RelayIndex, ConnId);

pub fn network(k: usize) -> Network {
    Network::numbered("stories", k, &AGENTS).unwrap()
}

impl World {
    pub fn new(k: usize) -> Self {
        Self::with_limits(k, Limits::default())
    }

    pub fn with_limits(k: usize, limits: Limits) -> Self {
        Self::of(Network { limits, ..network(k) })
    }

    pub fn of(network: Network) -> Self {
        let k = network.relays.len();
        let network = Arc::new(network);
        Self {
            relays: (0..k).map(|_| Host::new(&network)).collect(),
            network,
            now: Now { wall: START, tick: Duration::ZERO },
            producers: Vec::new(),
            consumers: Vec::new(),
            last_id: 0,
        }
    }

    /// Moves frames and does disk work until nothing is left to do at this instant.
    pub fn run(&mut self) {
        for _ in 0..100_000 {
            let now = self.now;
            let relays = &mut self.relays;
            let mut busy = false;
            self.producers.iter_mut().for_each(|agent| busy |= agent.step(now, relays));
            self.consumers.iter_mut().for_each(|agent| busy |= agent.step(now, relays));
            relays.iter_mut().for_each(|host| busy |= host.step(now));
            if !busy {
                return;
            }
        }
        panic!("the network never goes quiet");
    }

    /// Lets time pass, firing each timer at its moment.
    pub fn pass(&mut self, span: Duration) {
        let end = self.now.tick + span;
        for _ in 0..100_000 {
            self.run();
            let timers = (self.relays.iter().map(Host::timeout))
                .chain(self.producers.iter().map(|agent| agent.sender.poll_timeout()))
                .chain(self.consumers.iter().map(|agent| agent.receiver.poll_timeout()));
            let next = timers.flatten().min().filter(|&at| at <= end);
            let tick = next.unwrap_or(end).max(self.now.tick);
            self.now = Now { wall: self.now.wall + (tick - self.now.tick), tick };
            if next.is_none() {
                return;
            }
            self.fire_timers();
        }
        panic!("a timer keeps firing");
    }

    /// Stops a relay dead. It loses whatever it has not synced.
    pub fn kill(&mut self, relay: RelayIndex) {
        let outage = Outage::new(Cause::Lost, "is down");
        for agent in &mut self.producers {
            agent.conns[relay]
                .take()
                .inspect(|_| agent.sender.handle_down(self.now, relay, &outage));
        }
        for agent in &mut self.consumers {
            agent.conns[relay].take().inspect(|_| agent.receiver.handle_down(relay));
        }
        self.relays[relay].kill(&self.network);
    }

    /// Starts a killed relay from its disk. Every agent connects to it again.
    pub fn revive(&mut self, relay: RelayIndex) {
        let host = &mut self.relays[relay];
        host.revive();
        self.producers.iter_mut().for_each(|agent| agent.connect(self.now, relay, host));
        self.consumers.iter_mut().for_each(|agent| agent.connect(self.now, relay, host));
        self.run();
    }

    pub fn dial(&mut self, agent: &str, relay: RelayIndex) -> Raw {
        Raw(relay, self.relays[relay].open(self.now, agent.parse().unwrap()))
    }

    /// Says something on a raw connection, and returns what the relay has said by then.
    pub fn say(&mut self, raw: Raw, frame: Frame) -> Vec<Frame> {
        self.relays[raw.0].accept(self.now, raw.1, frame);
        self.listen(raw)
    }

    pub fn listen(&mut self, Raw(relay, conn): Raw) -> Vec<Frame> {
        self.run();
        std::iter::from_fn(|| self.relays[relay].emit(conn)).collect()
    }

    /// Gives one relay a hand-made round, as its sender, and returns the relay's answers.
    pub fn put_at(&mut self, relay: RelayIndex, vote: &Vote) -> Vec<Frame> {
        let raw = self.dial(vote.header.lane.sender.as_str(), relay);
        self.say(raw, Frame::Put(vote.clone()))
    }

    /// Gives every relay a hand-made round. The first t+1 carry it.
    pub fn put(&mut self, vote: &Vote) {
        for relay in 0..self.relays.len() {
            let carries = relay < self.network.quorum.majority();
            self.put_at(relay, &if carries { vote.clone() } else { vote.witnessed() });
        }
    }

    /// How many rounds each relay holds.
    pub fn backlogs(&self) -> Vec<u64> {
        self.relays.iter().map(|host| host.relay.backlog().rounds).collect()
    }

    fn fresh_id(&mut self) -> LaneId {
        self.last_id += 1;
        LaneId(1 << 64 | u128::from(self.last_id))
    }

    fn fire_timers(&mut self) {
        let now = self.now;
        let due = |at: Option<Duration>| at.is_some_and(|at| at <= now.tick);
        for host in self.relays.iter_mut().filter(|host| due(host.timeout())) {
            host.relay.handle_timeout(now);
        }
        for agent in self.producers.iter_mut().filter(|agent| due(agent.sender.poll_timeout())) {
            agent.sender.handle_timeout(now);
        }
        for agent in self.consumers.iter_mut().filter(|agent| due(agent.receiver.poll_timeout())) {
            agent.receiver.handle_timeout(agent.clock(now));
        }
    }
}

/// A frame after its trip over the wire, and how many bytes that took.
fn transmit(frame: &Frame) -> (Frame, usize) {
    let bytes = bytes::Bytes::from(frame.encode().to_vec());
    (Frame::decode(bytes.slice(LENGTH_LEN..)).expect("a frame decodes"), bytes.len())
}
