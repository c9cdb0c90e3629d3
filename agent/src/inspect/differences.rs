//! Tells a relay that contradicts the majority from one that is a moment behind it.
//!
//! A relay is said to differ only if it does so in two looks in a row. On a queue that moves between
//! the two, it must also be further off than that movement explains.

use std::collections::BTreeMap;

use mirrornet_common::{
    Address, Name,
    frame::{
        backlog::Mailbox,
        query::{Depth, Fate},
    },
    header::MAX_COUNT,
};
use mirrornet_topology::wording;

use super::results::{Listing, Presence, Queue, RelayAnswer, Trace};

/// What one look at the relays has found.
pub(super) struct Comparison<R> {
    pub result: R,
    /// Whether enough relays agree on all of it.
    pub is_decided: bool,
    pub differences: Differences,
}

/// For each relay and subject, what the relay says and then what the majority does.
#[derive(Default)]
pub(super) struct Differences(BTreeMap<Name, BTreeMap<Subject, (Claim, Claim)>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Queue(Mailbox),
    Address(Address),
    Message,
}

#[derive(PartialEq, Eq)]
pub(super) enum Claim {
    Depth(Depth),
    /// `None` for an agent that is offline, or an inbox that nobody reads.
    Consumers(Option<u64>),
    Fate(Option<(Address, Fate)>),
}

/// A result that can show which relays differ.
pub(super) trait Compared {
    fn relays(&mut self) -> &mut [RelayAnswer];

    /// The relays that differ on the row for a subject, if it has one.
    fn differing_on(&mut self, _: &Subject) -> Option<&mut Vec<Name>> {
        None
    }
}

impl Differences {
    pub(super) fn note(
        &mut self,
        relay: &Name,
        subject: impl FnOnce() -> Subject,
        said: Claim,
        agreed: Claim,
    ) {
        if said != agreed {
            self.0.entry(relay.clone()).or_default().insert(subject(), (said, agreed));
        }
    }
}

impl<R: Compared> Comparison<R> {
    pub(super) fn is_unanimous(&self) -> bool {
        self.is_decided && self.differences.0.is_empty()
    }

    /// The result, which shows the relays that differed in the look `before` it too.
    pub(super) fn after(mut self, before: &Self) -> R {
        for (relay, subjects) in &self.differences.0 {
            let Some(earlier) = before.differences.0.get(relay) else { continue };
            let lasts = |(subject, now): &(_, &_)| {
                earlier.get(*subject).is_some_and(|then| persists(then, now))
            };
            let lasting: Vec<_> = subjects.iter().filter(lasts).collect();
            for (subject, _) in &lasting {
                if let Some(differs) =
                    self.result.differing_on(subject).filter(|it| !it.contains(relay))
                {
                    differs.push(relay.clone());
                }
            }
            let Some((subject, (said, agreed))) = lasting.first() else { continue };
            let more = match lasting.len() - 1 {
                0 => String::new(),
                more => format!(", and differs on {more} more"),
            };
            if let Some(answer) = self.result.relays().iter_mut().find(|it| it.relay == *relay) {
                answer.differs = Some(describe(subject, said, agreed) + &more);
            }
        }
        self.result
    }
}

fn persists(then: &(Claim, Claim), now: &(Claim, Claim)) -> bool {
    let (
        (Claim::Depth(said_then), Claim::Depth(agreed_then)),
        (Claim::Depth(said), Claim::Depth(agreed)),
    ) = (then, now)
    else {
        return then.1 == now.1;
    };
    // A queue that is empty at both looks may have had mail pass through, at one relay last.
    let is_at_rest =
        agreed_then == agreed && (agreed.messages > 0 || said_then.oldest == said.oldest);
    let movement = agreed.messages.abs_diff(agreed_then.messages);
    let slack = movement.saturating_mul(4).saturating_add(MAX_COUNT.into());
    is_at_rest
        || said
            .messages
            .abs_diff(agreed.messages)
            .min(said_then.messages.abs_diff(agreed_then.messages))
            > slack
}

fn describe(subject: &Subject, said: &Claim, agreed: &Claim) -> String {
    // Each way of putting it is tried, until one shows the difference.
    let pairs = [gist, extent, age].map(|put| (put(said), put(agreed)));
    let Some((own, others)) = pairs.into_iter().find(|(own, others)| own != others) else {
        return "reports other times than the majority does".into();
    };
    let subject = match subject {
        Subject::Queue(Mailbox { to, from }) => format!(" from {from} to {to}"),
        Subject::Address(address) => format!(" for {address}"),
        Subject::Message => String::new(),
    };
    format!("reports {own}{subject}, where the majority reports {others}")
}

