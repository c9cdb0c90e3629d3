//! A receiver's process: its state machine, and the commit that it has under way.

use std::{mem, sync::Arc, time::Duration};

use mirrornet_common::{
    Address, Frame, MessageId, Name, Network, Now, PublicKey, RelayIndex, RelaySet, Tick,
};
use mirrornet_receiver::{Commit, Notice, Receiver};
use mirrornet_transport::Outage;

use crate::{agent::Process, keys::keys_at_start, ledger::LedgerDisk};

/// One run of the receiver of one address.
pub struct ReceiverProcess {
    /// The state machine, for the calls that an application makes.
    pub receiver: Receiver,
    /// The address that it receives for.
    pub address: Address,
    /// The age at which it expires a message, whatever the sender asked for.
    pub max_age: Option<Duration>,
    /// Its state directory.
    pub disk: LedgerDisk,
    /// While this is set, a commit that has begun does not end.
    pub disk_hangs: bool,
    /// Its home's network, numbered as its machine knows it.
    network: Arc<Network>,
    has_new_relays: bool,
    writing: Option<Commit>,
    /// What its machine had when it was last asked. Only a change wakes anything.
    had_message: bool,
    had_frames: RelaySet,
    /// The links that have been woken, and have not run out of frames since.
    woken: RelaySet,
}

impl ReceiverProcess {
    /// Starts from what is on `disk`. `run` is an id for this run alone, from which it also draws
    /// its randomness.
    pub fn new(
        network: Arc<Network>,
        address: Address,
        run: u128,
        max_age: Option<Duration>,
        disk: LedgerDisk,
    ) -> Self {
        let mut receiver = Receiver::new(network.clone(), address.clone(), run, max_age);
        if let Some((keyring, seed)) = keys_at_start(&network, &address.agent, run) {
            receiver.set_keys(&keyring, seed);
        }
        if let Some(runs) = disk.runs_in_memory {
            receiver.set_archive(Box::new(disk.clone()), runs);
        }
        disk.records().into_iter().for_each(|record| receiver.restore(record));
        Self {
            receiver,
            address,
            max_age,
            disk,
            disk_hangs: false,
            network,
            has_new_relays: true,
            writing: None,
            had_message: false,
            had_frames: RelaySet::EMPTY,
            woken: RelaySet::EMPTY,
        }
    }

    /// Takes its home's network from the next revision of the topology. Returns the indices that
    /// pass from one relay to another.
    pub fn change_network(&mut self, now: Now, next: &Network) -> RelaySet {
        let next = Arc::new(next.numbered_after(&self.network));
        let gone = self.network.sets().members() - self.network.shared_with(&next);
        gone.iter().for_each(|index| self.receiver.handle_down(index));
        self.receiver.handle_network(now, next.clone());
        self.network = next;
        self.has_new_relays = true;
        gone & self.network.sets().members()
    }

    /// Whether a commit has begun and not ended.
    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// The relays on record as having dissented.
    pub fn named(&self) -> Vec<Name> {
        self.receiver.dissent().into_iter().map(|dissent| dissent.relay).collect()
    }

    /// The notices since the last call, each as a few words: its kind and its message numbers.
    pub fn notices(&mut self) -> Vec<String> {
        self.receiver.poll_notices().into_iter().map(summarize).collect()
    }

    /// Starts a commit if its machine asks for one, and says whether it did.
    pub(crate) fn start_commit(&mut self) -> bool {
        let Some(commit) = self.receiver.poll_commit() else { return false };
        assert!(self.writing.replace(commit).is_none(), "a receiver started two commits at once");
        true
    }

    /// Puts the commit that is under way on the disk, without telling the machine.
    pub(crate) fn write_commit(&mut self) -> Option<Commit> {
        let commit = self.writing.take_if(|_| !self.disk_hangs)?;
        self.disk.write(&commit);
        Some(commit)
    }

    /// Whether its machine has a message now, and had none at the last call.
    pub(crate) fn has_new_message(&mut self) -> bool {
        let had_message = mem::replace(&mut self.had_message, self.receiver.has_message());
        self.had_message && !had_message
    }

    /// The index by which its machine knows a relay of its home.
    fn find(&self, relay: PublicKey) -> Option<RelayIndex> {
        self.network.sets().members().iter().find(|&index| self.network.relay_keys[index] == relay)
    }

    fn index_of(&self, relay: PublicKey) -> RelayIndex {
        self.find(relay).expect("it has links only to its home")
    }
}

impl Process for ReceiverProcess {
    fn handle_up(&mut self, now: Now, relay: PublicKey) {
        self.receiver.handle_up(now, self.index_of(relay));
    }

    fn handle_down(&mut self, _: Now, relay: PublicKey, _: &Outage) {
        // A relay that has left the home was taken down when it left.
        if let Some(index) = self.find(relay) {
            self.receiver.handle_down(index);
        }
    }

    fn handle_frame(&mut self, now: Now, relay: PublicKey, frame: Frame) {
        self.receiver.handle_frame(now, self.index_of(relay), frame);
    }

    fn handle_timeout(&mut self, now: Now) {
        self.receiver.handle_timeout(now);
    }

    fn poll_relays(&mut self) -> Option<Vec<PublicKey>> {
        let keys = self.network.sets().members().iter().map(|index| self.network.relay_keys[index]);
        mem::take(&mut self.has_new_relays).then(|| keys.collect())
    }

    fn poll_frame(&mut self, _: Now, relay: PublicKey) -> Option<Frame> {
        let index = self.index_of(relay);
        self.woken.remove(index).then_some(())?;
        let frame = self.receiver.poll_frame(index)?;
        self.woken.insert(index);
        Some(frame)
    }

    fn poll_wake(&mut self) -> Vec<PublicKey> {
        let had_frames = mem::replace(&mut self.had_frames, self.receiver.poll_wake());
        let new = self.had_frames - had_frames;
        self.woken = self.woken | new;
        new.iter().map(|index| self.network.relay_keys[index]).collect()
    }

    fn poll_timeout(&self) -> Option<Tick> {
        self.receiver.poll_timeout()
    }
}

fn summarize(notice: Notice) -> String {
    let numbers = |first: MessageId, count| format!("{}..{}", first.number, first.number + count);
    let list = |relays: &[Name]| relays.iter().map(Name::as_str).collect::<Vec<_>>().join(" ");
    match notice {
        Notice::Dissent { relay, .. } => format!("{relay} dissents"),
        Notice::FalseShare { relay, .. } => format!("{relay} spoils its share"),
        Notice::Gap { first, count, .. } => format!("gap {}", numbers(first, count)),
        Notice::Expired { first, count, .. } => format!("expired {}", numbers(first, count)),
        Notice::Rejected { first, count, reason, .. } => {
            format!("rejected {}: {reason}", numbers(first, count))
        }
        Notice::LaneFailed { first, .. } => format!("lane failed at {}", first.number),
        Notice::Unconfirmed { rounds, relays, .. } => {
            format!("{rounds} unconfirmed from {}", list(&relays))
        }
        Notice::Forged { first, relays, .. } => {
            format!("{} forged by {}", first.number, list(&relays))
        }
        other => other.to_string(),
    }
}
