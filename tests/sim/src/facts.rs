//! What really happened to each lane, message and round, kept apart from every state machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use mirrornet_common::{
    CallHeader, Digest, Flags, Header, IdempotencyKey, LaneId, LaneKey, MessageId, Position,
    Receipt, RelaySet, RoundId, Tick, Timestamp, Verdict,
};
use mirrornet_sender::Wait;
use mirrornet_transport::ConnId;
use mirrornet_world::{AgentId, RelayId};

use crate::calls::script::Script;

/// A call's place among those of its run.
pub(crate) type CallId = usize;

#[derive(Default)]
pub(crate) struct Facts {
    pub lanes: BTreeMap<LaneId, LaneFacts>,
    pub rounds: BTreeMap<RoundId, RoundFacts>,
    pub calls: Vec<CallFacts>,
    /// The signed receipts that have been checked, and what each says.
    pub receipts: Vec<(Receipt, Verdict)>,
    pub deliveries: u64,
    /// The rounds that honest relays have voted for, by connection and first message.
    voted: BTreeSet<(ConnId, MessageId)>,
    /// Whether a relay has had cause to refuse a connection.
    pub has_refused_a_connection: bool,
    /// The relays that are compromised.
    pub liars: RelaySet,
    /// The same, even once they have been wiped: a vote from before then can still be judged.
    pub ever_liars: RelaySet,
    /// The honest relays that stay down during the recovery.
    pub left_dead: RelaySet,
    /// Whether honest hosts have stopped failing.
    pub is_healed: bool,
    /// How many later revisions of the topology each agent has taken.
    pub revisions_taken: Vec<usize>,
}

/// What a lane's options were set to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaneSettings {
    pub wait: Wait,
    pub timeout: Duration,
    pub ttl: Option<Duration>,
    pub volatile: bool,
    pub strict: bool,
    pub unordered: bool,
}

pub(crate) struct LaneFacts {
    pub key: LaneKey,
    /// The host that sends it, and in which life.
    pub producer: AgentId,
    pub producer_life: u32,
    pub consumer: AgentId,
    pub settings: LaneSettings,
    /// The message that its user expects it to follow.
    pub follows: Option<(LaneId, u64)>,
    pub messages: Vec<MessageFacts>,
    /// The first message from which the receiver has said that it failed.
    pub failed_at: Option<u64>,
}

#[derive(Default)]
pub(crate) struct MessageFacts {
    pub payload: Bytes,
    pub submitted_at: Tick,
    /// The header of its first round.
    pub header: Option<Header>,
    /// Whether its send succeeded, once it has an outcome.
    pub sent: Option<bool>,
    /// Its place among all deliveries, and its time, when it first came.
    pub first_delivery: Option<(u64, Tick)>,
    /// The receiver's life in which it last came.
    pub delivered_in: Option<u32>,
    pub was_late: bool,
    /// Whether it came after a message that should have followed it.
    pub overtaken: bool,
    /// Whether a notice has told of it as missing, or as turned down.
    pub in_gap: bool,
    pub in_loss: bool,
    /// The application's last verdict, and the verdicts that have reached the receiver's disk.
    pub given: Option<Verdict>,
    pub durable: Vec<Verdict>,
    /// How many of those were in state directories that have been lost.
    pub lost_verdicts: usize,
    pub forgotten: bool,
    /// Whether an honest relay has voted for a message that follows it, without a vote for it
    /// first.
    pub seemed_settled: bool,
    pub attempts: AttemptFacts,
    /// Its idempotency key.
    pub key: Option<IdempotencyKey>,
    /// The call that it belongs to, and its part in that.
    pub call: Option<(CallId, CallHeader)>,
    /// Whether its sender has said that it was withdrawn before it left.
    pub is_withdrawn_unsent: bool,
}

pub(crate) struct CallFacts {
    pub script: Script,
    /// Its caller's inbox.
    pub reply_to: AgentId,
    /// All that either end has sent for it, beginning with the request.
    pub messages: Vec<MessageId>,
    pub runs: BTreeMap<u64, RunFacts>,
    /// Whether a handler is running, and has not sent its end.
    pub has_handler: bool,
    /// How far its reader has got.
    pub position: Option<Position>,
    /// The index in its latest stored bookmark, and whether a new caller has ever missed that.
    pub recorded: u64,
    pub has_lost_bookmark: bool,
    /// Whether it is over for its caller.
    pub has_ended: bool,
}

/// What one run of a call's handler has sent, and how many of those chunks have ever been read.
#[derive(Default)]
pub(crate) struct RunFacts {
    pub chunks: Vec<MessageId>,
    pub end: Option<MessageId>,
    pub read: u64,
}

/// What handlers have done with a message.
#[derive(Clone, Copy, Default)]
pub(crate) struct AttemptFacts {
    /// The attempts that have begun and were not stopped.
    pub begun: u32,
    /// Those that failed or were killed, for as long as the state directory should have their
    /// count.
    pub failures: u32,
    pub is_handled: bool,
    pub is_given_up: bool,
    pub is_dead_letter: bool,
}

pub(crate) struct RoundFacts {
    pub header: Header,
    pub digest: Digest,
    pub cut_at: Tick,
    pub carriers: RelaySet,
    /// Relays that have ever stored it, those that have not lost it since, and honest refusers.
    pub stored: RelaySet,
    pub kept: RelaySet,
    pub refused: RelaySet,
}

