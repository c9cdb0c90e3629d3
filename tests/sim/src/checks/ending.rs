//! What must have happened once an honest majority is back, and what may be left at the end.

use mirrornet_common::{RelaySet, frame::backlog::BacklogSize};
use mirrornet_receiver::Usage;
use mirrornet_world::ReceiverProcess;

use crate::{
    checks::{calling, receiving::has_expired},
    coverage::Case,
    facts::{LaneFacts, MessageFacts},
    plan::FaultLevel,
    report::{Check, ensure},
    run::Run,
};

/// Something that is still owed: an outcome, a delivery or, if everything should have been
/// `acknowledged`, a verdict or a relay's deletion.
pub(crate) fn first_debt(run: &Run, acknowledged: bool) -> Option<(Check, String)> {
    for lane in run.facts.lanes.values() {
        let life = run.world.agents[lane.consumer].life();
        for (number, message) in (0..).zip(&lane.messages) {
            let id = || lane.key.message(number);
            // A call's message has no timeout as short as a run.
            if message.sent.is_none() && is_running(run, lane) && !lane.settings.unordered {
                return Some((Check::OneOutcome, format!("{} has no outcome", id())));
            }
            // A repeat waits for as long as the application has the first.
            let is_with_application =
                !acknowledged && (message.delivered_in == Some(life) || message.key.is_some());
            if message.durable.is_empty() && !is_with_application && is_owed(run, lane, message) {
                return Some((Check::Delivery, format!("{} never came", id())));
            }
        }
    }
    for relay in working(run).iter().filter(|_| acknowledged) {
        let mut rounds =
            run.world.relays[relay].disk.values().map(|round| &run.facts.rounds[&round.id]);
        let spent = rounds.find(|round| {
            let lane = &run.facts.lanes[&round.header.lane.id];
            run.facts.is_remembered(&round.header)
                && run.sets(lane.consumer, lane.consumer).members().contains(relay)
                && !has_expired(run, lane.consumer, &round.header)
        });
        if let Some(id) = spent.map(|round| round.header.round()) {
            return Some((Check::Drained, format!("relay {relay} keeps settled {id:?}")));
        }
    }
    calling::first_debt(run)
}

pub(crate) fn check_order(run: &mut Run) {
    let gap_wait = run.plan.network.limits.gap_wait;
    for lane in run.facts.lanes.values() {
        if lane.settings.unordered {
            let delayed = calling::first_delayed(run, lane);
            ensure!(run, Independence, delayed.is_none(), "{delayed:?} was held up");
            continue;
        }
        let anchor = lane.follows.map(|(id, number)| (&run.facts.lanes[&id], number));
        let anchor = anchor.map(|(lane, number)| (lane, &lane.messages[number as usize]));
        // The last message that this one must follow, and whether its lane is whole so far.
        let mut before =
            anchor.filter(|(lane, m)| is_owed(run, lane, m) && m.key.is_none()).map(|(_, m)| m);
        let mut whole = true;
        for (number, message) in (0..).zip(&lane.messages) {
            let id = lane.key.message(number);
            let is_excused =
                message.in_gap || message.in_loss || message.seemed_settled || run.plan.is_outvoted;
            let hidden = message.overtaken && message.is_sent() && !is_excused;
            ensure!(run, DisorderIsReported, !hidden, "no gap was reported for {id}");
            if !is_owed(run, lane, message) {
                if message.is_sent() && !is_within_budget(run, lane, message) {
                    run.report.count(Case::BeyondTheBudget);
                }
                // The link to another lane is only in the rounds that have not arrived.
                before = before.filter(|_| !whole || number > 0);
                whole = false;
                continue;
            }
            run.report.count(Case::DeliveryOwed);
            if run.plan.is_severe() || message.key.is_some() {
                continue;
            }
            ensure!(run, Order, !message.was_late && !message.in_gap, "{id} was skipped");
            let Some((place, at)) = message.first_delivery else {
                ensure!(run, Order, !whole, "{id} was turned down, with nothing lost");
                continue;
            };
            if let Some(before) = before.replace(message) {
                run.report.count(if number == 0 {
                    Case::OrderOwedAcrossLanes
                } else {
                    Case::OrderOwed
                });
                // A strict lane that has failed delivers nothing more.
                let in_order = before.first_delivery.is_none_or(|(earlier, _)| earlier < place);
                ensure!(run, Order, in_order, "{id} came before the message it follows");
            }
            let slow = run.plan.fault_level == FaultLevel::None
                && at > message.submitted_at + gap_wait / 4;
            ensure!(run, Promptness, !slow, "{id} waited on a faulty relay");
        }
    }
}

pub(crate) fn check_drained(run: &mut Run) {
    for (relay, host) in run.world.relays.iter().enumerate().filter(|(_, host)| host.is_running()) {
        let backlog = host.backlog();
        let empty = backlog == BacklogSize::default() && host.disk.is_empty();
        ensure!(run, Drained, empty, "relay {relay} is left with {backlog:?}, or rows");
    }
    for host in &run.world.agents[..run.plan.consumers.len()] {
        let process: &ReceiverProcess = host.process().expect("the recovery started it");
        let usage = process.receiver.usage();
        let is_empty = host.is_running() && usage == Usage::default();
        ensure!(run, Drained, is_empty, "{usage:?} is left");
        let lanes = process.disk.lane_count();
        ensure!(run, Drained, lanes == 0, "the records of {lanes} lanes are left");
    }
}

/// Whether a message was reported as sent, has not expired, and had c + f <= t.
fn is_owed(run: &Run, lane: &LaneFacts, message: &MessageFacts) -> bool {
    let live = message.header.as_ref().is_some_and(|h| !has_expired(run, lane.consumer, h));
    message.is_sent() && live && is_within_budget(run, lane, message)
}

/// Whether each of a message's rounds is at t+1 honest, working relays of one set that its
/// receiver counts. A sender that is still running must also have brought it to every relay of
/// its own sets that did not refuse it.
pub(super) fn is_within_budget(run: &Run, lane: &LaneFacts, message: &MessageFacts) -> bool {
    let sets = run.sets(lane.consumer, lane.consumer);
    let skew = run.plan.network.limits.max_skew;
    let reached = run.sets(lane.producer, lane.consumer).members();
    run.facts.rounds_of(message).all(|round| {
        let expiry = round.header.expires_at;
        let resent = is_running(run, lane) && run.world.agents[lane.producer].clock.peak() < expiry;
        let backfilled = if resent { reached - round.refused } else { RelaySet::EMPTY };
        let holders = ((round.kept | backfilled) & working(run)).iter();
        sets.is_met_by(
            holders.filter(|&r| run.world.relays[r].clock.peak() <= expiry + skew).collect(),
        )
    })
}

pub(super) fn is_running(run: &Run, lane: &LaneFacts) -> bool {
    run.world.agents[lane.producer].life() == lane.producer_life
}

fn working(run: &Run) -> RelaySet {
    run.all_relays() - run.facts.liars - run.facts.left_dead
}
