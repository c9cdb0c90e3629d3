//! One agent's guard: the contracts and the checks, and what follows from their verdicts.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::SystemTime,
};

use mirrornet_common::{
    Flags, Format, Name, Network,
    guard::{Arrival, Finding, Rules, Tier},
    wire::clip,
};
use tokio::task::spawn_blocking;

use crate::{
    Candidate, Check, Contracts, Entry, Quarantine, QuarantineError, Refusal, Shelves, Verdict,
    audit::Record, builtin, contract::Breach, quarantine::candidate,
};

/// The marks of settled messages are swept at a process's first hold, and after each this many.
const SWEEP_EVERY: u64 = 1000;

/// What reads an agent's messages before its application does.
#[derive(Debug)]
pub struct Guard {
    name: Name,
    contracts: Contracts,
    /// Those that the process supplied. They all run, whether or not the topology names them.
    supplied: Vec<Check>,
    builtin: Vec<Check>,
    quarantine: Quarantine,
    has_held: AtomicBool,
    /// How many messages this process has held.
    holds: AtomicU64,
}

/// What is to become of a message.
#[derive(Debug)]
pub enum Outcome {
    /// With its flags.
    Deliver(Vec<Finding>),
    /// It is durable in quarantine, and can be acknowledged.
    Held(Vec<Finding>),
    /// It was held before, and can be acknowledged.
    Known,
    Rejected(Refusal),
    /// The receiver cannot deal with it yet, for this reason. It must not be acknowledged.
    Deferred(Box<Entry>, String),
}

impl Guard {
    /// It touches no file until it is used. `schemas` is the topology's directory.
    pub fn new(name: Name, schemas: &Path, state: &Path, supplied: Vec<Check>) -> Arc<Self> {
        Arc::new(Self {
            name,
            contracts: Contracts::new(schemas),
            supplied,
            builtin: builtin::all(),
            quarantine: Quarantine::open(state),
            has_held: AtomicBool::new(false),
            holds: AtomicU64::new(0),
        })
    }

    pub fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    pub fn shelves(&self) -> &Shelves {
        &self.quarantine.shelves
    }

