//! Which rounds the agent's streams hold, and which of their messages have no receipt yet.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    time::Duration,
};

use mirrornet_common::{Header, Name, Receipt, RoundId, Timestamp, header::MAX_COUNT};

use crate::layout::Bin;

/// The receipts kept for rounds that are seen only after them.
const RECENT: usize = 256;
/// The rounds of other inboxes that are deleted if they expire, such as replies that nobody took:
/// how many, and how soon they must be due.
const STRAYS: (usize, Duration) = (65_536, Duration::from_secs(60 * 60));

/// A message in a stream.
pub(super) type Place = (Bin, u64);

#[derive(Debug, Default)]
pub(super) struct Holdings {
    held: BTreeMap<Place, Held>,
    /// A sender that has reconnected may have put a round twice.
    places: BTreeSet<(RoundId, Place)>,
    recent: VecDeque<Receipt>,
    strays: BTreeSet<(Timestamp, Place)>,
}

#[derive(Debug)]
struct Held {
    id: RoundId,
    inbox: Option<Name>,
    unsettled: Vec<Range<u64>>,
    expires_at: Timestamp,
    /// The length of its body, if the route carries that.
    body: Option<u32>,
}

impl Holdings {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn has(&self, place: Place) -> bool {
        self.held.contains_key(&place)
    }

    pub fn has_receipts(&self) -> bool {
        !self.recent.is_empty()
    }

    /// The copies of a round, each with the length of its body.
    pub fn copies(&self, id: &RoundId) -> impl Iterator<Item = (Place, Option<u32>)> {
        let all = (id.clone(), (Bin::Mail, 0))..=(id.clone(), (Bin::Receipts, u64::MAX));
        self.places.range(all).map(|(_, place)| (*place, self.held[place].body))
    }

    /// The messages of a round that no recent receipt covers.
    pub fn unsettled(&self, header: &Header) -> Vec<Range<u64>> {
        let mut unsettled = vec![header.numbers()];
        let receipts = self.recent.iter().filter(|it| it.lane == header.lane && it.to == header.to);
        receipts.for_each(|receipt| subtract(&mut unsettled, &receipt.numbers));
        unsettled
    }

    pub fn insert(&mut self, at: Place, header: &Header, carried: bool, left: Vec<Range<u64>>) {
        let held = Held {
            id: header.round(),
            inbox: header.to.inbox.clone(),
            unsettled: left,
            expires_at: header.expires_at,
            body: carried.then_some(header.body_len),
        };
        self.places.insert((held.id.clone(), at));
        self.held.insert(at, held);
    }

    pub fn note_stray(&mut self, now: Timestamp, place: Place, expires_at: Timestamp) {
        if expires_at < now + STRAYS.1 {
            self.strays.insert((expires_at, place));
        }
        if self.strays.len() > STRAYS.0 {
            self.strays.pop_last();
        }
    }

    /// Applies a receipt, and returns the rounds that it leaves with no message to wait for.
    pub fn settle(&mut self, receipt: &Receipt) -> Vec<Place> {
        let numbers = &receipt.numbers;
        let from =
            |number| (RoundId { first: receipt.lane.message(number), part: 0 }, (Bin::Mail, 0));
        let near = from(numbers.start.saturating_sub(MAX_COUNT.into()))..from(numbers.end);
        let mut settled = Vec::new();
        for (_, place) in self.places.range(near) {
            let Some(held) = self.held.get_mut(place) else { continue };
            if held.inbox == receipt.to.inbox {
                subtract(&mut held.unsettled, numbers);
                settled.extend(held.unsettled.is_empty().then_some(*place));
            }
        }
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(receipt.clone());
        settled
    }

    /// The rounds that expired before `moment`.
    pub fn expired(&mut self, moment: Timestamp) -> Vec<Place> {
        let later = self.strays.split_off(&(moment, (Bin::Mail, 0)));
        let strays = std::mem::replace(&mut self.strays, later).into_iter();
        let held = self.held.iter().filter(|(_, held)| held.expires_at < moment);
        strays.map(|(_, place)| place).chain(held.map(|(&place, _)| place)).collect()
    }

    pub fn remove(&mut self, place: Place) {
        if let Some(held) = self.held.remove(&place) {
            self.places.remove(&(held.id, place));
        }
    }

    pub fn forget_inbox(&mut self, now: Timestamp, inbox: &Option<Name>) {
        let of_inbox = self.held.iter().filter(|(_, held)| held.inbox == *inbox);
        for (place, expiry) in of_inbox.map(|(&at, it)| (at, it.expires_at)).collect::<Vec<_>>() {
            self.remove(place);
            self.note_stray(now, place, expiry);
        }
    }
}

fn subtract(ranges: &mut Vec<Range<u64>>, taken: &Range<u64>) {
    if ranges.iter().any(|range| range.start < taken.end && taken.start < range.end) {
        let sides =
            |it: &Range<u64>| [it.start..it.end.min(taken.start), it.start.max(taken.end)..it.end];
        *ranges = ranges.iter().flat_map(sides).filter(|side| !side.is_empty()).collect();
    }
}
