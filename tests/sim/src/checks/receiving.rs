//! What a receiver may deliver, write down, report and hold.

use std::ops::RangeInclusive;

use mirrornet_common::{
    Arrival, Body, Digest, Header, LaneId, Malformed, MessageId, Name, Protection, Receipt,
    Timestamp, Verdict, Vote,
    protection::ProtectionError,
    protection::{self, SigningIdentity},
    wire::Reader,
};
use mirrornet_receiver::{Notice, Usage};
use mirrornet_world::{AgentId, ReceiverProcess, RelayId, key};

use crate::{
    checks::repeating,
    coverage::Case,
    facts::MessageFacts,
    plan::FaultLevel,
    report::{Check, ensure},
    run::Run,
};

/// The bounds of `docs/reference/limits.md` on bodies sent unasked by one relay, and on those
/// fetched.
const PUSH_BYTES: usize = 8 << 20;
const FETCH_BYTES: usize = 32 << 20;

pub(crate) fn check_delivery(run: &mut Run, agent: AgentId, message: &Arrival) {
    let id = message.id();
    let life = run.world.agents[agent].life();
    let late = message.is_late();
    run.report.log(format_args!("  {id} is delivered, late: {late}"));
    let Some(facts) = run.facts.message(&id) else {
        return run.report.fail(Check::Integrity, format!("{id} was never sent"));
    };
    let lane = &run.facts.lanes[&id.lane.id];
    let same = facts.payload == message.payload().bytes()
        && lane.consumer == agent
        && facts.call.map(|(_, header)| header) == message.call();
    let Some(header) = facts.header.as_ref().filter(|_| same) else {
        return run.report.fail(Check::Integrity, format!("{id} was altered or misdirected"));
    };
    ensure!(run, Withdrawn, !facts.is_withdrawn_unsent, "{id} came all the same");
    ensure!(run, Once, facts.remembered().is_empty(), "{id} came after its verdict");
    ensure!(run, Once, facts.delivered_in != Some(life), "{id} came twice in one run");
    let expires_at = facts.expires_at(header);
    let fresh = run.world.agents[agent].clock.read(run.world.now).wall < expires_at;
    let seems_fresh = may_say(run, agent, |clock| *clock.start() < expires_at);
    ensure!(run, Once, fresh || seems_fresh, "{id} came after its expiry");
    if !fresh {
        run.report.count(Case::DeliveredByRelaysTime);
    }

    // A repeat may have waited for another message's verdict, while its lane went on.
    let has_order = !lane.settings.unordered && facts.key.is_none();
    let overtaken = has_order && is_overtaken(run, &id, facts, life);
    ensure!(run, DisorderIsReported, late || !overtaken, "{id} is not marked late");
    if lane.settings.strict {
        let mut earlier = lane.messages[..id.number as usize].iter();
        let whole = earlier.all(|earlier| earlier.first_delivery.is_some());
        ensure!(run, Order, whole, "a strict lane skipped ahead to {id}");
    }
    let blamed = message.envelope().dissented.iter().find(|name| is_honest(run, name));
    ensure!(run, Blame, blamed.is_none(), "{id} names honest {blamed:?}");

    run.report.count(if facts.delivered_in.is_some() {
        Case::DeliveredAgain
    } else {
        Case::Delivered
    });
    if late {
        run.report.count(Case::DeliveredLate);
    }
    repeating::check_delivery(run, &id);
    count_homes(run, agent, message);
    run.facts.deliveries += 1;
    let place = (run.facts.deliveries, run.now());
    let facts = run.facts.message_mut(&id).expect("it was found above");
    facts.first_delivery.get_or_insert(place);
    facts.delivered_in = Some(life);
    facts.was_late |= late;
    facts.overtaken |= overtaken;
}

pub(crate) fn check_receipt(run: &mut Run, receipt: &Receipt) {
    let verdict = read_receipt(run, receipt);
    for id in receipt.numbers.clone().map(|number| receipt.lane.message(number)) {
        let durable = run.facts.message(&id).is_some_and(|m| m.durable.contains(&verdict));
        ensure!(run, ReceiptIsOnDisk, durable, "{id} is not {verdict:?} on disk");
    }
}

