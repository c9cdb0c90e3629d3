//! Gives the application one of the messages that share a sender and an idempotency key.
//!
//! The one that is delivered *holds* the key until its verdict. Only an acknowledgement uses the key
//! up, so repeats that come meanwhile wait here, unsettled, in case one of them is needed after all.

use std::collections::BTreeMap;

use mirrornet_common::{Arrival, MessageId, Name, Verdict, call::REPEATED};

use super::{context::DeliveryContext, rules};
use crate::{
    ledger::record::{KeyHash, UsedKey},
    notice::Notice,
};

/// The most keys that one sender's unsettled messages hold, at about 100 bytes each. Past it, that
/// sender's rounds wait with the relays.
const MAX_HELD: usize = 250_000;
/// The most repeats of one sender that wait, at about 1 KB each besides their payloads and headers.
const MAX_WAITING: usize = 16_384;
/// The most bytes of those payloads and headers, besides one message that is larger than this.
const MAX_WAITING_BYTES: usize = 16 << 20;
const TOO_MANY: &str = "it repeats a message that is still being handled, and too many of its \
                        sender's repeats are waiting already";

#[derive(Debug, Default)]
pub(crate) struct Repeats {
    senders: BTreeMap<Name, SenderRepeats>,
}

#[derive(Debug, Default)]
struct SenderRepeats {
    holders: BTreeMap<KeyHash, MessageId>,
    /// Each key's repeats, in the order that they came.
    waiting: BTreeMap<KeyHash, Vec<Arrival>>,
    room: Room,
}

/// What one sender's waiting repeats take up.
#[derive(Debug, Default)]
struct Room {
    count: usize,
    bytes: usize,
    has_large: bool,
}

/// What a message's key makes of it.
pub(super) enum Admission {
    Deliver(Arrival),
    /// It has been settled, or waits here.
    Repeat,
    /// Its key has expired by the local clock, and the relays have yet to say if that is so.
    AwaitTime(Arrival),
}

impl Repeats {
    /// Takes a message that is otherwise ready for the application.
    pub(super) fn admit(&mut self, message: Arrival, cx: &mut DeliveryContext) -> Admission {
        let Some(hash) = key_hash(&message) else { return Admission::Deliver(message) };
        let sender = message.sender().clone();
        let own = self.senders.entry(sender.clone()).or_default();
        if own.holders.contains_key(&hash) {
            own.keep(hash, message, cx);
            return Admission::Repeat;
        }
        if let Some(expires_at) = cx.ledger.keys.expiry(hash) {
            match cx.home.has_passed(cx.now, expires_at) {
                Some(true) => cx.ledger.keys.remove(&UsedKey { sender, expires_at, hash }),
                Some(false) => {
                    settle_repeat(&message, verdict_on_repeat(&message), cx);
                    return Admission::Repeat;
                }
                None => return Admission::AwaitTime(message),
            }
        }
        own.holders.insert(hash, message.id());
        Admission::Deliver(message)
    }

    /// A delivered message has its verdict, which goes to disk with what this makes of its key.
    /// Returns the repeats that are to be admitted afresh.
    pub(super) fn handle_verdict(
        &mut self,
        message: &Arrival,
        verdict: &Verdict,
        cx: &mut DeliveryContext,
    ) -> Option<Vec<Arrival>> {
        let hash = key_hash(message)?;
        let own = self.senders.get_mut(message.sender())?;
        own.holders.get(&hash).filter(|holder| **holder == message.id())?;
        own.holders.remove(&hash);
        let repeats = own.waiting.remove(&hash).unwrap_or_default();
        repeats.iter().for_each(|repeat| own.room.free(repeat));
        if *verdict != Verdict::Accepted {
            return Some(repeats);
        }
        use_key(message.sender(), hash, cx);
        repeats.iter().for_each(|repeat| settle_repeat(repeat, verdict_on_repeat(repeat), cx));
        None
    }