impl Facts {
    pub(crate) fn message(&self, id: &MessageId) -> Option<&MessageFacts> {
        let lane = self.lanes.get(&id.lane.id).filter(|lane| lane.key == id.lane)?;
        lane.messages.get(id.number as usize)
    }

    pub(crate) fn message_mut(&mut self, id: &MessageId) -> Option<&mut MessageFacts> {
        let lane = self.lanes.get_mut(&id.lane.id).filter(|lane| lane.key == id.lane)?;
        lane.messages.get_mut(id.number as usize)
    }

    /// The rounds that have been cut for a message.
    pub(crate) fn rounds_of(&self, message: &MessageFacts) -> impl Iterator<Item = &RoundFacts> {
        let parts = message.header.as_ref().map(|header| {
            let first = header.round().first;
            RoundId { first: first.clone(), part: 0 }..RoundId { first, part: header.parts }
        });
        parts.into_iter().flat_map(|parts| self.rounds.range(parts).map(|(_, round)| round))
    }

    /// Whether each of a round's messages has had a verdict on the receiver's disk.
    pub(crate) fn is_settled(&self, header: &Header) -> bool {
        let messages = &self.lanes[&header.lane.id].messages;
        header.numbers().all(|number| !messages[number as usize].durable.is_empty())
    }

    /// Whether the receiver's present state directory has had them all.
    pub(crate) fn is_remembered(&self, header: &Header) -> bool {
        let messages = &self.lanes[&header.lane.id].messages;
        header.numbers().all(|number| !messages[number as usize].remembered().is_empty())
    }

    /// An honest relay votes on a connection.
    pub(crate) fn note_vote(&mut self, relay: RelayId, conn: ConnId, header: &Header) {
        self.voted.insert((conn, header.round().first));
        let Some(after) = header.after else { return };
        let lane = self.lanes.get_mut(&after.lane).expect("a predecessor was sent");
        for message in &mut lane.messages[..=after.number as usize] {
            let Some(round) = message.header.as_ref().map(|header| header.round()) else {
                continue;
            };
            message.seemed_settled |= self.rounds[&round].refused.contains(relay)
                || !self.voted.contains(&(conn, round.first));
        }
    }

    /// Whether the receiver has said that a message's lane failed, there or earlier.
    pub(crate) fn has_failed_by(&self, id: &MessageId) -> bool {
        self.lanes
            .get(&id.lane.id)
            .and_then(|lane| lane.failed_at)
            .is_some_and(|at| at <= id.number)
    }

    pub(crate) fn note_stored(&mut self, relay: RelayId, id: &RoundId) {
        let round = self.rounds.get_mut(id).expect("a relay stores only what was put");
        round.stored.insert(relay);
        round.kept.insert(relay);
    }

    /// A relay no longer has the rounds that `which` picks.
    pub(crate) fn note_lost(&mut self, relay: RelayId, which: impl Fn(&RoundFacts) -> bool) {
        for round in self.rounds.values_mut().filter(|round| which(round)) {
            round.kept.remove(relay);
        }
    }
}

impl LaneFacts {
    pub(crate) fn has_failed_strictly(&self) -> bool {
        self.settings.strict && self.messages.iter().any(|message| message.sent == Some(false))
    }
}

impl MessageFacts {
    pub(crate) fn new(payload: Bytes, submitted_at: Tick) -> Self {
        Self { payload, submitted_at, ..Self::default() }
    }

    /// The verdicts that have reached the receiver's present state directory.
    pub(crate) fn remembered(&self) -> &[Verdict] {
        &self.durable[self.lost_verdicts..]
    }

    /// When it expires, which for a request is sooner than the round with this `header` does.
    pub(crate) fn expires_at(&self, header: &Header) -> Timestamp {
        match self.call {
            Some((_, CallHeader::Request { deadline, .. })) => deadline.min(header.expires_at),
            _ => header.expires_at,
        }
    }

    pub(crate) fn is_request(&self) -> bool {
        matches!(self.call, Some((_, CallHeader::Request { .. })))
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.sent == Some(true)
    }
}

impl CallFacts {
    pub(crate) fn new(script: Script, reply_to: AgentId) -> Self {
        Self {
            script,
            reply_to,
            messages: Vec::new(),
            runs: BTreeMap::new(),
            has_handler: false,
            position: None,
            recorded: 0,
            has_lost_bookmark: false,
            has_ended: false,
        }
    }

    /// Whether its reader has stopped reading.
    pub(crate) fn is_stopped(&self) -> bool {
        let read = self.position.map_or(0, |at| at.index);
        !self.has_ended && self.script.stops_after.is_some_and(|count| read >= count)
    }
}

impl RunFacts {
    pub(crate) fn has(&self, id: &MessageId) -> bool {
        self.chunks.iter().chain(&self.end).any(|sent| sent == id)
    }
}

impl RoundFacts {
    pub(crate) fn new(header: Header, digest: Digest, cut_at: Tick) -> Self {
        let none = RelaySet::EMPTY;
        Self { header, digest, cut_at, carriers: none, stored: none, kept: none, refused: none }
    }

    pub(crate) fn is_volatile(&self) -> bool {
        self.header.flags.has(Flags::VOLATILE)
    }
}
