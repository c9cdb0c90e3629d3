//! Runs a relay's state machine on real connections, a real disk and the real clock.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use antidote::Mutex;
use mirrornet_common::{Frame, Name, Now, frame::Encoded};
use mirrornet_metrics::{Page, Source};
use mirrornet_store::Store;
use mirrornet_transport::{
    AdmissionRules, Alarm, ConnId, ConnectionHandler, ConnectionStats, Flow, Listener, now,
};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    disk::DiskWorker,
    interface::{DiskJob, RelayMachine},
    metrics::{DiskMeter, report_connections},
};

/// How often the relay looks for expired mail to log, and how long it waits after it has found any.
const EXPIRY_CHECK: Duration = Duration::from_secs(1);
const EXPIRY_PAUSE: Duration = Duration::from_secs(10);

/// A state machine with its disk and its port, ready to serve.
pub struct Server<M> {
    driver: Arc<Driver<M>>,
    store: Store,
    listener: Listener,
}

impl<M: RelayMachine> Server<M> {
    /// `store` is the one that `machine` was restored from, by [`open`](crate::open).
    pub fn new(machine: M, store: Store, listener: Listener) -> Self {
        let mut rules = listener.rules();
        rules.mark_changed();
        let state = Mutex::new(Locked { machine, rules, wakers: HashMap::new(), disk: None });
        let driver = Driver {
            state,
            alarm: Alarm::default(),
            meter: DiskMeter::new(),
            connections: listener.stats(),
        };
        Self { driver: Arc::new(driver), store, listener }
    }

    /// The relay's metrics and health, which can be read while it runs.
    pub fn metrics(&self) -> Arc<dyn Source> {
        self.driver.clone()
    }

    /// Serves until `stop` is cancelled, then writes out what is still in memory.
    pub async fn run(self, stop: CancellationToken) {
        let Self { driver, store, listener } = self;
        // Reads and writes each have a thread, so that neither queues behind the other.
        let (reads, read_jobs) = mpsc::channel();
        let (writes, write_jobs) = mpsc::channel();
        driver.state.lock().disk = Some(DiskQueues { reads, writes });
        let store = Arc::new(store);
        let workers = [read_jobs, write_jobs].map(|jobs| {
            let driver = driver.clone();
            let store = store.clone();
            spawn_blocking(move || driver.run_disk_thread(&store, jobs))
        });
        let stop_disk_threads = StopDiskThreads(driver.clone());
        let timers = async {
            loop {
                driver.drive(|machine, now| machine.handle_timeout(now));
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
        drop(stop_disk_threads);
        for worker in workers {
            worker.await.expect("a disk thread does not panic");
        }
        spawn_blocking(move || driver.flush(&store)).await.expect("a disk thread does not panic");
    }
}

struct Driver<M> {
    state: Mutex<Locked<M>>,
    alarm: Alarm,
    meter: DiskMeter,
    connections: ConnectionStats,
}

/// What is behind the driver's mutex.
struct Locked<M> {
    machine: M,
    rules: watch::Receiver<Arc<AdmissionRules>>,
    wakers: HashMap<ConnId, Arc<Notify>>,
    /// It is `None` unless the server is running.
    disk: Option<DiskQueues>,
}

/// The jobs for the two disk threads. The machine bounds both.
struct DiskQueues {
    reads: mpsc::Sender<DiskJob>,
    writes: mpsc::Sender<DiskJob>,
}

/// Ends the disk threads when `run` returns or is dropped.
struct StopDiskThreads<M: RelayMachine>(Arc<Driver<M>>);

impl<M: RelayMachine> Drop for StopDiskThreads<M> {
    fn drop(&mut self) {
        self.0.state.lock().disk = None;
    }
}

impl<M: RelayMachine> Locked<M> {
    /// Hands the machine's next disk job to its thread, and says whether there was one.
    fn dispatch_disk(&mut self, now: Now) -> bool {
        let Some(DiskQueues { reads, writes }) = &self.disk else { return false };
        let Some(job) = self.machine.poll_disk(now) else { return false };
        let queue = if matches!(job, DiskJob::Write { .. }) { writes } else { reads };
        queue.send(job).is_ok()
    }
}

impl<M: RelayMachine> Driver<M> {
    /// Calls the machine, then carries out whatever that made due.
    fn drive<T>(&self, call: impl FnOnce(&mut M, Now) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        // The rules are checked here, so that the machine knows of a new agent before it hears from or of one.
        if state.rules.has_changed().unwrap_or(false) {
            let network = state.rules.borrow_and_update().network.clone();
            state.machine.handle_network(network);
        }
        let result = call(&mut state.machine, now);
        while let Some(conn) = state.machine.poll_wake() {
            state.wakers.get(&conn).inspect(|waker| waker.notify_one());
        }
        while state.dispatch_disk(now) {}
        self.alarm.ring_by(state.machine.poll_timeout());
        result
    }

    /// Logs what has expired since the last time, and says whether anything has.
    fn log_expired(&self) -> bool {
        let expired = self.state.lock().machine.take_expired();
        expired.log();
        !expired.is_empty()
    }

    fn run_disk_thread(&self, store: &Store, jobs: mpsc::Receiver<DiskJob>) {
        let mut worker = DiskWorker::new(store, &self.meter);
        loop {
            let wait = worker.erasures_due.map(|due| due.saturating_duration_since(Instant::now()));
            match jobs.recv_timeout(wait.unwrap_or(Duration::MAX)) {
                Ok(job) => {
                    let done = worker.run(job);
                    self.drive(|machine, now| machine.handle_disk(now, done));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            worker.sync_erasures();
        }
    }

    /// Writes what the machine still has only in memory, for as long as the disk takes it.
    fn flush(&self, store: &Store) {
        let machine = &mut self.state.lock().machine;
        let mut worker = DiskWorker::new(store, &self.meter);
        machine.handle_stop();
        while !worker.is_failing
            && let Some(job) = machine.poll_disk(now())
        {
            machine.handle_disk(now(), worker.run(job));
        }
    }
}

impl<M: RelayMachine> Source for Driver<M> {
    fn collect(&self, page: &mut Page) {
        // Driving it hands over a topology that came while the relay was idle.
        self.drive(|machine, _| machine.stats()).report(page);
        self.meter.report(page);
        report_connections(&self.connections.read(), page);
    }

    fn problem(&self) -> Option<String> {
        // A relay that is stuck with its lock held must not pass for healthy.
        drop(self.state.lock());
        self.meter.problem(Instant::now())
    }
}

impl<M: RelayMachine> ConnectionHandler for Driver<M> {
    fn handle_open(&self, conn: ConnId, agent: Name, wake: Arc<Notify>) {
        self.state.lock().wakers.insert(conn, wake);
        self.drive(|machine, now| machine.handle_open(now, conn, agent));
    }

    fn handle_frame(&self, conn: ConnId, frame: Frame) {
        self.drive(|machine, now| machine.handle_frame(now, conn, frame));
    }

    fn handle_close(&self, conn: ConnId) {
        self.state.lock().wakers.remove(&conn);
        self.drive(|machine, now| machine.handle_close(now, conn));
    }

    fn poll_transmit(&self, conn: ConnId) -> Option<Encoded> {
        self.drive(|machine, now| machine.poll_transmit(now, conn))
    }

    fn flow(&self, conn: ConnId) -> Flow {
        self.state.lock().machine.flow(conn)
    }
}
