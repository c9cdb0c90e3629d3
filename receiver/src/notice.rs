//! What a receiver has seen go wrong.

use std::{fmt, time::Duration};

use mirrornet_common::{Address, Digest, MessageId, Name, Printable, Tick};

/// The most notices that wait to be taken, at about 400 bytes each.
const MAX_NOTICES: usize = 1024;
/// At most this many notices are logged in each `LOG_PERIOD`. The application can take the rest.
const MAX_LOGGED: u64 = 50;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Something that the owner of an inbox should know. `Display` gives a line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A relay reported another digest than the majority for a round.
    /// This is given for its 1st, 10th, 100th... dissent on one sender's rounds.
    #[non_exhaustive]
    Dissent {
        /// Its name in the topology.
        relay: Name,
        /// The first message of the round.
        first: MessageId,
        /// What the relay voted for.
        voted: Digest,
        /// What the majority voted for.
        accepted: Digest,
        /// On how many of this sender's rounds it has dissented since the inbox was opened.
        rounds: u64,
    },
    /// A relay voted for a sealed round without the share of its key that the sender gave it. That
    /// counts as [dissent](Self::Dissent), and is given as often.
    #[non_exhaustive]
    FalseShare {
        /// Its name in the topology.
        relay: Name,
        /// The first message of the round.
        first: MessageId,
        /// On how many of this sender's rounds it has dissented since the inbox was opened.
        rounds: u64,
    },
    /// Under `signed` or `sealed`, a majority voted for a round that its sender cannot be shown to
    /// have sent. Either `relays` are all compromised, or the sender is faulty or has another
    /// topology. Nothing was delivered, and the id stays open for the true round. Of the `rounds`
    /// like it, this is given for the 1st, 10th, 100th..., for one in each `gap_wait`, and whenever
    /// another relay takes part.
    #[non_exhaustive]
    Forged {
        /// The first message that the round claims to hold.
        first: MessageId,
        /// The relays that have voted for it.
        relays: Vec<Name>,
        /// Which check it failed.
        reason: String,
        /// How many rounds in this sender's name have failed that check.
        rounds: u64,
    },
    /// A round cannot be taken with this agent's topology and keys, or has waited `gap_wait` for
    /// true shares of its key. It stays with the relays until it expires, and is delivered if that
    /// is put right. It is given as often as `Forged` is.
    #[non_exhaustive]
    Unreadable {
        /// The first message of the round.
        first: MessageId,
        /// What this agent lacks.
        reason: String,
        /// How many of this sender's rounds have been left for that reason.
        rounds: u64,
    },
    /// The lane went on without some messages. Any that comes later is delivered, marked late.
    #[non_exhaustive]
    Gap {
        /// The first message that is missing.
        first: MessageId,
        /// How many in a row are missing.
        count: u64,
    },
    /// Messages expired, or grew older than `max_age`, without being delivered.
    #[non_exhaustive]
    Expired {
        /// The first message that expired.
        first: MessageId,
        /// How many in a row expired.
        count: u64,
    },
    /// Messages had a majority but could not be delivered. Their sender is told why.
    #[non_exhaustive]
    Rejected {
        /// The first message that was rejected.
        first: MessageId,
        /// How many in a row were rejected.
        count: u64,
        /// Why. It may quote the sender, so escape it before showing it.
        reason: String,
    },
    /// A message is in quarantine.
    #[non_exhaustive]
    Held {
        /// The id by which it can be released.
        id: MessageId,
        /// The names of the checks that held it.
        checks: Vec<String>,
    },
    /// The guard can neither deliver nor hold a message yet, through no fault of its sender's.
    #[non_exhaustive]
    Deferred {
        /// The message that has to wait.
        id: MessageId,
        /// What stands in the way.
        reason: String,
    },
    /// A strict lane lost a message. Nothing from `first` on will be delivered.
    #[non_exhaustive]
    LaneFailed {
        /// The message that was lost.
        first: MessageId,
    },
    /// Rounds have waited `gap_wait` with only a minority's votes, or have
    /// named a sender that is not in the topology.
    #[non_exhaustive]
    Unconfirmed {
        /// How many there have been since the last such notice.
        rounds: u64,
        /// The relays that voted for any of them.
        relays: Vec<Name>,
    },
    /// Another consumer is receiving at this address, so this one stands by to take over from it.
    SecondConsumer,
    /// Notices were dropped, because they came faster than they were taken.
    #[non_exhaustive]
    Dropped {
        /// How many were dropped.
        count: u64,
    },
}

