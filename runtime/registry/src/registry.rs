//! A node's current topology, and the ways in which it changes.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{Digest, Manifest, Name, PublicKey, Revision, Timestamp};
use mirrornet_metrics::{Page, Source, catalog};
use mirrornet_topology::{Topology, TopologyError, file_error, path};
use mirrornet_transport::{RevisionExchange, TopologySource, Wake, now};
use tokio::{
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    current::CurrentTopology,
    exchange::{Exchange, RevisionStatus, RevisionStore},
    file_watch, permissions, trust,
    trust_record::TrustRecord,
};

/// The longest time between two checks of the deadlines, since the wall clock may step past it.
const DEADLINE_CHECK: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// Where a node finds its topology, and whom it trusts.
#[derive(Clone, Debug)]
pub struct Options {
    /// The topology file. An invited agent has none, and runs on what it has
    /// [fetched](crate::fetch_topology) into its state directory.
    pub file: Option<PathBuf>,
    /// The node's name.
    pub name: Name,
    /// The node's state directory. The default is `state/NAME` beside the file.
    pub state: Option<PathBuf>,
    /// The operators to trust from here on. If there are none, those that the node remembers.
    pub pins: BTreeSet<PublicKey>,
    /// Whether to run a topology that fails the check for shared failures.
    pub allow_unsafe: bool,
}

impl Options {
    /// Reads the file, or else what was fetched. The paths in that start from the working directory.
    pub fn load_topology(&self) -> Result<Topology, TopologyError> {
        if let Some(file) = &self.file {
            return Topology::load(file);
        }
        let state = self.state.clone().unwrap_or_default();
        let record = TrustRecord::read(&state)?.ok_or_else(|| {
            file_error(&state, "there is no topology here yet: an agent fetches it as it connects")
        })?;
        Ok(Topology::clone(&record.topology).in_dir(&env::current_dir().unwrap_or_default()))
    }
}

/// The topology that one node runs on.
pub struct Registry {
    options: Options,
    state: PathBuf,
    /// What the file held, if it is a pipe and so cannot be read again.
    piped: Option<Topology>,
    /// Held throughout a change, so that the follower hears of changes in their order.
    changing: Mutex<()>,
    /// Held only for a moment, since connections ask.
    accepted: Mutex<Accepted>,
    status: watch::Sender<RevisionStatus>,
    expiry: watch::Sender<Option<Timestamp>>,
    follower: OnceLock<Follower>,
    /// How many topologies it has read again or received, and could not put in force.
    failures: AtomicU64,
}

type Follower = Box<dyn Fn(&CurrentTopology) + Send + Sync>;

/// What the node has accepted and refused so far.
struct Accepted {
    current: Arc<CurrentTopology>,
    record: Option<TrustRecord>,
    /// Revisions that an operator signed and this node cannot run. None is fetched twice.
    refused: BTreeSet<Digest>,
}

impl Registry {
    /// Opens the file, or a later revision that the node has kept. It blocks.
    ///
    /// `check` may refuse a topology that is otherwise good. Nothing is remembered of a failure.
    pub fn open<T, E: From<TopologyError>>(
        options: Options,
        check: impl FnOnce(&CurrentTopology) -> Result<T, E>,
    ) -> Result<(Arc<Self>, T), E> {
        Self::open_with(options.load_topology()?, options, check)
    }

