//! What an agent tells Prometheus and health checks.

use std::{collections::BTreeMap, sync::Arc};

use mirrornet_common::{Name, Network, PublicKey, RouteKind};
use mirrornet_guard::Guard;
use mirrornet_metrics::{Page, Source, catalog};
use mirrornet_registry::Registry;
use mirrornet_transport::Via;

use crate::links::Links;

pub(crate) struct AgentMetrics {
    pub links: Arc<Links>,
    pub guard: Arc<Guard>,
    pub registry: Arc<Registry>,
}

impl Source for AgentMetrics {
    fn collect(&self, page: &mut Page) {
        self.report_links(page);
        for (outcome, messages) in self.links.roles.sender.counts().by_ending() {
            page.add(catalog::SENT, [outcome], messages);
        }
        self.report_inboxes(page);
        for (verdict, messages) in self.guard.verdicts() {
            page.add(catalog::VERDICTS, [verdict], messages);
        }
        // A quarantine that cannot be read has no size, rather than a false one of 0.
        if let Ok(held) = self.guard.count_held() {
            page.add(catalog::QUARANTINE, [], held);
        }
    }

    fn problem(&self) -> Option<String> {
        let network = self.links.roles.network();
        let up = self.connected(&network);
        let k = network.quorum.k();
        let needed = network.quorum.majority();
        (up < needed).then(|| format!("is connected to {up} of {k} relays, and needs {needed}"))
    }
}

impl AgentMetrics {
    /// While agents move between sets, a set can be in several homes. The worst counts.
    fn report_links(&self, page: &mut Page) {
        let mut relays = BTreeMap::new();
        let mut sets = BTreeMap::new();
        for network in self.links.linked_networks() {
            for (name, key) in network.sets().members().iter().map(|relay| network.relay(relay)) {
                relays.insert(name.clone(), self.links.pool().connection(key).map(|it| it.via));
            }
            let spare = self.connected(&network) as i64 - network.quorum.majority() as i64;
            let known = sets.entry(network.home().map(|home| home.set.clone())).or_insert(spare);
            *known = spare.min(*known);
        }
        let topology = &self.registry.current().topology;
        for relay in topology.relays() {
            let Some(&used) = relays.get(&relay.name) else { continue };
            let ways: &[Via] = match relay.kind {
                RouteKind::Mirror => &[Via::Quic, Via::Tcp],
                RouteKind::Nats => &[Via::Nats],
            };
            for &via in ways {
                page.add(catalog::LINK_UP, [relay.name.as_str(), via.label()], used == Some(via));
            }
        }
        for (set, spare) in sets {
            page.add(catalog::SPARE_FAULTS, [set.as_ref().map_or("", Name::as_str)], spare);
        }
    }

    fn report_inboxes(&self, page: &mut Page) {
        let network = self.links.roles.network();
        let counts = self.links.roles.receivers.counts();
        for (metric, count) in [
            (catalog::DELIVERED, counts.delivered),
            (catalog::ACKNOWLEDGED, counts.acknowledged),
            (catalog::REJECTED, counts.rejected),
            (catalog::EXPIRED, counts.expired),
            (catalog::REPEATED, counts.repeated),
            (catalog::SKIPPED, counts.skipped),
            (catalog::LATE, counts.late),
            (catalog::UNCONFIRMED, counts.unconfirmed),
            (catalog::FORGED, counts.forged),
            (catalog::UNREADABLE, counts.unreadable),
        ] {
            page.add(metric, [], count);
        }
        for relay in network.names(network.sets().members()) {
            let rounds = counts.dissent.get(&relay).copied().unwrap_or(0);
            page.add(catalog::DISSENT, [relay.as_str()], rounds);
        }
    }

    /// How many relays of a network's current route set are connected.
    fn connected(&self, network: &Network) -> usize {
        let is_up = |&relay: &PublicKey| self.links.pool().connection(relay).is_some();
        network.keys_of(network.quorum.members()).filter(is_up).count()
    }
}
