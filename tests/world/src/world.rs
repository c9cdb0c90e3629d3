//! The world itself, which carries what each host's machine asks for to the other hosts.

use std::sync::Arc;

use mirrornet_common::{
    Frame, Name, Network, Now, PublicKey, Tick,
    frame::{Code, DecodeError, Encoded},
};
use mirrornet_relay::{DiskDone, RelayMachine};
use mirrornet_transport::{Cause, ConnId, Flow, Outage};

use crate::{
    agent::{AgentHost, Process},
    clock::{MILLISECOND, START},
    connections::{Connection, Connections, decode},
    output::{AgentId, Event, Link, Output, RelayId, Side, Task},
    receiver::ReceiverProcess,
    relay::RelayHost,
};

/// Relays and agents, and the connections between them.
///
/// After every call, its driver calls [`step`](Self::step) until that has nothing to do, and takes
/// the tasks and events.
pub struct World {
    /// The true time.
    pub now: Now,
    /// The relays' hosts, by [`RelayId`].
    pub relays: Vec<RelayHost>,
    /// The agents' hosts, by [`AgentId`].
    pub agents: Vec<AgentHost>,
    connections: Connections,
    output: Output,
}

/// What becomes of a write that is under way when its process is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingWrite {
    /// None of it reaches the disk.
    Lost,
    /// All of it does.
    Kept,
}

impl World {
    /// An empty world, whose connections each hold `window` unread frames in each direction.
    pub fn new(window: usize) -> Self {
        Self {
            now: Now { wall: START, tick: Tick::ZERO },
            relays: Vec::new(),
            agents: Vec::new(),
            connections: Connections::new(window),
            output: Output::default(),
        }
    }

    /// Adds a relay's host, which runs nothing yet.
    pub fn add_relay(&mut self, key: PublicKey, network: Arc<Network>) -> RelayId {
        self.relays.push(RelayHost::new(self.relays.len(), key, network));
        self.relays.len() - 1
    }

    /// Starts a relay from its disk, unless it is running.
    pub fn start_relay(&mut self, relay: RelayId) {
        if !self.relays[relay].is_running() {
            self.relays[relay].start();
            self.call_relay(relay, |_, _| ());
        }
    }

    /// Kills a relay's process, which breaks its connections.
    pub fn kill_relay(&mut self, relay: RelayId, write: PendingWrite) {
        if write == PendingWrite::Kept {
            self.relays[relay].finish_write(&mut self.output);
        }
        self.relays[relay].stop();
        for conn in self.connections_of(relay) {
            self.connections.close(conn, Side::Relay);
            self.break_connection(conn);
        }
    }

    /// Calls a relay's machine if it is running, and carries out what that made due.
    pub fn call_relay<T>(
        &mut self,
        relay: RelayId,
        call: impl FnOnce(&mut dyn RelayMachine, Now) -> T,
    ) -> Option<T> {
        let host = Some(&mut self.relays[relay]).filter(|host| host.is_running())?;
        let now = host.clock.read(self.now);
        let result = call(host.machine(), now);
        while let Some(conn) = host.machine().poll_wake() {
            self.connections.wake(conn, Side::Relay);
        }
        host.poll(now, &mut self.output);
        Some(result)
    }

    /// Adds an agent's host, which runs nothing yet.
    pub fn add_agent(&mut self, name: Name) -> AgentId {
        self.agents.push(AgentHost::new(name));
        self.agents.len() - 1
    }

    /// Starts a process on a host that runs none. It dials the relays that it wants.
    pub fn start_agent(&mut self, agent: AgentId, process: impl Process) {
        self.agents[agent].start(Box::new(process));
        self.poll_agent(agent);
    }

    /// Ends an agent's process in good order, so that every frame that it has written arrives.
    pub fn stop_agent(&mut self, agent: AgentId) {
        for conn in self.agents[agent].stop() {
            self.close_in_order(conn, Side::Agent);
        }
    }

    /// Kills an agent's process, which breaks its connections.
    pub fn kill_agent(&mut self, agent: AgentId, write: PendingWrite) {
        if write == PendingWrite::Kept && self.agents[agent].is_running() {
            self.write_commit(agent);
        }
        for conn in self.agents[agent].stop() {
            self.connections.close(conn, Side::Agent);
            self.break_connection(conn);
        }
    }

    /// Calls an agent's process if it is running and is a `P`, and carries out what that made due.
    pub fn call<P: Process, T>(
        &mut self,
        agent: AgentId,
        call: impl FnOnce(&mut P, Now) -> T,
    ) -> Option<T> {
        let host = Some(&mut self.agents[agent]).filter(|host| host.is_running())?;
        let now = host.clock.read(self.now);
        let result = call(host.process_mut()?, now);
        self.poll_agent(agent);
        Some(result)
    }

