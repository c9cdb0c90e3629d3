//! The `mirror topology` commands that add, change and remove agents and relays.

use std::time::Duration;

use clap::ArgGroup;
use mirrornet_common::{Name, PublicKey, SecretKey, SoftwareClaim, Timestamp};
use mirrornet_topology::{Draft, RelayEntry, Rotation, Topology, TopologyError, keyfile};
use mirrornet_transport::now;

use super::{
    edit::{Signing, default_overlap, from_now},
    sets::end_lapsed_moves,
};
use crate::cli::{Failure, Global, duration, options::values::PublicKeyParser, words};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an agent
    #[command(after_help = "Example:\n  mirror topology add-agent carol ed25519:3d40... --sign")]
    AddAgent {
        name: Name,
        /// Its public key [default: that of keys/NAME.key, which is made if there is none]
        #[arg(value_parser = PublicKeyParser)]
        key: Option<PublicKey>,
        /// The set that it receives over [default: the one with the fewest agents]
        #[arg(long, value_name = "SET")]
        home: Option<Name>,
        #[command(flatten)]
        signing: Signing,
    },
    /// Revoke agents: relays end their connections, and receivers deliver no more of their mail
    #[command(after_help = "Example:\n  mirror topology remove-agent carol --sign")]
    #[command(visible_alias = "revoke")]
    RemoveAgent {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
        #[command(flatten)]
        signing: Signing,
    },
    /// Give an agent a new key. Mail that it signed with the old one is still delivered
    #[command(after_help = "Examples:\n  mirror topology rotate-key alice --sign\n  \
                            mirror topology rotate-key alice ed25519:3d40... --overlap 0s --sign")]
    RotateKey {
        name: Name,
        /// What `mirror keygen NAME --rotate` printed [default: rotate keys/NAME.key here]
        #[arg(value_parser = PublicKeyParser)]
        key: Option<PublicKey>,
        #[command(flatten)]
        spans: KeySpans,
        #[command(flatten)]
        signing: Signing,
    },
    /// Set what an agent must present to be admitted. Fields that are not given stay as they are
    #[command(after_help = "Example:\n  mirror topology card alice --version 1.4.2 \
                            --capability search,summarise --expires-in 30d --sign")]
    #[command(group = ArgGroup::new("change").required(true).multiple(true)
        .args(["version", "artifact", "capability", "expires_in", "remove"]))]
    Card {
        name: Name,
        #[command(flatten)]
        fields: CardFields,
        /// Remove the card, so that the agent may present anything
        #[arg(long, conflicts_with_all = ["version", "artifact", "capability", "expires_in"])]
        remove: bool,
        #[command(flatten)]
        signing: Signing,
    },
    /// Add a relay to the pool, as a standby
    #[command(after_help = "Example:\n  mirror topology add-relay r6 r6.example.com:4433 \
                            ed25519:3d40... --group cloud-c --sign")]
    AddRelay {
        name: Name,
        /// Where agents dial it. For a NATS cluster, each of its nodes, joined by commas
        #[arg(value_name = "HOST:PORT")]
        address: String,
        /// Its public key [default: that of keys/NAME.key, which is made if there is none]
        #[arg(value_parser = PublicKeyParser)]
        key: Option<PublicKey>,
        /// What serves it
        #[arg(long, value_parser = ["mirror", "nats"], default_value = "mirror")]
        kind: String,
        /// A group that it falls with, which is made if there is none. Repeat it for each
        #[arg(long, value_name = "NAME")]
        group: Vec<String>,
        /// The set that it stands by for [default: it is a spare, which any set can take]
        #[arg(long, value_name = "NAME")]
        set: Option<Name>,
        #[command(flatten)]
        signing: Signing,
    },
    /// Remove relays from the pool and from their groups. One that votes is retired first
    #[command(after_help = "Example:\n  mirror topology remove-relay r6 --sign")]
    RemoveRelay {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
        /// How long those that vote go on counting for the mail that they hold. 0s removes them at
        /// once [default: max_ttl + max_skew + 1h]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        overlap: Option<Duration>,
        #[command(flatten)]
        signing: Signing,
    },
}

