//! What the members of a coalition know and decide together.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::Duration,
};

use antidote::Mutex;
use mirrornet_common::{Body, Name, Network, Protection, Receipt, RoundId, Share, Timestamp, Vote};

use crate::{
    attack::Forgery,
    forgery::{self, Edit},
    invent,
    lie::Lie,
    recent::Recent,
    recording::Recorder,
    rng::HashRng,
    signatures::{self, FakeSignature},
};

/// How long a witness waits to hear from a colluding carrier that may not exist.
const MINORITY_WAIT: Duration = Duration::from_millis(100);
/// The same in a coalition that has a majority, and so always has a carrier.
const MAJORITY_WAIT: Duration = Duration::from_secs(5);
/// What the choice of a fake signature is keyed by. Changing it changes what every seed does.
const SIGNATURE_LABEL: &str = "guise";

/// The state that all of a coalition's members share.
#[derive(Debug)]
pub(crate) struct Collusion {
    pub network: Arc<Network>,
    pub forgery: Forgery,
    pub seed: u64,
    /// The lies that the members tell, each at one chance in so many.
    pub odds: BTreeMap<Lie, usize>,
    pub recorder: Mutex<Recorder>,
    /// The time that every member writes into the rounds that they invent from nothing.
    /// The frames in the members' outboxes.
    pub queued: Arc<AtomicUsize>,
    began: OnceLock<Timestamp>,
    victim: OnceLock<Name>,
    /// The members that are in a route set, and so are sent rounds.
    voting_members: BTreeSet<Name>,
    rounds: Mutex<Recent<RoundId, RoundRoles>>,
    counts: Mutex<Counts>,
}

/// The hostile acts that the members have carried out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub by_member: BTreeMap<Name, u64>,
    pub by_lie: BTreeMap<Lie, u64>,
    pub by_signature: BTreeMap<FakeSignature, u64>,
}

/// What a witness can learn from the other members about a round.
pub(crate) enum CarrierReport {
    /// A member carries it, and has forged this.
    Forged(Box<Vote>),
    /// Every member is a witness.
    NoCarrier,
    /// Some member has not been sent it yet.
    NotYet,
}

/// The members that have been sent one round.
#[derive(Debug, Default)]
struct RoundRoles {
    witnesses: BTreeSet<Name>,
    /// A carrier's forgery, without its body.
    forged: Option<Vote>,
}

impl Collusion {
    pub(crate) fn new(
        network: Arc<Network>,
        members: &[Name],
        odds: BTreeMap<Lie, usize>,
        forgery: Forgery,
        seed: u64,
    ) -> Self {
        let voting = members.iter().filter(|name| network.relays.contains(name));
        let by_member = members.iter().map(|name| (name.clone(), 0)).collect();
        Self {
            voting_members: voting.cloned().collect(),
            counts: Mutex::new(Counts { by_member, ..Counts::default() }),
            rounds: Mutex::default(),
            recorder: Mutex::default(),
            queued: Arc::default(),
            began: OnceLock::new(),
            victim: OnceLock::new(),
            network,
            odds,
            forgery,
            seed,
        }
    }

    pub(crate) fn single_out(&self, victim: Name) {
        self.victim.get_or_init(|| victim);
    }

    /// Whether the members are honest with an agent, because another is their victim.
    pub(crate) fn spares(&self, agent: &Name) -> bool {
        self.victim.get().is_some_and(|victim| victim != agent)
    }

    /// The first `now` that any member has passed in.
    pub(crate) fn began(&self, now: Timestamp) -> Timestamp {
        *self.began.get_or_init(|| now)
    }

    pub(crate) fn count(&self, member: &Name, lie: Lie) {
        let mut counts = self.counts.lock();
        *counts.by_member.entry(member.clone()).or_default() += 1;
        *counts.by_lie.entry(lie).or_default() += 1;
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }

