//! One round at the sender, and what each relay has done with it.

use mirrornet_common::{
    Network, PublicKey, RelayIndex, RelaySet, RouteSets, Timestamp, Vote,
    frame::{Code, Reason},
    protection::Dealer,
};

use crate::{lane::CutRound, renumbering::Renumbering, window::Window};

/// A round takes up room in a relay's window for exactly as long as that relay is in `awaited`.
#[derive(Debug)]
pub(crate) struct Round {
    /// Its place among all the rounds that this sender has cut.
    order: u64,
    vote: Vote,
    dealer: Option<Box<Dealer>>,
    carriers: RelaySet,
    /// The relays that have been sent it on their current connections.
    sent: RelaySet,
    /// Those of them that have not answered.
    awaited: RelaySet,
    /// Those of them that have been dealt another share since, so that their answers will not count.
    outdated: RelaySet,
    stored: RelaySet,
    refused: RelaySet,
    /// Those that refused for a reason that may pass, such as a full mailbox.
    refused_for_now: RelaySet,
    /// Those that refused because they do not serve the recipient.
    denied_home: RelaySet,
    /// What each relay said when it last refused, in at most 255 bytes.
    reasons: Vec<(RelayIndex, Reason)>,
}

impl Round {
    pub(crate) fn new(order: u64, (vote, dealer): CutRound, carriers: RelaySet) -> Self {
        Self {
            order,
            vote,
            dealer: dealer.map(Box::new),
            carriers,
            sent: RelaySet::EMPTY,
            awaited: RelaySet::EMPTY,
            outdated: RelaySet::EMPTY,
            stored: RelaySet::EMPTY,
            refused: RelaySet::EMPTY,
            refused_for_now: RelaySet::EMPTY,
            denied_home: RelaySet::EMPTY,
            reasons: Vec::new(),
        }
    }

    /// Gives each of `sets` its shares. A relay that gets a new one must store the round again, or a
    /// majority of the new set might hold too few shares of any one polynomial.
    pub(crate) fn deal(&mut self, network: &Network, sets: RouteSets) {
        let Some(dealer) = &mut self.dealer else { return };
        let relays = dealer.deal(network, sets);
        self.resend_if_answered(relays);
        self.outdated = self.outdated | (relays & self.awaited);
        self.stored = self.stored - relays;
    }

    /// Whether the answer that `relay` has just given is to an older copy. It is then due another.
    pub(crate) fn resend_if_outdated(&mut self, relay: RelayIndex, window: &mut Window) -> bool {
        let is_outdated = self.outdated.contains(relay);
        if is_outdated {
            self.resend(relay, window);
        }
        is_outdated
    }

    /// The copy to send to `relay`, unless that has been sent one or the round has expired.
    pub(crate) fn send(
        &mut self,
        now: Timestamp,
        relay: RelayIndex,
        key: PublicKey,
        window: &mut Window,
    ) -> Option<Vote> {
        if self.vote.header.expires_at <= now || !self.sent.insert(relay) {
            return None;
        }
        self.awaited.insert(relay);
        window.occupy(self.bytes_for(relay));
        let vote =
            if self.carriers.contains(relay) { self.vote.clone() } else { self.vote.witnessed() };
        let shares = self.dealer.as_ref().map_or(Vec::new(), |dealer| dealer.shares_of(key));
        Some(Vote { shares, ..vote })
    }

    /// Makes the round due for `relay` once more.
    pub(crate) fn resend(&mut self, relay: RelayIndex, window: &mut Window) {
        self.stop_awaiting(relay, window);
        self.sent.remove(relay);
    }

    /// Makes the round due once more for those of `relays` that have answered.
    pub(crate) fn resend_if_answered(&mut self, relays: RelaySet) {
        self.sent = self.sent - (relays - self.awaited);
    }

    pub(crate) fn note_stored(&mut self, relay: RelayIndex, window: &mut Window) {
        self.stop_awaiting(relay, window);
        self.forget_refusal(relay);
        self.stored.insert(relay);
    }

    pub(crate) fn note_refused(&mut self, relay: RelayIndex, window: &mut Window, reason: Reason) {
        self.stop_awaiting(relay, window);
        self.forget_refusal(relay);
        self.refused.insert(relay);
        if reason.code.is_temporary() {
            self.refused_for_now.insert(relay);
        }
        if reason.code == Code::NOT_HOME {
            self.denied_home.insert(relay);
        }
        self.reasons.push((relay, reason));
    }

    pub(crate) fn stop_awaiting(&mut self, relay: RelayIndex, window: &mut Window) {
        self.outdated.remove(relay);
        if self.awaited.remove(relay) {
            window.vacate(self.bytes_for(relay));
        }
    }

    /// Passes to another network, and takes up room in that one's `windows`.
    pub(crate) fn renumber(&mut self, renumbering: &Renumbering, windows: &mut [Window]) {
        // A relay that refused for now is asked again, since the change may be what it waited for.
        self.resend_if_answered(self.refused_for_now);
        self.refused = renumbering.apply(self.refused - self.refused_for_now);
        self.refused_for_now = RelaySet::EMPTY;
        self.denied_home = renumbering.apply(self.denied_home) & self.refused;
        self.reasons.retain_mut(|(relay, _)| {
            let stays = renumbering.staying().find(|&(old, _)| old == *relay);
            stays.map(|(_, new)| *relay = new).is_some() && self.refused.contains(*relay)
        });
        // A relay that joins may take a carrier's place. One that stays keeps its role, since a
        // relay refuses a round that it has stored in the other.
        self.carriers = renumbering.apply(self.carriers) | renumbering.joined();
        self.sent = renumbering.apply(self.sent);
        self.stored = renumbering.apply(self.stored);
        self.outdated = renumbering.apply(self.outdated);
        self.awaited = renumbering.apply(self.awaited);
        self.awaited.iter().for_each(|relay| windows[relay].occupy(self.bytes_for(relay)));
    }

    pub(crate) fn order(&self) -> u64 {
        self.order
    }

    pub(crate) fn body_len(&self) -> u64 {
        self.vote.header.body_len.into()
    }

    pub(crate) fn carriers(&self) -> RelaySet {
        self.carriers
    }

    pub(crate) fn awaited(&self) -> RelaySet {
        self.awaited
    }

    pub(crate) fn stored(&self) -> RelaySet {
        self.stored
    }

    pub(crate) fn refused(&self) -> RelaySet {
        self.refused
    }

    /// Why `relay` refused it, if it did.
    pub(crate) fn refusal(&self, relay: RelayIndex) -> Option<&Reason> {
        self.reasons.iter().find(|(by, _)| *by == relay).map(|(_, reason)| reason)
    }

    pub(crate) fn refused_for_now(&self) -> RelaySet {
        self.refused_for_now
    }

    pub(crate) fn denied_home(&self) -> RelaySet {
        self.denied_home
    }

    fn forget_refusal(&mut self, relay: RelayIndex) {
        self.refused_for_now.remove(relay);
        self.denied_home.remove(relay);
        self.refused.remove(relay);
        self.reasons.retain(|(by, _)| *by != relay);
    }

    /// The bytes of body that `relay` is given.
    fn bytes_for(&self, relay: RelayIndex) -> usize {
        if self.carriers.contains(relay) { self.vote.header.body_len as usize } else { 0 }
    }
}
