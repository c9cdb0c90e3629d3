//! Connections: two ordered streams of encoded frames, each with a window, that can die.

use std::{collections::VecDeque, fmt, mem};

use bytes::Bytes;
use mirrornet_common::{
    Body, Frame, RelayIndex, Tick,
    frame::{Code, DecodeError, Encoded, LENGTH_LEN, frame_len},
};
use mirrornet_relay::RelayMachine;
use mirrornet_transport::{Cause, ConnId, Flow, Outage};

use crate::{
    coverage::Seen,
    env::{ensure, ms},
    world::{AgentIndex, Event, World},
};

/// When a frame on a dead connection arrives.
const NEVER: Tick = Tick::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Side {
    Agent,
    Relay,
}

pub(crate) struct Conn {
    pub agent: AgentIndex,
    pub relay: RelayIndex,
    ends: [End; 2],
    dead: bool,
}

/// One end of a connection, with the frames on their way to it.
#[derive(Default)]
struct End {
    incoming: VecDeque<(Tick, Encoded)>,
    closed: bool,
    /// Whether it stopped writing because the window was full.
    blocked: bool,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Agent { Self::Relay } else { Self::Agent }
    }
}

impl Conn {
    pub fn is_open(&self, side: Side) -> bool {
        !self.ends[side as usize].closed
    }
}

impl World {
    /// Starts a new life of an agent's process, which dials every relay.
    pub fn dial_all(&mut self, agent: AgentIndex) {
        for relay in (0..self.hosts.len()).filter(|&r| self.agents[agent].seat(r).is_some()) {
            let life = self.agents[agent].life;
            self.env.within(self.plan.latency * 3, Event::Dial(agent, life, relay));
        }
    }

    pub fn dial(&mut self, agent: AgentIndex, relay: RelayIndex) {
        let machine = &mut self.agents[agent];
        let host = &mut self.hosts[relay];
        let Some(seat) = machine.seat(relay) else { return };
        if host.relay.is_none() || self.env.now < machine.cut_off[relay] {
            return self.link_down(agent, relay, None);
        }
        let skew = machine.clock.offset_ms().abs_diff(host.clock.offset_ms());
        if ms(skew) > self.plan.network.limits.max_skew {
            self.env.count(Seen::ClockRefusal);
            self.facts.turned_away = true;
            return self.link_down(agent, relay, Some(Code::CLOCK));
        }
        if self.gang.plays(&mut self.env, relay, Seen::FalseRefusal) {
            return self.link_down(agent, relay, Some(Code::UNLISTED_KEY));
        }
        let conn = self.conns.len() as ConnId;
        let name = machine.name.clone();
        self.env.log(format_args!("  connection {conn} joins {name} and relay {relay}"));
        machine.links[relay] = Some(conn);
        self.conns.push(Conn { agent, relay, ends: Default::default(), dead: false });
        self.drive_relay(relay, |node, now| node.handle_open(now, conn, name));
        if self.is_consumer(agent) {
            self.drive_receiver(agent, |receiver, now| receiver.handle_up(now, seat));
        } else {
            self.drive_sender(agent, |sender, _| sender.handle_up(seat));
        }
    }

    /// Ends an agent's process. Unless it is `orderly`, frames still in flight may be lost.
    pub fn hang_up_all(&mut self, agent: AgentIndex, orderly: bool) {
        self.agents[agent].life += 1;
        for relay in 0..self.hosts.len() {
            let Some(conn) = self.agents[agent].links[relay].take() else { continue };
            self.hang_up(conn, Side::Agent, orderly);
        }
    }

    /// Closes one end without telling its state machine.
    pub fn hang_up(&mut self, conn: ConnId, side: Side, orderly: bool) {
        let ends = &mut self.conns[conn as usize].ends;
        ends[side as usize] = End { closed: true, ..End::default() };
        match ends[side.other() as usize].incoming.back().map_or(self.env.now, |last| last.0) {
            last if orderly && last != NEVER => {
                self.env.at(last + self.plan.latency, Event::Closed(conn, side.other()));
            }
            _ => self.cut(conn),
        }
    }

