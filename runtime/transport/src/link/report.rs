//! What a link tells its handler, those who watch it, and the log.

use std::time::Duration;

use mirrornet_common::Timestamp;
use tokio::time::Instant;

use super::{Link, Memory, attempt::Greeted};
use crate::{ConnectionInfo, LinkState, now};

/// The least time between two logged falls to TCP, since a relay can choose how often it causes one.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

impl Link {
    /// Tells the handler that the link is up or down, and then those who watch.
    pub(super) fn publish(&self, state: LinkState) {
        let name = &self.route.name;
        let voice = self.voice.lock();
        let Some(handler) = &*voice else { return };
        if let LinkState::Down(outage) = &state {
            handler.handle_down(self.index, outage);
            tracing::debug!("{name} {outage}");
        } else {
            handler.handle_up(self.index);
            tracing::debug!("{name} is connected");
        }
        self.shared.states.send_if_modified(|states| {
            let changed = states[self.index] != state;
            states[self.index] = state;
            changed
        });
    }

    pub(super) fn enter_contact(&self, contact: ConnectionInfo) {
        let Some(handler) = &*self.voice.lock() else { return };
        if let Some(offset) = contact.clock_offset_ms {
            let now = now();
            let clock = Timestamp(now.wall.0.saturating_add_signed(offset));
            self.shared.clocks.lock().insert(self.index, (clock, now.tick));
            handler.handle_clock(self.index, clock);
        } else {
            self.shared.clocks.lock().remove(&self.index);
        }
        self.shared.contacts.lock().insert(self.index, contact);
    }

    pub(super) fn revise_contact(&self, revise: impl FnOnce(&mut ConnectionInfo)) {
        if let Some(_still_heard) = &*self.voice.lock() {
            self.shared.contacts.lock().get_mut(&self.index).map(revise);
        }
    }

    pub(super) fn log_path(&self, contact: &ConnectionInfo, memory: &mut Memory) {
        let name = &self.route.name;
        match (&contact.udp, &mut memory.logged) {
            (None, Some((_, lasts @ true))) => {
                *lasts = false;
                tracing::info!(event = "transport", relay = %name, transport = "quic", "{name} is reached over QUIC again");
            }
            (Some(_), Some((at, lasts))) if *lasts || at.elapsed() < LOG_INTERVAL => {}
            (Some(udp), logged) => {
                *logged = Some((Instant::now(), true));
                tracing::info!(event = "transport", relay = %name, transport = "tcp", "{name} is reached over TCP, since over UDP it {udp}");
            }
            (None, _) => {}
        }
    }

    pub(super) fn warn_of_other_topology(&self, greeted: &mut Greeted) -> bool {
        let ours = &self.shared.network().limits;
        let theirs = &greeted.theirs;
        let quotas = [
            ("max_message", theirs.max_message, ours.max_message),
            ("mailbox_rounds", theirs.mailbox_rounds, ours.mailbox_rounds),
            ("mailbox_bytes", theirs.mailbox_bytes, ours.mailbox_bytes),
        ];
        let differences: Vec<_> = quotas
            .iter()
            .filter(|(_, theirs, ours)| theirs != ours)
            .map(|(key, theirs, ours)| format!("limits.{key} is {theirs} there and {ours} here"))
            .chain(greeted.exchange.disagreement())
            .collect();
        if !differences.is_empty() {
            let name = &self.route.name;
            let differences = differences.join(", ");
            tracing::warn!("{name} has another copy of the topology: {differences}");
        }
        !differences.is_empty()
    }
}
