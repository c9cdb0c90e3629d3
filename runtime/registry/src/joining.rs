//! The two halves of an invitation: the operator hands the relays the revision that adds an agent,
//! and the agent fetches its first topology from them. Both use the exchange of any connection.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Manifest, Name, Network, NetworkId, PublicKey, Revision, Route, RouteKind, SecretKey,
    SoftwareClaim, Timestamp,
};
use mirrornet_topology::{Invitation, Topology, TopologyError, file_error};
use mirrornet_transport::{
    Credentials, LinkPool, LinkState, LinkWaker, NoFrames, RevisionExchange, TopologySource, Wake,
    now,
};
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use crate::{
    exchange::{Exchange, RevisionStatus, RevisionStore},
    registry::Options,
    trust_record::TrustRecord,
};

/// How long the other relays get to take a revision, once a majority has.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an agent waits for its first topology before it logs why.
const QUIET_WAIT: Duration = Duration::from_secs(15);

/// Relays, each with what is wrong in words that follow its name.
pub type RelayProblems = Vec<(Name, String)>;

/// Why an invited agent has no topology.
#[derive(Debug)]
pub enum FetchError {
    /// The state directory, or the topology that came, cannot be used.
    Topology(TopologyError),
    /// No relay admits the agent, and most say so.
    Refused(RelayProblems),
    /// The time ran out.
    Unanswered(RelayProblems),
}

impl From<TopologyError> for FetchError {
    fn from(error: TopologyError) -> Self {
        Self::Topology(error)
    }
}

/// The relays that did not admit a new agent.
#[derive(Debug)]
pub struct Admissions {
    /// Whether a majority of the agent's home did.
    pub has_majority: bool,
    /// Those of any route set that did not.
    pub problems: RelayProblems,
}

/// Connects as the invited agent to every route set, which hands `topology` to the relays that pin
/// its signer. It waits up to `limit` for a majority of the agent's home.
pub async fn announce(
    topology: &Topology,
    invitation: &Invitation,
    limit: Duration,
) -> Result<Admissions, TopologyError> {
    let deployment = topology.deploy(true)?;
    let signed = topology.signed_revision().cloned();
    let store = Arc::new(PassingStore::new(signed, None));
    let pool = store.pool(vec![invitation.key.clone()], SoftwareClaim::default());
    let mut routes = Vec::new();
    for set in deployment.sets() {
        for route in set.routes() {
            pool.insert(route, set.network().clone());
            routes.push(route);
        }
    }
    let home = deployment.home_of(&invitation.name).network();
    let is_admitted = || home.has_majority(|relay| pool.state(relay) == Some(LinkState::Up));
    let has_majority = timeout(limit, pool.wait_until(is_admitted)).await.is_ok();
    if has_majority {
        // One that refuses may be about to read its file.
        let is_settled = |route: &&Route| match pool.state(route.key) {
            Some(LinkState::Down(outage)) => outage.refusal.is_none(),
            state => state == Some(LinkState::Up),
        };
        timeout(STRAGGLER_TIMEOUT, pool.wait_until(|| routes.iter().all(is_settled))).await.ok();
    }
    let problem = |route: &&Route| Some((route.name.clone(), pool.state(route.key)?.problem()?));
    let problems = routes.iter().filter_map(problem).collect();
    pool.close(CLOSE_TIMEOUT, |_| Duration::ZERO).await;
    Ok(Admissions { has_majority, problems })
}

/// Makes sure that the agent's state directory has a topology for it to start on. If it has none,
/// or one that has expired or does not list the agent, this waits up to `limit` for a later one.
///
/// One relay is enough, since only a pinned signature counts. If that relay's revision is not the
/// latest, the agent gets the latest when it connects.
///
/// # Panics
///
/// If `options` has no state directory.
pub async fn fetch_topology(
    invitation: &Invitation,
    options: &Options,
    keys: Vec<SecretKey>,
    claim: SoftwareClaim,
    limit: Duration,
) -> Result<(), FetchError> {
    let state = options.state.as_deref().expect("an invited agent has a state directory");
    let mut wanted = Wanted {
        network: invitation.network,
        pins: options.pins.clone(),
        least: invitation.revision,
    };
    let mut routes: BTreeMap<_, _> =
        invitation.relays.iter().map(|it| (it.key, it.clone())).collect();
    // This fails now, and not after the wait, if the directory cannot be written.
    drop(TrustRecord::lock(state)?);
    if let Some(record) = wanted.pinned_record(state)? {
        if wanted.allows(record.manifest()) && record.topology.agent(&options.name).is_some() {
            return Ok(());
        }
        wanted.least = wanted.least.max(record.manifest().revision + 1);
        let deployment = record.topology.deploy(true)?;
        let last_known = deployment.home_of(&options.name).routes().iter();
        for route in last_known.filter(|route| route.kind == RouteKind::Mirror) {
            routes.insert(route.key, route.clone());
        }
    }
    let mut routes: Vec<_> = routes.into_values().collect();
    routes.sort_by(|one, other| one.name.cmp(&other.name));
    let revision = download(&wanted, &routes, keys, claim, limit).await?;
    Ok(keep(&revision, &wanted, state, options.allow_unsafe)?)
}

