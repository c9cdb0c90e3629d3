//! What a sender may put on the wire, and tell its caller.

use mirrornet_common::{Body, Digest, Header, Protection, RelaySet, Verdict, Vote};
use mirrornet_sender::{Answer, Outcome, Report, SendError, Wait};
use mirrornet_world::RelayId;

use crate::{
    coverage::Case,
    facts::{LaneFacts, MessageFacts, RoundFacts},
    plan::FaultLevel,
    report::{Check, ensure},
    run::Run,
};

/// A round is the same bytes every time, it goes only to its recipient's home, and at most t+1
/// relays get its body.
pub(crate) fn check_put(run: &mut Run, relay: RelayId, vote: &Vote) {
    let header = &vote.header;
    let id = header.round();
    let digest = header.digest(vote.body_hash);
    if !run.facts.rounds.contains_key(&id) {
        note_new_round(run, header, digest);
    }
    let round = run.facts.rounds.get_mut(&id).expect("it was noted above");
    ensure!(run, Protocol, round.digest == digest, "{id:?} was sent as two rounds");
    if vote.body != Body::Absent {
        round.carriers.insert(relay);
    }
    let carriers = round.carriers.len();

    let lane = &run.facts.lanes[&header.lane.id];
    let is_home = run.sets(lane.producer, lane.consumer).members().contains(relay)
        || run.plan.is_severe()
            && run.home(lane.producer, lane.consumer).sets.members().contains(relay);
    ensure!(run, Protocol, is_home, "{id:?} went to relay {relay}, which is not of its home");
    // Each relay that joins may add a carrier, and so may each that it replaces.
    let sets: Vec<_> = run.homes_of(lane.consumer).map(|home| home.current).collect();
    let relays = sets.iter().fold(RelaySet::EMPTY, |all, set| all | set.members());
    let most = sets[0].majority() + 2 * (relays.len() - sets[0].k());
    ensure!(run, Protocol, carriers <= most, "{id:?} has more than t+1 carriers");

    if let (Body::Attached(body), Protection::Sealed) = (&vote.body, run.plan.network.protection) {
        let payload = &lane.messages[header.first as usize].payload;
        let start = &body[..body.len().min(64)];
        let shows =
            payload.first_chunk::<16>().is_some_and(|mark| start.windows(16).any(|w| w == mark));
        ensure!(run, Secrecy, !shows, "relays can read {id:?}");
    }
}

fn note_new_round(run: &mut Run, header: &Header, digest: Digest) {
    let lane = run.facts.lanes.get_mut(&header.lane.id).expect("the lane is known");
    for number in header.numbers() {
        lane.messages[number as usize].header.get_or_insert_with(|| header.clone());
    }
    let mut messages = header.numbers().map(|number| &lane.messages[number as usize]);
    let cases = [
        (messages.any(|it| it.is_withdrawn_unsent), Case::WithdrawnFromSharedRound),
        (header.count > 1, Case::Batched),
        (lane.settings.volatile, Case::Volatile),
        (lane.settings.strict, Case::Strict),
    ];
    cases.into_iter().filter(|(is, _)| *is).for_each(|(_, case)| run.report.count(case));
    let round = RoundFacts::new(header.clone(), digest, run.now());
    run.facts.rounds.insert(header.round(), round);
}

pub(crate) fn check_outcome(run: &mut Run, outcome: &Outcome, number: u64) {
    let lane = &run.facts.lanes[&outcome.lane];
    let id = lane.key.message(number);
    let result = &outcome.result;
    run.report.log(format_args!("  outcome of {id}: {result:?}"));
    let Some(message) = run.facts.message(&id).filter(|message| message.sent.is_none()) else {
        return run.report.fail(Check::OneOutcome, format!("{id} has an outcome too many"));
    };
    let (case, is_true) = match result {
        Ok(report) => judge_success(run, lane, message, report),
        Err(error) => judge_failure(run, lane, message, error),
    };
    run.report.count(case);
    ensure!(run, TrueOutcome, is_true, "{id} is falsely reported as {case:?}: {result:?}");
    match case {
        Case::SendExpired if message.is_request() => run.report.count(Case::RequestExpired),
        Case::SendRejected if message.is_request() => run.report.count(Case::RequestRefused),
        _ => {}
    }
    let excused = result.is_ok()
        || matches!(case, Case::SendRejected | Case::NotAll)
        || case == Case::SendExpired && message.is_request();
    let is_faultless = run.plan.fault_level == FaultLevel::None && !run.plan.is_outvoted;
    ensure!(run, Promptness, excused || !is_faultless, "a minority made {id} fail: {result:?}");
    run.facts.message_mut(&id).expect("it was found above").sent = Some(result.is_ok());
}

