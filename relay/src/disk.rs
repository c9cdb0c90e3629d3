//! A relay's mailboxes on a real disk: opening them, and doing the state machine's jobs.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use mirrornet_common::{Name, Network, Vote};
use mirrornet_store::{Batch, Store, StoreError, StoreFault, StoreKind, Table};

use crate::{
    interface::{DiskDone, DiskJob, Seq},
    machine::Relay,
    metrics::DiskMeter,
    record,
};

/// How long erased shares wait for others to share their sync, which no sender then waits for.
const ERASURE_SYNC_DELAY: Duration = Duration::from_secs(1);

/// Opens the mailboxes that relay `name` keeps in `dir`, or creates them. It blocks.
pub fn open(dir: &Path, name: &Name, network: Arc<Network>) -> Result<(Relay, Store), StoreError> {
    let owner = format!("relay {name} of network {}", network.id);
    let store = Store::open(dir, StoreKind::Mailboxes, &owner)?;
    let mut relay = Relay::new(network);
    store.scan(Table::Records, |key, value| {
        let seq = Seq::from_be_bytes(key.try_into().map_err(|_| "a round's key is not valid")?);
        relay.restore_record(seq, value).map_err(|malformed| malformed.0)
    })?;
    Ok((relay, store))
}

/// Does one thread's disk jobs.
pub(crate) struct DiskWorker<'a> {
    store: &'a Store,
    meter: &'a DiskMeter,
    /// Whether a commit has failed and no round has been written since, so that it is logged once.
    pub is_failing: bool,
    /// When [`sync_erasures`](Self::sync_erasures) next has work.
    pub erasures_due: Option<Instant>,
    is_erasure_failing: bool,
}

impl<'a> DiskWorker<'a> {
    pub(crate) fn new(store: &'a Store, meter: &'a DiskMeter) -> Self {
        Self { store, meter, is_failing: false, erasures_due: None, is_erasure_failing: false }
    }

    pub(crate) fn run(&mut self, job: DiskJob) -> DiskDone {
        match job {
            DiskJob::Write { puts, records, deletes } => {
                DiskDone::Write(self.write(&puts, &records, &deletes))
            }
            DiskJob::Read { conn, seqs } => {
                let bodies = seqs.into_iter().filter_map(|seq| Some((seq, self.read(seq)?)));
                DiskDone::Read { conn, bodies: bodies.collect() }
            }
        }
    }

    /// Takes erased shares off the disk itself, if that is due.
    pub(crate) fn sync_erasures(&mut self) {
        if self.erasures_due.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        let result = self.store.sync_erasures();
        if let Err(error) = &result {
            self.erasures_due = Some(Instant::now() + ERASURE_SYNC_DELAY);
            if !self.is_erasure_failing {
                tracing::error!("the shares of past mail cannot be erased yet: {error}");
            }
        }
        self.is_erasure_failing = result.is_err();
    }

    fn write(
        &mut self,
        puts: &[(Seq, Vote)],
        records: &[(Seq, bytes::Bytes)],
        deletes: &[Seq],
    ) -> Result<(), String> {
        let mut batch = Batch::default();
        for (seq, vote) in puts {
            if vote.shares.is_empty() {
                batch.put(Table::Records, &seq.to_be_bytes(), record::encode(vote));
            } else {
                batch.put_erasable(&seq.to_be_bytes(), record::encode(vote));
            }
            if let Some(body) = vote.body.attached() {
                batch.put(Table::Bodies, &seq.to_be_bytes(), body.clone());
            }
        }
        for (seq, record) in records {
            batch.put(Table::Records, &seq.to_be_bytes(), record.clone());
        }
        for seq in deletes {
            batch.delete(Table::Records, &seq.to_be_bytes());
            batch.delete(Table::Bodies, &seq.to_be_bytes());
        }
        let result = self.meter.commit(|| self.store.commit(&batch));
        self.erasures_due.get_or_insert_with(|| Instant::now() + ERASURE_SYNC_DELAY);
        match &result {
            Err(error) if !self.is_failing => {
                tracing::error!(event = "disk_failed", "refusing new rounds: {error}");
                self.is_failing = true;
            }
            Ok(()) if self.is_failing && !puts.is_empty() => {
                tracing::info!(event = "disk_recovered", "storing rounds again");
                self.is_failing = false;
            }
            _ => {}
        }
        self.meter.set_failing(self.is_failing);
        // Senders learn what happened, and nothing of the relay's paths.
        result.map_err(|error| match error {
            StoreError { fault: StoreFault::Full, .. } => "the relay's disk is full".into(),
            _ => "the relay cannot write to its disk".into(),
        })
    }

    fn read(&self, seq: Seq) -> Option<bytes::Bytes> {
        self.store.get(Table::Bodies, &seq.to_be_bytes()).unwrap_or_else(|error| {
            self.meter.note_read_error();
            tracing::error!("a body cannot be read, so other carriers must give it: {error}");
            None
        })
    }
}
