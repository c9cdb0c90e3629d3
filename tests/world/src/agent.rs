//! An agent's host, which runs one process at a time, and what the world needs of that process.

use std::{any::Any, collections::BTreeMap};

use mirrornet_common::{Frame, Name, Now, PublicKey, Tick};
use mirrornet_transport::{ConnId, Outage};

use crate::{clock::Clock, output::RelayId};

/// A sender or a receiver, as its links see it. Each link is named by its relay's key.
pub trait Process: Any {
    /// The link has a new connection.
    fn handle_up(&mut self, now: Now, relay: PublicKey);
    /// The link has lost its connection, or has failed to make one.
    fn handle_down(&mut self, now: Now, relay: PublicKey, outage: &Outage);
    /// A frame has come over the link.
    fn handle_frame(&mut self, now: Now, relay: PublicKey, frame: Frame);
    /// The time that `poll_timeout` asked for has come.
    fn handle_timeout(&mut self, now: Now);

    /// All the relays that it wants links to, if they may have changed since the last call.
    fn poll_relays(&mut self) -> Option<Vec<PublicKey>>;
    /// The next frame for a link that can take more.
    fn poll_frame(&mut self, now: Now, relay: PublicKey) -> Option<Frame>;
    /// The links that have something new to send. The world calls this after every other call.
    fn poll_wake(&mut self) -> Vec<PublicKey>;
    /// When it next wants `handle_timeout`.
    fn poll_timeout(&self) -> Option<Tick>;
}

/// The host of one agent's sender, or of one of its receivers.
pub struct AgentHost {
    /// The agent that its connections are made as.
    pub name: Name,
    /// Its wall clock.
    pub clock: Clock,
    life: u32,
    is_running: bool,
    /// The latest process. It is kept after it has stopped, so that a test can look at it.
    process: Option<Box<dyn Process>>,
    /// The running process's links, each with its connection if it is up.
    pub(crate) links: BTreeMap<RelayId, Option<ConnId>>,
    pub(crate) timeout: Option<Tick>,
}

impl AgentHost {
    pub(crate) fn new(name: Name) -> Self {
        Self {
            name,
            clock: Clock::default(),
            life: 0,
            is_running: false,
            process: None,
            links: BTreeMap::new(),
            timeout: None,
        }
    }

    /// How many times it has been stopped.
    pub fn life(&self) -> u32 {
        self.life
    }

    /// Whether it has been started and not stopped since.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Its connection to a relay, if that link is up.
    pub fn connection_to(&self, relay: RelayId) -> Option<ConnId> {
        *self.links.get(&relay)?
    }

    /// Its latest process, running or not, if that is a `P`.
    pub fn process<P: Process>(&self) -> Option<&P> {
        (self.process.as_deref()? as &dyn Any).downcast_ref()
    }

    /// The same, for calls that the world need not act on at once.
    pub fn process_mut<P: Process>(&mut self) -> Option<&mut P> {
        (self.process.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    pub(crate) fn running(&mut self) -> Option<&mut dyn Process> {
        self.process.as_deref_mut().filter(|_| self.is_running)
    }

    pub(crate) fn start(&mut self, process: Box<dyn Process>) {
        assert!(!self.is_running, "a host runs one process at a time");
        self.process = Some(process);
        self.is_running = true;
    }

    /// Ends the process, and returns the connections that it leaves behind.
    pub(crate) fn stop(&mut self) -> Vec<ConnId> {
        self.life += 1;
        self.is_running = false;
        self.timeout = None;
        std::mem::take(&mut self.links).into_values().flatten().collect()
    }
}
