//! Parsers for the values that many options take.

use std::{ffi::OsStr, time::Duration};

use clap::{Arg, Command, Error, builder::TypedValueParser, error::ErrorKind};
use mirrornet_common::{KeyError, PublicKey};

/// The longest duration that an option takes, so that adding one to a clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

/// Parses a duration such as `500ms`, `30s` or `1h 30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("a duration can be at most 10 years".into()),
        Err(error) => Err(format!("{error}; a duration looks like 500ms, 30s or 24h")),
    }
}

/// A parser for a duration that is no shorter than `least`.
pub(crate) fn duration_at_least(
    least: Duration,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match duration(text)? {
        short if short < least => Err(format!("it must be at least {least:?}")),
        enough => Ok(enough),
    }
}

/// Parses a public key. Unlike clap's own parsers it does not repeat a bad one, which may be a
/// secret key given by mistake.
#[derive(Clone)]
pub(crate) struct PublicKeyParser;

impl TypedValueParser for PublicKeyParser {
    type Value = PublicKey;

    fn parse_ref(&self, _: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<PublicKey, Error> {
        value.to_string_lossy().parse().map_err(|error: KeyError| {
            let arg = arg.map(ToString::to_string).unwrap_or_default();
            Error::raw(ErrorKind::InvalidValue, format!("{arg}: {error}\n"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_has_a_ceiling() {
        assert_eq!(duration("1m 500ms"), Ok(Duration::from_millis(60_500)));
        assert!(duration("30").unwrap_err().contains("30s"));
        assert!(duration("500000000000years").is_err());
    }
}