    /// The same for a file that has been read already. A pipe cannot be read twice.
    pub fn open_with<T, E: From<TopologyError>>(
        file: Topology,
        options: Options,
        check: impl FnOnce(&CurrentTopology) -> Result<T, E>,
    ) -> Result<(Arc<Self>, T), E> {
        let default_state = file.state_dir(&options.name);
        let state = options.state.clone().unwrap_or_else(|| default_state.clone());
        let piped = options.file.as_deref().is_some_and(path::is_stream).then(|| file.clone());
        let is_pinned = !options.pins.is_empty() || TrustRecord::exists(&state)?;
        let _lock = is_pinned.then(|| TrustRecord::lock(&state)).transpose()?;
        let before = if is_pinned { TrustRecord::read(&state)? } else { None };
        let (current, record) = choose_topology(file, before.as_ref(), &options.pins, &options)?;
        let checked = check(&current)?;
        if let Some(record) = record.as_ref().filter(|it| !before.is_some_and(|b| b.is_same(it))) {
            record.write(&state)?;
        }
        permissions::make_private(&state, &default_state);
        let current = Arc::new(current);
        let registry = Self {
            status: watch::Sender::new(status_of(&current, false)),
            expiry: watch::Sender::new(current.expired()),
            accepted: Mutex::new(Accepted { current, record, refused: BTreeSet::new() }),
            changing: Mutex::default(),
            follower: OnceLock::new(),
            failures: AtomicU64::new(0),
            options,
            state,
            piped,
        };
        registry.warn_of_expiry();
        Ok((Arc::new(registry), checked))
    }

    /// The topology in force.
    pub fn current(&self) -> Arc<CurrentTopology> {
        self.accepted.lock().current.clone()
    }

    /// The directory in which the node keeps its state.
    pub fn state_dir(&self) -> &PathBuf {
        &self.state
    }

    /// Calls `follower` with each later [`CurrentTopology`], on a thread that may block. No connection of
    /// the node is read until it returns.
    ///
    /// # Panics
    ///
    /// If it is called twice.
    pub fn follow(&self, follower: impl Fn(&CurrentTopology) + Send + Sync + 'static) {
        assert!(self.follower.set(Box::new(follower)).is_ok(), "a registry has one follower");
    }

    /// Reads the file again. If that fails, the topology in force stays so. It blocks.
    pub fn reload(&self) -> Result<(), TopologyError> {
        self.reload_if(|_| Ok(()))
    }

    /// Like [`reload`](Self::reload), but `fits` may refuse a topology that is otherwise good.
    pub fn reload_if(
        &self,
        fits: impl FnOnce(&Topology) -> Result<(), TopologyError>,
    ) -> Result<(), TopologyError> {
        let _changing = self.changing.lock();
        self.read_again().and_then(|file| self.take_file(file, fits)).inspect_err(|_| {
            self.failures.fetch_add(1, Ordering::Relaxed);
        })
    }

    /// Puts what the file holds in force, if that is signed and later than what is. It blocks.
    pub(crate) fn take_if_later(&self, file: Topology) {
        let _changing = self.changing.lock();
        let revision = file.signed_revision().map_or(0, |signed| signed.manifest.revision);
        if revision <= self.status.borrow().revision() {
            return;
        }
        match self.take_file(file, |_| Ok(())) {
            Ok(()) => tracing::info!(
                event = "reloaded",
                revision,
                "the topology file has changed, and revision {revision} is in force"
            ),
            Err(error) => self.note_failure(&error),
        }
    }

    fn note_failure(&self, error: &TopologyError) {
        self.failures.fetch_add(1, Ordering::Relaxed);
        tracing::error!(event = "reload_failed", "keeping the topology in force: {error}");
    }

    fn read_again(&self) -> Result<Topology, TopologyError> {
        let Some(piped) = &self.piped else { return self.options.load_topology() };
        tracing::warn!("the topology came through a pipe, so only keys are read again");
        Ok(piped.clone())
    }

    fn take_file(
        &self,
        file: Topology,
        fits: impl FnOnce(&Topology) -> Result<(), TopologyError>,
    ) -> Result<(), TopologyError> {
        if file.network() != self.current().topology.network() {
            return Err(file.error("it names another network, which takes a restart"));
        }
        let is_pinned = self.current().is_pinned || TrustRecord::exists(&self.state)?;
        let _lock = is_pinned.then(|| TrustRecord::lock(&self.state)).transpose()?;
        let before = self.latest_record(TrustRecord::read(&self.state)?);
        let (current, record) =
            choose_topology(file, before.as_ref(), &BTreeSet::new(), &self.options)?;
        fits(&current.topology)?;
        self.save_and_put_in_force(current, record);
        Ok(())
    }

