//! Puts the relays' answers together, and finds those that contradict the rest.
//!
//! Every number is a [`Figure`], for which a list that lacks a row says zero. A row is shown only if
//! t+1 relays of its recipient's home have it, so no minority can make one up.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use mirrornet_common::{
    Address, Figure, MessageId, Name, Network, RelayIndex,
    frame::{
        backlog::Mailbox,
        query::{Depth, Fate, MAX_LISTED_INBOXES, Page},
    },
};

use super::{
    answers::{Answers, Rows},
    differences::{Claim, Comparison, Differences, Subject},
    results::{Listing, MessageState, Presence, Queue, Trace, system_time},
};

/// The most queues from one sender, and inboxes of one agent, that are shown. Lists are cut a little
/// later than that, since each relay's may be cut at another place.
const MAX_SHOWN_QUEUES: usize = 20_000;
const MAX_KEPT_QUEUES: usize = MAX_SHOWN_QUEUES + 500;
const MAX_SHOWN_INBOXES: usize = MAX_LISTED_INBOXES - 24;

/// How many of each sender's queues a relay has listed so far. One sender cannot crowd out the rest.
#[derive(Default)]
pub(super) struct SenderLimit(BTreeMap<Name, usize>);

impl SenderLimit {
    pub(super) fn apply<Cursor>(
        &mut self,
        mut page: Page<(Mailbox, Depth), Cursor>,
    ) -> Page<(Mailbox, Depth), Cursor> {
        page.rows.retain(|(mailbox, _)| {
            let listed = self.0.entry(mailbox.from.clone()).or_default();
            *listed += 1;
            *listed <= MAX_KEPT_QUEUES
        });
        page
    }
}

/// What the relays of one home say of one row, by their indices. One that says nothing has `None`.
struct Row<'a, V> {
    home: &'a Network,
    answers: Vec<Option<Option<V>>>,
}

/// The queues that `concerns` picks by their address and sender.
pub(super) fn queues(
    answers: &Answers<Rows<Mailbox, Depth>>,
    concerns: impl Fn(&Address, &Name) -> bool,
) -> Comparison<Listing<Queue>> {
    let mut differences = Differences::default();
    let mut rows = Vec::new();
    let mut complete = answers.has_majorities(|list| list.cut_at.is_none());
    let mut is_decided = true;
    let mut shown: BTreeMap<&Name, usize> = BTreeMap::new();
    for mailbox in keys(answers).into_iter().filter(|it| concerns(&it.to, &it.from)) {
        let shown = shown.entry(&mailbox.from).or_default();
        if *shown == MAX_SHOWN_QUEUES {
            complete = false;
            continue;
        }
        let Some(row) = Row::of(answers, &mailbox.to.agent, mailbox) else { continue };
        let depth = |it: Option<Depth>| it.unwrap_or_default();
        let (Some(messages), Some(bytes), Some(oldest)) = (
            row.figure(|it| depth(it).messages),
            row.figure(|it| depth(it).bytes),
            row.figure(|it| depth(it).oldest.map(Reverse)),
        ) else {
            continue;
        };
        let full = row.home.sets().agreed(|relay| row.answers[relay]??.full);
        let oldest = oldest.value().flatten().map(|Reverse(oldest)| oldest);
        is_decided &= messages.value().is_some() && bytes.value().is_some();
        let agreed =
            Depth { messages: messages.at_least, bytes: bytes.at_least, oldest, full: None };
        for (relay, said) in row.given().filter(|_| messages.value().is_some()) {
            let said = Depth { full: None, ..depth(said) };
            differences.note(
                relay,
                || Subject::Queue(mailbox.clone()),
                Claim::Depth(said),
                Claim::Depth(agreed),
            );
        }
        if messages.at_least == 0 && full.is_none() {
            complete &= messages.at_most == 0;
            continue;
        }
        *shown += 1;
        let Mailbox { to, from } = mailbox.clone();
        let oldest = oldest.map(system_time);
        rows.push(Queue { to, from, messages, bytes, oldest, full, differs: Vec::new() });
    }
    let result = Listing { rows, complete, relays: answers.relays() };
    Comparison { result, is_decided, differences }
}

