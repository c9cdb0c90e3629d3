//! What becomes of messages that share a sender, an address and an idempotency key.

use mirrornet_common::{MessageId, Verdict};

use crate::{
    checks::receiving::has_message_expired, coverage::Case, facts::MessageFacts, report::ensure,
    run::Run,
};

/// A message is delivered only while no other with its key is with the application, or has been
/// acknowledged.
pub(crate) fn check_delivery(run: &mut Run, id: &MessageId) {
    let agent = run.facts.lanes[&id.lane.id].consumer;
    let host = &run.world.agents[agent];
    let is_held = |other: &MessageFacts| {
        other.delivered_in == Some(host.life())
            && !matches!(other.given, Some(Verdict::Rejected(_)))
            && !has_message_expired(run, agent, other)
    };
    let is_used = |other: &MessageFacts| other.remembered().contains(&Verdict::Accepted);
    let clock = host.clock.estimates(run.world.now);
    let may_have_expired = clock.end().since(*clock.start()) > run.plan.network.limits.ttl / 2;
    let is_repeat = others(run, id).any(|other| is_held(other) || is_used(other));
    ensure!(run, Once, !is_repeat || may_have_expired, "{id} is the second with its key");
    if others(run, id).any(|other| other.first_delivery.is_some()) {
        run.report.count(Case::RepeatDelivered);
    }
}

/// Whether the application has acknowledged another message with this one's key.
pub(crate) fn is_repeat(run: &Run, id: &MessageId) -> bool {
    others(run, id).any(|other| other.given == Some(Verdict::Accepted))
}

fn others<'a>(run: &'a Run, id: &MessageId) -> impl Iterator<Item = &'a MessageFacts> {
    let own = &run.facts.lanes[&id.lane.id];
    let message = &own.messages[id.number as usize];
    let lanes = run.facts.lanes.values().filter(move |lane| {
        message.key.is_some() && lane.key.sender == own.key.sender && lane.consumer == own.consumer
    });
    let messages = lanes.flat_map(|lane| &lane.messages);
    messages.filter(move |other| other.key == message.key && !std::ptr::eq(*other, message))
}
