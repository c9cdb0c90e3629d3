//! Checks every relay of the topology that an agent has in force, as often as it is asked to.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use mirrornet_common::{Name, PublicKey, Route, SecretKey, SoftwareClaim, Timestamp};
use mirrornet_registry::{CurrentTopology, Keys, Options, Registry};
use mirrornet_topology::{KeyFileError, Topology, TopologyError, keyfile::KeySource};
use mirrornet_transport::now;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    assessment::{CheckResults, assess, liars::KnownLiars, missing::lacking},
    dissent::AgentDissent,
    plan::{CheckOptions, CheckPlan},
    probe::{CheckingAgent, Observation, ProbeLink},
    report::StatusReport,
};

/// How long the last receipts get to reach the relays. A canary that misses its own expires.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long writes and receipts that are under way get, before relays that differ are asked again.
const RECHECK_DELAY: Duration = Duration::from_secs(1);

/// Why a [`Monitor`] cannot start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The topology cannot be used.
    #[error(transparent)]
    Topology(#[from] TopologyError),
    /// The agent's key file cannot be read.
    #[error(transparent)]
    KeyFile(#[from] KeyFileError),
    /// The topology does not list the agent.
    #[error("the topology has no agent named {0}; relays are checked by an agent that they admit")]
    NotListed(Name),
    /// The topology lists none of the keys in the agent's key file.
    #[error(
        "{path:?} holds the key {found}, which is not the one that the topology lists for {name}"
    )]
    WrongKey {
        /// The agent.
        name: Name,
        /// Its key file.
        path: PathBuf,
        /// The current key in that file.
        found: PublicKey,
    },
}

/// Checks the relays in an agent's name. It opens no inbox on disk, so it can run beside that agent.
pub struct Monitor {
    registry: Arc<Registry>,
    key_source: KeySource,
    /// The keys that were last read from it.
    file_keys: Vec<SecretKey>,
    agent: CheckingAgent,
    liars: KnownLiars,
    probes: Probes,
}

/// A probe on each relay of one topology.
struct Probes {
    current: Arc<CurrentTopology>,
    plan: CheckPlan,
    links: Vec<ProbeLink>,
}

impl Monitor {
    /// Starts dialling, on the current Tokio runtime. The key file's default is beside the topology.
    pub fn open(
        file: Topology,
        options: Options,
        key: Option<KeySource>,
        claim: SoftwareClaim,
        check_options: CheckOptions,
    ) -> Result<Self, OpenError> {
        let name = options.name.clone();
        let read_keys = |current: &CurrentTopology| {
            if current.topology.agent(&name).is_none() {
                return Err(OpenError::NotListed(name.clone()));
            }
            let source = key.unwrap_or_else(|| KeySource::File(current.topology.key_path(&name)));
            let file_keys = source.read_all()?;
            let Some(keys) = Keys::choose(current, &name, &file_keys) else {
                let found = file_keys[0].public();
                let path = source.origin().to_owned();
                return Err(OpenError::WrongKey { name: name.clone(), path, found });
            };
            Ok((source, file_keys, keys))
        };
        let (registry, (key_source, file_keys, keys)) =
            Registry::open_with(file, options, read_keys)?;
        let agent = CheckingAgent { name, keys, claim, topology: registry.clone() };
        let probes = Probes::new(registry.current(), &agent, check_options);
        Ok(Self { registry, key_source, file_keys, agent, liars: KnownLiars::default(), probes })
    }

    /// Reloading this, or running it, makes the next check follow its topology.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// A pass takes at most the timeout. There is another if relays differ in what they hold, and
    /// the check starts again if the topology changes meanwhile. No pass is given less time, since
    /// a relay that is hurried can look silent, or like a liar.
    pub async fn check(&mut self) -> StatusReport {
        self.follow_topology();
        let report = self.check_once().await;
        // The relays may have handed over a later revision, which lists other relays.
        match self.follow_topology() {
            true => self.check_once().await,
            false => report,
        }
    }

    /// Has the relays forget the last canaries, and closes the links.
    pub async fn close(self) {
        self.probes.close().await;
    }

    async fn check_once(&mut self) -> StatusReport {
        let Probes { current, plan, .. } = &self.probes;
        let at = now().wall;
        let (observed, lacks_mail) = self.probes.observe(at).await;
        let network = current.deployment.network();
        let state = self.registry.state_dir().clone();
        let id = network.id;
        let records =
            spawn_blocking(move || AgentDissent::read(&state, id)).await.unwrap_or_default();
        let dissent = plan.relays.iter().map(|it| records.against(&it.route.key, network, at));
        let results = CheckResults { at, observed, lacks_mail, dissent: dissent.collect() };
        let mut report = assess(plan, results, &mut self.liars);
        report.findings.extend(records.problem);
        report
    }

    /// Passes to the topology in force, and says whether that is another.
    fn follow_topology(&mut self) -> bool {
        let current = self.registry.current();
        let name = &self.agent.name;
        let has_lapsed = self.probes.plan.until.is_some_and(|until| until <= now().wall);
        if Arc::ptr_eq(&current, &self.probes.current) && !has_lapsed {
            return false;
        }
        let path = self.key_source.origin();
        let reread = self.key_source.reread(&mut self.file_keys);
        match reread.map(|()| Keys::choose(&current, name, &self.file_keys)) {
            Ok(Some(keys)) => self.agent.keys = keys,
            Ok(None) => {
                tracing::warn!("the topology lists none of the keys at {path:?} for {name}")
            }
            Err(error) => tracing::warn!("{name} keeps the keys that it had: {error}"),
        }
        let next = Probes::new(current, &self.agent, self.probes.plan.options);
        let last = std::mem::replace(&mut self.probes, next);
        tokio::spawn(last.close());
        true
    }
}

impl Probes {
    fn new(current: Arc<CurrentTopology>, agent: &CheckingAgent, options: CheckOptions) -> Self {
        let CurrentTopology { topology, deployment, .. } = &*current;
        let plan = CheckPlan::of(topology, deployment, &agent.name, options, now().wall);
        let open =
            |route: &Route| ProbeLink::open(route, &deployment.network_for(&route.name), agent);
        let links = plan.relays.iter().map(|relay| open(&relay.route)).collect();
        Self { current, plan, links }
    }

    /// What each relay does, and whether it lacks mail that was sent before `end`.
    async fn observe(&self, end: Timestamp) -> (Vec<Observation>, Vec<bool>) {
        let deadline = now().tick + self.plan.options.timeout;
        let first = join_all(self.links.iter().map(|link| link.check(deadline, end))).await;
        let suspects = lacking(&self.plan, &first, &first);
        if !suspects.contains(&true) {
            return (first, suspects);
        }
        sleep(RECHECK_DELAY).await;
        let deadline = now().tick + self.plan.options.timeout;
        let again = self.links.iter().zip(&first).map(|(link, observed)| async move {
            // A relay that has failed already is not waited for again, and no lie is forgotten.
            match observed.histogram().is_some() && observed.result.is_faultless() {
                true => link.check(deadline, end).await,
                false => observed.clone(),
            }
        });
        let second = join_all(again).await;
        let lacks_mail = lacking(&self.plan, &first, &second);
        (second, lacks_mail)
    }

    async fn close(self) {
        join_all(self.links.iter().map(|link| link.close(CLOSE_TIMEOUT))).await;
    }
}
