//! A relay's host: its process, the disk that outlives that, and the faults that a test can set.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use mirrornet_common::{
    Frame, Network, Now, PublicKey, Receipt, RoundId, Tick, Vote, frame::backlog::BacklogSize,
};
use mirrornet_relay::{DiskDone, DiskJob, Relay, RelayMachine, Seq, record};
use mirrornet_transport::ConnId;

use crate::{
    clock::Clock,
    output::{Event, Output, RelayId, Task},
};

/// Turns an honest relay that is starting into a compromised one.
pub type Compromise = Box<dyn Fn(Relay) -> Box<dyn RelayMachine>>;

/// The host of one relay, which any number of route sets may list.
pub struct RelayHost {
    /// The key by which agents name it.
    pub key: PublicKey,
    /// The topology that its next process starts with.
    pub network: Arc<Network>,
    /// Its wall clock.
    pub clock: Clock,
    /// The rounds that it has synced.
    pub disk: BTreeMap<Seq, StoredRound>,
    /// The other records that it has synced.
    pub records: BTreeMap<Seq, Bytes>,
    /// How many rounds have ever been written.
    pub written: usize,
    /// Every round that it was sent, with the size of its frame.
    pub puts: Vec<(Vote, usize)>,
    /// Every receipt that it was sent, with when it came.
    pub receipts: Vec<(Tick, Receipt)>,
    /// Set this to gather the bytes of every frame that it is sent.
    pub tap: Option<Vec<u8>>,
    /// While this is set, its connections stay open and nothing moves on them.
    pub stalled: bool,
    /// While this is set, a write that has begun does not end.
    pub disk_hangs: bool,
    /// While this is set, every read and write fails.
    pub disk_fails: bool,
    /// Changes or drops each frame that it sends.
    pub tamper: fn(Frame) -> Option<Frame>,
    /// If this is set, its next process is compromised.
    pub compromise: Option<Compromise>,
    id: RelayId,
    life: u32,
    process: Option<RelayProcess>,
    timeout: Option<Tick>,
    writing: Option<Write>,
    reading: VecDeque<(ConnId, Vec<Seq>)>,
}

/// A round on a relay's disk.
pub struct StoredRound {
    /// The id in its header.
    pub id: RoundId,
    /// Its body, if the relay is a carrier.
    pub body: Option<Bytes>,
    record: Bytes,
}

enum RelayProcess {
    Honest(Box<Relay>),
    Compromised(Box<dyn RelayMachine>),
}

struct Write {
    puts: Vec<(Seq, Vote)>,
    records: Vec<(Seq, Bytes)>,
    deletes: Vec<Seq>,
}

impl RelayHost {
    pub(crate) fn new(id: RelayId, key: PublicKey, network: Arc<Network>) -> Self {
        Self {
            key,
            network,
            clock: Clock::default(),
            disk: BTreeMap::new(),
            records: BTreeMap::new(),
            written: 0,
            puts: Vec::new(),
            receipts: Vec::new(),
            tap: None,
            stalled: false,
            disk_hangs: false,
            disk_fails: false,
            tamper: Some,
            compromise: None,
            id,
            life: 0,
            process: None,
            timeout: None,
            writing: None,
            reading: VecDeque::new(),
        }
    }

    /// How many times it has been stopped.
    pub fn life(&self) -> u32 {
        self.life
    }

    /// Whether it has been started and not stopped since.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Whether a write has begun and not ended.
    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// The state machine of a relay that is running.
    #[track_caller]
    pub fn machine(&mut self) -> &mut dyn RelayMachine {
        match self.process.as_mut().expect("the relay is running") {
            RelayProcess::Honest(relay) => relay.as_mut(),
            RelayProcess::Compromised(machine) => machine.as_mut(),
        }
    }

    /// What it stores. A relay that is stopped or compromised reports nothing.
    pub fn backlog(&self) -> BacklogSize {
        match &self.process {
            Some(RelayProcess::Honest(relay)) => relay.backlog(),
            _ => BacklogSize::default(),
        }
    }

    pub(crate) fn timeout(&self) -> Option<Tick> {
        self.timeout
    }

    pub(crate) fn start(&mut self) {
        let mut relay = Relay::new(self.network.clone());
        let rounds = self.disk.iter().map(|(seq, round)| (seq, &round.record));
        for (&seq, record) in rounds.chain(&self.records).collect::<BTreeMap<_, _>>() {
            relay.restore_record(seq, record).expect("a record decodes");
        }
        self.process = Some(match &self.compromise {
            Some(compromise) => RelayProcess::Compromised(compromise(relay)),
            None => RelayProcess::Honest(Box::new(relay)),
        });
    }

    pub(crate) fn stop(&mut self) {
        self.life += 1;
        self.process = None;
        self.timeout = None;
        self.writing = None;
        self.reading.clear();
    }

    /// Adds a frame that it is about to handle to `puts`, `receipts` and `tap`.
    pub(crate) fn record_frame(&mut self, now: Tick, frame: &Frame) {
        if let Some(tap) = &mut self.tap {
            tap.extend(frame.encode().to_vec());
        }
        match frame {
            Frame::Put(vote) => {
                let encoded = frame.encode();
                self.puts.push((vote.clone(), encoded.head.len() + encoded.tail.len()));
            }
            Frame::Receipt(receipt) => self.receipts.push((now, receipt.clone())),
            _ => {}
        }
    }

    /// Starts the disk work that its machine asks for, and sets its timer.
    pub(crate) fn poll(&mut self, now: Now, output: &mut Output) {
        while let Some(job) = self.machine().poll_disk(now) {
            output.tasks.push_back(match job {
                DiskJob::Write { puts, records, deletes } => {
                    let earlier = self.writing.replace(Write { puts, records, deletes });
                    assert!(earlier.is_none(), "a relay started two writes at once");
                    Task::FinishWrite(self.id, self.life)
                }
                DiskJob::Read { conn, seqs } => {
                    self.reading.push_back((conn, seqs));
                    Task::FinishRead(self.id, self.life)
                }
            });
        }
        self.timeout = self.machine().poll_timeout();
    }

    /// Ends the write that is under way, and returns what its machine should be told.
    pub(crate) fn finish_write(&mut self, output: &mut Output) -> Option<DiskDone> {
        let Write { puts, records, deletes } = self.writing.take_if(|_| !self.disk_hangs)?;
        if self.disk_fails {
            return Some(DiskDone::Write(Err("the relay's disk is full".into())));
        }
        self.written += puts.len();
        for (seq, vote) in puts {
            let id = vote.header.round();
            // A record that is written again leaves its body as it is.
            let body = vote.body.attached().cloned().or_else(|| self.disk.remove(&seq)?.body);
            output.events.push_back(Event::Stored(self.id, id.clone()));
            self.disk.insert(seq, StoredRound { id, body, record: record::encode(&vote) });
        }
        self.records.extend(records);
        self.records.retain(|seq, _| !deletes.contains(seq));
        let deleted = deletes.iter().filter_map(|seq| self.disk.remove(seq));
        output.events.extend(deleted.map(|round| Event::Deleted(self.id, round.id)));
        Some(DiskDone::Write(Ok(())))
    }

    /// Ends the oldest read, and returns what its machine should be told.
    pub(crate) fn finish_read(&mut self) -> Option<DiskDone> {
        let (conn, seqs) = self.reading.pop_front()?;
        let read = |seq| Some((seq, self.disk.get(&seq)?.body.clone()?));
        let bodies = seqs.into_iter().filter(|_| !self.disk_fails).filter_map(read).collect();
        Some(DiskDone::Read { conn, bodies })
    }
}
