//! Runs a relay's state machine on real connections, a real disk and the real clock.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use mirrornet_common::{Frame, Name, Network, Now, frame::Encoded};
use mirrornet_metrics::{Page, Source};
use mirrornet_store::{Batch, Store, StoreError, StoreFault, StoreKind, Table};
use mirrornet_transport::{Alarm, Census, ConnId, Flow, Host, Listener, Roll, now};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    DiskDone, DiskJob, Node, Relay, Seq,
    metrics::{DiskMeter, report_connections},
    record,
};

/// How often the relay looks for expired mail to log, and how long it waits after it has found any.
const EXPIRY_CHECK: Duration = Duration::from_secs(1);
const EXPIRY_PAUSE: Duration = Duration::from_secs(10);

/// Opens the mailboxes that relay `name` keeps in `dir`, or creates them. It blocks.
pub fn open(dir: &Path, name: &Name, network: Arc<Network>) -> Result<(Relay, Store), StoreError> {
    let owner = format!("relay {name} of network {}", network.id);
    let store = Store::open(dir, StoreKind::Mailboxes, &owner)?;
    let mut relay = Relay::new(network);
    store.scan(Table::Records, |key, value| {
        let seq = Seq::from_be_bytes(key.try_into().map_err(|_| "a round's key is not valid")?);
        relay.restore(seq, record::decode(value).map_err(|malformed| malformed.0)?);
        Ok(())
    })?;
    Ok((relay, store))
}

/// A node with its disk and its port, ready to serve.
pub struct Server<N> {
    driver: Arc<Driver<N>>,
    store: Store,
    listener: Listener,
}

impl<N: Node> Server<N> {
    pub fn new(node: N, store: Store, listener: Listener) -> Self {
        let mut roll = listener.roll();
        roll.mark_changed();
        let state = Mutex::new(State { node, roll, wakers: HashMap::new(), disk: None });
        let driver = Driver {
            state,
            alarm: Alarm::default(),
            meter: DiskMeter::new(),
            census: listener.census(),
        };
        Self { driver: Arc::new(driver), store, listener }
    }

    pub fn metrics(&self) -> Arc<dyn Source> {
        self.driver.clone()
    }

    /// Serves until `stop` is cancelled, then writes out what is still in memory.
    pub async fn run(self, stop: CancellationToken) {
        let Self { driver, store, listener } = self;
        // Reads and writes each have a thread, so that neither queues behind the other.
        let (reads, read_jobs) = mpsc::channel();
        let (writes, write_jobs) = mpsc::channel();
        driver.state.lock().disk = Some((reads, writes));
        let store = Arc::new(store);
        let workers = [read_jobs, write_jobs].map(|jobs| {
            let driver = driver.clone();
            let store = store.clone();
            spawn_blocking(move || driver.work(&store, jobs))
        });
        let hang_up = HangUp(driver.clone());
        let timers = async {
            loop {
                driver.drive(|node, now| node.handle_timeout(now));
                driver.alarm.rung().await;
            }
        };
        let expiries = async {
            loop {
                sleep(if driver.log_expired() { EXPIRY_PAUSE } else { EXPIRY_CHECK }).await;
            }
        };
        tokio::select! {
            () = listener.serve(driver.clone(), stop) => {}
            () = timers => {}
            () = expiries => {}
        }
        driver.log_expired();
        drop(hang_up);
        for worker in workers {
            worker.await.expect("a disk thread does not panic");
        }
        spawn_blocking(move || driver.flush(&store)).await.expect("a disk thread does not panic");
    }
}

struct Driver<N> {
    state: Mutex<State<N>>,
    alarm: Alarm,
    meter: DiskMeter,
    census: Census,
}

struct State<N> {
    node: N,
    roll: watch::Receiver<Arc<Roll>>,
    wakers: HashMap<ConnId, Arc<Notify>>,
    /// The queues of reads and of writes. The node bounds both.
    disk: Option<(mpsc::Sender<DiskJob>, mpsc::Sender<DiskJob>)>,
}

/// Ends the disk threads when `run` returns or is dropped.
struct HangUp<N: Node>(Arc<Driver<N>>);

impl<N: Node> Drop for HangUp<N> {
    fn drop(&mut self) {
        self.0.state.lock().disk = None;
    }
}

impl<N: Node> State<N> {
    /// Hands the node's next disk job to its thread, and says whether there was one.
    fn dispatch_disk(&mut self, now: Now) -> bool {
        let Some((reads, writes)) = &self.disk else { return false };
        let Some(job) = self.node.poll_disk(now) else { return false };
        let queue = if matches!(job, DiskJob::Write { .. }) { writes } else { reads };
        queue.send(job).is_ok()
    }
}

