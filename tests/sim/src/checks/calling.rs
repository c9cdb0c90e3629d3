//! What a call's reader may be given, how far its handler may run ahead, and which calls must end.

use mirrornet_agent::calls::{Break, Part};
use mirrornet_common::{Arrival, CallHeader, MessageId, Position, Verdict};

use crate::{
    checks::{
        ending::{is_running, is_within_budget},
        receiving::has_message_expired,
    },
    coverage::Case,
    facts::{CallFacts, CallId, LaneFacts},
    report::{Check, ensure},
    run::Run,
};

/// The bound of `docs/reference/limits.md` on a stream's unread chunks, and what each counts for
/// besides its bytes.
const WINDOW: usize = 1 << 20;
const CHUNK_OVERHEAD: usize = 1024;

/// A run of a handler has sent a chunk, for which those that are unread must have left room.
pub(crate) fn check_chunk_sent(run: &mut Run, call: CallId, handler: u64, id: MessageId) {
    let sent = run.facts.calls[call].runs.entry(handler).or_default();
    let unread = sent.read as usize..sent.chunks.len();
    sent.chunks.push(id);
    let sizes = &run.facts.calls[call].script.chunk_sizes[unread];
    let cost: usize = sizes.iter().map(|size| size + CHUNK_OVERHEAD).sum();
    ensure!(run, Bounds, cost < WINDOW, "call {call} sends on with {cost} bytes unread");
}

/// A reader has been given a part of its answer.
pub(crate) fn check_part(run: &mut Run, id: CallId, part: &Part) {
    let call = &mut run.facts.calls[id];
    ensure!(run, OneEnd, !call.has_ended, "call {id} goes on after its end");
    let (Part::Chunk(reply) | Part::End(reply)) = part else {
        let is_true = matches!(part, Part::Broken(Break::Restarted)) && call.runs.len() > 1;
        ensure!(run, OneEnd, is_true, "call {id} is {part:?} without cause");
        return run.report.count(Case::StreamBroken);
    };
    let name = reply.id();
    let Some((&handler, sent)) = call.runs.iter_mut().find(|(_, sent)| sent.has(&name)) else {
        return run.report.fail(Check::Chunks, format!("{name} is no reply to call {id}"));
    };
    let at = call.position.get_or_insert(Position { run: handler, index: 0 });
    let is_same_run = at.run == handler;
    if matches!(part, Part::Chunk(_)) {
        let is_next = is_same_run && sent.chunks.get(at.index as usize) == Some(&name);
        ensure!(run, Chunks, is_next, "call {id} reads {name} at {at:?}");
        at.index += 1;
        sent.read = sent.read.max(at.index);
        return;
    }
    // Only another run's error may cut a stream short.
    let is_whole = is_same_run && sent.chunks.len() as u64 == at.index;
    let is_fair = is_whole || reply.is_error() && !is_same_run;
    ensure!(run, Chunks, is_fair && sent.end == Some(name), "call {id} ends at {at:?}");
    run.report.count(match at.index {
        _ if reply.is_error() => Case::CallError,
        0 => Case::SingleReply,
        _ => Case::WholeStream,
    });
}

/// A new process goes on from no further than an earlier one had read. It finds the last bookmark
/// that was stored, unless liars and failures together hide it.
pub(crate) fn check_resumption(run: &mut Run, id: CallId, reached: Option<Position>) {
    let call = &mut run.facts.calls[id];
    let index = reached.map_or(0, |at| at.index);
    let read = reached.and_then(|at| call.runs.get(&at.run)).map_or(0, |sent| sent.read);
    ensure!(run, Chunks, index <= read, "call {id} resumes at {index}, with only {read} read");
    call.position = reached;
    call.has_lost_bookmark |= index < call.recorded;
    let is_fair = !call.has_lost_bookmark
        || run.plan.is_severe()
        || !run.facts.liars.is_empty()
        || call.runs.len() > 1;
    ensure!(run, Answered, is_fair, "call {id} resumes at {index}, before its bookmark");
    if index > 0 {
        run.report.count(Case::Resumed);
    }
}

/// Counts a reply that has come before an earlier chunk of its run.
pub(crate) fn count_overtaking(run: &mut Run, call: CallId, reply: &Arrival) {
    let Some(CallHeader::Chunk(at) | CallHeader::End(at)) = reply.call() else { return };
    let earlier = &run.facts.calls[call].runs[&at.run].chunks[..at.index as usize];
    if earlier.iter().filter_map(|id| run.facts.message(id)).any(|it| it.first_delivery.is_none()) {
        run.report.count(Case::ChunkOvertaken);
    }
}

/// Short of severe faults, a call's message never waits out `gap_wait`, as it would behind another
/// that is lost.
pub(crate) fn first_delayed(run: &Run, lane: &LaneFacts) -> Option<MessageId> {
    let limit = run.plan.network.limits.gap_wait / 2;
    let number = lane.messages.iter().position(|message| {
        message.first_delivery.is_some_and(|(_, at)| at > message.submitted_at + limit)
    });
    let applies = !run.plan.is_severe() && !run.plan.is_outvoted;
    number.filter(|_| applies).map(|number| lane.key.message(number as u64))
}

/// A call that must still end, or a handler that must still hear that it has been given up.
pub(crate) fn first_debt(run: &Run) -> Option<(Check, String)> {
    run.facts.calls.iter().enumerate().find_map(|(id, call)| {
        if !call.has_ended && !call.is_stopped() && !is_excused(run, call) {
            return Some((Check::Answered, format!("call {id} never ends")));
        }
        let is_owed = call.has_handler && call.messages.iter().any(|id| is_live_cancel(run, id));
        is_owed.then(|| (Check::Cancelled, format!("the handler of call {id} runs on")))
    })
}

/// Whether a call has lost something that nobody will send again, so that only its timeout ends it.
pub(crate) fn is_excused(run: &Run, call: &CallFacts) -> bool {
    // A crash is no excuse for what follows the request, since the next process makes up for it.
    // Nor is a reply that fails, since the request's verdict tells the process that sent that.
    let is_made_up_for = |id: &&MessageId| {
        let lane = &run.facts.lanes[&id.lane.id];
        match lane.messages[id.number as usize].sent {
            None => !is_running(run, lane),
            Some(is_sent) => !is_sent && lane.consumer == call.reply_to && !call.script.is_keyed,
        }
    };
    let later = call.messages[1..].iter().filter(|id| !is_made_up_for(id));
    call.has_lost_bookmark || later.chain(&call.messages[..1]).any(|id| is_lost(run, id))
}

/// Whether a message is a cancel that the server's present process has had, or must get.
fn is_live_cancel(run: &Run, id: &MessageId) -> bool {
    let lane = &run.facts.lanes[&id.lane.id];
    let message = &lane.messages[id.number as usize];
    let has_come = message.delivered_in == Some(run.world.agents[lane.consumer].life());
    matches!(message.call, Some((_, CallHeader::Cancel)))
        && (has_come || message.durable.is_empty() && !is_lost(run, id))
}

/// Whether a message that has not been acknowledged has failed, expired, or had c + f > t.
fn is_lost(run: &Run, id: &MessageId) -> bool {
    let lane = &run.facts.lanes[&id.lane.id];
    let message = &lane.messages[id.number as usize];
    let is_on_its_way = message.sent.unwrap_or_else(|| is_running(run, lane))
        && !has_message_expired(run, lane.consumer, message)
        && is_within_budget(run, lane, message);
    !is_on_its_way && !message.durable.contains(&Verdict::Accepted) || run.plan.is_outvoted
}
