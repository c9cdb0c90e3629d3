//! The `mirror topology` commands that add, change and remove agents.

use std::time::Duration;

use clap::ArgGroup;
use mirrornet_common::{PublicKey, SoftwareClaim, Timestamp};
use mirrornet_topology::{Draft, Topology, keyfile};
use mirrornet_transport::now;

use super::{
    overlap::from_now,
    save::{NodeKey, SaveOptions},
};
use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, PublicKeyParser, duration},
};

/// Add an agent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology add-agent carol --sign")]
pub(crate) struct AddArgs {
    /// The agent's name
    name: Name,
    /// Its public key [default: read from keys/NAME.key, which is created if necessary]
    #[arg(value_parser = PublicKeyParser)]
    key: Option<PublicKey>,
    /// The route set that it receives over [default: the one with the fewest agents]
    #[arg(long, value_name = "SET")]
    home: Option<Name>,
    #[command(flatten)]
    saving: SaveOptions,
}

/// Revoke agents, so that relays disconnect them and receivers deliver no more of their mail
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology remove-agent carol --sign")]
pub(crate) struct RemoveArgs {
    /// The agents to remove
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Name>,
    #[command(flatten)]
    saving: SaveOptions,
}

/// Give an agent a new key, while mail signed with the old one is still delivered
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mirror topology rotate-key alice --sign")]
pub(crate) struct RotateKeyArgs {
    /// The agent's name
    name: Name,
    /// The public key that `mirror keygen NAME --rotate` printed [default: replace keys/NAME.key
    /// on this machine]
    #[arg(value_parser = PublicKeyParser)]
    key: Option<PublicKey>,
    /// How long mail signed with the old key is still delivered. Use 0s if it was stolen [default:
    /// max_ttl + max_skew + the changeover]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    overlap: Option<Duration>,
    /// How long the old key can still connect, unless the agent uses the new one sooner
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h")]
    changeover: Duration,
    #[command(flatten)]
    saving: SaveOptions,
}

/// Set an agent's card, which is what it must present before relays admit it
///
/// The fields that you do not give stay as they are.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mirror topology card alice --version 1.4.2 --expires-in 30d --sign"
)]
#[command(group = ArgGroup::new("change").required(true).multiple(true)
    .args(["version", "artifact", "capability", "expires_in", "remove"]))]
pub(crate) struct CardArgs {
    /// The agent's name
    name: Name,
    /// The version that it must present
    #[arg(long)]
    version: Option<String>,
    /// The digest of its build that it must present, such as sha256:9f86d0
    #[arg(long, value_name = "DIGEST")]
    artifact: Option<String>,
    /// All the capabilities that it may present
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    capability: Option<Vec<String>>,
    /// How long relays will go on admitting it
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    expires_in: Option<Duration>,
    /// Remove the card, so that the agent may present anything
    #[arg(long, conflicts_with_all = ["version", "artifact", "capability", "expires_in"])]
    remove: bool,
    #[command(flatten)]
    saving: SaveOptions,
}

pub(crate) fn add(args: AddArgs, mut draft: Draft, global: &GlobalOptions) -> Result {
    let AddArgs { name, key, home, saving } = args;
    let key = NodeKey::choose(key, &name, draft.topology())?;
    let home = add_with_home(&mut draft, &name, key.public(), home)?;
    saving.save_after(draft, global, || key.store(&name))?;
    if let Some(home) = home {
        tracing::info!("{name}'s home is {home}.");
    }
    Ok(())
}

/// Lists an agent, and returns the home that it got if the topology has sets.
pub(crate) fn add_with_home(
    draft: &mut Draft,
    name: &Name,
    key: PublicKey,
    home: Option<Name>,
) -> Result<Option<Name>> {
    let home = home.or_else(|| emptiest_set(draft.topology()));
    draft.add_agent(name, key);
    if let Some(home) = &home {
        draft.topology().set(Some(home))?;
        draft.set_home(name, home, None)?;
    }
    Ok(home)
}

/// The set that is home to the fewest agents, if the topology has sets.
fn emptiest_set(topology: &Topology) -> Option<Name> {
    let agents =
        |set: &&Name| topology.agents().iter().filter(|it| it.home.as_ref() == Some(set)).count();
    topology.sets().iter().filter_map(|set| set.name()).min_by_key(agents).cloned()
}

pub(crate) fn remove(args: RemoveArgs, mut draft: Draft, global: &GlobalOptions) -> Result {
    args.names.iter().try_for_each(|name| draft.remove_agent(name))?;
    args.saving.save(draft, global)
}

pub(crate) fn rotate_key(args: RotateKeyArgs, mut draft: Draft, global: &GlobalOptions) -> Result {
    let RotateKeyArgs { name, key: given, overlap, changeover, saving } = args;
    let path = draft.topology().key_path(&name);
    let limits = draft.topology().limits().clone();
    let overlap = overlap.unwrap_or(limits.max_ttl + limits.max_skew + changeover);
    let now = now().wall;
    let end_of = |span: Duration| if span.is_zero() { now } else { from_now(span) };
    let until = end_of(overlap);
    let connects_until = end_of(changeover).min(until);
    let generated = keyfile::generate();
    draft.replace_key(&name, given.unwrap_or(generated.public()), now, connects_until, until)?;
    saving.save_after(draft, global, || {
        if given.is_none() {
            let old_path = keyfile::renew(&path, &generated).map_err(|error| {
                Failure::from(error).note(format!(
                    "Run `mirror keygen {name} --rotate` where {name} runs, and give this command \
                     the key that it prints."
                ))
            })?;
            tracing::info!("Wrote {name}'s new key to {path:?}, and kept the old in {old_path:?}.");
        }
        Ok(())
    })?;
    if overlap < limits.max_ttl {
        tracing::warn!(
            "mail that {name} signed with the old key is not delivered after {until}, although \
             it may have longer to live"
        );
    } else {
        tracing::info!(
            "{name}'s old key connects until {name} uses the new one, or {connects_until} at the \
             latest. Mail that it signed is delivered until {until}."
        );
    }
    Ok(())
}

pub(crate) fn set_card(args: CardArgs, mut draft: Draft, global: &GlobalOptions) -> Result {
    let CardArgs { name, version, artifact, capability, expires_in, remove, saving } = args;
    if remove {
        draft.set_card(&name, None)?;
        return saving.save(draft, global);
    }
    let old = draft.topology().agent(&name).and_then(|it| it.card.clone()).unwrap_or_default();
    let trimmed = |names: Vec<String>| names.iter().map(|name| name.trim().into()).collect();
    let claim = SoftwareClaim {
        version: version.or(old.version),
        artifact: artifact.or(old.artifact),
        capabilities: capability.map_or(old.capabilities, trimmed),
    };
    let expires = expires_in.map(from_now).or(old.expires.map(Timestamp::from));
    let card = claim.checked().map_err(Failure::usage)?.into_card(expires);
    draft.set_card(&name, Some(&card))?;
    saving.save(draft, global)
}
