//! Failed sends whose callers have not read the outcome. Each is logged once it is known that
//! nobody will: when its outcome is dropped, or when the sender closes.

use std::{
    io::{self, Write},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use antidote::Mutex;
use mirrornet_common::Address;

use crate::outcome::{SendError, Unsent};

/// How a message was handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Its caller waits for the outcome, unless it has given up.
    Send,
    /// Its caller has gone on, and may never look.
    Submit,
}

#[derive(Debug, Default)]
pub(super) struct Unread {
    /// Some have been read or dropped since. They are swept out whenever the list is full.
    failures: Vec<Weak<UnreadFailure>>,
    unsent: Arc<Mutex<Option<Unsent>>>,
}

/// Messages that failed together. Each of their outcomes holds it.
#[derive(Debug)]
pub(super) struct UnreadFailure {
    to: Address,
    error: SendError,
    method: Method,
    unread: AtomicU64,
    unsent: Arc<Mutex<Option<Unsent>>>,
}

impl Unread {
    /// Notes that `count` messages have failed.
    pub(crate) fn add(
        &mut self,
        to: &Address,
        error: &SendError,
        method: Method,
        count: u64,
    ) -> Arc<UnreadFailure> {
        if self.failures.len() == self.failures.capacity() {
            self.failures.retain(|failure| failure.strong_count() > 0);
            self.failures.reserve(self.failures.len());
        }
        let failure = Arc::new(UnreadFailure {
            to: to.clone(),
            error: error.clone(),
            method,
            unread: count.into(),
            unsent: self.unsent.clone(),
        });
        self.failures.push(Arc::downgrade(&failure));
        failure
    }

    /// Logs what is still unread, and sums up the submitted messages that failed unread so far.
    pub(crate) fn take(&mut self) -> Option<Unsent> {
        for failure in self.failures.drain(..).filter_map(|failure| failure.upgrade()) {
            failure.report(failure.method == Method::Submit);
        }
        self.unsent.lock().take()
    }
}

impl UnreadFailure {
    /// One of its outcomes has been read.
    pub(crate) fn mark_read(&self) {
        self.unread.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).ok();
    }

    fn report(&self, fails_close: bool) {
        let Self { to, error, .. } = self;
        let count = self.unread.swap(0, Relaxed);
        if count == 0 {
            return;
        }
        let messages = if count == 1 { "message" } else { "messages" };
        let line =
            format!("{count} {messages} to {to}, whose outcome nobody awaited, failed: {error}");
        // This may be the only word of lost mail, so a program that keeps no log gets it too.
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{line}");
        } else {
            writeln!(io::stderr(), "mirrornet: {line}").ok();
        }
        if fails_close {
            let first = || Unsent { count: 0, to: to.clone(), error: error.clone() };
            self.unsent.lock().get_or_insert_with(first).count += count;
        }
    }
}

impl Drop for UnreadFailure {
    fn drop(&mut self) {
        // Whoever lets go of an outcome wants no more than that the relays have the message.
        self.report(self.method == Method::Submit && !self.error.is_stored());
    }
}