/// Each agent of `network` whose presence `asker` may know.
pub(super) fn presence(
    answers: &Answers<Rows<Address, u64>>,
    asker: &Name,
    network: &Network,
) -> Comparison<Listing<Presence>> {
    let shown = network.agents.iter().filter(|agent| network.policy.shows_presence(asker, agent));
    let is_listed_whole = |agent: &Name| {
        let goes_past =
            |list: &Rows<Address, u64>| list.cut_at.as_ref().is_none_or(|last| *agent < last.agent);
        answers.home_of(agent).is_some_and(|home| answers.has_majorities_in(home, goes_past))
    };
    let unknown = |agent: &Name| Presence {
        agent: agent.clone(),
        online: None,
        inboxes: BTreeMap::new(),
        complete: is_listed_whole(agent),
        differs: Vec::new(),
    };
    let mut agents: BTreeMap<_, _> = shown.map(|agent| (agent, unknown(agent))).collect();
    let own: Vec<Address> = agents.keys().map(|&agent| agent.clone().into()).collect();
    let mut differences = Differences::default();
    let mut is_decided = true;
    let mut addresses = keys(answers);
    addresses.extend(&own);
    for address in addresses {
        let Some(presence) = agents.get_mut(&address.agent) else { continue };
        if presence.inboxes.len() == MAX_SHOWN_INBOXES {
            presence.complete = false;
            continue;
        }
        let Some(row) = Row::of(answers, &address.agent, address) else { continue };
        let Some(consumers) = row.figure(|it| it) else { continue };
        let Figure { at_least, at_most } = consumers;
        if address.inbox.is_none() {
            presence.online =
                (at_least.is_some() == at_most.is_some()).then_some(at_least.is_some());
        }
        if let Some(count @ 1..) = at_least {
            presence.inboxes.insert(address.inbox.clone(), count);
        }
        presence.complete &= at_least.unwrap_or(0) == at_most.unwrap_or(0);
        is_decided &= at_least == at_most;
        // The asker's own links come up one by one, so the relays may well differ on it.
        for (relay, said) in row.given().filter(|_| at_least == at_most && address.agent != *asker)
        {
            let subject = || Subject::Address(address.clone());
            differences.note(relay, subject, Claim::Consumers(said), Claim::Consumers(at_least));
        }
    }
    let complete = agents.values().all(|presence| presence.complete);
    let result =
        Listing { rows: agents.into_values().collect(), complete, relays: answers.relays() };
    Comparison { result, is_decided, differences }
}

/// A fate counts only from the home of the address that it names.
pub(super) fn fate(
    answers: &Answers<Option<(Address, Fate)>>,
    id: &MessageId,
) -> Comparison<Trace> {
    let said = |home: &Network, relay| {
        let (to, fate) = answers.of(home, relay)?.as_ref()?;
        home.elsewhere(&to.agent).is_none().then_some((fate, to))
    };
    let agreed =
        answers.homes.iter().filter_map(|home| home.sets().agreed(|relay| said(home, relay))).max();
    let claim = |said: Option<(&Fate, &Address)>| {
        Claim::Fate(said.map(|(fate, to)| (to.clone(), fate.clone())))
    };
    let is_denied = answers.has_majorities(Option::is_none);
    let mut differences = Differences::default();
    for home in answers.homes.iter().filter(|_| agreed.is_some() || is_denied) {
        // A relay that knows nothing of it has merely restarted, and one that missed its purge has
        // heard of that as a rejection.
        let is_purged = matches!(agreed, Some((Fate::Purged(_), _)));
        let is_excused =
            |relay| said(home, relay).is_none_or(|(fate, _)| is_purged && *fate == Fate::Rejected);
        for relay in home.sets().members().iter().filter(|&relay| !is_excused(relay)) {
            differences.note(
                &home.relays[relay],
                || Subject::Message,
                claim(said(home, relay)),
                claim(agreed),
            );
        }
    }
    let mut trace = Trace {
        id: id.clone(),
        state: MessageState::Unknown,
        to: agreed.map(|(_, to)| to.clone()),
        sent_at: None,
        expires_at: None,
        purged_by: None,
        relays: answers.relays(),
    };
    trace.state = match agreed.map(|(fate, _)| fate) {
        Some(&Fate::Waiting { sent_at, expires_at }) => {
            trace.sent_at = Some(system_time(sent_at));
            trace.expires_at = Some(system_time(expires_at));
            MessageState::Waiting
        }
        Some(Fate::Purged(by)) => {
            trace.purged_by = Some(by.clone());
            MessageState::Rejected
        }
        Some(Fate::Delivered) => MessageState::Delivered,
        Some(Fate::Rejected) => MessageState::Rejected,
        Some(Fate::Expired) => MessageState::Expired,
        Some(Fate::Settled) | None => MessageState::Unknown,
    };
    Comparison { result: trace, is_decided: agreed.is_some() || is_denied, differences }
}

