//! The decisions on the latest rounds to be delivered or dropped, which late votes are held to.

use std::collections::{BTreeMap, VecDeque};

use mirrornet_common::{Digest, MessageId, RelaySet, RoundId};

use crate::voting::vote::{LateVote, ReceivedVote};

/// How many rounds are remembered, at about 300 bytes each.
const MAX_FINISHED: usize = 32_768;

#[derive(Debug, Default)]
pub(super) struct FinishedRounds {
    /// Each round's accepted digest, and the relays that have dissented on it.
    rounds: BTreeMap<RoundId, (Digest, RelaySet)>,
    oldest_first: VecDeque<RoundId>,
}

impl FinishedRounds {
    pub(super) fn insert(&mut self, id: RoundId, digest: Digest, dissented: RelaySet) {
        if self.rounds.insert(id.clone(), (digest, dissented)).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > MAX_FINISHED {
            self.oldest_first.pop_front().map(|oldest| self.rounds.remove(&oldest));
        }
    }

    pub(super) fn compare(&mut self, vote: &ReceivedVote) -> Option<LateVote> {
        let (accepted, dissented) = self.rounds.get_mut(&vote.round)?;
        Some(vote.compare(*accepted, dissented))
    }

    pub(super) fn forget_relays(&mut self, gone: RelaySet) {
        self.rounds.values_mut().for_each(|(_, dissented)| *dissented = *dissented - gone);
    }

    pub(super) fn forget_rounds(&mut self, unwanted: impl Fn(&MessageId) -> bool) {
        self.rounds.retain(|id, _| !unwanted(&id.first));
        self.oldest_first.retain(|id| !unwanted(&id.first));
    }
}