/// A record reaches the receiver's disk, or leaves it.
pub(crate) fn check_record(run: &mut Run, agent: AgentId, key: &[u8], value: Option<&[u8]>) {
    let Some(lane) = key.strip_prefix(&[2]).and_then(|key| key.first_chunk()) else { return };
    let lane = LaneId(u128::from_be_bytes(*lane));
    let Some(facts) = run.facts.lanes.get_mut(&lane) else {
        return run.report.fail(Check::Integrity, format!("invented lane {lane} is on disk"));
    };
    // A lane can be forgotten and begun again between two commits.
    let verdicts = value.map(|value| verdicts(value).expect("a lane's record can be read"));
    for (number, message) in (0..).zip(&mut facts.messages) {
        let there = verdicts.iter().flatten().any(|(settled, _)| *settled == number);
        message.forgotten |= !there && !message.remembered().is_empty();
    }
    if value.is_none() {
        run.report.count(Case::LaneForgotten);
    }
    let key = facts.key.clone();
    for (number, verdict) in verdicts.into_iter().flatten() {
        check_verdict(run, agent, &key.message(number), verdict);
    }
}

/// Checks what a receiver holds, and what it has to report, after a call.
pub(crate) fn check_receiver(run: &mut Run, agent: AgentId) {
    let Some(process) = run.world.agents[agent].process_mut::<ReceiverProcess>() else { return };
    if process.disk.take_was_read() {
        run.report.count(Case::RecordReadBack);
    }
    let usage = process.receiver.usage();
    let notices = process.receiver.poll_notices();
    check_usage(run, usage);
    notices.into_iter().for_each(|notice| check_notice(run, agent, notice));
}

fn check_notice(run: &mut Run, agent: AgentId, notice: Notice) {
    run.report.log(format_args!("  notice at agent {agent}: {notice}"));
    let (case, first, count) = match &notice {
        Notice::Gap { first, count, .. } => (Case::Gap, first, *count),
        Notice::Expired { first, count, .. } => (Case::Expired, first, *count),
        Notice::LaneFailed { first, .. } => (Case::LaneFailed, first, 1),
        Notice::Dissent { relay, .. } | Notice::FalseShare { relay, .. } => {
            ensure!(run, Blame, !is_honest(run, relay), "{notice}");
            return run.report.count(Case::Dissent);
        }
        Notice::Forged { relays, .. } if run.plan.is_outvoted => {
            ensure!(run, Blame, !relays.iter().any(|r| is_honest(run, r)), "{notice}");
            return run.report.count(Case::Forged);
        }
        // A majority lacks shares only if one of it lies, or has yet to be dealt a new set's.
        Notice::Unreadable { reason, .. }
            if *reason == ProtectionError::TooFewShares.to_string()
                && (!run.facts.ever_liars.is_empty() || run.plan.revisions.all.len() > 1) =>
        {
            return;
        }
        Notice::SecondConsumer if run.plan.is_outvoted => return,
        Notice::Rejected { first, .. } if run.facts.has_failed_by(first) => return,
        Notice::Unconfirmed { .. } => return run.report.count(Case::Unconfirmed),
        // A dead process's last subscription can arrive after its successor's first.
        Notice::SecondConsumer if run.plan.fault_level != FaultLevel::None => return,
        _ => return run.report.fail(Check::TrueVerdict, format!("a false alarm: {notice}")),
    };
    run.report.count(case);
    for id in (0..count).map(|n| first.lane.message(first.number + n)) {
        let Some(message) = run.facts.message_mut(&id) else {
            return run.report.fail(Check::Integrity, format!("nobody sent {id}: {notice}"));
        };
        message.in_gap |= case == Case::Gap;
        message.in_loss |= case == Case::Expired;
    }
    if let Some(lane) = run.facts.lanes.get_mut(&first.lane.id)
        && case == Case::LaneFailed
    {
        ensure!(run, TrueVerdict, lane.settings.strict, "the lane is not strict: {notice}");
        lane.failed_at = Some(lane.failed_at.map_or(first.number, |at| at.min(first.number)));
    }
}