    /// Kills a connection. Each stream loses its tail, and each end finds out in its own time.
    pub fn cut(&mut self, conn: ConnId) {
        let connection = &mut self.conns[conn as usize];
        if mem::replace(&mut connection.dead, true) {
            return;
        }
        for side in [Side::Agent, Side::Relay] {
            let incoming = &mut connection.ends[side as usize].incoming;
            let kept = self.env.below(incoming.len() + 1);
            for (arrival, _) in incoming.range_mut(kept..) {
                *arrival = NEVER;
                self.env.count(Seen::FramesLost);
            }
            let delay = if self.env.one_in(3) { self.plan.outage } else { self.plan.latency };
            self.env.within(delay, Event::Closed(conn, side));
        }
    }

    pub fn notice_close(&mut self, conn: ConnId, side: Side) {
        let Conn { agent, relay, .. } = self.conns[conn as usize];
        if !self.conns[conn as usize].is_open(side) {
            return;
        }
        self.hang_up(conn, side, false);
        match side {
            Side::Agent => self.link_down(agent, relay, None),
            Side::Relay => drop(self.drive_relay(relay, |node, now| node.handle_close(now, conn))),
        }
    }

    /// Hands one end the frames that have reached it.
    pub fn read(&mut self, conn: ConnId, side: Side) {
        let Conn { agent, relay, .. } = self.conns[conn as usize];
        while side == Side::Agent || self.relay_reads(relay, conn) {
            let ends = &mut self.conns[conn as usize].ends;
            let incoming = &mut ends[side as usize].incoming;
            if incoming.front().is_none_or(|(arrival, _)| *arrival > self.env.now) {
                return;
            }
            let Some((_, encoded)) = incoming.pop_front() else { return };
            if mem::take(&mut ends[side.other() as usize].blocked) {
                self.writers.push_back((conn, side.other()));
            }
            let Ok(frame) = decode(encoded) else {
                let lied = side == Side::Agent && self.plan.liars.contains(relay);
                ensure!(self.env, Protocol, lied, "an honest frame on {conn} does not decode");
                return self.notice_close(conn, side);
            };
            let arrow = if side == Side::Agent { "<-" } else { "->" };
            self.env.log(format_args!("  agent {agent} {arrow} relay {relay}: {}", Brief(&frame)));
            match side {
                Side::Relay => self.relay_frame(relay, conn, frame),
                Side::Agent if self.is_consumer(agent) => self.receiver_frame(agent, relay, frame),
                Side::Agent => self.sender_frame(agent, relay, frame),
            }
            self.writers.push_back((conn, side));
        }
    }

    /// Takes frames from every end that has been woken, has read a frame or has room again.
    pub fn pump(&mut self) {
        while let Some((conn, side)) = self.writers.pop_front() {
            let Conn { agent, relay, .. } = self.conns[conn as usize];
            while self.has_room(conn, side) {
                let encoded = match side {
                    Side::Relay => self.relay_transmit(relay, conn),
                    Side::Agent if self.is_consumer(agent) => self.receiver_transmit(agent, relay),
                    Side::Agent => self.sender_transmit(agent, relay),
                };
                let Some(encoded) = encoded else { break };
                self.write(conn, side.other(), encoded);
            }
        }
    }

    fn has_room(&mut self, conn: ConnId, side: Side) -> bool {
        let connection = &mut self.conns[conn as usize];
        let full = connection.ends[side.other() as usize].incoming.len() >= self.plan.window;
        let open = connection.is_open(side) && !self.env.has_failed();
        if open && full && !mem::replace(&mut connection.ends[side as usize].blocked, true) {
            self.env.count(Seen::Backpressure);
        }
        open && !full
    }