    /// Looks up a connection, open or not.
    pub fn connection(&self, conn: ConnId) -> &Connection {
        self.connections.get(conn)
    }

    /// The connections that a relay believes to be open.
    pub fn connections_of(&self, relay: RelayId) -> Vec<ConnId> {
        let open =
            self.connections.iter().filter(|(_, it)| it.relay == relay && it.is_open(Side::Relay));
        open.map(|(conn, _)| conn).collect()
    }

    /// Breaks a connection. Each end finds out by a task of its own.
    pub fn break_connection(&mut self, conn: ConnId) {
        if !std::mem::replace(&mut self.connections.get_mut(conn).is_broken, true) {
            let notices = [Side::Agent, Side::Relay].map(|side| Task::NoticeClose(conn, side));
            self.output.tasks.extend(notices);
        }
    }

    /// Ends a dial with no connection, in place of its task. `refusal` is the relay's answer.
    pub fn fail_dial(&mut self, link: Link, refusal: Option<Code>) {
        if self.is_down(link) {
            self.link_down(link.agent, link.relay, refusal);
        }
    }

    /// Opens a connection on which the caller speaks for `agent`, frame by frame.
    pub fn open_raw(&mut self, agent: Name, relay: RelayId) -> ConnId {
        let conn = self.connections.open(None, relay);
        self.call_relay(relay, |machine, now| machine.handle_open(now, conn, agent));
        conn
    }

    /// Has the relay handle a frame on a raw connection at once.
    pub fn write_raw(&mut self, conn: ConnId, frame: &Frame) {
        self.connections.wake(conn, Side::Relay);
        self.relay_handles(conn, decode(&frame.encode()).expect("a test's frame decodes"));
    }

    /// The relay's next frame on a raw connection.
    pub fn read_raw(&mut self, conn: ConnId) -> Option<Result<Frame, DecodeError>> {
        self.next_frame(conn, Side::Relay).map(|(frame, _)| frame)
    }

    /// Lets one end of one connection read a frame and write a frame. Returns false if no end had
    /// anything to do.
    pub fn step(&mut self) -> bool {
        let Some((conn, side)) = self.connections.next_ready() else { return false };
        self.read(conn, side);
        if let Some((frame, encoded)) = self.next_frame(conn, side) {
            self.output.events.push_back(Event::Sent(conn, side, frame.clone(), encoded.head));
            if self.connections.write(conn, side, frame) {
                self.output.tasks.push_back(Task::Arrive(conn, side.other()));
            }
        }
        true
    }

    /// The next piece of work for the driver to schedule.
    pub fn poll_task(&mut self) -> Option<Task> {
        self.output.tasks.pop_front()
    }

