//! The senders and receivers of a world, and what a story does with them.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{
    Address, Arrival, Frame, LaneId, MessageId, Name, Now, Payload, Predecessor, RelayIndex,
    RelaySet, Timestamp, Verdict, Vote,
};
use mirrornet_receiver::{Notice, Receiver, record::Record};
use mirrornet_relay::RelayMachine;
use mirrornet_sender::{LaneOptions, Outcome, Report, SendError, Sender};
use mirrornet_transport::ConnId;

use super::{Host, World};

/// A running sender with one lane. Indexing a world by it gives the [`Producer`].
#[derive(Clone, Copy)]
pub struct Lane(usize, pub LaneId);

/// A running receiver. Indexing a world by it gives the [`Consumer`].
#[derive(Clone, Copy)]
pub struct Inbox(usize);

pub struct Producer {
    pub sender: Sender,
    pub outcomes: Vec<Outcome>,
    name: Name,
    pub(super) conns: Vec<Option<ConnId>>,
    woken: RelaySet,
}

pub struct Consumer {
    pub receiver: Receiver,
    /// Its state directory.
    pub disk: BTreeMap<Vec<u8>, Bytes>,
    /// No commit reaches the disk.
    pub disk_hangs: bool,
    pub max_age: Option<Duration>,
    /// How far its wall clock is ahead of everyone else's, in milliseconds.
    pub clock_error: i64,
    is_stopped: bool,
    address: Address,
    pub(super) conns: Vec<Option<ConnId>>,
}

impl World {
    pub fn lane(&mut self, from: &str, to: &str) -> Lane {
        self.lane_with(from, to, LaneOptions::default(), None)
    }

    pub fn lane_with(
        &mut self,
        from: &str,
        to: &str,
        options: LaneOptions,
        after: Option<Predecessor>,
    ) -> Lane {
        let (id, name): (_, Name) = (self.fresh_id(), from.parse().unwrap());
        let mut sender = Sender::new(self.network.clone(), name.clone());
        self.keys_of(&name).inspect(|(keys, seed)| sender.set_keys(keys, *seed));
        sender.open_lane(id, to.parse().unwrap(), options, after).unwrap();
        let conns = vec![None; self.relays.len()];
        let woken = RelaySet::EMPTY;
        let mut agent = Producer { sender, outcomes: Vec::new(), name, conns, woken };
        for (relay, host) in self.relays.iter_mut().enumerate().filter(|(_, host)| host.up) {
            agent.connect(self.now, relay, host);
        }
        self.producers.push(agent);
        Lane(self.producers.len() - 1, id)
    }

    /// Queues a message without letting the network run, and returns its number.
    pub fn submit(&mut self, lane: Lane, payload: impl Into<Payload>) -> u64 {
        let now = self.now;
        self[lane].sender.submit(now, lane.1, &payload.into().into()).unwrap()
    }

    pub fn send(&mut self, lane: Lane, payload: impl Into<Payload>) -> u64 {
        let number = self.submit(lane, payload);
        self.run();
        number
    }

    /// Ends a sender's process, so that it resends nothing.
    pub fn exit(&mut self, lane: Lane) {
        let agent = &mut self.producers[lane.0];
        hang_up(self.now, &mut agent.conns, &mut self.relays);
        agent.sender = Sender::new(self.network.clone(), agent.name.clone());
    }

    /// Starts a receiver with a new state directory.
    pub fn inbox(&mut self, address: &str) -> Inbox {
        let disk = BTreeMap::from([Record::Consumer(self.fresh_id().0).encode()]);
        self.inbox_with(address, disk, None)
    }

    pub fn inbox_with(
        &mut self,
        address: &str,
        disk: BTreeMap<Vec<u8>, Bytes>,
        max_age: Option<Duration>,
    ) -> Inbox {
        let (address, run): (Address, _) = (address.parse().unwrap(), self.fresh_id().0);
        let mut receiver = Receiver::new(self.network.clone(), address.clone(), run, max_age);
        self.keys_of(&address.agent).inspect(|(keys, seed)| receiver.set_keys(keys, *seed));
        disk.iter().for_each(|(key, value)| receiver.restore(Record::decode(key, value).unwrap()));
        let conns = vec![None; self.relays.len()];
        let mut agent = Consumer {
            receiver,
            disk,
            disk_hangs: false,
            max_age,
            clock_error: 0,
            is_stopped: false,
            address,
            conns,
        };
        for (relay, host) in self.relays.iter_mut().enumerate().filter(|(_, host)| host.up) {
            agent.connect(self.now, relay, host);
        }
        self.consumers.push(agent);
        self.run();
        Inbox(self.consumers.len() - 1)
    }

