//! An assembly gathers the decided rounds that are delivered as one, and their bodies. It is one
//! round of small messages, or all the parts of a large message.

use std::{mem, ops::Range};

use bytes::Bytes;
use mirrornet_common::{
    Content, Digest, Envelope, Flags, Frame, Header, Malformed, Name, Network, RelayIndex,
    RelaySet, RoundId, Tick, body,
    compress::{MAX_EXPANDED, expand},
    digest_of_parts,
    protection::Opener,
};

use crate::{
    budget::{Charge, ReceivedBody},
    home::subscriptions::Subscriptions,
    voting::tally::Decision,
};

/// A message in more parts than this is large, and only one such is put together at a time.
const SMALL_PARTS: u16 = 16;

#[derive(Debug)]
pub(super) struct Assembly {
    /// The header of the first part to be decided.
    header: Header,
    /// The decided parts, in order.
    parts: Vec<Part>,
    /// The sum of their body lengths, and how many of them have no body yet.
    body_len: u64,
    missing_bodies: usize,
    joined: JoinedParts,
    reservation: Option<Reservation>,
    pub stage: AssemblyStage,
    /// The messages in it that are to be delivered, once it is in order.
    pub due: Vec<Range<u64>>,
    /// Whether later messages of its lane have gone before it.
    pub is_late: bool,
    is_in_backlog: bool,
    /// The relays that voted on it and have left the network since, and whether each agreed.
    departed: Vec<(Name, bool)>,
    /// When it last gained a part, a body or a reservation.
    pub active_at: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AssemblyStage {
    /// Some parts are undecided, or it waits for its predecessor.
    Waiting,
    /// It is in the queue with this number.
    Queued(u64),
    /// No relay gave its body in time, so its lane has gone on without it.
    SetAside,
}

/// Memory for all the bodies that an assembly lacks, so that they can be fetched.
#[derive(Debug)]
struct Reservation {
    /// Relays answer fetches in this order.
    ticket: u64,
    _charges: Option<[Charge; 2]>,
}

/// One decided round.
#[derive(Debug)]
pub(super) struct Part {
    index: u16,
    decision: Decision,
    /// The relays that have agreed or dissented, before the decision or since.
    agreed: RelaySet,
    dissented: RelaySet,
    /// The relays that can give its body, and those that have been asked to.
    holders: RelaySet,
    asked: RelaySet,
    opener: Option<Box<Opener>>,
    is_compressed: bool,
    body_len: u32,
    body: Option<ReceivedBody>,
}

/// The content of the first `count` parts, whose bodies are left empty.
#[derive(Debug, Default)]
struct JoinedParts {
    content: Vec<u8>,
    count: usize,
    flaw: Option<Malformed>,
}

impl Assembly {
    pub(super) fn new(header: &Header) -> Self {
        Self {
            header: header.clone(),
            parts: Vec::with_capacity(1),
            body_len: 0,
            missing_bodies: 0,
            joined: JoinedParts::default(),
            stage: AssemblyStage::Waiting,
            reservation: None,
            due: Vec::new(),
            is_late: false,
            is_in_backlog: false,
            departed: Vec::new(),
            active_at: Tick::ZERO,
        }
    }

    pub(super) fn header(&self) -> &Header {
        &self.header
    }

    pub(super) fn is_strict(&self) -> bool {
        self.header.flags.has(Flags::STRICT)
    }

    pub(super) fn is_large(&self) -> bool {
        self.header.parts > SMALL_PARTS
    }

    /// Whether every part has been decided.
    pub(super) fn is_decided(&self) -> bool {
        self.parts.len() == usize::from(self.header.parts)
    }

    /// Whether a part was decided before the relays had sent all that they held at the start.
    pub(super) fn is_in_backlog(&self) -> bool {
        self.is_in_backlog
    }

    pub(super) fn rounds(&self) -> u64 {
        self.parts.len() as u64
    }

    pub(super) fn body_len(&self) -> u64 {
        self.body_len
    }

    pub(super) fn add_part(&mut self, now: Tick, part: Part, is_in_backlog: bool) {
        self.body_len += u64::from(part.body_len);
        self.missing_bodies += 1;
        self.is_in_backlog |= is_in_backlog;
        self.active_at = now;
        self.parts.insert(self.parts.partition_point(|it| it.index < part.index), part);
    }