/// How long a replaced key goes on working.
#[derive(clap::Args)]
pub struct KeySpans {
    /// How long mail that the old key signed is delivered. 0s is for one that was stolen [default:
    /// max_ttl + max_skew + the changeover]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    overlap: Option<Duration>,
    /// How long the old key can connect, if the agent does not use the new one sooner
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h")]
    changeover: Duration,
}

#[derive(clap::Args)]
pub struct CardFields {
    /// The version that it must present
    #[arg(long)]
    version: Option<String>,
    /// The digest that it must present, such as sha256:9f86d0...
    #[arg(long, value_name = "DIGEST")]
    artifact: Option<String>,
    /// Everything that it can do
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    capability: Option<Vec<String>>,
    /// How long relays go on admitting it
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    expires_in: Option<Duration>,
}

pub fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let mut draft = Draft::open(&global.topology)?;
    match command {
        Command::AddAgent { name, key, home, signing } => {
            let home = home.or_else(|| emptiest(draft.topology()));
            add(draft, &name, key, &signing, global, |draft, key| {
                draft.add_agent(&name, key);
                home.iter().try_for_each(|home| {
                    draft.topology().set(Some(home))?;
                    draft.set_home(&name, home, None)
                })
            })?;
            home.inspect(|home| tracing::info!("{name}'s home is {home}."));
            Ok(())
        }
        Command::AddRelay { name, address, key, kind, group, set, signing } => {
            let change = |draft: &mut Draft, key| {
                draft.add_relay(&name, &address, key, &group);
                if kind == "nats" {
                    draft.make_nats(&name, &address);
                }
                set.iter().try_for_each(|set| {
                    draft.topology().set(Some(set))?;
                    draft.join_set(&name, set)
                })
            };
            add(draft, &name, key, &signing, global, change)?;
            if group.is_empty() {
                tracing::warn!("{name} is in no group, so the check takes it to share nothing");
            }
            Ok(())
        }
        Command::RemoveAgent { names, signing } => {
            names.iter().try_for_each(|name| draft.remove_agent(name))?;
            signing.finish(draft, global).map(drop)
        }
        Command::RemoveRelay { names, overlap, signing } => {
            remove_relays(draft, &names, overlap, &signing, global)
        }
        Command::RotateKey { name, key, spans, signing } => {
            rotate_key(draft, &name, key, &spans, &signing, global)
        }
        Command::Card { name, fields, remove, signing } => {
            let card = (!remove).then(|| fields.over(draft.topology(), &name)).transpose()?;
            draft.set_card(&name, card.as_ref())?;
            signing.finish(draft, global).map(drop)
        }
    }
}

/// The set that is home to the fewest agents, if the topology has sets.
fn emptiest(topology: &Topology) -> Option<Name> {
    let agents =
        |set: &&Name| topology.agents().iter().filter(|it| it.home.as_ref() == Some(set)).count();
    topology.sets().iter().filter_map(|set| set.name()).min_by_key(agents).cloned()
}

fn add(
    mut draft: Draft,
    name: &Name,
    given: Option<PublicKey>,
    signing: &Signing,
    global: &Global,
    change: impl FnOnce(&mut Draft, PublicKey) -> Result<(), TopologyError>,
) -> Result<(), Failure> {
    let path = draft.topology().key_path(name);
    let made = (given.is_none() && !path.exists()).then(keyfile::generate);
    let key = match given.or(made.as_ref().map(SecretKey::public)) {
        Some(key) => key,
        None => keyfile::read(&path)?.public(),
    };
    change(&mut draft, key)?;
    signing.finish_after(draft, global, || {
        if let Some(made) = &made {
            keyfile::create(&path, made)?;
            tracing::info!("Wrote {name}'s secret key to {path:?}.");
        } else if given.is_none() {
            tracing::info!("{name}'s key is the one that was in {path:?} already.");
        }
        Ok(())
    })?;
    Ok(())
}

