//! Which agents a relay admits, and for how long.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{
    Card, Name, Network, PublicKey, SoftwareClaim, Timestamp,
    frame::{Code, Reason},
};

/// The part of a topology that a relay acts on. A new one applies to open connections too.
#[derive(Clone, Debug)]
pub struct AdmissionRules {
    /// The network of the relay's route set, with its limits.
    pub network: Arc<Network>,
    /// The agent that may connect with each key.
    pub keys: BTreeMap<PublicKey, Name>,
    /// Replaced keys whose time is over, so that their holders can be told.
    pub lapsed: BTreeMap<PublicKey, (Name, Timestamp)>,
    /// The cards that agents' claims must meet.
    pub cards: BTreeMap<Name, Card>,
    /// When the topology expired, if it has. Nobody is admitted then.
    pub expired: Option<Timestamp>,
}

impl AdmissionRules {
    pub(crate) fn new(network: Arc<Network>, keys: BTreeMap<PublicKey, Name>) -> Self {
        Self { network, keys, lapsed: BTreeMap::new(), cards: BTreeMap::new(), expired: None }
    }

    /// The agent that holds `key`, if it may be connected. In a reason's text, "it" is the relay.
    pub(crate) fn agent(
        &self,
        key: PublicKey,
        claim: &SoftwareClaim,
        now: Timestamp,
    ) -> Result<&Name, Reason> {
        if let Some(at) = self.expired {
            return Err(Reason::new(Code::TOPOLOGY, format!("its topology expired at {at}")));
        }
        let Some(agent) = self.keys.get(&key) else {
            let text = match self.lapsed.get(&key) {
                Some((agent, at)) => format!("{agent}'s previous key {key} expired at {at}"),
                None => format!("its topology does not list the key {key}"),
            };
            return Err(Reason::new(Code::UNLISTED_KEY, text));
        };
        match self.cards.get(agent).map(|card| claim.meets(card, now)) {
            Some(Err(why)) => Err(Reason::new(Code::CARD, format!("{agent}'s card {why}"))),
            _ => Ok(agent),
        }
    }

    /// Why a connection that was admitted as `agent` must end, if it must.
    pub(crate) fn objection(
        &self,
        agent: &Name,
        key: PublicKey,
        claim: &SoftwareClaim,
        now: Timestamp,
    ) -> Option<Reason> {
        let text = match self.agent(key, claim, now) {
            Ok(holder) if holder == agent => return None,
            _ if !self.network.agents.contains(agent) => {
                format!("{agent} is revoked: the relay's topology no longer lists it")
            }
            Ok(holder) => format!("its topology has given {agent}'s key to {holder}"),
            Err(reason) => return Some(reason),
        };
        Some(Reason::new(Code::UNLISTED_KEY, text))
    }
}
