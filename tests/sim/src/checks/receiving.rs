//! What a receiver may deliver, write down, report and hold.

use std::ops::RangeInclusive;

use mirrornet_common::{
    Arrival, Body, Digest, Header, LaneId, Malformed, MessageId, Name, Receipt, RelayIndex,
    Timestamp, Verdict, Vote, wire::Reader,
};
use mirrornet_receiver::{Notice, Usage};

use crate::{
    Check,
    coverage::Seen,
    env::ensure,
    facts::MessageFacts,
    plan::Weather,
    world::{AgentIndex, World},
};

/// The bounds of `docs/reference/limits.md` on bodies sent unasked by one relay, and on those fetched.
const PUSH_BYTES: usize = 8 << 20;
const FETCH_BYTES: usize = 32 << 20;

impl World {
    pub fn check_delivery(&mut self, agent: AgentIndex, message: &Arrival) {
        let id = message.id();
        let life = self.agents[agent].life;
        let late = message.is_late();
        self.env.log(format_args!("  {id} is delivered, late: {late}"));
        let Some(facts) = self.facts.message(&id) else {
            return self.env.fail(Check::Integrity, format!("{id} was never sent"));
        };
        let lane = &self.facts.lanes[&id.lane.id];
        let same = facts.payload == message.payload().bytes() && lane.consumer == agent;
        let Some(header) = facts.header.as_ref().filter(|_| same) else {
            return self.env.fail(Check::Integrity, format!("{id} was altered or misdirected"));
        };
        ensure!(self.env, Once, facts.remembered().is_empty(), "{id} came after its verdict");
        ensure!(self.env, Once, facts.delivered_in != Some(life), "{id} came twice in one run");
        let fresh = self.agents[agent].clock.read(&self.env).wall < header.expires_at;
        let seems_fresh = self.may_say(|clock| *clock.start() < header.expires_at);
        ensure!(self.env, Once, fresh || seems_fresh, "{id} came after its expiry");
        if !fresh {
            self.env.count(Seen::DeliveredByRelaysTime);
        }

        let overtaken = self.is_overtaken(&id, facts, life);
        ensure!(self.env, DisorderIsReported, late || !overtaken, "{id} is not marked late");
        if lane.terms.strict {
            let mut earlier = lane.messages[..id.number as usize].iter();
            let whole = earlier.all(|earlier| earlier.first_delivery.is_some());
            ensure!(self.env, Order, whole, "a strict lane skipped ahead to {id}");
        }
        let blamed = message.envelope().dissented.iter().find(|name| self.is_honest(name));
        ensure!(self.env, Blame, blamed.is_none(), "{id} names honest {blamed:?}");

        self.env.count(if facts.delivered_in.is_some() {
            Seen::DeliveredAgain
        } else {
            Seen::Delivered
        });
        if late {
            self.env.count(Seen::DeliveredLate);
        }
        self.facts.deliveries += 1;
        let place = (self.facts.deliveries, self.env.now);
        let facts = self.facts.message_mut(&id).expect("it was found above");
        facts.first_delivery.get_or_insert(place);
        facts.delivered_in = Some(life);
        facts.was_late |= late;
        facts.overtaken |= overtaken;
    }

    pub fn check_receipt(&mut self, receipt: &Receipt) {
        let verdict = self.read_receipt(receipt);
        for id in receipt.numbers.clone().map(|number| receipt.lane.message(number)) {
            let durable = self.facts.message(&id).is_some_and(|m| m.durable.contains(&verdict));
            ensure!(self.env, ReceiptIsOnDisk, durable, "{id} is not {verdict:?} on disk");
        }
    }

    /// A record reaches the receiver's disk, or leaves it.
    pub fn check_record(&mut self, agent: AgentIndex, key: &[u8], value: Option<&[u8]>) {
        let Some(lane) = key.strip_prefix(&[2]).and_then(|key| key.first_chunk()) else { return };
        let lane = LaneId(u128::from_be_bytes(*lane));
        let Some(facts) = self.facts.lanes.get_mut(&lane) else {
            return self.env.fail(Check::Integrity, format!("invented lane {lane} is on disk"));
        };
        // A lane can be forgotten and begun again between two commits.
        let verdicts = value.map(|value| verdicts(value).expect("a lane's record can be read"));
        for (number, message) in (0..).zip(&mut facts.messages) {
            let there = verdicts.iter().flatten().any(|(settled, _)| *settled == number);
            message.forgotten |= !there && !message.remembered().is_empty();
        }
        if value.is_none() {
            self.env.count(Seen::LaneForgotten);
        }
        let key = facts.key.clone();
        for (number, verdict) in verdicts.into_iter().flatten() {
            self.check_verdict(agent, &key.message(number), verdict);
        }
    }