impl<N: Node> Driver<N> {
    /// Calls the node, then carries out whatever that made due.
    fn drive<T>(&self, call: impl FnOnce(&mut N, Now) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        // Looked at here, so that the node knows of a new agent before it hears from or of one.
        if state.roll.has_changed().unwrap_or(false) {
            let network = state.roll.borrow_and_update().network.clone();
            state.node.handle_network(network);
        }
        let result = call(&mut state.node, now);
        while let Some(conn) = state.node.poll_wake() {
            state.wakers.get(&conn).inspect(|waker| waker.notify_one());
        }
        while state.dispatch_disk(now) {}
        self.alarm.ring_by(state.node.poll_timeout());
        result
    }

    /// Logs what has expired since the last time, and says whether anything has.
    fn log_expired(&self) -> bool {
        let expired = self.state.lock().node.take_expired();
        expired.log();
        !expired.is_empty()
    }

    fn work(&self, store: &Store, jobs: mpsc::Receiver<DiskJob>) {
        let mut failing = false;
        for job in jobs {
            let done = perform(store, &self.meter, job, &mut failing);
            self.drive(|node, now| node.handle_disk(now, done));
        }
    }

    /// Writes what the node still has only in memory, for as long as the disk takes it.
    fn flush(&self, store: &Store) {
        let node = &mut self.state.lock().node;
        let mut failing = false;
        node.handle_stop();
        while !failing && let Some(job) = node.poll_disk(now()) {
            node.handle_disk(now(), perform(store, &self.meter, job, &mut failing));
        }
    }
}

/// Does a job. `failing` is whether the last commit failed, so that a full disk is logged once.
fn perform(store: &Store, meter: &DiskMeter, job: DiskJob, failing: &mut bool) -> DiskDone {
    match job {
        DiskJob::Write { puts, deletes } => {
            let mut batch = Batch::default();
            for (seq, vote) in &puts {
                batch.put(Table::Records, &seq.to_be_bytes(), record::encode(vote));
                if let Some(body) = vote.body.attached() {
                    batch.put(Table::Bodies, &seq.to_be_bytes(), body.clone());
                }
            }
            for seq in deletes {
                batch.delete(Table::Records, &seq.to_be_bytes());
                batch.delete(Table::Bodies, &seq.to_be_bytes());
            }
            let result = meter.commit(|| store.commit(&batch));
            match &result {
                Err(error) if !*failing => {
                    tracing::error!(event = "disk_failed", "refusing new rounds: {error}")
                }
                Ok(()) if *failing && !puts.is_empty() => {
                    tracing::info!(event = "disk_recovered", "storing rounds again")
                }
                _ => {}
            }
            *failing = result.is_err() || (*failing && puts.is_empty());
            meter.set_failing(*failing);
            // Senders learn what happened, and nothing of the relay's paths.
            DiskDone::Write(result.map_err(|error| match error {
                StoreError { fault: StoreFault::Full, .. } => "the relay's disk is full".into(),
                _ => "the relay cannot write to its disk".into(),
            }))
        }
        DiskJob::Read { conn, seqs } => {
            let read = |seq: Seq| match store.get(Table::Bodies, &seq.to_be_bytes()) {
                Ok(body) => Some((seq, body?)),
                Err(error) => {
                    meter.note_read_error();
                    tracing::error!(
                        "a body cannot be read, so other carriers must give it: {error}"
                    );
                    None
                }
            };
            DiskDone::Read { conn, bodies: seqs.into_iter().filter_map(read).collect() }
        }
    }
}

impl<N: Node> Source for Driver<N> {
    fn collect(&self, page: &mut Page) {
        // Driving it hands over a topology that came while the relay was idle.
        self.drive(|node, _| node.reading()).report(page);
        self.meter.report(page);
        report_connections(&self.census.read(), page);
    }

    fn problem(&self) -> Option<String> {
        // A relay that is stuck with its lock held must not pass for healthy.
        drop(self.state.lock());
        self.meter.problem(Instant::now())
    }
}

impl<N: Node> Host for Driver<N> {
    fn handle_open(&self, conn: ConnId, agent: Name, wake: Arc<Notify>) {
        self.state.lock().wakers.insert(conn, wake);
        self.drive(|node, now| node.handle_open(now, conn, agent));
    }

    fn handle_frame(&self, conn: ConnId, frame: Frame) {
        self.drive(|node, now| node.handle_frame(now, conn, frame));
    }

    fn handle_close(&self, conn: ConnId) {
        self.state.lock().wakers.remove(&conn);
        self.drive(|node, now| node.handle_close(now, conn));
    }

    fn poll_transmit(&self, conn: ConnId) -> Option<Encoded> {
        self.drive(|node, now| node.poll_transmit(now, conn))
    }

    fn flow(&self, conn: ConnId) -> Flow {
        self.state.lock().node.flow(conn)
    }
}
