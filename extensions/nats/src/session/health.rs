//! Decides when a connection is given up, so that another node is tried.

use std::time::Duration;

use mirrornet_common::{Name, Tick};
use mirrornet_transport::{Cause, Outage};

use crate::api::{ApiError, NO_RESPONDERS, status_text};

/// How often the agent asks whether its mailbox has a leader, and clears out what has expired.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long the mailbox may go without a leader. An election takes up to 9 s.
const LEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// The same for a new connection, which needs a leader for its receipts too.
const OPEN_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a connection lasts with nothing heard.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Health {
    /// When the node last sent anything.
    pub heard_at: Tick,
    /// When `check` was last called, which it is several times a second.
    ran_at: Tick,
    leader_deadline: Tick,
    check_at: Tick,
    /// Why the agent's streams last failed to answer, and whether waiting is of no use.
    problem: Option<(String, bool)>,
}

impl Health {
    pub(super) fn new(now: Tick) -> Self {
        let leader_deadline = now + OPEN_TIMEOUT;
        let check_at = now + CHECK_INTERVAL;
        Self { heard_at: now, ran_at: now, leader_deadline, check_at, problem: None }
    }

    pub(super) fn handle_leader(&mut self, now: Tick) {
        self.problem = None;
        self.leader_deadline = now + LEADER_TIMEOUT;
    }

    /// Takes the status that came in place of a stream's state.
    pub(super) fn handle_status(&mut self, status: u16) {
        let text = match status {
            NO_RESPONDERS => {
                "the node does not pass this agent's requests on: reload it again".into()
            }
            _ => status_text(status),
        };
        self.problem = Some((text, false));
    }

    /// Takes the error, if any, of an answer that shows no leader.
    pub(super) fn handle_error(&mut self, error: Option<ApiError>) {
        self.problem = error.map(|error| match error.err_code {
            ApiError::NO_STREAM => ("`mirror nats setup` has not been run".into(), true),
            _ => (error.text(), false),
        });
    }

    /// Fails if the connection is no longer worth keeping.
    pub(super) fn check(&mut self, now: Tick, me: &Name, is_open: bool) -> Result<(), Outage> {
        if std::mem::replace(&mut self.ran_at, now) + IDLE_TIMEOUT < now {
            return Err(Outage::new(Cause::Lost, "was left while this process was paused"));
        }
        if self.heard_at + IDLE_TIMEOUT < now {
            return Err(Outage::new(Cause::Lost, "stopped answering"));
        }
        let (why, is_lasting) = self.problem.clone().unwrap_or(("it has no leader".into(), false));
        if self.leader_deadline < now || is_lasting && !is_open {
            return Err(Outage::new(Cause::Other, format!("cannot serve {me}: {why}")));
        }
        Ok(())
    }

    /// Says, once in each `CHECK_INTERVAL`, that the periodic work is due.
    pub(super) fn poll_periodic_check(&mut self, now: Tick) -> bool {
        let is_due = self.check_at <= now;
        if is_due {
            self.check_at = now + CHECK_INTERVAL;
        }
        is_due
    }
}
