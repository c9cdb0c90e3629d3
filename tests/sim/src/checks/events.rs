//! Gives each of the world's events to the checks that it concerns.

use mirrornet_common::{Frame, frame::DecodeError};
use mirrornet_transport::ConnId;
use mirrornet_world::{Connection, Event, Side};

use crate::{
    checks::{receiving, relaying, sending},
    coverage::Case,
    report::ensure,
    run::Run,
    trace::FrameSummary,
};

pub(crate) fn check(run: &mut Run, event: Event) {
    match event {
        Event::Sent(conn, side, frame, bytes) => {
            run.report.hash(bytes);
            run.report.count(Case::Frames);
            if run.world.connection(conn).unread(side.other()) >= run.plan.window {
                run.report.count(Case::Backpressure);
            }
            check_sent(run, conn, side, frame);
        }
        Event::Received(conn, side, Ok(frame)) => check_received(run, conn, side, &frame),
        Event::Dismissed(conn, reason) => {
            let is_liar = run.facts.liars.contains(run.world.connection(conn).relay);
            ensure!(run, Protocol, is_liar, "an honest agent is told: {reason}");
        }
        Event::Stored(relay, _) | Event::Deleted(relay, _) if run.facts.liars.contains(relay) => {}
        Event::Stored(relay, id) => run.facts.note_stored(relay, &id),
        Event::Deleted(relay, id) => relaying::check_deletion(run, relay, &id),
        Event::BacklogGrew(relay, backlog) => relaying::check_backlog(run, relay, backlog),
        Event::Called(agent) => receiving::check_receiver(run, agent),
        Event::Committed(agent, commit) => {
            for (key, value) in commit.0 {
                receiving::check_record(run, agent, &key, value.as_deref());
            }
        }
        Event::Received(.., Err(_)) | Event::MessageReady(_) => {}
    }
}

fn check_sent(run: &mut Run, conn: ConnId, side: Side, frame: Result<Frame, DecodeError>) {
    let relay = run.world.connection(conn).relay;
    if side == Side::Relay && run.facts.liars.contains(relay) {
        return;
    }
    ensure!(run, Protocol, frame.is_ok(), "an honest frame on {conn} does not decode");
    match frame {
        Ok(Frame::Put(vote)) => sending::check_put(run, relay, &vote),
        Ok(Frame::Fetch(_)) => run.report.count(Case::Fetched),
        Ok(Frame::Receipt(receipt)) => receiving::check_receipt(run, &receipt),
        Ok(Frame::Stored(id)) => relaying::check_stored(run, relay, &id),
        Ok(Frame::Refused(id, reason)) => relaying::check_refusal(run, relay, &id, &reason),
        Ok(Frame::Vote(vote)) => relaying::check_vote(run, relay, conn, &vote),
        _ => {}
    }
}

fn check_received(run: &mut Run, conn: ConnId, side: Side, frame: &Frame) {
    let &Connection { agent: Some(agent), relay, .. } = run.world.connection(conn) else { return };
    let arrow = if side == Side::Agent { "<-" } else { "->" };
    run.report.log(format_args!("  agent {agent} {arrow} relay {relay}: {}", FrameSummary(frame)));
    if let Frame::Vote(vote) = frame {
        receiving::check_late_dissent(run, agent, relay, vote);
    }
}