    /// Follows the file's later revisions and the topology's deadlines. It never returns.
    pub async fn run(self: Arc<Self>) {
        let file = self.options.file.as_deref().filter(|_| self.piped.is_none());
        if let Some(file) = file.map(Arc::<Path>::from) {
            tokio::join!(file_watch::follow(self.clone(), file), self.follow_deadlines());
        } else {
            self.follow_deadlines().await;
        }
    }

    /// Puts each deadline into effect as it passes, and repeats warnings.
    async fn follow_deadlines(self: Arc<Self>) {
        let mut changes = self.status.subscribe();
        let mut warned_at = now().tick;
        loop {
            changes.mark_unchanged();
            let current = self.current();
            let next = current.next_deadline();
            let has_deadlines = next.or(current.last_deadline()).is_some();
            let longest = if has_deadlines { DEADLINE_CHECK } else { WARNING_INTERVAL };
            while current.is_valid_at(now().wall) {
                let pause = next.map_or(longest, |at| at.since(now().wall).min(longest));
                if timeout(pause, changes.changed()).await.is_ok() {
                    break;
                }
                if warned_at + WARNING_INTERVAL <= now().tick {
                    warned_at = now().tick;
                    self.warn_of_expiry();
                }
            }
            let registry = self.clone();
            spawn_blocking(move || registry.pass_deadlines()).await.ok();
        }
    }

    fn pass_deadlines(&self) {
        let _changing = self.changing.lock();
        let last = self.current();
        let now = now().wall;
        if !last.is_valid_at(now) {
            let next = CurrentTopology::new(last.topology.clone(), last.is_pinned, true, now);
            self.put_in_force(next.expect("a topology that was deployed can be deployed again"));
        }
    }

    fn accept(&self, signed: &Revision) -> Result<(), TopologyError> {
        // A disk that fails must not keep a revocation from taking effect.
        let _lock = TrustRecord::lock(&self.state).ok();
        let Some(mut record) = self.latest_record(TrustRecord::read(&self.state).ok().flatten())
        else {
            return Ok(());
        };
        let offer = &signed.manifest;
        let now = now().wall;
        if trust::is_acceptable_offer(record.manifest(), offer, &record.pins, now) {
            let origin = format!("revision {} of the topology", offer.revision);
            record.topology = Topology::from_revision(signed, &origin)?.into();
        }
        // Another process of this node may have got there first, or further.
        let next = trust::check_signature(&record.topology, &record.pins, now)?;
        if Some(next) != self.current().topology.signed_revision().map(|ours| ours.manifest) {
            let current =
                deploy_pinned(&record, self.current().topology.dir(), &self.options, now)?;
            let revision = next.revision;
            tracing::info!(
                event = "reloaded",
                revision,
                "received revision {revision} of the topology"
            );
            self.save_and_put_in_force(current, Some(record));
        }
        Ok(())
    }

    /// The record that is on disk, unless this process has a later one that it could not write.
    fn latest_record(&self, on_disk: Option<TrustRecord>) -> Option<TrustRecord> {
        let ours = self.accepted.lock().record.clone();
        let (Some(on_disk), Some(ours)) = (&on_disk, &ours) else { return on_disk.or(ours) };
        let written = on_disk.manifest();
        let in_memory = ours.manifest();
        match in_memory.revision > written.revision && on_disk.pins.contains(&in_memory.operator) {
            true => Some(TrustRecord { pins: on_disk.pins.clone(), ..ours.clone() }),
            false => Some(on_disk.clone()),
        }
    }

    fn save_and_put_in_force(&self, current: CurrentTopology, record: Option<TrustRecord>) {
        if let Some(Err(error)) = record.as_ref().map(|record| record.write(&self.state)) {
            tracing::error!("the topology is in force, but a restart will forget it: {error}");
        }
        self.accepted.lock().record = record;
        self.put_in_force(current);
    }