/// The revisions that an invited agent can start on.
#[derive(Clone)]
struct Wanted {
    network: NetworkId,
    pins: BTreeSet<PublicKey>,
    least: u64,
}

impl Wanted {
    fn allows(&self, offer: &Manifest) -> bool {
        self.pins.contains(&offer.operator)
            && offer.network == self.network
            && offer.revision >= self.least
            && offer.expires > now().wall
    }

    /// What a key that is no longer pinned has signed binds nobody.
    fn pinned_record(&self, state: &Path) -> Result<Option<TrustRecord>, TopologyError> {
        let record = TrustRecord::read(state)?;
        if record.as_ref().is_some_and(|it| it.manifest().network != self.network) {
            return Err(file_error(state, "this is the state of another network: give another"));
        }
        Ok(record.filter(|it| self.pins.contains(&it.manifest().operator)))
    }
}

async fn download(
    wanted: &Wanted,
    routes: &[Route],
    keys: Vec<SecretKey>,
    claim: SoftwareClaim,
    limit: Duration,
) -> Result<Revision, FetchError> {
    let store = Arc::new(PassingStore::new(None, Some(wanted.clone())));
    let pool = store.pool(keys, claim);
    // A greeting needs only the network's id.
    let network = Network::numbered("", 1, &[]).expect("one relay is a route set");
    let network = Arc::new(Network { id: wanted.network, ..network });
    routes.iter().for_each(|route| pool.insert(route, network.clone()));

    let states = || routes.iter().map(|route| pool.state(route.key).unwrap_or_default());
    let is_refusal =
        |state: &LinkState| matches!(state, LinkState::Down(outage) if outage.refusal.is_some());
    let is_refused = || {
        states().all(|state| matches!(state, LinkState::Down(_)))
            && 2 * states().filter(is_refusal).count() > routes.len()
    };
    let problems = || -> RelayProblems {
        let stale = || format!("has no revision from {} on that the pins allow", wanted.least);
        let problems = states().map(|state| state.problem().unwrap_or_else(stale));
        routes.iter().map(|route| route.name.clone()).zip(problems).collect()
    };
    let waiting = async {
        sleep(QUIET_WAIT).await;
        for (relay, problem) in problems() {
            tracing::warn!("still waiting for the topology: {relay} {problem}");
        }
        std::future::pending::<()>().await;
    };
    let mut status = store.status();
    let received = async {
        let status = status.wait_for(|status| status.signed.is_some()).await;
        status.ok().and_then(|status| status.signed.clone()).expect("the store is held here")
    };
    tokio::select! {
        biased;
        revision = received => Ok(revision),
        () = pool.wait_until(is_refused) => Err(FetchError::Refused(problems())),
        _ = timeout(limit, waiting) => Err(FetchError::Unanswered(problems())),
    }
}

/// Another process of the agent may have kept a later revision meanwhile, which then stays.
fn keep(
    revision: &Revision,
    wanted: &Wanted,
    state: &Path,
    allow_unsafe: bool,
) -> Result<(), TopologyError> {
    let Manifest { revision: number, digest, .. } = revision.manifest;
    let topology =
        Topology::from_revision(revision, &format!("revision {number} of the topology"))?;
    topology.deploy(allow_unsafe)?;
    let _lock = TrustRecord::lock(state)?;
    if wanted.pinned_record(state)?.is_some_and(|kept| kept.manifest().revision >= number) {
        return Ok(());
    }
    let pins = wanted.pins.clone();
    TrustRecord { pins, file_revision: number, file_digest: digest, topology: topology.into() }
        .write(state)
}

/// Stands for a node on connections that are made only to give one revision, or to take one.
struct PassingStore {
    status: watch::Sender<RevisionStatus>,
    wanted: Option<Wanted>,
}

impl PassingStore {
    fn new(signed: Option<Revision>, wanted: Option<Wanted>) -> Self {
        let status = RevisionStatus { signed, accepts_newer: wanted.is_some(), is_changing: false };
        Self { status: watch::Sender::new(status), wanted }
    }

    fn pool(self: &Arc<Self>, keys: Vec<SecretKey>, claim: SoftwareClaim) -> LinkPool {
        let credentials = Credentials { keys, claim, topology: self.clone() };
        LinkPool::new(credentials, Arc::new(NoFrames), LinkWaker::default())
    }
}

impl RevisionStore for PassingStore {
    fn status(&self) -> watch::Receiver<RevisionStatus> {
        self.status.subscribe()
    }

    fn wants(&self, offer: &Manifest) -> bool {
        self.wanted.as_ref().is_some_and(|wanted| wanted.allows(offer))
    }

    /// The revision is never put in force, so the connections go no further than their greetings.
    fn install(&self, revision: Revision) {
        let signed = Some(revision);
        self.status.send_replace(RevisionStatus { signed, accepts_newer: true, is_changing: true });
    }
}

impl TopologySource for PassingStore {
    fn exchange(self: Arc<Self>, budget: Arc<Semaphore>, wake: Wake) -> Box<dyn RevisionExchange> {
        Box::new(Exchange::new(self, budget, wake))
    }

    fn expiry(&self) -> watch::Receiver<Option<Timestamp>> {
        watch::channel(None).1
    }
}
