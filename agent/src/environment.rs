//! The variables that say who an agent is. One that is empty counts as not set.

use std::{env, ffi::OsString, path::PathBuf};

use mirrornet_common::Name;
use mirrornet_topology::{Invitation, keyfile::KeySource};

use crate::connect_error::ConnectError;

pub(crate) const CREDENTIALS: &str = "MIRROR_CREDENTIALS";
const KEY: &str = "MIRROR_KEY";
const STATE: &str = "MIRROR_STATE";
const TOPOLOGY: &str = "MIRROR_TOPOLOGY";

/// The variables that hold secrets, which no program that a node starts is given.
pub const SECRETS: [&str; 2] = [CREDENTIALS, KEY];

/// The key in `MIRROR_KEY`, which is the text of a key file.
pub fn key() -> Result<Option<KeySource>, ConnectError> {
    let Some(text) = variable(KEY) else { return Ok(None) };
    let text = text.to_string_lossy();
    if text.parse::<Invitation>().is_ok() {
        let problem =
            format!("{KEY} has what `mirror invite` printed, which goes in {CREDENTIALS}");
        return Err(ConnectError::BadOption(problem));
    }
    let key = text.parse().map_err(|error| ConnectError::BadOption(format!("{KEY}: {error}")))?;
    Ok(Some(KeySource::Given { origin: KEY, key }))
}

/// The directory in `MIRROR_STATE`, as it is written there.
pub fn state() -> Option<PathBuf> {
    variable(STATE).map(PathBuf::from)
}

/// The file in `MIRROR_TOPOLOGY`, as it is written there.
pub fn topology() -> Option<PathBuf> {
    variable(TOPOLOGY).map(PathBuf::from)
}

/// The agent whose line is in `MIRROR_CREDENTIALS`, unless that is damaged.
pub fn invited_name() -> Option<Name> {
    Some(credentials()?.parse::<Invitation>().ok()?.name)
}

pub(crate) fn credentials() -> Option<String> {
    variable(CREDENTIALS).map(|text| text.to_string_lossy().into_owned())
}

/// Where an invited agent keeps its state by default, by the XDG Base Directory Specification.
pub(crate) fn user_state(invitation: &Invitation) -> Result<PathBuf, ConnectError> {
    let given = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let base = given.or_else(|| Some(env::home_dir()?.join(".local/state"))).ok_or_else(|| {
        ConnectError::BadOption(format!("there is no home directory to keep state in: set {STATE}"))
    })?;
    Ok(base.join("mirror").join(invitation.network.to_string()).join(invitation.name.as_str()))
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
