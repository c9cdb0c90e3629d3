//! `mirror topology rotate`

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use mirrornet_common::NetworkId;
use mirrornet_receiver::dissent::{self, DissentCount, MAX_SENDERS};
use mirrornet_topology::{CheckReport, Draft, RelayEntry, Rotation, SetEntry, Topology, wording};

use super::{
    overlap::{default_overlap, from_now, is_over, write_rotation},
    save::SaveOptions,
};
use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, duration},
    output,
};

const EXAMPLES: &str = "\
Examples:
  mirror topology rotate --dry-run
  mirror topology rotate --retire r3 --promote r7";

/// The most senders that a finding names.
const MAX_NAMED: usize = 5;

/// Replace a relay with a standby
///
/// Unless you name one, it retires the relays that receivers have seen vote against the majority. A
/// relay that is merely silent is never chosen.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The relays to retire
    #[arg(long, value_name = "RELAY", value_delimiter = ',')]
    retire: Vec<Name>,
    /// The route set to rotate or finish, if several need it
    #[arg(long, value_name = "NAME", conflicts_with = "retire")]
    set: Option<Name>,
    /// The standbys to choose from [default: all of them]
    #[arg(long, value_name = "RELAY", value_delimiter = ',')]
    promote: Vec<Name>,
    /// Read dissent from this agent's state directory. Repeat it for each [default: all those in
    /// state/ beside the topology]
    #[arg(long, value_name = "DIR")]
    evidence: Vec<PathBuf>,
    /// Retire a relay only if it has dissented on the messages of this many senders
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(2..=MAX_SENDERS as i64))]
    senders: u8,
    /// How long the previous route set still votes [default: max_ttl + max_skew + 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    overlap: Option<Duration>,
    /// End the last rotation's overlap now, and change nothing else
    #[arg(long, conflicts_with_all = ["retire", "promote", "evidence", "senders", "overlap"])]
    finish: bool,
    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    saving: SaveOptions,
}

pub(crate) fn run(args: &Args, global: &GlobalOptions) -> Result {
    let mut draft = Draft::open(&global.topology)?;
    let topology = draft.topology().clone();
    let edit = if args.finish { finish } else { replace };
    let Some(next_steps) = edit(args, &topology, &mut draft)? else { return Ok(()) };
    draft.validate(global.allow_unsafe_topology).map_err(|error| {
        let CheckReport { worst_case, tolerate, t, .. } = topology.check();
        if error.is_unsafe() && !args.finish && worst_case + tolerate.crashes > t {
            return Failure::from(error).note("To leave an unsafe set at once, pass --overlap 0s.");
        }
        Failure::from(error)
    })?;
    if args.dry_run {
        return output::print("This was a dry run: nothing is written.");
    }
    args.saving.save(draft, global)?;
    next_steps.iter().for_each(|step| tracing::info!("{step}"));
    Ok(())
}

/// What the operator must do about a change, or `None` if there is no change.
type NextSteps = Option<Vec<String>>;

