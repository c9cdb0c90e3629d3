//! Votes on rounds that are not decided yet, capped for each relay and sender.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use mirrornet_common::{
    Digest, Header, LaneKey, MessageId, Name, Network, Now, RelayIndex, RelaySet, RoundId,
    RouteSets, Tick, Timestamp,
};

use crate::{
    feeds::Offer,
    tally::{Cast, Decision, Tally},
};

#[derive(Debug)]
pub(crate) struct Ballots {
    pub network: Arc<Network>,
    ballots: BTreeMap<RoundId, Ballot>,
    counts: Counts,
}

#[derive(Debug)]
struct Ballot {
    tally: Tally<Claim>,
    reported: bool,
}

/// What came with a vote. Its times are that vote's own, so they can drop no other.
#[derive(Debug)]
pub(crate) struct Claim {
    pub holds_body: bool,
    pub body: Option<Offer>,
    pub came_at: Tick,
    pub expires_at: Timestamp,
}

/// The relay already has as many undecided votes here as its mailboxes can hold.
pub(crate) struct OverCap;

/// A round that has a majority, and every vote that was cast on it.
pub(crate) type Decided = (Decision, Vec<Cast<Claim>>);

#[derive(Debug, Default)]
struct Counts {
    by_relay: BTreeMap<RelayIndex, u64>,
    by_sender: BTreeMap<(RelayIndex, Name), u64>,
}

impl Ballots {
    pub fn new(network: Arc<Network>) -> Self {
        Self { network, ballots: BTreeMap::new(), counts: Counts::default() }
    }

    pub fn votes(&self) -> u64 {
        self.counts.by_relay.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ballots.is_empty()
    }

    /// The relays with an undecided vote on a round that starts within `firsts`.
    pub fn voters_on(&self, lane: &LaneKey, firsts: Range<u64>) -> RelaySet {
        let round = |number| RoundId { first: lane.message(number), part: 0 };
        let ballots = self.ballots.range(round(firsts.start)..round(firsts.end));
        ballots.fold(RelaySet::EMPTY, |voters, (_, ballot)| voters | ballot.tally.voters())
    }

    pub fn cast(
        &mut self,
        sets: RouteSets,
        relay: RelayIndex,
        header: &Header,
        digest: Digest,
        claim: Claim,
    ) -> Result<Option<Decided>, OverCap> {
        let id = header.round();
        let limits = &self.network.limits;
        if !self.ballots.get(&id).is_some_and(|ballot| ballot.tally.voters().contains(relay)) {
            let (in_all, of_sender) = self.counts.of(relay, &header.lane.sender);
            if *in_all >= limits.relay_rounds || *of_sender >= limits.most_rounds_like(header) {
                return Err(OverCap);
            }
            *in_all += 1;
            *of_sender += 1;
        }
        let ballot = self.ballots.entry(id.clone());
        let ballot = ballot.or_insert_with(|| Ballot { tally: Tally::new(), reported: false });
        let decision = ballot.tally.cast(sets, relay, digest, claim);
        Ok(decision.map(|decision| (decision, self.take(&id))))
    }

    /// Puts back the votes that lost to a round which then failed its vetting.
    pub fn reopen(&mut self, id: RoundId, votes: Vec<Cast<Claim>>) {
        for vote in &votes {
            let (in_all, of_sender) = self.counts.of(vote.relay, &id.first.lane.sender);
            *in_all += 1;
            *of_sender += 1;
        }
        if !votes.is_empty() {
            self.ballots.insert(id, Ballot { tally: Tally::of(votes), reported: false });
        }
    }

    /// Forgets the votes on any part of a message.
    pub fn forget(&mut self, first: &MessageId) {
        let part = |part| RoundId { first: first.clone(), part };
        let ids: Vec<_> =
            self.ballots.range(part(0)..=part(u16::MAX)).map(|b| b.0.clone()).collect();
        ids.iter().for_each(|id| drop(self.take(id)));
    }

    /// Forgets a relay's votes, because it is about to send all that it still holds.
    pub fn withdraw(&mut self, relay: RelayIndex) {
        if self.counts.by_relay.get(&relay).is_some_and(|&votes| votes > 0) {
            self.retain(|vote, _| vote.relay != relay);
        }
    }

    /// Drops the bodies of votes that have waited `gap_wait`, and the votes too once they have
    /// expired by the `confirmed` time.
    /// Returns how many rounds have newly waited that long, and who voted for them.
    pub fn sweep(&mut self, now: Now, confirmed: Timestamp) -> (u64, RelaySet) {
        let wait = self.network.limits.gap_wait;
        let mut rounds = 0;
        let mut voters = RelaySet::EMPTY;
        self.retain(|vote, reported| {
            if now.tick < vote.with.came_at + wait {
                return true;
            }
            vote.with.body = None;
            rounds += u64::from(!std::mem::replace(reported, true));
            voters.insert(vote.relay);
            confirmed < vote.with.expires_at
        });
        (rounds, voters)
    }

    fn take(&mut self, id: &RoundId) -> Vec<Cast<Claim>> {
        let votes = self.ballots.remove(id).map_or(Vec::new(), |ballot| ballot.tally.into_votes());
        votes.iter().for_each(|vote| self.counts.release(vote.relay, &id.first.lane.sender));
        votes
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut Cast<Claim>, &mut bool) -> bool) {
        self.ballots.retain(|id, ballot| {
            ballot.tally.retain(|vote| {
                let kept = keep(vote, &mut ballot.reported);
                if !kept {
                    self.counts.release(vote.relay, &id.first.lane.sender);
                }
                kept
            });
            !ballot.tally.voters().is_empty()
        });
    }
}

impl Counts {
    fn of(&mut self, relay: RelayIndex, sender: &Name) -> (&mut u64, &mut u64) {
        let of_sender = self.by_sender.entry((relay, sender.clone())).or_default();
        (self.by_relay.entry(relay).or_default(), of_sender)
    }

    fn release(&mut self, relay: RelayIndex, sender: &Name) {
        let (in_all, of_sender) = self.of(relay, sender);
        *in_all -= 1;
        *of_sender -= 1;
    }
}