    /// How many of each verdict it has recorded.
    pub fn verdicts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.quarantine.audit.counts()
    }

    /// Whether messages must go through [`screen`](Self::screen).
    pub fn screens(&self, network: &Network) -> bool {
        self.rules(network).screens() || !self.supplied.is_empty()
    }

    /// Whether there may be something in quarantine.
    pub fn has_held(&self) -> bool {
        self.has_held.load(Ordering::Relaxed)
    }

    /// Looks again whether anything was ever held, since another process may have held it.
    pub fn look_for_held(&self) -> bool {
        self.has_held.fetch_or(self.shelves().exist(), Ordering::Relaxed);
        self.has_held()
    }

    /// Makes sure that the schemas and the checks that the topology names are at hand.
    pub async fn prepare(self: &Arc<Self>, network: Arc<Network>) -> Result<(), String> {
        if let Some(name) = self.named(&network).find(|name| self.check(name).is_none()) {
            let builtin: Vec<&str> = self.builtin.iter().map(Check::name).collect();
            return Err(format!(
                "the topology has {} run the check {name}, which this process was not given and \
                 which is not built in ({})",
                self.name,
                builtin.join(", ")
            ));
        }
        let loaded = self.blocking(move |this| {
            if this.shelves().exist() {
                this.has_held.store(true, Ordering::Relaxed);
            }
            this.contracts.load(this.rules(&network))
        });
        loaded.await.map_err(|error| error.to_string())
    }

    /// Decides on a message that the door has admitted. A rejection is not recorded here, but by
    /// [`note_rejection`](Self::note_rejection), and a pass by [`note_pass`](Self::note_pass).
    pub async fn screen(
        self: &Arc<Self>,
        network: &Arc<Network>,
        (arrival, tier): (Arrival, Tier),
        asked: bool,
    ) -> Outcome {
        let entry = Entry { arrival, held_at: now(), tier, asked, findings: Vec::new() };
        let outcome = self.resume(network, entry).await;
        if let Outcome::Deferred(entry, why) = &outcome {
            let record = Record::of("defer", &candidate(entry)).because("receiver", why);
            self.quarantine.audit.write(record);
        }
        outcome
    }

    /// Tries a deferred message again. Checks that have spoken are not asked twice.
    pub async fn resume(self: &Arc<Self>, network: &Arc<Network>, mut entry: Entry) -> Outcome {
        if entry.findings.is_empty() {
            if let Some(outcome) = self.inspect(network, &entry).await {
                return outcome;
            }
            match self.run_checks(network, candidate(&entry)).await {
                Outcome::Held(findings) => entry.findings = findings,
                outcome => return outcome,
            }
        }
        if entry.arrival.header.flags.has(Flags::STRICT) {
            let reason = "it would be held, and a strict lane cannot go on without it";
            return Outcome::Rejected(Refusal::new("quarantine", reason.into()));
        }
        match self.hold(network, entry.clone()).await {
            Ok(()) => Outcome::Held(entry.findings),
            Err(error) => Outcome::Deferred(entry.into(), error.to_string()),
        }
    }

    /// Puts a message in quarantine.
    pub async fn hold(
        self: &Arc<Self>,
        network: &Network,
        entry: Entry,
    ) -> Result<(), QuarantineError> {
        let limits = self.rules(network).quarantine.clone().unwrap_or_default();
        self.has_held.store(true, Ordering::Relaxed);
        let held = self.blocking(move |this| {
            let entry = Entry { held_at: now(), ..entry };
            this.shelves().hold(&entry, &limits)?.then_some(()).ok_or(QuarantineError::Full)?;
            let record = Record::of("hold", &candidate(&entry)).found(&entry.findings);
            this.quarantine.audit.write(record);
            if this.holds.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP_EVERY) {
                this.shelves().sweep(entry.arrival.header.sent_at.into());
            }
            Ok(())
        });
        held.await
    }

    /// Records that a message is being delivered.
    pub fn note_pass(&self, message: &Candidate, flags: &[Finding]) {
        let verdict = if flags.is_empty() { "pass" } else { "flag" };
        self.quarantine.audit.write(Record::of(verdict, message).found(flags));
    }

    /// Records a `reject`, or the `hold` of a released message that the door refused.
    pub fn note_refusal(&self, verdict: &'static str, message: &Candidate, refusal: &Refusal) {
        let record = Record::of(verdict, message).because(&refusal.rule, &refusal.reason);
        self.quarantine.audit.write(record);
    }

    /// Looks for an earlier hold of the message, and holds it to its contract.
    async fn inspect(self: &Arc<Self>, network: &Arc<Network>, entry: &Entry) -> Option<Outcome> {
        let Arrival { header, content, .. } = &entry.arrival;
        // A failed request has only a reason to show, no longer than a rejection's.
        let is_reason = |text: &str| clip(text).len() == text.len();
        let is_plain = content.payload.kind().is_none() && content.payload.format() == Format::Text;
        let excused = entry.asked
            && content.error
            && is_plain
            && content.payload.as_str().is_some_and(is_reason);
        let bound = !self.rules(network).contracts.is_empty() && !excused;
        // A dead letter that is tried again is no repeat, though its original may have been held.
        let may_repeat = self.has_held() && content.original.is_none();
        if !bound && !may_repeat {
            return None;
        }
        let id = entry.arrival.id();
        let to = header.to.clone();
        let payload = content.payload.clone();
        let network = network.clone();
        let known = self.blocking(move |this| {
            if may_repeat && this.shelves().know(&id, &to) {
                return Ok(true);
            }
            let kept = bound.then(|| this.contracts.enforce(this.rules(&network), &payload));
            kept.transpose().map(|_| false)
        });
        match known.await {
            Ok(known) => known.then_some(Outcome::Known),
            Err(Breach::Broken(why)) => Some(Outcome::Rejected(Refusal::new("contract", why))),
            Err(Breach::NoSchema(error)) => {
                Some(Outcome::Deferred(entry.clone().into(), error.to_string()))
            }
        }
    }

    /// The gravest verdict of all the checks. `Held` here means that it is yet to be held.
    async fn run_checks(&self, network: &Network, message: Candidate) -> Outcome {
        let rules = self.rules(network).quarantine.as_ref();
        let mut findings = Vec::new();
        let mut hold = false;
        // A supplied check runs beside a built-in one of its name, and never in its place.
        let checks: Vec<_> = self
            .named(network)
            .map(|name| (name, self.builtin.iter().find(|check| check.name() == name)))
            .filter(|&(name, builtin)| builtin.is_some() || self.check(name).is_none())
            .chain(self.supplied.iter().map(|check| (check.name(), Some(check))))
            .collect();
        for (name, check) in checks {
            let verdict = match check {
                Some(check) => check.run(message.clone()).await,
                None => Verdict::Hold("this process was not given that check".into()),
            };
            hold |= matches!(verdict, Verdict::Hold(_));
            match verdict {
                Verdict::Pass => {}
                Verdict::Flag(why) | Verdict::Hold(why) => findings.push(Finding::new(name, &why)),
                Verdict::Reject(detail) => {
                    let refusal = Refusal::new(name, format!("it failed the check {name}"));
                    return Outcome::Rejected(Refusal { detail: clip(&detail).into(), ..refusal });
                }
            }
        }
        hold |= !findings.is_empty() && rules.is_some_and(|rules| rules.hold_flagged);
        if rules.is_some_and(|rules| Some(message.tier()) <= rules.hold_up_to) {
            let why = format!("{} messages wait for approval", message.tier());
            findings.push(Finding::new("hold_up_to", &why));
            hold = true;
        }
        if hold { Outcome::Held(findings) } else { Outcome::Deliver(findings) }
    }

    fn rules<'a>(&self, network: &'a Network) -> &'a Rules {
        network.policy.rules(&self.name)
    }

    /// The checks that the topology asks for.
    fn named<'a>(&self, network: &'a Network) -> impl Iterator<Item = &'a str> + use<'a> {
        self.rules(network).quarantine.iter().flat_map(|rules| &rules.checks).map(Name::as_str)
    }

    fn check(&self, name: &str) -> Option<&Check> {
        self.supplied.iter().chain(&self.builtin).find(|check| check.name() == name)
    }

    /// Runs `work` where it may block. It is finished even if the caller stops waiting.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let this = self.clone();
        match spawn_blocking(move || work(&this)).await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and takes the caller with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

fn now() -> mirrornet_common::Timestamp {
    SystemTime::now().into()
}
