//! Public keys on the command line.

use std::ffi::OsStr;

use clap::{Arg, Command, Error, builder::TypedValueParser, error::ErrorKind};
use mirrornet_common::{KeyError, PublicKey};

/// Parses a public key. Unlike clap's own parsers it does not repeat a bad one, which may be a
/// secret key given by mistake.
#[derive(Clone)]
pub struct PublicKeyParser;

impl TypedValueParser for PublicKeyParser {
    type Value = PublicKey;

    fn parse_ref(&self, _: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<PublicKey, Error> {
        value.to_string_lossy().parse().map_err(|error: KeyError| {
            let arg = arg.map(ToString::to_string).unwrap_or_default();
            Error::raw(ErrorKind::InvalidValue, format!("{arg}: {error}\n"))
        })
    }
}
