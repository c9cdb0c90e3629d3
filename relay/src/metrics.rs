//! What a relay counts, and how that is reported.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use antidote::Mutex;
use mirrornet_common::{Network, frame::Code};
use mirrornet_metrics::{Histogram, Page, catalog};
use mirrornet_transport::{ConnectionCounts, Via};

use crate::{depths::Totals, quota::Usage};

/// A write that has taken this long counts as a failure of the disk for as long as it lasts.
const HUNG: Duration = Duration::from_secs(30);
const SYNC_SECONDS: [f64; 10] = [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

const CONNECTION_REFUSALS: &[(Code, &str)] = &[
    (Code::VERSION, "version"),
    (Code::NETWORK, "network"),
    (Code::UNLISTED_KEY, "unlisted_key"),
    (Code::CLOCK, "clock"),
    (Code::CONNECTIONS, "connections"),
    (Code::PROTOCOL, "protocol"),
    (Code::BACKLOG, "unread"),
    (Code::CARD, "card"),
    (Code::TOPOLOGY, "topology_expired"),
];
const ROUND_REFUSALS: &[(Code, &str)] = &[
    (Code::NETWORK, "network"),
    (Code::CLOCK, "clock"),
    (Code::PROTOCOL, "protocol"),
    (Code::NOT_SENDER, "not_sender"),
    (Code::UNKNOWN_AGENT, "unknown_agent"),
    (Code::EXPIRY, "expiry"),
    (Code::CONFLICT, "conflict"),
    (Code::PROTECTION, "protection"),
    (Code::NOT_ALLOWED, "not_allowed"),
    (Code::PURGED, "purged"),
    (Code::NOT_HOME, "not_home"),
    (Code::MAILBOX_FULL, "mailbox_full"),
    (Code::RELAY_FULL, "relay_full"),
    (Code::RATE, "rate"),
    (Code::DISK, "disk"),
];

/// What the state machine has done since it started.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub taken: u64,
    pub votes: u64,
    /// By code.
    refused: BTreeMap<u16, u64>,
}

impl Counts {
    pub(crate) fn note_refusal(&mut self, code: Code) {
        *self.refused.entry(code.0).or_default() += 1;
    }
}

/// The rounds that have gone since it started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Removals {
    pub settled: u64,
    pub expired: u64,
    pub expired_messages: u64,
}

/// A relay's numbers at one moment. Its size does not depend on what the relay stores.
#[derive(Debug)]
pub struct RelayStats {
    pub(crate) counts: Counts,
    pub(crate) removals: Removals,
    pub(crate) usage: Usage,
    pub(crate) waiting: Totals,
    pub(crate) network: Arc<Network>,
}

impl RelayStats {
    pub(crate) fn report(&self, page: &mut Page) {
        let counts = &self.counts;
        let usage = &self.usage;
        let limits = &self.network.limits;
        page.add(catalog::ROUNDS_TAKEN, [], counts.taken);
        page.add(catalog::ROUNDS_SETTLED, [], self.removals.settled);
        page.add(catalog::ROUNDS_EXPIRED, [], self.removals.expired);
        page.add(catalog::EXPIRED_UNREAD, [], self.removals.expired_messages);
        page.add(catalog::VOTES, [], counts.votes);
        for (reason, count) in by_reason(ROUND_REFUSALS, &counts.refused) {
            page.add(catalog::ROUNDS_REFUSED, [reason], count);
        }
        page.add(catalog::WAITING, [], self.waiting.messages);
        page.add(catalog::WAITING_AGE, [], self.waiting.age.as_secs());
        page.add(catalog::WAITING_DEAD_LETTERS, [], self.waiting.dead_letters);
        page.add(catalog::BACKLOG_ROUNDS, [], usage.rounds);
        page.add(catalog::BACKLOG_LIMIT_ROUNDS, [], limits.relay_rounds);
        page.add(catalog::BACKLOG_BYTES, ["disk"], usage.disk);
        page.add(catalog::BACKLOG_LIMIT_BYTES, ["disk"], limits.relay_bytes);
        page.add(catalog::BACKLOG_BYTES, ["memory"], usage.memory);
        page.add(catalog::BACKLOG_LIMIT_BYTES, ["memory"], limits.volatile_bytes);
        page.add(catalog::CONNECTIONS_LIMIT, [], limits.connections);
    }
}

