//! The shape of a run, drawn from its seed.

use std::{sync::Arc, time::Duration};

use mirrornet_agent::calls::control_address;
use mirrornet_common::{Address, Cloak, Limits, Name, Network, Protection, Quorum, RelaySet};
use mirrornet_world::with_keys;

use crate::{
    coverage::Case,
    options::Options,
    random::{Random, ms},
    report::Report,
    revisions::Revisions,
};

pub(crate) const SENDERS: [&str; 3] = ["alice", "bob", "carol"];
/// The receiver that is in every run, and that moves in a sharded one.
const MOVER: &str = "rita";
const RECEIVERS: [&str; 2] = [MOVER, "sam/jobs"];
/// The address that is called, and the inbox of each caller.
const SERVER: &str = "rita/tools";
const CALLERS: [&str; 2] = ["alice/replies", "bob/replies"];
const AGENTS: [&str; 5] = ["alice", "bob", "carol", "rita", "sam"];
/// The size of one part of a large message.
pub(crate) const PART: usize = 257 * 1024;

/// How much goes wrong for honest hosts. Liars lie at every level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultLevel {
    /// Nothing does, so nothing may fail or be slow.
    None,
    /// Crashes and cuts are so brief that delays stay far under `gap_wait`, so order must hold.
    Brief,
    /// Outages last for seconds, disks fail, state is lost and clocks jump.
    Severe,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// The limits and keys of every revision, with all the run's relays by their place in the
    /// world.
    pub network: Arc<Network>,
    pub revisions: Revisions,
    pub fault_level: FaultLevel,
    /// The relays that are compromised from the start.
    pub liars: RelaySet,
    /// Whether the liars are a majority that only signatures hold back, so that nothing need
    /// arrive.
    pub is_outvoted: bool,
    /// The consumers are the world's first agents, and the producers come after them.
    pub consumers: Vec<ConsumerPlan>,
    /// How many of them take plain messages. The others are the inboxes for calls.
    pub plain_consumers: usize,
    pub producers: usize,
    pub callers: usize,
    /// Whether the consumers all have one address.
    pub is_pool: bool,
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

#[derive(Debug)]
pub(crate) struct ConsumerPlan {
    pub address: Address,
    pub max_age: Option<Duration>,
}

impl Plan {
    pub(crate) fn draw(random: &mut Random, report: &mut Report, options: Options) -> Self {
        let k =
            random.pick(if options.pool { &[1, 3, 3, 3, 3, 5] } else { &[1, 3, 3, 3, 5, 5, 7] });
        report
            .count([Case::OneRelay, Case::ThreeRelays, Case::FiveRelays, Case::SevenRelays][k / 2]);
        let level = if options.pool { random.below(10).min(1) } else { random.below(7) };
        let (fault_level, case, faults, loss_delay, outage) = match level {
            0 => (FaultLevel::None, Case::NoFaults, 0, ms(0), ms(0)),
            1 | 2 => (FaultLevel::Brief, Case::BriefFaults, random.below(12), ms(60), ms(200)),
            _ => {
                let loss_delay = ms(random.pick(&[50, 500, 3000]));
                (FaultLevel::Severe, Case::SevereFaults, random.below(30), loss_delay, ms(5000))
            }
        };
        report.count(case);
        let is_severe = fault_level == FaultLevel::Severe;

        let mut base = Network::numbered("simulated", k, &AGENTS).expect("k is odd");
        base.limits = draw_limits(random, report, is_severe);
        if options.pool {
            // Signals to consumers that have died stay until they expire.
            base.limits.mailbox_rounds = Limits::default().mailbox_rounds;
        }
        if options.protection != Protection::Quorum {
            base = with_keys(base, options.protection);
        }
        if options.protection == Protection::Sealed && random.one_in(3) {
            report.count(Case::Padded);
            base.cloak = Cloak { padding: 256, jitter: ms(random.pick(&[1, 50])), cover: None };
        }

        let length = ms(random.pick(&[300, 3000, 12_000]));
        let revisions = if options.rotation {
            Revisions::rotating(random, &base, length)
        } else if options.sharding {
            Revisions::moving(random, &base, length, &MOVER.parse().expect("it is a valid name"))
        } else {
            Revisions::unchanging(&base)
        };
        let is_outvoted = options.hostile_majority && options.protection != Protection::Quorum;
        let liars = match &revisions.route_sets()[..] {
            &[set] => draw_liars(random, set, options.hostile_majority, is_outvoted),
            sets => draw_liars_of_several(random, report, sets),
        };
        let plain_consumers = random.pick(&[1, 1, 2]);
        let consumers = RECEIVERS[..plain_consumers].iter().map(|address| ConsumerPlan {
            address: address.parse().expect("it is a valid address"),
            max_age: (is_severe && random.one_in(12)).then(|| random.up_to(ms(6000))),
        });
        let plan = Self {
            consumers: consumers.collect(),
            plain_consumers,
            callers: 0,
            is_pool: false,
            network: Arc::new(with_relays(base, revisions.relays().len())),
            length: length.max(revisions.end),
            revisions,
            fault_level,
            liars,
            is_outvoted,
            producers: 1 + random.below(4),
            bursts: 4 + random.below(36),
            faults,
            latency: ms(random.pick(if is_severe { &[1, 10, 80] } else { &[1, 5] })),
            loss_delay,
            outage,
            disk_latency: ms(random.pick(if is_severe { &[1, 20, 400] } else { &[1, 20] })),
            window: random.pick(if is_severe { &[1, 3, 64] } else { &[4, 64] }),
            large: draw_large_messages(random),
        };
        match options {
            Options { pool: true, .. } => plan.with_pool(random),
            Options { calls: true, .. } => plan.with_calls(random),
            _ => plan,
        }
    }

