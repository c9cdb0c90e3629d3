//! `mirror invite`

use std::time::Duration;

use mirrornet_common::SoftwareClaim;
use mirrornet_registry::{Admissions, FILE_CHECK, announce};
use mirrornet_topology::{Draft, Invitation, SignatureStatus, Topology, keyfile};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::topology::{
    agents::add_with_home,
    overlap::from_now,
    save::{OperatorOptions, log_validity},
};
use crate::Name;
use crate::cli::{
    failure::{Exit, Failure, Result},
    options::{GlobalOptions, duration, duration_at_least},
    output, stdio,
};

const EXAMPLES: &str = "\
Examples:
  mirror invite carol
  MIRROR_CREDENTIALS=$(mirror invite ci --expires-in 1h) mirror send --to bob hello";

/// Add an agent to the running network, and print its credentials
///
/// With that line in MIRROR_CREDENTIALS, an agent needs no --as, topology or key file. The line is
/// a secret, and no copy is kept. `mirror topology revoke NAME` takes it back.
///
/// This signs the topology, and makes keys/operator.key if it was never signed. If no majority of
/// the relays admits the agent in time, it exits 3, and the line works once they have the topology.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The new agent's name
    name: Name,
    /// How long relays will admit it [default: until it is revoked]
    #[arg(long, value_name = "DURATION", value_parser = duration_at_least(Duration::from_secs(1)))]
    expires_in: Option<Duration>,
    /// The route set that it receives over [default: the one with the fewest agents]
    #[arg(long, value_name = "SET")]
    home: Option<Name>,
    /// How long to wait for a majority of the relays to admit it
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    timeout: Duration,
    #[command(flatten)]
    operator: OperatorOptions,
}

pub(crate) async fn run(args: Args, global: &GlobalOptions, stop: CancellationToken) -> Result {
    if stdio::was_closed(std::io::stdout()) {
        return Err(Failure::usage("standard output is closed, so the line would be lost"));
    }
    let (topology, invitation) = add(&args, global)?;
    let name = &invitation.name;
    output::print(invitation.to_line().as_str()).map_err(|failure| {
        failure.note(format!("Run `mirror topology revoke {name}`, and invite {name} again."))
    })?;
    warn_of_loopback(&topology, &invitation);
    let announced = async {
        // The nodes that run from this very file read it first, so that none turns the agent away.
        sleep(2 * FILE_CHECK).await;
        announce(&topology, &invitation, args.timeout).await
    };
    match stop.run_until_cancelled(announced).await {
        Some(admissions) => report(&admissions?, &invitation),
        None => Err(Failure::other("interrupted before a majority of the relays had answered")
            .note(what_is_left(&invitation))),
    }
}

/// Saves the revision that lists the agent.
fn add(args: &Args, global: &GlobalOptions) -> Result<(Topology, Invitation)> {
    let Args { name, expires_in, home, operator, .. } = args;
    let mut draft = Draft::open(&global.topology)?;
    refuse_unless_ready(draft.topology(), name)?;
    let key = keyfile::generate();
    add_with_home(&mut draft, name, key.public(), home.clone())?;
    if let Some(span) = *expires_in {
        draft.set_card(name, Some(&SoftwareClaim::default().into_card(Some(from_now(span)))))?;
    }
    let new_operator = operator.sign_for_invitation(&mut draft, global)?;
    let signed = draft.validate(global.allow_unsafe_topology)?;
    let invitation = Invitation::new(&signed, name.clone(), key, global.pins())?;
    if let Some((path, key)) = new_operator {
        keyfile::create(&path, &key)?;
        tracing::info!(
            "Made the operator's key {path:?}. Keep it safe: whoever has it can change the network."
        );
    }
    let was_signed = draft.topology().signed_revision().is_some();
    let saved = draft.save(global.allow_unsafe_topology)?;
    log_validity(&saved);
    if !was_signed {
        tracing::info!(
            "From now on, run `mirror topology sign` after you edit the file by hand. An agent \
             that runs from another copy of it needs this one, or it reads no mail from {name}."
        );
    }
    Ok((saved, invitation))
}

fn refuse_unless_ready(topology: &Topology, name: &Name) -> Result {
    if let SignatureStatus::Broken(_) = topology.signature() {
        return Err(Failure::from(topology.error(
            "it has been changed since it was signed: check the change, run `mirror topology \
             sign`, and invite again",
        )));
    }
    if topology.agent(name).is_some() {
        return Err(Failure::usage(format!("there is an agent named {name} already")).note(
            format!(
                "Choose another name, or run `mirror topology revoke {name}` first, which ends its \
             present key."
            ),
        ));
    }
    Ok(())
}

fn warn_of_loopback(topology: &Topology, invitation: &Invitation) {
    let is_in_line = |name: &Name| invitation.relays.iter().any(|route| route.name == *name);
    if topology.relays().iter().any(|relay| relay.is_on_loopback() && is_in_line(&relay.name)) {
        tracing::warn!(
            "the relays are on loopback, so the line works only on this machine; `mirror init \
             --host` makes a network that others can reach"
        );
    }
}

fn report(admissions: &Admissions, invitation: &Invitation) -> Result {
    let name = &invitation.name;
    let problems = admissions.problems.iter().map(|(relay, problem)| format!("{relay} {problem}"));
    if !admissions.has_majority {
        let message = format!("no majority of the relays admits {name} yet:");
        return Err(Failure::new(Exit::NoQuorum, message)
            .notes(problems.map(|problem| format!("  {problem}")))
            .note(what_is_left(invitation)));
    }
    problems.for_each(|problem| tracing::warn!("{problem}"));
    tracing::info!("The relays admit {name}. Put the line in MIRROR_CREDENTIALS where it runs.");
    Ok(())
}

fn what_is_left(Invitation { name, revision, .. }: &Invitation) -> String {
    format!(
        "{name} is in the topology, so keep the line: it works once the relays have revision \
         {revision}. Start those that are stopped, and copy the file to those that run from \
         another copy."
    )
}
