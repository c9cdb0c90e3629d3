//! A consumer's sender and inboxes, which share one connection to each relay.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use mirrornet_common::{Address, Frame, Name, Network, Now, PublicKey, Tick};
use mirrornet_transport::Outage;

use super::inbox::OpenInbox;
use crate::{Process, SenderProcess};

pub(super) struct SharedLinks {
    pub sender: SenderProcess,
    pub inboxes: Vec<OpenInbox>,
    network: Arc<Network>,
    up: BTreeMap<PublicKey, Questions>,
    /// Whether every link must be asked for a frame.
    must_wake: bool,
    /// Whose turn it is to send: an inbox's, or after those the sender's.
    turn: usize,
}

/// What one relay has yet to answer, since its answers name no inbox.
#[derive(Default)]
struct Questions {
    pings_sent: u64,
    /// Each inbox's ping: its token on the link, and the inbox's own.
    pings: BTreeMap<usize, (u64, u64)>,
    backlog: VecDeque<usize>,
}

impl SharedLinks {
    pub(super) fn new(network: Arc<Network>, name: Name, run: u128) -> Self {
        Self {
            sender: SenderProcess::new(network.clone(), name, run),
            inboxes: Vec::new(),
            network,
            up: BTreeMap::new(),
            must_wake: false,
            turn: 0,
        }
    }

    pub(super) fn open(&mut self, now: Now, address: Address, run: u128) {
        let mut inbox = OpenInbox::new(self.network.clone(), address, run);
        self.up.keys().for_each(|&relay| inbox.handle_up(now, relay));
        self.inboxes.push(inbox);
    }

    pub(super) fn is_finished(&self, inbox: usize) -> bool {
        self.inboxes[inbox].is_finished(&self.up.keys().copied().collect::<Vec<_>>())
    }

    pub(super) fn commit(&mut self, now: Tick) {
        for inbox in &mut self.inboxes {
            self.must_wake |= inbox.commit(now);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.must_wake = true;
    }

    pub(super) fn change_network(&mut self, now: Now, next: Arc<Network>) {
        self.sender.change_network(now, &next);
        self.inboxes.iter_mut().for_each(|inbox| _ = inbox.process.change_network(now, &next));
        self.up.retain(|relay, _| next.relay_keys.contains(relay));
        self.network = next;
    }

    /// Gives a frame to the inbox that it names.
    fn pass_to(&mut self, now: Now, relay: PublicKey, name: Option<Name>, frame: Frame) {
        if let Some(inbox) = self.inboxes.iter_mut().find(|it| it.process.address.inbox == name) {
            inbox.has_heard |= matches!(frame, Frame::Subscription { .. });
            inbox.process.handle_frame(now, relay, frame);
        }
    }

    /// Gives a frame to the inboxes whose questions it answers.
    fn pass_answer(&mut self, now: Now, relay: PublicKey, frame: Frame) {
        let Some(questions) = self.up.get_mut(&relay) else { return };
        let mut answers = Vec::new();
        match frame {
            // A relay that has several pings answers only the last.
            Frame::Pong(last) => questions.pings.retain(|&inbox, &mut (token, own)| {
                answers.extend((token <= last).then_some((inbox, Frame::Pong(own))));
                last < token
            }),
            frame => answers.extend(questions.backlog.pop_front().map(|inbox| (inbox, frame))),
        }
        for (inbox, answer) in answers {
            self.inboxes[inbox].has_heard = true;
            self.inboxes[inbox].process.handle_frame(now, relay, answer);
        }
    }
}

impl Questions {
    /// Takes note of a frame that an inbox is sending, and returns it as the link must carry it.
    fn note_sent(&mut self, inbox: usize, frame: Frame) -> Frame {
        if matches!(frame, Frame::BacklogQuery { .. }) {
            self.backlog.push_back(inbox);
        }
        let Frame::Ping(own) = frame else { return frame };
        self.pings_sent += 1;
        self.pings.insert(inbox, (self.pings_sent, own));
        Frame::Ping(self.pings_sent)
    }
}

impl Process for SharedLinks {
    fn handle_up(&mut self, now: Now, relay: PublicKey) {
        self.up.insert(relay, Questions::default());
        self.sender.handle_up(now, relay);
        self.inboxes.iter_mut().for_each(|inbox| inbox.handle_up(now, relay));
    }

    fn handle_down(&mut self, now: Now, relay: PublicKey, outage: &Outage) {
        self.up.remove(&relay);
        self.sender.handle_down(now, relay, outage);
        for inbox in &mut self.inboxes {
            inbox.process.handle_down(now, relay, outage);
            inbox.has_heard = true;
        }
    }

    fn handle_frame(&mut self, now: Now, relay: PublicKey, frame: Frame) {
        let name = match &frame {
            Frame::Vote(vote) => vote.header.to.inbox.clone(),
            Frame::Settled(receipt) => receipt.to.inbox.clone(),
            Frame::Subscription { inbox, .. } => inbox.clone(),
            Frame::Pong(_) | Frame::Backlog(_) => return self.pass_answer(now, relay, frame),
            _ => return self.sender.handle_frame(now, relay, frame),
        };
        self.pass_to(now, relay, name, frame);
    }

    fn handle_timeout(&mut self, now: Now) {
        if self.sender.poll_timeout().is_some_and(|at| at <= now.tick) {
            self.sender.handle_timeout(now);
        }
        self.inboxes.iter_mut().for_each(|inbox| inbox.handle_timeout(now));
    }

    fn poll_relays(&mut self) -> Option<Vec<PublicKey>> {
        self.sender.poll_relays()
    }

    fn poll_frame(&mut self, now: Now, relay: PublicKey) -> Option<Frame> {
        let questions = self.up.get_mut(&relay)?;
        let turns = self.inboxes.len() + 1;
        (0..turns).find_map(|_| {
            self.turn = (self.turn + 1) % turns;
            match self.inboxes.get_mut(self.turn) {
                Some(inbox) => Some(questions.note_sent(self.turn, inbox.poll_frame(now, relay)?)),
                None => self.sender.poll_frame(now, relay),
            }
        })
    }

    fn poll_wake(&mut self) -> Vec<PublicKey> {
        let mut woken = self.sender.poll_wake();
        self.inboxes.iter_mut().for_each(|inbox| woken.extend(inbox.process.poll_wake()));
        if mem::take(&mut self.must_wake) {
            woken.extend(self.up.keys().copied());
        }
        woken
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let inboxes = self.inboxes.iter().filter_map(OpenInbox::poll_timeout);
        inboxes.chain(self.sender.poll_timeout()).min()
    }
}
