//! Whom a relay lets in, and the log of whom it does not.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    mem,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Name, Network, PublicKey, Tick, Timestamp,
    frame::{Code, Hello, Reason},
};
use parking_lot::Mutex;

use crate::{ConnId, now};

/// At most this many refusals are logged in each period.
const LOG_BURST: u64 = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Admission {
    pub network: Arc<Network>,
    agent_keys: BTreeMap<PublicKey, Name>,
    seats: Mutex<Seats>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Seats {
    last_id: ConnId,
    taken: u64,
    by_agent: HashMap<Name, u64>,
}

#[derive(Default)]
struct Log {
    period_end: Tick,
    logged: u64,
    skipped: u64,
}

/// One connection's share of the limits, given back when it is dropped.
pub(crate) struct Seat<'a> {
    pub id: ConnId,
    pub agent: Name,
    seats: &'a Mutex<Seats>,
}

impl Admission {
    pub fn new(network: Arc<Network>, agent_keys: BTreeMap<PublicKey, Name>) -> Self {
        Self { network, agent_keys, seats: Mutex::default(), log: Mutex::default() }
    }

    /// A reason's text follows "refused the connection: ", so "it" is the relay.
    pub fn admit(&self, key: PublicKey, hello: &Hello) -> Result<Seat<'_>, Reason> {
        if hello.network != self.network.id {
            let text = "it serves another network; compare the names in the two topologies";
            return Err(Reason::new(Code::NETWORK, text));
        }
        let Some(agent) = self.agent_keys.get(&key) else {
            let text = format!("its topology does not list the key {key}");
            return Err(Reason::new(Code::UNLISTED_KEY, text));
        };
        check_clock(agent, hello.clock, self.network.limits.max_skew)?;
        self.seat(agent)
    }

    fn seat(&self, agent: &Name) -> Result<Seat<'_>, Reason> {
        let limits = &self.network.limits;
        let seats = &mut *self.seats.lock();
        let held = seats.by_agent.entry(agent.clone()).or_default();
        if *held >= limits.agent_connections {
            let text = format!("{agent} has reached limits.agent_connections, which is {held}");
            return Err(Reason::new(Code::CONNECTIONS, text));
        }
        if seats.taken >= limits.connections {
            let text = format!("it has reached limits.connections, which is {}", seats.taken);
            return Err(Reason::new(Code::CONNECTIONS, text));
        }
        *held += 1;
        seats.taken += 1;
        seats.last_id += 1;
        Ok(Seat { id: seats.last_id, agent: agent.clone(), seats: &self.seats })
    }

    /// Logs a refusal, unless there have been too many. `why` must be safe to print.
    pub fn log_refusal(&self, peer: SocketAddr, why: impl Display) {
        let tick = now().tick;
        let mut log = self.log.lock();
        if tick >= log.period_end {
            (log.period_end, log.logged) = (tick + LOG_PERIOD, 0);
        }
        if log.logged == LOG_BURST {
            log.skipped += 1;
            return;
        }
        log.logged += 1;
        let skipped = mem::take(&mut log.skipped);
        drop(log);
        if skipped > 0 {
            tracing::warn!("{skipped} more refusals were not logged");
        }
        tracing::warn!("the relay refused {peer}: {why}");
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut seats = self.seats.lock();
        seats.taken -= 1;
        if let Some(held) = seats.by_agent.get_mut(&self.agent) {
            *held -= 1;
        }
    }
}

fn check_clock(agent: &Name, theirs: Timestamp, max_skew: Duration) -> Result<(), Reason> {
    let ours = now().wall;
    let (offset, direction) = match theirs > ours {
        true => (theirs.since(ours), "ahead of"),
        false => (ours.since(theirs), "behind"),
    };
    if offset <= max_skew {
        return Ok(());
    }
    let offset = Duration::from_secs((offset + Duration::from_millis(500)).as_secs());
    let [offset, max_skew] = [offset, max_skew].map(humantime::format_duration);
    let text = format!(
        "{agent}'s clock is {offset} {direction} the relay's, and limits.max_skew is {max_skew}; \
         set whichever clock is wrong"
    );
    Err(Reason::new(Code::CLOCK, text))
}