fn remove_relays(
    mut draft: Draft,
    names: &[Name],
    overlap: Option<Duration>,
    signing: &Signing,
    global: &Global,
) -> Result<(), Failure> {
    let topology = draft.topology().clone();
    let overlap = overlap.unwrap_or(default_overlap(&topology));
    // A topology that cannot be run has no mail.
    let can_run = topology.deploy(true).is_ok();
    let votes = |relay: &&RelayEntry| can_run && !relay.standby && !relay.retired;
    let voters = topology.relays().iter().filter(votes).map(|relay| relay.name.clone());
    let voters: Vec<_> = voters.filter(|name| names.contains(name)).collect();
    let retired = if overlap.is_zero() { &[] } else { &voters[..] };
    for name in names.iter().filter(|name| !retired.contains(name)) {
        draft.remove_relay(name)?;
    }
    let until = from_now(overlap);
    if !retired.is_empty() {
        retire(&topology, &mut draft, retired, until).map_err(|failure| {
            failure.note("`mirror topology rotate` gives a voting relay's place to a standby.")
        })?;
    }
    signing.finish(draft, global)?;
    let listed = words::list(&voters);
    if !retired.is_empty() {
        tracing::info!(
            "Retired {listed}, which may hold mail until {until}. After that, run `mirror topology \
             rotate --finish`, and then this command again."
        );
    } else if !voters.is_empty() {
        tracing::warn!("mail that needs the votes of {listed} is lost");
    }
    Ok(())
}

/// Takes voters out of their set, which goes on counting with them `until` then.
fn retire(
    topology: &Topology,
    draft: &mut Draft,
    voters: &[Name],
    until: Timestamp,
) -> Result<(), Failure> {
    let rotation = Rotation::shrink(topology, voters)?;
    super::rotate::refuse_second_overlap(topology, &rotation)?;
    end_lapsed_moves(draft);
    Ok(draft.rotate(&rotation, Some(until))?)
}

fn rotate_key(
    mut draft: Draft,
    name: &Name,
    given: Option<PublicKey>,
    spans: &KeySpans,
    signing: &Signing,
    global: &Global,
) -> Result<(), Failure> {
    let path = draft.topology().key_path(name);
    let limits = draft.topology().limits().clone();
    let overlap = spans.overlap.unwrap_or(limits.max_ttl + limits.max_skew + spans.changeover);
    let now = now().wall;
    let end_of = |span: Duration| if span.is_zero() { now } else { from_now(span) };
    let until = end_of(overlap);
    let connects_until = end_of(spans.changeover).min(until);
    let made = keyfile::generate();
    draft.replace_key(name, given.unwrap_or(made.public()), now, connects_until, until)?;
    signing.finish_after(draft, global, || {
        if given.is_none() {
            let aside = keyfile::renew(&path, &made).map_err(|error| {
                Failure::from(error).note(format!(
                    "Run `mirror keygen {name} --rotate` where {name} runs, and give this command \
                     the key that it prints."
                ))
            })?;
            tracing::info!("Wrote {name}'s new key to {path:?}, and kept the old in {aside:?}.");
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

impl CardFields {
    /// The card that `name` has, with these fields in place of its own.
    fn over(self, topology: &Topology, name: &Name) -> Result<mirrornet_common::Card, Failure> {
        let old = topology.agent(name).and_then(|agent| agent.card.clone()).unwrap_or_default();
        let listed = |names: Vec<String>| names.iter().map(|name| name.trim().into()).collect();
        let claim = SoftwareClaim {
            version: self.version.or(old.version),
            artifact: self.artifact.or(old.artifact),
            capabilities: self.capability.map_or(old.capabilities, listed),
        };
        let expires = self.expires_in.map(from_now).or(old.expires.map(Timestamp::from));
        Ok(claim.checked().map_err(Failure::usage)?.into_card(expires))
    }
}
