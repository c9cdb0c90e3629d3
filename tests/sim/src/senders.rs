//! A producer: an application that sends, the driver of its sender, and its anchors.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use mirrornet_common::{
    Content, Frame, LaneId, LaneKey, Now, Payload, Predecessor, RelayIndex, frame::Encoded,
};
use mirrornet_sender::{LaneOptions, Outcome, SendError, Sender, Wait, anchors};

use crate::{
    coverage::Seen,
    env::{Env, ensure, ms},
    facts::{LaneFacts, MessageFacts, Terms},
    keys,
    net::Side,
    plan::{PART, SENDERS},
    world::{AgentIndex, Event, World},
};

pub(crate) struct Producer {
    pub directory: usize,
    /// Whether each process sends one burst and exits, like `mirror send`.
    one_shot: bool,
    sender: Option<Sender>,
    lanes: Vec<LaneId>,
    /// Messages without an outcome, and bursts that wait for the process to exit.
    pending: usize,
    postponed: usize,
}

/// A sender's state directory, and an old copy of it.
#[derive(Default)]
pub(crate) struct Directory {
    pub anchors: BTreeMap<AgentIndex, Anchor>,
    pub backup: BTreeMap<AgentIndex, Anchor>,
}

#[derive(Clone, Default)]
pub(crate) struct Anchor {
    file: Option<Vec<u8>>,
    /// The last message reported as sent, worked out without the sender's help.
    last_sent: Option<(LaneId, u64)>,
}

impl Producer {
    pub fn new(env: &mut Env) -> Self {
        let directory = env.below(SENDERS.len());
        let one_shot = env.one_in(2);
        Self { directory, one_shot, sender: None, lanes: Vec::new(), pending: 0, postponed: 0 }
    }
}

impl World {
    /// Submits a few messages, starting a process or opening a lane if need be.
    pub fn burst(&mut self, agent: AgentIndex) {
        let index = agent - self.consumers.len();
        let producer = &mut self.producers[index];
        if producer.one_shot && producer.sender.is_some() {
            producer.postponed += 1;
            return;
        }
        if producer.sender.is_none() {
            let name = self.agents[agent].name.clone();
            let keys = keys::draw(&mut self.env, &self.plan.network, &name);
            let sender =
                producer.sender.insert(Sender::new(self.agents[agent].network.clone(), name));
            keys.inspect(|(keys, seed)| sender.set_keys(keys, *seed));
            self.dial_all(agent);
        }
        if self.producers[index].lanes.is_empty() || self.env.one_in(6) {
            self.open_lane(agent);
        }
        let lane = self.env.pick(&self.producers[index].lanes);
        for _ in 0..self.env.pick(&[1, 1, 1, 2, 3, 6]) {
            self.submit(agent, lane);
        }
        if self.producers[index].one_shot || self.env.one_in(12) {
            self.producers[index].lanes.retain(|open| *open != lane);
            self.drive_sender(agent, |sender, _| sender.close_lane(lane));
        }
    }

    pub fn stop_sender(&mut self, agent: AgentIndex, orderly: bool) {
        let producer = &mut self.producers[agent - self.consumers.len()];
        (producer.sender, producer.pending) = (None, 0);
        producer.lanes.clear();
        if producer.postponed > 0 && !self.healed {
            producer.postponed -= 1;
            self.env.within(ms(5), Event::Burst(agent));
        }
        self.hang_up_all(agent, orderly);
    }

    /// Calls a sender, then carries out whatever that made due.
    pub fn drive_sender<T>(
        &mut self,
        agent: AgentIndex,
        call: impl FnOnce(&mut Sender, Now) -> T,
    ) -> Option<T> {
        let index = agent - self.consumers.len();
        let machine = &mut self.agents[agent];
        let sender = self.producers[index].sender.as_mut()?;
        let result = call(sender, machine.clock.read(&self.env));
        let woken = sender.poll_wake().iter().filter_map(|seat| machine.conn_at(seat));
        self.writers.extend(woken.map(|conn| (conn, Side::Agent)));
        machine.clock.ring_by(&mut self.env, sender.poll_timeout(), Event::SenderTimer(agent));
        for outcome in std::iter::from_fn(|| sender.poll_outcome()).collect::<Vec<_>>() {
            self.take_outcome(index, &outcome);
        }
        let producer = &self.producers[index];
        if producer.one_shot && producer.pending == 0 && producer.lanes.is_empty() {
            self.stop_sender(agent, true);
        }
        Some(result)
    }

    pub fn sender_timer(&mut self, agent: AgentIndex) {
        let sender = self.producers[agent - self.consumers.len()].sender.as_ref();
        let due = self.agents[agent].clock.rings(&self.env, sender.and_then(Sender::poll_timeout));
        self.drive_sender(agent, |sender, now| due.then(|| sender.handle_timeout(now)));
    }

    pub fn sender_frame(&mut self, agent: AgentIndex, relay: RelayIndex, frame: Frame) {
        let Some(seat) = self.agents[agent].seat(relay) else { return };
        self.drive_sender(agent, |sender, now| sender.handle_frame(now, seat, frame));
    }

