//! A run's compromised relays: one coalition of the adversary's, with a random mix of lies.

use std::collections::{BTreeMap, BTreeSet};

use mirrornet_adversary::{Coalition, FakeSignature, Lie};
use mirrornet_common::RelaySet;
use mirrornet_world::PendingWrite;

use crate::run::Run;

/// The lies that runs draw from, each with how many times rarer than usual it is told. A lie that
/// ends a connection or silences a relay would otherwise leave no room for the rest.
///
/// `Respell` is left out because no payload is JSON, and `Flood` because `Burst` fills the same
/// caps without using up a run's time.
const LIES: [(Lie, usize); 35] = [
    (Lie::Rewrite, 1),
    (Lie::Split, 1),
    (Lie::Adapt, 1),
    (Lie::Drop, 1),
    (Lie::FalseAnswer, 1),
    (Lie::Confirm, 1),
    (Lie::Delay, 1),
    (Lie::Withhold, 1),
    (Lie::BadBody, 1),
    (Lie::Spoil, 1),
    (Lie::OmitShares, 1),
    (Lie::Reorder, 1),
    (Lie::Stuff, 20),
    (Lie::Replay, 1),
    (Lie::Forge, 1),
    (Lie::ClaimShared, 1),
    (Lie::Stall, 3),
    (Lie::Garble, 20),
    (Lie::Substitute, 1),
    (Lie::AlterHeader, 1),
    (Lie::Equivocate, 1),
    (Lie::ClaimBody, 1),
    (Lie::EarlyVote, 1),
    (Lie::Burst, 20),
    (Lie::Misdirect, 1),
    (Lie::WideReceipt, 1),
    (Lie::StretchReceipt, 1),
    (Lie::FalseSubscription, 1),
    (Lie::FalseClock, 1),
    (Lie::RefuseConnection, 1),
    (Lie::Pause, 20),
    (Lie::Lose, 1),
    (Lie::Repeat, 1),
    (Lie::Shuffle, 1),
    (Lie::FlipBit, 20),
];

/// What liars add when an address has several consumers.
const POOL_LIES: [Lie; 6] = [
    Lie::ClaimAlone,
    Lie::ClaimShared,
    Lie::FalseSettled,
    Lie::HideSettled,
    Lie::FalseClock,
    Lie::Replay,
];

pub(crate) struct Liars(Coalition);

impl Liars {
    /// Draws the run's lies, and compromises the relays that its plan names.
    pub(crate) fn new(run: &mut Run) -> Self {
        let mut odds = BTreeMap::new();
        for _ in 0..run.random.pick(&[1, 3, 6, 12, 24]) {
            let (lie, rarity) = run.random.pick(&LIES);
            odds.insert(lie, rarity * run.random.pick(&[1, 2, 5]));
        }
        for lie in POOL_LIES.into_iter().filter(|_| run.plan.is_pool) {
            if run.random.one_in(2) {
                odds.insert(lie, run.random.pick(&[1, 1, 2]));
            }
        }
        // Any false vote or answer is worth more if it might be counted twice.
        if run.random.one_in(4) {
            odds.insert(Lie::Repeat, 2);
        }
        // A coalition this large has its witnesses look for a carrier every millisecond for
        // seconds.
        if run.plan.liars.len() > run.plan.network.quorum.t() {
            odds.retain(|lie, _| !matches!(lie, Lie::Rewrite | Lie::Adapt));
        }
        run.report.log(format_args!("the liars' odds are {odds:?}"));
        let network = run.plan.network.clone();
        let members = network.names(run.plan.liars);
        let liars = Self(Coalition::mixed(network, &members, odds, run.random.id() as u64));
        liars.compromise(run, run.plan.liars);
        liars
    }

    /// Adds relays to the liars. One that is running starts again from its disk.
    pub(crate) fn compromise(&self, run: &mut Run, relays: RelaySet) {
        for relay in (relays - run.facts.liars).iter() {
            let coalition = self.0.clone();
            let name = run.plan.network.relays[relay].clone();
            run.world.relays[relay].compromise =
                Some(Box::new(move |honest| Box::new(coalition.corrupt(&name, honest))));
            if run.world.relays[relay].is_running() {
                run.world.kill_relay(relay, PendingWrite::Kept);
                run.world.start_relay(relay);
            }
        }
        run.facts.liars = run.facts.liars | relays;
        run.facts.ever_liars = run.facts.liars;
    }

    /// Makes every liar an honest relay with an empty disk, and counts the lies that were told.
    pub(crate) fn wipe(&self, run: &mut Run) {
        for relay in std::mem::take(&mut run.facts.liars).iter() {
            run.world.kill_relay(relay, PendingWrite::Lost);
            run.world.relays[relay].disk.clear();
            run.world.relays[relay].compromise = None;
            run.world.start_relay(relay);
        }
        let coverage = run.report.coverage();
        let told = self.0.lies_told();
        // What `Adapt` does is counted as the lie that it picks.
        let lies: BTreeSet<_> = LIES.into_iter().map(|(lie, _)| lie).chain(POOL_LIES).collect();
        for lie in lies.into_iter().filter(|lie| *lie != Lie::Adapt) {
            coverage.count_lies(format!("Lie::{lie:?}"), told.get(&lie).copied().unwrap_or(0));
        }
        let faked = self.0.signatures_faked();
        for kind in FakeSignature::ALL {
            let count = faked.get(&kind).copied().unwrap_or(0);
            coverage.count_lies(format!("FakeSignature::{kind:?}"), count);
        }
    }
}
