//! One relay's check, as a state machine with no socket or clock.
//!
//! A check is two canaries, one after the other. The second leaves when the first is back, or when
//! the relay has said that it stored the first and has then had half of the remaining time. A relay
//! that stores the second as well was in touch all along, so it chose not to forward the first.
//! Without that answer the path may have failed, and all that is known is silence.

use std::{collections::VecDeque, time::Duration};

use mirrornet_common::{
    Body, Frame, LaneKey, Now, Tick, Timestamp, Vote,
    frame::{Reason, SubscriptionState, backlog::Backlog},
};

use super::canary::CanaryFactory;
use crate::report::Cause;

/// Room for bodies that come unfetched. Each canary's is given back.
const CREDIT: u32 = 1 << 20;
/// The most frames that wait for a link that takes none. Past it the oldest are dropped.
const MAX_OUTBOX: usize = 64;

pub(super) struct Probe {
    canaries: CanaryFactory,
    is_up: bool,
    /// When the running check ends at the latest.
    deadline: Option<Tick>,
    /// The end of the histogram that the running check asks for.
    histogram_end: Timestamp,
    /// The canaries of the running check.
    sent: Vec<SentCanary>,
    /// When the running check asked for the backlog.
    asked_at: Option<Now>,
    result: ProbeResult,
    outbox: VecDeque<Frame>,
    /// The frames that open the inbox on a new connection.
    opening: VecDeque<Frame>,
    is_subscription_refused: bool,
}

struct SentCanary {
    vote: Vote,
    sent_at: Tick,
    stored_at: Option<Tick>,
    /// The relay has voted for it, and has been asked for the body.
    is_fetched: bool,
    is_back: bool,
}

/// What a check found. A lie that came between two checks belongs to the later one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProbeResult {
    /// The faster of the canaries that came back whole.
    pub round_trip: Option<Duration>,
    /// What no honest relay sends.
    pub lie: Option<Cause>,
    /// How a relay that went on answering failed to give back what it had stored.
    pub withheld: Option<Cause>,
    /// It said that the inbox, which only it knows of, has another consumer.
    pub claims_second_consumer: bool,
    pub refusal: Option<Reason>,
    pub refused_subscription: bool,
    /// It said that it had stored a canary.
    pub stored: bool,
    pub backlog: Option<Backlog>,
    pub clock: Option<ClockOffset>,
}

impl ProbeResult {
    /// Whether a canary came back, and the relay did nothing that an honest one does not.
    pub(crate) fn is_faultless(&self) -> bool {
        self.round_trip.is_some()
            && self.lie.or(self.withheld).is_none()
            && !self.claims_second_consumer
    }
}

/// A relay's clock minus this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ClockOffset {
    pub millis: i64,
    /// How far the path's delay may have put that out.
    pub error: Duration,
}

impl Probe {
    pub(super) fn new(canaries: CanaryFactory) -> Self {
        Self {
            canaries,
            is_up: false,
            deadline: None,
            histogram_end: Timestamp(0),
            sent: Vec::new(),
            asked_at: None,
            result: ProbeResult::default(),
            outbox: VecDeque::new(),
            opening: VecDeque::new(),
            is_subscription_refused: false,
        }
    }

    pub(super) fn begin(&mut self, now: Now, deadline: Tick, histogram_end: Timestamp) {
        self.deadline = Some(deadline);
        self.histogram_end = histogram_end;
        self.start(now);
    }

    /// Whether waiting for the relay can tell no more.
    pub(super) fn is_done(&self, reports_backlog: bool) -> bool {
        let all_back = self.sent.len() == 2 && self.sent.iter().all(|canary| canary.is_back);
        let has_ended = all_back || self.result.refusal.is_some() || self.is_subscription_refused;
        self.result.lie.is_some()
            || (has_ended && (!reports_backlog || self.result.backlog.is_some()))
    }

    /// Ends the check, and has the relay forget whatever it may still hold of it.
    pub(super) fn finish(&mut self) -> ProbeResult {
        if let [first, second] = &self.sent[..]
            && !first.is_back
            && second.stored_at.is_some()
        {
            self.result.withheld = Some(match first.is_fetched {
                true => Cause::Withheld,
                false => Cause::NotForwarded,
            });
        }
        self.result.stored = self.sent.iter().any(|canary| canary.stored_at.is_some());
        self.result.refused_subscription = self.is_subscription_refused;
        for canary in std::mem::take(&mut self.sent).iter().filter(|canary| !canary.is_back) {
            self.send_receipt(&canary.vote.header.lane);
        }
        self.deadline = None;
        self.asked_at = None;
        std::mem::take(&mut self.result)
    }

    /// Gives up the inbox, for a link that is about to close.
    pub(super) fn unsubscribe(&mut self) {
        self.send(Frame::Unsubscribe { inbox: self.canaries.address().inbox.clone() });
    }

    pub(super) fn handle_up(&mut self, now: Now) {
        let inbox = &self.canaries.address().inbox;
        self.opening = VecDeque::from([
            Frame::Subscribe { inbox: inbox.clone(), consumer: 1 },
            Frame::Credit { inbox: inbox.clone(), bytes: CREDIT },
        ]);
        self.is_up = true;
        self.is_subscription_refused = false;
        self.start(now);
    }

