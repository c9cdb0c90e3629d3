//! How far the sender's clock is behind the relays'. A ttl is lengthened by that much, or a short
//! one would have run out before its message left.

use std::time::Duration;

use mirrornet_common::{Now, RelayIndex, RelaySet, Timestamp};

use crate::Sender;

/// Less than this cannot be told from the delay of a greeting.
const LEAST_LAG: Duration = Duration::from_secs(1);

impl Sender {
    /// A relay says in its greeting that the time is `clock`.
    pub fn handle_clock(&mut self, now: Now, relay: RelayIndex, clock: Timestamp) {
        self.links[relay].clock = Some((clock, now.tick));
    }

    /// The most that a majority of relays is ahead by, up to `max_skew`.
    pub(crate) fn lag(&self, now: Now) -> Duration {
        let lead = |relay: RelayIndex| {
            let (clock, at) = self.links[relay].clock?;
            Some((clock + now.tick.saturating_sub(at)).since(now.wall))
        };
        let members = self.network.quorum.members().iter();
        let is_shared = |least: &Duration| {
            let ahead: RelaySet = members.clone().filter(|&it| lead(it) >= Some(*least)).collect();
            self.network.quorum.is_met_by(ahead)
        };
        let leads = members.clone().filter_map(lead).filter(|&lead| lead >= LEAST_LAG);
        leads.filter(is_shared).max().unwrap_or_default().min(self.network.limits.max_skew)
    }
}
