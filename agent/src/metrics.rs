//! What an agent tells Prometheus and health checks.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use mirrornet_common::{Name, Network};
use mirrornet_guard::Guard;
use mirrornet_metrics::{Exporter, Page, Port, Source, catalog};
use mirrornet_registry::Registry;
use mirrornet_topology::RelayKind;
use mirrornet_transport::{LinkState, Links, Via};

use crate::{Agent, swap::Wiring};

impl Agent {
    /// Where the agent serves [metrics](crate::AgentBuilder::metrics), if it was asked to.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.exporter.as_deref().map(Exporter::address)
    }

    /// Serves the metrics of something that runs on this agent along with its own.
    #[doc(hidden)]
    pub fn add_metrics(&self, source: Arc<dyn Source>) {
        self.exporter.as_ref().inspect(|exporter| exporter.add(self.name().clone(), source));
    }

    pub(crate) fn serve_metrics(&mut self, port: Port) {
        let meter = Meter {
            wiring: self.wiring.clone(),
            guard: self.guard.clone(),
            registry: self.registry.clone(),
        };
        let sources: [Arc<dyn Source>; 2] = [Arc::new(meter), self.registry.clone()];
        let sources = sources.map(|source| (self.name().clone(), source));
        self.exporter = Some(Exporter::start(port, sources.into()).into());
    }

    /// Frees the port, so that another agent can have it at once.
    pub(crate) async fn stop_metrics(&self) {
        if let Some(exporter) = &self.exporter {
            exporter.close().await;
        }
    }
}

struct Meter {
    wiring: Arc<Wiring>,
    guard: Arc<Guard>,
    registry: Arc<Registry>,
}

impl Source for Meter {
    fn collect(&self, page: &mut Page) {
        self.report_links(page);
        for (outcome, messages) in self.wiring.switch.sender.counts().by_ending() {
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
        let network = self.wiring.switch.network();
        let up = connected(&network, &self.wiring.links);
        let k = network.quorum.k();
        let needed = network.quorum.majority();
        (up < needed).then(|| format!("is connected to {up} of {k} relays, and needs {needed}"))
    }
}

impl Meter {
    /// While agents move between sets, a relay or a set can be linked to twice. The worse counts.
    fn report_links(&self, page: &mut Page) {
        let far = self.wiring.all_far();
        let far = far.iter().map(|far| (far.logbook().network(), &far.links));
        let mut relays = BTreeMap::new();
        let mut sets = BTreeMap::new();
        for (network, links) in far.chain([(self.wiring.switch.network(), &self.wiring.links)]) {
            for relay in network.sets().members().iter() {
                let via = links.contact(relay).map(|contact| contact.via);
                let known = relays.entry(network.relays[relay].clone()).or_insert(via);
                *known = known.and(via);
            }
            let spare = connected(&network, links) as i64 - network.quorum.majority() as i64;
            let set = network.homes.as_ref().map(|homes| homes.here.set.clone());
            let known = sets.entry(set).or_insert(spare);
            *known = spare.min(*known);
        }
        let topology = &self.registry.current().topology;
        let brokers = topology.relays().iter().filter(|relay| relay.kind != RelayKind::Mirror);
        let brokers: Vec<_> = brokers.map(|relay| &relay.name).collect();
        for (relay, used) in relays {
            let ways: &[Via] =
                if brokers.contains(&&relay) { &[Via::Broker] } else { &[Via::Quic, Via::Tcp] };
            for &via in ways {
                page.add(catalog::LINK_UP, [relay.as_str(), via.label()], used == Some(via));
            }
        }
        for (set, spare) in sets {
            page.add(catalog::SPARE_FAULTS, [set.as_ref().map_or("", Name::as_str)], spare);
        }
    }

    fn report_inboxes(&self, page: &mut Page) {
        let network = self.wiring.switch.network();
        let counts = self.wiring.switch.receivers.counts();
        for (metric, count) in [
            (catalog::DELIVERED, counts.delivered),
            (catalog::ACKNOWLEDGED, counts.acknowledged),
            (catalog::REJECTED, counts.rejected),
            (catalog::EXPIRED, counts.expired),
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
}

/// How many relays of the current route set are connected.
fn connected(network: &Network, links: &Links) -> usize {
    let states = links.states();
    network.quorum.members().iter().filter(|&r| states.get(r) == Some(&LinkState::Up)).count()
}
