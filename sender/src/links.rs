//! The sender's view of its links: which can take more, and which become carriers.

use std::time::Duration;

use mirrornet_common::{
    RelayIndex, RelaySet, RouteSets, Tick, Timestamp,
    frame::{Code, Reason},
};
use mirrornet_transport::Outage;

use crate::{Answer, batch::Round};

/// The most rounds, and bytes of their bodies, that a relay may leave unanswered before it is
/// sent no more. They fill a 100 ms path at 160 MB/s, and hold no memory of their own.
const WINDOW_ROUNDS: usize = 1024;
const WINDOW_BYTES: usize = 16 << 20;
/// Further room that only small rounds may use, so that they wait for no large one to be stored.
const LIGHT_BYTES: usize = 1 << 20;
/// The first and the longest wait before refused rounds are offered again.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

#[derive(Debug, Default)]
pub(crate) struct Link {
    pub up: bool,
    pub outage: Option<Outage>,
    /// What the relay's clock showed when it was last greeted, and when that was.
    pub clock: Option<(Timestamp, Tick)>,
    /// Rounds from this place in the order on have not been considered for this connection.
    pub cursor: u64,
    rounds: usize,
    bytes: usize,
    refusal: Option<Reason>,
    pub retry_at: Option<Tick>,
    retry_delay: Duration,
}

impl Link {
    pub fn has_room(&self) -> bool {
        self.up && self.rounds < WINDOW_ROUNDS && self.bytes < WINDOW_BYTES + LIGHT_BYTES
    }

    pub fn has_room_for_bulk(&self) -> bool {
        self.has_room() && self.bytes < WINDOW_BYTES
    }

    pub fn occupy(&mut self, relay: RelayIndex, round: &mut Round) {
        round.sent.insert(relay);
        round.awaiting.insert(relay);
        self.rounds += 1;
        self.bytes += round.weight(relay);
    }

    /// Stops waiting for this relay's answer about `round`.
    pub fn vacate(&mut self, relay: RelayIndex, round: &mut Round) {
        if round.awaiting.remove(relay) {
            self.rounds -= 1;
            self.bytes -= round.weight(relay);
        }
    }

    pub fn note_refusal(&mut self, now: Tick, reason: Reason) {
        if reason.code.is_temporary() && self.retry_at.is_none() {
            self.retry_delay = (2 * self.retry_delay).clamp(RETRY_DELAYS.0, RETRY_DELAYS.1);
            self.retry_at = Some(now + self.retry_delay);
        }
        self.refusal = Some(reason);
    }

    /// The relay has taken a round that it refused before.
    pub fn note_recovery(&mut self) {
        self.retry_delay = Duration::ZERO;
    }

    /// Whether its last refusal was of mail for an agent that it does not serve.
    pub fn denies_home(&self) -> bool {
        self.refusal.as_ref().is_some_and(|reason| reason.code == Code::NOT_HOME)
    }

    /// Whether its last refusal was one that may pass, such as for want of room.
    pub fn refuses_for_now(&self) -> bool {
        self.refusal.as_ref().is_some_and(|reason| reason.code.is_temporary())
    }

    pub fn refuses_connection(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.refusal.is_some())
    }

    /// What this relay has done about a round, or about a message that has no round yet.
    pub fn answer(&self, relay: RelayIndex, round: Option<&Round>) -> Answer {
        match (round, &self.refusal, &self.outage) {
            (Some(round), ..) if round.stored.contains(relay) => Answer::Stored,
            (Some(round), Some(reason), _) if round.refused.contains(relay) => {
                Answer::Refused(format!("refused it: {reason}"))
            }
            (.., Some(outage)) if outage.refusal.is_some() => Answer::Refused(outage.text.clone()),
            (.., Some(outage)) => Answer::Unreachable(outage.text.clone()),
            _ if !self.up => Answer::Unreachable("has not answered a connection attempt".into()),
            (Some(_), ..) => Answer::Silent,
            (None, ..) => Answer::NotSent,
        }
    }
}

/// Picks t+1 of the `ready` relays, or nothing if there are too few. Any t+1 include an honest,
/// working one, so the choice only spreads the load: it moves on by one relay each `turn`.
///
/// A previous set gets t+1 carriers of its own, for receivers that know no other set. It is never
/// waited for: if too few of it are ready, some that are not make up the number.
pub(crate) fn pick_carriers(sets: RouteSets, ready: RelaySet, turn: u64) -> Option<RelaySet> {
    sets.iter().next().filter(|current| current.is_met_by(ready))?;
    let mut carriers = RelaySet::EMPTY;
    for set in sets.iter() {
        let able = (set.members() & ready) - carriers;
        let rest = set.members() - ready - carriers;
        let start = turn.checked_rem(able.len() as u64).unwrap_or(0) as usize;
        let line = able.iter().cycle().skip(start).take(able.len()).chain(rest.iter());
        let lacking = set.majority().saturating_sub((carriers & set.members()).len());
        carriers = carriers | line.take(lacking).collect();
    }
    Some(carriers)
}