    /// Settles the repeats that have expired while they waited. Nothing is lost by that, since the
    /// application has the first, so it is not reported.
    pub(super) fn sweep(&mut self, cx: &mut DeliveryContext) {
        for repeat in self.extract(|it| rules::has_message_expired(it, cx) == Some(true)) {
            settle_repeat(&repeat, Verdict::Expired, cx);
        }
    }

    /// Takes out the waiting repeats that `picks` accepts.
    pub(super) fn extract(&mut self, picks: impl Fn(&Arrival) -> bool) -> Vec<Arrival> {
        let mut picked = Vec::new();
        for SenderRepeats { waiting, room, .. } in self.senders.values_mut() {
            waiting.retain(|_, repeats| {
                picked.extend(repeats.extract_if(.., |it| picks(it)).inspect(|it| room.free(it)));
                !repeats.is_empty()
            });
        }
        picked
    }

    pub(super) fn has_room(&self, sender: &Name) -> bool {
        self.senders.get(sender).is_none_or(|own| own.holders.len() < MAX_HELD)
    }

    pub(crate) fn has_waiting(&self) -> bool {
        self.senders.values().any(|own| !own.waiting.is_empty())
    }
}

impl SenderRepeats {
    /// Keeps a repeat, or rejects it for want of room. Neither fails a strict lane.
    fn keep(&mut self, hash: KeyHash, repeat: Arrival, cx: &mut DeliveryContext) {
        if self.room.take(&repeat) {
            return self.waiting.entry(hash).or_default().push(repeat.set_aside());
        }
        let number = repeat.number();
        cx.settle(repeat.header(), number..number + 1, &Verdict::rejected(TOO_MANY));
        let notice = Notice::Rejected { first: repeat.id(), count: 1, reason: TOO_MANY.into() };
        cx.observations.notify(notice);
    }
}

impl Room {
    /// Whatever has fitted together fits again, in any order.
    fn take(&mut self, repeat: &Arrival) -> bool {
        match size(repeat) {
            _ if self.count == MAX_WAITING => return false,
            size if self.bytes + size <= MAX_WAITING_BYTES => self.bytes += size,
            size if size > MAX_WAITING_BYTES && !self.has_large => self.has_large = true,
            _ => return false,
        }
        self.count += 1;
        true
    }

    fn free(&mut self, repeat: &Arrival) {
        match size(repeat) {
            size if size > MAX_WAITING_BYTES => self.has_large = false,
            size => self.bytes -= size,
        }
        self.count -= 1;
    }
}

/// Remembers a key for the topology's `ttl`, unless it is remembered already.
pub(super) fn use_key(sender: &Name, hash: KeyHash, cx: &mut DeliveryContext) {
    if cx.ledger.keys.expiry(hash).is_none() {
        let expires_at = cx.home.latest_time(cx.now) + cx.home.limits().ttl;
        cx.ledger.keys.insert(UsedKey { sender: sender.clone(), expires_at, hash });
    }
}

fn key_hash(message: &Arrival) -> Option<KeyHash> {
    Some(KeyHash::of(message.sender(), message.key_to_use()?))
}

/// A request's caller is told to look for the first one's reply.
fn verdict_on_repeat(repeat: &Arrival) -> Verdict {
    repeat.reply_to().map_or(Verdict::Accepted, |_| Verdict::rejected(REPEATED))
}

fn settle_repeat(repeat: &Arrival, verdict: Verdict, cx: &mut DeliveryContext) {
    let header = repeat.header();
    let number = repeat.number();
    cx.ledger.settle(&header.lane, number..number + 1, verdict, header.into());
    cx.observations.counts.repeated += 1;
}

/// The bytes of all in a message whose size its sender chooses.
fn size(message: &Arrival) -> usize {
    let headers = message.headers().iter().map(|(name, value)| name.len() + value.len());
    let sources = message.payload().sources().iter().map(|source| source.name().len());
    let grant = message.grant_token().map_or(0, |token| token.len());
    message.payload().bytes().len() + grant + headers.chain(sources).sum::<usize>()
}
