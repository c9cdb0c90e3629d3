//! One message from alice to bob, across real relays of which some tamper.

use std::{convert::identity, fs, net::Ipv4Addr, path::Path, time::Duration};

use bytes::Bytes;
use mirrornet_adversary::{Attack, Coalition, Forgery};
use mirrornet_topology::scaffold;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cli::{
    commands::init::on_loopback,
    failure::{Exit, Failure, Result},
    local_relays::LocalRelays,
    options::{GlobalOptions, Identity},
};
use crate::{
    Agent, AgentBuilder, Digest, Inbox, LaneOptions, Name, Notice, Payload, RouteReport, Wait,
};

/// How long any one step may take on a busy machine.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Trial {
    pub relays: u16,
    pub liars: &'static [&'static str],
}

/// What alice and bob saw.
pub(crate) struct TrialResult {
    pub routes: Vec<TrialRoute>,
    pub received: Bytes,
}

pub(crate) struct TrialRoute {
    pub relay: Name,
    /// The role that alice gave it.
    pub carrier: bool,
    pub vote: HeardVote,
}

/// What bob heard from a relay.
pub(crate) enum HeardVote {
    Agreed(Digest),
    Dissented(Digest),
    Unheard,
}

impl TrialResult {
    pub(crate) fn dissenters(&self) -> impl Iterator<Item = &Name> {
        let dissented = |route: &&TrialRoute| matches!(route.vote, HeardVote::Dissented(_));
        self.routes.iter().filter(dissented).map(|route| &route.relay)
    }
}

impl Trial {
    /// Runs a network in `dir`. Whatever happens, nothing writes there once this has returned.
    pub(crate) async fn run(
        &self,
        dir: &Path,
        payload: &Payload,
        stop: &CancellationToken,
    ) -> Result<TrialResult> {
        let agents = ["alice", "bob"].map(name);
        // The demonstration is of the vote alone, which a signature would leave nothing to do.
        scaffold(
            dir,
            "demo",
            &on_loopback(1..=self.relays),
            1,
            &agents,
            "protection = \"quorum\"",
        )?;
        let file = dir.join("topology.toml");
        let mut relays =
            LocalRelays::new(&GlobalOptions::for_topology(file.clone()), CancellationToken::new())?;
        let outcome = async {
            self.start_relays(&mut relays, &file).await?;
            let alice = builder(&file, "alice").start()?;
            let bob = builder(&file, "bob").start()?;
            let inbox = bob.inbox().await?;
            let outcome = stop.run_until_cancelled(exchange(&alice, &bob, &inbox, payload)).await;
            let (alice_closed, bob_closed) = tokio::join!(alice.close(), bob.close());
            alice_closed.and(bob_closed)?;
            outcome.ok_or_else(interrupted)?
        };
        let outcome = outcome.await;
        relays.close().await.and(outcome)
    }

    /// Starts each relay on a port that the system picks, and puts that port in the topology.
    async fn start_relays(&self, relays: &mut LocalRelays, file: &Path) -> Result {
        let network = relays.deployment.network().clone();
        let entries = relays.topology.relays().to_vec();
        let liars: Vec<Name> = self.liars.iter().copied().map(name).collect();
        let coalition = Coalition::new(network, &liars, Attack::Tamper, Forgery::default(), 0);
        let any_port = Some((Ipv4Addr::LOCALHOST, 0).into());
        for relay in &entries {
            let who = Identity::named(relay.name.clone());
            if liars.contains(&who.name) {
                relays.start(&who, any_port, |relay| coalition.corrupt(&who.name, relay)).await?;
            } else {
                relays.start(&who, any_port, identity).await?;
            }
        }
        let mut text = fs::read_to_string(file).map_err(Failure::other)?;
        for (relay, bound) in entries.iter().zip(relays.addresses()) {
            text = text.replace(&format!("\"{}\"", relay.address), &format!("\"{bound}\""));
        }
        fs::write(file, text).map_err(Failure::other)
    }
}

/// The user's own MIRROR_KEY and MIRROR_STATE are not for a demo's agents.
pub(super) fn builder(topology: &Path, name: &str) -> AgentBuilder {
    Agent::builder(topology, name)
        .key(topology.with_file_name(format!("keys/{name}.key")))
        .state(topology.with_file_name(format!("state/{name}")))
}

pub(crate) fn interrupted() -> Failure {
    Failure::other("the demo was interrupted")
}

async fn exchange(
    alice: &Agent,
    bob: &Agent,
    inbox: &Inbox,
    payload: &Payload,
) -> Result<TrialResult> {
    let connected = |agent: &Agent| agent.relays().iter().all(|relay| relay.problem.is_none());
    if !eventually(|| connected(alice) && connected(bob)).await {
        return Err(Failure::new(Exit::NoQuorum, "the relays cannot be reached on loopback"));
    }
    let lane = alice.lane("bob", LaneOptions::default().wait(Wait::All))?;
    let sent = lane.send(payload.clone()).await?;
    let message = timeout(STEP_TIMEOUT, inbox.recv()).await;
    let message = message.map_err(|_| Failure::new(Exit::NoQuorum, "bob received nothing"))??;

    // Delivery waits for no more than a majority, so the other votes may be on their way.
    let routes = sent.report.routes();
    let is_heard = |route: &RouteReport| {
        message.agreed().contains(&route.relay)
            || inbox.dissent().iter().any(|dissent| dissent.relay == route.relay)
    };
    eventually(|| routes.iter().all(is_heard)).await;
    inbox.ack(&message).await?;

    let notices = inbox.take_notices();
    let route = |RouteReport { relay, carrier, .. }: &RouteReport| {
        let dissent = notices.iter().find_map(|notice| match notice {
            Notice::Dissent { relay: dissenter, voted, .. } if dissenter == relay => Some(*voted),
            _ => None,
        });
        let vote = match dissent {
            Some(digest) => HeardVote::Dissented(digest),
            None if message.agreed().contains(relay) => HeardVote::Agreed(message.digest()),
            None => HeardVote::Unheard,
        };
        TrialRoute { relay: relay.clone(), carrier: *carrier, vote }
    };
    let received = message.payload().bytes().clone();
    Ok(TrialResult { routes: routes.iter().map(route).collect(), received })
}

/// Whether `condition` comes true in time.
async fn eventually(condition: impl Fn() -> bool) -> bool {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(STEP_TIMEOUT, poll).await.is_ok()
}

pub(super) fn name(text: &str) -> Name {
    text.parse().expect("the demo's names are valid")
}
