//! A relay with its disk, and the faults that a story can give it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use mirrornet_common::{Frame, Name, Network, Now, Receipt, Tick, Vote};
use mirrornet_relay::{DiskDone, DiskJob, Relay, RelayMachine, Seq, record};
use mirrornet_transport::{ConnId, Flow};

use super::transmit;

pub struct Host {
    pub relay: Relay,
    /// Each synced round's record and body.
    pub disk: BTreeMap<Seq, (Bytes, Option<Bytes>)>,
    /// How many rounds have ever been written.
    pub written: usize,
    /// Every round that it was sent, with the size of its frame.
    pub puts: Vec<(Vote, usize)>,
    /// Every receipt that it was sent, with when it came.
    pub receipts: Vec<(Tick, Receipt)>,
    /// Set it to gather the bytes of every frame that it is sent.
    pub tap: Option<Vec<u8>>,
    /// Its connections stay open, and nothing moves on them.
    pub stalled: bool,
    /// A sync that has begun does not end.
    pub disk_hangs: bool,
    pub disk_fails: bool,
    /// Changes or drops each frame that it sends.
    pub tamper: fn(Frame) -> Option<Frame>,
    pub(super) up: bool,
    syncing: Option<DiskJob>,
    woken: BTreeSet<ConnId>,
    last_conn: ConnId,
}

impl Host {
    pub(super) fn new(network: &Arc<Network>) -> Self {
        Self {
            relay: Relay::new(network.clone()),
            disk: BTreeMap::new(),
            written: 0,
            puts: Vec::new(),
            receipts: Vec::new(),
            tap: None,
            stalled: false,
            disk_hangs: false,
            disk_fails: false,
            tamper: Some,
            up: true,
            syncing: None,
            woken: BTreeSet::new(),
            last_conn: 0,
        }
    }

    pub(super) fn kill(&mut self, network: &Arc<Network>) {
        (self.relay, self.syncing, self.up) = (Relay::new(network.clone()), None, false);
    }

    pub(super) fn revive(&mut self) {
        self.up = true;
        for (&seq, (record, _)) in &self.disk {
            self.relay.restore(seq, record::decode(record).unwrap());
        }
    }

    pub(super) fn open(&mut self, now: Now, agent: Name) -> ConnId {
        self.last_conn += 1;
        self.relay.handle_open(now, self.last_conn, agent);
        self.last_conn
    }

    pub(super) fn reads(&self, conn: ConnId) -> bool {
        !self.stalled && self.relay.flow(conn) == Flow::Open
    }

    pub(super) fn accept(&mut self, now: Now, conn: ConnId, frame: Frame) {
        self.tap.iter_mut().for_each(|tap| tap.extend(frame.encode().to_vec()));
        let (frame, len) = transmit(&frame);
        match &frame {
            Frame::Put(vote) => self.puts.push((vote.clone(), len)),
            Frame::Receipt(receipt) => self.receipts.push((now.tick, receipt.clone())),
            _ => {}
        }
        self.relay.handle_frame(now, conn, frame);
    }

    /// The next frame that it sends on a connection.
    pub(super) fn emit(&mut self, conn: ConnId) -> Option<Frame> {
        self.woken.extend(std::iter::from_fn(|| self.relay.poll_wake()));
        while !self.stalled && self.woken.contains(&conn) {
            match self.relay.poll_frame(conn).map(self.tamper) {
                Some(Some(frame)) => return Some(transmit(&frame).0),
                Some(None) => {}
                None => drop(self.woken.remove(&conn)),
            }
        }
        None
    }

    pub(super) fn timeout(&self) -> Option<Tick> {
        self.relay.poll_timeout()
    }

    /// Does one piece of disk work, and says whether there was any.
    pub(super) fn step(&mut self, now: Now) -> bool {
        if let Some(DiskJob::Write { puts, deletes }) = self.syncing.take_if(|_| !self.disk_hangs) {
            let result = self.write(puts, &deletes);
            self.relay.handle_disk(now, DiskDone::Write(result));
            return true;
        }
        match self.relay.poll_disk(now) {
            write @ Some(DiskJob::Write { .. }) => self.syncing = write,
            Some(DiskJob::Read { conn, seqs }) => {
                let read = |seq| Some((seq, self.disk.get(&seq)?.1.clone()?));
                let bodies = seqs.into_iter().filter_map(read).collect();
                self.relay.handle_disk(now, DiskDone::Read { conn, bodies });
            }
            None => return false,
        }
        true
    }

    fn write(&mut self, puts: Vec<(Seq, Vote)>, deletes: &[Seq]) -> Result<(), String> {
        if self.disk_fails {
            return Err("the relay's disk is full".into());
        }
        self.written += puts.len();
        for (seq, vote) in puts {
            self.disk.insert(seq, (record::encode(&vote), vote.body.attached().cloned()));
        }
        deletes.iter().for_each(|seq| drop(self.disk.remove(seq)));
        Ok(())
    }
}
