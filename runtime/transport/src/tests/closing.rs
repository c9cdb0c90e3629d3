use std::{net::UdpSocket, time::Duration};

use mirrornet_harness::ReservedAddress;
use tokio::time::Instant;

use mirrornet_common::Network;

use super::support::*;
use crate::{Flow, settings::Settings};

#[tokio::test]
async fn the_last_frames_arrive_though_the_process_exits_at_once() {
    let relay = Relay::start();
    let frames: Vec<_> = (0..100).map(|number| put(number, 50_000)).collect();
    let address = relay.address;
    let sent = frames.clone();
    let process = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let agent = Agent::dial(&[address]);
            agent.send(0, sent);
            agent.close(LONG, LONG).await;
        });
    };
    soon(tokio::task::spawn_blocking(process)).await.unwrap();
    assert!(relay.frames() == frames);
    assert_eq!(relay.state.lock().pings, 1);
    until(|| relay.state.lock().open.is_empty()).await;
}

#[tokio::test]
async fn answers_to_the_relays_last_frames_arrive_too_but_not_for_ever() {
    let relay = Relay::start();
    relay.state.lock().echoes = true;
    let agent = Agent::dial(&[relay.address]);
    agent.state.lock().echoes = true;
    agent.send(0, [put(0, 10)]);
    soon(agent.close(2 * LONG, LONG)).await;
    assert!(relay.frames().len() >= 2);
    assert_eq!(relay.state.lock().pings, 2);
    assert!(agent.state.lock().outages.is_empty());
}

#[tokio::test]
async fn a_link_that_is_down_is_not_waited_for() {
    let relay = Relay::start();
    let settings = Settings { handshake: 2 * LONG, ..quick() };
    let agent = Agent::with(&[relay.address], &alice(), settings);
    agent.up(0).await;
    let address = relay.address;
    relay.stop().await;
    let _silent = UdpSocket::bind(address).unwrap();
    agent.first_outage().await;
    soon(agent.close(2 * LONG, 2 * LONG)).await;
}

#[tokio::test]
async fn a_first_attempt_is_waited_for_only_until_first_contact() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let start = Instant::now();
    let settings = Settings { handshake: 2 * LONG, ..quick() };
    let agent = Agent::with(&[silent.local_addr().unwrap()], &alice(), settings);
    soon(agent.close(2 * LONG, ms(200))).await;
    assert!(start.elapsed() >= ms(200));
}

/// An agent with three relays, whose closing would be extended for longer than any test waits.
fn three_links() -> ([Relay; 3], Agent) {
    let relays = [0, 1, 2].map(Relay::numbered);
    let addresses = relays.each_ref().map(|relay| relay.address);
    let agent =
        Agent::with(&addresses, &alice(), Settings { closing_extension: 2 * LONG, ..quick() });
    (relays, agent)
}

/// Stalls the last relay, and checks that closing ends once the other two have their frames.
async fn assert_closes_without_the_last(relays: &[Relay; 3], agent: &Agent) {
    until(|| agent.state.lock().ups == 3).await;
    relays[2].tell(|conn| conn.flow = Flow::Paused);
    (0..3).for_each(|relay| agent.send(relay, [put(0, 500_000)]));
    soon(agent.close(Duration::ZERO, Duration::ZERO)).await;
    assert_eq!(relays.each_ref().map(|relay| relay.frames().len()), [1, 1, 0]);
}

#[tokio::test]
async fn a_stalled_minority_gets_no_more_than_the_timeout() {
    let (relays, agent) = three_links();
    assert_closes_without_the_last(&relays, &agent).await;
}

#[tokio::test]
async fn a_route_set_whose_links_have_all_ended_gets_no_extension() {
    let (relays, agent) = three_links();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let other_set = Network { relay_keys: vec![key_at(3)], ..network(1) };
    agent.links.insert(&route(3, silent.local_addr().unwrap()), other_set.into());
    assert_closes_without_the_last(&relays, &agent).await;
}

#[tokio::test]
async fn a_stalled_majority_gets_a_bounded_extension() {
    let relay = Relay::start();
    let agent =
        Agent::with(&[relay.address], &alice(), Settings { closing_extension: ms(200), ..quick() });
    agent.up(0).await;
    relay.tell(|conn| conn.flow = Flow::Paused);
    let start = Instant::now();
    soon(agent.close(ms(50), Duration::ZERO)).await;
    assert!(start.elapsed() >= ms(250));
}

#[tokio::test]
async fn dropping_the_links_lets_go_of_the_handler() {
    let relay = Relay::start();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let agent = Agent::dial(&[relay.address, silent.local_addr().unwrap(), relay.address]);
    agent.up(0).await;
    let handler = std::sync::Arc::downgrade(&agent.state);
    drop(agent);
    until(|| handler.strong_count() == 0).await;
}

#[tokio::test]
async fn a_relay_that_stops_says_so_and_frees_its_port() {
    let reserved = ReservedAddress::reserve();
    let relay = Relay::at(reserved.get());
    let agent = Agent::dial(&[relay.address]);
    let address = relay.address;
    agent.up(0).await;
    let _lingering = (greeted(address).await, ungreeted(address).await);
    relay.tell(|conn| conn.outbox.push_back(put(0, 10).encode()));
    let state = relay.state.clone();
    relay.stop().await;
    let again = Relay::at(address);
    assert!(state.lock().open.is_empty());

    let outage = agent.first_outage().await;
    assert_eq!((outage.refusal, outage.text.as_str()), (None, "shut down"));
    assert_eq!(agent.state.lock().frames, [put(0, 10)]);
    agent.send(0, [put(1, 10)]);
    again.received(1).await;
}
