//! The receiver's periodic work: what has expired, stalled or gone stale.

use mirrornet_common::{MessageId, Now, Timestamp, Verdict};

use crate::{Notice, Receiver, record::Times, unit::Stage};

impl Receiver {
    pub(crate) fn sweep(&mut self, now: Now) {
        let wait = self.network.limits.gap_wait;
        let skew = self.network.limits.max_skew;
        self.follow_deadline(now);
        self.ask_the_time(now);
        self.review_doubts(now);
        let confirmed = self.confirmed_time(now);
        let (rounds, voters) = self.ballots.sweep(now, confirmed);
        self.note_unconfirmed(rounds, voters);

        let expired = self.units.iter().filter(|unit| self.is_expired(now, &unit.header));
        let expired: Vec<_> = expired.map(|unit| unit.header.round().first).collect();
        let mut retries = Vec::new();
        let mut stuck = Vec::new();
        for (id, unit) in self.units.iter_mut() {
            let idle = unit.touched_at + wait <= now.tick;
            match unit.stage {
                _ if expired.binary_search(id).is_ok() => {}
                Stage::Waiting if idle && !unit.is_decided() => {
                    self.queues.starve(id, unit);
                    stuck.push(id.clone());
                }
                Stage::Parked if idle && self.crowded => stuck.push(id.clone()),
                Stage::Parked if idle && unit.is_held_by(self.feeds.up) => retries.push(id.clone()),
                _ => {}
            }
        }
        if std::mem::take(&mut self.crowded) {
            self.evict(&stuck);
        }
        let (queues, mut cx) = self.queues(now);
        retries.iter().for_each(|id| queues.unpark(id, &mut cx));
        expired.iter().for_each(|id| self.refuse(now, id, Verdict::Expired));
        self.advance_all(now);
        if self.order.connected_at.is_some_and(|since| since + wait <= now.tick) {
            let stalled = self.queues.stalled(&mut self.units, now.tick, wait);
            stalled.iter().for_each(|id| self.park(now, id));
        }

        // Relays keep a round for `max_skew` past its expiry, by clocks that may be that far off.
        self.ledger.forget(Timestamp(confirmed.0.saturating_sub((Timestamp(0) + 2 * skew).0)));
        if self.slow_sweep_at <= now.tick
            && (self.unconfirmed.0 > 0 || !self.feeds.stale.is_empty())
        {
            self.slow_sweep_at = now.tick + wait;
            self.feeds.stale.iter().for_each(|relay| self.subscribe(relay));
            if let (rounds @ 1.., voters) = std::mem::take(&mut self.unconfirmed) {
                self.notices
                    .push(Notice::Unconfirmed { rounds, relays: self.network.names(voters) });
            }
        }
    }

    /// Makes room by forgetting units that the relays may well have lost. Those that they still
    /// hold come back when the subscriptions start over.
    fn evict(&mut self, stuck: &[MessageId]) {
        for unit in stuck.iter().filter_map(|id| self.units.remove(id)) {
            let lane = &unit.header.lane;
            unit.wanted.into_iter().for_each(|numbers| self.ledger.abandon(lane, numbers));
        }
        self.feeds.stale = self.feeds.up;
    }

    /// Lets a lane go on past a unit whose body nobody gives.
    fn park(&mut self, now: Now, id: &MessageId) {
        let Some(unit) = self.units.get_mut(id) else { return };
        if unit.is_strict() {
            let times = Times::from(&unit.header);
            return self.fail_lane(now, id, times);
        }
        if !std::mem::replace(&mut unit.late, true) {
            self.ledger.overtake(&id.lane, unit.header.numbers());
            self.counts.skipped += u64::from(unit.header.count);
            self.notices.push(Notice::Gap { first: id.clone(), count: unit.header.count.into() });
        }
        unit.drop_bodies();
        unit.touched_at = now.tick;
        let (queues, mut cx) = self.queues(now);
        queues.withdraw(id, &mut cx);
    }
}
