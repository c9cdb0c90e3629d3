//! Topics: who gets a copy, who may publish, and what a change to the topology does to that.

mod changes;
mod copies;
mod publishers;

use mirrornet_harness::{Command, Net};

/// Three relays that are not running yet, and the topic `events` with these keys.
fn with_topic(keys: &str) -> Net {
    let net = Net::init("--relays 3 --agents alice,bob,carol,dave");
    net.with(&format!("[[topic]]\nname = 'events'\n{keys}"))
}

fn publish(net: &Net, words: &str) -> Command {
    net.mirror("send --as alice --to topic:events").args(words)
}

fn subscribe(net: &Net, agent: &str) -> Command {
    net.mirror(&format!("recv --as {agent} --inbox events"))
}

#[track_caller]
fn receive(net: &Net, agent: &str, count: usize) -> String {
    subscribe(net, agent).args(&format!("--count {count}")).exits(0).text()
}
