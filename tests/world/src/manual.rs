//! A world that a test drives by hand. Its connections and disks take no time, and its clocks move
//! only when the test says so.

use std::{
    iter,
    ops::{Deref, DerefMut, Index, IndexMut},
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Address, Arrival, Frame, LaneId, Limits, Name, Network, Payload, Predecessor, Verdict, Vote,
};
use mirrornet_sender::LaneOptions;
use mirrornet_transport::ConnId;

use crate::{
    agent::Process,
    clock::Clock,
    ledger::{LedgerDisk, Rows},
    output::{AgentId, Link, RelayId, Task},
    receiver::ReceiverProcess,
    rounds::network,
    sender::SenderProcess,
    world::{PendingWrite, World},
};

/// A test that takes more turns than this at one call is going round in circles.
const MAX_TURNS: usize = 5_000_000;

/// A [`World`] that does each task as soon as it is due.
pub struct ManualWorld {
    /// The topology that agents start with from now on.
    pub network: Arc<Network>,
    world: World,
    /// The links that are down, which wait for [`revive`](Self::revive).
    down: Vec<Link>,
    last_id: u64,
}

/// A sender with one lane. Indexing a world by it gives the [`SenderProcess`].
#[derive(Clone, Copy)]
pub struct Lane {
    /// The sender's host.
    pub agent: AgentId,
    /// The id that the lane was opened with.
    pub id: LaneId,
}

/// A receiver. Indexing a world by it gives the [`ReceiverProcess`].
#[derive(Clone, Copy)]
pub struct Inbox {
    /// The receiver's host.
    pub agent: AgentId,
}

impl ManualWorld {
    /// The `k` running relays of [`network`].
    pub fn new(k: usize) -> Self {
        Self::of(network(k))
    }

    /// The same under other limits.
    pub fn with_limits(k: usize, limits: Limits) -> Self {
        Self::of(Network { limits, ..network(k) })
    }

    /// A running relay for each that a network lists, in its order.
    pub fn of(network: Network) -> Self {
        let network = Arc::new(network);
        let mut world = World::new(1);
        for &key in &network.relay_keys {
            let relay = world.add_relay(key, network.clone());
            world.start_relay(relay);
        }
        Self { network, world, down: Vec::new(), last_id: 0 }
    }

    /// The same world with every relay stalled, for a test that speaks for the relays itself.
    #[must_use]
    pub fn stalled(mut self) -> Self {
        self.relays.iter_mut().for_each(|host| host.stalled = true);
        self
    }

    /// Moves frames and does disk work until nothing is left to do at this instant.
    pub fn run(&mut self) {
        self.world.poll_all();
        for _ in 0..MAX_TURNS {
            while self.world.poll_event().is_some() {}
            if self.world.step() {
                continue;
            }
            match self.world.poll_task() {
                Some(Task::Redial(link)) => self.down.push(link),
                Some(task) => self.world.perform(task),
                None => return,
            }
        }
        panic!("the network never goes quiet");
    }

    /// Lets time pass, firing each timer at its moment.
    pub fn pass(&mut self, span: Duration) {
        let end = self.now.tick + span;
        for _ in 0..MAX_TURNS {
            self.run();
            let Some(next) = self.next_timeout().filter(|&at| at <= end) else {
                return self.advance_to(end);
            };
            self.advance_to(next);
            self.fire_timers();
        }
        panic!("a timer keeps firing");
    }

    /// Kills a relay. It loses whatever it has not synced.
    pub fn kill(&mut self, relay: RelayId) {
        self.kill_relay(relay, PendingWrite::Lost);
        self.run();
    }

    /// Starts a killed relay from its disk. Every agent connects to it again.
    pub fn revive(&mut self, relay: RelayId) {
        self.start_relay(relay);
        self.redial(|link| link.relay == relay);
    }

    /// Breaks all of an agent's connections. They stay down until it is reconnected.
    pub fn disconnect(&mut self, agent: AgentId) {
        for relay in 0..self.relays.len() {
            let conn = self.agents[agent].connection_to(relay);
            conn.into_iter().for_each(|conn| self.break_connection(conn));
        }
        self.run();
    }

    /// Lets an agent connect again.
    pub fn reconnect(&mut self, agent: AgentId) {
        self.redial(|link| link.agent == agent);
    }

