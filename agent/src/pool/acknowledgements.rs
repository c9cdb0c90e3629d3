//! Decides when a consumer acknowledges the signals that it has read, which takes them from the relays.
//!
//! A receipt costs about as much as the signal that it settles, so many signals share one. It covers
//! only one lane, so each lane waits for its own share, however many members a leader has.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Duration,
};

use mirrornet_common::{Arrival, LaneId, Network, Tick};

use super::{
    signal::{Body, Order},
    timing::Timing,
};

/// How many signals of a busy lane share a receipt, unless the first has waited half its lifetime.
const SHARE: usize = 32;
const MAX_DELAY: Duration = Duration::from_secs(30);
/// The most signals, and bytes of them, that wait in all.
const MAX_WAITING: u64 = 4096;
const MAX_WAITING_BYTES: u64 = 4 << 20;
/// Nor do they take more than one part in this many of a quota.
const QUOTA_PARTS: u64 = 8;

/// The signals to one consumer that it has yet to acknowledge.
#[derive(Debug, Default)]
pub struct DirectSignals {
    lanes: BTreeMap<LaneId, WaitingLane>,
    count: u64,
    bytes: u64,
}

#[derive(Debug, Default)]
struct WaitingLane {
    signals: Vec<Arrival>,
    first_at: Tick,
    /// When the first came, or the latest reports. Heartbeats alone do not make a lane busy.
    busy_at: Tick,
    is_urgent: bool,
}

/// The signals to all that a consumer may have to acknowledge. Only the leader does, once the others
/// have had the time to hear them.
#[derive(Debug, Default)]
pub struct Announcements {
    /// Each has the time that it came.
    heard: VecDeque<(Tick, Arrival)>,
    /// The latest claim of a leader. It stays with the relays, and tells a newcomer whom to write to.
    standing: Option<Arrival>,
}

impl DirectSignals {
    /// Takes a message, with what it says if it completes a signal.
    pub fn add(&mut self, now: Tick, arrival: Arrival, body: Option<&Body>) {
        self.count += 1;
        self.bytes += size(&arrival);
        let new = || WaitingLane { first_at: now, busy_at: now, ..WaitingLane::default() };
        let lane = self.lanes.entry(arrival.header().lane.id).or_insert_with(new);
        if let Some(Body::Reports { .. }) = body {
            lane.busy_at = now;
        }
        // A task's copy could be read for as long as the relays have it.
        lane.is_urgent |= body.is_none_or(holds_task);
        lane.signals.push(arrival);
    }

    /// Those to acknowledge now. Heartbeats wake a consumer often enough for this to need no timer.
    pub fn take_due(&mut self, now: Tick, network: &Network) -> Vec<Arrival> {
        let limits = &network.limits;
        let rounds = limits.mailbox_rounds.min(limits.spare_rounds());
        let bytes = limits.mailbox_bytes.min(limits.volatile_bytes / QUOTA_PARTS);
        if self.count >= MAX_WAITING.min(rounds / QUOTA_PARTS)
            || self.bytes >= MAX_WAITING_BYTES.min(bytes / QUOTA_PARTS)
        {
            return self.take_all();
        }
        let timing = Timing::of(network);
        let mut due = Vec::new();
        self.lanes.retain(|_, lane| {
            if lane.is_due(now, timing) {
                due.append(&mut lane.signals);
            }
            !lane.signals.is_empty()
        });
        self.count -= due.len() as u64;
        self.bytes -= due.iter().map(size).sum::<u64>();
        due
    }

    /// Those to acknowledge as it leaves.
    pub fn take_all(&mut self) -> Vec<Arrival> {
        mem::take(self).lanes.into_values().flat_map(|lane| lane.signals).collect()
    }
}

impl WaitingLane {
    fn is_due(&self, now: Tick, timing: Timing) -> bool {
        self.is_urgent
            || self.signals.len() >= SHARE
            || self.busy_at + 2 * timing.unit <= now
            || self.first_at + MAX_DELAY <= now
    }
}

impl Announcements {
    /// Takes a message, with what it says if it completes a signal.
    pub fn add(&mut self, now: Tick, arrival: Arrival, body: Option<&Body>) {
        let passing = match body {
            Some(Body::Claim { leads: true }) => self.standing.replace(arrival),
            _ => Some(arrival),
        };
        self.heard.extend(passing.map(|arrival| (now, arrival)));
    }

    /// Those that a leader acknowledges now, and any other forgets.
    pub fn take_due(&mut self, now: Tick, timing: Timing) -> Vec<Arrival> {
        let due = self.heard.iter().take_while(|(at, _)| *at + 2 * timing.unit <= now).count();
        self.heard.drain(..due).map(|(_, arrival)| arrival).collect()
    }

    /// Those that a leader acknowledges as it leaves.
    pub fn take_all(&mut self) -> Vec<Arrival> {
        let Self { heard, standing } = mem::take(self);
        heard.into_iter().map(|(_, arrival)| arrival).chain(standing).collect()
    }
}

fn size(signal: &Arrival) -> u64 {
    u64::from(signal.header().body_len) + signal.header().bytes().len() as u64
}

fn holds_task(body: &Body) -> bool {
    let is_task = |order: &Order| matches!(order, Order::Task(_));
    matches!(body, Body::Orders { orders, .. } if orders.iter().any(is_task))
}
