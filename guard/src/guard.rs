//! One agent's guard, which takes each message through the rules and reaches a decision.

use std::{
    path::Path,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use mirrornet_common::{Address, Format, Name, Network, policy::Rules, wire::clip};

use crate::{
    admission::{self, Requirements},
    audit::AuditRecord,
    blocking::run_blocking,
    check::{Check, CheckSet, Gravest},
    contract::Contracts,
    decision::{Decision, Finding, Refusal},
    headers,
    incoming::{Incoming, Stage},
    quarantine::{Quarantine, QuarantineError, Releases},
    stream::StreamHistory,
};

/// Decides what becomes of an agent's messages.
///
/// Ask [`decide`](Self::decide) each time that a message is about to be handed to the application,
/// so that the topology then in force has the last word. It answers at once. Contracts and checks
/// take time, so where the guard [`screens`](Self::screens), a message must have passed
/// [`screen`](Self::screen) before that.
pub struct Guard {
    agent: Name,
    contracts: Arc<Contracts>,
    checks: CheckSet,
    quarantine: Quarantine,
    has_held: AtomicBool,
}

impl Guard {
    /// Makes a guard, which touches no file until it is used. `schemas` is the topology's
    /// directory.
    pub fn new(agent: Name, schemas: &Path, state: &Path, checks: Vec<Check>) -> Arc<Self> {
        Arc::new(Self {
            agent,
            contracts: Arc::new(Contracts::new(schemas)),
            checks: CheckSet::new(checks),
            quarantine: Quarantine::open(state),
            has_held: AtomicBool::new(false),
        })
    }

    /// Makes sure that the schemas and the checks that the topology names are at hand.
    pub async fn prepare(self: &Arc<Self>, network: Arc<Network>) -> Result<(), String> {
        self.checks.ensure_present(&self.agent, self.rules(&network))?;
        let this = self.clone();
        let loaded = run_blocking(move || {
            this.look_for_held();
            this.contracts.load(this.rules(&network))
        });
        loaded.await.map_err(|error| error.to_string())
    }

    /// Decides whether a message may be handed to the application now. It fails only if a released
    /// message must be held again, and cannot be.
    pub fn decide(
        &self,
        network: &Network,
        requirements: &Requirements,
        message: &mut Incoming,
    ) -> Result<Decision, QuarantineError> {
        if message.was_held() {
            return self.decide_released(network, requirements, message);
        }
        let is_first = message.stage != Stage::Delivered;
        let has_no_rules = network.policy.is_empty() && requirements.is_empty();
        // The sender of a message that has waited may have left the topology meanwhile.
        let may_have_waited =
            !is_first || self.screens(network) || self.has_held() || message.is_awaited_reply;
        if (may_have_waited || !has_no_rules)
            && let Err(refusal) = admission::admit(network, requirements, message)
        {
            return Ok(self.refuse(message, refusal));
        }
        let is_recorded =
            message.earlier.as_ref().is_some_and(|earlier| earlier.is_recorded(&message.findings));
        if is_first && !is_recorded && !self.is_trivial(network, requirements, message) {
            let verdict = if message.findings.is_empty() { "pass" } else { "flag" };
            self.quarantine.audit.write(AuditRecord::of(verdict, message).found(&message.findings));
        }
        message.stage = Stage::Delivered;
        Ok(Decision::Deliver)
    }

    /// Takes a message through admission, its contract and the checks, and holds it if need be.
    /// One that was deferred goes on from where it stopped, so no check is asked twice.
    pub async fn screen(
        &self,
        network: &Arc<Network>,
        requirements: &Requirements,
        message: &mut Incoming,
    ) -> Decision {
        if message.stage != Stage::Deferred {
            message.findings.clear();
            if let Err(refusal) = admission::admit(network, requirements, message) {
                return self.refuse(message, refusal);
            }
        }
        match self.inspect(network, message).await {
            Decision::Reject(refusal) => self.refuse(message, refusal),
            Decision::Defer(why) => self.defer(message, why),
            decision => {
                message.stage = Stage::New;
                decision
            }
        }
    }

    /// Has a chunk judged together with the `history` of its stream, if any rule needs that. Once it
    /// is to be delivered, [`push`](StreamHistory::push) it.
    pub fn place_in_stream(
        &self,
        network: &Network,
        requirements: &Requirements,
        history: &StreamHistory,
        chunk: &mut Incoming,
    ) {
        if !self.is_trivial(network, requirements, chunk) {
            chunk.earlier = Some(Box::new(history.clone()));
        }
    }

    /// Whether messages must go through [`screen`](Self::screen).
    pub fn screens(&self, network: &Network) -> bool {
        self.rules(network).screens() || !self.checks.supplied.is_empty()
    }

    /// Whether a message that passed `screen` under one topology need not do so under another.
    pub fn screens_alike(&self, one: &Network, other: &Network) -> bool {
        let one = self.rules(one);
        let other = self.rules(other);
        ptr::eq(one, other)
            || (one.contracts == other.contracts && one.quarantine == other.quarantine)
    }

    /// Holds a message on the application's word, as if `check` had held it for `reason`.
    pub async fn hold(
        &self,
        network: &Network,
        mut message: Incoming,
        check: &str,
        reason: &str,
    ) -> Result<(), QuarantineError> {
        message.findings.push(Finding::new(check, reason));
        self.put_in_quarantine(network, message).await
    }

    /// The messages that it holds.
    pub fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    /// Starts following the messages that a person releases to one inbox.
    pub fn releases(&self, inbox: Address) -> Releases {
        Releases::new(self.quarantine.directory.clone(), inbox)
    }

    /// Whether there may be something in quarantine. If so, messages must be screened, because one
    /// may be a repeat of a held one.
    pub fn has_held(&self) -> bool {
        self.has_held.load(Ordering::Relaxed)
    }

    /// Looks on the disk whether anything was ever held, since another process may have held it.
    pub fn look_for_held(&self) -> bool {
        self.has_held.fetch_or(self.quarantine.directory.exists(), Ordering::Relaxed);
        self.has_held()
    }

    /// How many messages wait for a person's decision. It opens none of them.
    pub fn count_held(&self) -> Result<usize, QuarantineError> {
        self.quarantine.directory.files_under("held").map(|files| files.len())
    }

    /// How many of each verdict this process has recorded.
    pub fn verdicts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.quarantine.audit.counts()
    }

    /// Whether all that a message needs is an allowed sender. Its pass is then not worth recording.
    fn is_trivial(
        &self,
        network: &Network,
        requirements: &Requirements,
        message: &Incoming,
    ) -> bool {
        !self.screens(network) && admission::is_trivial(self.rules(network), requirements, message)
    }

    /// A person's release stands against contracts and checks, but not against admission.
    fn decide_released(
        &self,
        network: &Network,
        requirements: &Requirements,
        message: &mut Incoming,
    ) -> Result<Decision, QuarantineError> {
        let directory = &self.quarantine.directory;
        let id = message.arrival().id();
        let file = directory.released_path(&id, &message.release_address());
        if !file.exists() {
            return Ok(Decision::Withdrawn);
        }
        let Err(refusal) = admission::admit(network, requirements, message) else {
            return Ok(Decision::Deliver);
        };
        directory.rename(&file, &directory.held_path(&id))?;
        self.record("hold", message, &refusal.rule, &refusal.reason);
        tracing::warn!("{id} was released, and is held again: {}", refusal.reason);
        Ok(Decision::Withdrawn)
    }

    /// Applies the rules that read the payload. A rejection or a deferral is not recorded yet.
    async fn inspect(&self, network: &Arc<Network>, message: &mut Incoming) -> Decision {
        if message.findings.is_empty() {
            if self.was_held_before(message).await {
                return Decision::AlreadyHeld;
            }
            if let Err(decision) = self.enforce_contract(network, message).await {
                return decision;
            }
            match self.checks.run(self.rules(network), message).await {
                Gravest::Pass => return Decision::Deliver,
                Gravest::Reject(refusal) => return Decision::Reject(refusal),
                Gravest::Hold => {}
            }
        }
        if message.arrival().is_strict() {
            let why = "it would be held, and a strict lane cannot go on without it";
            return Decision::Reject(Refusal::new("quarantine", why));
        }
        match self.put_in_quarantine(network, message.for_review()).await {
            Ok(()) => Decision::Held,
            Err(error) => Decision::Defer(error.to_string()),
        }
    }

    /// A crash between holding a message and acknowledging it brings the message again.
    async fn was_held_before(&self, message: &Incoming) -> bool {
        let arrival = message.arrival();
        // A dead letter that is retried is no repeat, though its original may have been held.
        if !self.has_held() || arrival.original().is_some() {
            return false;
        }
        let directory = self.quarantine.directory.clone();
        let id = arrival.id();
        let inbox = arrival.to().clone();
        run_blocking(move || directory.knows(&id, &inbox)).await
    }

    async fn enforce_contract(
        &self,
        network: &Arc<Network>,
        message: &Incoming,
    ) -> Result<(), Decision> {
        if self.rules(network).contracts.is_empty() {
            return Ok(());
        }
        if !headers::suit_contracts(message.arrival().headers()) {
            let why = "it has a header, and a receiver with contracts takes only trace context";
            return Err(Decision::Reject(Refusal::new("contract", why)));
        }
        if is_short_error_reply(message) {
            return Ok(());
        }
        let contracts = self.contracts.clone();
        let network = network.clone();
        let agent = self.agent.clone();
        let payload = message.arrival().payload().clone();
        run_blocking(move || contracts.enforce(network.policy.rules(&agent), &payload)).await
    }

    async fn put_in_quarantine(
        &self,
        network: &Network,
        message: Incoming,
    ) -> Result<(), QuarantineError> {
        let limits = self.rules(network).quarantine.clone().unwrap_or_default();
        self.has_held.store(true, Ordering::Relaxed);
        let quarantine = self.quarantine.clone();
        run_blocking(move || quarantine.hold(message, &limits)).await
    }

    fn refuse(&self, message: &Incoming, refusal: Refusal) -> Decision {
        self.record("reject", message, &refusal.rule, &refusal.reason);
        if message.may_be_rejected() {
            return Decision::Reject(refusal);
        }
        Decision::ReturnToDeadLetters(format!("the guard refused it: {}", refusal.reason))
    }

    fn defer(&self, message: &mut Incoming, why: String) -> Decision {
        if message.stage != Stage::Deferred {
            self.record("defer", message, "receiver", &why);
        }
        // A reply cannot come again, and a strict lane cannot go on without its message.
        if message.is_awaited_reply || message.arrival().is_strict() {
            let refusal = Refusal::new("receiver", "the receiver can neither check nor hold it");
            return self.refuse(message, Refusal { own_fault: Some(why), ..refusal });
        }
        message.stage = Stage::Deferred;
        Decision::Defer(why)
    }

    fn record(&self, verdict: &'static str, message: &Incoming, rule: &str, reason: &str) {
        self.quarantine.audit.write(AuditRecord::of(verdict, message).because(rule, reason));
    }

    fn rules<'a>(&self, network: &'a Network) -> &'a Rules {
        network.policy.rules(&self.agent)
    }
}

/// A failed request has only a reason to show. That needs no contract, if it is no longer than a
/// rejection's reason could be.
fn is_short_error_reply(message: &Incoming) -> bool {
    let payload = message.arrival().payload();
    message.is_awaited_reply
        && message.arrival().is_error()
        && payload.kind().is_none()
        && payload.format() == Format::Text
        && payload.as_str().is_some_and(|text| clip(text).len() == text.len())
}