fn check_usage(run: &mut Run, usage: Usage) {
    let network = &run.plan.network;
    let k = network.relays.len();
    let limits = &network.limits;
    let rounds =
        |senders: usize| k as u64 * limits.relay_rounds.min(senders as u64 * limits.mailbox_rounds);
    let within = usage.undecided_votes <= rounds(network.agents.len())
        && usage.decided_rounds <= rounds(run.plan.senders())
        && usage.body_bytes <= k * PUSH_BYTES + FETCH_BYTES;
    ensure!(run, Bounds, within, "a receiver holds {usage:?}");
}

/// Whether a vote contradicts a round that this run of the receiver has delivered from.
fn is_late_dissent(run: &Run, agent: AgentId, relay: RelayId, vote: &Vote) -> bool {
    let id = vote.header.round();
    let Some(round) = run.facts.rounds.get(&id).filter(|_| run.facts.liars.contains(relay)) else {
        return false;
    };
    let lane = &run.facts.lanes[&id.first.lane.id];
    let life = run.world.agents[agent].life();
    let hash = || match &vote.body {
        Body::Attached(body) => Digest::of(body),
        _ => vote.body_hash,
    };
    lane.consumer == agent
        && lane.messages[id.first.number as usize].delivered_in == Some(life)
        && vote.header.digest(hash()) != round.digest
}

/// A relay that still counts must be on record once it has contradicted a delivered round.
pub(crate) fn check_late_dissent(run: &mut Run, agent: AgentId, relay: RelayId, vote: &Vote) {
    if !is_late_dissent(run, agent, relay, vote)
        || !run.sets(agent, agent).members().contains(relay)
    {
        return;
    }
    run.report.count(Case::LateDissent);
    let name = &run.plan.network.relays[relay];
    let process = run.world.agents[agent].process::<ReceiverProcess>();
    let is_named = process.is_some_and(|process| process.named().contains(name));
    ensure!(run, Blame, is_named, "{name}'s dissent is ignored");
}

/// Whether a round's time has ever been up by its receiver's clock, and by a majority's.
pub(crate) fn has_expired(run: &Run, agent: AgentId, header: &Header) -> bool {
    has_expired_by(run, agent, header, header.expires_at)
}

/// The same for a message that has left, by its own deadline if it has one.
pub(crate) fn has_message_expired(run: &Run, agent: AgentId, message: &MessageFacts) -> bool {
    let header = message.header.as_ref();
    header.is_some_and(|header| has_expired_by(run, agent, header, message.expires_at(header)))
}

fn has_expired_by(run: &Run, agent: AgentId, header: &Header, expires_at: Timestamp) -> bool {
    let max_age = run.plan.consumers[agent].max_age;
    let is_past = |time: Timestamp| {
        expires_at <= time || max_age.is_some_and(|age| time.since(header.sent_at) > age)
    };
    is_past(run.world.agents[agent].clock.peak())
        && may_say(run, agent, |clock| is_past(*clock.end()))
}

/// Whether liars, and honest relays whose clocks bear them out, make a majority of any set that has
/// ever been a consumer's home.
fn may_say(
    run: &Run,
    agent: AgentId,
    is_borne_out: impl Fn(RangeInclusive<Timestamp>) -> bool,
) -> bool {
    let honest = (0..run.world.relays.len())
        .filter(|&r| is_borne_out(run.world.relays[r].clock.estimates(run.world.now)));
    let relays = run.facts.ever_liars | honest.collect();
    run.homes_of(agent).any(|home| home.sets.is_met_by(relays))
}

fn check_verdict(run: &mut Run, agent: AgentId, id: &MessageId, verdict: Verdict) {
    let Some(message) = run.facts.message(id).filter(|message| message.header.is_some()) else {
        return run.report.fail(Check::Integrity, format!("{id} has a verdict and was not sent"));
    };
    if message.remembered().last() == Some(&verdict) {
        return;
    }
    let expired = has_message_expired(run, agent, message);
    let first = message.remembered().is_empty() || expired && verdict == Verdict::Expired;
    ensure!(run, TrueVerdict, first, "{id} went from {:?} to {verdict:?}", message.durable);
    let failed = run.facts.has_failed_by(id);
    let is_repeat = repeating::is_repeat(run, id);
    let (fair, reported) = match &verdict {
        _ if message.given.as_ref() == Some(&verdict) => (true, true),
        Verdict::Accepted if is_repeat => {
            run.report.count(Case::RepeatDropped);
            (true, true)
        }
        Verdict::Accepted => (message.is_withdrawn_unsent, true),
        Verdict::Expired => (expired, message.in_loss || failed || message.key.is_some()),
        // Only its sender can read the reason in a sealed receipt.
        Verdict::Rejected(why) if &**why == "an earlier consumer rejected it" => {
            (failed || matches!(message.given, Some(Verdict::Rejected(_))), true)
        }
        Verdict::Rejected(_) => (failed, true),
    };
    ensure!(run, TrueVerdict, fair, "{id} is {verdict:?} without cause");
    ensure!(run, LossIsReported, reported, "{id} expired in silence");
    run.facts.message_mut(id).expect("it was found above").durable.push(verdict);
}

