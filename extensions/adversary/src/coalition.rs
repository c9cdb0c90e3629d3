//! The handle on a group of colluding relays.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use mirrornet_common::{Name, Network};
use mirrornet_relay::{Relay, RelayMachine};

use crate::{
    attack::{Attack, Forgery},
    collusion::Collusion,
    lie::Lie,
    member::Member,
    recording::Recorder,
    relay::CompromisedRelay,
    signatures::FakeSignature,
};

/// Relays that tell the same lies together. A clone is the same coalition.
#[derive(Clone, Debug)]
pub struct Coalition(Arc<Collusion>);

impl Coalition {
    /// A coalition that runs one attack at every chance.
    pub fn new(
        network: Arc<Network>,
        members: &[Name],
        attack: Attack,
        forgery: Forgery,
        seed: u64,
    ) -> Self {
        let odds = attack.lies().iter().map(|&lie| (lie, 1)).collect();
        Self(Arc::new(Collusion::new(network, members, odds, forgery, seed)))
    }

    /// A coalition whose members tell each lie in `odds` at one chance in so many.
    pub fn mixed(
        network: Arc<Network>,
        members: &[Name],
        odds: BTreeMap<Lie, usize>,
        seed: u64,
    ) -> Self {
        Self(Arc::new(Collusion::new(network, members, odds, Forgery::default(), seed)))
    }

    /// Attacks only the routes into `victim`: its connections, and the rounds addressed to it.
    /// A coalition keeps the first victim that it is given.
    pub fn single_out(&self, victim: Name) {
        self.0.single_out(victim);
    }

    /// Writes every frame that a member is sent from now on to `out`, without limit.
    pub fn record(&self, out: impl Write + Send + 'static) {
        *self.0.recorder.lock() = Recorder::new(out);
    }

    /// Ends any recording, and says whether all of it was written.
    pub fn finish_recording(&self) -> io::Result<()> {
        mem::take(&mut *self.0.recorder.lock()).finish()
    }

    /// Puts the attack between the member called `name` and its connections.
    pub fn corrupt(&self, name: &Name, relay: Relay) -> impl RelayMachine + use<> {
        CompromisedRelay::new(Member::new(self.0.clone(), name.clone()), relay)
    }

    /// How many hostile acts each member has carried out. A frame counts once it is handed to its
    /// connection, and a connection that is never read counts once.
    pub fn fired(&self) -> BTreeMap<Name, u64> {
        self.0.counts().by_member
    }

    /// How many frames the members have yet to hand to their connections, delayed ones included.
    pub fn queued(&self) -> usize {
        self.0.queued.load(Relaxed)
    }

    /// The hostile acts, counted by the lie that each was.
    pub fn lies_told(&self) -> BTreeMap<Lie, u64> {
        self.0.counts().by_lie
    }

    /// How many forged rounds and receipts the members have given each kind of fake signature.
    pub fn signatures_faked(&self) -> BTreeMap<FakeSignature, u64> {
        self.0.counts().by_signature
    }
}