fn replace(args: &Args, topology: &Topology, draft: &mut Draft) -> Result<NextSteps> {
    let evidence = gather_evidence(args, topology)?;
    evidence.findings().try_for_each(output::print)?;
    let is_liar = |relay: &RelayEntry| evidence.senders_against(&relay.name) >= args.senders.into();
    let retire = if args.retire.is_empty() {
        liars_of_one_set(args, topology, is_liar)?
    } else {
        args.retire.clone()
    };
    if retire.is_empty() {
        let read = wording::count(evidence.sources, "agent");
        output::print(format_args!(
            "Nothing to rotate: in the state of {read}, no voting relay has dissented on the \
             traffic of {} senders. A relay that is only silent is not retired unless you name it \
             with --retire.",
            args.senders
        ))?;
        return Ok(None);
    }
    let is_standby = |name: &Name| topology.relays().iter().any(|r| r.standby && r.name == *name);
    if let Some(name) = args.promote.iter().find(|&name| !is_standby(name)) {
        return Err(Failure::usage(format!("the topology has no standby named {name}")));
    }
    let rotation = Rotation::choose(topology, &retire, |standby| match &args.promote[..] {
        [] => is_liar(standby).then(|| "has dissented on several senders' traffic".into()),
        named => (!named.contains(&standby.name)).then(|| "is not named by --promote".into()),
    })?;
    let retired = wording::list(&rotation.retired);
    let promoted = wording::list(&rotation.promoted);

    let limits = topology.limits();
    let overlap = args.overlap.unwrap_or(default_overlap(topology));
    let until = (!overlap.is_zero()).then(|| from_now(overlap));
    write_rotation(draft, &rotation, until)?;
    output::print(format_args!("Retire {retired}, and promote {promoted}."))?;
    output::print(format_args!("The new route set is {}", rotation.report))?;
    if overlap < limits.max_ttl {
        tracing::warn!(
            "the overlap is shorter than max_ttl, so mail that is still waiting when it ends counts \
             {promoted} as failed"
        );
    }
    let start = format!("Start {promoted}, if not yet running, before the change reaches agents.");
    let Some(until) = until else { return Ok(Some(vec![start])) };
    output::print(format_args!("The previous one counts until {until}."))?;
    let keep = format!(
        "Until {until}, mail still goes to {retired}, and sends wait `grace` for any that is off. \
         After that, run `mirror topology rotate --finish`."
    );
    Ok(Some(vec![start, keep]))
}

fn finish(args: &Args, topology: &Topology, draft: &mut Draft) -> Result<NextSteps> {
    let sets = selected_sets(args, topology)?.iter();
    let rotating: Vec<_> = sets.filter_map(|set| Some((set, set.previous_until()?))).collect();
    if rotating.len() > 1 {
        let sets = wording::list(rotating.iter().filter_map(|(set, _)| set.name()));
        return Err(Failure::usage(format!("{sets} have been rotated: choose one with --set")));
    }
    let Some(&(set, until)) = rotating.first() else {
        output::print("Nothing to finish: the topology has no previous route set.")?;
        return Ok(None);
    };
    draft.remove_previous_set(set.name())?;
    output::print("Drop the previous route set.")?;
    if !is_over(until) {
        tracing::warn!(
            "the previous set was to count until {until}; mail from before the rotation, and \
             agents that have not taken it, now count the changed relays as failed"
        );
    }
    let retired = set.relays.iter().filter(|relay| relay.retired);
    let step = |relay: &RelayEntry| {
        let name = &relay.name;
        format!("{name} can be stopped, and removed with `mirror topology remove-relay {name}`.")
    };
    Ok(Some(retired.map(step).collect()))
}

/// An operator who names the relay is not stopped by a record that is unreadable.
fn gather_evidence(args: &Args, topology: &Topology) -> Result<Evidence> {
    match Evidence::gather(topology, &args.evidence) {
        Err(_) if !args.retire.is_empty() && args.evidence.is_empty() => {
            tracing::warn!(
                "a record of dissent cannot be read, so the standbys are not checked for dissent"
            );
            Ok(Evidence::default())
        }
        Ok(Evidence { sources: 0, .. }) if args.retire.is_empty() => Err(Failure::usage(
            "there is no record of dissent, since no receiver keeps its state beside the topology",
        )
        .note("Give receivers' state directories with --evidence, or a relay with --retire.")),
        evidence => evidence,
    }
}

/// The set that `--set` names, or else all of them.
fn selected_sets<'a>(args: &Args, topology: &'a Topology) -> Result<&'a [SetEntry]> {
    Ok(match &args.set {
        Some(set) => std::slice::from_ref(topology.set(Some(set))?),
        None => topology.sets(),
    })
}

/// The lying relays of the one set that has any.
fn liars_of_one_set(
    args: &Args,
    topology: &Topology,
    is_liar: impl Fn(&RelayEntry) -> bool,
) -> Result<Vec<Name>> {
    let mut found = Vec::new();
    for set in selected_sets(args, topology)? {
        found.extend(Some((set, liars(set, &is_liar)?)).filter(|(_, liars)| !liars.is_empty()));
    }
    if found.len() > 1 {
        let sets = wording::list(found.iter().filter_map(|(set, _)| set.name()));
        return Err(Failure::usage(format!(
            "{sets} each have a relay to retire: choose one with --set"
        )));
    }
    Ok(found.pop().map(|(_, liars)| liars).unwrap_or_default())
}