    /// The next thing that has happened.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.output.events.pop_front()
    }

    /// Whether the process that a task is for is still running, and still wants it done.
    pub fn is_wanted(&self, task: Task) -> bool {
        match task {
            Task::Dial(link) | Task::Redial(link) => self.is_down(link),
            Task::Arrive(conn, side) | Task::NoticeClose(conn, side) => {
                self.connection(conn).is_open(side)
            }
            Task::FinishWrite(relay, life) | Task::FinishRead(relay, life) => {
                self.relays[relay].life() == life
            }
            Task::FinishCommit(agent, life) => self.agents[agent].life() == life,
        }
    }

    /// Does a task now.
    pub fn perform(&mut self, task: Task) {
        match task {
            _ if !self.is_wanted(task) => {}
            Task::Dial(link) | Task::Redial(link) => self.dial(link),
            Task::Arrive(conn, side) => self.connections.arrive(conn, side),
            Task::NoticeClose(conn, side) => self.notice_close(conn, side),
            Task::FinishWrite(relay, _) => {
                let done = self.relays[relay].finish_write(&mut self.output);
                self.report_disk(relay, done);
            }
            Task::FinishRead(relay, _) => {
                let done = self.relays[relay].finish_read();
                self.report_disk(relay, done);
            }
            Task::FinishCommit(agent, _) => {
                if self.write_commit(agent) {
                    self.call(agent, |it: &mut ReceiverProcess, _| it.receiver.handle_commit());
                }
            }
        }
    }

    /// When the first timer of any machine is due.
    pub fn next_timeout(&self) -> Option<Tick> {
        let relays = self.relays.iter().filter_map(RelayHost::timeout);
        relays.chain(self.agents.iter().filter_map(|host| host.timeout)).min()
    }

    /// Moves both the monotonic and the wall time forward, without firing any timer.
    pub fn advance_to(&mut self, tick: Tick) {
        let tick = tick.max(self.now.tick);
        let millis = (tick.as_millis() - self.now.tick.as_millis()) as u32;
        self.now = Now { wall: self.now.wall + millis * MILLISECOND, tick };
    }

    /// Fires the timers that are due.
    pub fn fire_timers(&mut self) {
        let now = self.now.tick;
        for relay in 0..self.relays.len() {
            if self.relays[relay].timeout().is_some_and(|at| at <= now) {
                self.call_relay(relay, |machine, now| machine.handle_timeout(now));
            }
        }
        for agent in 0..self.agents.len() {
            if self.agents[agent].timeout.is_some_and(|at| at <= now) {
                self.call_process(agent, |process, now| process.handle_timeout(now));
            }
        }
    }

    /// Takes in whatever a test has changed directly: a machine that it has called, a relay that
    /// is no longer stalled, or a disk that no longer hangs. It wakes no machine's link by itself.
    pub(crate) fn poll_all(&mut self) {
        for relay in 0..self.relays.len() {
            if self.relays[relay].is_writing() {
                self.output.tasks.push_back(Task::FinishWrite(relay, self.relays[relay].life()));
            }
            self.call_relay(relay, |_, _| ());
        }
        for agent in 0..self.agents.len() {
            let host = &self.agents[agent];
            if host.process().is_some_and(ReceiverProcess::is_writing) {
                self.output.tasks.push_back(Task::FinishCommit(agent, host.life()));
            }
            for &conn in host.links.values().flatten() {
                self.connections.make_ready(conn, Side::Agent);
                self.connections.make_ready(conn, Side::Relay);
            }
            self.poll_agent(agent);
        }
    }

    fn call_process<T>(
        &mut self,
        agent: AgentId,
        call: impl FnOnce(&mut dyn Process, Now) -> T,
    ) -> Option<T> {
        let host = &mut self.agents[agent];
        let now = host.clock.read(self.now);
        let result = call(host.running()?, now);
        self.poll_agent(agent);
        Some(result)
    }

    /// Carries out what an agent's process asks for.
    fn poll_agent(&mut self, agent: AgentId) {
        let Some(process) = self.agents[agent].running() else { return };
        if let Some(wanted) = process.poll_relays() {
            self.set_links(agent, &wanted);
        }
        let Some(process) = self.agents[agent].running() else { return };
        let woken = process.poll_wake();
        self.agents[agent].timeout = process.poll_timeout();
        self.output.events.push_back(Event::Called(agent));
        let host = &mut self.agents[agent];
        for (&relay, &conn) in &host.links {
            if let Some(conn) = conn.filter(|_| woken.contains(&self.relays[relay].key)) {
                self.connections.wake(conn, Side::Agent);
            }
        }
        let life = host.life();
        let Some(receiver) = host.process_mut::<ReceiverProcess>() else { return };
        if receiver.has_new_message() {
            self.output.events.push_back(Event::MessageReady(agent));
        }
        if receiver.start_commit() {
            self.output.tasks.push_back(Task::FinishCommit(agent, life));
        }
    }

    /// Dials the relays that an agent has no link to, and drops the links that it no longer wants.
    fn set_links(&mut self, agent: AgentId, wanted: &[PublicKey]) {
        for relay in 0..self.relays.len() {
            let host = &mut self.agents[agent];
            if !wanted.contains(&self.relays[relay].key) {
                if let Some(conn) = host.links.remove(&relay).flatten() {
                    let now = host.clock.read(self.now);
                    let outage = Outage::new(Cause::Other, "is no longer needed");
                    let process = host.running().expect("only a running process has links");
                    process.handle_down(now, self.relays[relay].key, &outage);
                    self.connections.close(conn, Side::Agent);
                    self.break_connection(conn);
                }
            } else if !host.links.contains_key(&relay) {
                self.output.tasks.push_back(Task::Dial(Link { agent, life: host.life(), relay }));
                host.links.insert(relay, None);
            }
        }
    }

    fn is_down(&self, link: Link) -> bool {
        let host = &self.agents[link.agent];
        host.life() == link.life && host.links.get(&link.relay) == Some(&None)
    }

    fn dial(&mut self, Link { agent, relay, .. }: Link) {
        if !self.relays[relay].is_running() {
            return self.link_down(agent, relay, None);
        }
        let conn = self.connections.open(Some(agent), relay);
        let name = self.agents[agent].name.clone();
        let key = self.relays[relay].key;
        self.agents[agent].links.insert(relay, Some(conn));
        self.connections.wake(conn, Side::Relay);
        self.call_relay(relay, |machine, now| machine.handle_open(now, conn, name));
        self.call_process(agent, |process, now| process.handle_up(now, key));
    }

    fn link_down(&mut self, agent: AgentId, relay: RelayId, refusal: Option<Code>) {
        let host = &mut self.agents[agent];
        host.links.insert(relay, None);
        self.output.tasks.push_back(Task::Redial(Link { agent, life: host.life(), relay }));
        let key = self.relays[relay].key;
        let outage = Outage { refusal, ..Outage::new(Cause::Lost, "is down") };
        self.call_process(agent, |process, now| process.handle_down(now, key, &outage));
    }

    /// Closes one end. The other end finds out after the frames that are on their way to it.
    fn close_in_order(&mut self, conn: ConnId, side: Side) {
        self.connections.close(conn, side);
        if !self.connection(conn).is_broken {
            self.output.tasks.push_back(Task::NoticeClose(conn, side.other()));
        }
    }

    fn notice_close(&mut self, conn: ConnId, side: Side) {
        self.connections.close(conn, side);
        self.break_connection(conn);
        let &Connection { agent, relay, refusal, .. } = self.connection(conn);
        match (side, agent) {
            (Side::Relay, _) => {
                _ = self.call_relay(relay, |machine, now| machine.handle_close(now, conn))
            }
            (Side::Agent, Some(agent)) => self.link_down(agent, relay, refusal),
            (Side::Agent, None) => {}
        }
    }

    /// Has one end handle the next frame that has arrived there, if it is reading.
    fn read(&mut self, conn: ConnId, side: Side) -> Option<()> {
        let connection = Some(self.connection(conn)).filter(|it| it.is_open(side))?;
        let agent = connection.agent?;
        let relay = connection.relay;
        if self.relays[relay].stalled || side == Side::Relay && !self.relay_reads(conn) {
            return None;
        }
        let frame = self.connections.read(conn, side)?;
        self.output.events.push_back(Event::Received(conn, side, frame.clone()));
        let key = self.relays[relay].key;
        match (side, frame) {
            (_, Err(_)) => self.notice_close(conn, side),
            (Side::Relay, Ok(frame)) => self.relay_handles(conn, frame),
            (Side::Agent, Ok(frame)) => {
                self.call_process(agent, |process, now| process.handle_frame(now, key, frame));
            }
        }
        Some(())
    }

    /// Whether the relay wants to read from a connection. If it wants to end it, this does so.
    fn relay_reads(&mut self, conn: ConnId) -> bool {
        let relay = self.connection(conn).relay;
        let reason = match self.relays[relay].machine().flow(conn) {
            Flow::Close(reason) => reason,
            flow => return flow == Flow::Open,
        };
        let refusal = Some(reason.code).filter(|&code| code != Code::SHUTDOWN);
        self.connections.get_mut(conn).refusal = refusal;
        self.output.events.push_back(Event::Dismissed(conn, reason));
        self.close_in_order(conn, Side::Relay);
        self.call_relay(relay, |machine, now| machine.handle_close(now, conn));
        false
    }

    fn relay_handles(&mut self, conn: ConnId, frame: Frame) {
        let relay = self.connection(conn).relay;
        let before = self.relays[relay].backlog();
        self.relays[relay].record_frame(self.now.tick, &frame);
        self.call_relay(relay, |machine, now| machine.handle_frame(now, conn, frame));
        let after = self.relays[relay].backlog();
        if after.rounds > before.rounds {
            self.output.events.push_back(Event::BacklogGrew(relay, after));
        }
    }

    /// Takes a frame from one end's machine, and returns it both as the other end will read it and
    /// as it was encoded.
    fn next_frame(
        &mut self,
        conn: ConnId,
        side: Side,
    ) -> Option<(Result<Frame, DecodeError>, Encoded)> {
        let &Connection { agent, relay, .. } = self.connection(conn);
        let &RelayHost { key, stalled, tamper, .. } = &self.relays[relay];
        while !stalled && self.connections.wants_frame(conn, side) {
            // The call below may wake this end again, so it is put to sleep first.
            self.connections.sleep(conn, side);
            let encoded = match side {
                Side::Relay => {
                    self.call_relay(relay, |machine, now| machine.poll_transmit(now, conn))??
                }
                Side::Agent => {
                    self.call_process(agent?, |it, now| it.poll_frame(now, key))??.encode()
                }
            };
            self.connections.wake(conn, side);
            let frame = match decode(&encoded) {
                Ok(frame) if side == Side::Relay => tamper(frame).map(Ok),
                frame => Some(frame),
            };
            if let Some(frame) = frame {
                return Some((frame, encoded));
            }
        }
        None
    }

    fn report_disk(&mut self, relay: RelayId, done: Option<DiskDone>) {
        if let Some(done) = done {
            self.call_relay(relay, |machine, now| machine.handle_disk(now, done));
        }
    }

    /// Puts a receiver's commit on its disk, and says whether there was one.
    fn write_commit(&mut self, agent: AgentId) -> bool {
        let commit = self.agents[agent].process_mut().and_then(ReceiverProcess::write_commit);
        let Some(commit) = commit else { return false };
        self.output.events.push_back(Event::Committed(agent, commit));
        true
    }
}
