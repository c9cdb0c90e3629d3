//! Agents of the library, on a network of the harness.

use mirrornet::{Agent, Inbox, InboxOptions, Message};
use mirrornet_harness::{Net, TIMEOUT, until_async};

/// Five running relays, alice and bob.
pub(crate) async fn pair() -> (Net, Agent, Agent) {
    let net = Net::up();
    let alice = connect(&net, "alice").await;
    let bob = connect(&net, "bob").await;
    (net, alice, bob)
}

pub(crate) async fn connect(net: &Net, name: &str) -> Agent {
    Agent::builder(net.topology(), name).timeout(TIMEOUT).connect().await.unwrap()
}

pub(crate) async fn next(inbox: &Inbox) -> Message {
    tokio::time::timeout(TIMEOUT, inbox.recv()).await.expect("no message came").unwrap()
}

pub(crate) fn text(message: &Message) -> &str {
    message.payload().as_str().unwrap()
}

/// Waits until `agent` knows that its links to the first `count` relays are down.
pub(crate) async fn until_links_are_down(agent: &Agent, count: usize) {
    let are_down = async || agent.relays()[..count].iter().all(|relay| relay.problem.is_some());
    until_async("the links to be down", are_down).await;
}

/// One of bob's consumers, with a state directory of its own.
pub(crate) async fn consumer(net: &Net, state: &str, options: InboxOptions) -> (Agent, Inbox) {
    let builder = Agent::builder(net.topology(), "bob").state(net.path(state));
    let bob = builder.timeout(TIMEOUT).connect().await.unwrap();
    let inbox = bob.inbox_with(options).await.unwrap();
    (bob, inbox)
}
