//! What an agent's inboxes have on record against each relay. It takes no lock.

use std::{collections::BTreeMap, fs, io, path::Path, time::Duration};

use mirrornet_common::{Name, Network, PublicKey, Timestamp};
use mirrornet_receiver::dissent::{self, DissentRecord};

use crate::{Cause, Dissent, Finding};

/// The record never ages. For this long, dissent says what a relay is doing now.
pub(crate) const RECENT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(crate) struct Record {
    dossiers: Vec<DissentRecord>,
    /// The first part of the record that could not be read.
    pub problem: Option<Finding>,
}

impl Record {
    /// It blocks.
    pub(crate) fn read(state: &Path, network: &Network) -> Self {
        let mut record = Self::default();
        let inboxes = state.join("inboxes");
        let listed = match fs::read_dir(&inboxes) {
            Ok(listed) => listed,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return record,
            Err(error) => return Self { problem: Some(unreadable(&inboxes, &error)), ..record },
        };
        for inbox in listed.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
            match dissent::file::read(&inbox) {
                Ok(read) => record.dossiers.extend(read.filter(|it| it.network() == network.id)),
                Err(error) => {
                    record.problem.get_or_insert(unreadable(&dissent::file::path(&inbox), &error));
                }
            }
        }
        record
    }

    /// Senders that have left the topology do not count.
    pub(crate) fn against(
        &self,
        relay: &PublicKey,
        network: &Network,
        now: Timestamp,
    ) -> Option<Dissent> {
        let mut rounds = 0u64;
        let mut senders = BTreeMap::<&Name, Timestamp>::new();
        let entries = self.dossiers.iter().flat_map(|dossier| dossier.against(relay));
        for (sender, entry) in entries.filter(|(sender, _)| network.agents.contains(*sender)) {
            rounds = rounds.saturating_add(entry.rounds);
            let last = senders.entry(sender).or_default();
            *last = entry.last.max(*last);
        }
        Some(Dissent {
            rounds,
            last: *senders.values().max()?,
            recent_senders: senders.values().filter(|&&last| now.since(last) < RECENT).count(),
            senders: senders.into_keys().map(Name::to_string).collect(),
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