    fn write(&mut self, conn: ConnId, to: Side, encoded: Encoded) {
        self.env.count(Seen::Frames);
        self.env.record(&encoded.head);
        let connection = &mut self.conns[conn as usize];
        let end = &mut connection.ends[to as usize];
        if connection.dead || end.closed {
            return end.incoming.push_back((NEVER, encoded));
        }
        let start = self.env.now.max(self.agents[connection.agent].cut_off[connection.relay]);
        let mut arrival = start + self.env.up_to(self.plan.latency);
        // A lost packet is sent again, and everything behind it waits.
        if !self.healed && !self.plan.loss_delay.is_zero() && self.env.one_in(40) {
            self.env.count(Seen::PacketLoss);
            arrival += self.env.up_to(self.plan.loss_delay);
        }
        match end.incoming.back().map(|last| last.0).filter(|&last| last >= arrival) {
            Some(last) => arrival = last,
            None => self.env.at(arrival, Event::Arrive(conn, to)),
        }
        end.incoming.push_back((arrival, encoded));
    }

    fn relay_reads(&mut self, relay: RelayIndex, conn: ConnId) -> bool {
        let flow = self.hosts[relay].relay.as_ref().map(|node| node.flow(conn));
        if let Some(Flow::Close(reason)) = &flow {
            self.env.fail(crate::Check::Protocol, format!("an honest agent is told: {reason}"));
        }
        let reads = flow == Some(Flow::Open) && !self.gang.is_stalled(&self.env, relay);
        if !reads {
            self.hosts[relay].paused.insert(conn);
        }
        reads
    }

    pub fn link_down(&mut self, agent: AgentIndex, relay: RelayIndex, refusal: Option<Code>) {
        let machine = &mut self.agents[agent];
        machine.links[relay] = None;
        let Some(seat) = machine.seat(relay) else { return };
        if !self.hosts[relay].left_dead {
            let pause = if self.plan.is_stormy() { ms(600) } else { ms(100) };
            self.env.within(pause, Event::Dial(agent, machine.life, relay));
        }
        if self.is_consumer(agent) {
            self.drive_receiver(agent, |receiver, _| receiver.handle_down(seat));
        } else {
            let outage = Outage { refusal, ..Outage::new(Cause::Lost, "is out of reach") };
            self.drive_sender(agent, |sender, now| sender.handle_down(now, seat, &outage));
        }
    }
}

fn decode(encoded: Encoded) -> Result<Frame, DecodeError> {
    let bytes: Bytes = if encoded.tail.is_empty() { encoded.head } else { encoded.to_vec().into() };
    let len = frame_len(*bytes.first_chunk().expect("a frame starts with its length"))?;
    assert_eq!(len, bytes.len() - LENGTH_LEN, "a frame's length is wrong");
    Frame::decode(bytes.slice(LENGTH_LEN..))
}

/// A frame on one line, without its body.
struct Brief<'a>(&'a Frame);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, vote) = match self.0 {
            Frame::Put(vote) => ("Put", vote),
            Frame::Vote(vote) => ("Vote", vote),
            Frame::Stored(id) => return write!(f, "Stored {}/{}", id.first, id.part),
            Frame::Fetch(id) => return write!(f, "Fetch {}/{}", id.first, id.part),
            Frame::Refused(id, why) => return write!(f, "Refused {}/{}: {why}", id.first, id.part),
            Frame::Receipt(r) => {
                let first = r.lane.message(r.numbers.start);
                return write!(f, "Receipt {first}..{} {:?}", r.numbers.end, r.verdict);
            }
            other => return write!(f, "{other:?}"),
        };
        let body = match vote.body {
            Body::Absent => "witnessed",
            Body::Stored => "held",
            Body::Attached(_) => "attached",
        };
        let h = &vote.header;
        let hash = vote.body_hash;
        write!(f, "{kind} {}/{} of {}, ", h.round().first, h.part, h.parts)?;
        write!(f, "count {}, {hash:.6} {body}, expires {}", h.count, h.expires_at.0)?;
        h.after.iter().try_for_each(|after| write!(f, ", after {}:{}", after.lane, after.number))
    }
}
