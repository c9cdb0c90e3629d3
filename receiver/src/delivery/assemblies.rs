//! The decided rounds: those in assemblies that are still to be delivered, within their limits, and
//! the latest that have finished.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
};

use mirrornet_common::{
    Digest, Header, LaneKey, MessageId, Name, Network, RelayIndex, RelaySet, RoundId, Tick,
};

use super::{
    assembly::{Assembly, Part},
    finished::FinishedRounds,
};
use crate::{
    home::Home,
    voting::vote::{LateVote, ReceivedVote},
};

#[derive(Debug, Default)]
pub(crate) struct Assemblies {
    by_id: BTreeMap<MessageId, Box<Assembly>>,
    rounds_by_sender: BTreeMap<Name, u64>,
    rounds: u64,
    finished: FinishedRounds,
}

impl Assemblies {
    pub(super) fn get(&self, id: &MessageId) -> Option<&Assembly> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: &MessageId) -> Option<&mut Assembly> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Assembly> {
        self.by_id.values().map(Box::as_ref)
    }

    pub(super) fn ids_where(&self, picks: impl Fn(&Assembly) -> bool) -> Vec<MessageId> {
        self.by_id.iter().filter(|(_, it)| picks(it)).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&MessageId, &mut Assembly)> {
        self.by_id.iter_mut().map(|(id, assembly)| (id, assembly.as_mut()))
    }

    /// The assemblies of a lane from message `first` on.
    pub(super) fn starting_from(&self, first: &MessageId) -> Vec<MessageId> {
        self.by_id.range(rest_of(&first.lane, first.number)).map(|(id, _)| id.clone()).collect()
    }

    /// Those of them that start before message `end`.
    pub(super) fn between(&self, first: &MessageId, end: u64) -> Vec<MessageId> {
        self.by_id.range(first.clone()..first.lane.message(end)).map(|(id, _)| id.clone()).collect()
    }

    /// The last assembly of a lane that starts no later than this message.
    pub(super) fn last_up_to(&self, id: &MessageId) -> Option<MessageId> {
        self.by_id.range(id.lane.message(0)..=id.clone()).next_back().map(|(id, _)| id.clone())
    }

    /// Whether an assembly starts at one of these messages.
    pub(super) fn has_any(&self, lane: &LaneKey, firsts: Range<u64>) -> bool {
        self.by_id.range(lane.message(firsts.start)..lane.message(firsts.end)).next().is_some()
    }

    pub(crate) fn rounds(&self) -> u64 {
        self.rounds
    }

    /// Each decided round is in an honest relay's mailbox, which bounds how many there can be.
    pub(super) fn has_room(&self, header: &Header, home: &Home) -> bool {
        let relays = home.sets().members().len() as u64;
        let of_sender = self.rounds_by_sender.get(&header.lane.sender).copied().unwrap_or(0);
        of_sender < relays * home.limits().most_rounds_like(header)
            && self.rounds < relays * home.limits().relay_rounds
    }

    /// Adds a decided round to its assembly, which this begins if need be.
    pub(super) fn add(&mut self, now: Tick, header: &Header, part: Part, is_in_backlog: bool) {
        self.rounds += 1;
        *self.rounds_by_sender.entry(header.lane.sender.clone()).or_default() += 1;
        let assembly = self.by_id.entry(header.round().first);
        let assembly = assembly.or_insert_with(|| Box::new(Assembly::new(header)));
        assembly.add_part(now, part, is_in_backlog);
    }

    /// Compares a vote with the decision on its round, if there is one that is still known.
    pub(crate) fn compare_late_vote(&mut self, vote: &ReceivedVote) -> Option<LateVote> {
        let (accepted, dissented) = self.decision_mut(&vote.round)?;
        Some(vote.compare(accepted, dissented))
    }

    /// Counts a vote against its relay though it agrees, and says whether that is news.
    pub(crate) fn add_dissent(&mut self, vote: &ReceivedVote) -> bool {
        self.decision_mut(&vote.round).is_some_and(|(_, dissented)| dissented.insert(vote.relay))
    }

    /// The accepted digest of a round, and the relays that have dissented from it.
    fn decision_mut(&mut self, round: &RoundId) -> Option<(Digest, &mut RelaySet)> {
        let pending = self.by_id.get_mut(&round.first).and_then(|it| it.decision_mut(round.part));
        pending.or_else(|| self.finished.decision_mut(round))
    }

    /// Forgets which bodies a relay holds, since it is about to vote again on all that it does.
    pub(crate) fn forget_holder(&mut self, relay: RelayIndex) {
        self.by_id.values_mut().for_each(|assembly| assembly.forget_holder(relay));
    }

    /// Leaves nothing for the next relays with these indices of `network` to inherit.
    pub(crate) fn forget_relays(&mut self, gone: RelaySet, network: &Network) {
        self.by_id.values_mut().for_each(|assembly| assembly.forget_relays(gone, network));
        self.finished.forget_relays(gone);
    }

    pub(super) fn forget_finished(&mut self, unwanted: impl Fn(&MessageId) -> bool) {
        self.finished.forget(unwanted);
    }

    /// Removes an assembly, and keeps its decisions for the votes that come late.
    pub(super) fn finish(&mut self, now: Tick, id: &MessageId) -> Option<Box<Assembly>> {
        let assembly = self.remove(id)?;
        for (round, digest, dissented) in assembly.decisions() {
            self.finished.insert(now, round, (digest, dissented));
        }
        Some(assembly)
    }

    pub(super) fn remove(&mut self, id: &MessageId) -> Option<Box<Assembly>> {
        let assembly = self.by_id.remove(id)?;
        self.rounds -= assembly.rounds();
        *self.rounds_by_sender.get_mut(&id.lane.sender)? -= assembly.rounds();
        Some(assembly)
    }
}

/// The ids of a lane's messages from `from` on.
pub(super) fn rest_of(lane: &LaneKey, from: u64) -> RangeInclusive<MessageId> {
    lane.message(from)..=lane.message(u64::MAX)
}
