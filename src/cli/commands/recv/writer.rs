//! Writes an inbox's messages out, and acknowledges each once the reader has it.

use std::{
    io::{self, BufWriter, Write},
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio_util::sync::CancellationToken;

use super::sink::{Delivery, Sink};
use crate::cli::{
    failure::Result,
    output::{cannot_write, message::OutputFormat},
    stdio::is_reader_gone,
};
use crate::{Ack, Inbox, Message};

/// A batch ends at this many messages, or with the one that takes it to this many bytes.
const BATCH_MESSAGES: u64 = 1000;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Writer {
    inbox: Inbox,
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

impl Writer {
    pub(crate) fn new(inbox: Inbox, sink: Sink, format: OutputFormat) -> Self {
        let abandoned = CancellationToken::new();
        Self {
            inbox,
            sink,
            format,
            delivered: Mutex::default(),
            finishing: abandoned.child_token(),
            abandoned,
        }
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub(crate) fn sink(&self) -> &Sink {
        &self.sink
    }

    /// How many messages the reader has taken.
    pub(crate) fn count(&self) -> u64 {
        self.delivered().count
    }

    /// Acknowledges what was delivered since the last call, and returns the last acknowledgement.
    pub(crate) fn acknowledge(&self) -> Option<Ack> {
        let messages = mem::take(&mut self.delivered().unacknowledged);
        messages.iter().fold(None, |_, message| Some(self.inbox.ack(message)))
    }

    pub(crate) fn finish(&self) {
        self.finishing.cancel();
    }

    pub(crate) fn abandon(&self) {
        self.abandoned.cancel();
    }

    /// Writes `first` and the messages that are ready behind it, `wanted` at most. It blocks.
    pub(crate) fn write_batch(&self, first: Message, wanted: u64) -> Result<Delivery> {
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
                Ok(Delivery::Taken) => self.delivered().add(messages),
                Err(error) if is_reader_gone(&error) => return Ok(Delivery::ReaderGone),
                result => return result.map_err(cannot_write),
            }
            next = self.next_message(&mut budget)?;
        }
        Ok(Delivery::Taken)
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

    fn write_and_confirm(&self, messages: &[Message]) -> io::Result<Delivery> {
        let mut out = BufWriter::with_capacity(64 << 10, self.sink.stream());
        for message in messages {
            self.format.write(&mut out, message, self.sink.is_terminal())?;
        }
        out.flush()?;
        self.sink.confirm(&self.abandoned)
    }
}

impl Delivered {
    fn add(&mut self, messages: Vec<Message>) {
        self.count += messages.len() as u64;
        self.unacknowledged.extend(messages);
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
