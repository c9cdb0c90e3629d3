//! The `[limits]` table.

use std::time::Duration;

use bytesize::{ByteSize, KIB, PIB};
use humantime::format_duration;
use mirrornet_common::Limits;

use super::table::Table;
use crate::error::TopologyError;

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);
const MILLION: u64 = 1_000_000;
const BILLION: u64 = 1_000_000_000;

/// The size of the pieces that a large message is cut into.
const ROUND: u64 = 256 * KIB;
/// Room for what precedes a payload: its record's prefix and the longest reply headers.
const MESSAGE_FRAMING: u64 = 512;
/// Room for what a round's body holds besides its piece of the message.
const BODY_FRAMING: u64 = 16;
/// Room for a round's header, which only a relay's own total counts.
const HEADER: u64 = KIB;

pub(super) fn parse(table: Table<'_>) -> Result<Limits, TopologyError> {
    let default = Limits::default();
    let count = |key, default, most| table.get(key).map_or(Ok(default), |v| v.number(1..=most));
    let limits = Limits {
        grace: duration(table, "grace", default.grace, Duration::ZERO, HOUR)?,
        gap_wait: duration(table, "gap_wait", default.gap_wait, MILLISECOND, DAY)?,
        ttl: duration(table, "ttl", default.ttl, MILLISECOND, YEAR)?,
        max_ttl: duration(table, "max_ttl", default.max_ttl, MILLISECOND, YEAR)?,
        max_skew: duration(table, "max_skew", default.max_skew, MILLISECOND, DAY)?,
        max_message: size(table, "max_message", default.max_message, Limits::MAX_MESSAGE_CEILING)?,
        mailbox_rounds: count("mailbox_rounds", default.mailbox_rounds, BILLION)?,
        mailbox_bytes: size(table, "mailbox_bytes", default.mailbox_bytes, PIB)?,
        relay_rounds: count("relay_rounds", default.relay_rounds, BILLION)?,
        relay_bytes: size(table, "relay_bytes", default.relay_bytes, PIB)?,
        volatile_bytes: size(table, "volatile_bytes", default.volatile_bytes, PIB)?,
        rate: count("rate", default.rate, BILLION)?,
        connections: count("connections", default.connections, MILLION)?,
        agent_connections: count("agent_connections", default.agent_connections, MILLION)?,
    };
    cross_check(table, &limits)?;
    Ok(limits)
}

/// Shares that are larger than the whole they are a share of.
pub(super) fn warnings(limits: &Limits) -> impl Iterator<Item = String> {
    [
        ("mailbox_rounds", "relay_rounds", limits.mailbox_rounds > limits.relay_rounds),
        ("mailbox_bytes", "relay_bytes", limits.mailbox_bytes > limits.relay_bytes),
        ("agent_connections", "connections", limits.agent_connections > limits.connections),
    ]
    .into_iter()
    .filter(|&(_, _, exceeds)| exceeds)
    .map(|(share, whole, _)| {
        format!("`{share}` is more than `{whole}`, so one agent can use up a whole relay")
    })
}

fn cross_check(table: Table<'_>, limits: &Limits) -> Result<(), TopologyError> {
    // One of the two keys may be at its default, and then the other is the line to show.
    let conflict = |key, other, problem: String| match table.get(key).or(table.get(other)) {
        Some(value) => value.error(problem),
        None => table.error(problem),
    };
    if limits.ttl > limits.max_ttl {
        let ttl = format_duration(limits.ttl);
        let max = format_duration(limits.max_ttl);
        let problem = format!("`ttl` ({ttl}) is longer than `max_ttl` ({max}): change one of them");
        return Err(conflict("ttl", "max_ttl", problem));
    }
    let record = limits.max_message + MESSAGE_FRAMING;
    let rounds = record.div_ceil(ROUND);
    let bodies = record + rounds * BODY_FRAMING;
    for (key, given, needed) in [
        ("mailbox_rounds", limits.mailbox_rounds, rounds),
        ("mailbox_bytes", limits.mailbox_bytes, bodies),
        // One sender gets at most half of a relay.
        ("relay_rounds", limits.relay_rounds, 2 * rounds),
        ("relay_bytes", limits.relay_bytes, 2 * (bodies + rounds * HEADER)),
    ] {
        if given < needed {
            let problem = format!(
                "`{key}` ({given}) has no room for one message of `max_message` ({}): \
                 raise it to {needed}, or lower `max_message`",
                ByteSize(limits.max_message)
            );
            return Err(conflict(key, "max_message", problem));
        }
    }
    Ok(())
}

fn duration(
    table: Table<'_>,
    key: &'static str,
    default: Duration,
    least: Duration,
    most: Duration,
) -> Result<Duration, TopologyError> {
    let Some(value) = table.get(key) else { return Ok(default) };
    let given = value.as_text().and_then(|text| humantime::parse_duration(text).ok());
    given.filter(|given| (least..=most).contains(given)).ok_or_else(|| {
        value.must_be(&format!(
            "a duration with its unit, such as \"500ms\" or \"10s\", from {} to {}h",
            format_duration(least),
            most.as_secs() / HOUR.as_secs()
        ))
    })
}

pub(super) fn size(
    table: Table<'_>,
    key: &'static str,
    default: u64,
    most: u64,
) -> Result<u64, TopologyError> {
    let Some(value) = table.get(key) else { return Ok(default) };
    let written = || Some(value.as_text()?.parse::<ByteSize>().ok()?.0);
    value.as_number().or_else(written).filter(|given| (1..=most).contains(given)).ok_or_else(|| {
        value.must_be(&format!(
            "a size such as \"64MiB\" or a number of bytes, from 1 byte to {}",
            ByteSize(most)
        ))
    })
}