    fn put_in_force(&self, current: CurrentTopology) {
        let current = Arc::new(current);
        self.expiry.send_replace(current.expired());
        // It is offered first, so that it is on its way to each peer before anything that rests on it.
        self.status.send_replace(status_of(&current, true));
        self.accepted.lock().current = current.clone();
        self.follower.get().inspect(|follower| follower(&current));
        self.status.send_replace(status_of(&current, false));
        self.warn_of_expiry();
    }

    fn warn_of_expiry(&self) {
        self.current().log_warnings(&self.options.name, now().wall);
    }
}

impl RevisionStore for Registry {
    fn status(&self) -> watch::Receiver<RevisionStatus> {
        self.status.subscribe()
    }

    fn wants(&self, offer: &Manifest) -> bool {
        let Accepted { current, record: Some(record), refused } = &*self.accepted.lock() else {
            return false;
        };
        let ours = current.topology.signed_revision().map_or(record.manifest(), |it| &it.manifest);
        trust::is_acceptable_offer(ours, offer, &record.pins, now().wall)
            && !refused.contains(&offer.digest)
    }

    fn install(&self, signed: Revision) {
        let _changing = self.changing.lock();
        if !self.wants(&signed.manifest) {
            return;
        }
        if let Err(error) = self.accept(&signed) {
            self.accepted.lock().refused.insert(signed.manifest.digest);
            self.note_failure(&error);
        }
    }
}

impl TopologySource for Registry {
    fn exchange(self: Arc<Self>, budget: Arc<Semaphore>, wake: Wake) -> Box<dyn RevisionExchange> {
        Box::new(Exchange::new(self, budget, wake))
    }

    fn expiry(&self) -> watch::Receiver<Option<Timestamp>> {
        self.expiry.subscribe()
    }
}

impl Source for Registry {
    fn collect(&self, page: &mut Page) {
        let current = self.current();
        page.add(catalog::REVISION, [], current.topology.revision().unwrap_or(0));
        if let Some(expires) = current.expires() {
            page.add(catalog::EXPIRY, [], expires.0 / 1000);
        }
        page.add(catalog::RELOAD_FAILURES, [], self.failures.load(Ordering::Relaxed));
    }

    fn problem(&self) -> Option<String> {
        self.current().expired().map(|at| format!("has a topology that expired at {at}"))
    }
}

fn status_of(current: &CurrentTopology, is_changing: bool) -> RevisionStatus {
    let signed = current.topology.signed_revision().cloned();
    RevisionStatus { signed, accepts_newer: current.is_pinned, is_changing }
}

/// What a node runs on and remembers once it has read `file`.
fn choose_topology(
    file: Topology,
    before: Option<&TrustRecord>,
    given: &BTreeSet<PublicKey>,
    options: &Options,
) -> Result<(CurrentTopology, Option<TrustRecord>), TopologyError> {
    let now = now().wall;
    let Some(pins) = Some(given).filter(|pins| !pins.is_empty()).or(before.map(|it| &it.pins))
    else {
        trust::check_unaltered(&file)?;
        return Ok((CurrentTopology::new(file.into(), false, options.allow_unsafe, now)?, None));
    };
    let dir = file.dir().to_owned();
    // With no file, the record is the source, and another process may just have moved it on.
    let fetched = before.filter(|_| options.file.is_none());
    let file = fetched.map_or(file, |record| Topology::clone(&record.topology));
    let record = trust::record_after_reading(before, pins.clone(), file)?;
    trust::check_signature(&record.topology, &record.pins, now)?;
    Ok((deploy_pinned(&record, &dir, options, now)?, Some(record)))
}

fn deploy_pinned(
    record: &TrustRecord,
    dir: &Path,
    options: &Options,
    now: Timestamp,
) -> Result<CurrentTopology, TopologyError> {
    let topology = Topology::clone(&record.topology).in_dir(dir);
    CurrentTopology::new(topology.into(), true, options.allow_unsafe, now)
}
