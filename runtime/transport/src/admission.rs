//! Whom a relay lets in, and the log of whom it does not.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    future::pending,
    mem,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use mirrornet_common::{
    Name, Network, PublicKey, SoftwareClaim, Tick, Timestamp,
    frame::{Code, Hello, Reason},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Census, ConnId, Roll, now};

/// At most this many refusals are logged in each period.
const LOG_BURST: u64 = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Admission {
    pub roll: watch::Receiver<Arc<Roll>>,
    pub census: Census,
    seats: Mutex<Seats>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Seats {
    last_id: ConnId,
    taken: u64,
    by_agent: HashMap<Name, u64>,
    /// The new key of each agent that has previous ones, once it has connected with it.
    changed_over: HashMap<Name, PublicKey>,
}

impl Seats {
    /// Refuses a previous key once its agent has been seen to have the one that replaced it.
    fn check_key(&mut self, roll: &Roll, agent: &Name, key: PublicKey) -> Result<(), Reason> {
        let Some(keys) = roll.network.keys.get(agent).filter(|keys| !keys.previous.is_empty())
        else {
            self.changed_over.remove(agent);
            return Ok(());
        };
        if key == keys.current {
            self.changed_over.insert(agent.clone(), key);
        } else if self.changed_over.get(agent) == Some(&keys.current) {
            let text = format!("{agent}'s previous key {key} is over: it has used its new one");
            return Err(Reason::new(Code::UNLISTED_KEY, text));
        }
        Ok(())
    }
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
    key: PublicKey,
    claim: SoftwareClaim,
    admission: &'a Admission,
}

impl Admission {
    pub fn new(network: Arc<Network>, agent_keys: BTreeMap<PublicKey, Name>) -> Self {
        let (_, roll) = watch::channel(Arc::new(Roll::new(network, agent_keys)));
        Self { roll, census: Census::default(), seats: Mutex::default(), log: Mutex::default() }
    }

    pub fn roll(&self) -> Arc<Roll> {
        self.roll.borrow().clone()
    }

    /// A reason's text follows "refused the connection: ", so "it" is the relay.
    pub fn admit(
        &self,
        key: PublicKey,
        hello: &Hello,
        claim: &SoftwareClaim,
    ) -> Result<Seat<'_>, Reason> {
        let roll = self.roll();
        let limits = &roll.network.limits;
        if hello.network != roll.network.id {
            let text = "it serves another network; compare the names in the two topologies";
            return Err(Reason::new(Code::NETWORK, text));
        }
        let agent = roll.agent(key, claim, now().wall)?;
        check_clock(agent, hello.clock, limits.max_skew)?;
        let seats = &mut *self.seats.lock();
        seats.check_key(&roll, agent, key)?;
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
        Ok(Seat {
            id: seats.last_id,
            agent: agent.clone(),
            key,
            claim: claim.clone(),
            admission: self,
        })
    }

    /// Counts a refusal, and logs it unless there have been too many. One in the handshake has no
    /// `code`. `why` must be safe to print.
    pub fn log_refusal(&self, peer: SocketAddr, code: Option<Code>, why: impl Display) {
        self.census.note_refusal(code);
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
        tracing::warn!(event = "refused", %peer, "the relay refused {peer}: {why}");
    }
}

impl Seat<'_> {
    /// Waits for a roll that would not have admitted this connection, and gives its reason.
    pub async fn forfeited(&self) -> Reason {
        let mut rolls = self.admission.roll.clone();
        loop {
            let roll = rolls.borrow_and_update().clone();
            if let Some(reason) = roll.objection(&self.agent, self.key, &self.claim, now().wall) {
                return reason;
            }
            if rolls.changed().await.is_err() {
                return pending().await;
            }
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut seats = self.admission.seats.lock();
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

/// The relay's clock minus the agent's in milliseconds, from the words of [`check_clock`].
pub(crate) fn stated_offset(text: &str) -> Option<i64> {
    let (stated, _) = text.split_once("'s clock is ")?.1.split_once(" the relay's")?;
    let (offset, sign) = match stated.strip_suffix(" ahead of") {
        Some(offset) => (offset, -1),
        None => (stated.strip_suffix(" behind")?, 1),
    };
    Some(sign * i64::try_from(humantime::parse_duration(offset).ok()?.as_millis()).ok()?)
}
