//! A world of five relays whose first few are compromised, with alice and bob played by hand.

use std::{iter, ops::Range};

use mirrornet_adversary::{Attack, Coalition, Forgery};
use mirrornet_common::{
    Body, Digest, Frame, HeaderFields, Limits, Payload, Verdict, Vote,
    body::{self, Builder},
    frame::DecodeError,
};
use mirrornet_transport::{ConnId, Flow};
use mirrornet_world::{MILLISECOND, ManualWorld, RelayId, fields, receipt};

/// The sender and the receiver, by their places among a relay's connections.
pub(crate) const ALICE: usize = 0;
pub(crate) const BOB: usize = 1;

pub(crate) struct Colluders {
    world: ManualWorld,
    coalition: Coalition,
    connections: Vec<[ConnId; 2]>,
}

impl Colluders {
    /// So many colluders, with bob subscribed to each.
    pub(crate) fn new(attack: Attack, members: usize) -> Self {
        let mut colluders = Self::start(attack, Forgery::Auto, members, Limits::default(), None);
        (0..members).for_each(|relay| colluders.subscribe(relay));
        colluders
    }

    /// One relay that attacks only `victim`, with bob subscribed.
    pub(crate) fn against(victim: &str, attack: Attack) -> Self {
        let mut colluders = Self::start(attack, Forgery::Auto, 1, Limits::default(), Some(victim));
        colluders.subscribe(0);
        colluders
    }

    /// Their disks hang, so that any answer to a round is the attack's own.
    pub(crate) fn start(
        attack: Attack,
        forgery: Forgery,
        members: usize,
        limits: Limits,
        victim: Option<&str>,
    ) -> Self {
        let mut world = ManualWorld::with_limits(5, limits);
        let names = world.network.relays[..members].to_vec();
        let coalition = Coalition::new(world.network.clone(), &names, attack, forgery, 7);
        if let Some(victim) = victim {
            coalition.single_out(victim.parse().unwrap());
        }
        let mut connections = Vec::new();
        for (relay, name) in names.into_iter().enumerate() {
            let coalition = coalition.clone();
            world.kill(relay);
            world.relays[relay].disk_hangs = true;
            world.relays[relay].compromise =
                Some(Box::new(move |honest| Box::new(coalition.corrupt(&name, honest))));
            world.revive(relay);
            connections.push(["alice", "bob"].map(|agent| world.dial(agent, relay)));
        }
        Self { world, coalition, connections }
    }

    pub(crate) fn subscribe(&mut self, relay: RelayId) {
        self.say(relay, BOB, Frame::Subscribe { inbox: None, consumer: 1 });
        self.say(relay, BOB, Frame::Credit { inbox: None, bytes: 8 << 20 });
    }

    /// Gives a relay a frame, and reads nothing back.
    pub(crate) fn say(&mut self, relay: RelayId, agent: usize, frame: Frame) {
        self.world.write_raw(self.connections[relay][agent], &frame);
    }

    pub(crate) fn put(&mut self, relay: RelayId, vote: &Vote) {
        self.say(relay, ALICE, Frame::Put(vote.clone()));
    }

    pub(crate) fn acknowledge(&mut self, relay: RelayId, numbers: Range<u64>) {
        self.say(relay, BOB, Frame::Receipt(receipt(&round(0), numbers, Verdict::Accepted)));
    }

    pub(crate) fn wait(&mut self, millis: u32) {
        self.world.pass(millis * MILLISECOND);
    }

    /// All that a relay has woken a connection for, as an agent would decode it.
    pub(crate) fn decoded(
        &mut self,
        relay: RelayId,
        agent: usize,
    ) -> Vec<Result<Frame, DecodeError>> {
        iter::from_fn(|| self.world.read_raw(self.connections[relay][agent])).collect()
    }

    pub(crate) fn frames(&mut self, relay: RelayId, agent: usize) -> Vec<Frame> {
        self.decoded(relay, agent).into_iter().map(Result::unwrap).collect()
    }

    pub(crate) fn votes(&mut self, relay: RelayId) -> Vec<Vote> {
        let vote = |frame| if let Frame::Vote(vote) = frame { Some(vote) } else { None };
        self.frames(relay, BOB).into_iter().filter_map(vote).collect()
    }

    #[track_caller]
    pub(crate) fn only_vote(&mut self, relay: RelayId) -> Vote {
        let [vote] = self.votes(relay).try_into().expect("one vote");
        vote
    }

    pub(crate) fn flow(&mut self, relay: RelayId, agent: usize) -> Flow {
        self.world.relays[relay].machine().flow(self.connections[relay][agent])
    }

    pub(crate) fn fired(&self) -> Vec<u64> {
        self.coalition.fired().into_values().collect()
    }
}

pub(crate) fn round_of(first: u64, payloads: &[Payload]) -> Vote {
    let mut builder = Builder::with_capacity(0);
    payloads.iter().for_each(|payload| builder.push(&payload.clone().into()));
    let count = payloads.len() as u32;
    Vote::carrying(HeaderFields { count, ..fields("alice", 1, first) }, builder.finish())
}

pub(crate) fn round(first: u64) -> Vote {
    round_of(first, &["ship it".into()])
}

/// The payloads of a vote whose body is well formed and has the hash that it claims.
pub(crate) fn payloads(vote: &Vote) -> Vec<Payload> {
    let Body::Attached(bytes) = &vote.body else { panic!("{vote:?} has no body") };
    assert_eq!(Digest::of(bytes), vote.body_hash);
    let records = body::records(&body::content(bytes).unwrap(), vote.header.count).unwrap();
    records.into_iter().map(|record| record.unwrap().payload).collect()
}