    /// The accepted digest of a part that is decided, and the relays that have dissented from it.
    pub(super) fn decision_mut(&mut self, index: u16) -> Option<(Digest, &mut RelaySet)> {
        self.part_mut(index).map(|part| (part.decision.digest(), &mut part.dissented))
    }

    /// Says whether the relay had not agreed on that part before. `None` means that it is undecided.
    pub(super) fn add_agreement(&mut self, index: u16, relay: RelayIndex) -> Option<bool> {
        Some(self.part_mut(index)?.agreed.insert(relay))
    }

    /// The relays that have agreed on some part, and dissented on none.
    pub(super) fn agreed(&self) -> RelaySet {
        self.parts.iter().fold(RelaySet::EMPTY, |all, part| all | part.agreed) - self.dissented()
    }

    /// Each decided round, with its digest and the relays that have dissented on it.
    pub(super) fn decisions(&self) -> impl Iterator<Item = (RoundId, Digest, RelaySet)> {
        self.parts.iter().map(|part| {
            let id = RoundId { first: self.header.round().first, part: part.index };
            (id, part.decision.digest(), part.dissented)
        })
    }

    /// Keeps only the names of the relays of `network` that have `gone`, and how they voted.
    pub(super) fn forget_relays(&mut self, gone: RelaySet, network: &Network) {
        let agreed = self.agreed();
        for relay in ((agreed | self.dissented()) & gone).iter() {
            self.departed.push((network.relays[relay].clone(), agreed.contains(relay)));
        }
        for part in &mut self.parts {
            for set in [&mut part.agreed, &mut part.dissented, &mut part.holders, &mut part.asked] {
                *set = *set - gone;
            }
        }
    }

    /// Says whether it is news that the relay can give this part's body.
    pub(super) fn add_holder(&mut self, index: u16, relay: RelayIndex) -> bool {
        self.part_mut(index).is_some_and(|part| part.holders.insert(relay))
    }

    pub(super) fn forget_holder(&mut self, relay: RelayIndex) {
        for part in &mut self.parts {
            part.holders.remove(relay);
            part.asked.remove(relay);
        }
    }

    pub(super) fn has_bodies(&self) -> bool {
        self.missing_bodies == 0
    }

    /// The body lengths of the parts that have none yet.
    pub(super) fn missing_lens(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter(|part| part.body.is_none()).map(|part| part.body_len as usize)
    }

    /// Whether each body that it lacks is held by one of `relays`.
    pub(super) fn can_fetch_from(&self, relays: RelaySet) -> bool {
        self.parts.iter().all(|part| part.body.is_some() || !(part.holders & relays).is_empty())
    }

    /// Asks every relay that holds a missing body. Asking one at a time would wait on a liar.
    pub(super) fn fetch(&mut self, subscriptions: &mut Subscriptions) {
        for part in self.parts.iter_mut().filter(|part| part.body.is_none()) {
            let relays = (part.holders - part.asked) & subscriptions.connected();
            if !relays.is_empty() {
                let id = RoundId { first: self.header.round().first, part: part.index };
                subscriptions.send(relays, &Frame::Fetch(id));
                part.asked = part.asked | relays;
            }
        }
    }

    /// Keeps a part's body if it is needed, and is charged to its relay or `has_memory` reserved
    /// for it. Says whether it was kept.
    pub(super) fn add_body(
        &mut self,
        now: Tick,
        index: u16,
        mut body: ReceivedBody,
        has_memory: bool,
    ) -> bool {
        let Some(part) = self.part_mut(index).filter(|part| part.body.is_none()) else {
            return false;
        };
        if has_memory {
            body.refund();
        } else if !body.is_charged() {
            return false;
        }
        part.body = Some(body);
        self.missing_bodies -= 1;
        self.active_at = now;
        // Joining it all at the end would hold up every other message for as long as that took.
        if has_memory && self.is_large() {
            self.join();
        }
        true
    }

