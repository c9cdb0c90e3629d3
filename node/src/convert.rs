//! Converts the small values that many calls take from JavaScript or give to it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mirrornet::Name;

use crate::error::{Failure, Fallible};

/// A number of milliseconds, if one was given. Infinity is a century, which every clock can add.
pub(crate) fn duration(name: &str, given: Option<f64>) -> Fallible<Option<Duration>> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    let Some(given) = given else { return Ok(None) };
    if given.is_nan() || given < 0.0 {
        let problem = format!("{name} must be 0 or more milliseconds, not {given}");
        return Err(Failure::bad_option(problem));
    }
    Ok(Some(Duration::from_secs_f64((given / 1000.0).min(CENTURY))))
}

/// A count, if one was given. Infinity is the largest.
pub(crate) fn count(name: &str, given: Option<f64>) -> Fallible<Option<u32>> {
    let Some(given) = given else { return Ok(None) };
    if given < 1.0 || given.trunc() != given {
        let problem = format!("{name} must be a whole number from 1 up, not {given}");
        return Err(Failure::bad_option(problem));
    }
    Ok(Some(given as u32))
}

pub(crate) fn names(names: &[Name]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

pub(crate) fn epoch_milliseconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64
}
