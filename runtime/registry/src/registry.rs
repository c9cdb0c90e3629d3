//! A node's current topology, and the ways in which it changes.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use mirrornet_common::{Digest, Manifest, Name, PublicKey, Revision, Timestamp};
use mirrornet_topology::{Topology, TopologyError, path};
use mirrornet_transport::{Holding, Shelf, now};
use parking_lot::Mutex;
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use crate::{Current, Memory, expiry_warning, state, trust};

/// The longest that a deadline goes unlooked at, since the wall clock may step past it.
const DEADLINE_CHECK: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug)]
pub struct Options {
    pub file: PathBuf,
    /// The node's name.
    pub name: Name,
    /// The default is `state/NAME` beside the file.
    pub state: Option<PathBuf>,
    /// The operators to trust from here on. If there are none, those that the node remembers.
    pub pins: BTreeSet<PublicKey>,
    pub allow_unsafe: bool,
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
    standing: Mutex<Standing>,
    holding: watch::Sender<Holding>,
    follower: OnceLock<Follower>,
    /// How many topologies it has read again or been handed, and could not put in force.
    pub(crate) failures: AtomicU64,
}

type Follower = Box<dyn Fn(&Current) + Send + Sync>;

struct Standing {
    current: Arc<Current>,
    memory: Option<Memory>,
    /// Revisions that an operator signed and this node cannot run. None is fetched twice.
    refused: BTreeSet<Digest>,
}

impl Registry {
    /// Settles on the file, or on a later revision that the node has kept. It blocks.
    ///
    /// `fits` may refuse a topology that is otherwise good. Nothing is remembered of a failure.
    pub fn open<T, E: From<TopologyError>>(
        options: Options,
        fits: impl FnOnce(&Current) -> Result<T, E>,
    ) -> Result<(Arc<Self>, T), E> {
        Self::open_with(Topology::load(&options.file)?, options, fits)
    }

    /// The same for a file that has been read already. A pipe cannot be read twice.
    pub fn open_with<T, E: From<TopologyError>>(
        file: Topology,
        options: Options,
        fits: impl FnOnce(&Current) -> Result<T, E>,
    ) -> Result<(Arc<Self>, T), E> {
        let default_state = file.state_dir(&options.name);
        let state = options.state.clone().unwrap_or_else(|| default_state.clone());
        let piped = path::is_stream(&options.file).then(|| file.clone());
        let is_pinned = !options.pins.is_empty() || Memory::exists(&state)?;
        let _turn = is_pinned.then(|| Memory::lock(&state)).transpose()?;
        let before = if is_pinned { Memory::read(&state)? } else { None };
        let (current, memory) = settle(file, before.as_ref(), &options.pins, &options)?;
        let fitted = fits(&current)?;
        if let Some(memory) = memory.as_ref().filter(|it| !before.is_some_and(|b| b.is_same(it))) {
            memory.write(&state)?;
        }
        state::make_private(&state, &default_state);
        let registry = Self {
            holding: watch::Sender::new(current.holding(false)),
            standing: Mutex::new(Standing {
                current: current.into(),
                memory,
                refused: BTreeSet::new(),
            }),
            changing: Mutex::default(),
            follower: OnceLock::new(),
            failures: AtomicU64::new(0),
            options,
            state,
            piped,
        };
        registry.warn_of_expiry();
        Ok((Arc::new(registry), fitted))
    }

    pub fn current(&self) -> Arc<Current> {
        self.standing.lock().current.clone()
    }

    pub fn state_dir(&self) -> &PathBuf {
        &self.state
    }

    /// Calls `follower` with each later [`Current`], on a thread that may block. No connection of
    /// the node is read until it returns.
    ///
    /// # Panics
    ///
    /// If it is called twice.
    pub fn follow(&self, follower: impl Fn(&Current) + Send + Sync + 'static) {
        assert!(self.follower.set(Box::new(follower)).is_ok(), "a registry has one follower");
    }

    /// Reads the file again. If that fails, the topology in force stays so. It blocks.
    pub fn reload(&self) -> Result<(), TopologyError> {
        self.try_reload().inspect_err(|_| self.note_failure())
    }

    fn note_failure(&self) {
        self.failures.fetch_add(1, Ordering::Relaxed);
    }

    fn try_reload(&self) -> Result<(), TopologyError> {
        let _changing = self.changing.lock();
        let file = match &self.piped {
            Some(piped) => {
                tracing::warn!("the topology came through a pipe, so only keys are read again");
                piped.clone()
            }
            None => Topology::load(&self.options.file)?,
        };
        if file.network() != self.current().topology.network() {
            return Err(file.error("it names another network, which takes a restart"));
        }
        let is_pinned = self.current().is_pinned || Memory::exists(&self.state)?;
        let _turn = is_pinned.then(|| Memory::lock(&self.state)).transpose()?;
        let before = self.recall(Memory::read(&self.state)?);
        let (current, memory) = settle(file, before.as_ref(), &BTreeSet::new(), &self.options)?;
        self.adopt(current, memory);
        Ok(())
    }

