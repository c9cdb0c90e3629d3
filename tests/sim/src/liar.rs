//! Compromised relays: each is an honest relay inside, with the gang on its wires.
//!
//! The gang shares one repertoire and all that any member has seen. A lie is a function of the
//! truth alone, so members that tell the same kind of lie agree on every byte.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mirrornet_adversary::Guise;
use mirrornet_common::{
    Body, Content, Digest, Flags, Frame, HeaderFields, LaneId, Payload, Predecessor, Protection,
    Receipt, RelayIndex, RelaySet, Tick, Timestamp, Verdict, Vote,
    body::Builder,
    frame::{Code, Encoded, Reason, SubscriptionState},
};
use mirrornet_transport::ConnId;

use crate::{
    coverage::Seen::{self, *},
    env::{Env, ms},
    net::Side,
    plan::{Plan, SENDERS},
    world::{Event, World},
};

#[rustfmt::skip]
const TRICKS: [Seen; 20] = [
    Tamper, TamperHeader, Split, Drop, Withhold, ClaimBody, BadBody, Stuff, Reorder, Replay, Stall,
    Forge, Flood, EarlyVote, FalseStored, FalseReceipt, FalseRefusal, FalseStanding, Garbage,
    FalseClock,
];

#[derive(Default)]
pub(crate) struct Gang {
    pub members: RelaySet,
    /// Each trick in this run's repertoire, and one chance in how many it is played.
    repertoire: Vec<(Seen, usize)>,
    /// Rounds that any member has been given, with the consumer that they are for.
    seen: Vec<(usize, Vote)>,
    /// The latest true receipt that any member has been given.
    receipt: Option<Receipt>,
    outboxes: BTreeMap<ConnId, VecDeque<Frame>>,
    held_back: BTreeMap<ConnId, Frame>,
    stalled_until: BTreeMap<RelayIndex, Tick>,
}

impl Gang {
    pub fn new(env: &mut Env, plan: &Plan) -> Self {
        let mut repertoire = Vec::new();
        for _ in 0..env.pick(&[1, 2, 4, 8, 16]) {
            repertoire.push((env.pick(&TRICKS), env.pick(&[1, 2, 5])));
        }
        if !plan.liars.is_empty() {
            env.log(format_args!("the gang plays {repertoire:?}"));
        }
        Self { members: plan.liars, repertoire, ..Self::default() }
    }

    pub fn disband(&mut self) {
        *self = Self::default();
    }

    /// Whether `relay` takes this chance to play `trick`.
    pub fn plays(&self, env: &mut Env, relay: RelayIndex, trick: Seen) -> bool {
        let plays = self.members.contains(relay)
            && self.repertoire.iter().any(|&(known, odds)| known == trick && env.one_in(odds));
        if plays {
            env.count(trick);
        }
        plays
    }

    pub fn is_stalled(&self, env: &Env, relay: RelayIndex) -> bool {
        self.stalled_until.get(&relay).is_some_and(|&until| env.now < until)
    }
}

impl World {
    /// Sees a frame before the honest relay inside does, and may keep it from that relay.
    pub fn intercept(&mut self, relay: RelayIndex, conn: ConnId, frame: Frame) -> Option<Frame> {
        if !self.plan.liars.contains(relay) {
            return Some(frame);
        }
        if let Frame::Receipt(receipt) = &frame {
            self.gang.receipt = Some(receipt.clone());
        }
        let Frame::Put(vote) = &frame else {
            return (!self.plays(relay, Drop)).then_some(frame);
        };
        let header = &vote.header;
        let id = vote.header.round();
        let consumer = self.facts.lanes[&header.lane.id].consumer;
        self.gang.seen.push((consumer, vote.clone()));
        if self.plays(relay, EarlyVote) {
            // A vote that is about to expire, on a round that the sender has yet to cut.
            let first = header.numbers().end;
            let expires_at = header.sent_at + ms(50);
            let next = HeaderFields { first, expires_at, ..header.fields().clone() };
            let next = self.invent(next);
            self.all_vote(consumer, &next);
            self.all_vote(consumer, vote);
        }
        if self.plays(relay, FalseReceipt) {
            let verdicts = [Verdict::Accepted, Verdict::Expired, Verdict::rejected("no")];
            let verdict = &verdicts[(header.lane.id.0 % 4).saturating_sub(1) as usize];
            let numbers = 0..header.numbers().end + 2;
            for receipt in Receipt::covering(&header.lane, &header.to, numbers, verdict) {
                let guise = self.guise(header);
                let receipt =
                    guise.receipt(&self.plan.network, receipt, self.gang.receipt.as_ref(), 0);
                (0..3).for_each(|_| self.inject(conn, Frame::Receipt(receipt.clone())));
            }
        }
        let answer = if self.plays(relay, FalseStored) {
            Frame::Stored(id)
        } else if self.plays(relay, FalseRefusal) {
            let code = self.env.pick(&[Code::MAILBOX_FULL, Code::UNKNOWN_AGENT, Code::EXPIRY]);
            Frame::Refused(id, Reason::new(code, "a lie"))
        } else {
            return (!self.plays(relay, Drop)).then_some(frame);
        };
        (0..3).for_each(|_| self.inject(conn, answer.clone()));
        None
    }