    /// Gives the relays back the credit for its bodies, which now lie in memory of its own.
    pub(super) fn refund_bodies(&mut self) {
        self.parts.iter_mut().flat_map(|part| &mut part.body).for_each(ReceivedBody::refund);
    }

    /// The bodies can be fetched again.
    pub(super) fn drop_bodies(&mut self) {
        for part in &mut self.parts {
            part.body = None;
            part.asked = RelaySet::EMPTY;
        }
        self.missing_bodies = self.parts.len();
        self.joined = JoinedParts::default();
    }

    /// The place of its reservation among all that have been made, if it has one.
    pub(super) fn ticket(&self) -> Option<u64> {
        self.reservation.as_ref().map(|reservation| reservation.ticket)
    }

    pub(super) fn reserve(&mut self, now: Tick, ticket: u64, charges: Option<[Charge; 2]>) {
        self.reservation = Some(Reservation { ticket, _charges: charges });
        self.active_at = now;
    }

    /// Says whether it had a reservation.
    pub(super) fn cancel_reservation(&mut self) -> bool {
        self.reservation.take().is_some()
    }

    /// Turns its bodies into the content of each message. Cover traffic has none.
    pub(super) fn take_contents(&mut self) -> Result<Vec<Result<Content, Malformed>>, Malformed> {
        let content: Bytes = if let [only] = &mut self.parts[..] {
            let content = only.take_content()?;
            if content.is_empty() && only.opener.is_some() {
                return Ok(Vec::new());
            }
            content
        } else {
            self.join();
            self.joined.flaw.take().map_or(Ok(()), Err)?;
            mem::take(&mut self.joined.content).into()
        };
        body::records(&content, self.header.count)
    }

    /// What all its messages have in common.
    pub(super) fn envelope(&self, network: &Network) -> Envelope {
        let mut agreed = network.names(self.agreed());
        let mut dissented = network.names(self.dissented());
        for (relay, has_agreed) in &self.departed {
            let side = if *has_agreed { &mut agreed } else { &mut dissented };
            side.push(relay.clone());
        }
        let digest = match &self.parts[..] {
            [only] => only.decision.digest(),
            parts => digest_of_parts(parts.iter().map(|part| part.decision.digest())),
        };
        Envelope { header: self.header.clone(), digest, agreed, dissented, late: self.is_late }
    }

    fn dissented(&self) -> RelaySet {
        self.parts.iter().fold(RelaySet::EMPTY, |all, part| all | part.dissented)
    }

    fn part_mut(&mut self, index: u16) -> Option<&mut Part> {
        let at = self.parts.binary_search_by_key(&index, |part| part.index).ok()?;
        Some(&mut self.parts[at])
    }

    /// Moves the content of the parts that come next into one buffer.
    fn join(&mut self) {
        let joined = &mut self.joined;
        while let Some(part) = self.parts.get_mut(joined.count)
            && usize::from(part.index) == joined.count
            && part.body.is_some()
        {
            match part.take_content() {
                Ok(content) => {
                    if joined.count == 0 {
                        let each = content.len().min(MAX_EXPANDED);
                        joined.content = Vec::with_capacity(each * usize::from(self.header.parts));
                    }
                    joined.content.extend_from_slice(&content);
                }
                Err(flaw) => joined.flaw = Some(flaw),
            }
            joined.count += 1;
        }
    }
}

impl Part {
    pub(super) fn new(
        header: &Header,
        decision: Decision,
        dissented: RelaySet,
        opener: Option<Opener>,
    ) -> Self {
        Self {
            index: header.part,
            decision,
            agreed: decision.agreed(),
            dissented,
            holders: RelaySet::EMPTY,
            asked: RelaySet::EMPTY,
            opener: opener.map(Box::new),
            is_compressed: header.flags.has(Flags::COMPRESSED),
            body_len: header.body_len,
            body: None,
        }
    }

    fn take_content(&mut self) -> Result<Bytes, Malformed> {
        let body = self.body.as_mut().map(|body| mem::take(&mut body.bytes)).unwrap_or_default();
        let content = body::content(&match &self.opener {
            Some(opener) => opener.open(body)?,
            None => body,
        })?;
        if self.is_compressed { expand(&content) } else { Ok(content) }
    }
}
