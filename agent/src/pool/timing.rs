//! How long the consumers of an address wait for each other.

use std::time::Duration;

use mirrornet_common::{Network, Now, Tick};

/// A shorter `grace` would make a busy machine look like a dead one.
const MIN_UNIT: Duration = Duration::from_secs(1);

/// Every period, as a multiple of the time in which a signal arrives.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The longest that a signal takes between two consumers that are not cut off.
    pub unit: Duration,
    /// How long a consumer that seems to be alone listens for another.
    pub listen: Duration,
}

impl Timing {
    /// The periods that follow from a topology's `grace`, and from the delays of its cloak.
    pub fn of(network: &Network) -> Self {
        let grace = network.limits.grace;
        let cloak = network.cloak.jitter + network.cloak.cover.unwrap_or_default();
        Self { unit: grace.max(MIN_UNIT) + cloak, listen: grace + cloak }
    }

    /// The time between a member's heartbeats.
    pub fn beat(self) -> Duration {
        self.unit / 2
    }

    /// After this much silence a consumer is given no task, and its members look for another leader.
    pub fn stale(self) -> Duration {
        self.unit * 3 / 2
    }

    /// How long after a question its answer lets a consumer start work.
    pub fn lease(self) -> Duration {
        self.unit * 3
    }

    /// After this much silence a consumer's work is given to another. Its lease has ended by then.
    pub fn takeover(self) -> Duration {
        self.unit * 4
    }
}

/// The time until which a consumer may start work. It takes both clocks, since the steady one stands
/// still while a machine sleeps.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lease(Now);

impl Lease {
    /// The lease that an answer gives, to a question that was `asked` then.
    pub(super) fn from(asked: Now, timing: Timing) -> Self {
        Self(Now { wall: asked.wall + timing.lease(), tick: asked.tick + timing.lease() })
    }

    pub(super) fn holds(self, now: Now) -> bool {
        now.tick < self.0.tick && now.wall < self.0.wall
    }

    pub(super) fn end(self) -> Tick {
        self.0.tick
    }
}
