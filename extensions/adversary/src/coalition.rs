//! What colluding relays know and decide together.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use mirrornet_common::{Body, Name, Network, Protection, RoundId, Timestamp, Vote};
use mirrornet_relay::{Relay, RelayMachine};
use parking_lot::Mutex;

use crate::{
    Attack, Forgery, Guise,
    corrupt::Corrupt,
    counterfeit,
    dice::Dice,
    forgery::{self, Edit},
    invent,
    recent::Recent,
};

/// How long a witness waits to hear from a colluding carrier that may not exist.
const MINORITY_WAIT: Duration = Duration::from_millis(100);
/// The same in a coalition that holds a majority, and so always holds a carrier.
const MAJORITY_WAIT: Duration = Duration::from_secs(5);

/// Relays that run one attack together. A clone is the same coalition.
#[derive(Clone, Debug)]
pub struct Coalition(Arc<Plot>);

impl Coalition {
    pub fn new(
        network: Arc<Network>,
        members: &[Name],
        attack: Attack,
        forgery: Forgery,
        seed: u64,
    ) -> Self {
        Self(Arc::new(Plot {
            voters: members.iter().filter(|name| network.relays.contains(name)).cloned().collect(),
            fired: Mutex::new(members.iter().map(|name| (name.clone(), 0)).collect()),
            rounds: Mutex::default(),
            began: OnceLock::new(),
            victim: OnceLock::new(),
            network,
            attack,
            forgery,
            seed,
        }))
    }

    /// Attacks only the routes into `victim`: its connections, and the rounds addressed to it.
    /// A coalition keeps the first victim that it is given.
    pub fn single_out(&self, victim: Name) {
        self.0.victim.get_or_init(|| victim);
    }

    /// Puts the attack between the member called `name` and its connections.
    pub fn corrupt(&self, name: &Name, relay: Relay) -> impl RelayMachine + use<> {
        Corrupt::new(self.0.clone(), name.clone(), relay)
    }

    /// How many hostile acts each member has carried out. A frame counts once it is handed to its
    /// connection, and a connection that is never read counts once.
    pub fn fired(&self) -> BTreeMap<Name, u64> {
        self.0.fired.lock().clone()
    }
}

#[derive(Debug)]
pub(crate) struct Plot {
    pub network: Arc<Network>,
    pub attack: Attack,
    pub forgery: Forgery,
    pub seed: u64,
    /// One time that every member writes into the rounds they invent from nothing.
    pub began: OnceLock<Timestamp>,
    victim: OnceLock<Name>,
    voters: BTreeSet<Name>,
    rounds: Mutex<Recent<RoundId, Sighting>>,
    fired: Mutex<BTreeMap<Name, u64>>,
}

/// What the members have seen of one round.
#[derive(Debug, Default)]
struct Sighting {
    witnesses: BTreeSet<Name>,
    /// A carrier's forgery, without its body.
    forged: Option<Vote>,
}

/// What a witness can learn from the other members.
pub(crate) enum Word {
    Forged(Box<Vote>),
    NoCarrier,
    NotYet,
}

impl Plot {
    pub fn spares(&self, agent: &Name) -> bool {
        self.victim.get().is_some_and(|victim| victim != agent)
    }

    pub fn fire(&self, name: &Name) {
        *self.fired.lock().entry(name.clone()).or_default() += 1;
    }

    /// Dice that fall the same way for every member that was sent `vote`'s round.
    pub fn dice(&self, purpose: &str, vote: &Vote) -> Dice {
        Dice::new(self.seed, &[purpose.as_bytes(), vote.header.bytes()])
    }

    /// A carrier's forgery of a round. One time in six it keeps the true header, signature and all.
    pub fn rewrite(&self, real: &Vote, edit: Edit<'_>) -> Vote {
        let guise = Guise::ALL.get(self.dice("guise", real).below(Guise::ALL.len() + 1));
        let plain = match self.network.protection {
            Protection::Sealed if guise.is_none() || real.header.parts > 1 => {
                return counterfeit::flip_bit(real);
            }
            Protection::Sealed if real.body != Body::Absent => {
                invent::messages(real.header.fields().clone())
            }
            _ => forgery::rewrite(real, edit, self.network.limits.max_message),
        };
        match guise.filter(|_| plain != *real) {
            Some(guise) => guise.round(&self.network, plain, Some(&real.header), self.seed),
            None => plain,
        }
    }

    /// An invented round in a guise, which may borrow the signature of a `real` one.
    pub fn disguise(&self, plain: Vote, real: Option<&Vote>) -> Vote {
        let guise = self.dice("guise", &plain).pick(&Guise::ALL);
        guise.round(&self.network, plain, real.map(|real| real.header.fields()), self.seed)
    }

    /// Tells the other members how `name` will vote: with a forgery if it is a carrier.
    pub fn share(&self, name: &Name, vote: &Vote) {
        let mut rounds = self.rounds.lock();
        let sighting = rounds.entry(&vote.header.round());
        if vote.body == Body::Absent {
            sighting.witnesses.insert(name.clone());
        } else {
            sighting.forged = Some(vote.witnessed());
        }
    }

    pub fn word_on(&self, id: &RoundId) -> Word {
        match self.rounds.lock().get(id) {
            Some(Sighting { forged: Some(vote), .. }) => Word::Forged(Box::new(vote.clone())),
            Some(sighting) if sighting.witnesses.is_superset(&self.voters) => Word::NoCarrier,
            _ => Word::NotYet,
        }
    }

    /// How long a witness waits for word.
    pub fn patience(&self) -> Duration {
        if self.voters.len() > self.network.quorum.t() { MAJORITY_WAIT } else { MINORITY_WAIT }
    }
}
