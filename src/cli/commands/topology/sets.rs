//! The `mirror topology` commands that add and remove route sets, and move agents between them.

use std::time::Duration;

use mirrornet_topology::{AgentEntry, Draft, Topology, wording};

use super::{
    overlap::{default_overlap, end_lapsed_moves, from_now, is_over, previous_home},
    save::SaveOptions,
};
use crate::Name;
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, duration},
    output,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a new route set out of spare relays, for agents to move to
    #[command(after_help = "Example:\n  mirror topology add-set us r6 r7 r8 --sign")]
    AddSet {
        /// The name of the new set
        name: Name,
        /// An odd number of standby relays that are in no set
        #[arg(required = true, value_name = "RELAY", value_delimiter = ',')]
        relays: Vec<Name>,
        /// The name to give the relays that vote now, if the topology has no named set yet
        /// [default: main]
        #[arg(long, value_name = "NAME")]
        existing: Option<Name>,
        #[command(flatten)]
        saving: SaveOptions,
    },
    /// Remove a route set that no agent receives over, and make its relays spares
    #[command(after_help = "Example:\n  mirror topology remove-set us --sign")]
    RemoveSet {
        /// The set to remove
        name: Name,
        #[command(flatten)]
        saving: SaveOptions,
    },
    /// Move agents to another route set, while the old one keeps delivering for a time
    #[command(after_help = "Examples:\n  mirror topology move-agent bob carol --to us --sign\n  \
                            mirror topology move-agent bob carol --finish --sign")]
    MoveAgent {
        /// The agents to move
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
        /// The set to move to
        #[arg(long, value_name = "SET", required_unless_present = "finish")]
        to: Option<Name>,
        /// How long the old set keeps delivering [default: max_ttl + max_skew + 1h]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        overlap: Option<Duration>,
        /// End the overlap of their last move now, and change nothing else
        #[arg(long, conflicts_with_all = ["to", "overlap"])]
        finish: bool,
        #[command(flatten)]
        saving: SaveOptions,
    },
}

/// Each change returns what to tell the operator once it has been saved.
pub(crate) fn run(command: Command, global: &GlobalOptions) -> Result {
    let mut draft = Draft::open(&global.topology)?;
    let topology = draft.topology().clone();
    let (saving, next_step) = match command {
        Command::AddSet { name, relays, existing, saving } => {
            (saving, add_set(&topology, &mut draft, &name, &relays, existing)?)
        }
        Command::RemoveSet { name, saving } => (saving, remove_set(&topology, &mut draft, &name)?),
        Command::MoveAgent { names, to: Some(to), overlap, saving, .. } => {
            (saving, move_agents(&topology, &mut draft, &names, &to, overlap)?)
        }
        Command::MoveAgent { names, to: None, saving, .. } => {
            let Some(done) = finish_moves(&topology, &mut draft, &names)? else {
                return output::print("Nothing to finish: none of them has a previous home.");
            };
            (saving, done)
        }
    };
    saving.save(draft, global)?;
    tracing::info!("{next_step}");
    Ok(())
}

fn add_set(
    topology: &Topology,
    draft: &mut Draft,
    name: &Name,
    relays: &[Name],
    existing: Option<Name>,
) -> Result<String> {
    let mut named = String::new();
    if !topology.has_sets() {
        let existing = existing.unwrap_or_else(|| "main".parse().expect("it is a name"));
        draft.name_only_set(&existing);
        named = format!(
            "The relays that voted before are now set {existing}, which is every agent's home. "
        );
    } else if existing.is_some() {
        return Err(Failure::usage(
            "--existing cannot be used, because the topology already has named sets",
        ));
    }
    draft.add_set(name, relays)?;
    Ok(format!(
        "{named}Start {}, then give {name} agents with `mirror topology move-agent NAME --to {name}`.",
        wording::list(relays)
    ))
}

fn remove_set(topology: &Topology, draft: &mut Draft, name: &Name) -> Result<String> {
    for agent in topology.agents() {
        let who = &agent.name;
        if agent.home.as_ref() == Some(name) {
            return Err(Failure::usage(format!("{name} is {who}'s home"))
                .note("Move its agents first, with `mirror topology move-agent`."));
        }
        if let Some((_, until)) = previous_home(agent).filter(|(set, _)| *set == name) {
            return Err(Failure::usage(format!("{name} may hold mail for {who} until {until}"))
                .note(format!("Wait, or run `mirror topology move-agent {who} --finish`.")));
        }
    }
    end_lapsed_moves(draft);
    draft.remove_set(name)?;
    Ok(format!("The relays of {name} are spares now. `mirror topology remove-relay` removes them."))
}

fn move_agents(
    topology: &Topology,
    draft: &mut Draft,
    names: &[Name],
    to: &Name,
    overlap: Option<Duration>,
) -> Result<String> {
    topology.set(Some(to))?;
    let overlap = overlap.unwrap_or(default_overlap(topology));
    let until = (!overlap.is_zero()).then(|| from_now(overlap));
    end_lapsed_moves(draft);
    for set in topology.sets().iter().filter(|it| it.previous_until().is_some_and(is_over)) {
        draft.remove_previous_set(set.name())?;
    }
    for name in names {
        draft.set_home(name, to, until)?;
        let Some(agent) = topology.agent(name) else { continue };
        if agent.home.as_ref() == Some(to) {
            return Err(Failure::usage(format!("{name}'s home is {to} already")));
        }
        // Going back keeps both sets in force.
        if let Some((left, until)) = previous_home(agent).filter(|(left, _)| *left != to) {
            return Err(Failure::usage(format!(
                "cannot move {name} yet: its previous home {left} counts until {until}, and an \
                 agent can have only one"
            ))
            .note(format!("Wait, or run `mirror topology move-agent {name} --finish`.")));
        }
    }
    let names = wording::list(names);
    if overlap < topology.limits().max_ttl {
        tracing::warn!(
            "the overlap is shorter than max_ttl, and mail that only the old home holds when it ends \
             is never delivered"
        );
    }
    Ok(match until {
        Some(until) => {
            format!("Mail for {names} goes to {to}, and until {until} to the old home too.")
        }
        None => format!("Mail for {names} goes to {to} alone."),
    })
}

/// Returns `None` if there is nothing to finish.
fn finish_moves(topology: &Topology, draft: &mut Draft, names: &[Name]) -> Result<Option<String>> {
    names.iter().try_for_each(|name| draft.require_agent(name))?;
    let is_named =
        |agent: &AgentEntry| agent.previous_home.is_some() && names.contains(&agent.name);
    let moved: Vec<_> = topology.agents().iter().filter(|agent| is_named(agent)).collect();
    for (agent, (left, until)) in moved.iter().filter_map(|it| Some((&it.name, previous_home(it)?)))
    {
        tracing::warn!(
            "{left} was to count until {until}; mail for {agent} that only it holds is never \
             delivered"
        );
    }
    draft.end_moves(is_named);
    let names = wording::list(moved.iter().map(|agent| &agent.name));
    Ok((!moved.is_empty()).then(|| format!("The old home no longer carries mail for {names}.")))
}
