//! The keys that each table of a topology may have. A new key is listed here first.

use crate::wording::nearest;

/// A kind of table, and the keys it may hold.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Completes "it belongs ...".
    pub(super) place: &'static str,
    pub(super) keys: &'static [&'static str],
}

pub(super) const TOP: Shape = Shape {
    place: "at the top of the file, before any table",
    keys: &[
        "version",
        "network",
        "protection",
        "revision",
        "expires",
        "signature",
        "tolerate",
        "compression",
        "limits",
        "cloak",
        "previous",
        "relay",
        "set",
        "group",
        "agent",
        "topic",
    ],
};
pub(super) const TOLERATE: Shape = Shape { place: "in [tolerate]", keys: &["groups", "crashes"] };
pub(super) const LIMITS: Shape = Shape {
    place: "in [limits]",
    keys: &[
        "grace",
        "gap_wait",
        "ttl",
        "max_ttl",
        "max_skew",
        "max_message",
        "mailbox_rounds",
        "mailbox_bytes",
        "relay_rounds",
        "relay_bytes",
        "volatile_bytes",
        "rate",
        "connections",
        "agent_connections",
    ],
};
pub(super) const CLOAK: Shape =
    Shape { place: "in [cloak]", keys: &["padding", "jitter", "cover"] };
pub(super) const RELAY: Shape = Shape {
    place: "in a [[relay]]",
    keys: &["name", "kind", "address", "nodes", "key", "standby", "retired"],
};
pub(super) const PREVIOUS: Shape = Shape { place: "in [previous]", keys: &["relays", "until"] };
pub(super) const SET: Shape =
    Shape { place: "in a [[set]]", keys: &["name", "relays", "previous"] };
pub(super) const PREVIOUS_HOME: Shape =
    Shape { place: "in an agent's `previous_home`", keys: &["set", "until"] };
pub(super) const GROUP: Shape =
    Shape { place: "in a [[group]]", keys: &["name", "kind", "relays"] };
pub(super) const AGENT: Shape = Shape {
    place: "in an [[agent]]",
    keys: &[
        "name",
        "key",
        "previous_keys",
        "card",
        "home",
        "previous_home",
        "tier",
        "may_send_to",
        "may_receive_from",
        "holds",
        "may_hold",
        "may_inspect",
        "may_purge",
        "min_tier",
        "max_size",
        "inbox",
        "contract",
        "quarantine",
    ],
};
pub(super) const TOPIC: Shape =
    Shape { place: "in a [[topic]]", keys: &["name", "publishers", "subscribers"] };
pub(super) const PREVIOUS_KEY: Shape =
    Shape { place: "in an agent's `previous_keys`", keys: &["key", "connects_until", "until"] };
pub(super) const CARD: Shape = Shape {
    place: "in an agent's `card`",
    keys: &["version", "artifact", "capabilities", "expires"],
};
pub(super) const INBOX: Shape =
    Shape { place: "in an [[agent.inbox]]", keys: &["name", "min_tier"] };
pub(super) const CONTRACT: Shape =
    Shape { place: "in an [[agent.contract]]", keys: &["kind", "version", "schema", "digest"] };
pub(super) const QUARANTINE: Shape = Shape {
    place: "in [agent.quarantine]",
    keys: &["checks", "hold_flagged", "hold_up_to", "max_messages", "max_bytes"],
};
pub(super) const MAX_SIZE: Shape = Shape {
    place: "in an agent's `max_size`",
    keys: &["untrusted", "sandboxed", "internal", "privileged", "supervisor"],
};

/// Says where a key belongs, or else what it may be a misspelling of.
pub(super) fn hint(key: &str, shape: Shape) -> String {
    if key == "set" {
        return "here; a [[set]] lists its relays, and an agent names its `home`".to_owned();
    }
    if ["topic", "topics"].contains(&key) && shape.place == AGENT.place {
        return "here; a [[topic]] lists its publishers and subscribers".to_owned();
    }
    let meant = nearest(key, shape.keys.iter().copied()).unwrap_or_default();
    let shapes = [
        LIMITS, TOLERATE, TOP, RELAY, GROUP, AGENT, CARD, PREVIOUS, CLOAK, QUARANTINE, CONTRACT,
        TOPIC,
    ];
    let Some(home) = shapes.iter().find(|other| other.keys.contains(&key)) else {
        return format!("here; the nearest valid one is `{meant}`");
    };
    // `[[groups]]` and `relay = [...]` are slips of one letter, though both keys exist elsewhere.
    if strsim::osa_distance(key, meant) == 1 {
        return format!("here; it belongs {}, or did you mean `{meant}`?", home.place);
    }
    format!("here; it belongs {}", home.place)
}
