//! The frames that a compromised relay sends of its own accord, beside its honest relay's.

use mirrornet_common::{
    Address, Frame, Now, Receipt, Tick, Verdict, Vote, frame::SubscriptionState,
};
use mirrornet_transport::ConnId;

use crate::{
    connections::{Connection, Connections},
    invent,
    lie::Lie,
    member::Member,
    outgoing,
    rng::HashRng,
    signatures,
};

/// Sends the lies that a sender's round prompts. `sender` is the connection that it came on.
pub(crate) fn after_put(
    member: &mut Member,
    connections: &mut Connections,
    now: Tick,
    sender: ConnId,
    real: &Vote,
) {
    let header = &real.header;
    for lie in [Lie::Forge, Lie::EarlyVote, Lie::Burst, Lie::Misdirect, Lie::FalseSubscription] {
        if !member.tells(lie) {
            continue;
        }
        let to = Some(&header.to).filter(|_| lie != Lie::Misdirect);
        for frame in frames_for_subscribers(member, lie, real) {
            for subscriber in connections.wake_subscribers(to) {
                outgoing::send(member, subscriber, now, &frame, Some(lie));
            }
        }
    }
    if member.tells(Lie::WideReceipt)
        && let Some(connection) = connections.wake(sender)
    {
        // The verdict depends on the lane alone, so that the members agree.
        let verdicts = [Verdict::Accepted, Verdict::Expired, Verdict::rejected("no")];
        let verdict = &verdicts[(header.lane.id.0 % 4).saturating_sub(1) as usize];
        for plain in
            Receipt::covering(&header.lane, &header.to, 0..header.numbers().end + 2, verdict)
        {
            let frame = Frame::Receipt(member.sign_receipt(real, plain));
            outgoing::send(member, connection, now, &frame, Some(Lie::WideReceipt));
        }
    }
}

/// Starts the lies that a new subscription prompts.
pub(crate) fn after_subscribe(
    member: &mut Member,
    connection: &mut Connection,
    now: Now,
    to: &Address,
) {
    if member.tells(Lie::Flood) {
        connection.start_flood(now.tick);
    }
    if member.tells(Lie::Forge) {
        let collusion = &member.collusion;
        let rng = &mut HashRng::new(collusion.seed, &[to.to_string().as_bytes()]);
        let fields = invent::new_lane(&collusion.network, to, collusion.began(now.wall), rng);
        let frame = Frame::Vote(member.sign_round(invent::round(fields), None));
        outgoing::send(member, connection, now.tick, &frame, Some(Lie::Forge));
    }
}

fn frames_for_subscribers(member: &mut Member, lie: Lie, real: &Vote) -> Vec<Frame> {
    let collusion = &member.collusion;
    let rng = &mut collusion.rng("forge", real);
    let sign = |plain| member.sign_round(plain, Some(real));
    let votes = match lie {
        Lie::Forge => {
            let mut votes = Vec::from(invent::sequels(&real.header, rng).map(sign));
            if signatures::is_protected(&collusion.network) {
                votes.push(invent::transplant(real, rng));
            }
            votes
        }
        Lie::EarlyVote => vec![sign(invent::expiring_sequel(&real.header)), real.clone()],
        Lie::Burst => invent::burst(&real.header, rng),
        Lie::FalseSubscription => {
            let inbox = real.header.to.inbox.clone();
            let state = member.rng.pick(&[
                SubscriptionState::Shared,
                SubscriptionState::Replaced,
                SubscriptionState::Refused,
            ]);
            return vec![Frame::Subscription { inbox, state }];
        }
        _ => vec![real.clone()],
    };
    votes.into_iter().map(Frame::Vote).collect()
}
