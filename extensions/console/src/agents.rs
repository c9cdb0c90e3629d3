//! Which agents are running, what each serves, and what keeps its mail from being sent.

use std::{collections::BTreeSet, sync::Arc};

use mirrornet_agent::{Agent, AgentExt, Listing, Presence};
use mirrornet_common::{Address, AddressExt, Name};
use serde_json::{Value, json};

use crate::{
    paging::{Page, Selection},
    queues::{Amount, Row, Waiting},
    reading::{Outcome, Subject},
};

const PAGE_SIZE: usize = 50;
/// How many are sent of an agent's inboxes, of its full queues and of the names in a rule.
const MAX_NAMED: usize = 12;

pub(crate) struct Agents(pub Arc<Agent>);

impl Subject for Agents {
    type Value = Listing<Presence>;

    async fn read(&self) -> Outcome<Listing<Presence>> {
        let mut listing = self.0.who().await.map_err(|error| error.to_string())?;
        listing.rows.sort_by(|a, b| a.agent.cmp(&b.agent));
        Ok(listing)
    }
}

impl Agents {
    pub(crate) fn page(
        &self,
        agents: &Listing<Presence>,
        waiting: Option<&Waiting>,
        wanted: &Selection,
    ) -> Page<Value> {
        let current = self.0.registry().current();
        let policy = &current.deployment.network().policy;
        let text = |it: &&Presence| {
            served(it).fold(it.agent.to_string(), |text, (to, _)| format!("{text} {to}"))
        };
        wanted.page(&agents.rows, PAGE_SIZE, text).map(|presence| {
            let name = &presence.agent;
            let rows = waiting.iter().flat_map(|waiting| &waiting.rows);
            let full = rows.filter(|row| row.full.is_some() && row.key.1 == *name);
            let consumed = |(to, consumers): (Address, u64)| (to.to_string(), consumers);
            let rules = policy.rules(name);
            let named = |names: &BTreeSet<Name>| some(names.iter().map(Name::as_str));
            json!({
                "name": name.as_str(),
                "online": presence.online,
                "serves": some(served(presence).map(consumed)),
                "is_complete": presence.complete,
                "waiting": waiting.map(|it| total(it, |row| row.key.0.agent == *name)),
                "sent": waiting.map(|it| total(it, |row| row.key.1 == *name)),
                "refused_at": some(full.map(|row| row.key.0.to_string())),
                "may_send_to": rules.may_send_to.as_ref().map(named),
                "may_receive_from": rules.may_receive_from.as_ref().map(named),
                "differs": presence.differs.iter().map(Name::as_str).collect::<Value>(),
            })
        })
    }
}

pub(crate) fn totals(agents: &Listing<Presence>) -> Value {
    let count = |state| agents.rows.iter().filter(|it| it.online == state).count();
    json!({
        "online": count(Some(true)),
        "unknown": count(None),
        "total": agents.rows.len(),
        "is_complete": agents.complete,
        "relays": agents.relays,
    })
}

/// Whether an address has a consumer, if that is known.
pub(crate) fn is_served(agents: Option<&Listing<Presence>>, to: &Address) -> Option<bool> {
    let rows = &agents?.rows;
    let presence = &rows[rows.binary_search_by(|it| it.agent.cmp(&to.agent)).ok()?];
    let is_served = presence.inboxes.contains_key(&to.inbox);
    (is_served || (presence.complete && presence.online.is_some())).then_some(is_served)
}

/// Each address with its number of consumers. A console reads dead letters, and does not serve them.
fn served(presence: &Presence) -> impl Iterator<Item = (Address, u64)> {
    let address =
        |inbox: &Option<Name>| Address { agent: presence.agent.clone(), inbox: inbox.clone() };
    let all = presence.inboxes.iter().map(move |(inbox, &consumers)| (address(inbox), consumers));
    all.filter(|(to, _)| !to.is_dead_letters())
}

fn total(waiting: &Waiting, is_counted: impl Fn(&Row) -> bool) -> Amount {
    let counted = waiting.rows.iter().filter(|row| is_counted(row));
    counted.fold(Amount::zero(waiting.is_complete), |sum, row| sum.plus(row.messages))
}

/// The first few, and how many there are.
fn some<T: serde::Serialize>(mut all: impl Iterator<Item = T>) -> Value {
    let first: Vec<T> = all.by_ref().take(MAX_NAMED).collect();
    json!({ "count": first.len() + all.count(), "first": first })
}