    pub fn check_notice(&mut self, agent: AgentIndex, notice: Notice) {
        self.env.log(format_args!("  notice at agent {agent}: {notice}"));
        let (seen, first, count) = match &notice {
            Notice::Gap { first, count, .. } => (Seen::Gap, first, *count),
            Notice::Expired { first, count, .. } => (Seen::Expired, first, *count),
            Notice::LaneFailed { first, .. } => (Seen::LaneFailed, first, 1),
            Notice::Dissent { relay, .. } => {
                ensure!(self.env, Blame, !self.is_honest(relay), "{notice}");
                return self.env.count(Seen::Dissent);
            }
            Notice::Forged { relays, .. } if self.plan.outvoted => {
                ensure!(self.env, Blame, !relays.iter().any(|r| self.is_honest(r)), "{notice}");
                return self.env.count(Seen::Forged);
            }
            Notice::SecondConsumer if self.plan.outvoted => return,
            Notice::Rejected { first, .. } if self.facts.has_failed_by(first) => return,
            Notice::Unconfirmed { .. } => return self.env.count(Seen::Unconfirmed),
            // A dead process's last subscription can arrive after its successor's first.
            Notice::SecondConsumer if self.plan.weather != Weather::Serene => return,
            _ => return self.env.fail(Check::TrueVerdict, format!("a false alarm: {notice}")),
        };
        self.env.count(seen);
        for id in (0..count).map(|n| first.lane.message(first.number + n)) {
            let Some(message) = self.facts.message_mut(&id) else {
                return self.env.fail(Check::Integrity, format!("nobody sent {id}: {notice}"));
            };
            message.in_gap |= seen == Seen::Gap;
            message.in_loss |= seen == Seen::Expired;
        }
        if let Some(lane) = self.facts.lanes.get_mut(&first.lane.id)
            && seen == Seen::LaneFailed
        {
            ensure!(self.env, TrueVerdict, lane.terms.strict, "the lane is not strict: {notice}");
            lane.failed_at = Some(lane.failed_at.map_or(first.number, |at| at.min(first.number)));
        }
    }

    pub fn check_usage(&mut self, usage: Usage) {
        let network = &self.plan.network;
        let k = network.relays.len();
        let limits = &network.limits;
        let rounds = |senders: usize| {
            k as u64 * limits.relay_rounds.min(senders as u64 * limits.mailbox_rounds)
        };
        let within = usage.undecided_votes <= rounds(network.agents.len())
            && usage.decided_rounds <= rounds(self.producers.len())
            && usage.body_bytes <= k * PUSH_BYTES + FETCH_BYTES;
        ensure!(self.env, Bounds, within, "a receiver holds {usage:?}");
    }

    /// Whether a vote contradicts a round that this run of the receiver has delivered from.
    pub fn is_late_dissent(&self, agent: AgentIndex, relay: RelayIndex, vote: &Vote) -> bool {
        let id = vote.header.round();
        let Some(round) = self.facts.rounds.get(&id).filter(|_| self.plan.liars.contains(relay))
        else {
            return false;
        };
        let lane = &self.facts.lanes[&id.first.lane.id];
        let life = self.agents[agent].life;
        let hash = || match &vote.body {
            Body::Attached(body) => Digest::of(body),
            _ => vote.body_hash,
        };
        lane.consumer == agent
            && lane.messages[id.first.number as usize].delivered_in == Some(life)
            && vote.header.digest(hash()) != round.digest
    }

    pub fn check_named(&mut self, agent: AgentIndex, relay: RelayIndex) {
        self.env.count(Seen::LateDissent);
        let name = &self.plan.network.relays[relay];
        let mut dissent = self.consumers[agent].receiver.iter().flat_map(|r| r.dissent());
        ensure!(self.env, Blame, dissent.any(|d| d.relay == *name), "{name}'s dissent is ignored");
    }

