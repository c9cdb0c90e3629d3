use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{Arc, mpsc},
};

use antidote::Mutex;
use mirrornet_harness::{Proxy, ProxyOptions, ReservedAddress};

use super::support::*;
use crate::{Cause, LinkState, Outage, settings::Settings};

const NAME: &str = "relay.test:4433";

fn resolving(answer: impl Fn() -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static) -> Settings {
    Settings { resolver: Arc::new(move |_| answer()), ..quick() }
}

/// A port in each family that takes packets and says nothing.
fn silent() -> [UdpSocket; 2] {
    let sockets =
        [UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)), UdpSocket::bind((Ipv6Addr::LOCALHOST, 0))];
    sockets.map(Result::unwrap)
}

#[tokio::test]
async fn an_idle_link_keeps_its_nat_mapping() {
    let relay = Relay::start();
    let forgetful = ProxyOptions { nat_timeout: Some(ms(1000)), ..ProxyOptions::default() };
    let nat = Proxy::start(relay.address, forgetful);
    let agent = Agent::dial(&[nat.address()]);
    agent.up(0).await;
    let control = Proxy::start(relay.address, forgetful);
    let silent =
        Agent::with(&[control.address()], &bob(), Settings { keep_alive: LONG, ..quick() });
    silent.up(0).await;
    until(|| control.lost_ports() >= 1).await;
    relay.tell(|conn| conn.outbox.push_back(put(0, 10).encode()));
    until(|| agent.state.lock().frames.len() == 1).await;
    assert_eq!(agent.state.lock().ups, 1);
}

#[tokio::test]
async fn a_link_outlives_a_nat_that_changes_its_port() {
    let relay = Relay::start();
    let nat = Proxy::udp(relay.address);
    let agent = Agent::dial(&[nat.address()]);
    agent.up(0).await;
    nat.change_port();
    until(|| nat.lost_ports() == 1).await;
    relay.tell(|conn| conn.outbox.push_back(put(0, 10).encode()));
    until(|| agent.state.lock().frames.len() == 1).await;
    assert_eq!(agent.state.lock().ups, 1);
}

#[tokio::test]
async fn a_relay_is_found_in_whichever_family_it_listens() {
    let silent = silent();
    for (listen, other) in [("[::1]:0", &silent[0]), ("127.0.0.1:0", &silent[1])] {
        let relay = Relay::at(listen.parse().unwrap());
        let addresses = vec![other.local_addr().unwrap(), relay.address];
        let settings = Settings { handshake: 2 * LONG, ..resolving(move || Ok(addresses.clone())) };
        Agent::with(&[NAME], &alice(), settings).up(0).await;
    }
}

#[tokio::test]
async fn the_systems_resolver_finds_localhost() {
    let relay = Relay::start();
    Agent::dial(&[format!("localhost:{}", relay.address.port())]).up(0).await;
}

#[tokio::test]
async fn every_address_that_failed_is_named() {
    let silent = silent();
    let [v4, v6] = silent.each_ref().map(|socket| socket.local_addr().unwrap());
    let settings = Settings { handshake: ms(100), ..resolving(move || Ok(vec![v6, v4, v6])) };
    let outage = Agent::with(&[NAME], &alice(), settings).first_outage().await;
    assert_eq!(outage.text, format!("did not answer at {v4} and did not answer at {v6}"));
    assert_eq!(outage.refusal, None);
}

#[tokio::test]
async fn a_name_is_looked_up_again_on_reconnecting() {
    let old = Relay::start();
    let new = Relay::start();
    let record = Arc::new(Mutex::new(old.address));
    let served = record.clone();
    let agent = Agent::with(&[NAME], &alice(), resolving(move || Ok(vec![*served.lock()])));
    agent.up(0).await;
    *record.lock() = new.address;
    old.stop().await;
    until(|| new.state.lock().opened == 1).await;
}

#[tokio::test]
async fn a_lookup_that_hangs_and_then_fails_delays_no_other_link() {
    let relays = [0, 1, 2].map(Relay::numbered);
    let (answers, asked) = mpsc::channel();
    let asked = Mutex::new(asked);
    let settings = resolving(move || asked.lock().recv().map_err(io::Error::other)?);
    let addresses = [NAME.into(), relays[1].address.to_string(), relays[2].address.to_string()];
    let agent = Agent::with(&addresses, &alice(), Settings { lookup: 2 * LONG, ..settings });
    agent.send(1, [put(0, 10)]);
    relays[1].received(1).await;
    assert_eq!(agent.link_state(0), LinkState::Connecting);

    answers.send(Err(io::Error::other("no such name"))).unwrap();
    let text = format!("could not be looked up as {NAME}: no such name");
    assert_eq!(agent.first_outage().await, Outage::new(Cause::Lookup, text));
    answers.send(Ok(vec![relays[0].address])).unwrap();
    agent.up(0).await;
}

#[test]
fn a_lookup_that_never_returns_is_given_up_and_does_not_block_the_exit() {
    let (_never, asked) = mpsc::channel();
    let asked = Mutex::new(asked);
    let settings = resolving(move || asked.lock().recv_timeout(LONG).map_err(io::Error::other));
    let held = Arc::downgrade(&settings.resolver);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let outage = runtime.block_on(async {
        Agent::with(&[NAME], &alice(), Settings { lookup: ms(50), ..settings }).first_outage().await
    });
    drop(runtime);
    assert!(outage.text.ends_with("the lookup got no answer"), "{outage}");
    assert!(held.strong_count() > 0, "the runtime waited for the lookup");
}

#[tokio::test]
async fn a_path_that_goes_black_in_a_write_holds_up_no_other() {
    let relays = [0, 1, 2].map(Relay::numbered);
    let proxy = Proxy::udp(relays[0].address);
    let agent = Agent::dial(&[proxy.address(), relays[1].address, relays[2].address]);
    agent.up(0).await;
    proxy.block_udp_after(200_000);
    (0..3).for_each(|relay| agent.send(relay, vec![put(0, 500_000); 40]));
    relays[1].received(40).await;
    relays[2].received(40).await;
    assert!(relays[0].frames().is_empty());
    assert!(
        agent.state.lock().outboxes[&key_at(0)].len() >= 37,
        "frames piled up behind a dead path"
    );
}

#[tokio::test]
async fn a_black_path_is_noticed_and_used_again_when_it_returns() {
    let relay = Relay::start();
    let proxy = Proxy::udp(relay.address);
    let agent = Agent::with(&[proxy.address()], &alice(), Settings { idle: ms(1500), ..quick() });
    agent.up(0).await;
    proxy.block_udp();
    assert_eq!(
        agent.first_outage().await.text,
        format!("stopped answering at {}", proxy.address())
    );
    until(|| !relay.state.lock().open.contains_key(&1)).await;
    proxy.unblock_udp();
    agent.up(0).await;
}

#[tokio::test]
async fn agents_notice_a_killed_relays_return_without_an_idle_timeout() {
    let reserved = ReservedAddress::reserve();
    let relay = Relay::at(reserved.get());
    let address = relay.address;
    let agents: Vec<_> = (0..10).map(|_| Agent::dial(&[address])).collect();
    for agent in &agents {
        agent.up(0).await;
    }
    relay.kill().await;
    let relay = Relay::at(address);
    for agent in &agents {
        assert_eq!(agent.first_outage().await.text, "restarted, or forgot the connection");
    }
    until(|| relay.state.lock().open.len() == 10).await;
}
