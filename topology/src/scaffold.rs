//! Writes a new topology and its keys.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mirrornet_common::{Name, SecretKey};

use crate::{
    disk,
    error::{TopologyError, file_error},
    keyfile,
    topology::{Topology, key_path},
};

/// Writes `dir/topology.toml` and a new key in `dir/keys` for each relay and agent.
///
/// `relays` are names with their addresses. `extra` is TOML that goes before the first table, so
/// it can hold both top-level keys and tables. Nothing is overwritten, and a failure leaves nothing
/// behind.
///
/// With more than one of `sets`, the relays are divided equally among `s1`, `s2` and so on, in
/// which the agents take turns to have their homes.
pub fn scaffold(
    dir: impl AsRef<Path>,
    network: &str,
    relays: &[(Name, String)],
    sets: usize,
    agents: &[Name],
    extra: &str,
) -> Result<Topology, TopologyError> {
    let dir = dir.as_ref();
    let path = dir.join("topology.toml");
    let names = relays.iter().map(|(name, _)| name).chain(agents);
    let keys: Vec<(PathBuf, SecretKey)> =
        names.map(|name| (key_path(dir, name), keyfile::generate())).collect();
    let text = compose(network, relays, sets, agents, &keys, extra);
    let topology = Topology::parse(&text, "the new topology")?;

    let mut targets = [&path].into_iter().chain(keys.iter().map(|(path, _)| path));
    if let Some(taken) = targets.find(|target| target.symlink_metadata().is_ok()) {
        let problem = "the file exists, and nothing is overwritten: choose another directory";
        return Err(file_error(taken, problem));
    }
    write(dir, &keys, &path, &text).map_err(|problem| file_error(dir, problem))?;
    Ok(topology.saved_as(&path))
}

fn compose(
    network: &str,
    relays: &[(Name, String)],
    sets: usize,
    agents: &[Name],
    keys: &[(PathBuf, SecretKey)],
    extra: &str,
) -> String {
    let string = |text: &str| toml::Value::from(text).to_string();
    let mut keys = keys.iter().map(|(_, key)| key.public());
    let mut text = format!(
        "# A MIRROR network. This file holds no secret: every relay and agent gets a copy.\n\
         # Run `mirror topology check` after each change.\n\
         version = 1\nnetwork = {}\n",
        string(network)
    );
    if !extra.trim().is_empty() {
        text += &format!("{}\n", extra.trim_end());
    }
    let sets_tolerance = extra.parse().is_ok_and(|toml: toml::Table| toml.contains_key("tolerate"));
    if relays.len() == sets && !sets_tolerance {
        text += "\n# One relay cannot be outvoted: whoever controls it can forge any message.\n\
                 [tolerate]\ngroups = 0\n";
    }
    text += "\n# A message is accepted when a majority of these relays agree on it.";
    for ((name, address), key) in relays.iter().zip(&mut keys) {
        let address = string(address);
        text += &format!("\n[[relay]]\nname = \"{name}\"\naddress = {address}\nkey = \"{key}\"\n");
    }
    if sets > 1 {
        text += "\n# Each set votes by itself, on the mail of the agents whose home it is.";
        for (number, set) in (1..).zip(relays.chunks(relays.len().div_ceil(sets))) {
            let names =
                toml::Value::from(set.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
            text += &format!("\n[[set]]\nname = \"s{number}\"\nrelays = {names}\n");
        }
    }
    text += "\n# A group is relays that fall together: one provider, region or operator. These are\n\
             # placeholders that give each relay a site of its own. Relays on one laptop are really\n\
             # one group, and whoever breaks into it has them all. Before you rely on the check,\n\
             # move the relays apart and list what they still share.";
    for (name, _) in relays {
        text += &format!("\n[[group]]\nname = \"site of {name}\"\nrelays = [\"{name}\"]\n");
    }
    text += "\n# Who may send and receive. `mirror keygen NAME` makes a key for another.";
    for (at, (name, key)) in agents.iter().zip(keys).enumerate() {
        text += &format!("\n[[agent]]\nname = \"{name}\"\nkey = \"{key}\"\n");
        if sets > 1 {
            text += &format!("home = \"s{}\"\n", at % sets + 1);
        }
    }
    if agents.is_empty() {
        text += "\n";
    }
    text
}

/// Writes the topology last, so that its presence means that the keys are there too.
fn write(dir: &Path, keys: &[(PathBuf, SecretKey)], path: &Path, text: &str) -> Result<(), String> {
    let key_dir = dir.join("keys");
    let new_dirs: Vec<&Path> = key_dir.ancestors().take_while(|dir| !dir.exists()).collect();
    let mut written = Vec::new();
    let mut attempt = || {
        fs::create_dir_all(dir).map_err(|error| format!("cannot make the directory: {error}"))?;
        for (path, key) in keys {
            keyfile::create(path, key).map_err(|error| error.to_string())?;
            written.push(path);
        }
        disk::write_new(path, 0o644, text)
            .map_err(|error| format!("cannot write topology.toml: {error}"))
    };
    attempt().inspect_err(|_| {
        // The first error is the one to report, whatever becomes of the clean-up.
        written.iter().for_each(|path| drop(fs::remove_file(path)));
        new_dirs.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    })
}
