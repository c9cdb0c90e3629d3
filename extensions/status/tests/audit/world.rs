//! Relays that fail and watchers that watch them, from which histories are made.

use std::{collections::BTreeSet, ops::Range};

use mirrornet_status::{
    RelayState,
    audit::{Audit, audit},
    history::Period,
};
use mirrornet_topology::Topology;
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// Times are in seconds.
pub(crate) const MINUTE: u64 = 60;
pub(crate) const HOUR: u64 = 60 * MINUTE;
pub(crate) const DAY: u64 = 24 * HOUR;
const STEP: u64 = 10;

pub(crate) struct World {
    pub rng: StdRng,
    pub length: u64,
    /// When each relay is out. r1 is the first.
    pub outages: Vec<Vec<Range<u64>>>,
    /// When each is in the topology.
    pub listed: Vec<Range<u64>>,
    pub watchers: Vec<Watcher>,
    pub declared: Vec<Vec<usize>>,
}

#[derive(Clone, Default)]
pub(crate) struct Watcher {
    pub phase: u64,
    pub absent: Vec<Range<u64>>,
    /// When it cannot reach each relay, through no fault of that relay's.
    pub blind: Vec<Vec<Range<u64>>>,
    pub near: Option<usize>,
}

impl World {
    /// Relays that never fail, and one watcher that never looks away.
    pub(crate) fn calm(relays: usize, days: u64, seed: u64) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            length: days * DAY,
            outages: vec![Vec::new(); relays],
            listed: vec![0..days * DAY; relays],
            watchers: vec![Watcher { blind: vec![Vec::new(); relays], ..Watcher::default() }],
            declared: Vec::new(),
        }
    }

    /// Relays that share nothing undeclared, and all that could make them seem to.
    pub(crate) fn rough(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(!seed);
        let relays = rng.random_range(2..=3) * 2 + 1;
        let days = rng.random_range(7..=30);
        let mut world = Self::calm(relays, days, seed);
        for relay in 0..relays {
            let per_day = world.spread(0.1, 6.0);
            for start in world.moments(per_day) {
                world.fail_alone(relay, start);
            }
        }
        world.declared.push(vec![0, 1]);
        for start in world.moments(0.5) {
            world.fail_together(&[0, 1], start);
        }
        for start in world.moments(0.3) {
            world.restart_in_turn(start);
        }
        world.listed[2].start = rng.random_range(0..world.length / 3);
        let watchers = (0..rng.random_range(1..=3)).map(|_| world.troubled_watcher());
        world.watchers = watchers.collect();
        world
    }

    /// Random moments, which are three times as likely in the working day as outside it.
    pub(crate) fn moments(&mut self, per_day: f64) -> Vec<u64> {
        let mut moments = Vec::new();
        let mut at = 0;
        loop {
            at += (-(1.0 - self.rng.random::<f64>()).ln() * DAY as f64 / per_day / 1.8) as u64;
            if at >= self.length {
                return moments;
            }
            if (9 * HOUR..17 * HOUR).contains(&(at % DAY)) || self.rng.random_ratio(1, 3) {
                moments.push(at);
            }
        }
    }

    /// An outage of 10 s to 12 h, or one time in five a spell of flapping.
    pub(crate) fn fail_alone(&mut self, relay: usize, mut at: u64) {
        if !self.rng.random_ratio(1, 5) {
            let length = self.spread(10.0, (12 * HOUR) as f64) as u64;
            return self.outages[relay].push(at..at + length);
        }
        for _ in 0..self.rng.random_range(3..30) {
            let end = at + self.rng.random_range(10..90);
            self.outages[relay].push(at..end);
            at = end + self.rng.random_range(10..120);
        }
    }

    /// An outage of 1 min to 2 h, which reaches each relay within 5 s and leaves it within a minute.
    pub(crate) fn fail_together(&mut self, relays: &[usize], at: u64) {
        let end = at + self.spread(60.0, (2 * HOUR) as f64) as u64;
        for &relay in relays {
            let late = self.rng.random_range(0..5);
            let later = self.rng.random_range(0..60);
            self.outages[relay].push(at + late..end + later);
        }
    }

    /// Each is stopped as the one before comes back, which a watcher sees up to 2 s late.
    pub(crate) fn restart_in_turn(&mut self, mut at: u64) {
        for relay in 0..self.outages.len() {
            let end = at + self.rng.random_range(2..60);
            self.outages[relay].push(at..end + 2);
            at = end;
        }
    }

    /// One that is cut off about twice a day for 5 s to 1 h, and is sometimes not running.
    pub(crate) fn troubled_watcher(&mut self) -> Watcher {
        let relays = self.outages.len();
        let near = self.rng.random_ratio(1, 3).then(|| self.rng.random_range(0..relays));
        let mut blind = vec![Vec::new(); relays];
        for at in self.moments(2.0) {
            let end = at + self.spread(5.0, HOUR as f64) as u64;
            // Links fail and return raggedly, the more so the longer the cut.
            let ragged = (end - at).min(MINUTE);
            for relay in (0..relays).filter(|&relay| Some(relay) != near) {
                let [late, later] = [(); 2].map(|()| self.rng.random_range(0..ragged));
                blind[relay].push(at + late..end + later);
            }
        }
        let absent = self.moments(0.3).into_iter();
        let absent = absent.map(|at| at..at + self.spread(60.0, DAY as f64) as u64).collect();
        Watcher { phase: self.rng.random_range(0..STEP), absent, blind, near }
    }

    pub(crate) fn audit(&self) -> Audit {
        let names = |relays: &mut dyn Iterator<Item = usize>| {
            relays.map(|relay| format!("'{}'", name(relay))).collect::<Vec<_>>()
        };
        let relays = names(&mut (0..self.outages.len()));
        let relays = relays.iter().map(|name| format!("[[relay]]\nname = {name}\n"));
        let groups = self.declared.iter().enumerate().map(|(at, members)| {
            let members = names(&mut members.iter().copied()).join(", ");
            format!("[[group]]\nname = 'hidden-{}'\nrelays = [{members}]\n", at + 1)
        });
        let topology = Topology::parse(&relays.chain(groups).collect::<String>(), "test").unwrap();
        let each = self.watchers.iter().enumerate();
        let periods: Vec<_> = each.flat_map(|(at, watcher)| self.history(at, watcher)).collect();
        audit(&topology, &periods)
    }

    /// What a watcher that checks every ten seconds records.
    fn history(&self, number: usize, watcher: &Watcher) -> Vec<Period> {
        let relays = self.outages.len();
        let next_check =
            |at: u64| at.saturating_sub(watcher.phase).next_multiple_of(STEP) + watcher.phase;
        // Counters of the reasons why each relay is out, why it is unlisted, and why nobody looks.
        let mut changes = Vec::new();
        let mut add = |counter: usize, range: &Range<u64>| {
            changes.extend([
                (next_check(range.start), counter, 1),
                (next_check(range.end), counter, -1),
            ]);
        };
        for relay in 0..relays {
            self.outages[relay].iter().chain(&watcher.blind[relay]).for_each(|out| add(relay, out));
            add(relays + relay, &self.listed[relay]);
        }
        watcher.absent.iter().for_each(|absent| add(2 * relays, absent));
        changes.sort();

        let mut counters = vec![0; 2 * relays + 1];
        let mut periods = Vec::new();
        for pair in changes.windows(2) {
            let (from, counter, change) = pair[0];
            let (to, ..) = pair[1];
            counters[counter] += change;
            let state =
                |relay| if counters[relay] > 0 { RelayState::Down } else { RelayState::Healthy };
            if from < to && counters[2 * relays] == 0 && from < self.length {
                let listed = (0..relays).filter(|relay| counters[relays + relay] > 0);
                periods.push(Period {
                    version: 1,
                    network: "test".into(),
                    agent: "alice".into(),
                    watcher: number.to_string(),
                    from: from * 1000,
                    to: to * 1000,
                    step: STEP * 1000,
                    relays: listed.map(|relay| (name(relay), state(relay))).collect(),
                    near: watcher.near.into_iter().map(name).collect::<BTreeSet<_>>(),
                });
            }
        }
        periods
    }

    /// A number between the two, as likely in any factor of ten as in another.
    fn spread(&mut self, least: f64, most: f64) -> f64 {
        self.rng.random_range(least.ln()..most.ln()).exp()
    }
}

fn name(relay: usize) -> String {
    format!("r{}", relay + 1)
}
