//! Writes an inbox's messages out, and acknowledges each once it has got there.

use std::{
    io::{self, BufWriter, Write},
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
};

use mirrornet::{Ack, Inbox, Message};
use tokio_util::sync::CancellationToken;

use super::sink::{Fate, Sink};
use crate::cli::{
    Failure,
    output::{Form, unwritable},
    stdio::is_reader_gone,
};

/// A batch ends at this many messages, or with the one that takes it to this many bytes.
const BATCH_MESSAGES: u64 = 1000;
const BATCH_BYTES: usize = 4 << 20;

pub struct Writer {
    pub inbox: Inbox,
    pub sink: Sink,
    form: Form,
    taken: Mutex<Taken>,
    /// Once cancelled, no further message is begun.
    finishing: CancellationToken,
    /// Once cancelled, the reader is not waited for.
    abandoned: CancellationToken,
}

/// The messages that have got there.
#[derive(Default)]
struct Taken {
    count: u64,
    unacknowledged: Vec<Message>,
}

impl Writer {
    pub fn new(inbox: Inbox, sink: Sink, form: Form) -> Self {
        let abandoned = CancellationToken::new();
        Self {
            inbox,
            sink,
            form,
            taken: Mutex::default(),
            finishing: abandoned.child_token(),
            abandoned,
        }
    }

    /// How many messages have got there.
    pub fn count(&self) -> u64 {
        self.taken().count
    }

    /// Acknowledges those that have got there since the last call, and returns the last of that.
    pub fn acknowledge(&self) -> Option<Ack> {
        let messages = mem::take(&mut self.taken().unacknowledged);
        messages.iter().fold(None, |_, message| Some(self.inbox.ack(message)))
    }

    pub fn finish(&self) {
        self.finishing.cancel();
    }

    pub fn abandon(&self) {
        self.abandoned.cancel();
    }

    /// Writes `first` and the messages that are ready behind it, `wanted` at most. It blocks.
    pub fn write_batch(&self, first: Message, wanted: u64) -> Result<Fate, Failure> {
        let mut room = Room { messages: wanted.min(BATCH_MESSAGES), bytes: BATCH_BYTES };
        let mut next = Some(room.take(first));
        while let Some(message) = next {
            let mut messages = vec![message];
            while !self.sink.is_paced()
                && let Some(message) = self.next_message(&mut room)?
            {
                messages.push(message);
            }
            match self.hand_over(&messages) {
                Ok(Fate::Taken) => self.taken().add(messages),
                Err(error) if is_reader_gone(&error) => return Ok(Fate::ReaderGone),
                result => return result.map_err(unwritable),
            }
            next = self.next_message(&mut room)?;
        }
        Ok(Fate::Taken)
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_message(&self, room: &mut Room) -> Result<Option<Message>, Failure> {
        if room.messages == 0 || room.bytes == 0 || self.finishing.is_cancelled() {
            return Ok(None);
        }
        Ok(self.inbox.try_recv()?.map(|message| room.take(message)))
    }

    fn hand_over(&self, messages: &[Message]) -> io::Result<Fate> {
        let mut out = BufWriter::with_capacity(64 << 10, self.sink.stream());
        for message in messages {
            self.form.write(&mut out, message, self.sink.is_terminal())?;
        }
        out.flush()?;
        self.sink.confirm(&self.abandoned)
    }
}

impl Taken {
    fn add(&mut self, messages: Vec<Message>) {
        self.count += messages.len() as u64;
        self.unacknowledged.extend(messages);
    }
}

/// What is left of a batch.
struct Room {
    messages: u64,
    bytes: usize,
}

impl Room {
    fn take(&mut self, message: Message) -> Message {
        self.messages -= 1;
        self.bytes = self.bytes.saturating_sub(message.payload().bytes().len());
        message
    }
}
