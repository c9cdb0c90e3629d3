//! Copies messages from the inbox to standard output until there is a reason to stop, and
//! acknowledges each once the reader has it.

use std::{
    future,
    io::{self, BufWriter, Write},
    mem,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::sink::{Sink, WriteOutcome};
use crate::cli::{
    failure::{Failure, Result},
    output::{cannot_write, message::OutputFormat},
    stdio::{READER_CHECK_INTERVAL, is_reader_gone},
};
use crate::{Ack, Inbox, Message};

/// How long a write that is under way gets after a signal, and how long its reader may take nothing
/// once the time is up.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often acknowledgements leave during a batch. One at a time, each would cost a signed receipt.
const ACK_INTERVAL: Duration = Duration::from_millis(20);

/// A batch ends at this many messages, or with the one that takes it to this many bytes.
const BATCH_MESSAGES: u64 = 1000;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) enum StopReason {
    CountReached,
    TimedOut,
    Interrupted,
    ReaderGone,
}

/// Writes batches out. A batch's acknowledgements go to disk while the next batch is written, so a
/// crash repeats at most two.
pub(crate) async fn copy(
    writer: &Arc<MessageWriter>,
    count: u64,
    interruption: impl Future<Output = Result<StopReason>>,
    stop: &CancellationToken,
) -> Result<StopReason> {
    let mut interruption = pin!(interruption);
    let mut interrupted = None;
    let mut previous_ack = None;
    while writer.count() < count {
        if let Some(reason) = interrupted {
            return reason;
        }
        let first = tokio::select! {
            biased;
            reason = &mut interruption => return reason,
            first = writer.inbox.recv() => first?,
            () = reader_gone(&writer.sink) => return Ok(StopReason::ReaderGone),
        };
        let wanted = count - writer.count();
        let shared = writer.clone();
        let batch = spawn_blocking(move || shared.write_batch(first, wanted));
        let out_of_time = async {
            interrupted = Some((&mut interruption).await);
            writer.finishing.cancel();
            write_timed_out(&writer.sink, stop).await;
        };
        let mut newest_ack = None;
        let acknowledging = async {
            loop {
                sleep(ACK_INTERVAL).await;
                newest_ack = writer.acknowledge().or(newest_ack.take());
            }
        };
        let delivery = tokio::select! {
            biased;
            delivery = batch => delivery.map_err(Failure::other)?,
            () = out_of_time => Ok(WriteOutcome::Unconfirmed),
            never = acknowledging => never,
        };
        newest_ack = writer.acknowledge().or(newest_ack);
        match delivery? {
            WriteOutcome::Taken => {}
            WriteOutcome::ReaderGone => return Ok(StopReason::ReaderGone),
            WriteOutcome::Unconfirmed => {
                writer.abandoned.cancel();
                tracing::warn!(
                    "standard output is blocked, so what it has not taken will come again"
                );
                return interrupted.unwrap_or(Ok(StopReason::Interrupted));
            }
        }
        if let Some(ack) = std::mem::replace(&mut previous_ack, newest_ack) {
            ack.await?;
        }
    }
    Ok(StopReason::CountReached)
}

async fn reader_gone(sink: &Sink) {
    while !sink.has_lost_reader() {
        sleep(READER_CHECK_INTERVAL).await;
    }
}

/// Returns when a write that is under way at the end of the run has had its time.
async fn write_timed_out(sink: &Sink, stop: &CancellationToken) {
    let signalled = async {
        stop.cancelled().await;
        sleep(WRITE_TIMEOUT).await;
    };
    let stalled = async {
        if sink.is_file() {
            return future::pending().await;
        }
        loop {
            let before = sink.stream.written();
            sleep(WRITE_TIMEOUT).await;
            if sink.stream.written() == before {
                return;
            }
        }
    };
    tokio::select! {
        () = signalled => {}
        () = stalled => {}
    }
}

pub(crate) struct MessageWriter {
    pub inbox: Inbox,
    sink: Sink,
    format: OutputFormat,
    delivered: Mutex<Delivered>,
    /// Once cancelled, no further message is begun.
    finishing: CancellationToken,
    /// Once cancelled, the reader is not waited for.
    abandoned: CancellationToken,
}

/// The messages that the reader has.
#[derive(Default)]
struct Delivered {
    count: u64,
    unacknowledged: Vec<Message>,
}

impl MessageWriter {
    pub(crate) fn new(inbox: Inbox, sink: Sink, format: OutputFormat) -> Self {
        let abandoned = CancellationToken::new();
        let finishing = abandoned.child_token();
        Self { inbox, sink, format, delivered: Mutex::default(), finishing, abandoned }
    }

    /// How many messages the reader has taken.
    pub(crate) fn count(&self) -> u64 {
        self.delivered().count
    }

    /// Acknowledges what was delivered since the last call, and returns the last acknowledgement.
    fn acknowledge(&self) -> Option<Ack> {
        let messages = mem::take(&mut self.delivered().unacknowledged);
        messages.iter().fold(None, |_, message| Some(self.inbox.ack(message)))
    }

    /// Writes `first` and the messages that are ready behind it, `wanted` at most. It blocks.
    fn write_batch(&self, first: Message, wanted: u64) -> Result<WriteOutcome> {
        let mut budget = BatchBudget { messages: wanted.min(BATCH_MESSAGES), bytes: BATCH_BYTES };
        let mut next = Some(budget.take(first));
        while let Some(message) = next {
            let mut messages = vec![message];
            while !self.sink.takes_one_at_a_time()
                && let Some(message) = self.next_message(&mut budget)?
            {
                messages.push(message);
            }
            match self.write_and_confirm(&messages) {
                Ok(WriteOutcome::Taken) => {
                    let mut delivered = self.delivered();
                    delivered.count += messages.len() as u64;
                    delivered.unacknowledged.extend(messages);
                }
                Err(error) if is_reader_gone(&error) => return Ok(WriteOutcome::ReaderGone),
                result => return result.map_err(cannot_write),
            }
            next = self.next_message(&mut budget)?;
        }
        Ok(WriteOutcome::Taken)
    }

    fn delivered(&self) -> MutexGuard<'_, Delivered> {
        self.delivered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_message(&self, budget: &mut BatchBudget) -> Result<Option<Message>> {
        if budget.messages == 0 || budget.bytes == 0 || self.finishing.is_cancelled() {
            return Ok(None);
        }
        Ok(self.inbox.try_recv()?.map(|message| budget.take(message)))
    }

    fn write_and_confirm(&self, messages: &[Message]) -> io::Result<WriteOutcome> {
        let mut out = BufWriter::with_capacity(64 << 10, &self.sink.stream);
        for message in messages {
            self.format.write(&mut out, message, self.sink.is_terminal())?;
        }
        out.flush()?;
        self.sink.confirm(&self.abandoned)
    }
}

/// What is left of a batch.
struct BatchBudget {
    messages: u64,
    bytes: usize,
}

impl BatchBudget {
    fn take(&mut self, message: Message) -> Message {
        self.messages -= 1;
        self.bytes = self.bytes.saturating_sub(message.payload().bytes().len());
        message
    }
}