    /// Kills a receiver. Its state directory is left.
    pub fn stop(&mut self, inbox: Inbox) {
        let old = &mut self.consumers[inbox.0];
        hang_up(self.now, &mut old.conns, &mut self.relays);
        old.receiver = Receiver::new(self.network.clone(), old.address.clone(), 0, None);
        old.is_stopped = true;
    }

    /// Kills a receiver, and starts another on what it had synced.
    pub fn restart(&mut self, inbox: Inbox) -> Inbox {
        let old = &mut self.consumers[inbox.0];
        hang_up(self.now, &mut old.conns, &mut self.relays);
        let address = old.address.to_string();
        let disk = old.disk.clone();
        let max_age = old.max_age;
        self.inbox_with(&address, disk, max_age)
    }

    /// Has a relay send a receiver a vote, whatever the relay holds.
    pub fn vote(&mut self, relay: RelayIndex, inbox: Inbox, vote: &Vote) {
        let now = self[inbox].clock(self.now);
        self[inbox].receiver.handle_frame(now, relay, Frame::Vote(vote.clone()));
    }

    /// The next message, unacknowledged, if one comes without any time passing.
    pub fn next(&mut self, inbox: Inbox) -> Option<Arrival> {
        let now = self[inbox].clock(self.now);
        // A message that is turned down when it is opened can make room for the next.
        (0..2).find_map(|_| {
            self.run();
            self[inbox].receiver.poll_message(now)
        })
    }

    pub fn settle(&mut self, inbox: Inbox, message: &Arrival, verdict: Verdict) {
        self[inbox].receiver.settle(message, verdict);
        self.run();
    }

    /// Takes and acknowledges every message that comes without any time passing.
    pub fn messages(&mut self, inbox: Inbox) -> Vec<Arrival> {
        let take = || {
            let message = self.next(inbox)?;
            self[inbox].receiver.settle(&message, Verdict::Accepted);
            Some(message)
        };
        std::iter::from_fn(take).collect()
    }

    /// The same, as text.
    pub fn texts(&mut self, inbox: Inbox) -> Vec<String> {
        self.messages(inbox).iter().map(|m| m.payload().as_str().unwrap().to_owned()).collect()
    }
}

impl Producer {
    /// What became of a message, if that is known yet.
    pub fn outcome(&self, number: u64) -> Option<&Result<Report, SendError>> {
        let mut outcomes = self.outcomes.iter().filter(|o| o.numbers.contains(&number));
        let outcome = outcomes.next()?;
        assert!(outcomes.next().is_none(), "message {number} had two outcomes");
        Some(&outcome.result)
    }

    #[track_caller]
    pub fn report(&self, number: u64) -> &Report {
        self.outcome(number).expect("it has an outcome").as_ref().expect("it was sent")
    }

    #[track_caller]
    pub fn error(&self, number: u64) -> &SendError {
        self.outcome(number).expect("it has an outcome").as_ref().expect_err("it failed")
    }

    /// What its state directory would give the next lane to follow.
    pub fn anchor(&self) -> Option<Predecessor> {
        self.outcomes.iter().rev().find_map(|outcome| outcome.anchor).flatten()
    }

    pub(super) fn connect(&mut self, now: Now, relay: RelayIndex, host: &mut Host) {
        self.conns[relay] = Some(host.open(now, self.name.clone()));
        self.sender.handle_up(relay);
    }

    /// Moves a frame each way on each link, and says whether anything happened.
    pub(super) fn step(&mut self, now: Now, hosts: &mut [Host]) -> bool {
        let mut busy = false;
        for (relay, host) in hosts.iter_mut().enumerate() {
            let Some(conn) = self.conns[relay] else { continue };
            self.woken = self.woken | self.sender.poll_wake();
            if self.woken.contains(relay) && host.reads(conn) {
                busy = true;
                match self.sender.poll_frame(now, relay) {
                    Some(frame) => host.accept(now, conn, frame),
                    None => drop(self.woken.remove(relay)),
                }
            }
            if let Some(frame) = host.emit(conn) {
                busy = true;
                self.sender.handle_frame(now, relay, frame);
            }
        }
        self.outcomes.extend(std::iter::from_fn(|| self.sender.poll_outcome()));
        busy
    }
}

