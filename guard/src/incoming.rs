//! A received message, together with what the guard has established about it.

use mirrornet_common::{
    Address, Arrival, Name, Network, Payload, labels::Tier, labels_mut, unshare_payload,
};

use crate::decision::Finding;

/// A message on its way to the application. A sender can set nothing here but the [`Arrival`].
#[derive(Clone, Debug)]
pub struct Incoming {
    pub(crate) arrival: Arrival,
    pub(crate) tier: Tier,
    pub(crate) is_awaited_reply: bool,
    pub(crate) findings: Vec<Finding>,
    pub(crate) stage: Stage,
}

/// What the guard last did with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It has not been handed to the application yet.
    New,
    /// It could not be screened or held. If it has findings, only the holding is left to do.
    Deferred,
    /// It has been let through once, so a further pass is not recorded.
    Delivered,
    /// It was read from the quarantine. Its sender had its receipt when it was held.
    Released,
}

impl Incoming {
    /// A message that nobody asked for. Until it is rated, its sender has the default tier.
    pub fn new(arrival: Arrival) -> Self {
        let tier = lowest_tier(arrival.payload(), Tier::default());
        Self { arrival, tier, is_awaited_reply: false, findings: Vec::new(), stage: Stage::New }
    }

    /// The answer to a request that this agent made of its sender, who may give that even if it may
    /// not write unasked. Only the agent's own record of its requests can tell, and no header can.
    pub fn awaited_reply(arrival: Arrival) -> Self {
        Self { is_awaited_reply: true, ..Self::new(arrival) }
    }

    /// The message as the receiver accepted it.
    pub fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// Its effective tier, as it was last rated.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// What checks had against it.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Whether it comes from the quarantine, and no longer from the relays.
    pub fn was_held(&self) -> bool {
        self.stage == Stage::Released
    }

    /// Whether refusing it may end in a rejection. A dead letter that is being retried must become
    /// a dead letter again instead: its first sender is long gone, so it would be lost in silence.
    pub fn may_be_rejected(&self) -> bool {
        self.arrival.original().is_none()
    }

    /// Works out its effective tier under `network`.
    pub fn rate(&mut self, network: &Network) {
        let sender = self.arrival.sender().clone();
        self.tier = rate(self.arrival.payload_mut(), &sender, network);
    }

    /// Gives its payload memory of its own, so that keeping it does not keep its whole round.
    pub fn unshare(&mut self) {
        unshare_payload(self.arrival.payload_mut());
    }

    /// The name of the inbox that is handing it over.
    pub(crate) fn inbox(&self) -> Option<&Name> {
        self.arrival.to().inbox.as_ref().filter(|_| !(self.was_held() && self.is_awaited_reply))
    }

    /// The inbox that it goes to when it is released. A reply goes to the agent's own address,
    /// because the inbox for replies lasts only as long as its process.
    pub(crate) fn release_address(&self) -> Address {
        let to = self.arrival.to();
        if self.is_awaited_reply { to.agent.clone().into() } else { to.clone() }
    }
}

/// Returns the effective tier of a payload that has come from `sender`, by the receiver's own
/// topology. Nothing that a sender claims can raise it.
///
/// Where that declares tiers, the sender joins the payload's sources, and each agent among them
/// counts for the lower of what is claimed and what the topology says.
pub fn rate(payload: &mut Payload, sender: &Name, network: &Network) -> Tier {
    if network.policy.has_tiers() {
        let provenance = &mut labels_mut(payload).provenance;
        let named: Vec<Name> = provenance.agents().chain([sender]).cloned().collect();
        for agent in named {
            let tier = network.tier_of(&agent);
            provenance.add_agent(agent, tier);
        }
    }
    lowest_tier(payload, network.tier_of(sender))
}

/// The lower of a sender's tier and that of the payload's least trusted source.
fn lowest_tier(payload: &Payload, sender: Tier) -> Tier {
    payload.sources().first().map_or(sender, |lowest| lowest.tier().min(sender))
}
