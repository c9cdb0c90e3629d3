//! The form in which a topology is signed: every key and value, and nothing of their layout.
//!
//! It is TOML itself, and its own canonical form. Signatures depend on every byte that is written
//! here, so none of it is left to a library.

use mirrornet_common::Timestamp;
use toml::{
    de::{DeTable, DeValue},
    value::{Datetime, Offset},
};

/// The keys whose values are moments, even in quotes.
const MOMENTS: [&str; 3] = ["connects_until", "expires", "until"];

/// The canonical form of a file whose keys are all known, and so need no quotes.
pub(super) fn document(top: &DeTable<'_>) -> String {
    let signed = pairs(top).filter(|pair| !pair.starts_with("signature = "));
    signed.map(|pair| pair + "\n").collect()
}

/// The moment that a date-time names, to the second. A date alone is its start in UTC, and a time
/// with no offset names none.
pub(super) fn moment(written: &Datetime) -> Option<Timestamp> {
    let (hour, minute, second, offset) = match (written.time, written.offset) {
        (None, _) => (0, 0, 0, Offset::Z),
        (Some(time), offset) => (time.hour, time.minute, time.second.unwrap_or(0), offset?),
    };
    let as_utc = format!("{}T{hour:02}:{minute:02}:{second:02}Z", written.date?);
    let seconds = Timestamp::from(humantime::parse_rfc3339(&as_utc).ok()?).0 / 1000;
    let ahead = if let Offset::Custom { minutes } = offset { i64::from(minutes) * 60 } else { 0 };
    Some(Timestamp(seconds.checked_add_signed(-ahead)? * 1000))
        .filter(|&at| at <= Timestamp::LATEST)
}

fn pairs(table: &DeTable<'_>) -> impl Iterator<Item = String> {
    let mut entries: Vec<(&str, _)> =
        table.iter().map(|(key, item)| (&**key.get_ref(), item.get_ref())).collect();
    entries.sort_by_key(|&(key, _)| key);
    entries.into_iter().map(|(key, item)| {
        let quoted = item.as_str().filter(|_| MOMENTS.contains(&key));
        match quoted.and_then(|text| moment(&text.parse().ok()?)) {
            Some(moment) => format!("{key} = {moment}"),
            None => format!("{key} = {}", value(item)),
        }
    })
}

fn value(item: &DeValue<'_>) -> String {
    match item {
        DeValue::String(text) => string(text),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(written) => {
            moment(written).map_or_else(|| written.to_string(), |moment| moment.to_string())
        }
        DeValue::Array(items) => {
            let item = |item: &DeValue<'_>| match item {
                DeValue::Table(_) => format!("\n{}", value(item)),
                _ => value(item),
            };
            format!("[{}]", items.iter().map(|it| item(it.get_ref())).collect::<Vec<_>>().join(","))
        }
        DeValue::Table(table) => format!("{{{}}}", pairs(table).collect::<Vec<_>>().join(", ")),
    }
}

fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            ' '..='~' if c != '"' && c != '\\' => quoted.push(c),
            _ => quoted += &format!("\\U{:08X}", u32::from(c)),
        }
    }
    quoted + "\""
}
