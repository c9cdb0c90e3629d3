//! The check and the plan against brute force, and on topologies too large for it.

use std::{cmp::Reverse, mem};

use mirrornet_topology::{CheckReport, Plan, ReportedGroup, Topology};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::index::sample};

/// A topology as bit masks. Relay `n` is called `rN`.
#[derive(Clone)]
struct Shape {
    pool: usize,
    voting: u64,
    groups: Vec<u64>,
    tolerated: usize,
    crashes: usize,
}

impl Shape {
    fn random(rng: &mut StdRng, largest_pool: usize) -> Self {
        let pool = rng.random_range(1..=largest_pool);
        let k = pool.saturating_sub(rng.random_range(0..4)).saturating_sub(1) | 1;
        let largest_group = rng.random_range(1..=pool.min(5));
        let groups = (0..rng.random_range(0..16)).map(|_| {
            let size = rng.random_range(1..=largest_group);
            some_of(rng, pool, size)
        });
        Self {
            groups: groups.collect(),
            pool,
            voting: some_of(rng, pool, k),
            tolerated: rng.random_range(0..=4),
            crashes: rng.random_range(0..=2),
        }
    }

    fn largest(groups: impl IntoIterator<Item = u64>) -> Self {
        let groups = groups.into_iter().collect();
        Self { pool: 31, voting: (1 << 31) - 1, groups, tolerated: 3, crashes: 0 }
    }

    fn topology(&self) -> Topology {
        let mut text = format!(
            "network = 'n'\n[tolerate]\ngroups = {}\ncrashes = {}\n",
            self.tolerated, self.crashes
        );
        for n in 0..self.pool {
            let standby = self.voting >> n & 1 == 0;
            text += &format!("[[relay]]\nname = 'r{n}'\naddress = 'r{n}.example.com:1'\n");
            text += &format!("key = 'ed25519:{n:064x}'\nstandby = {standby}\n");
        }
        for (n, group) in self.groups.iter().enumerate() {
            let members: Vec<String> = bits(*group).map(|n| format!("r{n}")).collect();
            text += &format!("[[group]]\nname = 'g{n}'\nrelays = {members:?}\n");
        }
        Topology::parse(&text, "test").unwrap()
    }

    /// Safety, groups to break and worst case, from every union of groups.
    fn brute_force(&self, voting: u64) -> (bool, usize, Reverse<usize>) {
        let k = voting.count_ones() as usize;
        let singles = bits(voting).map(|n| 1 << n);
        let groups: Vec<u64> = self.groups.iter().map(|g| g & voting).chain(singles).collect();
        let mut seen = vec![false; 1 << self.pool];
        let mut unions = vec![0u64];
        let mut most = vec![0];
        while most.len() <= self.tolerated || most[most.len() - 1] <= k / 2 {
            let larger = unions.iter().flat_map(|u| groups.iter().map(move |g| u | g));
            unions = larger.filter(|&u| !mem::replace(&mut seen[u as usize], true)).collect();
            let sizes = unions.iter().map(|u| u.count_ones() as usize);
            most.push(sizes.fold(most[most.len() - 1], usize::max));
        }
        let worst = most[self.tolerated];
        let to_break = most.iter().position(|&covered| covered > k / 2).unwrap();
        (worst + self.crashes <= k / 2, to_break, Reverse(worst))
    }

    /// How many voting relays the named groups really hold.
    fn held_by(&self, culprits: &[ReportedGroup]) -> usize {
        let members = |culprit: &ReportedGroup| {
            let n: usize = culprit.name[1..].parse().unwrap();
            if culprit.declared { self.groups[n] } else { 1 << n }
        };
        (culprits.iter().map(members).fold(0, |a, b| a | b) & self.voting).count_ones() as usize
    }

    fn check(&self) -> CheckReport {
        let report = self.topology().check();
        assert_eq!(self.held_by(&report.worst_groups), report.worst_case);
        assert!(report.worst_groups.len() <= self.tolerated);
        assert!(self.held_by(&report.breaking_groups) > report.t);
        assert_eq!(report.breaking_groups.len(), report.groups_to_break);
        report
    }
}

fn some_of(rng: &mut StdRng, pool: usize, size: usize) -> u64 {
    sample(rng, pool, size).iter().map(|n| 1 << n).sum()
}

fn bits(mask: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |n| mask >> n & 1 == 1)
}