/// Whether a message that names `id`, or a later one of its lane, has gone before it. One
/// from an earlier run counts if it was acknowledged and `id` has never come.
fn is_overtaken(run: &Run, id: &MessageId, facts: &MessageFacts, life: u32) -> bool {
    let has_gone = |other: &MessageFacts| match other.delivered_in {
        Some(run) if run == life => true,
        Some(_) => {
            facts.first_delivery.is_none() && !other.remembered().is_empty() && !other.forgotten
        }
        None => false,
    };
    let names_it = |other: &MessageFacts| {
        let after = other.header.as_ref().and_then(|header| header.after);
        after.is_some_and(|after| after.lane == id.lane.id && after.number >= id.number)
    };
    run.facts.lanes.values().any(|lane| {
        if lane.key == id.lane {
            lane.messages[id.number as usize + 1..].iter().any(has_gone)
        } else {
            lane.messages.iter().any(|other| names_it(other) && has_gone(other))
        }
    })
}

/// Counts a delivery that crossed from one home to another, or came during a move.
fn count_homes(run: &mut Run, agent: AgentId, message: &Arrival) {
    let producer = run.facts.lanes[&message.id().lane.id].producer;
    if run.home(producer, producer).current != run.home(producer, agent).current {
        run.report.count(Case::DeliveredAcrossHomes);
    }
    let home = run.home(agent, agent);
    if home.is_move() {
        let is_new = home.current.is_met_by(run.plan.relays_named(&message.envelope().agreed));
        run.report.count(if is_new { Case::DeliveredByNewHome } else { Case::DeliveredByOldHome });
    }
}

fn is_honest(run: &Run, name: &Name) -> bool {
    (run.plan.relays_named([name]) & run.facts.ever_liars).is_empty()
}

/// What an honest party's receipt says to its sender, who must be able to believe it.
fn read_receipt(run: &mut Run, receipt: &Receipt) -> Verdict {
    let network = &run.plan.network;
    if network.protection == Protection::Quorum {
        return receipt.verdict.clone();
    }
    if let Some((_, verdict)) = run.facts.receipts.iter().rev().find(|(known, _)| known == receipt)
    {
        return verdict.clone();
    }
    let sender = SigningIdentity::new(&key(receipt.lane.sender.as_str(), 0).into(), [0; 32]);
    let verdict = protection::check_receipt(&sender, network, receipt).unwrap_or_else(|flaw| {
        run.report.fail(Check::Protocol, format!("{receipt:?} cannot be believed: {flaw}"));
        receipt.verdict.clone()
    });
    let is_legible = matches!(verdict, Verdict::Rejected(_)) && verdict == receipt.verdict;
    let is_leak = is_legible && network.protection == Protection::Sealed;
    ensure!(run, Secrecy, !is_leak, "relays can read {receipt:?}");
    run.facts.receipts.push((receipt.clone(), verdict.clone()));
    verdict
}

/// The verdicts in a lane's record, read without the receiver's help.
fn verdicts(record: &[u8]) -> Result<Vec<(u64, Verdict)>, Malformed> {
    let mut reader = Reader(record);
    let mut verdicts = Vec::new();
    reader.take(16)?;
    // The last eight bytes say when it was sent.
    while reader.0.len() > 8 {
        let numbers = reader.u64()?..reader.u64()?;
        let status = reader.u8()?;
        let why = reader.text()?;
        if let Ok(verdict) = Verdict::from_parts(status, why) {
            verdicts.extend(numbers.map(|number| (number, verdict.clone())));
        }
    }
    Ok(verdicts)
}
