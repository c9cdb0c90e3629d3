//! The lanes that carry a consumer's signals, and the outcomes that its pool must hear of.

use std::{collections::BTreeMap, iter, mem, time::Duration};

use bytes::Bytes;
use mirrornet_agent::pool::{
    announcement_address, consumer_address,
    signal::{ConsumerId, Recipient, Signal},
};
use mirrornet_common::{Address, LaneId, Now, Payload};
use mirrornet_sender::{LaneOptions, LaneOptionsExt, Wait};

use crate::SenderProcess;

const SIGNAL_TTL: Duration = Duration::from_secs(64);
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Outbox {
    address: Address,
    first_lane: u128,
    /// The lane to each consumer, and to all of them.
    lanes: BTreeMap<Option<ConsumerId>, LaneId>,
    /// The signals that have no outcome, each with the session that needs it.
    pending: BTreeMap<(LaneId, u64), (Recipient, Option<u64>)>,
}

impl Outbox {
    pub(super) fn new(address: Address, first_lane: u128) -> Self {
        Self { address, first_lane, lanes: BTreeMap::new(), pending: BTreeMap::new() }
    }

    pub(super) fn has_sent(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// Whether a signal to all has yet to be stored.
    pub(super) fn is_announcing(&self) -> bool {
        self.pending.values().any(|(to, _)| *to == Recipient::All)
    }

    pub(super) fn send(
        &mut self,
        now: Now,
        to: Recipient,
        signal: &Signal,
        by: &mut SenderProcess,
    ) {
        let mut bytes = Vec::new();
        signal.encode(&mut bytes);
        let lane = self.lane(to, by);
        let number = by.sender.submit(now, lane, &Payload::from(Bytes::from(bytes)).into());
        let number = number.expect("an open lane takes a signal");
        self.pending.insert((lane, number), (to, signal.body.needed_by()));
    }

    /// The sessions that have lost a signal since the last call.
    pub(super) fn take_lost(&mut self, by: &mut SenderProcess) -> Vec<(ConsumerId, u64)> {
        let mut lost = Vec::new();
        let outcomes = mem::take(&mut by.outcomes).into_iter();
        for outcome in outcomes.chain(iter::from_fn(|| by.sender.poll_outcome())) {
            for number in outcome.numbers {
                if let Some((Recipient::One(to), Some(session))) =
                    self.pending.remove(&(outcome.lane, number))
                    && outcome.result.is_err()
                {
                    lost.push((to, session));
                }
            }
        }
        lost
    }

    fn lane(&mut self, to: Recipient, by: &mut SenderProcess) -> LaneId {
        let key = if let Recipient::One(id) = to { Some(id) } else { None };
        let id = LaneId(self.first_lane.wrapping_add(self.lanes.len() as u128));
        *self.lanes.entry(key).or_insert_with(|| {
            let options = LaneOptions::default().ttl(SIGNAL_TTL).timeout(SIGNAL_TIMEOUT);
            let options = options.unordered().supervised().volatile(true);
            let (address, options) = match key {
                Some(to) => {
                    (consumer_address(&self.address, to), options.unhurried().wait(Wait::Delivered))
                }
                None => (announcement_address(&self.address), options),
            };
            by.sender.open_lane(id, address, options, None).expect("its options are valid");
            id
        })
    }
}