    pub fn sender_transmit(&mut self, agent: AgentIndex, relay: RelayIndex) -> Option<Encoded> {
        let seat = self.agents[agent].seat(relay)?;
        let frame = self.drive_sender(agent, |sender, now| sender.poll_frame(now, seat))??;
        if let Frame::Put(vote) = &frame {
            self.check_put(relay, vote);
        }
        Some(frame.encode())
    }

    fn open_lane(&mut self, agent: AgentIndex) {
        let env = &mut self.env;
        let stormy = self.plan.is_stormy();
        let id = LaneId(env.id());
        let consumer = env.below(self.consumers.len());
        let short = self.plan.faults > 0 && env.one_in(7);
        let terms = Terms {
            wait: env.pick(&[Wait::Stored, Wait::Stored, Wait::Stored, Wait::All, Wait::Delivered]),
            timeout: ms(if stormy { env.pick(&[200, 2000, 8000]) } else { 4000 }),
            ttl: short.then(|| ms(1) + env.up_to(Duration::from_secs(4))),
            volatile: env.one_in(8),
            strict: env.one_in(7),
        };
        let options = LaneOptions::default().wait(terms.wait).timeout(terms.timeout);
        let options = options.volatile(terms.volatile).strict(terms.strict);
        let options = terms.ttl.into_iter().fold(options, LaneOptions::ttl);

        let producer = &mut self.producers[agent - self.consumers.len()];
        let anchors = &self.directories[producer.directory].anchors;
        let anchor = anchors.get(&consumer).cloned().unwrap_or_default();
        let after: Option<Predecessor> =
            anchor.file.map(|file| anchors::decode(&file).expect("an anchor decodes"));
        if after.is_some() {
            env.count(Seen::AnchorFollowed);
        }
        env.log(format_args!("  lane {id} opens, to agent {consumer}: {terms:?}"));
        producer.lanes.push(id);
        let lane = LaneFacts {
            key: LaneKey { id, sender: self.agents[agent].name.clone() },
            producer: (agent, self.agents[agent].life),
            consumer,
            terms,
            follows: anchor.last_sent.filter(|_| !terms.strict),
            messages: Vec::new(),
            failed_at: None,
        };
        self.facts.lanes.insert(id, lane);
        let to = self.consumers[consumer].address.clone();
        self.drive_sender(agent, |sender, _| {
            sender.open_lane(id, to, options, after).expect("the lane's terms are valid");
        });
    }

    fn submit(&mut self, agent: AgentIndex, id: LaneId) {
        let mut payload = self.env.id().to_be_bytes().repeat(3);
        payload.truncate(self.env.below(48));
        if let Some(parts) = self.env.one_in(3).then(|| self.plan.large.pop()).flatten() {
            self.env.count(if parts > 16 { Seen::OverSixteenParts } else { Seen::SeveralParts });
            // The pattern's length divides no part's, so parts that are swapped show.
            payload = self.env.id().to_be_bytes()[..15].repeat((parts - 1) * PART / 15 + 9);
        }
        let index = agent - self.consumers.len();
        let payload = Bytes::from(payload);
        let content = Content::from(Payload::from(payload.clone()));
        let now = self.agents[agent].clock.read(&self.env);
        let Some(sender) = self.producers[index].sender.as_mut().filter(|s| s.has_room(id)) else {
            return;
        };
        let lane = self.facts.lanes.get_mut(&id).expect("the lane is open");
        match sender.submit(now, id, &content) {
            Ok(number) => {
                let next = lane.messages.len() as u64;
                ensure!(self.env, OneOutcome, number == next, "{next} is numbered {number}");
                lane.messages.push(MessageFacts::new(payload, now.tick));
                self.producers[index].pending += 1;
                self.env.count(Seen::Submitted);
            }
            Err(error) => {
                let fair = matches!(error, SendError::LaneFailed) && lane.has_failed_strictly();
                ensure!(self.env, TrueOutcome, fair, "lane {id} takes no message: {error}");
            }
        }
        self.drive_sender(agent, |_, _| ());
    }

    fn take_outcome(&mut self, index: usize, outcome: &Outcome) {
        let lane = &self.facts.lanes[&outcome.lane];
        let last = outcome.numbers.end - 1;
        let consumer = lane.consumer;
        let newest = !lane.messages.iter().skip(last as usize).any(MessageFacts::is_sent);
        let producer = &mut self.producers[index];
        let anchor = self.directories[producer.directory].anchors.entry(consumer).or_default();
        if outcome.result.is_ok() && newest && !lane.terms.volatile {
            anchor.last_sent = Some((outcome.lane, last));
        }
        if let Some(new) = outcome.anchor {
            anchor.file = new.map(anchors::encode);
        }
        producer.pending = producer.pending.saturating_sub(outcome.numbers.clone().count());
        outcome.numbers.clone().for_each(|number| self.check_outcome(outcome, number));
    }
}
