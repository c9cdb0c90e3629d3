//! The `mirror topology` commands that add and remove relays.

use std::time::Duration;

use mirrornet_common::PublicKey;
use mirrornet_topology::{Draft, RelayEntry, Rotation, wording};

use super::{
    overlap::{default_overlap, from_now, write_rotation},
    save::{NodeKey, SaveOptions},
};
use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, PublicKeyParser, duration},
};

/// Add a relay as a standby, which does not vote until it is promoted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology add-relay r6 r6.example.com:4433 --sign")]
pub(crate) struct AddArgs {
    /// The relay's name
    name: Name,
    /// The address that agents dial. For a NATS cluster, list its nodes with commas between
    #[arg(value_name = "HOST:PORT")]
    address: String,
    /// Its public key [default: read from keys/NAME.key, which is created if necessary]
    #[arg(value_parser = PublicKeyParser)]
    key: Option<PublicKey>,
    /// What kind of server it is
    #[arg(long, value_parser = ["mirror", "nats"], default_value = "mirror")]
    kind: String,
    /// A failure group that it belongs to, which is created if necessary. Repeat it for each group
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// The route set that it stands by for. Without this it is a spare, which any set can take
    #[arg(long, value_name = "NAME")]
    set: Option<Name>,
    #[command(flatten)]
    saving: SaveOptions,
}

/// Remove relays from the topology
///
/// A voting relay is only retired at first. Remove it again once its overlap has ended.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology remove-relay r6 --sign")]
pub(crate) struct RemoveArgs {
    /// The relays to remove
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Name>,
    /// How long a retired relay still votes on the mail that it stores. 0s removes it at once
    /// [default: max_ttl + max_skew + 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    overlap: Option<Duration>,
    #[command(flatten)]
    saving: SaveOptions,
}

pub(crate) fn add(args: AddArgs, mut draft: Draft, global: &GlobalOptions) -> Result {
    let AddArgs { name, address, key, kind, group, set, saving } = args;
    let key = NodeKey::choose(key, &name, draft.topology())?;
    draft.add_relay(&name, &address, key.public(), &group);
    if kind == "nats" {
        draft.make_nats(&name, &address);
    }
    if let Some(set) = &set {
        draft.topology().set(Some(set))?;
        draft.join_set(&name, set)?;
    }
    saving.save_after(draft, global, || key.store(&name))?;
    if group.is_empty() {
        tracing::warn!("{name} is in no failure group, so the check assumes that it fails alone");
    }
    Ok(())
}

pub(crate) fn remove(args: RemoveArgs, mut draft: Draft, global: &GlobalOptions) -> Result {
    let RemoveArgs { names, overlap, saving } = args;
    let topology = draft.topology().clone();
    let overlap = overlap.unwrap_or(default_overlap(&topology));
    // A topology that cannot be run has no mail.
    let can_run = topology.deploy(true).is_ok();
    let votes = |relay: &&RelayEntry| can_run && relay.votes();
    let voting = topology.relays().iter().filter(votes).map(|relay| relay.name.clone());
    let voting: Vec<_> = voting.filter(|name| names.contains(name)).collect();
    let retired = if overlap.is_zero() { &[] } else { &voting[..] };
    for name in names.iter().filter(|name| !retired.contains(name)) {
        draft.remove_relay(name)?;
    }
    let until = from_now(overlap);
    if !retired.is_empty() {
        let advice = "To give a voting relay's place to a standby, use `mirror topology rotate`.";
        Rotation::shrink(&topology, retired)
            .map_err(Failure::from)
            .and_then(|rotation| write_rotation(&mut draft, &rotation, Some(until)))
            .map_err(|failure| failure.note(advice))?;
    }
    saving.save(draft, global)?;
    let listed = wording::list(&voting);
    if !retired.is_empty() {
        tracing::info!(
            "Retired {listed}, which may store mail until {until}. After that, run `mirror topology \
             rotate --finish`, and then this command again."
        );
    } else if !voting.is_empty() {
        tracing::warn!("mail that needs the votes of {listed} is lost");
    }
    Ok(())
}
