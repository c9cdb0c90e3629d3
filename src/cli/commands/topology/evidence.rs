//! What receivers have on record against each relay, gathered from their state directories.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use mirrornet_common::{Name, NetworkId};
use mirrornet_receiver::dissent::{self, DissentCount};
use mirrornet_topology::Topology;

use crate::cli::{
    failure::{Failure, Result},
    words,
};

/// The most senders that a finding names.
const MAX_NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct Evidence {
    /// How many state directories were read.
    pub sources: u64,
    relays: BTreeMap<Name, BTreeMap<Name, DissentCount>>,
}

impl Evidence {
    /// Reads the agents' state directories `dirs`, or if there are none, those beside the topology.
    /// Only what is on record against a relay's present key counts, and only on the traffic of
    /// agents that are still listed.
    pub(crate) fn gather(topology: &Topology, dirs: &[PathBuf]) -> Result<Self> {
        let mut evidence = Self::default();
        let beside = topology.agents().iter().map(|agent| topology.state_dir(&agent.name));
        let beside: Vec<_> =
            beside.filter(|dir| dirs.is_empty() && inboxes(dir).is_dir()).collect();
        for dir in dirs.iter().chain(&beside) {
            let listed =
                fs::read_dir(inboxes(dir)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let listed = listed.map_err(|error| {
                Failure::usage(format!("cannot read {:?}: {error}", inboxes(dir)))
                    .note("--evidence takes the state directory of an agent that has received.")
            })?;
            for inbox in listed.iter().map(|entry| entry.path()).filter(|path| path.is_dir()) {
                evidence.add(topology, &inbox)?;
            }
            evidence.sources += 1;
        }
        Ok(evidence)
    }

    /// On how many senders' traffic a relay has dissented.
    pub(crate) fn senders_against(&self, relay: &Name) -> usize {
        self.relays.get(relay).map_or(0, BTreeMap::len)
    }

    /// A sentence about each relay that has dissented.
    pub(crate) fn findings(&self) -> impl Iterator<Item = String> {
        self.relays.iter().map(|(relay, senders)| {
            let rounds = senders.values().fold(0, |sum: u64, e| sum.saturating_add(e.rounds));
            let last = senders.values().map(|entry| entry.last).max().unwrap_or_default();
            let more = senders.len().checked_sub(MAX_NAMED).filter(|&more| more > 0);
            let names = senders.keys().take(MAX_NAMED).map(Name::to_string);
            let names = words::list(names.chain(more.map(|more| format!("{more} more"))));
            let rounds = words::count(rounds, "round");
            format!("{relay} dissented on {rounds} from {names}, last at {last}.")
        })
    }

    fn add(&mut self, topology: &Topology, inbox: &Path) -> Result {
        let path = dissent::file::path(inbox);
        let unusable = |why: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot use the record of dissent in {path:?}: {why}"))
                .note("Leave it out with --evidence, or name the relay with --retire.")
        };
        let Some(record) = dissent::file::read(inbox).map_err(|error| unusable(&error))? else {
            return Ok(());
        };
        if Some(record.network()) != topology.network().map(NetworkId::of) {
            return Err(unusable(&"it is another network's"));
        }
        for relay in topology.relays().iter().filter(|relay| !relay.retired) {
            let entries = relay.key.iter().flat_map(|key| record.against(key));
            for (sender, entry) in entries.filter(|(sender, _)| topology.agent(sender).is_some()) {
                let senders = self.relays.entry(relay.name.clone()).or_default();
                senders.entry(sender.clone()).or_default().merge(entry);
            }
        }
        Ok(())
    }
}

fn inboxes(state: &Path) -> PathBuf {
    state.join("inboxes")
}
