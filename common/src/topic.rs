//! Topics: who may publish to each, and who gets a copy.

use std::collections::BTreeSet;

use crate::{
    name::{Address, Name},
    network::Network,
};

/// What stands before a topic's name where an address could stand.
pub const PREFIX: &str = "topic:";
/// The most subscribers of one topic. Each costs a publisher a lane, and a copy of every message.
pub const MAX_SUBSCRIBERS: usize = 1000;

/// A `[[topic]]` entry. Its lists narrow what the agents' own rules allow, and never widen it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// The only agents that may publish, if they are listed.
    pub publishers: Option<BTreeSet<Name>>,
    /// The only agents that get a copy, if they are listed.
    pub subscribers: Option<BTreeSet<Name>>,
}

impl Topic {
    /// Whether `agent` may publish to it.
    pub fn has_publisher(&self, agent: &Name) -> bool {
        self.publishers.as_ref().is_none_or(|list| list.contains(agent))
    }

    /// Whether `agent` subscribes to it, and so takes only its messages in the inbox of its name.
    pub fn has_subscriber(&self, agent: &Name) -> bool {
        self.subscribers.as_ref().is_none_or(|list| list.contains(agent))
    }
}

/// The addresses to which `publisher` sends a copy, in the order of their names.
///
/// A listed subscriber is among them even if the publisher may not send to it, so that the refusal
/// is reported. With no list, they are all the other agents that it may send to.
pub fn addresses(
    network: &Network,
    name: &Name,
    publisher: &Name,
) -> Result<Vec<Address>, TopicError> {
    let topic = network.policy.topics().get(name);
    let topic = topic.ok_or_else(|| TopicError::Unknown(name.clone()))?;
    if !topic.has_publisher(publisher) {
        return Err(TopicError::NotAPublisher(name.clone(), publisher.clone()));
    }
    let is_reached =
        |agent: &&Name| *agent != publisher && network.policy.obstacle(publisher, agent).is_none();
    let address = |agent: &Name| Address { agent: agent.clone(), inbox: Some(name.clone()) };
    let addresses: Vec<_> = match &topic.subscribers {
        Some(listed) => listed.iter().map(address).collect(),
        None => network.agents.iter().filter(is_reached).map(address).collect(),
    };
    if addresses.is_empty() {
        return Err(TopicError::NoSubscribers(name.clone(), publisher.clone()));
    }
    Ok(addresses)
}

/// Why nothing can be published. The topic's name comes first, and then the agent's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopicError {
    /// The topology does not declare the topic.
    #[error("the topology has no [[topic]] named {0}")]
    Unknown(Name),
    /// The topic lists its publishers, and the agent is not among them.
    #[error("{1} is not among the publishers of the topic {0}")]
    NotAPublisher(Name, Name),
    /// Nobody would get the message.
    #[error("the topic {0} has no subscriber that {1} may send to")]
    NoSubscribers(Name, Name),
}
