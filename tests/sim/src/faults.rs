//! What goes wrong for honest machines, and how it is put right.

use mirrornet_common::{RelayIndex, RelaySet, Tick};
use mirrornet_relay::RelayMachine;
use mirrornet_transport::ConnId;

use crate::{
    coverage::Seen,
    env::{Clock, ms},
    world::{Event, World},
};

const TWO_DAYS_MS: i64 = 2 * 24 * 60 * 60 * 1000;

impl World {
    /// Sets each clock off by up to half of `max_skew`, so that any two are within it.
    pub fn skew_clocks(&mut self) {
        let most = self.plan.network.limits.max_skew.as_millis() as usize;
        for at in 0..self.hosts.len() + self.agents.len() {
            let offset_ms = self.env.below(most) as i64 - most as i64 / 2;
            self.clock(at).set(offset_ms);
        }
    }

    pub fn fault(&mut self) {
        let relay = self.env.below(self.hosts.len());
        let until = self.env.now + self.env.up_to(self.plan.outage);
        match self.env.below(if self.plan.is_stormy() { 23 } else { 14 }) {
            0..=2 => {
                let conns = self.conns_of(relay);
                if !conns.is_empty() {
                    self.env.count(Seen::ConnectionCut);
                    let conn = self.env.pick(&conns);
                    self.cut(conn);
                }
            }
            3..=4 => self.partition(until),
            5..=7 => self.crash_relay(relay, until),
            8..=10 => {
                self.env.count(Seen::ReceiverCrash);
                let agent = self.env.below(self.consumers.len());
                self.stop_receiver(agent);
                self.env.at(until, Event::StartReceiver(agent));
            }
            11..=12 => {
                self.env.count(Seen::SenderCrash);
                let agent = self.consumers.len() + self.env.below(self.producers.len());
                self.stop_sender(agent, false);
            }
            13 => self.meddle_with_anchors(),
            14..=16 => self.hosts[relay].failing_until = until,
            17 if self.env.one_in(2) => {
                self.env.count(Seen::RelayWiped);
                self.wipe_relay(relay);
                self.env.at(until, Event::StartRelay(relay));
            }
            17 => (0..self.hosts.len()).for_each(|relay| self.crash_relay(relay, until)),
            18 => {
                self.env.count(Seen::StateLost);
                let agent = self.env.below(self.consumers.len());
                self.stop_receiver(agent);
                self.lose_state(agent);
                self.env.at(until, Event::StartReceiver(agent));
            }
            19 => {
                // It outlasts every ttl, and is put right later or in the recovery.
                self.env.count(Seen::ClockJump);
                let agent = self.env.below(self.consumers.len());
                let clock = &mut self.agents[agent].clock;
                clock.set(if clock.offset_ms() > TWO_DAYS_MS / 2 { 0 } else { TWO_DAYS_MS });
            }
            _ => {
                self.env.count(Seen::ClockStep);
                let at = self.env.below(self.hosts.len() + self.agents.len());
                let size = self.env.pick(&[1000, 1000, 10_000, 10_000, 10_000_000]);
                let step = self.env.below(2 * size) as i64 - size as i64;
                let clock = self.clock(at);
                clock.set(clock.offset_ms() + step);
            }
        }
    }

    /// Restores an honest majority, and sometimes no more than that. Liars go on lying.
    pub fn heal(&mut self) {
        self.env.log(format_args!("the recovery begins"));
        self.healed = true;
        if self.plan.is_stormy() {
            self.skew_clocks();
        }
        let mut spare = self.plan.network.quorum.t().saturating_sub(self.plan.liars.len());
        for relay in 0..self.hosts.len() {
            self.hosts[relay].failing_until = Tick::ZERO;
            let honest = !self.plan.liars.contains(relay);
            if honest && spare > 0 && self.plan.is_stormy() && self.env.one_in(4) {
                self.env.count(Seen::RelayLeftDead);
                spare -= 1;
                self.hosts[relay].left_dead = true;
                self.stop_relay(relay);
            }
            self.start_relay(relay);
        }
        (0..self.consumers.len()).for_each(|agent| self.start_receiver(agent));
    }

    /// Ends the senders, wipes the liars, and moves every clock past every expiry.
    pub fn retire(&mut self) {
        self.env.log(format_args!("the draining begins"));
        (self.consumers.len()..self.agents.len()).for_each(|agent| self.stop_sender(agent, true));
        for relay in std::mem::take(&mut self.plan.liars).iter() {
            self.wipe_relay(relay);
            self.start_relay(relay);
        }
        self.gang.disband();
        let clocks = 0..self.hosts.len() + self.agents.len();
        let start = Clock::default().read(&self.env).wall;
        let ahead = clocks.clone().map(|at| self.clock(at).peak.since(start)).max();
        let step = ahead.unwrap_or_default() + self.plan.network.limits.max_ttl + ms(60_000);
        clocks.for_each(|at| self.clock(at).set(step.as_millis() as i64));
        // A relay believes its clock once an agent has connected by it.
        for relay in 0..self.hosts.len() {
            let name = self.agents[0].name.clone();
            self.drive_relay(relay, |node, now| {
                node.handle_open(now, ConnId::MAX, name);
                node.handle_close(now, ConnId::MAX);
            });
        }
    }

    fn crash_relay(&mut self, relay: RelayIndex, until: Tick) {
        self.env.count(Seen::RelayCrash);
        self.stop_relay(relay);
        self.env.at(until, Event::StartRelay(relay));
    }

    /// Cuts some agents off from some relays. Each connection across the cut waits or dies.
    fn partition(&mut self, until: Tick) {
        self.env.count(Seen::Partition);
        let relays: RelaySet = (0..self.hosts.len()).filter(|_| self.env.one_in(2)).collect();
        for agent in 0..self.agents.len() {
            let inside = self.env.one_in(2);
            for relay in relays.iter().filter(|_| inside) {
                self.agents[agent].cut_off[relay] = until;
                if let Some(conn) = self.agents[agent].links[relay].filter(|_| self.env.one_in(3)) {
                    self.cut(conn);
                }
            }
        }
    }

    fn meddle_with_anchors(&mut self) {
        let producer = &self.producers[self.env.below(self.producers.len())];
        let directory = &mut self.directories[producer.directory];
        if directory.backup.is_empty() {
            self.env.count(Seen::AnchorDeleted);
            directory.backup = std::mem::take(&mut directory.anchors);
        } else {
            self.env.count(Seen::AnchorRestored);
            directory.anchors = directory.backup.clone();
        }
    }

    /// The relays' clocks, then the agents'.
    fn clock(&mut self, at: usize) -> &mut Clock {
        match at.checked_sub(self.hosts.len()) {
            Some(agent) => &mut self.agents[agent].clock,
            None => &mut self.hosts[at].clock,
        }
    }
}
