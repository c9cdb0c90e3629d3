//! `mirror adversary`

use std::{collections::BTreeMap, path::PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use mirrornet_adversary::{Attack, Coalition, Forgery};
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
  mirror adversary --as r3 --attack stall";

/// Run compromised relays in place of honest ones, to test a network of your own
///
/// They use the real relays' keys and state, and those in one route set collude. When stopped, it
/// prints a line of JSON that counts each relay's hostile acts.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The relays to replace
    #[arg(long = "as", value_name = "NAMES", value_delimiter = ',', required = true)]
    members: Vec<Name>,
    /// What the compromised relays do
    #[arg(long, value_name = "NAME", value_parser = attacks())]
    attack: Attack,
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

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    let Args { members, attack, forgery, victim, seed, key, state } = args;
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
            Coalition::new(relays.deployment.network_for(name), &colluders, attack, forgery, seed)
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
    let start = async {
        for name in &members {
            let identity = Identity { name: name.clone(), key: key.clone(), state: state.clone() };
            let coalition = &coalitions[&set_of(name)];
            relays.start(&identity, None, |relay| coalition.corrupt(name, relay)).await?;
        }
        Ok(())
    };
    let started = start.await;
    relays.serve(started, None).await?;
    let fired = coalitions.values().flat_map(Coalition::fired);
    let fired: BTreeMap<String, u64> = fired.map(|(name, acts)| (name.to_string(), acts)).collect();
    output::print_json(&serde_json::json!({ "attack": attack.name(), "fired": fired }))
}

fn attacks() -> impl TypedValueParser<Value = Attack> {
    let values = Attack::ALL.map(|one| PossibleValue::new(one.name()).help(one.about()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Attack>())
}

fn forgeries() -> impl TypedValueParser<Value = Forgery> {
    let values = Forgery::ALL.map(|one| PossibleValue::new(one.name()).help(one.about()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Forgery>())
}