/// The voting relays that the evidence shows to lie, unless they are too many for it to be true.
fn liars(set: &SetEntry, is_liar: impl Fn(&RelayEntry) -> bool) -> Result<Vec<Name>> {
    let voting = || set.relays.iter().filter(|relay| relay.votes());
    let liars: Vec<_> = voting().filter(|relay| is_liar(relay)).map(|r| r.name.clone()).collect();
    if liars.len() <= voting().count() / 2 {
        return Ok(liars);
    }
    Err(Failure::other(format!(
        "{} have all dissented, and they are a majority: either several senders are at fault, or \
         the votes that they differed from were false",
        wording::list(liars)
    ))
    .note("Find out which, and name the relays with --retire."))
}

/// What receivers have on record against each relay, gathered from their state directories.
#[derive(Default)]
struct Evidence {
    /// How many state directories were read.
    sources: u64,
    relays: BTreeMap<Name, BTreeMap<Name, DissentCount>>,
}

impl Evidence {
    /// Reads the agents' state directories `dirs`, or if there are none, those beside the topology.
    /// Only what is on record against a relay's present key counts, and only on the traffic of
    /// agents that are still listed.
    fn gather(topology: &Topology, dirs: &[PathBuf]) -> Result<Self> {
        let mut evidence = Self::default();
        let beside = topology.agents().iter().map(|agent| topology.state_dir(&agent.name));
        let beside: Vec<_> =
            beside.filter(|dir| dirs.is_empty() && inboxes(dir).is_dir()).collect();
        for dir in dirs.iter().chain(&beside) {
            let listed =
                fs::read_dir(inboxes(dir)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let listed = listed.map_err(|error| {
                Failure::usage(format!("cannot read {:?}: {error}", inboxes(dir)))
                    .note("--evidence takes the state directory of an agent that has received.")
            })?;
            for inbox in listed.iter().map(|entry| entry.path()).filter(|path| path.is_dir()) {
                evidence.add(topology, &inbox)?;
            }
            evidence.sources += 1;
        }
        Ok(evidence)
    }

    /// On how many senders' traffic a relay has dissented.
    fn senders_against(&self, relay: &Name) -> usize {
        self.relays.get(relay).map_or(0, BTreeMap::len)
    }

    /// A sentence about each relay that has dissented.
    fn findings(&self) -> impl Iterator<Item = String> {
        self.relays.iter().map(|(relay, senders)| {
            let rounds = senders.values().fold(0, |sum: u64, e| sum.saturating_add(e.rounds));
            let last = senders.values().map(|entry| entry.last).max().unwrap_or_default();
            let more = senders.len().checked_sub(MAX_NAMED).filter(|&more| more > 0);
            let names = senders.keys().take(MAX_NAMED).map(Name::to_string);
            let names = wording::list(names.chain(more.map(|more| format!("{more} more"))));
            let rounds = wording::count(rounds, "round");
            format!("{relay} dissented on {rounds} from {names}, last at {last}.")
        })
    }

    fn add(&mut self, topology: &Topology, inbox: &Path) -> Result {
        let path = dissent::file::path(inbox);
        let unusable = |why: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot use the record of dissent in {path:?}: {why}"))
                .note("Leave it out with --evidence, or name the relay with --retire.")
        };
        let Some(record) = dissent::file::read(inbox).map_err(|error| unusable(&error))? else {
            return Ok(());
        };
        if Some(record.network()) != topology.network().map(NetworkId::of) {
            return Err(unusable(&"it is another network's"));
        }
        for relay in topology.relays().iter().filter(|relay| !relay.retired) {
            let entries = relay.key.iter().flat_map(|key| record.against(key));
            for (sender, entry) in entries.filter(|(sender, _)| topology.agent(sender).is_some()) {
                let senders = self.relays.entry(relay.name.clone()).or_default();
                senders.entry(sender.clone()).or_default().merge(entry);
            }
        }
        Ok(())
    }
}

fn inboxes(state: &Path) -> PathBuf {
    state.join("inboxes")
}
