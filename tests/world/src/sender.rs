//! A sender's process: its state machine, and the outcomes that it has reported.

use std::{iter, mem, sync::Arc};

use mirrornet_common::{Frame, Name, Network, Now, Predecessor, PublicKey, Tick};
use mirrornet_sender::{Outcome, Report, SendError, Sender};
use mirrornet_transport::Outage;

use crate::{agent::Process, keys::keys_at_start};

/// One run of an agent's sender.
pub struct SenderProcess {
    /// The state machine, for the calls that an application makes.
    pub sender: Sender,
    /// The outcomes that it has reported, oldest first.
    pub outcomes: Vec<Outcome>,
    networks: Vec<Arc<Network>>,
    has_new_relays: bool,
}

impl SenderProcess {
    /// `run` is an id for this run alone, from which it also draws its randomness.
    pub fn new(network: Arc<Network>, name: Name, run: u128) -> Self {
        let keys = keys_at_start(&network, &name, run);
        let mut sender = Sender::new(network.clone(), name);
        if let Some((keyring, seed)) = keys {
            sender.set_keys(&keyring, seed);
        }
        Self { sender, outcomes: Vec::new(), networks: vec![network], has_new_relays: true }
    }

    /// Takes the next revision of a topology that has one home.
    pub fn change_network(&mut self, now: Now, next: &Network) {
        self.change_networks(now, vec![Arc::new(next.clone())]);
    }

    /// Takes the network of every home, its own first.
    pub fn change_networks(&mut self, now: Now, networks: Vec<Arc<Network>>) {
        self.sender.handle_networks(now, &networks);
        self.networks = networks;
        self.has_new_relays = true;
    }

    /// Lets go of the homes that have had no mail since the last call, and says whether that
    /// ends a link.
    pub fn drop_idle_homes(&mut self) -> bool {
        let before = self.wanted_relays();
        self.sender.drop_idle_homes();
        self.has_new_relays = true;
        self.wanted_relays() != before
    }

    /// What became of a message, if that is known yet.
    pub fn outcome(&self, number: u64) -> Option<&Result<Report, SendError>> {
        let mut outcomes = self.outcomes.iter().filter(|it| it.numbers.contains(&number));
        let outcome = outcomes.next()?;
        assert!(outcomes.next().is_none(), "message {number} had two outcomes");
        Some(&outcome.result)
    }

    /// The report on a message that must have been sent.
    #[track_caller]
    pub fn report(&self, number: u64) -> &Report {
        self.outcome(number).expect("it has an outcome").as_ref().expect("it was sent")
    }

    /// The error of a message that must have failed.
    #[track_caller]
    pub fn error(&self, number: u64) -> &SendError {
        self.outcome(number).expect("it has an outcome").as_ref().expect_err("it failed")
    }

    /// What its state directory would give the next lane to follow.
    pub fn anchor(&self) -> Option<Predecessor> {
        self.outcomes.iter().rev().find_map(|outcome| outcome.anchor).flatten()
    }

    /// The relays of its own home, and of each home that it has mail for.
    fn wanted_relays(&self) -> Vec<PublicKey> {
        let (own, others) = self.networks.split_first().expect("it has its own network");
        let others =
            others.iter().filter(|it| it.home().is_some_and(|it| self.sender.wants_links(it)));
        others.chain([own]).flat_map(|network| network.keys_of(network.sets().members())).collect()
    }
}

impl Process for SenderProcess {
    fn handle_up(&mut self, _: Now, relay: PublicKey) {
        self.sender.handle_up(relay);
    }

    fn handle_down(&mut self, now: Now, relay: PublicKey, outage: &Outage) {
        self.sender.handle_down(now, relay, outage);
    }

    fn handle_frame(&mut self, now: Now, relay: PublicKey, frame: Frame) {
        self.sender.handle_frame(now, relay, frame);
    }

    fn handle_timeout(&mut self, now: Now) {
        self.sender.handle_timeout(now);
    }

    fn poll_relays(&mut self) -> Option<Vec<PublicKey>> {
        let has_changed = self.sender.poll_demand() | mem::take(&mut self.has_new_relays);
        has_changed.then(|| self.wanted_relays())
    }

    fn poll_frame(&mut self, now: Now, relay: PublicKey) -> Option<Frame> {
        self.sender.poll_frame(now, relay)
    }

    fn poll_wake(&mut self) -> Vec<PublicKey> {
        self.outcomes.extend(iter::from_fn(|| self.sender.poll_outcome()));
        iter::from_fn(|| self.sender.poll_wake()).collect()
    }

    fn poll_timeout(&self) -> Option<Tick> {
        self.sender.poll_timeout()
    }
}