    /// Gives one address from two to six consumers, whose run has its own producers.
    fn with_pool(self, random: &mut Random) -> Self {
        let address: Address = MOVER.parse().expect("it is a valid address");
        let count = random.pick(&[2, 2, 2, 3, 3, 4, 5, 6]);
        let consumers =
            (0..count).map(|_| ConsumerPlan { address: address.clone(), max_age: None });
        Self {
            consumers: consumers.collect(),
            plain_consumers: 0,
            producers: 0,
            length: self.length.max(ms(random.pick(&[3000, 8000]))),
            bursts: 2 + random.below(10),
            latency: ms(random.pick(&[1, 5, 30])),
            outage: ms(random.pick(&[200, 5000])),
            faults: self.faults * 2,
            window: 64,
            is_pool: true,
            ..self
        }
    }

    /// Adds a server and its callers, and leaves little plain mail, some of which has keys.
    fn with_calls(mut self, random: &mut Random) -> Self {
        let callers = random.pick(&[1, 1, 2]);
        let server: Address = SERVER.parse().expect("it is a valid address");
        let control = control_address(&server);
        let replies =
            CALLERS[..callers].iter().map(|it| it.parse().expect("it is a valid address"));
        let inboxes = [server, control].into_iter().chain(replies);
        self.consumers.extend(inboxes.map(|address| ConsumerPlan { address, max_age: None }));
        Self { callers, producers: 1, bursts: 4, large: Vec::new(), ..self }
    }

    /// How many hosts send.
    pub(crate) fn senders(&self) -> usize {
        self.producers + self.callers + usize::from(self.callers > 0)
    }

    /// The relays with these names, by their place in the world.
    pub(crate) fn relays_named<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> RelaySet {
        let place = |name| self.network.relays.iter().position(|relay| relay == name);
        names.into_iter().filter_map(place).collect()
    }

    pub(crate) fn is_severe(&self) -> bool {
        self.fault_level == FaultLevel::Severe
    }
}

/// The same network, with a name and a key for each of so many relays.
fn with_relays(base: Network, count: usize) -> Network {
    let all = Network::numbered("", count | 1, &[]).expect("a run has few relays");
    let relays = all.relays[..count].to_vec();
    let relay_keys = all.relay_keys[..count].to_vec();
    Network { relays, relay_keys, ..base }
}

fn draw_limits(random: &mut Random, report: &mut Report, is_severe: bool) -> Limits {
    let mut limits = Limits {
        ttl: ms(3_600_000),
        max_ttl: ms(7_200_000),
        max_skew: ms(2000),
        mailbox_rounds: 400,
        ..Limits::default()
    };
    if !is_severe {
        return limits;
    }
    limits.grace = ms(random.pick(&[20, 300, 1000]));
    limits.gap_wait = ms(random.pick(&[500, 2000, 4000]));
    if random.one_in(3) {
        report.count(Case::SmallQuotas);
        match random.below(6) {
            0 => limits.mailbox_bytes = 200 + random.below(1000) as u64,
            1 => limits.relay_rounds = 4 + random.below(16) as u64,
            2 => limits = Limits { relay_bytes: 4000, volatile_bytes: 6000, ..limits },
            3 => limits.rate = 3 + random.below(10) as u64,
            _ => limits.mailbox_rounds = 1 + random.below(6) as u64,
        }
    }
    limits
}

/// The liars of a run with one route set.
fn draw_liars(random: &mut Random, set: Quorum, is_majority: bool, is_outvoted: bool) -> RelaySet {
    let k = set.k();
    let t = set.t();
    let count = match is_majority {
        true if is_outvoted => random.pick(&[t + 1, k - t / 2, k]),
        true => t + 1,
        false if random.one_in(2) => t,
        false => random.below(t + 1),
    };
    let mut liars = RelaySet::EMPTY;
    while liars.len() < count {
        liars.insert(random.below(k));
    }
    liars
}

/// Up to t liars in each of several route sets, and so often more than t in two together.
fn draw_liars_of_several(random: &mut Random, report: &mut Report, sets: &[Quorum]) -> RelaySet {
    let relays = sets.iter().fold(RelaySet::EMPTY, |all, set| all | set.members());
    let mut candidates: Vec<_> = relays.iter().map(|relay| (random.below(100), relay)).collect();
    // To make as many as possible, relays that are in only one set go first.
    let is_greedy = random.one_in(2);
    let sets_with = |relay| sets.iter().filter(|set| set.members().contains(relay)).count();
    candidates.sort_by_key(|&(rank, relay)| (is_greedy.then(|| sets_with(relay)), rank));
    let mut liars = RelaySet::EMPTY;
    for (_, relay) in candidates {
        let more = liars | RelaySet::only(relay);
        if !sets.iter().any(|set| set.is_met_by(more)) && (is_greedy || random.one_in(2)) {
            liars = more;
        }
    }
    if (liars & (sets[0].members() | sets[1].members())).len() > sets[0].t() {
        report.count(Case::LiarsOutnumberOneSet);
    }
    liars
}

fn draw_large_messages(random: &mut Random) -> Vec<usize> {
    match random.below(1000) {
        // These are enough to use up the receiver's budgets for bodies.
        0 => (0..10).map(|_| random.pick(&[12, 16, 16, 17, 20])).collect(),
        1..=12 => (0..=random.below(2)).map(|_| 17 + random.below(2)).collect(),
        13..=90 => (0..=random.below(2)).map(|_| 2 + random.below(2)).collect(),
        _ => Vec::new(),
    }
}
