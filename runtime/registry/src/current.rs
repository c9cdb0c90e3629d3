//! The topology in force, as of one time, and what in it has expired or soon will.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{Name, Timestamp};
use mirrornet_topology::{Deployment, Topology, TopologyError};
use mirrornet_transport::AdmissionRules;

/// How long before a topology or a card expires the warnings start.
const WARNING_PERIOD: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// A topology that a node has accepted. Another takes its place when a key, a card, a previous
/// home or the topology itself expires.
#[derive(Clone, Debug)]
pub struct CurrentTopology {
    /// The file, or the later revision that the node has received.
    pub topology: Arc<Topology>,
    /// What the topology means at this time.
    pub deployment: Deployment,
    /// Whether the node pins operators, and so enforces the topology's expiry.
    pub is_pinned: bool,
    at: Timestamp,
}

impl CurrentTopology {
    pub(crate) fn new(
        topology: Arc<Topology>,
        is_pinned: bool,
        allow_unsafe: bool,
        at: Timestamp,
    ) -> Result<Self, TopologyError> {
        Ok(Self { deployment: topology.deploy_at(allow_unsafe, at)?, topology, is_pinned, at })
    }

    /// Whom `relay` admits.
    pub fn admission_rules(&self, relay: &Name) -> AdmissionRules {
        let agents = self.topology.agents();
        let lapsed = agents.iter().flat_map(|agent| {
            let over = agent.previous_keys.iter().filter(|old| old.connects_until <= self.at);
            over.map(|old| (old.key, (agent.name.clone(), old.connects_until)))
        });
        let cards = agents.iter().filter_map(|it| Some((it.name.clone(), it.card.clone()?)));
        AdmissionRules {
            network: self.deployment.network_for(relay),
            keys: self.deployment.agent_keys().clone(),
            lapsed: lapsed.collect(),
            cards: cards.collect(),
            expired: self.expired(),
        }
    }

    /// Logs the warnings of expiry that concern the node `name`.
    pub(crate) fn log_warnings(&self, name: &Name, now: Timestamp) {
        if let Some(expiry) = self.expires().and_then(|at| expiry_warning("the topology", at, now))
        {
            if self.expired().is_some() {
                tracing::error!("{expiry}, and {name} carries nothing until it has the next one");
            } else {
                tracing::warn!("{expiry}: `mirror topology sign` makes the next revision");
            }
        }
        let card = self.topology.agent(name).and_then(|agent| agent.card.as_ref()?.expires);
        let what = format!("{name}'s card");
        if let Some(expiry) = card.and_then(|at| expiry_warning(&what, at.into(), now)) {
            tracing::warn!("{expiry}: `mirror topology card {name} --expires-in` renews it");
        }
    }

    /// When this stops describing the topology.
    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines().filter(|&deadline| deadline > self.at).min()
    }

    /// When this began to describe the topology. A clock that was ahead may be set back before that.
    pub(crate) fn last_deadline(&self) -> Option<Timestamp> {
        self.deadlines().filter(|&deadline| deadline <= self.at).max()
    }

    /// Whether no deadline lies between this and `time`.
    pub(crate) fn is_valid_at(&self, time: Timestamp) -> bool {
        self.deadlines().all(|deadline| (deadline <= self.at) == (deadline <= time))
    }

    fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let agents = self.topology.agents();
        let keys = agents.iter().flat_map(|agent| &agent.previous_keys);
        let keys = keys.flat_map(|old| [old.connects_until, old.until]);
        let cards = agents.iter().filter_map(|agent| agent.card.as_ref()?.expires);
        let homes = agents.iter().filter_map(|agent| Some(agent.previous_home.as_ref()?.until));
        keys.chain(homes).chain(cards.map(Timestamp::from)).chain(self.expires())
    }

    pub(crate) fn expires(&self) -> Option<Timestamp> {
        self.topology.expires().filter(|_| self.is_pinned)
    }

    pub(crate) fn expired(&self) -> Option<Timestamp> {
        self.expires().filter(|&expires| expires <= self.at)
    }
}

/// A warning that `what` has expired or soon will.
pub fn expiry_warning(what: &str, expires: Timestamp, now: Timestamp) -> Option<String> {
    let left = expires.since(now).as_secs();
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (unit, noun) = units.into_iter().find(|(unit, _)| left >= 2 * unit).unwrap_or((1, "s"));
    let about = format!("{} {noun}", (left + unit / 2) / unit);
    match expires <= now {
        true => Some(format!("{what} expired at {expires}")),
        false => (left < WARNING_PERIOD.as_secs())
            .then(|| format!("{what} expires in {about}, at {expires}")),
    }
}
