//! Keeps calls that came in one round together on their way out.
//!
//! A round of many requests is about to become as many replies, and a round of replies often becomes
//! as many new requests. A link that cut a round for each as it came would spend far longer on
//! signatures and packets than the application does on the calls. A lone call never waits here.

use std::{mem, time::Duration};

use mirrornet_common::{LaneId, Tick};

/// The longest that a message waits for others.
const MAX_WAIT: Duration = Duration::from_millis(2);
/// How long after their round came the messages are still expected.
const EXPECTED_FOR: Duration = Duration::from_millis(5);
/// This many share a round's cost well. Sending them lets the other end start while this one goes on.
const ENOUGH: u32 = 32;

#[derive(Debug, Default)]
pub(crate) struct Gathering {
    expected: u32,
    expected_until: Tick,
    gathered: u32,
    /// The lanes that have been given no turn yet, and when they must have one.
    lanes: Vec<LaneId>,
    ends_at: Option<Tick>,
}

impl Gathering {
    /// A round of `count` requests or replies has come.
    pub(crate) fn expect(&mut self, now: Tick, count: u32) {
        let earlier = if now < self.expected_until { self.expected } else { 0 };
        self.expected = earlier.saturating_add(count);
        self.expected_until = now + EXPECTED_FOR;
    }

    /// Takes note of a call's message, with its lane if that needs a turn for it.
    pub(crate) fn add(&mut self, now: Tick, lane: Option<LaneId>) {
        self.expected = self.expected.saturating_sub(1);
        self.lanes.extend(lane);
        if self.lanes.is_empty() {
            return;
        }
        self.gathered += 1;
        let is_over = self.expected == 0 || self.expected_until <= now || self.gathered >= ENOUGH;
        self.ends_at = if is_over { Some(now) } else { self.ends_at.or(Some(now + MAX_WAIT)) };
    }

    pub(crate) fn poll_timeout(&self) -> Option<Tick> {
        self.ends_at
    }

    /// The lanes whose wait is over, which must be given their turns.
    pub(crate) fn poll_lanes(&mut self, now: Tick) -> Vec<LaneId> {
        if self.ends_at.take_if(|at| *at <= now).is_none() {
            return Vec::new();
        }
        self.gathered = 0;
        mem::take(&mut self.lanes)
    }
}