    /// A generator that gives the same numbers to every member that was sent `vote`'s round.
    pub(crate) fn rng(&self, purpose: &str, vote: &Vote) -> HashRng {
        HashRng::new(self.seed, &[purpose.as_bytes(), vote.header.bytes()])
    }

    /// A carrier's forgery of a round. One time in six it keeps the true header and signature.
    pub(crate) fn rewrite(&self, member: &Name, real: &Vote, edit: Edit<'_>) -> Vote {
        let choice = self.rng(SIGNATURE_LABEL, real).below(FakeSignature::ALL.len() + 1);
        let signature = FakeSignature::ALL.get(choice);
        let plain = match self.network.protection {
            Protection::Sealed if signature.is_none() || real.header.parts > 1 => {
                return signatures::flip_bit(real);
            }
            Protection::Sealed if real.body != Body::Absent => {
                invent::messages(real.header.fields().clone())
            }
            _ => forgery::rewrite(real, edit, self.network.limits.max_message),
        };
        match signature.filter(|_| plain != *real) {
            Some(&signature) => self.counted(signature).round(
                &self.network,
                member,
                plain,
                Some(&real.header),
                self.seed,
            ),
            None => plain,
        }
    }

    /// A witness's shares of the forgery that a carrier makes of `real`. A sealed forgery depends on
    /// the header alone.
    pub(crate) fn forged_shares(&self, member: &Name, real: &Vote) -> Vec<Share> {
        if self.network.protection != Protection::Sealed {
            return Vec::new();
        }
        let as_carrier = Vote { body: Body::Stored, ..real.clone() };
        self.rewrite(member, &as_carrier, Edit::Forge(self.forgery)).shares
    }

    /// An invented round with a fake signature, which may be borrowed from a `real` one.
    pub(crate) fn sign_round(&self, member: &Name, plain: Vote, real: Option<&Vote>) -> Vote {
        let signature = self.counted(self.rng(SIGNATURE_LABEL, &plain).pick(&FakeSignature::ALL));
        signature.round(
            &self.network,
            member,
            plain,
            real.map(|real| real.header.fields()),
            self.seed,
        )
    }

    /// A false receipt for `round` with a fake signature, which may be borrowed from a `real` one.
    pub(crate) fn sign_receipt(
        &self,
        round: &Vote,
        plain: Receipt,
        real: Option<&Receipt>,
    ) -> Receipt {
        let signature = self.counted(self.rng(SIGNATURE_LABEL, round).pick(&FakeSignature::ALL));
        signature.receipt(&self.network, plain, real, self.seed)
    }

    /// Tells the other members how `member` will vote: with a forgery if it is a carrier.
    pub(crate) fn share(&self, member: &Name, vote: &Vote) {
        let mut rounds = self.rounds.lock();
        let roles = rounds.entry(&vote.header.round());
        if vote.body == Body::Absent {
            roles.witnesses.insert(member.clone());
        } else {
            roles.forged = Some(vote.witnessed());
        }
    }

    pub(crate) fn carrier_report(&self, id: &RoundId) -> CarrierReport {
        match self.rounds.lock().get(id) {
            Some(RoundRoles { forged: Some(vote), .. }) => {
                CarrierReport::Forged(Box::new(vote.clone()))
            }
            Some(roles) if roles.witnesses.is_superset(&self.voting_members) => {
                CarrierReport::NoCarrier
            }
            _ => CarrierReport::NotYet,
        }
    }

    /// How long a witness waits for a carrier's report.
    pub(crate) fn report_timeout(&self) -> Duration {
        let has_majority = self.voting_members.len() > self.network.quorum.t();
        if has_majority { MAJORITY_WAIT } else { MINORITY_WAIT }
    }

    fn counted(&self, signature: FakeSignature) -> FakeSignature {
        if signatures::is_protected(&self.network) {
            *self.counts.lock().by_signature.entry(signature).or_default() += 1;
        }
        signature
    }
}