    /// Whether a round's time has ever been up by its receiver's clock, and by a majority's.
    pub fn has_expired(&self, agent: AgentIndex, header: &Header) -> bool {
        let max_age = self.consumers[agent].max_age;
        let is_past = |time: Timestamp| {
            header.expires_at <= time || max_age.is_some_and(|age| time.since(header.sent_at) > age)
        };
        is_past(self.agents[agent].clock.peak) && self.may_say(|clock| is_past(*clock.end()))
    }

    /// Whether liars, and honest relays whose clocks bear them out, make a majority of any set.
    fn may_say(&self, is_borne_out: impl Fn(RangeInclusive<Timestamp>) -> bool) -> bool {
        let honest =
            (0..self.hosts.len()).filter(|&r| is_borne_out(self.hosts[r].clock.seems(&self.env)));
        let relays = self.plan.ever_liars | honest.collect();
        (0..=self.plan.revisions.len()).any(|n| self.plan.revision(n).sets().is_met_by(relays))
    }

    fn check_verdict(&mut self, agent: AgentIndex, id: &MessageId, verdict: Verdict) {
        let Some((message, header)) =
            self.facts.message(id).and_then(|m| Some((m, m.header.as_ref()?)))
        else {
            return self.env.fail(Check::Integrity, format!("{id} has a verdict and was not sent"));
        };
        if message.remembered().last() == Some(&verdict) {
            return;
        }
        let expired = self.has_expired(agent, header);
        let first = message.remembered().is_empty() || expired && verdict == Verdict::Expired;
        ensure!(
            self.env,
            TrueVerdict,
            first,
            "{id} went from {:?} to {verdict:?}",
            message.durable
        );
        let failed = self.facts.has_failed_by(id);
        let (fair, reported) = match &verdict {
            _ if message.given.as_ref() == Some(&verdict) => (true, true),
            Verdict::Accepted => (false, true),
            Verdict::Expired => (expired, message.in_loss || failed),
            Verdict::Rejected(_) => (failed, true),
        };
        ensure!(self.env, TrueVerdict, fair, "{id} is {verdict:?} without cause");
        ensure!(self.env, LossIsReported, reported, "{id} expired in silence");
        self.facts.message_mut(id).expect("it was found above").durable.push(verdict);
    }

    /// Whether a message that names `id`, or a later one of its lane, has gone before it. One
    /// from an earlier run counts if it was acknowledged and `id` has never come.
    fn is_overtaken(&self, id: &MessageId, facts: &MessageFacts, life: u32) -> bool {
        let has_gone = |other: &MessageFacts| match other.delivered_in {
            Some(run) if run == life => true,
            Some(_) => {
                facts.first_delivery.is_none() && !other.remembered().is_empty() && !other.forgotten
            }
            None => false,
        };
        let names_it = |other: &MessageFacts| {
            let after = other.header.as_ref().and_then(|header| header.after);
            after.is_some_and(|after| after.lane == id.lane.id && after.number >= id.number)
        };
        self.facts.lanes.values().any(|lane| {
            if lane.key == id.lane {
                lane.messages[id.number as usize + 1..].iter().any(has_gone)
            } else {
                lane.messages.iter().any(|other| names_it(other) && has_gone(other))
            }
        })
    }

    fn is_honest(&self, name: &Name) -> bool {
        let index = self.plan.network.relays.iter().position(|relay| relay == name);
        index.is_none_or(|relay| !self.plan.ever_liars.contains(relay))
    }
}

/// The verdicts in a lane's record, read without the receiver's help.
fn verdicts(record: &[u8]) -> Result<Vec<(u64, Verdict)>, Malformed> {
    let mut reader = Reader(record);
    let mut verdicts = Vec::new();
    reader.take(16)?;
    // The last eight bytes say when it was sent.
    while reader.0.len() > 8 {
        let numbers = reader.u64()?..reader.u64()?;
        let status = reader.u8()?;
        let why = reader.text()?;
        if let Ok(verdict) = Verdict::from_parts(status, why) {
            verdicts.extend(numbers.map(|number| (number, verdict.clone())));
        }
    }
    Ok(verdicts)
}
