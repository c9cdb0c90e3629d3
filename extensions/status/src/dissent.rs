//! Adds up the records of dissent that an agent's inboxes keep. It takes no lock.

use std::{collections::BTreeMap, fs, io, path::Path, time::Duration};

use mirrornet_common::{Name, Network, NetworkId, PublicKey, Timestamp};
use mirrornet_receiver::dissent::{self, DissentCount, DissentRecord};

use crate::report::{Cause, DissentReport, Finding};

/// A record never ages. For this long, dissent says what a relay is doing now.
const RECENT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(crate) struct AgentDissent {
    records: Vec<DissentRecord>,
    /// The first thing that could not be read.
    pub problem: Option<Finding>,
}

impl AgentDissent {
    /// Reads the records in an agent's state directory. It blocks.
    pub(crate) fn read(state: &Path, network: NetworkId) -> Self {
        let mut all = Self::default();
        let inboxes = state.join("inboxes");
        let listed = match fs::read_dir(&inboxes) {
            Ok(listed) => listed,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return all,
            Err(error) => return Self { problem: Some(unreadable(&inboxes, &error)), ..all },
        };
        for inbox in listed.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
            match dissent::file::read(&inbox) {
                Ok(record) => all.records.extend(record.filter(|it| it.network() == network)),
                Err(error) => {
                    all.problem.get_or_insert(unreadable(&dissent::file::path(&inbox), &error));
                }
            }
        }
        all
    }

    /// Senders that have left the topology do not count.
    pub(crate) fn against(
        &self,
        relay: &PublicKey,
        network: &Network,
        now: Timestamp,
    ) -> Option<DissentReport> {
        let mut total = DissentCount::default();
        let mut senders = BTreeMap::<&Name, DissentCount>::new();
        let counts = self.records.iter().flat_map(|record| record.against(relay));
        for (sender, count) in counts.filter(|(sender, _)| network.agents.contains(*sender)) {
            total.merge(count);
            senders.entry(sender).or_default().merge(count);
        }
        (!senders.is_empty()).then(|| DissentReport {
            rounds: total.rounds,
            last: total.last,
            recent_senders: senders.values().filter(|count| now.since(count.last) < RECENT).count(),
            senders: senders.keys().map(|sender| sender.to_string()).collect(),
        })
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Finding {
    Finding::new(
        Cause::Dissent,
        format!("the record of dissent in {path:?} cannot be read: {error}"),
        "Dissent may be missing here. Run this as the user that the agent runs as.",
    )
}
