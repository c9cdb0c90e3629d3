//! The rules that a round must meet, however much room the relay has.

use mirrornet_common::{
    Body, Flags, Name, Network, Timestamp, Vote,
    frame::{Code, Reason},
    protection::Permit,
};

/// Checks a round that `agent` has put.
pub(crate) fn check_round(
    network: &Network,
    now: Timestamp,
    agent: &Name,
    vote: &Vote,
) -> Result<(), Reason> {
    let header = &vote.header;
    let limits = &network.limits;
    let (code, text) = if header.lane.sender != *agent {
        (Code::NOT_SENDER, format!("{agent} may not send as {}", header.lane.sender))
    } else if header.network != network.id {
        (Code::NETWORK, "the round is for another network".into())
    } else if header.suite < network.protection.suite() && !network.is_protection_implied {
        // Receivers would not take it. This is how its sender hears of that. With no line in
        // the topology, those that are not yet upgraded would.
        let mode = network.protection;
        let text = format!("its topology says `protection = \"{mode}\"`; the sender's must too");
        (Code::PROTECTION, text)
    } else if vote.body == Body::Stored {
        (Code::PROTOCOL, "a carrier must be given the body".into())
    } else if !network.agents.contains(&header.to.agent) {
        (Code::UNKNOWN_AGENT, format!("the relay's topology has no agent {}", header.to.agent))
    } else if let Some(why) = network.misrouted(&header.to.agent)
            // That is how an agent probes a relay of any set.
            && !(header.to.agent == *agent && header.flags.has(Flags::VOLATILE))
    {
        (Code::NOT_HOME, why)
    } else if let Some(why) = network.policy.objection(agent, &header.to.agent)
            // An agent's dead letters, and their way back, must always be open to it.
            && header.to.agent != *agent
            && !Permit::covers(network, header, now)
    {
        (Code::NOT_ALLOWED, why)
    } else if header.sent_at > now + limits.max_skew {
        let ahead = header.sent_at.since(now).as_secs();
        (Code::CLOCK, format!("the sender's clock is {ahead} s ahead of the relay's"))
    } else if header.expires_at + limits.max_skew < now {
        let ago = now.since(header.expires_at).as_secs();
        (Code::EXPIRY, format!("the round expired {ago} s ago by the relay's clock"))
    } else if header.expires_at > header.sent_at + limits.max_ttl {
        (Code::EXPIRY, format!("its ttl is over max_ttl ({} s)", limits.max_ttl.as_secs()))
    } else {
        return Ok(());
    };
    Err(Reason::new(code, text))
}
