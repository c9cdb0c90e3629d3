//! The relays that an inbox receives over: which of them vote, which are connected, and what they
//! say the time is.

mod clocks;
pub(crate) mod presence;
pub(crate) mod subscriptions;

use std::sync::Arc;

use mirrornet_common::{
    Address, AddressExt, Header, Limits, Network, Now, Protection, RelayIndex, RelaySet, RouteSets,
    Tick, Timestamp,
};

use self::{clocks::RelayClocks, presence::Presence, subscriptions::Subscriptions};

#[derive(Debug)]
pub(crate) struct Home {
    address: Address,
    network: Arc<Network>,
    /// The network's route sets, without a previous one whose deadline has come.
    sets: RouteSets,
    pub subscriptions: Subscriptions,
    pub clocks: RelayClocks,
    catch_up: CatchUp,
    /// How far the relays have got with the receipts of earlier consumers, which come before the
    /// state of each subscription.
    handover: CatchUp,
    /// When it took the address over, and the relays that it then asked a question. Until one has
    /// answered, what it says may be about an earlier subscription.
    took_over: (Tick, RelaySet),
    majority_since: Option<Tick>,
}

/// Whether the relays have voted on all that they held when the receiver started. Each subscription
/// is followed by a ping, which a relay answers once it has sent every vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CatchUp {
    AwaitingMajority,
    /// A majority has had nothing more to send since then, and the rest have `grace`.
    AwaitingRest(Tick),
    Complete,
}

