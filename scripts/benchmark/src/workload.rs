//! The ways of driving a system. None knows which system it is driving.

use std::{
    collections::VecDeque,
    future::pending,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{
    runtime::{Builder, Handle},
    sync::{Semaphore, mpsc, watch},
};

use crate::{
    client::{Consumer, Producer, System},
    payloads::Payloads,
};

/// The most messages that are ever in flight.
pub(crate) const WINDOW: usize = 4096;
/// Round trips that are made before any is timed.
const WARM_UP: usize = 20;
/// A run that takes this long has lost a message.
const TIMEOUT: Duration = Duration::from_secs(180);

/// A thread for the producer and one for the consumer, each with a runtime of its own.
pub(crate) struct Threads {
    pub(crate) producer: Handle,
    pub(crate) consumer: Handle,
}

/// When a producer stops.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    Time(Duration),
    Count(u64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub(crate) messages: u64,
    pub(crate) seconds: f64,
}

impl Flow {
    pub(crate) fn rate(self) -> f64 {
        self.messages as f64 / self.seconds
    }
}

impl Threads {
    pub(crate) fn start() -> Result<Self> {
        let start = |name: &str| -> Result<Handle> {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            thread::Builder::new()
                .name(name.into())
                .spawn(move || runtime.block_on(pending::<()>()))?;
            Ok(handle)
        };
        Ok(Self { producer: start("producer")?, consumer: start("consumer")? })
    }

    /// Sends to a consumer that is listening, with at most `window` messages unreceived or
    /// unconfirmed. The clock stops when the last has been both.
    pub(crate) async fn stream(
        &self,
        system: &System,
        payloads: &Payloads,
        window: usize,
        until: Until,
    ) -> Result<Flow> {
        let (producer, consumer) = self.connect(system, payloads).await?;
        let credit = Arc::new(Semaphore::new(8));
        let (total, sent) = watch::channel(u64::MAX);
        let pace = Some((credit.clone(), window.div_ceil(8) as u64));
        let start = Instant::now();
        let ours = payloads.clone();
        let theirs = payloads.clone();
        let receiving = on(&self.consumer, receive(consumer, theirs, sent, pace.clone()));
        let sending = on(&self.producer, async move {
            let done = |count| {
                total.send_replace(count);
            };
            let messages = send(&producer, ours, window, until, pace, done).await?;
            Ok((messages, Instant::now(), producer, total))
        });
        let ((messages, confirmed, producer, _), (received, consumer)) =
            tokio::try_join!(sending, receiving)?;
        self.close(producer, consumer).await?;
        Ok(Flow { messages, seconds: (confirmed.max(received) - start).as_secs_f64() })
    }

    /// Sends to a consumer that is away, then has it drain the backlog. Each is timed by itself.
    pub(crate) async fn backlog(
        &self,
        system: &System,
        payloads: &Payloads,
        window: usize,
        until: Until,
    ) -> Result<(Flow, Flow)> {
        let theirs = (system.clone(), payloads.clone());
        let ours = (system.clone(), payloads.clone());
        let stored = on(&self.producer, async move {
            let producer = ours.0.producer().await?;
            let start = Instant::now();
            let messages = send(&producer, ours.1, window, until, None, drop).await?;
            let seconds = start.elapsed().as_secs_f64();
            producer.close().await.map(|()| Flow { messages, seconds })
        });
        let stored = stored.await?;
        let drained = on(&self.consumer, async move {
            let start = Instant::now();
            let (_total, sent) = watch::channel(stored.messages);
            let (end, consumer) = receive(theirs.0.consumer().await?, theirs.1, sent, None).await?;
            consumer.close().await.map(|()| Flow { seconds: (end - start).as_secs_f64(), ..stored })
        });
        Ok((stored, drained.await?))
    }

    /// One-way latencies in microseconds, with one message in flight.
    pub(crate) async fn one_by_one(
        &self,
        system: &System,
        payloads: &Payloads,
        span: Duration,
    ) -> Result<Vec<f64>> {
        let (producer, consumer) = self.connect(system, payloads).await?;
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        let receiving = on(&self.consumer, stamp(consumer, payloads.clone(), arrivals));
        let mut payloads = payloads.clone();
        let sending = on(&self.producer, async move {
            let mut latencies = Vec::new();
            let start = Instant::now();
            while start.elapsed() < span {
                let payload = payloads.next();
                let sent = Instant::now();
                producer.submit(payload).await?.wait().await?;
                latencies.push(micros(arrived.recv().await.context("the consumer failed")? - sent));
            }
            Ok((latencies, producer))
        });
        let (consumer, (latencies, producer)) = tokio::try_join!(receiving, sending)?;
        self.close(producer, consumer).await?;
        Ok(latencies)
    }

    /// One-way latencies in microseconds at `rate` messages a second. Each is counted from when
    /// it was due to be sent, so a system that falls behind is charged for the queue.
    pub(crate) async fn paced(
        &self,
        system: &System,
        payloads: &Payloads,
        rate: u32,
        span: Duration,
    ) -> Result<Vec<f64>> {
        let (producer, consumer) = self.connect(system, payloads).await?;
        let start = Instant::now();
        let count = (span.as_secs_f64() * f64::from(rate)) as u32;
        let due = move |n: u32| start + Duration::from_secs(1) * (n + 1) / rate;
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        let (ticks, mut ticked) = mpsc::unbounded_channel();
        // Tokio's timers are too coarse for this.
        thread::spawn(move || {
            (0..count).try_for_each(|n| {
                thread::sleep(due(n).saturating_duration_since(Instant::now()));
                ticks.send(())
            })
        });
        let receiving = on(&self.consumer, stamp(consumer, payloads.clone(), arrivals));
        let mut payloads = payloads.clone();
        let sending = on(&self.producer, async move {
            let mut confirmations = VecDeque::new();
            let mut latencies = Vec::new();
            while ticked.recv().await.is_some() {
                confirmations.push_back(producer.submit(payloads.next()).await?);
                confirm(&mut confirmations, WINDOW).await?;
            }
            confirm(&mut confirmations, 0).await?;
            for n in 0..count {
                latencies
                    .push(micros(arrived.recv().await.context("the consumer failed")? - due(n)));
            }
            Ok((latencies, producer))
        });
        let (consumer, (latencies, producer)) = tokio::try_join!(receiving, sending)?;
        self.close(producer, consumer).await?;
        Ok(latencies)
    }

    /// Connects both ends, and passes a few messages between them.
    async fn connect(&self, system: &System, payloads: &Payloads) -> Result<(Producer, Consumer)> {
        let theirs = system.clone();
        let ours = system.clone();
        let mut consumer = on(&self.consumer, async move { theirs.consumer().await }).await?;
        let producer = on(&self.producer, async move { ours.producer().await }).await?;
        let sample = payloads.clone().next();
        let sample = sample.slice(..sample.len().min(1024));
        let warm_up = async {
            for _ in 0..WARM_UP {
                let confirmation = producer.submit(sample.clone()).await?;
                anyhow::ensure!(consumer.next(|got| got == sample).await?, "a stray message came");
                confirmation.wait().await?;
            }
            Ok(())
        };
        tokio::time::timeout(TIMEOUT, warm_up).await.context("no message came through")??;
        Ok((producer, consumer))
    }

    async fn close(&self, producer: Producer, consumer: Consumer) -> Result<()> {
        tokio::try_join!(
            on(&self.producer, producer.close()),
            on(&self.consumer, consumer.close())
        )?;
        Ok(())
    }
}

/// Starts `work` on a thread's runtime, and returns its result.
pub(crate) fn on<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    thread: &Handle,
    work: F,
) -> impl Future<Output = Result<T>> + use<T, F> {
    let task = thread.spawn(async { tokio::time::timeout(TIMEOUT, work).await });
    async { task.await?.context("a message never came, or was never confirmed")? }
}

