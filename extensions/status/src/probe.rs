//! One relay's check, as a state machine with no socket or clock.
//!
//! A check is two canaries, one after the other. The second leaves when the first is back, or when
//! the relay has said that it stored the first and has then had half of the remaining time. A relay
//! that stores the second as well was in touch all along, so it chose not to forward the first.
//! Without that answer the path may have failed, and all that is known is silence.

use std::{collections::VecDeque, time::Duration};

use mirrornet_common::{
    Body, Frame, LaneKey, Now, Tick, Timestamp, Vote,
    frame::{
        Reason, Standing,
        backlog::{self, Backlog},
    },
};

use crate::{Cause, canary::Aviary};

/// Room for bodies that come unfetched. Each canary's is given back.
const CREDIT: u32 = 1 << 20;
/// The most frames that wait for a link that takes none. Past it the oldest are dropped.
const MAX_OUTBOX: usize = 64;

pub(crate) struct Probe {
    aviary: Aviary,
    is_up: bool,
    /// When the running check ends at the latest.
    deadline: Option<Tick>,
    /// The end of the histogram that the running check asks for.
    histogram_end: Timestamp,
    flights: Vec<Flight>,
    asked_at: Option<Now>,
    seen: Seen,
    outbox: VecDeque<Frame>,
    /// The frames that open the inbox on a new connection.
    opening: VecDeque<Frame>,
    is_turned_away: bool,
}

/// A canary of the running check.
struct Flight {
    sent: Vote,
    sent_at: Tick,
    stored_at: Option<Tick>,
    /// The relay has voted for it, and has been asked for the body.
    is_fetched: bool,
    is_back: bool,
}

/// What a check found. A lie that came between two checks belongs to the later one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Seen {
    /// The faster of the canaries that came back whole.
    pub round_trip: Option<Duration>,
    /// What no honest relay sends.
    pub lie: Option<Cause>,
    /// How a relay that went on answering failed to give back what it had stored.
    pub kept: Option<Cause>,
    /// It said that the inbox, which only it knows of, has another consumer.
    pub claims_company: bool,
    pub refusal: Option<Reason>,
    pub refused_subscription: bool,
    /// It said that it had stored a canary.
    pub stored: bool,
    pub backlog: Option<Backlog>,
    pub clock: Option<Offset>,
}

impl Seen {
    /// Whether a canary came back, and the relay did nothing that an honest one does not.
    pub(crate) fn is_faultless(&self) -> bool {
        self.round_trip.is_some() && self.lie.or(self.kept).is_none() && !self.claims_company
    }
}

/// A relay's clock minus this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Offset {
    pub millis: i64,
    /// How far the path's delay may have put that out.
    pub error: Duration,
}

impl Probe {
    pub(crate) fn new(aviary: Aviary) -> Self {
        Self {
            aviary,
            is_up: false,
            deadline: None,
            histogram_end: Timestamp(0),
            flights: Vec::new(),
            asked_at: None,
            seen: Seen::default(),
            outbox: VecDeque::new(),
            opening: VecDeque::new(),
            is_turned_away: false,
        }
    }

    pub(crate) fn begin(&mut self, now: Now, deadline: Tick, histogram_end: Timestamp) {
        self.deadline = Some(deadline);
        self.histogram_end = histogram_end;
        self.start(now);
    }

    /// Whether waiting for the relay can tell no more. `answers` is whether it reports its backlog.
    pub(crate) fn is_settled(&self, answers: bool) -> bool {
        let all_back = self.flights.len() == 2 && self.flights.iter().all(|flight| flight.is_back);
        let has_ended = all_back || self.seen.refusal.is_some() || self.is_turned_away;
        self.seen.lie.is_some() || (has_ended && (!answers || self.seen.backlog.is_some()))
    }

    /// Ends the check, and has the relay forget whatever it may still hold of it.
    pub(crate) fn finish(&mut self) -> Seen {
        if let [first, second] = &self.flights[..]
            && !first.is_back
            && second.stored_at.is_some()
        {
            self.seen.kept = Some(match first.is_fetched {
                true => Cause::Withheld,
                false => Cause::NotForwarded,
            });
        }
        self.seen.stored = self.flights.iter().any(|flight| flight.stored_at.is_some());
        self.seen.refused_subscription = self.is_turned_away;
        for flight in std::mem::take(&mut self.flights).iter().filter(|flight| !flight.is_back) {
            self.settle(&flight.sent.header.lane);
        }
        (self.deadline, self.asked_at) = (None, None);
        std::mem::take(&mut self.seen)
    }

    /// Gives up the inbox, for a link that is about to close.
    pub(crate) fn leave(&mut self) {
        self.send(Frame::Unsubscribe { inbox: self.aviary.address.inbox.clone() });
    }

    pub(crate) fn handle_up(&mut self, now: Now) {
        let inbox = &self.aviary.address.inbox;
        self.opening = VecDeque::from([
            Frame::Subscribe { inbox: inbox.clone(), consumer: 1 },
            Frame::Credit { inbox: inbox.clone(), bytes: CREDIT },
        ]);
        (self.is_up, self.is_turned_away) = (true, false);
        self.start(now);
    }

