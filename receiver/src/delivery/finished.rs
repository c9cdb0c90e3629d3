//! The decisions on the latest rounds to be delivered or dropped, which late votes are held to.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use mirrornet_common::{Digest, MessageId, RelaySet, RoundId, Tick};

/// This many rounds are remembered however old they are, at about 300 bytes each.
const MIN_ROUNDS: usize = 1024;
/// Up to this many are remembered while they are recent, since a relay that lags may have as many
/// votes on their way.
const MAX_ROUNDS: usize = 32_768;
/// For how long a round is recent. A link that is silent for as long has been lost.
const RECENT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct FinishedRounds {
    /// Each accepted digest, with the relays that have dissented from it.
    decisions: BTreeMap<RoundId, (Digest, RelaySet)>,
    oldest_first: VecDeque<(Tick, RoundId)>,
}

impl FinishedRounds {
    pub(super) fn insert(&mut self, now: Tick, round: RoundId, decision: (Digest, RelaySet)) {
        if self.decisions.insert(round.clone(), decision).is_none() {
            self.oldest_first.push_back((now, round));
        }
        while self.has_too_many(now)
            && let Some((_, oldest)) = self.oldest_first.pop_front()
        {
            self.decisions.remove(&oldest);
        }
    }

    pub(super) fn decision_mut(&mut self, round: &RoundId) -> Option<(Digest, &mut RelaySet)> {
        self.decisions.get_mut(round).map(|(digest, dissented)| (*digest, dissented))
    }

    pub(super) fn forget_relays(&mut self, gone: RelaySet) {
        self.decisions.values_mut().for_each(|(_, dissented)| *dissented = *dissented - gone);
    }

    pub(super) fn forget(&mut self, unwanted: impl Fn(&MessageId) -> bool) {
        self.decisions.retain(|id, _| !unwanted(&id.first));
        self.oldest_first.retain(|(_, id)| !unwanted(&id.first));
    }

    fn has_too_many(&self, now: Tick) -> bool {
        let are_recent = self.oldest_first.front().is_some_and(|(at, _)| now < *at + RECENT);
        self.oldest_first.len() > if are_recent { MAX_ROUNDS } else { MIN_ROUNDS }
    }
}

#[cfg(test)]
mod tests {
    use mirrornet_common::{LaneId, LaneKey};

    use super::*;

    /// The numbers that are still known after `count` rounds have finished, one in each `interval`.
    fn remembered(count: u32, interval: Duration) -> Vec<u32> {
        let lane = LaneKey { id: LaneId(1), sender: "alice".parse().unwrap() };
        let round = |number: u32| RoundId { first: lane.message(number.into()), part: 0 };
        let decision = (Digest::of(b"body"), RelaySet::EMPTY);
        let mut finished = FinishedRounds::default();
        for number in 0..count {
            finished.insert(interval * number, round(number), decision);
        }
        (0..count).filter(|&number| finished.decision_mut(&round(number)).is_some()).collect()
    }

    #[test]
    fn steady_traffic_leaves_only_the_last_ten_seconds() {
        assert_eq!(remembered(5000, Duration::from_millis(5)), Vec::from_iter(3000..5000));
    }

    #[test]
    fn slow_traffic_is_remembered_however_old() {
        assert_eq!(remembered(1100, Duration::from_secs(60)), Vec::from_iter(76..1100));
    }

    #[test]
    fn a_burst_is_remembered_up_to_the_limit() {
        assert_eq!(remembered(32_800, Duration::ZERO), Vec::from_iter(32..32_800));
    }
}
