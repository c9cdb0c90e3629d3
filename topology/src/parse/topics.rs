//! The `[[topic]]` entries.

use std::collections::BTreeSet;

use mirrornet_common::{
    DEAD_LETTERS, Name,
    policy::Policy,
    topic::{MAX_SUBSCRIBERS, Topic},
};

use super::{
    policy::{AgentNames, peers},
    shape::TOPIC,
    table::Table,
    unique::Names,
};
use crate::error::TopologyError;

/// The most topics, which leaves an agent room to open the inbox of each.
const MAX_TOPICS: usize = 1000;

/// Adds the topics to `policy`.
pub(super) fn parse(
    top: Table<'_>,
    agents: &AgentNames<'_>,
    policy: &mut Policy,
) -> Result<(), TopologyError> {
    let mut names = Names::default();
    for entry in top.entries("topic", TOPIC, MAX_TOPICS)? {
        let written = entry.require("name")?;
        let name: Name = written.parsed()?;
        names.add(written)?;
        if is_reserved(name.as_str()) {
            return Err(written.error(format!(
                "a topic arrives in the inbox of its name, and the inbox {name} is reserved: \
                 choose another name"
            )));
        }
        let list = |key| entry.get(key).map(|value| peers(value, agents)).transpose();
        let topic = Topic { publishers: list("publishers")?, subscribers: list("subscribers")? };
        let (count, advice) = match &topic.subscribers {
            Some(listed) => (listed.len(), "split it"),
            None => (agents.len().saturating_sub(1), "list its `subscribers`"),
        };
        if count > MAX_SUBSCRIBERS {
            return Err(written.error(format!(
                "the topic {name} has {count} subscribers, and can have at most \
                 {MAX_SUBSCRIBERS}: {advice}"
            )));
        }
        policy.insert_topic(name, topic);
    }
    Ok(())
}

/// The inboxes that agents open for their own use end in a dot and 32 hexadecimal digits.
fn is_reserved(inbox: &str) -> bool {
    let is_id = |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    inbox == DEAD_LETTERS || inbox.rsplit_once('.').is_some_and(|(_, end)| is_id(end))
}

/// Where a topic does less than it seems to. None of it is an error, so that no topic stands in the
/// way of revoking an agent or tightening its rules.
pub(super) fn warnings(policy: &Policy) -> impl Iterator<Item = String> {
    policy.topics().iter().filter_map(|(name, Topic { publishers, subscribers })| {
        let is_empty =
            |list: &Option<BTreeSet<Name>>| list.as_ref().is_some_and(|it| it.is_empty());
        let problem = if is_empty(publishers) {
            "has no publishers; without the key `publishers`, anyone could publish".to_owned()
        } else if is_empty(subscribers) {
            "has no subscribers; without the key `subscribers`, everyone would get it".to_owned()
        } else {
            let (from, to) = barred_pair(policy, publishers.as_ref()?, subscribers.as_ref()?)?;
            format!("does not reach every subscriber, since {}", policy.objection(from, to)?)
        };
        Some(format!("the topic {name} {problem}"))
    })
}

/// A publisher, and a subscriber that it may not send to.
fn barred_pair<'a>(
    policy: &'a Policy,
    publishers: &'a BTreeSet<Name>,
    subscribers: &'a BTreeSet<Name>,
) -> Option<(&'a Name, &'a Name)> {
    let by_sender = |from| {
        Some((from, subscribers.difference(policy.rules(from).may_send_to.as_ref()?).next()?))
    };
    let by_recipient =
        |to| Some((publishers.difference(policy.rules(to).may_receive_from.as_ref()?).next()?, to));
    publishers.iter().find_map(by_sender).or_else(|| subscribers.iter().find_map(by_recipient))
}