/// Every key that any relay lists.
fn keys<K: Ord, V>(answers: &Answers<Rows<K, V>>) -> BTreeSet<&K> {
    answers.by_relay.values().flatten().flat_map(|list| list.rows.keys()).collect()
}

impl<'a, V: Copy> Row<'a, V> {
    /// `None` if the agent's home was not asked.
    fn of<K: Ord>(answers: &'a Answers<Rows<K, V>>, agent: &Name, key: &K) -> Option<Self> {
        let home = answers.home_of(agent)?;
        let mut row = Self { home, answers: vec![None; home.relays.len()] };
        for relay in home.sets().members().iter() {
            row.answers[relay] = answers.of(home, relay).and_then(|list| list.get(key));
        }
        Some(row)
    }

    fn figure<T: Ord + Copy>(&self, field: impl Fn(Option<V>) -> T) -> Option<Figure<T>> {
        self.home.sets().figure(|relay| self.answers[relay].map(&field))
    }

    /// What each relay says that ought to agree with the rest. While two sets are in force, those
    /// are the relays that are in both: the others have had only some of the mail.
    fn given(&self) -> impl Iterator<Item = (&'a Name, Option<V>)> {
        let home = self.home;
        let is_in_each =
            move |&relay: &RelayIndex| home.sets().iter().all(|set| set.members().contains(relay));
        let relays = home.sets().members().iter().filter(is_in_each);
        relays.filter_map(move |relay| Some((&home.relays[relay], self.answers[relay]?)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// The answers of the first relays of five. The rest give none.
    fn answers<K: Ord + Clone, V>(lists: Vec<Vec<(K, V)>>) -> Answers<Rows<K, V>> {
        let home = Arc::new(Network::numbered("test", 5, &["bob", "eve", "zoe"]).unwrap());
        let lists = lists.into_iter().map(|rows| Ok(Page { rows, next: None }));
        Answers {
            by_relay: home.relay_keys.iter().copied().zip(lists).collect(),
            homes: vec![home],
        }
        .indexed()
    }

    fn who(lists: Vec<Vec<(Address, u64)>>) -> Listing<Presence> {
        let answers = answers(lists);
        presence(&answers, &"zoe".parse().unwrap(), &answers.homes[0]).result
    }

    #[test]
    fn a_number_of_consumers_that_is_only_a_bound_leaves_only_its_row_incomplete() {
        let said = |counts: [u64; 4]| {
            let list = |it| vec![("bob".parse().unwrap(), it), ("eve".parse().unwrap(), 2)];
            let agents = who(counts.map(list).into());
            [agents.complete, agents.rows[0].complete, agents.rows[1].complete]
        };
        assert_eq!(said([2, 2, 5, 5]), [false, false, true]);
        assert_eq!(said([2, 5, 5, 5]), [true; 3]);
    }

    #[test]
    fn lists_that_are_cut_short_leave_the_agents_before_the_cut_complete() {
        let mut answers = answers(vec![vec![("eve".parse().unwrap(), 1)]; 3]);
        for list in answers.by_relay.values_mut().flatten() {
            list.cut_at = "eve".parse().ok();
        }
        let agents = presence(&answers, &"zoe".parse().unwrap(), &answers.homes[0]).result;
        let complete: Vec<_> = agents.rows.iter().map(|row| row.complete).collect();
        assert_eq!(complete, [true, false, false]);
    }

    #[test]
    fn an_agent_with_too_many_inboxes_or_queues_hides_only_its_own() {
        let crowd = |count| (0..count).map(|n| format!("eve/{n:05}").parse::<Address>().unwrap());
        let zoe: Address = "zoe".parse().unwrap();
        let served = crowd(MAX_LISTED_INBOXES).chain([zoe.clone()]).map(|it| (it, 1));
        let agents = who(vec![served.collect(); 3]);
        assert_eq!((agents.complete, agents.rows[2].online), (false, Some(true)));

        let depth = Depth { messages: 1, ..Depth::default() };
        let from = |name: &str, to| (Mailbox { to, from: name.parse().unwrap() }, depth);
        let rows = crowd(25_000).map(|to| from("eve", to)).chain([from("bob", zoe)]).collect();
        let kept = SenderLimit::default().apply(Page::<_, ()> { rows, next: None }).rows;
        assert_eq!(kept.len(), MAX_KEPT_QUEUES + 1);
        let listed = queues(&answers(vec![kept; 3]), |_, _| true).result;
        assert_eq!((listed.complete, listed.rows.len()), (false, MAX_SHOWN_QUEUES + 1));
        assert_eq!(listed.rows[MAX_SHOWN_QUEUES].from, "bob");
    }
}
