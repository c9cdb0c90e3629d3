//! The purges that a relay keeps until their messages have expired, so that no sender can put those
//! back, and so that their receiver learns not to wait for them.

mod index;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use mirrornet_common::{
    Address, Frame, Header, MessageId, Name, Network, Now, Tick, Timestamp,
    frame::{
        Code, Reason,
        query::{Fate, Response},
    },
    protection::Purge,
};
use mirrornet_transport::ConnId;

use self::index::PurgeIndex;
use crate::{
    connections::Connections, context::RelayContext, interface::Seq, mailboxes::StoredRound,
    record::encode_purge,
};

/// The most ranges that are kept for one agent that purges. Each costs about 150 bytes, and each
/// purge 500 more.
const MAX_RANGES: usize = 1 << 18;

#[derive(Debug, Default)]
pub(crate) struct Purges {
    kept: PurgeIndex,
    /// Who last asked for each purge that is not on disk yet, and with which token.
    unwritten: BTreeMap<Seq, (ConnId, u64)>,
}

impl Purges {
    /// Takes a purge from the agent that signed it, and adds what that took to `steps`. It has no
    /// answer until it is on disk.
    pub(crate) fn handle_purge(
        &mut self,
        now: Now,
        asked: (ConnId, u64),
        agent: &Name,
        purge: &Arc<Purge>,
        steps: &mut usize,
        cx: &mut RelayContext<'_>,
    ) -> Result<Option<Response>, Reason> {
        self.admit(cx.network, now.wall, agent, purge)?;
        let seq = self.kept.find(purge).unwrap_or_else(|| {
            let seq = cx.storage.add_record();
            *steps += self.add(now.tick, seq, purge, cx);
            seq
        });
        if cx.storage.writes().is_current(seq) {
            return Ok(Some(Response::Purged));
        }
        self.unwritten.insert(seq, asked);
        Ok(None)
    }

    /// Keeps a purge and applies it. Returns how many ranges and rounds that took a look at.
    pub(crate) fn add(
        &mut self,
        now: Tick,
        seq: Seq,
        purge: &Arc<Purge>,
        cx: &mut RelayContext<'_>,
    ) -> usize {
        self.kept.insert(seq, purge.clone());
        for subscriber in cx.subscriptions.subscribers(&purge.mailbox().to) {
            cx.connections.send_purge(subscriber, seq, purge);
        }
        apply(now, seq, purge, cx)
    }

    /// Applies those that touch a round which has been read from the disk after them.
    pub(crate) fn apply_to_restored(&self, header: &Header, cx: &mut RelayContext<'_>) {
        for (seq, purge) in self.kept.touching(header) {
            apply(Tick::ZERO, seq, &purge, cx);
        }
    }

    /// Tells a round's sender of the purges that touch it, and refuses it if they leave nothing.
    pub(crate) fn apply_to_new(
        &self,
        conn: ConnId,
        round: &mut StoredRound,
        cx: &mut RelayContext<'_>,
    ) -> Result<(), Reason> {
        for (seq, purge) in self.kept.touching(&round.vote().header) {
            cx.connections.send_purge(conn, seq, &purge);
            let fate = Fate::Purged(purge.by().clone());
            for receipt in purge.receipts() {
                if receipt.lane == round.vote().header.lane
                    && cx.storage.settle_new(round, &receipt.numbers, &fate)
                {
                    let text = format!("it was purged by {}", purge.by());
                    return Err(Reason::new(Code::PURGED, text));
                }
            }
        }
        Ok(())
    }

    /// Gives a new subscriber all that are kept for its address.
    pub(crate) fn send_all(&self, conn: ConnId, address: &Address, connections: &mut Connections) {
        for (seq, purge) in self.kept.of(address) {
            connections.send_purge(conn, seq, purge);
        }
    }

    /// Who purged a message, if anyone has.
    pub(crate) fn author(&self, id: &MessageId, to: &Address) -> Option<Name> {
        self.kept.author(id, to)
    }

    /// A record for the disk, if it is a purge's.
    pub(crate) fn encode(&self, seq: Seq) -> Option<Bytes> {
        self.kept.get(seq).map(|purge| encode_purge(purge))
    }

    /// A record is on disk. If it is a purge's, that now has its answer.
    pub(crate) fn confirm_write(&mut self, seq: Seq, connections: &mut Connections) {
        if let Some((conn, token)) = self.unwritten.remove(&seq) {
            connections.answer(conn, Frame::Response(token, Response::Purged.into()));
        }
    }

    /// Forgets those whose messages no relay would take at the confirmed `time`.
    pub(crate) fn sweep(&mut self, now: Tick, time: Timestamp, cx: &mut RelayContext<'_>) {
        while let Some(seq) = self.kept.pop_expired(time, cx.network.limits.max_skew) {
            self.unwritten.remove(&seq);
            cx.storage.remove_record(now, seq);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Decides on a purge that `agent` has sent.
    fn admit(
        &self,
        network: &Network,
        now: Timestamp,
        agent: &Name,
        purge: &Purge,
    ) -> Result<(), Reason> {
        check_right(network, agent)?;
        let limits = &network.limits;
        let (code, text) = if purge.by() != agent || purge.check(network).is_err() {
            (Code::NOT_ALLOWED, format!("the purge is not signed by {agent}"))
        } else if purge.until() > now + limits.max_ttl + 2 * limits.max_skew {
            (Code::EXPIRY, "the purge would be kept for longer than max_ttl".into())
        } else if self.kept.ranges_of(agent) >= MAX_RANGES {
            let text = format!("{agent} has purged {MAX_RANGES} ranges that have yet to expire");
            (Code::RELAY_FULL, text)
        } else {
            return Ok(());
        };
        Err(Reason::new(code, text))
    }
}

/// Refuses an agent that may not purge.
pub(crate) fn check_right(network: &Network, agent: &Name) -> Result<(), Reason> {
    let refusal = || Reason::new(Code::NOT_ALLOWED, format!("{agent} does not have `may_purge`"));
    network.policy.rights(agent).may_purge.then_some(()).ok_or_else(refusal)
}

/// Settles the stored messages that a purge names, and tells their senders. Returns how many ranges
/// and rounds that took a look at.
fn apply(now: Tick, purge_seq: Seq, purge: &Arc<Purge>, cx: &mut RelayContext<'_>) -> usize {
    let fate = Fate::Purged(purge.by().clone());
    let mut steps = 0;
    for receipt in purge.receipts() {
        let touched = cx.storage.mailboxes().touched_by(&receipt);
        steps += 1 + touched.len();
        for seq in touched {
            let round = cx.storage.mailboxes().get(seq);
            for origin in round.into_iter().flat_map(StoredRound::origins) {
                cx.connections.send_purge(origin, purge_seq, purge);
            }
            cx.storage.settle_round(now, seq, &receipt.numbers, &fate);
        }
    }
    steps
}