    /// How many rounds each relay stores.
    pub fn backlogs(&self) -> Vec<u64> {
        self.relays.iter().map(|host| host.backlog().rounds).collect()
    }

    /// Opens a raw connection, on which the test speaks for `agent`.
    pub fn dial(&mut self, agent: &str, relay: RelayId) -> ConnId {
        self.open_raw(agent.parse().unwrap(), relay)
    }

    /// Says something on a raw connection, and returns what the relay has said by then.
    pub fn say(&mut self, conn: ConnId, frame: Frame) -> Vec<Frame> {
        self.write_raw(conn, &frame);
        self.listen(conn)
    }

    /// Runs the network, and returns what the relay has to say on a raw connection.
    pub fn listen(&mut self, conn: ConnId) -> Vec<Frame> {
        self.run();
        iter::from_fn(|| self.read_raw(conn)).map(Result::unwrap).collect()
    }

    /// Gives one relay a hand-made round, as its sender, and returns the relay's answers.
    pub fn put_at(&mut self, relay: RelayId, vote: &Vote) -> Vec<Frame> {
        let conn = self.dial(vote.header.lane.sender.as_str(), relay);
        self.say(conn, Frame::Put(vote.clone()))
    }

    /// Gives every relay a hand-made round. The first t+1 carry it.
    pub fn put(&mut self, vote: &Vote) {
        for relay in 0..self.relays.len() {
            let carries = relay < self.network.quorum.majority();
            self.put_at(relay, &if carries { vote.clone() } else { vote.witnessed() });
        }
    }

    /// Starts a sender, and opens a lane with the default options.
    pub fn lane(&mut self, from: &str, to: &str) -> Lane {
        self.lane_with(from, to, LaneOptions::default(), None)
    }

    /// Starts a sender, and opens a lane whose first message is to follow `after`.
    pub fn lane_with(
        &mut self,
        from: &str,
        to: &str,
        options: LaneOptions,
        after: Option<Predecessor>,
    ) -> Lane {
        let id = LaneId(self.fresh_id());
        let name: Name = from.parse().unwrap();
        let mut process = SenderProcess::new(self.network.clone(), name.clone(), self.fresh_id());
        process.sender.open_lane(id, to.parse().unwrap(), options, after).unwrap();
        Lane { agent: self.start(name, process), id }
    }

    /// Queues a message without letting the network run, and returns its number.
    pub fn submit(&mut self, lane: Lane, payload: impl Into<Payload>) -> u64 {
        let now = self.now;
        self[lane].sender.submit(now, lane.id, &payload.into().into()).unwrap()
    }

    /// Queues a message, runs the network, and returns the message's number.
    pub fn send(&mut self, lane: Lane, payload: impl Into<Payload>) -> u64 {
        let number = self.submit(lane, payload);
        self.run();
        number
    }

    /// Hands a sender a frame from a relay, whatever that relay would say.
    pub fn answer(&mut self, relay: RelayId, lane: Lane, frame: Frame) {
        let key = self.relays[relay].key;
        self.call(lane.agent, |it: &mut SenderProcess, now| it.handle_frame(now, key, frame));
    }

    /// Ends a sender's process, so that it resends nothing.
    pub fn exit(&mut self, lane: Lane) {
        self.stop_agent(lane.agent);
        self.run();
    }

    /// Starts a receiver with a new state directory.
    pub fn inbox(&mut self, address: &str) -> Inbox {
        let rows = LedgerDisk::new(self.fresh_id()).rows();
        self.inbox_with(address, rows, None)
    }

    /// Starts a receiver on a state directory that has these rows.
    pub fn inbox_with(&mut self, address: &str, rows: Rows, max_age: Option<Duration>) -> Inbox {
        self.inbox_on(address, LedgerDisk::with_rows(rows), max_age)
    }

    /// Starts a receiver on a state directory.
    pub fn inbox_on(
        &mut self,
        address: &str,
        disk: LedgerDisk,
        max_age: Option<Duration>,
    ) -> Inbox {
        let address: Address = address.parse().unwrap();
        let name = address.agent.clone();
        let run = self.fresh_id();
        let process = ReceiverProcess::new(self.network.clone(), address, run, max_age, disk);
        Inbox { agent: self.start(name, process) }
    }

    /// Kills a receiver. Its state directory is left.
    pub fn stop(&mut self, inbox: Inbox) {
        self.kill_agent(inbox.agent, PendingWrite::Lost);
        self.run();
    }