    /// What the relay still holds comes again on the next connection, and gets its receipt then.
    pub(crate) fn handle_down(&mut self) {
        self.is_up = false;
        self.flights.clear();
        self.outbox.clear();
        self.seen = Seen { lie: self.seen.lie, ..Seen::default() };
    }

    pub(crate) fn handle_frame(&mut self, now: Now, frame: Frame) {
        match frame {
            Frame::Vote(vote) => self.handle_vote(now, &vote),
            Frame::Stored(id) => {
                if let Some(flight) = self.flight(&id.first.lane) {
                    flight.stored_at.get_or_insert(now.tick);
                }
            }
            Frame::Refused(id, reason) if self.flight(&id.first.lane).is_some() => {
                self.seen.refusal = Some(reason);
            }
            Frame::Receipt(receipt) if self.flight(&receipt.lane).is_some_and(|f| !f.is_back) => {
                self.seen.lie.get_or_insert(Cause::FalseReceipt);
            }
            Frame::Subscription { inbox, standing } if inbox == self.aviary.address.inbox => {
                self.is_turned_away = standing == Standing::Refused;
                self.seen.claims_company |= standing == Standing::Shared;
            }
            frame => {
                if let Some(backlog) = Backlog::of(&frame) {
                    self.handle_backlog(now, backlog);
                }
            }
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Now) {
        if self.poll_timeout().is_some_and(|due| due <= now.tick) {
            self.launch(now);
        }
    }

    /// When the second canary is due, if the first is overdue.
    pub(crate) fn poll_timeout(&self) -> Option<Tick> {
        let [first] = &self.flights[..] else { return None };
        let stored_at = first.stored_at?;
        Some(stored_at + self.deadline?.saturating_sub(stored_at) / 2)
    }

    pub(crate) fn poll_frame(&mut self) -> Option<Frame> {
        self.opening.pop_front().or_else(|| self.outbox.pop_front())
    }

    fn start(&mut self, now: Now) {
        if self.is_up && self.deadline.is_some() {
            self.asked_at = Some(now);
            self.send(backlog::question(Some(self.histogram_end)));
            self.launch(now);
        }
    }

    fn launch(&mut self, now: Now) {
        let sent = self.aviary.hatch(now.wall);
        self.send(Frame::Put(sent.clone()));
        let sent_at = now.tick;
        let stored_at = None;
        self.flights.push(Flight { sent, sent_at, stored_at, is_fetched: false, is_back: false });
    }

    fn handle_vote(&mut self, now: Now, vote: &Vote) {
        let lane = &vote.header.lane;
        let is_canary = self.aviary.made(lane) && vote.header.numbers() == (0..1);
        if !is_canary {
            if vote.header.to == self.aviary.address {
                self.seen.lie.get_or_insert(Cause::Invented);
            }
            return;
        }
        // An honest relay's vote can outlast its check or its connection.
        let Some(flight) = self.flight(lane) else { return self.settle(lane) };
        let is_same = vote.header == flight.sent.header && vote.body_hash == flight.sent.body_hash;
        match &vote.body {
            Body::Stored if is_same => {
                if !std::mem::replace(&mut flight.is_fetched, true) {
                    self.send(Frame::Fetch(vote.header.round()));
                }
            }
            body if is_same && *body == flight.sent.body => {
                if std::mem::replace(&mut flight.is_back, true) {
                    return;
                }
                let took = now.tick.saturating_sub(flight.sent_at);
                self.seen.round_trip = Some(self.seen.round_trip.map_or(took, |it| it.min(took)));
                self.settle(lane);
                let inbox = self.aviary.address.inbox.clone();
                self.send(Frame::Credit { inbox, bytes: vote.header.body_len });
                if self.flights.len() == 1 {
                    self.launch(now);
                }
            }
            _ => drop(self.seen.lie.get_or_insert(Cause::Altered)),
        }
    }

    fn handle_backlog(&mut self, now: Now, mut backlog: Backlog) {
        let Some(asked_at) = self.asked_at else { return };
        // A late answer to an earlier question is replaced by the one that follows it.
        let error = now.tick.saturating_sub(asked_at.tick) / 2;
        backlog.histogram.take_if(|histogram| histogram.end != self.histogram_end);
        self.seen.clock = backlog.clock.map(|theirs| {
            let millis = i128::from(theirs.0) - i128::from((asked_at.wall + error).0);
            Offset { millis: millis.clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64, error }
        });
        self.seen.backlog = Some(backlog);
    }

    fn flight(&mut self, lane: &LaneKey) -> Option<&mut Flight> {
        self.flights.iter_mut().find(|flight| flight.sent.header.lane == *lane)
    }

    fn settle(&mut self, lane: &LaneKey) {
        self.send(Frame::Receipt(self.aviary.receipt(lane)));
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
