//! The shape of a run, drawn from its seed.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{Limits, Network, Protection, RelaySet};

use crate::{
    Options,
    coverage::Seen,
    env::{Env, ms},
    keys,
    rotation::{Revision, Sequel},
};

pub(crate) const SENDERS: [&str; 3] = ["alice", "bob", "carol"];
pub(crate) const RECEIVERS: [&str; 2] = ["rita", "sam/jobs"];
/// The size of one part of a large message.
pub(crate) const PART: usize = 257 * 1024;

/// How much goes wrong for honest machines. Liars lie in any weather.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weather {
    /// Nothing does, so nothing may fail or be slow.
    Serene,
    /// Crashes and cuts are so brief that delays stay far under `gap_wait`, so order must hold.
    Calm,
    Stormy,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// The first topology. Its relays are the whole pool.
    pub network: Arc<Network>,
    pub revisions: Vec<Revision>,
    pub sequel: Sequel,
    pub weather: Weather,
    pub liars: RelaySet,
    /// The same, even once they have been wiped: a vote from before then can still be judged.
    pub ever_liars: RelaySet,
    /// Whether the liars are a majority that only signatures hold back, so that nothing need arrive.
    pub outvoted: bool,
    pub senders: usize,
    pub receivers: usize,
    /// How long messages are submitted and faults occur.
    pub length: Duration,
    pub bursts: usize,
    pub faults: usize,
    /// The usual and the worst delay of a frame, and the longest that a fault lasts.
    pub latency: Duration,
    pub loss_delay: Duration,
    pub outage: Duration,
    pub disk_latency: Duration,
    /// How many frames a connection holds in each direction.
    pub window: usize,
    /// How many parts each of the run's large messages has.
    pub large: Vec<usize>,
}

impl Plan {
    pub fn draw(env: &mut Env, options: Options) -> Self {
        use Weather::*;
        let (k, seen) = env.pick(&[
            (1, Seen::OneRelay),
            (3, Seen::ThreeRelays),
            (3, Seen::ThreeRelays),
            (3, Seen::ThreeRelays),
            (5, Seen::FiveRelays),
            (5, Seen::FiveRelays),
            (7, Seen::SevenRelays),
        ]);
        env.count(seen);
        let weather = env.pick(&[Serene, Calm, Calm, Stormy, Stormy, Stormy, Stormy]);
        let (seen, faults, loss_delay, outage) = match weather {
            Serene => (Seen::Serene, 0, ms(0), ms(0)),
            Calm => (Seen::Calm, env.below(12), ms(60), ms(200)),
            Stormy => (Seen::Stormy, env.below(30), ms(env.pick(&[50, 500, 3000])), ms(5000)),
        };
        env.count(seen);
        let stormy = weather == Stormy;

        let agents = ["alice", "bob", "carol", "rita", "sam"];
        let mut network = Network::numbered("simulated", k, &agents).expect("k is odd");
        network.limits = limits(env, stormy);
        keys::protect(env, &mut network, options.protection);
        let t = k / 2;
        let mut liars = RelaySet::EMPTY;
        let count = if env.one_in(2) { t } else { env.below(t + 1) };
        let outvoted = options.hostile_majority && options.protection != Protection::Quorum;
        let majority = if outvoted { env.pick(&[t + 1, k - t / 2, k]) } else { t + 1 };
        while liars.len() < if options.hostile_majority { majority } else { count } {
            liars.insert(env.below(k));
        }
        let large = match env.below(1000) {
            // Enough to use up the receiver's budgets for bodies.
            0 => (0..10).map(|_| env.pick(&[12, 16, 16, 17, 20])).collect(),
            1..=12 => (0..=env.below(2)).map(|_| 17 + env.below(2)).collect(),
            13..=90 => (0..=env.below(2)).map(|_| 2 + env.below(2)).collect(),
            _ => Vec::new(),
        };
        let mut plan = Self {
            network: Arc::new(network),
            revisions: Vec::new(),
            sequel: Sequel::default(),
            weather,
            liars,
            ever_liars: liars,
            outvoted,
            senders: 1 + env.below(4),
            receivers: env.pick(&[1, 1, 2]),
            length: ms(env.pick(&[300, 3000, 12_000])),
            bursts: 4 + env.below(36),
            faults,
            latency: ms(if stormy { env.pick(&[1, 10, 80]) } else { env.pick(&[1, 5]) }),
            loss_delay,
            outage,
            disk_latency: ms(if stormy { env.pick(&[1, 20, 400]) } else { env.pick(&[1, 20]) }),
            window: if stormy { env.pick(&[1, 3, 64]) } else { env.pick(&[4, 64]) },
            large,
        };
        if options.rotation {
            plan.add_rotations(env);
        }
        plan
    }

    pub fn is_stormy(&self) -> bool {
        self.weather == Weather::Stormy
    }

    pub fn honest(&self) -> RelaySet {
        (0..self.network.relays.len()).collect::<RelaySet>() - self.liars
    }
}

fn limits(env: &mut Env, stormy: bool) -> Limits {
    let mut limits = Limits {
        ttl: ms(3_600_000),
        max_ttl: ms(7_200_000),
        max_skew: ms(2000),
        mailbox_rounds: 400,
        ..Limits::default()
    };
    if !stormy {
        return limits;
    }
    limits.grace = ms(env.pick(&[20, 300, 1000]));
    limits.gap_wait = ms(env.pick(&[500, 2000, 4000]));
    if env.one_in(3) {
        env.count(Seen::SmallQuotas);
        match env.below(6) {
            0 => limits.mailbox_bytes = 200 + env.below(1000) as u64,
            1 => limits.relay_rounds = 4 + env.below(16) as u64,
            2 => (limits.relay_bytes, limits.volatile_bytes) = (4000, 6000),
            3 => limits.rate = 3 + env.below(10) as u64,
            _ => limits.mailbox_rounds = 1 + env.below(6) as u64,
        }
    }
    limits
}
