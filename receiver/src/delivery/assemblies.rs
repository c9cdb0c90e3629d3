//! Every assembly by its first message, with the limits on how many rounds they may hold.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
};

use mirrornet_common::{Header, LaneKey, MessageId, Name};

use super::{
    assembly::{Assembly, Part},
    context::DeliveryContext,
};
use crate::home::Home;

#[derive(Debug, Default)]
pub(super) struct Assemblies {
    by_id: BTreeMap<MessageId, Box<Assembly>>,
    rounds_by_sender: BTreeMap<Name, u64>,
    rounds: u64,
}

impl Assemblies {
    pub(super) fn get(&self, id: &MessageId) -> Option<&Assembly> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: &MessageId) -> Option<&mut Assembly> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&MessageId, &mut Assembly)> {
        self.by_id.iter_mut().map(|(id, assembly)| (id, assembly.as_mut()))
    }

    /// The assemblies of a lane from message `first` on.
    pub(super) fn starting_from(&self, first: &MessageId) -> Vec<MessageId> {
        self.by_id.range(rest_of(&first.lane, first.number)).map(|(id, _)| id.clone()).collect()
    }

    /// Whether an assembly starts at one of these messages.
    pub(super) fn has_any(&self, lane: &LaneKey, firsts: Range<u64>) -> bool {
        self.by_id.range(lane.message(firsts.start)..lane.message(firsts.end)).next().is_some()
    }

    pub(super) fn rounds(&self) -> u64 {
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
    pub(super) fn add(
        &mut self,
        header: &Header,
        part: Part,
        cx: &DeliveryContext<'_>,
    ) -> &Assembly {
        self.rounds += 1;
        *self.rounds_by_sender.entry(header.lane.sender.clone()).or_default() += 1;
        let assembly = self.by_id.entry(header.round().first);
        let assembly = assembly.or_insert_with(|| Box::new(Assembly::new(header)));
        assembly.add_part(cx.now.tick, part, !cx.home.has_sent_backlog());
        assembly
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
