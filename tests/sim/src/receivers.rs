//! A consumer: an application that receives, the driver of its receiver, and its disk.

use std::{mem, time::Duration};

use mirrornet_common::{
    Address, Arrival, Frame, Now, RelayIndex, RelaySet, Verdict, frame::Encoded,
};
use mirrornet_receiver::{Commit, Receiver};

use crate::{
    coverage::Seen,
    env::{Env, ms},
    handlers::Handlers,
    keys,
    ledger::LedgerDisk,
    net::Side,
    plan::{Plan, Weather},
    world::{AgentIndex, Event, World},
};

pub(crate) struct Consumer {
    pub address: Address,
    pub max_age: Option<Duration>,
    pub receiver: Option<Receiver>,
    pub disk: LedgerDisk,
    writing: Option<Commit>,
    /// Links that have been woken and have not run dry since.
    stirred: RelaySet,
    /// How long the application takes over a message, and whether it is ever careless.
    pace: Duration,
    careless: bool,
    /// Whether it is blocked on the inbox, so that only an arrival wakes it.
    pub waiting: bool,
    in_hand: Vec<Arrival>,
    pub dropped_some: bool,
    /// An application that has these leaves it to the agent to settle its messages.
    pub handlers: Option<Handlers>,
}

impl Consumer {
    pub fn new(env: &mut Env, plan: &Plan, address: Address) -> Self {
        let serene = plan.weather == Weather::Serene;
        Self {
            address,
            max_age: (plan.is_stormy() && env.one_in(12)).then(|| env.up_to(ms(6000))),
            receiver: None,
            disk: LedgerDisk::new(env.id()),
            writing: None,
            stirred: RelaySet::EMPTY,
            pace: ms(if serene { 0 } else { env.pick(&[0, 0, 10, 400]) }),
            careless: !serene && env.one_in(2),
            waiting: true,
            in_hand: Vec::new(),
            dropped_some: false,
            handlers: (!serene && env.one_in(3)).then(|| Handlers::new(env)),
        }
    }
}

impl World {
    pub fn start_receiver(&mut self, agent: AgentIndex) {
        let consumer = &mut self.consumers[agent];
        if consumer.receiver.is_some() {
            return;
        }
        let network = self.agents[agent].network.clone();
        let address = consumer.address.clone();
        let receiver = Receiver::new(network, address, self.env.id(), consumer.max_age);
        let receiver = consumer.receiver.insert(receiver);
        let keys = keys::draw(&mut self.env, &self.plan.network, &consumer.address.agent);
        keys.inspect(|(keys, seed)| receiver.set_keys(keys, *seed));
        receiver.set_archive(Box::new(consumer.disk.clone()), self.env.pick(&[1, 3, 250_000]));
        consumer.disk.records().into_iter().for_each(|record| receiver.restore(record));
        self.dial_all(agent);
        self.drive_receiver(agent, |_, _| ());
    }

    /// Pulls the plug. A commit that was under way has happened wholly or not at all.
    pub fn stop_receiver(&mut self, agent: AgentIndex) {
        if self.consumers[agent].handlers.is_some() {
            self.stop_handlers(agent);
        }
        let consumer = &mut self.consumers[agent];
        (consumer.receiver, consumer.stirred) = (None, RelaySet::EMPTY);
        (consumer.waiting, consumer.dropped_some) = (true, false);
        consumer.in_hand.clear();
        match consumer.writing.take() {
            Some(commit) if self.env.one_in(3) => self.write_commit(agent, commit),
            Some(_) => self.env.count(Seen::CommitLost),
            None => {}
        }
        self.hang_up_all(agent, false);
    }

    /// Gives a consumer that is not running an empty state directory.
    pub fn lose_state(&mut self, agent: AgentIndex) {
        self.consumers[agent].disk = LedgerDisk::new(self.env.id());
        self.consumers[agent].handlers.iter_mut().for_each(Handlers::lose_state);
        let lanes = self.facts.lanes.values_mut().filter(|lane| lane.consumer == agent);
        for message in lanes.flat_map(|lane| &mut lane.messages) {
            message.lost_verdicts = message.durable.len();
            message.work.failures = 0;
        }
    }

