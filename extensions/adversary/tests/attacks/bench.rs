//! Compromised relays of a network of five, with alice and bob played by hand.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use mirrornet_adversary::{Attack, Coalition, Forgery};
use mirrornet_common::{
    Body, Digest, Flags, Frame, HeaderFields, LaneId, LaneKey, Limits, Name, Network, NetworkId,
    Now, Payload, Receipt, Timestamp, Verdict, Vote,
    body::{self, Builder},
    frame::{DecodeError, LENGTH_LEN, frame_len},
};
use mirrornet_relay::{Relay, RelayMachine};
use mirrornet_transport::ConnId;

pub const ALICE: ConnId = 1;
pub const BOB: ConnId = 2;
const START: Timestamp = Timestamp(1_800_000_000_000);

pub struct Bench {
    pub relays: Vec<Box<dyn RelayMachine>>,
    coalition: Coalition,
    now: Now,
}

impl Bench {
    /// `members` colluders, with bob subscribed to each.
    pub fn new(attack: Attack, members: usize) -> Self {
        let mut bench = Self::unsubscribed(attack, Forgery::Auto, members, Limits::default());
        (0..members).for_each(|relay| bench.subscribe(relay));
        bench
    }

    pub fn unsubscribed(attack: Attack, forgery: Forgery, members: usize, limits: Limits) -> Self {
        Self::start(attack, forgery, members, limits, None)
    }

    /// One relay that attacks only `victim`, with bob subscribed.
    pub fn against(victim: &str, attack: Attack) -> Self {
        let mut bench = Self::start(attack, Forgery::Auto, 1, Limits::default(), Some(victim));
        bench.subscribe(0);
        bench
    }

    fn start(
        attack: Attack,
        forgery: Forgery,
        members: usize,
        limits: Limits,
        victim: Option<&str>,
    ) -> Self {
        let network = Network::numbered("test", 5, &["alice", "bob", "carol"]).unwrap();
        let network = Arc::new(Network { limits, ..network });
        let names = &network.relays[..members];
        let coalition = Coalition::new(network.clone(), names, attack, forgery, 7);
        if let Some(victim) = victim {
            coalition.single_out(victim.parse().unwrap());
        }
        let now = Now { wall: START, tick: Duration::from_secs(1) };
        let start = |member: &Name| {
            let mut relay = coalition.corrupt(member, Relay::new(network.clone()));
            relay.handle_open(now, ALICE, "alice".parse().unwrap());
            relay.handle_open(now, BOB, "bob".parse().unwrap());
            Box::new(relay) as Box<dyn RelayMachine>
        };
        Self { relays: names.iter().map(start).collect(), coalition, now }
    }

    pub fn subscribe(&mut self, relay: usize) {
        self.say(relay, BOB, Frame::Subscribe { inbox: None, consumer: 1 });
        self.say(relay, BOB, Frame::Credit { inbox: None, bytes: 8 << 20 });
    }

    pub fn say(&mut self, relay: usize, conn: ConnId, frame: Frame) {
        self.relays[relay].handle_frame(self.now, conn, frame);
    }

    pub fn put(&mut self, relay: usize, vote: &Vote) {
        self.say(relay, ALICE, Frame::Put(vote.clone()));
    }

    pub fn acknowledge(&mut self, relay: usize, numbers: Range<u64>) {
        let HeaderFields { lane, to, .. } = fields(0);
        let verdict = Verdict::Accepted;
        let authenticator = Bytes::new();
        self.say(relay, BOB, Frame::Receipt(Receipt { lane, to, numbers, verdict, authenticator }));
    }

    /// Lets time pass, and rings only the timers that the relays have asked for.
    pub fn wait(&mut self, millis: u64) {
        for _ in 0..millis {
            self.now.tick += Duration::from_millis(1);
            for relay in &mut self.relays {
                if relay.poll_timeout().is_some_and(|at| at <= self.now.tick) {
                    relay.handle_timeout(self.now);
                }
            }
        }
    }

    /// All that a relay has to send on a connection, as an agent would decode it.
    pub fn decoded(&mut self, relay: usize, conn: ConnId) -> Vec<Result<Frame, DecodeError>> {
        let sent = std::iter::from_fn(|| self.relays[relay].poll_transmit(self.now, conn));
        let decode = |bytes: Bytes| {
            assert_eq!(frame_len(*bytes.first_chunk().unwrap())?, bytes.len() - LENGTH_LEN);
            Frame::decode(bytes.slice(LENGTH_LEN..))
        };
        sent.map(|encoded| decode(encoded.to_vec().into())).collect()
    }

    pub fn frames(&mut self, relay: usize, conn: ConnId) -> Vec<Frame> {
        self.decoded(relay, conn).into_iter().map(Result::unwrap).collect()
    }

    pub fn votes(&mut self, relay: usize) -> Vec<Vote> {
        let vote = |frame| if let Frame::Vote(vote) = frame { Some(vote) } else { None };
        self.frames(relay, BOB).into_iter().filter_map(vote).collect()
    }

    #[track_caller]
    pub fn only_vote(&mut self, relay: usize) -> Vote {
        let [vote] = self.votes(relay).try_into().expect("one vote");
        vote
    }

    pub fn fired(&self) -> Vec<u64> {
        self.coalition.fired().into_values().collect()
    }
}

pub fn fields(first: u64) -> HeaderFields {
    HeaderFields {
        flags: Flags::default(),
        suite: 0,
        key_id: 0,
        network: NetworkId::of("test"),
        lane: LaneKey { id: LaneId(9), sender: "alice".parse().unwrap() },
        to: "bob".parse().unwrap(),
        first,
        count: 1,
        part: 0,
        parts: 1,
        body_len: 0,
        sent_at: START,
        expires_at: START + Duration::from_secs(60),
        after: None,
        extensions: Vec::new(),
    }
}

pub fn round_of(first: u64, payloads: &[Payload]) -> Vote {
    let mut builder = Builder::with_capacity(0);
    payloads.iter().for_each(|payload| builder.push(&payload.clone().into()));
    Vote::carrying(HeaderFields { count: payloads.len() as u32, ..fields(first) }, builder.finish())
}

pub fn round(first: u64) -> Vote {
    round_of(first, &["ship it".into()])
}

/// The payloads of a vote whose body is well formed and has the hash that it claims.
pub fn payloads(vote: &Vote) -> Vec<Payload> {
    let Body::Attached(bytes) = &vote.body else { panic!("{vote:?} has no body") };
    assert_eq!(Digest::of(bytes), vote.body_hash);
    let records = body::records(&body::content(bytes).unwrap(), vote.header.count).unwrap();
    records.into_iter().map(|record| record.unwrap().payload).collect()
}
