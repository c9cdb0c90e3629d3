//! Every metric there is. Dashboards and alerts rest on these names, so none is ever changed.
//!
//! A label's values are fixed words, or names from the node's own topology. Nothing that a peer
//! chooses may be one.

use prometheus_client::metrics::MetricType;

/// A metric that has `N` labels besides `node`.
pub struct Metric<const N: usize>(pub(crate) &'static Descriptor);

/// What a scrape says about a metric, besides its values.
#[derive(Debug)]
#[non_exhaustive]
pub struct Descriptor {
    /// As Prometheus has it, with the `_total` of a counter.
    pub name: &'static str,
    /// Whether it is a counter, a gauge or a histogram.
    pub kind: MetricType,
    /// The names of its labels, besides `node`.
    pub labels: &'static [&'static str],
    /// One sentence on what it counts.
    pub help: &'static str,
}

macro_rules! catalog {
    ($($id:ident: $kind:ident $name:literal [$($label:literal),*] $help:literal;)*) => {
        $(
            #[doc = $help]
            pub const $id: Metric<{ <[&str]>::len(&[$($label),*]) }> = Metric(&Descriptor {
                name: $name,
                kind: MetricType::$kind,
                labels: &[$($label),*],
                help: $help,
            });
        )*
        /// Every metric, in the order in which a scrape gives them.
        pub const ALL: &[&Descriptor] = &[$($id.0),*];
    };
}

catalog! {
    BUILD: Gauge "mirror_build_info" ["version"]
        "Always 1, with the release as a label.";
    REVISION: Gauge "mirror_topology_revision" []
        "The revision of the topology in force, or 0 if it has never been signed.";
    EXPIRY: Gauge "mirror_topology_expiry_timestamp_seconds" []
        "When the topology in force expires, for a node that pins operators.";
    RELOAD_FAILURES: Counter "mirror_topology_reload_failures_total" []
        "Topologies, read again or handed over, that could not be put in force.";

    CONNECTIONS: Gauge "mirror_relay_connections" ["transport"]
        "Agents' connections that are open.";
    CONNECTIONS_LIMIT: Gauge "mirror_relay_connections_limit" []
        "The most connections that the relay keeps.";
    CONNECTIONS_REFUSED: Counter "mirror_relay_connections_refused_total" ["reason"]
        "Connections that the relay turned away or ended.";
    ROUNDS_TAKEN: Counter "mirror_relay_rounds_taken_total" []
        "Rounds taken from senders.";
    ROUNDS_REFUSED: Counter "mirror_relay_rounds_refused_total" ["reason"]
        "Rounds refused to senders.";
    ROUNDS_SETTLED: Counter "mirror_relay_rounds_settled_total" []
        "Rounds let go because each of their messages has a receipt.";
    ROUNDS_EXPIRED: Counter "mirror_relay_rounds_expired_total" []
        "Rounds let go because they expired.";
    EXPIRED_UNREAD: Counter "mirror_relay_messages_expired_total" []
        "Messages that expired with no receipt from their receiver.";
    VOTES: Counter "mirror_relay_votes_total" []
        "Votes sent to receivers, repeated ones included.";
    WAITING: Gauge "mirror_relay_waiting_messages" []
        "Messages that wait for their receivers, as far as this relay knows.";
    WAITING_AGE: Gauge "mirror_relay_oldest_message_age_seconds" []
        "The age of the oldest of those, or 0.";
    WAITING_DEAD_LETTERS: Gauge "mirror_relay_dead_letters" []
        "Dead letters that the relay holds, which are not among those.";
    BACKLOG_ROUNDS: Gauge "mirror_relay_backlog_rounds" []
        "Rounds that the relay holds.";
    BACKLOG_LIMIT_ROUNDS: Gauge "mirror_relay_backlog_limit_rounds" []
        "The most rounds that the relay holds.";
    BACKLOG_BYTES: Gauge "mirror_relay_backlog_bytes" ["storage"]
        "The size of the rounds that the relay holds.";
    BACKLOG_LIMIT_BYTES: Gauge "mirror_relay_backlog_limit_bytes" ["storage"]
        "The most bytes of rounds that the relay holds.";
    DISK_FAILING: Gauge "mirror_relay_disk_failing" []
        "1 from a failed write until a round is next written, and while a write hangs.";
    DISK_ERRORS: Counter "mirror_relay_disk_errors_total" ["operation"]
        "Reads and writes of the mailboxes that failed.";
    DISK_SYNC: Histogram "mirror_relay_disk_sync_seconds" []
        "How long each commit took to write and sync.";

    LINK_UP: Gauge "mirror_agent_link_up" ["relay", "transport"]
        "1 if the agent is connected to this relay over this transport.";
    SPARE_FAULTS: Gauge "mirror_agent_spare_faults" ["set"]
        "How many more links can go down with a majority left. Below 0 there is none.";
    SENT: Counter "mirror_agent_messages_sent_total" ["outcome"]
        "Messages whose send has ended.";
    DELIVERED: Counter "mirror_agent_messages_delivered_total" []
        "Messages that a majority accepted and an inbox gave out, before the guard.";
    ACKNOWLEDGED: Counter "mirror_agent_messages_acknowledged_total" []
        "Messages that were acknowledged, or put in quarantine.";
    REJECTED: Counter "mirror_agent_messages_rejected_total" []
        "Messages that the application, the guard or the inbox rejected.";
    EXPIRED: Counter "mirror_agent_messages_expired_total" []
        "Messages that expired on their way to an inbox.";
    REPEATED: Counter "mirror_agent_messages_repeated_total" []
        "Messages that were not delivered because another had their idempotency key.";
    SKIPPED: Counter "mirror_agent_messages_skipped_total" []
        "Messages in gaps, which their lanes went on without.";
    LATE: Counter "mirror_agent_messages_late_total" []
        "Messages delivered after their lanes had gone on without them.";
    DISSENT: Counter "mirror_agent_dissent_total" ["relay"]
        "Rounds on which this relay contradicted the majority.";
    UNCONFIRMED: Counter "mirror_agent_rounds_unconfirmed_total" []
        "Rounds that only a minority reported, or whose sender is not listed.";
    FORGED: Counter "mirror_agent_rounds_forged_total" []
        "Rounds that a majority backed and whose signature failed.";
    UNREADABLE: Counter "mirror_agent_rounds_unreadable_total" []
        "Rounds left with the relays because the agent's topology or keys do not fit them, or they lack shares.";

    QUEUE_DEPTH: Gauge "mirror_queue_messages" ["agent"]
        "Messages that wait for this agent, by the word of a majority of relays.";
    QUEUE_AGE: Gauge "mirror_queue_oldest_message_age_seconds" ["agent"]
        "The age of the oldest of those, or 0.";
    QUEUE_DEAD_LETTERS: Gauge "mirror_queue_dead_letters" ["agent"]
        "This agent's dead letters, which are not among those.";
    QUEUE_FULL: Gauge "mirror_queue_full_mailboxes" ["agent"]
        "Mailboxes to this agent that take no more.";

    VERDICTS: Counter "mirror_guard_verdicts_total" ["verdict"]
        "The guard's verdicts on messages.";
    QUARANTINE: Gauge "mirror_guard_quarantine_messages" []
        "Messages in quarantine that wait for a decision.";

    TUNNEL_OPEN: Gauge "mirror_tunnel_connections" []
        "TCP connections that this end of a tunnel carries.";
    TUNNEL_ENDED: Counter "mirror_tunnel_connections_ended_total" ["outcome"]
        "TCP connections that have ended at this end of a tunnel.";
}