    /// What the relay still holds comes again on the next connection, and gets its receipt then.
    pub(super) fn handle_down(&mut self) {
        self.is_up = false;
        self.sent.clear();
        self.outbox.clear();
        self.result = ProbeResult { lie: self.result.lie, ..ProbeResult::default() };
    }

    pub(super) fn handle_frame(&mut self, now: Now, frame: Frame) {
        match frame {
            Frame::Vote(vote) => self.handle_vote(now, &vote),
            Frame::Stored(id) => {
                if let Some(canary) = self.find(&id.first.lane) {
                    canary.stored_at.get_or_insert(now.tick);
                }
            }
            Frame::Refused(id, reason) if self.find(&id.first.lane).is_some() => {
                self.result.refusal = Some(reason);
            }
            Frame::Receipt(receipt) if self.find(&receipt.lane).is_some_and(|it| !it.is_back) => {
                self.result.lie.get_or_insert(Cause::FalseReceipt);
            }
            Frame::Subscription { inbox, state } if inbox == self.canaries.address().inbox => {
                self.is_subscription_refused = state == SubscriptionState::Refused;
                self.result.claims_second_consumer |= state == SubscriptionState::Shared;
            }
            Frame::Backlog(backlog) => self.handle_backlog(now, *backlog),
            _ => {}
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Now) {
        if self.poll_timeout().is_some_and(|due| due <= now.tick) {
            self.send_canary(now);
        }
    }

    /// When the second canary is due, if the first is overdue.
    pub(super) fn poll_timeout(&self) -> Option<Tick> {
        let [first] = &self.sent[..] else { return None };
        let stored_at = first.stored_at?;
        Some(stored_at + self.deadline?.saturating_sub(stored_at) / 2)
    }

    pub(super) fn poll_frame(&mut self) -> Option<Frame> {
        self.opening.pop_front().or_else(|| self.outbox.pop_front())
    }

    fn start(&mut self, now: Now) {
        if self.is_up && self.deadline.is_some() {
            self.asked_at = Some(now);
            self.send(Frame::BacklogQuery { histogram_end: Some(self.histogram_end) });
            self.send_canary(now);
        }
    }

    fn send_canary(&mut self, now: Now) {
        let vote = self.canaries.make(now.wall);
        self.send(Frame::Put(vote.clone()));
        self.sent.push(SentCanary {
            vote,
            sent_at: now.tick,
            stored_at: None,
            is_fetched: false,
            is_back: false,
        });
    }

    fn handle_vote(&mut self, now: Now, vote: &Vote) {
        let lane = &vote.header.lane;
        let is_canary = self.canaries.has_made(lane) && vote.header.numbers() == (0..1);
        if !is_canary {
            if vote.header.to == *self.canaries.address() {
                self.result.lie.get_or_insert(Cause::Invented);
            }
            return;
        }
        // An honest relay's vote can outlast its check or its connection.
        let Some(canary) = self.find(lane) else { return self.send_receipt(lane) };
        let is_same = vote.header == canary.vote.header && vote.body_hash == canary.vote.body_hash;
        match &vote.body {
            Body::Stored if is_same => {
                if !std::mem::replace(&mut canary.is_fetched, true) {
                    self.send(Frame::Fetch(vote.header.round()));
                }
            }
            body if is_same && *body == canary.vote.body => {
                if std::mem::replace(&mut canary.is_back, true) {
                    return;
                }
                let took = now.tick.saturating_sub(canary.sent_at);
                self.result.round_trip =
                    Some(self.result.round_trip.map_or(took, |it| it.min(took)));
                self.send_receipt(lane);
                let inbox = self.canaries.address().inbox.clone();
                self.send(Frame::Credit { inbox, bytes: vote.header.body_len });
                if self.sent.len() == 1 {
                    self.send_canary(now);
                }
            }
            _ => drop(self.result.lie.get_or_insert(Cause::Altered)),
        }
    }

    fn handle_backlog(&mut self, now: Now, mut backlog: Backlog) {
        let Some(asked_at) = self.asked_at else { return };
        // A late answer to an earlier question is replaced by the one that follows it.
        let error = now.tick.saturating_sub(asked_at.tick) / 2;
        backlog.histogram.take_if(|histogram| histogram.end != self.histogram_end);
        self.result.clock = backlog.clock.map(|theirs| {
            let millis = i128::from(theirs.0) - i128::from((asked_at.wall + error).0);
            let millis = millis.clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64;
            ClockOffset { millis, error }
        });
        self.result.backlog = Some(backlog);
    }

    fn find(&mut self, lane: &LaneKey) -> Option<&mut SentCanary> {
        self.sent.iter_mut().find(|canary| canary.vote.header.lane == *lane)
    }

    fn send_receipt(&mut self, lane: &LaneKey) {
        self.send(Frame::Receipt(self.canaries.receipt(lane)));
    }

    fn send(&mut self, frame: Frame) {
        if self.outbox.len() == MAX_OUTBOX {
            self.outbox.pop_front();
        }
        self.outbox.push_back(frame);
    }
}

#[cfg(test)]
mod tests;
