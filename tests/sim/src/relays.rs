//! A relay's machine: the driver of its state machine, and a disk that outlives it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use mirrornet_common::{Frame, Now, RelayIndex, RoundId, Tick, Vote, frame::Encoded};
use mirrornet_relay::{DiskDone, DiskJob, Relay, RelayMachine, Seq, record};
use mirrornet_transport::ConnId;

use crate::{
    coverage::Seen,
    env::Clock,
    net::Side,
    world::{Event, World},
};

#[derive(Default)]
pub(crate) struct Host {
    pub relay: Option<Relay>,
    pub clock: Clock,
    pub life: u32,
    /// Whether it stays down during the recovery.
    pub left_dead: bool,
    pub disk: BTreeMap<Seq, Row>,
    /// Until when its disk fails.
    pub failing_until: Tick,
    /// Connections that it has stopped reading.
    pub paused: BTreeSet<ConnId>,
    writing: Option<Write>,
    reading: VecDeque<(ConnId, Vec<Seq>)>,
}

pub(crate) struct Row {
    pub round: RoundId,
    record: Bytes,
    body: Option<Bytes>,
}

struct Write {
    puts: Vec<(Seq, Vote)>,
    deletes: Vec<Seq>,
}

impl World {
    pub fn start_relay(&mut self, relay: RelayIndex) {
        let host = &mut self.hosts[relay];
        if host.relay.is_some() || host.left_dead {
            return;
        }
        let node = host.relay.insert(Relay::new(self.plan.network.clone()));
        for (&seq, row) in &host.disk {
            node.restore(seq, record::decode(&row.record).expect("a record decodes"));
        }
        self.drive_relay(relay, |_, _| ());
    }

    /// Pulls the plug. A commit that was under way has happened wholly or not at all.
    pub fn stop_relay(&mut self, relay: RelayIndex) {
        let host = &mut self.hosts[relay];
        (host.relay, host.life) = (None, host.life + 1);
        host.reading.clear();
        match host.writing.take() {
            Some(write) if self.env.one_in(3) => self.apply(relay, write),
            Some(_) => self.env.count(Seen::RelayWriteLost),
            None => {}
        }
        self.facts.lose(relay, |round| round.is_volatile());
        for conn in self.conns_of(relay) {
            self.hang_up(conn, Side::Relay, false);
        }
    }

    pub fn wipe_relay(&mut self, relay: RelayIndex) {
        self.stop_relay(relay);
        self.hosts[relay].disk.clear();
        self.facts.lose(relay, |_| true);
    }

    /// The connections that a relay believes to be open.
    pub fn conns_of(&self, relay: RelayIndex) -> Vec<ConnId> {
        let open =
            (0..).zip(&self.conns).filter(|(_, c)| c.relay == relay && c.is_open(Side::Relay));
        open.map(|(conn, _)| conn).collect()
    }

    /// Calls a relay, then carries out whatever that made due.
    pub fn drive_relay<T>(
        &mut self,
        relay: RelayIndex,
        call: impl FnOnce(&mut Relay, Now) -> T,
    ) -> Option<T> {
        let host = &mut self.hosts[relay];
        let env = &mut self.env;
        let node = host.relay.as_mut()?;
        let now = host.clock.read(env);
        let result = call(node, now);
        while let Some(conn) = node.poll_wake() {
            self.writers.push_back((conn, Side::Relay));
            if host.paused.remove(&conn) {
                env.at(now.tick, Event::Arrive(conn, Side::Relay));
            }
        }
        while let Some(job) = node.poll_disk(now) {
            let event = match job {
                DiskJob::Write { puts, deletes } => {
                    let earlier = host.writing.replace(Write { puts, deletes });
                    assert!(earlier.is_none(), "a relay started two commits at once");
                    Event::Written(relay, host.life)
                }
                DiskJob::Read { conn, seqs } => {
                    host.reading.push_back((conn, seqs));
                    Event::Read(relay, host.life)
                }
            };
            env.within(self.plan.disk_latency, event);
        }
        host.clock.ring_by(env, node.poll_timeout(), Event::RelayTimer(relay));
        Some(result)
    }

    pub fn relay_timer(&mut self, relay: RelayIndex) {
        let host = &mut self.hosts[relay];
        let due =
            host.clock.rings(&self.env, host.relay.as_ref().and_then(RelayMachine::poll_timeout));
        self.drive_relay(relay, |node, now| due.then(|| node.handle_timeout(now)));
    }

    pub fn relay_frame(&mut self, relay: RelayIndex, conn: ConnId, frame: Frame) {
        let Some(frame) = self.intercept(relay, conn, frame) else { return };
        let backlogs = self.drive_relay(relay, |node, now| {
            let before = node.backlog();
            node.handle_frame(now, conn, frame);
            (before, node.backlog())
        });
        backlogs.into_iter().for_each(|(before, after)| self.check_backlog(relay, before, after));
    }

    pub fn relay_transmit(&mut self, relay: RelayIndex, conn: ConnId) -> Option<Encoded> {
        if self.plan.liars.contains(relay) {
            return self.liar_transmit(relay, conn);
        }
        let frame = self.drive_relay(relay, |node, _| node.poll_frame(conn))??;
        self.check_answer(relay, &frame);
        if let Frame::Vote(vote) = &frame {
            self.facts.note_vote(relay, conn, &vote.header);
        }
        Some(frame.encode())
    }

    pub fn finish_write(&mut self, relay: RelayIndex) {
        let Some(write) = self.hosts[relay].writing.take() else { return };
        let result = if self.env.now < self.hosts[relay].failing_until {
            self.env.count(Seen::RelayWriteFailed);
            Err("the relay's disk is full".into())
        } else {
            self.apply(relay, write);
            Ok(())
        };
        self.drive_relay(relay, |node, now| node.handle_disk(now, DiskDone::Write(result)));
    }

    pub fn finish_read(&mut self, relay: RelayIndex) {
        let host = &mut self.hosts[relay];
        let Some((conn, mut seqs)) = host.reading.pop_front() else { return };
        if self.env.now < host.failing_until {
            self.env.count(Seen::RelayReadFailed);
            seqs.clear();
        }
        let read = |seq| Some((seq, host.disk.get(&seq)?.body.clone()?));
        let bodies = seqs.into_iter().filter_map(read).collect();
        self.drive_relay(relay, |node, now| node.handle_disk(now, DiskDone::Read { conn, bodies }));
    }

    fn apply(&mut self, relay: RelayIndex, write: Write) {
        for (seq, vote) in write.puts {
            let round = vote.header.round();
            let body = vote.body.attached().cloned();
            self.facts.note_held(relay, &round);
            self.hosts[relay].disk.insert(seq, Row { round, record: record::encode(&vote), body });
        }
        for seq in write.deletes {
            if let Some(row) = self.hosts[relay].disk.remove(&seq) {
                self.check_deletion(relay, &row.round);
            }
        }
    }
}