    /// Puts each deadline into effect as it passes, and repeats warnings. It never returns.
    pub async fn run(self: Arc<Self>) {
        let mut changes = self.holding.subscribe();
        let mut warned_at = now().tick;
        loop {
            changes.mark_unchanged();
            let current = self.current();
            let next = current.next_deadline();
            let has_deadlines = next.or(current.last_deadline()).is_some();
            let longest = if has_deadlines { DEADLINE_CHECK } else { WARNING_INTERVAL };
            while current.holds_at(now().wall) {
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
        if !last.holds_at(now) {
            let next = Current::new(last.topology.clone(), last.is_pinned, true, now);
            self.announce(next.expect("a topology that was deployed can be deployed again"));
        }
    }

    fn accept(&self, edition: &Revision) -> Result<(), TopologyError> {
        // A disk that fails must not keep a revocation from taking effect.
        let _turn = Memory::lock(&self.state).ok();
        let Some(mut memory) = self.recall(Memory::read(&self.state).ok().flatten()) else {
            return Ok(());
        };
        let offer = &edition.manifest;
        let now = now().wall;
        if trust::is_step_forward(memory.manifest(), offer, &memory.pins, now) {
            let origin = format!("revision {} of the topology", offer.revision);
            memory.topology = Topology::from_revision(edition, &origin)?.into();
        }
        // Another process of this node may have got there first, or further.
        let next = trust::vouched(&memory.topology, &memory.pins, now)?;
        if Some(next) != self.current().topology.signed_revision().map(|held| held.manifest) {
            let current = pinned(&memory, self.current().topology.dir(), &self.options, now)?;
            let revision = next.revision;
            tracing::info!(
                event = "reloaded",
                revision,
                "received revision {revision} of the topology"
            );
            self.adopt(current, Some(memory));
        }
        Ok(())
    }

    /// The memory that is on disk, unless this process has a later one that it could not write.
    fn recall(&self, on_disk: Option<Memory>) -> Option<Memory> {
        let ours = self.standing.lock().memory.clone();
        let (Some(on_disk), Some(ours)) = (&on_disk, &ours) else { return on_disk.or(ours) };
        let theirs = on_disk.manifest();
        let held = ours.manifest();
        match held.revision > theirs.revision && on_disk.pins.contains(&held.operator) {
            true => Some(Memory { pins: on_disk.pins.clone(), ..ours.clone() }),
            false => Some(on_disk.clone()),
        }
    }

    fn adopt(&self, current: Current, memory: Option<Memory>) {
        if let Some(Err(error)) = memory.as_ref().map(|memory| memory.write(&self.state)) {
            tracing::error!("the topology is in force, but a restart will forget it: {error}");
        }
        self.standing.lock().memory = memory;
        self.announce(current);
    }

    fn announce(&self, current: Current) {
        let current = Arc::new(current);
        // Offered first, so that it is on its way to each peer before anything that rests on it.
        self.holding.send_replace(current.holding(true));
        self.standing.lock().current = current.clone();
        self.follower.get().inspect(|follower| follower(&current));
        self.holding.send_replace(current.holding(false));
        self.warn_of_expiry();
    }

    fn warn_of_expiry(&self) {
        let current = self.current();
        let now = now().wall;
        let name = &self.options.name;
        let expiry = current.expires().and_then(|at| expiry_warning("the topology", at, now));
        match (expiry, current.expired()) {
            (Some(expiry), Some(_)) => {
                tracing::error!("{expiry}, and {name} carries nothing until it has the next one");
            }
            (Some(expiry), None) => {
                tracing::warn!("{expiry}: `mirror topology sign` makes the next revision");
            }
            (None, _) => {}
        }
        let card = current.topology.agent(name).and_then(|agent| agent.card.as_ref()?.expires);
        let what = format!("{name}'s card");
        if let Some(expiry) = card.and_then(|at| expiry_warning(&what, at.into(), now)) {
            tracing::warn!("{expiry}: `mirror topology card {name} --expires-in` renews it");
        }
    }
}

impl Shelf for Registry {
    fn holding(&self) -> watch::Receiver<Holding> {
        self.holding.subscribe()
    }

    fn wants(&self, offer: &Manifest) -> bool {
        let Standing { current, memory: Some(memory), refused } = &*self.standing.lock() else {
            return false;
        };
        let held = current.topology.signed_revision().map_or(memory.manifest(), |it| &it.manifest);
        trust::is_step_forward(held, offer, &memory.pins, now().wall)
            && !refused.contains(&offer.digest)
    }

    fn take(&self, edition: Revision) {
        let _changing = self.changing.lock();
        if !self.wants(&edition.manifest) {
            return;
        }
        if let Err(error) = self.accept(&edition) {
            self.standing.lock().refused.insert(edition.manifest.digest);
            self.note_failure();
            tracing::error!(event = "reload_failed", "keeping the topology in force: {error}");
        }
    }
}

/// What a node runs on and remembers once it has read `file`.
fn settle(
    file: Topology,
    before: Option<&Memory>,
    given: &BTreeSet<PublicKey>,
    options: &Options,
) -> Result<(Current, Option<Memory>), TopologyError> {
    let now = now().wall;
    let Some(pins) = Some(given).filter(|pins| !pins.is_empty()).or(before.map(|it| &it.pins))
    else {
        trust::unaltered(&file)?;
        return Ok((Current::new(file.into(), false, options.allow_unsafe, now)?, None));
    };
    let dir = file.dir().to_owned();
    let memory = trust::after_file(before, pins.clone(), file)?;
    trust::vouched(&memory.topology, &memory.pins, now)?;
    Ok((pinned(&memory, &dir, options, now)?, Some(memory)))
}

fn pinned(
    memory: &Memory,
    dir: &Path,
    options: &Options,
    now: Timestamp,
) -> Result<Current, TopologyError> {
    let topology = Topology::clone(&memory.topology).in_dir(dir);
    Current::new(topology.into(), true, options.allow_unsafe, now)
}
