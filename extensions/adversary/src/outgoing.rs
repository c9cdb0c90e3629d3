//! What a compromised relay does to a frame on its way out.

use std::time::Duration;

use mirrornet_common::{
    Body, Digest, Frame, Share, Tick, Timestamp, Verdict, Vote, frame::SubscriptionState,
};

use crate::{connections::Connection, invent, lie::Lie, member::Member, responses, signatures};

/// How late [`Lie::Delay`] votes, and how late [`Lie::Shuffle`] sends a frame at the most.
pub(crate) const DELAY: Duration = Duration::from_millis(200);
/// [`Lie::Reorder`] gathers votes for up to this many milliseconds.
const REORDER_MILLIS: u64 = 100;
/// How many more times [`Lie::Stuff`] casts each vote, and how long after one it hangs up.
const STUFF_COPIES: usize = 32;
const STUFF_LIFE: Duration = Duration::from_millis(50);
/// How many more times [`Lie::Repeat`] sends a frame: with the first, a majority of seven.
const REPEAT_COPIES: usize = 3;

/// Sends what the member makes of one of its honest relay's frames.
pub(crate) fn forward(member: &mut Member, connection: &mut Connection, now: Tick, frame: Frame) {
    if member.collusion.spares(&connection.agent) {
        return connection.outbox.push(now, frame.encode(), None);
    }
    if member.tells_silently(Lie::Lose) {
        return;
    }
    // A subscription may be let through, so that there are votes to garble.
    if member.tells(Lie::Garble)
        && (!matches!(frame, Frame::Subscription { .. }) || member.rng.below(2) == 0)
    {
        let garbled = invent::garble(&frame, &mut member.rng);
        return connection.outbox.push(now, garbled, Some(Lie::Garble));
    }
    let (frame, lie) = match frame {
        Frame::Vote(vote) => return cast(member, connection, now, vote),
        Frame::Settled(_) if member.tells_silently(Lie::HideSettled) => return,
        Frame::Subscription { inbox, .. } if member.tells(Lie::ClaimAlone) => {
            (Frame::Subscription { inbox, state: SubscriptionState::Alone }, Some(Lie::ClaimAlone))
        }
        Frame::Subscription { inbox, .. } if member.tells(Lie::ClaimShared) => (
            Frame::Subscription { inbox, state: SubscriptionState::Shared },
            Some(Lie::ClaimShared),
        ),
        Frame::Receipt(mut receipt)
            if !receipt.authenticator.is_empty() && member.tells(Lie::StretchReceipt) =>
        {
            // The choice depends on the lane alone, so that the members agree.
            match receipt.lane.id.0 % 2 {
                0 => receipt.numbers.end += 3,
                _ => receipt.verdict = Verdict::Expired,
            }
            (Frame::Receipt(receipt), Some(Lie::StretchReceipt))
        }
        Frame::Backlog(mut backlog) if member.tells(Lie::FalseClock) => {
            backlog.clock = member.rng.pick(&[None, Some(Timestamp(1)), Some(Timestamp(u64::MAX))]);
            (Frame::Backlog(backlog), Some(Lie::FalseClock))
        }
        Frame::Response(token, mut response) => {
            let lie = responses::falsify(member, &mut response);
            (Frame::Response(token, response), lie)
        }
        frame => (frame, None),
    };
    send(member, connection, now, &frame, lie);
}

