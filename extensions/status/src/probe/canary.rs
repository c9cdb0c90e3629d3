//! The rounds that an agent sends to itself through one relay, to see what comes back.

use std::time::Duration;

use mirrornet_common::{
    Address, Content, Flags, HeaderFields, Keyring, LaneId, LaneKey, Name, Network, Payload,
    Protection, Receipt, Timestamp, Verdict, Vote,
    body::Builder,
    protection::{LaneSeal, Permit, SigningIdentity},
};
use rand::RngExt;

/// How long a canary lives if its receipt is lost.
const TTL: Duration = Duration::from_secs(60);

/// Makes the canaries for one relay. Each is the only message of a lane.
pub(super) struct CanaryFactory {
    network: Network,
    identity: SigningIdentity,
    /// No other relay learns this inbox. If one did, it could have a faulty agent write there, and
    /// this relay would seem to have invented the round.
    address: Address,
    first_lane: u128,
    made: u128,
}

impl CanaryFactory {
    /// `seed` must be secret, random and never used again.
    pub(crate) fn new(network: &Network, agent: &Name, keys: &Keyring, seed: [u8; 32]) -> Self {
        let mut identity = SigningIdentity::new(keys, seed);
        let (inbox, first_lane): (u128, _) = identity.rng().random();
        let inbox = format!("status.{inbox:032x}").parse().expect("it is a valid name");
        // Padding would hide nothing, since the header shows what a canary is.
        let network = Network { cloak: Default::default(), ..network.clone() };
        let address = Address { agent: agent.clone(), inbox: Some(inbox) };
        Self { network, identity, address, first_lane, made: 0 }
    }

    /// Where the canaries are sent.
    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    /// A volatile round with its body, protected as the topology asks. It is never opened, so it
    /// has no shares.
    pub(crate) fn make(&mut self, now: Timestamp) -> Vote {
        let network = &self.network;
        let agent = &self.address.agent;
        let id = LaneId(self.first_lane.wrapping_add(self.made));
        self.made += 1;
        let expires_at = now + TTL.min(network.limits.max_ttl);
        let is_barred = network.policy.obstacle(agent, agent).is_some();
        let permit = is_barred
            .then(|| Permit::new(&self.identity, network, agent, &self.address, expires_at));
        let fields = HeaderFields {
            flags: Flags::VOLATILE,
            suite: 0,
            key_id: 0,
            network: network.id,
            lane: LaneKey { id, sender: agent.clone() },
            to: self.address.clone(),
            first: 0,
            count: 1,
            part: 0,
            parts: 1,
            body_len: 0,
            sent_at: now,
            expires_at,
            after: None,
            extensions: permit.iter().map(|permit| permit.round_extension()).collect(),
        };
        let text = format!(r#"{{"canary":"{id}","number":{}}}"#, self.made);
        let mut body = Builder::with_capacity(text.len());
        body.push(&Content::from(Payload::json(&text).expect("it is JSON")));
        let body = body.finish();
        let mut protected = || {
            LaneSeal::default().protect(&mut self.identity, network, fields.clone(), body.clone())
        };
        // An agent that has left the topology has no key to seal to. The relay then refuses it.
        let protected = (network.protection != Protection::Quorum).then(&mut protected).flatten();
        protected.map_or_else(|| Vote::carrying(fields, body), |(vote, _)| vote)
    }

    /// Whether a lane is that of a canary, however long ago it was made.
    pub(crate) fn has_made(&self, lane: &LaneKey) -> bool {
        lane.sender == self.address.agent && lane.id.0.wrapping_sub(self.first_lane) < self.made
    }

    /// What makes the relay forget a canary. Relays do not read a receipt's proof, so it has none.
    pub(crate) fn receipt(&self, lane: &LaneKey) -> Receipt {
        Receipt {
            lane: lane.clone(),
            to: self.address.clone(),
            numbers: 0..1,
            verdict: Verdict::Accepted,
            authenticator: Default::default(),
        }
    }
}
