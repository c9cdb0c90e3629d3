//! Decides when a consumer acknowledges the signals that it has read, which takes them from the relays.
//!
//! A receipt costs about as much as the signal that it settles, so many signals share one.

use std::{collections::VecDeque, mem};

use mirrornet_common::{Arrival, Network, Tick};

use super::{
    signal::{Body, Order},
    timing::Timing,
};

/// The most signals, and bytes of them, that wait to share a receipt.
const MAX_WAITING: u64 = 1024;
const MAX_WAITING_BYTES: u64 = 1 << 20;
/// Nor do they take more than one part in this many of a quota.
const QUOTA_PARTS: u64 = 8;

/// The signals to one consumer that it has yet to acknowledge.
#[derive(Debug, Default)]
pub struct DirectSignals {
    waiting: Vec<Arrival>,
    bytes: u64,
    since: Tick,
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
        if self.waiting.is_empty() {
            self.since = now;
        }
        self.bytes += u64::from(arrival.header().body_len) + arrival.header().bytes().len() as u64;
        self.waiting.push(arrival);
        // A task's copy could be read for as long as the relays have it.
        self.is_urgent |= body.is_none_or(holds_task);
    }

    /// Those to acknowledge now. Heartbeats wake a consumer often enough for this to need no timer.
    pub fn take_due(&mut self, now: Tick, network: &Network) -> Vec<Arrival> {
        let limits = &network.limits;
        let rounds = limits.mailbox_rounds.min(limits.spare_rounds());
        let bytes = limits.mailbox_bytes.min(limits.volatile_bytes / QUOTA_PARTS);
        let is_due = self.is_urgent
            || self.waiting.len() as u64 >= MAX_WAITING.min(rounds / QUOTA_PARTS)
            || self.bytes >= MAX_WAITING_BYTES.min(bytes / QUOTA_PARTS)
            || self.since + 2 * Timing::of(network).unit <= now;
        if is_due { self.take_all() } else { Vec::new() }
    }

    /// Those to acknowledge as it leaves.
    pub fn take_all(&mut self) -> Vec<Arrival> {
        mem::take(self).waiting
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

fn holds_task(body: &Body) -> bool {
    let is_task = |order: &Order| matches!(order, Order::Task(_));
    matches!(body, Body::Orders { orders, .. } if orders.iter().any(is_task))
}
