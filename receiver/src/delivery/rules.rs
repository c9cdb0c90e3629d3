//! What keeps a decided round from being delivered: its age, its size, or a failed strict lane.
//!
//! A round that has expired by the local clock is neither delivered nor given up until a majority
//! of relays has said which is right.

use std::time::Duration;

use mirrornet_common::{
    Arrival, Cloak, Header, Malformed, MessageId, Network, Protection, Timestamp, Verdict,
    body::{MAX_MESSAGE_HEADERS, PREFIX_LEN, RECORD_PREFIX_LEN},
    protection::key_id,
};

use super::{assembly::Assembly, context::DeliveryContext};
use crate::ledger::record::Forgotten;

/// A large message may have one part for each this many bytes of `max_message`, and two more.
const BYTES_PER_PART: u64 = 128 * 1024;

/// Why a round that has just joined its assembly cannot be delivered, if it cannot.
pub(super) fn refusal(id: &MessageId, header: &Header, cx: &DeliveryContext) -> Option<Verdict> {
    let network = cx.home.network();
    let assembly = cx.assemblies.get(id)?;
    if is_expired(header, cx) {
        Some(Verdict::Expired)
    } else if !header.is_understood() {
        Some(Verdict::rejected("it uses a feature that the receiver's release does not have"))
    } else if header.parts != assembly.header().parts {
        Some(Verdict::rejected("its parts do not belong together"))
    } else if header.parts > 1 && exceeds_max_message(assembly, network) {
        Some(too_large(network))
    } else if cx.ledger.failed_at(&header.lane).is_some_and(|at| header.numbers().end > at) {
        Some(lane_failed())
    } else {
        None
    }
}

pub(super) fn is_expired(header: &Header, cx: &DeliveryContext) -> bool {
    has_expired(header, cx) == Some(true)
}

/// Whether a round has expired. `None` means that the relays have yet to say.
pub(super) fn has_expired(header: &Header, cx: &DeliveryContext) -> Option<bool> {
    has_expired_by(header.expires_at, header, cx)
}

/// The same for one message, which may expire before the rest of its round.
pub(super) fn has_message_expired(message: &Arrival, cx: &DeliveryContext) -> Option<bool> {
    has_expired_by(message.expires_at(), message.header(), cx)
}

fn has_expired_by(expiry: Timestamp, header: &Header, cx: &DeliveryContext) -> Option<bool> {
    let limits = cx.home.limits();
    let too_old = cx.max_age.map(|age| header.sent_at + age + Duration::from_millis(1));
    let deadline = too_old.map_or(expiry, |at| at.min(expiry));
    let may_be_forgotten = match cx.ledger.forgotten(&header.lane.sender) {
        Forgotten::Confirmed(latest) if latest.covers(header) => return Some(true),
        Forgotten::Unconfirmed(expiry) if header.expires_at <= expiry => {
            // Nothing lives so long, so it is the clock that has gone back.
            if header.expires_at > cx.now.wall + limits.max_ttl + 2 * limits.max_skew {
                return Some(true);
            }
            true
        }
        _ => false,
    };
    if cx.now.wall < deadline && !may_be_forgotten {
        return Some(false);
    }
    cx.home.majority_on(cx.now, deadline)
}

/// Whether a network lists a round's sender and signing key, and asks for no more protection than
/// the round has.
pub(super) fn is_listed(header: &Header, network: &Network) -> bool {
    let sender = &header.lane.sender;
    let mut keys = network.keys.get(sender).into_iter().flat_map(|keys| keys.iter());
    network.agents.contains(sender)
        && header.suite >= network.protection.suite()
        && (header.suite == 0 || keys.any(|key| key_id(key) == header.key_id))
}

pub(super) fn too_large(network: &Network) -> Verdict {
    let max = network.limits.max_message;
    Verdict::rejected(&format!("it is larger than the receiver's max_message of {max} bytes"))
}

pub(super) fn malformed(why: Malformed) -> Verdict {
    Verdict::rejected(&format!("it is malformed: {why}"))
}

pub(super) fn lane_failed() -> Verdict {
    Verdict::rejected("an earlier message on its strict lane was lost")
}

/// Whether the headers of a message in several parts already show that it is too large.
fn exceeds_max_message(assembly: &Assembly, network: &Network) -> bool {
    let max = network.limits.max_message;
    let parts = usize::from(assembly.header().parts);
    let framing = MAX_MESSAGE_HEADERS + RECORD_PREFIX_LEN + parts * PREFIX_LEN;
    // Every part of a sealed message may be padded: its last by a class, and the rest a little.
    let is_sealed = network.protection == Protection::Sealed;
    let padding = if is_sealed { Cloak::TOP_CLASS + parts * 1024 } else { 0 };
    assembly.body_len() > max + (framing + padding) as u64
        || parts as u64 > max / BYTES_PER_PART + 2
}
