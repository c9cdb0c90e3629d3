//! What must have happened once an honest majority is back, and what may be left at the end.

use mirrornet_common::RelaySet;
use mirrornet_common::frame::backlog::BacklogSize;
use mirrornet_receiver::{Usage, record::Record};

use crate::{
    Check,
    coverage::Seen,
    env::ensure,
    facts::{LaneFacts, MessageFacts},
    plan::Weather,
    world::World,
};

impl World {
    /// Something that is still owed: an outcome, a delivery or, if everything should have been
    /// `acknowledged`, a verdict or a relay's deletion.
    pub fn first_debt(&self, acknowledged: bool) -> Option<(Check, String)> {
        for lane in self.facts.lanes.values() {
            let life = self.agents[lane.consumer].life;
            for (number, message) in (0..).zip(&lane.messages) {
                let id = || lane.key.message(number);
                if message.sent.is_none() && self.is_running(lane) {
                    return Some((Check::OneOutcome, format!("{} has no outcome", id())));
                }
                let in_hand = !acknowledged && message.delivered_in == Some(life);
                if message.durable.is_empty() && !in_hand && self.is_owed(lane, message) {
                    return Some((Check::Delivery, format!("{} never came", id())));
                }
            }
        }
        for relay in self.working().iter().filter(|_| acknowledged) {
            let mut rounds =
                self.hosts[relay].disk.values().map(|row| &self.facts.rounds[&row.round]);
            let spent = rounds.find(|round| {
                let lane = &self.facts.lanes[&round.header.lane.id];
                self.facts.is_remembered(&round.header)
                    && self.sets_of(lane.consumer).members().contains(relay)
                    && !self.has_expired(lane.consumer, &round.header)
            });
            if let Some(id) = spent.map(|round| round.header.round()) {
                return Some((Check::Drained, format!("relay {relay} keeps settled {id:?}")));
            }
        }
        None
    }

    pub fn check_order(&mut self) {
        let gap_wait = self.plan.network.limits.gap_wait;
        for lane in self.facts.lanes.values() {
            let anchor = lane.follows.map(|(id, number)| (&self.facts.lanes[&id], number));
            let anchor = anchor.map(|(lane, number)| (lane, &lane.messages[number as usize]));
            // The last message that this one must follow, and whether its lane is whole so far.
            let mut before = anchor.filter(|(lane, m)| self.is_owed(lane, m)).map(|(_, m)| m);
            let mut whole = true;
            for (number, message) in (0..).zip(&lane.messages) {
                let id = lane.key.message(number);
                let is_excused = message.in_gap
                    || message.in_loss
                    || message.seemed_settled
                    || self.plan.outvoted;
                let hidden = message.overtaken && message.is_sent() && !is_excused;
                ensure!(self.env, DisorderIsReported, !hidden, "no gap was reported for {id}");
                if !self.is_owed(lane, message) {
                    if message.is_sent() && !self.is_within_budget(lane, message) {
                        self.env.count(Seen::BeyondTheBudget);
                    }
                    // The link to another lane is only in the rounds that have not arrived.
                    before = before.filter(|_| !whole || number > 0);
                    whole = false;
                    continue;
                }
                self.env.count(Seen::DeliveryOwed);
                if self.plan.is_stormy() {
                    continue;
                }
                ensure!(self.env, Order, !message.was_late && !message.in_gap, "{id} was skipped");
                let Some((place, at)) = message.first_delivery else {
                    ensure!(self.env, Order, !whole, "{id} was turned down, with nothing lost");
                    continue;
                };
                if let Some(before) = before.replace(message) {
                    self.env.count(if number == 0 {
                        Seen::OrderOwedAcrossLanes
                    } else {
                        Seen::OrderOwed
                    });
                    // A strict lane that has failed delivers nothing more.
                    let in_order = before.first_delivery.is_none_or(|(earlier, _)| earlier < place);
                    ensure!(self.env, Order, in_order, "{id} came before the message it follows");
                }
                let slow = self.plan.weather == Weather::Serene
                    && at > message.submitted_at + gap_wait / 4;
                ensure!(self.env, Promptness, !slow, "{id} waited on a faulty relay");
            }
        }
    }

    pub fn check_drained(&mut self) {
        for (relay, host) in self.hosts.iter().enumerate() {
            let Some(backlog) = host.relay.as_ref().map(|node| node.backlog()) else { continue };
            let empty = backlog == BacklogSize::default() && host.disk.is_empty();
            ensure!(self.env, Drained, empty, "relay {relay} is left with {backlog:?}, or rows");
        }
        for consumer in &self.consumers {
            let usage = consumer.receiver.as_ref().map(|receiver| receiver.usage());
            ensure!(self.env, Drained, usage == Some(Usage::default()), "{usage:?} is left");
            let mut records = consumer.disk.records().into_iter();
            let lane = records.find(|record| matches!(record, Record::Lane(..)));
            ensure!(self.env, Drained, lane.is_none(), "{lane:?} is left");
        }
        ensure!(self.env, Drained, self.env.is_idle(), "timers run on with nothing to do");
    }

    /// Whether a message was reported as sent, has not expired, and had c + f <= t.
    fn is_owed(&self, lane: &LaneFacts, message: &MessageFacts) -> bool {
        let live = message.header.as_ref().is_some_and(|h| !self.has_expired(lane.consumer, h));
        message.is_sent() && live && self.is_within_budget(lane, message)
    }

    /// Whether each of a message's rounds is at t+1 honest, working relays of one set that its
    /// receiver counts. A sender that is still running must also have brought it to every relay of
    /// its own sets that did not refuse it.
    fn is_within_budget(&self, lane: &LaneFacts, message: &MessageFacts) -> bool {
        let sets = self.sets_of(lane.consumer);
        let skew = self.plan.network.limits.max_skew;
        let reached = self.sets_of(lane.producer.0).members();
        self.facts.rounds_of(message).all(|round| {
            let expiry = round.header.expires_at;
            let resent = self.is_running(lane) && self.agents[lane.producer.0].clock.peak < expiry;
            let backfilled = if resent { reached - round.refused } else { RelaySet::EMPTY };
            let holders = ((round.kept | backfilled) & self.working()).iter();
            sets.is_met_by(holders.filter(|&r| self.hosts[r].clock.peak <= expiry + skew).collect())
        })
    }

    fn is_running(&self, lane: &LaneFacts) -> bool {
        self.agents[lane.producer.0].life == lane.producer.1
    }

    fn working(&self) -> RelaySet {
        self.plan.honest().iter().filter(|&relay| !self.hosts[relay].left_dead).collect()
    }
}