pub(crate) fn report_connections(count: &ConnectionCounts, page: &mut Page) {
    for via in [Via::Quic, Via::Tcp] {
        page.add(catalog::CONNECTIONS, [via.label()], count.open.get(&via).copied().unwrap_or(0));
    }
    let coded = by_reason(CONNECTION_REFUSALS, &count.refused);
    for (reason, count) in coded.chain([("handshake", count.failed_handshakes)]) {
        page.add(catalog::CONNECTIONS_REFUSED, [reason], count);
    }
}

/// Every reason is there from the start, since Prometheus sees no increase in a first sample.
fn by_reason(
    reasons: &'static [(Code, &'static str)],
    counts: &BTreeMap<u16, u64>,
) -> impl Iterator<Item = (&'static str, u64)> {
    let name = |code| reasons.iter().find(|(known, _)| known.0 == code).map_or("other", |it| it.1);
    let counted = counts.iter().map(move |(&code, &count)| (name(code), count));
    reasons.iter().map(|&(_, reason)| (reason, 0)).chain(counted)
}

/// How the disk is doing, as its threads see it.
#[derive(Debug)]
pub(crate) struct DiskMeter {
    state: Mutex<DiskHealth>,
    syncs: Histogram,
}

#[derive(Clone, Copy, Debug, Default)]
struct DiskHealth {
    read_errors: u64,
    write_errors: u64,
    failing: bool,
    writing_since: Option<Instant>,
}

impl DiskMeter {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::default(), syncs: Histogram::new(SYNC_SECONDS) }
    }

    /// Times a commit.
    pub(crate) fn commit<E>(&self, commit: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let began = Instant::now();
        self.state.lock().writing_since = Some(began);
        let result = commit();
        let mut disk = self.state.lock();
        disk.writing_since = None;
        match result {
            Ok(()) => self.syncs.observe(began.elapsed().as_secs_f64()),
            Err(_) => disk.write_errors += 1,
        }
        result
    }

    pub(crate) fn note_read_error(&self) {
        self.state.lock().read_errors += 1;
    }

    pub(crate) fn set_failing(&self, failing: bool) {
        self.state.lock().failing = failing;
    }

    pub(crate) fn problem(&self, now: Instant) -> Option<String> {
        let disk = *self.state.lock();
        match disk.writing_since.map(|since| now.saturating_duration_since(since)) {
            Some(took) if took >= HUNG => {
                Some(format!("has been waiting {} s for its disk", took.as_secs()))
            }
            _ => disk.failing.then(|| "cannot write to its disk".into()),
        }
    }

    pub(crate) fn report(&self, page: &mut Page) {
        let disk = *self.state.lock();
        page.add(catalog::DISK_FAILING, [], self.problem(Instant::now()).is_some());
        page.add(catalog::DISK_ERRORS, ["read"], disk.read_errors);
        page.add(catalog::DISK_ERRORS, ["write"], disk.write_errors);
        page.add_histogram(catalog::DISK_SYNC, &self.syncs);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_hangs_is_a_problem_until_it_ends() {
        let meter = DiskMeter::new();
        let commit = meter.commit(|| {
            let began = meter.state.lock().writing_since.unwrap();
            assert_eq!(meter.problem(began + HUNG / 2), None);
            assert_eq!(meter.problem(began + HUNG).unwrap(), "has been waiting 30 s for its disk");
            Ok::<(), ()>(())
        });
        assert_eq!((commit, meter.problem(Instant::now() + HUNG)), (Ok(()), None));
    }
}
