//! What a relay tells an agent of its backlog: the agent's own share exactly, and the rest so
//! coarsely that it says nothing of who writes to whom, or what.

use std::{collections::BTreeMap, time::Duration};

use mirrornet_common::{
    AddressExt, Limits, Name, Now, Tick,
    frame::{
        backlog::{Backlog, BacklogSize, Mailbox},
        query::Depth,
    },
};

use crate::{
    depths::Depths,
    quota::{AgentSummary, Quotas, Usage},
};

/// Adding up an agent's mail takes a look at each sender's account, and at some mailboxes. The
/// result is reused for this long for each of them, so an agent that asks without pause gets about
/// 1% of the relay's time.
const REUSE_PER_STEP: Duration = Duration::from_micros(20);
/// An agent has no room if it cannot put a round of this many bytes.
const SMALL_ROUND: u64 = 1024;

/// What waited for each agent that has asked, and until when that is the answer.
#[derive(Debug, Default)]
pub(crate) struct BacklogReports {
    summaries: BTreeMap<Name, (Tick, AgentSummary)>,
    messages: BTreeMap<Name, (Tick, (u64, u64))>,
}

impl BacklogReports {
    /// How many messages wait for an agent, and then from it.
    pub(crate) fn messages(&mut self, now: Now, agent: &Name, depths: &Depths) -> (u64, u64) {
        let (until, messages) = self.messages.entry(agent.clone()).or_default();
        if *until <= now.tick {
            let mut steps = 0;
            let mut count = |(mailbox, depth): (Mailbox, Depth)| {
                steps += 1;
                if mailbox.to.is_internal() { 0 } else { depth.messages }
            };
            let to = depths.to(agent, None).map(&mut count).sum();
            *messages = (to, depths.from(agent, None).map(count).sum());
            *until = now.tick + REUSE_PER_STEP * steps;
        }
        *messages
    }

    /// The parts of the answer that follow from the quotas.
    pub(crate) fn report(
        &mut self,
        now: Now,
        agent: &Name,
        quotas: &Quotas,
        limits: &Limits,
    ) -> Backlog {
        let (until, summary) = self.summaries.entry(agent.clone()).or_default();
        if *until <= now.tick {
            *summary = quotas.summarize(agent, limits);
            *until = now.tick + REUSE_PER_STEP * summary.steps as u32;
        }
        let own = quotas.sent_by(agent);
        let total = quotas.total();
        let percent = |of: fn(Usage) -> u64, limit| fullness(of(own), of(total), limit);
        let fullest = percent(|usage| usage.rounds, limits.relay_rounds)
            .max(percent(|usage| usage.disk, limits.relay_bytes))
            .max(percent(|usage| usage.memory, limits.volatile_bytes));
        Backlog {
            to: Some(BacklogSize {
                rounds: summary.waiting.rounds,
                bytes: summary.waiting.declared,
            }),
            from: Some(BacklogSize { rounds: own.rounds, bytes: own.declared }),
            full_percent: Some(fullest),
            no_room: own.disk + total.disk + 2 * SMALL_ROUND > limits.relay_bytes,
            clock: Some(now.wall),
            full_mailbox: summary.full.clone(),
            ..Backlog::default()
        }
    }
}

/// The others' part is rounded down to a tenth before the agent's own is added, so the agent
/// cannot find it by filling the relay up to a step.
fn fullness(own: u64, total: u64, limit: u64) -> u8 {
    let of_limit = |amount: u64, steps| u128::from(amount) * steps / u128::from(limit.max(1));
    (of_limit(total - own, 10) * 10 + of_limit(own, 100)).min(100) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_agents_traffic_shows_only_in_tenths_whatever_the_asker_adds() {
        for own in 0..400 {
            assert_eq!(fullness(own, own + 100, 1000), fullness(own, own + 199, 1000));
        }
        assert_eq!(fullness(35, 35 + 199, 1000), 13);
        assert_eq!(fullness(0, u64::MAX, 1), 100);
    }
}
