//! What an honest relay may say, drop and store.

use mirrornet_common::{
    Header, RoundId, Vote,
    frame::{Code, Reason, backlog::BacklogSize},
};
use mirrornet_transport::ConnId;
use mirrornet_world::RelayId;

use crate::{coverage::Case, report::ensure, run::Run};

pub(crate) fn check_stored(run: &mut Run, relay: RelayId, id: &RoundId) {
    let round = &run.facts.rounds[id];
    if round.is_volatile() {
        return run.facts.note_stored(relay, id);
    }
    let is_there = is_on_disk(run, relay, id) || may_drop(run, relay, &round.header);
    let is_synced = round.stored.contains(relay) && is_there;
    ensure!(run, StoredIsOnDisk, is_synced, "relay {relay} has not synced {id:?}");
}

pub(crate) fn check_refusal(run: &mut Run, relay: RelayId, id: &RoundId, reason: &Reason) {
    run.facts.rounds.get_mut(id).expect("it was put").refused.insert(relay);
    match reason.code {
        Code::MAILBOX_FULL => run.report.count(Case::MailboxFull),
        Code::RELAY_FULL => run.report.count(Case::RelayFull),
        Code::RATE => run.report.count(Case::RateRefusal),
        Code::DISK => run.report.count(Case::DiskRefusal),
        Code::NOT_HOME if run.plan.is_severe() => run.report.count(Case::NotHomeRefusal),
        code => {
            let is_timing = code == Code::CLOCK || code == Code::EXPIRY;
            ensure!(run, Protocol, is_timing, "{id:?} is refused: {reason}");
        }
    }
}

pub(crate) fn check_vote(run: &mut Run, relay: RelayId, conn: ConnId, vote: &Vote) {
    let id = vote.header.round();
    let digest = vote.header.digest(vote.body_hash);
    let is_true = run.facts.rounds.get(&id).is_some_and(|round| round.digest == digest);
    ensure!(run, Integrity, is_true, "honest relay {relay} altered {id:?}");
    run.facts.note_vote(relay, conn, &vote.header);
}

pub(crate) fn check_deletion(run: &mut Run, relay: RelayId, id: &RoundId) {
    let fair = may_drop(run, relay, &run.facts.rounds[id].header) || is_on_disk(run, relay, id);
    ensure!(run, NoEviction, fair, "relay {relay} deleted {id:?}, which is still wanted");
}

/// A restart can bring back more than the quota, but no frame can take a relay past it.
pub(crate) fn check_backlog(run: &mut Run, relay: RelayId, after: BacklogSize) {
    let limits = &run.plan.network.limits;
    let mailboxes = (run.plan.senders() * run.plan.consumers.len()) as u64;
    // Each mailbox is under its own quota only if no restart has overfilled another.
    let in_mailboxes =
        run.world.relays[relay].life() > 0 || after.rounds <= mailboxes * limits.mailbox_rounds;
    let in_all = after.rounds <= limits.relay_rounds
        && after.bytes <= limits.relay_bytes + limits.volatile_bytes;
    ensure!(run, Bounds, in_mailboxes && in_all, "relay {relay} stores {after:?}");
}

/// Whether a round has had its receipts, or has expired by a relay's clock and an agent's.
fn may_drop(run: &Run, relay: RelayId, header: &Header) -> bool {
    header.expires_at + run.plan.network.limits.max_skew < run.world.relays[relay].clock.peak()
        && run
            .world
            .agents
            .iter()
            .any(|it| header.expires_at < *it.clock.estimates(run.world.now).end())
        || run.facts.is_settled(header)
}

fn is_on_disk(run: &Run, relay: RelayId, id: &RoundId) -> bool {
    run.world.relays[relay].disk.values().any(|round| round.id == *id)
}