impl Consumer {
    /// The notices since the last call, each as a few words: its kind and its message numbers.
    pub fn notices(&mut self) -> Vec<String> {
        let run = |first: MessageId, count| format!("{}..{}", first.number, first.number + count);
        let brief = |notice| match notice {
            Notice::Dissent { relay, .. } => format!("{relay} dissents"),
            Notice::Gap { first, count, .. } => format!("gap {}", run(first, count)),
            Notice::Expired { first, count, .. } => format!("expired {}", run(first, count)),
            Notice::Rejected { first, count, reason, .. } => {
                format!("rejected {}: {reason}", run(first, count))
            }
            Notice::LaneFailed { first, .. } => format!("lane failed at {}", first.number),
            Notice::Unconfirmed { rounds, relays, .. } => {
                let relays: Vec<_> = relays.iter().map(Name::as_str).collect();
                format!("{rounds} unconfirmed from {}", relays.join(" "))
            }
            Notice::Forged { first, relays, .. } => {
                let relays: Vec<_> = relays.iter().map(Name::as_str).collect();
                format!("{} forged by {}", first.number, relays.join(" "))
            }
            Notice::SecondConsumer => "second consumer".into(),
            other => other.to_string(),
        };
        self.receiver.poll_notices().into_iter().map(brief).collect()
    }

    /// What its own clocks show at `now`.
    pub fn clock(&self, now: Now) -> Now {
        Now { wall: Timestamp(now.wall.0.saturating_add_signed(self.clock_error)), ..now }
    }

    /// The relays on record as having dissented.
    pub fn named(&self) -> Vec<Name> {
        self.receiver.dissent().into_iter().map(|dissent| dissent.relay).collect()
    }

    pub(super) fn connect(&mut self, now: Now, relay: RelayIndex, host: &mut Host) {
        if self.is_stopped {
            return;
        }
        self.conns[relay] = Some(host.open(now, self.address.agent.clone()));
        self.receiver.handle_up(self.clock(now), relay);
    }

    /// Makes a commit and moves a frame each way on each link, and says whether anything happened.
    pub(super) fn step(&mut self, now: Now, hosts: &mut [Host]) -> bool {
        let mut busy = self.commit();
        for (relay, host) in hosts.iter_mut().enumerate() {
            let Some(conn) = self.conns[relay] else { continue };
            if self.receiver.poll_wake().contains(relay) && host.reads(conn) {
                busy = true;
                host.accept(now, conn, self.receiver.poll_frame(relay).expect("it has a frame"));
            }
            if let Some(frame) = host.emit(conn) {
                busy = true;
                self.receiver.handle_frame(self.clock(now), relay, frame);
            }
        }
        busy
    }

    fn commit(&mut self) -> bool {
        let Some(commit) = self.receiver.poll_commit().filter(|_| !self.disk_hangs) else {
            return false;
        };
        for (key, value) in commit.0 {
            match value {
                Some(value) => self.disk.insert(key, value),
                None => self.disk.remove(&key),
            };
        }
        self.receiver.handle_commit();
        true
    }
}

fn hang_up(now: Now, conns: &mut [Option<ConnId>], hosts: &mut [Host]) {
    for (conn, host) in conns.iter_mut().zip(hosts) {
        conn.take().inspect(|&conn| host.relay.handle_close(now, conn));
    }
}

impl Index<Lane> for World {
    type Output = Producer;

    fn index(&self, lane: Lane) -> &Producer {
        &self.producers[lane.0]
    }
}

impl IndexMut<Lane> for World {
    fn index_mut(&mut self, lane: Lane) -> &mut Producer {
        &mut self.producers[lane.0]
    }
}

impl Index<Inbox> for World {
    type Output = Consumer;

    fn index(&self, inbox: Inbox) -> &Consumer {
        &self.consumers[inbox.0]
    }
}

impl IndexMut<Inbox> for World {
    fn index_mut(&mut self, inbox: Inbox) -> &mut Consumer {
        &mut self.consumers[inbox.0]
    }
}
