//! Works out a payload's effective tier, which nothing that a sender claims can raise.

use mirrornet_common::{Name, Network, Payload, labels::Tier, labels_mut};

/// Returns the effective tier of a payload that has come from `sender`, by the receiver's own
/// topology.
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
pub(crate) fn lowest_tier(payload: &Payload, sender: Tier) -> Tier {
    payload.sources().first().map_or(sender, |lowest| lowest.tier().min(sender))
}