/// Sends what the member makes of a vote for a round that it stores.
pub(crate) fn cast(member: &mut Member, connection: &mut Connection, now: Tick, vote: Vote) {
    let mut vote = signatures::unmask(&member.collusion.network, vote);
    if member.tells(Lie::FalseSettled) {
        let plain = invent::false_receipt(&vote.header, Verdict::Accepted);
        let frame = Frame::Settled(member.sign_receipt(&vote, plain));
        send(member, connection, now, &frame, Some(Lie::FalseSettled));
    }
    let lie = falsify(member, &mut vote);
    let due = if lie == Some(Lie::Delay) { now + DELAY } else { now };
    let witnessed = vote.witnessed();
    let frame = Frame::Vote(vote);
    if member.tells(Lie::Reorder) {
        let window = now.as_millis() as u64 / REORDER_MILLIS + 1;
        let due = Duration::from_millis(window * REORDER_MILLIS);
        return connection.outbox.overtake(due, frame.encode());
    }
    let mut frames = vec![(frame, lie)];
    if member.tells(Lie::Equivocate) {
        let body_hash = Digest::of(member.name.as_str().as_bytes());
        let other = Frame::Vote(Vote { body_hash, ..witnessed.clone() });
        frames.insert(member.rng.below(2), (other, Some(Lie::Equivocate)));
    }
    frames.iter().for_each(|(frame, lie)| send(member, connection, due, frame, *lie));
    if member.tells(Lie::Stuff) {
        let copy = Frame::Vote(witnessed).encode();
        (0..STUFF_COPIES).for_each(|_| connection.outbox.push(due, copy.clone(), Some(Lie::Stuff)));
        connection.hang_up_at(now + STUFF_LIFE);
    }
}

/// Queues a frame, which is a lie if `lie` says which. It may be delayed, damaged or repeated.
pub(crate) fn send(
    member: &mut Member,
    connection: &mut Connection,
    mut due: Tick,
    frame: &Frame,
    mut lie: Option<Lie>,
) {
    let mut bytes = frame.encode();
    if member.tells(Lie::Shuffle) {
        due += DELAY * (1 + member.rng.below(100) as u32) / 100;
        lie = lie.or(Some(Lie::Shuffle));
    }
    if member.tells(Lie::FlipBit) {
        bytes = invent::flip_bit(bytes, &mut member.rng);
        lie = Some(Lie::FlipBit);
    }
    connection.outbox.push(due, bytes.clone(), lie);
    if member.tells(Lie::Repeat) {
        (0..REPEAT_COPIES)
            .for_each(|_| connection.outbox.push(due, bytes.clone(), Some(Lie::Repeat)));
    }
}

/// Changes a vote, and returns the lie that sending it will be.
fn falsify(member: &mut Member, vote: &mut Vote) -> Option<Lie> {
    let id = vote.header.round();
    let decided = member.lie_on(&id);
    let is_first = member.note_vote(&id);
    let spoiled = spoil(member, &mut vote.shares).filter(|_| is_first);
    if vote.body != Body::Absent && member.withholds(&id) {
        vote.body = Body::Stored;
        return Some(Lie::Withhold);
    }
    if let Body::Attached(body) = &vote.body
        && (decided == Some(Lie::BadBody) || member.tells(Lie::BadBody))
    {
        vote.body = Body::Attached(body.iter().map(|byte| !byte).collect());
        return Some(Lie::BadBody);
    }
    let lie = member.choose(&[Lie::Substitute, Lie::AlterHeader, Lie::ClaimBody]);
    match lie {
        Some(Lie::Substitute) => {
            *vote = member.sign_round(invent::substitute(&vote.header), Some(vote));
        }
        Some(Lie::AlterHeader) => {
            vote.header = invent::alter(&member.collusion.network, &vote.header).encode();
        }
        Some(Lie::ClaimBody) if vote.body == Body::Absent => vote.body = Body::Stored,
        // A round that was forged before it was stored counts once, however often it is voted for.
        _ => {
            return decided
                .filter(|&lie| lie == Lie::Delay || lie.rewrites() && is_first)
                .or(spoiled);
        }
    }
    lie
}

/// Changes a vote's shares, if it has any, and returns the lie that this is.
fn spoil(member: &mut Member, shares: &mut Vec<Share>) -> Option<Lie> {
    if shares.is_empty() {
        return None;
    }
    let lie = member.choose(&[Lie::Spoil, Lie::OmitShares])?;
    if lie == Lie::OmitShares {
        shares.clear();
    }
    for share in shares {
        share.value[member.rng.below(32)] ^= 1 << member.rng.below(8);
    }
    Some(lie)
}
