//! The `[limits]` and `[cloak]` tables.

use std::time::Duration;

use bytesize::{ByteSize, KIB, PIB};
use humantime::format_duration;
use mirrornet_common::{Cloak, Limits, Protection};

use super::{
    shape::CLOAK,
    table::{Table, Value},
};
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
/// Less would leave no room for a message beside its framing.
const LEAST_PADDING: u64 = 256;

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

pub(super) fn parse_cloak(
    value: Value<'_>,
    protection: Protection,
    limits: &Limits,
) -> Result<Cloak, TopologyError> {
    let table = value.table(CLOAK)?;
    let cloak = Cloak {
        padding: table.get("padding").map_or(Ok(0), |value| padding(value, limits))?,
        jitter: delay(table, "jitter")?.unwrap_or_default(),
        cover: delay(table, "cover")?,
    };
    if cloak != Cloak::default() && protection != Protection::Sealed {
        return Err(table.error(format!(
            "[cloak] hides nothing from relays that can read every message: it needs \
             `protection = \"sealed\"`, and this topology is \"{protection}\""
        )));
    }
    match (table.get("cover"), cloak.cover) {
        (Some(value), _) if cloak.padding == 0 => Err(value.error(
            "`cover` needs `padding`, such as \"4KiB\": it is the one size that every round has",
        )),
        (Some(value), Some(cover)) if cloak.jitter > cover => Err(value
            .error("`jitter` moves a round within its slot, so it cannot be more than `cover`")),
        _ => Ok(cloak),
    }
}

/// Cover traffic waits for an absent receiver as mail does, and can crowd mail out.
pub(super) fn cloak_warning(cloak: &Cloak, limits: &Limits) -> Option<String> {
    let cover = cloak.cover?;
    let padding = u64::from(cloak.padding);
    let rounds = limits.mailbox_rounds.min(limits.mailbox_bytes / padding);
    let lasts = cover.saturating_mul(rounds.try_into().unwrap_or(u32::MAX));
    (lasts < limits.ttl).then(|| {
        format!(
            "one lane's `cover` fills the mailbox of an absent receiver in {}, which is less than \
             `ttl`: sends to it are refused from then on",
            format_duration(Duration::from_secs(lasts.as_secs().max(1)))
        )
    })
}

fn padding(value: Value<'_>, limits: &Limits) -> Result<u32, TopologyError> {
    let most = u64::from(Cloak::MAX_PADDING);
    let given = as_size(value).filter(|n| (LEAST_PADDING..=most).contains(n)).ok_or_else(|| {
        let most = ByteSize(most);
        value.must_be(&format!("a size such as \"4KiB\", from {LEAST_PADDING} bytes to {most}"))
    })?;
    // Each full part of a message grows by under a 128th, and the last by at most a top class.
    let needed = limits.max_message + limits.max_message / 128 + Cloak::TOP_CLASS as u64;
    if limits.mailbox_bytes < needed {
        return Err(value.error(format!(
            "with `padding`, `mailbox_bytes` ({}) has no room for one message of `max_message`: \
             raise it to {needed}",
            limits.mailbox_bytes
        )));
    }
    Ok(given as u32)
}

fn delay(table: Table<'_>, key: &'static str) -> Result<Option<Duration>, TopologyError> {
    let Some(value) = table.get(key) else { return Ok(None) };
    let range = Duration::from_millis(1)..=Cloak::MAX_DELAY;
    let given = value.as_text().and_then(|text| humantime::parse_duration(text).ok());
    given.filter(|given| range.contains(given)).map(Some).ok_or_else(|| {
        let most = format_duration(Cloak::MAX_DELAY);
        value.must_be(&format!("a duration with its unit, such as \"100ms\", from 1ms to {most}"))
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
    as_size(value).filter(|given| (1..=most).contains(given)).ok_or_else(|| {
        value.must_be(&format!(
            "a size such as \"64MiB\" or a number of bytes, from 1 byte to {}",
            ByteSize(most)
        ))
    })
}

fn as_size(value: Value<'_>) -> Option<u64> {
    value.as_number().or_else(|| Some(value.as_text()?.parse::<ByteSize>().ok()?.0))
}