fn score(report: &CheckReport) -> (bool, usize, Reverse<usize>) {
    (report.safe, report.groups_to_break, Reverse(report.worst_case))
}

#[test]
fn check_and_deploy_agree_with_brute_force() {
    let mut safe = 0;
    for seed in 0..1000 {
        let shape = Shape::random(&mut StdRng::seed_from_u64(seed), 17);
        let report = shape.check();
        assert_eq!(score(&report), shape.brute_force(shape.voting), "seed {seed}");
        let refusal = shape.topology().deploy(false).err();
        assert_eq!(refusal.map(|error| error.is_unsafe()), (!report.safe).then_some(true));
        assert_eq!(report.mends.is_empty(), report.safe);
        safe += usize::from(report.safe);
    }
    assert!((200..800).contains(&safe), "only one verdict was exercised: {safe} were safe");
}

#[test]
fn following_a_mend_makes_the_topology_safe() {
    let mut followed = 0;
    for seed in 0..300 {
        let shape = Shape::random(&mut StdRng::seed_from_u64(seed), 9);
        for mend in shape.check().mends {
            let numbers = mend.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<usize>);
            let mended = match (&mend[..3], &numbers.collect::<Vec<_>>()[..]) {
                ("add", &[added, _]) => Shape {
                    pool: shape.pool + added,
                    voting: shape.voting | ((1 << added) - 1) << shape.pool,
                    ..shape.clone()
                },
                ("acc", &[tolerated, crashes]) => Shape { tolerated, crashes, ..shape.clone() },
                _ => continue,
            };
            assert!(mended.check().safe, "seed {seed}: {mend}");
            followed += 1;
        }
    }
    assert!(followed > 200);
}

#[test]
fn plan_agrees_with_trying_every_choice() {
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let shape = Shape::random(&mut rng, 10);
        let k = rng.random_range(0..shape.pool.div_ceil(2)) * 2 + 1;
        let choices = (0..1u64 << shape.pool).filter(|choice| choice.count_ones() as usize == k);
        let best = choices.map(|choice| shape.brute_force(choice)).max().unwrap();

        let plan = Plan::new(&shape.topology(), None, Some(k)).unwrap();
        let chosen = plan.voting.iter().map(|name| 1u64 << name[1..].parse::<u32>().unwrap()).sum();
        assert!(plan.exact && plan.voting.len() == k);
        assert_eq!((shape.brute_force(chosen), score(&plan.report)), (best, best), "seed {seed}");
        if shape.voting.count_ones() as usize == k && shape.brute_force(shape.voting) == best {
            assert_eq!(chosen, shape.voting, "seed {seed} changed a choice that was as good");
        }
    }
}

/// Every pair among `size` relays, from `first` on.
fn pairs(first: usize, size: usize) -> impl Iterator<Item = u64> {
    (0..size).flat_map(move |a| (0..a).map(move |b| (1 << a | 1 << b) << first))
}

#[test]
fn many_small_groups_that_overlap_are_checked_exactly() {
    // Each pair holds one of seven hubs, so only seven pairs can be disjoint.
    let hubs = (0..100).map(|n| 1 << (n % 7) | 1 << (7 + n % 24));
    // Three cliques of five hold six disjoint pairs, and two relays more take a group each.
    let cliques = [0, 5, 10].into_iter().flat_map(|first| pairs(first, 5));
    for (shape, to_break) in [
        (Shape::largest(hubs), 9),
        (Shape::largest(cliques), 10),
        (Shape::largest(pairs(0, 14)), 9),
        (Shape::largest([]), 16),
    ] {
        assert_eq!(shape.check().groups_to_break, to_break);
    }
}

#[test]
fn worst_case_of_31_relays_and_100_groups_agrees_with_every_triple() {
    for seed in 0..12 {
        let mut rng = StdRng::seed_from_u64(seed);
        let among = rng.random_range(14..=31);
        let size = 2 + seed as usize % 6;
        let shape = Shape::largest((0..100).map(|_| some_of(&mut rng, among, size)));
        let groups: Vec<u64> =
            shape.groups.iter().copied().chain((0..31).map(|n| 1 << n)).collect();
        let mut worst = 0;
        for a in 0..groups.len() {
            for b in 0..a {
                for c in 0..b {
                    worst = worst.max((groups[a] | groups[b] | groups[c]).count_ones() as usize);
                }
            }
        }
        assert_eq!(shape.check().worst_case, worst, "seed {seed}");
    }
}
