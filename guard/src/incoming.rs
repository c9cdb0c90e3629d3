//! A received message, together with what the guard has established about it.

use mirrornet_common::{
    Address, Arrival, Format, Headers, IdempotencyKey, Name, Network, Payload, labels::Tier,
    labels_mut, unshare_payload,
};

use crate::{decision::Finding, headers, stream::StreamHistory};

/// A message on its way to the application. A sender can set nothing here but the [`Arrival`].
#[derive(Clone, Debug)]
pub struct Incoming {
    pub(crate) arrival: Arrival,
    pub(crate) tier: Tier,
    pub(crate) is_awaited_reply: bool,
    pub(crate) findings: Vec<Finding>,
    pub(crate) stage: Stage,
    /// The headers that the application gets in place of its own, if its agent has contracts.
    pub(crate) contract_headers: Option<Box<Headers>>,
    /// What came before it, while it is a chunk that is being judged.
    pub(crate) earlier: Option<Box<StreamHistory>>,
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
        Self {
            arrival,
            tier,
            is_awaited_reply: false,
            findings: Vec::new(),
            stage: Stage::New,
            contract_headers: None,
            earlier: None,
        }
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

    /// The headers that the application may see.
    pub fn headers(&self) -> &Headers {
        self.contract_headers.as_deref().unwrap_or_else(|| self.arrival.headers())
    }

    /// Its idempotency key, if the application may see that. No contract can vouch for one.
    pub fn idempotency_key(&self) -> Option<&IdempotencyKey> {
        self.arrival.key().filter(|_| self.contract_headers.is_none())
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

    /// What it counts towards `max_size`.
    pub(crate) fn size(&self) -> u64 {
        (self.arrival.payload().bytes().len() + headers::size(&self.arrival)) as u64
    }

    /// If it is a chunk, its payload after those of the chunks before it.
    pub(crate) fn joined(&self) -> Option<Payload> {
        self.earlier.as_ref()?.join(self)
    }

    /// The message to put in quarantine. A chunk is held as the checks saw it, since one token
    /// would tell its reviewer nothing.
    pub(crate) fn for_review(&self) -> Self {
        let mut held = self.clone();
        if let Some(mut joined) = self.joined() {
            let own = self.arrival.payload();
            let piece = if own.format() == Format::Json {
                // Each value met its contract, and the array of them does not.
                labels_mut(&mut joined).kind = None;
                "value".into()
            } else {
                format!("{} bytes", own.bytes().len())
            };
            let why = format!("a stream ended here, and its reader got all but the last {piece}");
            held.findings.push(Finding::new("stream", &why));
            *held.arrival.payload_mut() = joined;
        }
        held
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