impl Home {
    pub(crate) fn new(network: Arc<Network>, address: Address, run: u128) -> Self {
        Self {
            subscriptions: Subscriptions::new(address.inbox.clone(), run, network.relays.len()),
            sets: network.sets(),
            address,
            network,
            clocks: RelayClocks::default(),
            catch_up: CatchUp::AwaitingMajority,
            handover: CatchUp::Complete,
            took_over: (Tick::ZERO, RelaySet::EMPTY),
            majority_since: None,
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn shared_network(&self) -> Arc<Network> {
        self.network.clone()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.network.limits
    }

    pub(crate) fn sets(&self) -> RouteSets {
        self.sets
    }

    /// Whether a round is for this address, from an agent of this network. An inbox for signals
    /// hears only its own agent.
    pub(crate) fn expects(&self, header: &Header) -> bool {
        header.network == self.network.id
            && header.to == self.address
            && self.network.agents.contains(&header.lane.sender)
            && (header.lane.sender == self.address.agent || !self.address.is_for_signals())
    }

    /// Since when a majority of relays has been connected. Nothing can arrive without one, so no
    /// earlier time counts towards a timeout.
    pub(crate) fn majority_since(&self) -> Option<Tick> {
        self.majority_since
    }

    /// Takes note of a new connection, which the caller has subscribed on.
    pub(crate) fn handle_up(&mut self, now: Now, relay: RelayIndex) {
        self.clocks.note_connection(now, relay);
        self.subscriptions.ask_the_time(RelaySet::only(relay));
        self.note_majority(now);
    }

    pub(crate) fn handle_down(&mut self, relay: RelayIndex) {
        self.subscriptions.disconnect(relay);
        if !self.has_majority() {
            self.majority_since = None;
        }
    }

    /// Passes to another network, in which the indices of `gone` are free or are other relays'.
    pub(crate) fn handle_network(&mut self, now: Now, network: Arc<Network>, gone: RelaySet) {
        self.clocks.forget_relays(gone);
        self.subscriptions.replace_relays(gone, network.relays.len());
        self.sets = network.sets().at(now.wall);
        self.network = network;
        self.note_majority(now);
    }

    /// Stops counting a previous route set at its deadline by the local clock. It counts again only
    /// if that clock is set back, and the current set agrees that the deadline is still to come.
    /// Returns the connected relays that have just begun to count again.
    pub(crate) fn follow_deadline(&mut self, now: Now) -> RelaySet {
        self.sets = self.sets.at(now.wall);
        let Some(previous) = self.network.previous else { return RelaySet::EMPTY };
        if self.sets.previous().is_some() || previous.until <= now.wall {
            return RelaySet::EMPTY;
        }
        self.ask_the_time(now);
        let current = RouteSets::from(self.network.quorum);
        let max_skew = self.limits().max_skew;
        if self.clocks.majority_on(now, current, previous.until, max_skew) != Some(false) {
            return RelaySet::EMPTY;
        }
        self.sets = self.network.sets();
        (self.sets.members() - current.members()) & self.subscriptions.connected()
    }

    /// Asks the relays whose readings are old, or from before a step of the local clock.
    pub(crate) fn ask_the_time(&mut self, now: Now) {
        let due = self.clocks.take_due(now, self.subscriptions.connected());
        self.subscriptions.ask_the_time(due);
    }

    /// Asks every relay, however recent its reading, and returns those that could be asked.
    pub(crate) fn ask_all(&mut self, now: Now) -> RelaySet {
        let asked = self.clocks.take(now, self.subscriptions.connected());
        self.subscriptions.ask_the_time(asked);
        asked
    }

    pub(crate) fn presence(&self) -> Presence {
        let subscriptions = &self.subscriptions;
        Presence {
            sets: self.sets,
            connected: subscriptions.connected() & self.sets.members(),
            majority_since: self.majority_since,
            alone: subscriptions.alone,
            alone_since: subscriptions.alone_since.clone(),
            shared: subscriptions.shared,
            unknown: subscriptions.unknown,
            first: subscriptions.first,
            answered: self.clocks.answered(),
        }
    }

    /// Leaves the address to another consumer.
    pub(crate) fn stand_by(&mut self) {
        self.set_standing_by(true);
    }

    /// Subscribes again, and waits for what earlier consumers left.
    pub(crate) fn take_over(&mut self, now: Now) {
        self.set_standing_by(false);
        self.took_over = (now.tick, self.ask_all(now));
    }

    /// Whether enough relays have passed on the receipts of earlier consumers.
    pub(crate) fn is_handed_over(&self) -> bool {
        self.handover == CatchUp::Complete
    }

    /// Every majority has an honest relay with each receipt, though perhaps in only one of two sets.
    /// If receipts are not signed, it takes a majority of such relays, so the rest have `grace`.
    pub(crate) fn advance_handover(&mut self, now: Tick) {
        if self.is_handed_over() {
            return;
        }
        let (asked_at, asked) = self.took_over;
        let unanswered = asked - self.presence().answered_since(asked_at);
        let heard = self.subscriptions.subscribed() - unanswered;
        let since = if let CatchUp::AwaitingRest(since) = self.handover { since } else { now };
        let awaited = self.subscriptions.connected() & self.sets.members();
        let are_signed = self.network.protection != Protection::Quorum;
        self.handover = if !self.sets.is_met_by(heard) {
            CatchUp::AwaitingMajority
        } else if self.sets.iter().all(|set| set.is_met_by(heard))
            && (are_signed || (awaited - heard).is_empty())
            || since + self.limits().grace <= now
        {
            CatchUp::Complete
        } else {
            CatchUp::AwaitingRest(since)
        };
    }

    /// Whether a majority says that `moment` has come. `None` means that no majority has said.
    pub(crate) fn majority_on(&self, now: Now, moment: Timestamp) -> Option<bool> {
        self.clocks.majority_on(now, self.sets, moment, self.limits().max_skew)
    }

    /// Whether `moment` has come by both the local clock and a majority of relays.
    pub(crate) fn has_come(&self, now: Now, moment: Timestamp) -> bool {
        moment <= now.wall && self.majority_on(now, moment) == Some(true)
    }

    /// The latest time that has come by both the local clock and a majority of relays, or 0.
    pub(crate) fn confirmed_time(&self, now: Now) -> Timestamp {
        self.clocks.reached(now, self.sets).min(now.wall)
    }

    /// The latest time that has come by either, so that a slow local clock cuts nothing short.
    pub(crate) fn latest_time(&self, now: Now) -> Timestamp {
        self.clocks.reached(now, self.sets).max(now.wall)
    }

    /// Whether `moment` has come. `None` means that the relays have yet to say, and are asked.
    pub(crate) fn has_passed(&mut self, now: Now, moment: Timestamp) -> Option<bool> {
        if now.wall < moment {
            return Some(false);
        }
        self.ask_the_time(now);
        self.majority_on(now, moment)
    }

    /// Whether the relays have voted on all that they held when the receiver started.
    pub(crate) fn has_sent_backlog(&self) -> bool {
        self.catch_up == CatchUp::Complete
    }

    /// Says whether [`has_sent_backlog`](Self::has_sent_backlog) has just become true.
    pub(crate) fn advance_catch_up(&mut self, now: Tick, has_undecided_votes: bool) -> bool {
        if self.has_sent_backlog() {
            return false;
        }
        self.catch_up = self.next_catch_up(now, has_undecided_votes);
        self.has_sent_backlog()
    }

    /// When the slowest relays will have had their time to send their receipts or their backlog.
    pub(crate) fn catch_up_deadline(&self) -> Option<Tick> {
        let waits = [self.catch_up, self.handover].into_iter().filter_map(|wait| match wait {
            CatchUp::AwaitingRest(since) => Some(since + self.limits().grace),
            _ => None,
        });
        waits.min()
    }

    /// It is complete once enough relays have sent all their votes, or the rest have had their time.
    fn next_catch_up(&self, now: Tick, has_undecided_votes: bool) -> CatchUp {
        let sets = self.sets;
        let connected = self.subscriptions.connected() & sets.members();
        let finished = self.subscriptions.finished();
        let is_sending =
            sets.iter().any(|set| set.is_met_by(connected) && !set.is_met_by(finished));
        if is_sending || !sets.is_met_by(finished) {
            return CatchUp::AwaitingMajority;
        }
        let since = if let CatchUp::AwaitingRest(since) = self.catch_up { since } else { now };
        // Each majority has an honest holder of whatever was sent. So a relay that has yet to
        // connect matters only if a vote is undecided.
        let needs_no_more = !has_undecided_votes && sets.iter().all(|set| set.is_met_by(finished));
        let awaited = if needs_no_more { connected } else { sets.members() };
        if (awaited - finished).is_empty() || since + self.limits().grace <= now {
            CatchUp::Complete
        } else {
            CatchUp::AwaitingRest(since)
        }
    }

    fn set_standing_by(&mut self, is_standing_by: bool) {
        self.subscriptions.set_standing_by(is_standing_by);
        self.catch_up = CatchUp::AwaitingMajority;
        self.handover = CatchUp::AwaitingMajority;
    }

    fn has_majority(&self) -> bool {
        self.sets.is_met_by(self.subscriptions.connected())
    }

    fn note_majority(&mut self, now: Now) {
        let since = self.majority_since.unwrap_or(now.tick);
        self.majority_since = self.has_majority().then_some(since);
    }
}
