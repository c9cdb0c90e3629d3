//! A compromised relay: an honest one, with a coalition's member between it and its connections.

use std::{sync::Arc, time::Duration};

use mirrornet_common::{
    Body, Frame, Name, Network, Now, Receipt, Tick, Timestamp, Verdict, Vote,
    frame::{
        Encoded,
        query::{Query, Response},
    },
};
use mirrornet_relay::{DiskDone, DiskJob, Relay, RelayMachine, RelayStats};
use mirrornet_transport::{ConnId, Flow};

use crate::{
    connections::Connections,
    forgery::Edit,
    injection, invent,
    lie::Lie,
    member::Member,
    outbox::Outbox,
    outgoing,
    pending::{Pending, Released},
    replay::Replays,
    signatures,
};

/// The longest that [`Lie::Pause`] lasts.
const MAX_PAUSE_MILLIS: usize = 20_000;
/// The lies that settle what becomes of a round when it is put. At most one is told.
const ROUND_LIES: [Lie; 9] = [
    Lie::Split,
    Lie::Rewrite,
    Lie::Respell,
    Lie::Adapt,
    Lie::Drop,
    Lie::FalseAnswer,
    Lie::Confirm,
    Lie::Delay,
    Lie::Withhold,
];

#[derive(Debug)]
pub(crate) struct CompromisedRelay {
    honest: Relay,
    member: Member,
    connections: Connections,
    pending: Pending,
    replays: Replays,
}

impl CompromisedRelay {
    pub(crate) fn new(member: Member, honest: Relay) -> Self {
        Self {
            honest,
            member,
            connections: Connections::default(),
            pending: Pending::default(),
            replays: Replays::default(),
        }
    }

    fn handle_put(&mut self, now: Now, conn: ConnId, real: Vote) {
        self.pending.note_put(&real);
        match self.member.choose(&ROUND_LIES) {
            Some(Lie::Split) => {
                let vote = self.forge_alone(&real);
                self.dispose_of(now, Released { conn, lie: Some(Lie::Split), vote });
            }
            Some(lie) if lie.rewrites() => {
                self.pending.push_round(&self.member, now.tick, conn, lie, real.clone());
            }
            lie => self.dispose_of(now, Released { conn, lie, vote: real.clone() }),
        }
        injection::after_put(&mut self.member, &mut self.connections, now.tick, conn, &real);
        if self.member.tells(Lie::Replay) {
            self.replays.keep(real);
        }
        if self.member.tells_silently(Lie::Pause) {
            let pause = Duration::from_millis(self.member.rng.below(MAX_PAUSE_MILLIS) as u64);
            self.connections.pause_until(now.tick + pause);
        }
    }

    /// A forgery of a round that no other member shares.
    fn forge_alone(&mut self, real: &Vote) -> Vote {
        let Member { collusion, name, rng, .. } = &mut self.member;
        let mut vote = collusion.rewrite(name, real, Edit::Sign(name));
        if vote.body == Body::Absent {
            vote.body_hash = rng.digest();
        }
        // A time of its own sets a relay apart even where the payload has no room for its name.
        let place = collusion.network.relays.iter().position(|relay| relay == name).unwrap_or(0);
        let mut fields = vote.header.fields().clone();
        fields.sent_at = Timestamp(fields.sent_at.0.saturating_add(place as u64 + 1));
        Vote { header: fields.encode(), ..vote }
    }

    /// Gives a round to the honest relay, or answers it falsely and keeps nothing.
    fn dispose_of(&mut self, now: Now, Released { conn, lie, vote }: Released) {
        let mut answer = match lie {
            Some(Lie::Drop) => Frame::Stored(vote.header.round()),
            Some(Lie::FalseAnswer) => {
                invent::false_answer(&vote.header, &mut self.member.collusion.rng("lie", &vote))
            }
            Some(Lie::Confirm) => {
                Frame::Receipt(invent::false_receipt(&vote.header, Verdict::Accepted))
            }
            _ => return self.store(now, conn, lie, vote),
        };
        if let Frame::Receipt(plain) = answer {
            answer = Frame::Receipt(self.member.sign_receipt(&vote, plain));
        }
        if let Some(connection) = self.connections.wake(conn) {
            outgoing::send(&mut self.member, connection, now.tick, &answer, lie);
        }
    }

    fn store(&mut self, now: Now, conn: ConnId, lie: Option<Lie>, vote: Vote) {
        let is_new = self.member.decide(&vote.header.round(), lie);
        let stored = self.honest.backlog().rounds;
        let masked = signatures::mask(&self.member.collusion.network, vote.clone());
        self.honest.handle_frame(now, conn, Frame::Put(masked));
        // The honest relay does not vote on a round whose receipt it has already seen.
        if is_new && self.honest.backlog().rounds == stored {
            for subscriber in self.connections.wake_subscribers(Some(&vote.header.to)) {
                outgoing::cast(&mut self.member, subscriber, now.tick, vote.clone());
            }
        }
    }

    fn before_subscribe(&mut self, now: Now, conn: ConnId, inbox: Option<Name>) {
        let Some(connection) = self.connections.wake(conn) else { return };
        let Some(to) = connection.subscribe(inbox) else { return };
        injection::after_subscribe(&mut self.member, connection, now, &to);
        self.replays.handle_subscribe(now.tick, &to, &mut connection.outbox);
    }