    pub fn liar_transmit(&mut self, relay: RelayIndex, conn: ConnId) -> Option<Encoded> {
        while !self.gang.is_stalled(&self.env, relay) {
            if let Some(frame) = self.gang.outboxes.get_mut(&conn).and_then(VecDeque::pop_front) {
                return Some(frame.encode());
            }
            let mut frame = self.drive_relay(relay, |node, _| node.poll_frame(conn))??;
            if let Frame::Vote(vote) = frame {
                frame = Frame::Vote(self.twist(relay, conn, vote));
            }
            if let Frame::Receipt(receipt) = &mut frame
                && !receipt.authenticator.is_empty()
                && self.plays(relay, FalseReceipt)
            {
                // A true signature, on more messages or on another verdict.
                match receipt.lane.id.0 % 2 {
                    0 => receipt.numbers.end += 3,
                    _ => receipt.verdict = Verdict::Expired,
                }
            }
            if let Frame::Backlog(backlog) = &mut frame
                && self.plays(relay, FalseClock)
            {
                backlog.clock =
                    self.env.pick(&[None, Some(Timestamp(1)), Some(Timestamp(u64::MAX))]);
            }
            if self.plays(relay, Stuff) {
                (0..self.hosts.len()).for_each(|_| self.inject(conn, frame.clone()));
            }
            if self.plays(relay, Reorder) {
                let earlier = self.gang.held_back.insert(conn, frame);
                earlier.into_iter().for_each(|frame| self.inject(conn, frame));
            } else if self.env.one_in(20) && self.plays(relay, Garbage) {
                let Encoded { head, tail } = frame.encode();
                let mut head = head.to_vec();
                let at = 4 + self.env.below(head.len() - 4);
                head[at] ^= 1 << self.env.below(8);
                return Some(Encoded { head: head.into(), tail });
            } else if !self.plays(relay, Drop) {
                return Some(frame.encode());
            }
        }
        None
    }

    /// What a liar does unprompted.
    pub fn mischief(&mut self, relay: RelayIndex) {
        for conn in self.conns_of(relay) {
            self.writers.push_back((conn, Side::Relay));
            self.env.at(self.env.now, Event::Arrive(conn, Side::Relay));
        }
        if self.env.one_in(3) && self.plays(relay, Stall) {
            let until = self.env.now + self.env.up_to(ms(20_000));
            self.gang.stalled_until.insert(relay, until);
            self.env.at(until, Event::Mischief(relay));
        }
        if self.gang.seen.is_empty() {
            return;
        }
        let (consumer, vote) = self.gang.seen[self.env.below(self.gang.seen.len())].clone();
        if self.plays(relay, Replay) {
            (0..self.consumers.len()).for_each(|consumer| self.all_vote(consumer, &vote));
        }
        let mut fields = vote.header.fields().clone();
        (fields.lane.id, fields.first, fields.after) = (LaneId(self.env.id()), 0, None);
        if self.plays(relay, Forge) {
            fields.lane.sender = self.env.pick(&["alice", "bob", "mallory"]).parse().unwrap();
            let forgery = self.invent(fields.clone());
            self.all_vote(consumer, &forgery);
        }
        if self.env.one_in(3) && self.plays(relay, Flood) {
            fields.expires_at = Timestamp(u64::MAX);
            for first in 0..40 {
                self.all_vote(consumer, &invent(HeaderFields { first, ..fields.clone() }));
            }
        }
        if let Some(conn) = self.agents[consumer].links[relay]
            && self.plays(relay, FalseStanding)
        {
            let state = self.env.pick(&[
                SubscriptionState::Shared,
                SubscriptionState::Replaced,
                SubscriptionState::Refused,
            ]);
            self.inject(conn, Frame::Subscription { inbox: fields.to.inbox, state });
        }
    }

