//! The keys that have been taken out of a topology, so that no command lists one again.
//!
//! They are in `keys/revoked` beside it, one to a line. Nodes need only what is listed, and a node
//! of any release must be able to read the revision that revokes a key.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use mirrornet_common::{Name, PublicKey};

use crate::{
    disk,
    error::{TopologyError, file_error},
    topology::Topology,
};

/// Refuses a change from `before` to `after` that brings a revoked key back, under any name.
pub fn check(before: &Topology, after: &Topology) -> Result<(), TopologyError> {
    let added = only_in(after, before);
    if added.is_empty() {
        return Ok(());
    }
    let path = path(before);
    let refuse = |problem: String| file_error(&path, problem);
    let record = read(before).map_err(|error| refuse(format!("cannot read: {error}")))?;
    for (line, text) in (1..).zip(record.lines()) {
        let key = text.split_whitespace().next().and_then(|key| key.parse().ok());
        if let Some(name) = key.and_then(|key| added.get(&key)) {
            let problem = format!(
                "the key for {name} was revoked, so whoever has a copy would be let back in. Give \
                 {name} a new one, or delete keys/{name}.key so that one is made. If the old key \
                 is safe, delete this line"
            );
            return Err(refuse(problem).quoting(line, text));
        }
    }
    Ok(())
}

/// Records the keys that a change from `before` to `after` takes out.
pub fn record(before: &Topology, after: &Topology) -> Result<(), TopologyError> {
    let removed = only_in(before, after);
    if removed.is_empty() {
        return Ok(());
    }
    let path = path(before);
    let write = || {
        let record = read(before)?;
        let kept = record.lines().map(|line| format!("{line}\n"));
        let new = removed.iter().map(|(key, name)| format!("{key} {name}\n"));
        DirBuilder::new().recursive(true).mode(0o700).create(disk::parent(&path))?;
        disk::replace(&path, &kept.chain(new).collect::<String>())
    };
    write().map_err(|error| file_error(&path, format!("cannot write: {error}")))
}

/// The keys that `one` lists and `other` does not, with their holders.
fn only_in<'a>(one: &'a Topology, other: &Topology) -> BTreeMap<PublicKey, &'a Name> {
    let mut keys: BTreeMap<_, _> = listed(one).collect();
    for (key, _) in listed(other) {
        keys.remove(&key);
    }
    keys
}

fn listed(topology: &Topology) -> impl Iterator<Item = (PublicKey, &Name)> {
    let relays = topology.relays().iter().filter_map(|relay| Some((relay.key?, &relay.name)));
    let agents = topology.agents().iter().flat_map(|agent| {
        let previous = agent.previous_keys.iter().map(|old| old.key);
        agent.key.into_iter().chain(previous).map(|key| (key, &agent.name))
    });
    relays.chain(agents)
}

fn read(topology: &Topology) -> io::Result<String> {
    match fs::read_to_string(path(topology)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read,
    }
}

fn path(topology: &Topology) -> PathBuf {
    topology.dir().join("keys").join("revoked")
}
