//! The networks that are measured: one `mirror relay` process for each relay, alice and bob.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use mirrornet_harness::{Net, Proxy};

/// What `mirror init` chooses, and so the settings of every row that names no other.
pub(crate) const SEALED: &str = "protection = \"sealed\"";
/// Like NATS, this has no end-to-end protection.
pub(crate) const QUORUM: &str = "protection = \"quorum\"";

/// What t of the relays do.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Dead,
    Attack(&'static str),
}

/// `k` healthy relays.
pub(crate) fn start(k: usize) -> Net {
    start_under(k, SEALED)
}

/// The same, with `settings` at the top of the topology.
pub(crate) fn start_under(k: usize, settings: &str) -> Net {
    topology(k, settings, &[]).started()
}

/// The same, with more agents.
pub(crate) fn start_for(k: usize, agents: &[String]) -> Net {
    topology(k, SEALED, agents).started()
}

/// The same, and an `operator` that may inspect.
pub(crate) fn start_with_operator(k: usize, agents: &[String], operator: &str) -> Net {
    let net = topology(k, SEALED, &[agents, &[operator.into()]].concat());
    net.add_to_entry(operator, "may_inspect = true");
    net.started()
}

/// The same, where those agents subscribe to the topic `events`, and proxies count the traffic.
pub(crate) fn start_with_topic(k: usize, subscribers: &[String]) -> (Net, Vec<Proxy>) {
    let topic = format!("[[topic]]\nname = 'events'\nsubscribers = {subscribers:?}");
    let mut net = topology(k, SEALED, subscribers).with(&topic);
    let proxies = net.start_behind_proxies(Duration::ZERO);
    (net, proxies)
}

/// `k` relays, of which the first t have this fault.
pub(crate) fn start_faulty(k: usize, fault: Fault) -> Net {
    let mut net = topology(k, SEALED, &[]);
    let t = k as u16 / 2;
    if let Fault::Attack(attack) = fault {
        net.start_with(1..=t, |net, relay| net.adversary(&[relay], attack));
    }
    net.start(t + 1..=k as u16);
    net
}

/// `k` relays that are each `delay` from every agent, for as long as the proxies are kept.
pub(crate) fn start_far(k: usize, delay: Duration) -> (Net, Vec<Proxy>) {
    let mut net = topology(k, SEALED, &[]);
    let proxies = net.start_behind_proxies(delay);
    (net, proxies)
}

/// The most memory that any of a network's relays has had resident, in MiB.
pub(crate) fn peak_mib(net: &Net) -> Result<f64> {
    let mut peak = 0.0;
    for relay in net.processes() {
        let status = fs::read_to_string(format!("/proc/{}/status", relay.pid().as_raw_pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib: f64 = line.context("no VmHWM")?.trim().trim_end_matches(" kB").parse()?;
        peak = kib.max(peak);
    }
    Ok(peak / 1024.0)
}

fn topology(k: usize, settings: &str, more_agents: &[String]) -> Net {
    let agents = [&["alice,bob".into()], more_agents].concat().join(",");
    let net = Net::init(&format!("--relays {k} --agents {agents}"));
    net.edit(SEALED, settings);
    net
}