fn gist(claim: &Claim) -> String {
    match claim {
        Claim::Depth(depth) => wording::count(depth.messages, "message"),
        Claim::Consumers(None) => "nobody".into(),
        Claim::Consumers(Some(0)) => "a connection with no consumer".into(),
        Claim::Consumers(Some(count)) => wording::count(*count, "consumer"),
        Claim::Fate(None) => "nothing".into(),
        Claim::Fate(Some((_, Fate::Waiting { .. }))) => "it as waiting".into(),
        Claim::Fate(Some((_, Fate::Expired))) => "it as expired".into(),
        Claim::Fate(Some((_, Fate::Settled))) => "it as settled".into(),
        Claim::Fate(Some((_, Fate::Rejected))) => "it as rejected".into(),
        Claim::Fate(Some((_, Fate::Purged(by)))) => format!("it as purged by {by}"),
        Claim::Fate(Some((_, Fate::Delivered))) => "it as delivered".into(),
    }
}

/// The size of a queue, or where a message was sent.
fn extent(claim: &Claim) -> String {
    match claim {
        Claim::Depth(depth) => wording::count(depth.bytes, "byte"),
        Claim::Fate(Some((to, _))) => format!("it as sent to {to}"),
        _ => String::new(),
    }
}

fn age(claim: &Claim) -> String {
    match claim {
        Claim::Depth(Depth { oldest: Some(oldest), .. }) => format!("mail as old as {oldest}"),
        Claim::Depth(_) => "mail of no known age".into(),
        _ => String::new(),
    }
}

impl Compared for Listing<Queue> {
    fn relays(&mut self) -> &mut [RelayAnswer] {
        &mut self.relays
    }

    fn differing_on(&mut self, subject: &Subject) -> Option<&mut Vec<Name>> {
        let Subject::Queue(Mailbox { to, from }) = subject else { return None };
        let at = self.rows.binary_search_by(|row| (&row.to, &row.from).cmp(&(to, from))).ok()?;
        Some(&mut self.rows[at].differs)
    }
}

impl Compared for Listing<Presence> {
    fn relays(&mut self) -> &mut [RelayAnswer] {
        &mut self.relays
    }

    fn differing_on(&mut self, subject: &Subject) -> Option<&mut Vec<Name>> {
        let Subject::Address(address) = subject else { return None };
        let at = self.rows.binary_search_by(|row| row.agent.cmp(&address.agent)).ok()?;
        Some(&mut self.rows[at].differs)
    }
}

impl Compared for Trace {
    fn relays(&mut self) -> &mut [RelayAnswer] {
        &mut self.relays
    }
}

#[cfg(test)]
mod tests {
    use mirrornet_common::Timestamp;

    use super::*;

    /// Whether a relay is named, given its count and the majority's at each of two looks. The oldest
    /// message is another for each count.
    fn is_named(then: (u64, u64), now: (u64, u64)) -> bool {
        let claim = |messages| {
            let oldest = (messages > 0).then_some(Timestamp(messages));
            Claim::Depth(Depth { messages, bytes: messages, oldest, full: None })
        };
        persists(&(claim(then.0), claim(then.1)), &(claim(now.0), claim(now.1)))
    }

    #[test]
    fn a_relay_that_lags_on_a_moving_queue_is_not_named() {
        assert!(!is_named((510, 500), (470, 450)));
        assert!(!is_named((90_000, 60_000), (50_000, 30_000)));
        assert!(!is_named((1, 0), (2, 0)));
    }

    #[test]
    fn only_the_figure_that_differs_is_described() {
        let claim = |bytes| {
            Claim::Depth(Depth { messages: 2, bytes, oldest: Some(Timestamp(1)), full: None })
        };
        let queue =
            Subject::Queue(Mailbox { from: "alice".parse().unwrap(), to: "bob".parse().unwrap() });
        let text = "reports 513 bytes from alice to bob, where the majority reports 511 bytes";
        assert_eq!(describe(&queue, &claim(513), &claim(511)), text);
    }

    #[test]
    fn one_that_is_off_at_rest_or_far_off_in_motion_is() {
        assert!(is_named((501, 500), (502, 500)));
        assert!(is_named((1, 0), (1, 0)));
        assert!(is_named((1_000_500, 500), (1_000_450, 450)));
        assert!(is_named((0, 50_000), (0, 49_000)));
    }
}