impl Notice {
    /// Logs it, with fields for a program to select by.
    fn log(&self, inbox: &Address) {
        let (event, id) = match self {
            Self::Dissent { first, .. } | Self::FalseShare { first, .. } => {
                ("dissent", Some(first))
            }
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
            Self::Dissent { relay, .. } | Self::FalseShare { relay, .. } => {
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
            Self::FalseShare { relay, first, rounds } => {
                write!(f, "{relay} dissented: it passed on a false share of the key to {first}")?;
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
                let missing = Messages(first, *count);
                write!(f, "there is a gap: {missing} did not arrive in time; continuing past it")
            }
            Self::Expired { first, count } => {
                write!(f, "{} expired undelivered", Messages(first, *count))
            }
            Self::Rejected { first, count, reason } => {
                write!(f, "rejected {}: {}", Messages(first, *count), Printable(reason))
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
                let noun = if *rounds == 1 { "round" } else { "rounds" };
                write!(f, "{} reported {rounds} unconfirmed {noun}: ", relays.join(", "))?;
                write!(f, "no majority agrees, or the sender is not in the topology")
            }
            Self::SecondConsumer => {
                write!(f, "another consumer is receiving at this address, so this one stands by")
            }
            Self::Dropped { count } => write!(f, "{count} more notices were dropped"),
        }
    }
}

/// Whether this is the 1st, 10th, 100th... time, which is when a repeated fault gets a notice.
pub(crate) fn is_power_of_ten(count: u64) -> bool {
    count == 10u64.pow(count.ilog10())
}

fn so_far(f: &mut fmt::Formatter<'_>, rounds: u64) -> fmt::Result {
    if rounds > 1 { write!(f, " ({rounds} rounds so far)") } else { Ok(()) }
}

/// Some messages in a row, by the first and their count.
struct Messages<'a>(&'a MessageId, u64);

impl fmt::Display for Messages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            1 => write!(f, "message {}", self.0),
            count => write!(f, "{count} messages starting at {}", self.0),
        }
    }
}

/// Notices that nobody has taken yet.
#[derive(Debug, Default)]
pub(crate) struct Notices {
    queue: Vec<Notice>,
    dropped: u64,
}

impl Notices {
    pub(crate) fn push(&mut self, notice: Notice) {
        if self.queue.len() < MAX_NOTICES {
            self.queue.push(notice);
        } else {
            self.dropped += if let Notice::Dropped { count } = notice { count } else { 1 };
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Notice> {
        let Self { mut queue, dropped: count } = std::mem::take(self);
        queue.extend((count > 0).then_some(Notice::Dropped { count }));
        queue
    }
}

/// Logs an inbox's notices at a bounded rate, and keeps them for the application.
#[derive(Debug, Default)]
pub(crate) struct NoticeLog {
    pub kept: Notices,
    period_start: Tick,
    /// Forgeries are counted apart, so that no flood of lesser notices can hide one.
    forgeries: u64,
    others: u64,
}

impl NoticeLog {
    pub(crate) fn push(&mut self, now: Tick, inbox: &Address, notice: Notice) {
        if self.period_start + LOG_PERIOD <= now {
            self.period_start = now;
            self.forgeries = 0;
            self.others = 0;
        }
        let count = match notice {
            Notice::Forged { .. } => &mut self.forgeries,
            _ => &mut self.others,
        };
        *count += 1;
        if *count <= MAX_LOGGED {
            notice.log(inbox);
        } else if *count == MAX_LOGGED + 1 {
            tracing::warn!("{inbox}: more notices follow, too fast to log");
        }
        self.kept.push(notice);
    }
}