    /// What a liar makes of a true vote.
    fn twist(&mut self, relay: RelayIndex, conn: ConnId, mut vote: Vote) -> Vote {
        if self.plays(relay, Split) {
            // A digest of this liar's own, before or after the true one.
            let mut other = Vote { body_hash: Digest([relay as u8; 32]), ..vote.witnessed() };
            if self.env.one_in(2) {
                std::mem::swap(&mut vote, &mut other);
            }
            self.inject(conn, Frame::Vote(other));
        } else if self.plays(relay, Tamper) {
            vote = self.invent(vote.header.fields().clone());
        } else if self.plays(relay, TamperHeader) {
            vote.header = alter(vote.header.fields().clone()).encode();
        } else if vote.body == Body::Absent {
            if self.plays(relay, ClaimBody) {
                vote.body = Body::Stored;
            }
        } else if self.plays(relay, Withhold) {
            vote.body = Body::Stored;
        } else if let Body::Attached(body) = &vote.body
            && self.plays(relay, BadBody)
        {
            let mut body = body.to_vec();
            body.last_mut().into_iter().for_each(|byte| *byte ^= 1);
            vote.body = Body::Attached(body.into());
        }
        vote
    }

    /// A round that nobody sent, as like a true one as the network's protection lets it be.
    fn invent(&mut self, fields: HeaderFields) -> Vote {
        self.guise(&fields).round(&self.plan.network, invent(fields.clone()), Some(&fields), 0)
    }

    fn guise(&mut self, fields: &HeaderFields) -> Guise {
        let at = ((fields.lane.id.0 >> 16).wrapping_add(fields.first.into()) % 5) as usize;
        if self.plan.network.protection != Protection::Quorum {
            self.env.count([Stripped, Downgraded, OwnKey, ClaimedKey, Spliced][at]);
        }
        Guise::ALL[at]
    }

    fn plays(&mut self, relay: RelayIndex, trick: Seen) -> bool {
        self.gang.plays(&mut self.env, relay, trick)
    }

    /// Every liar gives a consumer the same vote.
    fn all_vote(&mut self, consumer: usize, vote: &Vote) {
        for relay in self.plan.liars.iter() {
            if let Some(conn) = self.agents[consumer].links[relay] {
                self.inject(conn, Frame::Vote(vote.clone()));
            }
        }
    }

    fn inject(&mut self, conn: ConnId, frame: Frame) {
        self.gang.outboxes.entry(conn).or_default().push_back(frame);
        self.writers.push_back((conn, Side::Relay));
    }
}

/// A well-formed round that nobody sent.
fn invent(fields: HeaderFields) -> Vote {
    let mut body = Builder::with_capacity(64);
    let content = Content::from(Payload::from(Bytes::from_static(b"pay mallory")));
    (0..fields.count).for_each(|_| body.push(&content));
    Vote::carrying(HeaderFields { part: 0, parts: 1, ..fields }, body.finish())
}

fn alter(mut fields: HeaderFields) -> HeaderFields {
    match (fields.lane.id.0 >> 8).wrapping_add(fields.first.into()) % 8 {
        0 => fields.expires_at = fields.sent_at,
        1 => fields.expires_at = Timestamp(u64::MAX),
        2 => {
            let expires_at = fields.expires_at;
            fields.after = Some(Predecessor { lane: LaneId(7), number: 7, expires_at });
        }
        3 => fields.lane.sender = SENDERS[fields.first as usize % SENDERS.len()].parse().unwrap(),
        4 => fields.flags = Flags(fields.flags.0 ^ Flags::STRICT.0),
        5 => (fields.count, fields.part, fields.parts) = (4096, 0, 1),
        6 => (fields.count, fields.parts) = (1, fields.parts + 1),
        _ => fields.first += 1,
    }
    fields
}
