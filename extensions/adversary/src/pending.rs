//! What a compromised relay keeps from its honest relay for a while, so that the members can agree
//! on a forgery: rounds, and the pings whose pongs would say that every vote has been cast.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use mirrornet_common::{Body, LaneKey, Receipt, Tick, Vote};
use mirrornet_transport::ConnId;

use crate::{
    collusion::{CarrierReport, Collusion},
    forgery::Edit,
    lie::Lie,
    member::Member,
    recent::Recent,
};

/// Members cannot wake each other, so a witness looks this often for a carrier's report.
const POLL_PERIOD: Duration = Duration::from_millis(1);
/// How long a ping waits for a round whose receipt came before it, so that the round gets a vote.
const STRAGGLER_WAIT: Duration = Duration::from_millis(250);
/// The most rounds that wait. Each is under 1 MB.
const MAX_ROUNDS: usize = 256;
/// What [`Lie::Adapt`] chooses from when a member carries the round.
const ADAPTIVE_LIES: [Lie; 6] =
    [Lie::Rewrite, Lie::BadBody, Lie::Withhold, Lie::Drop, Lie::Delay, Lie::FalseAnswer];

#[derive(Debug, Default)]
pub(crate) struct Pending {
    /// Oldest first.
    rounds: VecDeque<PendingRound>,
    /// Each connection's ping, and when it came.
    pings: BTreeMap<ConnId, (u64, Tick)>,
    /// The lane and the end of the numbers of each connection's latest receipt.
    receipts: BTreeMap<ConnId, (LaneKey, u64)>,
    /// The end of the numbers that each lane has put here.
    lane_ends: Recent<LaneKey, u64>,
}

#[derive(Debug)]
struct PendingRound {
    conn: ConnId,
    came_at: Tick,
    lie: Lie,
    real: Vote,
    /// A carrier's forgery. A witness has to wait for the report of one.
    forged: Option<Vote>,
}

/// A round whose wait is over, and what is to be done with it.
pub(crate) struct Released {
    pub conn: ConnId,
    pub lie: Option<Lie>,
    pub vote: Vote,
}

impl Pending {
    pub(crate) fn note_put(&mut self, vote: &Vote) {
        let end = self.lane_ends.entry(&vote.header.lane);
        *end = vote.header.numbers().end.max(*end);
    }

    pub(crate) fn note_receipt(&mut self, conn: ConnId, receipt: &Receipt) {
        self.receipts.insert(conn, (receipt.lane.clone(), receipt.numbers.end));
    }

    /// Tells the other members of a round, and keeps it until they have all that they need.
    pub(crate) fn push_round(
        &mut self,
        member: &Member,
        now: Tick,
        conn: ConnId,
        lie: Lie,
        real: Vote,
    ) {
        let collusion = &member.collusion;
        let edit = if lie == Lie::Respell { Edit::Respell } else { Edit::Forge(collusion.forgery) };
        let vote = collusion.rewrite(&member.name, &real, edit);
        collusion.share(&member.name, &vote);
        let forged = (vote.body != Body::Absent).then_some(vote);
        self.rounds.push_back(PendingRound { conn, came_at: now, lie, real, forged });
    }

    pub(crate) fn push_ping(&mut self, now: Tick, conn: ConnId, token: u64) {
        self.pings.insert(conn, (token, now));
    }

    /// The oldest round, if it need wait no longer. Those that came on a connection that is
    /// `closing` cannot wait, and nor can those ahead of them.
    pub(crate) fn pop_round(
        &mut self,
        member: &Member,
        now: Tick,
        closing: Option<ConnId>,
    ) -> Option<Released> {
        let collusion = &member.collusion;
        let oldest = self.rounds.front()?;
        let is_overdue = closing.is_some_and(|conn| self.rounds.iter().any(|it| it.conn == conn))
            || self.rounds.len() > MAX_ROUNDS
            || now >= oldest.came_at + collusion.report_timeout();
        let reported = match collusion.carrier_report(&oldest.real.header.round()) {
            CarrierReport::Forged(theirs) => Some(*theirs),
            CarrierReport::NotYet if oldest.forged.is_none() && !is_overdue => return None,
            _ => None,
        };
        let PendingRound { conn, lie, real, forged, .. } = self.rounds.pop_front()?;
        let with_own_shares =
            |theirs| Vote { shares: collusion.forged_shares(&member.name, &real), ..theirs };
        let forged = forged.or_else(|| reported.map(with_own_shares));
        let lie = match (lie, &forged) {
            (Lie::Adapt, Some(_)) => Some(collusion.rng("tactic", &real).pick(&ADAPTIVE_LIES)),
            (Lie::Adapt | Lie::Respell, None) => None,
            (_, Some(forged)) if *forged == real => None,
            _ => Some(lie),
        };
        let vote = match forged {
            _ if !lie.is_some_and(Lie::rewrites) => real,
            Some(forged) => forged,
            None => Vote { body_hash: collusion.rng("hash", &real).digest(), ..real },
        };
        Some(Released { conn, lie, vote })
    }

    /// A ping that waits for no round any more, with its connection.
    pub(crate) fn pop_ping(&mut self, collusion: &Collusion, now: Tick) -> Option<(ConnId, u64)> {
        let rewrites = collusion.odds.keys().any(|lie| lie.rewrites());
        let (&conn, &(token, _)) = self.pings.iter().find(|&(conn, &(_, came_at))| {
            let is_behind = self.receipts.get(conn).is_some_and(|(lane, end)| {
                rewrites && self.lane_ends.get(lane).is_none_or(|put| put < end)
            });
            let owes_vote = is_behind && now < came_at + STRAGGLER_WAIT;
            !owes_vote && self.rounds.front().is_none_or(|round| round.came_at > came_at)
        })?;
        self.pings.remove(&conn);
        Some((conn, token))
    }

    pub(crate) fn forget(&mut self, conn: ConnId) {
        self.pings.remove(&conn);
        self.receipts.remove(&conn);
    }

    /// When to look again, given when the last look was.
    pub(crate) fn poll_timeout(&self, checked_at: Tick) -> Option<Tick> {
        let latest = self.rounds.back().map_or(checked_at, |round| round.came_at.max(checked_at));
        (!self.rounds.is_empty() || !self.pings.is_empty()).then_some(latest + POLL_PERIOD)
    }
}