    /// Calls a receiver, then acts on what changed. What was already so wakes nothing.
    pub fn drive_receiver<T>(
        &mut self,
        agent: AgentIndex,
        call: impl FnOnce(&mut Receiver, Now) -> T,
    ) -> Option<T> {
        let consumer = &mut self.consumers[agent];
        let env = &mut self.env;
        let receiver = consumer.receiver.as_mut()?;
        let machine = &mut self.agents[agent];
        let had_message = receiver.has_message();
        let woken = receiver.poll_wake();
        let result = call(receiver, machine.clock.read(env));
        if mem::take(&mut consumer.disk.contents().was_read) {
            env.count(Seen::RecordReadBack);
        }
        if !had_message && receiver.has_message() && mem::take(&mut consumer.waiting) {
            env.within(consumer.pace, Event::Take(agent, machine.life));
        }
        if let Some(commit) = receiver.poll_commit() {
            assert!(consumer.writing.replace(commit).is_none(), "two commits at once");
            env.within(self.plan.disk_latency, Event::Committed(agent, machine.life));
        }
        for seat in (receiver.poll_wake() - woken).iter() {
            consumer.stirred.insert(seat);
            self.writers.extend(machine.conn_at(seat).map(|conn| (conn, Side::Agent)));
        }
        machine.clock.ring_by(env, receiver.poll_timeout(), Event::ReceiverTimer(agent));
        let usage = receiver.usage();
        let notices = receiver.poll_notices();
        self.check_usage(usage);
        notices.into_iter().for_each(|notice| self.check_notice(agent, notice));
        Some(result)
    }

    pub fn receiver_timer(&mut self, agent: AgentIndex) {
        let timeout = self.consumers[agent].receiver.as_ref().and_then(Receiver::poll_timeout);
        let due = self.agents[agent].clock.rings(&self.env, timeout);
        self.drive_receiver(agent, |receiver, now| due.then(|| receiver.handle_timeout(now)));
    }

    pub fn receiver_frame(&mut self, agent: AgentIndex, relay: RelayIndex, frame: Frame) {
        let Some(seat) = self.agents[agent].seat(relay) else { return };
        let contradicts =
            matches!(&frame, Frame::Vote(vote) if self.is_late_dissent(agent, relay, vote));
        self.drive_receiver(agent, |receiver, now| receiver.handle_frame(now, seat, frame));
        if contradicts && self.sets_of(agent).members().contains(relay) {
            self.check_named(agent, relay);
        }
    }

    pub fn receiver_transmit(&mut self, agent: AgentIndex, relay: RelayIndex) -> Option<Encoded> {
        let consumer = &mut self.consumers[agent];
        let seat = self.agents[agent].seat(relay)?;
        consumer.stirred.remove(seat).then_some(())?;
        let frame = consumer.receiver.as_mut()?.poll_frame(seat)?;
        consumer.stirred.insert(seat);
        match &frame {
            Frame::Receipt(receipt) => self.check_receipt(receipt),
            Frame::Fetch(_) => self.env.count(Seen::Fetched),
            _ => {}
        }
        Some(frame.encode())
    }

    pub fn finish_commit(&mut self, agent: AgentIndex) {
        if self.plan.is_stormy() && !self.healed && self.env.one_in(100) {
            // An inbox that cannot write stops.
            self.env.count(Seen::CommitFailed);
            self.stop_receiver(agent);
            return self.env.within(self.plan.outage, Event::StartReceiver(agent));
        }
        let Some(commit) = self.consumers[agent].writing.take() else { return };
        self.write_commit(agent, commit);
        self.drive_receiver(agent, |receiver, _| receiver.handle_commit());
    }

    /// The application asks for a message, and acknowledges it at once, later or never.
    pub fn take(&mut self, agent: AgentIndex) {
        let message = self.drive_receiver(agent, Receiver::poll_message).flatten();
        let Some(message) = message else {
            self.consumers[agent].waiting = true;
            return;
        };
        self.check_delivery(agent, &message);
        let consumer = &mut self.consumers[agent];
        let life = self.agents[agent].life;
        self.env.within(consumer.pace, Event::Take(agent, life));
        match (consumer.careless && !self.healed).then(|| self.env.below(8)) {
            Some(0) => {
                self.env.count(Seen::AckNever);
                consumer.dropped_some = true;
            }
            Some(1..=3) => {
                self.env.count(Seen::AckLate);
                consumer.in_hand.push(message);
                self.env.within(ms(3000), Event::Ack(agent, life));
            }
            _ => self.ack(agent, &message),
        }
    }

    /// Acknowledges any one of the messages in hand.
    pub fn ack_one(&mut self, agent: AgentIndex) {
        let in_hand = &mut self.consumers[agent].in_hand;
        let message = in_hand.swap_remove(self.env.below(in_hand.len()));
        self.ack(agent, &message);
    }

    fn ack(&mut self, agent: AgentIndex, message: &Arrival) {
        let verdict = if self.env.one_in(15) { Verdict::rejected("no") } else { Verdict::Accepted };
        self.settle(agent, message, verdict);
    }

    pub fn settle(&mut self, agent: AgentIndex, message: &Arrival, verdict: Verdict) {
        self.env.log(format_args!("  {} is settled: {verdict:?}", message.id()));
        if let Some(facts) = self.facts.message_mut(&message.id()) {
            facts.given = Some(verdict.clone());
        }
        self.drive_receiver(agent, |receiver, _| receiver.settle(message, verdict));
    }

    fn write_commit(&mut self, agent: AgentIndex, Commit(changes): Commit) {
        for (key, value) in changes {
            self.check_record(agent, &key, value.as_deref());
            let rows = &mut self.consumers[agent].disk.contents().rows;
            match value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }
}
