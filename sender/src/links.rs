//! What the sender knows of its link to each relay, whichever homes that relay serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Network, Now, PublicKey, RelayIndex, RelaySet, Tick, Timestamp, frame::Code,
};
use mirrornet_transport::{Cause, Outage};

/// The wait before refused rounds are offered again starts at the first and doubles to the second.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A smaller difference between two clocks cannot be told from the delay of a greeting.
const LEAST_LAG: Duration = Duration::from_secs(1);

/// A link for every relay of the sender's networks, by the relay's key.
#[derive(Debug, Default)]
pub(crate) struct Links {
    links: BTreeMap<PublicKey, Link>,
    /// When each relay that has refused rounds for now is offered them again.
    retries: BTreeSet<(Tick, PublicKey)>,
}

impl Links {
    /// Adds the relays of `networks` that are new, with their links down, and forgets all others.
    pub(crate) fn set_networks(&mut self, networks: &[Arc<Network>]) {
        let keys = networks.iter().flat_map(|network| network.keys_of(network.sets().members()));
        let keys: BTreeSet<_> = keys.collect();
        self.links.retain(|key, _| keys.contains(key));
        self.retries.retain(|(_, key)| keys.contains(key));
        for key in keys {
            self.links.entry(key).or_default();
        }
    }

    pub(crate) fn by_key(&mut self, key: PublicKey) -> Option<&mut Link> {
        self.links.get_mut(&key)
    }

    pub(crate) fn get(&self, network: &Network, relay: RelayIndex) -> &Link {
        &self.links[&network.relay_keys[relay]]
    }

    /// The relays of `network` whose links pass a test.
    pub(crate) fn matching(&self, network: &Network, test: impl Fn(&Link) -> bool) -> RelaySet {
        network.sets().members().iter().filter(|&relay| test(self.get(network, relay))).collect()
    }

    /// A relay has refused a round. A retry is planned if the reason may pass.
    pub(crate) fn note_refusal(&mut self, now: Tick, key: PublicKey, code: Code) {
        let Some(link) = self.links.get_mut(&key) else { return };
        if code.is_temporary() && !link.has_retry {
            link.has_retry = true;
            link.retry_delay = (2 * link.retry_delay).clamp(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY);
            self.retries.insert((now + link.retry_delay, key));
        }
    }

    /// A relay has taken a round that it refused before.
    pub(crate) fn note_recovery(&mut self, key: PublicKey) {
        self.links.entry(key).and_modify(|link| link.retry_delay = Duration::ZERO);
    }

    pub(crate) fn next_retry(&self) -> Option<Tick> {
        self.retries.first().map(|&(at, _)| at)
    }

    /// Takes out a relay whose retry is due.
    pub(crate) fn pop_retry(&mut self, now: Tick) -> Option<PublicKey> {
        self.next_retry().filter(|&at| at <= now)?;
        let (_, key) = self.retries.pop_first()?;
        self.by_key(key)?.has_retry = false;
        Some(key)
    }

    /// How far a majority's clocks are ahead of the sender's, up to `max_skew`. A ttl is lengthened
    /// by that much, or a short one would have run out before its message left.
    pub(crate) fn lag(&self, network: &Network, now: Now) -> Duration {
        if self.links.values().all(|link| link.lead(now) < Some(LEAST_LAG)) {
            return Duration::ZERO;
        }
        let is_shared = |least: &Duration| {
            network.quorum.is_met_by(self.matching(network, |link| link.lead(now) >= Some(*least)))
        };
        let members = network.quorum.members().iter();
        let leads = members.filter_map(|relay| self.get(network, relay).lead(now));
        let lag = leads.filter(|&lead| lead >= LEAST_LAG).filter(is_shared).max();
        lag.unwrap_or_default().min(network.limits.max_skew)
    }
}

/// The sender's side of one link.
#[derive(Debug, Default)]
pub(crate) struct Link {
    is_up: bool,
    outage: Option<Outage>,
    /// What the relay's clock showed when it was last greeted, and when that was.
    clock: Option<(Timestamp, Tick)>,
    has_retry: bool,
    retry_delay: Duration,
}

impl Link {
    pub(crate) fn note_up(&mut self) {
        self.is_up = true;
        self.outage = None;
    }

    pub(crate) fn note_down(&mut self, outage: &Outage) {
        self.is_up = false;
        self.outage = (outage.cause != Cause::Removed).then(|| outage.clone());
    }

    pub(crate) fn note_clock(&mut self, now: Tick, clock: Timestamp) {
        self.clock = Some((clock, now));
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up
    }

    /// Why it is down, unless its first attempt is still under way.
    pub(crate) fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    pub(crate) fn refuses_connection(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.refusal.is_some())
    }

    /// How far the relay's clock is ahead of the sender's.
    fn lead(&self, now: Now) -> Option<Duration> {
        let (clock, read_at) = self.clock?;
        Some((clock + now.tick.saturating_sub(read_at)).since(now.wall))
    }
}