fn judge_success(
    run: &Run,
    lane: &LaneFacts,
    message: &MessageFacts,
    report: &Report,
) -> (Case, bool) {
    let quorum = run.home(lane.producer, lane.consumer).current;
    let grace = run.plan.network.limits.grace;
    if report.delivered() && !message.durable.contains(&Verdict::Accepted) {
        return (Case::SentDelivered, false);
    }
    if report.delivered() && lane.settings.wait != Wait::All {
        return (Case::SentDelivered, true);
    }
    if run.plan.is_outvoted {
        // `stored` is the relays' own word.
        return (Case::SentStored, lane.settings.wait != Wait::Delivered);
    }
    let claimed = report.routes().iter().filter(|route| route.answer == Answer::Stored);
    let claimed = run.plan.relays_named(claimed.map(|route| &route.relay));
    // A report tells of the weakest part, so each of the others is at as many relays.
    let rounds: Vec<_> = run.facts.rounds_of(message).collect();
    let backed = |round: &&RoundFacts| (round.stored | run.facts.liars).len() >= claimed.len();
    let exact = |round: &&RoundFacts| (claimed - run.facts.liars - round.stored).is_empty();
    let Some(last) = rounds.last() else { return (Case::SentStored, false) };
    let whole = rounds.len() == usize::from(last.header.parts);
    let is_stored = run.facts.is_settled(&last.header)
        || whole && rounds.iter().all(backed) && rounds.iter().any(exact);
    let everywhere = claimed == quorum.members();
    let waited = last.cut_at + grace.min(lane.settings.timeout) <= run.now();
    // Those only in the previous set have it too, or have had their chance.
    let retired =
        run.sets(lane.producer, lane.consumer).members() - quorum.members() - run.facts.liars;
    let served = rounds.iter().all(|round| (retired - round.stored).is_empty());
    let is_stored = is_stored && (served || waited || !message.durable.is_empty());
    match lane.settings.wait {
        Wait::Delivered => (Case::SentDelivered, false),
        Wait::All => (Case::SentAll, is_stored && everywhere),
        _ if everywhere => (Case::SentStored, is_stored),
        _ => (Case::SentAfterGrace, is_stored && quorum.is_met_by(claimed) && waited),
    }
}

fn judge_failure(
    run: &Run,
    lane: &LaneFacts,
    message: &MessageFacts,
    error: &SendError,
) -> (Case, bool) {
    let timed_out = message.submitted_at.saturating_add(lane.settings.timeout) <= run.now();
    match error {
        SendError::NoQuorum(_) => (Case::NoQuorum, timed_out),
        SendError::NotAll(_) => (Case::NotAll, timed_out && lane.settings.wait == Wait::All),
        SendError::NotDelivered(_) => {
            (Case::NotDelivered, timed_out && lane.settings.wait == Wait::Delivered)
        }
        SendError::Refused(_) => {
            let refused = run.facts.rounds_of(message).any(|round| !round.refused.is_empty());
            (
                Case::SendRefused,
                refused || run.facts.has_refused_a_connection || run.plan.is_outvoted,
            )
        }
        SendError::Rejected(why) => {
            (Case::SendRejected, message.durable.contains(&Verdict::rejected(why)))
        }
        SendError::Expired => {
            let clock = run.world.agents[lane.producer].clock.peak();
            let ran_out = message.header.as_ref().is_some_and(|h| h.expires_at <= clock);
            (Case::SendExpired, ran_out || message.durable.contains(&Verdict::Expired))
        }
        SendError::LaneFailed => (Case::SendLaneFailed, lane.has_failed_strictly()),
        _ => (Case::SendRefused, false),
    }
}
