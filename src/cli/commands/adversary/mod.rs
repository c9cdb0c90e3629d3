//! `mirror adversary`

mod read;

use std::{
    collections::BTreeMap, fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::PathBuf, pin::pin,
    sync::Arc,
};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use mirrornet_adversary::{Attack, Coalition, Forgery};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    local_relays::LocalRelays,
    options::{GlobalOptions, Identity},
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror adversary --as r1,r2 --attack tamper
  mirror adversary --as r3 --attack stall
  mirror adversary --as r1,r2 --record recording";

/// Run compromised relays in place of honest ones, to test a network of your own
///
/// They use the real relays' keys and state, and those in one route set collude. When stopped, and
/// at SIGUSR1, it prints a line of JSON that counts each relay's hostile acts.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The relays to replace
    #[arg(long = "as", value_name = "NAMES", value_delimiter = ',', required = true)]
    members: Vec<Name>,
    /// What the compromised relays do
    #[arg(long, value_name = "NAME", value_parser = attacks(), required_unless_present = "record")]
    attack: Option<Attack>,
    /// Keep every frame that they are sent in this new file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// How they rewrite a payload
    #[arg(long, value_name = "NAME", value_parser = forgeries(), default_value_t)]
    forgery: Forgery,
    /// Attack only messages to this agent [default: every agent]
    #[arg(long, value_name = "AGENT")]
    victim: Option<Name>,
    /// The seed for their random choices
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The secret key's file, if --as names one relay
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The state directory, if --as names one relay
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    Read(read::Args),
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let Args { command, members, attack, record, forgery, victim, seed, key, state } = args;
    if let Some(Command::Read(args)) = command {
        return read::run(&args, global);
    }
    if members.len() > 1 && (key.is_some() || state.is_some()) {
        return Err(Failure::usage("--key and --state can be used only when --as names one relay"));
    }
    if let Some(at) = (0..members.len()).find(|&at| members[..at].contains(&members[at])) {
        return Err(Failure::usage(format!("--as names {} twice", members[at])));
    }
    let mut relays = LocalRelays::new(global, stop)?.with_warnings();
    let entries = relays.topology.relays().to_vec();
    let set_of = |name: &Name| entries.iter().find(|it| it.name == *name)?.set.as_ref();
    let mut coalitions = BTreeMap::new();
    for name in &members {
        coalitions.entry(set_of(name)).or_insert_with(|| {
            let colluders: Vec<_> =
                members.iter().filter(|it| set_of(it) == set_of(name)).cloned().collect();
            let network = relays.deployment.network_for(name);
            match attack {
                Some(attack) => Coalition::new(network, &colluders, attack, forgery, seed),
                None => Coalition::mixed(network, &colluders, BTreeMap::new(), seed),
            }
        });
    }
    if let Some(victim) = victim {
        if !relays.deployment.network().agents.contains(&victim) {
            return Err(Failure::usage(format!(
                "--victim {victim} is not an agent of the topology"
            )));
        }
        coalitions.values().for_each(|coalition| coalition.single_out(victim.clone()));
    }
    if let Some(path) = record {
        let file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path);
        let file = file.map_err(|error| Failure::usage(format!("cannot create {path:?}: {error}")));
        let file = Arc::new(file?);
        coalitions.values().for_each(|coalition| coalition.record(file.clone()));
    }
    let mut asked = signal(SignalKind::user_defined1())
        .map_err(|error| Failure::other(format!("cannot listen for SIGUSR1: {error}")))?;
    let start = async {
        for name in &members {
            let identity = Identity {
                key: key.clone(),
                state: state.clone(),
                ..Identity::named(name.clone())
            };
            let coalition = &coalitions[&set_of(name)];
            relays.start(&identity, None, |relay| coalition.corrupt(name, relay)).await?;
        }
        Ok(())
    };
    let started = start.await;
    let mut serving = pin!(relays.serve(started, None));
    loop {
        tokio::select! {
            served = &mut serving => break served?,
            Some(()) = asked.recv() => report(attack, coalitions.values())?,
        }
    }
    let recorded = coalitions.values().try_for_each(Coalition::finish_recording);
    recorded.map_err(|error| Failure::other(format!("the recording is incomplete: {error}")))?;
    report(attack, coalitions.values())
}

fn report<'a>(attack: Option<Attack>, coalitions: impl Iterator<Item = &'a Coalition>) -> Result {
    let mut fired = BTreeMap::new();
    let mut queued = 0;
    for coalition in coalitions {
        queued += coalition.queued();
        fired.extend(coalition.fired().into_iter().map(|(name, acts)| (name.to_string(), acts)));
    }
    let attack = attack.map(Attack::name);
    output::print_json(&serde_json::json!({ "attack": attack, "fired": fired, "queued": queued }))
}

fn attacks() -> impl TypedValueParser<Value = Attack> {
    let values = Attack::ALL.map(|one| PossibleValue::new(one.name()).help(one.about()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Attack>())
}

fn forgeries() -> impl TypedValueParser<Value = Forgery> {
    let values = Forgery::ALL.map(|one| PossibleValue::new(one.name()).help(one.about()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Forgery>())
}
