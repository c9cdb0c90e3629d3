//! One member of a coalition: when it lies, and what it has decided to do with each round.

use std::{mem, sync::Arc};

use mirrornet_common::{Name, Receipt, RoundId, Vote};

use crate::{collusion::Collusion, lie::Lie, recent::Recent, rng::HashRng};

#[derive(Debug)]
pub(crate) struct Member {
    pub collusion: Arc<Collusion>,
    pub name: Name,
    /// For the choices that the members need not agree on.
    pub rng: HashRng,
    rounds: Recent<RoundId, RoundLie>,
    /// The latest true receipt, whose signature can be put on a false one.
    true_receipt: Option<Receipt>,
}

#[derive(Debug, Default)]
struct RoundLie {
    lie: Option<Lie>,
    is_cast: bool,
}

impl Member {
    pub(crate) fn new(collusion: Arc<Collusion>, name: Name) -> Self {
        let rng = HashRng::new(collusion.seed, &[name.as_str().as_bytes()]);
        Self { collusion, name, rng, rounds: Recent::default(), true_receipt: None }
    }

    /// Whether it takes this chance to tell a lie.
    pub(crate) fn tells(&mut self, lie: Lie) -> bool {
        self.collusion.odds.get(&lie).is_some_and(|&odds| odds == 1 || self.rng.below(odds) == 0)
    }

    /// The first of these lies that it takes this chance to tell.
    pub(crate) fn choose(&mut self, lies: &[Lie]) -> Option<Lie> {
        lies.iter().copied().find(|&lie| self.tells(lie))
    }

    /// Like [`tells`](Self::tells), for a lie that sends no frame and so is counted at once.
    pub(crate) fn tells_silently(&mut self, lie: Lie) -> bool {
        let tells = self.tells(lie);
        if tells {
            self.count(lie);
        }
        tells
    }

    pub(crate) fn count(&self, lie: Lie) {
        self.collusion.count(&self.name, lie);
    }

    /// Decides what its votes on a round will be, and says whether that is a new decision.
    pub(crate) fn decide(&mut self, id: &RoundId, lie: Option<Lie>) -> bool {
        let round = self.rounds.entry(id);
        let is_new = round.lie != lie;
        if is_new {
            *round = RoundLie { lie, is_cast: false };
        }
        is_new
    }

    /// The lie that it has decided on for a round.
    pub(crate) fn lie_on(&self, id: &RoundId) -> Option<Lie> {
        self.rounds.get(id)?.lie
    }

    /// Notes a vote on a round, and says whether it is the first since the decision.
    pub(crate) fn note_vote(&mut self, id: &RoundId) -> bool {
        !mem::replace(&mut self.rounds.entry(id).is_cast, true)
    }

    /// Whether it keeps a round's body back this time.
    pub(crate) fn withholds(&mut self, id: &RoundId) -> bool {
        self.lie_on(id) == Some(Lie::Withhold) || self.tells(Lie::Withhold)
    }

    pub(crate) fn note_true_receipt(&mut self, receipt: &Receipt) {
        self.true_receipt = Some(receipt.clone());
    }

    /// Gives an invented round a fake signature, and this member's shares.
    pub(crate) fn sign_round(&self, plain: Vote, real: Option<&Vote>) -> Vote {
        self.collusion.sign_round(&self.name, plain, real)
    }

    /// Gives a false receipt for `round` a fake signature.
    pub(crate) fn sign_receipt(&self, round: &Vote, plain: Receipt) -> Receipt {
        self.collusion.sign_receipt(round, plain, self.true_receipt.as_ref())
    }
}