    /// Kills a receiver, and starts another on what it had synced.
    pub fn restart(&mut self, inbox: Inbox) -> Inbox {
        self.stop(inbox);
        let old = &self[inbox];
        let mut disk = LedgerDisk::with_rows(old.disk.rows());
        disk.runs_in_memory = old.disk.runs_in_memory;
        self.inbox_on(&old.address.to_string(), disk, old.max_age)
    }

    /// The clock of a receiver's host.
    pub fn clock(&mut self, inbox: Inbox) -> &mut Clock {
        &mut self.agents[inbox.agent].clock
    }

    /// Hands a receiver a frame from a relay, whatever that relay would say.
    pub fn tell(&mut self, relay: RelayId, inbox: Inbox, frame: Frame) {
        let key = self.relays[relay].key;
        let handle = |it: &mut ReceiverProcess, now| it.handle_frame(now, key, frame);
        self.call(inbox.agent, handle).expect("the receiver is running");
    }

    /// Hands a receiver a vote from a relay, whatever that relay stores.
    pub fn vote(&mut self, relay: RelayId, inbox: Inbox, vote: &Vote) {
        self.tell(relay, inbox, Frame::Vote(vote.clone()));
    }

    /// The next message, unacknowledged, if one comes without any time passing.
    pub fn next(&mut self, inbox: Inbox) -> Option<Arrival> {
        // A message that is turned down when it is opened can make room for the next.
        (0..2).find_map(|_| {
            self.run();
            let poll = |it: &mut ReceiverProcess, now| it.receiver.poll_message(now);
            self.call(inbox.agent, poll).expect("the receiver is running")
        })
    }

    /// Gives a message its verdict, and runs the network.
    pub fn settle(&mut self, inbox: Inbox, message: &Arrival, verdict: Verdict) {
        self.give_verdict(inbox, message, verdict);
        self.run();
    }

    /// Takes and acknowledges every message that comes without any time passing.
    pub fn messages(&mut self, inbox: Inbox) -> Vec<Arrival> {
        let take = || {
            let message = self.next(inbox)?;
            self.give_verdict(inbox, &message, Verdict::Accepted);
            Some(message)
        };
        iter::from_fn(take).collect()
    }

    /// The same, as text.
    pub fn texts(&mut self, inbox: Inbox) -> Vec<String> {
        self.messages(inbox).iter().map(|it| it.payload().as_str().unwrap().to_owned()).collect()
    }

    fn redial(&mut self, is_picked: impl Fn(&Link) -> bool) {
        let picked: Vec<_> = self.down.extract_if(.., |link| is_picked(link)).collect();
        picked.into_iter().for_each(|link| self.perform(Task::Redial(link)));
        self.run();
    }

    fn give_verdict(&mut self, inbox: Inbox, message: &Arrival, verdict: Verdict) {
        let true_time = self.now;
        let now = self.clock(inbox).read(true_time);
        self[inbox].receiver.settle(now, message, verdict);
    }

    fn start(&mut self, name: Name, process: impl Process) -> AgentId {
        let agent = self.add_agent(name);
        self.start_agent(agent, process);
        self.run();
        agent
    }

    /// An id that is above those which tests give to hand-made lanes.
    fn fresh_id(&mut self) -> u128 {
        self.last_id += 1;
        1 << 64 | u128::from(self.last_id)
    }
}

impl Deref for ManualWorld {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for ManualWorld {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Index<Lane> for ManualWorld {
    type Output = SenderProcess;

    fn index(&self, lane: Lane) -> &SenderProcess {
        self.agents[lane.agent].process().expect("a lane has a sender")
    }
}

impl IndexMut<Lane> for ManualWorld {
    fn index_mut(&mut self, lane: Lane) -> &mut SenderProcess {
        self.agents[lane.agent].process_mut().expect("a lane has a sender")
    }
}

impl Index<Inbox> for ManualWorld {
    type Output = ReceiverProcess;

    fn index(&self, inbox: Inbox) -> &ReceiverProcess {
        self.agents[inbox.agent].process().expect("an inbox has a receiver")
    }
}

impl IndexMut<Inbox> for ManualWorld {
    fn index_mut(&mut self, inbox: Inbox) -> &mut ReceiverProcess {
        self.agents[inbox.agent].process_mut().expect("an inbox has a receiver")
    }
}
