//! What waits at the relays, and how that has changed while the console ran.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use antidote::Mutex;
use mirrornet_agent::{Agent, Listing, Presence, Queue, RelayAnswer};
use mirrornet_common::{Address, AddressExt, Figure, Name};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    agents::is_served,
    history::{History, Sample},
    paging::{Page, Selection},
    reading::{Outcome, Subject, millis, now},
};

const PAGE_SIZE: usize = 50;
/// How many queues of each kind of trouble the overview names.
const TROUBLES: usize = 4;
/// How many queues have a history. They are the first in the list.
const MAX_HISTORIES: usize = 1000;
/// How long such a queue stays in the list once it is empty, in milliseconds.
const LINGER: u64 = 5 * 60 * 1000;

type Key = (Address, Name);

pub(crate) struct Queues {
    agent: Arc<Agent>,
    histories: Mutex<Histories>,
}

#[derive(Default)]
struct Histories {
    total: History,
    /// Each with the time when its queue last held anything.
    each: BTreeMap<Key, (History, u64)>,
}

pub(crate) struct Waiting {
    /// Full queues come first, and then the deepest.
    pub rows: Vec<Row>,
    /// Whether there are no others.
    pub is_complete: bool,
    relays: Vec<RelayAnswer>,
}

pub(crate) struct Row {
    pub key: Key,
    pub messages: Amount,
    bytes: Amount,
    oldest: Option<u64>,
    /// The limit that it has reached.
    pub full: Option<String>,
    differs: Vec<String>,
}

/// A number that an honest relay reports or exceeds. The other bound could be a liar's.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Amount {
    at_least: u64,
    is_exact: bool,
}

impl Subject for Queues {
    type Value = Waiting;

    const IS_RECORDED: bool = true;

    async fn read(&self) -> Outcome<Waiting> {
        let listing = self.agent.queues(None).await;
        let mut histories = self.histories.lock();
        let listing = listing.inspect_err(|_| histories.record_break(now()));
        let Listing { rows, complete, relays, .. } = listing.map_err(|it| it.to_string())?;
        let mut rows: Vec<Row> = rows.into_iter().map(Row::from).collect();
        rows.extend(histories.emptied(&rows, complete, now()));
        rows.sort_by_key(|row| (row.full.is_none(), Reverse(row.messages.at_least)));
        let waiting = Waiting { rows, is_complete: complete, relays };
        histories.record(&waiting, now());
        Ok(waiting)
    }
}

impl Queues {
    pub(crate) fn new(agent: Arc<Agent>) -> Self {
        Self { agent, histories: Mutex::default() }
    }

    pub(crate) fn page(
        &self,
        waiting: &Waiting,
        agents: Option<&Listing<Presence>>,
        wanted: &Selection,
    ) -> Page<Value> {
        let histories = self.histories.lock();
        wanted.page(&waiting.rows, PAGE_SIZE, |row| row.text()).map(|row| {
            let mut shown = row.shown(agents);
            shown["history"] = json!(histories.each.get(&row.key).map(|(history, _)| history));
            shown
        })
    }

    pub(crate) fn totals(&self, waiting: &Waiting, agents: Option<&Listing<Presence>>) -> Value {
        let first = |is_wanted: &dyn Fn(&Row) -> bool| {
            let rows = waiting.rows.iter().filter(|row| is_wanted(row));
            Selection::default().page(rows, TROUBLES, |row| row.text()).map(|row| row.shown(agents))
        };
        let is_unserved = |row: &Row| {
            row.messages.at_least > 0
                && row.full.is_none()
                && !row.is_dead_letters()
                && is_served(agents, &row.key.0) == Some(false)
        };
        json!({
            "messages": waiting.messages(),
            "queues": waiting.rows.iter().filter(|row| row.messages.at_least > 0).count(),
            "oldest": waiting.oldest(),
            "history": self.histories.lock().total,
            "is_complete": waiting.is_complete,
            "relays": waiting.relays,
            "full": first(&|row| row.full.is_some()),
            "unserved": first(&is_unserved),
        })
    }
}

impl Histories {
    /// A row for each queue that has lately dropped out of the relays' list.
    fn emptied(&self, rows: &[Row], is_complete: bool, now: u64) -> Vec<Row> {
        let listed: BTreeSet<&Key> = rows.iter().map(|row| &row.key).collect();
        let none = Amount::zero(is_complete);
        let recent = self.each.iter().filter(|(_, (_, seen))| now.saturating_sub(*seen) < LINGER);
        let row = |key: &Key| Row {
            key: key.clone(),
            messages: none,
            bytes: none,
            oldest: None,
            full: None,
            differs: Vec::new(),
        };
        recent.map(|(key, _)| key).filter(|key| !listed.contains(key)).map(row).collect()
    }

    fn record(&mut self, waiting: &Waiting, now: u64) {
        self.total.push(sample(now, waiting.messages(), waiting.oldest()));
        let mut earlier = mem::take(&mut self.each);
        for row in waiting.rows.iter().take(MAX_HISTORIES) {
            let (mut history, seen) = earlier.remove(&row.key).unwrap_or_default();
            history.push(sample(now, row.messages, row.oldest));
            let seen = if row.messages.at_least > 0 { now } else { seen };
            self.each.insert(row.key.clone(), (history, seen));
        }
    }

    fn record_break(&mut self, now: u64) {
        let each = self.each.values_mut().map(|(history, _)| history);
        each.chain([&mut self.total]).for_each(|history| history.push(Sample::unknown(now)));
    }
}

fn sample(at: u64, messages: Amount, oldest: Option<u64>) -> Sample {
    let messages = (messages.is_exact || messages.at_least > 0).then_some(messages.at_least);
    let age = oldest.map(|sent| at.saturating_sub(sent));
    Sample { at, messages, age: if messages == Some(0) { Some(0) } else { age } }
}

impl Waiting {
    fn messages(&self) -> Amount {
        self.rows.iter().fold(Amount::zero(self.is_complete), |sum, row| sum.plus(row.messages))
    }

    fn oldest(&self) -> Option<u64> {
        self.rows.iter().filter_map(|row| row.oldest).min()
    }
}

impl Row {
    fn is_dead_letters(&self) -> bool {
        let (to, from) = &self.key;
        to.is_dead_letters() && to.agent == *from
    }

    fn text(&self) -> String {
        format!("{} {}", self.key.1, self.key.0)
    }

    fn shown(&self, agents: Option<&Listing<Presence>>) -> Value {
        let (to, from) = &self.key;
        json!({
            "to": to.to_string(),
            "from": from.as_str(),
            "messages": self.messages,
            "bytes": self.bytes,
            "oldest": self.oldest,
            "full": self.full,
            "is_served": is_served(agents, to),
            "is_dead_letters": self.is_dead_letters(),
            "differs": self.differs,
        })
    }
}

impl From<Queue> for Row {
    fn from(queue: Queue) -> Self {
        Self {
            key: (queue.to, queue.from),
            messages: queue.messages.into(),
            bytes: queue.bytes.into(),
            oldest: queue.oldest.map(millis),
            full: queue.full.map(|limit| limit.to_string()),
            differs: queue.differs.iter().map(Name::to_string).collect(),
        }
    }
}

impl Amount {
    pub(crate) fn zero(is_exact: bool) -> Self {
        Self { at_least: 0, is_exact }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let at_least = self.at_least.saturating_add(other.at_least);
        Self { at_least, is_exact: self.is_exact && other.is_exact }
    }
}

impl From<Figure> for Amount {
    fn from(figure: Figure) -> Self {
        Self { at_least: figure.at_least, is_exact: figure.value().is_some() }
    }
}
