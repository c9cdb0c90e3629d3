//! Checks every relay of the topology that an agent has in force, as often as it is asked to.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use mirrornet_common::{Name, PublicKey, SecretKey, SoftwareClaim, Timestamp};
use mirrornet_registry::{Current, Keys, Options, Registry};
use mirrornet_topology::{KeyFileError, Topology, TopologyError, keyfile};
use mirrornet_transport::{Route, now};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    Report,
    diagnosis::{Observation, Terms},
    dissent::Record,
    judge::{Evidence, Judge},
    line::{Caller, Line},
    missing::lacking,
    roster::Roster,
};

/// How long the last receipts get to reach the relays. A canary that misses its own expires.
const PARTING: Duration = Duration::from_secs(1);
/// How long writes and receipts that are under way get, before relays that differ are asked again.
const SETTLING: Duration = Duration::from_secs(1);

/// How patient a check is.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// A relay whose round trip is longer is slow.
    pub slow: Duration,
    /// How long each relay has to answer.
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error(transparent)]
    KeyFile(#[from] KeyFileError),
    #[error("the topology has no agent named {0}; relays are checked by an agent that they admit")]
    NotListed(Name),
    #[error(
        "{path:?} holds the key {found}, which is not the one that the topology lists for {name}"
    )]
    WrongKey { name: Name, path: PathBuf, found: PublicKey },
}

/// It opens no inbox on disk, so it can run beside the agent whose name it uses.
pub struct Monitor {
    registry: Arc<Registry>,
    key_file: PathBuf,
    /// The keys that were last read from it.
    held: Vec<SecretKey>,
    caller: Caller,
    patience: Patience,
    judge: Judge,
    seating: Seating,
}

/// A line to each member of one topology's roster.
struct Seating {
    current: Arc<Current>,
    roster: Roster,
    lines: Vec<Line>,
}

impl Monitor {
    /// Starts dialling, on the current Tokio runtime. The key file's default is beside the topology.
    pub fn open(
        file: Topology,
        options: Options,
        key_file: Option<PathBuf>,
        claim: SoftwareClaim,
        patience: Patience,
    ) -> Result<Self, OpenError> {
        let name = options.name.clone();
        let (registry, (key_file, held, keys)) = Registry::open_with(file, options, |current| {
            if current.topology.agent(&name).is_none() {
                return Err(OpenError::NotListed(name.clone()));
            }
            let path = key_file.unwrap_or_else(|| current.topology.key_path(&name));
            let held: Vec<SecretKey> = keyfile::read_all(&path)?;
            match Keys::choose(current, &name, &held) {
                Some(keys) => Ok((path, held, keys)),
                None => {
                    Err(OpenError::WrongKey { name: name.clone(), path, found: held[0].public() })
                }
            }
        })?;
        let caller = Caller { name, keys, claim, shelf: registry.clone() };
        let seating = Seating::new(registry.current(), &caller);
        Ok(Self { registry, key_file, held, caller, patience, judge: Judge::default(), seating })
    }

    /// Reloading this, or running it, makes the next check follow its topology.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// A pass takes at most the timeout. There is another if relays differ in what they hold, and
    /// the check starts again if the topology changes meanwhile. No pass is given less time, since
    /// a relay that is hurried can look silent, or like a liar.
    pub async fn check(&mut self) -> Report {
        self.follow();
        let report = self.check_once().await;
        // The relays may have handed over a later revision, which lists other relays.
        match self.follow() {
            true => self.check_once().await,
            false => report,
        }
    }

    pub async fn close(self) {
        close(self.seating.lines).await;
    }

    async fn check_once(&mut self) -> Report {
        let Seating { current, roster, .. } = &self.seating;
        let began = now();
        let Patience { slow, timeout } = self.patience;
        let (observed, lacks_mail) = self.seating.observe(began.wall, timeout).await;
        let network = current.deployment.network();
        let state = self.registry.state_dir().clone();
        let ours = network.clone();
        let record = spawn_blocking(move || Record::read(&state, &ours)).await.unwrap_or_default();
        let dissent =
            roster.members.iter().map(|it| record.against(&it.route.key, network, began.wall));
        let evidence =
            Evidence { at: began.wall, observed, lacks_mail, dissent: dissent.collect() };
        let terms = Terms { slow, timeout, limits: &network.limits };
        let mut report = self.judge.report(roster, evidence, &terms);
        report.findings.extend(record.problem);
        report
    }

    /// Passes to the topology in force, and says whether that is another.
    fn follow(&mut self) -> bool {
        let current = self.registry.current();
        let name = &self.caller.name;
        let has_lapsed = self.seating.roster.until.is_some_and(|until| until <= now().wall);
        if Arc::ptr_eq(&current, &self.seating.current) && !has_lapsed {
            return false;
        }
        let reread = keyfile::reread(&self.key_file, &mut self.held);
        match reread.map(|()| Keys::choose(&current, name, &self.held)) {
            Ok(Some(keys)) => self.caller.keys = keys,
            Ok(None) => {
                tracing::warn!(
                    "the topology lists none of the keys at {:?} for {name}",
                    self.key_file
                );
            }
            Err(error) => tracing::warn!("{name} keeps the keys that it had: {error}"),
        }
        let last = std::mem::replace(&mut self.seating, Seating::new(current, &self.caller));
        tokio::spawn(close(last.lines));
        true
    }
}

impl Seating {
    fn new(current: Arc<Current>, caller: &Caller) -> Self {
        let roster = Roster::of(&current.topology, &current.deployment, &caller.name, now().wall);
        let open =
            |route: &Route| Line::open(route, &current.deployment.network_for(&route.name), caller);
        let lines = roster.members.iter().map(|member| open(&member.route)).collect();
        Self { current, roster, lines }
    }

    /// What each member does, and whether it lacks mail that was sent before `end`.
    async fn observe(&self, end: Timestamp, timeout: Duration) -> (Vec<Observation>, Vec<bool>) {
        let deadline = now().tick + timeout;
        let first = join_all(self.lines.iter().map(|line| line.check(deadline, end))).await;
        let suspects = lacking(&self.roster, &first, &first);
        if !suspects.contains(&true) {
            return (first, suspects);
        }
        sleep(SETTLING).await;
        let deadline = now().tick + timeout;
        let again = self.lines.iter().zip(&first).map(|(line, observed)| async move {
            // A relay that has failed already is not waited for again, and no lie is forgotten.
            match observed.histogram().is_some() && observed.seen.is_faultless() {
                true => line.check(deadline, end).await,
                false => observed.clone(),
            }
        });
        let second = join_all(again).await;
        let lacks_mail = lacking(&self.roster, &first, &second);
        (second, lacks_mail)
    }
}

async fn close(lines: Vec<Line>) {
    join_all(lines.iter().map(|line| line.close(PARTING))).await;
}
