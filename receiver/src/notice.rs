//! What a receiver has seen go wrong.

use std::fmt;

use mirrornet_common::{Address, Digest, MessageId, Name, Printable};

/// Something that the owner of an inbox should know. `Display` gives a line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A relay reported another digest than the majority for the round that starts at `first`.
    /// This is given for its 1st, 10th, 100th... dissent on one sender's rounds.
    #[non_exhaustive]
    Dissent { relay: Name, first: MessageId, voted: Digest, accepted: Digest, rounds: u64 },
    /// Under `signed` or `sealed`, a majority voted for a round that its sender cannot be shown to
    /// have sent. Either `relays` are all compromised, or the sender is faulty or has another
    /// topology. Nothing was delivered, and the id stays open for the true round. Of the `rounds`
    /// like it, this is given for the 1st, 10th, 100th..., for one in each `gap_wait`, and whenever
    /// another relay takes part.
    #[non_exhaustive]
    Forged { first: MessageId, relays: Vec<Name>, reason: String, rounds: u64 },
    /// A round cannot be taken with this agent's topology and keys. It stays with the relays until
    /// it expires, and is delivered if they are put right. It is given as often as `Forged` is.
    #[non_exhaustive]
    Unreadable { first: MessageId, reason: String, rounds: u64 },
    /// The lane went on without `count` messages. Any that comes later is delivered, marked late.
    #[non_exhaustive]
    Gap { first: MessageId, count: u64 },
    /// `count` messages expired, or grew older than `max_age`, without being delivered.
    #[non_exhaustive]
    Expired { first: MessageId, count: u64 },
    /// `count` messages had a majority but could not be delivered. Their sender is told why.
    #[non_exhaustive]
    Rejected { first: MessageId, count: u64, reason: String },
    /// A message is in quarantine, because of these checks.
    #[non_exhaustive]
    Held { id: MessageId, checks: Vec<String> },
    /// The guard can neither deliver nor hold a message yet, through no fault of its sender's.
    #[non_exhaustive]
    Deferred { id: MessageId, reason: String },
    /// A strict lane lost a message. Nothing from `first` on will be delivered.
    #[non_exhaustive]
    LaneFailed { first: MessageId },
    /// Since the last such notice, `rounds` rounds have waited `gap_wait` with only a minority's
    /// votes, or named a sender that is not in the topology.
    #[non_exhaustive]
    Unconfirmed { rounds: u64, relays: Vec<Name> },
    /// A majority of relays is also serving this address to another consumer.
    SecondConsumer,
    /// `count` notices were dropped, because they came faster than they were taken.
    #[non_exhaustive]
    Dropped { count: u64 },
}

impl Notice {
    /// Logs it, with fields for a program to select by.
    pub(crate) fn log(&self, inbox: &Address) {
        let (event, id) = match self {
            Self::Dissent { first, .. } => ("dissent", Some(first)),
            Self::Forged { first, .. } => ("forged", Some(first)),
            Self::Unreadable { first, .. } => ("unreadable", Some(first)),
            Self::Gap { first, .. } => ("gap", Some(first)),
            Self::Expired { first, .. } => ("expired", Some(first)),
            Self::Rejected { first, .. } => ("rejected", Some(first)),
            Self::Held { id, .. } => ("held", Some(id)),
            Self::Deferred { id, .. } => ("deferred", Some(id)),
            Self::LaneFailed { first } => ("lane_failed", Some(first)),
            Self::Unconfirmed { .. } => ("unconfirmed", None),
            Self::SecondConsumer => ("second_consumer", None),
            Self::Dropped { .. } => ("dropped", None),
        };
        let id = id.map(tracing::field::display);
        match self {
            Self::Forged { .. } => tracing::error!(event, %inbox, id, "{inbox}: {self}"),
            Self::Dissent { relay, .. } => {
                tracing::warn!(event, %inbox, id, %relay, "{inbox}: {self}");
            }
            _ => tracing::warn!(event, %inbox, id, "{inbox}: {self}"),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dissent { relay, first, voted, accepted, rounds } => {
                write!(f, "{relay} dissented: it voted {voted:.12} where the majority voted ")?;
                write!(f, "{accepted:.12}, on {first}")?;
                so_far(f, *rounds)
            }
            Self::Forged { first, relays, reason, rounds } => {
                let relays = relays.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
                write!(f, "a majority of relays ({relays}) backed what looks like a forgery of ")?;
                write!(f, "{first}, which was not delivered: {reason}")?;
                so_far(f, *rounds)
            }
            Self::Unreadable { first, reason, rounds } => {
                write!(f, "message {first} is left with the relays: {reason}")?;
                so_far(f, *rounds)
            }
            Self::Gap { first, count } => {
                write!(f, "gap: {} did not arrive in time", Run(first, *count))
            }
            Self::Expired { first, count } => {
                write!(f, "{} expired undelivered", Run(first, *count))
            }
            Self::Rejected { first, count, reason } => {
                write!(f, "rejected {}: {}", Run(first, *count), Printable(reason))
            }
            Self::Held { id, checks } => {
                write!(f, "message {id} is held in quarantine by {}", Printable(&checks.join(", ")))
            }
            Self::Deferred { id, reason } => {
                write!(f, "message {id} cannot be dealt with yet: {}", Printable(reason))
            }
            Self::LaneFailed { first } => {
                write!(f, "a strict lane failed: nothing from {first} on will be delivered")
            }
            Self::Unconfirmed { rounds, relays } => {
                let relays: Vec<_> = relays.iter().map(Name::as_str).collect();
                write!(f, "{rounds} unconfirmed round(s), reported by {}: ", relays.join(", "))?;
                write!(f, "no majority, or a sender that is not in the topology")
            }
            Self::SecondConsumer => write!(
                f,
                "another consumer is receiving at this address with a different state directory; \
                 each may get messages that the other misses or repeats"
            ),
            Self::Dropped { count } => write!(f, "{count} more notices were dropped"),
        }
    }
}

fn so_far(f: &mut fmt::Formatter<'_>, rounds: u64) -> fmt::Result {
    if rounds > 1 { write!(f, " ({rounds} rounds so far)") } else { Ok(()) }
}

struct Run<'a>(&'a MessageId, u64);

impl fmt::Display for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            1 => write!(f, "message {}", self.0),
            count => write!(f, "{count} messages from {} on", self.0),
        }
    }
}

/// Notices that nobody has taken yet: at most 1,024, of about 400 bytes each.
#[derive(Debug, Default)]
pub(crate) struct Notices {
    queue: Vec<Notice>,
    dropped: u64,
}

impl Notices {
    pub fn push(&mut self, notice: Notice) {
        if self.queue.len() < 1024 {
            self.queue.push(notice);
        } else {
            self.dropped += if let Notice::Dropped { count } = notice { count } else { 1 };
        }
    }

    pub fn take(&mut self) -> Vec<Notice> {
        let Self { mut queue, dropped: count } = std::mem::take(self);
        queue.extend((count > 0).then_some(Notice::Dropped { count }));
        queue
    }
}