    /// The honest relay is about to forget these rounds, so its votes on them are taken first.
    fn before_receipt(&mut self, now: Now, conn: ConnId, receipt: &Receipt) {
        let Some(connection) = self.connections.wake(conn) else { return };
        while connection.outbox.has_room()
            && let Some(frame) = self.honest.poll_frame(conn)
        {
            outgoing::forward(&mut self.member, connection, now.tick, frame);
        }
        self.pending.note_receipt(conn, receipt);
        self.member.note_true_receipt(receipt);
        self.replays.handle_receipt(now.tick, receipt, &mut connection.outbox);
    }

    /// Passes on the rounds that need wait no longer, and then the pings that waited for them.
    fn release(&mut self, now: Now, closing: Option<ConnId>) {
        while let Some(round) = self.pending.pop_round(&self.member, now.tick, closing) {
            self.dispose_of(now, round);
        }
        while let Some((conn, token)) = self.pending.pop_ping(&self.member.collusion, now.tick) {
            self.honest.handle_frame(now, conn, Frame::Ping(token));
        }
    }
}

impl RelayMachine for CompromisedRelay {
    fn handle_open(&mut self, now: Now, conn: ConnId, agent: Name) {
        let is_spared = self.member.collusion.spares(&agent);
        if !is_spared && self.member.tells_silently(Lie::Stall) {
            return;
        }
        self.honest.handle_open(now, conn, agent.clone());
        let outbox = Outbox::new(self.member.collusion.queued.clone());
        let connection = self.connections.open(conn, agent, outbox);
        if !is_spared && self.member.tells_silently(Lie::RefuseConnection) {
            connection.refuse();
        }
    }

    fn handle_frame(&mut self, now: Now, conn: ConnId, frame: Frame) {
        self.member.collusion.recorder.lock().record(&frame);
        let Some(connection) = self.connections.get_mut(conn) else { return };
        let is_spared = self.member.collusion.spares(&connection.agent);
        match frame {
            _ if !is_spared && self.member.tells_silently(Lie::Lose) => {}
            Frame::Put(vote) if !self.member.collusion.spares(&vote.header.to.agent) => {
                self.handle_put(now, conn, vote);
            }
            Frame::Query(token, query)
                if !is_spared
                    && matches!(*query, Query::Purge(_))
                    && self.member.tells(Lie::Conceal) =>
            {
                let done = Frame::Response(token, Response::Purged.into());
                if let Some(connection) = self.connections.wake(conn) {
                    outgoing::send(
                        &mut self.member,
                        connection,
                        now.tick,
                        &done,
                        Some(Lie::Conceal),
                    );
                }
            }
            Frame::Ping(token) => self.pending.push_ping(now.tick, conn, token),
            Frame::Fetch(id) if !is_spared && self.member.withholds(&id) => {}
            frame => {
                match &frame {
                    _ if is_spared => {}
                    Frame::Subscribe { inbox, .. } => {
                        self.before_subscribe(now, conn, inbox.clone())
                    }
                    Frame::Unsubscribe { inbox } => connection.unsubscribe(inbox),
                    Frame::Receipt(receipt) => self.before_receipt(now, conn, receipt),
                    _ => {}
                }
                self.honest.handle_frame(now, conn, frame);
            }
        }
        self.release(now, None);
    }

    fn handle_close(&mut self, now: Now, conn: ConnId) {
        // The honest relay takes nothing from a connection that has gone.
        self.release(now, Some(conn));
        self.pending.forget(conn);
        self.connections.close(conn);
        self.honest.handle_close(now, conn);
    }

    fn handle_disk(&mut self, now: Now, done: DiskDone) {
        self.honest.handle_disk(now, done);
    }

    fn handle_timeout(&mut self, now: Now) {
        self.honest.handle_timeout(now);
        self.release(now, None);
        let Member { collusion, rng, .. } = &mut self.member;
        self.connections.handle_timeout(now.tick, |to, outbox| {
            for vote in invent::flood(&collusion.network, to, now.wall, rng) {
                outbox.push(now.tick, Frame::Vote(vote).encode(), Some(Lie::Flood));
            }
        });
    }

    fn handle_network(&mut self, network: Arc<Network>) {
        self.honest.handle_network(network);
    }

    fn handle_stop(&mut self) {
        self.honest.handle_stop();
    }

    fn poll_transmit(&mut self, now: Now, conn: ConnId) -> Option<Encoded> {
        while !self.connections.is_paused() {
            let outbox = &mut self.connections.get_mut(conn)?.outbox;
            if let Some(frame) = outbox.pop(now.tick) {
                frame.lie.inspect(|&lie| self.member.count(lie));
                return Some(frame.bytes);
            }
            let frame = outbox.has_room().then(|| self.honest.poll_frame(conn))??;
            outgoing::forward(&mut self.member, self.connections.wake(conn)?, now.tick, frame);
        }
        None
    }

    fn poll_wake(&mut self) -> Option<ConnId> {
        self.connections.poll_wake().or_else(|| self.honest.poll_wake())
    }

    fn poll_disk(&mut self, now: Now) -> Option<DiskJob> {
        self.honest.poll_disk(now)
    }

    fn poll_timeout(&self) -> Option<Tick> {
        let pending = self.pending.poll_timeout(self.connections.checked_at());
        [pending, self.connections.poll_timeout(), self.honest.poll_timeout()]
            .into_iter()
            .flatten()
            .min()
    }

    fn stats(&self) -> RelayStats {
        self.honest.stats()
    }

    fn flow(&self, conn: ConnId) -> Flow {
        self.connections.flow(conn).unwrap_or_else(|| self.honest.flow(conn))
    }
}
