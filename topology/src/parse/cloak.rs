//! The `[cloak]` table.

use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;
use mirrornet_common::{Cloak, Limits, Protection};

use super::{
    shape::CLOAK,
    table::{Table, Value},
};
use crate::error::TopologyError;

/// Less would leave no room for a message beside its framing.
const LEAST_PADDING: u64 = 256;

pub(super) fn parse(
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
pub(super) fn warning(cloak: &Cloak, limits: &Limits) -> Option<String> {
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
    let written = || Some(value.as_text()?.parse::<ByteSize>().ok()?.0);
    let given = value.as_number().or_else(written).filter(|n| (LEAST_PADDING..=most).contains(n));
    let given = given.ok_or_else(|| {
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