/// The consumer's credit, and how many messages each permit is worth.
type Pace = Option<(Arc<Semaphore>, u64)>;

/// Sends until told to stop, calls `done` with the count, and waits for the last confirmations.
async fn send(
    producer: &Producer,
    mut payloads: Payloads,
    window: usize,
    until: Until,
    pace: Pace,
    done: impl FnOnce(u64),
) -> Result<u64> {
    let start = Instant::now();
    let mut sent = 0;
    let mut confirmations = VecDeque::new();
    let step = pace.as_ref().map_or(64, |(_, step)| *step);
    while match until {
        Until::Time(span) => sent % step != 0 || start.elapsed() < span,
        Until::Count(count) => sent < count,
    } {
        if let Some((credit, _)) = pace.as_ref().filter(|_| sent % step == 0) {
            credit.acquire().await?.forget();
        }
        confirm(&mut confirmations, window - 1).await?;
        confirmations.push_back(producer.submit(payloads.next()).await?);
        sent += 1;
    }
    done(sent);
    confirm(&mut confirmations, 0).await?;
    Ok(sent)
}

async fn confirm(
    confirmations: &mut VecDeque<crate::client::Confirmation>,
    leave: usize,
) -> Result<()> {
    while confirmations.len() > leave
        && let Some(oldest) = confirmations.pop_front()
    {
        oldest.wait().await?;
    }
    Ok(())
}

/// Checks messages until `total` of them have come, and says when that was.
async fn receive(
    mut consumer: Consumer,
    mut payloads: Payloads,
    mut total: watch::Receiver<u64>,
    pace: Pace,
) -> Result<(Instant, Consumer)> {
    let mut received = 0;
    let mut expected = *total.borrow();
    while received < expected {
        let next = consumer.next(|payload| payloads.check(payload));
        tokio::pin!(next);
        loop {
            tokio::select! {
                biased;
                checked = &mut next => break checked??,
                Ok(()) = total.changed() => expected = *total.borrow(),
            }
            if received == expected {
                break;
            }
        }
        received += 1;
        if let Some((credit, _)) = pace.as_ref().filter(|(_, step)| received % step == 0) {
            credit.add_permits(1);
        }
    }
    Ok((Instant::now(), consumer))
}

/// Checks messages and says when each came, until nobody wants to know.
async fn stamp(
    mut consumer: Consumer,
    mut payloads: Payloads,
    arrivals: mpsc::UnboundedSender<Instant>,
) -> Result<Consumer> {
    loop {
        let mut take = |payload: &[u8]| {
            arrivals.send(Instant::now()).ok();
            payloads.check(payload)
        };
        tokio::select! {
            biased;
            checked = consumer.next(&mut take) => checked??,
            () = arrivals.closed() => return Ok(consumer),
        }
    }
}

fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}
